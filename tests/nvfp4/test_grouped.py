"""grouped_linear and paired_grouped_linear: what the groups mean."""

import numpy as np
import pytest

import nvfp4_reference as reference
import tilewright as tw
from nvfp4_checks import (
    BF16,
    BF16_FP4,
    FP4_FP4,
    FP16,
    FP32,
    FP64,
    NVFP4,
    QUANTIZED,
    check_grouped,
    check_plans,
    check_routing,
    constant_parts,
    in_formats,
    index_arrays,
    ones,
    output,
    quantized,
    random_operand,
    random_weight,
    shuffled_routing,
)
from nvfp4_reference import Routing
from support import LAYOUTS, poisoned, to_float64

EVERY_FORMAT = (*QUANTIZED, BF16, FP16, FP32, FP64)
INDEX_DTYPES = ("int32", "uint32", "int64")


@in_formats(*QUANTIZED)
def test_each_matrix_has_its_own_global_scale(tier, formats):
    bank = constant_parts((3, 128, 128), global_scale=[1, 0.5, 0.25])
    bank.packed[0] = 0
    x, weights = ones((6, 128), formats.x, tier.device), quantized(bank, tier.device)
    for rows, offsets, values in [
        ([3, 0, 2, 1], [0, 3, 3, 5], [64, 64, 64, 32, 32, 64]),
        ([0, 1, 1, 4], [0, 0, 1, 2], [0, 32, 64, 64, 64, 64]),
    ]:
        groups = index_arrays(([1, 0, 2, 1], rows, offsets), tier.device)
        result = to_float64(tw.grouped_linear(x, weights, *groups))
        np.testing.assert_array_equal(result, np.outer(values, np.ones(128)))


@in_formats(*EVERY_FORMAT)
@pytest.mark.parametrize("k", [80, 192, 256])
def test_ragged_groups(tier, formats, k):
    check_grouped(tier, formats, [5, 0, 1, 37, 0, 16, 131], 75, k)


@in_formats(BF16, FP16, FP32)
@pytest.mark.parametrize("k", [1, 7, 24, 72, 131])
def test_ragged_k_of_dense_weights(tier, formats, k):
    check_grouped(tier, formats, [5, 0, 18], 35, k)


@in_formats(BF16_FP4, FP4_FP4, BF16, FP32)
@pytest.mark.parametrize("index_dtype", INDEX_DTYPES)
def test_ragged_groups_with_bad_indices_are_skipped(tier, formats, index_dtype):
    for indices in ([0, 1, 2, 1], [0, -1, 3, 1], [2**31 - 1, -(2**31), 2, 4]):
        routing = Routing(indices, [3, 2, 4, 1], [0, 3, 5, 9])
        check_routing(tier, formats, routing, (10, 3, 40, 64), index_dtype=index_dtype)


@in_formats(BF16_FP4, FP4_FP4, BF16, FP32)
@pytest.mark.parametrize("index_dtype", INDEX_DTYPES)
def test_ragged_groups_that_do_not_fit_are_skipped(tier, formats, index_dtype):
    most = 2**31 - 1
    rows_and_offsets = [(2, 0), (3, 10), (1, 12), (1, -1), (-4, 4), (most, 2), (2, most), (2, 10)]
    routing = Routing([1] * 8, *zip(*rows_and_offsets, strict=True))
    check_routing(tier, formats, routing, (12, 2, 40, 64), index_dtype=index_dtype)


def test_ragged_group_of_more_rows_than_x_is_skipped(tier):
    check_routing(tier, BF16_FP4, Routing([0], [13], [0]), (12, 2, 40, 64))


def test_ragged_int64_values_are_not_cut_to_32_bits(tier):
    wrap, most = 2**32, 2**63 - 1
    routing = Routing([wrap, 0, 0, 1, 1], [2, wrap + 2, 2, most, 2], [0, 2, wrap + 4, most, 6])
    check_routing(tier, BF16_FP4, routing, (8, 2, 40, 64), index_dtype="int64")


@in_formats(BF16_FP4, BF16)
@pytest.mark.parametrize("max_rows", [0, 1, 20, 33, 10**12])
def test_ragged_groups_are_cut_at_max_rows(tier, formats, max_rows):
    check_grouped(tier, formats, [5, 40, 20, 0, 70], 40, 64, max_rows=max_rows)


def test_a_group_must_fit_only_after_it_is_cut(tier):
    check_routing(tier, BF16_FP4, Routing([1], [1000], [4]), (8, 2, 40, 64), max_rows=4)


@in_formats(BF16_FP4, BF16)
@pytest.mark.parametrize("groups", [0, 1, 40])
def test_empty_groups_leave_out_untouched(tier, formats, groups):
    x, weights = (
        ones((4, 64), formats.x, tier.device),
        ones((2, 8, 64), formats.weight, tier.device),
    )
    out = poisoned((4, 8), formats.result, tier.device)
    routing = index_arrays(np.zeros((3, groups)), tier.device)
    assert tw.grouped_linear(x, weights, *routing, out=out.array) is out.array
    out.assert_untouched()


