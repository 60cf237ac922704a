"""Memory-bound ops, beside a copy of the same bytes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tilewright._catalogue import CASES
from tilewright._catalogue.case import SHORT_NAME
from tilewright._catalogue.draw import Draw
from tilewright.bench.libraries import Library
from tilewright.bench.spec import ITEM_BYTES, Row, Suite, Workload, sample_of


@dataclass(frozen=True)
class MemoryBound:
    name: str  # of a case on one matrix, and perhaps some vectors
    size: int
    dtype: str

    @property
    def label(self) -> str:
        return f"{self.name} {SHORT_NAME[self.dtype]} {self.size}x{self.size}"

    def prepare(self, library: Library) -> Workload:
        case, draw = CASES[self.name], Draw(self.dtype, library.random)
        x, *vectors = case.operands(draw, self.size, self.size, 0)
        copy = draw.dense(self.size, self.size)
        rows = sample_of(self.size)
        sampled = x[:, rows] if self.name == "transpose" else x[rows]
        return Workload(
            partial(case.op, x, *vectors),
            (rows,),
            case.formula(*map(library.to_float64, (sampled, *vectors))),
            case.tolerance(self.dtype),
            bytes_moved=2 * self.size**2 * ITEM_BYTES[self.dtype],
            peers={"torch": lambda: copy.copy_(x), "numpy": lambda: np.copyto(copy, x)},
        )


OPS = ("transpose", "bias_add", "layernorm", "softmax")
GPU_CASES = [MemoryBound(op, 8192, "float16") for op in OPS]
CPU_CASES = [MemoryBound(op, 2048, "float32") for op in OPS]

ROWS = [
    Row("memory", "memory-bound ops", "a device copy", GPU_CASES),
    Row("cpu-memory", "CPU, memory-bound ops", "a NumPy copy", CPU_CASES, device="cpu"),
]

RMSNORM = Row("rmsnorm", "rmsnorm", "a device copy", [MemoryBound("rmsnorm", 8192, "bfloat16")])

SUITE = Suite(
    "pointwise", [*ROWS, RMSNORM], [replace(row, title="memory-bound ops") for row in ROWS]
)
