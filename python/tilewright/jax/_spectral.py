"""Eigenvalues, the SVD and what is built on them, with their derivatives.

Vectors have no derivative where their values repeat. Functions of a matrix do, so those have rules
of their own, which never divide by a gap. No rule squares a value, which could overflow.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from tilewright.jax._kernel import Kernel
from tilewright.jax._matrices import (
    as_column,
    as_row,
    diagonal,
    divided_off_diagonal,
    identity,
    skew,
    symmetric,
    times,
    total,
)

eigh = Kernel("eigh")
eigvalsh = Kernel("eigvalsh")
svd = Kernel("svd")
svdvals = Kernel("svdvals")
polar = Kernel("polar")
spd_power = Kernel("spd_power")
pinv = Kernel("pinv")
matrix_rank = Kernel("matrix_rank")
lstsq = Kernel("lstsq")


@eigh.jvp
def _eigh_jvp(a: Any, da: Any, *, UPLO: str) -> Any:
    w, v = eigh(a, UPLO)
    inner = times(v.mT, symmetric(da), v)
    turn = divided_off_diagonal(inner, as_row(w) - as_column(w))
    return (w, v), (diagonal(inner), times(v, turn))


@eigvalsh.jvp
def _eigvalsh_jvp(a: Any, da: Any, *, UPLO: str) -> Any:
    w, v = eigh(a, UPLO)
    return w, (v * times(symmetric(da), v)).sum(-2)


def _outside(basis: Array, x: Array) -> Array:
    """The part of x that is orthogonal to the columns of `basis`."""
    return x - times(basis, times(basis.mT, x))


def _vector_tangents(whole: Array, turn: Array, s: Array, image: Array) -> Array:
    """Of U or V, of which `whole` may have more columns than there are singular values.

    `image` is da @ V, or da.T @ U. Those further columns turn no more than they must.
    """
    basis, further = whole[..., : s.shape[-1]], whole[..., s.shape[-1] :]
    change = times(basis, turn)
    if basis.shape[-2] > basis.shape[-1]:
        change += _outside(basis, image) / as_row(s)
    if further.shape[-1] == 0:
        return change
    return jnp.concatenate([change, -times(basis, times(change.mT, further))], -1)


@svd.jvp
def _svd_jvp(a: Any, da: Any, *, full_matrices: bool) -> Any:
    u, s, vh = svd(a, full_matrices)
    k = s.shape[-1]
    right, left = times(da, vh[..., :k, :].mT), times(da.mT, u[..., :k])
    inner = times(u[..., :k].mT, right)
    together = divided_off_diagonal(symmetric(inner), as_row(s) - as_column(s))
    apart = divided_off_diagonal(skew(inner), as_row(s) + as_column(s))
    du = _vector_tangents(u, together + apart, s, right)
    dv = _vector_tangents(vh.mT, together - apart, s, left)
    return (u, s, vh), (du, diagonal(inner), dv.mT)


@svdvals.jvp
def _svdvals_jvp(a: Any, da: Any) -> Any:
    u, s, vh = svd(a, False)
    return s, (u * times(da, vh.mT)).sum(-2)


def _solved(operator: Callable[[Array], Array], b: Array, solve: Callable[[Array], Array]) -> Array:
    """solve(b), differentiated as the inverse of the symmetric `operator`."""
    return lax.custom_linear_solve(operator, b, lambda _, x: solve(x), symmetric=True)


def _polar_tangent(u: Array, h: Array, da: Array) -> Array:
    """For a matrix that is not wide. The turn T = U^T dU solves H T + T H = 2 skew(U^T da)."""
    w, v = eigh(lax.stop_gradient(h))
    sums = as_row(w) + as_column(w)
    turn = _solved(
        lambda x: times(h, x) + times(x, h),
        2 * skew(times(u.mT, da)),
        lambda x: times(v, divided_off_diagonal(times(v.mT, x, v), sums), v.mT),
    )
    if u.shape[-2] == u.shape[-1]:
        return times(u, turn)
    return times(u, turn) + _solved(
        lambda x: times(x, h), _outside(u, da), lambda x: times(times(x, v) / as_row(w), v.mT)
    )


@polar.jvp
def _polar_jvp(a: Any, da: Any) -> Any:
    u, h = polar(a)
    if a.shape[-2] >= a.shape[-1]:
        du = _polar_tangent(u, h, da)
    else:
        du = _polar_tangent(u.mT, symmetric(times(a, u.mT)), da.mT).mT
    return (u, h), (du, symmetric(times(du.mT, a) + times(u.mT, da)))


def _divided_differences(w: Array, p: float, shift: float) -> Array:
    """(f(w_i) - f(w_j)) / (w_i - w_j) for f(w) = (max(w, 0) + shift)^p, without cancellation."""
    high, low = jnp.maximum(as_row(w), as_column(w)), jnp.minimum(as_row(w), as_column(w))
    is_flat, is_cut = high < 0, (low < 0) & (high >= 0)
    top = jnp.where(is_flat, 1, high + shift)
    bottom = jnp.where(is_flat, 1, jnp.maximum(low, 0) + shift)
    is_tie = bottom == top
    log = jnp.log1p(jnp.where(is_tie, -0.5, (bottom - top) / jnp.where(is_tie, 1, top)))
    log = jnp.where(bottom < top / 2, jnp.log(bottom / jnp.where(is_tie, 1, top)), log)
    larger = top ** (p - 1) if p > 0 else -(bottom**p) / top  # of the two powers, over top
    slope = larger * jnp.where(is_tie, abs(p), jnp.expm1(abs(p) * log) / jnp.expm1(log))
    share = jnp.where(is_cut, high / jnp.where(is_cut, high - low, 1), 1)
    return jnp.where(is_flat | (share == 0), 0, slope * share)


@spd_power.jvp
def _spd_power_jvp(a: Any, da: Any, *, p: float, shift: float) -> Any:
    """The formula of Daleckii and Krein."""
    power = spd_power(a, p, shift)
    if p == 0:
        return power, None
    w, v = eigh(a)
    inner = _divided_differences(w, p, shift) * times(v.mT, symmetric(da), v)
    return power, times(v, inner, v.mT)


@pinv.jvp
def _pinv_jvp(a: Any, da: Any, **options: Any) -> Any:
    """Golub and Pereyra's formula, for a rank that stays the same. No product is larger than a."""
    p = pinv(a, **options)
    if options["hermitian"]:
        a, da = jnp.tril(a) + jnp.tril(a, -1).mT, symmetric(da)
    is_wide = a.shape[-2] < a.shape[-1]
    # The transpose of these products has terms like p^3, which leave the range before the result.
    scale = abs(lax.stop_gradient(p)).max((-2, -1), keepdims=True, initial=0)
    scale = jnp.where(scale > 0, scale, 1)
    a, da, q = (x.mT if is_wide else x for x in (a * scale, da * scale, p / scale))
    columns = times(q, times(q.mT, da.mT - times(da.mT, a, q)))
    rows = times(da.mT, q.mT, q)
    change = columns + rows - times(q, a, rows) - times(q, da, q)
    return p, scale * (change.mT if is_wide else change)


@matrix_rank.jvp
def _matrix_rank_jvp(a: Any, da: Any, **options: Any) -> Any:
    return matrix_rank(a, **options), None


@lstsq.jvp
def _lstsq_jvp(a: Any, b: Any, da: Any, db: Any, *, rcond: float | None) -> Any:
    """That of pinv(a) @ b, where lstsq itself decides the rank."""
    x = lstsq(a, b, rcond)
    m, n = a.shape[-2:]
    p = lstsq(a, identity(a, m), rcond) if m <= n else lstsq(a.mT, identity(a, n), rcond).mT
    if da is None:
        return x, times(p, db)
    free = times(da.mT, times(p.mT, x))
    of_residual = times(p.mT, times(da.mT, b - times(a, x)))
    return x, free + times(p, total(db, of_residual - times(da, x) - times(a, free)))


@lstsq.transpose
def _lstsq_transpose(grad: Any, a: Any, b: Any, _: Any, *, rcond: float | None) -> Any:
    return {"b": lstsq(a.mT, grad, rcond, column_major="a")}


FUNCTIONS = {
    kernel.entry: kernel
    for kernel in (eigh, eigvalsh, svd, svdvals, polar, spd_power, pinv, matrix_rank, lstsq)
}
