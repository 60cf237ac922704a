"""Reading a config.json: each setting is checked, and an error names it and its file."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from tilewright.llm._files import read_json

# The names of transformers, and ours.
ACTIVATIONS = {
    "gelu_new": "gelu_tanh",
    "gelu_accurate": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_python_tanh": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}

_MOST_LAYERS = 4096
_LARGEST = 1e18  # of any number, and of its inverse: float32 holds the square


def nearest(name: str, known: Collection[str]) -> str | None:
    """The name of which this may be a misspelling."""
    return next(iter(difflib.get_close_matches(name.lower(), known, cutoff=0.85)), None)


class Axis(NamedTuple):
    name: str  #: in the config's words, for the error about a tensor of another shape
    size: int

    def times(self, other: Axis) -> Axis:
        return Axis(f"{self.name} * {other.name}", self.size * other.size)


class Config:
    def __init__(self, values: Mapping[str, Any], source: str, prefix: str = "") -> None:
        self.values, self.source, self._prefix = values, source, prefix

    @classmethod
    def from_file(cls, path: Path) -> Config:
        return cls(read_json(path), str(path))

    def with_changes(self, changes: Mapping[str, Any]) -> Config:
        return Config({**self.values, **changes}, self.source, self._prefix)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Config:
        return Config({**defaults, **self.values}, self.source, self._prefix)

    def get(self, name: str) -> Any:
        return self.values.get(name)

    def section(self, name: str) -> Config:
        """The settings in an object. One that is absent or null has none."""
        values = self.get(name) or {}
        self.require(name, isinstance(values, Mapping), "a JSON object")
        return Config(values, self.source, f"{self._prefix}{name}.")

    def spelling(self, *names: str) -> str:
        """Whichever of a setting's names is used, or else the last."""
        first, *others = [name for name in names if self.get(name) is not None] or names[-1:]
        for other in others:
            self.require(other, self.get(other) == self.get(first), f"the same as {first}")
        return first

    def count(
        self, name: str, default: int | None = None, *, least: int = 1, most: float = _LARGEST
    ) -> int:
        value = self._or(name, default)
        is_whole = type(value) is int or (type(value) is float and value.is_integer())
        self.require(name, is_whole and value >= least, f"a whole number, {least} or more")
        self.require(name, value <= most, f"{most} at most")
        return int(value)

    def axis(self, name: str, default: int | None = None) -> Axis:
        return Axis(name, self.count(name, default))

    def layers(self, name: str) -> range:
        return range(self.count(name, least=0, most=_MOST_LAYERS))

    def number(self, name: str, default: float | None = None, *, zero: bool = False) -> float:
        value = self._or(name, default)
        is_finite = (
            isinstance(value, int | float) and not isinstance(value, bool) and value < math.inf
        )
        is_allowed = is_finite and (value > 0 or (zero and value == 0))
        self.require(name, is_allowed, f"a finite number {'>=' if zero else '>'} 0")
        is_usable = value == 0 or 1 / _LARGEST <= value <= _LARGEST
        self.require(name, is_usable, f"{1 / _LARGEST} to {_LARGEST}")
        return float(value)

    def flag(self, name: str, default: bool = False) -> bool:
        value = self._or(name, default)
        self.require(name, value in (True, False), "true or false")
        return bool(value)

    def choice(self, name: str, choices: Collection[str], default: str | None = None) -> str:
        value = self._or(name, default)
        is_known = isinstance(value, str) and value in choices
        self.require(name, is_known, f"one of {', '.join(choices)}")
        return str(value)

    def activation(self, name: str) -> str:
        return ACTIVATIONS[self.choice(name, ACTIVATIONS)]

    def ids(self, name: str) -> tuple[int, ...]:
        value = self._or(name, ())
        ids = tuple(value) if isinstance(value, list | tuple) else (value,)
        self.require(name, all(type(id) is int for id in ids), "an id, a list of ids or None")
        return ids

    def refuse(self, name: str, unless: object = None) -> None:
        """For a setting that we lack. It may be absent, empty, or `unless`."""
        value = self.get(name)
        if (value not in (None, unless)) if unless else value:
            self._fail(name, ", which is not supported")

    def require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            self._fail(name, f"; expected {expected}")

    def _or(self, name: str, default: object) -> Any:
        return default if self.get(name) is None else self.get(name)

    def _fail(self, name: str, reason: str) -> NoReturn:
        found = f"{self.values[name]!r:.200}" if name in self.values else "missing"
        raise ValueError(f"{self.source}: {self._prefix}{name} is {found}{reason}")
