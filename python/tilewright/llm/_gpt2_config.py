"""GPT-2's config.json, as a dataclass."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.llm._config import Config
from tilewright.llm._files import CONFIG, GENERATION_CONFIG, Location, config_file, resolve
from tilewright.llm._generation_config import generation_file
from tilewright.llm.families.gpt2 import Gpt2


@dataclass(frozen=True)
class GPT2Config:
    """The fields of config.json that change the results. The defaults are GPT-2 small's."""

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int | None = None  #: the MLP's width; None is 4 * n_embd
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True
    eos_token_id: int | tuple[int, ...] | None = 50256

    def __post_init__(self) -> None:
        if isinstance(self.eos_token_id, list):
            object.__setattr__(self, "eos_token_id", tuple(self.eos_token_id))
        _checked(settings_of(self))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> GPT2Config:
        """From the contents of a config.json. Fields that only training uses are ignored."""
        values = _checked(Config(values, "GPT2Config")).values
        names = (field.name for field in dataclasses.fields(cls))
        return cls(**{name: values[name] for name in names if name in values})

    @classmethod
    def from_pretrained(cls, name_or_folder: Location) -> GPT2Config:
        """From a config.json, its folder, the weights beside it, or a model on the hub.

        `eos_token_id` is that of generation_config.json, if there is such a file.
        """
        path = config_file(resolve(name_or_folder, (CONFIG, GENERATION_CONFIG)))
        values = _checked(Config.from_file(path)).values
        generation = Config.from_file(generation_file(path))
        generation.ids("eos_token_id")
        return cls.from_dict({**values, "eos_token_id": generation.get("eos_token_id")})


def settings_of(config: GPT2Config) -> Config:
    return Config({"model_type": "gpt2", **dataclasses.asdict(config)}, "GPT2Config")


def _checked(config: Config) -> Config:
    config.require("model_type", config.values.get("model_type", "gpt2") == "gpt2", "'gpt2'")
    config.ids("eos_token_id")
    return Gpt2(config).config
