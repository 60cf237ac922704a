"""eigh, the SVD and small least squares, beside the fastest of PyTorch, JAX and CuPy."""

from __future__ import annotations

from tilewright.bench.spec import Row, Suite
from tilewright.bench.suites.spectral_cases import Eigh, SmallFits, Svd, SvdBesideGesvda

FASTEST = "the fastest peer"

# The sizes of GPU MODE's eigh benchmark, with our own families.
FAMILIES = {
    (20, 32): ["dense"],
    (40, 176): ["dense"],
    (40, 352): ["dense"],
    (640, 512): [
        "dense",
        "mixed",
        "planted_quarter_zero",
        "planted_tight_clusters",
        "planted_even",
    ],
    (60, 1024): ["dense", "mixed", "gram", "planted_geometric"],
    (8, 2048): ["dense"],
}
THIRTEEN = [Eigh(batch, n, n, name) for (batch, n), names in FAMILIES.items() for name in names]

PAST_32 = [
    (1024, 64, 64),
    (256, 128, 128),
    (64, 256, 256),
    (64, 512, 512),
    (16, 1024, 1024),
    (300, 900, 100),
]
SMALL = [(100_000, 3, 3), (20_000, 8, 8), (4096, 32, 32)]

# JAX's and CuPy's lstsq take no batch.
FITS = [SmallFits(100_000, 64, n, dtype) for dtype in ("float32", "float64") for n in (4, 8)]

ROWS = [
    Row("eigh", "batched eigh", FASTEST, THIRTEEN),
    Row(
        "svd",
        "batched SVD (peers loop; timed on a part)",
        FASTEST,
        [Svd(*shape) for shape in PAST_32],
    ),
    Row(
        "svd-gesvda",
        "batched SVD",
        "cuSOLVER's approximate gesvda",
        [SvdBesideGesvda(*shape) for shape in PAST_32],
    ),
    Row("eigh-large", "eigh, one large", FASTEST, [Eigh(1, 4096, 4096)]),
    Row("svd-large", "svd, one large", FASTEST, [Svd(1, 2048, 2048)]),
    Row("lstsq-small", "lstsq, many small", "torch.linalg.lstsq", FITS),
    Row("svd-small", "svd, many small", FASTEST, [Svd(*shape) for shape in SMALL]),
    Row("eigh-small", "eigh, many small", FASTEST, [Eigh(*shape) for shape in SMALL]),
]

SUITE = Suite("spectral", ROWS)
