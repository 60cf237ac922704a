"""Eight threads at once, each on a stream of its own."""

import pytest

import tilewright as tw
from stress_support import (
    DECODERS,
    FACTORIZATIONS,
    OPS,
    THREADS,
    at_once,
    on,
    quantized_decoder,
    seeded_model,
)
from support import GPU_TIERS
from tilewright._catalogue.case import as_tuple
from tilewright._catalogue.formulas import wide


def on_own_streams(work, tier):
    def on_own_stream(thread):
        with tw.use_tier(tier.name), tw.Stream(device=tier.device):
            return work(thread)

    return at_once(on_own_stream)


def assert_as_alone(op, results, alone):
    for result, expected in zip(as_tuple(results), as_tuple(alone), strict=True):
        if result.device == "cpu":  # where OpenBLAS's order of sums follows the threads that it has
            op.check(result, [wide(expected)], op.dtypes[0])
        else:
            assert result.to_numpy().tobytes() == expected.to_numpy().tobytes(), op


@pytest.fixture
def calls(tier):
    """Each op at two sizes, of which the odd one takes scratch, and the results of one thread."""
    made = []
    for op in OPS.values():
        for m, n, k in [(72, 136, 64), (67, 45, 131)]:
            values = op.values(op.dtypes[0], 3 if op.family in FACTORIZATIONS else m, n, k)
            operands = on(tier.device, values)
            results = op.call(*operands)
            op.check(results, op.exact(values), op.dtypes[0])
            made.append((op, operands, results))
    return made


def in_turn_from(thread, calls):
    first = thread * len(calls) // THREADS
    return calls[first:] + calls[:first]


def test_every_op_gives_what_it_gives_alone(tier, calls):
    def work(thread):
        # The clones are dropped while their kernels are still queued.
        return [
            (op, op.call(*(array.clone() if thread % 2 else array for array in operands)), alone)
            for op, operands, alone in in_turn_from(thread, calls) * 2
        ]

    for results in on_own_streams(work, tier):
        for outcome in results:
            assert_as_alone(*outcome)


@pytest.mark.gpu
@pytest.mark.parametrize("tier", GPU_TIERS, indirect=True)
def test_threads_capture_and_replay_while_others_wait_for_the_device(tier, calls):
    def work(thread):
        results = []
        for op, operands, alone in in_turn_from(thread, calls)[:24]:
            with tw.Graph() as graph:
                results.append((op, op.call(*operands), alone))
            graph.replay()
            if thread == 0:
                tw.release_cached_memory()
        return results

    for results in on_own_streams(work, tier):
        for outcome in results:
            assert_as_alone(*outcome)


def test_threads_load_models_and_generate(tier):
    def work(thread):
        model = seeded_model(tier.device, "bfloat16")
        return [model.generate([thread] * length, 12) for length in (1, 30, 60)]

    assert on_own_streams(work, tier) == [work(thread) for thread in range(THREADS)]


def test_threads_load_quantized_models_of_several_families(tier):
    def work(thread):
        model = quantized_decoder(tier.device, [*DECODERS][thread % len(DECODERS)])
        return [model.generate([thread] * length, 6) for length in (1, 30)]

    assert on_own_streams(work, tier) == [work(thread) for thread in range(THREADS)]
