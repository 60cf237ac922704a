"""`tilewright bench` and `tilewright demo`, once their arguments are parsed."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

import tilewright as tw
from tilewright.bench import report, table
from tilewright.bench.libraries import (
    Library,
    TilewrightLibrary,
    has_torch_with_cuda,
    library_with_peers,
)
from tilewright.bench.measure import Measurement, RowResult, measure
from tilewright.bench.spec import Benchmark, Row
from tilewright.bench.suites import SUITES
from tilewright.bench.worker import Job, Worker

DEMO_ROUNDS = {"cuda": 2, "cpu": 1}


def select_rows(names: Sequence[str], device: str) -> list[tuple[str, Row]]:
    """The rows of those suites that suit `device`, and the rows that are named themselves."""
    declared = [(suite.name, row) for suite in SUITES for row in suite.rows]
    known = [suite.name for suite in SUITES] + [row.name for _, row in declared]
    for name in names:
        if name not in known:
            raise ValueError(f"no suite or row is named {name!r}; expected {', '.join(known)}")

    selected = []
    for suite, row in declared:
        runs = row.device in ("cpu", device) and row.tier in (None, *tw.available_tiers(device))
        if row.name in names and not runs:
            needs = f"a GPU with tier {row.tier}" if row.tier else "a GPU"
            raise ValueError(f"the row {row.name!r} needs {needs}, and the device is {device}")
        suits = runs and (row.device == device or row.in_gpu_runs)
        if row.name in names or (suits and (not names or suite in names)):
            if row.needs_package and not importlib.util.find_spec(row.needs_package):
                if row.name in names:
                    raise ValueError(
                        f"the row {row.name!r} needs `pip install {row.needs_package}`"
                    )
            elif not row.needs_torch or has_torch_with_cuda():
                selected.append((suite, row))
            elif names:
                raise ValueError(f"the row {row.name!r} needs PyTorch with CUDA")
    if idle := set(names) - {name for suite, row in selected for name in (suite, row.name)}:
        raise ValueError(f"the suite {min(idle)!r} needs a GPU, and the device is {device}")
    return selected


_library_on = functools.cache(library_with_peers)


def _load_library(device: str) -> None:
    _library_on(device)


def _measure(case: Benchmark, device: str, rounds: int, host_time: bool) -> Measurement:
    return measure(case, _library_on(device), rounds, host_time)


def job_for(row: Row, case: Benchmark, rounds: int) -> Job:
    run = functools.partial(_measure, case, row.device, rounds, row.host_time)
    return Job(case.label, run, row.device, row.tier, functools.partial(_load_library, row.device))


def _progress(console: Console) -> Progress:
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def _heading(console: Console, device: str) -> None:
    caps = tw.get_device_capabilities(device)
    console.print(f"Tilewright {tw.__version__} on {caps.name} (tier {caps.tier})", style="bold")


def run_bench(
    console: Console,
    device: str,
    rows: Sequence[tuple[str, Row]],
    *,
    rounds: int,
    timeout: float,
    json_path: Path | None = None,
    chart_path: Path | None = None,
) -> int:
    run = report.describe_run(device, rounds)
    _heading(console, device)
    console.print(table.BENCH_HEADER, soft_wrap=True)
    results: list[RowResult] = []
    with contextlib.closing(Worker(timeout)) as worker, _progress(console) as progress:
        task = progress.add_task("", total=sum(len(row.cases) for _, row in rows))
        for suite, row in rows:
            results.append(result := RowResult(suite, row, []))
            for case in row.cases:
                progress.update(task, description=case.label)
                result.measurements.append(worker.run(job_for(row, case, rounds)))
                progress.advance(task)
            for line in table.bench_lines(result):
                console.print(line, soft_wrap=True)
            if json_path:  # after every row, so that an interrupted run keeps what it has
                report.write_json(json_path, run, results)

    cases = [case for result in results for case in result.measurements]
    if any(case.ours_us and not (case.peer_us or case.peer_note) for case in cases):
        console.print(
            "Some GPU peers were not timed: they need PyTorch with CUDA, and qr-small JAX."
        )
    if chart_path:
        from tilewright.bench.chart import write_chart  # matplotlib is optional

        write_chart(chart_path, run["device"]["name"], [*map(report.describe_row, results)])
    return int(any(case.failure for case in cases))


def plot_saved_runs(paths: Sequence[Path], names: Sequence[str], chart_path: Path) -> int:
    """Draws the named suites and rows in that order, or all. A later run's row wins."""
    from tilewright.bench.chart import write_chart  # matplotlib is optional

    runs = [report.read_json(path) for path in paths]
    saved = {row["name"]: (run["device"]["name"], row) for run in runs for row in run["rows"]}
    chosen: dict[str, tuple[str, dict[str, Any]]] = {}
    for name in names or saved:
        found = {key: pair for key, pair in saved.items() if name in (key, pair[1]["suite"])}
        if not found:
            raise ValueError(
                f"no saved suite or row is named {name!r}; expected {', '.join(saved)}"
            )
        chosen |= found
    devices = dict.fromkeys(device for device, _ in chosen.values())
    write_chart(chart_path, " and ".join(devices), [row for _, row in chosen.values()])
    return 0


def _demonstrate(case: Benchmark, library: Library) -> Measurement:
    rounds = DEMO_ROUNDS[library.device]
    result = measure(case, library, rounds)
    if library.name == "torch" and result.failure and not result.failure.startswith("wrong"):
        # Not every PyTorch has every peer on every GPU.
        return measure(case, TilewrightLibrary(library.device), rounds)
    return result


def run_demo(console: Console, device: str) -> int:
    _heading(console, device)
    if not tw.is_cuda_available():
        console.print(f"No GPU: {tw.cuda_unavailable_reason()}", soft_wrap=True)
    console.print(table.DEMO_HEADER, soft_wrap=True)
    library = library_with_peers(device)
    has_peers = not isinstance(library, TilewrightLibrary)
    results = []
    for row in (row for suite in SUITES for row in suite.demo if row.device == device):
        console.print(row.title + f", beside {row.peer}" * has_peers, style="bold")
        for case in row.cases:
            results.append(_demonstrate(case, library))
            console.print(table.demo_line(results[-1]), soft_wrap=True)
    console.print(
        "A ratio is the peer's time over ours."
        if has_peers
        else "The peers need PyTorch with CUDA."
    )
    right = sum(result.failure is None for result in results)
    console.print(
        f"{right} of {len(results)} results match float64 (relative error, on a grid of samples).",
        style="green" if right == len(results) else "bold red",
    )
    return int(right < len(results))
