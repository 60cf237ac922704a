"""`attention` against its definition in float64, on every tier."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilewright as tw
from support import (
    FLOAT_DTYPES,
    LAYOUTS,
    assert_close,
    assert_same_bits,
    place,
    poisoned,
    randn,
    to_float64,
    unit_roundoff,
)
from tilewright._catalogue.attention import attention as definition

# Counts of queries for the split-KV kernels, and for the prefill kernels.
few_and_many = pytest.mark.parametrize("queries", [1, 3, 150])


def draw(rng, queries, keys, *, size=64, heads=(4, 2), batch=1, dtype="bfloat16"):
    shapes = (heads[0], queries), (heads[1], keys), (heads[1], keys)
    return [randn(rng, (batch, *shape, size), dtype) for shape in shapes]


def run(device, q, k, v, layouts=("contiguous",) * 4, **options):
    out = poisoned(q.shape, q.dtype.name, device, layouts[3])
    placed = {
        name: place(value, device) if isinstance(value, np.ndarray) else value
        for name, value in options.items()
    }
    operands = [place(x, device, layout) for x, layout in zip((q, k, v), layouts, strict=False)]
    tw.attention(*operands, out=out.array, **placed)
    return out.read()


def assert_right(actual, q, k, v, *, largest_logit=8, **options):
    """Each weight may be rounded once to the dtype, and have the error of its logit."""
    dtype = q.dtype.name
    if options.get("sinks") is not None:
        options["sinks"] = to_float64(options["sinks"])
    q, k, v = map(to_float64, (q, k, v))
    wide = unit_roundoff("float64" if dtype == "float64" else "float32")
    share = unit_roundoff(dtype) + 8 * wide * (largest_logit + options.get("softcap", 0))
    error = share * definition(q, k, np.abs(v), **options)
    assert_close(actual, definition(q, k, v, **options), error, str(tw.last_kernel()))


def check(device, q, k, v, layouts=("contiguous",) * 4, largest_logit=8, **options):
    actual = run(device, q, k, v, layouts, **options)
    assert_right(actual, q, k, v, largest_logit=largest_logit, **options)
    return actual


@pytest.mark.parametrize("causal", [False, True])
def test_the_definition_is_pytorchs(rng, causal):
    torch = pytest.importorskip("torch")
    q, k, v = draw(rng, 9, 9, batch=2, dtype="float64")
    theirs = torch.nn.functional.scaled_dot_product_attention(
        *map(torch.from_numpy, (q, k, v)), is_causal=causal, enable_gqa=True
    )
    np.testing.assert_allclose(definition(q, k, v, causal=causal), theirs, atol=1e-14)


@few_and_many
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("causal", [False, True])
def test_every_dtype(tier, rng, dtype, queries, causal):
    check(tier.device, *draw(rng, queries, 277, dtype=dtype, batch=2), causal=causal)


@few_and_many
@pytest.mark.parametrize("size", [1, 7, 24, 80, 128, 136, 255, 256])
def test_every_size_of_head(tier, rng, size, queries):
    dtype = "float32" if size % 2 else "float16"
    check(tier.device, *draw(rng, queries, 200, size=size, dtype=dtype, heads=(2, 1)), causal=True)


@pytest.mark.parametrize("heads", [(1, 1), (3, 3), (6, 2), (8, 1), (9, 1), (40, 2)])
@pytest.mark.parametrize("queries", [1, 2, 40])
def test_each_group_of_heads_reads_its_own_keys(tier, rng, heads, queries):
    check(tier.device, *draw(rng, queries, 70, heads=heads, size=32), causal=True)


@pytest.mark.parametrize("window", [1, 16, 64, 128, 130])
def test_a_window_keeps_exactly_its_keys_in_prompts_and_steps(tier, window):
    """With equal scores, and values that are the rows of an identity, a result shows its keys."""
    for keys in max(window - 1, 1), window, window + 1, 256:
        v = np.eye(keys, 256, dtype="float16")[None, None]
        age = np.arange(keys)[:, None] - np.arange(256)
        kept = (age >= 0) & (age < window)
        for queries in 1, keys:
            out = run(tier.device, 0 * v[:, :, :queries], v, v, causal=True, window=window)
            assert_close(out[0, 0], (kept / kept.sum(1, keepdims=True))[-queries:], 1e-6)


@pytest.mark.parametrize(("queries", "keys"), [(1, 700), (400, 400), (130, 700)])
def test_tiles_wholly_outside_a_window_do_no_harm(tier, rng, queries, keys):
    q, k, v = draw(rng, queries, keys, heads=(2, 1))
    alone = check(tier.device, q, k, v, window=37)
    assert_same_bits(run(tier.device, q, k, v, window=37, causal=True), alone)


@few_and_many
@pytest.mark.parametrize(
    "options", [{"softcap": 2.0}, {"softcap": 1e6}, {"scale": 0.0}, {"scale": -0.2}], ids=str
)
def test_scores_are_scaled_and_then_capped(tier, rng, queries, options):
    q, k, v = draw(rng, queries, 170, dtype="float16")
    actual = run(tier.device, q, k, v, causal=True, **options)
    if options.get("softcap", 0) > 100:  # a cap that changes nothing costs no accuracy
        options = {}
    assert_right(actual, q, k, v, causal=True, **options)


@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (1, 900), (1, 20_000), (70, 300)])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_sink_counts_once_however_the_keys_are_split(tier, rng, queries, keys, dtype):
    q, k, v = draw(rng, queries, keys, heads=(5, 1), size=128, dtype="float16")
    sinks = np.array([np.log(keys), 0, -np.inf, 300, -300], dtype)
    check(tier.device, q, k, v + 1, causal=True, sinks=sinks)


@few_and_many
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_keys_outside_a_sequence_are_not_used(tier, rng, queries, causal, poison):
    starts = np.int32([0, 0, 0, 0, 17, 128, 290, -4])
    lengths = np.int64([0, 1, 128, 129, 299, 200, 100, 1000])
    q, k, v = draw(rng, queries, 300, batch=8, heads=(2, 1))
    outside = (np.arange(300) < starts[:, None]) | (np.arange(300) >= lengths[:, None])
    k[:, 0][outside] = v[:, 0][outside] = poison
    check(tier.device, q, k, v, causal=causal, kv_starts=starts, kv_lengths=lengths)


@pytest.mark.parametrize("name", ["kv_lengths", "kv_starts"])
def test_counts_past_32_bits_are_clamped(tier, rng, name):
    q, k, v = draw(rng, 1, 4, batch=4)
    huge, clamped = np.int64([2**31, 2**32 + 1, 2**63 - 1, 1 - 2**32]), np.int32([4, 4, 4, 0])
    expected = check(tier.device, q, k, v, **{name: clamped})
    assert_same_bits(run(tier.device, q, k, v, **{name: huge}), expected)


@pytest.mark.parametrize("keys", [1500, 20_000])
def test_a_long_cache_may_hold_short_sequences(tier, rng, keys):
    q, k, v = draw(rng, 1, keys, batch=4, heads=(2, 1), size=128)
    options = {"kv_lengths": np.int32([0, 3, 150, keys - 1]), "sinks": np.float32([0, 1])}
    assert_same_bits(run(tier.device, q, k, v, **options), check(tier.device, q, k, v, **options))


@pytest.mark.parametrize(("queries", "keys"), [(3, 0), (3, 1), (300, 0), (300, 20)])
@pytest.mark.parametrize("sinks", [None, np.float32([0, 1, 2, 3])], ids=["plain", "sinks"])
def test_a_query_with_no_key_gives_zeros(tier, rng, queries, keys, sinks):
    out = check(tier.device, *draw(rng, queries, keys), causal=True, sinks=sinks)
    assert not to_float64(out[:, :, : queries - keys]).any()


@few_and_many
@pytest.mark.parametrize("direction", [1, -1])
def test_large_scores_that_keep_growing(tier, rng, queries, direction):
    q, k, v = draw(rng, queries, 400, dtype="float16", heads=(1, 1))
    q[..., 0], k[..., 0] = 64, direction * np.arange(400) / 4 - 200
    check(tier.device, q, k, v, largest_logit=2400)


@few_and_many
def test_a_nan_stays_in_its_query(tier, rng, queries):
    q, k, v = draw(rng, queries, 150)
    clean = run(tier.device, q, k, v)
    q[0, 1, -1, 5] = np.nan
    out = run(tier.device, q, k, v)
    assert np.isnan(to_float64(out[0, 1, -1])).all()
    out[0, 1, -1] = clean[0, 1, -1]
    assert_same_bits(out, clean)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_any_strides(tier, rng, queries, layout):
    check(tier.device, *draw(rng, queries, 50, batch=2, size=24), (layout,) * 4, causal=True)


@few_and_many
def test_heads_within_tokens_and_keys_that_are_broadcast(tier, rng, queries):
    """The layout that a fused QKV product leaves, over one prefix that the whole batch shares."""
    torch = pytest.importorskip("torch")
    q, k, v = draw(rng, queries, 170, batch=2, heads=(4, 1), dtype="float16")
    by_token = torch.tensor(q, device=tier.device).transpose(1, 2).contiguous().transpose(1, 2)
    shared = [torch.tensor(x[:1], device=tier.device).expand(2, 2, -1, -1) for x in (k, v)]
    out = tw.attention(by_token, *shared, causal=True, out=torch.empty_like(by_token))
    assert_right(out.cpu().numpy(), q, k[[0, 0]], v[[0, 0]], causal=True)


@pytest.mark.parametrize("operand", range(3))
def test_out_may_be_an_input(tier, rng, operand):
    values = draw(rng, 150, 150, heads=(2, 2))
    arrays = [place(x, tier.device) for x in values]
    assert_right(tw.attention(*arrays, out=arrays[operand]), *values)


@pytest.mark.parametrize("size", [64, 128, 256])
def test_more_tiles_of_queries_than_sms(gpu_tier, rng, size):
    q, k, v = draw(rng, 200, 330, batch=10, heads=(16, 2), size=size)
    lengths = rng.integers(0, 331, 10, np.int32)
    check(gpu_tier.device, q, k, v, causal=True, kv_lengths=lengths)


@given(data=st.data())
def test_any_mixture_of_options(tier, data):
    number = lambda low, high: data.draw(st.integers(low, high))  # noqa: E731
    rng = np.random.default_rng(number(0, 99))
    batch, kv_heads, keys = number(1, 2), number(1, 2), number(0, 280)
    heads = (kv_heads * number(1, 3), kv_heads)
    dtype, size = data.draw(st.sampled_from(FLOAT_DTYPES)), data.draw(st.sampled_from([8, 30, 72]))
    q, k, v = draw(rng, number(1, 140), keys, size=size, heads=heads, batch=batch, dtype=dtype)
    options = {
        "causal": True,
        "window": number(1, 200),
        "softcap": 5.0,
        "sinks": randn(rng, heads[:1], dtype),
        "kv_lengths": rng.integers(0, keys + 1, batch),
        "kv_starts": rng.integers(0, keys // 2 + 1, batch),
    }
    check(tier.device, q, k, v, **{n: x for n, x in options.items() if data.draw(st.booleans())})


def test_a_graph_follows_the_lengths_on_the_device(gpu_tier, rng):
    torch = pytest.importorskip("torch")
    values = draw(rng, 1, 20_000, heads=(4, 1), size=128, dtype="float16")
    arrays = [torch.tensor(x, device="cuda") for x in values]
    lengths = torch.ones(1, dtype=torch.int32, device="cuda")
    tw.attention(*arrays, kv_lengths=lengths)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = tw.attention(*arrays, kv_lengths=lengths)
    for length in 19_999, 70:
        lengths.fill_(length)
        graph.replay()
        assert_right(out.cpu().numpy(), *values, kv_lengths=[length])


@pytest.mark.parametrize(("queries", "name"), [(1, "split_kv"), (150, "prefill")])
def test_each_tier_uses_its_tensor_cores(gpu_tier, rng, queries, name):
    run(gpu_tier.device, *draw(rng, queries, 150))
    unit = "wgmma" if gpu_tier.name == "sm90" and queries > 1 else "mma"
    expected = f"{name}_{unit}" if gpu_tier.has_tensor_cores else "split_kv_fma"
    assert tw.last_kernel().name.startswith(expected)


@pytest.mark.parametrize("shape", [(0, 2, 3, 8), (1, 0, 3, 8), (1, 2, 0, 8), (1, 2, 3, 0)])
def test_an_empty_result(device, shape):
    x = tw.zeros(shape, device=device)
    assert tw.attention(x, x, x).shape == shape


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"q": zeros(4, 3, 8)}, ValueError, r"expected \[B, Hq, T, D\]"),
        ({"v": zeros(1, 2, 5, 4)}, ValueError, r"\(1, 2, 5, 4\)"),
        ({"q": zeros(2, 4, 3, 8)}, ValueError, "expected"),
        ({"q": zeros(1, 3, 3, 8)}, ValueError, "multiple"),
        (dict.fromkeys("qkv", zeros(1, 1, 1, 257)), ValueError, "at most 256"),
        ({"k": zeros(1, 2, 5, 8, dtype="float16")}, TypeError, "float16"),
        ({"window": 0}, ValueError, "window is 0"),
        ({"softcap": 0.0}, ValueError, "softcap is 0"),
        ({"scale": float("nan")}, ValueError, "scale is nan"),
        ({"sinks": zeros(2)}, ValueError, "one for each head"),
        ({"kv_lengths": zeros(1)}, TypeError, "int32 or int64"),
        ({"kv_starts": zeros(2, dtype="int32")}, ValueError, "one for each sequence"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    arguments = {"q": zeros(1, 4, 3, 8), "k": zeros(1, 2, 5, 8), "v": zeros(1, 2, 5, 8)}
    with pytest.raises(error, match=f"^attention: .*{message}"):
        tw.attention(**{**arguments, **changes})
