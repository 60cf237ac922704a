"""Offsets, element counts and single sizes past 2^31.

A large operand repeats a small one with a prime period, so an index that wraps lands on another
value. Every element of a result is checked, through the extremes over its repeats.
"""

import math
import mmap
import os

import numpy as np
import pytest

import tilewright as tw
from stress_support import FACTORIZATIONS, OPS, as_strided, on, seeded_model
from tilewright._catalogue.case import as_tuple
from tilewright._catalogue.draw import EXPERTS, Draw
from tilewright._catalogue.formulas import wide

GIB = 1 << 30
PERIOD = 251
PAST = 2**31 + 2**22


def total_memory(device):
    if device == "cpu":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return tw.get_device_capabilities(device).total_memory


@pytest.fixture
def room(request, device):
    """Skips a test that does not fit, and afterwards gives its memory back."""
    if device == "cpu" and not request.config.getoption("large"):
        pytest.skip("these take minutes on the CPU: pass --large")

    def require(gib):
        if total_memory(device) < gib * GIB:
            pytest.skip(f"needs {gib:.0f} GiB of memory")

    yield require
    tw.release_cached_memory(device)


@pytest.fixture
def device(tier):
    return tier.device


def tiled(values, repeats, device):
    """With its axis of PERIOD elements repeated, if it has one."""
    small = tw.from_numpy(values, device=device)
    if PERIOD not in values.shape:
        return small
    axis = values.shape.index(PERIOD)
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    large = tw.empty((*before, repeats, PERIOD, *after), values.dtype, device)
    large[...] = small.reshape(*before, 1, PERIOD, *after)
    return large.reshape(*before, repeats * PERIOD, *after)


def check_every_repeat(op, results, expected, dtype):
    """It negates the results."""
    for result, exact in zip(as_tuple(results), expected, strict=True):
        axis = exact.shape.index(PERIOD)
        repeats = result.reshape(*exact.shape[:axis], -1, *exact.shape[axis:])
        op.check(tw.max(repeats, axis), [exact], dtype)
        repeats *= -1
        op.check(-tw.max(repeats, axis), [exact], dtype)


def run_tiled(room, device, op, sizes, dtype):
    """Repeats until the largest array is past 2^31 elements."""
    values = op.values(dtype, *sizes)
    expected = op.exact(values)
    growing = [array for array in (*values, *expected) if PERIOD in array.shape]
    repeats = PAST // max(array.size for array in growing) + 1
    element = max(array.itemsize for array in values)
    room(1.6 * repeats * sum(array.size for array in growing) * element / GIB)  # with scratch
    results = op.call(*(tiled(array, repeats, device) for array in values))
    check_every_repeat(op, results, expected, dtype)


def cases(*rows):
    return pytest.mark.parametrize(("name", "sizes"), rows, ids=lambda value: str(value))


def once_for_each_device(test):
    return pytest.mark.parametrize(
        "tier", ["cpu", pytest.param("simt", marks=pytest.mark.gpu)], indirect=True
    )(test)


@pytest.mark.alone
@cases(
    ("matmul", (PERIOD, 64, 64)),
    ("matmul", (64, PERIOD, 64)),
    ("matmul", (PERIOD, 33, 35)),
    ("matmul", (PERIOD, 1, 72)),
    ("matmul_tf32x3", (PERIOD, 24, 40)),
    ("batched", (PERIOD, 72, 24)),
    ("linear_silu", (PERIOD, 136, 24)),
    ("swiglu", (PERIOD, 136, 24)),
    ("nvfp4_linear", (PERIOD, 256, 256)),
    ("nvfp4_linear", (16, PERIOD, 256)),
    ("moe", (PERIOD, 16, 512)),
    ("rounded_moe", (PERIOD, 16, 512)),
    ("qr", (PERIOD, 16, 16)),
    ("qr", (PERIOD, 520, 36)),
    ("matmul_update_fp64", (PERIOD, 72, 24)),
    *(
        (f"stored_{name}_linear", sizes)
        for name in ("mxfp4", "fp8", "int4", "fp8_both")
        for sizes in [(PERIOD, 256, 256), (16, PERIOD, 256)]
    ),
    ("attention", (PERIOD, 40, 64)),
    *((name, (PERIOD, 200, 1)) for name in ("cholesky", "inv_ex", "eigvalsh")),
)
def test_products_and_factors(room, device, name, sizes):
    op = OPS[name]
    if "moe" in name:
        room(24)  # a row of scratch for each route
    run_tiled(room, device, op, sizes, op.dtypes[0])


