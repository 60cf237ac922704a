"""Both forms of a tokenizer: a small one made here, and GPT-2's own if the hub has it."""

import codecs
import json
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizer_support import (
    END,
    FORMS,
    HASHES,
    HI,
    PIECES,
    SPACE_HI,
    write_json,
    write_pieces,
    write_small,
)

import tilewright as tw
from tilewright.llm._files import resolve

tokenizers = pytest.importorskip("tokenizers")


@pytest.fixture(scope="module", params=FORMS)
def small(request, tmp_path_factory):
    return tw.llm.Tokenizer(write_small(tmp_path_factory.mktemp("small"), request.param))


@pytest.fixture(scope="module", params=FORMS)
def gpt2(request, tmp_path_factory):
    try:
        source = resolve("openai-community/gpt2", FORMS[request.param])
    except FileNotFoundError as error:
        pytest.skip(str(error))
    folder = tmp_path_factory.mktemp("gpt2")
    for name in FORMS[request.param]:
        shutil.copy(source / name, folder)
    return tw.llm.Tokenizer(folder)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("Hello, world!", [15496, 11, 995, 0]),
        ("a\n\nb", [64, 198, 198, 65]),
        ("####", [4242]),
        ("a<|endoftext|>b", [64, 50256, 65]),
        ("\U0001f917", [8582, 97, 245]),
        ("", []),
    ],
)
def test_gpt2(gpt2, text, ids):
    assert gpt2.encode(text) == ids
    assert gpt2.decode(ids) == text
    assert (gpt2.vocab_size, gpt2.bos_token_id, gpt2.eos_token_id) == (50257, 50256, 50256)


def test_merges_and_special_tokens(small):
    ids = [HASHES, END, HI, SPACE_HI]
    assert small.encode("####<|endoftext|>hi hi") == ids
    assert small.decode(np.array(ids), skip_special_tokens=True) == "####hi hi"
    assert (small.token_to_id("Ġhi"), small.id_to_token(SPACE_HI)) == (SPACE_HI, "Ġhi")
    assert {small.token_to_id("no"), small.id_to_token(-1), small.id_to_token(END + 1)} == {None}
    assert (small.bos_token_id, small.eos_token_id, small.pad_token_id) == (END, END, None)
    assert small.vocab_size == END + 1


@given(st.text())
def test_any_text_comes_back(small, text):
    ids = small.encode(text)
    assert small.decode(ids) == "".join(small.decode_stream(ids)) == text


@given(st.lists(st.integers(0, END)))
def test_a_stream_of_any_bytes_adds_up_to_their_text(small, ids):
    assert "".join(small.decode_stream(ids)) == small.decode(ids)


def test_a_stream_gives_each_character_as_soon_as_it_is_whole(small):
    ids = small.encode("a\U0001f917b")
    remaining = iter(ids)
    seen = [(piece, remaining.__length_hint__()) for piece in small.decode_stream(remaining)]
    assert seen == [("a", 5), ("\U0001f917", 1), ("b", 0)]
    assert list(small.decode_stream(ids[:3])) == ["a", "\ufffd"]


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    return tw.llm.Tokenizer(write_pieces(tmp_path_factory.mktemp("pieces")))


@given(st.text("hi é\ufffd\U0001f917", min_size=1), st.text("hi é\ufffd\U0001f917"))
def test_a_stream_continues_its_prompt(pieces, start, rest):
    prompt = pieces.encode(start + ".", add_special_tokens=False)
    ids = pieces.encode(start + "." + rest, add_special_tokens=False)[len(prompt) :]
    assert "".join(pieces.decode_stream(ids, prompt=prompt)) == rest


def test_an_invalid_byte_leaves_the_character_before_it_alone(pieces):
    ids = [PIECES.index(piece) for piece in ("<0xC3>", "<0xA9>", "<0x80>", "▁hi")]
    assert list(pieces.decode_stream(ids)) == ["é", "\ufffd", " hi"]


