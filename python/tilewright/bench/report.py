"""Results as JSON, with what is needed to compare two runs."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import json
import platform
import subprocess
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import tilewright as tw
from tilewright.bench.measure import RowResult

FORMAT_VERSION = 2


def driver_version() -> str | None:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.stdout.partition("\n")[0].strip()


def installed_version(*distributions: str) -> str | None:
    for name in distributions:
        for found in importlib.metadata.distributions(name=name):
            return found.version
    return None


def describe_run(device: str, rounds: int) -> dict[str, Any]:
    caps = tw.get_device_capabilities(device)
    fields = ("name", "sm_version", "sm_count", "total_memory", "l2_cache_size", "tier")
    return {
        "format_version": FORMAT_VERSION,
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "rounds": rounds,
        "device": {name: getattr(caps, name) for name in fields},
        "versions": {
            "tilewright": tw.__version__,
            "python": platform.python_version(),
            "numpy": installed_version("numpy"),
            "torch": installed_version("torch"),
            "cublas": installed_version("nvidia-cublas", "nvidia-cublas-cu12"),
            "driver": driver_version() if device == "cuda" else None,
        },
    }


def describe_row(result: RowResult) -> dict[str, Any]:
    declared = ("name", "title", "device", "peer", "metric")
    return {
        "suite": result.suite,
        **{name: getattr(result.row, name) for name in declared},
        "ratio": result.mean("ratio"),
        "score": result.score,
        "cases": [dataclasses.asdict(measurement) for measurement in result.measurements],
    }


def write_json(path: Path, run: dict[str, Any], results: Sequence[RowResult]) -> None:
    report = {**run, "rows": [describe_row(result) for result in results]}
    path.write_text(json.dumps(report, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """What `write_json` wrote, in this release or an earlier one."""
    try:
        report = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    version = report.get("format_version") if isinstance(report, dict) else None
    if version not in range(1, FORMAT_VERSION + 1) or not {"device", "rows"} <= set(report):
        raise ValueError(f"{path} is not a run of `bench --json` in format 1 to {FORMAT_VERSION}")
    drawn = {"suite", "name", "title", "peer", "metric", "ratio", "cases"}
    rows = report["rows"]
    if not isinstance(rows, list) or not all(isinstance(r, dict) and drawn <= set(r) for r in rows):
        raise ValueError(f"{path} has a row that lacks one of {', '.join(sorted(drawn))}")
    return dict(report)
