"""A small model of each family with seeded weights, and the forward pass in float64."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilewright as tw
from tilewright._catalogue.draw import gaussian
from tilewright._catalogue.formulas import ACTIVATIONS, Float64Array, wide
from tilewright.llm._config import Config
from tilewright.llm._decoder import Attention, Decoder, Experts, Linear, Mlp, Norm, Rope
from tilewright.llm._files import Json
from tilewright.llm._loading import Loading
from tilewright.llm._weights import Listing
from tilewright.llm.families import family_of

WINDOW = 9

_SIZES = {
    "vocab_size": 211,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
_TRAINED = {"original_max_position_embeddings": 64}
_FAMILIES: dict[str, Json] = {
    "llama": {
        "rope_theta": 500.0,
        "rope_scaling": {"rope_type": "llama3", "factor": 8.0, **_TRAINED}
        | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
        "tie_word_embeddings": True,
    },
    "mistral": {"rope_theta": 300.0, "sliding_window": WINDOW},
    "qwen2": {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1},
    "qwen3": {"head_dim": 32, "rope_scaling": {"type": "yarn", "factor": 8.0, **_TRAINED}},
    "qwen3_moe": {
        "head_dim": 32,
        "num_experts": 6,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 32,
        "mlp_only_layers": [0],
    },
    "mixtral": {"num_local_experts": 4},
    "gemma3_text": {
        "head_dim": 32,
        "query_pre_attn_scalar": 20,
        "sliding_window": WINDOW,
        "sliding_window_pattern": 2,
        "rope_theta": 2000.0,
        "rope_local_base_freq": 100.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "gpt_oss": {
        "head_dim": 32,
        "num_local_experts": 6,
        "sliding_window": WINDOW,
        "swiglu_limit": 1.5,
        "rope_scaling": {"rope_type": "yarn", "factor": 8.0, "truncate": False, **_TRAINED},
    },
}
FAMILIES = tuple(_FAMILIES)


def small_config(family: str, **changes: Any) -> Json:
    """In the older spelling, with each of the family's own features in play."""
    return {"model_type": family, **_SIZES, **_FAMILIES[family], **changes}


def listing_of(config: Json) -> Listing:
    listing = Listing()
    family_of(Config(config, "config")).build(listing)
    return listing


def seeded_tensors(config: Json, dtype: str = "float32") -> dict[str, NDArray[Any]]:
    """Under the names of transformers' state dict, scaled so that every layer has its say."""
    rng, is_gemma = np.random.default_rng(0), config["model_type"].startswith("gemma")
    tensors = {}
    for name, shape in listing_of(config).shapes.items():
        if name.endswith("norm.weight"):
            values = gaussian(rng, shape, "float32", 0.2) + (not is_gemma)
        elif name.endswith(("bias", "sinks")):
            values = gaussian(rng, shape, "float32", 1 if name.endswith("sinks") else 0.2)
        else:
            is_table = name.startswith(("embed_tokens", "lm_head"))
            values = gaussian(rng, shape, "float32", (1 + is_table) / math.sqrt(shape[-1]))
        tensors[name if name.startswith("lm_head") else f"model.{name}"] = values.astype(dtype)
    return tensors


def on_the_host(config: Json, tensors: Mapping[str, Any], quantize: str | None = None) -> Decoder:
    read = Config(config, "config")
    loading = Loading("reference", read, family_of(read), "float32", "cpu", quantize)
    return loading.load(tensors).decoder


def reference_logits(decoder: Decoder, ids: Sequence[int]) -> Float64Array:
    x = wide(decoder.embedding)[list(ids)] * decoder.embedding_scale
    if decoder.position_embedding is not None:
        x += wide(decoder.position_embedding)[: len(ids)]
    for layer in decoder.layers:
        attended = _attend(decoder, layer.attention, _norm(layer.attention_norm, x))
        x += _norm(layer.post_attention_norm, attended)
        normal, mlp = _norm(layer.mlp_norm, x), layer.mlp
        mixed = _mix(mlp, normal) if isinstance(mlp, Experts) else _mlp(mlp, normal)
        x += _norm(layer.post_mlp_norm, mixed)
    logits, cap = _project(decoder.head, _norm(decoder.final_norm, x)), decoder.logit_softcap
    return np.asarray(cap * np.tanh(logits / cap) if cap else logits)


