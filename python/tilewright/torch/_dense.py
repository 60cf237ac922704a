"""The derivatives of the dense products, and the internal ops that they are made of.

An operand is saved only if the gradient of another needs it. The sums that an activation is applied
to are further results of a forward pass, so a derivative that is made of them has one in its turn.
"""

from typing import Any

import torch
from torch import Tensor

from tilewright import _core
from tilewright._axes import BATCH, Axes
from tilewright._torch_private import may_have_tangents, take_saved_tensors
from tilewright.torch._activations import activated, times_slope
from tilewright.torch._derivative import Derivative, Saved, derivative_of, total
from tilewright.torch._op import Op
from tilewright.torch._registry import OPS

matmul_op, linear_op = OPS["matmul"], OPS["linear"]


def _if(needed: bool, tensor: Tensor) -> Tensor | None:
    return tensor if needed else None


def _is_differentiated() -> bool:
    """Whether this backward pass is. Its fused kernels have no derivatives."""
    return torch.is_grad_enabled() or may_have_tangents()


def _product_rule(op: Op, a: Tensor, b: Tensor, da: Any, db: Any, *options: Any) -> Tensor | None:
    return total(
        None if da is None else op(da, b, *options), None if db is None else op(a, db, *options)
    )


def _linear_tangent(ctx: Any, x: Tensor, weight: Tensor, dx: Any, dw: Any) -> Tensor | None:
    return _product_rule(linear_op, x, weight, dx, dw, None, None, None, ctx.precision)


@derivative_of("matmul")
class Matmul(Derivative):
    @staticmethod
    def run(ctx: Any, a: Tensor, b: Tensor, *options: Any) -> Tensor:
        ctx.precision, _, ctx.alpha, c, ctx.beta = options
        ctx.shapes, ctx.dtype = (a.shape, b.shape, None if c is None else c.shape), a.dtype
        ctx.b_by_columns = b.ndim == 2 and not b.is_contiguous()
        product = matmul_op(a, b, *options)
        ctx.save_for_backward(_if(b.requires_grad, a), _if(a.requires_grad, b))
        ctx.save_for_forward(a, b, product)
        return product

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, *tangents: Any) -> Tensor:
        (a, b, product), (da, db, _, _, _, dc, _) = saved, tangents
        if dc is not None:
            dc = dc.to(product.dtype) * (1.0 if ctx.beta is None else ctx.beta)
        options = ctx.precision, product.dtype, ctx.alpha
        return total(_product_rule(matmul_op, a, b, da, db, *options), dc, like=product)

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        a_shape, b_shape, c_shape = ctx.shapes
        # With `out_dtype`, the operands' dtype may lack the gradient's range or its bits.
        dtype, precision = torch.promote_types(grad.dtype, ctx.dtype), ctx.precision
        if dtype is not ctx.dtype:
            a, b = (None if operand is None else operand.to(dtype) for operand in (a, b))
            precision = "tf32x3" if dtype is torch.float32 else None
        grad, alpha = grad.to(dtype), ctx.alpha
        grad_a = grad_b = grad_c = None
        if ctx.needs_input_grad[5]:
            grad_c = (grad if ctx.beta is None else grad * ctx.beta).sum_to_size(c_shape)
        if len(b_shape) == 1:
            grad = grad.unsqueeze(-1)
        if len(a_shape) == 1:
            grad, a = grad.unsqueeze(-2), None if a is None else a.unsqueeze(0)

        if b is not None:
            grad_a = matmul_op(grad, b.mT if b.ndim > 1 else b.unsqueeze(0), precision, None, alpha)
            grad_a = grad_a.sum_to_size(a_shape)
        if a is not None and len(b_shape) > 2:
            grad_b = matmul_op(a.mT, grad, precision, None, alpha)
            grad_b = grad_b.sum_to_size(b_shape)
        elif a is not None and ctx.b_by_columns:  # laid out like b, or autograd would copy it
            grad_b = outer_sum_op(grad, a, precision, alpha).mT
        elif a is not None:
            grad_b = outer_sum_op(a, grad, precision, alpha).view(b_shape)
        found = grad_a, grad_b, None, None, None, grad_c
        return tuple(None if each is None else each.to(ctx.dtype) for each in found)


@derivative_of("_outer_sum")
class OuterSum(Derivative):
    @staticmethod
    def run(ctx: Any, left: Tensor, right: Tensor, *options: Any) -> Tensor:
        ctx.save_for_backward(left, right)
        ctx.save_for_forward(left, right)
        ctx.precision, ctx.alpha = options
        return outer_sum_op(left, right, *options)

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, *tangents: Any) -> Tensor | None:
        left, right = saved
        return _product_rule(outer_sum_op, left, right, *tangents[:2], ctx.precision, ctx.alpha)

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        options = ctx.precision, None, ctx.alpha
        return matmul_op(right, grad.mT, *options), matmul_op(left, grad, *options)


