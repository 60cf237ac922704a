"""Cholesky, beside the faster of PyTorch on the whole batch and PyTorch in a loop."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._catalogue import CASES
from tilewright._catalogue.formulas import Float64Array
from tilewright.bench.libraries import Library, torch_module
from tilewright.bench.spec import Row, Suite, Workload, sample_of
from tilewright.bench.suites.qr_peers import torch_seconds

LONGEST_LOOP = 64  # of matrices. Past this, the launches alone take longer than a batched call.


@dataclass(frozen=True)
class Cholesky:
    """Both sides use `cholesky_ex`, so neither waits for the device."""

    batch: int
    n: int

    @property
    def label(self) -> str:
        return f"cholesky {self.batch} of {self.n}x{self.n}"

    def matrices(self, library: Library) -> Any:
        rank = min(self.n, 512)
        x = library.random((self.batch, self.n, rank), "float32", rank**-0.5)
        a = tw.matmul(x, x.mT)
        diagonals = a.reshape(self.batch, -1)[:, :: self.n + 1]
        diagonals[...] = diagonals + 1
        return a

    def peer_seconds(self, library: Library, a: Any) -> float:
        batched = torch_module().linalg.cholesky_ex
        ways = {"batched": batched}
        if 1 < self.batch <= LONGEST_LOOP:
            ways["loop"] = lambda matrices: [batched(matrix) for matrix in matrices]
        return min(torch_seconds(library, (self, way), op, a) for way, op in ways.items())

    def prepare(self, library: Library) -> Workload:
        a, rows = self.matrices(library), sample_of(self.n)
        last = slice(-8, None)

        def product(result: Any) -> Float64Array:
            lower = library.to_float64(result.L[last, rows])
            return np.asarray(lower @ lower.swapaxes(-1, -2))

        return Workload(
            ours=partial(tw.linalg.cholesky_ex, a),
            sample=(last, rows, rows),
            observe=product,
            expected=library.to_float64(a[last, rows, rows]),
            tolerance=CASES["cholesky"].tolerance("float32"),
            bytes_moved=6 * self.batch * self.n**2,  # half is read, and all is written
            flops=self.batch * self.n**3 // 3,
            slow_peer=partial(self.peer_seconds, library, a) if library.name == "torch" else None,
        )


# The cases of GPU MODE's cholesky benchmark, as the batches of each order.
BATCHES = {
    32: [4096],
    64: [1024],
    128: [256],
    256: [64],
    512: [16, 640],
    1024: [4, 60],
    2048: [2, 8],
    4096: [1, 2],
    8192: [1],
    16384: [1],
    32768: [1],
}
FIFTEEN = [Cholesky(batch, n) for n, batches in BATCHES.items() for batch in batches]

SUITE = Suite("solvers", [Row("cholesky", "Cholesky, batched and large", "PyTorch", FIFTEEN)])
