"""eigh and the SVD pass their gates on every family, on either side of each dispatch boundary.

The tiers differ only in QR and products, so sm90 gets every shape, and the others a few.
"""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import tilewright as tw
from qr_checks import FP32, engines, every_accurate_engine, every_device_and_dtype, every_shape
from spectral_checks import (
    EVERY_GENERAL,
    EVERY_SYMMETRIC,
    assert_eigh,
    assert_svd,
    check_eigh,
    check_svd,
    cycled,
    general,
    symmetric,
)
from support import LAYOUTS, place, randn
from tilewright._catalogue.spectral_families import draw_general, draw_symmetric

# For the shapes at which the float64 checks of every family would be slow.
HARDEST_SYMMETRIC = ["gaussian", "planted_tight_clusters", "glued_wilkinson", "ones", "graded_12"]
HARDEST_GENERAL = ["gaussian", "neighbours_1e-4", "planted_geometric", "ones", "vandermonde"]


def on_either_side(*boundaries):
    return [size + step for size in boundaries for step in (0, 1)]


def eigh_sizes(tier, mode):
    if tier == "cpu":
        return [1, 2, 3, 25, 26, 33, 130]  # LAPACK divides from 26 on
    if tier != "sm90":
        return [1, 4, 7, 16, 32, 33, 100, 257]
    one_cta = (288, 320, 352) if mode == FP32 else (192, 224)
    return [1, 2, 3, 31, 63, *on_either_side(4, 8, 16, 32, 64, 96, 128, 256, *one_cta, 512)]


@engines(tf32=False, shapes=eigh_sizes)
def test_eigh_on_every_family(tier, mode, shape):
    check_eigh(tier.device, symmetric(EVERY_SYMMETRIC, shape, mode.dtype), EVERY_SYMMETRIC)


@engines(("simt",), tf32=False)
@every_shape(200, 352, 600)
def test_a_secular_root_midway_between_light_poles(tier, mode, shape, rng):
    """Clusters at whole numbers put roots there, where the first guess is already the answer."""
    bases = np.linalg.qr(rng.standard_normal((12, shape, shape)))[0]
    spectra = np.arange(shape) // 9 + 8 * mode.eps * rng.standard_normal((12, 1, shape))
    values = (bases * spectra) @ bases.swapaxes(1, 2)
    check_eigh(tier.device, ((values + values.swapaxes(1, 2)) / 2).astype(mode.dtype))


def eigh_batches(tier, mode):
    if tier != "sm90":
        return [(1, 300), (14, 70), (300, 33)]
    shapes = [(batch, n) for batch in (1, 14) for n in (33, 100, 224, 225, 321, 500)]
    shapes += [(600, 33), (600, 41), (600, 48), (600, 49)]  # a warp for each, up to 48 rows
    shapes += [(300, 33), (700, 65), (300, 130), (140, 330), (5, 1024), (3, 1025), (1, 1100)]
    return shapes + [(1, 2048)] * (mode == FP32)


@engines(tf32=False, shapes=eigh_batches)
def test_eigh_under_the_plans_of_other_batches(tier, mode, shape):
    batch, n = shape
    names = cycled(HARDEST_SYMMETRIC + EVERY_SYMMETRIC, batch)
    check_eigh(tier.device, symmetric(names, n, mode.dtype), names)


def svd_shapes(tier, mode):
    shapes = [(1, 1), (5, 1), (1, 5), (3, 3), (26, 26), (49, 40), (50, 40), (33, 70), (130, 129)]
    if tier != "sm90":
        return [*shapes, (600, 20)]
    # The stack of 2n rows meets QR's boundaries. A tall matrix is reduced first from 1.25 n on.
    shapes += [(n, n) for n in (2, *on_either_side(4, 8, 16, 32, 64, 128, 256))]
    return [*shapes, (64, 4), (128, 32), (129, 32), (159, 128), (160, 128), (600, 70), (2100, 40)]


@engines(tf32=False, shapes=svd_shapes)
def test_svd_on_every_family(tier, mode, shape):
    check_svd(tier.device, general(EVERY_GENERAL, *shape, mode.dtype), EVERY_GENERAL)


