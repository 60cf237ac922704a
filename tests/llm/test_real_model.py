"""The real SmolLM2, from the hub, on the CPU."""

import io
import sys

import pytest
from family_support import assert_close, their_logits

import tilewright as tw
from tilewright import cli

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def folder():
    try:
        tw.llm.Tokenizer(NAME)
        return tw.llm.load_safetensors(NAME).path.parent
    except FileNotFoundError as error:
        pytest.skip(f"needs the Hugging Face hub: {error}")


def test_it_gives_the_greedy_tokens_of_transformers(folder):
    transformers = pytest.importorskip("transformers", minversion="5")
    messages = [{"role": "user", "content": QUESTION}]
    prompt = tw.llm.Tokenizer(NAME).apply_chat_template(messages)
    assert prompt == transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False
    )
    model = tw.llm.Model.from_pretrained(NAME, device="cpu")
    ids = model.generate(prompt, 24, stop_at_eos=False)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    # Its choice after each of our prefixes is our next token, so it would write the same text.
    expected = their_logits(theirs, ids)
    assert ids[len(prompt) :] == expected[len(prompt) - 1 : -1].argmax(1).tolist()
    assert_close(model.logits(ids), expected)


def test_it_still_answers_after_the_quantize_command(folder, tmp_path, capsys, monkeypatch):
    assert cli.main(["quantize", NAME, str(tmp_path / "out")]) == 0
    capsys.readouterr()
    monkeypatch.setattr(sys, "stdin", io.StringIO(QUESTION))
    assert cli.main(["chat", "--model", str(tmp_path / "out"), "-n", "12"]) == 0
    assert "Paris" in capsys.readouterr().out

    transformers = pytest.importorskip("transformers", minversion="5")
    pytest.importorskip("tilewright.torch")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out", dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True, return_tensors="pt"
    )
    assert "Paris" in tokenizer.decode(model.generate(**prompt, max_new_tokens=12)[0])
