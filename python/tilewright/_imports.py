"""Optional frameworks, which are slow to import: checking one, and waiting for its import."""

from __future__ import annotations

import importlib.util
import re
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Watcher:
    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self._name, self._action = name, action
        self._is_searching = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            self._action(module)

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def require_framework(name: str, title: str, oldest: str) -> None:
    """For `tilewright.NAME`, whose own imports would fail with no hint of the cause."""
    advice = f"pip install 'tilewright[{name}]'"
    if importlib.util.find_spec(name) is None:
        raise ModuleNotFoundError(f"tilewright.{name} needs {title}: {advice}", name=name)
    found = str(importlib.import_module(name).__version__)
    if [*map(int, re.findall(r"\d+", found))] < [*map(int, oldest.split("."))]:
        raise ImportError(f"tilewright.{name} needs {title} {oldest}, not {found}: {advice}")


def after_import(name: str, action: Callable[[ModuleType], object]) -> None:
    """Calls `action(module)` when that module has been imported, or now if it already is."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, action))
