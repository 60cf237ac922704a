"""The whole mixture-of-experts layer."""

import numpy as np
import pytest

import nvfp4_reference as reference
import product_reference as dense
import tilewright as tw
from nvfp4_checks import (
    BF16,
    BF16_FP4,
    FP16,
    FP16_FP4,
    FP32,
    FP64,
    Layer,
    Operand,
    check_moe,
    in_formats,
    random_choices,
    random_weight,
)
from support import LAYOUTS, assert_close, assert_same_bits, place, randn, to_float64, unit_roundoff


@in_formats(BF16_FP4, FP16_FP4, BF16, FP16, FP32, FP64)
@pytest.mark.parametrize(
    ("shape", "top_k"), [((1, 8, 256, 64), 3), ((37, 5, 80, 48), 2), ((150, 3, 192, 256), 2)]
)
def test_ragged_layers(tier, formats, shape, top_k, rng):
    check_moe(tier, formats, shape, *random_choices(rng, *shape[:2], top_k))


@pytest.mark.parametrize("activation", dense.ACTIVATIONS)
def test_each_activation(tier, activation, rng):
    choices = random_choices(rng, 9, 4, 2)
    check_moe(tier, FP16_FP4, (9, 4, 64, 32), *choices, activation=activation)


@pytest.mark.parametrize(
    ("tokens", "experts", "top_k"), [(40, 300, 8), (5000, 9, 3), (3, 1100, 40)]
)
def test_many_experts_or_tokens(tier, tokens, experts, top_k, rng):
    check_moe(
        tier, BF16_FP4, (tokens, experts, 16, 16), *random_choices(rng, tokens, experts, top_k)
    )


@in_formats(BF16_FP4, BF16)
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_ragged_ids_out_of_range_add_nothing(tier, formats, dtype, rng):
    ids, weights = random_choices(rng, 12, 4, 3)
    ids = ids.astype(np.int64)
    ids[0], ids[1, 0], ids[5, 1], ids[7, 2] = -1, 4, 2**31 - 1, -(2**31)
    if dtype == "int64":
        ids[9, 0] = 2**32 + 1
    weights[0], weights[1, 0] = np.nan, np.inf
    check_moe(tier, formats, (12, 4, 64, 32), ids.astype(dtype), weights)


def test_ragged_routing_to_one_expert_or_to_none(tier, rng):
    _, weights = random_choices(rng, 70, 4, 2)
    for expert in (3, 4):  # each token takes it twice
        check_moe(tier, BF16_FP4, (70, 4, 64, 32), np.full((70, 2), expert, np.int32), weights)


@in_formats(BF16_FP4, BF16)
@pytest.mark.parametrize(
    ("shape", "top_k"),
    [((0, 2, 32, 16), 2), ((3, 2, 32, 16), 0), ((3, 0, 32, 16), 1), ((3, 2, 32, 0), 1)],
)
def test_empty_sizes(tier, formats, shape, top_k):
    choices = (shape[0], top_k)
    check_moe(tier, formats, shape, np.zeros(choices, np.int32), np.ones(choices, np.float32))


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_every_layout(tier, layout, rng):
    check_moe(tier, BF16_FP4, (11, 3, 64, 48), *random_choices(rng, 11, 3, 2), (layout,) * 3)


def test_gate_and_up_may_be_halves_of_one_bank_and_out_may_be_x(tier, rng):
    x, _, _, down = Layer.random(rng, BF16_FP4, (20, 3, 64, 48), tier.device)
    both = random_weight(rng, (3, 96, 64), "nvfp4", tier.device)
    choices = random_choices(rng, 20, 3, 2)
    placed = [place(array, tier.device) for array in choices]
    tw.moe(x.array, both.array[:, :48], both.array[:, 48:], down.array, *placed, out=x.array)
    reference.moe(x.values, *np.split(both.values, 2, 1), down.values, *choices).check(x.array)


def test_the_same_call_gives_the_same_bits(tier, rng):
    layer = Layer.random(rng, BF16_FP4, (600, 16, 64, 64), tier.device)
    choices = [place(array, tier.device) for array in random_choices(rng, 600, 16, 4)]
    first = tw.moe(*layer.arrays, *choices)
    for _ in range(3):
        assert_same_bits(tw.moe(*layer.arrays, *choices), first)


