"""Products in every format on the CPU: from vector registers for a few rows, and from panels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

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
from support import LAYOUTS, assert_close, place, poisoned, randn


def floats(stored):
    return stored.values.astype(np.float32)


@in_schemes()
@pytest.mark.parametrize("rows", [1, 2, 4, 256])
def test_every_code_and_scale(scheme, rows, rng):
    stored = every_code_and_scale(scheme, rng)
    with np.errstate(over="ignore"):
        expected = floats(stored).T
    q, eye = stored.on("cpu"), np.eye(256, dtype=np.float32)
    found = np.concatenate([tw.linear(eye[i : i + rows], q) for i in range(0, 256, rows)])
    is_finite = np.isfinite(expected)
    assert not np.isfinite(found[~is_finite]).any()
    whole = is_finite.all(0)  # 0 times any other value is NaN
    np.testing.assert_array_equal(found[:, whole], expected[:, whole])


def test_fp8_codes_but_nan(rng):
    stored = every_code_and_scale(FP8[0], rng)
    stored.codes[stored.codes & 0x7F == 0x7F] = 0
    q, eye = stored.on("cpu"), np.eye(256, dtype=np.float32)
    np.testing.assert_array_equal([tw.linear(row, q) for row in eye], floats(stored).T)


@in_schemes()
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 150, 2880), (7, 131, 645), (12, 3, 8300), (17, 150, 2880), (3, 5, 40)]
)
def test_a_layer(scheme, m, n, k, rng):
    k = scheme.fit(k)
    x, bias, residual = (randn(rng, shape) for shape in ((m, k), (n,), (m, n)))
    gate, up = (drawn(rng, scheme, (n, k)) for _ in range(2))
    options = {"activation": "relu", "residual": residual}
    out = poisoned((m, n), "float32", "cpu", "padded")
    tw.linear(x, gate.on("cpu"), bias, out=out.array, **options)
    dense.linear(x, floats(gate), bias, **options).check(out.read())
    expected = dense.gated_linear(x, floats(gate), floats(up), activation="silu")
    expected.check(tw.swiglu(x, gate.on("cpu"), up.on("cpu")))


@given(
    st.sampled_from([*SCHEMES, "float16", "bfloat16"]),
    st.tuples(st.integers(1, 20), st.integers(1, 140), st.integers(1, 400)),
    st.sampled_from(LAYOUTS),
    st.sampled_from(LAYOUTS),
)
def test_any_size_and_layout(scheme, sizes, x_layout, layout):
    rng, (m, n, k) = np.random.default_rng(0), sizes
    if isinstance(scheme, str):
        x, values = randn(rng, (m, k), scheme), randn(rng, (n, k), scheme)
        weight = place(values, "cpu", layout)
    else:
        stored = drawn(rng, scheme, (n, scheme.fit(k)))
        x, values, weight = randn(rng, (m, scheme.fit(k))), floats(stored), stored.on("cpu", layout)
    dense.linear(x, values).check(tw.linear(place(x, "cpu", x_layout), weight))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 700, 768), (7, 33, 8300), (2, 66000, 65)])
def test_16_bit_weights_in_a_batch(dtype, m, n, k, rng):
    a, b = randn(rng, (2, m, k), dtype), randn(rng, (2, n, k), dtype).swapaxes(1, 2)
    dense.matmul(a, b).check(tw.matmul(a, b))


@in_schemes(SCHEMES[1:])
def test_groups_and_pairs_of_two_formats(scheme, rng):
    x, left, right = (
        randn(rng, (30, 192)),
        drawn(rng, scheme, (3, 140, 192)),
        drawn(rng, NVFP4, (3, 9, 192)),
    )
    groups = np.int32([[2, 0, 1], [1, 20, 9], [0, 1, 21]])
    results = tw.paired_grouped_linear(x, left.on("cpu"), x, right.on("cpu"), *groups)
    for result, bank in zip(results, (left, right), strict=True):
        for index, count, first in groups.T:
            rows = slice(first, first + count)
            dense.linear(x[rows], floats(bank)[index]).check(result[rows])


@in_schemes(SCHEMES[1:])
def test_experts_whose_gate_and_up_rows_alternate(scheme, rng):
    x, ids, weights = (
        randn(rng, (5, 192), scale=0.1),
        rng.integers(0, 3, (5, 2)),
        randn(rng, (5, 2)),
    )
    both, down = drawn(rng, scheme, (3, 320, 192)), drawn(rng, scheme, (3, 192, 160))
    q = both.on("cpu")
    hidden = np.einsum("tk,tenk->ten", x, both.values[ids])
    hidden = dense.activate(hidden[..., 0::2], "silu") * hidden[..., 1::2]
    expected = np.einsum("te,tei,tehi->th", weights, hidden, down.values[ids])
    found = tw.moe(x, q[:, 0::2], q[:, 1::2], down.on("cpu"), ids, weights)
    assert_close(found, expected, 1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("of_x", [*FP8, MXFP4, INT4[2]], ids=str)
@in_schemes([FP8[0], FP8[2], INT4[0]])
def test_quantized_tokens(of_x, scheme, rng):
    x, weight = drawn(rng, of_x, (2, 130, 288)), drawn(rng, scheme, (1, 140, 288))
    expected = dense.linear(floats(x), floats(weight)[0])
    expected.check(tw.linear(x.on("cpu"), weight.on("cpu")[0]))
    groups = np.int32([[0, 0], [127, 3], [0, 127]])
    found = tw.grouped_linear(x.on("cpu")[1], weight.on("cpu"), *groups)
    assert_close(found, expected.value[1], expected.error[1])


def test_a_gate_and_an_up_weight_are_quantized_alike():
    x = np.ones((2, 256), np.float32)
    with pytest.raises(TypeError, match="both int4, but differ in their block"):
        tw.swiglu(x, tw.quantize(x, "int4"), tw.quantize(x, "int4", block=(1, 32)))
    with pytest.raises(TypeError, match="w_gate is quantized to fp8 and w_up is quantized to int4"):
        tw.swiglu(x, tw.quantize(x, "fp8"), tw.quantize(x, "int4"))
