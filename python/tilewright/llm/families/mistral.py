"""Mistral: Llama with a sliding window."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from tilewright.llm.families.llama import Llama


class Mistral(Llama):
    DEFAULTS: ClassVar[Mapping[str, Any]] = {
        **Llama.DEFAULTS,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    }

    def window(self, index: int) -> int | None:
        slides = self.config.get("sliding_window") is not None
        return self.window_of(self.layer_type(index, slides))
