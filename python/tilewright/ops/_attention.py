"""Attention."""

from __future__ import annotations

from tilewright._axes import Axes
from tilewright._table import kernels, op
from tilewright._types import ArrayT, Operand


@op(Axes("bhtd, bgsd, bgsd, h, b, b -> bhtd", "b"), autocast="lower")
def attention(
    q: ArrayT,
    k: Operand,
    v: Operand,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Operand | None = None,
    kv_lengths: Operand | None = None,
    kv_starts: Operand | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """softmax(scale q @ k.T) @ v, for q [B, Hq, T, D], and k and v [B, Hkv, S, D].

    Hq is a multiple of Hkv, D is at most 256, and `scale` is 1 / sqrt(D) by default. With `causal`,
    the last query sees the last key. `window=W` keeps a query's W latest keys, its own included.
    `softcap=c` turns a score s into c tanh(s / c). `sinks` [Hq] adds one unscaled logit to each
    softmax, with no value. Sequence b has only the keys from `kv_starts[b]` up to `kv_lengths[b]`.
    A query that sees no key gives zeros.

    >>> q = k = np.zeros((1, 1, 3, 1), np.float32)
    >>> v = np.float32([2, 4, 9]).reshape(1, 1, 3, 1)
    >>> tw.attention(q, k, v, causal=True).ravel().round(3)
    array([2., 3., 5.], dtype=float32)
    """
    return kernels.attention(
        q, k, v, causal, scale, window, softcap, sinks, kv_lengths, kv_starts, out
    )
