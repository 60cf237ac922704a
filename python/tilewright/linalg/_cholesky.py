"""Cholesky."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, overload

from tilewright._axes import BATCH, Axes
from tilewright._table import kernels, op
from tilewright._types import ArrayT, Operand
from tilewright.linalg._lists import call_on_each


class CholeskyResult(NamedTuple):
    """`(L, info)`, from `cholesky_ex`."""

    L: Any
    info: Any


def _factor(upper: bool) -> str:
    return "...nn" if upper else "...nn:F"


@overload
def cholesky(a: ArrayT, *, upper: bool = False) -> ArrayT: ...
@overload
def cholesky(a: Sequence[ArrayT], *, upper: bool = False) -> list[ArrayT]: ...
@op(lambda upper, **_: Axes(f"...nn -> {_factor(upper)}", BATCH), autocast="float32")
def cholesky(a: ArrayT | Sequence[ArrayT], *, upper: bool = False) -> ArrayT | list[ArrayT]:
    """The lower triangular L with a [..., n, n] = L @ L.T, or with `upper` its transpose.

    Only that triangle of a is read, and the factor has zeros in the other. L is column-major, and
    its transpose row-major. A list of matrices gives a list of factors.

    It waits for the device, and raises LinAlgError at a pivot that is not a positive, finite
    number. While a graph is captured it cannot, and that matrix's L is NaN.

    >>> tw.linalg.cholesky(np.float32([[4, 2], [2, 10]]))
    array([[2., 0.],
           [1., 3.]], dtype=float32)
    """
    return call_on_each("cholesky", a, upper)


@overload
def cholesky_ex(a: Operand, *, upper: bool = False) -> CholeskyResult: ...
@overload
def cholesky_ex(a: Sequence[Operand], *, upper: bool = False) -> list[CholeskyResult]: ...
@op(lambda upper, **_: Axes(f"...nn -> {_factor(upper)}, ...:int32", BATCH), autocast="float32")
def cholesky_ex(
    a: Operand | Sequence[Operand], *, upper: bool = False
) -> CholeskyResult | list[CholeskyResult]:
    """`cholesky` that never waits, and returns an int32 `info` for each matrix instead of raising.

    That is 0, or the order of the first leading minor that is not positive definite. Only the part
    of L before that minor then has a meaning.

    >>> tw.linalg.cholesky_ex(np.float32([[[4, 2], [2, 10]], [[1, 2], [2, 1]]])).info
    array([0, 2], dtype=int32)
    """
    return call_on_each("cholesky_ex", a, upper, result=CholeskyResult)


def _solve_axes(b: Any, **_: Any) -> Axes:
    return Axes("n, ...nn -> ...n" if b.ndim == 1 else "...np, ...nn -> ...np:F", BATCH)


@op(_solve_axes, autocast="float32")
def cholesky_solve(b: ArrayT, L: Operand, upper: bool = False) -> ArrayT:
    """The x with a @ x = b, given the Cholesky factor of a. x is column-major.

    b is [..., n, p], or a vector if it is 1-D. Only the named triangle of L is read.

    >>> tw.linalg.cholesky_solve(np.float32([8, 22]), np.float32([[2, 0], [1, 3]]))
    array([1., 2.], dtype=float32)
    """
    return kernels.cholesky_solve(b, L, upper)


@op(Axes("...nn -> ...nn:F", BATCH), autocast="float32")
def cholesky_inverse(L: ArrayT, upper: bool = False) -> ArrayT:
    """The inverse of a, given its Cholesky factor. It is exactly symmetric, and column-major.

    >>> tw.linalg.cholesky_inverse(np.float32([[1, 0], [1, 1]]))
    array([[ 2., -1.],
           [-1.,  1.]], dtype=float32)
    """
    return kernels.cholesky_inverse(L, upper)
