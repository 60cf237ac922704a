"""`tilewright run`: a Python program, with `enable()` called for each framework that it imports."""

from __future__ import annotations

import argparse
import builtins
import importlib
import os
import pkgutil
import runpy
import sys
from collections.abc import Sequence
from types import ModuleType

from tilewright._imports import after_import

SUMMARY = "run a PyTorch or JAX program with its linear algebra on our kernels"


def _enable_after_import(framework: str, cpu: bool) -> None:
    """Not sooner: a program may first put settings for it in the environment."""
    ours = f"tilewright.{framework}"
    after_import(ours, lambda module: module.enable(cpu=cpu))

    def import_ours(_: ModuleType) -> None:
        try:
            importlib.import_module(ours)
        except ImportError as error:  # the program's own import must not fail for our sake
            print(f"tilewright run: {framework} keeps its own kernels: {error}", file=sys.stderr)

    after_import(framework, import_ours)


def _execute(program: str, is_module: bool) -> None:
    """As `python PROGRAM` does, or `python -m PROGRAM`.

    runpy's public functions change `sys.argv[0]`, and take `__main__` away when its last line has
    run, although threads and `atexit` may still pickle its classes.
    """
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    own_folder = slice(0 if getattr(sys.flags, "safe_path", False) else 1)
    path = os.path.abspath(program)
    if is_module:
        sys.path[own_folder] = [os.getcwd()][own_folder]
        run_as_main(program)
    elif pkgutil.get_importer(path):  # a folder or an archive
        sys.path[own_folder] = [path]
        run_as_main("__main__", alter_argv=False)
    else:
        sys.path[own_folder] = [os.path.dirname(os.path.realpath(path))][own_folder]
        main.__file__ = path
        with open(path, "rb") as script:
            code = compile(script.read(), path, "exec", dont_inherit=True)
        exec(code, vars(main))


def run_program(argv: Sequence[str]) -> int:
    """Its errors and its exit status are the program's own."""
    usage = "%(prog)s [--cpu] [-m] SCRIPT [ARG ...]"
    parser = argparse.ArgumentParser("tilewright run", usage, SUMMARY, allow_abbrev=False)
    parser.add_argument("--cpu", action="store_true", help="take arrays on the CPU too")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT names a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARG ...]")
    arguments = parser.parse_args(argv)
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        parser.exit(2, f"{parser.prog}: it needs a script\n")
    if not (arguments.is_module or os.path.exists(command[0])):
        parser.exit(2, f"{parser.prog}: the script {command[0]!r} does not exist\n")

    for framework in ("torch", "jax"):
        _enable_after_import(framework, arguments.cpu)
    sys.argv[:] = command
    _execute(command[0], arguments.is_module)
    return 0
