"""LU, square systems, inverses and determinants."""

from typing import Any

import torch
from torch import Tensor

from tilewright._axes import BATCH, Axes
from tilewright.torch._derivative import Derivative, Saved, derivative_of
from tilewright.torch._linalg.matrices import (
    identity_like,
    keep,
    part,
    solve_left,
    solve_right,
    times,
    transposed_if,
    tril,
    triu,
)
from tilewright.torch._linalg.solvers import SquareSolve
from tilewright.torch._op import Op
from tilewright.torch._registry import OPS

_permutation_op = Op(
    "_permutation(Tensor LU, Tensor pivots) -> Tensor",
    lambda lu, pivots: torch.lu_unpack(lu, pivots, unpack_data=False)[0].contiguous(),
    Axes("...mn, ...k -> ...mm", BATCH),
)


def _permutation(lu: Tensor, pivots: Tensor) -> Tensor:
    """The P of A = P L U."""
    return _permutation_op(lu.detach(), pivots)


def _unpacked(square: Tensor) -> tuple[Tensor, Tensor]:
    return tril(square, -1) + identity_like(square), triu(square)


def _blocks(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The leading square, what is right of it and what is below it. One of those is empty."""
    k = torch.sym_min(*x.shape[-2:])
    first, rest = slice(k), slice(k, None)
    return part(x, first, first), part(x, first, rest), part(x, rest, first)


@derivative_of("lu_factor")
class LuFactor(Derivative):
    """In the leading square, L^-1 P^T dA U^-1 is L^-1 dL below its diagonal, and dU U^-1."""

    op = OPS["lu_factor"]

    @classmethod
    def run(cls, ctx: Any, a: Tensor) -> Any:
        results = cls.op(a)
        keep(ctx, *results[:2])
        ctx.integers = [None] * (len(results) - 1)
        return results

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor) -> Any:
        (square, right, below), (m, n) = _blocks(saved[0]), da.shape[-2:]
        d_square, d_right, d_below = _blocks(times(_permutation(*saved).mT, da))
        lower, upper = _unpacked(square)
        x = solve_right(solve_left(lower, d_square, upper=False), upper, upper=True)
        change = times(lower, tril(x, -1)) + times(triu(x), upper)
        if m < n:
            d_right = solve_left(lower, d_right, upper=False) - times(tril(x, -1), right)
            change = torch.cat([change, d_right], -1)
        elif m > n:
            d_below = solve_right(d_below, upper, upper=True) - times(below, triu(x))
            change = torch.cat([change, d_below], -2)
        return change, *ctx.integers

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor, *unused: Any) -> tuple[Tensor | None, ...]:
        (lu, pivots), (m, n) = ctx.saved_tensors, grad.shape[-2:]
        (square, right, below), (grad_square, grad_right, grad_below) = _blocks(lu), _blocks(grad)
        lower, upper = _unpacked(square)
        of_lower, of_upper = times(lower.mT, grad_square), times(grad_square, upper.mT)
        if m < n:
            of_lower = of_lower - times(grad_right, right.mT)
        elif m > n:
            of_upper = of_upper - times(below.mT, grad_below)
        x = tril(of_lower, -1) + triu(of_upper)
        if m < n:
            x = torch.cat([solve_right(x, upper.mT, upper=False), grad_right], -1)
            x = solve_left(lower.mT, x, upper=True)
        else:
            x = solve_left(lower.mT, x, upper=True)
            x = solve_right(torch.cat([x, grad_below], -2) if m > n else x, upper.mT, upper=False)
        return (times(_permutation(lu, pivots), x),)


@derivative_of("lu_factor_ex")
class LuFactorEx(LuFactor):
    op = OPS["lu_factor_ex"]


@derivative_of("lu_solve")
class LuSolve(SquareSolve):
    places = 0, 2

    @classmethod
    def run(cls, ctx: Any, lu: Tensor, pivots: Tensor, b: Tensor, *options: bool) -> Tensor:
        left, ctx.adjoint = options
        x = OPS["lu_solve"](lu, pivots, b, *options)
        cls.solved(ctx, x, b, b.ndim == 1, left, lu, pivots)
        return x

    @staticmethod
    def solve(ctx: Any, factors: Any, b: Tensor, transposed: bool) -> Tensor:
        return OPS["lu_solve"](*factors, b, True, ctx.adjoint != transposed)

    @staticmethod
    def push_to_matrix(ctx: Any, factors: Any, change: Tensor) -> Tensor:
        lower, upper = _unpacked(factors[0])
        product = times(tril(change, -1), upper) + times(lower, triu(change))
        return transposed_if(ctx.adjoint, times(_permutation(*factors), product))

    @staticmethod
    def pull_to_factor(ctx: Any, factors: Any, grad: Tensor) -> Tensor:
        lower, upper = _unpacked(factors[0])
        product = times(_permutation(*factors).mT, transposed_if(ctx.adjoint, grad))
        return tril(times(product, upper.mT), -1) + triu(times(lower.mT, product))


@derivative_of("solve")
class Solve(SquareSolve):
    op = OPS["solve"]

    @classmethod
    def run(cls, ctx: Any, a: Tensor, b: Tensor, left: bool) -> Any:
        results = cls.op(a, b, left)
        x = results if isinstance(results, Tensor) else results[0]
        cls.solved(ctx, x, b, b.ndim == 1 or b.shape == a.shape[:-1], left, a)
        return results

    @staticmethod
    def solve(ctx: Any, factors: Any, b: Tensor, transposed: bool) -> Tensor:
        return OPS["solve_ex"](transposed_if(transposed, factors[0]), b, True)[0]


@derivative_of("solve_ex")
class SolveEx(Solve):
    op = OPS["solve_ex"]

    @classmethod
    def push_forward(cls, ctx: Any, saved: Saved, *tangents: Any) -> Any:
        return super().push_forward(ctx, saved, *tangents), None


@derivative_of("inv")
class Inv(Derivative):
    @staticmethod
    def run(ctx: Any, a: Tensor) -> Any:
        inverse = OPS["inv"](a)
        keep(ctx, inverse)
        return inverse

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor) -> Any:
        return -times(saved[0], da, saved[0])

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor, *unused: Any) -> tuple[Tensor | None, ...]:
        (inverse,) = ctx.saved_tensors
        return (-times(inverse.mT, grad, inverse.mT),)


@derivative_of("inv_ex")
class InvEx(Inv):
    @staticmethod
    def run(ctx: Any, a: Tensor) -> Any:
        inverse, info = OPS["inv_ex"](a)
        keep(ctx, inverse)
        return inverse, info

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor) -> Any:
        return Inv.push_forward(ctx, saved, da), None


def _cofactors(a: Tensor) -> Tensor:
    """det(A) A^-T, which has a limit where A is singular. That product is accurate however close
    to singular A is (Stewart, 1998), so a zero pivot is replaced by a rounding error of the
    smallest other one."""
    if a.shape[-1] == 0:
        return a
    lu, pivots, _ = OPS["lu_factor_ex"](a)
    limits, identity, sizes = torch.finfo(a.dtype), identity_like(lu), triu(lu.detach()).abs()
    is_pivot, largest = identity > 0, sizes.amax((-2, -1), keepdim=True)
    smallest = torch.where(is_pivot & (sizes > 0), sizes, largest).amin((-2, -1), keepdim=True)
    nudge = (smallest * limits.eps).clamp(min=limits.tiny / limits.eps)
    lu = torch.where(is_pivot & (lu == 0), lu + nudge, lu)
    # The determinant of U, and that of P, which is its sign.
    nudged = OPS["det"](triu(lu)) * OPS["det"](_permutation(lu, pivots))
    return nudged[..., None, None] * OPS["lu_solve"](lu, pivots, identity, True, True)


@derivative_of("det")
class Det(Derivative):
    @staticmethod
    def run(ctx: Any, a: Tensor) -> Tensor:
        keep(ctx, a)
        return OPS["det"](a)

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor) -> Tensor:
        return (_cofactors(saved[0]) * da).sum((-2, -1))

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return (grad.unsqueeze(-1).unsqueeze(-1) * _cofactors(ctx.saved_tensors[0]),)


@derivative_of("slogdet")
class Slogdet(Derivative):
    @staticmethod
    def run(ctx: Any, a: Tensor) -> Any:
        sign, logarithm = OPS["slogdet"](a)
        keep(ctx, a)
        return sign, logarithm

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor) -> Any:
        change = (OPS["inv_ex"](saved[0])[0].mT * da).sum((-2, -1))
        return torch.zeros_like(change), change

    @staticmethod
    def pull_back(ctx: Any, grad_sign: Any, grad: Any) -> tuple[Tensor | None, ...]:
        (a,) = ctx.saved_tensors
        if grad is None:
            return (torch.zeros_like(a),)
        return (grad.unsqueeze(-1).unsqueeze(-1) * OPS["inv_ex"](a)[0].mT,)
