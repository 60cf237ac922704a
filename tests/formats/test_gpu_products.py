"""Products in every format on the GPU, under each of their plans."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nvfp4_reference as reference
import product_reference as dense
import tilewright as tw
from format_reference import (
    FP8,
    INT4,
    MXFP4,
    NVFP4,
    SCHEMES,
    drawn,
    every_code_and_scale,
    in_schemes,
)
from nvfp4_checks import check_plans, index_arrays, output, random_choices, shuffled_routing
from support import LAYOUTS, numpy_dtype, place, randn, to_float64, unit_roundoff

in_dtypes = pytest.mark.parametrize("dtype", ["bfloat16", "float16"])


def floats(stored):
    with np.errstate(over="ignore"):
        return stored.values.astype(np.float32)


def linear(x, stored, *bias, **options):
    return with_rounding(dense.linear(x, floats(stored), *bias, **options), x, stored)


def with_rounding(expected, x, stored, matrix=...):
    """The MMA may take an INT4 weight rounded to x's dtype. The errors' squares add up."""
    if stored.scheme.format != "int4":
        return expected
    spread = np.sqrt(x.astype(np.float64) ** 2 @ (stored.values[matrix] ** 2).T)
    return expected._replace(error=expected.error + 4 * unit_roundoff(x.dtype.name) * spread)


class Exactly:
    """0 times a weight that is not finite is NaN, so all of its row may be."""

    def __init__(self, value, finite_rows):
        self.value, self.finite_rows = value, finite_rows

    def check(self, actual):
        sides = (side[:, self.finite_rows].astype(np.float32) for side in (actual, self.value))
        np.testing.assert_array_equal(*sides)


@in_schemes()
@in_dtypes
def test_every_code_and_scale(gpu_tier, scheme, dtype, rng):
    stored = every_code_and_scale(scheme, rng)
    if scheme.format == "fp8":
        stored.codes[stored.codes & 0x7F == 0x7F] = 0
    # Small and large tokens reach scales beyond float16's range. INT4 rounds its weights first.
    is_int4 = scheme.format == "int4"
    sizes = np.ones(256) if is_int4 else 2.0 ** rng.integers(-14, 16, 256)
    sizes = np.maximum(sizes, 1) if dtype == "bfloat16" else sizes
    with np.errstate(over="ignore", invalid="ignore"):
        weights = floats(stored).astype(numpy_dtype(dtype if is_int4 else "float32"))
        values = np.float32(stored.values.T * sizes[:, None]).astype(numpy_dtype(dtype))
    finite = np.isfinite(weights).all(1)
    assert finite.mean() > 0.5
    weight, eye = stored.on("cuda"), place(np.diag(sizes).astype(numpy_dtype(dtype)), "cuda")
    for rows in (slice(None), slice(31, 32), slice(126, 130), slice(130, 154)):
        check_plans(
            gpu_tier,
            lambda out, rows=rows: tw.linear(eye[rows], weight, out=out),
            output(Exactly(values[rows], finite), dtype, gpu_tier),
            context=f"{rows}",
        )


@in_schemes([NVFP4, MXFP4, FP8[0], FP8[1], INT4[0], INT4[1]])
@in_dtypes
@pytest.mark.parametrize("m", [1, 70])
def test_a_nan_spoils_its_row_and_no_other(gpu_tier, scheme, dtype, m, rng):
    stored, x = drawn(rng, scheme, (24, 256)), randn(rng, (m, 256), dtype)
    stored.scales[5, -1] = {"nvfp4": 0x7F, "mxfp4": 0xFF}.get(scheme.format, np.nan)
    if scheme.format == "fp8":
        stored.codes[[9, 10], [0, 255]] = 0x7F, 0xFF
    operands = place(x, "cuda"), stored.on("cuda")
    expected = output(linear(x, stored), dtype, gpu_tier)
    check_plans(gpu_tier, lambda out: tw.linear(*operands, out=out), expected)


@in_schemes()
@pytest.mark.parametrize(
    ("dtype", "m", "n", "k"),
    [
        ("bfloat16", 1, 150, 2880),
        ("float16", 7, 70, 2880),
        ("bfloat16", 40, 262, 1120),
        ("float16", 131, 131, 645),
        ("bfloat16", 150, 72, 1056),
    ],
)
def test_a_layer(gpu_tier, scheme, dtype, m, n, k, rng):
    k = scheme.fit(k)
    x, bias, residual = (randn(rng, shape, dtype) for shape in ((m, k), (n,), (m, n)))
    weight = drawn(rng, scheme, (n, k))
    operands = place(x, "cuda"), weight.on("cuda")
    check_plans(
        gpu_tier,
        lambda out: tw.linear(*operands, out=out),
        output(linear(x, weight), dtype, gpu_tier),
    )
    options = {"bias": place(bias, "cuda"), "residual": place(residual, "cuda")}
    check_plans(
        gpu_tier,
        lambda out: tw.linear(*operands, **options, activation="relu", out=out),
        output(linear(x, weight, bias, activation="relu", residual=residual), dtype, gpu_tier),
    )


@in_schemes([NVFP4, FP8[0], INT4[0]])
@pytest.mark.parametrize("addends", [["bias"], ["residual"], ["bias", "residual"]], ids="-".join)
def test_addends_of_many_tokens(gpu_tier, scheme, addends, rng):
    x, weight = randn(rng, (283, 256), "bfloat16"), drawn(rng, scheme, (202, 256))
    shapes = {"bias": (202,), "residual": (283, 202)}
    given = {name: randn(rng, shapes[name], "bfloat16") for name in addends}
    expected = linear(x, weight, given.get("bias"), residual=given.get("residual"))
    operands = place(x, "cuda"), weight.on("cuda")
    options = {name: place(array, "cuda") for name, array in given.items()}
    check_plans(
        gpu_tier,
        lambda out: tw.linear(*operands, **options, out=out),
        output(expected, "bfloat16", gpu_tier),
    )


@in_schemes()
@pytest.mark.parametrize(("m", "n", "k"), [(3, 140, 1440), (70, 140, 480)])
def test_a_gated_layer(gpu_tier, scheme, m, n, k, rng):
    x = randn(rng, (m, k), "bfloat16", 0.1)
    gate, up = (drawn(rng, scheme, (n, k)) for _ in range(2))
    operands = place(x, "cuda"), gate.on("cuda"), up.on("cuda", "padded")
    expected = linear(x, gate).activated("silu").times(linear(x, up))
    check_plans(
        gpu_tier, lambda out: tw.swiglu(*operands, out=out), output(expected, "bfloat16", gpu_tier)
    )


@given(
    st.sampled_from(SCHEMES),
    st.sampled_from(["bfloat16", "float16"]),
    st.tuples(st.integers(1, 40), st.integers(1, 140), st.integers(1, 700)),
    st.tuples(*[st.sampled_from(LAYOUTS)] * 4),
)
def test_any_size_and_layout(gpu_tier, scheme, dtype, sizes, layouts):
    rng, (m, n, k) = np.random.default_rng(0), sizes
    x, stored = randn(rng, (m, scheme.fit(k)), dtype), drawn(rng, scheme, (n, scheme.fit(k)))
    weight = stored.on("cuda", layouts[0])
    weight.packed = place(stored.packed, "cuda", layouts[1])
    tokens = place(x, "cuda", layouts[2])
    expected = output(linear(x, stored), dtype, gpu_tier, layouts[3])
    check_plans(gpu_tier, lambda out: tw.linear(tokens, weight, out=out), expected)


@in_schemes([MXFP4, FP8[1], INT4[2], INT4[3]])
@pytest.mark.parametrize("start", [1, 2, 3])
def test_scales_whose_rows_start_anywhere(gpu_tier, scheme, start, rng):
    whole, first = drawn(rng, scheme, (70, 1408)), start * scheme.cols
    q = whole.on("cuda")
    weight = tw.QuantizedTensor(
        q.packed[:, first * q.packed.shape[1] // 1408 :],
        q.scales[:, start:],
        format=scheme.format,
        block=(1, scheme.cols),
        zero_points=q.zero_points[:, start:] if scheme.zero_points else None,
    )
    x = randn(rng, (9, 1408), "bfloat16")
    x[:, :first] = 0
    tokens = place(x[:, first:], "cuda")
    expected = output(linear(x, whole), "bfloat16", gpu_tier)
    check_plans(gpu_tier, lambda out: tw.linear(tokens, weight, out=out), expected)


def grouped(x, bank, routing):
    expected = reference.grouped_linear(x, floats(bank), routing, None)
    for matrix, count, first in zip(*routing, strict=True):
        rows = slice(first, first + count)
        part = expected._replace(error=expected.error[rows])
        expected.error[rows] = with_rounding(part, x[rows], bank, matrix).error
    return expected


@in_schemes()
@pytest.mark.parametrize("rows", [[1, 70, 0, 19], [0] * 37 + [2, 0, 5, 1] + [0] * 130 + [3]])
def test_groups_and_pairs(gpu_tier, scheme, rows, rng):
    routing, m = shuffled_routing(rng, rows, 3)
    x, banks = randn(rng, (m, 608), "bfloat16"), [drawn(rng, scheme, (3, n, 608)) for n in (140, 9)]
    tokens, (left, right) = place(x, "cuda"), (bank.on("cuda") for bank in banks)
    groups = index_arrays(routing, "cuda")
    results = [output(grouped(x, bank, routing), "bfloat16", gpu_tier) for bank in banks]
    check_plans(gpu_tier, lambda out: tw.grouped_linear(tokens, left, *groups, out=out), results[0])
    results[0][0].restore()
    check_plans(
        gpu_tier,
        lambda *out: tw.paired_grouped_linear(tokens, left, tokens, right, *groups, out=out),
        *results,
    )


@in_schemes([NVFP4, MXFP4, FP8[0], INT4[0], INT4[1]])
def test_groups_at_the_edges_of_wide_tiles(gpu_tier, scheme, rng):
    routing, m = shuffled_routing(rng, [192, 193, 0, 256, 257, 1, 288, 289], 2)
    x, bank = randn(rng, (m, 704), "bfloat16"), drawn(rng, scheme, (2, 390, 704))
    operands = place(x, "cuda"), bank.on("cuda"), *index_arrays(routing, "cuda")
    expected = output(grouped(x, bank, routing), "bfloat16", gpu_tier)
    check_plans(gpu_tier, lambda out: tw.grouped_linear(*operands, out=out), expected)


@in_schemes([NVFP4, MXFP4, FP8[0], FP8[1]])
@pytest.mark.parametrize("tokens", [1, 3, 40])
def test_experts_whose_gate_and_up_rows_alternate(gpu_tier, scheme, tokens, rng):
    x, choices = randn(rng, (tokens, 224), "bfloat16", 0.1), random_choices(rng, tokens, 5, 3)
    both, down = drawn(rng, scheme, (5, 320, 224)), drawn(rng, scheme, (5, 224, 160))
    q, values = both.on("cuda"), floats(both)
    operands = place(x, "cuda"), q[:, 0::2], q[:, 1::2], down.on("cuda")
    routing = [place(array, "cuda") for array in choices]
    expected = reference.moe(x, values[:, 0::2], values[:, 1::2], floats(down), *choices)
    check_plans(
        gpu_tier,
        lambda out: tw.moe(*operands, *routing, out=out),
        output(expected, "bfloat16", gpu_tier),
    )


@pytest.mark.parametrize("of_x", [FP8[0], FP8[1], FP8[3]], ids=str)
@in_schemes(FP8)
def test_fp8_tokens_lose_no_bit(gpu_tier, of_x, scheme, rng):
    x, weight = drawn(rng, of_x, (70, 1100)), drawn(rng, scheme, (140, 1100))
    operands = x.on("cuda"), weight.on("cuda")
    expected = output(dense.linear(floats(x), floats(weight)), "bfloat16", gpu_tier)
    check_plans(gpu_tier, lambda out: tw.linear(*operands, out=out), expected)


def rounded_to_fp8(rows, block, given):
    padded = np.pad(rows.astype(np.float32), ((0, 0), (0, -rows.shape[1] % block)))
    blocks = padded.reshape(len(rows), -1, block)
    scales = given or np.abs(blocks).max(-1, keepdims=True) / np.float32(448)
    codes = np.clip(blocks / scales, -448, 448).astype(ml_dtypes.float8_e4m3fn)
    return (codes.astype(np.float64) * scales).reshape(padded.shape)[:, : rows.shape[1]]


@in_schemes(FP8[:3])
@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("tokens", [1, 90])
def test_experts_that_round_their_inputs_to_fp8(tier, scheme, calibrated, tokens, rng):
    x, (ids, weights) = (
        randn(rng, (tokens, 400), "bfloat16", 0.1),
        random_choices(rng, tokens, 3, 2),
    )
    ids[1::7, 1] = -1
    banks = [drawn(rng, scheme, (3, *shape)) for shape in ((272, 400), (272, 400), (400, 272))]
    placed = [bank.on(tier.device) for bank in banks]
    input_scales = np.float32([[1, 2, 4], [3, 1, 5], [90, 70, 110]]) / 1000
    for q, scales in zip(placed, input_scales, strict=True):
        q.input_scale = place(scales, tier.device) if calibrated else None

    expected = np.zeros(x.shape)
    for expert, (gate, up, down) in enumerate(zip(*(bank.values for bank in banks), strict=True)):
        rows, choices = np.nonzero(ids == expert)
        if len(rows) == 0:
            continue
        first, second = input_scales[:2, expert].max(), input_scales[2, expert]
        inputs = rounded_to_fp8(x[rows], scheme.cols or 400, calibrated and first)
        hidden = (dense.activate(inputs @ gate.T, "silu") * (inputs @ up.T)).astype(x.dtype)
        hidden = rounded_to_fp8(hidden, scheme.cols or 272, calibrated and second)
        expected[rows] += weights[rows, choices, None] * (hidden @ down.T)

    x, ids, weights = (place(array, tier.device) for array in (x, ids, weights))
    actual = to_float64(tw.moe(x, *placed, ids, weights, quantize_activations=True))
    # Rounding changes a row by a twentieth. A hidden value on the other side of a tie does less.
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert np.median(errors) < 0.012
    assert errors.max() < 0.035
