"""The private names of JAX's that we use."""

from typing import Any

from jax._src.dispatch import prim_requires_devices_during_lowering
from jax._src.lax.linalg import geqrf_p
from jax.interpreters import mlir

__all__ = ["geqrf_p", "lowering_of", "prim_requires_devices_during_lowering"]


def lowering_of(primitive: Any, platform: str) -> Any:
    """The rule that is registered now."""
    entry = mlir._platform_specific_lowerings[platform].get(primitive)
    return (entry or mlir._lowerings[primitive]).rule
