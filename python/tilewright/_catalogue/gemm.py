"""Dense products, with each epilogue: x [m, k] times the transpose of weights [n, k]."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import _core
from tilewright._catalogue.case import Case
from tilewright._catalogue.draw import Draw
from tilewright._catalogue.formulas import ACTIVATIONS, gelu_tanh, silu
from tilewright._catalogue.trial import OpTrial, register

TIERS_WITH_TMA = ("sm90", "sm100", "sm120")

# Both are ragged against every tile. The rows of the first are whole vectors, and need no staging.
ALIGNED, ODD = (136, 136, 200), (67, 43, 107)

case = partial(Case, family="gemm", sizes=(ALIGNED, ODD))


def factors(d: Draw, m: int, n: int, k: int) -> list[Any]:
    return [d.dense(m, k), d.weight(n, k).T]


def bare_layer(d: Draw, m: int, n: int, k: int) -> list[Any]:
    return [d.dense(m, k), d.weight(n, k)]


def layer(d: Draw, m: int, n: int, k: int) -> list[Any]:
    return [d.dense(m, k), d.weight(n, k), d.dense(n)]


def gated_layer(d: Draw, m: int, n: int, k: int) -> list[Any]:
    return [d.dense(m, k), d.weight(n, k), d.weight(n, k)]


def gated(activation: str, x: Any, w_gate: Any, w_up: Any) -> Any:
    return ACTIVATIONS[activation](x @ w_gate.T) * (x @ w_up.T)


def batched(name: str, rows: int) -> Case:
    """Here m is the batch."""
    return case(
        name,
        lambda d, m, n, k: (d.weight(m, rows, k), d.dense(m, k, n)),
        tw.matmul,
        np.matmul,
        sizes=[(3, 72, 40), (2, 43, 35)],
    )


def linear(activation: str) -> Case:
    return case(
        f"linear_{activation}",
        lambda d, m, n, k: (*layer(d, m, n, k), d.dense(m, n)),
        lambda x, w, b, r, **out: tw.linear(x, w, b, activation=activation, residual=r, **out),
        lambda x, w, b, r: ACTIVATIONS[activation](x @ w.T + b) + r,
    )


def replayed(x: Any, new_x: Any, weight: Any, q: Any, q_weight: Any) -> Any:
    """The input changes after the capture. The CPU has no graphs, and just runs the layers."""

    def layers() -> Any:
        return tw.linear(x, weight, residual=tw.linear(q, q_weight))

    if x.device == "cpu":
        x[:] = new_x
        return layers()
    with tw.Graph() as graph:
        result = layers()
    x[:] = new_x
    graph.replay()
    return result


MATMUL = case("matmul", factors, tw.matmul, np.matmul)
UPDATE = case(
    "matmul_update",
    lambda d, m, n, k: (*factors(d, m, n, k), d.dense(m, n)),
    lambda a, b, c, **options: tw.matmul(a, b, alpha=-0.7, c=c, beta=0.3, **options),
    lambda a, b, c: -0.7 * (a @ b) + 0.3 * c,
)
LINEAR_BIAS_GELU = case(
    "linear_bias_gelu", layer, tw.linear_bias_gelu, lambda x, w, b: gelu_tanh(x @ w.T + b)
)
GEGLU = case("geglu", gated_layer, tw.geglu, partial(gated, "gelu_tanh"))

register(
    *(
        variant
        for plain in (MATMUL, UPDATE, LINEAR_BIAS_GELU, GEGLU)
        for variant in (plain, plain.at("tf32"), plain.at("tf32x3"))
    ),
    batched("batched", rows=19),
    batched("batched_tall", rows=136),
    batched("batched_short", rows=8),
    case("linear", bare_layer, tw.linear, lambda x, w: x @ w.T),
    *map(linear, ACTIVATIONS),
    case("swiglu", gated_layer, tw.swiglu, partial(gated, "silu")),
    case(
        "gated_linear",
        gated_layer,
        partial(tw.gated_linear, activation="relu"),
        partial(gated, "relu"),
    ),
    case(
        "kept_product",
        bare_layer,
        lambda x, w: _core.linear_forward(x, w, None, "silu"),
        lambda x, w: (silu(x @ w.T), x @ w.T),
        takes_out=False,
    ),
    case(
        "kept_products",
        gated_layer,
        lambda x, gate, up: _core.gated_linear_forward(x, gate, up, "silu"),
        lambda x, gate, up: (gated("silu", x, gate, up), x @ gate.T, x @ up.T),
        takes_out=False,
    ),
    case(
        "graph_of_two_layers",
        lambda d, m, n, k: (
            *(d.dense(m, k), d.dense(m, k), d.weight(n, k)),
            *(*d.nvfp4(m, 128), *d.nvfp4_weight(n, 128)),
        ),
        replayed,
        lambda _, x, weight, q, q_weight: x @ weight.T + q @ q_weight.T,
        dtypes=("bfloat16",),
        sizes=(),  # it has no kernel of its own
        takes_out=False,
        pure=False,
    ),
)


def trials_of_plans(tier: str) -> Iterator[OpTrial]:
    def matmul(sizes: tuple[int, int, int], **options: Any) -> OpTrial:
        return OpTrial("matmul", "bfloat16", sizes, **options)

    few_plans = range(12 if tier == "simt" else 6)
    yield matmul(ALIGNED, ranks="varied" if tier in TIERS_WITH_TMA else few_plans)
    yield from (matmul(ALIGNED, layout=layout) for layout in ("NT", "TN", "T"))
    on_cuda_cores = tier in ("cpu", "simt")
    for dtype in ("float32", "float64") if on_cuda_cores else ("float16",):
        yield OpTrial("matmul", dtype, ALIGNED)
    for dtype in ("bfloat16", "float64") if on_cuda_cores else ("float16",):
        yield OpTrial("matmul", dtype, ODD, offset=1)
    if on_cuda_cores:  # c in vectors, and element by element
        yield from (OpTrial("matmul_update", "float64", sizes) for sizes in (ALIGNED, ODD))
    yield matmul((5, 72, 4104))  # split and swapped
    yield OpTrial("swiglu", "bfloat16", (40, 40, 900))  # never split, so its stages wrap around
    yield matmul((1100, 264, 24), few_sms=True)
    if tier == "sm80":  # float64 in every tile and major, at any alignment
        yield OpTrial("matmul_update", "float64", ODD, offset=1, ranks=range(10))
        yield from (OpTrial("matmul", "float64", ODD, layout=name) for name in ("NT", "TN", "T"))
        for sizes in (70, 35, 21), (70, 40, 24):  # a warp for each tile, with and without vectors
            yield OpTrial("batched", "bfloat16", sizes, ranks=range(4))
        for sizes in (70, 13, 75), (70, 8, 100):  # and that tile folded in two, and in four
            yield OpTrial("batched_short", "bfloat16", sizes, ranks=range(4))
    if tier == "sm90":  # shifted rows, rings that wrap around, and every way to split K
        yield matmul((21, 19, 1795), offset=1, ranks=range(8))
        yield matmul((67, 67, 67), offset=1, layout="T", ranks=range(6))
        yield matmul((8, 8, 2048), ranks="varied")
        yield from (matmul((1, 6, 7220)), matmul((1, 3, 20_003), layout="NT"))  # GEMV in clusters
        for layout in "NT":  # TF32 that is realigned, or transposed on its way
            tf32 = partial(OpTrial, "matmul_tf32", "float32", layout=layout)
            yield from (tf32(ODD, offset=1, ranks=range(6)), tf32(ALIGNED, ranks=range(0, 60, 6)))
    if tier in ("simt", "sm90"):  # float32's own tiles, and clusters that split K
        yield OpTrial("matmul", "float32", ODD, offset=1, layout="T", ranks=range(0, 36, 3))
        yield OpTrial("matmul", "float32", (20, 24, 700), ranks=range(8))
    if on_cuda_cores:  # a narrow epilogue on odd rows, tiny matrices, and vectors
        yield OpTrial("linear_silu", "bfloat16", ODD)
        yield OpTrial("kept_products", "bfloat16", ODD)
        for sizes in ((70, 7, 9), (70, 8, 8)):
            yield OpTrial("batched", "float32", sizes, ranks=range(14))
        for layout in "NT":
            yield OpTrial("swiglu", "bfloat16", (1, 264, 200), layout=layout)
            yield OpTrial("linear_silu", "float32", (1, 11, 20_003), layout=layout, offset=1)
