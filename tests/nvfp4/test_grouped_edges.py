"""Sizes on either side of each boundary in the GPU's grouped kernel, under each of its plans."""

import numpy as np
import pytest

from nvfp4_checks import (
    BF16,
    BF16_FP4,
    FP4_FP4,
    FP16,
    FP16_FP4,
    check_gated,
    check_grouped,
    check_linear,
    in_formats,
)

every_loader = in_formats(BF16_FP4, FP4_FP4, BF16)

# The planner takes tiles of 8 to 128 tokens, from the mean size of a group.
GROUP_SIZES = {"few": [3, 0, 17, 9], "some": [50, 33, 61], "many": [150, 128]}
every_token_tile = pytest.mark.parametrize("rows", GROUP_SIZES.values(), ids=GROUP_SIZES)


@every_loader
@every_token_tile
def test_weight_rows_around_each_tile(tier, formats, rows):
    for n in (1, 2, 7, 63, 64, 65, 129, 256, 257):
        check_grouped(tier, formats, rows, n, 256, matrices=2)


@pytest.mark.parametrize("m", [9, 50, 140])
def test_gated_weight_rows_around_each_tile(tier, m):
    for n in (31, 32, 33, 65, 128, 129, 264):
        check_gated(tier, BF16_FP4, (m, n, 256))


@in_formats(BF16_FP4, FP16_FP4, FP4_FP4, BF16, FP16)
@pytest.mark.parametrize("empty_groups", [0, 24, 100], ids=["many", "some", "few"])
def test_every_width_of_a_token_tile(tier, formats, empty_groups):
    rows = [8 * width + extra for width in range(1, 19) for extra in (0, 1)]
    check_grouped(tier, formats, [1, 15, 257, 400, *rows, *[0] * empty_groups], 40, 256)


@every_loader
@every_token_tile
@pytest.mark.parametrize("multiple", [16, 64, 256])
def test_k_around_each_turn_of_the_ring(tier, formats, rows, multiple):
    """Up to 4 stages of up to 4 blocks of 256: from a part of one block to a turn and more."""
    lengths = {
        16: (16, 48, 112, 144, 496, 528, 2064),
        64: (64, 128, 192, 384, 640, 1152, 2112),
        256: (256, 512, 768, 1024, 1280, 2304, 4352),
    }
    for k in lengths[multiple]:
        check_grouped(tier, formats, rows, 24, k, matrices=2)


@pytest.mark.parametrize("m", [9, 50, 140])
def test_k_of_a_gated_product(tier, m):
    for k in (16, 144, 192, 640, 2304):
        check_gated(tier, FP16_FP4, (m, 40, k))


@every_loader
@pytest.mark.parametrize("groups", [31, 32, 33, 128, 129, 257])
def test_ragged_groups_around_a_warp_and_a_window_of_them(tier, formats, groups, rng):
    check_grouped(tier, formats, rng.integers(0, 5, groups), 72, 64)
    only_the_last = np.arange(groups) == groups - 1
    check_grouped(tier, formats, 3 * only_the_last, 72, 64)


@in_formats(BF16_FP4, BF16)
@pytest.mark.parametrize("empty_groups", [0, 100])
def test_token_tiles_around_a_band(tier, formats, empty_groups):
    tile = 32 if empty_groups else 128
    rows = [8 * tile, 8 * tile + 1, 3, *([17 * tile + 5] if empty_groups else [])]
    check_grouped(tier, formats, rows + [0] * empty_groups, 264, 64)


@every_loader
@pytest.mark.parametrize("k", [80, 256, 640])
def test_each_block_takes_many_short_tiles(tier, formats, k, rng):
    check_grouped(tier, formats, rng.choice([0, 1, 1, 2], 500), 264, k)


@in_formats(BF16_FP4, BF16)
def test_each_block_takes_tiles_of_changing_width(gpu_tier, formats, rng):
    check_grouped(gpu_tier, formats, rng.integers(0, 200, 300), 16, 384, matrices=7)


def test_each_block_takes_many_tiles_of_one_matrix(gpu_tier):
    check_linear(gpu_tier, BF16_FP4, (3, 70_001, 64), bias=True)
    check_gated(gpu_tier, BF16_FP4, (3, 36_001, 64))


def test_more_groups_than_a_grid_has_rows(tier):
    rows = np.zeros(70_000, int)
    rows[[0, 65_535, 65_536, -1]] = 2
    check_grouped(tier, BF16_FP4, rows, 8, 16, max_rows=2)
