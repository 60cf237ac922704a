"""Solvers."""

from __future__ import annotations

from typing import Any

from tilewright._axes import BATCH, Axes
from tilewright._table import kernels, op
from tilewright._types import ArrayT, Operand


def _solve_axes(b: Any, left: bool, **_: Any) -> Axes:
    sides = "n -> ...n" if b.ndim == 1 else "...np -> ...np:F" if left else "...pn -> ...pn"
    return Axes(f"...nn, {sides}", BATCH)


@op(_solve_axes, autocast="float32")
def solve_triangular(
    r: ArrayT, b: Operand, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> ArrayT:
    """The x with r @ x = b, or x @ r = b if not `left`. A 1-D b is a vector.

    Only the named triangle of r [..., n, n] is read, and with `unitriangular` not its diagonal. A
    zero there gives infinities or NaN. x is column-major, or row-major if not `left`.

    >>> tw.linalg.solve_triangular(np.float32([[2, 1], [0, 4]]), np.float32([4, 8]), upper=True)
    array([1., 2.], dtype=float32)
    """
    return kernels.solve_triangular(r, b, upper, left, unitriangular)


def _lstsq_axes(a: Any, b: Any, **_: Any) -> Axes:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return Axes("...mn, ...m -> ...n", BATCH)
    # A shard of matrices b could come to look like one vector for each of a shard of a.
    return Axes("...mn, ...mp -> ...np:F", "" if b.ndim == a.ndim - 1 else BATCH)


@op(_lstsq_axes, autocast="float32")
def lstsq(a: ArrayT, b: Operand, *, rcond: float | None = None) -> ArrayT:
    """The shortest x that minimises |a @ x - b|, for a matrix of any shape and rank.

    b is [..., m, p]. If it is 1-D or has the shape a.shape[:-1], it holds vectors, and so does x. x
    is column-major. A matrix that holds a NaN or an infinity gets NaN.

    Singular values of up to `rcond` times the largest count as zero. By default only those do that
    are rounding errors once the rows and columns have been scaled to one size: at most 16 eps, or
    max(m, n) 2^-52, times the largest. So a heavy row or a tiny column is not lost rank.

    It solves by QR, and bounds the condition number from the inverse of R. Where QR cannot be
    trusted, that matrix is solved again on the device, much more slowly, in float64 with pivoting
    and an SVD. That starts at a condition number of about 1 / rcond, or with unit columns of about
    1 / ((128 + 8192 / min(m, n)) eps). The CPU adds m / 8 to that sum.

    >>> tw.linalg.lstsq(np.float32([[1, 0], [1, 1], [1, 2]]), np.float32([1, 3, 5])).round(4)
    array([1., 2.], dtype=float32)
    """
    return kernels.lstsq(a, b, rcond)
