"""Requests that share a model, their options, and the model's own settings."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from family_support import assert_greedy, save_checkpoint, some_ids, their_model
from tokenizer_support import write_json

import tilewright as tw
from tilewright._catalogue.decoders import (
    on_the_host,
    reference_logits,
    seeded_tensors,
    small_config,
)

CONFIG = small_config("qwen3_moe")
TENSORS = seeded_tensors(CONFIG)
PROMPT = some_ids(7)


@pytest.fixture
def model(device):
    return tw.llm.Model(CONFIG, TENSORS, dtype="float32", device=device)


def exact(ids):
    return reference_logits(on_the_host(CONFIG, TENSORS), ids)


def test_threads_with_their_own_options_join_one_batch(model):
    options = [
        {},
        {"temperature": 1.0, "seed": 1},
        {"temperature": 2.0, "top_k": 5, "seed": 2},
        {"temperature": 1.0, "min_p": 0.2, "seed": 3},
        {"repetition_penalty": 1.5},
        {"temperature": 0.7, "top_p": 0.5, "seed": 4},
    ]
    prompts = [some_ids(1 + 20 * index, seed=index) for index in range(len(options))]
    alone = [model.generate(ids, 30, **each) for ids, each in zip(prompts, options, strict=True)]
    steps, submitted = model.stats().steps, threading.Barrier(len(options))

    def work(prompt, each):
        tokens = model.stream(prompt, 30, **each)
        submitted.wait()
        return [*prompt, *tokens]

    with ThreadPoolExecutor(len(options)) as pool:
        assert list(pool.map(work, prompts, options)) == alone
    assert model.stats().steps - steps < steps / 2


def test_a_neighbour_that_fails_or_leaves_harms_nobody(device):
    tensors = dict(TENSORS)
    table = tensors["model.embed_tokens.weight"] = TENSORS["model.embed_tokens.weight"].copy()
    model = tw.llm.Model(CONFIG, TENSORS, dtype="float32", device=device)
    expected = model.generate(PROMPT, 60)
    poison = min(set(range(211)) - set(expected))
    table[poison] = np.nan

    model = tw.llm.Model(CONFIG, tensors, dtype="float32", device=device)
    steady, leaving = model.stream(PROMPT, 60), model.stream(PROMPT, 400)
    tokens = [next(steady)]
    next(leaving)
    with pytest.raises(RuntimeError, match="finite"):
        model.generate([*PROMPT, poison] * 5, 9)
    with pytest.raises(ValueError, match="out of range"):
        model.generate([PROMPT, [211]])
    leaving.close()
    assert [*PROMPT, *tokens, *steady] == expected
    assert model.generate(PROMPT, 60) == expected  # in pages that have held NaN
    assert (model.stats().running, model.stats().waiting) == (0, 0)


def test_requests_wait_for_room_in_a_small_cache(device):
    model = tw.llm.Model(CONFIG, TENSORS, dtype="float32", device=device, cache_tokens=256)
    prompts = [some_ids(50 + index, seed=index) for index in range(6)]
    for prompt, ids in zip(prompts, model.generate(prompts, 50), strict=True):
        assert_greedy(exact(ids), prompt, ids, 50)
    assert model.stats().cache_tokens <= 256


def test_a_shared_prefix_is_computed_once(model):
    for ending in ([1], [2, 3]):
        prompt = some_ids(200) + ending
        ids = model.generate(prompt, 9)
        assert_greedy(exact(ids), prompt, ids, 9)
    assert model.stats().cached_prompt_tokens >= 128


def test_min_p_keeps_what_is_likely_beside_the_likeliest(model):
    odds = np.exp(exact(PROMPT)[-1] / 2)
    drawn = model.generate([PROMPT] * 200, 1, temperature=2, min_p=0.4, seed=0)
    assert {ids[-1] for ids in drawn} == set(np.flatnonzero(odds >= 0.4 * odds.max()))


def test_the_repetition_penalty_is_that_of_transformers(model, tmp_path):
    prompts = pytest.importorskip("torch").tensor([PROMPT])
    theirs = their_model(CONFIG, TENSORS).generate(
        prompts, max_new_tokens=40, repetition_penalty=2.0
    )
    [expected] = theirs.tolist()
    assert (
        model.generate(PROMPT, 40, repetition_penalty=2) == expected != model.generate(PROMPT, 40)
    )

    write_json(
        save_checkpoint(tmp_path, CONFIG, TENSORS), generation_config={"repetition_penalty": 2}
    )
    own = tw.llm.Model.from_pretrained(tmp_path, device=model.device)
    assert own.generate(PROMPT, 40) == expected
    assert own.generate(PROMPT, 40, repetition_penalty=1) == model.generate(PROMPT, 40)


def test_stop_ids_of_the_call_and_of_the_files(tmp_path):
    endless = tw.llm.Model(CONFIG, TENSORS, device="cpu").generate(PROMPT, 30)[len(PROMPT) :]
    first, second, third = list(dict.fromkeys(endless))[1:4]

    def until(stop):
        return endless[: endless.index(stop) + 1]

    save_checkpoint(tmp_path, CONFIG | {"eos_token_id": first}, TENSORS)
    assert list(tw.llm.Model.from_pretrained(tmp_path).stream(PROMPT, 30)) == until(first)
    write_json(tmp_path, generation_config={"eos_token_id": [999, second]})
    model = tw.llm.Model.from_pretrained(tmp_path)
    assert model.eos_token_ids == (second,)
    assert list(model.stream(PROMPT, 30, stop_ids=[third])) == until(second)
    assert list(model.stream(PROMPT, 30, stop_ids=np.array([first]))) == until(first)
    assert list(model.stream(PROMPT, 30, stop_ids={third}, stop_at_eos=False)) == until(third)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"temperature": 0.6}, (0, None, None)),
        ({"do_sample": True}, (1, None, None)),
        ({"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.9}, (0.6, 20, 0.9)),
        ({"do_sample": True, "top_k": 0}, (1, None, None)),
    ],
)
def test_sampling_defaults_are_offered_and_calls_stay_greedy(settings, expected):
    model = tw.llm.Model(CONFIG, TENSORS, device="cpu", generation_config=settings)
    assert tuple(model.sampling_defaults.values()) == expected
    ids = model.generate(PROMPT, 9)
    assert_greedy(exact(ids), PROMPT, ids, 9)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"min_p": 1.5}, ValueError, "min_p is 1.5"),
        ({"repetition_penalty": 0}, ValueError, "repetition_penalty is 0"),
        ({"stop_ids": 5}, TypeError, "stop_ids is 5"),
        ({"stop_ids": "</s>"}, TypeError, "stop_ids is '</s>'"),
        ({"stop_ids": [1.5]}, TypeError, "1.5"),
        ({"max_new_tokens": 512}, ValueError, "leaves room for 505"),
    ],
)
def test_a_bad_option_is_named(options, error, message):
    with pytest.raises(error, match=f"generate: .*{message}"):
        tw.llm.Model(CONFIG, TENSORS, device="cpu").generate(PROMPT, **options)
