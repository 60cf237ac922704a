"""Functions of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, overload

from tilewright._axes import BATCH, Axes
from tilewright._table import kernels, op
from tilewright._types import ArrayT, Operand
from tilewright.linalg._lists import call_on_each


class PolarResult(NamedTuple):
    """`(U, H)`, from `polar`."""

    U: Any
    H: Any


@overload
def polar(a: Operand) -> PolarResult: ...
@overload
def polar(a: Sequence[Operand]) -> list[PolarResult]: ...
@op(Axes("...mn -> ...mn, ...nn", BATCH), autocast="float32")
def polar(a: Operand | Sequence[Operand]) -> PolarResult | list[PolarResult]:
    """a [..., m, n] = U @ H, where H [..., n, n] is positive semi-definite and exactly symmetric.

    U is a nearest matrix to `a` with orthonormal columns, or rows if it is wide. It is not unique
    if `a` lacks full rank. A list of matrices gives a list of results.

    >>> u, h = tw.linalg.polar(np.float32([[3], [4]]))
    >>> u.T.round(4), h.round(4)
    (array([[0.6, 0.8]], dtype=float32), array([[5.]], dtype=float32))
    """
    return call_on_each("polar", a, result=PolarResult)


@overload
def spd_power(a: ArrayT, p: float, *, shift: float = 0.0) -> ArrayT: ...
@overload
def spd_power(a: Sequence[ArrayT], p: float, *, shift: float = 0.0) -> list[ArrayT]: ...
@op(Axes("...nn -> ...nn", BATCH), autocast="float32")
def spd_power(
    a: ArrayT | Sequence[ArrayT], p: float, *, shift: float = 0.0
) -> ArrayT | list[ArrayT]:
    """V @ diag((max(w, 0) + shift) ** p) @ V.T, where w, V = eigh(a). It is exactly symmetric.

    Only the lower triangle is read, and `shift` is not negative. A list of matrices gives a list of
    results.

    If one of those powers is infinite, as with a negative p, a singular matrix and no shift, the
    result is NaN. With p = 0 each is 1. Zero eigenvalues come out as rounding errors of either
    sign, up to about eps times the largest, so for a negative p choose a shift well above that.

    >>> tw.linalg.spd_power(np.float32([[5, 4], [4, 5]]), 0.5).round(4)
    array([[2., 1.],
           [1., 2.]], dtype=float32)
    """
    return call_on_each("spd_power", a, p, shift)


@op(Axes("...mn -> ...nm", BATCH), autocast="float32")
def pinv(
    a: ArrayT, *, atol: float | None = None, rtol: float | None = None, hermitian: bool = False
) -> ArrayT:
    """The pseudo-inverse [..., n, m] of a [..., m, n].

    Singular values of up to `atol`, or up to `rtol` times the largest, count as zero. Both are
    numbers, not arrays, and not negative. By default rtol is max(m, n) times the dtype's eps, or 0
    if atol is positive. With `hermitian`, `a` is symmetric, only its lower triangle is read, the
    quicker `eigh` does the work, and the result is exactly symmetric.

    >>> tw.linalg.pinv(np.float32([[3], [4]])).round(4)
    array([[0.12, 0.16]], dtype=float32)
    """
    return kernels.pinv(a, atol, rtol, hermitian)


@op(Axes("...mn -> ...:int64", BATCH), autocast="float32")
def matrix_rank(
    a: ArrayT, *, atol: float | None = None, rtol: float | None = None, hermitian: bool = False
) -> ArrayT:
    """How many singular values `pinv` does not count as zero, as int64 [...].

    It is -1 for a matrix that holds a NaN or an infinity, or whose norm is past the dtype's range.

    >>> tw.linalg.matrix_rank(np.float32([[[1, 2], [0, 0]], [[1, 0], [0, np.nan]]]))
    array([ 1, -1])
    """
    return kernels.matrix_rank(a, atol, rtol, hermitian)
