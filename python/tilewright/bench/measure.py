"""Checks one case against float64, then times it."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import tilewright as tw
from tilewright._catalogue.case import WrongResult, checked_error
from tilewright.bench.libraries import Library, torch_module
from tilewright.bench.spec import Benchmark, Row, Workload
from tilewright.bench.timing import (
    Clock,
    CpuClock,
    GpuClock,
    LaunchClock,
    PatientGpuClock,
    let_blas_threads_rest,
    median_seconds,
)


@dataclass
class Measurement:
    """A field is None where it does not apply, or where the case failed before reaching it."""

    label: str
    kernel: str | None = None
    tier: str | None = None
    error: float | None = None
    ours_us: float | None = None
    peer_us: float | None = None
    plain_us: float | None = None
    ratio: float | None = None
    tflops: float | None = None
    gbps: float | None = None
    ours_bytes: int | None = None
    peer_bytes: int | None = None
    failure: str | None = None
    peer_note: str | None = None

    def note_last_kernel(self) -> None:
        if kernel := tw.last_kernel():
            self.kernel, self.tier = kernel.name, kernel.tier


@dataclass(frozen=True)
class RowResult:
    suite: str
    row: Row
    measurements: list[Measurement]

    def mean(self, metric: str) -> float | None:
        """Geometric. None unless every case has a figure: a part must not pass for the whole."""
        values = [getattr(measurement, metric) for measurement in self.measurements]
        return None if None in values else statistics.geometric_mean(values)

    @property
    def score(self) -> float | None:
        return self.mean(self.row.metric)


@contextlib.contextmanager
def recorded(label: str) -> Iterator[Measurement]:
    """What goes wrong inside becomes the measurement's `failure`."""
    result = Measurement(label)
    try:
        yield result
    except WrongResult as error:
        result.failure = f"wrong result: {error}"
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        result.failure = f"{type(error).__name__}: {first_line}"


def measure(case: Benchmark, library: Library, rounds: int, host_time: bool = False) -> Measurement:
    with recorded(case.label) as result:
        _check_and_time(result, case, library, rounds, host_time)
    return result


def _check_and_time(
    result: Measurement, case: Benchmark, library: Library, rounds: int, host_time: bool
) -> None:
    if library.name == "torch":  # an earlier case may have allowed TF32
        torch_module().set_float32_matmul_precision("highest")
    work = case.prepare(library)
    output = work.ours()
    result.note_last_kernel()
    observed = work.observe(output) if work.observe else library.to_float64(output[work.sample])
    result.error = checked_error(observed, work.expected, work.tolerance)

    if work.own_timing or host_time:  # the host's clock would see the reference's threads
        let_blas_threads_rest()
    times = work.own_timing(rounds) if work.own_timing else _time(work, library, rounds, host_time)
    micros = {name: 1e6 * time for name, time in times.items()}
    if work.slow_peer and (seconds := work.slow_peer()):
        micros["peer"] = 1e6 * seconds
    if work.chosen_peer:
        seconds, result.peer_note = work.chosen_peer()
        if seconds:
            micros["peer"] = 1e6 * seconds
    if work.peak_bytes and (peer := work.peers.get(library.name)):
        result.ours_bytes, result.peer_bytes = map(work.peak_bytes, (work.ours, peer))

    ours = result.ours_us = micros["ours"]
    result.peer_us, result.plain_us = micros.get("peer"), micros.get("plain")
    if result.peer_us:
        result.ratio = result.peer_us / ours
    if not host_time:
        result.tflops = work.flops / ours / 1e6 or None
        result.gbps = work.bytes_moved / ours / 1e3


def _time(work: Workload, library: Library, rounds: int, host_time: bool) -> dict[str, float]:
    sides = {"ours": work.ours, "peer": work.peers.get(library.name), "plain": work.plain}
    calls = {name: call for name, call in sides.items() if call}
    clock: Clock
    if library.device == "cpu":
        clock = CpuClock(shares_cores="peer" in calls)
    elif work.many_launches:
        clock = PatientGpuClock(library)
    else:
        clock = LaunchClock() if host_time else GpuClock(library)
    return median_seconds(clock, calls, rounds)
