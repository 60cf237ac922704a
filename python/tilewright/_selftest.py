"""`tilewright selftest`: the catalogue on every tier, as plain text for a bug report."""

from __future__ import annotations

import contextlib
import os
import platform
from collections.abc import Iterator, Sequence
from functools import partial

import tilewright as tw
from tilewright._catalogue import CASES, Trial
from tilewright._catalogue.models import ModelTrial
from tilewright._catalogue.trial import OpTrial
from tilewright.bench.measure import Measurement, recorded
from tilewright.bench.report import driver_version, installed_version
from tilewright.bench.worker import Job, Worker

# Whole 16-byte rows, so that every tier's best kernel takes it, but ragged against every tile.
ALIGNED = 520, 264, 328
ODD, VECTOR, LONG_SUM = (131, 75, 107), (1, 264, 328), (40, 72, 8200)

# By a case's name, or else by its family's.
SIZES = {
    "gemm": [ALIGNED],
    "batched": [(3, 200, 328)],
    "batched_tall": [(3, 200, 328)],
    "batched_short": [(70, 13, 75)],
    "pointwise": [(301, 301, 0)],
    "grouped": [(600, 200, 448)],
    **{name: [(150, 192, 448)] for name in CASES if name.endswith("moe")},
    "attention": [(200, 300, 128), (1, 3000, 64)],
    "linalg": [(1, 300, 70)],
    "qr": [(40, 24, 16), (3, 300, 140), (1, 9000, 40)],
    "solve_triangular": [(1, 150, 20)],
    "spectral": [(40, 24, 16), (2, 150, 140)],
}
TALL_AND_GAUSSIAN = ("qr", "reflectors", "lstsq")
GPT2 = {"vocab_size": 500, "n_positions": 160, "n_embd": 128, "n_layer": 2}


def _checks() -> Iterator[Trial]:
    for name, case in CASES.items():
        for dtype in case.dtypes:
            if name.startswith("matmul"):
                yield from (OpTrial(name, dtype, ALIGNED, layout=x) for x in ("NT", "N", "TN"))
                yield from (OpTrial(name, dtype, x, layout="NT") for x in (ODD, VECTOR, LONG_SUM))
            else:
                for sizes in SIZES.get(name, SIZES[case.family]):
                    yield OpTrial(name, dtype, sizes, general=name in TALL_AND_GAUSSIAN)
    for dtype in ("float16", "float32"):
        yield ModelTrial(dtype, (130, 16, 16), 24, GPT2)
    yield ModelTrial("float32", (16,), 24, GPT2, sampled=True)


CHECKS = tuple(_checks())


def missing_tier(caps: tw.DeviceCapabilities) -> str | None:
    """What to do if the build lacks the best tier of a GPU."""
    best = tw.DeviceCapabilities.for_sm(caps.sm_version).tier
    if best == caps.tier:
        return None
    return f"this build lacks tier {best}; for it, build with TILEWRIGHT_ARCHS={caps.sm_version}"


def _describe(device: str) -> None:
    caps = tw.get_device_capabilities(device)
    print(f"tilewright {tw.__version__}, Python {platform.python_version()}, ", end="")
    print(f"NumPy {installed_version('numpy')}, {platform.platform()}")
    print(f"{device}: {caps.name}", end="")
    if device == "cuda":
        print(f", compute capability {caps.sm_version / 10:.1f}, {caps.sm_count} SMs, ", end="")
        print(f"driver {driver_version() or 'unknown'}", end="")
    print()
    notes = [missing_tier(caps), tw.cuda_unavailable_reason()]
    notes += [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith("TILEWRIGHT_")]
    print(*filter(None, notes), "", sep="\n", flush=True)


def _check(trial: Trial, device: str) -> Measurement:
    os.environ.pop("TILEWRIGHT_ALLOW_TF32", None)  # a case that wants TF32 asks for it
    with recorded(trial.label) as result:
        try:
            result.error = trial.run(device, poison=True)
        finally:
            result.note_last_kernel()
    return result


def _check_tier(tier: str, checks: Sequence[Trial], timeout: float) -> list[Measurement]:
    """It stops at the first check that hangs: each further one might take the limit too."""
    device = "cpu" if tier == "cpu" else "cuda"
    results = []
    with contextlib.closing(Worker(timeout)) as worker:
        for trial in checks:
            job = Job(trial.label, partial(_check, trial, device), device, tier)
            results.append(worker.run(job))
            if worker.timed_out:
                break
    return results


def _summarise(tier: str, results: Sequence[Measurement], total: int, verbose: bool) -> bool:
    passed = sum(result.failure is None for result in results)
    own = sum(result.tier == tier for result in results)
    not_run = f", {total - len(results)} not run" if len(results) < total else ""
    verdict = "passed" if passed == total else "FAILED"
    print(f"{tier}: {verdict}. {passed} of {total} checks pass{not_run}; {own} ran {tier} kernels")
    for result in results:
        if result.failure or verbose:
            outcome = result.failure or f"error {result.error:.2g}"
            print(f"  {result.label} [{result.kernel or 'kernel unknown'}]: {outcome}")
    print(end="", flush=True)
    return passed == total


def _advice(passed: dict[str, bool]) -> str:
    """A tier falls to those below it, so only a cap under every failure avoids them all."""
    tiers = list(passed)
    below = tiers[max(index for index, tier in enumerate(tiers) if not passed[tier]) + 1 :]
    if below:
        return f"Set TILEWRIGHT_TIER={below[0]} to turn off what failed."
    if tiers == ["cpu"]:
        return "The cpu tier has no other to fall to."
    return "No GPU tier can be trusted. Set CUDA_VISIBLE_DEVICES= (empty) to run on the CPU."


def run_selftest(
    device: str, timeout: float, verbose: bool, checks: Sequence[Trial] = CHECKS
) -> int:
    _describe(device)
    passed = {}
    for tier in tw.available_tiers(device):
        passed[tier] = _summarise(tier, _check_tier(tier, checks, timeout), len(checks), verbose)
    print("\n" + ("Every tier passed." if all(passed.values()) else _advice(passed)))
    return 0 if all(passed.values()) else 1