@derivative_of("linear")
class Linear(Derivative):
    always_keeps_sums = False

    @classmethod
    def run(cls, ctx: Any, x: Tensor, weight: Tensor, *options: Any) -> Any:
        _, ctx.activation, residual, ctx.precision = options
        ctx.residual_shape = None if residual is None else residual.shape
        needs_sums = cls.always_keeps_sums or ctx.has_tangents or any(ctx.needs_input_grad[:3])
        if ctx.activation is not None and needs_sums:
            out, sums = linear_forward_op(x, weight, *options)
        else:
            out, sums = linear_op(x, weight, *options), None
        ctx.save_for_backward(_if(weight.requires_grad, x), _if(x.requires_grad, weight), sums)
        ctx.save_for_forward(x, weight, out, sums)
        return out if sums is None else (out, sums)

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, *tangents: Any) -> Any:
        (x, weight, out, sums), (dx, dw, d_bias, _, d_residual, _) = saved, tangents
        d_sums = total(_linear_tangent(ctx, x, weight, dx, dw), d_bias, like=out)
        if sums is None:
            return total(d_sums, d_residual)
        return total(times_slope(d_sums, sums, ctx.activation), d_residual), d_sums

    @staticmethod
    def pull_back(ctx: Any, grad: Any, grad_sums: Any = None) -> tuple[Tensor | None, ...]:
        x, weight, sums = take_saved_tensors(ctx)
        grad_residual = None
        if grad is not None and ctx.needs_input_grad[4]:
            grad_residual = grad.sum_to_size(ctx.residual_shape)
        if grad is not None and sums is not None:
            through = times_slope if _is_differentiated() else activation_backward_op
            grad = through(grad, sums, ctx.activation)
        del sums
        grad = total(grad, grad_sums)
        return (
            None if weight is None else matmul_op(grad, weight, ctx.precision),
            None if x is None else outer_sum_op(grad, x, ctx.precision),
            grad.sum_to_size(grad.shape[-1]) if ctx.needs_input_grad[2] else None,
            None,
            grad_residual,
        )


@derivative_of("_linear_forward")
class LinearForward(Linear):
    always_keeps_sums = True


def _run_gated(ctx: Any, x: Tensor, w_gate: Tensor, w_up: Tensor, *more: Tensor) -> Any:
    hidden, gate, up = gated_forward_op(x, w_gate, w_up, ctx.activation, ctx.precision)
    ctx.save_for_backward(_if(any(ctx.needs_input_grad[1:3]), x), w_gate, w_up, gate, up, *more)
    ctx.save_for_forward(x, w_gate, w_up, gate, up, *more)
    return hidden, gate, up


def _push_forward_gated(ctx: Any, saved: Saved, dx: Any, dw_gate: Any, dw_up: Any) -> Any:
    x, w_gate, w_up, gate, up = saved[:5]
    d_gate = total(_linear_tangent(ctx, x, w_gate, dx, dw_gate), like=gate)
    d_up = total(_linear_tangent(ctx, x, w_up, dx, dw_up), like=up)
    through_gate = times_slope(d_gate * up, gate, ctx.activation)
    return through_gate + activated(gate, ctx.activation) * d_up, d_gate, d_up


def _pull_back_gate(ctx: Any, grad: Any, gate: Tensor, up: Tensor, direct: Any) -> list[Tensor]:
    """The gradients of the gate and up products, to which `direct` are added."""
    found: Any = None, None
    if grad is not None and _is_differentiated():
        found = times_slope(grad * up, gate, ctx.activation), grad * activated(gate, ctx.activation)
    elif grad is not None:
        found = gate_backward_op(grad, gate, up, ctx.activation)
    return [total(*pair, like=gate) for pair in zip(found, direct, strict=True)]


def _pull_back_projections(
    ctx: Any, x: Tensor, w_gate: Tensor, w_up: Tensor, grads: list[Tensor]
) -> list[Tensor | None]:
    """Empties `grads`, those of the gate and up products, so that each is freed once it is used."""
    found = [None]
    if ctx.needs_input_grad[0]:
        through_gate = matmul_op(grads[0], w_gate, ctx.precision)
        found = [linear_op(grads[1], w_up.mT, None, None, through_gate, ctx.precision)]
        del through_gate
    for needed in ctx.needs_input_grad[1:3]:
        grad = grads.pop(0)
        found.append(outer_sum_op(grad, x, ctx.precision) if needed else None)
    return found


@derivative_of("gated_linear")
@derivative_of("_gated_linear_forward")
class GatedLinear(Derivative):
    @staticmethod
    def run(ctx: Any, x: Tensor, w_gate: Tensor, w_up: Tensor, *options: Any) -> Any:
        ctx.activation, ctx.precision = options
        return _run_gated(ctx, x, w_gate, w_up)

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, *tangents: Any) -> Any:
        return _push_forward_gated(ctx, saved, *tangents[:3])

    @staticmethod
    def pull_back(ctx: Any, grad: Any, *direct: Any) -> tuple[Tensor | None, ...]:
        x, w_gate, w_up, gate, up = take_saved_tensors(ctx)
        grads = _pull_back_gate(ctx, grad, gate, up, direct)
        del gate, up
        return tuple(_pull_back_projections(ctx, x, w_gate, w_up, grads))


