"""A decoder's weights and settings, in the form that the engine reads.

Arrays are contiguous `tw.Array`s on one device, in the model's dtype.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass
class Linear:
    weight: Any  #: [out, in], dense or quantized; for experts, [count, out, in]
    bias: Any = None
    fp8_input: bool = False  #: whether large batches may round their input to FP8


@dataclass
class Norm:
    """LayerNorm if it has a bias, and RMSNorm if not."""

    weight: Any
    eps: float
    bias: Any = None
    weight_offset: float = 0.0  #: added to the weight in float32


@dataclass
class Rope:
    """Turns the values i and i + size / 2 of a head by the position times frequency i."""

    inverse_frequencies: Any  #: float32 [head size / 2]
    factor: float = 1.0  #: of the cosines and sines


@dataclass
class Attention:
    qkv: list[Linear]  #: one or three, whose outputs side by side are q, k and v
    out: Linear
    scale: float
    rope: Rope | None = None
    window: int | None = None  #: how many of the latest keys a query sees, with its own
    q_norm: Norm | None = None
    k_norm: Norm | None = None
    sinks: Any = None
    softcap: float | None = None


@dataclass
class Mlp:
    gate: Linear | None
    up: Linear
    down: Linear
    activation: str


@dataclass
class Experts:
    router: Linear
    gate: Linear
    up: Linear
    down: Linear
    top_k: int
    renormalize: bool  #: whether the chosen experts' probabilities are scaled to add up to 1
    activation: str = "silu"
    swiglu_limit: float | None = None  #: chooses gpt-oss's clamped gate


@dataclass
class Layer:
    attention_norm: Norm
    attention: Attention
    mlp_norm: Norm
    mlp: Mlp | Experts
    post_attention_norm: Norm | None = None  #: of the branch, before it joins the residual
    post_mlp_norm: Norm | None = None


@dataclass
class Decoder:
    embedding: Any
    layers: list[Layer]
    final_norm: Norm
    head: Linear
    positions: int  #: the most tokens in a sequence
    heads: int
    kv_heads: int
    head_size: int
    embedding_scale: float = 1.0
    position_embedding: Any = None
    logit_softcap: float | None = None
