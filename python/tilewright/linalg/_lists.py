"""An op on a list of matrices: those that are alike go in one batch, and the batches overlap."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from tilewright import _core
from tilewright._libraries import library_of, stacked
from tilewright._table import kernels


def call_on_each(
    name: str, a: Any, *options: object, result: Callable[..., Any] | None = None
) -> Any:
    """`kernels.NAME(a, *options)`, or for a list or tuple, a list with that of each item.

    `result` is the named tuple of an op that has several.
    """
    if not isinstance(a, (list, tuple)):
        found = getattr(kernels, name)(a, *options)
        return result(*found) if result else found

    def on_each(items: Sequence[Any]) -> list[Any]:
        return _call_on_list(name, items, options, result)

    if a and all(library_of(item) == "jax" for item in a):
        return _differentiated_apart(on_each)(list(a))
    return on_each(a)


def _differentiated_apart(on_each: Callable[[Sequence[Any]], list[Any]]) -> Any:
    """As `_stays_apart` does for PyTorch. A tracer cannot tell whether it will be."""
    import jax

    zero = jax.custom_derivatives.SymbolicZero

    def alone(x: Any, dx: Any) -> Any:
        if not isinstance(dx, zero):
            return jax.jvp(on_each, ([x],), ([dx],))
        y = on_each([x])
        return y, jax.tree.map(lambda part: zero(jax.typeof(part).to_tangent_aval()), y)

    def tangents_apart(primals: Any, tangents: Any) -> Any:
        jax.eval_shape(on_each, *primals)  # whose errors give an item's true index
        pairs = list(map(alone, *primals, *tangents))
        return [y for (y,), _ in pairs], [dy for _, (dy,) in pairs]

    together = jax.custom_jvp(on_each)
    together.defjvp(tangents_apart, symbolic_zeros=True)
    return together


def _call_on_list(
    name: str, a: Sequence[Any], options: tuple[object, ...], result: Callable[..., Any] | None
) -> list[Any]:
    results: list[Any] = [None] * len(a)
    for indices in _grouped(a, range(len(a)), _place):
        batches = _grouped(a, indices, _kind)
        for batch, found in zip(batches, _call_on_batches(name, a, batches, options), strict=True):
            parts = [_unstacked(part, len(batch)) for part in (found if result else [found])]
            for index, *own in zip(batch, *parts, strict=True):
                results[index] = result(*own) if result else own[0]
    return results


def _grouped(
    items: Sequence[Any], indices: Iterable[int], key: Callable[[Any, int], Hashable]
) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for index in indices:
        groups.setdefault(key(items[index], index), []).append(index)
    return list(groups.values())


def _is_stackable(item: Any) -> bool:
    """Plain DLPack is not. Nor are vectors, a stack of which would pass for a matrix."""
    return (library_of(item) is not None or isinstance(item, _core.Array)) and item.ndim >= 2


def _place(item: Any, index: int) -> Hashable:
    """What decides its stream."""
    if not _is_stackable(item):
        return index
    return library_of(item), str(getattr(item, "device", "cpu"))


def _kind(item: Any, index: int) -> Hashable:
    if not _is_stackable(item) or (library_of(item) == "torch" and _stays_apart(item)):
        return index
    return tuple(item.shape), item.dtype, getattr(item, "placements", None)  # a DTensor's


def _stays_apart(tensor: Any) -> bool:
    """In a batch, autograd gives unused results gradients of zero, and 0 / 0 makes those NaN. And
    to compare symbolic sizes would fix them."""
    import torch

    from tilewright._torch_private import has_symbolic_sizes, may_have_tangents

    needs_gradient = tensor.requires_grad and torch.is_grad_enabled()
    return needs_gradient or may_have_tangents() or has_symbolic_sizes(tensor)


def _call_on_batches(
    name: str, items: Sequence[Any], batches: list[list[int]], options: tuple[object, ...]
) -> Any:
    operands = [stacked([items[i] for i in b]) if len(b) > 1 else items[b[0]] for b in batches]
    try:
        return kernels.side_by_side(name, options, *operands)
    except _core.LinAlgError:
        for index in range(len(items)):
            _blame(name, items, index, options)
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        if str(error).startswith(f"{name}: a "):  # it speaks of a batch, which the caller never saw
            for batch in batches:
                _blame(name, items, batch[0], options)
        raise


def _blame(name: str, items: Sequence[Any], index: int, options: tuple[object, ...]) -> None:
    try:
        getattr(kernels, name)(items[index], *options)
    except (TypeError, ValueError, RuntimeError) as error:
        raise type(error)(re.sub(r": a\b", f": a[{index}]", str(error), count=1)) from None


def _unstacked(array: Any, count: int) -> Sequence[Any]:
    if count == 1 or array.shape[0] == 0:
        return [array] * count  # QR's mode "r" has one empty Q for a whole batch
    if library_of(array) == "torch":
        return list(array.unbind())  # in one call
    return [array[index] for index in range(count)]
