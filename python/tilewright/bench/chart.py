"""Results, in the form that their JSON has, as a chart. Importing this needs matplotlib."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, FormatStrFormatter, LogLocator, NullLocator

from tilewright.bench.table import figure

AHEAD, BEHIND, INK, GREY = "#2f7ebc", "#c96a12", "#222222", "#666666"


def write_chart(path: Path, device_name: str, rows: Sequence[dict[str, Any]]) -> None:
    """Each row's ratio to its peer; or each case's time, if no peer was there to compare with."""
    compared = [row for row in rows if row["metric"] == "ratio"]
    without_peer = any(
        case["ours_us"] and not case["peer_us"] for row in rows for case in row["cases"]
    )
    chart = Figure(layout="constrained")
    axes = chart.subplots()
    has_ratios = any(row["ratio"] for row in compared) and not without_peer
    lines = _draw_ratios(axes, compared) if has_ratios else _draw_times(axes, rows)
    axes.set_yticks([])
    axes.set_ylim(max(lines, 1) - 0.4, -0.6)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.grid(axis="x", color="#e4e4e4")
    axes.set_axisbelow(True)
    chart.suptitle(f"Tilewright on {device_name}", fontweight="bold", parse_math=False)
    chart.set_size_inches(9, 1.3 + 0.44 * lines)
    chart.savefig(path, dpi=150)


def _draw_ratios(axes: Axes, rows: Sequence[dict[str, Any]]) -> int:
    for y, row in enumerate(rows):
        _label(axes, y, row["title"], f"beside {row['peer']}")
        if not (ratio := row["ratio"]):
            _write(axes, 1.02, y, "failed", color=GREY)
            continue
        colour = AHEAD if round(ratio, 2) >= 1 else BEHIND
        axes.barh(y, ratio - 1, 0.6, left=1, color=colour, alpha=0.8)
        shapes = [case["ratio"] for case in row["cases"]]
        axes.plot(shapes, [y] * len(shapes), ".", color=INK, markersize=4)
        _write(
            axes, 1.02, y, f"{ratio:.0f}x" if ratio >= 100 else f"{figure(ratio)}x", color=colour
        )
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set_xscale("log")
    axes.use_sticky_edges = False
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 4 * low else AutoLocator())
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.set_xlabel(
        "The peer's time over ours: above 1, ours is faster.\n"
        "A dot is one shape, and a bar their geometric mean."
    )
    return len(rows)


def _draw_times(axes: Axes, rows: Sequence[dict[str, Any]]) -> int:
    timed = [(row, case) for row in rows for case in row["cases"] if case["ours_us"]]
    for y, (row, case) in enumerate(timed):
        axes.plot(case["ours_us"], y, "o", color=AHEAD)
        _label(axes, y, case["label"], row["name"])
        _write(axes, 1.02, y, figure(case["ours_us"]))
    axes.set_xscale("log")
    axes.set_xlabel("microseconds")
    return len(timed)


def _label(axes: Axes, y: int, title: str, note: str) -> None:
    _write(axes, -0.02, y - 0.17, title, ha="right", weight="normal")
    _write(axes, -0.02, y + 0.22, note, ha="right", weight="normal", color=GREY, size=8.5)


def _write(axes: Axes, x: float, y: float, text: str, **style: Any) -> None:
    """x is a fraction of the axes' width, so that the margins are below 0 and above 1."""
    style = {"weight": "bold", "color": INK, **style}
    axes.text(
        x, y, text, transform=axes.get_yaxis_transform(), va="center", parse_math=False, **style
    )
