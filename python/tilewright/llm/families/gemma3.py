"""Gemma 3: four norms in a layer, and local and global layers with a RoPE each."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from tilewright.llm._config import Axis, Config
from tilewright.llm._decoder import Attention, Decoder, Layer, Norm
from tilewright.llm._rope import rope_settings
from tilewright.llm._weights import Weights
from tilewright.llm.families.llama import FULL, SLIDING, Llama

_OF_IMAGES = re.compile(r"(model\.)?(vision_tower|multi_modal_projector)\.")


class Gemma3Text(Llama):
    DEFAULTS: ClassVar[Mapping[str, Any]] = {
        "vocab_size": 262208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131072,
        "hidden_activation": "gelu_pytorch_tanh",
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": True,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
    }
    ACTIVATION = "hidden_activation"
    HAS_QK_NORM = True

    def build(self, weights: Weights) -> Decoder:
        config = self.config
        config.refuse("use_bidirectional_attention")
        config.refuse("attn_logit_softcapping")  # transformers reads it, but does not apply it
        decoder = dataclasses.replace(super().build(weights), embedding_scale=self.width.size**0.5)
        if config.get("final_logit_softcapping") is not None:
            decoder.logit_softcap = config.number("final_logit_softcapping")
        return decoder

    def layer(self, weights: Weights, index: int) -> Layer:
        def norm(name: str) -> Norm:
            return self.norm(weights, f"layers.{index}.{name}_layernorm", self.width)

        return Layer(
            attention_norm=norm("input"),
            attention=self.attention(weights, index),
            post_attention_norm=norm("post_attention"),
            mlp_norm=norm("pre_feedforward"),
            mlp=self.mlp(weights, index),
            post_mlp_norm=norm("post_feedforward"),
        )

    def norm(self, weights: Weights, name: str, axis: Axis) -> Norm:
        return dataclasses.replace(super().norm(weights, name, axis), weight_offset=1.0)

    def attention(self, weights: Weights, index: int) -> Attention:
        scale = self.config.number("query_pre_attn_scalar") ** -0.5
        return dataclasses.replace(super().attention(weights, index), scale=scale)

    def rope(self, index: int) -> Config:
        parameters = self.config.section("rope_parameters")
        is_by_type = set(parameters.values) <= {FULL, SLIDING}
        self.config.require("rope_parameters", is_by_type, f"an entry for {FULL} and {SLIDING}")
        if self._type_of(index) == FULL:
            return rope_settings(self.config, parameters.section(FULL), "rope_theta")
        local = parameters.section(SLIDING)
        return rope_settings(self.config, local, "rope_local_base_freq", scaled=False)

    def window(self, index: int) -> int | None:
        return self.window_of(self._type_of(index))

    def _type_of(self, index: int) -> str:
        period = self.config.count("sliding_window_pattern", 6)
        return self.layer_type(index, slides=(index + 1) % period != 0)


class Gemma3(Gemma3Text):
    """The text half of a model that also reads images."""

    def __init__(self, config: Config) -> None:
        tied = {"tie_word_embeddings": config.flag("tie_word_embeddings", True)}
        super().__init__(config.section("text_config").with_defaults(tied))

    def rename(self, stored: str) -> str | None:
        name = stored.removeprefix("model.").removeprefix("language_model.")
        return None if _OF_IMAGES.match(stored) else super().rename(name)
