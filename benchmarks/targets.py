"""Holds runs of `tilewright bench --json` to the project's targets for a Hopper GPU.

    python benchmarks/targets.py run.json [more.json ...] [--baseline earlier.json ...]

The exit status is 1 if a case failed, a row is below its floor, or a row has lost more than 3%.
It reads formats 1 and 2, and needs only Python.
"""

import argparse
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

Row = Mapping[str, Any]  # as in the JSON

ALLOWED_LOSS = 0.03


class Target(NamedTuple):
    """Each is a score: the geometric mean of the cases' ratios, or TFLOP/s for geglu-simt."""

    released: float  # 0.1.0's, on an H200; 0 for a row that it lacks
    floor: float = 0
    goal: float | None = None
    floor_of_each: float = 0  # a ratio that every case must reach as well
    floor_of_case: Mapping[str, float] = {}  # and these, by label
    most_added_us: float | None = None  # a floor on our time less the peer's
    alternative: str | None = None  # a row whose floor may be met instead
    follows_the_host: bool = False  # it moves by a factor of two between runs, so a loss is no sign


TARGETS = {
    "large": Target(1.01, 0.98, 1.05),
    "layouts": Target(1.00, 0.98, 1.05),
    "odd": Target(5.11, 4, 6),
    "skinny": Target(1.08, 0.9, 1.15),
    "tf32": Target(1.01, 0.98, 1.05),
    "fp32": Target(0.95, 0.93, 1),
    "tf32x3": Target(2.56, 1.8, 2.4),
    "fp64": Target(0, 0.85, 1),
    "sm80": Target(0.58, 0.45, 0.65),
    "host": Target(1.54, 0.9, 2),
    "cpu": Target(1.28, 0.9, 1, follows_the_host=True),
    "linear": Target(1.06, 1, 1.15),
    "geglu": Target(1.19, 1.15, 1.3),
    "geglu-simt": Target(45.5, 30, 45),
    "memory": Target(0.92, 0.75, 0.95),
    "rmsnorm": Target(0, 0.75, 0.95),
    "qr-v2": Target(114.86, 110, 180, 2, {"geqrf 2 of 4096x4096": 6.5}),
    "qr-tf32": Target(114.98, 42, 110),
    "qr-between": Target(106.26),
    "qr-small": Target(36.5, 10, 40),
    "qr-kalman": Target(4.88, 1.5, 5),
    "qr-tall": Target(24.67, 4, 20),
    "qr-square": Target(43.12, 15, 40, 1, {"qr 1 of 8192x8192": 2.7}),
    "qr-solve": Target(2.99),
    "cholesky": Target(0, 3, 10, floor_of_each=1),
    "lu-factor": Target(0, 4, 10),
    "solve": Target(0, 4, 10),
    "inv": Target(0, 4, 10),
    "lu-large": Target(0, 1, floor_of_each=1),
    "derived": Target(0),
    "eigh": Target(0, 3, 8, floor_of_each=1),
    "svd": Target(0, 20, 100),
    "svd-gesvda": Target(0, goal=1),
    "eigh-small": Target(0, 3, 10),
    "svd-small": Target(0, 3, 10),
    "eigh-large": Target(0, 1.5, 4),
    "svd-large": Target(0, 1.5, 4),
    "lstsq-small": Target(0, 1.5, 5),
    "nvfp4-decode": Target(3.44, 2, 3.5),
    "nvfp4-prefill": Target(1.03, 1, 1.2),
    "grouped": Target(1.43, 0.95, 1.2),
    "nvfp4-both": Target(2.21),
    "moe": Target(2.76),
    "attention-prefill": Target(0, 0.85, 1.05),
    "attention-decode": Target(0, 0.92, 1.1),
    "nvfp4-layers": Target(0, 1.1, 1.3, floor_of_each=0.9),
    "nvfp4-experts": Target(0, 1.1, 1.3, floor_of_each=0.9),
    "mxfp4-layers": Target(0, 1, 1.3, floor_of_each=0.9),
    "mxfp4-experts": Target(0, 1, 1.3, floor_of_each=0.9),
    "int4-layers": Target(0, 1, 1.3, floor_of_each=0.9),
    "int4-experts": Target(0, 1, 1.3, floor_of_each=0.9),
    "fp8-layers": Target(0, 1, 1.3, floor_of_each=0.9),
    "fp8-experts": Target(0, 1, 1.3, floor_of_each=0.9),
    "fp8-fp8": Target(0, 0.92, 1.05),
    "gpt2-decode": Target(4.62, 1.4, 4),
    "gpt2-other": Target(2.44),
    "gpt2-transformers": Target(50.14, follows_the_host=True),
    "cpu-gpt2": Target(1.92, 1, 1, follows_the_host=True),
    "llama-1b": Target(0, 0.65, 0.87),
    "llama-8b": Target(0, 0.8, 0.95),
    "llama-8b-nvfp4": Target(0, 0.6, 0.85),
    "llama-8b-fp8": Target(0),
    "gpt-oss-20b": Target(0, 0.5, 0.8),
    "qwen3-30b-nvfp4": Target(0, 0.3, 0.5),
    "prompts": Target(0, 1.1, 1.4),
    "cpu-decode-bf16": Target(0, 1.4, 1.9, follows_the_host=True),
    "cpu-decode-4bit": Target(0, 2, 4, follows_the_host=True),
    "four-models": Target(1.66, 2, alternative="four-models-traffic"),
    "four-models-traffic": Target(0.74, 0.6, alternative="four-models"),
    "isolation": Target(0.70, 0.667, follows_the_host=True),
    "matmul-sweep": Target(1.16, 1.15, 1.3, floor_of_each=0.8),
    "fp32-sweep": Target(0.99, 1, 1.15, floor_of_each=0.8),
    "tf32-sweep": Target(1.01, 1, 1.15, floor_of_each=0.8),
    "qr-sweep": Target(35.25, 1, floor_of_each=1),
    "torch-train": Target(1.05, 1, 1.05),
    "torch-host": Target(0.90, most_added_us=3),
    "enable-pca": Target(0, 25, 80),
    "enable-soap": Target(0, 3.5, 6),
    "enable-shampoo": Target(0, 1.4, 4),
    "enable-gp": Target(0, 1.15, 1.8),
    "enable-declined": Target(0, most_added_us=5, follows_the_host=True),
}


