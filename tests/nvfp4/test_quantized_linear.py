"""linear and gated_linear with NVFP4 operands."""

import numpy as np
import pytest

import nvfp4_reference as reference
import product_reference as dense
import tilewright as tw
from nvfp4_checks import (
    BF16_FP4,
    FP4_FP4,
    FP16_FP4,
    NVFP4,
    QUANTIZED,
    Formats,
    check_gated,
    check_linear,
    check_plans,
    constant_parts,
    in_formats,
    ones,
    output,
    quantized,
    random_operand,
    random_parts,
    random_weight,
)
from nvfp4_reference import NAN_SCALE, SCALE_OF_ONE, Parts
from support import LAYOUTS, assert_same_bits, numpy_dtype, place, to_float64


def every_pair(k):
    """[127, k]: row s has scale s, and each of its blocks has the 16 codes in another order."""
    row, column = np.indices((127, k))
    codes = (column + column // 16 + row) % 16
    scales = row[:, ::16].astype(np.uint8)
    return Parts(reference.pack(codes), scales, np.ones((), np.float32))


def identity(k, format, device):
    if format != NVFP4:
        return place(np.eye(k).astype(numpy_dtype(format)), device)
    codes = np.eye(k, dtype=np.uint8) * reference.CODE_OF_ONE
    return quantized(constant_parts((k, k))._replace(packed=reference.pack(codes)), device)


class Exact(dense.Expected):
    def check(self, actual, context=""):
        np.testing.assert_array_equal(to_float64(actual), self.value)


def check_exactly(tier, formats, x, weight, value):
    expected = Exact(to_float64(value), 0, 0)
    call = lambda out: tw.linear(x, weight, out=out)  # noqa: E731
    check_plans(tier, call, output(expected, formats.result, tier))


@in_formats(*QUANTIZED)
@pytest.mark.parametrize("k", [48, 64, 256])
def test_every_code_and_scale_of_a_weight_is_decoded_exactly(tier, formats, k):
    pairs = every_pair(k)
    x, weight = identity(k, formats.x, tier.device), quantized(pairs, tier.device)
    check_exactly(tier, formats, x, weight, reference.dequantize(pairs).T)


@in_formats(FP4_FP4, Formats(NVFP4, "bfloat16"))
@pytest.mark.parametrize("k", [48, 64, 256])
def test_every_code_and_scale_of_x_is_decoded_exactly(tier, formats, k):
    pairs = every_pair(k)
    x, weight = quantized(pairs, tier.device), identity(k, formats.weight, tier.device)
    check_exactly(tier, formats, x, weight, reference.dequantize(pairs))


@in_formats(*QUANTIZED)
def test_the_smallest_and_the_largest_scale(tier, formats):
    weight = constant_parts((2, 64))
    weight.scales[:] = [[0x01], [0x7E]]
    x = ones((3, 64), formats.x, tier.device)
    check_exactly(tier, formats, x, quantized(weight, tier.device), [[0.125, 28672]] * 3)


def test_the_global_scale_is_applied_before_float16_overflows(tier):
    weight = quantized(constant_parts((8, 64), 7, 0x7E, 1 / 2688), tier.device)
    x = ones((2, 64), "float16", tier.device)
    check_exactly(tier, FP16_FP4, x, weight, np.full((2, 8), 64))


@in_formats(*QUANTIZED)
@pytest.mark.parametrize(
    ("m", "n", "k"), [(3, 72, 64), (5, 130, 256), (5, 232, 256), (5, 464, 256)]
)
def test_ragged_rows_with_nan_in_the_padding_of_the_scales(tier, formats, m, n, k):
    x = ones((m, k), formats.x, tier.device)
    weight = quantized(constant_parts((n, k)), tier.device, "padded")
    check_exactly(tier, formats, x, weight, np.full((m, n), k))


@in_formats(*QUANTIZED)
@pytest.mark.parametrize(("op", "value"), [(tw.swiglu, 14.093), (tw.geglu, 15.637)])
def test_gate_and_up_have_their_own_global_scales(tier, formats, op, value):
    gate, up = (
        quantized(constant_parts((24, 64), global_scale=scale), tier.device)
        for scale in (1 / 32, 1 / 8)
    )
    result = op(ones((3, 64), formats.x, tier.device), gate, up)
    assert_same_bits(result, np.full((3, 24), value).astype(numpy_dtype(formats.result)))


@in_formats(*QUANTIZED)
@pytest.mark.parametrize(("scale", "column"), [(NAN_SCALE, np.nan), (SCALE_OF_ONE | 0x80, 96)])
def test_a_nan_or_negative_scale_reaches_its_own_column_only(tier, formats, scale, column):
    weight = constant_parts((20, 128))
    weight.scales[5, 3] = scale
    value = np.full((4, 20), 128.0)
    value[:, 5] = column
    x = ones((4, 128), formats.x, tier.device)
    check_exactly(tier, formats, x, quantized(weight, tier.device), value)


@in_formats(*QUANTIZED)
@pytest.mark.parametrize(
    "shape", [(1, 1, 16), (1, 300, 512), (37, 1, 80), (2, 3, 19, 70, 192), (3, 21, 136, 256)]
)
def test_random_operands(tier, formats, shape):
    check_linear(tier, formats, shape)
    check_gated(tier, formats, shape)


def test_x_may_be_a_vector(tier):
    check_linear(tier, BF16_FP4, (40, 64), bias=True)


@pytest.mark.parametrize("tier", ["cpu"], indirect=True)
def test_x_may_be_float32_on_the_cpu(tier):
    formats = Formats("float32", NVFP4)
    check_linear(tier, formats, (33, 700, 1040), bias=True, activation="gelu")
    check_gated(tier, formats, (33, 70, 208))


@in_formats(*QUANTIZED)
@pytest.mark.parametrize("activation", dense.ACTIVATIONS)
def test_epilogues(tier, formats, activation):
    shape = (41, 136, 128)
    check_linear(tier, formats, shape, bias=True, activation=activation, residual="padded")
    check_gated(tier, formats, shape, activation=activation)


def test_linear_bias_gelu_and_a_residual_in_place(tier, rng):
    x = random_operand(rng, (19, 64), "float16", tier.device)
    weight = random_weight(rng, (72, 64), NVFP4, tier.device)
    bias, stream = (random_operand(rng, s, "float16", tier.device) for s in [(72,), (19, 72)])
    result = tw.linear_bias_gelu(
        x.array, weight.array, bias.array, residual=stream.array, out=stream.array
    )
    assert result is stream.array
    dense.linear(
        x.values, weight.values, bias.values, activation="gelu_tanh", residual=stream.values
    ).check(result)


def test_out_may_be_x(tier, rng):
    x = random_operand(rng, (70, 320), "bfloat16", tier.device)
    weight = random_weight(rng, (320, 320), NVFP4, tier.device)
    tw.linear(x.array, weight.array, out=x.array)
    dense.linear(x.values, weight.values).check(x.array)


@in_formats(BF16_FP4, FP4_FP4)
@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_each_operand_in_every_layout(tier, formats, layout):
    plain = "contiguous"
    for layouts in [(layout, plain, plain), (plain, layout, plain), (plain, plain, layout)]:
        check_linear(tier, formats, (19, 70, 256), layouts, bias=True, residual=layouts[2])
    check_gated(tier, formats, (19, 70, 256), up_layout=layout)


@in_formats(*QUANTIZED)
@pytest.mark.parametrize("shape", [(0, 8, 32), (3, 0, 32), (3, 8, 0)])
def test_empty_sizes(tier, formats, shape):
    check_linear(tier, formats, shape, bias=True)
    check_gated(tier, formats, shape)


@pytest.mark.parametrize(("start", "k"), [(0, 256), (16, 256), (32, 64), (64, 256), (256, 192)])
def test_a_shard_of_a_weight_along_k(tier, rng, start, k):
    whole = random_parts(rng, (70, 512), k**-0.5)
    placed = quantized(whole, tier.device)
    weight = tw.QuantizedTensor(
        placed.packed[:, start // 2 : (start + k) // 2],
        placed.scales[:, start // 16 : (start + k) // 16],
        float(whole.global_scale),
    )
    x = random_operand(rng, (9, k), "bfloat16", tier.device)
    expected = dense.linear(x.values, reference.dequantize(whole)[:, start : start + k])
    expected.check(tw.linear(x.array, weight))


def test_the_kernel_is_of_the_tier(tier):
    tw.linear(ones((40, 256), "bfloat16", tier.device), ones((128, 256), NVFP4, tier.device))
    assert tw.last_kernel().tier in tier.kernel_tiers
