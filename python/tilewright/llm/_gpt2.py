"""GPT-2 with a typed config."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from tilewright._checkpoint_layout import Layout
from tilewright.llm._config import Config
from tilewright.llm._files import (
    ADAPTER_CONFIG,
    CONFIG,
    GENERATION_CONFIG,
    Location,
    config_file,
    refuse_other_weights,
    resolve,
)
from tilewright.llm._generation_config import GenerationConfig, generation_file, with_overrides
from tilewright.llm._gpt2_config import GPT2Config, settings_of
from tilewright.llm._loading import Loading
from tilewright.llm._model import Model
from tilewright.llm._safetensors import load_safetensors
from tilewright.llm.families.gpt2 import Gpt2

_OF_THE_MODEL = re.compile(r"(h\.\d+|wte|wpe|ln_f|lm_head)\.")


class _WithAnyHeads(Gpt2):
    def rename(self, stored: str) -> str | None:
        name = super().rename(stored)
        return name if name and _OF_THE_MODEL.match(name) else None


class GPT2Model(Model):
    """A `Model` for GPT-2 alone, whose `config` is a `GPT2Config`.

    It shares no prefixes between calls, so a call that runs alone gives the same ids each time, on
    the same device and tier. Names may begin with "transformer.". Attention masks and the heads of
    other tasks, such as `score.weight`, are ignored. The original checkpoints are float32: on a GPU
    ask for dtype="float16", since the 16-bit dtypes have the fastest kernels.
    """

    config: GPT2Config

    def __init__(
        self,
        config: GPT2Config,
        tensors: Mapping[str, Any],
        *,
        dtype: object = None,
        device: object = None,
        layout: Layout | None = None,
    ) -> None:
        """Copies the weights from `tensors`, which has a checkpoint's names and shapes."""
        if not isinstance(config, GPT2Config):
            raise TypeError(
                f"GPT2Model: config is a {type(config).__name__}; expected a tw.llm.GPT2Config"
            )
        self.config, settings = config, settings_of(config)
        family = _WithAnyHeads(settings)
        loading = Loading("GPT2Model", settings, family, dtype, device, layout=layout)
        self._load(loading, tensors, GenerationConfig(settings), share_prefixes=False)

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls,
        name_or_folder: Location,
        *,
        dtype: object = None,
        device: object = None,
        layout: Layout | None = None,
        generation_config: Mapping[str, Any] | None = None,
    ) -> GPT2Model:
        """As `Model.from_pretrained`."""
        found = resolve(name_or_folder, (CONFIG, GENERATION_CONFIG, ADAPTER_CONFIG))
        refuse_other_weights(found)
        if (found / CONFIG).is_file():
            GPT2Config.from_pretrained(found)  # to refuse another model before fetching its weights
        tensors = load_safetensors(found.parent if found.name == CONFIG else name_or_folder)
        config = GPT2Config.from_pretrained(found)
        settings = Config.from_file(generation_file(config_file(found)))
        settings = with_overrides("GPT2Model", settings, generation_config)
        generation = GenerationConfig(settings)
        config = dataclasses.replace(config, eos_token_id=settings.get("eos_token_id"))
        model = cls(config, tensors, dtype=dtype, device=device, layout=layout)
        model._generation = generation
        return model

    def __repr__(self) -> str:
        config = self.config
        return (
            f"GPT2Model(n_layer={config.n_layer}, n_embd={config.n_embd}, "
            f"dtype={self.dtype.name!r}, device={self.device!r})"
        )
