"""Attention, decoding and sampling, which only a whole model reaches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright._catalogue import decoders
from tilewright._catalogue.case import SHORT_NAME, TOLERANCE, WrongResult, checked_error
from tilewright._catalogue.formulas import Float64Array, decode_nvfp4, wide
from tilewright._catalogue.gpt2_reference import Tensors, reference_logits, seeded_weights
from tilewright.llm import GPT2Config, GPT2Model, Model

# Rounding may tip a close choice, so a token passes if its float64 logit is nearly large enough.
TOKEN_TOLERANCE = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}
LOGITS_SLACK = 6  # every layer rounds

SAMPLING: dict[str, Any] = {"temperature": 5.0, "top_k": 40, "top_p": 0.9, "seed": 0}


def small_config(**changes: int) -> GPT2Config:
    sizes: dict[str, Any] = {"vocab_size": 211, "n_positions": 96, "n_embd": 64, "n_layer": 1}
    return GPT2Config(**{"n_head": 2, **sizes, **changes}, eos_token_id=None)


def with_nvfp4_layers(tensors: Tensors) -> tuple[Tensors, Tensors]:
    """As a checkpoint stores them, and the dense tensors that those stand for."""
    stored, exact = dict(tensors), dict(tensors)
    for name in tensors:
        if ".c_" in name and name.endswith("weight"):
            q = tw.quantize(tensors[name].T)
            stored[name] = q.packed
            stored[f"{name}_scale"] = q.scales.view(ml_dtypes.float8_e4m3fn)
            stored[f"{name}_scale_2"] = np.array(q.global_scale, np.float32)
            exact[name] = decode_nvfp4(q.packed, q.scales, q.global_scale).T
    return stored, exact


def share_of_best(logits: Float64Array, tokens: Sequence[int]) -> Float64Array:
    """For each token, its logit over the largest."""
    return np.asarray(logits[range(len(logits)), tokens] / logits.max(1))


def share_of_least_allowed(logits: Float64Array, tokens: Sequence[int]) -> Float64Array:
    """The same, but 1 for any token that SAMPLING allows, or that rounding could let in."""
    top = -np.sort(-logits)[:, : SAMPLING["top_k"]]
    odds = np.exp(top / SAMPLING["temperature"])
    before = (odds.cumsum(1) - odds) / odds.sum(1, keepdims=True)
    least = np.where(before < SAMPLING["top_p"] + 0.01, top, np.inf).min(1)
    return np.asarray(1 + np.minimum(share_of_best(logits, tokens) - least / top[:, 0], 0))


@dataclass(frozen=True)
class ModelTrial:
    """The logits of the first prompt, and each token that is generated after any of them."""

    dtype: str
    prompt_lengths: tuple[int, ...]
    new_tokens: int
    changes: Mapping[str, int] = field(default_factory=dict)  # to small_config
    nvfp4: bool = False
    sampled: bool = False
    family: str = "models"
    few_sms: bool = False

    @property
    def label(self) -> str:
        config, lengths = small_config(**self.changes), "+".join(map(str, self.prompt_lengths))
        name = "gpt2" + "_nvfp4" * self.nvfp4 + "_sampled" * self.sampled
        return f"{name} {SHORT_NAME[self.dtype]} {lengths}x{config.n_embd}"

    def run(self, device: str, *, poison: bool = False) -> float:
        config = small_config(**self.changes)
        tensors = seeded_weights(config, self.dtype)
        stored, exact = with_nvfp4_layers(tensors) if self.nvfp4 else (tensors, tensors)
        model = GPT2Model(config, stored, dtype=self.dtype, device=device)
        return _checked(self, model, lambda ids: reference_logits(config, exact, ids))


@dataclass(frozen=True)
class DecoderTrial:
    """The same for one of the other families."""

    model_type: str
    dtype: str
    prompt_lengths: tuple[int, ...]
    new_tokens: int = 2
    changes: Mapping[str, Any] = field(default_factory=dict)  # to decoders.small_config
    quantize: str | None = None
    sampled: bool = False
    family: str = "models"
    few_sms: bool = False

    @property
    def label(self) -> str:
        name = "_".join(filter(None, [self.model_type, self.quantize, "sampled" * self.sampled]))
        return f"{name} {SHORT_NAME[self.dtype]} {'+'.join(map(str, self.prompt_lengths))}"

    def run(self, device: str, *, poison: bool = False) -> float:
        config = decoders.small_config(self.model_type, **self.changes)
        tensors = decoders.seeded_tensors(config, self.dtype)
        model = Model(config, tensors, dtype=self.dtype, device=device, quantize=self.quantize)
        exact = decoders.on_the_host(config, tensors, self.quantize)
        return _checked(self, model, lambda ids: decoders.reference_logits(exact, ids))


def _checked(
    trial: ModelTrial | DecoderTrial, model: Any, reference: Callable[[list[int]], Float64Array]
) -> float:
    rng, new_tokens = np.random.default_rng(0), trial.new_tokens
    vocabulary = reference([0]).shape[1]
    prompts = [rng.integers(vocabulary, size=n).tolist() for n in trial.prompt_lengths]
    error = checked_error(
        wide(model.logits(prompts[0])),
        reference(prompts[0]),
        LOGITS_SLACK * TOLERANCE[SHORT_NAME[trial.dtype]],
    )
    sequences = model.generate(prompts, new_tokens, **SAMPLING if trial.sampled else {})
    share = share_of_least_allowed if trial.sampled else share_of_best
    for prompt, ids in zip(prompts, sequences, strict=True):
        if ids[:-new_tokens] != prompt:
            raise WrongResult(f"{len(ids)} ids are not the prompt and {new_tokens} more")
        shares = share(reference(ids[:-1])[-new_tokens:], ids[-new_tokens:])
        checked_error(shares, np.ones(new_tokens), TOKEN_TOLERANCE[trial.dtype])
    return error


def trials_of_plans(tier: str) -> Iterator[ModelTrial | DecoderTrial]:
    if tier in ("cpu", "simt"):
        yield ModelTrial("float32", (70, 1), 2, {"n_embd": 42}, sampled=True)
    if tier in ("cpu", "simt", "sm80"):
        yield ModelTrial("float16", (70, 1), 2, {"n_embd": 144}, nvfp4=True)
        yield ModelTrial("float16", (300, 64), 2, {"n_embd": 48, "n_positions": 310})
        yield ModelTrial("bfloat16", (35, 3, 18), 2, {"n_embd": 128})
    else:  # with a cache long enough for clusters
        yield ModelTrial("bfloat16", (260,), 2, {"n_positions": 270})
    if tier in ("cpu", "simt"):
        yield DecoderTrial("qwen3_moe", "float32", (70, 1), sampled=True)
        yield DecoderTrial("gemma3_text", "float32", (12, 3), 2, {"final_logit_softcapping": 3.0})
    if tier in ("cpu", "sm80"):  # the logits of a short first prompt come from matvec
        ragged = {"hidden_size": 160, "intermediate_size": 288}
        yield DecoderTrial("qwen2", "bfloat16", (8, 70), 2, ragged, few_sms=True)
        yield DecoderTrial("gemma3_text", "float16", (3,), 2, ragged, "nvfp4")
        yield DecoderTrial("llama", "bfloat16", (5,), 2, ragged, "fp8")
        yield DecoderTrial("mistral", "float16", (1,), 2, ragged, "int4")
        yield DecoderTrial("qwen3_moe", "float16", (4, 2), 2, {}, "nvfp4", few_sms=True)
        yield DecoderTrial("gpt_oss", "bfloat16", (2,), 2, ragged, "mxfp4")
