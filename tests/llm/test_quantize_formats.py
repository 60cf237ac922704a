"""`tilewright quantize` in each format and dialect, read by us and by transformers."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import save_file

import tilewright as tw
from support import randn
from tilewright import cli

LAYERS = [f"model.layers.{i}.mlp.{name}_proj" for i in (1, 10) for name in ("up", "down")]
ERRORS = {"nvfp4": 0.09, "mxfp4": 0.12, "fp8": 0.03, "int4": 0.11}


@pytest.fixture
def source(tmp_path, rng):
    (folder := tmp_path / "in").mkdir()
    weights = {f"{layer}.weight": randn(rng, (20, 2880), "bfloat16") for layer in LAYERS}
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text('{"model_type": "llama"}')
    return folder


def convert(source, *options, target="out"):
    out = source.with_name(target)
    assert cli.main(["quantize", str(source), str(out), *options]) == 0
    path = out / "config.json"
    config = json.loads(path.read_text())["quantization_config"] if out.is_dir() else None
    return tw.llm.load_safetensors(out), config


@pytest.mark.parametrize("target", ["out", "out.safetensors"])
@pytest.mark.parametrize(
    ("format", "options", "method"),
    [
        ("nvfp4", [], "modelopt"),
        ("nvfp4", ["--dialect", "compressed-tensors"], "compressed-tensors"),
        ("mxfp4", [], "compressed-tensors"),
        ("fp8", [], "compressed-tensors"),
        ("fp8", ["--dialect", "modelopt"], "modelopt"),
        ("int4", [], "compressed-tensors"),
    ],
)
def test_we_read_what_we_write(source, format, options, method, target):
    file, config = convert(source, "--format", format, *options, target=target)
    assert config is None or config["quant_method"] == method
    q = tw.QuantizedTensor.from_checkpoint(file, LAYERS[0], device="cpu", config=config)
    original = tw.llm.load_safetensors(source)[f"{LAYERS[0]}.weight"].astype(np.float64)
    assert q.format == format
    assert 2880 % q.block[1] == 0
    assert np.linalg.norm(q.dequantize() - original) < ERRORS[format] * np.linalg.norm(original)


@pytest.mark.parametrize(
    ("patterns", "dense"),
    [
        (["down_proj"], [1, 3]),
        (["layers.1"], [0, 1]),
        (["*.10.*up*", LAYERS[0] + ".weight"], [0, 2]),
        ([r"re:.*\.1\..*down"], [1]),
    ],
)
def test_excluded_layers_stay_dense_and_are_listed(source, patterns, dense):
    file, config = convert(source, "--format=fp8", *(f"--exclude={p}" for p in patterns))
    kept = [layer for layer in LAYERS if f"{layer}.weight_scale" not in file]
    assert kept == [LAYERS[index] for index in dense]
    patterns = [each[3:] for each in config["ignore"] if each.startswith("re:")]
    assert {each for each in config["ignore"] if each[:3] != "re:"} == {*kept, "lm_head"}
    assert [layer for layer in LAYERS if any(re.match(p, layer) for p in patterns)] == kept


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--exclude", "donw_proj"], "'donw_proj' matches no layer"),
        (["--exclude", "re:("], "no regular expression"),
        (["--exclude", "*"], "not excluded"),
        (["--format", "int4", "--dialect", "modelopt"], "expected compressed-tensors for int4"),
    ],
)
def test_what_cannot_be_meant_is_refused(source, options, words, capsys):
    assert cli.main(["quantize", str(source), str(out := source.with_name("out")), *options]) == 2
    assert words in capsys.readouterr().err
    assert not out.exists()


@pytest.mark.parametrize("family", ["Llama", "Qwen3Moe"])
@pytest.mark.parametrize("format", ERRORS)
def test_transformers_loads_the_weights_that_we_do(format, family, tmp_path, capsys):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    pytest.importorskip("compressed_tensors")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 1, "vocab_size": 50}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.2}
    sizes |= {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    settings = getattr(transformers, f"{family}Config")(**sizes, tie_word_embeddings=True)
    models = transformers.AutoModelForCausalLM
    models.from_config(settings, dtype=torch.bfloat16).save_pretrained(tmp_path / "in")
    options = "--format", format, "--dialect", "compressed-tensors", "--exclude", "o_proj"
    file, config = convert(tmp_path / "in", *options)
    is_misread = (format, family) == ("nvfp4", "Qwen3Moe")
    assert ("drops their global scales" in capsys.readouterr().out) == is_misread
    if is_misread:
        return

    rounded = dict(tw.llm.load_safetensors(tmp_path / "in"))
    for layer in (n.removesuffix(".weight_scale") for n in file if n.endswith(".weight_scale")):
        q = tw.QuantizedTensor.from_checkpoint(file, layer, device="cpu", config=config)
        rounded[f"{layer}.weight"] = q.dequantize("bfloat16")
    (tmp_path / "rounded").mkdir()
    save_file(rounded, tmp_path / "rounded" / "model.safetensors")
    settings.save_pretrained(tmp_path / "rounded")

    with torch.no_grad():
        found, expected = (
            models.from_pretrained(tmp_path / name)(torch.arange(20)[None]).logits.double()
            for name in ("out", "rounded")
        )
    assert (found - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_it_says_which_dtype_transformers_needs(format, dtype, tmp_path, capsys):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    pytest.importorskip("compressed_tensors")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 50}
    settings = transformers.LlamaConfig(**sizes, num_attention_heads=2)
    models = transformers.AutoModelForCausalLM
    models.from_config(settings, dtype=getattr(torch, dtype)).save_pretrained(tmp_path / "in")
    convert(tmp_path / "in", "--format", format, "--dialect", "compressed-tensors")
    assert ('needs dtype="bfloat16"' in capsys.readouterr().out) == (dtype != "bfloat16")
    model = models.from_pretrained(tmp_path / "out", dtype="bfloat16")
    assert model(torch.arange(5)[None]).logits.isfinite().all()


@pytest.mark.parametrize(
    ("family", "head", "part"),
    [
        ("gpt_neox", "CausalLM", ""),  # its head is embed_out in the file
        ("phimoe", "CausalLM", ""),  # its router is gate
        ("bert", "MaskedLM", ""),  # its tied head is in no file
        ("llama", "CausalLM", "model"),  # its names lack their prefix
    ],
)
def test_dense_layers_stay_so_under_the_names_of_transformers(family, head, part, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    pytest.importorskip("compressed_tensors")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 50}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_local_experts": 2}
    tied = {"tie_word_embeddings": True} if part else {}
    models = getattr(transformers, f"AutoModelFor{head}")
    dense = models.from_config(transformers.AutoConfig.for_model(family, **sizes, **tied)).eval()
    dense.get_submodule(part).save_pretrained(tmp_path / "in")
    convert(tmp_path / "in", "--format", "fp8", "--exclude", r"re:.*layers?\.0\.")
    model, report = models.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values()), report
    found, expected = (each(torch.arange(20)[None]).logits.detach() for each in (model, dense))
    assert (found - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize("format", ["fp8", "int4"])
def test_it_warns_of_dense_experts_among_packed_ones(source, format, rng, capsys):
    names = [f"model.layers.0.mlp.experts.0.{name}.weight" for name in ("w1", "w2")]
    save_file(
        {name: randn(rng, (32, 32), "bfloat16") for name in names}, source / "model.safetensors"
    )
    convert(source, "--format", format, "--exclude", "w2")
    assert ("cannot load the dense experts" in capsys.readouterr().out) == (format == "int4")
