"""The edges of Hopper's two dense kernels, under every plan: the planner gives each only some."""

import itertools

import pytest

import tilewright as tw
from product_checks import (
    BF16,
    FP16,
    TF32,
    TF32X3,
    check_batched,
    check_linear,
    check_matmul,
    engines,
    ranked_plans,
    shape_id,
)

half_modes = engines(("sm90",), (FP16, BF16))
both_widths = engines(("sm90",), (BF16, TF32))
MISALIGNED = list(itertools.product(("misaligned", "misaligned_transposed"), repeat=2))


@both_widths
@pytest.mark.parametrize("layouts", MISALIGNED, ids="-".join)
def test_lines_at_every_shift(tier, mode, layouts):
    """Odd pitches meet all eight shifts, and a last line may end in its overhang or short of it."""
    for shape in [(67, 35, 129), (129, 131, 63), (2, 3, 1), (34, 66, 70), (64, 32, 64), (5, 9, 3)]:
        check_matmul(tier, mode, shape, (*layouts, "misaligned"), every_plan=True)


@both_widths
@pytest.mark.parametrize("layouts", [MISALIGNED[1], MISALIGNED[2], ("padded",) * 2], ids="-".join)
def test_depths_around_every_stage_count(tier, mode, layouts):
    for blocks in (2, 3, 4, 5, 6, 7, 13):
        shape = (66, 70, (32 if mode == TF32 else 64) * blocks + blocks % 3 - 1)
        check_matmul(tier, mode, shape, (*layouts, "contiguous"), every_plan=True)


@both_widths
@pytest.mark.parametrize("layouts", MISALIGNED[1:3], ids="-".join)
@pytest.mark.parametrize("shape", [(9, 1031, 2051), (1031, 70, 2051)], ids=shape_id)
def test_a_large_operand_is_realigned_beside_a_staged_one(tier, mode, layouts, shape):
    check_matmul(tier, mode, shape, (*layouts, "contiguous"), every_plan=True)


@half_modes
@pytest.mark.parametrize("layout", ["padded", "padded_transposed"])
@pytest.mark.parametrize("n", [88, 168, 232, 456])
def test_tiles_that_are_not_whole_boxes_wide(tier, mode, layout, n):
    layouts = ("padded", layout, "padded")
    check_matmul(tier, mode, (136, n, 72), layouts, every_plan=True)
    check_linear(tier, mode, (136, n, 72), layouts, activation="relu", every_plan=True)


@engines(("sm90",), (FP16, BF16, TF32, TF32X3))
@pytest.mark.parametrize("shape", [(9, 75, 2051), (70, 24, 1100)], ids=shape_id)
def test_clusters_that_share_k_finish_every_epilogue(tier, mode, shape):
    misaligned = ("misaligned",) * 3
    check_matmul(tier, mode, shape, out_dtype="float32", every_plan=True)
    check_matmul(tier, mode, shape, ("padded", "transposed", "reversed"), every_plan=True)
    check_linear(
        tier, mode, shape, misaligned, activation="silu", residual="padded", every_plan=True
    )


@engines(("sm90",), (FP16, BF16, TF32))
def test_batches_whose_matrices_differ_in_alignment(tier, mode):
    check_batched(tier, mode, (2, 1, 35, 2101), (3, 2101, 41), every_plan=True)
    check_batched(tier, mode, (5, 66, 131), (5, 131, 18), ("misaligned",) * 3, every_plan=True)


@engines(("sm90",), (FP16, BF16, TF32))
def test_a_small_misaligned_product_is_one_kernel_without_scratch(tier, mode):
    a, b = (tw.ones(shape, dtype=mode.dtype, device="cuda") for shape in [(67, 131), (131, 45)])
    assert (tw.matmul(a, b, precision=mode.precision).to_numpy() == 131).all()
    name = tw.last_kernel().name
    assert "nonpersistent" in name
    assert "staged" not in name
    assert "split" not in name


@both_widths
def test_both_kernels_are_among_the_plans(tier, mode):
    a = tw.ones((72, 2048), dtype=mode.dtype, device="cuda")
    plans = ranked_plans(lambda: tw.matmul(a, a.T, precision=mode.precision))
    names = [kernel.name for kernel in plans]
    assert {("nonpersistent" in name, "_k" in name) for name in names} == set(
        itertools.product((False, True), repeat=2)
    )


@engines(("sm90",), (TF32,))
@pytest.mark.parametrize("shape", [(520, 520, 72), (33, 24, 31), (97, 136, 260)], ids=shape_id)
def test_tf32_takes_a_column_major_operand_through_registers(tier, mode, shape):
    m, n, k = shape
    layouts = ("padded_transposed", "padded_transposed", "padded")
    check_linear(tier, mode, shape, (layouts[0], "padded", "padded"), every_plan=True)
    check_batched(tier, mode, (3, m, k), (3, k, n), layouts, every_plan=True)


@engines(("sm90",), (TF32,))
def test_tf32_stages_neither_side_of_a_large_product_with_one_mn_major(tier, mode):
    a, b = (tw.ones(shape, dtype=mode.dtype, device="cuda") for shape in [(256, 4096), (4096,) * 2])
    assert (tw.matmul(a, b, precision=mode.precision).to_numpy() == 4096).all()
    assert "staged" not in tw.last_kernel().name


@both_widths
@pytest.mark.parametrize("layout", ["contiguous", "misaligned", "padded"])
def test_rows_of_results_that_start_and_end_anywhere_in_a_sector(tier, mode, layout):
    for shape in [(35, 3, 2), (131, 17, 5), (70, 129, 1), (130, 254, 9)]:
        check_matmul(tier, mode, shape, ("contiguous", "contiguous", layout), every_plan=True)


@engines(("sm90",), (TF32,))
def test_tf32_stores_a_swapped_product_by_columns(tier, mode):
    check_linear(
        tier, mode, (261, 140, 40), ("padded", "padded_transposed", "misaligned"), every_plan=True
    )
