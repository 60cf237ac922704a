"""`cholesky`, and the solve and the inverse that use it."""

from typing import Any

from torch import Tensor

from tilewright.torch._derivative import Derivative, Saved, derivative_of
from tilewright.torch._linalg.matrices import (
    keep,
    mirrored,
    solve_left,
    solve_right,
    times,
    transposed_if,
    tril,
)
from tilewright.torch._linalg.solvers import SquareSolve
from tilewright.torch._registry import OPS


def _push_to_matrix(change: Tensor, factor: Tensor, upper: bool) -> Tensor:
    """Through A = L L^T, from the triangle that was read."""
    half = times(tril(transposed_if(upper, change)), tril(transposed_if(upper, factor)).mT)
    return half + half.mT


def _pull_to_factor(grad_a: Tensor, factor: Tensor, upper: bool) -> Tensor:
    whole = times(grad_a + grad_a.mT, tril(transposed_if(upper, factor)))
    return transposed_if(upper, tril(whole))


@derivative_of("cholesky")
class Cholesky(Derivative):
    """A is taken to be symmetric, so its gradient is."""

    @staticmethod
    def run(ctx: Any, a: Tensor, upper: bool) -> Any:
        factor = OPS["cholesky"](a, upper)
        keep(ctx, factor)
        ctx.upper = upper
        return factor

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, da: Tensor, *unused: Any) -> Any:
        """L times the lower triangle of L^-1 dA L^-T, with half of its diagonal."""
        lower = transposed_if(ctx.upper, saved[0])
        inner = solve_right(solve_left(lower, da, upper=False), lower.mT, upper=True)
        return transposed_if(ctx.upper, times(lower, (tril(inner) + tril(inner, -1)) / 2))

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor, *unused: Any) -> tuple[Tensor | None, ...]:
        """L^-T S L^-1, where the symmetric S has half of the lower triangle of L^T dL."""
        lower = transposed_if(ctx.upper, ctx.saved_tensors[0])
        symmetric = mirrored(times(lower.mT, transposed_if(ctx.upper, grad))) / 2
        return (solve_right(solve_left(lower.mT, symmetric, upper=True), lower, upper=False),)


@derivative_of("cholesky_ex")
class CholeskyEx(Cholesky):
    @staticmethod
    def run(ctx: Any, a: Tensor, upper: bool) -> Any:
        factor, info = OPS["cholesky_ex"](a, upper)
        keep(ctx, factor)
        ctx.upper = upper
        return factor, info

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, *tangents: Any) -> Any:
        return Cholesky.push_forward(ctx, saved, *tangents), None


@derivative_of("cholesky_solve")
class CholeskySolve(SquareSolve):
    places = 1, 0

    @classmethod
    def run(cls, ctx: Any, b: Tensor, factor: Tensor, upper: bool) -> Tensor:
        x, ctx.upper = OPS["cholesky_solve"](b, factor, upper), upper
        cls.solved(ctx, x, b, b.ndim == 1, True, factor)
        return x

    @staticmethod
    def solve(ctx: Any, factors: Any, b: Tensor, transposed: bool) -> Tensor:
        return OPS["cholesky_solve"](b, factors[0], ctx.upper)

    @staticmethod
    def push_to_matrix(ctx: Any, factors: Any, change: Tensor) -> Tensor:
        return _push_to_matrix(change, factors[0], ctx.upper)

    @staticmethod
    def pull_to_factor(ctx: Any, factors: Any, grad: Tensor) -> Tensor:
        return _pull_to_factor(grad, factors[0], ctx.upper)


@derivative_of("cholesky_inverse")
class CholeskyInverse(Derivative):
    @staticmethod
    def run(ctx: Any, factor: Tensor, upper: bool) -> Tensor:
        inverse, ctx.upper = OPS["cholesky_inverse"](factor, upper), upper
        keep(ctx, factor, inverse)
        return inverse

    @staticmethod
    def push_forward(ctx: Any, saved: Saved, change: Tensor, *unused: Any) -> Tensor:
        factor, inverse = saved
        return -times(inverse, _push_to_matrix(change, factor, ctx.upper), inverse)

    @staticmethod
    def pull_back(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        factor, inverse = ctx.saved_tensors
        return (_pull_to_factor(-times(inverse, grad, inverse), factor, ctx.upper),)
