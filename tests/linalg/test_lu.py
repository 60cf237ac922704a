"""LU: its gates, its failures, and the solves, inverses and determinants built on it."""

import numpy as np
import pytest

import tilewright as tw
from lu_checks import assert_factors, assert_solves, families, reference_pivots
from qr_checks import GPU_TIERS, assert_near, engines, every_shape, read
from support import LAYOUTS, Guarded, assert_same_bits, place, randn, to_float64

# sm90 differs only on tall panels and in large batches.
every_engine = engines(("cpu", "simt", "sm80"), tf32=False)
every_gpu_engine = engines(("simt", "sm80"), tf32=False)


def batch_of(rng, batch, n, dtype):
    """Well conditioned, but in need of pivoting."""
    count = int(np.prod(batch))
    distinct = randn(rng, (min(count, 7), n, n), "float64") / (4 * n**0.5) + np.eye(n)
    distinct = rng.permutation(distinct, axis=1).astype(dtype)
    return distinct[np.arange(count) % 7].reshape(*batch, n, n)


@every_engine
@every_shape(1, 2, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 97, 128, 129, 161, 193, 259)
def test_the_gates_on_every_family(tier, mode, shape, rng):
    named = families(rng, shape, shape, mode.dtype)
    values = np.stack(list(named.values()))
    sides = randn(rng, (len(values), shape, 3), mode.dtype)
    sides *= np.abs(values).max(axis=(1, 2), keepdims=True)
    sides[list(named).index("graded_rows")] *= 2.0**-20  # or U times the solution would overflow
    a, b = place(values, tier.device), place(sides, tier.device)
    factors = tw.linalg.lu_factor_ex(a)
    lu, pivots, info = read(*factors)
    x, solve_info = read(*tw.linalg.solve_ex(a, b))
    inverse, inverse_info = read(*tw.linalg.inv_ex(a))
    adjoint = tw.linalg.lu_solve(*factors[:2], b, adjoint=True).to_numpy()

    assert info.tolist() == solve_info.tolist() == inverse_info.tolist()
    for i, name in enumerate(named):
        assert_factors(values[i], lu[i], pivots[i], name)
        zeros = np.flatnonzero(np.diag(lu[i]) == 0)
        assert info[i] == (zeros[0] + 1 if zeros.size else 0), name
        if info[i] == 0 and not (name == "upper" and shape > 32):  # whose inverse overflows
            assert_solves(values[i], x[i], sides[i], f"solve of {name}")
            assert_solves(values[i].T, adjoint[i], sides[i], f"lu_solve of {name}")
            assert_solves(values[i], inverse[i], np.eye(shape), f"inv of {name}")


@every_engine
@every_shape((1, 9), (7, 3), (5, 32), (33, 2), (3, 33), (200, 50), (60, 200), (140, 150), (600, 40))
def test_rectangular_matrices(tier, mode, shape, rng):
    named = families(rng, *shape, mode.dtype)
    lu, pivots, _ = read(*tw.linalg.lu_factor_ex(place(np.stack([*named.values()]), tier.device)))
    for i, (name, a) in enumerate(named.items()):
        assert_factors(a, lu[i], pivots[i], name)


def with_ties(rng, m, n):
    """A shuffled L @ U of small integers and halves, whose columns' largest entries repeat."""
    lower = np.eye(m, n)
    lower[n:] = np.eye(n)[rng.integers(n, size=m - n)] * rng.choice([-1, 0.5, 1], (m - n, 1))
    return rng.permutation(lower @ (np.triu(rng.integers(-2, 3, (n, n)), 1) + np.eye(n)))


@every_engine
@every_shape((4, 2), (16, 7), (32, 20), (120, 60), (300, 140), (1100, 40))
def test_the_first_of_equal_magnitudes_is_the_pivot(tier, mode, shape, rng):
    a = with_ties(rng, *shape).astype(mode.dtype)
    pivots = tw.linalg.lu_factor(place(a, tier.device)).pivots.to_numpy()
    assert pivots.tolist() == reference_pivots(a).tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@every_shape(257, 513, 1024, 1025, 2049, 8192, 8193, 16384, 16385, 40000)
