"""QR and its reflectors, with their derivatives. The leading columns must have full rank."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tilewright.jax._kernel import Kernel
from tilewright.jax._matrices import as_column, as_row, diagonal, identity, packed, times, total
from tilewright.jax._triangular import solve_triangular, trapezoid_tangents

_qr = Kernel("qr")
geqrf = Kernel("geqrf")
householder_product = Kernel("householder_product")
ormqr = Kernel("ormqr")


def qr(a: Array, *, mode: str, precision: str | None = None) -> tuple[Array, Array]:
    q, r = _qr(a, mode, precision)
    return jnp.zeros(0, a.dtype) if mode == "r" else q, r


def _reduced_tangents(q: Array, r: Array, da: Array) -> tuple[Array, Array]:
    """Q^T da R^-1 is the skew Q^T dQ, plus the upper triangular dR R^-1."""
    k = r.shape[-2]
    scaled = solve_triangular(r[..., :k], da[..., :k], upper=True, left=False)
    both = times(q.mT, scaled)
    below = jnp.tril(both, -1)
    triangle = jnp.triu(both) + below.mT
    dr = times(triangle, r[..., :k])
    if r.shape[-1] > k:
        rest = times(q.mT, da[..., k:]) - times(below - below.mT, r[..., k:])
        dr = jnp.concatenate([dr, rest], -1)
    return scaled - times(q, triangle), dr


def _vectors(h: Array, count: int) -> Array:
    return jnp.tril(h[..., :count], -1) + identity(h, h.shape[-2], count)


def _reflected(h: Array, tau: Array, c: Array, transpose: bool) -> Array:
    """Q @ c in steps that have derivatives. Q is I - V T V^T, and tau may hold zeros."""
    v = _vectors(h, tau.shape[-1])
    coupling = as_column(tau) * times(v.mT, v)
    t = solve_triangular(
        coupling, as_row(tau) * identity(h, tau.shape[-1]), upper=True, unitriangular=True
    )
    return c - times(v, times(t.mT if transpose else t, times(v.mT, c)))


def _reflected_tangent(h: Any, tau: Any, c: Any, dh: Any, dtau: Any, transpose: bool) -> Any:
    def through_h(h: Array) -> Array:
        return _reflected(h, tau, c, transpose)

    def through_tau(tau: Array) -> Array:
        return _reflected(h, tau, c, transpose)

    return total(
        None if dh is None else jax.jvp(through_h, (h,), (dh,))[1],
        None if dtau is None else jax.jvp(through_tau, (tau,), (dtau,))[1],
    )


@_qr.jvp
def _qr_jvp(a: Any, da: Any, *, mode: str, precision: str | None) -> Any:
    m, n = a.shape[-2:]
    if mode == "r":
        q, r = _qr(a, "reduced", precision)
        empty = r[..., :0, :].sum(-1)
        return (empty, r), (None, _reduced_tangents(q, r, da)[1])
    q, r = _qr(a, mode, precision)
    if mode == "reduced" or m <= n:
        return (q, r), _reduced_tangents(q, r, da)
    # The further columns of Q depend on the reflectors themselves.
    (h, tau), (dh, dtau) = _geqrf_jvp(a, da, precision=precision)
    return (q, r), (_reflected_tangent(h, tau, identity(a, m), dh, dtau, False), jnp.triu(dh))


@geqrf.jvp
def _geqrf_jvp(a: Any, da: Any, *, precision: str | None) -> Any:
    """I - Q is V @ U for an upper triangular U, with tau on its diagonal: an LU factorisation."""
    k = min(a.shape[-2:])
    h, tau = geqrf(a, precision)
    q, v = householder_product(h, tau), _vectors(h, k)
    dq, dr = _reduced_tangents(q, jnp.triu(h[..., :k, :]), da)
    u = solve_triangular(v[..., :k, :], identity(a, k) - q[..., :k, :], upper=False)
    # A reflector that was skipped, as a square matrix's last one is, stays so.
    skipped = tau == 0
    dv, du = trapezoid_tangents(
        v, jnp.triu(u) + identity(a, k) * as_row(skipped.astype(a.dtype)), -dq
    )
    return (h, tau), (packed(dv, dr), jnp.where(skipped, 0, diagonal(du)))


@householder_product.jvp
def _householder_product_jvp(h: Any, tau: Any, dh: Any, dtau: Any) -> Any:
    q = householder_product(h, tau)
    return q, _reflected_tangent(h, tau, identity(q, *q.shape[-2:]), dh, dtau, False)


@ormqr.jvp
def _ormqr_jvp(
    h: Any, tau: Any, c: Any, dh: Any, dtau: Any, dc: Any, *, left: bool, transpose: bool
) -> Any:
    change = _reflected_tangent(h, tau, c if left else c.mT, dh, dtau, transpose == left)
    return ormqr(h, tau, c, left, transpose), total(
        change if left or change is None else change.mT,
        None if dc is None else ormqr(h, tau, dc, left, transpose),
    )


@ormqr.transpose
def _ormqr_transpose(
    grad: Any, h: Any, tau: Any, c: Any, _: Any, *, left: bool, transpose: bool
) -> Any:
    return {"c": ormqr(h, tau, grad, left, not transpose)}


FUNCTIONS = {"qr": qr, "geqrf": geqrf, "householder_product": householder_product, "ormqr": ormqr}