@in_formats(BF16_FP4, BF16)
@pytest.mark.parametrize("shape", [(0, 2, 8, 32), (4, 0, 8, 32), (4, 2, 0, 32), (4, 2, 8, 0)])
def test_empty_sizes(tier, formats, shape):
    check_routing(tier, formats, Routing([0, 1], [1, 2], [0, 2]), shape)


@in_formats(BF16_FP4, FP4_FP4, FP32)
def test_rows_of_no_group_are_zero_in_a_new_result(tier, formats, rng):
    x = random_operand(rng, (9, 64), formats.x, tier.device)
    weights = random_weight(rng, (2, 24, 64), formats.weight, tier.device)
    routing = Routing([1, 7, 0], [2, 2, 3], [6, 4, 1])
    groups = index_arrays(routing, tier.device)
    expected = reference.grouped_linear(x.values, weights.values, routing, elsewhere=0.0)
    for _ in range(2):  # the second results reuse the memory of the first
        single = tw.grouped_linear(x.array, weights.array, *groups)
        pair = tw.paired_grouped_linear(x.array, weights.array, x.array, weights.array, *groups)
        for result in (single, *pair):
            assert result.dtype == formats.result
            expected.check(result)
            result[...] = np.nan
        del single, pair, result


@in_formats(BF16_FP4, FP4_FP4, BF16)
@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_each_operand_in_every_layout(tier, formats, layout):
    plain = "contiguous"
    for layouts in [(layout, plain, plain), (plain, layout, plain), (plain, plain, layout)]:
        check_grouped(tier, formats, [5, 0, 19], 70, 256, layouts)


def test_one_global_scale_may_serve_a_whole_bank(tier):
    packed, scales, _ = constant_parts((3, 8, 64))
    weights = tw.QuantizedTensor(packed, scales, 0.25).to(tier.device)
    groups = index_arrays(([2, 1], [1, 1], [0, 1]), tier.device)
    result = tw.grouped_linear(ones((2, 64), "float16", tier.device), weights, *groups)
    np.testing.assert_array_equal(to_float64(result), np.full((2, 8), 16))


def test_out_may_be_x(tier, rng):
    routing, m = shuffled_routing(rng, [40, 3, 21], 2)
    x = random_operand(rng, (m, 320), "bfloat16", tier.device)
    weights = random_weight(rng, (2, 320, 320), NVFP4, tier.device)
    tw.grouped_linear(x.array, weights.array, *index_arrays(routing, tier.device), out=x.array)
    elsewhere = to_float64(x.values)
    reference.grouped_linear(x.values, weights.values, routing, elsewhere=elsewhere).check(x.array)


@in_formats(*EVERY_FORMAT)
@pytest.mark.parametrize(
    "sizes", [[(72, 256), (72, 256)], [(300, 64), (9, 528)]], ids=["alike", "unlike"]
)
def test_ragged_pairs(tier, formats, sizes, rng):
    routing, m = shuffled_routing(rng, [5, 0, 1, 70, 16, 2], 3)
    routing.indices[-1] = 3
    groups = index_arrays(routing, tier.device)
    operands, results = [], []
    for n, k in sizes:
        x = random_operand(rng, (m, k), formats.x, tier.device)
        weights = random_weight(rng, (3, n, k), formats.weight, tier.device)
        operands += [x.array, weights.array]
        expected = reference.grouped_linear(x.values, weights.values, routing, max_rows=66)
        results.append(output(expected, formats.result, tier))

    def call(*out):
        left, right = tw.paired_grouped_linear(*operands, *groups, max_rows=66, out=out)
        assert left is out[0]
        assert right is out[1]

    check_plans(tier, call, *results)


@pytest.mark.parametrize("weight", [NVFP4, "bfloat16"])
def test_a_pair_with_one_side_quantized(gpu_tier, weight, rng):
    """Each block goes back and forth between tokens that it decodes and tokens that it copies."""
    routing, m = shuffled_routing(rng, [130, *rng.integers(0, 20, 200)], 3)
    operands, results = [], []
    for x_format, n, k in [(NVFP4, 40, 512), ("bfloat16", 264, 320)]:
        x = random_operand(rng, (m, k), x_format, gpu_tier.device)
        weights = random_weight(rng, (3, n, k), weight, gpu_tier.device)
        operands += [x.array, weights.array]
        expected = reference.grouped_linear(x.values, weights.values, routing)
        results.append(output(expected, "bfloat16", gpu_tier))
    groups = index_arrays(routing, gpu_tier.device)
    check_plans(
        gpu_tier, lambda *out: tw.paired_grouped_linear(*operands, *groups, out=out), *results
    )
