"""Today's models at their published shapes, with seeded weights, through `generate`."""

from __future__ import annotations

import importlib
import importlib.util
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._catalogue.case import SHORT_NAME
from tilewright._catalogue.formulas import Float64Array, wide
from tilewright._catalogue.models import share_of_best
from tilewright.bench.libraries import Library, torch_module
from tilewright.bench.spec import Row, Suite, Workload
from tilewright.bench.suites.model_shapes import (
    SHAPES,
    SeededTensors,
    bytes_per_token,
    seeded_model,
)
from tilewright.bench.timing import copy_seconds, host_seconds
from tilewright.llm._files import Json

# Of a token's logit over the best one's. That of a wrong token is about 0, and deep models in 16
# bits choose other experts and other tokens where the choice is close.
_TOKEN_TOLERANCE = 0.15
_COPIED_BYTES = 1 << 28


class _Task:
    """Each call has a new prompt, so that none finds its prefix in the cache."""

    def __init__(self, model: tw.llm.Model, prompt_length: int, new_tokens: int) -> None:
        self.model, self._length, self._new_tokens = model, prompt_length, new_tokens
        self._rng = np.random.default_rng(0)

    def prompt(self) -> list[int]:
        return list(self._rng.integers(self.model.vocab_size, size=self._length).tolist())

    def __call__(self) -> list[int]:
        return self.model.generate(self.prompt(), self._new_tokens, stop_at_eos=False)

    def shares_of_best(self, ids: list[int]) -> Float64Array:
        """The steps' tokens, judged by one pass over them all, which other kernels compute."""
        logits = self.model.logits(ids[:-1])[self._length - 1 :]
        return share_of_best(logits.to_numpy(), ids[self._length :])


def _in_turns(ours: Callable[[], float], peer: Callable[[], float] | None, rounds: int) -> Json:
    sides = {"ours": ours, "peer": peer} if peer else {"ours": ours}
    turns = [[seconds() for seconds in sides.values()] for _ in range(rounds)]
    return dict(zip(sides, map(statistics.median, zip(*turns, strict=True)), strict=True))


@dataclass(frozen=True)
class Decode:
    """The time of a token: that of a whole call, its prompt included, over the new tokens.

    On a GPU the peer is a copy of as many bytes as a token reads. On the CPU it is our float32.
    """

    shape: str
    quantize: str | None = None
    dtype: str = "bfloat16"
    prompt_length: int = 64
    new_tokens: int = 256

    @property
    def label(self) -> str:
        published = SHAPES[self.shape].get("quantization_config", {}).get("quant_method")
        return f"{self.shape} {self.quantize or published or SHORT_NAME[self.dtype]}"

    def prepare(self, library: Library) -> Workload:
        task = self._task(library.device, self.dtype, self.quantize)
        read = bytes_per_token(SHAPES[self.shape], self.dtype, self.quantize)

        def token_seconds(task: _Task) -> float:
            return host_seconds(task) / self.new_tokens

        def own_timing(rounds: int) -> dict[str, float]:
            def copy() -> float:
                return copy_seconds(_COPIED_BYTES, library.device) * read / _COPIED_BYTES

            is_cpu = library.device == "cpu"
            peer = partial(token_seconds, self._task("cpu", "float32", None)) if is_cpu else copy
            return _in_turns(partial(token_seconds, task), peer, rounds)

        return Workload(
            task,
            (),
            np.ones(self.new_tokens),
            _TOKEN_TOLERANCE,
            bytes_moved=read,
            observe=task.shares_of_best,
            own_timing=own_timing,
        )

    def _task(self, device: str, dtype: str, quantize: str | None) -> _Task:
        model = seeded_model(self.shape, device, dtype, quantize=quantize)
        return _Task(model, self.prompt_length, self.new_tokens)


@dataclass(frozen=True)
class Prompt:
    """From a prompt's ids to the first new token, in bfloat16."""

    shape: str
    length: int = 4096

    @property
    def label(self) -> str:
        return f"{self.shape} {self.length} tokens"

    def prepare(self, library: Library) -> Workload:
        config = SHAPES[self.shape]
        task = _Task(seeded_model(config, library.device), self.length, 1)
        has_peer = library.name == "torch" and importlib.util.find_spec("transformers")
        theirs = _transformers_logits(config, library.device) if has_peer else None

        def observe(ids: list[int]) -> Float64Array:
            if theirs is None:
                return task.shares_of_best(ids)
            return share_of_best(wide(theirs(ids[:-1]).float().cpu()), ids[-1:])

        def their_seconds(logits: Callable[[list[int]], Any]) -> float:
            return host_seconds(lambda: int(logits(task.prompt()).argmax()))

        peer = partial(their_seconds, theirs) if theirs else None
        return Workload(
            task,
            (),
            np.ones(1),
            2 * _TOKEN_TOLERANCE,  # of one token, not of the mean of many
            bytes_moved=task.model.weight_bytes,
            observe=observe,
            own_timing=partial(_in_turns, partial(host_seconds, task), peer),
        )


def _transformers_logits(config: Json, device: str) -> Callable[[list[int]], Any]:
    """Of the last position. Its weights stay views, so that it needs no memory beside ours."""
    torch, transformers = torch_module(), importlib.import_module("transformers")
    settings = transformers.AutoConfig.for_model(**config)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            settings, attn_implementation="sdpa", dtype=torch.bfloat16
        )
    state = {
        name if name.startswith("lm_head") else f"model.{name}": torch.from_dlpack(tensor)
        for name, tensor in SeededTensors(config, device).items()
    }
    tied = {"lm_head.weight": state["model.embed_tokens.weight"]}
    model.load_state_dict(tied | state, assign=True)
    model.model.rotary_emb = type(model.model.rotary_emb)(settings).to(device)
    model.eval()

    def logits(ids: list[int]) -> Any:
        with torch.inference_mode():
            return model(torch.tensor([ids], device=device), logits_to_keep=1).logits[0]

    return logits


def _decoding(name: str, title: str, case: Decode) -> Row:
    return Row(name, f"{title}, one sequence", "a copy of its weights", [case])


def _on_the_cpu(name: str, title: str, quantize: str | None) -> Row:
    cases = [
        Decode(shape, quantize, prompt_length=4, new_tokens=64) for shape in ("gpt2", "smollm2")
    ]
    return Row(name, f"CPU, decoding {title}", "our float32", cases, device="cpu", in_gpu_runs=True)


ROWS = [
    _decoding("llama-1b", "Llama-3.2-1B", Decode("llama-1b")),
    _decoding("llama-8b", "Llama-3.1-8B", Decode("llama-8b")),
    _decoding("llama-8b-nvfp4", "Llama-3.1-8B in NVFP4", Decode("llama-8b", "nvfp4")),
    _decoding("llama-8b-fp8", "Llama-3.1-8B in FP8", Decode("llama-8b", "fp8")),
    _decoding("gpt-oss-20b", "gpt-oss-20b in MXFP4", Decode("gpt-oss-20b")),
    _decoding("qwen3-30b-nvfp4", "Qwen3-30B-A3B in NVFP4", Decode("qwen3-30b", "nvfp4")),
    Row(
        "prompts", "A long prompt", "transformers, SDPA", [Prompt("llama-8b"), Prompt("qwen3-30b")]
    ),
    _on_the_cpu("cpu-decode-bf16", "from bfloat16", None),
    _on_the_cpu("cpu-decode-4bit", "from NVFP4", "nvfp4"),
]

SUITE = Suite("models", ROWS)
