"""The dense products, and their derivatives, which are products too."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters import ad

from tilewright._axes import Axes
from tilewright.jax._kernel import Kernel
from tilewright.jax._matrices import total
from tilewright.jax._sharding import folded

_matmul = Kernel("matmul")
_linear = Kernel("linear")
gated_linear = Kernel("gated_linear")
# These also return what the activation was applied to, which its derivative needs.
_linear_forward = Kernel(
    "linear", "linear_forward", Axes("...k, nk, +n, +...n -> ...n, ...n", "...n")
)
_gated_linear_forward = Kernel(
    "gated_linear", "gated_linear_forward", Axes("...k, nk, nk -> ...n, ...n, ...n", "...n")
)

_ACTIVATIONS = {
    "relu": jax.nn.relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "silu": jax.nn.silu,
}


def matmul(a: Array, b: Array, *, c: Array | None, **options: Any) -> Array:
    """A vector becomes a row on the left, so that a vmap over vectors is one product."""
    if a.ndim > 1 and b.ndim > 1:
        return _matmul(a, b, c=c, **options)
    if a.ndim == b.ndim:
        return matmul(a, b[:, None], c=c, **options)[0]
    row, matrices, by_columns = (a, b, "") if a.ndim == 1 else (b, a.mT, "b")
    c = None if c is None else jnp.atleast_1d(c)[..., None, :]
    return _matmul(row[None], matrices, c=c, column_major=by_columns, **options).squeeze(-2)


@_matmul.jvp
def _matmul_jvp(
    a: Any, b: Any, c: Any, da: Any, db: Any, dc: Any, *, beta: float | None, **options: Any
) -> Any:
    return _matmul(a, b, c=c, beta=beta, **options), total(
        None if da is None else _matmul(da, b, **options),
        None if db is None else _matmul(a, db, **options),
        None if dc is None or beta == 0 else dc * (1 if beta is None else beta),
    )


def _summed_product(
    left: Array, right: Array, shape: Sequence[int], by_columns: str, **options: Any
) -> Array:
    """left @ right, summed over the batch axes that `shape` lacks. They join the inner axis."""
    summed = [axis for axis, size in enumerate(shape[:-2]) if size == 1 != left.shape[axis]]
    if summed:
        left, right, by_columns = folded(left.mT, summed).mT, folded(right, summed), "a"
    return _matmul(left, right, column_major=by_columns, **options)


@_matmul.transpose
def _matmul_transpose(
    grad: Any, a: Any, b: Any, c: Any, column_major: Sequence[str], **options: Any
) -> Any:
    beta = options["beta"]
    found = {} if c is None else {"c": grad * (1 if beta is None else beta)}
    scaling = {"precision": options["precision"], "alpha": options["alpha"]}
    flipped = "".join(name for name in "ab" if name not in column_major)
    if ad.is_undefined_primal(a):
        left, right = grad.astype(b.dtype), b.mT
        found["a"] = _summed_product(left, right, a.aval.shape, flipped.strip("a"), **scaling)
    elif ad.is_undefined_primal(b):
        left, right = a.mT, grad.astype(a.dtype)
        if "b" in column_major:  # a weight, whose gradient is wanted in the same layout
            shape = b.aval.shape
            found["b"] = _summed_product(right.mT, a, shape, "a", **scaling).mT
        else:
            found["b"] = _summed_product(left, right, b.aval.shape, flipped.strip("b"), **scaling)
    return found


def _project(x: Array, weight: Array, precision: str | None, dtype: Any = None) -> Array:
    """x @ weight.T"""
    rows = jnp.atleast_2d(x)
    product = _matmul(rows, weight.mT, precision, dtype, column_major="b")
    return product if x.ndim > 1 else product[0]


def _project_jvp(x: Any, weight: Any, dx: Any, dweight: Any, precision: str | None) -> Any:
    return total(
        None if dx is None else _project(dx, weight, precision),
        None if dweight is None else _project(x, dweight, precision),
    )


def _compute_dtype(x: Array) -> str:
    return "float64" if x.dtype == "float64" else "float32"


def _activation_and_slope(name: str, x: Array) -> tuple[Array, Array]:
    wide = x.astype(_compute_dtype(x))
    value, slope = jax.jvp(_ACTIVATIONS[name], (wide,), (jnp.ones_like(wide),))
    return value, slope


def linear(x: Array, weight: Array, *, precision: str | None, **epilogue: Any) -> Array:
    """With no epilogue it is `matmul`, which JAX's iterative solvers can transpose."""
    if all(step is None for step in epilogue.values()):
        return _project(x, weight, precision)
    return _linear(x, weight, precision=precision, **epilogue)


