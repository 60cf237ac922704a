"""Each limit of docs/limits.md: what lies within it works, and what lies beyond is refused."""

from functools import partial

import numpy as np
import pytest

import tilewright as tw
from stress_support import OPS, on, repeated, seeded_model

GROUPED = 2**31 - 4096
ONES = (1,) * 16


@pytest.fixture
def ones(device):
    return lambda *shape, dtype="bfloat16": repeated(shape, dtype, device)


def assert_carries_on(device):
    ones = tw.ones((3, 3), device=device)
    assert float(tw.sum(ones @ ones)) == 27


@pytest.mark.parametrize(
    "name",
    [
        *("matmul", "swiglu", "silu", "layernorm", "softmax", "quantize", "nvfp4_linear", "qr"),
        *("rmsnorm", "quantize_int4", "stored_mxfp4_linear", "fp8_both_linear"),
        *("eigh", "svd", "polar", "pinv", "spd_power", "cholesky", "lu_factor", "inv", "slogdet"),
    ],
)
def test_sixteen_axes_work(device, name):
    op = OPS[name]
    dtype = op.dtypes[0]
    first, *rest = values = op.values(dtype, 3, 20, 16)
    leading = ONES[first.ndim :]
    results = op.call(*on(device, [first.reshape(*leading, *first.shape), *rest]))
    op.check(results, [exact.reshape(*leading, *exact.shape) for exact in op.exact(values)], dtype)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda a: tw.zeros((*ONES, 1), device=a.device), "zeros: shape has 17 axes"),
        (lambda a: tw.relu(np.ones((*ONES, 1))), "relu: x has 17 axes"),
        (lambda a: a.reshape(*ONES, 1), "reshape: shape has 17 axes"),
        (lambda a: tw.stack([a]), "stack: the result has 17 axes"),
        (lambda a: a[None], "at most 16 axes"),
    ],
)
def test_a_seventeenth_is_refused(ones, call, text):
    with pytest.raises(ValueError, match=text):
        call(ones(*ONES))


@pytest.mark.parametrize(
    "call",
    [
        lambda ones: tw.zeros(2**70, device=ones().device),
        lambda ones: tw.empty(2**50, device=ones().device),
        lambda ones: tw.add(ones(2**40, 1), ones(2**40)),
        lambda ones: tw.matmul(ones(2**40, 0), ones(0, 2**40)),
        lambda ones: tw.quantize(ones(2**50, 16)),
        lambda ones: tw.concatenate([ones(2**62)] * 2),
        lambda ones: tw.concatenate([ones(2**62)] * 4),
        lambda ones: tw.linalg.qr(ones(2**24, 1, dtype="float32"), "complete"),
        lambda ones: tw.linalg.svd(ones(2**24, 1, dtype="float32")),
        lambda ones: tw.linalg.eigh([ones(n, n, dtype="float32") for n in (2, 2**24)]),
        lambda ones: tw.linalg.cholesky(ones(2**40, 32, 32, dtype="float32")),
        lambda ones: tw.linalg.det(ones(2**24, 2**24, dtype="float32")),
        lambda ones: tw.linalg.eigvalsh(ones(2**24, 2**24, dtype="float32")),
        lambda ones: tw.linalg.svdvals(ones(2**24, 2**24, dtype="float32")),
        lambda ones: tw.linalg.solve(*(ones(2**24, n, dtype="float32") for n in (2**24, 1))),
        lambda ones: tw.quantize(ones(2**50, 128), "fp8"),
        lambda ones: tw.rmsnorm(ones(2**50, 8), ones(8)),
        lambda ones: tw.linalg.lstsq(
            ones(2**42, 2**20, dtype="float32"), ones(2**42, dtype="float32")
        ),
    ],
)
def test_a_result_or_scratch_that_no_memory_holds(device, ones, call):
    with pytest.raises(MemoryError, match="memory"):
        call(ones)
    assert_carries_on(device)


def test_a_broadcast_array_may_have_more_bytes_than_64_bits_count(ones):
    assert ones(2**62, dtype="float64").nbytes == 2**65
    with pytest.raises(ValueError, match=r"expected fewer than 2\^63 elements"):
        tw.max(ones(2**32, 2**31))


