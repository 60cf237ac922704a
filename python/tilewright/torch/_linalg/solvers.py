"""`solve_triangular` and `lstsq`, and what every square solve has in common."""

from typing import Any

from torch import Tensor

from tilewright.torch._derivative import Derivative, Saved, derivative_of
from tilewright.torch._linalg.matrices import (
    as_columns,
    from_columns,
    keep,
    or_zeros,
    solve_left,
    times,
    transposed_if,
    triangle,
)
from tilewright.torch._registry import OPS


class SquareSolve(Derivative):
    """X with A X = B, or X A = B, where A is given by some factors. So dX = A^-1 (dB - dA X).

    `run` ends in `solved`. Only the first factor has a derivative.
    """

    places = 0, 1  # of that factor and of B, among the arguments

    @staticmethod
    def solved(ctx: Any, x: Tensor, b: Tensor, vectors: bool, left: bool, *factors: Tensor) -> None:
        keep(ctx, x, *factors)
        ctx.b_shape, ctx.form, ctx.right = b.shape, (vectors, left), not left

    @staticmethod
    def solve(ctx: Any, factors: Any, b: Tensor, transposed: bool) -> Tensor:
        """A^-1 B or A^-T B"""
        raise NotImplementedError

    @staticmethod
    def push_to_matrix(ctx: Any, factors: Any, change: Tensor) -> Tensor:
        return change

    @staticmethod
    def pull_to_factor(ctx: Any, factors: Any, grad: Tensor) -> Tensor:
        return grad

    @classmethod
    def push_forward(cls, ctx: Any, saved: Saved, *tangents: Any) -> Any:
        (x, *factors), (d_factor, db) = saved, (tangents[place] for place in cls.places)
        change = as_columns(or_zeros(db, x).expand(x.shape), *ctx.form)
        if d_factor is not None:
            da = transposed_if(ctx.right, cls.push_to_matrix(ctx, factors, d_factor))
            change = change - times(da, as_columns(x, *ctx.form))
        return from_columns(cls.solve(ctx, factors, change, ctx.right), *ctx.form)

    @classmethod
    def pull_back(cls, ctx: Any, grad: Tensor, *unused: Any) -> tuple[Tensor | None, ...]:
        (x, *factors), (factor_place, b_place) = ctx.saved_tensors, cls.places
        grad_b = cls.solve(ctx, factors, as_columns(grad, *ctx.form), not ctx.right)
        found: list[Tensor | None] = [None] * (max(cls.places) + 1)
        found[b_place] = from_columns(grad_b, *ctx.form).sum_to_size(ctx.b_shape)
        if ctx.needs_input_grad[factor_place]:
            grad_a = transposed_if(ctx.right, -times(grad_b, as_columns(x, *ctx.form).mT))
            grad_a = grad_a.sum_to_size(factors[0].shape)
            found[factor_place] = cls.pull_to_factor(ctx, factors, grad_a)
        return tuple(found)


@derivative_of("solve_triangular")
class SolveTriangular(SquareSolve):
    @classmethod
    def run(cls, ctx: Any, r: Tensor, b: Tensor, *options: bool) -> Tensor:
        ctx.upper, left, ctx.unit = options
        x = OPS["solve_triangular"](r, b, *options)
        cls.solved(ctx, x, b, b.ndim == 1, left, r)
        return x

    @staticmethod
    def solve(ctx: Any, factors: Any, b: Tensor, transposed: bool) -> Tensor:
        r = transposed_if(transposed, factors[0])
        return solve_left(r, b, upper=ctx.upper != transposed, unit=ctx.unit)

    @staticmethod
    def push_to_matrix(ctx: Any, factors: Any, change: Tensor) -> Tensor:
        return triangle(change, ctx.upper, strictly=ctx.unit)

    @staticmethod
    def pull_to_factor(ctx: Any, factors: Any, grad: Tensor) -> Tensor:
        return triangle(grad, ctx.upper, strictly=ctx.unit)


@derivative_of("lstsq")
class Lstsq(Derivative):
    """X = A^+ B at a constant rank (Golub and Pereyra). `lstsq` itself applies each A^+."""

    @staticmethod
    def run(ctx: Any, a: Tensor, b: Tensor, rcond: float | None) -> Tensor:
        x = OPS["lstsq"](a, b, rcond)
        keep(ctx, a, b, x)
        ctx.rcond, ctx.vectors = rcond, b.ndim == 1 or b.shape == a.shape[:-1]
        return x

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, *tangents: Any) -> Tensor:
        (a, b, x), (da, db), lstsq = saved, tangents[:2], OPS["lstsq"]
        if da is None:
            return lstsq(a, db, ctx.rcond)
        db, b, x = (as_columns(each, ctx.vectors) for each in (or_zeros(db, b), b, x))
        turned = times(da.mT, lstsq(a.mT, x, ctx.rcond))  # of which the null space's part counts
        from_residual = lstsq(a.mT, times(da.mT, b - times(a, x)), ctx.rcond)
        change = db - times(da, x) + from_residual - times(a, turned)
        return from_columns(lstsq(a, change, ctx.rcond) + turned, ctx.vectors)

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (a, given, x), lstsq = ctx.saved_tensors, OPS["lstsq"]
        grad, b, x = (as_columns(each, ctx.vectors) for each in (grad, given, x))
        grad_b, grad_a = lstsq(a.mT, grad, ctx.rcond), None
        if ctx.needs_input_grad[0]:
            from_residual = times(b - times(a, x), lstsq(a, grad_b, ctx.rcond).mT)
            from_null_space = times(lstsq(a.mT, x, ctx.rcond), (grad - times(a.mT, grad_b)).mT)
            grad_a = (from_residual + from_null_space - times(grad_b, x.mT)).sum_to_size(a.shape)
        return grad_a, from_columns(grad_b, ctx.vectors).sum_to_size(given.shape)
