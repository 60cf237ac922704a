"""Each family of models, at sizes that Hypothesis picks, and under far more requests than usual."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stress_support import seeded_decoder
from tilewright._catalogue import decoders
from tilewright._catalogue.models import DecoderTrial, share_of_best


@st.composite
def sizes_of(draw, family, step):
    """Widths are multiples of `step`."""
    kv_heads, width = draw(st.integers(1, 3)), st.integers(-(-24 // step), 200 // step)
    changes = {
        "vocab_size": draw(st.integers(40, 700)),
        "hidden_size": step * draw(width),
        "intermediate_size": step * draw(width),
        "num_key_value_heads": kv_heads,
        "num_attention_heads": kv_heads * draw(st.sampled_from([1, 2, 3, 9])),
        "head_dim": draw(st.sampled_from([32, 64, 128]) | st.integers(2, 50).map(lambda n: 2 * n)),
    }
    if "sliding_window" in decoders.small_config(family):
        changes["sliding_window"] = draw(st.integers(2, 140))
    return changes


@pytest.mark.parametrize("family", decoders.FAMILIES)
@settings(max_examples=settings().max_examples // 5)
@given(
    data=st.data(),
    lengths=st.lists(st.integers(1, 9) | st.integers(1, 150), min_size=1, max_size=5),
)
def test_a_model_of_any_size(tier, family, data, lengths):
    # In 16 bits a close choice of experts may fall the other way, which no tolerance covers.
    is_routed = family in ("qwen3_moe", "mixtral", "gpt_oss")
    dtype = (
        "float32" if is_routed else data.draw(st.sampled_from(["float16", "bfloat16", "float32"]))
    )
    formats = [None, None, "nvfp4", "mxfp4", "fp8", "int4"]
    can_quantize = dtype != "float32" or tier.device == "cpu"
    format = data.draw(st.sampled_from(formats)) if can_quantize else None
    changes = data.draw(sizes_of(family, 32 if format else data.draw(st.sampled_from([8, 1]))))
    changes["eos_token_id"] = None
    DecoderTrial(family, dtype, tuple(lengths), 3, changes, format).run(tier.device)


@pytest.mark.parametrize("cache_tokens", [None, 4096])
def test_ten_times_the_usual_requests(device, cache_tokens, rng):
    config = decoders.small_config("llama", num_hidden_layers=1)
    exact = decoders.on_the_host(config, decoders.seeded_tensors(config))
    model = seeded_decoder(device, config, cache_tokens=cache_tokens)
    distinct = [rng.integers(200, size=length).tolist() for length in (1, 2, 15, 63, 64, 65, 70)]
    found = model.generate(distinct * 370, 4, stop_at_eos=False)

    assert [ids[:-4] for ids in found] == distinct * 370
    for ids in set(map(tuple, found)):
        shares = share_of_best(decoders.reference_logits(exact, ids[:-1])[-4:], ids[-4:])
        np.testing.assert_allclose(shares, 1, rtol=1e-5)
    stats = model.stats()
    assert (stats.running, stats.waiting, stats.cache_tokens_used) == (0, 0, 0)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_prompt_of_a_million_tokens(dtype, rng):
    """Windows keep the end from seeing the start, and RoPE is blind to where the end lies."""
    config = decoders.small_config("mistral", max_position_embeddings=1 << 21)
    exact = decoders.on_the_host(config, decoders.seeded_tensors(config, dtype))
    prompt = rng.integers(200, size=(1 << 20) + 77).tolist()
    ids = seeded_decoder("cuda", config, dtype).generate(prompt, 20, stop_at_eos=False)[-100:]
    shares = share_of_best(decoders.reference_logits(exact, ids[:-1])[-20:], ids[-20:])
    np.testing.assert_allclose(shares, 1, rtol=0.02)
