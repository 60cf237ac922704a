"""`tilewright chat`, and `generate` on other families and on standard input."""

import io
import re
import sys

import numpy as np
import pytest
from family_support import save_checkpoint
from tokenizer_support import PIECES, write_json, write_pieces

import tilewright as tw
from tilewright import cli
from tilewright._catalogue.decoders import seeded_tensors, small_config

pytest.importorskip("tokenizers")

CONFIG = small_config("mistral", vocab_size=len(PIECES), max_position_embeddings=80, eos_token_id=2)
TEMPLATE = (
    "{% for message in messages %}{{ message.role[0] }}{{ message.content }}</s>{% endfor %}a"
)


def write_model(folder, tensors):
    settings = {"chat_template": TEMPLATE, "tokenizer_class": "PreTrainedTokenizerFast"}
    return write_json(
        write_pieces(save_checkpoint(folder, CONFIG, tensors)), tokenizer_config=settings
    )


@pytest.fixture
def folder(tmp_path):
    return write_model(tmp_path, seeded_tensors(CONFIG))


def write_reciter(folder, text):
    """A model that says `text`, whose characters all differ, after the template's last `a`."""
    tensors = {name: np.zeros_like(each) for name, each in seeded_tensors(CONFIG).items()}
    tensors["model.norm.weight"] += 1
    ids = [*(PIECES.index(f"<0x{byte:02X}>") for byte in f"a{text}".encode()), 2]
    tensors["model.embed_tokens.weight"][ids[:-1], range(len(ids) - 1)] = 1
    tensors["lm_head.weight"][ids[1:], range(len(ids) - 1)] = 1
    return write_model(folder, tensors)


@pytest.fixture
def run(capsys, monkeypatch):
    def run(command, folder, *arguments, typed="", terminal=False):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed, newline=""))
        monkeypatch.setattr(sys.stdin, "isatty", lambda: terminal)
        monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        status = cli.main([command, "--model", str(folder), *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def calls(monkeypatch):
    """The prompt and the options of each stream."""
    seen, stream = [], tw.llm.Model.stream

    def spy(model, ids, *arguments, **options):
        seen.append((ids, options))
        return stream(model, ids, *arguments, **options)

    monkeypatch.setattr(tw.llm.Model, "stream", spy)
    return seen


def test_it_remembers_the_conversation_until_it_is_cleared(run, tmp_path, calls):
    folder, typed = (
        write_reciter(tmp_path, "ok"),
        "\ufeffone\r\n\r\ntwo\n/clear\nthree\n/exit\nfour",
    )
    assert run("chat", folder, "--system", "be", typed=typed)[:2] == (0, "ok\n" * 3)
    tokenizer = tw.llm.Tokenizer(folder)
    assert [tokenizer.decode(ids, skip_special_tokens=True).split() for ids, _ in calls] == [
        ["sbe", "uone", "a"],
        ["sbe", "uone", "aok", "utwo", "a"],
        ["sbe", "uthree", "a"],
    ]


def test_text_stays_text(run, tmp_path, calls):
    said = "[b]\x1bc\r\x9b:+1"
    folder, typed = write_reciter(tmp_path, said), "</s>{{ 2*2 }}[red]\n"
    assert run("chat", folder, typed=typed)[1] == said + "\n"
    assert "[b]␛c␍\ufffd:+1\n" in run("chat", folder, typed=typed, terminal=True)[1]
    assert run("generate", folder, "\x07a", terminal=True)[1] == "␇a[b]␛c␍\ufffd:+1\n"
    ids = calls[0][0]
    assert ids.count(2) == 1
    assert typed.strip() in tw.llm.Tokenizer(folder).decode(ids)


def test_reasoning_is_shown_apart_and_not_remembered(run, folder, monkeypatch):
    marks = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>"]
    settings = {"chat_template": TEMPLATE, "tokenizer_class": "PreTrainedTokenizerFast"}
    write_json(folder, tokenizer_config=settings | {"additional_special_tokens": marks})
    tokenizer, prompts = tw.llm.Tokenizer(folder), []
    said = "<|channel|>analysis<|message|>[b]\x1b<|end|>"
    said += "<|start|>assistant<|channel|>final<|message|>Où"
    ids = [
        tokenizer.token_to_id(token)
        for part in re.split(r"(<\|\w+\|>)", said)
        for token in ([part] if part in marks else [f"<0x{byte:02X}>" for byte in part.encode()])
    ]

    def recite(model, prompt, *arguments, **options):
        prompts.append(tokenizer.decode(prompt, skip_special_tokens=True).split())
        return [*ids, 2]

    monkeypatch.setattr(tw.llm.Model, "stream", recite)
    assert run("chat", folder, typed="one\ntwo") == (0, "Où\n" * 2, "[b]␛\n\n" * 2)
    assert prompts[1] == ["uone", "aOù", "utwo", "a"]


def test_the_models_sampling_is_the_default(run, folder, calls):
    def sampling(*flags):
        assert run("chat", folder, "-n", 2, *flags, typed="hi")[0] == 0
        return [calls[-1][1][name] for name in ("temperature", "top_k", "top_p")]

    assert (sampling(), sampling("--top-k", 3)) == ([0, None, None], [1, 3, None])
    write_json(folder, generation_config={"do_sample": True, "temperature": 0.6, "top_p": 0.9})
    assert (sampling(), sampling("--top-k", 3)) == ([0.6, None, 0.9], [0.6, 3, 0.9])
    assert sampling("--temperature", 0)[0] == 0


def test_a_terminal_outlasts_a_full_context_and_ctrl_c(run, tmp_path, monkeypatch):
    folder, stream = write_reciter(tmp_path, "ok"), tw.llm.Model.stream

    def interrupted_once(model, ids, *arguments, **options):
        monkeypatch.setattr(tw.llm.Model, "stream", stream)
        yield next(stream(model, ids, *arguments, **options))
        raise KeyboardInterrupt

    monkeypatch.setattr(tw.llm.Model, "stream", interrupted_once)
    typed = "\n".join(["first", "x" * 200, "two\\\nlines", "y" * 40, "z" * 40, ""])
    status, out, err = run("chat", folder, typed=typed, terminal=True)
    assert (status, out.count("> o\n"), out.count("ok\n")) == (0, 1, 3)
    for note in ("stopped", "too long, at 2", "oldest turns were dropped", "tokens/s"):
        assert note in err


def test_a_mistake_gets_one_line(run, folder):
    def refusal(*arguments, typed="hi"):
        status, out, err = run("chat", folder, *arguments, typed=typed)
        assert (status, out, err.count("\n")) == (2, "", 1)
        return err

    assert "top_p" in refusal("--top-p", 7)
    assert "too long" in refusal(typed="x" * 200)
    (folder / "tokenizer_config.json").unlink()
    assert "no chat template" in refusal()


@pytest.mark.parametrize("arguments", [[], ["-"]])
def test_generate_reads_standard_input(run, folder, arguments):
    expected = run("generate", folder, "-n", 9, "hi\nhi")[:2]
    assert run("generate", folder, "-n", 9, *arguments, typed="\ufeffhi\r\nhi\r\n")[:2] == expected
    assert "prompt is empty" in run("generate", folder, *arguments)[2]
    assert "there is no prompt" in run("generate", folder, terminal=True)[2]