@pytest.mark.parametrize("unit", [slice(0, 3), slice(0, 1), slice(0, 2), slice(2, 3)], ids=str)
@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_a_run_of_replacement_characters_takes_linear_work(small, pieces, kind, unit, monkeypatch):
    """U+FFFD itself, and the parts of it that are not valid alone."""
    tokenizer = small if kind == "bytes" else pieces
    ids = tokenizer.encode("\ufffd")[-3:][unit] * 300
    decode, decoded = tokenizer.decode, []
    monkeypatch.setattr(tokenizer, "decode", lambda ids: decoded.extend(ids) or decode(ids))
    assert "".join(tokenizer.decode_stream(ids)) == decode(ids)
    assert len(ids) <= len(decoded) <= 3 * len(ids)


def test_a_real_replacement_character_is_not_held_back(small):
    assert list(small.decode_stream(small.encode("\ufffd\ufffd"))) == ["\ufffd", "\ufffd"]


def test_wrong_arguments(small):
    for wrong in (-1, END + 1, 2**70):
        with pytest.raises(ValueError, match=f"id {wrong} is not in the vocabulary of 261"):
            small.decode([0, wrong])
    with pytest.raises(TypeError, match="decode: ids .*float"):
        small.decode([1.0])
    with pytest.raises(TypeError, match="text is a bytes"):
        small.encode(b"hi")
    with pytest.raises(ValueError, match="surrogate"):
        small.encode("\ud800")


@pytest.mark.parametrize("form", FORMS)
def test_any_of_its_files_names_it(tmp_path, form):
    write_small(tmp_path, form)
    for name in FORMS[form]:
        assert tw.llm.Tokenizer(tmp_path / name).encode("hi") == [HI]


def test_added_tokens_and_their_roles(tmp_path):
    write_small(tmp_path, "two_files")
    (tmp_path / "added_tokens.json").write_text('{"<pad>": 262, "<word>": 261}')
    (tmp_path / "special_tokens_map.json").write_text('{"pad_token": {"content": "<pad>"}}')
    (tmp_path / "config.json").write_text('{"bos_token_id": 7, "eos_token_id": 50256}')
    tokenizer = tw.llm.Tokenizer(tmp_path)
    assert tokenizer.encode("<word>hi<pad>") == [261, HI, 262]
    assert tokenizer.decode([261, HI, 262], skip_special_tokens=True) == "<word>hi"
    assert (tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id) == (7, END, 262)

    (tmp_path / "added_tokens.json").write_text('{"<pad>": 300}')
    with pytest.raises(ValueError, match="'<pad>' has id 300"):
        tw.llm.Tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("form", "name"), [(form, name) for form, names in FORMS.items() for name in names]
)
def test_a_damaged_file_is_named(tmp_path, form, name):
    path = write_small(tmp_path, form) / name
    path.write_text('{"a": ')
    with pytest.raises(ValueError, match=f"cannot read a tokenizer from .*{name}"):
        tw.llm.Tokenizer(tmp_path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ValueError, match=f"{name} is a Git LFS pointer"):
        tw.llm.Tokenizer(tmp_path)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=f"has no .*{name}"):
        tw.llm.Tokenizer(tmp_path)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "save",
    [
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data + b"\n\n",
        lambda data: data.replace(b"\n", b" \n \n"),
        lambda data: codecs.BOM_UTF8 + data.removeprefix(b"#version: 0.2\n").rstrip(),
    ],
    ids=["mark", "crlf", "blank last line", "spaces", "no header"],
)
def test_files_as_editors_save_them(tmp_path, form, save):
    write_json(
        write_small(tmp_path, form),
        config={"model_type": "gpt2"},
        added_tokens={"<pad>": END + 1},
        special_tokens_map={"pad_token": "<pad>"},
        tokenizer_config={"add_prefix_space": True},
    )
    for path in tmp_path.iterdir():
        path.write_bytes(save(path.read_bytes()))
    tokenizer = tw.llm.Tokenizer(tmp_path)
    assert tokenizer.encode("hi####<pad>") == [SPACE_HI, HASHES, tokenizer.pad_token_id]


