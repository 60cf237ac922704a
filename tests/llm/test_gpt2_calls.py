"""Stopping, streaming, threads, contexts, memory and bad arguments."""

import _thread
import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpt2_support import SMALL, Seeded, small

import tilewright as tw
from support import assert_same_bits
from tilewright._catalogue.gpt2_reference import seeded_weights


@pytest.fixture
def model(device):
    return Seeded(SMALL, "float16", device).model


def test_each_sequence_stops_at_its_own_end_of_text(device):
    prompts = [[1, 2, 3], [4], [5, 6]]
    endless = Seeded(SMALL, "float32", device).model.generate(prompts, 40)
    stops = (endless[0][8], endless[1][20])
    model = Seeded(small(eos_token_id=stops), "float32", device).model
    assert model.generate(prompts, 40, stop_at_eos=False) == endless
    for prompt, whole, cut in zip(prompts, endless, model.generate(prompts, 40), strict=True):
        ends = [index for index in range(len(prompt), len(whole)) if whole[index] in stops]
        assert cut == whole[: min(ends, default=len(whole)) + 1]
        assert list(model.stream(prompt, 40)) == cut[len(prompt) :]
    assert len(model.generate([stops[0]], 2)) > 1  # one in the prompt does not count


def test_an_overflow_is_named_and_spoils_no_later_call(device):
    tensors = seeded_weights(SMALL)
    tensors["wpe.weight"][20] = 1e5
    model = tw.llm.GPT2Model(SMALL, tensors, dtype="float16", device=device)
    expected = model.generate([[1], [2, 3, 4]], 10)
    with pytest.raises(RuntimeError, match="after prompt 1 and 18 new tokens; .* try bfloat16"):
        model.generate([[1], [2, 3, 4]], 25)
    assert model.generate([[1], [2, 3, 4]], 10) == expected


def test_the_whole_context_can_be_filled(model):
    assert model.generate([1, 2], 0) == [1, 2]
    assert list(model.stream([1, 2], 0)) == []
    assert len(model.generate([1, 2], 94)) == len(model.generate([1] * 95, 1)) == 96


def test_ids_may_be_any_sequence_or_array(model):
    expected = model.generate([3, 1, 4], 5)
    for ids in ((3, 1, 4), np.array([3, 1, 4], np.uint8), tw.from_numpy(np.array([3, 1, 4]))):
        assert model.generate(ids, np.int64(5)) == expected
        assert_same_bits(model.logits(ids), model.logits([3, 1, 4]))
    assert model.generate(np.array([[3, 1, 4]]), 5) == [expected]


def test_streams_can_be_interleaved_and_abandoned(model):
    first, second = model.generate([1], 30)[1:], model.generate([2, 3], 30)[2:]
    abandoned, paused = model.stream([7], 90), model.stream([1], 30)
    assert next(paused) == first[0]
    next(abandoned)
    del abandoned
    assert list(zip(paused, model.stream([2, 3], 30), strict=False)) == list(
        zip(first[1:], second, strict=False)
    )
    assert model.generate([1], 30)[1:] == first


def test_a_stream_and_logits_outlive_their_model(device):
    model = Seeded(SMALL, "float16", device).model
    expected, exact = model.generate([1], 20)[1:], model.logits([1, 2]).to_numpy()
    stream, logits = model.stream([1], 20), model.logits([1, 2])
    del model
    assert list(stream) == expected
    assert_same_bits(logits, exact)


