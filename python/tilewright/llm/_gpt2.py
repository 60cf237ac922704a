"""GPT-2, on the C++ engine."""

from __future__ import annotations

import dataclasses
import numbers
import secrets
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilewright import _core
from tilewright._checkpoint_layout import Layout
from tilewright.llm._files import CONFIG, GENERATION_CONFIG, Json, Location, read_json, resolve
from tilewright.llm._gpt2_config import ACTIVATIONS, GPT2Config, config_file, stop_ids
from tilewright.llm._gpt2_generation import generation_file, refuse_unsupported
from tilewright.llm._gpt2_weights import load_weights
from tilewright.llm._safetensors import load_safetensors

# How long the engine runs without the GIL before Python looks for Ctrl-C.
_UNINTERRUPTED_SECONDS = 0.05


class GPT2Model:
    """It runs in the scheduler context that loaded it, whoever calls it. Calls on it queue."""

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
        try:
            self._engine, self.dtype, self.device = _load(config, tensors, dtype, device, layout)
        except BaseException as error:
            # Its frames hold the weights so far, and a handler may want that memory to try again.
            traceback.clear_frames(error.__traceback__)
            raise
        self._turn = threading.RLock()
        self.config = config
        self._generation_config: Json = {}
        self._generation_file: object = None

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Location,
        *,
        dtype: object = None,
        device: object = None,
        layout: Layout | None = None,
        generation_config: Mapping[str, Any] | None = None,
    ) -> GPT2Model:
        """From a folder with config.json and safetensors weights, or a model on the hub.

        `device=None` is the GPU if there is one. `dtype=None` is float32 on the CPU, and on a GPU
        the checkpoint's own, or float16 where that is float32 beside NVFP4 weights.
        `layout` is that of NVFP4 weights, as for `QuantizedTensor.from_checkpoint`.
        `generation_config` has settings that replace those of generation_config.json.
        """
        found = resolve(name_or_folder, (CONFIG, GENERATION_CONFIG))
        if (found / CONFIG).is_file():
            GPT2Config.from_pretrained(found)  # to refuse another model before fetching its weights
        tensors = load_safetensors(found.parent if found.name == CONFIG else name_or_folder)
        config = GPT2Config.from_pretrained(found)
        file = generation_file(config_file(found))
        settings = {**read_json(file), **(generation_config or {})}
        config = dataclasses.replace(config, eos_token_id=settings.get("eos_token_id"))
        model = cls(config, tensors, dtype=dtype, device=device, layout=layout)
        model._generation_config, model._generation_file = settings, file
        return model

    def logits(self, ids: Sequence[int]) -> _core.Array:
        """For T ids, float32 [T, vocabulary]: row t scores the token that follows ids[t]."""
        with self._turn:
            return self._engine.logits(_one_prompt("logits", ids))

    def generate(
        self,
        ids: Sequence[int] | Sequence[Sequence[int]],
        max_new_tokens: int = 20,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_at_eos: bool = True,
    ) -> list[Any]:
        """The prompt and its new ids; or for a list of prompts, of any lengths, a list of those.

        A temperature of 0 takes the likeliest token. Otherwise each is drawn from the `top_k`
        likeliest, and of those from the fewest that hold `top_p` of the probability.
        """
        items = _as_list("generate", ids)
        is_batch = bool(items) and _is_sequence(items[0])
        prompts = [_as_list("generate", prompt) for prompt in items] if is_batch else [items]
        sampling = (temperature, top_k, top_p, _seed("generate", seed))
        generation = self._start("generate", prompts, max_new_tokens, sampling, stop_at_eos)
        with self._turn:
            while not generation.done:
                generation.advance(_UNINTERRUPTED_SECONDS)
        results = [[*map(int, ids), *generation.tokens(index)] for index, ids in enumerate(prompts)]
        return results if is_batch else results[0]

    def stream(
        self,
        ids: Sequence[int],
        max_new_tokens: int = 20,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_at_eos: bool = True,
    ) -> Iterator[int]:
        """The new ids that `generate` gives one prompt, each as soon as it is chosen."""
        prompt = _one_prompt("stream", ids)
        sampling = (temperature, top_k, top_p, _seed("stream", seed))
        generation = self._start("stream", [prompt], max_new_tokens, sampling, stop_at_eos)
        return self._as_they_come(generation)

    def __repr__(self) -> str:
        config = self.config
        return (
            f"GPT2Model(n_layer={config.n_layer}, n_embd={config.n_embd}, "
            f"dtype={self.dtype.name!r}, device={self.device!r})"
        )

    def _start(
        self,
        op: str,
        prompts: list[list[Any]],
        max_new_tokens: int,
        sampling: tuple[float, int | None, float | None, int],
        stop_at_eos: bool,
    ) -> _core._Generation:
        refuse_unsupported(op, self._generation_config, self._generation_file, sampling[0] != 0)
        known = range(self.config.vocab_size if stop_at_eos else 0)
        stops = [token for token in stop_ids(self.config) if token in known]
        return _core._Generation(
            self._engine, prompts, max_new_tokens, *sampling, stops, op == "stream"
        )

    def _as_they_come(self, generation: _core._Generation) -> Iterator[int]:
        count = 0
        while not generation.done:
            with self._turn:
                generation.advance(0)
            fresh = generation.tokens(0, count)
            count += len(fresh)
            yield from fresh


def _load(
    config: GPT2Config,
    tensors: Mapping[str, Any],
    dtype: object,
    device: object,
    layout: Layout | None,
) -> tuple[_core._Gpt2, _core.DType, str]:
    weights = load_weights(config, tensors, dtype, device, layout)
    activation = ACTIVATIONS[config.activation_function]
    engine = _core._Gpt2(weights, config.n_head, config.layer_norm_epsilon, activation)
    return engine, weights.wte.dtype, weights.wte.device


def _is_sequence(item: object) -> bool:
    return isinstance(item, Sequence) or getattr(item, "ndim", 0) > 0


def _as_list(op: str, ids: Any) -> list[Any]:
    if isinstance(ids, str | bytes):
        raise TypeError(f"{op}: a prompt is text; expected its ids, from Tokenizer.encode")
    if not _is_sequence(ids):
        raise TypeError(f"{op}: a prompt is {ids!r}; expected a list of ids")
    if isinstance(ids, _core.Array):
        ids = ids.to_numpy()
    return list(ids.tolist() if hasattr(ids, "tolist") else ids)


def _one_prompt(op: str, ids: Any) -> list[Any]:
    prompt = _as_list(op, ids)
    if prompt and _is_sequence(prompt[0]):
        raise TypeError(f"{op}: ids is a list of prompts; expected one prompt's ids")
    return prompt


def _seed(op: str, seed: object) -> int:
    if seed is None:
        return secrets.randbits(64)
    if not isinstance(seed, numbers.Integral):
        raise TypeError(f"{op}: seed is {seed!r}; expected an integer or None")
    return int(seed) % 2**64
