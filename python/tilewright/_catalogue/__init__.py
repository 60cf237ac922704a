"""Every op as data: its operands at any size, its call, and its formula in float64.

Each family registers its cases in a module of its own. Tests, `selftest`, compute-sanitizer, the
emulator and `bench` all draw on them. Nothing here needs pytest or a framework.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from tilewright._catalogue import attention, gemm, grouped, linalg, models, pointwise, spectral
from tilewright._catalogue.trial import CASES, OpTrial, Trial

__all__ = ["CASES", "FAMILIES", "Trial", "small_trials"]

# For a tier, each gives the trials that reach the kernels and plans that its cases' sizes do not.
FAMILIES: dict[str, Callable[[str], Iterator[Trial]]] = {
    "gemm": gemm.trials_of_plans,
    "pointwise": pointwise.trials_of_plans,
    "grouped": grouped.trials_of_plans,
    "attention": attention.trials_of_plans,
    "linalg": linalg.trials_of_plans,
    "spectral": spectral.trials_of_plans,
    "models": models.trials_of_plans,
}


def _every_case(family: str, tier: str) -> Iterator[Trial]:
    """At its aligned size, then at its odd one, misaligned; on CUDA cores, that one in float32."""
    for case in CASES.values():
        if case.family == family and case.sizes:
            aligned, odd = case.sizes
            in_float32 = tier in ("cpu", "simt") and "float32" in case.dtypes
            yield OpTrial(case.name, case.dtypes[0], aligned)
            yield OpTrial(case.name, "float32" if in_float32 else case.dtypes[0], odd, offset=1)


def small_trials(tier: str, pattern: str = "") -> list[Trial]:
    """Every kernel of a tier at small, ragged sizes. Run them inside `use_tier`.

    `pattern` is a regular expression that is looked for in "family: label".
    """
    trials: list[Trial] = []
    for family, trials_of_plans in FAMILIES.items():
        if family != "pointwise" or tier in ("cpu", "simt"):  # every GPU tier uses simt's
            trials += [*_every_case(family, tier), *trials_of_plans(tier)]
    return [trial for trial in trials if re.search(pattern, f"{trial.family}: {trial.label}")]
