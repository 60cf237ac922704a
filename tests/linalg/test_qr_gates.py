"""The accuracy gates, on every input family, wherever the planner changes its mind."""

import numpy as np
import pytest

import tilewright as tw
from qr_checks import (
    EVERY_FAMILY,
    FP32,
    FP64,
    GPU_TIERS,
    TF32,
    assert_gates,
    check_factorizations,
    check_families,
    engines,
    every_engine,
    every_shape,
    read,
)
from support import place, randn
from tilewright._catalogue.qr_families import draw
from tilewright._catalogue.qr_residuals import expand

# A few more columns than a panel has, so that there is an update and a second panel.
NARROW = 35


def around(size):
    return size - 1, size, size + 1


def row_boundaries(tier, mode):
    """Panels take more bands, and updates more warps, then more CTAs; clusters add one more step.
    A tall panel's TSQR takes longer leaves and then a second level when its root is full."""
    if tier == "cpu":
        return [64, 1024]
    one_cta = 2048 if mode == FP64 else 4096
    steps = [
        rows for rows in (64, 128, 256, 384, 512, 640, 768, 1024, 2048, 4096) if rows <= one_cta
    ]
    if tier == "sm80" or mode == TF32:
        return steps
    if tier == "simt":
        return steps if mode == FP64 else [*steps, 7968, 15904]
    return [*steps, 2 * one_cta, *((1952, 3872) if mode == FP64 else (16384,))]


@engines(shapes=lambda *engine: [m for rows in row_boundaries(*engine) for m in around(rows)])
def test_tall(tier, mode, shape):
    check_families(tier, mode, shape, NARROW)


@engines(("sm90",), tf32=False)
@every_shape(256, 512, 768, 1280, 4096, 8192)
def test_tall_and_wide_enough_to_pack(tier, mode, shape):
    """Updates of one, two, three, five, sixteen and thirty-two warpgroups, and one more."""
    for rows in shape, shape + 1:
        check_families(tier, mode, rows, 131, ["dense", "nearrank", "rowscale"])


@every_engine
@every_shape(2, 8, 16, 32, 64, 128)
def test_square(tier, mode, shape):
    for side in around(shape):
        check_families(tier, mode, side, side)


@engines(("simt",))
@every_shape((80, 40), (81, 40), (80, 41), (79, 39), (65, 33), (66, 5), (33, 33), (20, 37))
def test_around_the_register_tile_of_80_by_40(tier, mode, shape):
    check_families(tier, mode, *shape)


@engines(("simt",))
@every_shape((128, 64), (129, 64), (128, 65), (96, 96), (97, 96), (90, 47), (30, 91), (66, 66))
def test_around_the_register_tiles_that_span_warps(tier, mode, shape):
    check_families(tier, mode, *shape)


@engines(GPU_TIERS)
@every_shape((130, 130), (132, 132), (133, 133), (259, 257), (129, 260), (513, 513), (1028, 257))
def test_matrices_that_shed_a_border(tier, mode, shape):
    values = draw(np.random.default_rng(shape), EVERY_FAMILY, *shape, mode.dtype, cond=2)
    for layout in "contiguous", "transposed":
        check_factorizations(tier, mode, values, EVERY_FAMILY, a=place(values, "cuda", layout))


@engines(("cpu", "sm90"), tf32=False)
@every_shape(8, 16, 32, 64, 128)
def test_one_side_at_a_boundary(tier, mode, shape):
    for side in around(shape):
        for other in (1, 5, 32, 100):
            check_families(tier, mode, side, other)
            check_families(tier, mode, other, side)


@every_engine
@every_shape((176, 176), (300, 300), (150, 420), (1100, 100), (1101, 130))
def test_many_panels(tier, mode, shape):
    check_families(tier, mode, *shape)


@engines(GPU_TIERS)
@every_shape((768, 768), (1090, 1090), (520, 1100))
def test_large(tier, mode, shape):
    check_families(tier, mode, *shape, ["gram"] if shape[0] > 1024 else ["dense", "nearrank"])


def lauchli(n, small):
    return np.eye(n, k=-1) * small + (np.arange(n) == 0)[:, None]


@engines(tf32=False, shapes=lambda tier, _: [600] if tier == "cpu" else [700, 2423])
def test_reflectors_that_all_round_alike(tier, mode, shape):
    """Each column of Q passes whole through all those before it, so any bias adds up."""
    smalls = [1e-4] if tier.device == "cpu" else [1e-4, 1.45e-4, 7.7e-4]
    values = np.stack([lauchli(shape, small) for small in smalls]).astype(mode.dtype)
    q, r = read(*tw.linalg.qr(place(values, tier.device)))
    assert_gates(tier, mode, values, q, r, smalls)


@engines(tf32=False)
@every_shape((64, 64), (100, 100), (308, 308), (1000, 200))
def test_constant_matrices(tier, mode, shape):
    values = (np.ones((3, *shape)) * np.array([1, 0.1, 7])[:, None, None]).astype(mode.dtype)
    q, r = read(*tw.linalg.qr(place(values, tier.device)))
    assert_gates(tier, mode, values, q, r, bound=max(100, shape[0]) if tier.name == "cpu" else 100)


