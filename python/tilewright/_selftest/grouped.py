"""The checks of NVFP4, grouped products and moe."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._selftest.formula import E2M1, Formula, Operands, Pair
from tilewright.bench.libraries import Float64Array
from tilewright.bench.reference import ACTIVATIONS
from tilewright.bench.spec import Case

Draw = Callable[..., tuple[Any, Float64Array]]

# How x and the weights are drawn.
FORMATS: dict[str, tuple[Draw, Draw]] = {
    "dense": (Operands.dense, Operands.weight),
    "NVFP4 weights": (Operands.dense, Operands.nvfp4_weight),
    "NVFP4 on both sides": (Operands.nvfp4, Operands.nvfp4_weight),
}

EXPERTS, ROWS, N, K = 4, 600, 200, 448
INPUT_SCALE = 0.03

# (index, rows, offset): ragged, empty, with a matrix twice, out of order, and two to be skipped.
GROUPS = [(2, 300, 150), (0, 0, 0), (EXPERTS, 9, 460), (1, 129, 3), (3, 50, 560), (2, 1, 599)]
SHARING_ROWS = [(1, 500, offset) for offset in (0, 20, 40, 60)]


def grouped_operands(draw: Operands, kind: str, groups: Any, n: int) -> tuple[Any, Any, Any, Any]:
    """x, the weights, an `out` that shows which rows were written, and what it must become."""
    draw_x, draw_weight = FORMATS[kind]
    (x, exact_x), (weights, exact_weights) = draw_x(draw, ROWS, K), draw_weight(draw, EXPERTS, n, K)
    out, expected = draw.dense(ROWS, n)
    for index, rows, first in groups:
        if index < EXPERTS and first + rows <= ROWS:
            expected[first : first + rows] = exact_x[first : first + rows] @ exact_weights[index].T
    return x, weights, out, expected


def routing(draw: Operands, groups: Any) -> list[Any]:
    return [draw.of(column, "int32")[0] for column in zip(*groups, strict=True)]


def grouped_linear(kind: str, groups: Any, draw: Operands) -> Pair:
    x, weights, out, expected = grouped_operands(draw, kind, groups, N)

    def call() -> tuple[Any, Any]:
        # Blackwell keeps a weight's swizzled scales from its second use on.
        op = partial(tw.grouped_linear, x, weights, *routing(draw, groups))
        return op(out=out.clone()), op(out=out)

    return call, (expected, expected)


def paired_grouped_linear(kind: str, draw: Operands) -> Pair:
    left, right = (grouped_operands(draw, kind, GROUPS, n) for n in (N, 72))
    operands = *left[:2], *right[:2], *routing(draw, GROUPS)
    call = partial(tw.paired_grouped_linear, *operands, out=(left[2], right[2]))
    return call, (left[3], right[3])


def layers(kind: str, draw: Operands) -> Pair:
    draw_x, draw_weight = FORMATS[kind]
    x, exact_x = draw_x(draw, 150, K)
    (w_gate, exact_gate), (w_up, exact_up) = draw_weight(draw, N, K), draw_weight(draw, N, K)
    gate, up = exact_x @ exact_gate.T, exact_x @ exact_up.T
    return (
        lambda: (tw.linear(x, w_gate), tw.swiglu(x, w_gate, w_up)),
        (gate, ACTIVATIONS["silu"](gate) * up),
    )


def in_nvfp4(values: Float64Array) -> Float64Array:
    """As the CPU tier rounds a bfloat16 input whose global scale is INPUT_SCALE."""
    q = tw.quantize(values.astype("bfloat16"), global_scale=INPUT_SCALE)
    return np.asarray(q.dequantize("float64"))


def moe(kind: str, draw: Operands, tokens: int = 150, top_k: int = 2, inner: int = 192) -> Pair:
    draw_x, draw_weight = FORMATS[kind]
    x, exact_x = draw.dense(tokens, K)
    banks, (gate, up, down) = zip(
        *(draw_weight(draw, EXPERTS, *shape) for shape in [(inner, K), (inner, K), (K, inner)]),
        strict=True,
    )
    ids, exact_ids = draw.of(draw.rng.integers(-1, EXPERTS, (tokens, top_k)), "int32")
    shares, exact_shares = draw.of(draw.rng.random((tokens, top_k)), "float32")
    quantizes = draw_x is Operands.nvfp4
    if quantizes:
        exact_x = in_nvfp4(exact_x)
        for bank in banks:
            bank.input_scale = INPUT_SCALE

    def mlp(expert: int) -> Any:
        hidden = ACTIVATIONS["silu"](exact_x @ gate[expert].T) * (exact_x @ up[expert].T)
        return (in_nvfp4(hidden) if quantizes else hidden) @ down[expert].T

    expected = sum(
        (exact_shares * (exact_ids == e)).sum(axis=1, keepdims=True) * mlp(e)
        for e in range(EXPERTS)
    )
    operands = x, banks[0], banks[1], banks[2], ids, shares
    return partial(tw.moe, *operands, quantize_activations=quantizes), expected


def dequantize(draw: Operands) -> Pair:
    q, exact = draw.nvfp4(3, 70, K)
    return partial(tw.dequantize, q, draw.dtype), exact


def quantize(draw: Operands) -> Pair:
    """Values that NVFP4 holds exactly must come back: each block has a 6, so its scale is known."""
    magnitudes = draw.rng.choice(E2M1, (70, K // 16, 16))
    magnitudes[..., 5] = 6
    scales = draw.rng.choice([0.25, 0.875, 1.5, 13], (70, K // 16, 1))
    x, exact = draw.of((magnitudes * scales * draw.rng.choice([-1, 1], 16)).reshape(70, K))
    return lambda: tw.quantize(x, global_scale=1.0).dequantize(), exact


def nvfp4_checks() -> Iterator[Case]:
    yield Formula("quantize", quantize, "float32")
    yield Formula("dequantize", dequantize, "float32")
    for kind, (draw_x, draw_weight) in FORMATS.items():
        both = draw_x is Operands.nvfp4
        for dtype in ("bfloat16",) if both else ("bfloat16", "float16"):
            yield Formula(f"grouped_linear, {kind}", partial(grouped_linear, kind, GROUPS), dtype)
            paired = partial(paired_grouped_linear, kind)
            yield Formula(f"paired_grouped_linear, {kind}", paired, dtype)
            if draw_weight is Operands.nvfp4_weight:
                yield Formula(f"linear, swiglu, {kind}", partial(layers, kind), dtype, slack=1.5)
            # It rounds three times; and a rounding before the second quantizing can flip a code.
            yield Formula(f"moe, {kind}", partial(moe, kind), dtype, slack=15 if both else 2)
    sharing = partial(grouped_linear, "NVFP4 on both sides", SHARING_ROWS)
    yield Formula("grouped_linear, groups that share rows", sharing, "bfloat16")
