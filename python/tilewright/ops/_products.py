"""Products."""

from __future__ import annotations

from typing import Any

from tilewright._axes import Axes
from tilewright._quantized import QuantizedTensor
from tilewright._table import kernels, op
from tilewright._types import ArrayT, DTypeLike, Operand


def _matmul_axes(a: Any, b: Any, **_: Any) -> Axes:
    m, n = "m" * (a.ndim > 1), "n" * (b.ndim > 1)
    return Axes(f"...{m}k, ...k{n}, +...{m}{n} -> ...{m}{n}", "...mnk")


def _tf32_precision(use_tf32: Any, precision: str | None) -> str:
    if precision is not None:
        raise ValueError(f"matmul: got {use_tf32=} and {precision=}; expected only one of them")
    if not hasattr(type(use_tf32), "__float__"):
        raise TypeError(f"matmul: use_tf32 is {use_tf32!r}; expected True, False or None")
    return "tf32" if use_tf32 else "fp32"


@op(_matmul_axes, autocast="lower", shorthands=("use_tf32",))
def matmul(
    a: ArrayT,
    b: Operand,
    *,
    use_tf32: bool | None = None,
    precision: str | None = None,
    out: ArrayT | None = None,
    out_dtype: DTypeLike | None = None,
    alpha: float | None = None,
    c: Operand | None = None,
    beta: float | None = None,
) -> ArrayT:
    """alpha * a @ b + beta * c, with NumPy's shape rules, rounded once.

    The operands share a dtype, which the result has unless `out_dtype` is given. `alpha` and `beta`
    default to 1, and `beta` needs a `c`. `c` broadcasts to the result, and `out=c` updates it with
    no copy. As in BLAS, a and b are not read if `alpha` is 0, nor `c` if `beta` is 0.

    For float32 operands `precision` is "fp32" (the default), "tf32x3" or "tf32". `use_tf32` is
    another way to say "tf32" or "fp32", and giving both is a ValueError. With neither, the call
    follows TILEWRIGHT_ALLOW_TF32.

    >>> tw.matmul(np.float32([[1, 2], [3, 4]]), np.float32([10, 1]))
    array([12., 34.], dtype=float32)
    >>> a, c = np.float32([[1, 2], [3, 4]]), np.float32([10, 20])
    >>> tw.matmul(a, np.float32([1, 1]), alpha=-1.0, c=c, beta=2.0)
    array([17., 33.], dtype=float32)
    """
    if use_tf32 is not None:
        precision = _tf32_precision(use_tf32, precision)
    return kernels.matmul(a, b, precision, out_dtype, alpha, c, beta, out)


def _linear_axes(activation: str | None, **_: Any) -> Axes:
    # An activation needs the whole sum.
    return Axes("...k, nk, +n, +...n -> ...n", "...n" if activation else "...nk")


@op(_linear_axes, autocast="lower")
def linear(
    x: ArrayT | QuantizedTensor,
    weight: Operand | QuantizedTensor,
    bias: Operand | None = None,
    *,
    activation: str | None = None,
    residual: Operand | None = None,
    precision: str | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """activation(x @ weight.T + bias) + residual, in one kernel and rounded once.

    x is [..., K], weight is [N, K] and bias is [N]. `residual` broadcasts to the result, and
    `out=residual` needs no copy. `precision` is as for `matmul`. The activations are:

    - "relu": max(x, 0)
    - "gelu": x times the normal distribution function of x
    - "gelu_tanh": x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2
    - "silu": x / (1 + exp(-x))

    Each keeps its relative accuracy in the negative tail, and gives +inf for +inf, 0 for -inf and
    NaN for NaN. In float32 a gate that would be subnormal is zero.

    >>> weight, bias = np.float32([[1, 1], [1, -1]]), np.float32([10, 0])
    >>> tw.linear(np.float32([1, 2]), weight, bias, activation="relu")
    array([13.,  0.], dtype=float32)
    """
    return kernels.linear(x, weight, bias, activation, residual, precision, out)


@op(variant_of="linear")
def linear_bias_gelu(
    x: ArrayT | QuantizedTensor,
    weight: Operand | QuantizedTensor,
    bias: Operand | None,
    *,
    residual: Operand | None = None,
    precision: str | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """`linear` with the activation "gelu_tanh".

    >>> tw.linear_bias_gelu(np.float32([1, 2]), np.float32([[1, 1]]), np.float32([-2])).round(3)
    array([0.841], dtype=float32)
    """
    return kernels.linear_bias_gelu(x, weight, bias, "gelu_tanh", residual, precision, out)


@op(Axes("...k, nk, nk -> ...n", "...n"), autocast="lower")
def gated_linear(
    x: ArrayT | QuantizedTensor,
    w_gate: Operand | QuantizedTensor,
    w_up: Operand | QuantizedTensor,
    *,
    activation: str,
    precision: str | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """activation(x @ w_gate.T) * (x @ w_up.T), in one kernel and rounded once.

    The two weights are [N, K], and both dense or quantized alike. The options are as for `linear`.

    >>> w_gate, w_up = np.float32([[1, 1], [1, -1]]), np.float32([[0, 2], [0, 2]])
    >>> tw.gated_linear(np.float32([1, 2]), w_gate, w_up, activation="relu")
    array([12.,  0.], dtype=float32)
    """
    return kernels.gated_linear(x, w_gate, w_up, activation, precision, out)


@op(variant_of="gated_linear")
def geglu(
    x: ArrayT | QuantizedTensor,
    w_gate: Operand | QuantizedTensor,
    w_up: Operand | QuantizedTensor,
    *,
    precision: str | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """`gated_linear` with the activation "gelu_tanh".

    >>> tw.geglu(np.float32([1, 2]), np.float32([[1, 0]]), np.float32([[0, 5]])).round(2)
    array([8.41], dtype=float32)
    """
    return kernels.geglu(x, w_gate, w_up, "gelu_tanh", precision, out)


@op(variant_of="gated_linear")
def swiglu(
    x: ArrayT | QuantizedTensor,
    w_gate: Operand | QuantizedTensor,
    w_up: Operand | QuantizedTensor,
    *,
    precision: str | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """`gated_linear` with the activation "silu".

    >>> tw.swiglu(np.float32([1, 2]), np.float32([[1, 0]]), np.float32([[0, 5]])).round(2)
    array([7.31], dtype=float32)
    """
    return kernels.swiglu(x, w_gate, w_up, "silu", precision, out)
