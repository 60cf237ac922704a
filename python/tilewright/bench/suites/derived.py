"""The ops of `tw.linalg` that build on a factorisation, each at one size, beside PyTorch's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tilewright._catalogue import CASES
from tilewright._catalogue.case import as_tuple
from tilewright._catalogue.formulas import Float64Array
from tilewright.bench.libraries import Library, torch_module
from tilewright.bench.spec import Row, Suite, Workload
from tilewright.bench.suites.qr_peers import torch_seconds

CHECKED = slice(-4, None)  # of the batch


def polar(torch: Any, a: Any) -> Any:
    u, s, vh = torch.linalg.svd(a, full_matrices=False)
    return u @ vh, vh.mT * s[..., None, :] @ vh


def spd_power(torch: Any, a: Any) -> Any:
    w, v = torch.linalg.eigh(a)
    return v * (w.clamp(min=0) + 0.125)[..., None, :] ** -0.25 @ v.mT


def lu_solve(torch: Any, a: Any, b: Any) -> Any:
    lu, pivots, _ = torch.linalg.lu_factor_ex(a)
    return tuple(torch.linalg.lu_solve(lu, pivots, b, adjoint=way) for way in (False, True))


# What the catalogue's case of each name computes, in PyTorch.
PEERS: dict[str, Callable[..., Any]] = {
    "eigvalsh": lambda torch, a: torch.linalg.eigvalsh(a),
    "svdvals": lambda torch, a: torch.linalg.svdvals(a),
    "polar": polar,
    "spd_power": spd_power,
    "pinv": lambda torch, a: torch.linalg.pinv(a),
    "matrix_rank": lambda torch, a: torch.linalg.matrix_rank(a, rtol=1e-3),
    "cholesky_solve": lambda torch, b, lower: torch.cholesky_solve(b, lower),
    "cholesky_inverse": lambda torch, lower: torch.cholesky_inverse(lower),
    "lu_solve": lu_solve,
    "det": lambda torch, a: torch.linalg.det(a),
    "slogdet": lambda torch, a: torch.linalg.slogdet(a),
}


@dataclass(frozen=True)
class Derived:
    """A solve has as many right-hand sides as rows."""

    op: str
    batch: int
    n: int

    @property
    def label(self) -> str:
        return f"{self.op} {self.batch} of {self.n}x{self.n}"

    def prepare(self, library: Library) -> Workload:
        case = CASES[self.op]
        values = case.values("float32", self.batch, self.n, self.n)
        operands = [library.from_numpy(each) for each in values]

        def joined(results: Any) -> Float64Array:
            parts = [library.to_float64(part[CHECKED]) for part in as_tuple(results)]
            return np.concatenate(parts, axis=None)

        def peer_seconds() -> float:
            return torch_seconds(library, self, partial(PEERS[self.op], torch_module()), *operands)

        return Workload(
            ours=partial(case.op, *operands),
            sample=(CHECKED,),
            observe=joined,
            expected=np.concatenate(case.exact(each[CHECKED] for each in values), axis=None),
            tolerance=case.tolerance("float32"),
            bytes_moved=sum(each.nbytes for each in values),
            many_launches=True,
            slow_peer=peer_seconds if library.name == "torch" else None,
        )


CASES_AT_ONE_SIZE = [Derived(op, 256, 64) for op in PEERS]

SUITE = Suite("functions", [Row("derived", "other linear algebra", "PyTorch", CASES_AT_ONE_SIZE)])
