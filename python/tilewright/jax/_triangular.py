"""Triangular solves and Cholesky, with their derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from tilewright.jax._kernel import Kernel
from tilewright.jax._matrices import identity, nan_where_failed, symmetric, times, total

solve_triangular = Kernel("solve_triangular")
cholesky_ex = Kernel("cholesky_ex")
cholesky_solve = Kernel("cholesky_solve")
cholesky_inverse = Kernel("cholesky_inverse")


def solve_transposed(r: Array, b: Array, *, upper: bool, **options: Any) -> Array:
    """A solve with r.T, where `upper` describes r. It stays where it lies."""
    return solve_triangular(r.mT, b, upper=not upper, column_major=(), **options)


@solve_triangular.jvp
def _solve_triangular_jvp(r: Any, b: Any, dr: Any, db: Any, **options: Any) -> Any:
    x = solve_triangular(r, b, **options)
    if dr is not None:
        skipped = int(options["unitriangular"])
        dr = jnp.triu(dr, skipped) if options["upper"] else jnp.tril(dr, -skipped)
        db = total(db, -(times(dr, x) if options["left"] else times(x, dr)))
    return x, solve_triangular(r, db, **options)


@solve_triangular.transpose
def _solve_triangular_transpose(
    grad: Any, r: Any, b: Any, column_major: Sequence[str], *, upper: bool, **options: Any
) -> Any:
    flipped = () if column_major else ("r",)
    return {"b": solve_triangular(r.mT, grad, upper=not upper, column_major=flipped, **options)}


def _lower(x: Array, upper: bool) -> Array:
    return x.mT if upper else x


def cholesky(a: Array, *, upper: bool) -> tuple[Array, Array]:
    factor, info = cholesky_ex(a, upper)
    return nan_where_failed(factor, info), info


@cholesky_ex.jvp
def _cholesky_jvp(a: Any, da: Any, *, upper: bool) -> Any:
    """L^-1 da L^-T is L^-1 dL, which is lower triangular, plus its transpose."""
    factor, info = cholesky_ex(a, upper)
    lower = _lower(factor, upper)
    half = solve_triangular(lower, symmetric(da), upper=False)
    both = solve_transposed(lower, half, upper=False, left=False)
    change = times(lower, jnp.tril(both) / (1 + identity(a, a.shape[-1])))
    return (factor, info), (_lower(change, upper), None)


def _change_of_product(factor: Array, change: Array, x: Array, upper: bool) -> Array:
    """d(L L^T) x"""
    lower, dlower = jnp.tril(_lower(factor, upper)), jnp.tril(_lower(change, upper))
    return times(dlower, times(lower.mT, x)) + times(lower, times(dlower.mT, x))


@cholesky_solve.jvp
def _cholesky_solve_jvp(b: Any, factor: Any, db: Any, dfactor: Any, *, upper: bool) -> Any:
    x = cholesky_solve(b, factor, upper)
    if dfactor is not None:
        db = total(db, -_change_of_product(factor, dfactor, x, upper))
    return x, cholesky_solve(db, factor, upper)


@cholesky_solve.transpose
def _cholesky_solve_transpose(grad: Any, b: Any, factor: Any, _: Any, *, upper: bool) -> Any:
    return {"b": cholesky_solve(grad, factor, upper)}


@cholesky_inverse.jvp
def _cholesky_inverse_jvp(factor: Any, dfactor: Any, *, upper: bool) -> Any:
    inverse = cholesky_inverse(factor, upper)
    return inverse, -times(inverse, _change_of_product(factor, dfactor, inverse, upper))


def trapezoid_tangents(lower: Array, upper: Array, change: Array) -> tuple[Array, Array]:
    """Those of L [m, k] and U [k, n], given that of L @ U. L has a unit diagonal.

    In X = L^-1 d(LU) U^-1, the part below the diagonal is L^-1 dL, and the rest is dU U^-1.
    """
    k = upper.shape[-2]
    top, left = lower[..., :k, :], upper[..., :k]
    rows = solve_triangular(top, change[..., :k, :], upper=False, unitriangular=True)
    x = solve_triangular(left, rows[..., :k], upper=True, left=False)
    dlower, dupper = times(top, jnp.tril(x, -1)), times(jnp.triu(x), left)
    if lower.shape[-2] > k:
        rest = change[..., k:, :] - times(lower[..., k:, :], dupper)
        dlower = jnp.concatenate([dlower, solve_triangular(left, rest, upper=True, left=False)], -2)
    if upper.shape[-1] > k:
        rest = rows[..., k:] - times(jnp.tril(x, -1), upper[..., k:])
        dupper = jnp.concatenate([dupper, rest], -1)
    return dlower, dupper


FUNCTIONS = {
    "solve_triangular": solve_triangular,
    "cholesky": cholesky,
    "cholesky_ex": cholesky_ex,
    "cholesky_solve": cholesky_solve,
    "cholesky_inverse": cholesky_inverse,
}
