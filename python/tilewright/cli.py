"""The `tilewright` command. The command line is public; this module is not."""

from __future__ import annotations

import argparse
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, get_args

from rich.console import Console
from rich.table import Table

import tilewright as tw
from tilewright import _core, _run_command, _serve_command
from tilewright._checkpoint_layout import Layout
from tilewright._formats import FORMATS
from tilewright._selftest import missing_tier, run_selftest
from tilewright.bench.commands import plot_saved_runs, run_bench, run_demo, select_rows
from tilewright.bench.suites import SUITES
from tilewright.llm._chat_command import USUAL_REPLY_TOKENS, run_chat
from tilewright.llm._commands import run_quantize
from tilewright.llm._generate_command import USUAL_NEW_TOKENS, run_generate
from tilewright.llm._quantize_dialects import DIALECTS

__all__ = ["main"]

_CHART_SUFFIXES = (".png", ".svg", ".pdf")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # a new option could break an abbreviation

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")  # one line, without the usage


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"got {text!r}; expected a positive whole number")
    return int(text)


def _writable_file(text: str) -> Path:
    path = Path(text)
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is a folder; expected a file name")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder {str(path.parent)!r} does not exist")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"no permission to write {text!r}")
    return path


def _chart_file(text: str) -> Path:
    path = _writable_file(text)
    if path.suffix.lower() not in _CHART_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text!r} must end in {', '.join(_CHART_SUFFIXES)}")
    if not importlib.util.find_spec("matplotlib"):
        raise argparse.ArgumentTypeError("a chart needs matplotlib: pip install matplotlib")
    return path


def _add_model_options(parser: argparse.ArgumentParser, usual_tokens: int, default: str) -> None:
    add = parser.add_argument
    add("--model", required=True, metavar="NAME", help="a folder, or a name on the hub")
    add(
        "-n",
        "--max-new-tokens",
        type=_positive,
        metavar="N",
        help=f"default: {usual_tokens}, if they fit",
    )
    add("--temperature", type=float, metavar="T", help=f"0 is greedy (default: {default})")
    add("--top-k", type=_positive, metavar="K", help="sample from the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="sample from the likeliest that add up to P")
    add("--min-p", type=float, metavar="P", help="sample from those with P of the likeliest's odds")
    add("--repetition-penalty", type=float, metavar="R", help="above 1, weakens repeated tokens")
    add("--seed", type=int, metavar="N", help="makes sampling repeatable")
    add("--dtype", choices=("float32", "float16", "bfloat16"), help="of the model's arithmetic")
    add("--quantize", choices=FORMATS, help="rounds the weights while they load")
    add("--layout", choices=get_args(Layout), help="of NVFP4 weights, if their file does not say")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tilewright", description="Tensor-core kernels for every shape.")
    parser.add_argument("--version", action="version", version=f"tilewright {tw.__version__}")
    commands = parser.add_subparsers(
        dest="command",
        required=True,
        metavar="{info,demo,selftest,bench,run,generate,chat,serve,quantize}",
    )

    info = commands.add_parser("info", help="show the devices, their tiers and their kernels")
    info.add_argument(
        "--cmake-dir", action="store_true", help="print only the folder for CMake's tilewright_DIR"
    )

    demo = commands.add_parser("demo", help="run real ops, check them, and print their speed")

    selftest = commands.add_parser("selftest", help="check every op on every tier against float64")
    selftest.add_argument("--verbose", action="store_true", help="list the checks that pass too")

    bench = commands.add_parser(
        "bench",
        help="time ops beside cuBLAS, PyTorch or NumPy",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="suites and their rows:\n"
        + "\n".join(f"  {s.name}: {' '.join(row.name for row in s.rows)}" for s in SUITES),
    )
    bench.add_argument("names", nargs="*", metavar="suite", help="suites or rows (default: all)")
    bench.add_argument("--json", type=_writable_file, metavar="FILE", help="write every figure")
    bench.add_argument("--plot", type=_chart_file, metavar="FILE", help="draw a chart")
    bench.add_argument(
        "--from",
        dest="saved",
        action="append",
        type=Path,
        metavar="FILE",
        help="time nothing, and plot what --json saved; may be repeated",
    )
    bench.add_argument(
        "--rounds", type=_positive, default=6, metavar="N", help="turns for each side (default: 6)"
    )
    for timed in (selftest, bench):
        timed.add_argument(
            "--timeout",
            type=_positive,
            default=60,
            metavar="S",
            help="seconds a case (default: 60)",
        )

    commands.add_parser("run", help=_run_command.SUMMARY)  # it has a parser of its own

    generate = commands.add_parser("generate", help="continue a text with a language model")
    generate.add_argument(
        "prompt", nargs="?", metavar="PROMPT", help="the text to continue (default: standard input)"
    )
    _add_model_options(generate, USUAL_NEW_TOKENS, "0; 1 with --top-k, --top-p or --min-p")
    chat = commands.add_parser("chat", help="talk with a language model")
    chat.add_argument("--system", metavar="TEXT", help="instructions that open the conversation")
    _add_model_options(chat, USUAL_REPLY_TOKENS, "the model's own")

    serve = commands.add_parser("serve", help="serve language models to OpenAI's clients")
    _serve_command.add_arguments(serve)

    quantize = commands.add_parser("quantize", help="quantize a checkpoint's linear weights")
    quantize.add_argument("source", metavar="IN", help="a folder, a file or a name on the hub")
    quantize.add_argument("target", metavar="OUT", help="a new folder or .safetensors file")
    quantize.add_argument("--format", choices=FORMATS, default="nvfp4", help="default: nvfp4")
    quantize.add_argument(
        "--dialect", choices=DIALECTS, help="default: modelopt for nvfp4, else compressed-tensors"
    )
    quantize.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="PATTERN",
        help="layers to leave dense, such as down_proj or 'layers.0.*'; may be repeated",
    )

    for command in (demo, selftest, bench, generate, chat, serve):
        command.add_argument(
            "--device", choices=("cuda", "cpu"), help="default: the GPU if there is one"
        )
    return parser


