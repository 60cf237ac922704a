"""The engine's own promises: to a server's loop, to other threads, and across a fork or an exit."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import tilewright as tw
from tilewright._catalogue.decoders import seeded_tensors, small_config

CONFIG = small_config("llama", max_position_embeddings=100_000)


def seeded(device, dtype="float32", config=CONFIG, **options):
    return tw.llm.Model(config, seeded_tensors(config), dtype=dtype, device=device, **options)


def test_one_thread_hears_of_every_request(device):
    model = seeded(device)
    engine, prompts = model._engine, [[1], [2, 3], [4] * 70]
    expected = [ids[-9:] for ids in model.generate(prompts, 9, stop_at_eos=False)]
    assert engine.news(0) == []  # those requests have been dropped

    requests = {each.id: each for each in engine.submit("generate", prompts, max_new_tokens=9)}
    [endless] = engine.submit("generate", [[5]], max_new_tokens=90_000)
    heard = {id: [] for id in requests}
    while sum(map(len, heard.values())) < 27:
        for id in set(engine.news(60)) - {endless.id}:
            heard[id] += requests[id].tokens(len(heard[id]))
    assert list(heard.values()) == expected
    assert {request.finish_reason for request in requests.values()} == {"length"}

    assert (engine.stats().running, endless.done) == (1, False)
    endless.cancel()
    assert engine.news(0) == [endless.id]
    assert (endless.finish_reason, engine.stats().cache_tokens_used) == ("cancelled", 0)


def test_a_preempted_request_goes_on_with_its_own_draws_and_penalty(device):
    prompts = [[token] * 50 for token in range(4)]
    options = {"temperature": 1.0, "seed": 3, "repetition_penalty": 1.5, "stop_at_eos": False}
    cramped = seeded(device, cache_tokens=320)
    assert cramped.generate(prompts, 130, **options) == seeded(device).generate(
        prompts, 130, **options
    )
    assert cramped.stats().preemptions > 0


def test_the_cache_grows_under_a_running_request(device):
    model = seeded(device)
    expected = seeded(device).generate([1, 2], 40, stop_at_eos=False)[2:]
    stream = model.stream([1, 2], 40, stop_at_eos=False)
    first, before = next(stream), model.stats().cache_tokens
    model.generate([3] * 700, 2)
    assert model.stats().cache_tokens > before
    assert [first, *stream] == expected


def test_a_call_that_finds_its_prefix_gives_the_same_draws(tier, rng):
    model, prompt = seeded(tier.device, "bfloat16"), rng.integers(200, size=150).tolist()
    first, second = (model.generate(prompt, 40, temperature=2.0, seed=1) for _ in range(2))
    assert first == second
    assert model.stats().cached_prompt_tokens == 128


def test_a_budget_makes_requests_wait_and_refuses_only_what_cannot_fit(device):
    prompts = [[token] * 100 for token in range(40)]
    expected = seeded(device).generate(prompts, 3)
    with tw.scheduler.create_context("tight", 1500 * tw.scheduler.KB, device=device):
        model = seeded(device)
    try:
        with pytest.raises(MemoryError, match="tight"):
            model.generate([1] * 5000, 1)
        assert model.generate(prompts, 3) == expected
    finally:
        tw.scheduler.destroy_context("tight")


def test_the_draws_of_a_large_vocabulary_follow_its_odds(device):
    """Most of the probability is in tokens that are each all but impossible."""
    config = small_config("llama", vocab_size=20_000, num_hidden_layers=0, hidden_size=8)
    tensors = seeded_tensors(config)
    table = tensors["model.embed_tokens.weight"]
    table[:], tensors["model.norm.weight"][:] = 1, 1
    table[::2] += np.log(3) / 8
    model = tw.llm.Model(config, tensors, dtype="float32", device=device)
    drawn = np.array(model.generate([[0]] * 20, 100, temperature=1.0, seed=0, stop_at_eos=False))
    assert abs((drawn[:, 1:] % 2).mean() - 0.25) < 0.04
    assert len(np.unique(drawn)) > 1800


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_beside_a_busy_thread_can_generate():
    model = seeded("cpu")
    expected = model.generate([1], 5)
    [endless] = model._engine.submit("generate", [[5]], max_new_tokens=90_000)
    driver = threading.Thread(target=model._engine.wait, args=([endless], 600))
    driver.start()
    model._engine.wait([endless], 600, seen=3)
    if (child := os.fork()) == 0:
        is_right = False
        try:
            with pytest.raises(RuntimeError, match="before a fork"):
                endless.tokens()
            is_right = model.generate([1], 5) == expected
        finally:
            os._exit(0 if is_right else 1)
    status = os.waitpid(child, 0)[1]
    endless.cancel()
    driver.join()
    assert status == 0


def test_a_program_may_exit_while_its_threads_generate(device):
    program = f"""
import threading, tilewright as tw
from tilewright._catalogue.decoders import seeded_tensors
model = tw.llm.Model({CONFIG}, seeded_tensors({CONFIG}), device={device!r})
for token in range(3):
    threading.Thread(target=model.generate, args=([token], 90_000), daemon=True).start()
paused = model.stream([1], 90_000)
next(paused)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.gpu
def test_making_graphs_disturbs_no_other_thread():
    torch = pytest.importorskip("torch")
    model = seeded("cuda", "bfloat16")
    torch.cuda.synchronize()
    results = []
    worker = threading.Thread(
        target=lambda: results.extend(model.generate([[1]] * rows, 4) for rows in range(1, 25))
    )
    worker.start()
    while worker.is_alive():
        torch.cuda.synchronize()  # fails while any stream is being captured
    assert len(results) == 24
