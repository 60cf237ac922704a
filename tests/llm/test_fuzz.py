"""Files that are spoilt in one place give the right result, or an error that names the cause."""

import contextlib
import io
import json
import runpy
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from family_support import save_checkpoint
from fuzz_support import (
    ABSENT,
    Spoilt,
    assert_right_or_refused,
    replaced,
    spoilt_bytes,
    spoilt_values,
)
from safetensors.numpy import save, save_file
from tokenizer_support import FLAGS, write_json, write_pieces, write_small

import tilewright as tw
from test_dialects import AWQ, E4M3, GPTQ, LAYER, QWEN, W4, compressed_tensors, gptq_layer, words
from tilewright._catalogue.decoders import (
    FAMILIES,
    on_the_host,
    reference_logits,
    seeded_tensors,
    small_config,
)
from tilewright.llm._quantize import Conversion

IDS = [3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41]  # more than a window
TINY = {"vocab_size": 48, "hidden_size": 32, "intermediate_size": 32}
# Settings that some family reads, and that its small config leaves out.
OTHER_SETTINGS = [
    *("head_dim", "rms_norm_eps", "hidden_act", "attention_bias", "mlp_bias", "layer_types"),
    *("sliding_window", "rope_theta", "rope_scaling", "rope_parameters", "partial_rotary_factor"),
    *("original_max_position_embeddings", "is_causal", "tie_word_embeddings", "torch_dtype"),
    *("num_experts_per_tok", "norm_topk_prob", "decoder_sparse_step", "final_logit_softcapping"),
    *("n_inner", "layer_norm_epsilon", "scale_attn_weights", "activation_function"),
    *("quantization_config", "text_config", "eos_token_id"),
]


def writing(path, read):
    def write_and_read(case):
        path.write_bytes(case.bytes)
        return read()

    return write_and_read


def tiny_model(family):
    if family == "gpt2":
        config = {"model_type": "gpt2", "vocab_size": 48, "n_positions": 16}
        config |= {"n_embd": 32, "n_layer": 1, "n_head": 2}
        return config, {name[6:]: each for name, each in seeded_tensors(config).items()}
    config = small_config(family, **TINY)
    if family == "gpt_oss":  # in the newer spelling, with all that YaRN reads
        config["rope_parameters"] = config.pop("rope_scaling") | {"rope_theta": 900.0}
        config["rope_parameters"] |= {"beta_fast": 16, "beta_slow": 2, "attention_factor": 1.1}
        config["rope_parameters"] |= {"mscale": 1.0, "mscale_all_dim": 0.5}
        config["layer_types"] = ["full_attention", "sliding_attention"]
    return config, seeded_tensors(config)


@pytest.mark.parametrize("family", [*FAMILIES, "gpt2"])
def test_config(family):
    clean, tensors = tiny_model(family)

    def logits(config):
        model = tw.llm.Model(config, tensors, device="cpu")
        ids = IDS[: model.context_length]
        if len(ids) > 1:
            model.generate(ids[:-1], 1)
        return model.logits(ids).to_numpy()

    def is_right(case, result):
        """A number or a flag may mean something new. Anything else can only mean nothing."""
        if isinstance(case.value, int | float):
            expected = reference_logits(on_the_host(case.content, tensors), IDS[: len(result)])
            return np.allclose(result, expected, rtol=0, atol=1e-3)
        is_null = case.value is None  # which turns off a window that absence would not
        return is_null or np.array_equal(result, logits(replaced(clean, case.path, ABSENT)))

    cases = spoilt_values(clean, 80, OTHER_SETTINGS)
    assert_right_or_refused(
        cases, lambda case: logits(case.content), is_right, "config", "checkpoint has no"
    )


@pytest.fixture
def folder(tmp_path):
    return save_checkpoint(tmp_path / "model", *tiny_model("llama"))


def test_generation_config(folder):
    clean = {"eos_token_id": [1, 2], "do_sample": True, "temperature": 0.6, "top_k": 20}
    clean |= {"top_p": 0.9, "min_p": 0.05, "repetition_penalty": 1.1, "num_beams": 1}

    def generate():
        model = tw.llm.Model.from_pretrained(folder, device="cpu")
        return model.generate(IDS, 2, seed=0, stop_at_eos=False, **model.sampling_defaults)

    cases = chain(
        spoilt_values(clean, 100, ["typical_p", "suppress_tokens", "text_config"]),
        spoilt_bytes(json.dumps(clean).encode(), 10),
    )
    assert_right_or_refused(
        cases,
        writing(folder / "generation_config.json", generate),
        lambda case, ids: len(ids) == len(IDS) + 2 and set(ids) <= set(range(48)),
        "generation_config.json",
    )


