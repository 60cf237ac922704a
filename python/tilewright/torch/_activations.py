"""The products' activations in PyTorch's own ops, which have every derivative and batching rule."""

import torch
from torch import Tensor
from torch.nn import functional

_APPROXIMATIONS = {"gelu": "none", "gelu_tanh": "tanh"}


def activated(sums: Tensor, activation: str) -> Tensor:
    if activation in _APPROXIMATIONS:
        return functional.gelu(sums, approximate=_APPROXIMATIONS[activation])
    if activation in ("relu", "silu"):
        return getattr(functional, activation)(sums)
    raise ValueError(f"activation is {activation!r}; expected relu, gelu, gelu_tanh or silu")


def times_slope(change: Tensor, sums: Tensor, activation: str) -> Tensor:
    """`change` times the activation's derivative at `sums`."""
    if activation in _APPROXIMATIONS:
        return torch.ops.aten.gelu_backward(change, sums, approximate=_APPROXIMATIONS[activation])
    if activation == "relu":
        return torch.where(sums <= 0, 0, change)
    sigmoid = sums.sigmoid()
    return change * (sigmoid * (1 + sums * (1 - sigmoid)))