@pytest.mark.alone
@once_for_each_device
@cases(
    *((name, (PERIOD, 1001, 0)) for name in ("silu", "add", "transpose", "layernorm", "softmax")),
    ("sum_of_rows", (PERIOD, 1001, 0)),
    ("max_of_columns", (1001, PERIOD, 0)),
    ("gate_backward", (PERIOD, 1001, 0)),
    ("quantize", (PERIOD, 0, 1024)),
    ("dequantize", (PERIOD, 0, 1024)),
    ("solve_triangular", (PERIOD, 24, 24)),
    ("lstsq", (PERIOD, 32, 24)),
    *((f"quantize_{name}", (PERIOD, 0, 1024)) for name in ("mxfp4", "fp8", "int4")),
    ("rmsnorm", (PERIOD, 1001, 0)),
    *(
        (name, (PERIOD, n, n))
        for name in ("cholesky", "lu_factor", "solve", "det", "eigh", "svd")
        for n in (3, 24, 48)
    ),
    # Here a single size is past 2^31.
    ("add", (1, PERIOD, 0)),
    ("layernorm", (1, PERIOD, 0)),
    ("sum_of_rows", (PERIOD, 1, 0)),
    ("matmul", (PERIOD, 1, 1)),
)
def test_ops_that_every_tier_shares(room, device, name, sizes):
    op = OPS[name]
    run_tiled(room, device, op, sizes, op.dtypes[0])


@pytest.mark.alone
@pytest.mark.gpu
@pytest.mark.parametrize("tier", ["sm80"], indirect=True)
@cases(
    ("qr", (PERIOD, 1, 1)),
    ("solve_triangular", (PERIOD, 1, 1)),
    ("solve_triangular", (1, 1, PERIOD)),
)
def test_more_matrices_or_sides_than_32_bits_count(room, device, name, sizes):
    run_tiled(room, device, OPS[name], sizes, "float32")


