"""The derivatives of quantized and grouped products, and of mixtures of experts.

The plain products have formulas. A fused op is run again in the backward pass, as plain products
and PyTorch's elementwise ops, so only its operands are kept between the passes.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilewright import _core, _torch_private, ops
from tilewright._axes import Axes
from tilewright._quantized import QuantizedTensor
from tilewright.torch._activations import activated
from tilewright.torch._derivative import Derivative, Saved, derivative_of, total
from tilewright.torch._op import Op
from tilewright.torch._quantized_operands import flattened, quantized_declarations
from tilewright.torch._registry import OPS

# The kernels read quantized weights only along K. For a gradient, this many are decoded at a time.
_SLAB = 1 << 24


def _back_through(grad: Tensor, weight: QuantizedTensor) -> Tensor:
    """grad @ weight"""
    n, k = weight.shape
    step = max(_SLAB // max(k, 1) // 128, 1) * 128  # whole blocks of scales
    if n <= step:
        return _core.matmul(grad, _core.dequantize(weight, grad.dtype))
    wide = torch.promote_types(grad.dtype, torch.float32)
    sums = grad.new_zeros((*grad.shape[:-1], k), dtype=wide)
    for start in range(0, n, step):
        slab = _core.dequantize(weight[start : start + step], grad.dtype)
        sums += _core.matmul(grad[..., start : start + step], slab, None, wide)
    return sums.to(grad.dtype)


def _back_through_groups(
    grad: Tensor, weights: Any, indices: Tensor, rows: Tensor, offsets: Tensor, most: int | None
) -> Tensor:
    """Each group's rows of grad, times its matrix."""
    count, n, k = weights.shape
    result, indices = grad.new_zeros(len(grad), k), indices.long()
    step = max(4 * _SLAB // max(n * k, 1), 1)
    for start in range(0, count, step):
        slab = weights[start : start + step]
        if isinstance(slab, QuantizedTensor):
            slab = _core.dequantize(slab, grad.dtype)
        _core.grouped_linear(grad, slab.mT, indices - start, rows, offsets, most, result)
    return result


def _grouped_outer_sums(
    grad: Tensor,
    x: Tensor,
    weights: Tensor,
    indices: Tensor,
    rows: Tensor,
    offsets: Tensor,
    most: int | None,
) -> Tensor:
    """The weights' gradient. It waits for the device, as each group's rows are a product's K."""
    result, left = weights.new_zeros(weights.shape), grad.mT
    groups = torch.stack([each.long() for each in (indices, rows, offsets)], -1).tolist()
    for index, count, start in groups:
        end = start + (count if most is None else min(count, most))
        if 0 <= index < len(result) and 0 <= start < end <= len(x):
            matrix = result[index]
            _core.matmul(left[:, start:end], x[start:end], None, None, None, matrix, None, matrix)
    return result


_GROUPS = "Tensor indices, Tensor rows, Tensor offsets, SymInt? max_rows"

_back_through_op = Op(
    f"_back_through(Tensor grad, Tensor weight, {', '.join(quantized_declarations(['weight']))})"
    " -> Tensor",
    _back_through,
    Axes("...n, nk -> ...k"),
)
_back_through_groups_op = Op(
    f"_back_through_groups(Tensor grad, Tensor weights, {_GROUPS}, "
    f"{', '.join(quantized_declarations(['weights']))}) -> Tensor",
    _back_through_groups,
    Axes("rn, enk, g, g, g -> rk"),
)
_grouped_outer_sums_op = Op(
    f"_grouped_outer_sums(Tensor grad, Tensor x, Tensor weights, {_GROUPS}) -> Tensor",
    _grouped_outer_sums,
    Axes("rn, rk, enk, g, g, g -> enk"),
    waits=True,
)


class _Product(Derivative):
    """Of an op whose operands may be quantized. The formulas get its arguments by name."""

    op: Op
    kept: tuple[str, ...] | None = None  # the operands that the backward pass reads, if not all

    @classmethod
    def covers(cls, args: tuple[Any, ...]) -> bool:
        """Not one that rounds its activations, or has quantized ones beside dense weights."""
        named = cls.op.named(args)
        has_codes = any(isinstance(v, QuantizedTensor) for n, v in named.items() if n[0] == "x")
        has_dense_weights = any(isinstance(v, Tensor) for n, v in named.items() if n[0] == "w")
        return not (named.get("quantize_activations") or (has_codes and has_dense_weights))

    @classmethod
    def run(cls, ctx: Any, *args: Any) -> Any:
        tensors = [value if isinstance(value, Tensor) else None for value in args]
        ctx.others = [None if isinstance(value, Tensor) else value for value in args]
        ctx.shapes = [None if tensor is None else tensor.shape for tensor in tensors]
        pairs = zip(cls.op.names, tensors, strict=True)
        ctx.save_for_backward(*(t if cls.kept is None or n in cls.kept else None for n, t in pairs))
        results = cls.op(*args)
        ctx.save_for_forward(*tensors, results if isinstance(results, Tensor) else None)
        return results

    @staticmethod
    def arguments(ctx: Any, tensors: Saved) -> list[Any]:
        return [o if t is None else t for t, o in zip(tensors, ctx.others, strict=False)]


class _Recomputed(_Product):
    unfused: Callable[..., Any]

    @classmethod
    def record(cls, args: tuple[Any, ...], has_tangents: bool) -> Any:
        if has_tangents or _torch_private.in_func_transform():
            return cls.unfused(**cls.op.named(args))
        return super().record(args, has_tangents)

    @classmethod
    def pull_back(cls, ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        args, is_differentiated = cls.arguments(ctx, ctx.saved_tensors), torch.is_grad_enabled()
        places = [place for place, needed in enumerate(ctx.needs_input_grad) if needed]
        with torch.enable_grad():
            for place in places:  # so that one tensor in two places has two gradients
                args[place] = args[place].view_as(args[place])
            results = cls.unfused(**cls.op.named(tuple(args)))
        pairs = zip([results] if isinstance(results, Tensor) else results, grads, strict=True)
        used = [(y, grad) for y, grad in pairs if grad is not None and y.requires_grad]
        found = torch.autograd.grad(
            [y for y, _ in used],
            [args[place] for place in places],
            [grad for _, grad in used],
            create_graph=is_differentiated,
            allow_unused=True,
        )
        by_place = dict(zip(places, found, strict=True))
        return tuple(by_place.get(place) for place in range(len(args)))


def _recomputed(name: str, unfused: Callable[..., Any]) -> type[_Recomputed]:
    title = name.title().replace("_", "")
    return type(title, (_Recomputed,), {"op": OPS[name], "unfused": staticmethod(unfused)})


def _activated_linear(x: Any, weight: Any, bias: Any, activation: str, **rest: Any) -> Tensor:
    sums = ops.linear(x, weight, bias, precision=rest["precision"])
    return total(activated(sums, activation), rest["residual"])


_ActivatedLinear = _recomputed("nvfp4_linear", _activated_linear)


@derivative_of("nvfp4_linear")
class QuantizedLinear(_Product):
    op, kept = OPS["nvfp4_linear"], ("weight",)

    @classmethod
    def record(cls, args: tuple[Any, ...], has_tangents: bool) -> Any:
        if cls.op.named(args)["activation"] is not None:
            return _ActivatedLinear.record(args, has_tangents)
        return super().record(args, has_tangents)

    @classmethod
    def push_forward(cls, ctx: Any, saved: Saved, *tangents: Any) -> Tensor:
        (dx, _, d_bias, _, d_residual), args = tangents[:5], cls.arguments(ctx, saved)
        through = None if dx is None else cls.op(dx, args[1], None, None, None, *args[5:])
        return total(through, d_bias, d_residual, like=saved[-1])

    @classmethod
    def pull_back(cls, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        found: list[Tensor | None] = [None] * 5
        if ctx.needs_input_grad[0]:
            named = cls.op.named(tuple(cls.arguments(ctx, ctx.saved_tensors)))
            (codes,), parts = flattened([named["weight"]])
            found[0] = _back_through_op(grad, codes, *parts)
        for addend in (2, 4):
            if ctx.needs_input_grad[addend]:
                found[addend] = grad.sum_to_size(ctx.shapes[addend])
        return tuple(found)


@derivative_of("grouped_linear")
class GroupedLinear(_Product):
    op = OPS["grouped_linear"]

    @classmethod
    def push_forward(cls, ctx: Any, saved: Saved, dx: Any, dw: Any, *unused: Any) -> Tensor:
        x, weights, *rest = cls.arguments(ctx, saved)
        through_x = None if dx is None else cls.op(dx, weights, *rest)
        return total(through_x, None if dw is None else cls.op(x, dw, *rest))

    @classmethod
    def pull_back(cls, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weights, *groups = cls.op.named(tuple(cls.arguments(ctx, ctx.saved_tensors))).values()
        (codes,), parts = flattened([weights])
        needs_x, needs_weights = ctx.needs_input_grad[:2]
        return (
            _back_through_groups_op(grad, codes, *groups, *parts) if needs_x else None,
            _grouped_outer_sums_op(grad, x, weights, *groups) if needs_weights else None,
        )


class Routing:
    """The pairs of a token and an expert, sorted by expert. Ids out of range come last."""

    def __init__(self, expert_ids: Tensor, experts: int) -> None:
        ids = expert_ids.long()
        self._counts = (ids >= 0) & (ids < experts)
        ids, self._order = ids.where(self._counts, experts).flatten().sort(stable=True)
        every = torch.arange(experts + 1, device=ids.device)
        starts = torch.searchsorted(ids, every)
        self._groups = every[:-1], starts.diff(), starts[:-1]
        self.experts = ids.clamp(max=experts - 1)  # of each pair

    def spread(self, x: Tensor) -> Tensor:
        """A row for each pair. Through the copies, gradients are summed in a fixed order."""
        copies = x.unsqueeze(1).expand(*self._counts.shape, -1).flatten(0, 1)
        return copies.index_select(0, self._order)

    def linear(self, rows: Tensor, bank: Any, bias: Tensor | None) -> Tensor:
        product = ops.grouped_linear(rows, bank, *self._groups)
        return product if bias is None else product + bias[self.experts]

    def combine(self, rows: Tensor, shares: Tensor) -> Tensor:
        by_token = rows.index_select(0, self._order.argsort()).unflatten(0, self._counts.shape)
        by_token = by_token.where(self._counts.unsqueeze(-1), 0)
        return (by_token * shares.where(self._counts, 0).unsqueeze(-1)).sum(1).to(rows.dtype)


def _moe(x: Tensor, activation: str = "silu", swiglu_limit: Any = None, **named: Any) -> Tensor:
    routing = Routing(named["expert_ids"], named["w_gate"].shape[0])
    rows = routing.spread(x)
    gate, up = (
        routing.linear(rows, named[f"w_{n}"], named.get(f"{n}_bias")) for n in ("gate", "up")
    )
    if swiglu_limit is None:
        hidden = activated(gate, activation) * up
    else:
        gate, up = gate.clamp(max=swiglu_limit), up.clamp(-swiglu_limit, swiglu_limit)
        hidden = (up + 1) * gate * (1.702 * gate).sigmoid()
    rows = routing.linear(hidden, named["w_down"], named.get("down_bias"))
    return total(routing.combine(rows, named["expert_weights"]), named.get("residual"))


def _gated(x: Any, w_gate: Any, w_up: Any, activation: str, precision: str | None) -> Tensor:
    gate, up = (ops.linear(x, weight, precision=precision) for weight in (w_gate, w_up))
    return activated(gate, activation) * up


def _paired(max_rows: int | None, **named: Any) -> tuple[Tensor, ...]:
    groups = named["indices"], named["rows"], named["offsets"]
    return tuple(
        ops.grouped_linear(named[f"x_{side}"], named[f"w_{side}"], *groups, max_rows=max_rows)
        for side in ("left", "right")
    )


_UNFUSED: dict[str, Callable[..., Any]] = {
    "nvfp4_gated_linear": _gated,
    "paired_grouped_linear": _paired,
    "moe": _moe,
    "biased_moe": _moe,
}
for _name, _unfused in _UNFUSED.items():
    derivative_of(_name)(_recomputed(_name, _unfused))