def meets_floor(case: Row, target: Target) -> bool:
    """Where memory is compared, ours must take less."""
    if case["ours_bytes"] and case["peer_bytes"] and case["ours_bytes"] >= case["peer_bytes"]:
        return False
    if case["ratio"] is None:
        return True
    if target.most_added_us is not None:
        return bool(case["ours_us"] - case["peer_us"] <= target.most_added_us)
    return bool(case["ratio"] >= target.floor_of_case.get(case["label"], target.floor_of_each))


def own_verdict(row: Row, target: Target) -> str | None:
    if any(case["failure"] for case in row["cases"]):
        return "failed"
    if row["score"] is None:
        return None
    if row["score"] < target.floor or not all(meets_floor(case, target) for case in row["cases"]):
        return "below floor"
    if target.goal and row["score"] >= target.goal:
        return "meets goal"
    return "meets floor" if target.floor or target.most_added_us else None


def verdicts(rows: Mapping[str, Row], targets: Mapping[str, Target]) -> dict[str, str | None]:
    own = {name: own_verdict(row, targets.get(name, Target(0))) for name, row in rows.items()}
    met = {name for name, verdict in own.items() if verdict in ("meets floor", "meets goal")}
    return {
        name: "meets the other floor"
        if verdict == "below floor" and name in targets and targets[name].alternative in met
        else verdict
        for name, verdict in own.items()
    }


NUMBER = float | int | None
CASE = {"label": str, "failure": str | None}
CASE |= dict.fromkeys(("ratio", "ours_us", "peer_us", "ours_bytes", "peer_bytes"), NUMBER)
RUN = {
    "versions": {"tilewright": str},
    "device": {"name": str},
    "rows": [{"name": str, "score": NUMBER, "cases": [CASE]}],
}


def check(value: Any, form: Any, name: str = "run") -> None:
    """`form` is a type, a list of one form, or a dict of forms."""
    kind = type(form) if isinstance(form, dict | list) else form
    if not isinstance(value, kind) or (isinstance(value, int) and abs(value) > sys.maxsize):
        raise ValueError(f"{name} is {value!r:.60}")
    if isinstance(form, list):
        for index, item in enumerate(value):
            check(item, form[0], f"{name}[{index}]")
    elif isinstance(form, dict):
        for key in form:
            if key not in value:
                raise ValueError(f"{name} has no {key}")
            check(value[key], form[key], f"{name}.{key}")


def read_rows(paths: Iterable[Path]) -> dict[str, Row]:
    """A later file's row replaces an earlier one's."""
    rows: dict[str, Row] = {}
    for path in paths:
        try:
            run = json.loads(path.read_bytes())
            check(run, {"format_version": int})
            if run["format_version"] not in (1, 2):
                raise ValueError(f"format_version is {run['format_version']}; expected 1 or 2")
            check(run, RUN)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not the JSON of `tilewright bench`: {error}") from None
        rows |= {row["name"]: row for row in run["rows"]}
        print(f"{path}: {run['versions']['tilewright']} on {run['device']['name']}")
    return rows


def report(rows: Mapping[str, Row], earlier: Mapping[str, float | None]) -> int:
    print(f"{'row':<20}{'score':>9}{'before':>9}{'change':>9}{'floor':>7}{'goal':>7}")
    faults: dict[str, list[str]] = {"failed": [], "below floor": [], "lost over 3%": []}
    for name, verdict in verdicts(rows, TARGETS).items():
        target, score, before = TARGETS.get(name, Target(0)), rows[name]["score"], earlier.get(name)
        change = score / before - 1 if score and before else None
        notes = [verdict or ("not compared" if score is None else "")]
        if change is not None and change < -ALLOWED_LOSS:
            notes.append(
                "lower, but follows the host" if target.follows_the_host else "lost over 3%"
            )
        for note in faults.keys() & notes:
            faults[note].append(name)
        cells = [
            f"{format(value, form) if value else '-':>{width}}"
            for value, form, width in [
                *((score, ".3f", 9), (before, ".3f", 9), (change, "+.1%", 9)),
                *((target.floor, "g", 7), (target.goal, "g", 7)),
            ]
        ]
        print(f"{name:<20}{''.join(cells)}  {', '.join(filter(None, notes))}".rstrip())
    for fault, names in {**faults, "not run": [n for n in TARGETS if n not in rows]}.items():
        if names:
            print(f"{fault}: {' '.join(names)}")
    return int(any(faults.values()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+", type=Path, help="one run, perhaps in several parts")
    parser.add_argument(
        "--baseline", nargs="+", type=Path, help="a run to compare with (default: 0.1.0 on an H200)"
    )
    arguments = parser.parse_args()
    try:
        rows, baseline = read_rows(arguments.runs), read_rows(arguments.baseline or [])
    except (OSError, ValueError) as error:
        parser.exit(2, f"{error}\n")
    if arguments.baseline:
        return report(rows, {name: row["score"] for name, row in baseline.items()})
    return report(rows, {name: target.released for name, target in TARGETS.items()})


if __name__ == "__main__":
    sys.exit(main())
