"""How benchmarks are declared: a suite has rows, whose benchmarks each prepare a workload."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from tilewright._catalogue.formulas import Float64Array
from tilewright.bench.libraries import Library

Call = Callable[[], Any]

ITEM_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}


def sample_of(size: int) -> slice:
    """Indices that end at the last one, and fall in every tile of 64."""
    step = min(size // 32 | 1, 61)
    return slice((size - 1) % step, None, step)


class PeerTime(NamedTuple):
    seconds: float | None  # None if no peer could run the case
    note: str  # which peer it was, and how it was timed


@dataclass(frozen=True)
class Workload:
    """A call on operands that are already on the device, and what it must return."""

    ours: Call
    sample: tuple[slice, ...]  # the part of the result that is checked
    expected: Float64Array  # that part
    tolerance: float  # on its relative Frobenius error
    bytes_moved: int
    flops: int = 0
    peers: Mapping[str, Call] = field(default_factory=dict)  # by the name of the operands' library
    plain: Call | None = None  # for a fused op, our bare product of as many flops
    many_launches: bool = False  # perhaps more than the GPU's queue holds
    # For a result that is not unique: what to compare with `expected`, in place of its sample.
    observe: Callable[[Any], Float64Array] | None = None
    # For a GPU peer that is too slow to take turns: its seconds, or None if it is not installed.
    slow_peer: Callable[[], float | None] | None = None
    # Likewise, where the peer differs from case to case, or has more to report than its time.
    chosen_peer: Callable[[], PeerTime] | None = None
    # For a figure that is no call's time: the seconds of "ours" and "peer", after that many rounds.
    own_timing: Callable[[int], dict[str, float]] | None = None
    # Where memory is compared too: the bytes that a side holds at most.
    peak_bytes: Callable[[Call], int] | None = None


class Benchmark(Protocol):
    """One op at one shape. It is pickled, so it holds no arrays."""

    @property
    def label(self) -> str: ...

    def prepare(self, library: Library) -> Workload: ...


@dataclass(frozen=True)
class Row:
    """Cases whose geometric mean is reported as one figure."""

    name: str
    title: str
    peer: str
    cases: Sequence[Benchmark]
    metric: Literal["ratio", "tflops"] = "ratio"
    device: Literal["cuda", "cpu"] = "cuda"
    tier: str | None = None
    host_time: bool = False  # time the launch, not the work
    needs_torch: bool = False  # for our side too
    needs_package: str | None = None  # without which the row is left out
    in_gpu_runs: bool = False  # a CPU row that is worth its time beside the rows of a GPU


@dataclass(frozen=True)
class Suite:
    """An op family."""

    name: str
    rows: Sequence[Row]
    demo: Sequence[Row] = ()
