"""Copies, conversions, fills and transposes."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pointwise_support import around, broadcastable, dtypes, layouts, on_device, seeds, shapes

import tilewright as tw
from support import FLOAT_DTYPES, assert_same_bits, numpy_dtype, place, poisoned, randn

INTEGER_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
ALL_DTYPES = [*FLOAT_DTYPES, *INTEGER_DTYPES, "bool"]


def random_bits(rng, shape, dtype):
    dtype = numpy_dtype(dtype)
    return np.frombuffer(rng.bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape).copy()


def rounded(value, dtype):
    """A Python number rounded once to a floating dtype, in exact arithmetic."""
    if value == 0 or not math.isfinite(value):
        return float(value)
    info = ml_dtypes.finfo(numpy_dtype(dtype))
    exponent = abs(value).bit_length() if isinstance(value, int) else math.frexp(value)[1]
    spacing = Fraction(2) ** (max(exponent - 1, info.minexp) - info.nmant)
    nearest = abs(round(Fraction(value) / spacing) * spacing)
    return math.copysign(nearest if nearest <= float(info.max) else math.inf, value)


def converted(value, dtype):
    if dtype == "bool":
        return value != 0
    if dtype in FLOAT_DTYPES:
        return rounded(value, dtype)
    least, greatest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if isinstance(value, int):
        return (value - least) % (greatest - least + 1) + least
    return 0 if math.isnan(value) else int(min(max(value, least), greatest))


def hard_cases(rng, dtype):
    """Random bits, the ends of every range, and values that two roundings would get wrong."""
    if dtype == "bool":
        return rng.random(37) < 0.5
    ties = [2**top + 2 ** (top - digits) for top in (14, 30, 62) for digits in (8, 11, 24)]
    whole = around(
        *[int(tie) for tie in ties], *[2**bits for bits in (0, 7, 8, 15, 16, 31, 32, 63)]
    )
    whole += [-value for value in whole]
    if dtype in FLOAT_DTYPES:
        fractions = [tie / 2**14 * (1 + nudge) for tie in ties[:3] for nudge in (-1e-15, 0, 1e-15)]
        special = [math.inf, -math.inf, math.nan, -0.0, 0.9, -2.5, 65519.999999, 65520, 2**-25]
        with np.errstate(over="ignore"):
            chosen = np.array(whole + fractions + special, np.float64).astype(numpy_dtype(dtype))
    else:
        chosen = np.array([converted(value, dtype) for value in whole], dtype)
    return np.concatenate([chosen, random_bits(rng, (37,), dtype)])


def python_numbers(array):
    with np.errstate(invalid="ignore"):
        return (array.astype(np.float64) if array.dtype.name in FLOAT_DTYPES else array).tolist()


@pytest.mark.parametrize("source", ALL_DTYPES)
def test_every_conversion_rounds_once(device, rng, source):
    values = hard_cases(rng, source)
    array = tw.from_numpy(values, device=device)
    for target in ALL_DTYPES:
        actual = python_numbers(array.astype(target).to_numpy())
        for value, result in zip(python_numbers(values), actual, strict=True):
            assert repr(result) == repr(converted(value, target)), f"{value!r} to {target}"


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_fill_sets_a_view_and_nothing_else(device, dtype):
    array = tw.zeros((5, 131), dtype, device=device)
    expected = np.zeros((5, 131), numpy_dtype(dtype))
    for index, value in [(np.s_[1:4, 3:120], 3), (np.s_[::2, ::-3], 100), (np.s_[4, 130], 7)]:
        array[index] = expected[index] = value
    assert_same_bits(array, expected)


@given(st.data(), shapes(), dtypes, layouts, layouts, seeds)
def test_copy_keeps_every_bit(device, data, shape, dtype, source_layout, out_layout, rng):
    values = random_bits(rng, data.draw(st.just(shape) | broadcastable(shape)), dtype)
    out = poisoned(shape, dtype, device, out_layout)
    out.array[...] = place(values, device, source_layout)
    assert_same_bits(out.read(), np.broadcast_to(values, shape))


@given(shapes(), dtypes, dtypes, layouts, layouts, seeds)
def test_conversion_in_any_layout(device, shape, source, target, source_layout, out_layout, rng):
    values = randn(rng, shape, "bfloat16" if source == "bfloat16" else "float16")
    out = poisoned(shape, target, device, out_layout)
    out.array[...] = place(values.astype(numpy_dtype(source)), device, source_layout)
    assert_same_bits(out.read(), values.astype(np.float32).astype(numpy_dtype(target)))


@pytest.mark.parametrize("rows", around(256))
def test_large_conversion_against_the_grain(device, rng, rows):
    values = randn(rng, (rows, 256))
    assert_same_bits(tw.from_numpy(values, device=device).T.astype("float16"), values.T.astype("e"))


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[1::2], ids=str)
def test_copy_of_permuted_axes(device, rng, order):
    values = randn(rng, (17, 3, 20, 66))
    permuted = tw.asarray(on_device(values.transpose(order), values, device))
    assert_same_bits(permuted.clone(), values.transpose(order))


def test_copy_with_the_most_axes(device, rng):
    values = randn(rng, (2,) * 16)
    assert_same_bits(tw.from_numpy(values, device=device).T.clone(), values.T)


@pytest.mark.parametrize(
    ("to", "source"),
    [
        (np.s_[1:], np.s_[:-1]),
        (np.s_[:, :-3], np.s_[:, 3:]),
        (np.s_[...], np.s_[::-1, ::-1]),
        (np.s_[...], np.s_[7]),
        (np.s_[...], np.s_[:, 7:8]),
    ],
)
def test_overlapping_copy(device, rng, to, source):
    values = randn(rng, (300, 301))
    array = tw.from_numpy(values, device=device)
    array[to] = array[source]
    values[to] = values[source].copy()
    assert_same_bits(array, values)


@pytest.mark.ragged
@pytest.mark.parametrize("dtype", ["uint8", "float16", "int32", "float64"])
def test_transpose_around_tile_edges(device, rng, dtype):
    for shape in itertools.product([1, *around(16, 64), 144], repeat=2):
        values = random_bits(rng, (2, *shape), dtype)
        result = tw.transpose(tw.from_numpy(values, device=device))
        assert_same_bits(result, values.swapaxes(-1, -2))


@given(shapes(min_rank=2), dtypes, layouts, layouts, seeds)
def test_transpose_in_any_layout(device, shape, dtype, layout, out_layout, rng):
    values = random_bits(rng, shape, dtype)
    expected = values.swapaxes(-1, -2)
    out = poisoned(expected.shape, dtype, device, out_layout)
    tw.transpose(place(values, device, layout), out=out.array)
    assert_same_bits(out.read(), expected)


def test_transpose_onto_itself(device, rng):
    values = randn(rng, (200, 200))
    array = tw.from_numpy(values, device=device)
    assert_same_bits(tw.transpose(array, out=array), values.T)