def test_the_config_of_a_model_that_is_being_quantized(folder):
    def layers():
        return set(Conversion(folder, folder.with_name("quantized")).layers)

    expected = layers()
    assert_right_or_refused(
        spoilt_values(tiny_model("llama")[0], 60, ["quantization_config"]),
        writing(folder / "config.json", layers),
        lambda case, found: found == expected,
        "config.json",
    )


TENSORS = {"a.weight": np.arange(6, dtype="float32").reshape(2, 3), "b": np.zeros((0, 4), "int8")}
TENSORS["c"] = np.array(7, "int64")


def bytes_in(path):
    return {name: array.tobytes() for name, array in tw.llm.load_safetensors(path).items()}


def test_safetensors_header(tmp_path):
    whole, path = save(TENSORS, {"format": "pt"}), tmp_path / "a.safetensors"
    start = 8 + int.from_bytes(whole[:8], "little")

    def framed(case):
        return case._replace(
            content=len(case.bytes).to_bytes(8, "little") + case.bytes + whole[start:]
        )

    cases = chain(
        map(framed, spoilt_values(json.loads(whole[8:start]), 400)), spoilt_bytes(whole, 100, start)
    )
    stored = {array.tobytes() for array in TENSORS.values()} - {b""}
    assert_right_or_refused(
        cases,
        writing(path, lambda: bytes_in(path)),
        lambda case, found: set(found.values()) - {b""} == stored,
        path.name,
    )


def test_index_of_shards(tmp_path):
    for name, array in TENSORS.items():
        save_file({name: array}, tmp_path / f"{name}.safetensors")
    shards = {name: f"{name}.safetensors" for name in TENSORS}
    clean, path = {"metadata": {"total_size": 32}, "weight_map": shards}, tmp_path / "a.index.json"
    odd_shards = ("\0", "\ud800", "../c", "/c", "b", "c.safetensors/c")
    cases = chain(
        spoilt_values(clean, 150),
        spoilt_bytes(json.dumps(clean).encode(), 40),
        (
            Spoilt(replaced(clean, ("weight_map", "c"), f"{name}.safetensors"), (), name)
            for name in odd_shards
        ),
    )
    assert_right_or_refused(
        cases,
        writing(path, lambda: bytes_in(path)),
        lambda case, found: all(found[name] == TENSORS[name].tobytes() for name in found),
        path.name,
    )


def quantized_layer(dialect):
    """Its parts, and its quantization_config."""
    rng = np.random.default_rng(0)
    int4, gptq = gptq_layer(rng, k=256)

    def floats(*shape, dtype="float32"):
        return rng.uniform(0.5, 2, shape).astype(dtype)

    codes = rng.integers(256, size=(24, 128), dtype="uint8")
    nvfp4 = {"weight_scale": floats(24, 16, dtype=E4M3)}
    fp8 = {"weight": floats(24, 256, dtype=E4M3)}
    in_floats = {"type": "float", "symmetric": True, "dynamic": False}
    return {
        "gptq": (gptq, GPTQ | {"checkpoint_format": "gptq"}),
        "awq": (gptq | {"qweight": words(int4.codes.T)}, AWQ),
        "fp8": (fp8 | {"weight_scale_inv": floats(1, 2)}, QWEN),
        "modelopt": (
            nvfp4 | {"weight": codes, "weight_scale_2": floats(), "input_scale": floats()},
            {"quantization": {"quant_algo": "NVFP4", "group_size": 16}},
        ),
        "modelopt-mixed": (
            fp8 | {"weight_scale": floats(), "input_scale": floats()},
            {"quant_algo": "MIXED_PRECISION", "quantized_layers": {LAYER: {"quant_algo": "FP8"}}},
        ),
        "int4-packed": (
            {"weight_packed": words(int4.codes), "weight_scale": int4.scales}
            | {"weight_shape": np.int64([24, 256]), "weight_zero_point": np.zeros((3, 2), "int32")},
            compressed_tensors("pack-quantized", **W4 | {"symmetric": False, "actorder": None})
            | {"sparsity_config": {}, "transform_config": {}},
        ),
        "nvfp4-packed": (
            nvfp4
            | {"weight_packed": codes, "weight_global_scale": floats(1)}
            | {"weight_shape": np.int64([24, 256])},
            compressed_tensors("nvfp4-pack-quantized", num_bits=4, group_size=16, **in_floats),
        ),
        "mxfp4-packed": (
            {"weight_packed": codes, "weight_scale": np.full((24, 8), 125, "uint8")},
            compressed_tensors("mxfp4-pack-quantized", num_bits=4, group_size=32, **in_floats),
        ),
        "fp8-blocks": (
            fp8 | {"weight_scale": floats(1, 2), "weight_shape": np.int64([24, 256])},
            compressed_tensors(
                "float-quantized", strategy="block", block_structure=[128, 128], **in_floats
            ),
        ),
    }[dialect]


