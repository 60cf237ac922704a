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
    """softmax(scale q @ k.T) @ v, for inference, from prompts to steps over a long cache.

    The operands share a floating dtype. A query that sees no key gives zeros. On a GPU no matrix of
    all the scores is ever held. There is no gradient.

    Args:
        q: [B, Hq, T, D], as the result is. D is at most 256.
        k: [B, Hkv, S, D], where Hq is a multiple of Hkv. Head h of q reads head h // (Hq // Hkv).
        v: As k.
        causal: The last query sees the last key, and each one before it a key less. PyTorch's
            `is_causal` aligns the first ones instead, which differs unless T = S.
        scale: 1 / sqrt(D) by default.
        window: A query sees only that many of its latest keys, its own included. Implies `causal`.
        softcap: c turns a scaled score s into c tanh(s / c).
        sinks: [Hq], of any floating dtype: one more logit in each softmax of that head, with no
            value. It is neither scaled nor capped.
        kv_lengths: [B], int32 or int64: sequence b has only the keys before `kv_lengths[b]`. They
            are read on the device, so a graph follows them, and are clamped to [0, S]. Keys and
            values outside may hold NaN. Those inside must be finite, even if masked.
        kv_starts: The same for padding on the left: it has no key before `kv_starts[b]`.

    >>> q = k = np.zeros((1, 1, 3, 1), np.float32)
    >>> v = np.float32([2, 4, 9]).reshape(1, 1, 3, 1)
    >>> tw.attention(q, k, v, causal=True).ravel().round(3)
    array([2., 3., 5.], dtype=float32)
    """
    return kernels.attention(
        q, k, v, causal, scale, window, softcap, sinks, kv_lengths, kv_starts, out
    )
