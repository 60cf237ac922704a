"""Triangular systems and least squares."""

import itertools

import numpy as np
import pytest

import tilewright as tw
from qr_checks import (
    assert_near,
    engines,
    every_accurate_engine,
    every_device_and_dtype,
    every_shape,
)
from support import LAYOUTS, Guarded, assert_same_bits, place, randn, to_float64

BATCHES = [((), (3,)), ((3,), ()), ((2, 1), (3,)), ((2, 1, 3), (4, 1))]


def triangles(rng, shape, dtype, upper):
    """Well conditioned, even with a unit diagonal."""
    n = shape[-1]
    diagonal = rng.uniform(1, 2, shape) * rng.choice([-1, 1], shape)
    full = np.where(np.eye(n), diagonal, rng.standard_normal(shape) / (2 * n**0.5))
    return (np.triu(full) if upper else np.tril(full)).astype(dtype)


def check_solve(tier, mode, r, b, layout="contiguous", *, upper, left=True, unitriangular=False):
    """What must not be read is NaN. With `left` false, `b` is transposed first."""
    n = r.shape[-1]
    used = np.tri(n, n, -unitriangular, dtype=bool)
    given = Guarded(np.where(used.T if upper else used, r, np.nan), tier.device, layout)
    sides = Guarded(b if left else b.swapaxes(-1, -2), tier.device, layout)
    options = {"upper": upper, "left": left, "unitriangular": unitriangular}
    x = tw.linalg.solve_triangular(given.array, sides.array, **options)

    exact = np.where(np.eye(n), 1.0, r) if unitriangular else to_float64(r)
    exact = np.linalg.inv(exact if left else exact.swapaxes(-1, -2)) @ b
    assert_near(x if left else x.mT, exact, 50 * mode.eps, f"{r.shape}, {b.shape}, {options}")
    given.assert_untouched()
    sides.assert_untouched()


@every_device_and_dtype
@every_shape(2, 4, 8, 16, 32, 64, 96, 128, 256)
def test_triangles_at_each_boundary(tier, mode, shape, rng):
    for n, upper in itertools.product((shape - 1, shape, shape + 1), (True, False)):
        r = triangles(rng, (2, n, n), mode.dtype, upper)
        for sides in 1, 3, 4, 37:
            check_solve(tier, mode, r, randn(rng, (2, n, sides), mode.dtype), upper=upper)


@every_device_and_dtype
@every_shape((70001, 3, 1), (3001, 8, 9), (1000, 40, 2), (1, 5, 2100), (1, 700, 1), (2, 520, 300))
def test_many_or_large_triangles(tier, mode, shape, rng):
    batch, n, sides = shape
    r = triangles(rng, (batch, n, n), mode.dtype, upper=True)
    check_solve(tier, mode, r, randn(rng, (batch, n, sides), mode.dtype), upper=True)


@pytest.mark.ragged
@every_device_and_dtype
@every_shape((3, 5, 2), (2, 45, 7), (2, 141, 5), (2, 271, 1))
def test_every_option(tier, mode, shape, rng):
    batch, n, sides = shape
    b = randn(rng, (batch, n, sides), mode.dtype)
    for upper, left, unit in itertools.product((True, False), repeat=3):
        r = triangles(rng, (batch, n, n), mode.dtype, upper)
        check_solve(tier, mode, r, b, upper=upper, left=left, unitriangular=unit)


@every_device_and_dtype
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(tier, mode, layout, rng):
    for n, upper in itertools.product((11, 135), (True, False)):
        r = triangles(rng, (2, n, n), mode.dtype, upper)
        check_solve(tier, mode, r, randn(rng, (2, n, 6), mode.dtype), layout, upper=upper)
        check_solve(tier, mode, r, randn(rng, (2, n, 1), mode.dtype), layout, upper=upper)
    for shape in (2, 50, 9), (2, 9, 50):
        a, b = randn(rng, shape, mode.dtype), randn(rng, (2, shape[1], 3), mode.dtype)
        check_lstsq(tier, mode, a, b, layout)


