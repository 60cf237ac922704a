"""`attn_implementation="tilewright"` for transformers.

A model asks for its mask once in each pass, and hands it to every layer. We describe it then by the
options of `tw.attention`. A mask that they cannot describe is applied by PyTorch.
"""

import dataclasses
import functools
import sys
from types import ModuleType
from typing import Any, ClassVar

import torch
from torch import Tensor

import tilewright as tw
from tilewright._imports import after_import

NAME = "tilewright"

_LARGEST_HEAD = 256
_MASKING = "transformers.masking_utils"

# What some models pass that would change the result.
_REFUSED = ("indices", "block_indices", "head_mask", "cache")


@dataclasses.dataclass(frozen=True)
class Pattern:
    """A mask. It is no tensor, so that a model which would apply it itself fails loudly."""

    ndim: ClassVar[int] = 4  # which tells transformers that it is finished

    causal: bool
    window: int | None = None
    starts: Tensor | None = None
    lengths: Tensor | None = None
    keys: int | None = None  # a static cache has room for more
    irregular: Tensor | None = None  # the whole mask, if the above cannot describe it

    def dense(self, queries: int, keys: int, device: torch.device) -> Tensor:
        """[B or 1, 1, T, S]. A causal pattern has no lengths."""
        if self.irregular is not None:
            return self.irregular.to(device)
        key = torch.arange(keys, device=device)
        end = keys if self.keys is None else self.keys
        age = torch.arange(end - queries, end, device=device)[:, None] - key
        mask = (
            (age >= 0) & (age < (self.window or keys))
            if self.causal
            else (key < end).expand_as(age)
        )
        if self.starts is not None:
            mask = mask & (key >= self.starts.to(device).view(-1, 1, 1))
        if self.lengths is not None:
            mask = mask & (key < self.lengths.to(device).view(-1, 1, 1))
        return mask.view(-1, 1, queries, keys)


def _recognise(mask: Tensor, keys: int, window: int | None, is_token: Tensor | None) -> Pattern:
    """What the queries of padding see does not matter, as nothing sees them."""
    seen = mask.any(2)[:, 0]
    starts = seen.int().argmax(1).int()
    same_for_all = Pattern(False, starts=starts, lengths=starts + seen.sum(1, dtype=torch.int32))
    for pattern in (same_for_all, Pattern(True, window, starts, keys=keys)):
        agrees = (pattern.dense(mask.shape[2], mask.shape[3], mask.device) == mask).all(3)[:, 0]
        if pattern.causal and is_token is not None and is_token.shape == agrees.shape:
            agrees |= ~is_token
        if agrees.all() and (not pattern.causal or 0 < keys <= mask.shape[3]):
            return pattern
    return Pattern(False, irregular=mask)


def describe_mask(
    *, q_length: int, q_offset: Any = 0, kv_offset: int = 0, attention_mask: Any = None, **rest: Any
) -> Pattern:
    if isinstance(attention_mask, Pattern):  # `generate` makes it ahead of the model
        return attention_mask
    mask = sys.modules[_MASKING].sdpa_mask(
        q_length=q_length,
        q_offset=q_offset,
        kv_offset=kv_offset,
        attention_mask=attention_mask,
        **rest,
    )
    first = int(q_offset) if isinstance(q_offset, Tensor) else q_offset
    keys = first + q_length - kv_offset
    if mask is None:
        is_causal = rest.get("allow_is_causal_skip", True)
        return Pattern(True, keys=keys) if is_causal else Pattern(False)
    is_token = None if attention_mask is None else attention_mask[:, first : first + q_length]
    return _recognise(mask, keys, rest.get("local_size"), is_token)


def _by_pytorch(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor,
    bias: Tensor | None,
    scale: float | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    wide = torch.promote_types(q.dtype, torch.float32)
    scores = q.to(wide) @ k.to(wide).mT * (q.shape[3] ** -0.5 if scale is None else scale)
    if softcap is not None:
        scores = softcap * torch.tanh(scores / softcap)
    if bias is not None:
        scores = scores + bias
    lowest = torch.finfo(scores.dtype).min
    scores = scores.masked_fill(~mask, lowest) if mask.dtype == torch.bool else scores + mask
    if sinks is not None:
        scores = torch.cat([scores, sinks.view(-1, 1, 1).expand(*scores.shape[:3], 1)], 3)
    return scores.softmax(3)[..., : k.shape[2]].to(v.dtype) @ v


def _refuse_what_would_be_ignored(has_mask: bool, dropout: float, options: dict[str, Any]) -> None:
    names = _REFUSED if has_mask else (*_REFUSED, "cu_seq_lens_q")
    given = [name for name in names if options.get(name) is not None]
    given += ["dropout"] * (dropout > 0) + ["output_attentions"] * bool(
        options.get("output_attentions")
    )
    if given:
        raise NotImplementedError(
            f'attn_implementation="{NAME}" cannot apply {given[0]}; use "eager" for it'
        )


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Pattern | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """The result is [B, T, H, D]."""
    _refuse_what_would_be_ignored(attention_mask is not None, dropout, options)
    mask = attention_mask
    if mask is None:
        causal = options.get("is_causal")
        causal = bool(getattr(module, "is_causal", True) if causal is None else causal)
        mask = Pattern(causal, options.get("sliding_window") if causal else None)
    elif isinstance(mask, Tensor):
        mask = Pattern(False, irregular=mask)
    softcap, bias = options.get("softcap"), options.get("position_bias")
    sinks = options.get("s_aux", options.get("sinks"))

    batch, heads, queries, size = query.shape
    fits = value.shape[3] == size <= _LARGEST_HEAD and key.shape[0] == batch
    if mask.irregular is not None or bias is not None or not fits:
        dense = mask.dense(queries, key.shape[2], query.device)
        result = _by_pytorch(query, key, value, dense, bias, scaling, softcap, sinks)
        return result.transpose(1, 2).contiguous(), None

    starts, lengths = (
        x if x is None else x.to(query.device).expand(batch) for x in (mask.starts, mask.lengths)
    )
    # Written in the caller's layout, unless autograd or autocast must make the result.
    is_watched = torch.is_grad_enabled() or torch.is_autocast_enabled(query.device.type)
    result = tw.attention(
        query,
        key[:, :, : mask.keys],
        value[:, :, : mask.keys],
        causal=mask.causal,
        scale=scaling,
        window=mask.window,
        softcap=softcap,
        sinks=sinks,
        kv_lengths=lengths,
        kv_starts=starts,
        out=None if is_watched else query.new_empty(batch, queries, heads, size).transpose(1, 2),
    )
    return result.transpose(1, 2).contiguous(), None


def _register(interface: str, function: Any, module: ModuleType) -> None:
    if hasattr(module, interface):  # an old transformers must still import
        getattr(module, interface).register(NAME, function)


after_import(_MASKING, functools.partial(_register, "AttentionMaskInterface", describe_mask))
after_import(
    "transformers.modeling_utils", functools.partial(_register, "AttentionInterface", attend)
)
