"""Where our kernels beat JAX's own on a GPU, as measured on an H100 with JAX 0.11.

JAX calls other routines of cuSOLVER's than PyTorch does, so it has a table of its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any


def is_faster(primitive: str, operands: Sequence[Any]) -> bool:
    shape: tuple[int, ...] = operands[0].shape
    *batch, m, n = shape
    count, is_double = math.prod(batch), bool(operands[0].dtype == "float64")
    match primitive:
        # cuSOLVER's batched Jacobi is one launch, and leads until the batch fills the GPU.
        case "svd" if count > 1 and max(m, n) <= 32:
            return count >= (300 if min(m, n) > 4 else 512 if is_double else 1024)
        case "eigh" if is_double:
            return not (24 < n <= 64 and 1 < count < 128) and n <= 4096
        case "ormqr" if count == 1 and m <= 32:
            return is_double
        # cuSOLVER loops over a batch in the rest, and so can only lead on large matrices.
        case "triangular_solve" if count == 1 and n >= 1024:
            sides: int = operands[1].size // n
            return 2 * sides < n and (sides > 1 or not is_double)
        case "lu" if count == 1:
            return m <= 8192
        case "qr" | "geqrf" if is_double:
            return min(m, n) <= 2560
        case "householder_product" if is_double:
            return m <= 1536 or (count > 2 and n < 256)
        case "ormqr" if is_double:
            return min(m, n) <= 768 or min(operands[2].shape[-2:]) < 256
    return True
