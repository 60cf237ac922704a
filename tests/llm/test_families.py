"""Each family on the engine beside transformers, with seeded weights, on every tier."""

import functools

import numpy as np
import pytest
from family_support import assert_close, assert_greedy, some_ids, their_logits, their_model

import tilewright as tw
from support import assert_same_bits, to_float64
from tilewright._catalogue.decoders import (
    FAMILIES,
    WINDOW,
    on_the_host,
    reference_logits,
    seeded_tensors,
    small_config,
)

IDS = some_ids(150)  # so long that whole blocks of keys lie outside the window
WINDOWED = ("mistral", "qwen2", "gemma3_text", "gpt_oss")


@functools.cache
def seeded(family, dtype):
    """The config, the tensors, and transformers' model of them in float64."""
    config = small_config(family)
    tensors = seeded_tensors(config, dtype)
    return config, tensors, their_model(config, tensors)


@functools.cache
def exact_and_theirs(family, dtype):
    config, tensors, exact = seeded(family, dtype)
    return their_logits(exact, IDS), their_logits(their_model(config, tensors, dtype), IDS)


@pytest.mark.parametrize("family", FAMILIES)
def test_float32(tier, family):
    config, tensors, theirs = seeded(family, "float32")
    model = tw.llm.Model(config, tensors, dtype="float32", device=tier.device)
    assert_close(model.logits(IDS), exact_and_theirs(family, "float32")[0])
    prompts = [IDS[:1], IDS[3:40]]
    for prompt, ids in zip(prompts, model.generate(prompts, 30), strict=True):
        assert_greedy(their_logits(theirs, ids), prompt, ids, 30)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_16_bits_err_at_most_twice_as_much_as_transformers(tier, family, dtype):
    def typical_error(logits):  # a close choice of experts spoils a few rows on either side
        return np.quantile(np.linalg.norm(to_float64(logits) - exact, axis=1), 0.75)

    config, tensors, wide = seeded(family, dtype)
    exact, theirs = exact_and_theirs(family, dtype)
    model = tw.llm.Model(config, tensors, dtype=dtype, device=tier.device)
    assert typical_error(model.logits(IDS)) <= 2 * typical_error(theirs)

    ids = model.generate(IDS[:5], 40)
    logits = their_logits(wide, ids[:-1])[4:]
    regret = logits.max(1) - logits[range(40), ids[5:]]
    assert np.quantile(regret, 0.9) <= 4 * np.quantile(np.abs(theirs - exact), 0.99)


@pytest.mark.parametrize("family", WINDOWED)
def test_prompts_and_steps_agree_at_the_edge_of_the_window(tier, family):
    config, tensors, theirs = seeded(family, "float32")
    model = tw.llm.Model(config, tensors, dtype="float32", device=tier.device)
    for length in (WINDOW - 1, WINDOW, WINDOW + 1):
        prompt = some_ids(length, seed=length)
        ids = model.generate(prompt, 20)
        expected = their_logits(theirs, ids)
        assert_close(model.logits(prompt), expected[:length])
        assert_greedy(expected, prompt, ids, 20)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_sink_counts_once_however_long_the_keys(tier, dtype):
    """It weighs about as much as all the keys, so a second copy would change most tokens."""
    config = small_config("gpt_oss", max_position_embeddings=2048, num_experts_per_tok=6)
    config |= {"num_hidden_layers": 1, "layer_types": ["full_attention"], "intermediate_size": 32}
    tensors, at = seeded_tensors(config, dtype), "model.layers.0.self_attn."
    tensors[at + "sinks"][:] = np.log(1000) + 1
    tensors[at + "v_proj.bias"] *= 20
    prompt = some_ids(1100)
    ids = tw.llm.Model(config, tensors, dtype=dtype, device=tier.device).generate(prompt, 20)
    expected = reference_logits(on_the_host(config, tensors), ids)
    assert_greedy(expected, prompt, ids, 20, bound=1e-4 if dtype == "float32" else 5e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_state_dict_and_the_newer_spelling_give_the_same_bits(device, family, tmp_path):
    config, tensors, _ = seeded(family, "float32")
    theirs = their_model(config, tensors, "float32")
    theirs.save_pretrained(tmp_path)
    expected = tw.llm.Model(config, tensors, device=device).logits(IDS[:20])
    saved = tw.llm.Model.from_pretrained(tmp_path, device=device)
    assert_same_bits(saved.logits(IDS[:20]), expected)
    live = tw.llm.Model(theirs.config.to_dict(), theirs.to(device).state_dict(), device=device)
    assert_same_bits(live.logits(IDS[:20]), expected)


def test_gemma_caps_its_logits(tier):
    config = small_config("gemma3_text", final_logit_softcapping=4.0)
    tensors = seeded_tensors(config)
    model = tw.llm.Model(config, tensors, dtype="float32", device=tier.device)
    expected = reference_logits(on_the_host(config, tensors), IDS[:30])
    assert_close(model.logits(IDS[:30]), expected)