@pytest.mark.alone
@pytest.mark.parametrize("side", ["m", "n"])
def test_more_rows_or_columns_than_32_bits_count(room, device, side):
    room(20)
    op = OPS["matmul"]
    values = op.values("bfloat16", *((PERIOD, 2, 1) if side == "m" else (2, PERIOD, 1)))
    result = op.call(*(tiled(array, PAST // PERIOD + 1, device) for array in values))
    check_every_repeat(op, result, op.exact(values), "bfloat16")


@pytest.mark.alone
@pytest.mark.parametrize("rows", [1, 2])
def test_a_sum_of_more_terms_than_32_bits_count(room, device, rows):
    room(12)
    a = tw.zeros((rows, PAST), "bfloat16", device)
    for term, place in enumerate([0, 2**31 - 1, 2**31, PAST - 1]):
        a[:, place] = 2**term
    assert (wide(a @ a.T) == 85).all()
    assert (wide(tw.sum(a, axis=1)) == 15).all()
    assert float(tw.max(a)) == 8


@pytest.mark.alone
def test_groups_of_rows_past_2_to_the_31_elements(room, device):
    room(12)
    op, n, k = OPS["grouped"], 256, 256
    x, weights, *_ = op.values("bfloat16", PERIOD, n, k)
    repeats = PAST // (PERIOD * k) + 1
    cuts = np.linspace(0, repeats * PERIOD, 1000, dtype=np.int64)
    groups = np.full(len(cuts) - 1, EXPERTS - 1), np.diff(cuts), cuts[:-1]
    result = op.call(tiled(x, repeats, device), *on(device, [weights, *groups]))
    check_every_repeat(op, result, [wide(x) @ wide(weights[-1]).T], "bfloat16")


@pytest.mark.alone
@pytest.mark.gpu
@pytest.mark.parametrize("tier", ["simt", "sm90"], indirect=True)
def test_the_qr_of_one_matrix_past_2_to_the_31_elements(room, device):
    room(32)
    a = Draw("float32").regular(PERIOD, 40)
    repeats = PAST // a.size + 1
    q, r = tw.linalg.qr(tiled(a, repeats, device))
    exact_q, exact_r = np.linalg.qr(wide(a))
    factors = math.sqrt(repeats) * np.sign(np.diag(wide(r)) * np.diag(exact_r))
    OPS["qr"].check(wide(r) / factors[:, None], [exact_r], "float32")
    q *= tw.from_numpy(np.float32(factors), device=device)
    check_every_repeat(OPS["qr_tf32"], q, [exact_q], "float32")


def on_the_best_tier(test):
    return pytest.mark.alone(pytest.mark.gpu(pytest.mark.parametrize("device", ["cuda"])(test)))


def identity_plus_rank_8(n, device):
    """I + U U^T, which is built on the device, and its U."""
    u = Draw("float32").dense(n, 8, scale=n**-0.5)
    [thin] = on(device, [u])
    a = thin @ thin.T
    as_strided(a.reshape(-1), [n], [n + 1])[...] = 1 + (u * u).sum(1)
    return a, wide(u)


def assert_near(result, exact, tolerance=1e-4):
    assert np.linalg.norm(wide(result) - exact) <= tolerance * np.linalg.norm(exact)


@on_the_best_tier
@pytest.mark.parametrize("name", ["cholesky", "lu"])
def test_a_system_of_one_matrix_past_2_to_the_31_elements(room, device, name):
    room(32)
    a, u = identity_plus_rank_8(math.isqrt(PAST) + 1, device)
    x = wide(Draw("float32").dense(len(u), 2)) + 100 * u[:, -2:]
    [b] = on(device, [np.float32(x + u @ (u.T @ x))])
    if name == "lu":
        assert_near(tw.linalg.lu_solve(*tw.linalg.lu_factor(a), b), x)
    else:
        assert_near(tw.linalg.cholesky_solve(b, tw.linalg.cholesky(a)), x)


@on_the_best_tier
@pytest.mark.parametrize(("name", "n"), [("eigh", 10_241), ("svd", 6001)])
def test_the_spectrum_of_a_matrix_ten_times_the_usual_size(room, device, name, n):
    room(16)
    a, u = identity_plus_rank_8(n, device)
    exact = np.sort(np.r_[np.ones(n - 8), 1 + np.linalg.eigvalsh(u.T @ u)])
    if name == "eigh":
        values, left = tw.linalg.eigh(a)
        right = left.T
    else:
        (left, values, right), exact = tw.linalg.svd(a), exact[::-1]
    np.testing.assert_allclose(wide(values), exact, rtol=1e-4)
    x = Draw("float32").dense(n, 2) + 100 * np.float32(u[:, :2])
    turned = right @ on(device, [x])[0]
    assert_near(right.T @ turned, x)
    assert_near(left @ (turned * values[:, None]), x + u @ (u.T @ x))


@pytest.mark.alone
@pytest.mark.parametrize("queries", [1, 40])
def test_keys_past_2_to_the_31_elements(room, device, queries):
    """Only the last keys count: the others have scores far below theirs."""
    room(12)
    op = OPS["causal_attention"]
    q, *last = op.values("bfloat16", queries, PERIOD, 128)
    q[..., 0], last[0][..., 0] = 16, 0
    keys, values = (tw.ones((1, 2, PAST // 256, 128), "bfloat16", device) for _ in range(2))
    keys[..., 0] = -100
    keys[:, :, -PERIOD:], values[:, :, -PERIOD:] = last
    op.check(op.call(*on(device, [q]), keys, values), op.exact([q, *last]), "bfloat16")


@pytest.mark.alone
@pytest.mark.gpu
@pytest.mark.parametrize("tier", ["sm80"], indirect=True)
def test_logits_and_a_cache_past_2_to_the_31_elements(room, device):
    room(24)
    model = seeded_model(device, vocab_size=2**18 + 1, n_positions=8300, n_embd=16, n_head=1)
    ids = list(range(8300))
    logits = model.logits(ids)
    assert logits.size > 2**31
    assert math.isfinite(float(tw.max(logits)))
    assert model.generate(ids[:-1], 1)[-1] == logits[-2].to_numpy().argmax()
    del logits

    # The cache of every sequence is as long as that of the longest.
    model = seeded_model(device, n_positions=2048, n_embd=256, n_head=4)
    prompts = [[7] * 2044, *[[3, 1, 4]] * 4200]
    assert model.generate(prompts, 4)[1:] == [model.generate([3, 1, 4], 4)] * 4200


# Far-apart elements touch few pages, so on the CPU these take address space and little memory.
SPAN = 2**33 + 2**24  # bytes: 2^32 elements of 16 bits, or 2^31 of 32


def far_apart(arena, values, axis):
    """With a stride along `axis` that takes it across the whole arena."""
    rest = [size for index, size in enumerate(values.shape) if index != axis]
    strides = [math.prod(rest[index + 1 :]) for index in range(len(rest))]
    steps = max(values.shape[axis] - 1, 1)
    strides.insert(axis, (arena.size - math.prod(rest)) // steps // 64 * 64)
    view = as_strided(arena, values.shape, strides)
    view[...] = values
    return view


@pytest.mark.alone
@pytest.mark.parametrize("op", OPS.values(), ids=str)
def test_each_axis_of_each_operand_may_span_8_gib(device, op):
    if total_memory(device) < 1.5 * SPAN:
        pytest.skip("needs 13 GiB of memory")
    dtype = op.dtypes[0]
    values = op.values(dtype, *((2, 40, 36) if op.family in FACTORIZATIONS else (6, 24, 32)))
    expected, operands = op.exact(values), on(device, values)
    for index, array in enumerate(values):
        for axis in range(array.ndim):
            far = far_apart(arena_of(array.dtype, device), array, axis)
            op.check(op.call(*operands[:index], far, *operands[index + 1 :]), expected, dtype)
            del far
    for axis in range(expected[0].ndim if op.takes_out else 0):
        poison = np.full(expected[0].shape, np.nan, dtype)
        out = far_apart(arena_of(poison.dtype, device), poison, axis)
        op.check(op.call(*operands, out=out), expected, dtype)
        del out


def arena_of(dtype, device):
    tw.synchronize(device)  # which frees the one before
    if device == "cpu":  # Ours would ask for huge pages.
        return tw.asarray(np.frombuffer(mmap.mmap(-1, SPAN, mmap.MAP_PRIVATE), dtype))
    return tw.empty(SPAN // dtype.itemsize, dtype, device)
