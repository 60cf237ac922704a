"""The peers of the eigh and SVD rows. One quick call of each finds the one that is repeated."""

from __future__ import annotations

import importlib
import importlib.util
import math
import os
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tilewright.bench.libraries import Library, torch_module
from tilewright.bench.spec import Call, PeerTime
from tilewright.bench.suites.qr_peers import ENOUGH_SECONDS, MOST_CALLS
from tilewright.bench.timing import CpuClock, PatientGpuClock

LARGEST_BATCHED = 32  # past this order, some of cuSOLVER's solvers take one matrix at a time
PART_OF_A_LOOP = 16  # a peer that loops is timed on one matrix in this many
HOPELESS = 3  # times the best so far

OPTIONS: dict[str, dict[str, Any]] = {"eigh": {}, "svd": {"full_matrices": False}}

# Given a count, it makes that many calls and returns the seconds of one.
Timer = Callable[[int], float]


def clock_timer(library: Library, call: Call) -> Timer:
    """For work on PyTorch's stream. By default that is CuPy's too."""
    clock = CpuClock(shares_cores=False) if library.device == "cpu" else PatientGpuClock(library)
    return lambda count: statistics.median_low(clock.time(call, count))


def _torch_timer(library: Library, op: str, a: Any) -> Timer:
    return clock_timer(library, partial(getattr(torch_module().linalg, op), a, **OPTIONS[op]))


def _cupy_timer(library: Library, op: str, a: Any) -> Timer:
    cupy = importlib.import_module("cupy")
    solve = getattr(cupy.linalg, op)
    return clock_timer(library, partial(solve, cupy.from_dlpack(a), **OPTIONS[op]))


def jax_timer(library: Library, function: Callable[..., Any], *tensors: Any) -> Timer:
    """JAX has streams of its own and no events, so the host times a queue of calls."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = importlib.import_module("jax")
    if library.device == "cuda":
        torch_module().cuda.synchronize()
    compiled, operands = jax.jit(function), [jax.numpy.from_dlpack(tensor) for tensor in tensors]

    def queued(count: int) -> float:
        start = time.perf_counter()
        jax.block_until_ready([compiled(*operands) for _ in range(count)])
        return (time.perf_counter() - start) / count

    return queued


def _jax_timer(library: Library, op: str, a: Any) -> Timer:
    options = {"symmetrize_input": False} if op == "eigh" else OPTIONS[op]
    solve = getattr(importlib.import_module("jax.numpy.linalg"), op)
    return jax_timer(library, partial(solve, **options), a)


class Peer(NamedTuple):
    name: str
    module: str
    timer: Callable[[Library, str, Any], Timer]


# JAX is first because its eigh never loops, which sets a short time for the others to beat.
PEERS = (
    Peer("JAX", "jax", _jax_timer),
    Peer("PyTorch", "torch", _torch_timer),
    Peer("CuPy", "cupy", _cupy_timer),
)

_hopeless: set[tuple[object, ...]] = set()  # so that a shape's other families need not try them


def warm_seconds(timer: Timer) -> float:
    timer(1)  # it compiles, loads kernels and allocates
    return timer(1)


def repeated_seconds(timer: Timer, once: float) -> float:
    return min(once, timer(min(math.ceil(ENOUGH_SECONDS / once), MOST_CALLS)))


def _screen(
    timer_of: Callable[[int], Timer], counts: Sequence[int], best: float
) -> tuple[float, Timer] | None:
    """The time for the last count of matrices, or None once a smaller count shows it hopeless.

    The slope between two parts never overstates the whole, whether the peer loops or not.
    """
    earlier: tuple[int, float] | None = None
    for count in counts[:-1]:
        seconds = warm_seconds(timer_of(count))
        slope = (seconds - earlier[1]) / (count - earlier[0]) if earlier else 0
        # A quick part is mostly noise, and the next one costs little.
        if seconds > best / 4 and seconds + slope * (counts[-1] - count) > HOPELESS * best:
            return None
        earlier = count, seconds
    timer = timer_of(counts[-1])
    return warm_seconds(timer), timer


def fastest_peer(library: Library, op: str, a: Any) -> PeerTime:
    """Of those that are installed, on PyTorch's tensor a [batch, m, n]."""
    batch, large = len(a), max(a.shape[1:]) > LARGEST_BATCHED
    all_loop = large and op == "svd"
    timed = min(batch, max(2, batch // PART_OF_A_LOOP)) if all_loop else batch
    parts = sorted({max(1, batch // share) for share in (64, 16, 4, 1)})

    def timer_of(peer: Peer, count: int) -> Timer:
        return peer.timer(library, op, a[:count] if batch > 1 else a[0])

    found: dict[str, tuple[float, Timer]] = {}
    losers = {}
    for peer in PEERS:
        key = peer.name, op, library.device, a.shape, a.dtype
        if not importlib.util.find_spec(peer.module):
            continue
        best = min((seconds for seconds, _ in found.values()), default=math.inf)
        counts = parts if found and large and not all_loop else [timed]
        try:
            worth_trying = not found or key not in _hopeless
            if worth_trying and (result := _screen(partial(timer_of, peer), counts, best)):
                found[peer.name] = result
            else:
                _hopeless.add(key)
                losers[peer.name] = "far slower"
        except Exception as error:  # such as no memory, or a batch past cuSOLVER's limit
            losers[peer.name] = f"failed ({type(error).__name__})"
        if library.device == "cuda" and not large:
            torch_module().cuda.empty_cache()  # cuSOLVER's workspace can be most of the GPU

    scale, winner, seconds = batch / timed, "no peer", None
    if found:
        winner = min(found, key=lambda name: found[name][0])
        once, timer = found.pop(winner)
        seconds = scale * repeated_seconds(timer, once)
    losers |= {name: f"{1e6 * scale * once:.0f} us" for name, (once, _) in found.items()}
    notes = [winner + f", timed on {timed} of {batch} and scaled" * (timed < batch)]
    return PeerTime(seconds, "; ".join(notes + [f"{name} {why}" for name, why in losers.items()]))
