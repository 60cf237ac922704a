"""Tells mkdocstrings what it cannot learn by reading python/. The package must be installed."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import griffe

from tilewright import _core, ops
from tilewright._table import OPS

_EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class PublicApi(griffe.Extension):
    def on_module_members(self, *, mod: griffe.Module, **_: Any) -> None:
        if mod.path == "tilewright":
            stub = Path(_core.__file__).with_name("_core.pyi")
            mod.set_member("_core", griffe.visit("_core", stub, stub.read_text(), parent=mod))
        elif mod.path in ("tilewright.ops", "tilewright.linalg"):
            _export_ops(mod)

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        """Drops what `import *` brought in. The ops have a page of their own."""
        for package in (pkg["ops"], pkg["linalg"]):
            _drop_aliases(package, set(package.members) - set(package.exports))
        _drop_aliases(pkg, ops.__all__)

    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        if func.docstring:  # to Markdown, ">>>" would be a quotation
            func.docstring.value = _EXAMPLE.sub("```pycon\n\\g<0>\n```", func.docstring.value)


def _export_ops(package: griffe.Module) -> None:
    """Such a package computes its `__all__` from the op table. Here the ops come first."""
    own = [op for _, op in sorted(OPS.items()) if op.function.__module__ == package.path]
    homes = {op.name: op.function.__globals__["__name__"] for op in own}
    homes |= {op.result_type.__name__: homes[op.name] for op in own if op.result_type}
    for name, home in homes.items():
        package.set_member(name, griffe.Alias(name, f"{home}.{name}"))
    package.exports = [*homes, *(name for name in package.imports if hasattr(_core, name))]


def _drop_aliases(package: griffe.Module, names: Iterable[str]) -> None:
    for name in names:
        if package.members[name].is_alias:
            package.del_member(name)
