"""What the derivative rules are written in. XLA fuses these, and shards them by itself."""

from __future__ import annotations

import functools
import operator
from typing import Any

import jax.numpy as jnp
from jax import Array


def total(*terms: Array | None) -> Any:
    """The sum of tangents, any of which may be None for zero."""
    nonzero = [term for term in terms if term is not None]
    return functools.reduce(operator.add, nonzero) if nonzero else None


def times(*matrices: Array) -> Array:
    """Their product, from the left. JAX's default precision would be TF32 on a GPU."""
    return functools.reduce(functools.partial(jnp.matmul, precision="highest"), matrices)


def identity(like: Array, rows: int, columns: int | None = None) -> Array:
    """With as many axes as `like`."""
    return jnp.eye(rows, columns, dtype=like.dtype)[(None,) * (like.ndim - 2)]


def _mask(x: Array) -> Array:
    return jnp.eye(x.shape[-1], dtype=bool)


def diagonal(x: Array) -> Array:
    """A masked sum, as its transpose needs no scatter."""
    return jnp.where(_mask(x), x, 0).sum(-1)


def symmetric(x: Array) -> Array:
    return x / 2 + x.mT / 2


def skew(x: Array) -> Array:
    return x / 2 - x.mT / 2


def divided_off_diagonal(x: Array, divisors: Array) -> Array:
    """x / divisors, with a diagonal of zeros whatever that of `divisors` is."""
    return jnp.where(_mask(x), 0, x / jnp.where(_mask(x), 1, divisors))


def packed(lower: Array, upper: Array) -> Array:
    """[m, n], from `lower` [m, k] below the diagonal and from `upper` [k, n] elsewhere."""
    batch, k = [(0, 0)] * (lower.ndim - 2), lower.shape[-1]
    widened = jnp.pad(jnp.tril(lower, -1), [*batch, (0, 0), (0, upper.shape[-1] - k)])
    return widened + jnp.pad(jnp.triu(upper), [*batch, (0, lower.shape[-2] - k), (0, 0)])


def as_row(values: Array) -> Array:
    return values[..., None, :]


def as_column(values: Array) -> Array:
    return values[..., None]


def nan_where_failed(x: Array, info: Array) -> Array:
    """A product, so that a failed matrix's derivatives are NaN too. `info` has x's batch axes."""
    factor = jnp.where(info == 0, 1, jnp.nan).astype(x.dtype)
    return x * factor[(..., *[None] * (x.ndim - info.ndim))]
