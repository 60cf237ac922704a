"""Small models of each family, in transformers too."""

import copy
import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from support import to_float64


def their_model(config, tensors, dtype="float64"):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers", minversion="5")
    settings = copy.deepcopy(config)
    is_ministral = config["model_type"] == "mistral" and "layer_types" in config
    kind = "ministral" if is_ministral else config["model_type"]  # as from_pretrained decides
    del settings["model_type"]
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **settings),
        attn_implementation="eager",
        experts_implementation="eager",
        dtype=getattr(torch, dtype),
    )
    state = {name: torch.tensor(to_float64(tensor)) for name, tensor in tensors.items()}
    model.load_state_dict({"lm_head.weight": state["model.embed_tokens.weight"], **state})
    for module in model.modules():
        if hasattr(module, "limit"):  # which older releases fix at 7
            module.limit = config["swiglu_limit"]
    return model.eval()


def their_logits(model, ids):
    import torch

    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].double().numpy()


def save_checkpoint(folder, config, tensors):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(
        {name: np.ascontiguousarray(t) for name, t in tensors.items()}, folder / "model.safetensors"
    )
    return folder


def some_ids(count, seed=0):
    return np.random.default_rng(seed).integers(211, size=count).tolist()


def assert_close(actual, expected, bound=1e-4):
    np.testing.assert_allclose(
        to_float64(actual), expected, rtol=0, atol=bound * np.abs(expected).max()
    )


def assert_greedy(logits, prompt, ids, count, bound=1e-4):
    """Rounding may tip a close choice, so each token is judged after those that came before."""
    assert (ids[: len(prompt)], len(ids)) == (prompt, len(prompt) + count)
    choices = logits[len(prompt) - 1 :][:count]
    assert_close(choices[range(count), ids[len(prompt) :]], choices.max(1), bound)
