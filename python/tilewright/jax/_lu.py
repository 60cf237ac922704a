"""LU and square systems, with their derivatives."""

from __future__ import annotations

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from tilewright._axes import BATCH, Axes
from tilewright.jax._kernel import Kernel
from tilewright.jax._matrices import (
    as_row,
    diagonal,
    identity,
    nan_where_failed,
    packed,
    times,
    total,
)
from tilewright.jax._triangular import trapezoid_tangents


def _solve_ex_axes(a: Any, b: Any, left: bool, **_: Any) -> Axes:
    """Simpler than the op's own, as a primitive's operands all have as many batch axes."""
    sides = "n" if b.ndim == 1 or b.shape == a.shape[:-1] else "np" if left else "pn"
    return Axes(f"...nn, ...{sides} -> ...{sides}, ...", BATCH)


lu_factor_ex = Kernel("lu_factor_ex")
lu_solve = Kernel("lu_solve")
_lu_solve_of_valid_pivots = Kernel("lu_solve")
_solve_ex = Kernel("solve_ex", axes=_solve_ex_axes)
solve = Kernel("solve_ex", axes=_solve_ex_axes)  # with NaN for a matrix that fails
inv_ex = Kernel("inv_ex")
det = Kernel("det")
slogdet = Kernel("slogdet")


def lu_factor(a: Array) -> tuple[Array, ...]:
    lu, pivots, info = lu_factor_ex(a)
    return nan_where_failed(lu, info), pivots, info


def solve_ex(a: Array, b: Array, *, left: bool) -> tuple[Array, Array]:
    x, info = _solve_ex(a, b, left)
    return x, info.reshape(a.shape[:-2])


def _solve_or_nan(a: Array, b: Array, *, left: bool) -> tuple[Array, Array]:
    x, info = _solve_ex(a, b, left)
    return nan_where_failed(x, info), info


def _lu_solve_or_nan(lu: Array, pivots: Array, b: Array, **options: Any) -> Array:
    """As on a GPU. The CPU's kernel would raise, which fails all of a compiled function."""
    valid = pivots.clip(1, lu.shape[-1])
    x = _lu_solve_of_valid_pivots(lu, valid, b, **options)
    return nan_where_failed(x, (valid != pivots).any(-1).astype(pivots.dtype))


solve.lower_as(_solve_or_nan)
lu_solve.lower_as(_lu_solve_or_nan, ["cpu"])


def inv(a: Array) -> tuple[Array, Array]:
    inverse, info = inv_ex(a)
    return nan_where_failed(inverse, info), info


def permutation(pivots: Array, rows: int) -> Array:
    """Row i of L @ U is this row of a."""
    return lax.linalg.lu_pivots_to_permutation(pivots - 1, rows)


def _rows(x: Array, order: Array) -> Array:
    return jnp.take_along_axis(x, order[..., None], -2, mode="clip")


def _factors(lu: Array) -> tuple[Array, Array]:
    m, k = lu.shape[-2], min(lu.shape[-2:])
    return jnp.tril(lu[..., :k], -1) + identity(lu, m, k), jnp.triu(lu[..., :k, :])


@lu_factor_ex.jvp
def _lu_factor_jvp(a: Any, da: Any) -> Any:
    lu, pivots, info = lu_factor_ex(a)
    change = trapezoid_tangents(*_factors(lu), _rows(da, permutation(pivots, a.shape[-2])))
    return (lu, pivots, info), (packed(*change), None, None)


@lu_solve.jvp
def _lu_solve_jvp(lu: Any, pivots: Any, b: Any, dlu: Any, _: Any, db: Any, **options: Any) -> Any:
    x = lu_solve(lu, pivots, b, **options)
    if dlu is not None:
        lower, upper = _factors(lu)
        permuted = times(jnp.tril(dlu, -1), upper) + times(lower, jnp.triu(dlu))
        da = _rows(permuted, jnp.argsort(permutation(pivots, lu.shape[-1])))
        da = da.mT if options["adjoint"] else da
        db = total(db, -(times(da, x) if options["left"] else times(x, da)))
    return x, lu_solve(lu, pivots, db, **options)


@lu_solve.transpose
def _lu_solve_transpose(
    grad: Any, lu: Any, pivots: Any, b: Any, _: Any, *, left: bool, adjoint: bool
) -> Any:
    return {"b": lu_solve(lu, pivots, grad, left, not adjoint)}


@_solve_ex.jvp
def _solve_jvp(a: Any, b: Any, da: Any, db: Any, *, left: bool) -> Any:
    """One factorisation serves the solution and its tangent."""
    lu, pivots, info = lu_factor_ex(a)
    x = lu_solve(lu, pivots, b, left)
    if da is not None:
        db = total(db, -(times(da, x) if left else times(x, da)))
    return (x, info), (lu_solve(lu, pivots, db, left), None)


@solve.jvp
def _solve_or_nan_jvp(*args: Any, left: bool) -> Any:
    (x, info), (dx, _) = _solve_jvp(*args, left=left)
    return (nan_where_failed(x, info), info), (nan_where_failed(dx, info), None)


def _solve_transpose(kernel: Kernel, grad: Any, a: Any, b: Any, _: Any, *, left: bool) -> Any:
    return {"b": kernel(a.mT, grad, left, column_major="a")[0]}


for _kernel in (solve, _solve_ex):
    _kernel.transpose(functools.partial(_solve_transpose, _kernel))


@inv_ex.jvp
def _inv_jvp(a: Any, da: Any) -> Any:
    inverse, info = inv_ex(a)
    return (inverse, info), (-times(inverse, da, inverse), None)


@slogdet.jvp
def _slogdet_jvp(a: Any, da: Any) -> Any:
    return slogdet(a), (None, (inv_ex(a)[0].mT * da).sum((-2, -1)))


@det.jvp
def _det_jvp(a: Any, da: Any) -> Any:
    """The adjugate is det(a) a^-1, which stays accurate however near to singular a is (Stewart,
    "On the adjugate matrix", 1998). So a pivot that is zero can be a rounding error of the
    smallest other one instead."""
    lu, pivots, _ = lu_factor_ex(a)
    eye = identity(a, a.shape[-1])
    limits, sizes = jnp.finfo(a.dtype), abs(jnp.triu(lax.stop_gradient(lu)))
    largest = sizes.max((-2, -1), initial=0)[..., None]
    is_zero = diagonal(sizes) == 0
    smallest = jnp.where(is_zero, largest, diagonal(sizes)).min(-1, keepdims=True, initial=jnp.inf)
    nudge = jnp.maximum(smallest * limits.eps, limits.tiny / limits.eps)
    lu += eye * as_row(jnp.where(is_zero, nudge, 0))
    is_swap = pivots != jnp.arange(1, a.shape[-1] + 1, dtype=pivots.dtype)
    sign = jnp.where(is_swap, -1, 1).prod(-1).astype(a.dtype)
    nudged = sign * det(jnp.triu(lu))  # a plain product could overflow on its way
    return det(a), nudged * (lu_solve(lu, pivots, eye, adjoint=True) * da).sum((-2, -1))


FUNCTIONS = {
    "lu_factor": lu_factor,
    "lu_factor_ex": lu_factor_ex,
    "lu_solve": lu_solve,
    "solve": solve,
    "solve_ex": solve_ex,
    "inv": inv,
    "inv_ex": inv_ex,
    "det": det,
    "slogdet": slogdet,
}
