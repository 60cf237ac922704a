"""An op's derivatives, in reverse and forward mode and to any order.

They are recorded by the op's Autograd kernel, as those of PyTorch's own ops are. So `torch.func`
needs no rules of its own: it calls that kernel once for each transform, from the innermost out.
"""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilewright import _core, _torch_private

Saved = tuple[Any, ...]


class Derivative(_torch_private.SingleLevelFunction):
    """Its formulas are made of differentiable ops. A gradient or tangent that is None is zero."""

    @staticmethod
    def run(ctx: Any, *args: Any, **unused: Any) -> Any:
        """The op's results. Any further ones are for the formulas alone."""
        raise NotImplementedError

    @staticmethod
    def pull_back(ctx: Any, *grads: Any, **unused: Any) -> tuple[Tensor | None, ...]:
        """Returns the gradients of the leading arguments. The rest have none."""
        raise NotImplementedError

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, *tangents: Any, **unused: Any) -> Any:
        """From what was saved for forward mode and each argument's tangent, each result's."""
        raise NotImplementedError

    @classmethod
    def covers(cls, args: tuple[Any, ...]) -> bool:
        """Whether that call has a derivative."""
        return True

    @classmethod
    def record(cls, args: tuple[Any, ...], has_tangents: bool) -> Any:
        how = with_current_modes(cls.run), has_tangents
        return _torch_private.apply_at_this_level(cls, *args, how)

    @classmethod
    def forward(cls, ctx: Any, *args: Any) -> Any:
        run, ctx.has_tangents = args[-1]
        ctx.tier = _core.entered_tier()
        ctx.set_materialize_grads(False)  # its zeros are plain tensors, even beside DTensors
        with _torch_private.below_autograd():  # results must not count as views
            return run(ctx, *args[:-1])

    @classmethod
    def backward(cls, ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        found: tuple[Tensor | None, ...] = ()
        if any(grad is not None for grad in grads):
            # On a GPU this is a thread of autograd's, which knows nothing of use_tier.
            with ctx.tier or contextlib.nullcontext(), _torch_private.without_autocast():
                found = cls.pull_back(ctx, *grads)
        return *found, *[None] * (len(ctx.needs_input_grad) - len(found))

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Any) -> Any:
        # PyTorch turns forward mode off here, so jacfwd of jacfwd would be zero. It can stay on, if
        # the saved tensors leave this level's tangents behind.
        with _torch_private.forward_mode(True), _torch_private.without_autocast():
            saved = tuple(
                None if tensor is None else _torch_private.primal_and_tangent(tensor)[0]
                for tensor in ctx.saved_tensors
            )
            return cls.push_forward(ctx, saved, *tangents[:-1])


DERIVATIVES: dict[str, type[Derivative]] = {}


def derivative_of(name: str) -> Callable[[type[Derivative]], type[Derivative]]:
    def attach(derivative: type[Derivative]) -> type[Derivative]:
        DERIVATIVES[name] = derivative
        return derivative

    return attach


def with_current_modes(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a Function's forward pass, in which both modes are off. Outer transforms need them."""
    if not _torch_private.in_func_transform():
        return function
    reverse, forward = torch.is_grad_enabled(), _torch_private.forward_mode_is_on()

    def run(*args: Any) -> Any:
        with torch.set_grad_enabled(reverse), _torch_private.forward_mode(forward):
            return function(*args)

    return run


def total(*terms: Tensor | None, like: Tensor | None = None) -> Any:
    """The sum of those that are not None. With `like` it has that shape, even if there are none."""
    given = [term for term in terms if term is not None]
    if not given:
        return None if like is None else torch.zeros_like(like)
    result = functools.reduce(operator.add, given)
    return result if like is None or result.shape == like.shape else result + torch.zeros_like(like)
