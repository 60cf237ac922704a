"""`tilewright quantize`, once its arguments are parsed."""

from __future__ import annotations

from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from tilewright.llm._quantize import Conversion


def run_quantize(console: Console, source: str, target: str, **options: Any) -> int:
    conversion = Conversion(source, target, **options)
    sizes = {name: conversion.tensors.tensor_info(name).nbytes for name in conversion.tensors}
    columns = BarColumn(), DownloadColumn(), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=sum(sizes.values()))
        written = conversion.write(
            lambda name: bar.update(task, advance=sizes[name], description=name)
        )
    for note in conversion.notes:
        console.print(note, markup=False, emoji=False, highlight=False, soft_wrap=True)
    console.print(
        f"{conversion.target}: {len(conversion.layers)} layers in "
        f"{conversion.encoding.format.upper()}, "
        f"{len(conversion.dense_layers)} left dense; {decimal(written)} from "
        f"{decimal(sum(sizes.values()))}",
        soft_wrap=True,
    )
    return 0