@every_device_and_dtype
@pytest.mark.parametrize(("of_a", "of_b"), BATCHES, ids=str)
def test_batches_broadcast(tier, mode, of_a, of_b, rng):
    for n in 6, 130:
        r = triangles(rng, (*of_a, n, n), mode.dtype, upper=False)
        check_solve(tier, mode, r, randn(rng, (*of_b, n, 2), mode.dtype), upper=False)
    for m, n in (40, 7), (7, 40):
        a, b = randn(rng, (*of_a, m, n), mode.dtype), randn(rng, (*of_b, m, 2), mode.dtype)
        check_lstsq(tier, mode, a, b)


@every_device_and_dtype
def test_vectors(tier, mode, rng):
    r = place(triangles(rng, (3, 6, 6), mode.dtype, upper=True), tier.device)
    a = place(randn(rng, (3, 6, 4), mode.dtype), tier.device)
    b = place(randn(rng, (3, 6), mode.dtype), tier.device)

    def solve(sides, left):
        return tw.linalg.solve_triangular(r, sides, upper=True, left=left)

    assert_same_bits(solve(b[0], True), solve(b[0, :, None], True)[..., 0])
    assert_same_bits(solve(b[0], False), solve(b[:1], False)[:, 0])
    for matrices, vectors in (a, b), (a, b[0]), (a[0], b[0]), (a.mT, b[:, :4]):
        columns = tw.linalg.lstsq(matrices, vectors[..., None])
        assert_same_bits(tw.linalg.lstsq(matrices, vectors), columns[..., 0])


@every_device_and_dtype
@every_shape(5, 150)
def test_a_singular_triangle_harms_no_other(tier, mode, shape, rng):
    r = triangles(rng, (5, shape, shape), mode.dtype, upper=True)
    b = place(randn(rng, (5, shape, 4), mode.dtype), tier.device)
    clean = tw.linalg.solve_triangular(place(r, tier.device), b, upper=True).to_numpy()
    r[1, 2, 2], r[3] = 0, np.nan
    x = tw.linalg.solve_triangular(place(r, tier.device), b, upper=True).to_numpy()
    assert_same_bits(x[::2], clean[::2])
    assert not np.isfinite(x[1::2, :3]).any()


@engines(("simt",), tf32=False)
def test_a_diagonal_divides_exactly_at_any_scale(tier, mode):
    limits = np.finfo(mode.dtype)
    diagonal = np.array([3, 49, 24 * limits.smallest_subnormal, limits.max / 2], mode.dtype)
    wanted = np.array([7, 1, 5, 0.25], mode.dtype)
    r, b = (place(x, tier.device) for x in (np.diag(diagonal), diagonal * wanted))
    assert_same_bits(tw.linalg.solve_triangular(r, b, upper=True).to_numpy(), wanted)


def check_lstsq(tier, mode, a, b, layout="contiguous"):
    x = tw.linalg.lstsq(place(a, tier.device, layout), place(b, tier.device, layout))
    exact = np.linalg.pinv(to_float64(a)) @ b
    assert_near(x, exact, 100 * mode.eps * np.linalg.cond(a).max(), f"lstsq of {a.shape}")


@pytest.mark.ragged
@every_accurate_engine
@every_shape((1, 1, 1), (9, 4, 2), (20, 20, 5), (75, 33, 1), (290, 140, 37), (1100, 21, 3))
def test_lstsq_tall_and_wide(tier, mode, shape, rng):
    long, short, sides = shape
    for m, n in (long, short), (short, long):
        a, b = randn(rng, (2, m, n), mode.dtype), randn(rng, (2, m, sides), mode.dtype)
        check_lstsq(tier, mode, a, b)


@engines(("simt",), tf32=False)
@every_shape(3, 5, 9, 16, 17, 21, 24, 25)
def test_small_fits_flag_a_repeated_column_wherever_it_is(tier, mode, shape, rng):
    a, b = randn(rng, (shape, 70, shape), mode.dtype), randn(rng, (shape, 70, 2), mode.dtype)
    for col in range(1, shape):
        a[col, :, col] = a[col, :, col - 1]
    x = tw.linalg.lstsq(place(a, tier.device), place(b, tier.device))
    assert_near(x, np.linalg.pinv(to_float64(a), 1e-10) @ b, 100 * mode.eps, "x")


@every_device_and_dtype
def test_the_shortest_solution(tier, mode):
    a, b = (place(np.array(x, mode.dtype), tier.device) for x in ([[1, 1]], [2]))
    np.testing.assert_allclose(tw.linalg.lstsq(a, b).to_numpy(), [1, 1], rtol=4 * mode.eps)
