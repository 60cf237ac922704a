"""Qwen2 and Qwen2.5: Llama with biases on q, k and v, and perhaps a window in later layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from tilewright.llm.families.llama import FULL, Llama


class Qwen2(Llama):
    DEFAULTS: ClassVar[Mapping[str, Any]] = {
        **Llama.DEFAULTS,
        "vocab_size": 151936,
        "intermediate_size": 22016,
        "num_key_value_heads": 32,
        "max_position_embeddings": 32768,
        "sliding_window": 4096,
        "max_window_layers": 28,
    }

    def attention_biases(self) -> tuple[bool, bool]:
        return True, False

    def window(self, index: int) -> int | None:
        config = self.config
        is_on = config.flag("use_sliding_window") and config.get("sliding_window") is not None
        layer_type = self.layer_type(index, slides=is_on and index >= self.first_sliding_layer())
        expected = "true, and a sliding_window, since layer_types asks for one"
        config.require("use_sliding_window", is_on or layer_type == FULL, expected)
        return self.window_of(layer_type)

    def first_sliding_layer(self) -> int:
        return self.config.count("max_window_layers", least=0)