def test_merges_cut_anywhere_are_refused(tmp_path):
    path = write_small(tmp_path, "two_files") / "merges.txt"
    whole = path.read_bytes().rstrip()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="merges.txt.*(is empty|truncated)"):
            tw.llm.Tokenizer(tmp_path)


def test_tokens_that_were_added_need_no_merge(tmp_path):
    vocabulary = json.loads((write_small(tmp_path, "two_files") / "vocab.json").read_text())
    write_json(tmp_path, vocab=vocabulary | {"hihi": END + 1})
    assert tw.llm.Tokenizer(tmp_path).encode("hihi") == [HI, HI]
    write_json(tmp_path, vocab=vocabulary | {"hihi": END, "<|endoftext|>": END + 1})
    write_json(tmp_path, added_tokens={"hihi": END})
    assert tw.llm.Tokenizer(tmp_path).encode("hihi") == [END]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokenizer_class": "CLIPTokenizer"}, "CLIPTokenizer needs its tokenizer.json"),
        ({"add_bos_token": "false"}, "tokenizer_config.json: add_bos_token is 'false'"),
        ({"added_tokens_decoder": {"261": {}}}, "added_tokens_decoder"),
        ({"added_tokens_decoder": []}, "added_tokens_decoder"),
        ({"added_tokens_decoder": {"x": {"content": "<a>"}}}, "has the id 'x'"),
        ({"eos_token": 260}, "eos_token"),
        ({"additional_special_tokens": "<a>"}, "tokenizer_config.json: .* expected a list"),
        ({"eos_token": {"content": "<a>", "lstrip": "no"}}, "tokenizer_config.json: eos_token"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_named(tmp_path, settings, message):
    write_json(write_small(tmp_path, "two_files"), tokenizer_config=settings)
    with pytest.raises(ValueError, match=message):
        tw.llm.Tokenizer(tmp_path)


@pytest.mark.parametrize("name", ["GPT2Tokenizer", None])
def test_a_class_that_does_not_fit_the_vocabulary_changes_nothing(tmp_path, pieces, name):
    write_json(write_pieces(tmp_path), config={"model_type": "gpt2", "tokenizer_class": name})
    assert tw.llm.Tokenizer(tmp_path).encode("hi hi é") == pieces.encode("hi hi é")


def test_a_pickled_copy_keeps_the_settings(tmp_path):
    settings = {"split_special_tokens": True, "add_eos_token": True}
    tokenizer = tw.llm.Tokenizer(
        write_json(write_small(tmp_path, "two_files"), tokenizer_config=settings)
    )
    ids = pickle.loads(pickle.dumps(tokenizer)).encode("<|endoftext|>")
    assert ids.index(END) == len("<|endoftext|>")


@pytest.mark.parametrize("form", [*FORMS, "pieces"])
def test_the_state_that_0_1_0_pickled(tmp_path, form):
    folder = write_pieces(tmp_path) if form == "pieces" else write_small(tmp_path, form)
    fresh, text = tw.llm.Tokenizer(folder), "hi é hi"
    kept = ("_tokenizer", "bos_token_id", "eos_token_id", "pad_token_id")
    old = object.__new__(tw.llm.Tokenizer)
    vars(old).update({name: getattr(fresh, name) for name in kept})
    for _ in range(2):
        old = pickle.loads(pickle.dumps(old))
        assert (ids := old.encode(text)) == fresh.encode(text)
        assert list(old.decode_stream(ids)) == list(fresh.decode_stream(ids))


def test_an_old_library_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tokenizers, "__version__", "0.19.1")
    with pytest.raises(ImportError, match="tokenizers 0.20 or later, and 0.19.1 is installed"):
        tw.llm.Tokenizer(write_pieces(tmp_path))
