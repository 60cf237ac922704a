"""How far a QR is from exact, computed in float64."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright._catalogue.formulas import Float64Array

BLOCK = 32


def inner(x: Float64Array, y: Float64Array) -> Float64Array:
    """x.T @ y, summed pairwise. On long columns BLAS alone can be off by a thousand eps."""
    half = x.shape[-2] // 2
    if half <= max(x.shape[-1], BLOCK):
        return x.swapaxes(-1, -2) @ y
    return inner(x[..., :half, :], y[..., :half, :]) + inner(x[..., half:, :], y[..., half:, :])


def _skew(q: NDArray[Any]) -> Float64Array:
    """Q.T Q - I. Where a float64 Q's entries repeat, a plain product drifts by a hundred eps."""
    whole, identity = np.asarray(q, np.float64), np.eye(q.shape[-1])
    if q.dtype != np.float64:
        return inner(whole, whole) - identity
    high = np.round(whole * 2**24) / 2**24  # whose products add up exactly
    rest = inner(whole - high, (whole + high) / 2)
    return (inner(high, high) - identity) + (rest + rest.swapaxes(-1, -2))


def _blocks(h: NDArray[Any], tau: NDArray[Any]) -> Iterator[tuple[int, Float64Array, Float64Array]]:
    """(first row, V, T) for each block I - V T V.T of reflectors, from the last to the first."""
    count = tau.shape[-1]
    for first in reversed(range(0, count, BLOCK)):
        width = min(BLOCK, count - first)
        v = np.array(h[..., first:, first : first + width], np.float64)
        v[..., :width, :] = np.tril(v[..., :width, :], -1) + np.eye(width)
        products = inner(v, v)
        t = np.zeros_like(products)
        for j in range(width):
            scale = tau[..., first + j]
            above = t[..., :j, :j] @ products[..., :j, j : j + 1]
            t[..., :j, j] = -scale[..., None] * above[..., 0]
            t[..., j, j] = scale
        yield first, v, t


def times_q(h: NDArray[Any], tau: NDArray[Any], c: NDArray[Any]) -> Float64Array:
    """Q @ c, for the Q [..., m, m] of a compact factorization."""
    product = np.array(np.broadcast_to(c, (*h.shape[:-1], c.shape[-1])), np.float64, order="C")
    for first, v, t in _blocks(h, tau):
        product[..., first:, :] -= v @ (t @ inner(v, product[..., first:, :]))
    return product


def expand(h: NDArray[Any], tau: NDArray[Any]) -> tuple[Float64Array, Float64Array]:
    """The reduced Q and R."""
    k = min(h.shape[-2:])
    return times_q(h, tau, np.eye(h.shape[-2], k)), np.triu(h[..., :k, :]).astype(np.float64)


class Residuals(NamedTuple):
    """One figure for each matrix, in units of the dtype's eps."""

    factor: Float64Array  # |R - Q.T A|_1 / (m |A|_1)
    basis: Float64Array  # |Q.T Q - I|_1 / m
    column: Float64Array  # the largest |(Q R - A)_j|_2 / |A_j|_2
    orthogonality: Float64Array  # the largest entry of |Q.T Q - I|


def ratio(error: Float64Array, size: Float64Array) -> Float64Array:
    """An exact zero is right whatever the size."""
    with np.errstate(divide="ignore"):
        return np.asarray(error / np.where(error == 0, 1, size))


def residuals(a: NDArray[Any], q: NDArray[Any], r: NDArray[Any]) -> Residuals:
    eps, m = float(np.finfo(a.dtype).eps), a.shape[-2]
    # A power of two keeps the squares of extreme float64 values in range, and changes no digit.
    _, exponent = np.frexp(np.abs(a).max(axis=(-2, -1), keepdims=True))
    a, r = (np.ldexp(x, -exponent, dtype=np.float64) for x in (a, r))
    skew, q = _skew(q), np.asarray(q, np.float64)

    def norm_1(x: Float64Array) -> Float64Array:
        return np.asarray(np.abs(x).sum(axis=-2).max(axis=-1))

    columns = ratio(np.linalg.norm(q @ r - a, axis=-2), np.linalg.norm(a, axis=-2))
    return Residuals(
        ratio(norm_1(r - inner(q, a)), norm_1(a)) / (m * eps),
        norm_1(skew) / (m * eps),
        columns.max(axis=-1) / eps,
        np.abs(skew).max(axis=(-2, -1)) / eps,
    )
