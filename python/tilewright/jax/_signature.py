"""One call of an op, as a primitive sees it: its operands' and results' shapes, axis by axis.

The operands of a primitive all have as many batch axes, of which any may have size 1 to broadcast.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright._axes import Axes, Term

Label = int | str  # a letter of the op's Axes, or the number of a batch axis


class Value(NamedTuple):
    """An operand or a result."""

    shape: tuple[int, ...]
    dtype: Any
    column_major: bool
    labels: tuple[Label | None, ...]  # None for an axis of one element or none, which is not split
    is_addend: bool

    @classmethod
    def of(cls, term: Term, shape: Sequence[int], dtype: Any, column_major: bool) -> Value:
        labels: list[Label] = [*range(len(shape) - len(term.labels)), *term.labels]
        own = (label if size > 1 else None for label, size in zip(labels, shape, strict=True))
        return cls(tuple(shape), dtype, column_major, tuple(own), term.is_addend)


class Signature(NamedTuple):
    operands: list[Value]
    results: list[Value]
    batch_rank: int
    axes: Axes

    def splittable(self) -> dict[Label, int]:
        """The sizes of the axes that may be shared out among devices."""
        return {
            label: size
            for operand in self.operands
            for label, size in zip(operand.labels, operand.shape, strict=True)
            if isinstance(label, int) or (label and label in self.axes.split.labels)
        }

    def summed(self) -> list[Label]:
        """Those of them that leave each device with a part of a sum."""
        return [label for label in self.splittable() if label not in self.results[0].labels]

    def common_batch_rank(self) -> int:
        """How many leading batch axes every operand has, none of them broadcast."""
        for axis in range(self.batch_rank):
            label = self.results[0].labels[axis]
            if any(operand.labels[axis : axis + 1] != (label,) for operand in self.operands):
                return axis
        return self.batch_rank
