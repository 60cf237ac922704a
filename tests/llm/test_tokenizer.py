"""Both forms of a tokenizer: a small one made here, and GPT-2's own if the hub has it."""

import json
import shutil

import numpy as np
import pytest
from gpt2_support import BYTE_TOKENS
from hypothesis import given
from hypothesis import strategies as st

import tilewright as tw
from tilewright.llm._files import resolve

pytest.importorskip("tokenizers")

FORMS = {"one_file": ["tokenizer.json"], "two_files": ["vocab.json", "merges.txt"]}
MERGES = [("#", "#"), ("##", "##"), ("h", "i"), ("Ġ", "hi")]
HASHES, HI, SPACE_HI, END = 257, 258, 259, 260


def write_small(folder, form):
    tokens = [*BYTE_TOKENS, *map("".join, MERGES), "<|endoftext|>"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    if form == "two_files":
        (folder / "vocab.json").write_text(json.dumps(vocabulary))
        lines = ["#version: 0.2", *map(" ".join, MERGES)]
        (folder / "merges.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    else:
        scheme = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        padding = {"pad_id": END, "pad_type_id": 0, "pad_token": "<|endoftext|>"}
        whole = {
            "version": "1.0",
            "truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0},
            "padding": {"strategy": {"Fixed": 8}, "direction": "Right", **padding},
            "added_tokens": [{"id": END, "content": "<|endoftext|>", "special": True, **flags}],
            "pre_tokenizer": scheme,
            "decoder": scheme,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": list(map(" ".join, MERGES))},
        }
        (folder / "tokenizer.json").write_text(json.dumps(whole))
    return folder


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
