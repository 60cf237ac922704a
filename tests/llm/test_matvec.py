"""The products of a decoding step, at sizes where each warp's ring wraps and its tiles change."""

import numpy as np
import pytest

import tilewright as tw
from tilewright._catalogue.case import SHORT_NAME, TOLERANCE, checked_error
from tilewright._catalogue.decoders import reference_logits, seeded_tensors, small_config
from tilewright._catalogue.formulas import wide
from tilewright.llm._config import Config
from tilewright.llm._decoder import Linear
from tilewright.llm._loading import Loading
from tilewright.llm.families import family_of

# No size is whole steps, and the vocabulary is not whole tiles.
SIZES = {"hidden_size": 1184, "intermediate_size": 672, "num_hidden_layers": 1, "vocab_size": 1003}

SCHEMES = {
    "dense": None,
    "nvfp4": {"format": "nvfp4"},
    "mxfp4": {"format": "mxfp4"},
    "fp8": {"format": "fp8"},
    "fp8-blocks": {"format": "fp8", "block": (128, 128)},
    "fp8-tensor": {"format": "fp8", "block": "tensor"},
    "int4": {"format": "int4"},
    "int4-zero-points": {"format": "int4", "block": (1, 32), "zero_points": True},
}


def decoder_of(family, dtype, scheme):
    """With q, k and v as three layers."""
    config = small_config(family, head_dim=32, **SIZES)
    read = Config(config, "config")
    loading = Loading("test", read, family_of(read), dtype, "cuda", None)
    decoder = loading.load(seeded_tensors(config, dtype)).decoder
    attention, mlp = decoder.layers[0].attention, decoder.layers[0].mlp
    [qkv] = attention.qkv
    parts = slice(128), slice(128, 192), slice(192, None)
    attention.qkv = [Linear(qkv.weight[part], qkv.bias[part]) for part in parts]
    layers = *attention.qkv, attention.out, mlp.gate, mlp.up, mlp.down, decoder.head
    for layer in layers if scheme else ():
        layer.weight = tw.quantize(layer.weight, **scheme)
    return decoder


@pytest.fixture(params=[None, 0.07], ids=["all-sms", "few-sms"])
def sms(request):
    """With few, a warp has many steps and tiles."""
    with tw.scheduler.create_context("matvec", sm_share=request.param, device="cuda"):
        yield
    tw.scheduler.destroy_context("matvec")


@pytest.mark.gpu
@pytest.mark.usefixtures("sms")
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("family", "rows"), [("qwen2", 7), ("gpt_oss", 3)])
def test_every_format(family, rows, scheme, dtype, rng):
    decoder = decoder_of(family, dtype, SCHEMES[scheme])
    ids = rng.integers(1003, size=rows).tolist()
    expected = reference_logits(decoder, ids)
    for count in (1, rows):
        logits = tw._core.Engine(decoder).logits(ids[:count])
        is_beyond_float16 = (scheme, dtype) == ("mxfp4", "float16")
        assert (tw.last_kernel().name == "matvec") != is_beyond_float16
        checked_error(wide(logits), expected[:count], 6 * TOLERANCE[SHORT_NAME[dtype]])


@pytest.mark.gpu
@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp4", "fp8", "int4"])
def test_a_scale_that_is_nan_spoils_only_its_own_row(scheme):
    """A row's last step reaches past its end, to where the next row's scales lie."""
    decoder = decoder_of("qwen2", "bfloat16", SCHEMES[scheme])
    scales = decoder.head.weight.scales
    scales[5] = 0xFF if scheme.endswith("fp4") else float("nan")
    logits = wide(tw._core.Engine(decoder).logits([7]))
    assert tw.last_kernel().name == "matvec"
    assert np.flatnonzero(np.isnan(logits)).tolist() == [5]