def test_threads_share_a_model(model):
    expected = [model.generate([token], 20) for token in range(8)]

    def work(token):
        return model.generate([token], 20) if token % 2 else [token, *model.stream([token], 20)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == expected


@pytest.fixture
def ctrl_c_raises():
    """A process that was started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_raises")
def test_ctrl_c_ends_a_generation_and_leaves_the_model_whole(device):
    model = Seeded(small(n_positions=200_000, n_embd=16, n_head=1), "float32", device).model
    expected = model.generate([1], 5)
    timer = threading.Timer(0.05, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.generate([1], 199_999)  # minutes of work
    timer.join()
    assert model.generate([1], 5) == expected


def test_memory_is_the_weights_and_the_cache(device):
    config = small(vocab_size=30_000, n_embd=128, n_positions=64)
    tensors = seeded_weights(config)
    weight_bytes = 2 * sum(tensor.size for tensor in tensors.values())
    tensors["lm_head.weight"] = tensors["wte.weight"].copy()
    gc.collect()
    tw.synchronize(device)
    before = tw.memory_stats(device).in_use
    tw.reset_peak_memory(device)

    model = tw.llm.GPT2Model(config, tensors, dtype="float16", device=device)
    assert tw.memory_stats(device).in_use - before == weight_bytes
    model.generate([1, 2, 3], 8)
    assert tw.memory_stats(device).in_use - before < 1.1 * weight_bytes
    assert tw.memory_stats(device).peak - before < weight_bytes + (5 << 20)
    del model
    assert tw.memory_stats(device).in_use == before


def test_a_model_belongs_to_the_context_that_loaded_it(device):
    context = tw.scheduler.create_context("gpt2", 2 * tw.scheduler.MB, device=device)
    config = small(n_positions=4000)
    try:
        model = context.submit(lambda: Seeded(config, "float16", device).model).result()
        loaded = context.stats().used_vram
        expected = Seeded(config, "float16", device).model.generate([1], 40)
        assert model.generate([1], 40) == expected
        assert context.stats().used_vram > loaded > 0
        with pytest.raises(MemoryError, match="gpt2"):
            model.generate([1] * 3900, 90)
    finally:
        tw.scheduler.destroy_context("gpt2")
    assert model.generate([1], 40) == expected


@pytest.mark.parametrize("method", ["logits", "generate", "stream"])
@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        ([], ValueError, "the prompt is empty"),
        ([1, 211], ValueError, "id 211 at position 1, which is out of range; expected 0 to 210"),
        ([-1], ValueError, "id -1 at position 0"),
        ([2**32], ValueError, "id 4294967296 at position 0"),
        ([1] * 97, ValueError, "too long, at 97 tokens; expected 96 at most"),
        ([1.0], TypeError, "an id is 1.0; expected an integer"),
        ("Hello", TypeError, "Tokenizer.encode"),
        (5, TypeError, "expected a list of ids"),
    ],
)
def test_a_bad_prompt_is_named(method, ids, error, message):
    model = Seeded(SMALL, "float32", "cpu").model
    with pytest.raises(error, match=f"{method}: .*{message}"):
        getattr(model, method)(ids)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ids": [[1], []]}, ValueError, "prompt 1 is empty"),
        ({"ids": [[1], 2]}, TypeError, "a prompt is 2"),
        ({"max_new_tokens": 95}, ValueError, "max_new_tokens=95; .* leaves room for 94"),
        ({"max_new_tokens": -1}, ValueError, "max_new_tokens is -1"),
        ({"max_new_tokens": None}, TypeError, "max_new_tokens is None"),
        ({"temperature": -1}, ValueError, "temperature is -1"),
        ({"temperature": float("nan")}, ValueError, "temperature is nan"),
        ({"temperature": "hot"}, TypeError, "temperature is 'hot'"),
        ({"top_k": 0}, ValueError, "top_k is 0"),
        ({"top_p": 0}, ValueError, "top_p is 0"),
        ({"top_p": 1.5}, ValueError, "top_p is 1.5"),
        ({"seed": 0.5}, TypeError, "seed is 0.5"),
    ],
)
def test_a_bad_option_is_named(options, error, message):
    model = Seeded(SMALL, "float32", "cpu").model
    with pytest.raises(error, match=f"generate: .*{message}"):
        model.generate(**{"ids": [1, 2], **options})