@_linear_forward.jvp
def _linear_forward_jvp(
    x: Any, weight: Any, bias: Any, residual: Any, *tangents: Any, activation: str, precision: Any
) -> Any:
    dx, dweight, dbias, dresidual = tangents
    out, inner = _linear_forward(x, weight, bias, activation, residual, precision)
    dinner = total(_project_jvp(x, weight, dx, dweight, precision), dbias)
    dout = None
    if dinner is not None:
        slope = _activation_and_slope(activation, inner)[1]
        dout = (slope * dinner.astype(slope.dtype)).astype(out.dtype)
    return (out, inner), (total(dout, dresidual), dinner)


@_linear.jvp
def _linear_jvp(*values: Any, activation: str | None, precision: str | None) -> Any:
    if activation:
        results, tangents = _linear_forward_jvp(*values, activation=activation, precision=precision)
        return results[0], tangents[0]
    x, weight, bias, residual, dx, dweight, dbias, dresidual = values
    out = _linear(x, weight, bias, activation, residual, precision)
    return out, total(_project_jvp(x, weight, dx, dweight, precision), dbias, dresidual)


@_gated_linear_forward.jvp
def _gated_linear_forward_jvp(
    x: Any, w_gate: Any, w_up: Any, *tangents: Any, activation: str, precision: str | None
) -> Any:
    dx, dw_gate, dw_up = tangents
    out, gate, up = _gated_linear_forward(x, w_gate, w_up, activation, precision)
    dgate = _project_jvp(x, w_gate, dx, dw_gate, precision)
    dup = _project_jvp(x, w_up, dx, dw_up, precision)
    value, slope = _activation_and_slope(activation, gate)
    wide = value.dtype
    dout = total(
        None if dgate is None else slope * up.astype(wide) * dgate.astype(wide),
        None if dup is None else value * dup.astype(wide),
    )
    return (out, gate, up), (dout, dgate, dup)


@gated_linear.jvp
def _gated_linear_jvp(*values: Any, **options: Any) -> Any:
    results, tangents = _gated_linear_forward_jvp(*values, **options)
    return results[0], tangents[0]


def _unfused_linear(
    x: Array, weight: Array, bias: Any, residual: Any, *, activation: str | None, precision: Any
) -> tuple[Array, Array]:
    wide = _compute_dtype(x)
    inner = _project(x, weight, precision, wide)
    if bias is not None:
        inner += jnp.broadcast_to(bias.astype(wide), inner.shape)
    out = _ACTIVATIONS[activation](inner) if activation else inner
    if residual is not None:
        out += jnp.broadcast_to(residual.astype(wide), out.shape)
    return out.astype(x.dtype), inner.astype(x.dtype)


def _unfused_gated_linear(
    x: Array, w_gate: Array, w_up: Array, *, activation: str, precision: str | None
) -> tuple[Array, ...]:
    gate, up = (_project(x, weight, precision, _compute_dtype(x)) for weight in (w_gate, w_up))
    out = _ACTIVATIONS[activation](gate) * up
    return tuple(part.astype(x.dtype) for part in (out, gate, up))


_linear_forward.unfused = _unfused_linear
_linear.unfused = lambda *operands, **options: _unfused_linear(*operands, **options)[0]
_gated_linear_forward.unfused = _unfused_gated_linear
gated_linear.unfused = lambda *operands, **options: _unfused_gated_linear(*operands, **options)[0]

FUNCTIONS = {"matmul": matmul, "linear": linear, "gated_linear": gated_linear}
