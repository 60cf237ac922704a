"""Clocks, and the alternation that keeps a comparison fair while the device heats up."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping
from typing import Any, Protocol

import tilewright as tw
from tilewright.bench.libraries import Library, torch_module
from tilewright.bench.spec import Call


class Clock(Protocol):
    round_seconds: float  # how long one side runs before the other has its turn

    def time(self, call: Call, count: int) -> list[float]:
        """Seconds, for each of `count` calls."""


def let_blas_threads_rest() -> None:
    """Our OpenBLAS and NumPy's each keep their threads spinning for about 0.1 s after a call."""
    time.sleep(0.15)


class CpuClock:
    round_seconds = 0.05

    def __init__(self, shares_cores: bool) -> None:
        self._shares_cores = shares_cores

    def time(self, call: Call, count: int) -> list[float]:
        if self._shares_cores:
            let_blas_threads_rest()
        samples = []
        for _ in range(count):
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
        return samples


class LaunchClock:
    """The host's time to queue a call on the GPU."""

    round_seconds = 0.005
    BATCH = 50  # few enough that the launch queue never fills

    def time(self, call: Call, count: int) -> list[float]:
        samples = []
        for _ in range(count):
            tw.synchronize()
            start = time.perf_counter()
            for _ in range(self.BATCH):
                call()
            samples.append((time.perf_counter() - start) / self.BATCH)
        return samples


class GpuClock:
    """Events around each call, with L2 flushed before it, on the operands' library's stream."""

    round_seconds = 0.01
    MOST_FLUSHES = 32

    def __init__(self, library: Library) -> None:
        words = max(4 * tw.get_device_capabilities("cuda").l2_cache_size, 256 << 20) // 4
        self._torch = torch_module() if library.name == "torch" else None
        self._buffer = (self._torch or tw).empty((words,), device="cuda")

    def _event(self) -> Any:
        return self._torch.cuda.Event(enable_timing=True) if self._torch else tw.Event()

    def _flush(self, times: int) -> None:
        for _ in range(times):
            self._buffer[:] = 0

    def time(self, call: Call, count: int) -> list[float]:
        # A call must be wholly queued while the flush still runs, or the events would time the
        # host. Where it was not, the round is run again behind longer flushes.
        flushes = 1
        while True:
            samples = self._time_behind(flushes, call, count)
            if 2 * len(samples) > count:
                return samples
            if flushes == self.MOST_FLUSHES:
                raise RuntimeError("the call waits for the GPU, so events cannot time it")
            flushes *= 2

    def _counts(self, start: Any) -> bool:
        return not start.query()

    def _time_behind(self, flushes: int, call: Call, count: int) -> list[float]:
        events = [(self._event(), self._event()) for _ in range(count)]
        in_time = []
        self._flush(4 * flushes)  # the host's head start
        for start, end in events:
            self._flush(flushes)
            start.record()
            call()
            end.record()
            if self._counts(start):
                in_time.append((start, end))
        events[-1][1].synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in in_time]


class PatientGpuClock(GpuClock):
    """For calls that wait for the GPU, or fill its queue. Time that it idles for them counts."""

    FLUSHES = 2

    def time(self, call: Call, count: int) -> list[float]:
        return self._time_behind(self.FLUSHES, call, count)

    def _counts(self, start: Any) -> bool:
        return True


MOST_CALLS_IN_A_ROUND = 20


def median_seconds(clock: Clock, calls: Mapping[str, Call], rounds: int) -> dict[str, float]:
    """Warms each call up, then gives them short turns, in an order that reverses every round."""
    counts = {}
    for name, call in calls.items():
        call()
        fitting = int(clock.round_seconds / min(clock.time(call, 2)))
        counts[name] = max(1, min(fitting, MOST_CALLS_IN_A_ROUND))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    order = list(calls)
    for _ in range(rounds):
        for name in order:
            samples[name] += clock.time(calls[name], counts[name])
        order.reverse()
    return {name: statistics.median(times) for name, times in samples.items()}


def host_seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def copy_seconds(traffic: int, device: str) -> float:
    """A copy's traffic is its reads and its writes. This one is many times the size of L2."""
    times = 8
    source, out = (tw.zeros(times * traffic // 2, "uint8", device) for _ in range(2))
    start, end = tw.Event(device=device), tw.Event(device=device)
    out[:] = source
    start.record()
    out[:] = source
    end.record()
    return start.elapsed_time(end) / 1e3 / times
