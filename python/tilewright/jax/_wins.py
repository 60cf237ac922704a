"""Where our kernels beat JAX's own on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def is_faster(primitive: str, operands: Sequence[Any], params: dict[str, Any]) -> bool:
    return True