def test_tall_panels(shape, dtype, rng):
    a = np.stack([randn(rng, (shape, 70), dtype), with_ties(rng, shape, 70).astype(dtype)] * 2)
    a[2, :, 40] = 0
    a[3, shape // 2, 3] = np.nan
    lu, pivots, info = read(*tw.linalg.lu_factor_ex(place(a, "cuda")))
    assert info.tolist() == [0, 0, 41, 0]
    for i in range(3):
        assert_factors(a[i], lu[i], pivots[i])
    assert pivots[1].tolist() == reference_pivots(a[1]).tolist()
    assert np.isnan(lu[3]).any()


@pytest.mark.gpu
def test_a_panel_that_no_registers_hold(rng):
    a = with_ties(rng, 170000, 35).astype("float32")
    lu, pivots = read(*tw.linalg.lu_factor(place(a, "cuda")))
    assert_factors(a, lu, pivots)
    assert pivots.tolist() == reference_pivots(a).tolist()


@engines(GPU_TIERS, tf32=False)
@every_shape((300001, 3), (33000, 9), (4000, 65), (300, 200), (40, 510), (8, 700), (1, 1301))
def test_many_or_large(tier, mode, shape, rng):
    """Equal matrices have equal results, wherever they are in the batch."""
    count, n = shape
    values = batch_of(rng, (count,), n, mode.dtype)
    a, b = place(values, "cuda"), randn(rng, (n, 1), mode.dtype)
    results = read(*tw.linalg.lu_factor(a), tw.linalg.solve(a, place(b, "cuda")), tw.linalg.inv(a))
    lu, pivots, x, inverse = (result[-1] for result in results)
    assert_factors(values[-1], lu, pivots)
    assert_solves(values[-1], x, b)
    assert_near(inverse, np.linalg.inv(to_float64(values[-1])), 50 * mode.eps, "the inverse")
    for result in results:
        assert np.array_equal(result[7:], result[:-7])


@pytest.mark.gpu
@every_shape(384, 446)
def test_the_gates_in_a_large_batch(shape, rng):
    """Hopper's own products are chosen only when they fill the GPU."""
    named = families(rng, shape, shape, "float32")
    values = np.stack(list(named.values()))
    a = tw.concatenate([place(values, "cuda")] * 5)
    factors, count = tw.linalg.lu_factor_ex(a), len(values)
    x = tw.linalg.lu_solve(*factors[:2], a)
    results = *factors, x, tw.linalg.inv_ex(a).inverse
    lu, pivots, info, x, inverse = read(*(result[-count:] for result in results))
    for i, name in enumerate(named):
        assert_factors(values[i], lu[i], pivots[i], name)
        if info[i] == 0 and name != "upper":
            assert_solves(values[i], x[i], values[i], f"lu_solve of {name}")
            assert_solves(values[i], inverse[i], np.eye(shape), f"inv of {name}")


@pytest.mark.gpu
@every_shape((400, 132), (1, 2600))
def test_a_large_broadcast_system(shape, rng):
    """Its factors are put in order in several pieces."""
    count, n = shape
    a, b = batch_of(rng, (count,), n, "float32"), randn(rng, (2, 1, n, 2))
    assert_solves(a, tw.linalg.solve(place(a, "cuda"), place(b, "cuda")), b)


@pytest.mark.ragged
@every_engine
@every_shape(7, 27, 72, 133)
def test_every_layout(tier, mode, shape, rng):
    a, b = batch_of(rng, (2, 2), shape, mode.dtype), randn(rng, (2, 2, shape, 5), mode.dtype)
    lu, pivots = tw.linalg.lu_factor(place(a, tier.device))
    for layout in LAYOUTS:
        given = [Guarded(values, tier.device, layout) for values in (a, lu.to_numpy(), b)]
        matrices, factors, sides = (one.array for one in given)
        assert_same_bits(tw.linalg.lu_factor(matrices).LU, lu)
        assert_solves(a, tw.linalg.solve(matrices, sides), b, layout)
        assert_solves(a, tw.linalg.lu_solve(factors, pivots, sides), b, layout)
        for one in given:
            one.assert_untouched()


@every_engine
@every_shape((6, 1), (20, 70), (50, 3), (150, 1), (150, 40))
def test_sides_adjoints_and_broadcasting(tier, mode, shape, rng):
    n, p = shape
    values, sides = batch_of(rng, (2, 1), n, mode.dtype), randn(rng, (3, n, p), mode.dtype)
    a, b = place(values, tier.device), place(sides, tier.device)
    exact, bound = np.linalg.inv(to_float64(values)), 50 * mode.eps
    factors = tw.linalg.lu_factor(a)
    for adjoint in False, True:
        inverse = exact.swapaxes(-1, -2) if adjoint else exact
        x = tw.linalg.lu_solve(*factors, b, adjoint=adjoint)
        assert_near(x, inverse @ sides, bound, "columns")
        x = tw.linalg.lu_solve(*factors, b.mT, left=False, adjoint=not adjoint)
        assert_near(x.mT, inverse @ sides, bound, "rows")
        x = tw.linalg.lu_solve(*factors, b[0, :, 0], adjoint=adjoint)
        assert_near(x[..., None], inverse @ sides[0, :, :1], bound, "a vector")

    x, info = tw.linalg.solve_ex(a, b)
    assert_near(x, exact @ sides, bound, "a broadcast a")
    assert info.shape == (2, 1)
    assert_near(tw.linalg.solve(a, b[0]), exact @ sides[0], bound, "a broadcast b")
    assert_near(tw.linalg.solve(a.mT, b.mT, left=False).mT, exact @ sides, bound, "rows")
    x = tw.linalg.solve(a[:, 0], b[:2, :, 0])
    assert_near(x[..., None], exact[:, 0] @ sides[:2, :, :1], bound, "a vector for each")


@every_engine
@every_shape(3, 13, 32, 50, 100, 150)
def test_a_failure_is_reported_and_spares_its_neighbours(tier, mode, shape, rng):
    last = shape - 1
    good, b = batch_of(rng, (15,), shape, mode.dtype), randn(rng, (shape, 2), mode.dtype)
    a = good.copy()
    a[1, :, 0] = a[3, :, shape // 2] = a[3, :, last] = a[5, :, last] = a[7, 1] = 0
    a[9, last, 0], a[11, 0, last], a[13, 0] = np.nan, np.inf, -np.inf

    def results(values):
        given = place(values, tier.device)
        return read(
            *tw.linalg.lu_factor_ex(given),
            *tw.linalg.solve_ex(given, place(b, tier.device)),
            *tw.linalg.inv_ex(given),
            tw.linalg.det(given),
        )

    lu, pivots, info, x, solve_info, inverse, inverse_info, det = found = results(a)
    for codes in info, solve_info, inverse_info:
        assert codes.dtype == np.int32
        assert codes[1:9:2].tolist() == [1, shape // 2 + 1, shape, shape]
        assert not codes[::2].any()
    for result, expected in zip(found, results(good), strict=True):
        assert_same_bits(result[::2], expected[::2])
    for i in range(1, 9, 2):
        assert_factors(a[i], lu[i], pivots[i])
        assert det[i] == 0
        assert not any(np.isfinite(result[i]).all() for result in (x, inverse))
    assert np.isnan([*x[9].flat, det[9]]).all()
    assert np.isin(pivots, range(1, shape + 1)).all()


@pytest.mark.parametrize("name", ["lu_factor", "solve", "inv"])
def test_the_error_names_the_first_singular_matrix(device, name, rng):
    a = batch_of(rng, (3, 4), 40, "float32")
    a[1, 2, :, 36] = a[2, 0, :, 0] = 0
    others = [tw.zeros((2, 3, 4, 40, 1), device=device)] * (name == "solve")
    with pytest.raises(tw.linalg.LinAlgError, match=rf"{name}: a\[1, 2\] is singular: pivot 37 "):
        getattr(tw.linalg, name)(place(a, device), *others)


@every_gpu_engine
@every_shape(6, 60, 140)
def test_under_capture_a_failure_is_nan(tier, mode, shape, rng):
    values = batch_of(rng, (2, 3), shape, mode.dtype)
    a, b = place(values, "cuda"), place(randn(rng, (shape,), mode.dtype), "cuda")

    def results():
        return tw.linalg.lu_factor(a).LU, tw.linalg.solve(a, b), tw.linalg.inv(a)

    expected = read(*results())
    with tw.Graph() as graph:
        captured, info = results(), tw.linalg.inv_ex(a).info
    values[1, 0, :, -1] = 0
    a[...] = place(values, "cuda")
    graph.replay()
    for result, wanted in zip(captured, expected, strict=True):
        wanted[1, 0] = np.nan
        np.testing.assert_array_equal(result.to_numpy(), wanted)
    assert info.to_numpy().tolist() == [[0, 0, 0], [shape, 0, 0]]


@every_engine
@every_shape(1, 5, 32, 70, 150)
def test_determinants(tier, mode, shape, rng):
    values = batch_of(rng, (7,), shape, mode.dtype)
    values[1, 0] *= -1
    values[2] *= 2.0**100
    values[3] *= 2.0**-100
    half = shape // 2  # the product of the first pivots overflows, but not that of all
    values[4, :, :half] *= 2.0**60
    values[4, :, half : 2 * half] *= 2.0**-60
    values[5] = 0
    a, exact = place(values, tier.device), np.linalg.slogdet(to_float64(values))
    sign, log = read(*tw.linalg.slogdet(a))
    assert sign.tolist() == exact.sign.tolist()
    np.testing.assert_allclose(log, exact.logabsdet, rtol=100 * mode.eps, atol=1e4 * mode.eps)
    with np.errstate(over="ignore"):
        expected = (exact.sign * np.exp(exact.logabsdet)).astype(mode.dtype)
    np.testing.assert_allclose(tw.linalg.det(a).to_numpy(), expected, rtol=1e5 * mode.eps)


@every_engine
@every_shape(4, 40, 140)
def test_subnormal_pivots(tier, mode, shape):
    a = np.eye(shape, dtype=mode.dtype)
    a[:2, 0] = np.finfo(mode.dtype).smallest_subnormal * np.array([2, 8])
    lu, pivots = read(*tw.linalg.lu_factor(place(a, tier.device)))
    assert (pivots[0], lu[0, 0], lu[1, 0], lu[1, 1]) == (2, a[1, 0], 0.25, -0.25)


@every_shape(5, 40)
@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("pivot", [0, 41, -(2**31)])
def test_a_pivot_out_of_range(device, shape, adjoint, pivot):
    eye = np.stack([np.eye(shape, dtype="float32")] * 2)
    pivots = np.stack([np.arange(1, shape + 1, dtype="int32")] * 2)
    pivots[1, 3] = pivot
    operands = [place(values, device) for values in (eye, pivots, eye)]
    if device == "cpu":
        with pytest.raises(ValueError, match=f"pivots holds {pivot}; expected rows from 1 to"):
            tw.linalg.lu_solve(*operands, adjoint=adjoint)
    else:
        eye[1] = np.nan
        np.testing.assert_array_equal(
            tw.linalg.lu_solve(*operands, adjoint=adjoint).to_numpy(), eye
        )


@pytest.mark.gpu
@every_shape((2000, 193), (1, 4500))
def test_scratch_is_under_the_input_and_64_mib(shape):
    count, n = shape
    a = tw.concatenate([tw.from_numpy(np.eye(n, dtype="float32")[None], device="cuda")] * count)
    b = tw.zeros((2, 1, n, n), device="cuda")[..., :1]
    calls = [
        lambda: tw.linalg.lu_factor(a).LU,
        lambda: tw.linalg.inv(a),
        lambda: tw.linalg.det(a),
        lambda: tw.linalg.solve(a, b[0]),
        lambda: tw.linalg.solve(a, b),
        lambda: tw.linalg.solve(a, b[0].mT, left=False),
    ]
    for call in calls:
        tw.reset_peak_memory()
        before = tw.memory_stats().in_use
        size = call().nbytes
        assert tw.memory_stats().peak - before <= size + a.nbytes + 2**26


@every_shape((0, 0), (3, 0, 0), (0, 4, 4))
def test_empty(device, shape):
    a, batch = tw.zeros(shape, device=device), shape[:-2]
    lu, pivots, info = tw.linalg.lu_factor_ex(a)
    assert pivots.shape == shape[:-1]
    for codes in info, tw.linalg.inv_ex(a).info, tw.linalg.solve_ex(a, a).info:
        assert_same_bits(codes, np.zeros(batch, np.int32))
    others = tw.linalg.inv(a), tw.linalg.solve(a, a), tw.linalg.lu_solve(lu, pivots, a)
    assert {result.shape for result in (lu, *others)} == {shape}
    sign, log = tw.linalg.slogdet(a)
    for result, value in (tw.linalg.det(a), 1), (sign, 1), (log, 0):
        assert_same_bits(result, np.full(batch, value, "float32"))


def test_no_right_hand_sides_still_have_an_info(device):
    x, info = tw.linalg.solve_ex(tw.zeros((3, 3), device=device), tw.zeros((3, 0), device=device))
    assert (x.shape, info.to_numpy()) == ((3, 0), 1)


@pytest.mark.parametrize("name", ["inv", "inv_ex", "det", "slogdet", "solve", "solve_ex"])
def test_what_is_refused(name):
    def op(a):
        return getattr(tw.linalg, name)(*[a] * (1 + name.startswith("solve")))

    with pytest.raises(ValueError, match=rf"{name}: a has shape \(2, 3\); expected square"):
        op(np.ones((2, 3), "float32"))
    with pytest.raises(ValueError, match="expected at least 2 axes"):
        op(np.ones(3, "float32"))
    with pytest.raises(TypeError, match="expected float32 or float64"):
        op(np.eye(2, dtype="float16"))


def test_what_lu_solve_refuses():
    eye, pivots = np.eye(2, dtype="float32"), np.int32([1, 2])
    with pytest.raises(TypeError, match="pivots has dtype int64; expected int32"):
        tw.linalg.lu_solve(eye, pivots.astype("int64"), eye)
    with pytest.raises(ValueError, match=r"pivots has shape \(1,\) but LU has shape \(2, 2\)"):
        tw.linalg.lu_solve(eye, pivots[:1], eye)
    with pytest.raises(ValueError, match="expected 2 rows"):
        tw.linalg.lu_solve(eye, pivots, eye[:1])
