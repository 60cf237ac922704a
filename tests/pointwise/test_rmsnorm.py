"""`rmsnorm` against float64."""

import numpy as np
import pytest

import tilewright as tw
from support import (
    FLOAT_DTYPES,
    LAYOUTS,
    assert_close,
    place,
    poisoned,
    randn,
    to_float64,
    unit_roundoff,
)


def assert_right(actual, x, weight, eps=1e-6, residual=0.0):
    wide = unit_roundoff("float64" if x.dtype.name == "float64" else "float32")
    x, weight, residual = map(to_float64, (x, weight, residual))
    normed = x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight
    assert_close(actual, normed + residual, 16 * wide * np.abs(normed))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("width", [1, 7, 128, 2880, 40_001])
def test_rows_of_any_width(device, rng, dtype, width):
    x, weight = randn(rng, (2, 3, width), dtype, 300), randn(rng, width, dtype)
    out = poisoned(x.shape, dtype, device)
    tw.rmsnorm(place(x, device), place(weight, device), out=out.array)
    assert_right(out.read(), x, weight)


def test_eps_is_under_the_root(device, rng):
    x, weight = randn(rng, (3, 40), scale=1e-3), randn(rng, 40)
    x[1] = 0
    assert_right(tw.rmsnorm(place(x, device), place(weight, device), 1e-5), x, weight, 1e-5)


def test_the_offset_is_added_before_rounding(device, rng):
    x, weight = randn(rng, (5, 256), "bfloat16"), randn(rng, 256, "bfloat16", 0.004)
    actual = tw.rmsnorm(place(x, device), place(weight, device), weight_offset=1)
    assert_right(actual, x, 1 + to_float64(weight))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("changed", ["x", "residual", "out", "x residual out"])
def test_a_residual_in_any_layout(device, rng, layout, changed):
    x, residual, weight = (randn(rng, shape, "float16") for shape in [(5, 72), (5, 72), 72])
    of = {name: layout if name in changed else "contiguous" for name in ("x", "residual", "out")}
    out = poisoned(x.shape, "float16", device, of["out"])
    tw.rmsnorm(
        place(x, device, of["x"]),
        place(weight, device, layout),
        residual=place(residual, device, of["residual"]),
        out=out.array,
    )
    assert_right(out.read(), x, weight, residual=residual)


@pytest.mark.parametrize("target", ["x", "residual", "reversed residual"])
def test_out_may_be_an_input(device, rng, target):
    x, residual, weight = (randn(rng, shape) for shape in [(50, 72), (50, 72), 72])
    ours, added = place(x, device), place(residual, device)
    out = {"x": ours, "residual": added, "reversed residual": added[::-1]}[target]
    tw.rmsnorm(ours, place(weight, device), residual=added, out=out)
    assert_right(out, x, weight, residual=residual)


@pytest.mark.parametrize(
    "bad",
    [{"weight": np.ones(3)}, {"eps": -1.0}, {"weight_offset": np.inf}, {"residual": np.ones(4)}],
    ids=lambda bad: next(iter(bad)),
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(ValueError, match=f"^rmsnorm: .*{next(iter(bad))}"):
        tw.rmsnorm(**{"x": np.ones((2, 4)), "weight": np.ones(4), **bad})
