"""Float32 by FMA: each way to copy an operand, to store a row and to split K."""

import pytest

from product_checks import FP32, check_batched, check_gated, check_linear, check_matmul, engines

on_cuda_cores = engines(("simt",), (FP32,))
in_clusters = pytest.mark.parametrize(
    "tier", [pytest.param("sm90", marks=pytest.mark.gpu)], indirect=True
)


@on_cuda_cores
@pytest.mark.parametrize(
    "layout",
    ["padded", "padded_transposed", "misaligned", "misaligned_transposed", "stepped", "reversed"],
)
def test_every_plan_copies_every_layout(tier, mode, layout):
    check_matmul(tier, mode, (68, 76, 83), (layout, layout, "contiguous"), every_plan=True)


@on_cuda_cores
@pytest.mark.parametrize(
    ("gate", "up"),
    [
        ("contiguous", "padded_transposed"),
        ("padded_transposed", "contiguous"),
        ("padded_transposed", "misaligned_transposed"),
        ("stepped", "reversed"),
    ],
)
def test_every_plan_steps_through_gate_and_up_by_their_own_strides(tier, mode, gate, up):
    check_gated(tier, mode, (20, 44, 200), ("padded", gate, "padded"), up=up, every_plan=True)


@on_cuda_cores
@pytest.mark.parametrize("n", [31, 65, 161])
def test_every_plan_stores_rows_that_start_anywhere_in_a_cache_line(tier, mode, n):
    check_matmul(tier, mode, (133, n, 5), ("padded", "padded", "misaligned"), every_plan=True)


@on_cuda_cores
@pytest.mark.parametrize("k", [600, 2500, 40_000])
def test_splits_that_several_lanes_add_up(tier, mode, k):
    check_linear(tier, mode, (3, 7, k), activation="relu", every_plan=True)


@in_clusters
def test_every_plan_of_a_sum_that_a_cluster_splits(tier):
    check_matmul(tier, FP32, (67, 41, 515), every_plan=True)
    check_matmul(tier, FP32, (12, 100, 260), every_plan=True)
    check_batched(tier, FP32, (2, 1, 20, 300), (3, 300, 36), every_plan=True)
    check_linear(tier, FP32, (50, 35, 400), activation="silu", residual="padded", every_plan=True)
    check_gated(tier, FP32, (33, 45, 700), every_plan=True)
