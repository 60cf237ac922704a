"""Tilewright in JAX: importing this makes the dense products and `tw.linalg` ops of XLA's.

From then on they work under jit, vmap, grad and sharding. `enable()` also puts our kernels under
JAX's own linear algebra.
"""

from importlib.util import find_spec

if find_spec("jax") is None:
    raise ModuleNotFoundError("tilewright.jax needs JAX: pip install 'tilewright[jax]'", name="jax")

from tilewright.jax import _routing  # noqa: F401
from tilewright.jax._enable import disable, enable, enabled

__all__ = ["disable", "enable", "enabled"]


def __dir__() -> list[str]:
    return __all__
