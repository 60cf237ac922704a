"""Qwen3's mixtures of experts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from tilewright.llm._decoder import Experts, Mlp
from tilewright.llm._weights import Bank, Weights
from tilewright.llm.families.qwen3 import Qwen3


class Qwen3Moe(Qwen3):
    DEFAULTS: ClassVar[Mapping[str, Any]] = {
        **Qwen3.DEFAULTS,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": 24,
        "num_key_value_heads": 4,
        "head_dim": None,
        "moe_intermediate_size": 768,
        "num_experts_per_tok": 8,
    }

    def first_sliding_layer(self) -> int:
        return 0  # its configs have max_window_layers, but transformers does not read that

    def mlp(self, weights: Weights, index: int) -> Mlp | Experts:
        config, count = self.config, self.expert_count(128, least=0)
        is_skipped = (index + 1) % config.count("decoder_sparse_step", 1)
        if not count.size or is_skipped or index in config.ids("mlp_only_layers"):
            return super().mlp(weights, index)
        at = f"layers.{index}.mlp."
        bank = Bank(at + "experts", count, self.width, config.axis("moe_intermediate_size"))
        return self.experts(weights, bank, at + "gate", config.flag("norm_topk_prob"))
