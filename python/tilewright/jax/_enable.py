"""Puts our kernels under JAX's own linear algebra, by replacing how its primitives are lowered.

Tracing, batching, derivatives and errors all come before that, and so stay JAX's.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.interpreters import mlir
from jax.lax import linalg

from tilewright import _core
from tilewright.jax import _lu, _qr, _spectral, _triangular
from tilewright.jax._private import geqrf_p, lowering_of
from tilewright.jax._sharding import device_count
from tilewright.jax._wins import is_faster


def _cholesky(a: Array) -> list[Array]:
    return [_triangular.cholesky(a, upper=False)[0]]


def _eigh(a: Array, *, lower: bool, **_: Any) -> list[Array]:
    w, v = _spectral.eigh(a, "L" if lower else "U")
    return [v, w]


def _svd(a: Array, *, full_matrices: bool, compute_uv: bool, **_: Any) -> list[Array]:
    if not compute_uv:
        return [_spectral.svdvals(a)]
    u, s, vh = _spectral.svd(a, bool(full_matrices))
    return [s, u, vh]


def _factor_qr(a: Array, *, full_matrices: bool, **_: Any) -> list[Array]:
    return list(_qr.qr(a, mode="complete" if full_matrices else "reduced"))


def _factor_lu(a: Array) -> list[Array]:
    lu, pivots, _ = _lu.lu_factor_ex(a)
    return [lu, pivots - 1, _lu.permutation(pivots, a.shape[-2])]


def _ormqr(h: Array, tau: Array, c: Array, *, left: bool, transpose: bool) -> list[Array]:
    return [_qr.ormqr(h, tau, c, bool(left), bool(transpose))]


def _triangular_solve(
    r: Array, b: Array, *, left_side: bool, lower: bool, transpose_a: bool, **params: Any
) -> list[Array]:
    solve = _triangular.solve_transposed if transpose_a else _triangular.solve_triangular
    unit = bool(params["unit_diagonal"])
    return [solve(r, b, upper=not lower, left=bool(left_side), unitriangular=unit)]


class _Replacement(NamedTuple):
    function: Callable[..., Any]
    # The parameters that it honours, or that change nothing for real numbers. Any other must be
    # None or False: it names an algorithm, asks for what we lack, or is new in this JAX.
    known: tuple[str, ...] = ()


_REPLACEMENTS = {
    linalg.cholesky_p: _Replacement(_cholesky),
    linalg.eigh_p: _Replacement(_eigh, ("lower", "sort_eigenvalues")),
    linalg.svd_p: _Replacement(_svd, ("full_matrices", "compute_uv")),
    linalg.qr_p: _Replacement(_factor_qr, ("full_matrices",)),
    linalg.lu_p: _Replacement(_factor_lu),
    geqrf_p: _Replacement(_qr.geqrf),
    linalg.householder_product_p: _Replacement(lambda h, tau: [_qr.householder_product(h, tau)]),
    linalg.ormqr_p: _Replacement(_ormqr, ("left", "transpose")),
    linalg.triangular_solve_p: _Replacement(
        _triangular_solve, ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
    ),
}

_own_rules: dict[tuple[Any, str], Any] = {}  # JAX's, for what is replaced now


def _reason_to_decline(primitive: Any, platform: str, ctx: Any, params: dict[str, Any]) -> str:
    """Empty if there is none."""
    first = ctx.avals_in[0]
    for name, value in params.items():
        if name not in _REPLACEMENTS[primitive].known and value not in (None, False):
            return f"{name} is {value}"
    if ctx.module_context.lowering_parameters.for_export:
        return "an exported function must run without tilewright"
    if first.dtype.name not in ("float32", "float64"):
        return "not float32 or float64"
    if any(aval.size == 0 for aval in ctx.avals_in):
        return "empty"
    if any(any(aval.sharding.spec[first.ndim - 2 :]) for aval in ctx.avals_in):
        return "a matrix is sharded"
    is_lone_solve = primitive is linalg.triangular_solve_p and first.ndim == 2
    if is_lone_solve and platform == "cuda" and device_count(ctx) > 1:
        return "XLA can split its right-hand sides among devices"
    if platform == "cuda" and not _core.is_cuda_available():
        return _core.cuda_unavailable_reason()
    try:
        jax.eval_shape(functools.partial(_REPLACEMENTS[primitive].function, **params), *_plain(ctx))
    except (TypeError, ValueError) as error:
        return str(error)
    if platform == "cuda" and not is_faster(primitive.name, ctx.avals_in):
        return "JAX is as fast"
    return ""


def _plain(ctx: Any) -> list[Any]:
    return [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in ctx.avals_in]


def _log(primitive: Any, platform: str, ctx: Any, reason: str) -> None:
    if os.environ.get("TILEWRIGHT_LOG", "").strip().lower() in ("1", "true", "yes", "on"):
        operands = ", ".join(aval.str_short() for aval in ctx.avals_in)
        verdict = f"declined: {reason}" if reason else "taken"
        print(
            f"tilewright: jax {primitive.name} ({operands}, {platform}) {verdict}",
            file=sys.stderr,
        )


def _lower(primitive: Any, platform: str, own: Any, ctx: Any, *operands: Any, **params: Any) -> Any:
    reason = _reason_to_decline(primitive, platform, ctx, params)
    _log(primitive, platform, ctx, reason)
    rule = own if reason else mlir.lower_fun(_REPLACEMENTS[primitive].function)
    return rule(ctx, *operands, **params)


def _platforms() -> set[str]:
    return {platform for _, platform in _own_rules}


def _take(platforms: set[str]) -> None:
    if platforms == _platforms():
        return
    while _own_rules:
        (primitive, platform), own = _own_rules.popitem()
        mlir.register_lowering(primitive, own, platform=platform)
    for platform in platforms:
        for primitive in _REPLACEMENTS:
            own = _own_rules[primitive, platform] = lowering_of(primitive, platform)
            rule = functools.partial(_lower, primitive, platform, own)
            mlir.register_lowering(primitive, rule, platform=platform)
    jax.clear_caches()  # or functions that have run would keep the kernels that they had


def enable(*, cpu: bool = False) -> None:
    """Runs `jnp.linalg`, `jax.scipy.linalg` and `lax.linalg` on our kernels, in every thread.

    That is for GPU arrays, or with `cpu` for all. What we cannot do, or on a GPU do more slowly,
    stays with JAX. A change of setting makes JAX compile each function again.
    """
    _take({"cuda", "cpu"} if cpu else {"cuda"})


def disable() -> None:
    """Undoes `enable`."""
    _take(set())


@contextlib.contextmanager
def enabled(*, cpu: bool = False) -> Iterator[None]:
    """`enable` for the length of a `with` block, after which the earlier setting is back."""
    before = _platforms()
    enable(cpu=cpu)
    try:
        yield
    finally:
        _take(before)
