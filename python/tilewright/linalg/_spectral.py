"""Eigenvalues and the SVD."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, overload

from tilewright._axes import BATCH, Axes
from tilewright._table import kernels, op
from tilewright._types import ArrayT, Operand
from tilewright.linalg._lists import call_on_each


class EighResult(NamedTuple):
    """`(eigenvalues, eigenvectors)`, from `eigh`."""

    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    """`(U, S, Vh)`, from `svd`."""

    U: Any
    S: Any
    Vh: Any


@overload
def eigh(a: Operand, UPLO: str = "L") -> EighResult: ...
@overload
def eigh(a: Sequence[Operand], UPLO: str = "L") -> list[EighResult]: ...
@op(Axes("...nn -> ...n, ...nn:F", BATCH), autocast="float32")
def eigh(a: Operand | Sequence[Operand], UPLO: str = "L") -> EighResult | list[EighResult]:
    """The ascending eigenvalues of a symmetric a [..., n, n], and its eigenvectors as columns.

    Only the lower triangle is read, or with UPLO="U" the upper. The vectors are column-major. Their
    signs are arbitrary, and so is the basis for a repeated value. A list of matrices gives a list
    of results.

    >>> w, v = tw.linalg.eigh(np.float32([[5, 0], [0, 2]]))
    >>> w, abs(v[:, 0])
    (array([2., 5.], dtype=float32), array([0., 1.], dtype=float32))
    """
    return call_on_each("eigh", a, UPLO, result=EighResult)


@op(Axes("...nn -> ...n", BATCH), autocast="float32")
def eigvalsh(a: ArrayT, UPLO: str = "L") -> ArrayT:
    """The eigenvalues that `eigh` finds, but for rounding errors, without the work for vectors.

    >>> tw.linalg.eigvalsh(np.float32([[2, 1], [1, 2]])).round(4)
    array([1., 3.], dtype=float32)
    """
    return kernels.eigvalsh(a, UPLO)


def _svd_axes(full_matrices: bool, **_: Any) -> Axes:
    u, vh = ("mm", "nn") if full_matrices else ("mk", "kn")
    return Axes(f"...mn -> ...{u}:F, ...k, ...{vh}", BATCH)


@overload
def svd(a: Operand, full_matrices: bool = True) -> SVDResult: ...
@overload
def svd(a: Sequence[Operand], full_matrices: bool = True) -> list[SVDResult]: ...
@op(_svd_axes, autocast="float32")
def svd(a: Operand | Sequence[Operand], full_matrices: bool = True) -> SVDResult | list[SVDResult]:
    """a [..., m, n] = U @ diag(S) @ Vh, where S [..., min(m, n)] descends.

    U's columns and Vh's rows are orthonormal at any rank. With `full_matrices` both are square (the
    identity, if `a` is empty), and otherwise there are min(m, n) of each. U is column-major. Signs
    are arbitrary, as for `eigh`. A list of matrices gives a list of results.

    >>> u, s, vh = tw.linalg.svd(np.float32([[0, 2], [3, 0], [0, 0]]), full_matrices=False)
    >>> u.shape, s, vh.shape
    ((3, 2), array([3., 2.], dtype=float32), (2, 2))
    """
    return call_on_each("svd", a, full_matrices, result=SVDResult)


@op(Axes("...mn -> ...k", BATCH), autocast="float32")
def svdvals(a: ArrayT) -> ArrayT:
    """The singular values that `svd` finds, but for rounding errors, without its vectors.

    >>> tw.linalg.svdvals(np.float32([[3, 0], [4, 0]])).round(4)
    array([5., 0.], dtype=float32)
    """
    return kernels.svdvals(a)
