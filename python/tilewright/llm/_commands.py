"""`tilewright generate` and `tilewright quantize`, once their arguments are parsed."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

import tilewright as tw
from tilewright._checkpoint_layout import Layout
from tilewright.llm._gpt2_config import stop_ids
from tilewright.llm._quantize import Conversion

USUAL_NEW_TOKENS = 50


def run_generate(
    name: str,
    prompt: str,
    max_new_tokens: int | None,
    *,
    dtype: str | None,
    device: str,
    layout: Layout | None,
    **sampling: Any,
) -> int:
    """The text goes to standard output as it comes, and the speed to standard error."""
    tokenizer = tw.llm.Tokenizer(name)
    ids = tokenizer.encode(prompt)
    if not ids:
        raise ValueError("the prompt is empty; expected some text to continue")
    model = tw.llm.GPT2Model.from_pretrained(name, dtype=dtype, device=device, layout=layout)
    if max_new_tokens is None:
        max_new_tokens = max(1, min(USUAL_NEW_TOKENS, model.config.n_positions - len(ids)))
    times = [time.perf_counter()]
    try:
        new_ids = model.stream(ids, max_new_tokens, **sampling)
    except ValueError as error:
        raise ValueError(str(error).removeprefix("stream: ")) from None

    end_marks = {tokenizer.eos_token_id} | {
        each
        for each in stop_ids(model.config)
        if tokenizer.id_to_token(each) and not tokenizer.decode([each], skip_special_tokens=True)
    }

    def printable_ids() -> Iterator[int]:
        for each in new_ids:
            if len(times) == 1:  # not sooner, so that a refused prompt prints nothing
                print(prompt, end="", flush=True)
            times.append(time.perf_counter())
            # A model's vocabulary may be padded beyond its tokenizer's.
            if each not in end_marks and tokenizer.id_to_token(each) is not None:
                yield each

    for piece in tokenizer.decode_stream(printable_ids(), prompt=ids):
        print(piece, end="", flush=True)
    print(flush=True)
    print(_speed(times), "on", tw.get_device_capabilities(device).name, file=sys.stderr)
    return 0


def _speed(times: list[float]) -> str:
    """From the time of the start, and that of each token."""
    start, *tokens = times
    if len(tokens) < 2:
        return f"{len(tokens)} new token{'s' * (len(tokens) != 1)} in {times[-1] - start:.3f} s"
    rate = (len(tokens) - 1) / (tokens[-1] - tokens[0])
    first = tokens[0] - start
    return f"{len(tokens)} new tokens, the first in {first:.3f} s, then {rate:.1f} tokens/s"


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
