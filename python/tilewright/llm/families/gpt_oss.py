"""gpt-oss: attention with sinks, a window in every other layer, and experts with a clamped gate."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from tilewright.llm._config import Config
from tilewright.llm._decoder import Attention, Experts
from tilewright.llm._rope import rope_settings
from tilewright.llm._weights import Bank, Weights
from tilewright.llm.families.llama import Llama

_USUAL_ROPE = Config(
    {"type": "yarn", "factor": 32, "truncate": False, "original_max_position_embeddings": 4096},
    "gpt-oss's default",
)


class GptOss(Llama):
    DEFAULTS: ClassVar[Mapping[str, Any]] = {
        "vocab_size": 201088,
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "num_hidden_layers": 36,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "max_position_embeddings": 131072,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "attention_bias": True,
        "sliding_window": 128,
        "num_experts_per_tok": 4,
        "swiglu_limit": 7.0,
        "rope_theta": 150000.0,
    }

    def rope(self, index: int) -> Config:
        given = self.config.section("rope_parameters")
        return rope_settings(self.config, given if given.values else _USUAL_ROPE, "rope_theta")

    def attention(self, weights: Weights, index: int) -> Attention:
        sinks = weights.tensor(f"layers.{index}.self_attn.sinks", self.heads)
        return dataclasses.replace(super().attention(weights, index), sinks=sinks)

    def window(self, index: int) -> int | None:
        return self.window_of(self.layer_type(index, slides=index % 2 == 0))

    def mlp(self, weights: Weights, index: int) -> Experts:
        config, at = self.config, f"layers.{index}.mlp."
        config.choice("hidden_act", ("silu", "swish"))
        config.refuse("swiglu_alpha", unless=1.702)
        inner = config.axis("intermediate_size")
        bank = Bank(at + "experts", self.expert_count(128), self.width, inner, interleaved=True)
        # A softmax over the chosen experts is one over all, renormalised.
        return dataclasses.replace(
            self.experts(weights, bank, at + "router", renormalize=True),
            swiglu_limit=config.number("swiglu_limit"),
        )
