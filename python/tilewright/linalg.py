"""Batched QR and the solvers that are built on it, as `torch.linalg` and LAPACK have them."""

from typing import Any, NamedTuple

from tilewright import _core
from tilewright._core import geqrf, householder_product, lstsq, ormqr, solve_triangular
from tilewright._overrides import make_overridable

__all__ = ["QRResult", "geqrf", "householder_product", "lstsq", "ormqr", "qr", "solve_triangular"]


class QRResult(NamedTuple):
    """Two arrays of the operand's library."""

    Q: Any
    R: Any


def qr(a: Any, mode: str = "reduced", *, precision: str | None = None) -> QRResult:
    """a [..., m, n] = Q @ R, where Q has orthonormal columns and R is upper triangular.

    Q has min(m, n) columns in mode "reduced" and m in mode "complete". In mode "r" it is empty.
    The default is as accurate as LAPACK; precision="tf32" is faster and rougher.
    """
    return QRResult._make(_core.qr(a, mode, precision))


make_overridable(globals(), set(__all__) - {"QRResult"})


def __dir__() -> list[str]:
    return __all__
