"""Test data in any layout, outputs inside guard bands, and comparisons with float64."""

import math

import ml_dtypes
import numpy as np

import tilewright as tw

FLOAT_DTYPES = ("float32", "float16", "bfloat16", "float64")

GPU_TIERS = ("simt", "sm80", "sm90", "sm100", "sm120")

LAYOUTS = (
    "contiguous",
    "transposed",  # the last two axes are exchanged in memory
    "padded",  # gaps after rows and matrices, but every row starts on a 16-byte boundary
    "padded_transposed",
    "misaligned",  # contiguous, one element past an aligned address
    "misaligned_transposed",
    "stepped",  # no axis has stride 1
    "reversed",  # every stride is negative
)

GUARD = 1024  # elements on either side of a view; keeps the allocator's alignment


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def randn(rng, shape, dtype="float32", scale=1.0):
    """Gaussian values, already rounded to `dtype`, so that a reference sees what the op sees."""
    drawn = rng.standard_normal(shape, np.float64 if dtype == "float64" else np.float32)
    return np.asarray(drawn * scale).astype(numpy_dtype(dtype))


def to_float64(array):
    return np.asarray(array.to_numpy() if isinstance(array, tw.Array) else array, np.float64)


class Layout:
    """Where an array of some shape lies in a flat buffer."""

    def __init__(self, name, shape):
        assert name in LAYOUTS, name
        self.transposed = name.endswith("transposed") and len(shape) >= 2
        sizes = [*shape[:-2], shape[-1], shape[-2]] if self.transposed else list(shape)
        self.index = [slice(size) for size in sizes]
        if name.startswith("padded") and sizes:
            sizes = [size + 1 for size in sizes[:-1]] + [sizes[-1] // 8 * 8 + 16]
        elif name == "stepped":
            sizes = [2 * size for size in sizes]
            self.index = [slice(None, None, 2)] * len(sizes)
        elif name == "reversed":
            self.index = [slice(None, None, -1)] * len(sizes)
        self.stored_shape = tuple(sizes)
        self.start = GUARD + name.startswith("misaligned")
        self.stop = self.start + math.prod(sizes)
        self.buffer_size = self.stop + GUARD

    def view(self, buffer):
        """Works on NumPy arrays and on ours alike."""
        view = buffer[self.start : self.stop].reshape(self.stored_shape)
        if self.index:
            view = view[tuple(self.index)]
        return view.mT if self.transposed else view


class Guarded:
    """`array` holds `values` on `device`, in a buffer that is otherwise all NaN.

    A kernel that reads outside it spoils its result, and `read` catches one that writes outside it.
    Integers are surrounded by 0x7F, which as an E4M3 scale is NaN too.
    """

    def __init__(self, values, device, layout="contiguous"):
        self._layout = Layout(layout, values.shape)
        poison = 0x7F if values.dtype.kind in "iu" else np.nan
        self._before = np.full(self._layout.buffer_size, poison, values.dtype)
        self._layout.view(self._before)[...] = values
        self._buffer = tw.from_numpy(self._before, device=device)
        self.array = self._layout.view(self._buffer)

    def read(self):
        """The array's values, once its surroundings are seen to be unchanged."""
        after = self._buffer.to_numpy()
        stray = bits(after) != bits(self._before)
        self._layout.view(stray)[...] = False
        assert not stray.any(), (
            f"{stray.sum()} writes outside the array, which is stored as "
            f"{self._layout.stored_shape}, at {np.flatnonzero(stray)[:8] - self._layout.start}"
        )
        return self._layout.view(after)

    def restore(self):
        """Undoes every write, inside the array and outside it."""
        self._buffer[...] = tw.from_numpy(self._before, device=self._buffer.device)

    def assert_untouched(self):
        assert_same_bits(self._buffer, self._before)


def place(values, device, layout="contiguous"):
    """A NumPy array as a tw.Array in that layout, surrounded by NaN."""
    return Guarded(values, device, layout).array


def poisoned(shape, dtype, device, layout="contiguous"):
    """An output that starts as NaN. Pass its `array` as `out=`, then `read()` it."""
    return Guarded(np.full(shape, np.nan, numpy_dtype(dtype)), device, layout)


def bits(array):
    values = array.to_numpy() if isinstance(array, tw.Array) else array
    return values.view(f"u{values.itemsize}")


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(bits(actual), bits(expected), strict=True)


def unit_roundoff(dtype):
    return float(ml_dtypes.finfo(numpy_dtype(dtype)).eps) / 2


def assert_close(actual, exact, error=0.0, context=""):
    """Each element of `actual` is some number within `error` of `exact`, rounded once.

    `exact` is float64, and `error` bounds the arithmetic before that rounding, per element.
    NaN and infinity must be where `exact`, rounded to the dtype of `actual`, has them.
    """
    actual = actual.to_numpy() if isinstance(actual, tw.Array) else np.asarray(actual)
    exact = np.asarray(exact, np.float64)
    assert actual.shape == exact.shape, f"{context}: shape {actual.shape}, expected {exact.shape}"
    values = to_float64(actual)
    underflow = float(ml_dtypes.finfo(actual.dtype).smallest_subnormal)
    with np.errstate(all="ignore"):
        bound = error + unit_roundoff(actual.dtype.name) * (np.abs(exact) + error) + underflow
        wrong = ~(np.isfinite(exact) & (np.abs(values - exact) <= bound))
        if wrong.any():
            rounded = to_float64(exact.astype(actual.dtype))
            wrong &= (values != rounded) & ~(np.isnan(values) & np.isnan(exact))
    if wrong.any():
        where = np.argwhere(wrong)
        first = tuple(where[0].tolist())
        extent = ", ".join(f"{axis.min()}..{axis.max()}" for axis in where.T)
        raise AssertionError(
            f"{len(where)} of {exact.shape} wrong "
            f"({np.isnan(values[wrong]).sum()} NaN) within [{extent}]; at {first} "
            f"got {values[first]:.9g}, expected {exact[first]:.9g} +- {bound[first]:.2g} {context}"
        )


def stall():
    """Gives our current stream some tens of milliseconds of work."""
    square = tw.ones((4096, 4096), device="cuda")
    product = square @ square
    for _ in range(8):
        tw.matmul(square, square, out=product)
