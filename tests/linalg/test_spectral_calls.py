"""eigh, the SVD and their functions as calls: shapes, layouts, NaN, graphs and scratch memory."""

import numpy as np
import pytest

import tilewright as tw
from qr_checks import GPU_TIERS, engines, every_device_and_dtype, every_shape, read
from spectral_checks import check_eigh, check_svd, general, poison_free_memory, symmetric
from support import LAYOUTS, assert_same_bits, place, randn

linalg = tw.linalg

ON_A_TRIANGLE = {
    "eigh": linalg.eigh,
    "eigvalsh": linalg.eigvalsh,
    "spd_power": lambda a: linalg.spd_power(a, -0.5, shift=1),
    "spd_power 0": lambda a: linalg.spd_power(a, 0),
    "pinv hermitian": lambda a: linalg.pinv(a, hermitian=True),
    "matrix_rank hermitian": lambda a: linalg.matrix_rank(a, hermitian=True),
}
ON_ANY_SHAPE = {
    "svd": lambda a: linalg.svd(a, full_matrices=False),
    "svd full": linalg.svd,
    **{name: getattr(linalg, name) for name in ("svdvals", "polar", "pinv", "matrix_rank")},
}

every_path = every_shape((50, 3, 3), (9, 30, 20), (540, 35, 35), (5, 40, 70), (3, 130, 130))


def results_of(ops, a):
    found = {}
    for name, op in ops.items():
        results = op(a)
        for index, result in enumerate(results if isinstance(results, tuple) else [results]):
            found[name, index] = result
    return found


def all_ops(a):
    k = min(a.shape[-2:])
    return results_of(ON_ANY_SHAPE, a) | results_of(ON_A_TRIANGLE, a[..., :k, :k])


def assert_all_same(results, expected, index=...):
    for key, wanted in expected.items():
        try:
            assert_same_bits(results[key][index], wanted[index])
        except AssertionError as error:
            raise AssertionError(key) from error


@engines(("cpu", "simt", "sm90"), tf32=False)
@every_path
def test_a_matrix_that_is_not_finite_gives_nan_and_harms_no_other(tier, mode, shape, rng):
    values = randn(rng, shape, mode.dtype)
    clean = all_ops(place(values, tier.device))
    last = min(shape[1:]) - 1
    for bad, row, col in (np.nan, last, 0), (np.inf, 0, 0), (-np.inf, last, last):
        spoiled = values.copy()
        spoiled[1, row, col] = bad
        results = all_ops(place(spoiled, tier.device))
        assert_all_same(results, clean, 0)
        assert_all_same(results, clean, slice(2, None))
        for key, result in results.items():
            own = result[1].to_numpy()
            assert (own == -1 if own.dtype == np.int64 else np.isnan(own)).all(), (key, bad)


@every_device_and_dtype
@every_shape(2, 7, 32, 37, 70)
def test_only_the_named_triangle_is_read(tier, mode, shape, rng):
    values = randn(rng, (3, shape, shape), mode.dtype)
    lower = np.where(np.tri(shape, dtype=bool), values, np.nan)
    expected = results_of(ON_A_TRIANGLE, place(values, tier.device))
    assert_all_same(results_of(ON_A_TRIANGLE, place(lower, tier.device)), expected)
    w, v = linalg.eigh(place(lower.mT, tier.device), UPLO="U")
    assert_same_bits(w, expected["eigh", 0])
    assert_same_bits(v, expected["eigh", 1])


@every_device_and_dtype
@every_shape((2, 3, 6, 5), (2, 2, 35, 50))
def test_any_layout_and_batch_axes(tier, mode, shape, rng):
    values = randn(rng, shape, mode.dtype, 0.1 / shape[-1] ** 0.5) + np.eye(
        *shape[-2:], dtype=mode.dtype
    )
    k, exact = min(shape[-2:]), values.astype(np.float64)
    square = np.tril(values[..., :k, :k]) + np.tril(values[..., :k, :k], -1).mT
    for layout in LAYOUTS:
        a = place(values, tier.device, layout)
        check_svd(tier.device, values, a=a)
        check_eigh(tier.device, square, a=a[..., :k, :k])
        u, h = read(*linalg.polar(a))
        found = u @ h, linalg.pinv(a).to_numpy(), linalg.spd_power(a[..., :k, :k], 1).to_numpy()
        for result, wanted in zip(found, (exact, np.linalg.pinv(exact), square), strict=True):
            np.testing.assert_allclose(result, wanted, 0, 100 * mode.eps)
        assert (linalg.matrix_rank(a).to_numpy() == np.full(shape[:-2], k)).all()


def test_a_broadcast_batch_of_the_most_axes():
    a = np.broadcast_to(np.float32([[2, 1], [1, 2]]), (2, *[1] * 12, 3, 2, 2))
    single = all_ops(a[(0,) * 14])
    for key, result in all_ops(a).items():
        np.testing.assert_allclose(result, np.broadcast_to(single[key], result.shape), 1e-6, 1e-6)


