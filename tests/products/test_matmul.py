"""matmul's shape rules, layouts, dtypes and batches, on every tier."""

import itertools
import re

import numpy as np
import pytest

import product_reference as reference
import tilewright as tw
from product_checks import (
    BF16,
    FP16,
    FP32,
    FP64,
    MODES,
    TF32,
    check_batched,
    check_linear,
    check_matmul,
    engines,
    every_engine,
    every_mode,
    operands,
)
from support import LAYOUTS, Guarded, assert_close, numpy_dtype, place, poisoned, to_float64


@every_mode
def test_every_mode_runs_on_every_tier(tier, mode):
    check_matmul(tier, mode, (256, 256, 256), ("contiguous", "transposed", "contiguous"))
    check_matmul(tier, mode, (131, 67, 45))


@every_engine
def test_every_combination_of_major_orders(tier, mode):
    for layouts in itertools.product(("padded", "padded_transposed"), repeat=3):
        check_matmul(tier, mode, (203, 277, 141), layouts)
        check_matmul(tier, mode, (9, 150, 77), layouts)


@every_engine
@pytest.mark.parametrize("operand", range(3), ids=["a", "b", "out"])
def test_every_layout_of_one_operand(tier, mode, operand):
    for layout in LAYOUTS:
        layouts = ["contiguous", "transposed", "contiguous"]
        layouts[operand] = layout
        check_matmul(tier, mode, (136, 72, 104), layouts)


@engines(("cpu", "simt"))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_vector_shaped_products(tier, mode, layout):
    for shape in [(1, 264, 1032), (264, 1, 1032), (1, 77, 131), (77, 1, 131), (1, 1, 20011)]:
        check_matmul(tier, mode, shape, (layout,) * 3)


