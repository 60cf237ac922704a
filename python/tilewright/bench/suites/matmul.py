"""Plain products, beside cuBLAS (through `torch.mm`) and NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tilewright._catalogue import CASES
from tilewright._catalogue.case import SHORT_NAME
from tilewright._catalogue.draw import Draw
from tilewright.bench.libraries import Library, torch_module
from tilewright.bench.spec import ITEM_BYTES, Call, Row, Suite, Workload
from tilewright.bench.suites.product import Product, Shape


@dataclass(frozen=True)
class Matmul(Product):
    layout: str = "NT"  # of a [m, k] and b [k, n]: N is row-major, T column-major

    @property
    def label(self) -> str:
        return self.size_label + ("" if self.layout == "NT" else f" {self.layout}")

    def draw(self, library: Library) -> Draw:
        """The case draws a, then the transpose of b."""
        column_major = iter([self.layout[0] == "T", self.layout[1] == "N"])

        def random(shape: tuple[int, ...], dtype: str, scale: float) -> Any:
            if next(column_major):
                return library.random(shape[::-1], dtype, scale).T
            return library.random(shape, dtype, scale)

        return Draw(self.dtype, random)

    def sampled(self, x: Any, *others: Any) -> list[Any]:
        rows, columns = self.sample
        return [x[rows], others[0][:, columns]]

    def prepare(self, library: Library) -> Workload:
        case = CASES["matmul"]
        a, b = case.operands(self.draw(library), *self.shape)
        peers: dict[str, Call] = {"numpy": partial(np.matmul, a, b)}
        if library.name == "torch":
            torch = torch_module()
            torch.set_float32_matmul_precision("high" if self.precision == "tf32" else "highest")
            peers["torch"] = partial(torch.mm, a, b)
        return self.workload(case, (a, b), library, peers)


@dataclass(frozen=True)
class BatchedMatmul:
    count: int
    size: int
    dtype: str

    @property
    def label(self) -> str:
        return f"{SHORT_NAME[self.dtype]} {self.count} of {'x'.join(map(str, cube(self.size)))}"

    def prepare(self, library: Library) -> Workload:
        case, shape = CASES["matmul"], (self.count, self.size, self.size)
        a, b = (library.random(shape, self.dtype, scale) for scale in (1, self.size**-0.5))
        sample = slice(None, None, self.count // 16)
        return Workload(
            partial(case.op, a, b),
            (sample,),
            case.formula(library.to_float64(a[sample]), library.to_float64(b[sample])),
            case.tolerance(self.dtype),
            bytes_moved=3 * self.count * self.size**2 * ITEM_BYTES[self.dtype],
            flops=2 * self.count * self.size**3,
            peers={"torch": partial(torch_module().bmm, a, b)} if library.name == "torch" else {},
        )


def cube(size: int) -> Shape:
    return size, size, size


HALF = ("bfloat16", "float16")
CUBES = [cube(2048), cube(4096), cube(8192)]
LARGE = [*CUBES, (4096, 14336, 4096)]
ODD = [(4095, 4097, 4093), (1024, 50257, 768)]
SKINNY = [*((m, 14336, 4096) for m in (1, 16, 128)), (16, 4096, 14336), (256, 256, 65536)]


def bfloat16(shapes: list[Shape]) -> list[Matmul]:
    return [Matmul(shape, "bfloat16") for shape in shapes]


def float32(shapes: list[Shape], precision: str = "fp32") -> list[Matmul]:
    return [Matmul(shape, "float32", precision) for shape in shapes]


ROWS = [
    Row(
        "large",
        "large bf16 and fp16 products",
        "cuBLAS",
        [Matmul(shape, dtype) for dtype in HALF for shape in LARGE],
    ),
    Row(
        "layouts",
        "other operand layouts",
        "cuBLAS",
        [Matmul(cube(4096), dtype, layout=name) for dtype in HALF for name in ("NN", "TN", "TT")],
    ),
    Row("odd", "bf16, odd sizes", "cuBLAS", bfloat16(ODD)),
    Row("skinny", "bf16, skinny", "cuBLAS", bfloat16(SKINNY)),
    Row("tf32", "float32 as tf32", "cuBLAS TF32", float32(CUBES, "tf32")),
    Row("fp32", "float32 by FMA", "cuBLAS FP32", float32(CUBES)),
    Row("tf32x3", "float32 as tf32x3", "cuBLAS FP32", float32(CUBES, "tf32x3")),
    Row(
        "fp64",
        "float64, large and batched",
        "cuBLAS",
        [
            *(Matmul(shape, "float64") for shape in CUBES),
            *(BatchedMatmul(*sizes, "float64") for sizes in ((4096, 32), (1000, 48), (512, 128))),
        ],
    ),
    Row("sm80", "fp16, tier sm80 forced", "cuBLAS", [Matmul(cube(4096), "float16")], tier="sm80"),
    Row(
        "host",
        "host time of one small call",
        "torch.mm",
        [Matmul(cube(64), "float16")],
        host_time=True,
    ),
    Row("cpu", "CPU, float32", "NumPy", float32([cube(2048)]), device="cpu", in_gpu_runs=True),
    Row(
        "cpu-shapes",
        "CPU, other shapes",
        "NumPy",
        [*float32([(1023, 1025, 1021), (16, 4096, 1024)]), Matmul(cube(1024), "float64")],
        device="cpu",
    ),
]

DEMO = [
    Row(
        "demo",
        "products",
        "cuBLAS",
        [
            *bfloat16([cube(4096), ODD[0], (16, 14336, 4096)]),
            *(Matmul(cube(4096), "float32", precision) for precision in ("tf32", "tf32x3", "fp32")),
        ],
    ),
    Row(
        "cpu-demo",
        "products",
        "NumPy",
        [
            *float32([cube(1024), (1023, 1025, 1021)]),
            *bfloat16([cube(1024)]),
            Matmul(cube(1024), "float64"),
        ],
        device="cpu",
    ),
]

SUITE = Suite("matmul", ROWS, DEMO)
