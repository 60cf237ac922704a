"""Attention, for m queries and n keys in each sequence, and heads of k values."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._catalogue.case import Case
from tilewright._catalogue.draw import Draw
from tilewright._catalogue.trial import OpTrial, register

case = partial(Case, family="attention", sizes=[(70, 150, 64), (35, 83, 21)])

Operands = Callable[[Draw, int, int, int], list[Any]]


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    kv_lengths: Any = None,
    kv_starts: Any = None,
) -> Any:
    """The definition, a head at a time."""
    out = np.zeros(q.shape)
    for b, h in np.ndindex(*q.shape[:2]):
        start = 0 if kv_starts is None else max(kv_starts[b], 0)
        end = None if kv_lengths is None else max(kv_lengths[b], 0)
        keys, values = (x[b, h * k.shape[1] // q.shape[1], start:end] for x in (k, v))
        scores = q[b, h] @ keys.T * (q.shape[3] ** -0.5 if scale is None else scale)
        if softcap is not None:
            scores = softcap * np.tanh(scores / softcap)
        age = np.arange(len(keys) - q.shape[2], len(keys))[:, None] - np.arange(len(keys))
        if causal or window is not None:
            scores[(age < 0) | (age >= (window or len(keys)))] = -np.inf
        sink = -np.inf if sinks is None else sinks[h]
        largest = scores.max(-1, keepdims=True, initial=max(sink, -1e300))
        weights = np.exp(scores - largest)
        total = weights.sum(-1, keepdims=True) + np.exp(sink - largest)
        out[b, h] = weights @ values / np.where(total == 0, 1, total)
    return out


def heads(sequences: int, query_heads: int, kv_heads: int) -> Operands:
    def draw(d: Draw, m: int, n: int, k: int) -> list[Any]:
        shapes = (query_heads, m, k), (kv_heads, n, k), (kv_heads, n, k)
        return [d.dense(sequences, *shape) for shape in shapes]

    return draw


def with_sinks_and_lengths(d: Draw, m: int, n: int, k: int) -> list[Any]:
    return [*heads(2, 3, 1)(d, m, n, k), d.dense(3), np.array([n - n // 7, n // 3], np.int32)]


def with_every_option(op: Callable[..., Any]) -> Callable[..., Any]:
    def call(q: Any, k: Any, v: Any, sinks: Any, lengths: Any, **out: Any) -> Any:
        window = k.shape[2] // 2 + 1
        return op(q, k, v, window=window, softcap=3.0, sinks=sinks, kv_lengths=lengths, **out)

    return call


register(
    case("attention", heads(2, 2, 2), tw.attention, attention),
    case(
        "causal_attention",
        heads(1, 4, 2),
        partial(tw.attention, causal=True),
        partial(attention, causal=True),
    ),
    case(
        "windowed_attention",
        with_sinks_and_lengths,
        with_every_option(tw.attention),
        with_every_option(attention),
    ),
)


def trials_of_plans(tier: str) -> Iterator[OpTrial]:
    for size in 40, 128, 200:  # each size of head that kernels are compiled for
        yield OpTrial("windowed_attention", "float16", (1, 130, size))
        yield OpTrial("windowed_attention", "float16", (140, 300, size), few_sms=True)
    for keys in 900, 20_000:  # splits that meet in a cluster, and in memory
        yield OpTrial("causal_attention", "bfloat16", (1, keys, 128))