@pytest.mark.gpu
@pytest.mark.parametrize("tier", ["sm80"], indirect=True)
@every_shape((2003, 1411), (1700, 1700), (1402, 2100))
def test_large_float64_batches_go_in_blocks(tier, shape):
    families = EVERY_FAMILY[shape[0] % 4 :: 4]
    check_families(tier, FP64, *shape, families)
    values = np.ones((len(families), *shape)) * np.linspace(0.1, 7, len(families))[:, None, None]
    results = tw.linalg.qr(place(values, tier.device))
    has_fp64_mma = tw.get_device_capabilities(tier.device).sm_version in (80, 90, 100)
    assert (tw.last_kernel().name == "qr_products") == has_fp64_mma
    assert_gates(tier, FP64, values, *read(*results))


@engines(GPU_TIERS, tf32=False)
def test_a_tree_of_three_levels(tier, mode):
    check_families(tier, mode, 70001 if mode == FP64 else 270001, 3, ["dense", "upper", "tiny"])


@engines(("sm90",), tf32=False)
def test_leaves_that_grow_to_save_scratch(tier, mode):
    check_families(tier, mode, 530001 if mode == FP64 else 2100001, 2, ["dense"])


@engines(("sm90",), tf32=False)
def test_leaves_that_are_tsqrs_and_multilaunch_updates_in_waves(tier, mode):
    check_families(tier, mode, 1100001 if mode == FP64 else 4200001, 2, ["dense"])


@engines(("sm90",), tf32=False)
def test_a_later_panel_whose_tree_takes_more_scratch(tier, mode):
    check_families(tier, mode, 2**20 + 1 if mode == FP64 else 2**22 + 1, 33, ["dense"])


@engines(("sm90",), tf32=False)
def test_factors_too_wide_to_pad(tier, mode, rng):
    values = randn(rng, (1, 1400001), mode.dtype)
    q, r = read(*tw.linalg.qr(place(values, "cuda")))
    assert q.tolist() == [[1]]
    np.testing.assert_array_equal(r, values)


@engines(GPU_TIERS)
@every_shape(
    (70000, 5, 3),
    (4100, 30, 30),
    (20000, 34, 33),
    (120, 280, 280),
    (140, 521, 519),
    (700, 200, 200),
    (90, 1100, 70),
    (3000, 131, 130),
    (300, 110, 125),
    (1200, 80, 125),
    (150, 128, 64),
    (150, 90, 96),
    (150, 128, 112),
    (300, 191, 127),
    (500, 160, 160),
    (500, 139, 157),
    (400, 287, 257),
    (30, 610, 609),
)
def test_large_batches(tier, mode, shape):
    """More than a grid's y holds; scratch in slices; beyond L2, where panels go in groups."""
    batch, m, n = shape
    values = draw(np.random.default_rng(0), EVERY_FAMILY, m, n, mode.dtype, cond=2)
    # Matrix i is of family i // repeats. The sample has one of each, and ends at the last.
    repeats = batch // len(values) + 1
    a = tw.empty((len(values), repeats, m, n), mode.dtype, "cuda")
    a[...] = tw.from_numpy(values[:, None], device="cuda")
    sample = slice(repeats - 1, None, repeats)
    check_factorizations(tier, mode, values, EVERY_FAMILY, a=a.reshape(-1, m, n), sample=sample)


@engines(GPU_TIERS)
def test_the_paths_change_where_these_tests_expect(tier, mode):
    def kernel(m, n):
        tw.linalg.geqrf(tw.ones((len(EVERY_FAMILY), m, n), mode.dtype), precision=mode.precision)
        return tw.last_kernel()

    packs = tier.name == "sm90" and mode != FP64
    tallest_panel = 512 if mode == FP64 else 16384 if packs else 1024
    assert kernel(64, 32).name != kernel(64, 33).name
    assert kernel(tallest_panel, NARROW).name != kernel(tallest_panel + 1, NARROW).name
    assert (kernel(8192, 131).name == "qr_packed") == packs
    by_fma = kernel(300, 300).type in (tw.KernelType.FP32_FMA, tw.KernelType.FP64_FMA)
    slow_fp64_mma = tw.get_device_capabilities(tier.device).sm_version not in (80, 90, 100)
    assert by_fma == (not tier.has_tensor_cores or (mode == FP64 and slow_fp64_mma))


@pytest.mark.ragged
@every_engine
@every_shape((3, 7, 5), (2, 19, 30), (2, 75, 41), (1, 37, 90), (1, 1101, 37), (1, 133, 130))
def test_ragged(tier, mode, shape, rng):
    check_factorizations(tier, mode, randn(rng, shape, mode.dtype))


@pytest.mark.parametrize("mode", [FP32, TF32], ids=str)
@pytest.mark.parametrize("fault", ["a skipped column", "ten bits", "a wrong tau", "a NaN"])
def test_the_gates_catch_the_usual_faults(mode, fault, rng):
    a = randn(rng, (3, 64, 64))
    h, tau = tw.linalg.geqrf(a)
    cpu = type("Tier", (), {"device": "cpu"})
    assert_gates(cpu, mode, a, *expand(h, tau))
    if fault == "a skipped column":
        h[2, :, 40], tau[2, 40] = 0, 0
    elif fault == "ten bits":
        h[2] = h[2].astype(np.float16)
    elif fault == "a wrong tau":
        tau[2, 7] *= 1.01
    else:
        h[2, 63, 63] = np.nan
    with pytest.raises(AssertionError, match="misses: 2: "):
        assert_gates(cpu, mode, a, *expand(h, tau))
