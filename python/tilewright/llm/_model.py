"""A language model of any family, on the C++ engine."""

from __future__ import annotations

import copy
import numbers
import secrets
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tilewright import _core
from tilewright._checkpoint_layout import Layout
from tilewright.llm._config import Config
from tilewright.llm._files import (
    ADAPTER_CONFIG,
    CONFIG,
    GENERATION_CONFIG,
    QUANTIZATION_FILES,
    Location,
    config_file,
    read_json,
    refuse_other_weights,
    resolve,
)
from tilewright.llm._generation_config import GenerationConfig, generation_file, with_overrides
from tilewright.llm._loading import Loading
from tilewright.llm._safetensors import load_safetensors
from tilewright.llm.families import family_of

# How long the engine runs without the GIL before Python looks for Ctrl-C.
_UNINTERRUPTED_SECONDS = 0.05


class Model:
    """A language model of any family. `from_pretrained` is the usual way to make one.

    Calls from several threads join one running batch. It runs in the scheduler context that loaded
    it, whoever calls it. It has a `config`, `dtype`, `device`, `vocab_size`, `context_length`,
    `weight_bytes` and `eos_token_ids`.
    """

    config: Any

    def __init__(
        self,
        config: Mapping[str, Any],
        tensors: Mapping[str, Any],
        *,
        dtype: object = None,
        device: object = None,
        quantize: str | bool | None = None,
        quantize_activations: bool | None = None,
        layout: Layout | None = None,
        generation_config: Mapping[str, Any] | None = None,
        cache_tokens: int | None = None,
    ) -> None:
        """`config` is what config.json holds, and the options are those of `from_pretrained`.

        The weights are copied from `tensors`, which has a checkpoint's names and shapes, as a
        PyTorch state dict does. Names may lack the prefix "model.". Experts may have tensors of
        their own, or share `gate_up_proj` and `down_proj`. The head is the embedding itself unless
        `lm_head.weight` differs from it; if they are tied, either serves as both.
        """
        if not isinstance(config, Mapping):
            raise TypeError(
                f"Model: config is a {type(config).__name__}; expected a dict, as in config.json"
            )
        self.config = copy.deepcopy(dict(config))
        read = Config(self.config, "config")
        options = (dtype, device, quantize, quantize_activations, layout, cache_tokens)
        loading = Loading("Model", read, family_of(read), *options)
        self._load(loading, tensors, _generation(read, generation_config))

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Location,
        *,
        dtype: object = None,
        device: object = None,
        quantize: str | bool | None = None,
        quantize_activations: bool | None = None,
        layout: Layout | None = None,
        generation_config: Mapping[str, Any] | None = None,
        cache_tokens: int | None = None,
    ) -> Model:
        """From a folder with config.json and safetensors weights, or a model on the hub.

        Args:
            dtype: float32, float16 or bfloat16, for dense weights, activations and the cache. By
                default it is float32 on the CPU, and on a GPU the checkpoint's. Quantized weights
                on a GPU need 16 bits, so there float32 becomes bfloat16, or float16 in GPT-2. Sums,
                softmax and logits are always float32.
            device: By default the GPU if there is one.
            quantize: "nvfp4", "mxfp4", "fp8" or "int4": rounds each linear layer while it loads, as
                `tilewright quantize` would. Embeddings, the head, routers, and layers whose inputs
                make no whole blocks stay dense.
            quantize_activations: Whether FP8 layers round their input to FP8 too, for prompts and
                large batches. By default they do if the checkpoint was made for that. Each row
                takes its own scale, so none is clipped to a calibrated `input_scale`.
            layout: That of NVFP4 weights, as for `QuantizedTensor.from_checkpoint`.
            generation_config: Settings that replace those of generation_config.json. A key that is
                no setting, or that each call decides (`max_new_tokens`), is a ValueError.
            cache_tokens: The most tokens in the KV cache, which otherwise grows as needed.

        Raises:
            ValueError: Before the weights are downloaded, for a family, setting or kind of
                quantization that is not supported, or a head too large for a GPU. Before any is
                copied, for a tensor that is missing, misshapen or would be left unused.
            MemoryError: Before any is copied, if they do not fit the device or the budget.
        """
        files = CONFIG, GENERATION_CONFIG, ADAPTER_CONFIG, *QUANTIZATION_FILES
        found = resolve(name_or_folder, files)
        refuse_other_weights(found)
        path = config_file(found)
        if not path.exists():
            load_safetensors(name_or_folder)  # a folder of pickles should hear about those
        model = cls.__new__(cls)
        model.config = read_json(path)
        for name, unsaid in QUANTIZATION_FILES.items():
            if not model.config.get("quantization_config") and path.with_name(name).exists():
                model.config["quantization_config"] = unsaid | read_json(path.with_name(name))
        config = Config(model.config, str(path))
        options = (dtype, device, quantize, quantize_activations, layout, cache_tokens)
        loading = Loading("Model", config, family_of(config), *options)
        generation = _generation(Config.from_file(generation_file(path)), generation_config)
        if not Path(name_or_folder).expanduser().exists():
            loading.require_room_by_config()
        tensors = load_safetensors(found.parent if found == path else name_or_folder)
        model._load(loading, tensors, generation)
        return model

    @property
    def sampling_defaults(self) -> dict[str, Any]:
        """The `temperature`, `top_k` and `top_p` that the checkpoint suggests, for `generate`."""
        return self._generation.sampling()

    def stats(self) -> Any:
        """Counts of its requests, its cache and its work.

        `running` and `waiting` are requests. The cache has room for `cache_tokens`, and they hold
        `cache_tokens_used`. `prompt_tokens`, `cached_prompt_tokens`, `generated_tokens`, `steps`
        and `preemptions` count from the start.
        """
        return self._engine.stats()

    def logits(self, ids: Sequence[int]) -> _core.Array:
        """For T ids, float32 [T, vocabulary]: row t scores the token that follows ids[t]."""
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
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        stop_ids: Iterable[int] | None = None,
    ) -> list[Any]:
        """The prompt and its new ids; or for a list of prompts, of any lengths, a list of those.

        Args:
            temperature: 0 takes the likeliest token, and `top_k`, `top_p`, `min_p` and `seed` then
                do nothing. Otherwise it divides the logits, and a token is drawn.
            top_k: Draw from that many of the likeliest tokens. A tie at the limit is kept whole.
            top_p: Of those, draw from the fewest that hold this much of the probability, with ties
                likewise.
            min_p: Of those, draw from the ones that have this share of the likeliest's probability.
                None is the model's own setting.
            seed: The same seed and arguments give the same draws, and None is a fresh one. Each
                prompt of a batch has its own.
            repetition_penalty: For each token of the prompt and the text so far, divides a positive
                logit and multiplies a negative one. None is the model's own setting.
            stop_at_eos: A sequence ends with its first new id from `eos_token_ids`, which is kept.
            stop_ids: Further ids that end it, whatever `stop_at_eos` is.

        Raises:
            ValueError: For an empty prompt, an id outside the vocabulary, or a prompt that with
                `max_new_tokens` exceeds `context_length`.
            RuntimeError: If the logits have no finite maximum, as when a model overflows float16.
        """
        items = _as_list("generate", ids)
        is_batch = bool(items) and _is_sequence(items[0])
        prompts = [_as_list("generate", prompt) for prompt in items] if is_batch else [items]
        requests = self._submit(
            "generate",
            prompts,
            max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            stop_at_eos=stop_at_eos,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            stop_ids=stop_ids,
        )
        try:
            while not self._engine.wait(requests, _UNINTERRUPTED_SECONDS):
                pass
            for request in requests:
                request.check()
        finally:
            for request in requests:
                request.cancel()
        results = [
            [*map(int, prompt), *request.tokens()]
            for prompt, request in zip(prompts, requests, strict=True)
        ]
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
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        stop_ids: Iterable[int] | None = None,
    ) -> Iterator[int]:
        """The new ids that `generate` gives one prompt, each as soon as it is chosen."""
        [request] = self._submit(
            "stream",
            [_one_prompt("stream", ids)],
            max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            stop_at_eos=stop_at_eos,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            stop_ids=stop_ids,
        )
        return self._as_they_come(request)

    def __repr__(self) -> str:
        return (
            f"Model({self.config['model_type']!r}, dtype={self.dtype.name!r}, "
            f"device={self.device!r})"
        )

    def _load(
        self,
        loading: Loading,
        tensors: Mapping[str, Any],
        generation: GenerationConfig,
        **engine_options: Any,
    ) -> None:
        def load() -> None:
            decoder, self.weight_bytes = loading.load(tensors)
            self._engine = _core.Engine(
                decoder, name=loading.op, cache_tokens=loading.cache_tokens, **engine_options
            )
            self.dtype: _core.DType = decoder.embedding.dtype
            self.vocab_size: int = decoder.embedding.shape[0]
            self.context_length = decoder.positions
            self.longest_sequence: int = min(
                decoder.positions, loading.cache_tokens or decoder.positions
            )

        try:
            load()
        except BaseException as error:
            # Its frames hold the weights so far, and a handler may want that memory to try again.
            traceback.clear_frames(error.__traceback__)
            raise
        self.device: str = loading.device
        self._generation = generation
        self.eos_token_ids = tuple(id for id in generation.stop_ids if 0 <= id < self.vocab_size)

    def _submit(
        self,
        op: str,
        prompts: list[list[Any]],
        max_new_tokens: int,
        *,
        temperature: float = 0.0,
        seed: int | None = None,
        stop_at_eos: bool = True,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        stop_ids: Iterable[int] | None = None,
        **limits: Any,
    ) -> list[_core.Request]:
        """A request for each prompt. They advance while any thread waits on the engine."""
        own = self._generation
        own.refuse_unsupported(op, samples=temperature != 0)
        if not isinstance(stop_ids, Iterable | None) or isinstance(stop_ids, str | bytes):
            raise TypeError(f"{op}: stop_ids is {stop_ids!r}; expected a list of ids")
        stops = [*(() if stop_ids is None else stop_ids), *(self.eos_token_ids * bool(stop_at_eos))]
        return self._engine.submit(
            op,
            prompts,
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            min_p=own.min_p if min_p is None else min_p,
            repetition_penalty=(
                own.repetition_penalty if repetition_penalty is None else repetition_penalty
            ),
            seed=_seed(op, seed),
            stop_ids=stops,
            **limits,
        )

    def _as_they_come(self, request: _core.Request) -> Iterator[int]:
        count, done = 0, False
        try:
            while not done:
                self._engine.wait([request], _UNINTERRUPTED_SECONDS, seen=count)
                done = request.done  # first, so that no token can come after the last look
                fresh = request.tokens(count)
                count += len(fresh)
                yield from fresh
            request.check()
        finally:
            request.cancel()


def _generation(settings: Config, changes: Mapping[str, Any] | None) -> GenerationConfig:
    of_text = {"eos_token_id": settings.section("text_config").get("eos_token_id")}
    return GenerationConfig(with_overrides("Model", settings.with_defaults(of_text), changes))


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
