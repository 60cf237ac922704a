"""Where our kernels beat JAX's own on a GPU, as measured on an H100 with JAX 0.11.

JAX calls other routines of cuSOLVER's than PyTorch does, so it has a table of its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any


def is_faster(primitive: str, operands: Sequence[Any]) -> bool:
    *batch, m, n = operands[0].shape
    count, is_double = math.prod(batch), operands[0].dtype == "float64"
    match primitive:
        # cuSOLVER's batched Jacobi is one launch, and leads until the batch fills the GPU.
        case "svd" if count > 1 and max(m, n) <= 32:
            return count >= (300 if min(m, n) > 4 else 512 if is_double else 1024)
        case "eigh" if is_double and 24 < n <= 64:
            return count == 1 or count >= 128
        # It loops over a batch in the rest, and so can only lead on a few large matrices.
        case "triangular_solve" if count == 1 and n >= 1024:
            sides = operands[1].size // n
            return 2 * sides < n and (sides > 1 or not is_double)
        case "lu" if count == 1:
            return m <= 8192
        case "qr" | "geqrf" if is_double and count == 1:
            return min(m, n) <= 2048
        case "householder_product" | "ormqr" if is_double and count <= 2:
            return n < 1024
    return True