@pytest.mark.parametrize(("rows", "size"), [(1, 2**62), (0, 2**62), (2**31, 2**31)])
def test_packed_bytes_count_as_two_elements(ones, rows, size):
    packed, scales = (ones(rows, width, dtype="uint8") for width in (size, size // 8))
    with pytest.raises(ValueError, match=r"packed has shape .* fewer than 2\^63 elements"):
        tw.QuantizedTensor(packed, scales, 1.0)


def nvfp4(ones, *shape):
    *rows, k = shape
    return tw.QuantizedTensor(*(ones(*rows, k // size, dtype="uint8") for size in (2, 16)), 1.0)


def grouped(ones, rows=1, matrices=1, n=1, k=1, groups=1):
    return tw.grouped_linear(
        ones(rows, k), ones(matrices, n, k), *[ones(groups, dtype="int32")] * 3
    )


def moe(ones, tokens=2, top_k=1, experts=1, inner=1):
    banks = ones(experts, inner, 1), ones(experts, inner, 1), ones(experts, 1, inner)
    routes = (ones(tokens, top_k, dtype=dtype) for dtype in ("int32", "float32"))
    return tw.moe(ones(tokens, 1), *banks, *routes)


@pytest.mark.parametrize(
    "call",
    [
        lambda ones: tw.linear(ones(1, GROUPED), nvfp4(ones, 1, GROUPED)),
        lambda ones: tw.linear(ones(1, 16), nvfp4(ones, GROUPED, 16)),
        *(partial(grouped, **{size: GROUPED}) for size in ("rows", "matrices", "n", "k", "groups")),
        *(partial(moe, **{size: GROUPED}) for size in ("tokens", "experts", "inner")),
        partial(moe, tokens=2**16, top_k=2**15),
    ],
)
def test_grouped_and_nvfp4_sizes(device, ones, call):
    with pytest.raises(ValueError, match=f"expected sizes below {GROUPED}"):
        call(ones)
    assert_carries_on(device)


def test_the_most_matrices_that_a_bank_may_have(device, ones):
    groups = on(device, np.int32([[GROUPED - 2], [2], [0]]))
    result = tw.grouped_linear(ones(2, 16), ones(GROUPED - 1, 3, 16), *groups)
    assert result.to_numpy().tolist() == [[16] * 3] * 2


@pytest.mark.alone  # A result is allocated first, though never touched.
@pytest.mark.parametrize("call", [tw.linalg.geqrf, tw.linalg.qr, lambda a: tw.linalg.lstsq(a, a)])
def test_the_longest_side_of_a_factorization(device, ones, call):
    if tw.get_device_capabilities(device).total_memory < 12 << 30:
        pytest.skip("needs 12 GiB of memory")
    side, text = (2**31, r"fewer than 2\^31") if device == "cpu" else (2**30 + 1, f"most {2**30}")
    with pytest.raises(ValueError, match=text):
        call(ones(side, 1, dtype="float32"))
    assert_carries_on(device)


@pytest.mark.parametrize(("queries", "keys"), [(1, 2**30 + 1), (2**30 + 1, 1)])
def test_more_queries_or_keys_than_attention_takes(device, ones, queries, keys):
    with pytest.raises(ValueError, match=str(2**30)):
        tw.attention(ones(1, 1, queries, 1), *[ones(1, 1, keys, 1)] * 2)
    assert_carries_on(device)


def test_the_largest_vocabulary(device):
    model = seeded_model(device, vocab_size=2**22, n_embd=2, n_head=1)
    logits = model.logits([2**22 - 1]).to_numpy()[0]
    for options in ({}, {"temperature": 1.0, "top_k": 2, "seed": 0}):
        token = model.generate([2**22 - 1], 1, **options)[1]
        assert logits[token] >= np.sort(logits)[-2] - 1e-4


@pytest.mark.parametrize("size", ["vocab_size", "n_inner"])
def test_a_larger_model_is_refused(device, size):
    with pytest.raises(ValueError, match=f"sides from 1 to {2**22}"):
        seeded_model(device, n_embd=1, n_head=1, **{size: 2**22 + 1})


def test_a_longer_context_is_refused(device):
    with pytest.raises(ValueError, match=f"positions.* {2**26}"):
        seeded_model(device, n_embd=1, n_head=1, n_positions=2**26 + 1)
