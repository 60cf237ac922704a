"""Shapes on either side of tile, stage and wave boundaries."""

import pytest

from product_checks import (
    CONTIGUOUS,
    check_batched,
    check_gated,
    check_linear,
    check_matmul,
    engines,
    every_engine,
    every_gpu_engine,
    shape_id,
)

# Aligned rows of any length, so that kernels meet the edge themselves and not in a staged copy.
K_MAJOR = ("padded", "padded_transposed", "padded")
MN_MAJOR = ("padded_transposed", "padded", "padded")
WEIGHT_K_MAJOR = ("padded",) * 3


@pytest.mark.ragged
@every_engine
def test_ragged_shapes(tier, mode):
    check_matmul(tier, mode, (3, 5, 7))
    check_matmul(tier, mode, (1, 67, 131))
    check_matmul(tier, mode, (67, 1, 131), ("misaligned",) * 3)
    check_matmul(tier, mode, (129, 257, 65), K_MAJOR)
    check_matmul(tier, mode, (131, 70, 201), MN_MAJOR)
    check_matmul(tier, mode, (67, 129, 33), ("misaligned", "reversed", "transposed"))
    check_matmul(tier, mode, (13, 75, 2051), K_MAJOR)
    check_batched(tier, mode, (2, 1, 35, 23), (3, 23, 41))
    check_linear(tier, mode, (65, 131, 71), activation="gelu_tanh", residual="padded")
    check_linear(tier, mode, (7, 9, 0), activation="silu")
    check_gated(tier, mode, (70, 99, 67), WEIGHT_K_MAJOR)
    check_gated(tier, mode, (5, 131, 1029))


@every_engine
@pytest.mark.parametrize("layouts", [K_MAJOR, MN_MAJOR], ids=["k-major", "mn-major"])
def test_depths_around_every_stage_count(tier, mode, layouts):
    block = 64 if mode.dtype.endswith("16") else 32
    within_a_block = [1, 7, 8, 9, 16, 17, block - 1]
    whole_blocks = [count * block + count % 3 - 1 for count in range(1, 19)]
    for k in within_a_block + whole_blocks:
        check_matmul(tier, mode, (130, 136, k), layouts)


@every_engine
@pytest.mark.parametrize("edge", [8, 16, 32, 64, 128, 192, 256])
def test_sizes_around_every_tile_width(tier, mode, edge):
    for size in (edge - 1, edge, edge + 1):
        check_matmul(tier, mode, (size, 264, 72), K_MAJOR)
        check_matmul(tier, mode, (264, size, 72), K_MAJOR)


@every_engine
@pytest.mark.parametrize(
    "shape", [(2, 2, 30001), (16, 520, 4104), (130, 70, 8200), (256, 256, 4096)], ids=shape_id
)
def test_few_tiles_and_a_long_sum(tier, mode, shape):
    check_matmul(tier, mode, shape, MN_MAJOR)
    check_linear(tier, mode, shape, activation="silu", residual="contiguous")
    check_gated(tier, mode, shape, WEIGHT_K_MAJOR)


@every_gpu_engine
@pytest.mark.parametrize("shape", [(17, 52001, 200), (52001, 40, 72)], ids=shape_id)
def test_one_long_strip_of_tiles(tier, mode, shape):
    check_matmul(tier, mode, shape, K_MAJOR)


@every_gpu_engine
@pytest.mark.parametrize(
    "layouts", [K_MAJOR, MN_MAJOR, CONTIGUOUS], ids=["k-major", "mn-major", "staged"]
)
def test_every_plan_of_a_matmul(tier, mode, layouts):
    """Every tile, cluster, split and orientation, whichever the cost model favours today."""
    check_matmul(tier, mode, (131, 267, 1100), layouts, every_plan=True)


@every_gpu_engine
def test_every_plan_of_a_batch(tier, mode):
    check_batched(tier, mode, (2, 1, 270, 136), (3, 136, 264), every_plan=True)


@every_gpu_engine
def test_every_plan_of_a_fused_layer(tier, mode):
    options = {"activation": "gelu_tanh", "every_plan": True}
    check_linear(tier, mode, (131, 267, 600), WEIGHT_K_MAJOR, residual="padded", **options)
    check_gated(tier, mode, (131, 267, 200), WEIGHT_K_MAJOR, **options)
    check_gated(tier, mode, (131, 267, 200), ("padded", "padded_transposed", "stepped"), **options)


@engines(("simt",))
@pytest.mark.parametrize("n", [140, 141])
@pytest.mark.parametrize("layout", ["padded", "padded_transposed", "misaligned_transposed"])
def test_every_plan_of_a_layer_that_only_adds_a_bias(tier, mode, n, layout):
    check_linear(tier, mode, (148, n, 333), (layout, layout, "padded"), every_plan=True)


# 17 x 9 of the largest tiles: more than there are SMs, and odd both ways.
@every_gpu_engine
@pytest.mark.parametrize(("check", "n"), [(check_linear, 2056), (check_gated, 1032)])
def test_every_plan_with_more_tiles_than_sms(tier, mode, check, n):
    check(tier, mode, (2050, n, 200), activation="relu", every_plan=True)


@pytest.mark.ragged
@every_gpu_engine
def test_every_plan_at_a_ragged_shape(tier, mode):
    check_matmul(tier, mode, (259, 131, 73), K_MAJOR, every_plan=True)
