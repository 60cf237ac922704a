"""What the checks before timing have in common."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

ITEM_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
SHORT_NAME = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}

# Relative Frobenius errors: about twice what a right kernel has at the longest sum that is run.
TOLERANCE = {
    "fp16": 5e-4,
    "bf16": 3.5e-3,
    "tf32": 6e-4,
    "tf32x3": 4e-6,
    "fp32": 4e-6,
    "fp64": 1e-14,
}


def sample_of(size: int) -> slice:
    """Indices that end at the last one, and fall in every tile of 64."""
    step = min(size // 32 | 1, 61)
    return slice((size - 1) % step, None, step)


def gelu_tanh(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": gelu_tanh,
    "silu": lambda x: x / (1 + np.exp(-x)),
}
