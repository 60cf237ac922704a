"""Functions of matrices. Their first derivatives are finite where values repeat."""

from typing import Any

import torch
from torch import Tensor

from tilewright.torch._derivative import Derivative, Saved, derivative_of, total
from tilewright.torch._linalg.matrices import (
    keep,
    mirrored,
    or_zeros,
    skew_part,
    symmetric_part,
    times,
    transposed_if,
)
from tilewright.torch._linalg.spectral import beyond_columns, off_diagonal_quotient, pair_sums
from tilewright.torch._registry import OPS


def _turn_of_polar_factor(a: Tensor, change: Tensor) -> Tensor:
    """dU for a dA of `change`. As a linear map it is its own adjoint."""
    wide = a.shape[-2] < a.shape[-1]
    w, s, vh = OPS["svd"](transposed_if(wide, a), False)
    along_v = times(transposed_if(wide, change), vh.mT)
    turns = 2 * off_diagonal_quotient(skew_part(times(w.mT, along_v)), pair_sums(s))
    return transposed_if(wide, times(total(times(w, turns), beyond_columns(w, s, along_v)), vh))


@derivative_of("polar")
class Polar(Derivative):
    """H is U^T A."""

    @staticmethod
    def run(ctx: Any, a: Tensor) -> Any:
        u, h = OPS["polar"](a)
        keep(ctx, a, u)
        return u, h

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor) -> Any:
        a, u = saved
        du = _turn_of_polar_factor(a, da)
        return du, symmetric_part(times(du.mT, a) + times(u.mT, da))

    @staticmethod
    def pull_back(ctx: Any, grad_u: Any, grad_h: Any) -> tuple[Tensor | None, ...]:
        a, u = ctx.saved_tensors
        if grad_h is None:
            return (_turn_of_polar_factor(a, grad_u),)
        grad_h = symmetric_part(grad_h)
        return (
            _turn_of_polar_factor(a, or_zeros(grad_u, u) + times(a, grad_h)) + times(u, grad_h),
        )


def _divided_differences(w: Tensor, p: float, shift: float) -> Tensor:
    """(f(x) - f(y)) / (x - y) for each pair of w, where f(x) = (max(x, 0) + shift)^p."""
    x, y = w.unsqueeze(-1), w.unsqueeze(-2)
    high, low = torch.maximum(x, y), torch.minimum(x, y)
    is_flat, straddles = high < 0, (low < 0) & (high >= 0)
    share_above_zero = torch.where(straddles, high / torch.where(straddles, high - low, 1), 1)
    high, low = (torch.where(is_flat, 1, each.clamp(min=0) + shift) for each in (high, low))
    # In the logarithm of their ratio, close values lose no digits.
    equal = high == low
    log_ratio = torch.where(equal, 0.5, low / torch.where(equal, 1, high)).log()
    larger = high ** (p - 1) if p > 0 else -(low**p) / high  # of the two powers, over high
    slope = larger * torch.where(equal, abs(p), (abs(p) * log_ratio).expm1() / log_ratio.expm1())
    return torch.where(is_flat | (share_above_zero == 0), 0, slope * share_above_zero)


def _change_of_power(ctx: Any, a: Tensor, change: Tensor) -> Tensor:
    """Daleckii and Krein's formula, which is its own adjoint."""
    if ctx.p == 0:
        return torch.zeros_like(change)
    w, v = OPS["eigh"](a, "L")
    inner = times(v.mT, symmetric_part(change), v)
    return times(v, _divided_differences(w, ctx.p, ctx.shift) * inner, v.mT)


@derivative_of("spd_power")
class SpdPower(Derivative):
    """A is taken to be symmetric, so its gradient is."""

    @staticmethod
    def run(ctx: Any, a: Tensor, p: float, shift: float) -> Tensor:
        keep(ctx, a)
        ctx.p, ctx.shift = p, shift
        return OPS["spd_power"](a, p, shift)

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor, *unused: Any) -> Tensor:
        return _change_of_power(ctx, saved[0], da)

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return (_change_of_power(ctx, ctx.saved_tensors[0], grad),)


def _change_of_pinv(a: Tensor, p: Tensor, da: Tensor) -> Tensor:
    """At a constant rank: -P dA P + P P^T dA^T (I - A P) + (I - P A) dA^T P^T P."""
    if a.shape[-2] < a.shape[-1]:  # so that each square on the way is the small one
        return _change_of_pinv(a.mT, p.mT, da.mT).mT
    if 0 in a.shape[-2:]:
        return da.mT
    # P P^T would underflow long before the result does.
    scale = p.detach().abs().amax((-2, -1), keepdim=True)
    scale = torch.where(scale > 0, scale, 1)
    a, p, da = a * scale, p / scale, da * scale
    inner = times(p, da)
    from_residual = times(p, p.mT, da.mT - times(da.mT, a, p))
    from_null_space = inner.mT - times(p, a, inner.mT)
    return (from_residual + times(from_null_space - inner, p)) * scale


@derivative_of("pinv")
class Pinv(Derivative):
    """The adjoint of its derivative at A is its derivative at A^T."""

    @staticmethod
    def run(ctx: Any, a: Tensor, atol: float | None, rtol: float | None, hermitian: bool) -> Tensor:
        p, ctx.hermitian = OPS["pinv"](a, atol, rtol, hermitian), hermitian
        keep(ctx, a, p)
        return p

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor, *unused: Any) -> Tensor:
        a, p = saved
        return _change_of_pinv(mirrored(a) if ctx.hermitian else a, p, da)

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        a, p = ctx.saved_tensors
        a = mirrored(a) if ctx.hermitian else a
        return (_change_of_pinv(a.mT, p.mT, grad),)


@derivative_of("matrix_rank")
class MatrixRank(Derivative):
    """A count has none, so it may be taken of a matrix that has a tangent."""

    @staticmethod
    def run(ctx: Any, *args: Any) -> Tensor:
        return OPS["matrix_rank"](*args)

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, *tangents: Any) -> None:
        return None
