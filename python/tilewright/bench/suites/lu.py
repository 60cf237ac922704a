"""LU, solves and inverses, beside the faster of PyTorch and JAX."""

from __future__ import annotations

import importlib
import importlib.util
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._catalogue.formulas import Float64Array
from tilewright.bench.libraries import Library, torch_module
from tilewright.bench.spec import PeerTime, Row, Suite, Workload, sample_of
from tilewright.bench.suites.spectral_peers import (
    clock_timer,
    jax_timer,
    repeated_seconds,
    warm_seconds,
)

# For each op: the module of JAX's function, and its flops as a multiple of n^3 / 3.
OPS = {
    "lu_factor": ("jax.scipy.linalg", 2),
    "solve": ("jax.numpy.linalg", 2),
    "inv": ("jax.numpy.linalg", 6),
}
CHECKED = slice(-2, None)  # of the batch
GATE = 30 * 2**-23


@dataclass(frozen=True)
class SquareSystems:
    """Gaussian matrices, with one right-hand side for `solve`. Neither side waits."""

    op: str
    batch: int
    n: int

    @property
    def label(self) -> str:
        return f"{self.op} {self.batch} of {self.n}x{self.n}"

    def fastest_peer(self, library: Library, operands: list[Any]) -> PeerTime:
        in_torch = getattr(torch_module().linalg, f"{self.op}_ex")
        timers = {"PyTorch": clock_timer(library, partial(in_torch, *operands))}
        if importlib.util.find_spec("jax"):
            in_jax = getattr(importlib.import_module(OPS[self.op][0]), self.op)
            timers["JAX"] = jax_timer(library, in_jax, *operands)
        seconds = {name: repeated_seconds(it, warm_seconds(it)) for name, it in timers.items()}
        winner, *others = sorted(seconds, key=seconds.__getitem__)
        notes = [f"{name} {1e6 * seconds[name]:.0f} us" for name in others]
        return PeerTime(seconds[winner], "; ".join([winner, *notes]))

    def prepare(self, library: Library) -> Workload:
        widths = [self.n, 1] if self.op == "solve" else [self.n]
        operands = [library.random((self.batch, self.n, width), "float32") for width in widths]
        a, cols = library.to_float64(operands[0][CHECKED]), sample_of(self.n)
        if self.op == "solve":
            b = library.to_float64(operands[1][CHECKED])
        else:
            b = (np.arange(self.n)[:, None] == np.arange(self.n)[cols]).astype(np.float64)

        def one_plus_residual(result: Any) -> Float64Array:
            """The solution of a Gaussian system is too sensitive to compare with another."""
            if self.op == "lu_factor":
                sides = tw.from_numpy(b.astype("float32"), device=library.device)
                found = tw.linalg.lu_solve(result.LU[CHECKED], result.pivots[CHECKED], sides)
            else:
                found = result[0][CHECKED, :, cols if self.op == "inv" else slice(None)]
            x, norm = library.to_float64(found), partial(np.linalg.norm, axis=(-2, -1))
            return np.asarray(1 + norm(a @ x - b) / norm(a) / norm(x))

        return Workload(
            ours=partial(getattr(tw.linalg, f"{self.op}_ex"), *operands),
            sample=(CHECKED,),
            observe=one_plus_residual,
            expected=np.ones(len(a)),
            tolerance=GATE,
            bytes_moved=(4 if self.op == "solve" else 8) * self.batch * self.n**2,
            flops=OPS[self.op][1] * self.batch * self.n**3 // 3,
            many_launches=self.n > 4096,
            chosen_peer=partial(self.fastest_peer, library, operands)
            if library.name == "torch"
            else None,
        )


BATCHES = [(10_000, 16), (1024, 64), (256, 128), (640, 512), (60, 1024), (8, 2048)]
FASTEST = "the fastest peer"

ROWS = [
    Row(name, f"batched {op}", FASTEST, [SquareSystems(op, *shape) for shape in BATCHES])
    for name, op in [("lu-factor", "lu_factor"), ("solve", "solve"), ("inv", "inv")]
]
LARGE = [SquareSystems("lu_factor", 1, n) for n in (4096, 8192)]

SUITE = Suite("lu", [*ROWS, Row("lu-large", "lu_factor, one large", FASTEST, LARGE)])