DIALECTS = ["gptq", "awq", "fp8", "modelopt", "modelopt-mixed", "int4-packed", "nvfp4-packed"]
DIALECTS += ["mxfp4-packed", "fp8-blocks"]


def values_of(parts, config):
    tensors = {f"{LAYER}.{name}": part for name, part in parts.items()}
    q = tw.QuantizedTensor.from_checkpoint(tensors, LAYER, config=config, device="cpu")
    return np.asarray(q.dequantize("float32"))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_quantization_config(dialect):
    parts, clean = quantized_layer(dialect)
    expected = values_of(parts, clean)
    assert_right_or_refused(
        spoilt_values(clean, 150),
        lambda case: values_of(parts, case.content),
        lambda case, values: np.array_equal(values, expected),
        *("config", LAYER),
    )


@pytest.mark.parametrize("dialect", DIALECTS)
def test_parts_of_a_quantized_layer(dialect):
    clean, config = quantized_layer(dialect)
    expected = values_of(clean, config)
    changes = {
        "absent": lambda part: ABSENT,
        "one value": lambda part: part.reshape(-1)[0, ...],
        "flat": lambda part: part.reshape(-1),
        "empty": lambda part: np.atleast_1d(part)[..., :0],
        "no rows": lambda part: np.atleast_1d(part)[:0],
        "one less": lambda part: np.atleast_1d(part)[..., :-1].copy(),
        "transposed": lambda part: part.T.copy(),
        "two of it": lambda part: np.stack([part, part]),
        "bool": lambda part: part.astype(bool),
        "complex": lambda part: part.astype("float32").astype("complex64"),
        "float64": lambda part: part.astype("float64"),
        "NaN in float64": lambda part: np.full(part.shape, np.nan),
    }
    cases = (
        Spoilt(replaced(clean, (name,), change(np.asarray(part))), (name,), label)
        for name, part in clean.items()
        for label, change in changes.items()
    )

    def is_right(case, values):
        is_scale = "scale" in case.path[0] and case.value in ("NaN in float64", "bool")
        is_fp8 = case.path == ("weight",) and clean["weight"].dtype == E4M3  # fits any shape
        return (
            is_scale
            or (is_fp8 and values.shape != expected.shape)
            or np.array_equal(values, expected)
        )

    assert_right_or_refused(cases, lambda case: values_of(case.content, config), is_right, LAYER)


def test_marks_in_a_header(tmp_path):
    parts, _ = quantized_layer("modelopt")
    tensors = {f"{LAYER}.{name}": np.asarray(part) for name, part in parts.items()}
    marks = {"format": "nvfp4", "orig_shape": [24, 256], "group_size": 16}
    clean, path = {"format_version": "1.0", "layers": {LAYER: marks}}, tmp_path / "a.safetensors"

    def read(case):
        save_file(tensors, path, {"_quantization_metadata": case.bytes.decode()})
        file = tw.llm.load_safetensors(path)
        q = tw.QuantizedTensor.from_checkpoint(file, LAYER, device="cpu", layout="linear")
        return np.asarray(q.dequantize("float32"))

    expected = values_of(parts, None)
    assert_right_or_refused(
        spoilt_values(clean, 80),
        read,
        lambda case, values: np.array_equal(values, expected),
        "_quantization_metadata",
    )


