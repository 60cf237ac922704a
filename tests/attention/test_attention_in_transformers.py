"""`attn_implementation="tilewright"` beside transformers' eager attention."""

import subprocess
import sys
from unittest import mock

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5.17")

from tilewright.torch import _attention  # noqa: E402

SMALL = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
GROUPED = {**SMALL, "num_key_value_heads": 2, "head_dim": 8}
DECODERS = {
    "llama": GROUPED,
    "mistral": {**GROUPED, "sliding_window": 5},
    "gemma2": {**GROUPED, "sliding_window": 5, "attn_logit_softcapping": 0.5},
    "gpt_oss": {**GROUPED, "sliding_window": 5, "num_local_experts": 2, "num_experts_per_tok": 1},
    "gpt2": {**SMALL, "scale_attn_by_inverse_layer_idx": True},
}
PADDING = {
    "none": [[1] * 9] * 2,
    "left": [[1] * 9, [0] * 3 + [1] * 6],
    "right": [[1] * 8 + [0], [1] * 6 + [0] * 3],
    "holes": [[1] * 9, [1, 1, 0, 0, 1, 0, 1, 1, 1]],
}


def both(family, settings, device, kind=transformers.AutoModelForCausalLM):
    """The same weights under eager attention and under ours."""
    for implementation in "eager", "tilewright":
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **settings)
        yield kind.from_config(config, attn_implementation=implementation).to(device).eval()


def inputs(padding, device):
    ids = torch.randint(1, 50, (2, 9), generator=torch.Generator().manual_seed(0))
    return {
        "input_ids": ids.to(device),
        "attention_mask": torch.tensor(PADDING[padding], device=device),
    }


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


@pytest.fixture
def fallback():
    with mock.patch.object(_attention, "_by_pytorch", wraps=_attention._by_pytorch) as spy:
        yield spy


@pytest.mark.parametrize("padding", PADDING)
@pytest.mark.parametrize("family", DECODERS)
def test_logits_of_a_padded_batch(device, fallback, family, padding):
    given = inputs(padding, device)
    expected, actual = (model(**given).logits for model in both(family, DECODERS[family], device))
    tokens = given["attention_mask"].bool()
    assert_close(actual[tokens], expected[tokens])
    assert actual.isfinite().all()
    assert fallback.called == (padding == "holes")


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", ["none", "left"])
@pytest.mark.parametrize("family", DECODERS)
def test_generating_past_the_window(device, fallback, family, padding, cache):
    options = {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    expected, actual = (
        model.generate(
            **inputs(padding, device), max_new_tokens=4, cache_implementation=cache, **options
        )
        for model in both(family, DECODERS[family], device)
    )
    assert_close(actual.logits, expected.logits)
    assert not fallback.called


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
def test_a_prompt_in_two_chunks(device, fallback, family):
    ids, mask = inputs("left", device).values()

    def second_chunk(model):
        cache = transformers.DynamicCache(config=model.config)
        model(ids[:, :6], attention_mask=mask[:, :6], past_key_values=cache)
        return model(ids[:, 6:], attention_mask=mask, past_key_values=cache).logits

    assert_close(*map(second_chunk, both(family, DECODERS[family], device)))
    assert not fallback.called


def test_packed_sequences_and_a_mask_of_ones_own_are_honoured(device):
    ids = inputs("none", device)["input_ids"]
    packed = torch.tensor([[0, 1, 2, 3, 0, 1, 2, 0, 1]], device=device)
    own = torch.randn(2, 1, 9, 9, device=device)
    models = list(both("llama", GROUPED, device))
    for given in {"position_ids": packed, "use_cache": False}, {"attention_mask": own}:
        assert_close(*(model(ids, **given).logits for model in models))


@pytest.mark.parametrize("padding", ["none", "right"])
def test_an_encoder_sees_both_ways(device, fallback, padding):
    models = both("bert", SMALL, device, transformers.AutoModel)
    assert_close(*(model(**inputs(padding, device)).last_hidden_state for model in models))
    assert not fallback.called


def test_training_is_refused():
    _, model = both("llama", {**GROUPED, "attention_dropout": 0.1}, "cpu")
    with pytest.raises(RuntimeError, match="attention"):
        model(**inputs("none", "cpu")).logits.sum().backward()
    with pytest.raises(NotImplementedError, match="dropout"):
        model.train()(**inputs("none", "cpu"))


def test_transformers_is_not_imported_ahead_of_the_program():
    program = """
import sys, tilewright.torch
assert "transformers" not in sys.modules
from transformers.masking_utils import AttentionMaskInterface
assert "tilewright" in AttentionMaskInterface()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