@every_shape((0, 0), (0, 3), (3, 0), (2, 4, 0), (0, 3, 3), (0, 3, 2), (2, 0, 0), (4, 2), (2, 2, 4))
def test_shapes_and_empty_results_are_pytorchs(device, shape):
    torch = pytest.importorskip("torch")
    a, theirs = tw.ones(shape, device=device), torch.ones(shape)
    calls = [("svd", True), ("svd", False), ("svdvals",), ("pinv",), ("matrix_rank",)]
    for name, *options in calls + [("eigh",), ("eigvalsh",)] * (shape[-1] == shape[-2]):
        ours, wanted = (
            getattr(linalg, name)(a, *options),
            getattr(torch.linalg, name)(theirs, *options),
        )
        several = isinstance(wanted, tuple)
        for field in type(wanted).__match_args__ if several else [None]:
            x, y = (getattr(both, field) if several else both for both in (ours, wanted))
            assert (x.to_numpy().shape, x.to_numpy().dtype) == (y.shape, y.numpy().dtype)
            if 0 in shape:
                np.testing.assert_array_equal(x.to_numpy(), y)


def test_the_polar_factors_of_no_rows(device):
    u, h = linalg.polar(tw.ones((2, 0, 3), device=device))
    assert u.shape == (2, 0, 3)
    np.testing.assert_array_equal(h.to_numpy(), np.zeros((2, 3, 3), np.float32), strict=True)
    assert linalg.spd_power(tw.ones((2, 0, 0), device=device), -1).shape == (2, 0, 0)


@every_shape((5, 3), (3, 5))
def test_vectors_are_stored_as_the_kernels_write_them(shape, rng):
    u, _, vh = linalg.svd(randn(rng, shape))
    assert u.flags.f_contiguous
    assert vh.flags.c_contiguous
    assert linalg.eigh(randn(rng, (3, 3))).eigenvectors.flags.f_contiguous


def test_the_last_kernel_is_the_decompositions(device):
    a = tw.ones((2, 40, 40), device=device)
    for name, op in (ON_A_TRIANGLE | ON_ANY_SHAPE).items():
        op(a)
        words = ("eigh", "syevd") if name in ON_A_TRIANGLE else ("svd", "gesdd")
        assert any(word in tw.last_kernel().name for word in words), name


@engines(
    ("cpu", "sm90"),
    tf32=False,
    shapes=lambda tier, _: (
        [(50, 3, 3), (9, 30, 20), (3, 130, 130)] + [(1, 400, 400)] * (tier != "cpu")
    ),
)
def test_repeated_calls(tier, mode, shape, rng):
    a = place(randn(rng, shape, mode.dtype), tier.device)
    expected = all_ops(a)
    poison_free_memory(a)
    assert_all_same(all_ops(a), expected)


@engines(GPU_TIERS, tf32=False)
@every_shape((50, 3, 3), (5, 40, 70), (1, 400, 400))
def test_graph_replay_equals_eager(tier, mode, shape, rng):
    a = place(randn(rng, shape, mode.dtype), "cuda")
    with tw.Graph() as graph:
        captured = all_ops(a)
    for _ in range(2):
        a[...] = place(randn(rng, shape, mode.dtype), "cuda")
        graph.replay()
        assert_all_same(captured, all_ops(a))


@engines(("sm90",), tf32=False)
@every_shape((4000000, 2, 2), (20000, 33, 33), (5000, 65, 65), (80, 511, 512), (8, 70000, 40))
def test_scratch_stays_under_six_times_the_input_plus_64_mib(tier, mode, shape):
    a = tw.zeros((shape[0] * 4 // np.dtype(mode.dtype).itemsize, *shape[1:]), mode.dtype, "cuda")
    ops = ON_ANY_SHAPE | (ON_A_TRIANGLE if shape[1] == shape[2] else {})
    excess = {}
    for name in ops.keys() - {"svd full", "spd_power 0"}:
        tw.reset_peak_memory("cuda")
        results = ops[name](a)
        stats = tw.memory_stats("cuda")
        del results
        if stats.peak - stats.in_use >= 6 * a.nbytes + (64 << 20):
            excess[name] = (stats.peak - stats.in_use) / a.nbytes
    assert excess == {}


@engines(("sm90",), tf32=False)
def test_pinv_of_one_large_matrix_keeps_to_that_too(tier, mode):
    n = 4608 if mode.dtype == "float32" else 3200
    a = tw.zeros((n, n), mode.dtype, "cuda")
    tw.reset_peak_memory("cuda")
    inverse = linalg.pinv(a)
    stats = tw.memory_stats("cuda")
    assert stats.peak - stats.in_use < 6 * inverse.nbytes + (64 << 20)


@engines(("sm90",), tf32=False)
@pytest.mark.parametrize("share", [0.07, 0.5])
def test_ctas_that_wait_for_each_other_fit_a_share_of_the_sms(tier, mode, share):
    context = tw.scheduler.create_context("eigh", sm_share=share)
    try:
        with context:
            check_eigh("cuda", symmetric(["gaussian"] * 2, 600, mode.dtype))
            check_svd("cuda", general(["gaussian"], 400, 390, mode.dtype))
    finally:
        tw.scheduler.destroy_context("eigh")


@pytest.mark.parametrize(("op", "n"), [(linalg.eigh, 32756), (linalg.svd, 23159)])
def test_a_workspace_that_lapack_cannot_count_is_refused(op, n):
    """The results are allocated but never touched."""
    with pytest.raises((ValueError, MemoryError), match="32 bits|Unable to allocate"):
        op(np.broadcast_to(np.float32(1), (n, n)))
