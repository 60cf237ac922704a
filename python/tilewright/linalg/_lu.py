"""LU, and square systems."""

from __future__ import annotations

from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from tilewright._axes import BATCH, Axes
from tilewright._table import kernels, op
from tilewright._types import ArrayT, Operand


class LuFactorResult(NamedTuple):
    """`(LU, pivots)`, from `lu_factor`."""

    LU: Any
    pivots: Any


class LuFactorExResult(NamedTuple):
    """`(LU, pivots, info)`, from `lu_factor_ex`."""

    LU: Any
    pivots: Any
    info: Any


class SolveExResult(NamedTuple):
    """`(result, info)`, from `solve_ex`."""

    result: Any
    info: Any


class InvExResult(NamedTuple):
    """`(inverse, info)`, from `inv_ex`."""

    inverse: Any
    info: Any


class SlogdetResult(NamedTuple):
    """`(sign, logabsdet)`, from `slogdet`."""

    sign: Any
    logabsdet: Any


@op(Axes("...mn -> ...mn:F, ...k:int32", BATCH), autocast="float32")
def lu_factor(a: Operand) -> LuFactorResult:
    """a [..., m, n] = P @ L @ U, with row pivoting, in LAPACK's form.

    LU is column-major. It holds U, and below it L without its diagonal of ones. A pivot is the
    first of the largest magnitudes in its column. The int32 pivots [..., min(m, n)] count from 1:
    step i swapped rows i and pivots[i]. For SciPy's or JAX's, subtract 1.

    It waits for the device, and raises LinAlgError if a pivot is exactly zero. While a graph is
    captured it cannot, and that matrix's LU is NaN.

    >>> tw.linalg.lu_factor(np.float32([[1, 3], [2, 4]])).LU
    array([[2. , 4. ],
           [0.5, 1. ]], dtype=float32)
    """
    return LuFactorResult(*kernels.lu_factor(a))


@op(Axes("...mn -> ...mn:F, ...k:int32, ...:int32", BATCH), autocast="float32")
def lu_factor_ex(a: Operand) -> LuFactorExResult:
    """`lu_factor` that never waits, and returns an int32 `info` for each matrix instead of raising.

    That is 0, or the index from 1 of the first pivot that is zero. The factors are right even then.

    >>> tw.linalg.lu_factor_ex(np.float32([[[1, 3], [2, 4]], [[1, 2], [2, 4]]])).info
    array([0, 2], dtype=int32)
    """
    return LuFactorExResult(*kernels.lu_factor_ex(a))


def _sides(holds_vectors: bool, left: bool) -> tuple[str, str]:
    """The last axes of b, and of the solution."""
    return ("n", "n") if holds_vectors else ("np", "np:F") if left else ("pn", "pn")


def _lu_solve_axes(b: Any, left: bool, **_: Any) -> Axes:
    given, found = _sides(b.ndim == 1, left)
    return Axes(f"...nn, ...n, {BATCH * (b.ndim > 1)}{given} -> ...{found}", BATCH)


@op(_lu_solve_axes, autocast="float32")
def lu_solve(
    LU: ArrayT, pivots: Operand, b: Operand, *, left: bool = True, adjoint: bool = False
) -> ArrayT:
    """The x with a @ x = b, or x @ a = b if not `left`, given `lu_factor` of a square a.

    With `adjoint`, a.T takes the place of a. A 1-D b is a vector. x is laid out as for `solve`. It
    never waits, so a pivot outside 1 to n is a ValueError on the CPU, and on a GPU makes that
    matrix's x NaN.

    >>> tw.linalg.lu_solve(np.float32([[2, 4], [0.5, 1]]), np.int32([2, 2]), np.float32([7, 10]))
    array([1., 2.], dtype=float32)
    """
    return kernels.lu_solve(LU, pivots, b, left, adjoint)


def _holds_vectors(a: Any, b: Any) -> bool:
    return bool(b.ndim == 1 or b.shape == a.shape[:-1])


def _solve_axes(a: Any, b: Any, left: bool, more_results: str = "", **_: Any) -> Axes:
    vectors = _holds_vectors(a, b)
    given, found = _sides(vectors, left)
    # A shard of matrices b could come to look like one vector for each of a shard of a.
    split = "" if b.ndim == a.ndim - 1 and not vectors else BATCH
    return Axes(f"...nn, {BATCH * (b.ndim > 1)}{given} -> ...{found}{more_results}", split)


