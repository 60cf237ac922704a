"""`eigh` and `svd`. The derivative of a vector is infinite where its value repeats.

No value is squared, so any scale works whose derivative is in range.
"""

from typing import Any

import torch
from torch import Tensor

from tilewright.torch._derivative import Derivative, Saved, derivative_of, total
from tilewright.torch._linalg.matrices import (
    diagonal_of,
    identity_like,
    keep,
    part,
    skew_part,
    symmetric_part,
    times,
)
from tilewright.torch._registry import OPS


def off_diagonal_quotient(x: Tensor, divisors: Tensor) -> Tensor:
    """With zeros on the diagonal, where no divisor is used."""
    on_diagonal = identity_like(divisors) > 0
    return torch.where(on_diagonal, 0, x) / torch.where(on_diagonal, 1, divisors)


def _gaps(values: Tensor) -> Tensor:
    return values.unsqueeze(-2) - values.unsqueeze(-1)


def pair_sums(values: Tensor) -> Tensor:
    return values.unsqueeze(-2) + values.unsqueeze(-1)


def _as_diagonal(values: Tensor | None, like: Tensor) -> Tensor | None:
    return None if values is None else identity_like(like) * values.unsqueeze(-2)


@derivative_of("eigh")
class Eigh(Derivative):
    """A is taken to be symmetric, so its gradient is."""

    @staticmethod
    def run(ctx: Any, a: Tensor, triangle: str) -> Any:
        values, vectors = OPS["eigh"](a, triangle)
        keep(ctx, values, vectors)
        return values, vectors

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor, *unused: Any) -> Any:
        w, v = saved
        inner = times(v.mT, da, v)
        return diagonal_of(inner), times(v, off_diagonal_quotient(inner, _gaps(w)))

    @staticmethod
    def pull_back(ctx: Any, grad_w: Any, grad_v: Any) -> tuple[Tensor | None, ...]:
        w, v = ctx.saved_tensors
        if grad_v is None:
            return (times(v * grad_w.unsqueeze(-2), v.mT),)
        turns = off_diagonal_quotient(skew_part(times(v.mT, grad_v)), _gaps(w))
        return (times(v, total(turns, _as_diagonal(grad_w, v)), v.mT),)


@derivative_of("eigvalsh")
class Eigvalsh(Derivative):
    """The vectors are found only when they are needed, so the values keep their bits."""

    @staticmethod
    def run(ctx: Any, a: Tensor, triangle: str) -> Tensor:
        keep(ctx, a)
        ctx.triangle = triangle
        return OPS["eigvalsh"](a, triangle)

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor, *unused: Any) -> Tensor:
        _, v = OPS["eigh"](*saved, ctx.triangle)
        return (v * times(da, v)).sum(-2)

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, v = OPS["eigh"](*ctx.saved_tensors, ctx.triangle)
        return (times(v * grad.unsqueeze(-2), v.mT),)


def beyond_columns(u: Tensor, s: Tensor, x: Tensor) -> Tensor | None:
    """(I - U U^T) X S^-1, which is nothing if U is square."""
    if u.shape[-2] == u.shape[-1]:
        return None
    return (x - times(u, times(u.mT, x))) / s.unsqueeze(-2)


@derivative_of("svd")
class Svd(Derivative):
    """The further vectors of `full_matrices` are arbitrary, and count as constants."""

    @staticmethod
    def run(ctx: Any, a: Tensor, full_matrices: bool) -> Any:
        u, s, vh = OPS["svd"](a, full_matrices)
        keep(ctx, u, s, vh)
        return u, s, vh

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor, *unused: Any) -> Any:
        whole_u, s, whole_vh = saved
        k = s.shape[-1]
        u, v = part(whole_u, columns=slice(k)), part(whole_vh.mT, columns=slice(k))
        along_v = times(da, v)
        inner = times(u.mT, along_v)
        together = off_diagonal_quotient(symmetric_part(inner), _gaps(s))
        apart = off_diagonal_quotient(skew_part(inner), pair_sums(s))
        du = total(times(u, together + apart), beyond_columns(u, s, along_v))
        dv = total(times(v, together - apart), beyond_columns(v, s, times(da.mT, u)))
        du, dv = (
            torch.cat([own, torch.zeros_like(whole[..., k:])], -1) if whole.shape[-1] > k else own
            for own, whole in ((du, whole_u), (dv, whole_vh.mT))
        )
        return du, diagonal_of(inner), dv.mT

    @staticmethod
    def pull_back(ctx: Any, grad_u: Any, grad_s: Any, grad_vh: Any) -> tuple[Tensor | None, ...]:
        u, s, vh = ctx.saved_tensors
        used = slice(s.shape[-1])
        u, v = part(u, columns=used), part(vh.mT, columns=used)
        if grad_u is None and grad_vh is None:
            return (times(u * grad_s.unsqueeze(-2), v.mT),)
        gaps, sums = _gaps(s), pair_sums(s)
        inner, outer = [_as_diagonal(grad_s, gaps)], []
        for own, other, grad, sign in (
            (u, v, grad_u, 1),
            (v, u, None if grad_vh is None else grad_vh.mT, -1),
        ):
            if grad is None:
                continue
            grad = part(grad, columns=used)
            skew = skew_part(times(own.mT, grad))
            inner += [off_diagonal_quotient(skew, gaps), sign * off_diagonal_quotient(skew, sums)]
            if (beyond := beyond_columns(own, s, grad)) is not None:
                outer.append(times(beyond, other.mT) if sign > 0 else times(other, beyond.mT))
        return (total(times(u, total(*inner), v.mT), *outer),)


@derivative_of("svdvals")
class Svdvals(Derivative):
    @staticmethod
    def run(ctx: Any, a: Tensor) -> Tensor:
        keep(ctx, a)
        return OPS["svdvals"](a)

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor) -> Tensor:
        u, _, vh = OPS["svd"](*saved, False)
        return (u * times(da, vh.mT)).sum(-2)

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        u, _, vh = OPS["svd"](*ctx.saved_tensors, False)
        return (times(u * grad.unsqueeze(-2), vh),)
