"""Mixtral: Mistral with experts in every layer."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from tilewright.llm._decoder import Experts
from tilewright.llm._weights import Bank, Weights
from tilewright.llm.families.mistral import Mistral

_PROJECTIONS = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
_PROJECTION = re.compile(r"(?<=\d\.)w[123](?=\.)")


class Mixtral(Mistral):
    DEFAULTS: ClassVar[Mapping[str, Any]] = {
        **Mistral.DEFAULTS,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
        "sliding_window": None,
        "num_experts_per_tok": 2,
    }

    def rename(self, stored: str) -> str | None:
        name = _PROJECTION.sub(lambda found: _PROJECTIONS[found[0]], stored)
        return super().rename(name.replace(".block_sparse_moe.", ".mlp."))

    def mlp(self, weights: Weights, index: int) -> Experts:
        at, inner = f"layers.{index}.mlp.", self.config.axis("intermediate_size")
        bank = Bank(at + "experts", self.expert_count(8), self.width, inner)
        return self.experts(weights, bank, at + "gate", renormalize=True)
