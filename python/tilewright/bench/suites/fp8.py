"""FP8 tokens times FP8 weights, beside `torch._scaled_mm`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import tilewright as tw
from tilewright._catalogue import CASES
from tilewright.bench.libraries import Library, torch_module
from tilewright.bench.spec import Call, Row, Suite, Workload, sample_of

DTYPE = "bfloat16"
SHAPES = [(128, 14336, 4096), (4096, 4096, 4096), (4096, 14336, 4096), (8192, 8192, 8192)]


def peer_call(x: Any, weight: Any, by_block: bool) -> Call:
    """On the same codes and scales, in the layouts that it asks for."""
    torch = torch_module()
    a, b = (q.packed.view(torch.float8_e4m3fn) for q in (x, weight))
    scales = x.scales.T.contiguous().T if by_block else x.scales
    return partial(torch._scaled_mm, a, b.T, scales, weight.scales.T, out_dtype=torch.bfloat16)


@dataclass(frozen=True)
class Fp8Product:
    shape: tuple[int, int, int]
    by_block: bool

    @property
    def label(self) -> str:
        return f"by {'block' if self.by_block else 'row'} {'x'.join(map(str, self.shape))}"

    def prepare(self, library: Library) -> Workload:
        m, n, k = self.shape
        blocks = ((1, 128), (128, 128)) if self.by_block else (None, None)
        x = tw.quantize(library.random((m, k), DTYPE), "fp8", block=blocks[0])
        weight = tw.quantize(library.random((n, k), DTYPE, k**-0.5), "fp8", block=blocks[1])
        rows, cols = sample_of(m), sample_of(n)
        left, right = (
            library.to_float64(q.dequantize("float64")[part])
            for q, part in ((x, rows), (weight, cols))
        )
        has_peer = library.name == "torch" and tw.get_device_capabilities().sm_version == 90
        return Workload(
            partial(tw.linear, x, weight),
            (rows, cols),
            left @ right.T,
            CASES["linear"].tolerance(DTYPE),
            bytes_moved=(m + n) * k + 2 * m * n,
            flops=2 * m * n * k,
            peers={"torch": peer_call(x, weight, self.by_block)} if has_peer else {},
        )


CASES_OF_ROW = [Fp8Product(shape, by_block) for by_block in (False, True) for shape in SHAPES]
SUITE = Suite("fp8", [Row("fp8-fp8", "FP8 x FP8", "torch._scaled_mm", CASES_OF_ROW)])