@pytest.mark.parametrize("tier", [pytest.param("sm90", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("mode", [FP16, BF16, FP32, FP64], ids=lambda mode: mode.name)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_vector_shaped_products_that_a_cluster_splits(tier, mode, layout):
    layouts = (layout,) * 3
    assert re.search(r"_k\d", check_matmul(tier, mode, (1, 6, 20_011), layouts).name)
    for shape in [(1, 6, 7220), (6, 1, 7220), (1, 200, 1030), (1, 8, 70_000)]:
        check_matmul(tier, mode, shape, layouts, every_plan=True)
    check_batched(tier, mode, (2, 1, 1, 7220), (3, 7220, 6), layouts, every_plan=True)
    check_linear(tier, mode, (1, 6, 20_011), layouts, activation="silu", residual="padded")


@engines(modes=(FP16, BF16, TF32, FP32))
@pytest.mark.parametrize("out_dtype", ["float32", "float16", "bfloat16"])
def test_out_dtype_is_rounded_once(tier, mode, out_dtype):
    for shape in [(136, 264, 72), (67, 131, 45), (24, 40, 4100), (1, 40, 100)]:
        check_matmul(tier, mode, shape, out_dtype=out_dtype)


def test_out_dtype_crosses_between_float64_and_the_rest(device):
    for mode in MODES:
        a, b = operands(mode, (19, 40), (40, 21))
        out_dtype = "float32" if mode.dtype == "float64" else "float64"
        result = tw.matmul(place(a, device), place(b, device), out_dtype=out_dtype).to_numpy()
        assert result.dtype == out_dtype
        reference.matmul(a, b).check(result, mode.name)


@every_mode
def test_a_new_result_has_the_operands_dtype_and_device(device, mode):
    a, b = operands(mode, (5, 7), (7, 3))
    left = place(a, device)
    result = tw.matmul(left, place(b, device))
    assert (result.dtype, result.device) == (left.dtype, left.device)
    reference.matmul(a, b).check(result)


def test_out_is_returned_and_inputs_are_unchanged(tier):
    a, b = (Guarded(x, tier.device, "misaligned") for x in operands(TF32, (70, 90), (90, 50)))
    out = tw.empty((70, 50), dtype="float32", device=tier.device)
    for precision in ("fp32", "tf32", "tf32x3"):
        assert tw.matmul(a.array, b.array, precision=precision, out=out) is out
    a.assert_untouched()
    b.assert_untouched()


SHAPE_RULES = [
    ((40,), (40,)),
    ((40,), (40, 33)),
    ((33, 40), (40,)),
    ((40,), (3, 40, 33)),
    ((2, 3, 33, 40), (40,)),
    ((3, 1, 40), (3, 40, 1)),
    ((3, 70, 40), (3, 40, 72)),
    ((3, 70, 40), (40, 72)),
    ((70, 40), (3, 40, 72)),
    ((1, 70, 40), (3, 40, 72)),
    ((2, 1, 35, 24), (3, 24, 41)),
    ((2, 1, 3, 1, 35, 24), (2, 1, 2, 24, 41)),  # no two batch axes merge
    ((37, 2, 3, 24), (2, 24, 41)),  # the first axis makes better rows than the last
]


@every_engine
@pytest.mark.parametrize("layout", ["contiguous", "padded", "padded_transposed", "reversed"])
def test_numpy_shape_rules(tier, mode, layout):
    for a_shape, b_shape in SHAPE_RULES:
        check_batched(tier, mode, a_shape, b_shape, (layout,) * 3)


@engines(("sm80", "sm90"))
def test_batches_of_full_tiles_stay_on_tensor_cores(tier, mode):
    assert check_batched(tier, mode, (45, 130, 72), (45, 72, 136)).type.name == mode.mma_type
    assert check_batched(tier, mode, (200, 130, 72), (200, 72, 136)).tier == tier.name
    assert check_batched(tier, mode, (3, 64, 4104), (3, 4104, 72)).tier == tier.name


@engines(modes=(FP16, FP32))
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((66000, 2, 3), (66000, 3, 2)),
        ((66000, 1, 5), (66000, 5, 2)),
        ((260, 1, 2, 3), (260, 3, 2)),
    ],
)
def test_more_matrices_than_a_grid_axis_holds(tier, mode, a_shape, b_shape):
    check_batched(tier, mode, a_shape, b_shape)


@engines(("simt",))
@pytest.mark.parametrize(("n", "k"), [(2, 1), (3, 7), (4, 4), (5, 8), (8, 8), (12, 20), (35, 9)])
def test_every_plan_of_a_batch_of_tiny_matrices(tier, mode, n, k):
    for layouts in [
        ("contiguous",) * 3,
        ("padded", "padded_transposed", "misaligned"),
        ("misaligned_transposed", "reversed", "stepped"),
    ]:
        check_batched(tier, mode, (70, 5, k), (70, k, n), layouts, every_plan=True)
    check_batched(tier, mode, (4, 1, 3, k), (3, k, n), every_plan=True)


def test_more_tiled_matrices_than_a_grid_axis_holds(gpu_tier):
    a, b = operands(FP16, (257, 1, 40, 32), (257, 32, 40))
    result = tw.matmul(place(a, "cuda"), place(b, "cuda"))
    reference.matmul(a[[0, 128, 255, 256]], b).check(
        np.stack([result[row].to_numpy() for row in (0, 128, 255, 256)]), tw.last_kernel().name
    )


@every_engine
def test_empty_operands(tier, mode):
    for a_shape, b_shape in [
        ((0, 5), (5, 3)),
        ((4, 5), (5, 0)),
        ((0, 0), (0, 0)),
        ((0, 4, 5), (5, 3)),
        ((2, 1, 4, 5), (0, 5, 3)),
        ((0,), (0,)),
        ((3, 130, 0), (0, 70)),
    ]:
        check_batched(tier, mode, a_shape, b_shape)


@every_engine
def test_an_empty_sum_is_zero(tier, mode):
    a, b = (tw.empty(shape, dtype=mode.dtype, device=tier.device) for shape in [(4, 0), (0, 4)])
    out = poisoned((4, 4), mode.dtype, tier.device)
    tw.matmul(a, b, precision=mode.precision, out=out.array)
    assert (to_float64(out.read()) == 0).all()


@pytest.mark.parametrize("layout", ["contiguous", "misaligned"])
@pytest.mark.parametrize("m", [1, 2])
def test_odd_sizes_of_float16_ones(tier, layout, m):
    a, b = (place(np.ones(s, np.float16), tier.device, layout) for s in [(m, 107), (107, 105)])
    np.testing.assert_array_equal(tw.matmul(a, b).to_numpy(), np.full((m, 105), 107))


@every_engine
def test_a_nan_spoils_only_its_own_row_or_column(tier, mode):
    a, b = operands(mode, (70, 75), (75, 90))
    a[69, 74] = b[0, 89] = np.nan
    result = tw.matmul(place(a, tier.device), place(b, tier.device), precision=mode.precision)
    reference.matmul(a, b, mode.precision_on(tier)).check(result)


@engines(modes=(FP16, BF16, TF32, FP32))
def test_infinities_keep_their_sign(tier, mode):
    a, b = (np.ones(shape, numpy_dtype(mode.dtype)) for shape in [(20, 37), (37, 24)])
    a[3, 36], a[19, 0] = np.inf, -np.inf
    exact = np.full((20, 24), 37.0)
    exact[3], exact[19] = np.inf, -np.inf
    result = tw.matmul(place(a, tier.device), place(b, tier.device), precision=mode.precision)
    assert_close(result, exact)


def test_broadcast_numpy_operands():
    row, column = operands(FP32, (1, 40), (40, 1))
    a, b = np.broadcast_to(row, (30, 40)), np.broadcast_to(column, (40, 20))
    reference.matmul(a, b).check(tw.matmul(a, b))


@pytest.mark.parametrize("first_row", [0, 40, 96, 130], ids=["a", "both", "b", "part of b"])
def test_an_out_that_overlaps_an_input_is_right_or_refused(tier, first_row):
    a, b = operands(FP16, (96, 96), (96, 96))
    memory = Guarded(np.concatenate([a, b, a]), tier.device)
    out = memory.array[first_row : first_row + 96]
    try:
        tw.matmul(memory.array[:96], memory.array[96:192], out=out)
    except ValueError:
        memory.assert_untouched()
    else:
        reference.matmul(a, b).check(out)