def _solve_ex_axes(a: Any, b: Any, left: bool, **_: Any) -> Axes:
    of_a, of_b = a.shape[:-2], () if _holds_vectors(a, b) else b.shape[:-2]
    repeats_a = [i > len(of_a) or of_a[-i] == 1 != of_b[-i] for i in range(len(of_b), 0, -1)]
    if not any(repeats_a):
        return _solve_axes(a, b, left, ", ...:int32")
    # info has fewer batch axes than x, which "..." cannot say. So each gets a letter.
    in_a, in_b = ascii_uppercase[: len(of_a)], ascii_lowercase[: len(of_b)]
    rank = max(len(of_a), len(of_b))
    choices = zip(in_a.rjust(rank), in_b.rjust(rank), strict=True)
    repeats_a = [False] * (rank - len(of_b)) + repeats_a
    in_x = "".join(pair[repeats] for pair, repeats in zip(choices, repeats_a, strict=True))
    given, found = _sides(False, left)
    return Axes(f"{in_a}nn, {in_b}{given} -> {in_x}{found}, {in_a}:int32")


@op(_solve_axes, autocast="float32")
def solve(a: ArrayT, b: Operand, *, left: bool = True) -> ArrayT:
    """The x with a @ x = b, or x @ a = b if not `left`, for a [..., n, n].

    b is [..., n, p], or [..., p, n] if not `left`. If it is 1-D or has the shape a.shape[:-1], it
    holds vectors, and so does x. x is column-major, or row-major if not `left`.

    It waits for the device, and raises LinAlgError if a matrix is exactly singular. While a graph
    is captured it cannot, and that matrix's x is NaN.

    >>> tw.linalg.solve(np.float32([[1, 3], [2, 4]]), np.float32([7, 10]))
    array([1., 2.], dtype=float32)
    """
    return kernels.solve(a, b, left)


@op(_solve_ex_axes, autocast="float32")
def solve_ex(a: Operand, b: Operand, *, left: bool = True) -> SolveExResult:
    """`solve` that never waits, and returns `lu_factor_ex`'s `info` instead of raising.

    `info` has the batch axes of a. Where it is not 0, the result is not finite.

    >>> tw.linalg.solve_ex(np.float32([[1, 3], [2, 4]]), np.float32([7, 10])).result
    array([1., 2.], dtype=float32)
    """
    return SolveExResult(*kernels.solve_ex(a, b, left))


@op(Axes("...nn -> ...nn:F", BATCH), autocast="float32")
def inv(a: ArrayT) -> ArrayT:
    """The inverse of a [..., n, n], column-major. It waits and raises as `solve` does.

    >>> tw.linalg.inv(np.float32([[1, 3], [2, 4]]))
    array([[-2. ,  1.5],
           [ 1. , -0.5]], dtype=float32)
    """
    return kernels.inv(a)


@op(Axes("...nn -> ...nn:F, ...:int32", BATCH), autocast="float32")
def inv_ex(a: Operand) -> InvExResult:
    """`inv` that never waits, and returns `lu_factor_ex`'s `info` instead of raising.

    >>> tw.linalg.inv_ex(np.float32([[[1, 3], [2, 4]], [[1, 2], [2, 4]]])).info
    array([0, 2], dtype=int32)
    """
    return InvExResult(*kernels.inv_ex(a))


@op(Axes("...nn -> ...", BATCH), autocast="float32")
def det(a: ArrayT) -> ArrayT:
    """The determinant of a [..., n, n]. It overflows only if the result does.

    >>> tw.linalg.det(np.float32([[[1, 3], [2, 4]], [[1, 2], [2, 4]]]))
    array([-2.,  0.], dtype=float32)
    """
    return kernels.det(a)


@op(Axes("...nn -> ..., ...", BATCH), autocast="float32")
def slogdet(a: Operand) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its magnitude: 0 and -inf if it is zero.

    >>> tw.linalg.slogdet(np.float32([[[1, 3], [2, 4]], [[1, 2], [2, 4]]])).sign
    array([-1.,  0.], dtype=float32)
    """
    return SlogdetResult(*kernels.slogdet(a))
