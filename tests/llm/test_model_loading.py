"""Quantized checkpoints as they are published, quantizing on the way, and early refusals."""

import gc
import json
import sys
from collections.abc import Mapping

import ml_dtypes
import numpy as np
import pytest
from family_support import save_checkpoint, some_ids

import tilewright as tw
from support import assert_same_bits, to_float64
from tilewright import cli
from tilewright._catalogue.decoders import (
    listing_of,
    on_the_host,
    reference_logits,
    seeded_tensors,
    small_config,
)
from tilewright.bench.libraries import TilewrightLibrary
from tilewright.bench.measure import measure
from tilewright.bench.suites import model_shapes, models
from tilewright.llm import _loader

FORMATS = ("nvfp4", "mxfp4", "fp8", "int4")
FP8 = ml_dtypes.float8_e4m3fn
IDS = some_ids(40)
LLAMA = small_config("llama")
# All its experts are chosen, so that 16 bits cannot tip a choice.
MOE = small_config("qwen3_moe", hidden_size=160, num_experts=3, moe_intermediate_size=64)
GPT_OSS = small_config("gpt_oss", num_local_experts=3, num_experts_per_tok=3)


def apart(tensors):
    """With a tensor for each expert, as Qwen publishes them."""
    split = {name: tensor for name, tensor in tensors.items() if tensor.ndim < 3}
    for name in tensors.keys() - split.keys():
        module, kind = name.rsplit(".", 1)
        parts = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
        for expert, matrix in enumerate(tensors[name]):
            for part, rows in zip(parts, np.split(matrix, len(parts)), strict=True):
                split[f"{module}.{expert}.{part}.weight"] = rows
    return split


def modelopt_nvfp4(weight):
    q = tw.quantize(weight)
    scale = np.array(q.global_scale, np.float32)
    scales = {"weight_scale": q.scales.view(FP8), "weight_scale_2": scale, "input_scale": scale}
    return q, {"weight": q.packed, **scales}


def modelopt_fp8(weight):
    q, calibrated = tw.quantize(weight, "fp8", block="tensor"), np.array(0.05, np.float32)
    scales = {"weight_scale": q.scales.reshape(()), "input_scale": calibrated}
    return q, {"weight": q.packed.view(FP8), **scales}


def block_fp8(weight):
    q = tw.quantize(weight, "fp8", block=(128, 128))
    return q, {"weight": q.packed.view(FP8), "weight_scale_inv": q.scales}


