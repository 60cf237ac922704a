"""How a benchmark is declared: a suite has rows, a row has cases, a case prepares a workload."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from tilewright.bench.libraries import Float64Array, Library

Call = Callable[[], Any]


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
    # For a figure that is no call's time: the seconds of "ours" and "peer", after that many rounds.
    own_timing: Callable[[int], dict[str, float]] | None = None
    # Where ours must also take less memory than the peer: the bytes that a side holds at most.
    peak_bytes: Callable[[Call], int] | None = None


class Case(Protocol):
    """One op at one shape. It is pickled, so it holds no arrays."""

    @property
    def label(self) -> str: ...

    def prepare(self, library: Library) -> Workload: ...


@dataclass(frozen=True)
class Row:
    """Cases whose geometric mean is held to one floor and one goal."""

    name: str
    title: str
    peer: str
    cases: Sequence[Case]
    floor: float | None = None
    goal: float | None = None
    floor_of_each: float = 0  # a ratio that every case must reach as well
    metric: Literal["ratio", "tflops"] = "ratio"  # what the floor and the goal measure
    device: Literal["cuda", "cpu"] = "cuda"
    tier: str | None = None
    host_time: bool = False  # time the launch, not the work
    most_added_us: float | None = None  # a floor on our time less the peer's, in place of `floor`
    needs_torch: bool = False  # for our side too
    either: str | None = None  # neighbours with the same name here need meet only one's floor


@dataclass(frozen=True)
class Suite:
    """An op family."""

    name: str
    rows: Sequence[Row]
    demo: Mapping[str, Sequence[Case]]  # by device