def rounded_input(rows, global_scale, dtype):
    """Without a calibrated scale, each row is a matrix of its own, and comes back in x's dtype."""
    if global_scale is not None:
        return reference.rounded_to_nvfp4(rows.astype(dtype), global_scale)
    rounded = reference.rounded_to_nvfp4(rows.astype(dtype)[:, None])[:, 0]
    return rounded.astype(dtype).astype(np.float32)


def moe_of_rounded_inputs(layer, ids, weights, first_scales, second_scales):
    x, gate, up, down = layer.values
    total = np.zeros(x.shape)
    for expert in np.unique(ids):
        tokens, slots = np.nonzero(ids == expert)
        rows = rounded_input(x[tokens], first_scales[expert], x.dtype)
        hidden = dense.gated_linear(rows, gate[expert], up[expert], activation="silu").value
        hidden = rounded_input(hidden, second_scales[expert], x.dtype)
        total[tokens] += weights[tokens, slots, None] * dense.linear(hidden, down[expert]).value
    return total


@in_formats(BF16_FP4, FP16_FP4)
@pytest.mark.parametrize("calibrated", ["", "first", "second", "first and second"])
def test_ragged_quantized_activations(tier, formats, calibrated, rng):
    layer = Layer.random(rng, formats, (45, 4, 128, 80), tier.device)
    ids, weights = random_choices(rng, 45, 3, 2)
    first = second = [None] * 4
    if "first" in calibrated:
        first = np.array([5e-4, 3e-3, 0.1, 1], np.float32)  # the first of them clips
        layer.gate.array.input_scale = place(first, tier.device)
        layer.up.array.input_scale = 1e-4
    if "second" in calibrated:
        second = np.full(4, 0.011, np.float32)
        layer.down.array.input_scale = 0.011
    choices = place(ids, tier.device), place(weights, tier.device)
    actual = to_float64(tw.moe(*layer.arrays, *choices, quantize_activations=True))

    # Rounding changes a row by a tenth. A hidden value that falls on the other side of a tie
    # changes it by much less, and is rare.
    expected = moe_of_rounded_inputs(layer, ids, weights, first, second)
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert np.quantile(errors, 0.8) < 6e-3
    assert errors.max() < 0.1
    reference.moe(*layer.values, ids, weights).check(tw.moe(*layer.arrays, *choices))


@in_formats(BF16_FP4, FP16_FP4, BF16)
@pytest.mark.parametrize("factor", [50, 1e4, np.inf, np.nan])
def test_a_quantized_token_does_not_depend_on_its_batch(tier, formats, factor, rng):
    """Hidden values grow as the square of x, so even the least factor would move their scale."""
    layer = Layer.random(rng, formats, (9, 2, 64, 48), tier.device)
    ids, weights = random_choices(rng, 9, 2, 2)
    ids[3, 1] = -1

    def run(x, tokens=slice(None)):
        arrays = [place(array[tokens], tier.device) for array in (x, ids, weights)]
        result = tw.moe(arrays[0], *layer.arrays[1:], *arrays[1:], quantize_activations=True)
        return to_float64(result)

    x = layer.x.values
    with_outlier = x.copy()
    with_outlier[0] = x[0].astype(np.float32) * np.float32(factor)
    usual = run(x)
    assert np.all(np.abs(usual).max(axis=1) > 0)
    np.testing.assert_array_equal(run(with_outlier)[1:], usual[1:])

    # A batch of another size may take another plan, which adds in another order.
    alone = np.concatenate([run(x, slice(token, token + 1)) for token in range(len(x))])
    errors = np.linalg.norm(alone - usual, axis=1) / np.linalg.norm(usual, axis=1)
    assert np.median(errors) < 6e-3
    assert errors.max() < 0.1


