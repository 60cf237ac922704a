"""`qr`, and products with the reflectors of `geqrf`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright.torch._derivative import Derivative, Saved, derivative_of
from tilewright.torch._linalg.matrices import (
    identity_like,
    keep,
    mirrored,
    or_zeros,
    part,
    solve_left,
    solve_right,
    times,
    transposed_if,
    triangle,
    tril,
    triu,
)
from tilewright.torch._op import missing_gradient
from tilewright.torch._registry import OPS

_ARBITRARY = "qr of a tall matrix in mode 'complete'"  # the further columns of its Q are


def _pull_back_tall(q: Tensor, r: Tensor, grad_q: Tensor, grad_r: Tensor) -> Tensor:
    """(dQ + Q S) R^-T, where the symmetric S has the upper triangle of dR R^T - Q^T dQ."""
    symmetric = mirrored(times(grad_r, r.mT) - times(q.mT, grad_q), upper=True)
    return solve_right(grad_q + times(q, symmetric), r.mT, upper=False)


def _factors(ctx: Any, saved: Saved) -> Any:
    return OPS["qr"](*saved, "reduced", ctx.precision) if ctx.mode == "r" else saved


@derivative_of("qr")
class Qr(Derivative):
    @staticmethod
    def run(ctx: Any, a: Tensor, mode: str, precision: str | None) -> tuple[Tensor, Tensor]:
        q, r = OPS["qr"](a, mode, precision)
        ctx.mode, ctx.precision, ctx.shape = mode, precision, a.shape
        if mode == "r":
            ctx.mark_non_differentiable(q)
            keep(ctx, a)
        else:
            keep(ctx, q, r)
        return q, r

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor, *unused: Any) -> Any:
        """Q^T dQ is skew and dR R^-1 is triangular, and their sum is Q^T dA R^-1."""
        (q, r), (m, n) = _factors(ctx, saved), ctx.shape[-2:]
        if ctx.mode == "complete" and m > n:
            raise RuntimeError(f"{_ARBITRARY} has no derivative")
        if m >= n:
            x = solve_right(da, r, upper=True)
            both = times(q.mT, x)
            triangular = triu(both) + tril(both, -1).mT
            dq, dr = x - times(q, triangular), times(triangular, r)
        else:
            x, square = times(q.mT, da), slice(m)
            lower = tril(
                solve_right(part(x, columns=square), part(r, columns=square), upper=True), -1
            )
            dq, dr = times(q, lower - lower.mT), triu(x - times(lower - lower.mT, r))
        return None if ctx.mode == "r" else dq, dr

    @staticmethod
    def pull_back(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        (q, r), (m, n) = _factors(ctx, ctx.saved_tensors), ctx.shape[-2:]
        grad_q, grad_r = or_zeros(None if ctx.mode == "r" else grads[0], q), or_zeros(grads[1], r)
        if ctx.mode == "complete" and m > n:
            return (missing_gradient(grad_r.detach(), _ARBITRARY, ctx.shape, grad_r.dtype),)
        if m >= n:
            return (_pull_back_tall(q, r, grad_q, grad_r),)

        # The first m columns are a square QR, and the rest of R is Q^T times the rest of a.
        rest, grad_rest = r[..., m:], grad_r[..., m:]
        grad_q = grad_q + times(q, times(rest, grad_rest.mT))
        square = _pull_back_tall(q, r[..., :m], grad_q, grad_r[..., :m])
        return (torch.cat([square, times(q, grad_rest)], -1),)


class _Reflection(NamedTuple):
    """Q C = C - V Y, in the compact WY form: Y = D Z and Z = V^T C - N Y.

    D is diag(tau), and N is the strict upper triangle of V^T V, or the lower for Q^T. Nothing is
    divided by tau, which may be zero.
    """

    c: Tensor
    v: Tensor
    d: Tensor
    system: Tensor  # D N. With ones on its diagonal, it takes Y to D V^T C
    y: Tensor
    z: Tensor
    upper: bool

    @classmethod
    def of(cls, h: Tensor, tau: Tensor, c: Tensor, upper: bool) -> "_Reflection":
        v, d = part(h, columns=slice(tau.shape[-1])), tau.unsqueeze(-1)
        v = tril(v, -1) + identity_like(v)
        n, projected = triangle(times(v.mT, v), upper, strictly=True), times(v.mT, c)
        y = solve_left(d * n, d * projected, upper=upper, unit=True)
        return cls(c, v, d, d * n, y, projected - times(n, y), upper)

    def push_forward(self, dh: Tensor, d_tau: Tensor, dc: Tensor) -> Tensor:
        c, v, d, system, y, z, upper = self
        dv = tril(part(dh, columns=slice(v.shape[-1])), -1)
        half = times(dv.mT, v)
        dn = triangle(half + half.mT, upper, strictly=True)
        change = d_tau.unsqueeze(-1) * z + d * (times(dv.mT, c) + times(v.mT, dc) - times(dn, y))
        return dc - times(dv, y) - times(v, solve_left(system, change, upper=upper, unit=True))

    def pull_back(self, grad: Tensor, h: Tensor, tau: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        c, v, d, system, y, z, upper = self
        w = solve_left(system.mT, -times(v.mT, grad), upper=not upper, unit=True)
        p = d * w
        grad_n = triangle(-times(p, y.mT), upper, strictly=True)
        grad_v = tril(times(c, p.mT) - times(grad, y.mT) + times(v, grad_n + grad_n.mT), -1)
        grad_h = grad_v.sum_to_size(v.shape)
        if v.shape[-1] < h.shape[-1]:
            grad_h = torch.cat([grad_h, torch.zeros_like(h[..., v.shape[-1] :])], -1)
        return grad_h, (w * z).sum(-1).sum_to_size(tau.shape), grad + times(v, p)


@derivative_of("householder_product")
class HouseholderProduct(Derivative):
    @staticmethod
    def run(ctx: Any, h: Tensor, tau: Tensor) -> Tensor:
        keep(ctx, h, tau)
        return OPS["householder_product"](h, tau)

    @staticmethod
    def reflection(h: Tensor, tau: Tensor) -> _Reflection:
        k = torch.sym_min(*h.shape[-2:])
        return _Reflection.of(h, tau, identity_like(part(h, columns=slice(k))), upper=True)

    @classmethod
    def push_forward(cls, ctx: Any, saved: Saved, *tangents: Any) -> Tensor:
        reflection = cls.reflection(*saved)
        dh, d_tau = map(or_zeros, tangents, saved)
        return reflection.push_forward(dh, d_tau, torch.zeros_like(reflection.c))

    @classmethod
    def pull_back(cls, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        h, tau = ctx.saved_tensors
        return cls.reflection(h, tau).pull_back(grad, h, tau)[:2]


@derivative_of("ormqr")
class Ormqr(Derivative):
    """C Q is the transpose of Q^T C^T."""

    @staticmethod
    def run(ctx: Any, h: Tensor, tau: Tensor, c: Tensor, left: bool, transpose: bool) -> Tensor:
        keep(ctx, h, tau, c)
        ctx.right, ctx.upper = not left, left != transpose
        return OPS["ormqr"](h, tau, c, left, transpose)

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, *tangents: Any) -> Tensor:
        (h, tau, c), (dh, d_tau, dc) = saved, map(or_zeros, tangents, saved)
        reflection = _Reflection.of(h, tau, transposed_if(ctx.right, c), ctx.upper)
        change = reflection.push_forward(dh, d_tau, transposed_if(ctx.right, dc))
        return transposed_if(ctx.right, change)

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        h, tau, c = ctx.saved_tensors
        if not any(ctx.needs_input_grad[:2]):
            undone = OPS["ormqr"](h, tau, grad, not ctx.right, ctx.upper != ctx.right)
            return None, None, undone.sum_to_size(c.shape)
        reflection = _Reflection.of(h, tau, transposed_if(ctx.right, c), ctx.upper)
        grad_h, grad_tau, grad_c = reflection.pull_back(transposed_if(ctx.right, grad), h, tau)
        return grad_h, grad_tau, transposed_if(ctx.right, grad_c).sum_to_size(c.shape)
