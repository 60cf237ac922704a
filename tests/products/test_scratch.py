"""How much memory a product takes beyond its operands and its result."""

import itertools

import pytest

import tilewright as tw
from product_checks import BF16, FP16, FP32, TF32, TF32X3, engines
from support import numpy_dtype

# The Blackwell collective takes more: it reads along K alone, and runs a gate as two products.
OWN_TIERS = ("simt", "sm80", "sm90")


def scratch_bytes(op, mode, *inputs):
    out = op(*inputs, precision=mode.precision)
    tw.reset_peak_memory("cuda")
    before = tw.memory_stats("cuda").in_use
    op(*inputs, precision=mode.precision, out=out)
    return tw.memory_stats("cuda").peak - before


def ones(mode, *shape):
    return tw.ones(shape, dtype=mode.dtype, device="cuda")


@engines(OWN_TIERS, (FP16, BF16, FP32, TF32))
def test_large_aligned_products_take_none(tier, mode):
    x, weight, bias = ones(mode, 4096, 1024), ones(mode, 4096, 1024), ones(mode, 4096)
    assert scratch_bytes(tw.matmul, mode, x, weight.T) == 0
    assert scratch_bytes(tw.linear_bias_gelu, mode, x, weight, bias) == 0
    assert scratch_bytes(tw.geglu, mode, x, weight, weight.clone()) == 0


@engines(OWN_TIERS, (FP16, BF16, FP32))
def test_nor_in_the_other_major_orders(tier, mode):
    square = ones(mode, 2048, 2048)
    for a, b in itertools.product((square, square.T), repeat=2):
        assert scratch_bytes(tw.matmul, mode, a, b) == 0


@engines(OWN_TIERS)
@pytest.mark.parametrize(("m", "n", "k"), [(2047, 2049, 1021), (1024, 8191, 77), (17, 4097, 4093)])
def test_others_take_twice_their_padded_operands_at_most(tier, mode, m, n, k):
    def allowed(*row_counts):
        padded = sum(-(-rows // 64) * 64 for rows in row_counts) * (-(-k // 64) * 64)
        return 2 * padded * numpy_dtype(mode.dtype).itemsize + 2**20

    x, weight = ones(mode, m, k), ones(mode, n, k)
    assert scratch_bytes(tw.matmul, mode, x, weight.T) <= allowed(m, n)
    assert scratch_bytes(tw.matmul, mode, x, ones(mode, k, n)) <= allowed(m, n)
    assert scratch_bytes(tw.geglu, mode, x, weight, weight.clone()) <= allowed(m, n, n)


@engines(OWN_TIERS)
def test_a_broadcast_operand_is_staged_once(tier, mode):
    a, b = ones(mode, 16, 1, 127, 255), ones(mode, 16, 255, 127)
    padded_operands = 2 * 16 * 128 * 256 * numpy_dtype(mode.dtype).itemsize
    assert scratch_bytes(tw.matmul, mode, a, b) <= 2 * padded_operands + 2**20


@engines(("sm80", "sm90"), (TF32X3,))
def test_a_very_short_k_is_not_padded_to_many_times_its_size(tier, mode):
    x, weight = ones(mode, 500_000, 4), ones(mode, 4, 4)
    assert scratch_bytes(tw.matmul, mode, x, weight.T) <= 2 * x.nbytes + 2**20
    assert tw.last_kernel().type.name == "TF32X3_MMA"
