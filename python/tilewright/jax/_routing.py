"""Hands to XLA the calls that have JAX arrays, traced or not.

An array that is not traced gains too: it may be sharded, the host does not wait for it, and no
view of it is left to stop its donation.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from tilewright import _core, _table
from tilewright.jax import _lu, _products, _qr, _spectral, _triangular
from tilewright.jax._kernel import is_operand

_FUNCTIONS: dict[str, Any] = {}
for _family in (_products, _triangular, _qr, _lu, _spectral):
    _FUNCTIONS |= _family.FUNCTIONS

# Their functions return `info` after the results, which are NaN where it is not 0.
_RAISING = ("cholesky", "lu_factor", "solve", "inv")


class _Route:
    def __init__(self, entry: _table.Op) -> None:
        op = _table.OPS[entry.variant_of or entry.name]
        self._entry, self._function = entry, _FUNCTIONS[op.name]
        self._names = [p.name for p in op.parameters()]
        self._places = [place for place, p in enumerate(op.parameters()) if is_operand(p)]
        self._jitted = functools.lru_cache(256)(self._jit)

    def __call__(self, arguments: list[Any]) -> Any:
        """None leaves the call to the op's entry."""
        arguments += [None] * (len(self._names) - len(arguments))
        operands = {place: arguments[place] for place in self._places}
        outs = [x for x in arguments[len(self._names) :] if x is not None]
        arrays = [x for x in operands.values() if x is not None]
        is_traced = any(isinstance(x, Tracer) for x in arrays)
        if is_traced:
            self._refuse_other_libraries(operands)
        elif outs or not all(isinstance(x, jax.Array) for x in arrays) or _is_steered():
            return None

        types = [_type_of(x) if place in operands else x for place, x in enumerate(arguments)]
        values, _ = _core.dry_run(self._entry.name, tuple(types))
        named = zip(self._names, values, strict=False)
        options = tuple(pair for place, pair in enumerate(named) if place not in operands)
        results = self._jitted(options)(*operands.values())
        if self._entry.name not in _RAISING:
            return results
        *results, info = results
        if not is_traced and not isinstance(info, Tracer) and info.any():
            self._raise_failure(arguments)
        return tuple(results) if results[1:] else results[0]

    def _jit(self, options: tuple[tuple[str, Any], ...]) -> Callable[..., Any]:
        def call(*operands: Any) -> Any:
            names = [self._names[place] for place in self._places]
            with jax.numpy_rank_promotion("allow"):
                return self._function(**dict(zip(names, operands, strict=True)), **dict(options))

        call.__name__ = self._entry.name
        jitted: Callable[..., Any] = jax.jit(call)
        return jitted

    def _refuse_other_libraries(self, operands: dict[int, Any]) -> None:
        for place, x in operands.items():
            if hasattr(x, "shape") and not isinstance(x, (jax.Array, np.ndarray)):
                raise TypeError(
                    f"{self._entry.name}: {self._names[place]} is a {type(x).__name__}; beside a "
                    "JAX tracer, expected a dense array of JAX or NumPy"
                )

    def _raise_failure(self, arguments: list[Any]) -> None:
        """The entry words the error. It is given arrays of ours, so that it is not routed again."""
        for place in self._places:
            x = arguments[place]
            arguments[place] = _core.asarray(jax.device_put(x, min(x.devices(), key=str)))
        self._entry.kernel(*arguments)


def _is_steered() -> bool:
    """Whether this thread has chosen a stream, a context or a tier. XLA would not know."""
    return _core.is_steered() or _core.entered_tier() is not None


def _type_of(x: Any) -> Any:
    return jax.typeof(x) if isinstance(x, (jax.Array, np.ndarray)) else x


_ROUTES = {
    name: _Route(entry)
    for name, entry in _table.OPS.items()
    if (entry.variant_of or name) in _FUNCTIONS
}
_core.set_jax_router(lambda name, arguments: _ROUTES[name](arguments) if name in _ROUTES else None)
