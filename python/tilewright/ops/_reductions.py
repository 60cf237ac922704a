"""Row-wise ops and reductions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright._axes import Axes
from tilewright._table import kernels, op
from tilewright._types import ArrayT, AxisLike, Operand


@op(Axes("...n, n, n -> ...n"))
def layernorm(
    x: ArrayT, gamma: Operand, beta: Operand, eps: float = 1e-5, *, out: ArrayT | None = None
) -> ArrayT:
    """(x - mean) / sqrt(variance + eps) * gamma + beta, along the last axis.

    `gamma` and `beta` are [N]. It stays accurate when the mean dwarfs the spread.

    >>> tw.layernorm(np.float32([3, 5]), np.float32([1, 1]), np.float32([0, 10])).round(3)
    array([-1., 11.], dtype=float32)
    """
    return kernels.layernorm(x, gamma, beta, eps, out)


@op(Axes("...n, n, +...n -> ...n"))
def rmsnorm(
    x: ArrayT,
    weight: Operand,
    eps: float = 1e-6,
    *,
    weight_offset: float = 0.0,
    residual: Operand | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """x / sqrt(mean(x^2) + eps) * (weight + weight_offset) + residual, along the last axis.

    Gemma's `weight_offset` is 1. `residual` has the shape of x.

    >>> tw.rmsnorm(np.float32([1, 7]), np.float32([1, 10])).round(3)
    array([ 0.2, 14. ], dtype=float32)
    """
    return kernels.rmsnorm(x, weight, eps, weight_offset, residual, out)


@op(Axes("... -> ..."))
def softmax(x: ArrayT, axis: int = -1, *, out: ArrayT | None = None) -> ArrayT:
    """exp(x) / sum(exp(x)) along `axis`, with no overflow.

    An entry of -inf gives 0. As in PyTorch, a row that holds NaN or +inf, or nothing but -inf, is
    NaN throughout.

    >>> tw.softmax(np.float32([1000, 1000, -np.inf]))
    array([0.5, 0.5, 0. ], dtype=float32)
    """
    return kernels.softmax(x, axis, out)


def _reduction_axes(x: Any, axis: Sequence[int] | None, keepdims: bool, **_: Any) -> Axes:
    labels = [chr(ord("a") + index) for index in range(x.ndim)]
    folded = range(x.ndim) if axis is None else [index % (x.ndim or 1) for index in axis]
    kept = ["1" * keepdims if index in folded else label for index, label in enumerate(labels)]
    return Axes(f"{''.join(labels)} -> {''.join(kept)}")


@op(_reduction_axes)
def sum(
    x: ArrayT, axis: AxisLike | None = None, *, keepdims: bool = False, out: ArrayT | None = None
) -> ArrayT:
    """The sum along `axis`: an integer, several, or None for all. That of no elements is 0.

    It is taken in a fixed tree, so it stays accurate over long inputs, and repeats bit for bit.

    >>> tw.sum(np.float32([[1, 2], [3, 4]]), 0)
    array([4., 6.], dtype=float32)
    """
    return kernels.sum(x, axis, keepdims, out)


@op(_reduction_axes)
def mean(
    x: ArrayT, axis: AxisLike | None = None, *, keepdims: bool = False, out: ArrayT | None = None
) -> ArrayT:
    """The mean along `axis`, which is as for `sum`. That of no elements is NaN.

    >>> tw.mean(np.float32([[1, 2], [3, 4]]), 0, keepdims=True)
    array([[2., 3.]], dtype=float32)
    """
    return kernels.mean(x, axis, keepdims, out)


@op(_reduction_axes)
def max(
    x: ArrayT, axis: AxisLike | None = None, *, keepdims: bool = False, out: ArrayT | None = None
) -> ArrayT:
    """The maximum along `axis`, which is as for `sum`. It is NaN if any element is.

    That of no elements is a ValueError.

    >>> tw.max(np.float32([[1, 2], [3, 4]]), (0, 1))
    array(4., dtype=float32)
    """
    return kernels.max(x, axis, keepdims, out)
