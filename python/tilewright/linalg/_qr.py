"""QR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, overload

from tilewright._axes import BATCH, Axes
from tilewright._table import kernels, op
from tilewright._types import ArrayT, Operand
from tilewright.linalg._lists import call_on_each


class QRResult(NamedTuple):
    """`(Q, R)`, from `qr`."""

    Q: Any
    R: Any


def _qr_axes(mode: str, **_: Any) -> Axes:
    q, r = {"complete": ("...mm:F", "...mn"), "r": ("0", "...kn")}.get(mode, ("...mk:F", "...kn"))
    return Axes(f"...mn -> {q}, {r}:F", BATCH)


@overload
def qr(a: Operand, mode: str = "reduced", *, precision: str | None = None) -> QRResult: ...
@overload
def qr(
    a: Sequence[Operand], mode: str = "reduced", *, precision: str | None = None
) -> list[QRResult]: ...
@op(_qr_axes, autocast="float32")
def qr(
    a: Operand | Sequence[Operand], mode: str = "reduced", *, precision: str | None = None
) -> QRResult | list[QRResult]:
    """a [..., m, n] = Q @ R, where Q has orthonormal columns and R is upper triangular.

    Q has min(m, n) columns in mode "reduced" and m in mode "complete". In mode "r" it is empty.
    Both are column-major. There is no pivoting. A list of matrices gives a list of results.

    The default is as accurate as LAPACK. For float32, precision="tf32" allows rougher products
    where they are faster.

    >>> tw.linalg.qr(np.float32([[3, 10], [4, 5], [0, 0]])).R.round(4)
    array([[ -5., -10.],
           [  0.,  -5.]], dtype=float32)
    """
    return call_on_each("qr", a, mode, precision, result=QRResult)


@op(Axes("...mn -> ...mn:F, ...k", BATCH), autocast="float32")
def geqrf(a: ArrayT, *, precision: str | None = None) -> tuple[ArrayT, ArrayT]:
    """The QR of a [..., m, n] in LAPACK's compact form, (h, tau).

    h is column-major. It has R on and above its diagonal, and the reflectors' vectors below it. tau
    [..., min(m, n)] has their scales. A column that is already zero below the diagonal gets a tau
    of 0. Otherwise R[j, j] has the opposite sign to the entry that it replaces. `precision` is as
    for `qr`.

    >>> h, tau = tw.linalg.geqrf(np.float32([[3], [4]]))
    >>> h.T, tau
    (array([[-5. ,  0.5]], dtype=float32), array([1.6], dtype=float32))
    """
    return kernels.geqrf(a, precision)


@op(Axes("...mn, ...t -> ...mk:F", BATCH), autocast="float32")
def householder_product(h: ArrayT, tau: Operand) -> ArrayT:
    """The first min(m, n) columns of the Q that geqrf's results describe, column-major.

    `tau` may hold fewer than min(m, n) scales.

    >>> h, tau = tw.linalg.geqrf(np.float32([[3], [4]]))
    >>> tw.linalg.householder_product(h, tau).round(4)
    array([[-0.6],
           [-0.8]], dtype=float32)
    """
    return kernels.householder_product(h, tau)


def _ormqr_axes(left: bool, **_: Any) -> Axes:
    return Axes("...mn, ...t, " + ("...mp -> ...mp:F" if left else "...pm -> ...pm"), BATCH)


@op(_ormqr_axes, autocast="float32")
def ormqr(
    h: ArrayT, tau: Operand, c: Operand, left: bool = True, transpose: bool = False
) -> ArrayT:
    """Q @ c, or c @ Q if not `left`, without forming Q [..., m, m]. `transpose` takes Q.T instead.

    The result is column-major, or row-major if not `left`.

    >>> h, tau = tw.linalg.geqrf(np.float32([[3], [4]]))
    >>> tw.linalg.ormqr(h, tau, np.float32([[5], [0]]), transpose=True).round(4)
    array([[-3.],
           [-4.]], dtype=float32)
    """
    return kernels.ormqr(h, tau, c, left, transpose)
