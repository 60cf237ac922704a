"""`quantize`, `dequantize` and QuantizedTensor, in every format."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilewright as tw
from format_reference import (
    E2M1,
    FP8,
    INT4,
    MXFP4,
    NVFP4,
    SCHEMES,
    Stored,
    drawn,
    every_code_and_scale,
    in_schemes,
    stored_of,
)
from support import FLOAT_DTYPES, assert_same_bits, numpy_dtype, place, poisoned, randn

NEW = SCHEMES[1:]


def values_of(q, dtype="float64"):
    return tw.from_numpy(q.dequantize(dtype), "cpu").to_numpy()


def uneven(rng, shape, dtype="float32"):
    """Rows and columns of different sizes, so that a scale in the wrong place shows."""
    sizes = 2 ** rng.uniform(-3, 3, (*shape[:-1], 1)) * 2 ** np.sin(np.arange(shape[-1]) / 40)
    return randn(rng, shape, dtype, sizes)


@in_schemes()
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_every_code_and_scale(scheme, dtype, device, rng):
    stored = every_code_and_scale(scheme, rng)
    out = poisoned(stored.codes.shape, dtype, device)
    tw.dequantize(stored.on(device), dtype, out=out.array)
    with np.errstate(all="ignore"):
        expected = stored.values if dtype == "float64" else stored.values.astype(np.float32)
        expected = expected.astype(numpy_dtype(dtype))
    np.testing.assert_array_equal(out.read().astype(np.float64), expected.astype(np.float64))


@in_schemes()
@pytest.mark.parametrize("layout", ["misaligned", "transposed", "reversed", "padded"])
def test_dequantizing_ragged_banks_in_any_layout(scheme, layout, device, rng):
    stored = drawn(rng, scheme, (2, 131, scheme.fit(645)))
    out = poisoned(stored.codes.shape, "float32", device, layout)
    tw.dequantize(stored.on(device, layout), out=out.array)
    np.testing.assert_array_equal(out.read(), stored.values.astype(np.float32))


@in_schemes(FP8)
@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((2, 130, 301), "float32", "misaligned"),
        ((200, 2880), "bfloat16", "contiguous"),
        ((3, 40000), "float16", "contiguous"),
        ((5, 3), "float64", "stepped"),
    ],
)
def test_fp8_rounds_to_nearest_under_the_largest_value(scheme, shape, dtype, layout, device, rng):
    x = uneven(rng, shape, dtype)
    q = tw.quantize(place(x, device, layout), **scheme.options(shape[-1]))
    assert (q.format, q.shape, q.global_scale) == ("fp8", shape, 1.0)
    x, largest = x.astype(np.float32), np.abs(x.astype(np.float32))
    for axis, side in ((-2, scheme.rows), (-1, scheme.cols)):
        largest = np.maximum.reduceat(largest, np.arange(0, shape[axis], side or 1 << 30), axis)
    scales = largest / np.float32(448)
    assert_same_bits(q.scales, scales)
    codes = np.clip(x / scheme.spread(scales, shape), -448, 448).astype(ml_dtypes.float8_e4m3fn)
    assert_same_bits(q.packed, codes)


def test_fp8_under_a_calibrated_scale_saturates(device, rng):
    x = randn(rng, (2, 9, 100), "bfloat16", 100)
    scales = np.float32([0.125, 3])
    q = tw.quantize(place(x, device), "fp8", block="tensor", global_scale=place(scales, device))
    codes = np.clip(x.astype(np.float32) / scales[:, None, None], -448, 448)
    expected = codes.astype(ml_dtypes.float8_e4m3fn).astype(np.float64) * scales[:, None, None]
    np.testing.assert_array_equal(values_of(q), expected)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_mxfp4_rounds_to_nearest(dtype, device, rng):
    x = uneven(rng, (2, 5, 2880), dtype)
    stored = stored_of(tw.quantize(place(x, device, "misaligned"), "mxfp4"), MXFP4)
    units = x.astype(np.float32) / stored.steps
    largest = np.abs(units).reshape(-1, 32).max(-1)
    assert ((largest >= 3.5) & (largest < 7)).all()
    expected = np.clip(units, -6, 6).astype(ml_dtypes.float4_e2m1fn).astype(np.float64)
    np.testing.assert_array_equal(E2M1[stored.codes], expected)


@in_schemes(INT4)
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_int4_is_within_half_a_step_and_wastes_no_codes(scheme, dtype, device, rng):
    x = uneven(rng, (2, 5, 2880), dtype)
    x[0, 0] = np.abs(x[0, 0])
    q = tw.quantize(place(x, device, "padded"), **scheme.options(2880))
    stored = stored_of(q, scheme)
    assert stored.scales.dtype.name == ("float16" if dtype == "float16" else "bfloat16")
    assert stored.scales.shape == scheme.scales_shape(x.shape)
    assert (np.abs(stored.values - x.astype(np.float64)) <= 0.50001 * stored.steps).all()
    starts = np.arange(0, 2880, scheme.cols or 2880)
    least, most = (f.reduceat(stored.codes, starts, -1) for f in (np.minimum, np.maximum))
    assert ((least == 0) | (most == 15)).all()


@in_schemes(NEW)
def test_what_a_format_holds_is_kept(scheme, device, rng):
    stored = drawn(rng, scheme, (130, 256))
    stored.codes[:, 0::32], stored.codes[:, 1::32] = (0x7E, 0) if scheme in FP8 else (0, 15)
    zeros = None if stored.zero_points is None else stored.zero_points % 16
    scales = stored.scales
    if scheme != MXFP4:
        scales = scales.astype(ml_dtypes.bfloat16).astype(scales.dtype)
    values = Stored(scheme, stored.codes, scales, zeros).values
    x = place(values.astype(np.float32), device)
    q = tw.quantize(x, **scheme.options(256))
    np.testing.assert_array_equal(values_of(q), values)


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_least_error_is_worse_in_no_block_and_better_in_all(size, device, rng):
    x = uneven(rng, (16, 1024)) * np.float32(size)
    x[3] = 0
    errors = [values_of(tw.quantize(place(x, device), least_error=on)) - x for on in (False, True)]
    usual, least = ((error**2).reshape(-1, 16).sum(-1) for error in errors)
    assert (least <= usual * 1.0001).all()
    assert least.sum() < usual.sum() * 0.8


@pytest.mark.gpu
@in_schemes()
def test_the_gpu_gives_the_bits_of_the_cpu(scheme, rng):
    x = uneven(rng, (2, 130, 2880), "bfloat16")
    x[0, 1, 5], x[0, 2, 700], x[1, 3] = np.nan, -np.inf, 0
    options = {**scheme.options(2880), "least_error": scheme == NVFP4}
    cpu, gpu = (stored_of(tw.quantize(place(x, d), **options), scheme) for d in ("cpu", "cuda"))
    for theirs, ours in zip(cpu[1:], gpu[1:], strict=True):
        if theirs is not None:
            assert_same_bits(ours, theirs)


@in_schemes(NEW)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_spoils_only_its_block(scheme, bad, device, rng):
    x = randn(rng, (3, 256))
    x[1, 130] = 0
    clean = values_of(tw.quantize(place(x, device), **scheme.options(256)))
    x[1, 130] = bad
    width = 1 if scheme in FP8 else scheme.cols or 256
    clean[1, 130 // width * width :][:width] = np.nan
    np.testing.assert_array_equal(
        values_of(tw.quantize(place(x, device), **scheme.options(256))), clean
    )


@in_schemes(NEW)
@pytest.mark.parametrize("size", [0, 1e-36, 1e-20, 1e20, 5e37])
def test_values_of_any_size(scheme, size, device, rng):
    x = randn(rng, (4, 128), scale=size)
    q = tw.quantize(place(x, device), **scheme.options(128))
    assert np.linalg.norm(values_of(q) - x) <= 0.14 * np.linalg.norm(x.astype(np.float64))


@in_schemes(NEW)
@pytest.mark.parametrize("shape", [(64,), (0, 64), (3, 0), (0, 3, 64)])
def test_vectors_and_empty_matrices(scheme, shape, device):
    q = tw.quantize(tw.zeros(shape, device=device), **scheme.options(shape[-1]))
    np.testing.assert_array_equal(values_of(q), np.zeros(shape), strict=True)


@given(
    st.sampled_from(NEW),
    st.sampled_from([0, 1, 128, 130, -7]),
    st.integers(0, 310),
    st.integers(1, 2),
)
def test_slices_of_rows_keep_their_scales(scheme, start, stop, step):
    stored = drawn(np.random.default_rng(0), scheme, (2, 300, 160))
    q, rows = stored.on("cpu"), slice(start, stop, step)
    for index in (np.s_[:, rows], np.s_[1, rows], np.s_[0, start], np.s_[1]):
        np.testing.assert_array_equal(values_of(q[index]), stored.values[index])


@in_schemes(NEW)
def test_stacks_copies_and_pickles_keep_the_format(scheme, library, rng):
    x = [uneven(rng, (130, 160), "float16") for _ in range(2)]
    parts = [tw.quantize(library.make(each), **scheme.options(160)) for each in x]
    bank = tw.QuantizedTensor.stack(parts)
    assert (bank.format, bank.block, bank.global_scale) == (scheme.format, scheme.block(160), 1)
    assert bank.nbytes == 2 * parts[0].nbytes
    on_host = tw.quantize(x[1], **scheme.options(160))
    expected = values_of(pickle.loads(pickle.dumps(on_host)), "float32")
    np.testing.assert_array_equal(values_of(bank[1, 1::2].to("cpu"), "float32"), expected[1::2])


@pytest.mark.parametrize(
    ("k", "options", "error", "words"),
    [
        (64, {"format": "mxfp8"}, ValueError, "'mxfp8'; expected nvfp4, mxfp4, fp8 or int4"),
        (48, {"format": "mxfp4"}, ValueError, "K is a multiple of 32"),
        (12, {"format": "int4"}, ValueError, "K is a multiple of 8"),
        (64, {"format": "int4", "block": (1, 16)}, ValueError, r"block is \(1, 16\); .* for int4"),
        (64, {"format": "int4", "block": "tensor"}, ValueError, "block is .* for int4"),
        (64, {"format": "fp8", "block": (64, 32)}, ValueError, r"block is \(64, 32\)"),
        (64, {"format": "fp8", "block": "row"}, ValueError, "block is 'row'"),
        (64, {"format": "fp8", "block": 128}, TypeError, "block is 128"),
        (64, {"block": (1, 32)}, ValueError, r"expected \(1, 16\) for nvfp4"),
        (64, {"format": "fp8", "zero_points": True}, ValueError, "zero_points .* fp8 has none"),
        (64, {"format": "int4", "least_error": True}, ValueError, "least_error is for nvfp4"),
        (64, {"format": "fp8", "global_scale": 2.0}, ValueError, "global.scale is given"),
        (64, {"format": "mxfp4", "global_scale": 2.0}, ValueError, "global.scale is given"),
    ],
)
def test_what_a_format_lacks_is_named(k, options, error, words):
    with pytest.raises(error, match=f"quantize: .*{words}"):
        tw.quantize(np.ones((4, k), np.float32), **options)


def test_parts_must_fit_their_format():
    q = tw.quantize(np.ones((4, 256), np.float32), "int4", zero_points=True)
    with pytest.raises(ValueError, match=r"scales has shape \(4, 2\); expected \(4, 4\)"):
        tw.QuantizedTensor(q.packed, q.scales, format="int4", block=(1, 64))
    with pytest.raises(TypeError, match="scales has dtype float32"):
        tw.QuantizedTensor(q.packed, q.scales.astype(np.float32), format="int4")
    with pytest.raises(ValueError, match="zero_points has shape"):
        tw.QuantizedTensor(q.packed, q.scales, format="int4", zero_points=q.zero_points[:, :1])
    with pytest.raises(ValueError, match=r"experts\[1\] is int4 .* scales; expected .*zero points"):
        tw.QuantizedTensor.stack([q, tw.quantize(np.ones((4, 256), np.float32), "int4")])