def _project(linear: Linear, x: Any) -> Any:
    """By a bank of experts, to [experts, tokens, out]."""
    weight = linear.weight
    values = wide(
        weight.dequantize("float64") if isinstance(weight, tw.QuantizedTensor) else weight
    )
    return x @ values.swapaxes(-1, -2) + (
        0 if linear.bias is None else wide(linear.bias)[..., None, :]
    )


def _norm(norm: Norm | None, x: Any) -> Any:
    if norm is None:
        return x
    if norm.bias is not None:
        x = x - x.mean(-1, keepdims=True)
    x = x / np.sqrt((x * x).mean(-1, keepdims=True) + norm.eps)
    return x * (wide(norm.weight) + norm.weight_offset) + (
        0 if norm.bias is None else wide(norm.bias)
    )


def _rotate(rope: Rope | None, x: Any) -> Any:
    if rope is None:
        return x
    angles = np.arange(x.shape[1])[:, None] * wide(rope.inverse_frequencies)
    first, second = np.split(x, 2, axis=-1)
    turned = (first + 1j * second) * np.exp(1j * angles) * rope.factor
    return np.concatenate([turned.real, turned.imag], axis=-1)


def _softmax(scores: Any) -> Any:
    odds = np.exp(scores - scores.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def _attend(decoder: Decoder, attention: Attention, x: Any) -> Any:
    tokens, heads, group = len(x), decoder.heads, decoder.heads // decoder.kv_heads
    qkv = np.concatenate([_project(linear, x) for linear in attention.qkv], axis=-1)
    by_head = qkv.reshape(tokens, -1, decoder.head_size).swapaxes(0, 1)
    q, k, v = np.split(by_head, [heads, heads + decoder.kv_heads])
    q = _rotate(attention.rope, _norm(attention.q_norm, q))
    k = _rotate(attention.rope, _norm(attention.k_norm, k))
    scores = q @ k.repeat(group, axis=0).swapaxes(1, 2) * attention.scale
    age = np.arange(tokens)[:, None] - np.arange(tokens)
    scores = np.where((age >= 0) & (age < (attention.window or tokens)), scores, -np.inf)
    sinks = np.full(heads, -np.inf) if attention.sinks is None else wide(attention.sinks)
    sinks = np.broadcast_to(sinks[:, None, None], (heads, tokens, 1))
    mixed = _softmax(np.concatenate([scores, sinks], axis=-1))[..., :-1] @ v.repeat(group, axis=0)
    return _project(attention.out, mixed.swapaxes(0, 1).reshape(tokens, -1))


def _mlp(mlp: Mlp | Experts, x: Any) -> Any:
    activate, up = ACTIVATIONS[mlp.activation], _project(mlp.up, x)
    if mlp.gate is None:
        return _project(mlp.down, activate(up))
    gate = _project(mlp.gate, x)
    if isinstance(mlp, Experts) and (limit := mlp.swiglu_limit):
        gate, up = np.minimum(gate, limit), np.clip(up, -limit, limit)
        return _project(mlp.down, (up + 1) * gate / (1 + np.exp(-1.702 * gate)))
    return _project(mlp.down, activate(gate) * up)


def _mix(experts: Experts, x: Any) -> Any:
    shares = _softmax(_project(experts.router, x))
    shares *= shares >= np.sort(shares)[:, -experts.top_k, None]
    if experts.renormalize:
        shares /= shares.sum(-1, keepdims=True)
    return np.einsum("te,eth->th", shares, _mlp(experts, x))
