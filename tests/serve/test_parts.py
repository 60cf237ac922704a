"""Stop strings, channels, the app as a library, and the command's own refusals."""

import asyncio
import json
import socket
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizer_support import write_pieces

import tilewright as tw
from serve_support import HELLO, write_tiny_model, write_tokenizer
from tilewright import cli
from tilewright.serve import Limits, ServedModel, create_app
from tilewright.serve._choice import Choice, StopStrings

words = st.text("ab", min_size=1, max_size=4)


@given(st.lists(words, max_size=8), st.lists(words, max_size=3))
def test_text_ends_before_the_first_stop_that_is_whole(pieces, stops):
    reader, shown, so_far = StopStrings(stops), "", ""
    for piece in pieces:
        shown, so_far = shown + reader.feed(piece), so_far + piece
        starts = [so_far.index(stop) for stop in stops if stop in so_far]
        assert reader.found == bool(starts)
        if starts:
            assert shown == so_far[: min(starts)]
            return
        assert shown + reader.held == so_far
        assert not reader.held or any(stop.startswith(reader.held) for stop in stops)


def test_reasoning_is_kept_apart_from_the_answer(tmp_path):
    marks = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>"]
    tokenizer = tw.llm.Tokenizer(write_tokenizer(tmp_path, marks))
    ids = tokenizer.encode(
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Où?"
    )
    model = SimpleNamespace(_engine=None)
    request = SimpleNamespace(finish_reason="length", tokens=lambda first: ids, check=lambda: None)
    choice = Choice(ServedModel(model, tokenizer), request, None, ["Hm", "?!", *marks], ())
    assert choice.read() == {"reasoning_content": "Hm.", "content": "Où?"}

    request.tokens = lambda first: tokenizer.encode("<|channel|>analysis<|message|>Où")[:-1]
    choice = Choice(ServedModel(model, tokenizer), request, None, [], ())
    assert choice.read() == {"reasoning_content": "O\ufffd"}


@pytest.mark.parametrize(
    ("stop", "text", "reason"),
    [
        ("<|user|>", "ab", "stop"),
        ("b<|user|>c", "a", "stop"),
        ("<|system|>", "abc", "stop"),
        ("<|user|>x", "abcd", "length"),
        ("d<|end|>", "abcd", "length"),
        ("<|user|>x bc", "a", "stop"),
        ("<|user|> bx", "ab", "stop"),
        ("d<|end|> cd", "ab", "stop"),
    ],
)
def test_a_stop_may_hold_special_tokens(tmp_path, stop, text, reason):
    tokenizer = tw.llm.Tokenizer(write_tokenizer(tmp_path))
    ids = tokenizer.encode("ab<|user|>c<|system|>d")
    request = SimpleNamespace(finish_reason="length", tokens=lambda first: ids, id=0)
    request.check = request.cancel = lambda: None
    choice = Choice(
        ServedModel(SimpleNamespace(_engine=None), tokenizer), request, [], stop.split(), ()
    )
    assert (choice.read(), choice.finish_reason) == ({"content": text}, reason)


