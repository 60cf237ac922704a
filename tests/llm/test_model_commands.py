"""`tilewright generate` and `tilewright quantize`."""

import json
import os
import re

import ml_dtypes
import numpy as np
import pytest
from gpt2_support import BYTE_TOKENS, random_ids, save_model, small
from safetensors.numpy import save_file

import tilewright as tw
from support import to_float64
from tilewright import cli
from tilewright._catalogue.gpt2_reference import reference_logits, seeded_weights
from tilewright.llm import _quantize

pytest.importorskip("tokenizers")

CONFIG = small(vocab_size=260, n_inner=40, eos_token_id=256)  # 40 inputs make no whole blocks
QUANTIZED = [f"h.{i}.{name}" for i in (0, 1) for name in ("attn.c_attn", "attn.c_proj", "mlp.c_fc")]


@pytest.fixture
def tensors():
    return seeded_weights(CONFIG, "float32")


@pytest.fixture
def folder(tmp_path, tensors):
    """A model whose tokens are the bytes and the end of text, with three unused ids."""
    folder = tmp_path / "model"
    folder.mkdir()
    tokens = [*BYTE_TOKENS, "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return save_model(folder, CONFIG, tensors)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = cli.main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def decoded(file, layer):
    """A ModelOpt layer in float64, as [out, in]."""
    packed = file[f"{layer}.weight"]
    codes = np.stack([packed & 15, packed >> 4], axis=-1).reshape(len(packed), -1)
    scales = to_float64(file[f"{layer}.weight_scale"]).repeat(16, axis=1)
    values = to_float64(codes.view(ml_dtypes.float4_e2m1fn))
    return values * scales * float(file[f"{layer}.weight_scale_2"])


def assert_near(quantized, original):
    assert np.linalg.norm(quantized - to_float64(original)) < 0.12 * np.linalg.norm(quantized)


class TestGenerate:
    @pytest.mark.parametrize(
        ("flags", "options"),
        [
            ([], {}),
            (["--temperature", 2, "--seed", 5], {"temperature": 2, "seed": 5}),
            (["--top-k", 9, "--seed", 1], {"temperature": 1, "top_k": 9, "seed": 1}),
            (["--top-p", 0.9, "--seed", 1], {"temperature": 1, "top_p": 0.9, "seed": 1}),
        ],
    )
    def test_it_prints_what_the_model_generates(self, run, folder, device, flags, options):
        status, out, err = run(
            "generate", "--model", folder, "-n", 30, "--device", device, *flags, "Héllo"
        )
        tokenizer = tw.llm.Tokenizer(folder)
        model = tw.llm.Model.from_pretrained(folder, device=device)
        ids = model.generate(tokenizer.encode("Héllo"), 30, **options)
        assert (status, out) == (0, tokenizer.decode(i for i in ids if i < 256) + "\n")
        assert re.match(rf"{len(ids) - 6} new tokens, .* tokens/s on ", err)

    def test_by_default_it_fills_no_more_than_the_room_left(self, run, folder):
        status, _, err = run("generate", "--model", folder, "a" * (CONFIG.n_positions - 1))
        assert (status, err.startswith("1 new token ")) == (0, True)

    def test_one_token_has_no_rate(self, run, folder):
        assert run("generate", "--model", folder, "-n", 1, "a")[2].startswith("1 new token in ")

    @pytest.mark.parametrize(
        ("arguments", "words"),
        [
            ([""], "prompt is empty"),
            (["a" * 200], "96"),
            (["--temperature", -1, "a"], "temperature"),
            (["--top-p", 7, "a"], "top_p"),
            (["--model", "./absent", "a"], "absent does not exist"),
        ],
    )
    def test_a_mistake_gets_one_line(self, run, folder, arguments, words):
        status, out, err = run("generate", "--model", folder, *arguments)
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert words in err


class TestQuantize:
    def test_the_result_has_modelopts_form_and_runs(self, run, folder, tensors, device, rng):
        out, before = folder.with_name("out"), snapshot(folder)
        status, text, _ = run("quantize", folder, out)
        assert (status, "6 layers in NVFP4, 4 left dense" in text) == (0, True)
        assert snapshot(folder) == before
        assert sorted(os.listdir(out)) == sorted(os.listdir(folder))
        assert {path.stat().st_mode for path in out.iterdir()} == {
            (folder / "config.json").stat().st_mode
        }
        config = json.loads((out / "config.json").read_text())
        assert config["quantization_config"]["quant_algo"] == "W4A16_NVFP4"

        file, rounded = tw.llm.load_safetensors(out), dict(tensors)
        assert len(file) == len(tensors) + 2 * len(QUANTIZED)
        for name, original in tensors.items():
            if (layer := name.removesuffix(".weight")) not in QUANTIZED:
                np.testing.assert_array_equal(file[name], original, strict=True)
                continue
            assert file[f"{layer}.weight_scale"].dtype == ml_dtypes.float8_e4m3fn
            assert file[f"{layer}.weight_scale_2"].shape == ()
            rounded[name] = decoded(file, layer).T
            assert_near(rounded[name], original)

        ids = random_ids(rng, CONFIG, 20)
        logits = tw.llm.GPT2Model.from_pretrained(out, device=device).logits(ids)
        error = 1e-4 if device == "cpu" else 0.04
        np.testing.assert_allclose(
            to_float64(logits), reference_logits(CONFIG, rounded, ids), rtol=0, atol=error
        )
        assert run("generate", "--model", out, "--device", device, "a")[0] == 0

    @pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
    def test_another_architecture_in_shards(self, run, tmp_path, rng, dtype):
        shards = {
            "a.safetensors": ["model.embed_tokens", "model.layers.0.mlp.gate_proj"],
            "b.safetensors": ["model.layers.0.mlp.gate", "model.layers.0.c_proj", "lm_head"],
        }
        weight = rng.standard_normal((16, 32)).astype(dtype)
        shard_of = {f"{layer}.weight": shard for shard in shards for layer in shards[shard]}
        for shard, layers in shards.items():
            save_file({f"{layer}.weight": weight for layer in layers}, tmp_path / shard)
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
        (tmp_path / "config.json").write_text('{"model_type": "llama"}')

        for name, files in [("out", 2), ("out.safetensors", 1)]:
            assert run("quantize", tmp_path, tmp_path / name)[0] == 0
            file = tw.llm.load_safetensors(tmp_path / name)
            assert len({file.tensor_info(tensor).path for tensor in file}) == files
            assert len(file) == 5 + 2 * 2
            for layer in ("model.layers.0.mlp.gate_proj", "model.layers.0.c_proj"):
                assert_near(decoded(file, layer), weight)

    def test_tables_heads_and_gates_stay_dense(self, tmp_path):
        dense = ["classifier", "h.0.shared_expert_gate", "output", "pos_emb", "transformer.w"]
        linear = ["h.0.attention.output", "h.0.w", "h.0.w_gate"]
        tensors = {
            f"{layer}.weight": np.ones((7 if layer.endswith(".w") else 3, 16), np.float32)
            for layer in dense + linear
        }
        save_file(tensors, tmp_path / "model.safetensors")
        (tmp_path / "config.json").write_text('{"vocab_size": 7}')
        conversion = _quantize.Conversion(tmp_path, tmp_path / "out")
        assert (conversion.dense_layers, sorted(conversion.layers)) == (dense, linear)

    def test_a_layer_of_zeros_loads(self, run, folder, tensors):
        tensors["h.0.attn.c_proj.weight"] = np.zeros((64, 64), np.float32)
        out = folder.with_name("out")
        out.mkdir()
        assert run("quantize", save_model(folder, CONFIG, tensors), out)[0] == 0
        assert np.isfinite(tw.llm.GPT2Model.from_pretrained(out).logits([1]).to_numpy()).all()

    @pytest.mark.parametrize(
        ("source", "target", "words"),
        [
            ("model", "model", "exists already"),
            ("model", "model/config.json", "exists already"),
            ("model", "model/model.safetensors", "exists already"),
            ("model", "dangling", "exists already"),
            ("model", "absent/out", "does not exist"),
            ("absent", "out", "does not exist"),
            ("done", "out", "quantized already"),
            ("vectors.safetensors", "out", "no linear weight"),
            ("nan.safetensors", "out", "z.weight holds NaN"),
        ],
    )
    def test_a_mistake_changes_nothing(self, run, folder, source, target, words):
        root = folder.parent
        run("quantize", folder, root / "done")
        (root / "dangling").symlink_to("nowhere")
        save_file({"a.weight": np.ones(16, np.float32)}, root / "vectors.safetensors")
        ones = np.ones((2, 16), np.float32)
        save_file({"a.weight": ones, "z.weight": ones * np.nan}, root / "nan.safetensors")
        before = snapshot(root)
        status, out, err = run("quantize", root / source, root / target)
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert words in err
        assert snapshot(root) == before

    def test_an_interruption_leaves_nothing(self, run, folder, monkeypatch):
        def interrupt(*arguments):
            raise KeyboardInterrupt

        monkeypatch.setattr(_quantize.Encoding, "parts", interrupt)
        assert run("quantize", folder, folder.with_name("out"))[0] == 130
        assert os.listdir(folder.parent) == ["model"]

    def test_a_file_that_appears_meanwhile_is_kept(self, folder):
        target = folder.with_name("out.safetensors")
        with pytest.raises(FileExistsError):
            _quantize.Conversion(folder, target).write(lambda name: target.write_text("mine"))
        assert target.read_text() == "mine"
