"""NVFP4, grouped products and moe. An op and its formula serve dense and quantized operands."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._catalogue.case import NARROW, WIDE, Case
from tilewright._catalogue.draw import EXPERTS, Draw, whole_blocks
from tilewright._catalogue.formulas import E2M1, round_to_nvfp4, wide
from tilewright._catalogue.gemm import gated
from tilewright._catalogue.trial import OpTrial, register

INPUT_SCALE = 0.03
LIMIT = 1.5
OTHER_FORMATS = ("mxfp4", "fp8", "int4")
ALIGNED, ODD = (70, 72, 144), (21, 35, 43)

case = partial(Case, family="grouped", sizes=(ALIGNED, ODD), dtypes=NARROW)

# By the prefix of a case's name, which says what is quantized: nothing, the weights, or x too.
DTYPES = {"": NARROW + WIDE, "nvfp4_": NARROW, "nvfp4_both_": ("bfloat16",)}


def draw_x(d: Draw, kind: str, m: int, k: int) -> list[Any]:
    if kind == "nvfp4_both_":
        return d.nvfp4(m, k)
    return [d.dense(m, whole_blocks(k) if kind else k)]


def draw_weight(d: Draw, kind: str, *shape: int) -> list[Any]:
    return d.nvfp4_weight(*shape) if kind else [d.weight(*shape)]


def draw_side(d: Draw, kind: str, m: int, n: int, k: int) -> list[Any]:
    return draw_x(d, kind, m, k) + draw_weight(d, kind, EXPERTS, n, k)


def _columns(*groups: tuple[int, int, int]) -> list[Any]:
    """The indices, rows and offsets."""
    return [np.array(column, np.int32) for column in zip(*groups, strict=True)]


def covering_groups(m: int) -> list[Any]:
    """Out of order, one empty and one skipped."""
    return _columns((2, m - m // 3, m // 3), (0, 0, 0), (EXPERTS, 1, 0), (1, m // 3, 0))


def groups_with_gaps(m: int) -> list[Any]:
    """Also a matrix twice, a group that does not fit, and rows of no group."""
    return _columns(
        *((2, m // 2, m // 4), (0, 0, 0), (EXPERTS, m // 64, 3 * m // 4)),
        *((1, 3 * m // 14, m // 200), (0, m // 12 + 1, m - m // 12), (2, 1, m - 1)),
    )


def groups_that_share_rows(m: int) -> list[Any]:
    return _columns(*((1, 5 * m // 6, step * m // 30) for step in range(4)))


def grouped(x: Any, weights: Any, *groups: Any, before: Any = None) -> Any:
    result = np.zeros((len(x), weights.shape[1])) if before is None else before.copy()
    for index, rows, first in zip(*groups, strict=True):
        if index < len(weights) and first + rows <= len(x):
            result[first : first + rows] = x[first : first + rows] @ weights[index].T
    return result


def into_out(name: str, kind: str, groups: Callable[[int], list[Any]], pure: bool = True) -> Case:
    """`out` shows which rows were written. Blackwell keeps swizzled scales from a second use on."""
    return case(
        name,
        lambda d, m, n, k: (d.dense(m, n), *draw_side(d, kind, m, n, k), *groups(m)),
        lambda out, *rest: tuple(tw.grouped_linear(*rest, out=out.clone()) for _ in range(2)),
        lambda out, *rest: (grouped(*rest, before=out),) * 2,
        dtypes=DTYPES[kind],
        takes_out=False,
        pure=pure,
    )


def paired_operands(kind: str, d: Draw, m: int, n: int, k: int) -> list[Any]:
    other_n = n // 24 * 8 + 8
    sides = draw_side(d, kind, m, n, k) + draw_side(d, kind, m, other_n, k)
    return [d.dense(m, n), d.dense(m, other_n), *sides, *groups_with_gaps(m)]


def paired(left: Any, right: Any, *rest: Any) -> tuple[Any, Any]:
    return grouped(*rest[:2], *rest[4:], before=left), grouped(*rest[2:], before=right)


def moe_operands(kind: str, d: Draw, m: int, n: int, k: int) -> list[Any]:
    """Two routes for each token, some of them to no expert, but never all."""
    n, k = (whole_blocks(size) if kind else size for size in (n, k))
    arrays = [d.dense(m, k)]
    for shape in (n, k), (n, k), (k, n):
        arrays += draw_weight(d, kind, EXPERTS, *shape)
    ids = d.rng.integers(-1, EXPERTS, (m, 2), np.int32)
    ids[:1, 0] = EXPERTS - 1
    return [*arrays, ids, d.rng.random((m, 2), np.float32)]


def moe(*operands: Any, rounded: Callable[[Any], Any] = np.asarray) -> Any:
    x, gate, up, down, ids, shares = operands
    return sum(
        (shares * (ids == e)).sum(1, keepdims=True)
        * (rounded(gated("silu", rounded(x), gate[e], up[e])) @ down[e].T)
        for e in range(len(gate))
    )


def biased_operands(d: Draw, m: int, n: int, k: int) -> list[Any]:
    return moe_operands("", d, m, n, k) + [d.dense(EXPERTS, width) for width in (n, n, k)]


def biased_moe(*operands: Any, **out: Any) -> Any:
    x, gate, up, down, ids, shares, *biases = operands
    options = dict(zip(("gate_bias", "up_bias", "down_bias"), biases, strict=True)) | out
    return tw.biased_moe(x, gate, up, down, ids, shares, swiglu_limit=LIMIT, **options)


def fp8_rounded_moe(x: Any, *rest: Any, **out: Any) -> Any:
    banks: list[Any] = [tw.quantize(bank, "fp8") for bank in rest[:3]]
    return tw.moe(x, *banks, *rest[3:], quantize_activations=True, **out)


def clamped_experts(*operands: Any) -> Any:
    x, gate, up, down, ids, shares, gate_bias, up_bias, down_bias = operands

    def expert(e: int) -> Any:
        g = np.minimum(x @ gate[e].T + gate_bias[e], LIMIT)
        u = np.clip(x @ up[e].T + up_bias[e], -LIMIT, LIMIT)
        return ((u + 1) * g / (1 + np.exp(-1.702 * g))) @ down[e].T + down_bias[e]

    return sum((shares * (ids == e)).sum(1, keepdims=True) * expert(e) for e in range(len(gate)))


def calibrated_moe(x: Any, *rest: Any, **out: Any) -> Any:
    for bank in rest[:3]:
        bank.input_scale = INPUT_SCALE
    return tw.moe(x, *rest, quantize_activations=True, **out)


def held_by_nvfp4(block_scales: list[float], d: Draw, m: int, n: int, k: int) -> list[Any]:
    """Every block has a 6, so its scale is known and no value is rounded."""
    codes = d.rng.choice(E2M1, (m, whole_blocks(k) // 16, 16))
    codes[..., 5] = 6
    values = codes * d.rng.choice(block_scales, (*codes.shape[:2], 1))
    return [values.reshape(m, -1).astype(d.dtype)]


def grouped_products(kind: str) -> Iterator[Case]:
    yield case(
        f"{kind}grouped",
        lambda d, m, n, k: draw_side(d, kind, m, n, k) + covering_groups(m),
        tw.grouped_linear,
        grouped,
        dtypes=DTYPES[kind],
    )
    yield into_out(f"{kind}grouped_with_gaps", kind, groups_with_gaps)
    yield case(
        f"{kind}paired",
        partial(paired_operands, kind),
        lambda left, right, *rest: tw.paired_grouped_linear(
            *rest, out=(left.clone(), right.clone())
        ),
        paired,
        dtypes=DTYPES[kind],
        takes_out=False,
    )


def quantized_layers(kind: str) -> Iterator[Case]:
    def operands(weights: int, d: Draw, m: int, n: int, k: int) -> list[Any]:
        x = draw_x(d, kind, m, k)
        return x + [part for _ in range(weights) for part in d.nvfp4_weight(n, k)]

    layer = partial(case, dtypes=DTYPES[kind])
    yield layer(
        f"{kind}linear", partial(operands, 1), tw.linear, lambda x, w: x @ w.T, least_scale=0.01
    )
    yield layer(f"{kind}swiglu", partial(operands, 2), tw.swiglu, partial(gated, "silu"), slack=1.5)


def held_by(format: str, d: Draw, *shape: int) -> Any:
    """Weights that `quantize` keeps as they are: every block has its largest codes."""
    codes, largest = {
        "mxfp4": (E2M1, [6]),
        "fp8": (np.arange(-15, 16) * 16, [448]),
        "int4": (np.arange(-8, 8), [-8, 7]),
    }[format]
    *rows, k = shape
    values = d.rng.choice(codes, (*rows, k // 32, 32)).astype(np.float64)
    values[..., : len(largest)] = largest
    octaves = d.rng.integers(-1, 2, (*rows, -(-k // 128))).repeat(128, -1)[..., :k]
    usual = np.floor(np.log2(np.std(codes) * max(k, 1) ** 0.5))
    return (values.reshape(shape) * 2 ** (octaves - usual)).astype(d.dtype)


def other_formats(format: str) -> Iterator[Case]:
    """The op quantizes its weights first."""

    def quantized(weight: Any) -> tw.QuantizedTensor:
        block = None if format == "mxfp4" else (1, 128)
        return tw.quantize(weight, format, block=block)

    def layer(d: Draw, m: int, n: int, k: int) -> list[Any]:
        k = -(-k // 32) * 32
        return [d.dense(m, k), held_by(format, d, n, k)]

    def bank(d: Draw, m: int, n: int, k: int) -> list[Any]:
        k = -(-k // 32) * 32
        return [d.dense(m, k), held_by(format, d, EXPERTS, n, k), *covering_groups(m)]

    # These take another path through `quantize` than the products do.
    options: dict[str, Any] = {"fp8": {"block": "tensor"}, "int4": {"zero_points": True}}
    yield round_trip(
        f"quantize_{format}",
        lambda d, m, n, k: [held_by(format, d, m, -(-k // 32) * 32)],
        lambda x: tw.quantize(x, format, **options.get(format, {})).dequantize(),
        np.asarray,
    )
    yield case(
        f"{format}_linear",
        layer,
        lambda x, w, **out: tw.linear(x, quantized(w), **out),
        lambda x, w: x @ w.T,
        least_scale=0.01,
    )
    yield case(
        f"{format}_grouped",
        bank,
        lambda x, w, *groups, **out: tw.grouped_linear(x, quantized(w), *groups, **out),
        grouped,
    )


round_trip = partial(case, dtypes=(*NARROW, "float32"), takes_out=False)

register(
    round_trip(
        "quantize", partial(held_by_nvfp4, [1]), lambda x: tw.quantize(x).dequantize(), np.asarray
    ),
    round_trip(
        "quantize_with_a_scale",
        partial(held_by_nvfp4, [0.25, 0.875, 1.5, 13]),
        lambda x: tw.quantize(x, global_scale=1.0).dequantize(),
        np.asarray,
    ),
    case(
        "dequantize",
        lambda d, m, n, k: d.nvfp4(m, k),
        partial(tw.dequantize, dtype="bfloat16"),
        np.asarray,
        dtypes=("bfloat16",),
    ),
    case(
        "dequantize_a_bank",
        lambda d, m, n, k: d.nvfp4(EXPERTS, m, k),
        tw.dequantize,
        np.asarray,
        dtypes=("float32",),
    ),
    *(made for kind in DTYPES for made in grouped_products(kind)),
    *(made for kind in DTYPES if kind for made in quantized_layers(kind)),
    # The formula leaves the rounding of the weights and the activations out.
    case(
        "fp8_rounded_moe",
        partial(moe_operands, ""),
        fp8_rounded_moe,
        moe,
        dtypes=("bfloat16",),
        slack=40,
        element_slack=10,
    ),
    *(made for format in OTHER_FORMATS for made in other_formats(format)),
    case(
        "fp8_both_linear",
        lambda d, m, n, k: [held_by("fp8", d, rows, -(-k // 32) * 32) for rows in (m, n)],
        lambda x, w, **out: tw.linear(
            tw.quantize(x, "fp8", block=(1, 128)), tw.quantize(w, "fp8"), **out
        ),
        lambda x, w: x @ w.T,
        dtypes=("bfloat16",),
        least_scale=0.01,
    ),
    case(
        "paired_with_itself",
        lambda d, m, n, k: draw_side(d, "nvfp4_", m, n, k) + covering_groups(m),
        lambda x, w, *groups: tw.paired_grouped_linear(x, w, x, w, *groups),
        lambda *operands: (grouped(*operands),) * 2,
        takes_out=False,
    ),
    into_out("grouped_sharing_rows", "nvfp4_both_", groups_that_share_rows, pure=False),
    # A layer rounds three times.
    case("moe", partial(moe_operands, ""), tw.moe, moe, dtypes=NARROW + WIDE, slack=2),
    case("biased_moe", biased_operands, biased_moe, clamped_experts, dtypes=NARROW + WIDE, slack=2),
    case("nvfp4_moe", partial(moe_operands, "nvfp4_"), tw.moe, moe, slack=2),
    # A rounding before the second quantizing can flip a code.
    case(
        "calibrated_moe",
        partial(moe_operands, "nvfp4_"),
        calibrated_moe,
        partial(moe, rounded=lambda x: round_to_nvfp4(wide(x.astype("bfloat16")), INPUT_SCALE)),
        dtypes=("bfloat16",),
        slack=15,
        element_slack=25,
    ),
    # Each row finds its own scale, and the formula leaves that quantizing out.
    case(
        "rounded_moe",
        partial(moe_operands, "nvfp4_"),
        partial(tw.moe, quantize_activations=True),
        moe,
        dtypes=("bfloat16",),
        slack=80,
        element_slack=25,
    ),
)


def trials_of_plans(tier: str) -> Iterator[OpTrial]:
    yield OpTrial("grouped", "bfloat16", (70, 72, 72), ranks=range(4))
    yield OpTrial("nvfp4_moe", "float16", (1, 48, 80))
    yield OpTrial("nvfp4_linear", "bfloat16", (20, 2100, 48), few_sms=True)
    yield OpTrial(
        "nvfp4_linear", "bfloat16", (3, 40, 4600), ranks=range(9)
    )  # its ring wraps around
    yield OpTrial("nvfp4_moe", "bfloat16", (3, 96, 1120))
    for format in OTHER_FORMATS:  # with rows of 45 scales, and every number of tokens' kernel
        yield OpTrial(f"{format}_linear", "bfloat16", (3, 40, 1440), ranks=range(6))
        yield OpTrial(f"{format}_linear", "float16", (1, 40, 1440))
    if tier == "sm90":  # every tile, with multicast and with split-K
        yield OpTrial("fp8_both_linear", "bfloat16", (150, 264, 1120), ranks=range(12))
        # Wide tiles, which are the last choice for so few tokens, and twins.
        yield OpTrial("nvfp4_linear", "bfloat16", (7, 520, 704), ranks=(99,))
        yield OpTrial("int4_linear", "bfloat16", (12, 200, 4096), ranks=range(3))
    if tier in ("cpu", "simt"):
        yield OpTrial("moe", "float64", ODD)
        yield OpTrial("quantize", "float16", (21, 0, 80), offset=1)
    else:
        yield OpTrial("grouped", "float16", ODD, offset=1)
