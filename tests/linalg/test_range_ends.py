"""Pivots and entries at the very ends of a dtype's range, where the results are still within it."""

import numpy as np
import pytest

import tilewright as tw
from qr_checks import engines, every_shape, read
from support import place, to_float64

every_engine = engines(tf32=False)


def assert_close(result, wanted, mode, what):
    np.testing.assert_allclose(result.to_numpy(), wanted, rtol=8 * mode.eps, err_msg=what)


@every_engine
@every_shape((4, 1), (4, 3), (40, 12), (140, 1), (140, 20))
def test_solves_divide_by_subnormal_and_huge_pivots(tier, mode, shape, rng):
    (n, sides), limits = shape, np.finfo(mode.dtype)
    pivots = [24 * limits.smallest_subnormal, 1, limits.tiny / 8, limits.max / 1.1]
    diagonal = np.resize(np.array(pivots, mode.dtype), n)
    wanted = rng.integers(1, 9, (n, sides)).astype(mode.dtype) / 8
    a, b = (place(x, tier.device) for x in (np.diag(diagonal), diagonal[:, None] * wanted))
    factors = tw.linalg.lu_factor(a)

    assert_close(tw.linalg.solve(a, b), wanted, mode, "solve")
    for flag in False, True:
        assert_close(tw.linalg.lu_solve(*factors, b, adjoint=flag), wanted, mode, "lu_solve")
        assert_close(tw.linalg.solve_triangular(a, b, upper=flag), wanted, mode, "triangular")


@every_engine
@every_shape(4, 40, 140)
def test_a_subnormal_pivot_harms_no_other_column_of_the_inverse(tier, mode, shape):
    a = np.eye(shape, dtype=mode.dtype)
    a[0, 0] = np.finfo(mode.dtype).smallest_subnormal
    inverse = tw.linalg.inv(place(a, tier.device)).to_numpy()
    np.testing.assert_array_equal(inverse[:, 1:], a[:, 1:])


@every_engine
@every_shape(2, 40, 140)
def test_no_multiplier_exceeds_one_under_a_huge_pivot(tier, mode, shape, rng):
    a = np.tile(np.eye(shape, dtype=mode.dtype), (16, 1, 1))
    a[:, :2, 0] = np.finfo(mode.dtype).max * rng.uniform(0.5, 1, (16, 1))
    lu, _ = read(*tw.linalg.lu_factor(place(a, tier.device)))
    assert 1 - 4 * mode.eps <= lu[:, 1, 0].min() <= lu[:, 1, 0].max() <= 1


def batch_and_order(tier, mode):
    """The last fills a Hopper GPU, whose updates then run on wgmma."""
    return [(1, 150)] + [(140, 256)] * (tier == "sm90")


@engines(tf32=False, shapes=batch_and_order)
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_number_passes_through_products(tier, mode, shape, sign):
    (batch, n), largest = shape, sign * np.finfo(mode.dtype).max
    lower, upper = np.eye(n, dtype=mode.dtype), np.eye(n, dtype=mode.dtype)
    lower[1:, 0], upper[0, -1], upper[-1, -1] = 0.5, largest, largest / 4

    def placed(matrix):
        return place(np.tile(matrix, (batch, 1, 1)), tier.device)

    def assert_is(result, wanted, what):
        error = np.abs(to_float64(result.to_numpy()) - wanted)
        assert (error <= 8 * mode.eps * np.abs(wanted).max(axis=0)).all(), what

    a = placed(lower @ upper)
    assert_is(tw.linalg.lu_factor(a)[0], np.tril(lower, -1) + upper, "lu_factor")
    assert_is(tw.linalg.solve_triangular(placed(lower), a, upper=False), upper, "in the solution")
    lower[1:, 0], half = largest, np.eye(n, dtype=mode.dtype) / 2
    x = tw.linalg.solve_triangular(placed(lower), placed(half), upper=False)
    assert_is(x, 2 * half - lower / 2, "in the triangle")
    assert_is(tw.linalg.qr(placed(upper), mode="r")[1], upper, "qr")


@engines(("sm80", "sm90"), tf32=False)
def test_the_largest_number_in_a_split_product(tier, mode):
    a, half = np.full((256, 256), np.finfo(mode.dtype).max), np.eye(256, dtype=mode.dtype) / 2
    precision = "tf32x3" if mode.dtype == "float32" else None
    for left, right in (a, half), (half, -a):
        product = tw.matmul(*(place(x, tier.device) for x in (left, right)), precision=precision)
        assert_close(product, left @ right, mode, "matmul")
