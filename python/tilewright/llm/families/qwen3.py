"""Qwen3: Qwen2 with a norm on each head of q and k in place of the biases."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from tilewright.llm.families.llama import Llama
from tilewright.llm.families.qwen2 import Qwen2


class Qwen3(Qwen2):
    DEFAULTS: ClassVar[Mapping[str, Any]] = {**Qwen2.DEFAULTS, "head_dim": 128}
    HAS_QK_NORM = True

    attention_biases = Llama.attention_biases