def gptq(weight):
    q = tw.quantize(weight.astype(np.float16), "int4", block=(1, 32))
    zeros = np.full((q.scales.shape[1], len(weight) // 8), 0x77777777, np.int32)
    parts = {"qweight": q.packed.view(np.int32).T, "scales": q.scales.T, "qzeros": zeros}
    return q, parts | {"bias": np.zeros(len(weight), np.float16)}


DIALECTS = {
    modelopt_nvfp4: {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    modelopt_fp8: {"quant_method": "modelopt", "quant_algo": "FP8"},
    block_fp8: {"quant_method": "fp8", "weight_block_size": [128, 128]},
    gptq: {"quant_method": "gptq", "bits": 4, "group_size": 32},
}


def published(tensors, write):
    """The stored tensors, and the dense ones that they stand for. One v_proj stays dense."""
    stored, dense = {}, dict(tensors)
    for name, tensor in tensors.items():
        if not name.endswith("_proj.weight") or ".0.self_attn.v_proj" in name:
            stored[name] = tensor
            continue
        q, parts = write(tensor)
        stored |= {name.removesuffix("weight") + part: parts[part] for part in parts}
        dense[name] = q.dequantize()
    return stored, dense


def assert_runs_as(model, decoder, bound=None):
    bound = bound or {"float32": 1e-4, "float16": 5e-3, "bfloat16": 4e-2}[model.dtype.name]
    ids = model.generate(IDS, 12)
    expected = reference_logits(decoder, ids)
    for count in (3, len(ids)):
        error = to_float64(model.logits(ids[:count])) - expected[:count]
        assert np.linalg.norm(error) <= bound * np.linalg.norm(expected[:count])
    choices = expected[len(IDS) - 1 : -1]
    assert (
        choices.max(1) - choices[range(12), ids[len(IDS) :]]
    ).max() <= 4 * bound * expected.max()


@pytest.mark.parametrize("write", DIALECTS)
def test_a_published_checkpoint(tier, write, tmp_path):
    stored, dense = published(apart(seeded_tensors(MOE, "float16")), write)
    stored["model.layers.0.self_attn.k_scale"] = np.ones(1, np.float32)
    save_checkpoint(tmp_path, MOE | {"quantization_config": DIALECTS[write]}, stored)
    exact = on_the_host(MOE, dense)
    model = tw.llm.Model.from_pretrained(tmp_path, device=tier.device, quantize_activations=False)
    assert_runs_as(model, exact)
    if "fp8" in write.__name__:
        assert_runs_as(tw.llm.Model.from_pretrained(tmp_path, device=tier.device), exact, 0.2)


@pytest.mark.parametrize("write", [modelopt_nvfp4, modelopt_fp8, gptq])
def test_tensors_of_pytorch_that_were_calibrated_apart(device, write):
    torch = pytest.importorskip("torch")

    def on_torch(name, array):
        if array.dtype == FP8:
            return torch.tensor(array.view(np.uint8), device=device).view(torch.float8_e4m3fn)
        tensor = torch.tensor(array, device=device, requires_grad=name.endswith("norm.weight"))
        return tensor * len(name) if name.endswith("1.up_proj.input_scale") else tensor

    stored, dense = published(apart(seeded_tensors(MOE, "float16")), write)
    stored.pop("model.layers.1.mlp.experts.2.down_proj.input_scale", None)
    tensors = {name: on_torch(name, array) for name, array in stored.items()}
    config = MOE | {"quantization_config": DIALECTS[write]}
    model = tw.llm.Model(config, tensors, device=device, quantize_activations=False)
    assert_runs_as(model, on_the_host(MOE, dense))


def test_modelopts_older_file_of_settings(tmp_path):
    stored, dense = published(seeded_tensors(LLAMA), block_fp8)
    stored = {name.removesuffix("_inv"): tensor for name, tensor in stored.items()}
    save_checkpoint(tmp_path, LLAMA, stored)
    settings = {"quantization": {"quant_algo": "FP8_PB_WO"}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(settings))
    assert_runs_as(tw.llm.Model.from_pretrained(tmp_path), on_the_host(LLAMA, dense))


def test_gptqs_own_file_of_settings_with_some_for_a_few_layers(tmp_path):
    stored, dense = published(seeded_tensors(LLAMA), gptq)
    save_checkpoint(tmp_path, LLAMA, stored)
    settings = {
        "bits": 4,
        "group_size": 128,
        "dynamic": {"-:v_proj": {"bits": 16}, "+:.*": {"group_size": 32}},
    }
    (tmp_path / "quantize_config.json").write_text(json.dumps(settings))
    assert_runs_as(tw.llm.Model.from_pretrained(tmp_path), on_the_host(LLAMA, dense))


@pytest.mark.parametrize(
    ("scheme", "cause"),
    [
        ({"quant_method": "fp8", "weight_scale_semantics": "inverse"}, "weight_scale_semantics"),
        ({"quant_method": "fp8", "kv_cache_scheme": "static", "fmt": "e5m2"}, "e5m2"),
        (
            {"quant_method": "gptq", "bits": 4, "group_size": 32, "dynamic": {"": {"bits": 8}}},
            "bits 8",
        ),
        (
            {"quant_method": "compressed-tensors", "sparsity_config": {"format": "sparse-bitmask"}},
            "sparse-bitmask",
        ),
    ],
)
def test_a_setting_that_changes_the_weights_is_named(scheme, cause):
    with pytest.raises(ValueError, match=cause):
        tw.llm.Model(LLAMA | {"quantization_config": scheme}, {})


@pytest.mark.parametrize(
    "settings",
    [
        {"kv_cache_scheme": {"num_bits": 8}},
        {"sparsity_config": {"format": "dense"}},
        {"quant_method": "modelopt", "kv_cache_scheme": {"num_bits": 8}},
    ],
)
def test_a_config_that_leaves_the_weights_dense(settings):
    tensors, scheme = seeded_tensors(LLAMA), {"quant_method": "compressed-tensors", **settings}
    scale = {"model.layers.0.self_attn.k_scale": np.ones(1, np.float32)}
    model = tw.llm.Model(LLAMA | {"quantization_config": scheme}, {**tensors, **scale})
    assert_runs_as(model, on_the_host(LLAMA, tensors))


def test_a_quantized_embedding_is_named():
    tensors = dict(seeded_tensors(LLAMA))
    _, parts = modelopt_fp8(tensors["model.embed_tokens.weight"])
    tensors |= {f"model.embed_tokens.{part}": parts[part] for part in parts}
    with pytest.raises(ValueError, match="model.embed_tokens is quantized; expected a dense"):
        tw.llm.Model(LLAMA, tensors)


@pytest.mark.parametrize("cause", ["adapter_config.json", "transformers_weights"])
def test_weights_that_would_be_passed_over_are_named(cause, tmp_path, capsys):
    tensors, is_adapter = seeded_tensors(LLAMA), cause.endswith(".json")
    save_checkpoint(
        tmp_path, LLAMA if is_adapter else LLAMA | {cause: "tuned.safetensors"}, tensors
    )
    if is_adapter:
        (tmp_path / cause).write_text("{}")
    for kind in (tw.llm.Model, tw.llm.GPT2Model):
        with pytest.raises(ValueError, match=cause):
            kind.from_pretrained(tmp_path)
    assert cli.main(["quantize", str(tmp_path), str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err
    model = tw.llm.Model.from_pretrained(tmp_path / "model.safetensors")
    assert_runs_as(model, on_the_host(LLAMA, tensors))


def test_gpt_oss_as_it_is_published(tier):
    dense = seeded_tensors(GPT_OSS, "float16")
    stored = {name: tensor for name, tensor in dense.items() if tensor.ndim < 3}
    for name in dense.keys() - stored.keys():
        q = tw.quantize(dense[name].swapaxes(1, 2), "mxfp4")
        stored[f"{name}_blocks"] = q.packed.reshape(*q.scales.shape, 16)
        stored[f"{name}_scales"] = q.scales
        dense[name] = q.dequantize().swapaxes(1, 2)
    config = GPT_OSS | {"quantization_config": {"quant_method": "mxfp4"}}
    assert_runs_as(tw.llm.Model(config, stored, device=tier.device), on_the_host(GPT_OSS, dense))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("config", [MOE, GPT_OSS], ids=["qwen3_moe", "gpt_oss"])
def test_quantizing_while_loading(tier, config, format):
    tensors = seeded_tensors(config, "float16")
    model = tw.llm.Model(config, tensors, device=tier.device, quantize=format)
    rounded = on_the_host(config, tensors, format)
    assert_runs_as(model, rounded)
    whole = on_the_host(config, tensors).layers[1]
    for part in ("gate", "up", "down"):
        q, dense = (getattr(layer.mlp, part).weight for layer in (rounded.layers[1], whole))
        assert q.format == format
        error = to_float64(q.dequantize()) - to_float64(dense)
        assert np.linalg.norm(error) < 0.13 * np.linalg.norm(to_float64(dense))


@pytest.mark.parametrize("format", FORMATS)
def test_the_quantize_command_makes_the_same_model(format, tmp_path):
    config = MOE | {"hidden_size": 128, "intermediate_size": 128, "moe_intermediate_size": 128}
    source = save_checkpoint(tmp_path / "in", config, apart(seeded_tensors(config, "bfloat16")))
    assert cli.main(["quantize", str(source), str(tmp_path / "out"), "--format", format]) == 0
    written = tw.llm.Model.from_pretrained(
        tmp_path / "out", device="cpu", quantize_activations=False
    )
    assert_runs_as(written, on_the_host(config, tw.llm.load_safetensors(source), format))


class OneAtATime(Mapping):
    """It makes each tensor when asked, and counts the bytes of those that are alive."""

    def __init__(self, tensors):
        self.tensors, self.alive, self.most = tensors, [], 0

    def __getitem__(self, name):
        self.alive = [array for array in self.alive if sys.getrefcount(array) > 3]
        self.alive.append(self.tensors[name].copy())
        self.most = max(self.most, sum(array.nbytes for array in self.alive))
        return self.alive[-1]

    def __iter__(self):
        return iter(self.tensors)

    def __len__(self):
        return len(self.tensors)


def test_a_quantized_model_is_never_dense(device):
    config = MOE | {"num_hidden_layers": 8, "num_experts": 8}
    tensors = OneAtATime(apart(seeded_tensors(config, "bfloat16")))
    dense_bytes = sum(tensor.nbytes for tensor in tensors.tensors.values())
    gc.collect()
    tw.synchronize(device)
    before = tw.memory_stats(device).in_use
    tw.reset_peak_memory(device)
    model = tw.llm.Model(config, tensors, dtype="bfloat16", device=device, quantize="nvfp4")
    assert tw.memory_stats(device).peak - before < 0.4 * dense_bytes
    assert tw.memory_stats(device).in_use - before == pytest.approx(model.weight_bytes, rel=0.05)
    assert tensors.most < 0.05 * dense_bytes


def test_a_files_pages_do_not_stay_resident(tmp_path):
    def resident_kib():
        with open("/proc/self/smaps") as file:
            mapping = file.read().partition(str(tensors.path))[2]
        return int(mapping.partition("Rss:")[2].split()[0])

    config = LLAMA | {"intermediate_size": 4096, "num_hidden_layers": 6}
    tensors = tw.llm.load_safetensors(save_checkpoint(tmp_path, config, seeded_tensors(config)))
    tw.llm.Model(config, tensors, device="cpu")
    assert resident_kib() < tensors.path.stat().st_size / 1024 / 2


def test_other_forms_of_the_same_weights():
    tensors = seeded_tensors(LLAMA)
    expected = tw.llm.Model(LLAMA, tensors).logits(IDS)
    table = tensors["model.embed_tokens.weight"]
    for form in (
        {name.removeprefix("model."): tensor for name, tensor in tensors.items()},
        tensors | {"lm_head.weight": table},
        tensors | {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(8)},
        {name: np.asfortranarray(tensor, np.float64) for name, tensor in tensors.items()},
        {name: tw.from_numpy(tensor) for name, tensor in tensors.items()},
    ):
        assert_same_bits(tw.llm.Model(LLAMA, form, dtype="float32").logits(IDS), expected)


@pytest.fixture
def _nothing_is_copied(monkeypatch):
    monkeypatch.setattr(_loader.Loader, "__init__", lambda *_: pytest.fail("the load began"))


@pytest.mark.usefixtures("_nothing_is_copied")
@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("model.norm.weight", None, "has no norm.weight; it has "),
        ("model.layers.1.mlp.experts.2.up_proj.weight", None, "has no layers.1.mlp.experts.2.up"),
        ("model.norm.bias", np.ones(160), "has model.norm.bias, which would be left unused"),
        ("model.layers.1.self_attn.q_proj.bias", np.ones(128), "q_proj.bias, which would be left"),
        ("model.layers.1.mlp.experts.3.up_proj.weight", np.ones((64, 160)), "experts.3.up_proj"),
        ("norm.weight", np.ones(160), "has norm.weight, which would be left unused"),
        ("score.weight", np.ones((2, 160)), "has score.weight, which would be left unused"),
        ("model.layers.1.self_attn.o_proj.lora", np.ones(3), "has model.layers.1.self_attn.o_pro"),
        (
            "model.layers.1.self_attn.k_norm.weight",
            np.ones(9),
            r"\(9,\); expected \(32,\).*head_dim",
        ),
    ],
)
@pytest.mark.parametrize("write", [None, modelopt_nvfp4])
def test_a_tensor_that_does_not_fit_is_named_before_the_load(name, tensor, message, write):
    tensors = apart(seeded_tensors(MOE))
    tensors = published(tensors, write)[0] if write else tensors
    if tensor is None:
        tensors = {other: tensors[other] for other in tensors if not other.startswith(name)}
    with pytest.raises(ValueError, match=message):
        tw.llm.Model(MOE, tensors if tensor is None else tensors | {name: tensor})


@pytest.mark.usefixtures("_nothing_is_copied")
def test_a_model_that_is_too_large_is_refused_before_the_load(device):
    config = LLAMA | {"hidden_size": 2**16, "intermediate_size": 2**22, "num_hidden_layers": 20}
    config |= {"num_attention_heads": 512, "num_key_value_heads": 256}
    shapes = listing_of(config).shapes
    tensors = {name: np.broadcast_to(np.float16(0), shapes[name]) for name in shapes}
    with pytest.raises(MemoryError, match=r"too large for .* need 33.\d TB .* quantize='nvfp4'"):
        tw.llm.Model(config, tensors, dtype="float16", device=device)
    try:
        with (
            tw.scheduler.create_context("tight", 100_000, device=device),
            pytest.raises(MemoryError, match="too large for .*'tight'"),
        ):
            tw.llm.Model(LLAMA, seeded_tensors(LLAMA))
    finally:
        tw.scheduler.destroy_context("tight")


@pytest.mark.usefixtures("_nothing_is_copied")
def test_a_bad_argument_is_named():
    def refuse(error, message, config=LLAMA, tensors=None, **options):
        with pytest.raises(error, match=message):
            tw.llm.Model(config, tensors or seeded_tensors(LLAMA), **options)

    refuse(TypeError, "config is a str", "llama")
    refuse(TypeError, "tensors is a list", tensors=[1])
    refuse(ValueError, "model_type is missing", {})
    refuse(ValueError, "quantize is 'int3'; expected one of nvfp4", quantize="int3")
    refuse(ValueError, "cache_tokens is 0; expected 1 to", cache_tokens=0)
    refuse(TypeError, "cache_tokens is 100000.0; expected an integer", cache_tokens=1e5)
    refuse(ValueError, "quantize_activations needs FP8", quantize_activations=True)
    refuse(
        ValueError,
        "bitsandbytes",
        LLAMA | {"quantization_config": {"quant_method": "bitsandbytes"}},
    )
    stored = published(seeded_tensors(LLAMA), modelopt_nvfp4)[0]
    refuse(ValueError, "is quantized already", tensors=stored, quantize="fp8")


def test_a_head_too_large_for_a_gpu_is_refused_before_any_tensor_is_sought(monkeypatch):
    config = LLAMA | {"head_dim": 258}
    assert tw.llm.Model(config, seeded_tensors(config), device="cpu").logits([1]).shape[0] == 1
    monkeypatch.setattr(tw._core, "device_name", lambda op, device: "cuda:0")
    with pytest.raises(ValueError, match=r"258 values \(head_dim\); expected 256 at most on a GPU"):
        tw.llm.Model(config, {})
    with pytest.raises(ValueError, match=r"264 values \(n_embd / n_head\); expected 256"):
        tw.llm.GPT2Model(tw.llm.GPT2Config(n_embd=264, n_head=1), {})


def test_quantize_excludes_all_of_a_layers_experts_or_none(tmp_path, capsys):
    source = save_checkpoint(tmp_path / "in", MOE, apart(seeded_tensors(MOE)))
    command = ["quantize", str(source), str(tmp_path / "out"), "--exclude"]
    assert cli.main([*command, "experts.1"]) == 2
    *_, advised, _ = capsys.readouterr().err.split("'")
    assert ".mlp.experts.*." in advised
    assert cli.main([*command, advised]) == 0
    found, dense = (
        to_float64(tw.llm.Model.from_pretrained(tmp_path / name).logits(IDS))
        for name in ("out", "in")
    )
    assert 0 < np.linalg.norm(found - dense) < 0.7 * np.linalg.norm(dense)


def test_a_terminal_is_shown_the_progress(capsys, monkeypatch):
    tw.llm.Model(LLAMA, seeded_tensors(LLAMA))
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    tw.llm.Model(LLAMA, seeded_tensors(LLAMA))
    out, err = capsys.readouterr()
    assert (out, "Loading" in err) == ("", True)


@pytest.mark.parametrize(
    "case",
    [models.Decode("small", new_tokens=8), models.Prompt("small", 50)],
    ids=["decode", "prompt"],
)
def test_a_benchmark_checks_and_times_a_seeded_model(device, case, monkeypatch):
    config = GPT_OSS | {"quantization_config": {"quant_method": "mxfp4"}}
    monkeypatch.setitem(model_shapes.SHAPES, "small", config)
    result = measure(case, TilewrightLibrary(device), rounds=1)
    assert (result.failure, result.ours_us > 0) == (None, True)


def test_the_bytes_that_a_token_reads():
    """Llama-3.2-1B has 1,235,814,400 parameters, and its head is its embedding."""
    assert (
        model_shapes.bytes_per_token(model_shapes.SHAPES["llama-1b"], "bfloat16") == 2 * 1235814400
    )
