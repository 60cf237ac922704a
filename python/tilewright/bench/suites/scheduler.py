"""Several GPT-2 models on one GPU. A time is that of one token, by the host's clock."""

from __future__ import annotations

import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np

import tilewright as tw
from tilewright import scheduler
from tilewright._catalogue.case import SHORT_NAME
from tilewright._catalogue.gpt2_reference import seeded_weights
from tilewright._catalogue.models import TOKEN_TOLERANCE
from tilewright.bench.libraries import Library, TilewrightLibrary
from tilewright.bench.spec import ITEM_BYTES, Call, Row, Suite, Workload
from tilewright.bench.suites.gpt2 import PROMPT_LENGTH, last_shares
from tilewright.bench.timing import copy_seconds, host_seconds
from tilewright.llm import GPT2Config, GPT2Model

_NAME = "bench-"  # how the names of its contexts begin


@dataclass(frozen=True)
class Decoding:
    dtype: str = "float16"
    new_tokens: int = 128
    config: GPT2Config = field(default_factory=GPT2Config)


class Tenants:
    """A context for each share, and a model of its own in the first `models` of them."""

    def __init__(self, task: Decoding, device: str, shares: list[Any], models: int) -> None:
        for name in scheduler.list_contexts():
            if name.startswith(_NAME):  # an earlier case's
                scheduler.destroy_context(name)
        self.contexts = [
            scheduler.create_context(f"{_NAME}{index}", sm_share=share, device=device)
            for index, share in enumerate(shares)
        ]
        self.task, self.tensors = task, seeded_weights(task.config)
        load = partial(GPT2Model, task.config, self.tensors, dtype=task.dtype)
        loads = [context.submit(load) for context in self.contexts[:models]]
        self.models = [future.result() for future in loads]
        rng = np.random.default_rng(0)
        self.prompt = rng.integers(task.config.vocab_size, size=PROMPT_LENGTH).tolist()
        self.weight_bytes = sum(t.size for t in self.tensors.values()) * ITEM_BYTES[task.dtype]

    def generate(self, count: int) -> list[Any]:
        """With the first `count` models at once."""
        futures = [
            context.submit(model.generate, self.prompt, self.task.new_tokens, stop_at_eos=False)
            for context, model in zip(self.contexts, self.models[:count], strict=False)
        ]
        return [future.result() for future in futures]

    def token_seconds(self, count: int) -> float:
        return host_seconds(partial(self.generate, count)) / (count * self.task.new_tokens)

    def latencies(self) -> list[float]:
        """The gaps between the first model's tokens, as they are streamed."""
        tokens = self.models[0].stream(self.prompt, self.task.new_tokens, stop_at_eos=False)
        arrivals = self.contexts[0].submit(lambda: [time.perf_counter() for _ in tokens])
        return list(np.diff(arrivals.result()))

    def workload(self, ours: Call, own_timing: Any) -> Workload:
        def observe(sequences: list[Any]) -> Any:
            if any(ids != sequences[0] for ids in sequences):
                raise RuntimeError("equal models gave different tokens")
            return last_shares(self.task.config, self.tensors, sequences)

        return Workload(
            ours,
            (),
            np.ones(self.task.new_tokens),
            TOKEN_TOLERANCE[self.task.dtype],
            bytes_moved=self.weight_bytes,
            observe=observe,
            own_timing=own_timing,
        )


@dataclass(frozen=True)
class AtOnce:
    """The peer is one model alone, or a copy that moves as many bytes as a token's weights."""

    models: int
    peer: Literal["alone", "copy"]
    task: Decoding = field(default_factory=Decoding)

    @property
    def label(self) -> str:
        return f"{self.models} gpt2 {SHORT_NAME[self.task.dtype]}"

    def prepare(self, library: Library) -> Workload:
        tenants = Tenants(self.task, library.device, [None] * self.models, self.models)

        def own_timing(rounds: int) -> dict[str, float]:
            peer = (
                partial(tenants.token_seconds, 1)
                if self.peer == "alone"
                else partial(copy_seconds, tenants.weight_bytes, library.device)
            )
            turns = [(tenants.token_seconds(self.models), peer()) for _ in range(rounds)]
            medians = map(statistics.median, zip(*turns, strict=True))
            return dict(zip(("ours", "peer"), medians, strict=True))

        return tenants.workload(partial(tenants.generate, self.models), own_timing)


@dataclass(frozen=True)
class BesideANeighbour:
    """The 99th percentile on half of the SMs, while the other half is busy; the peer's is idle."""

    size: int  # of the neighbour's square products
    task: Decoding = field(default_factory=Decoding)

    @property
    def label(self) -> str:
        return f"gpt2 {SHORT_NAME[self.task.dtype]} p99, {self.size}^3 beside"

    def prepare(self, library: Library) -> Workload:
        tenants = Tenants(self.task, library.device, [0.5, 0.5], models=1)
        with tenants.contexts[1] as neighbour:
            square = TilewrightLibrary(library.device).random((self.size,) * 2, self.task.dtype)
            product = partial(tw.matmul, square, square, out=square @ square)

        def generate_beside_it() -> list[Any]:
            with _repeating(neighbour, product):
                return tenants.generate(1)

        def own_timing(rounds: int) -> dict[str, float]:
            tenants.latencies()
            idle, busy = [], []
            for _ in range(rounds):
                idle += tenants.latencies()
                with _repeating(neighbour, product):
                    busy += tenants.latencies()
            return {"ours": float(np.quantile(busy, 0.99)), "peer": float(np.quantile(idle, 0.99))}

        return tenants.workload(generate_beside_it, own_timing)


@contextmanager
def _repeating(context: scheduler.ExecutionContext, call: Call) -> Iterator[None]:
    """Keeps the context's queue from running empty."""
    started, stopped = threading.Event(), threading.Event()

    def repeat() -> None:
        try:
            while not stopped.is_set():
                mark = tw.Event()
                mark.record()
                call()
                started.set()
                mark.synchronize()
        finally:
            started.set()

    future = context.submit(repeat)
    try:
        started.wait()
        yield
    finally:
        stopped.set()
        future.result()


ROWS = [
    Row("four-models", "four models at once", "one model", [AtOnce(4, "alone")]),
    Row(
        "four-models-traffic",
        "four models at once, in weight traffic",
        "a device copy",
        [AtOnce(4, "copy")],
    ),
    Row(
        "isolation",
        "half of the SMs beside large products",
        "an idle neighbour",
        [BesideANeighbour(8192)],
    ),
]

SUITE = Suite("scheduler", ROWS)
