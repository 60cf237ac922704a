"""Where a generation stops, what of the model's files it refuses, and the text that it prints."""

import codecs
import json

import numpy as np
import pytest
from gpt2_support import save_model, small
from tokenizer_support import PIECES, write_json, write_pieces

import tilewright as tw
from tilewright import cli
from tilewright._catalogue.gpt2_reference import seeded_weights

CONFIG = small(vocab_size=len(PIECES), n_layer=1, tie_word_embeddings=False)
PROMPT = [5, 6]
load = tw.llm.GPT2Model.from_pretrained


def write_reciter(folder, ids, **settings):
    """A model that gives ids[n] after position n, whatever it has read."""
    tensors = {name: np.zeros_like(each) for name, each in seeded_weights(CONFIG).items()}
    tensors["ln_f.weight"] += 1
    tensors["wpe.weight"][: len(ids)] = np.eye(len(ids), CONFIG.n_embd)
    tensors["lm_head.weight"] = np.zeros_like(tensors["wte.weight"])
    tensors["lm_head.weight"][ids, range(len(ids))] = 1
    return save_model(folder, CONFIG, tensors, **settings)


@pytest.fixture
def folder(tmp_path):
    return write_reciter(tmp_path, range(10, 20), eos_token_id=14)


@pytest.mark.parametrize(
    ("settings", "last"),
    [
        (None, 14),
        ({"eos_token_id": 12}, 12),
        ({"eos_token_id": 16}, 16),
        ({"eos_token_id": [17, 13, 50256]}, 13),
        ({"eos_token_id": None}, 18),
        ({"pad_token_id": 0}, 18),
    ],
)
def test_it_stops_where_transformers_does(folder, settings, last):
    if settings:
        write_json(folder, generation_config=settings)
    model, expected = load(folder), list(range(11, last + 1))
    assert model.generate(PROMPT, 8) == PROMPT + expected
    assert list(model.stream(PROMPT, 8)) == expected
    assert len(model.generate(PROMPT, 8, stop_at_eos=False)) == 10
    assert model.config == tw.llm.GPT2Config.from_pretrained(folder / "model.safetensors")

    theirs = pytest.importorskip("transformers", minversion="5").GPT2LMHeadModel
    prompts = pytest.importorskip("torch").tensor([PROMPT])
    generated = theirs.from_pretrained(folder).generate(prompts, max_new_tokens=8)
    assert generated.tolist() == [PROMPT + expected]


def test_files_that_name_no_end_have_none(folder):
    config = json.loads((folder / "config.json").read_text())
    del config["eos_token_id"]
    assert load(write_json(folder, config=config)).config.eos_token_id is None
    theirs = pytest.importorskip("transformers", minversion="5").GPT2LMHeadModel
    assert theirs.from_pretrained(folder).generation_config.eos_token_id is None


@pytest.mark.parametrize("file", ["config", "generation_config"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("guidance_scale", 1.2),
        ("no_repeat_ngram_size", 2),
        ("num_beams", 4),
        ("min_new_tokens", 5),
        ("forced_eos_token_id", 0),
        ("suppress_tokens", [11]),
        ("stop_strings", ["."]),
    ],
)
def test_a_rule_that_we_lack_is_refused_by_name(tmp_path, file, name, value):
    write_reciter(tmp_path, range(10, 20), **({name: value} if file == "config" else {}))
    if file != "config":
        write_json(tmp_path, generation_config={name: value})
    model = load(tmp_path)
    assert model.logits(PROMPT).shape == (2, CONFIG.vocab_size)
    for call in (model.generate, model.stream):
        with pytest.raises(ValueError, match=f"/{file}.json sets {name}=.*'{name}': None"):
            call(PROMPT)
    model = load(tmp_path, generation_config={name: None, "eos_token_id": 12})
    assert model.generate(PROMPT) == [*PROMPT, 11, 12]


def test_settings_that_leave_greedy_output_alone(folder):
    idle = {"repetition_penalty": 1.0, "num_beams": 1, "min_length": 0, "suppress_tokens": []}
    sampling = {"do_sample": True, "temperature": 9, "top_k": 3, "typical_p": 0.1}
    model = load(write_json(folder, generation_config=idle | sampling))
    assert model.generate(PROMPT, 2) == [*PROMPT, 11, 12]
    with pytest.raises(ValueError, match="sets typical_p=0.1,"):
        model.generate(PROMPT, temperature=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"eos_token_id": "</s>"}', ": eos_token_id is '</s>'"), ("{", " is not valid JSON")],
)
def test_a_damaged_file_is_named(folder, text, message):
    (folder / "generation_config.json").write_text(text)
    with pytest.raises(ValueError, match=f"generation_config.json{message}"):
        load(folder)


@pytest.mark.parametrize("kind", [tw.llm.Model, tw.llm.GPT2Model])
@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"repetition_penality": 2}, ValueError, "did you mean 'repetition_penalty'"),
        ({"eos_token_ids": None}, ValueError, "did you mean 'eos_token_id'"),
        ({"seed": 1}, ValueError, "has 'seed', which is no setting; expected eos_token_id"),
        ({"max_new_tokens": 5}, ValueError, "'max_new_tokens', which each call decides"),
        ("greedy", TypeError, "generation_config is a str"),
    ],
)
def test_an_override_that_would_do_nothing_is_refused(folder, kind, overrides, error, message):
    with pytest.raises(error, match=message):
        kind.from_pretrained(folder, generation_config=overrides)


def test_the_overrides_may_be_a_whole_file_or_all_that_transformers_has(folder):
    own = {"eos_token_id": 14, "max_length": 50, "chat_format": "chatml"}
    write_json(folder, generation_config=own)
    expected = [*PROMPT, 11, 12]
    assert load(folder, generation_config=own | {"eos_token_id": 12}).generate(PROMPT) == expected
    theirs = pytest.importorskip("transformers", minversion="5").GenerationConfig(eos_token_id=12)
    assert load(folder, generation_config=theirs.to_dict()).generate(PROMPT) == expected


def test_a_byte_order_mark_in_every_file(folder):
    names = tw.llm.load_safetensors(folder).tensor_names
    (folder / "model.safetensors").rename(folder / "1.safetensors")
    index = {"weight_map": dict.fromkeys(names, "1.safetensors")}
    write_json(folder, generation_config={"eos_token_id": 12}, **{"model.safetensors.index": index})
    for path in folder.glob("*.json"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes() + b"\r\n")
    assert load(folder).generate(PROMPT) == [*PROMPT, 11, 12]


@pytest.mark.parametrize("stop", ["</s>", "h"])
def test_the_command_keeps_the_space_and_hides_an_end_mark(tmp_path, capsys, stop):
    pytest.importorskip("tokenizers")
    ids = [PIECES.index(piece) for piece in ("<unk>", "▁hi", "h", "</s>", "i")]
    write_pieces(write_reciter(tmp_path, ids))
    write_json(tmp_path, generation_config={"eos_token_id": PIECES.index(stop)})
    assert cli.main(["generate", "--model", str(tmp_path), "hi"]) == 0
    assert capsys.readouterr().out == "hi hih\n"
