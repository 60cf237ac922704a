"""Every format by way of ml_dtypes, in float64."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support import numpy_dtype, place


def _values(dtype, count):
    return np.arange(count, dtype=np.uint8).view(dtype).astype(np.float64)


E2M1 = _values(ml_dtypes.float4_e2m1fn, 16)
E4M3 = _values(ml_dtypes.float8_e4m3fn, 256)
E8M0 = _values(ml_dtypes.float8_e8m0fnu, 256)


class Scheme(NamedTuple):
    format: str
    rows: int | None  # of a block; None is the whole axis
    cols: int | None
    scale_dtype: str = "uint8"
    zero_points: bool = False

    def __str__(self):
        zeros = "-zeros" * self.zero_points
        return f"{self.format}-{self.rows or 'N'}x{self.cols or 'K'}-{self.scale_dtype}{zeros}"

    def block(self, k):
        return (self.rows, self.cols or k) if self.rows else "tensor"

    def options(self, k):
        """For `quantize`."""
        return {"format": self.format, "block": self.block(k), "zero_points": self.zero_points}

    def fit(self, k):
        """The least K that the format takes, from `k` up."""
        multiple = {"nvfp4": 16, "mxfp4": 32, "fp8": 1, "int4": 8}[self.format]
        return -(-k // multiple) * multiple

    def scales_shape(self, shape):
        *matrices, n, k = shape
        return (*matrices, -(-n // (self.rows or n)), -(-k // (self.cols or k)))

    def spread(self, blocks, shape):
        """A value for each block, as one for each element."""
        n, k = shape[-2:]
        rows, cols = np.arange(n) // (self.rows or n), np.arange(k) // (self.cols or k)
        return blocks[..., rows, :][..., cols]


NVFP4, MXFP4 = Scheme("nvfp4", 1, 16), Scheme("mxfp4", 1, 32)
FP8 = [Scheme("fp8", *b, "float32") for b in [(1, None), (1, 128), (128, 128), (None, None)]]
INT4 = [
    Scheme("int4", 1, 128, "bfloat16"),
    Scheme("int4", 1, 64, "float16"),
    Scheme("int4", 1, 32, "float16", True),
    Scheme("int4", 1, 128, "bfloat16", True),
    Scheme("int4", 1, None, "bfloat16", True),
]
SCHEMES = [NVFP4, MXFP4, *FP8, *INT4]


def in_schemes(schemes=SCHEMES):
    return pytest.mark.parametrize("scheme", schemes, ids=str)


class Stored(NamedTuple):
    """Quantized matrices in NumPy, with a byte for each code."""

    scheme: Scheme
    codes: np.ndarray
    scales: np.ndarray
    zero_points: Any = None

    @property
    def packed(self):
        codes = self.codes
        return codes if self.scheme.format == "fp8" else codes[..., 0::2] | codes[..., 1::2] << 4

    @property
    def steps(self):
        """Each element's scale."""
        table = {"nvfp4": E4M3, "mxfp4": E8M0}.get(self.scheme.format)
        with np.errstate(invalid="ignore"):
            scales = self.scales.astype(np.float64) if table is None else table[self.scales]
        return self.scheme.spread(scales, self.codes.shape)

    @property
    def values(self):
        if self.scheme.format != "int4":
            units = (E4M3 if self.scheme.format == "fp8" else E2M1)[self.codes]
        elif self.zero_points is None:
            units = self.codes - 8.0
        else:
            units = self.codes - self.scheme.spread(self.zero_points * 1.0, self.codes.shape)
        with np.errstate(invalid="ignore"):
            return units * self.steps

    def on(self, device, layout="contiguous"):
        zeros = None if self.zero_points is None else place(self.zero_points, device, layout)
        return tw.QuantizedTensor(
            place(self.packed, device, layout),
            place(self.scales, device, layout),
            format=self.scheme.format,
            block=self.scheme.block(self.codes.shape[-1]),
            zero_points=zeros,
        )


def stored_of(q, scheme):
    """Its global scale is left out."""
    codes, scales, zeros = (
        None if part is None else tw.from_numpy(part, "cpu").to_numpy()
        for part in (q.packed, q.scales, q.zero_points)
    )
    if scheme.format != "fp8":
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(q.shape)
    return Stored(scheme, codes, scales, zeros)


def drawn(rng, scheme, shape):
    """Every finite code, under scales that span a few octaves. Values are of order 1."""
    blocks = scheme.scales_shape(shape)
    codes = rng.integers(0, 256 if scheme.format == "fp8" else 16, shape, np.uint8)
    codes[codes & 0x7F == 0x7F] = 0
    if scheme.scale_dtype == "uint8":
        least, most = (0x20, 0x38) if scheme.format == "nvfp4" else (124, 128)
        scales = rng.integers(least, most, blocks, np.uint8)
    else:
        usual = 0.01 if scheme.format == "fp8" else 0.2
        scales = (usual * 2 ** rng.uniform(-2, 1, blocks)).astype(numpy_dtype(scheme.scale_dtype))
    zeros = rng.integers(0, 17, blocks, np.uint8) if scheme.zero_points else None
    return Stored(scheme, codes, scales, zeros)


def every_code_and_scale(scheme, rng):
    """A row for each scale, which holds each code: all bytes, or floats of every exponent."""
    if scheme.scale_dtype == "uint8":
        scales = np.arange(256, dtype=np.uint8)
    elif scheme.format == "fp8":
        scales = np.ldexp(rng.uniform(1, 2, 256), np.arange(256) - 138).astype(np.float32)
    else:
        patterns = np.arange(0, 1 << 16, 128) | rng.integers(0, 128, 512) * (np.arange(512) % 3 > 0)
        scales = patterns.astype(np.uint16).view(numpy_dtype(scheme.scale_dtype))
    shape = (len(scales), 256)
    # Each row starts elsewhere, so that every code comes in every place of a word.
    codes = np.add.outer(*map(np.arange, shape)) % (256 if scheme.format == "fp8" else 16)
    *_, down, across = blocks = scheme.scales_shape(shape)
    scales = np.repeat(scales[len(scales) // down // 2 :: len(scales) // down, None], across, 1)
    zeros = rng.integers(0, 17, blocks, np.uint8) if scheme.zero_points else None
    return Stored(scheme, codes.astype(np.uint8), scales, zeros)