@derivative_of("gated_mlp")
class GatedMlp(Derivative):
    """Unlike gated_linear and then linear, it does not keep the hidden values."""

    @staticmethod
    def run(
        ctx: Any, x: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, *options: Any
    ) -> Any:
        ctx.activation, ctx.precision = options
        hidden, gate, up = _run_gated(ctx, x, w_gate, w_up, w_down)
        return linear_op(hidden, w_down, None, None, None, ctx.precision), gate, up

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, *tangents: Any) -> Any:
        _, _, _, gate, up, w_down = saved
        d_hidden, *others = _push_forward_gated(ctx, saved, *tangents[:3])
        hidden = activated(gate, ctx.activation) * up
        return _linear_tangent(ctx, hidden, w_down, d_hidden, tangents[3]), *others

    @staticmethod
    def pull_back(ctx: Any, grad: Any, *direct: Any) -> tuple[Tensor | None, ...]:
        x, w_gate, w_up, gate, up, w_down = take_saved_tensors(ctx)
        if _is_differentiated() or any(each is not None for each in direct):
            grad_hidden = None if grad is None else matmul_op(grad, w_down, ctx.precision)
            grads = _pull_back_gate(ctx, grad_hidden, gate, up, direct)
            hidden = activated(gate, ctx.activation) * up
        else:
            *grads, hidden = mlp_backward_op(grad, w_down, gate, up, ctx.activation, ctx.precision)
        del gate, up
        needs_down = grad is not None and ctx.needs_input_grad[3]
        grad_down = outer_sum_op(grad, hidden, ctx.precision) if needs_down else None
        del hidden
        return *_pull_back_projections(ctx, x, w_gate, w_up, grads), grad_down


# Kernels that are more than one call.


def _gated_mlp(
    x: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor, activation: str, precision: str | None
) -> Tensor:
    hidden = _core.gated_linear(x, w_gate, w_up, activation, precision)
    return _core.linear(hidden, w_down, None, None, None, precision)


def _outer_sum(left: Tensor, right: Tensor, precision: str | None, alpha: float | None) -> Tensor:
    left, right = (torch.atleast_2d(tensor).flatten(0, -2) for tensor in (left, right))
    return _core.matmul(left.mT, right, precision, None, alpha)


def _activation_backward(grad: Tensor, preactivation: Tensor, activation: str) -> Tensor:
    return _core.activation_backward(grad.contiguous(), preactivation.contiguous(), activation)


def _gate_backward(
    grad: Tensor, gate: Tensor, up: Tensor, activation: str, hidden: Tensor | None = None
) -> tuple[Tensor, ...]:
    arrays = grad.contiguous(), gate.contiguous(), up.contiguous()
    return tuple(_core.gate_backward(*arrays, activation, hidden))


def _mlp_backward(
    grad: Tensor, w_down: Tensor, gate: Tensor, up: Tensor, activation: str, precision: str | None
) -> tuple[Tensor, ...]:
    grad_hidden = _core.matmul(grad, w_down, precision)
    return _gate_backward(grad_hidden, gate, up, activation, hidden=grad_hidden)


# The ops that only PyTorch has.

_PRECISION = "str? precision=None"
_GATED = "Tensor x, Tensor w_gate, Tensor w_up"

mlp_op = Op(
    f"gated_mlp({_GATED}, Tensor w_down, str activation, {_PRECISION}) -> Tensor",
    _gated_mlp,
    Axes("...k, ik, ik, ni -> ...n", "...i"),
    autocast="lower",
)
# A weight's gradient.
outer_sum_op = Op(
    f"_outer_sum(Tensor left, Tensor right, {_PRECISION}, float? alpha=None) -> Tensor",
    _outer_sum,
    Axes("...n, ...k -> nk", "...nk"),
)
linear_forward_op = Op(
    "_linear_forward(Tensor x, Tensor weight, Tensor? bias, str activation, "
    f"Tensor? residual=None, {_PRECISION}) -> (Tensor, Tensor)",
    _core.linear_forward,
    Axes("...k, nk, +n, +...n -> ...n, ...n", "...n"),
)
gated_forward_op = Op(
    f"_gated_linear_forward({_GATED}, str activation, {_PRECISION}) -> (Tensor, Tensor, Tensor)",
    _core.gated_linear_forward,
    Axes("...k, nk, nk -> ...n, ...n, ...n", "...n"),
)
activation_backward_op = Op(
    "_activation_backward(Tensor grad, Tensor preactivation, str activation) -> Tensor",
    _activation_backward,
    Axes("..., ... -> ...", BATCH),
)
gate_backward_op = Op(
    "_gate_backward(Tensor grad, Tensor gate, Tensor up, str activation) -> (Tensor, Tensor)",
    _gate_backward,
    Axes("..., ..., ... -> ..., ...", BATCH),
)
mlp_backward_op = Op(
    "_gated_mlp_backward(Tensor grad, Tensor w_down, Tensor gate, Tensor up, str activation, "
    f"{_PRECISION}) -> (Tensor, Tensor, Tensor)",
    _mlp_backward,
    Axes("...n, ni, ...i, ...i -> ...i, ...i, ...i", "...i"),
)