def svd_batches(tier, mode):
    if tier != "sm90":
        return [(1, 300, 270), (300, 20, 17)]
    shapes = [(1, 33, 33), (14, 100, 90), (300, 65, 65), (1100, 64, 64), (14, 512, 512)]
    return [*shapes, (5, 513, 513), (5, 1024, 1024), (1, 1100, 1025), (5, 40, 20000)]


@engines(tf32=False, shapes=svd_batches)
def test_svd_under_the_plans_of_other_batches(tier, mode, shape):
    batch, m, n = shape
    names = cycled(HARDEST_GENERAL + EVERY_GENERAL, batch)
    check_svd(tier.device, general(names, m, n, mode.dtype), names)


@every_accurate_engine
@every_shape((4, 1), (2, 7), (30, 20), (45, 40), (35, 150))
def test_full_matrices(tier, mode, shape):
    check_svd(tier.device, general(EVERY_GENERAL, *shape, mode.dtype), EVERY_GENERAL, full=True)


@engines(("sm90",), tf32=False)
@every_shape((262147, 3), (70000, 9), (66000, 33))
def test_long_batches(tier, mode, shape, rng):
    """A short batch repeats, and its first, middle and last matrices are checked."""
    batch, n = shape
    period = randn(rng, (101, n, n), mode.dtype)
    period += period.mT.copy()
    a = tw.empty((-(-batch // 101), 101, n, n), mode.dtype, "cuda")
    a[...] = tw.from_numpy(period, device="cuda")
    a = a.reshape(-1, n, n)[:batch]
    sample = slice(batch - 1, None, -(batch // 500))
    values = a[sample].to_numpy()
    assert_eigh(values, *(x[sample].to_numpy() for x in tw.linalg.eigh(a)))
    assert_svd(values, *(x[sample].to_numpy() for x in tw.linalg.svd(a)))
    u, h = (x[sample].to_numpy() for x in tw.linalg.polar(a))
    np.testing.assert_allclose(u @ h, values, atol=100 * mode.eps * np.abs(values).max())


def test_a_long_batch_on_the_cpu(rng):
    values = randn(rng, (262147, 2, 2))
    assert_svd(values, *tw.linalg.svd(values))
    assert_eigh(values + values.mT, *tw.linalg.eigh(values + values.mT))


@every_device_and_dtype
@every_shape(3, 20, 40)
def test_the_ends_of_the_range(tier, mode, shape):
    limits = np.finfo(mode.dtype)
    exponents = np.array([-100, 100, limits.minexp + 8, limits.maxexp - 8])[:, None, None]
    names = ["gaussian"] * len(exponents)
    check_eigh(tier.device, np.ldexp(symmetric(names, shape, mode.dtype), exponents))
    check_svd(tier.device, np.ldexp(general(names, shape + 9, shape, mode.dtype), exponents))


sides = st.integers(1, 34) | st.integers(1, 140)
layouts = st.sampled_from(LAYOUTS)
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def some_of(names):
    return st.lists(st.sampled_from(names), min_size=1, max_size=4)


@every_accurate_engine
@given(
    n=sides,
    names=some_of(EVERY_SYMMETRIC),
    uplo=st.sampled_from("LUlu"),
    layout=layouts,
    generator=generators,
)
def test_any_triangle_passes_the_gates_of_eigh(tier, mode, n, names, uplo, layout, generator):
    values = draw_symmetric(generator, names, n, mode.dtype)
    lower = np.where(np.tri(n, dtype=bool), values, np.nan)
    a = place(lower if uplo in "Ll" else lower.mT, tier.device, layout)
    check_eigh(tier.device, values, names, a=a, uplo=uplo)


@every_accurate_engine
@given(
    m=sides,
    n=sides,
    names=some_of(EVERY_GENERAL),
    full=st.booleans(),
    layout=layouts,
    generator=generators,
)
def test_any_matrix_passes_the_gates_of_svd(tier, mode, m, n, names, full, layout, generator):
    values = draw_general(generator, names, m, n, mode.dtype)
    check_svd(tier.device, values, names, a=place(values, tier.device, layout), full=full)