@pytest.mark.parametrize(
    ("width", "layout"), [(4400, "contiguous"), *((48, one) for one in LAYOUTS[1:])]
)
def test_activations_are_rounded_row_by_row_at_any_width_and_strides(tier, width, layout, rng):
    layer = Layer.random(rng, BF16_FP4, (10, 2, width, 32), tier.device)
    x = layer.x.values * np.logspace(-6, 6, 10)[:, None]
    x[:, -1] *= 8  # so that the last block has the largest value
    x = x.astype(layer.x.values.dtype)
    layer = layer._replace(x=Operand(place(x, tier.device, layout), x))
    ids, weights = random_choices(rng, 10, 2, 1)
    choices = place(ids, tier.device), place(weights, tier.device)
    actual = to_float64(tw.moe(*layer.arrays, *choices, quantize_activations=True))
    expected = moe_of_rounded_inputs(layer, ids, weights, [None] * 2, [None] * 2)
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert np.quantile(errors, 0.8) < 6e-3
    assert errors.max() < 0.1
    assert_same_bits(layer.x.array, x)


def gpt_oss_layer(x, banks, biases, ids, weights, limit):
    """And a bound that allows both products' results to be rounded to x's dtype."""
    roundoff, summing = unit_roundoff(x.dtype.name), dense.exactly(x).roundoff
    x, weights = to_float64(x), to_float64(weights)
    result, error = np.zeros(x.shape), np.zeros(x.shape)
    for (token, choice), expert in np.ndenumerate(ids):
        if not 0 <= expert < len(banks[0]):
            continue
        (gate, up, down), (gate_bias, up_bias, down_bias) = (
            [to_float64(part[expert]) for part in parts] for parts in (banks, biases)
        )
        g = np.minimum(gate @ x[token] + gate_bias, limit)
        u = np.clip(up @ x[token] + up_bias, -limit, limit)
        hidden = (u + 1) * g / (1 + np.exp(-1.702 * g))
        result[token] += weights[token, choice] * (down @ hidden + down_bias)
        spread = np.sqrt(down**2 @ hidden**2)
        rounding = roundoff * (np.abs(down @ hidden) + 4 * spread)
        error[token] += weights[token, choice] * (rounding + 64 * summing * spread)
    return result, error


@in_formats(BF16_FP4, FP16, FP32, FP64)
@pytest.mark.parametrize("tokens", [1, 3, 200])
def test_biases_a_clamped_gate_and_a_residual(tier, formats, tokens, rng):
    layer = Layer.random(rng, formats, (tokens, 5, 96, 288), tier.device)
    ids, weights = random_choices(rng, tokens, 5, 3)
    ids[0, 1] = 5
    both, down_bias = randn(rng, (5, 576), formats.x), randn(rng, (5, 96), formats.x)
    residual = randn(rng, (tokens, 96), formats.x)
    x, *banks = layer.values
    biases = both[:, 0::2], both[:, 1::2], down_bias
    expected, error = gpt_oss_layer(x, banks, biases, ids, weights, 1.5)

    placed, out = place(both, tier.device), place(residual, tier.device)
    tw.biased_moe(
        *layer.arrays,
        *(place(array, tier.device) for array in (ids, weights)),
        gate_bias=placed[:, 0::2],
        up_bias=placed[:, 1::2],
        down_bias=place(down_bias, tier.device),
        swiglu_limit=1.5,
        residual=out,
        out=out,
    )
    assert_close(out, expected + to_float64(residual), error)


def test_biases_and_the_limit_are_checked():
    x, bank = np.ones((2, 4), np.float32), np.ones((3, 4, 4), np.float32)
    operands = x, bank, bank, bank, np.zeros((2, 1), np.int32), np.ones((2, 1), np.float32)
    with pytest.raises(ValueError, match=r"up_bias has shape \(4,\); expected \(3, 4\)"):
        tw.biased_moe(*operands, up_bias=x[0])
    with pytest.raises(TypeError, match="down_bias"):
        tw.biased_moe(*operands, down_bias=np.ones((3, 4)))
    with pytest.raises(ValueError, match="swiglu_limit is 0"):
        tw.biased_moe(*operands, swiglu_limit=0)
    no_choices = operands[4][:, :0], operands[5][:, :0]
    assert_same_bits(tw.biased_moe(*operands[:4], *no_choices, residual=x[0]), x)
