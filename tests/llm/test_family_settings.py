"""Each setting of a config means what it means to transformers, or is refused by name.

The forward pass here is the float64 one, so that only the reading of configs and names is tested.
"""

import numpy as np
import pytest
from family_support import assert_close, some_ids, their_logits, their_model

import tilewright as tw
from tilewright._catalogue.decoders import (
    FAMILIES,
    listing_of,
    on_the_host,
    reference_logits,
    seeded_tensors,
    small_config,
)
from tilewright.llm._files import read_json

IDS = some_ids(40)
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
MIXED = ["full_attention", "sliding_attention"]

VARIANTS = [
    *((family, {}) for family in FAMILIES),
    ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu", "head_dim": 8}),
    ("llama", {"rope_scaling": None, "num_key_value_heads": None, "tie_word_embeddings": False}),
    ("llama", {"rope_scaling": {"type": "linear", "factor": 3.0}, "rms_norm_eps": 0.1}),
    ("llama", {"rope_scaling": YARN | {"beta_fast": 8, "beta_slow": 2, "attention_factor": 1.3}}),
    ("llama", {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
    ("llama", {"rope_scaling": {"rope_type": "yarn", "factor": 2.0}}),
    ("mistral", {"sliding_window": None}),
    ("mistral", {"layer_types": MIXED, "head_dim": 16}),
    ("qwen2", {"use_sliding_window": False}),
    ("qwen2", {"layer_types": MIXED[::-1]}),
    ("qwen3", {"attention_bias": True, "use_sliding_window": True, "sliding_window": 5}),
    ("qwen3_moe", {"norm_topk_prob": True, "mlp_only_layers": [], "decoder_sparse_step": 2}),
    ("qwen3_moe", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 2}),
    ("mixtral", {"sliding_window": 5, "num_experts_per_tok": 3}),
    ("gemma3_text", {"final_logit_softcapping": 3.0, "layer_types": MIXED}),
    ("gemma3_text", {"attention_bias": True, "tie_word_embeddings": False}),
    ("gpt_oss", {"rope_scaling": None, "layer_types": MIXED, "swiglu_limit": 7.0}),
]


@pytest.mark.parametrize(("family", "changes"), VARIANTS)
def test_both_spellings_and_both_forms_of_the_tensors(family, changes, tmp_path):
    config = small_config(family, **changes)
    tensors = seeded_tensors(config)
    theirs = their_model(config, tensors)
    expected = their_logits(theirs, IDS)
    assert_close(reference_logits(on_the_host(config, tensors), IDS), expected, 2e-5)

    # It saves the newer spelling, and a tensor for each expert.
    theirs.float().save_pretrained(tmp_path)
    saved = read_json(tmp_path / "config.json") | {"model_type": family}
    assert "rope_parameters" in saved
    decoder = on_the_host(saved, tw.llm.load_safetensors(tmp_path))
    assert_close(reference_logits(decoder, IDS), expected, 2e-5)


@pytest.mark.parametrize("family", [*FAMILIES, "gpt2"])
def test_the_defaults_are_those_of_transformers(family):
    transformers = pytest.importorskip("transformers", minversion="5")

    def reading(config):
        listing = listing_of(config)
        listing.constant = np.ndarray.tolist
        read = tw.llm.families.family_of(tw.llm._config.Config(config, ""))
        return read.build(listing), listing.shapes

    spelt_out = transformers.AutoConfig.for_model(family).to_dict()
    assert reading({"model_type": family}) == reading(spelt_out)


@pytest.mark.parametrize(
    ("old", "new"),
    [("model.", "language_model.model."), ("model.", "model.language_model.")],
    ids=["published", "state dict"],
)
def test_the_text_half_of_gemma3(old, new):
    text = small_config("gemma3_text")
    tensors = seeded_tensors(text)
    whole = {name.replace(old, new, 1): tensor for name, tensor in tensors.items()}
    for name in ("vision_tower.encoder.weight", "multi_modal_projector.mm_soft_emb_norm.weight"):
        whole["model." * new.startswith("model") + name] = np.ones(3)
    decoder = on_the_host({"model_type": "gemma3", "text_config": text}, whole)
    assert_close(
        reference_logits(decoder, IDS), reference_logits(on_the_host(text, tensors), IDS), 0
    )


def test_scaling_that_is_added_to_the_newer_spelling_keeps_its_theta():
    old = small_config("mistral", rope_scaling=YARN)
    mixed = {**old, "rope_parameters": {"rope_type": "default", "rope_theta": old["rope_theta"]}}
    del mixed["rope_theta"]
    logits = [
        reference_logits(on_the_host(each, seeded_tensors(old)), IDS) for each in (old, mixed)
    ]
    assert_close(*logits, 0)


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("llama", {"model_type": "mamba"}, "model_type is 'mamba'; expected one of .*llama"),
        ("llama", {"rope_scaling": {"type": "longrope"}}, "rope_scaling.type is 'longrope'"),
        ("mistral", {"rope_parameters": {"rope_type": "dynamic"}}, "rope_type is 'dynamic'"),
        ("mistral", {"rope_parameters": {"factor": 2}}, "rope_type is missing"),
        ("mistral", {"rope_parameters": {"full_attention": {}}}, "one RoPE for all layers"),
        ("llama", {"rope_scaling": {"rope_type": "llama3"}}, "low_freq_factor is missing"),
        ("llama", {"rope_scaling": "linear"}, "rope_scaling is 'linear'"),
        ("llama", {"rope_scaling": {"rope_typ": "yarn"}}, "scaling that has 'rope_typ'"),
        ("llama", {"rope_theta": 10**400}, "rope_theta is 1000.*; expected 1e-18 to 1e.18"),
        ("llama", {"hidden_size": 2**31}, "hidden_size is 2147483648; expected heads of 65536"),
        ("llama", {"max_position_embeddings": 2**31}, "max_position_embeddings is 2147483648"),
        ("llama", {"rope_theta": None}, "rope_theta is None"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("llama", {"hidden_act": "relu2"}, "hidden_act is 'relu2'"),
        ("llama", {"hidden_size": "64"}, "hidden_size is '64'"),
        ("llama", {"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000"),
        ("llama", {"num_key_value_heads": 3}, "a divisor of num_attention_heads"),
        ("llama", {"head_dim": 15}, "head_dim is 15"),
        ("llama", {"rms_norm_eps": float("nan")}, "rms_norm_eps is nan"),
        ("llama", {"sliding_window": 8}, "sliding_window is 8, which is not supported"),
        ("llama", {"is_causal": False}, "is_causal is False"),
        ("llama", {"per_layer_config": {"0": {"head_dim": 8}}}, "per_layer_config"),
        ("mistral", {"sliding_window": 0}, "sliding_window is 0"),
        ("qwen2", {"layer_types": ["full_attention"]}, "for each of 2 layers"),
        ("qwen2", {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ("qwen3", {"layer_types": MIXED}, "use_sliding_window is missing"),
        ("qwen3_moe", {"num_local_experts": 5}, "num_local_experts is 5; .* num_experts"),
        ("mixtral", {"num_experts_per_tok": 5}, "num_experts_per_tok is 5"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3_text", {"rope_parameters": {"rope_theta": 5.0}}, "an entry for full_attention"),
        ("gpt_oss", {"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
    ],
)
def test_a_setting_that_we_lack_is_named(family, changes, message):
    with pytest.raises(ValueError, match=f"config: .*{message}"):
        listing_of(small_config(family, **changes))
