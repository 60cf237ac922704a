"""SmolLM2 beside a second model, through OpenAI's own client."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tilewright as tw
from serve_support import HELLO, openai, serving, write_tiny_model

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "Count to ten.", "Name a colour."]
GREEDY = {"model": NAME, "temperature": 0, "max_tokens": 12}


def asking(question):
    return [{"role": "user", "content": question}]


@pytest.fixture(scope="module")
def expected():
    """The prompt's length, the new tokens' count and their text, with no server."""
    try:
        tokenizer = tw.llm.Tokenizer(NAME)
        model = tw.llm.Model.from_pretrained(NAME, dtype="float32")
    except FileNotFoundError as error:
        pytest.skip(f"needs the Hugging Face hub: {error}")
    prompts = [tokenizer.apply_chat_template(asking(question)) for question in QUESTIONS]
    replies = [ids[len(p) :] for p, ids in zip(prompts, model.generate(prompts, 12), strict=True)]
    return {
        question: (len(prompt), len(reply), tokenizer.decode(reply, skip_special_tokens=True))
        for question, prompt, reply in zip(QUESTIONS, prompts, replies, strict=True)
    }


@pytest.fixture(scope="module")
def client(expected, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "tiny").mkdir()
    write_tiny_model(folder / "tiny")
    options = "--dtype", "float32", "--max-memory", "tiny=64MB", "--priority", f"{NAME}=high"
    with serving(folder / "log", NAME, "tiny", *options, cwd=folder) as server:
        yield server.client()


def plain(client, question, **options):
    return client.chat.completions.create(messages=asking(question), **GREEDY | options)


def streamed(client, question, **options):
    chunks = plain(client, question, stream=True, **options)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def test_a_plain_answer(client, expected):
    answer = plain(client, QUESTIONS[0])
    [choice], usage = answer.choices, answer.usage
    assert "Paris" in choice.message.content
    assert (usage.prompt_tokens, usage.completion_tokens, choice.message.content) == expected[
        QUESTIONS[0]
    ]
    assert (answer.object, answer.model) == ("chat.completion", NAME)
    assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")


def test_concurrent_clients_of_two_models_get_the_greedy_text(client, expected):
    def tiny():
        answer = client.chat.completions.create(**GREEDY | {"model": "tiny"}, messages=HELLO)
        return answer.choices[0].message.content

    alone = tiny()
    with ThreadPoolExecutor(9) as pool:
        wholes = [pool.submit(plain, client, question) for question in QUESTIONS]
        streams = [pool.submit(streamed, client, question) for question in QUESTIONS]
        others = [pool.submit(tiny) for _ in range(3)]
    texts = [expected[question][2] for question in QUESTIONS]
    assert [each.result().choices[0].message.content for each in wholes] == texts
    assert [each.result() for each in streams] == texts
    assert [each.result() for each in others] == [alone] * 3


def test_a_stop_that_starts_and_ends_inside_tokens(client, expected):
    before = expected[QUESTIONS[0]][2].partition("tal of Fr")[0]
    [choice] = plain(client, QUESTIONS[0], stop="tal of Fr").choices
    assert (choice.message.content, choice.finish_reason) == (before, "stop")
    assert streamed(client, QUESTIONS[0], stop=["never", "tal of Fr"]) == before


def test_the_models_are_listed_as_they_were_typed(client):
    assert [model.id for model in client.models.list()] == [NAME, "tiny"]
    assert client.models.retrieve(NAME).id == NAME
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("openai-community/gpt2")
