"""`tilewright run`: a Python program, with `enable()` called for each framework that it imports."""

from __future__ import annotations

import importlib
import os
import runpy
import sys
from collections.abc import Sequence

from tilewright._imports import after_import


def _enable_after_import(framework: str, cpu: bool) -> None:
    """Not sooner: a program may first put settings for it in the environment."""
    ours = f"tilewright.{framework}"
    after_import(ours, lambda module: module.enable(cpu=cpu))
    after_import(framework, lambda _: importlib.import_module(ours))


def run_program(command: Sequence[str], *, is_module: bool, cpu: bool) -> None:
    """As `python COMMAND` does, or `python -m COMMAND`."""
    for framework in ("torch", "jax"):
        _enable_after_import(framework, cpu)

    sys.argv[:] = command
    folder = os.getcwd() if is_module else os.path.dirname(os.path.realpath(command[0]))
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = folder
    if is_module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(os.path.abspath(command[0]), run_name="__main__")
