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


def _one_large_triangle(s: Size) -> bool:
    """It is a chain of dependent steps, for cuBLAS too."""
    if s.batch > 1 or (s.n >= 1024 and s.columns >= 512):
        return False
    return s.n > 192 if s.double else s.n > 768 and not 1 < s.columns < 256


def _many_middling_triangles(s: Size, columns: int) -> bool:
    return (
        s.double and s.batch > 1 and 16 < s.n < 112 and columns > 8 and s.batch * columns >= 2**14
    )


def _small_svd(s: Size) -> bool:
    """cuSOLVER's batched Jacobi is one launch, where ours is a dozen."""
    return max(s.m, s.n) <= 32 and s.batch < 640


def _large_in_float64(s: Size, side: int) -> bool:
    return s.double and min(s.m, s.n) >= 1024 and s.m * s.n > side**2


def _few_and_tall(s: Size) -> bool:
    return s.batch <= (8 if s.double and s.m > 2048 else 1) and s.m > 512 and s.m >= 2 * s.n


def _small_lstsq(s: Size) -> bool:
    """cuBLAS has one kernel for a batch of these. A lone one takes less than our host code."""
    is_batched = s.n <= s.m <= 256 and (s.n <= 8 or s.batch < 2**14 or s.columns > 16)
    if s.batch == 1:
        return s.n <= (48 if s.m <= 256 else 16)
    return s.n <= 16 and is_batched


LOSES: dict[str, Callable[[Size], bool]] = {
    "qr": lambda s: _large_in_float64(s, 2560),
    "geqrf": lambda s: _large_in_float64(s, 3584),
    "householder_product": lambda s: _large_in_float64(s, 1536) or _few_and_tall(s),
    "ormqr": lambda s: (s.columns >= 256 and _large_in_float64(s, 1023)) or _few_and_tall(s),
    "lstsq": lambda s: _small_lstsq(s) or _large_in_float64(s, 3072),
    "solve_triangular": lambda s: (
        _one_large_triangle(s) or (s.batch >= 512 and 32 < s.n < 64 and s.columns > 16)
    ),
    # Its result is copied.
    "solve_triangular, right": lambda s: not 1 < s.batch < 128 or (s.batch < 4 and s.n <= 64),
    "eigh": lambda s: _large_in_float64(s, 4096),
    "eigvalsh": lambda s: s.double and s.batch == 1 and 32 <= s.n < 1024,
    "svd": _small_svd,
    "svdvals": _small_svd,
    "polar": _small_svd,
    "cholesky_ex, upper": lambda s: s.batch == 1 and s.n <= 48,  # the result is copied
    "cholesky_solve": lambda s: _one_large_triangle(s) or _many_middling_triangles(s, s.columns),
    "cholesky_inverse": lambda s: _many_middling_triangles(s, s.n),
}


def is_faster(op: str, itemsize: int, shape: tuple[int, ...], columns: int = 0) -> bool:
    """For matrices of that shape, batch axes included, and that many right-hand sides."""
    *batch, m, n = shape
    return not (op in LOSES and LOSES[op](Size(math.prod(batch), m, n, columns, itemsize == 8)))
