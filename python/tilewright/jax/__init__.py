"""Tilewright in JAX: importing this makes the dense products and `tw.linalg` ops of XLA's.

From then on they work under jit, vmap, grad and sharding. `enable()` also puts our kernels under
JAX's own linear algebra.
"""
# ruff: noqa: E402

from tilewright._imports import require_framework

require_framework("jax", "JAX", "0.10.2")

from tilewright.jax import _routing  # noqa: F401
from tilewright.jax._enable import disable, enable, enabled

__all__ = ["disable", "enable", "enabled"]


def __dir__() -> list[str]:
    return __all__
