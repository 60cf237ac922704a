"""FP8 tokens times FP8 weights, which Hopper multiplies on its FP8 tensor cores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nvfp4_reference as reference
import product_reference as dense
import tilewright as tw
from format_reference import FP8, Stored, drawn, in_schemes
from nvfp4_checks import check_plans, index_arrays, output, shuffled_routing
from support import LAYOUTS, place, randn

BY_ROW, BY_128, BY_TILE, BY_TENSOR = FP8
PAIRS = [(BY_ROW, BY_ROW), (BY_128, BY_TILE), (BY_TENSOR, BY_TENSOR), (BY_128, BY_ROW)]
in_pairs = pytest.mark.parametrize(("of_x", "of_weight"), PAIRS, ids=str)


def floats(stored):
    return stored.values.astype(np.float32)


def linear(x, weight, *bias, **options):
    return dense.linear(floats(x), floats(weight), *bias, precision="fp8", **options)


@in_pairs
@pytest.mark.parametrize(("m", "n", "k"), [(1, 136, 2880), (70, 300, 1104), (333, 520, 400)])
def test_a_layer(gpu_tier, of_x, of_weight, m, n, k, rng):
    x, weight = drawn(rng, of_x, (m, k)), drawn(rng, of_weight, (n, k))
    operands = x.on("cuda"), weight.on("cuda")
    tw.linear(*operands)
    assert (tw.last_kernel().type == tw.KernelType.FP8_MMA) == (gpu_tier.name == "sm90")
    expected = output(linear(x, weight), "bfloat16", gpu_tier)
    check_plans(gpu_tier, lambda out: tw.linear(*operands, out=out), expected)

    dtype = "float16" if m == 70 else "bfloat16"
    bias, residual = randn(rng, (n,), dtype), randn(rng, (m, n), dtype)
    options = {"bias": place(bias, "cuda"), "residual": place(residual, "cuda")}
    check_plans(
        gpu_tier,
        lambda out: tw.linear(*operands, **options, activation="relu", out=out),
        output(linear(x, weight, bias, activation="relu", residual=residual), "bfloat16", gpu_tier),
    )


@in_pairs
@pytest.mark.parametrize(("m", "n", "k"), [(3, 140, 1440), (270, 264, 480)])
def test_a_gated_layer(gpu_tier, of_x, of_weight, m, n, k, rng):
    x, gate, up = drawn(rng, of_x, (m, k)), *(drawn(rng, of_weight, (n, k)) for _ in range(2))
    operands = x.on("cuda"), gate.on("cuda"), up.on("cuda")
    expected = linear(x, gate).activated("silu").times(linear(x, up))
    check_plans(
        gpu_tier, lambda out: tw.swiglu(*operands, out=out), output(expected, "bfloat16", gpu_tier)
    )


@in_pairs
@pytest.mark.parametrize("rows", [[1, 270, 0, 64, 19], [0] * 37 + [2, 0, 130, 1] + [0] * 70 + [3]])
def test_groups_and_pairs(gpu_tier, of_x, of_weight, rows, rng):
    routing, m = shuffled_routing(rng, rows, 3)
    x, banks = drawn(rng, of_x, (m, 608)), [drawn(rng, of_weight, (3, n, 608)) for n in (264, 9)]

    def grouped(bank):
        expected = reference.grouped_linear(floats(x), floats(bank), routing, None)
        for matrix, count, first in zip(*routing, strict=True):
            own = floats(x)[first : first + count], floats(bank)[matrix]
            expected.error[first : first + count] = dense.linear(*own, precision="fp8").error
        return output(expected, "bfloat16", gpu_tier)

    tokens, (left, right) = x.on("cuda"), (bank.on("cuda") for bank in banks)
    groups = index_arrays(routing, "cuda")
    check_plans(
        gpu_tier, lambda out: tw.grouped_linear(tokens, left, *groups, out=out), grouped(banks[0])
    )
    check_plans(
        gpu_tier,
        lambda *out: tw.paired_grouped_linear(tokens, left, tokens, right, *groups, out=out),
        *map(grouped, banks),
    )


@in_schemes([BY_ROW, BY_TILE])
def test_a_long_sum_of_equal_terms_keeps_every_bit(gpu_tier, scheme):
    """The tensor cores' own sum would stop growing."""

    def constant(of, shape, code):
        scales = np.ones(of.scales_shape(shape), np.float32)
        return Stored(of, np.full(shape, code, np.uint8), scales)

    x, weight = constant(BY_ROW, (130, 1 << 15), 0x39), constant(scheme, (130, 1 << 15), 0x38)
    operands = x.on("cuda"), weight.on("cuda")
    expected = output(dense.exactly(floats(x) @ floats(weight).T), "bfloat16", gpu_tier)
    check_plans(gpu_tier, lambda out: tw.linear(*operands, out=out), expected)


def test_each_cta_takes_many_tiles(gpu_tier, rng):
    x, weight = drawn(rng, BY_128, (2500, 272)), drawn(rng, BY_TILE, (4200, 272))
    operands = x.on("cuda"), weight.on("cuda")
    expected = output(linear(x, weight), "bfloat16", gpu_tier)
    check_plans(gpu_tier, lambda out: tw.linear(*operands, out=out), expected)


@given(
    st.sampled_from(PAIRS),
    st.tuples(st.integers(1, 300), st.integers(1, 300), st.integers(1, 40)),
    st.sampled_from(LAYOUTS),
)
def test_any_size_and_result_layout(gpu_tier, schemes, sizes, layout):
    rng, (m, n, units) = np.random.default_rng(0), sizes
    x, weight = drawn(rng, schemes[0], (m, 16 * units)), drawn(rng, schemes[1], (n, 16 * units))
    operands = x.on("cuda"), weight.on("cuda")
    expected = output(linear(x, weight), "bfloat16", gpu_tier, layout)
    check_plans(gpu_tier, lambda out: tw.linear(*operands, out=out), expected)
