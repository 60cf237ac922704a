"""Llama and SmolLM2. Other families say how they differ from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tilewright.llm._config import Axis, Config
from tilewright.llm._decoder import Attention, Decoder, Experts, Layer, Mlp, Norm, Rope
from tilewright.llm._rope import rope_frequencies, rope_settings
from tilewright.llm._weights import Bank, Projection, Weights
from tilewright.llm.families.family import MOST_POSITIONS, Family

FULL, SLIDING = "full_attention", "sliding_attention"

_LARGEST_HEAD = 1 << 16  # RoPE's frequencies are computed before any tensor can contradict it


class Llama(Family):
    DEFAULTS: ClassVar[Mapping[str, Any]] = {
        "vocab_size": 32000,
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "max_position_embeddings": 2048,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e4,
    }
    ACTIVATION: ClassVar[str] = "hidden_act"
    HAS_QK_NORM: ClassVar[bool] = False

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config = self.config
        self.layers = config.layers(self.LAYERS)
        self.width, self.heads = config.axis("hidden_size"), config.axis("num_attention_heads")
        self.kv_heads = config.axis("num_key_value_heads", self.heads.size)
        self.head_size = config.axis("head_dim", self.width.size // self.heads.size)
        sized_by = "hidden_size" if config.get("head_dim") is None else "head_dim"
        is_small = self.head_size.size <= _LARGEST_HEAD
        config.require(sized_by, is_small, f"heads of {_LARGEST_HEAD} values at most")
        divides = self.heads.size % self.kv_heads.size == 0
        config.require("num_key_value_heads", divides, "a divisor of num_attention_heads")
        config.require("head_dim", self.head_size.size % 2 == 0, "an even size of head, for RoPE")

    def rename(self, stored: str) -> str | None:
        # Old files hold RoPE's frequencies, which transformers computes afresh too.
        return None if stored.endswith("rotary_emb.inv_freq") else stored.removeprefix("model.")

    def build(self, weights: Weights) -> Decoder:
        config = self.config
        head = Projection("lm_head", config.axis("vocab_size"), self.width, stays_dense=True)
        tied = config.flag("tie_word_embeddings")
        embedding, lm_head = weights.embedding_and_head("embed_tokens.weight", head, tied)
        return Decoder(
            embedding,
            [self.layer(weights, index) for index in self.layers],
            self.norm(weights, "norm", self.width),
            lm_head,
            positions=config.count("max_position_embeddings", most=MOST_POSITIONS),
            heads=self.heads.size,
            kv_heads=self.kv_heads.size,
            head_size=self.head_size.size,
        )

    def layer(self, weights: Weights, index: int) -> Layer:
        return Layer(
            self.norm(weights, f"layers.{index}.input_layernorm", self.width),
            self.attention(weights, index),
            self.norm(weights, f"layers.{index}.post_attention_layernorm", self.width),
            self.mlp(weights, index),
        )

    def norm(self, weights: Weights, name: str, axis: Axis) -> Norm:
        eps = self.config.number("rms_norm_eps", zero=True)
        return Norm(weights.tensor(f"{name}.weight", axis), eps)

    def attention(self, weights: Weights, index: int) -> Attention:
        at = f"layers.{index}.self_attn."
        queries, keys = self.heads.times(self.head_size), self.kv_heads.times(self.head_size)
        qkv_bias, out_bias = self.attention_biases()
        qkv = weights.linears(
            Projection(at + "q_proj", queries, self.width, qkv_bias),
            Projection(at + "k_proj", keys, self.width, qkv_bias),
            Projection(at + "v_proj", keys, self.width, qkv_bias),
            fuse=True,
        )
        [out] = weights.linears(Projection(at + "o_proj", self.width, queries, out_bias))
        frequencies, factor = rope_frequencies(self.rope(index), self.head_size.size)
        rope = Rope(weights.constant(frequencies), factor)
        attention = Attention(qkv, out, self.head_size.size**-0.5, rope, self.window(index))
        if self.HAS_QK_NORM:
            attention.q_norm = self.norm(weights, at + "q_norm", self.head_size)
            attention.k_norm = self.norm(weights, at + "k_norm", self.head_size)
        return attention

    def attention_biases(self) -> tuple[bool, bool]:
        """Whether q, k and v have one, and whether the output has."""
        return self.config.flag("attention_bias"), self.config.flag("attention_bias")

    def rope(self, index: int) -> Config:
        return rope_settings(self.config, self.config.section("rope_parameters"), "rope_theta")

    def window(self, index: int) -> int | None:
        self.config.refuse("sliding_window")
        return self.window_of(self.layer_type(index, slides=False))

    def mlp(self, weights: Weights, index: int) -> Mlp | Experts:
        at, inner = f"layers.{index}.mlp.", self.config.axis("intermediate_size")
        bias = self.config.flag("mlp_bias")
        gate, up = weights.linears(
            Projection(at + "gate_proj", inner, self.width, bias),
            Projection(at + "up_proj", inner, self.width, bias),
        )
        [down] = weights.linears(Projection(at + "down_proj", self.width, inner, bias))
        return Mlp(gate, up, down, self.config.activation(self.ACTIVATION))

    # For other families to call.

    def layer_type(self, index: int, slides: bool) -> str:
        """What `layer_types` says. Without that list, the layer has a window if it `slides`."""
        types = self.config.get("layer_types")
        if types is None:
            return SLIDING if slides else FULL
        fits = isinstance(types, Sequence) and len(types) == len(self.layers)
        expected = f"'{FULL}' or '{SLIDING}' for each of {len(self.layers)} layers"
        self.config.require("layer_types", fits and types[index] in (FULL, SLIDING), expected)
        return str(types[index])

    def window_of(self, layer_type: str) -> int | None:
        return self.config.count("sliding_window") if layer_type == SLIDING else None

    def expert_count(self, usual: int, least: int = 1) -> Axis:
        name = self.config.spelling("num_experts", "num_local_experts")
        return Axis(name, self.config.count(name, usual, least=least))

    def experts(self, weights: Weights, bank: Bank, router: str, renormalize: bool) -> Experts:
        top_k = self.config.count("num_experts_per_tok")
        self.config.require(
            "num_experts_per_tok", top_k <= bank.experts.size, f"{bank.experts.name} at most"
        )
        scores = Projection(router, bank.experts, self.width, bank.interleaved, stays_dense=True)
        [scorer], (gate, up, down) = weights.linears(scores), weights.experts(bank)
        activation = self.config.activation(self.ACTIVATION)
        return Experts(scorer, gate, up, down, top_k, renormalize, activation)
