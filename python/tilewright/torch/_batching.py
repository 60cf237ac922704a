"""`vmap` of the dense products and `tw.linalg` in one call: the mapped axis becomes a batch axis.

PyTorch has two: `torch.vmap`, and an older one under `jacobian(vectorize=True)`. They differ only
in how a tensor is wrapped.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilewright import _table, _torch_private
from tilewright._axes import Axes, Term
from tilewright.torch import _grouped, _linalg  # noqa: F401  (they define ops)
from tilewright.torch._activations import activated
from tilewright.torch._dense import gated_forward_op, linear_op, matmul_op
from tilewright.torch._derivative import total
from tilewright.torch._op import OPS, Op


class _Vmap:
    """`stacks` has each operand that the current level maps over, with that axis first."""

    key = "FuncTorchBatched"
    below = staticmethod(_torch_private.below_vmap)

    def __init__(self, operands: dict[str, Tensor]) -> None:
        self._level = _torch_private.vmap_level()
        self.stacks = {}
        for name, operand in operands.items():
            stack, axis = _torch_private.unwrap_mapped(operand, self._level)
            if axis is not None:
                self.stacks[name] = stack.movedim(axis, 0) if axis else stack

    def wrap(self, stack: Tensor, axis: int) -> Tensor:
        return _torch_private.wrap_mapped(stack, axis, self._level)


class _LegacyVmap:
    key = "Batched"
    below = contextlib.nullcontext

    def __init__(self, operands: dict[str, Tensor]) -> None:
        levels = {name: self._innermost_level(operand) for name, operand in operands.items()}
        self._level = max(levels.values())
        self.stacks = {
            name: _torch_private.unwrap_legacy_mapped(operands[name], level, 1, 0)
            for name, level in levels.items()
            if level == self._level
        }

    @staticmethod
    def _innermost_level(tensor: Tensor) -> int:
        level = 0
        while _torch_private.is_legacy_mapped(tensor):
            level += 1
            tensor = _torch_private.unwrap_legacy_mapped(tensor, level, 1, 0)
        return level

    def wrap(self, stack: Tensor, axis: int) -> Tensor:
        # Forward mode needs the mapped axis to be the outermost in memory.
        stack = stack.movedim(axis, 0).contiguous() if axis else stack
        return _torch_private.wrap_legacy_mapped(stack, 0, self._level)


def _run_mapped(op: Op, kind: type[_Vmap | _LegacyVmap], *args: Any) -> Any:
    args = op.complete(args)
    named = dict(zip(op.names, args, strict=True))
    vmap = kind({name: named[name] for name in op.operands if named[name] is not None})
    if not vmap.stacks:
        with vmap.below():
            return op.overload(*args)

    axes, _ = (OPS["solve"] if op.name == "solve_ex" else op).labelled(args)
    pairs = zip(op.operands, axes.operands, strict=True)
    terms = {name: term for name, term in pairs if named[name] is not None}
    _check_ranks(op, axes, named, terms)
    if op is matmul_op and 1 in (named["a"].ndim, named["b"].ndim):
        return _matmul_of_vectors(*args)
    if op.name in _LINALG and "b" in terms and len(terms["b"].labels) == 1:
        return _solve_for_vectors(op, named)
    if not (axes.results[-1].batched and all(terms[name].batched for name in vmap.stacks)):
        return _UNFUSED[op.name](*args)

    with vmap.below():
        only = next(iter(vmap.stacks)) if len(vmap.stacks) == 1 else None
        if only and "p" in terms[only].labels:
            return _as_more_columns(op, named, only, terms[only], vmap)
        results = op.overload(*(named | _stacked(op, axes, named, terms, vmap.stacks)).values())
    if isinstance(results, Tensor):
        return vmap.wrap(results, 0)
    if op.name == "solve_ex":  # its info has the batch axes of a alone
        x, info = results
        return vmap.wrap(x, 0), vmap.wrap(info.reshape(len(x), *named["a"].shape[:-2]), 0)
    each = zip(results, axes.results, strict=True)
    return tuple(vmap.wrap(result, 0) if term.batched else result for result, term in each)


def _run_in_a_loop(op: Op, *args: Any) -> Any:
    """PyTorch's own loop does not look into a list, which a quantized operand's scales are."""
    lists = [value if isinstance(value, list) else [value] for value in args]
    vmap = _Vmap({str(id(x)): x for items in lists for x in items if isinstance(x, Tensor)})

    def item(value: Any, index: int) -> Any:
        if isinstance(value, list):
            return [item(each, index) for each in value]
        return vmap.stacks[key][index] if (key := str(id(value))) in vmap.stacks else value

    with vmap.below():
        if not vmap.stacks:
            return op.overload(*args)
        count = len(next(iter(vmap.stacks.values())))
        if count == 0:
            raise ValueError(f"{op.name}: vmap's axis is empty; expected an item to loop over")
        results = [op.overload(*item([*args], index)) for index in range(count)]
        if isinstance(results[0], Tensor):
            return vmap.wrap(torch.stack(results), 0)
        return tuple(vmap.wrap(torch.stack(each), 0) for each in zip(*results, strict=True))


def _batch_rank(named: dict[str, Any], terms: dict[str, Term]) -> int:
    return int(max(named[n].ndim - len(t.labels) for n, t in terms.items() if not t.is_addend))


def _check_ranks(op: Op, axes: Axes, named: dict[str, Any], terms: dict[str, Term]) -> None:
    """The kernel would take the mapped axis for one that is missing."""
    most = _batch_rank(named, terms) + len(axes.results[0].labels)
    for name, term in terms.items():
        rank = named[name].ndim
        if term.is_addend:
            fits = rank <= (most if term.batched else len(term.labels))
        else:
            fits = rank >= len(term.labels) if term.batched else rank == len(term.labels)
        if not fits:
            shape = tuple(named[name].shape)
            raise ValueError(f"{op.name}: {name} has shape {shape}; expected {term}")


def _stacked(
    op: Op, axes: Axes, named: dict[str, Any], terms: dict[str, Term], stacks: dict[str, Tensor]
) -> dict[str, Tensor]:
    """The operands that are to have the mapped axis, in front of as many batch axes."""
    count, rank = next(iter(stacks.values())).shape[0], _batch_rank(named, terms)
    # A product is quicker with a shared factor than with copies of it.
    broadcasts = op is matmul_op and ("a" in stacks or "b" in stacks)
    found = {}
    for name, term in terms.items():
        operand, stack = named[name], stacks.get(name)
        if stack is None and (broadcasts or term.is_addend or not term.batched):
            continue
        if stack is None:
            stack = operand.expand(count, *operand.shape)
        missing = rank + len(term.labels) - operand.ndim
        found[name] = stack[(slice(None), *[None] * missing)] if missing else stack
    return found


def _as_more_columns(
    op: Op, named: dict[str, Any], name: str, term: Term, vmap: _Vmap | _LegacyVmap
) -> Any:
    """Right-hand sides that share their matrices, which are then factored or read only once."""
    axis, stack = term.labels.index("p") - 2, vmap.stacks[name]
    sides = stack.movedim(0, axis - 1)
    sizes = sides.shape[axis - 1], sides.shape[axis]
    sides = _never_vectors(sides.flatten(axis - 1, axis), named)
    results = op.overload(*(named | {name: sides}).values())
    x, *others = [results] if isinstance(results, Tensor) else results
    x = vmap.wrap(x.unflatten(axis, sizes), x.ndim + axis)
    return (x, *others) if others else x


def _never_vectors(sides: Tensor, named: dict[str, Any]) -> Tensor:
    """`lstsq` and `solve` may take a b with one axis fewer than a for vectors."""
    return sides.unsqueeze(0) if "a" in named and sides.ndim == named["a"].ndim - 1 else sides


# The rest are written for one item of the map, and call ops that are mapped in their turn.


def _solve_for_vectors(op: Op, named: dict[str, Any]) -> Any:
    axis = -1 if named.get("left", True) else -2
    results = op.overload(
        *(named | {"b": _never_vectors(named["b"].unsqueeze(axis), named)}).values()
    )
    if isinstance(results, Tensor):
        return results.squeeze(axis)
    return results[0].squeeze(axis), *results[1:]


def _matmul_of_vectors(
    a: Tensor, b: Tensor, precision: Any, dtype: Any, alpha: Any, c: Any, beta: Any
) -> Tensor:
    if a.ndim > 1:  # as rows, the vectors of a shared matrix make one product
        a, b = b, a.mT
    if b.ndim == 1:
        row = matmul_op(a, b.unsqueeze(-1), precision, dtype, alpha, c, beta)
        return row.squeeze(-1)
    c = c.unsqueeze(-2) if c is not None and c.ndim > 1 else c
    return matmul_op(a.unsqueeze(0), b, precision, dtype, alpha, c, beta).squeeze(-2)


def _linear_forward(
    x: Tensor, weight: Tensor, bias: Any, activation: Any, residual: Any, precision: Any
) -> tuple[Tensor, Tensor]:
    sums = matmul_op(x, weight.mT, precision, None, None, bias)
    return total(sums if activation is None else activated(sums, activation), residual), sums


def _gated_forward(
    x: Tensor, w_gate: Tensor, w_up: Tensor, activation: str, precision: Any
) -> tuple[Tensor, ...]:
    gate, up = (matmul_op(x, weight.mT, precision) for weight in (w_gate, w_up))
    return activated(gate, activation) * up, gate, up


def _gated_mlp(
    x: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, activation: str, precision: Any
) -> Tensor:
    hidden = gated_forward_op(x, w_gate, w_up, activation, precision)[0]
    return linear_op(hidden, w_down, None, None, None, precision)


def _outer_sum(left: Tensor, right: Tensor, precision: Any, alpha: Any) -> Tensor:
    left, right = (t.reshape(math.prod(t.shape[:-1]), t.shape[-1]) for t in (left, right))
    return matmul_op(left.mT, right, precision, None, alpha)


# For mapped weights, which the fused kernels have no batch axis for.
_UNFUSED: dict[str, Callable[..., Any]] = {
    "linear": lambda *args: _linear_forward(*args)[0],
    "_linear_forward": _linear_forward,
    "gated_linear": lambda *args: _gated_forward(*args)[0],
    "_gated_linear_forward": _gated_forward,
    "gated_mlp": _gated_mlp,
    "_outer_sum": _outer_sum,
}

_LINALG = {n for n, entry in _table.OPS.items() if entry.function.__module__ == "tilewright.linalg"}
_INTERNAL = (
    "_activation_backward",
    "_gate_backward",
    "_gated_mlp_backward",
    "_permutation",
    "_band",
)

for _name in ("matmul", *_UNFUSED, *_LINALG, *_INTERNAL):
    for _kind in (_Vmap, _LegacyVmap):
        OPS[_name].register(_kind.key, functools.partial(_run_mapped, OPS[_name], _kind))
for _op in OPS.values():
    if _op.has_scales and _op.result_count:
        _op.register(_Vmap.key, functools.partial(_run_in_a_loop, _op))
