"""What the formulas are written in."""

import functools
from typing import Any

import torch
from torch import Tensor

from tilewright._axes import BATCH, Axes
from tilewright.torch._derivative import Derivative, Saved, derivative_of
from tilewright.torch._op import Op
from tilewright.torch._registry import OPS


def keep(ctx: Any, *tensors: Tensor) -> None:
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def or_zeros(change: Tensor | None, like: Tensor) -> Tensor:
    return torch.zeros_like(like) if change is None else change


def times(*factors: Tensor) -> Tensor:
    """From left to right, and at full precision whatever TILEWRIGHT_ALLOW_TF32 says."""
    return functools.reduce(lambda a, b: OPS["matmul"](a, b, "fp32"), factors)


def solve_left(t: Tensor, b: Tensor, *, upper: bool, unit: bool = False) -> Tensor:
    """T^-1 B"""
    return OPS["solve_triangular"](t, b, upper, True, unit)


def solve_right(b: Tensor, t: Tensor, *, upper: bool, unit: bool = False) -> Tensor:
    """B T^-1"""
    return OPS["solve_triangular"](t, b, upper, False, unit)


def part(x: Tensor, rows: slice = slice(None), columns: slice = slice(None)) -> Tensor:
    """Unlike indexing, which gives an alias for the whole, this works under the older vmap."""
    for axis, taken in ((-2, rows), (-1, columns)):
        start = taken.start or 0
        x = x.narrow(axis, start, (x.shape[axis] if taken.stop is None else taken.stop) - start)
    return x


def transposed_if(condition: bool, x: Tensor) -> Tensor:
    return x.mT if condition else x


def _band(x: Tensor, lowest: int | None, highest: int | None) -> Tensor:
    x = x if lowest is None else x.triu(lowest)
    return (x if highest is None else x.tril(highest)).contiguous()


# For PyTorch's `tril`, `diagonal` and the like, DTensor gathers the batch and the older vmap loops.
_band_op = Op(
    "_band(Tensor x, int? lowest, int? highest) -> Tensor", _band, Axes("...mn -> ...mn", BATCH)
)


@derivative_of("_band")
class Band(Derivative):
    @staticmethod
    def run(ctx: Any, x: Tensor, *diagonals: int | None) -> Tensor:
        ctx.diagonals = diagonals
        return _band_op(x, *diagonals)

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, dx: Tensor, *unused: Any) -> Tensor:
        return _band_op(dx, *ctx.diagonals)

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return (_band_op(grad, *ctx.diagonals),)


def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    return _band_op(x, None, diagonal)


def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    return _band_op(x, diagonal, None)


def triangle(x: Tensor, upper: bool, strictly: bool = False) -> Tensor:
    return triu(x, int(strictly)) if upper else tril(x, -int(strictly))


def mirrored(x: Tensor, upper: bool = False) -> Tensor:
    """The symmetric matrices that have that triangle of x."""
    return triangle(x, upper) + triangle(x, upper, strictly=True).mT


def symmetric_part(x: Tensor) -> Tensor:
    return (x + x.mT) / 2


def skew_part(x: Tensor) -> Tensor:
    return (x - x.mT) / 2


def identity_like(x: Tensor) -> Tensor:
    return _band_op(torch.ones_like(x), 0, 0)


def diagonal_of(x: Tensor) -> Tensor:
    return _band_op(x, 0, 0).sum(-1)


def as_columns(x: Tensor, vectors: bool, left: bool = True) -> Tensor:
    """Right-hand sides or solutions, as those of a solve from the left."""
    return x.unsqueeze(-1) if vectors else transposed_if(not left, x)


def from_columns(x: Tensor, vectors: bool, left: bool = True) -> Tensor:
    return x.squeeze(-1) if vectors else transposed_if(not left, x)