TOKEN = {"content": "<new>", "special": True, **FLAGS}
TEMPLATE = "{{ bos_token }}{% for each in messages %}{{ each.content }}{% endfor %}"
SIDE_FILES = {
    "tokenizer_config": {
        "added_tokens_decoder": {"261": TOKEN},
        **{"bos_token": "<|endoftext|>", "eos_token": TOKEN, "add_bos_token": False},
        **{"additional_special_tokens": ["<new>"], "extra_special_tokens": {"a_token": "<new>"}},
        **{"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": False, "legacy": True},
        "chat_template": [{"name": "default", "template": TEMPLATE}],
    },
    "special_tokens_map": {"pad_token": TOKEN, "additional_special_tokens": ["<new>"]},
    "added_tokens": {"<new>": 261},
    "config": {"model_type": "gpt2", "tokenizer_class": "GPT2Tokenizer", "pad_token_id": 3},
}
TEXT = "Ah, hi ##"


def text_again(folder, chats=False):
    pytest.importorskip("tokenizers")
    tokenizer = tw.llm.Tokenizer(folder)
    ids = tokenizer.encode(TEXT, add_special_tokens=False)
    marks = tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id
    assert {*map(type, marks)} <= {int, type(None)}
    tokenizer.encode(TEXT)
    if chats:
        tokenizer.apply_chat_template([{"role": "user", "content": TEXT}])
    return tokenizer.decode(ids), "".join(tokenizer.decode_stream(ids))


@pytest.mark.parametrize("form", ["one_file", "two_files"])
@pytest.mark.parametrize("name", SIDE_FILES)
def test_files_beside_a_tokenizer(name, form, tmp_path):
    folder, path = write_small(tmp_path, form), tmp_path / f"{name}.json"
    assert_right_or_refused(
        spoilt_values(SIDE_FILES[name], 60),
        writing(path, lambda: text_again(folder, chats=name == "tokenizer_config")),
        lambda case, texts: {text.lstrip() for text in texts} == {TEXT},
        *(path.name, "chat template", "added token"),
    )


@pytest.mark.parametrize("kind", ["bytes", "pieces", "GPT2Tokenizer", "LlamaTokenizer"])
def test_tokenizer_json(kind, tmp_path):
    is_pieces = kind in ("pieces", "LlamaTokenizer")
    folder = write_pieces(tmp_path) if is_pieces else write_small(tmp_path, "one_file")
    if kind.endswith("Tokenizer"):
        write_json(folder, tokenizer_config={"tokenizer_class": kind})
    path = folder / "tokenizer.json"
    clean = path.read_bytes()
    assert_right_or_refused(
        chain(spoilt_values(json.loads(clean), 150), spoilt_bytes(clean, 10)),
        writing(path, lambda: text_again(folder)),
        lambda case, texts: isinstance(texts[0], str),  # it may be another tokenizer by now
        path.name,
    )


@pytest.mark.parametrize("name", ["vocab.json", "merges.txt"])
def test_vocabulary_and_merges(name, tmp_path):
    folder, path = write_small(tmp_path, "two_files"), tmp_path / name
    clean = path.read_bytes()
    cases = spoilt_values(json.loads(clean), 60) if name == "vocab.json" else ()
    assert_right_or_refused(
        chain(cases, spoilt_bytes(clean, 30)),
        writing(path, lambda: text_again(folder)),
        lambda case, texts: texts == (TEXT, TEXT),
        name,
    )


def test_bench_json(tmp_path, monkeypatch):
    root = Path(__file__).parents[2]
    if not (script := root / "benchmarks" / "targets.py").exists():
        pytest.skip("benchmarks/ is not here")
    main, path = runpy.run_path(script)["main"], tmp_path / "run.json"
    clean = json.loads((root / "tests" / "released" / "0.1.0" / "bench.json").read_bytes())
    clean["rows"] = [clean["rows"][0] | {"cases": clean["rows"][0]["cases"][:1], "name": "cpu"}]
    monkeypatch.setattr(sys, "argv", ["targets.py", str(path), "--baseline", str(path)])

    def status():
        errors = io.StringIO()
        try:
            with contextlib.redirect_stderr(errors), contextlib.redirect_stdout(io.StringIO()):
                return main()
        except SystemExit:
            raise ValueError(errors.getvalue()) from None

    assert_right_or_refused(
        chain(spoilt_values(clean, 200), spoilt_bytes(json.dumps(clean).encode(), 20)),
        writing(path, status),
        lambda case, code: code in (0, 1),
        path.name,
    )
