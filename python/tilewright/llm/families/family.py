"""What every family provides."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import Any, ClassVar

from tilewright.llm._config import Config
from tilewright.llm._decoder import Decoder
from tilewright.llm._weights import Weights

MOST_POSITIONS = 1 << 26  # the engine's limit, which it would tell only after the load


class Family(abc.ABC):
    #: What transformers takes for the settings that a config.json leaves out.
    DEFAULTS: ClassVar[Mapping[str, Any]] = {}

    #: The setting that counts the layers.
    LAYERS: ClassVar[str] = "num_hidden_layers"

    #: The settings that give the size of a head.
    HEAD_SIZE: ClassVar[str] = "head_dim"

    #: The dtype on a GPU for a float32 checkpoint with quantized weights, which need 16 bits.
    HALF_DTYPE: ClassVar[str] = "bfloat16"

    def __init__(self, config: Config) -> None:
        self.config = config.with_defaults(self.DEFAULTS)
        self.config.refuse("is_causal", unless=True)
        self.config.refuse("per_layer_config")

    @abc.abstractmethod
    def rename(self, stored: str) -> str | None:
        """The name by which `build` asks for a tensor, or None if it cannot change the logits."""

    @abc.abstractmethod
    def build(self, weights: Weights) -> Decoder:
        """It is called several times, and only the last call is given arrays."""