def _describe_gpu(table: Table, caps: tw.DeviceCapabilities) -> None:
    table.add_row("", f"compute capability {caps.sm_version / 10:.1f}, {caps.sm_count} SMs")
    table.add_row(
        "",
        f"{caps.total_memory / 2**30:.0f} GiB of memory, {caps.l2_cache_size / 2**20:.0f} MiB of "
        f"L2, {caps.shared_mem_per_block / 2**10:.0f} KiB of shared memory a block",
    )
    if advice := missing_tier(caps):
        table.add_row("", advice)
    for dtype, precision in [
        ("bfloat16", None),
        ("float16", None),
        *(("float32", name) for name in ("fp32", "tf32x3", "tf32")),
        ("float64", None),
    ]:
        kernel = caps.plan_matmul(dtype, 4096, 4096, 4096, precision=precision).kernel
        table.add_row("", f"matmul, {precision or dtype}: {kernel.name} ({kernel.type.name})")


def _info(console: Console) -> int:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_row("tilewright", tw.__version__)
    if not tw.is_cuda_available():
        table.add_row("cuda", f"unavailable: {tw.cuda_unavailable_reason()}")
    for device in [*(f"cuda:{index}" for index in range(tw.cuda_device_count())), "cpu"]:
        try:
            caps = tw.get_device_capabilities(device)
        except tw.CudaError as error:  # an old GPU beside a usable one
            table.add_row(device, str(error))
            continue
        table.add_row(device, caps.name)
        table.add_row("", f"tiers: {', '.join(tw.available_tiers(device))}")
        if device != "cpu":
            _describe_gpu(table, caps)
    console.print(table)
    return 0


def _working_device(name: str | None) -> str:
    """Runs one tiny product, so that a missing GPU or a bad switch is reported once, and early."""
    device = name or ("cuda" if tw.is_cuda_available() else "cpu")
    one = tw.ones((1, 1), dtype="float32", device=device)
    tw.matmul(one, one)
    return device


def _run_model(arguments: argparse.Namespace, device: str) -> int:
    def given(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(arguments, name)) is not None}

    loading = given("dtype", "quantize", "layout") | {"device": device}
    sampling = given("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed")
    name, count = arguments.model, arguments.max_new_tokens
    if arguments.command == "chat":
        return run_chat(name, arguments.system, count, loading, sampling)
    return run_generate(name, arguments.prompt, count, loading, sampling)


def _run(arguments: argparse.Namespace) -> int:
    console = Console(highlight=False, markup=False)
    if arguments.command == "info" and arguments.cmake_dir:
        print(Path(_core.__file__).with_name("cmake"))  # editable installs keep this file elsewhere
        return 0
    if arguments.command == "info":
        return _info(console)
    if arguments.command == "quantize":
        options = {name: getattr(arguments, name) for name in ("format", "dialect", "exclude")}
        return run_quantize(console, arguments.source, arguments.target, **options)
    if arguments.command == "bench" and arguments.saved:
        if arguments.json or not arguments.plot:
            raise ValueError("--from only draws a chart, so it needs --plot and takes no --json")
        return plot_saved_runs(arguments.saved, arguments.names, arguments.plot)
    device = _working_device(arguments.device)
    if arguments.command in ("generate", "chat"):
        return _run_model(arguments, device)
    if arguments.command == "serve":
        return _serve_command.run_serve(arguments, device)
    if arguments.command == "demo":
        return run_demo(console, device)
    if arguments.command == "selftest":
        return run_selftest(device, arguments.timeout, arguments.verbose)
    return run_bench(
        console,
        device,
        select_rows(arguments.names, device),
        rounds=arguments.rounds,
        timeout=arguments.timeout,
        json_path=arguments.json,
        chart_path=arguments.plot,
    )


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, 1 if a case failed, 2 for a mistake, 130 if interrupted."""
    argv = sys.argv[1:] if argv is None else list(argv)
    if argv[:1] == ["run"]:
        return _run_command.run_program(argv[1:])
    arguments = _parser().parse_args(argv)
    try:
        return _run(arguments)
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, TypeError, OSError, ImportError, MemoryError, RuntimeError) as error:
        print(f"tilewright {arguments.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