@pytest.mark.parametrize("prompt", ["hi 😀😀\n", "hi 魑魅魍"])
def test_text_goes_on_after_a_prompt_of_single_bytes(tmp_path, prompt):
    write_pieces(tmp_path)
    tokenizer = tw.llm.Tokenizer(tmp_path)
    served = ServedModel(SimpleNamespace(_engine=None), tokenizer)
    ids = [tokenizer.token_to_id("<0x0A>")] * 2
    request = SimpleNamespace(finish_reason="length", tokens=lambda first: ids, check=lambda: None)
    choice = Choice(served, request, served.end_of(tokenizer.encode(prompt)), [], ())
    assert choice.read() == {"content": "\n\n"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(write_tiny_model(tmp_path_factory.mktemp("tiny")))


def chat(app, **options):
    """With no server and no lifespan, as where the app is mounted in another."""
    body, sent = json.dumps({"messages": HELLO, **options}).encode(), []
    route = {"type": "http", "method": "POST", "path": "/v1/chat/completions"}

    async def ask():
        received = asyncio.Queue()
        received.put_nowait({"type": "http.request", "body": body})

        async def send(message):
            sent.append(message.get("body", b""))

        await app(route | {"headers": [], "query_string": b""}, received.get, send)

    asyncio.run(ask())
    return json.loads(b"".join(sent).removeprefix(b"data: "))


@pytest.fixture
def loaded(folder):
    before = tw.scheduler.list_contexts()
    yield lambda **options: {"m": ServedModel.from_pretrained(folder, **options)}
    for name in {*tw.scheduler.list_contexts()} - {*before}:
        tw.scheduler.destroy_context(name)


def test_a_chat_may_fill_the_cache_but_not_ask_for_more(loaded):
    app = create_app(loaded(cache_tokens=128))
    assert chat(app, model="m")["usage"]["total_tokens"] == 128
    assert chat(app, model="m", max_tokens=128)["error"]["code"] == "context_length_exceeded"


def test_a_request_past_the_budget_fails_alone(loaded):
    app = create_app(loaded(max_memory=4 << 20, dtype="float32"))
    long = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "x" * 20_000}]}
    for stream in (False, True):
        assert chat(app, **long, stream=stream)["error"]["code"] == "context_length_exceeded"
    assert chat(app, model="m", max_tokens=3)["usage"]["completion_tokens"] == 3


def test_a_system_message_that_the_template_drops_is_refused(loaded):
    models = loaded()
    models["m"].tokenizer._loaded.chat_templates["default"] = (
        "{% for m in messages %}{{ m.content if loop.first or m.role != 'system' }}{% endfor %}"
    )
    app, options = create_app(models), {"model": "m", "max_tokens": 1}
    system, developer = ({"role": role, "content": "Hush"} for role in ("system", "developer"))
    assert chat(app, messages=[developer, *HELLO], **options)["usage"]["prompt_tokens"] == 9
    error = chat(app, messages=[system, developer, *HELLO], **options)["error"]
    assert (error["type"], error["param"]) == ("invalid_request_error", "messages[1]")


def test_a_parameter_whose_name_is_no_text_is_named(loaded):
    error = chat(create_app(loaded()), model="m", **{"\ud800": 1})["error"]
    assert (error["type"], error["param"]) == ("invalid_request_error", "\\ud800")


def test_what_cannot_make_an_app(loaded):
    with pytest.raises(ValueError, match="expected a dict or a list"):
        create_app("folder")
    with pytest.raises(TypeError, match="expected a ServedModel"):
        create_app({"m": "folder"})
    with pytest.raises(ValueError, match="api_key is empty"):
        create_app(loaded(), api_key=" ")
    with pytest.raises(ValueError, match="the model 'm': .* sets num_beams=4"):
        create_app(loaded(generation_config={"num_beams": 4}))
    with pytest.raises(ValueError, match="queue is 0"):
        Limits(queue=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--host", "0.0.0.0"], "give --api-key KEY, or --no-api-key"),
        (["--host", ""], "give --api-key KEY, or --no-api-key"),
        (["--host", "0.0.0.0", "--api-key", ""], "the API key is empty"),
        (["--port", "70000"], "--port is 70000"),
        (["--max-memory", "lots"], "--max-memory is 'lots'; expected a size"),
        (["--priority", "other=high"], "--priority names 'other'"),
        (["--max-queue", "0"], "queue is 0"),
        (["absent"], "a MODEL is given twice"),
    ],
)
def test_a_mistake_is_reported_before_any_model_is_sought(arguments, message, capsys, monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_API_KEY", raising=False)
    assert cli.main(["serve", "absent", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_so_is_a_port_that_is_taken(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cli.main(["serve", "absent", "--port", str(taken.getsockname()[1])]) == 2
    assert "Address already in use" in capsys.readouterr().err
