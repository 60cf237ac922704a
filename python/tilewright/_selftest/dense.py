"""The checks of products, pointwise ops and QR."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._selftest.formula import Formula, Operands, Pair
from tilewright.bench.reference import ACTIVATIONS, gelu_tanh
from tilewright.bench.spec import Case
from tilewright.bench.suites import pointwise
from tilewright.bench.suites.fused import Geglu, LinearBiasGelu
from tilewright.bench.suites.matmul import Matmul

# Whole 16-byte rows, so that every tier's best kernel takes it, but ragged against every tile.
M, N, K = ALIGNED = 520, 264, 328
ODD, VECTOR, LONG_SUM = (131, 75, 107), (1, 264, 328), (40, 72, 8200)

MODES = [("float16", None), ("bfloat16", None), ("float64", None)] + [
    ("float32", precision) for precision in ("fp32", "tf32", "tf32x3")
]

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: ACTIVATIONS[name] for name in ("relu", "silu")},
    "gelu": gelu_tanh,
    "exp": np.exp,
    "log": np.log,
}
BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def batched_matmul(draw: Operands) -> Pair:
    (a, exact_a), (b, exact_b) = draw.dense(3, 136, K), draw.dense(3, K, 200)
    return partial(tw.matmul, a, b), exact_a @ exact_b


def linear(activation: str, draw: Operands) -> Pair:
    (x, exact_x), (weight, exact_weight) = draw.dense(M, K), draw.weight(N, K)
    (bias, exact_bias), (residual, exact_residual) = draw.dense(N), draw.dense(M, N)
    call = partial(tw.linear, x, weight, bias, activation=activation, residual=residual)
    return call, ACTIVATIONS[activation](exact_x @ exact_weight.T + exact_bias) + exact_residual


def gated(op: Callable[..., Any], activation: str, draw: Operands) -> Pair:
    x, exact_x = draw.dense(M, K)
    (w_gate, exact_gate), (w_up, exact_up) = draw.weight(N, K), draw.weight(N, K)
    expected = ACTIVATIONS[activation](exact_x @ exact_gate.T) * (exact_x @ exact_up.T)
    return partial(op, x, w_gate, w_up), expected


def swiglu(draw: Operands) -> Pair:
    return gated(tw.swiglu, "silu", draw)


def gated_linear(draw: Operands) -> Pair:
    return gated(partial(tw.gated_linear, activation="relu"), "relu", draw)


def elementwise(name: str, draw: Operands) -> Pair:
    x, exact = (
        draw.of(draw.rng.uniform(0.1, 3, (67, 301))) if name == "log" else draw.dense(67, 301)
    )
    return partial(getattr(tw, name), x), ELEMENTWISE[name](exact)


def binary(name: str, draw: Operands) -> Pair:
    (a, exact_a), (b, exact_b) = draw.dense(67, 301), draw.of(draw.rng.uniform(1, 2, 301))
    return partial(getattr(tw, name), a, b), BINARY[name](exact_a, exact_b)


def reduction(name: str, draw: Operands) -> Pair:
    x, exact = draw.of(draw.rng.uniform(0, 1, (67, 301)))
    axes = None, 0, 1
    return (
        lambda: tuple(getattr(tw, name)(x, axis=axis) for axis in axes),
        tuple(getattr(np, name)(exact, axis=axis) for axis in axes),
    )


def qr(shape: tuple[int, ...], draw: Operands) -> Pair:
    a, exact = draw.dense(*shape)
    return partial(tw.linalg.qr, a), tuple(np.linalg.qr(exact))


def reflectors(draw: Operands) -> Pair:
    (a, exact_a), (c, exact_c) = draw.dense(200, 70), draw.dense(200, 9)
    q = np.linalg.qr(exact_a, mode="complete")[0]

    def call() -> tuple[Any, Any]:
        h, tau = tw.linalg.geqrf(a)
        return tw.linalg.householder_product(h, tau), tw.linalg.ormqr(h, tau, c)

    return call, (q[:, :70], q @ exact_c)


def solve_triangular(draw: Operands) -> Pair:
    r, exact_r = draw.of(np.triu(draw.rng.standard_normal((150, 150))) / 30 + np.eye(150))
    b, exact_b = draw.dense(150, 20)
    return partial(tw.linalg.solve_triangular, r, b, upper=True), np.linalg.solve(exact_r, exact_b)


def lstsq(draw: Operands) -> Pair:
    (a, exact_a), (b, exact_b) = draw.dense(300, 70), draw.dense(300, 5)
    return partial(tw.linalg.lstsq, a, b), np.linalg.lstsq(exact_a, exact_b, rcond=None)[0]


def product_checks() -> Iterator[Case]:
    for dtype, precision in MODES:
        yield from (Matmul(shape, dtype, precision) for shape in (ALIGNED, ODD, VECTOR, LONG_SUM))
        yield from (Matmul(ALIGNED, dtype, precision, layout) for layout in ("NN", "TN"))
        yield from (layer(ALIGNED, dtype, precision) for layer in (LinearBiasGelu, Geglu))
    for dtype in ("float16", "bfloat16", "float32"):
        yield Formula("matmul, batched", batched_matmul, dtype)
        yield Formula("swiglu", swiglu, dtype)
        yield Formula("gated_linear", gated_linear, dtype)
        for name in ACTIVATIONS:
            yield Formula(f"linear, {name} and residual", partial(linear, name), dtype)


def pointwise_checks() -> Iterator[Case]:
    for dtype in ("bfloat16", "float32"):
        yield from (pointwise.MemoryBound(op, 301, dtype) for op in pointwise.OPS)
        yield from (Formula(name, partial(elementwise, name), dtype) for name in ELEMENTWISE)
        yield from (Formula(name, partial(binary, name), dtype) for name in BINARY)
        for name in ("sum", "mean", "max"):
            yield Formula(name, partial(reduction, name), dtype, slack=2)  # one sum can dominate


def qr_checks() -> Iterator[Case]:
    for dtype in ("float32", "float64"):
        for shape in [(40, 24, 16), (3, 300, 140), (1, 9000, 40)]:
            yield Formula(f"qr {'x'.join(map(str, shape))}", partial(qr, shape), dtype)
        yield Formula("geqrf, householder_product, ormqr", reflectors, dtype)
        yield Formula("solve_triangular", solve_triangular, dtype)
        yield Formula("lstsq", lstsq, dtype)
