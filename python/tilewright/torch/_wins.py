"""Where PyTorch's kernels on a GPU are as fast as ours, so that `enable()` leaves it those calls.

These were measured on Hopper through `torch.linalg`, the host's time included.
`benchmarks/enable_sweep.py` measures them again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple


class Size(NamedTuple):
    batch: int
    m: int
    n: int
    columns: int  # of the right-hand sides
    double: bool


def _triangular(s: Size) -> bool:
    """One large system is a chain of dependent steps for cuBLAS too."""
    return s.batch == 1 and (s.n > 384 if s.double else s.n > 768 and not 1 < s.columns < 256)


def _svd(s: Size) -> bool:
    """cuSOLVER's batched Jacobi is one launch, where ours is a dozen."""
    return max(s.m, s.n) <= 32 and s.batch < 768


LOSES: dict[str, Callable[[Size], bool]] = {
    "householder_product": lambda s: s.double and s.batch == 1 and s.n > 1536,
    "ormqr": lambda s: s.double and s.batch == 1 and s.n > 640 and s.columns >= 256,
    "lstsq": lambda s: s.n <= 16,
    "solve_triangular": _triangular,
    "solve_triangular, right": lambda s: s.batch == 1,
    "eigvalsh": lambda s: s.double and s.batch == 1 and s.n >= 32,
    "svd": _svd,
    "svdvals": _svd,
    "polar": _svd,
    "cholesky_ex, upper": lambda s: s.batch == 1 and s.n <= 48,
    "cholesky_solve": _triangular,
    "cholesky_inverse": lambda s: s.batch == 1 and s.n <= 96,
}


def is_faster(op: str, itemsize: int, shape: tuple[int, ...], columns: int = 0) -> bool:
    """For matrices of that shape, batch axes included, and that many right-hand sides."""
    *batch, m, n = shape
    return not (op in LOSES and LOSES[op](Size(math.prod(batch), m, n, columns, itemsize == 8)))
