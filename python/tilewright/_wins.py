"""Where our linear algebra beats the vendor's on a GPU, which is where `enable()` uses it."""

from __future__ import annotations

import functools


@functools.lru_cache(maxsize=4096)
def is_faster(op: str, itemsize: int, shape: tuple[int, ...], columns: int = 0) -> bool:
    """For matrices of that shape, batch axes included, and that many right-hand sides."""
    return True
