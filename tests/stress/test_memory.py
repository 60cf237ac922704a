"""Memory stays flat over many calls, and running out of it harms no later call."""

import contextlib
import gc
import itertools
import re
import sys

import numpy as np
import pytest

import tilewright as tw
from stress_support import (
    DECODERS,
    FACTORIZATIONS,
    OPS,
    budget,
    malloc_bytes,
    on,
    quantized_decoder,
    seeded_model,
)


def settled_stats(device):
    for _ in range(3):
        gc.collect()
        tw.synchronize(device)
    return tw.memory_stats(device)


def assorted_calls(device, context):
    calls = []
    for op in OPS.values():
        operands = on(device, op.values(op.dtypes[0], 3, 9, 17))
        calls.append(lambda op=op, operands=operands: op.call(*operands))
    square, model, sizes = (
        tw.ones((200, 16), device=device),
        seeded_model(device),
        itertools.count(),
    )

    def new_shape():  # more of them than the planner remembers
        return square[: next(sizes) % 199 + 1] @ square[:16]

    def refused():
        with contextlib.suppress(ValueError):
            tw.matmul(square, square)

    def on_a_new_stream():
        with tw.Stream(device=device):
            tw.relu(square)
            tw.Event(device=device).record()

    def through_dlpack():
        producer = type("Producer", (), {})
        producer.__dlpack__ = staticmethod(tw.relu(square).__dlpack__)
        producer.__dlpack_device__ = staticmethod(square.__dlpack_device__)
        return tw.relu(producer())

    def captured():
        with tw.Graph() as graph:
            tw.softmax(square, axis=0)
        graph.replay()

    def submitted():
        context.submit(tw.relu, square).result()

    calls += [new_shape, refused, on_a_new_stream, through_dlpack, submitted]
    calls += [lambda: np.asarray(square), lambda: model.generate([1, 2], 2)]
    decoder = quantized_decoder(device, "qwen3_moe")
    calls += [lambda: decoder.generate([1, 2], 2), lambda: next(decoder.stream([3], 9))]
    return calls + [captured] * (device == "cuda")


def test_a_hundred_thousand_calls_leave_memory_flat(device, request):
    context = tw.scheduler.create_context("long run", device=device)
    request.addfinalizer(lambda: tw.scheduler.destroy_context(context))
    calls = assorted_calls(device, context)

    def usage_after(count):
        for call in itertools.islice(itertools.cycle(calls), count):
            call()
        stats = settled_stats(device)
        return stats.in_use, stats.reserved, malloc_bytes(), sys.getallocatedblocks()

    rounds = 300
    stretches = max(100_000 // (rounds * len(calls)) + 1, 7)
    usage = [usage_after(rounds * len(calls)) for _ in range(stretches)]
    in_use, reserved, heap, objects = np.diff(usage, axis=0).T
    assert not in_use.any()
    assert reserved.sum() <= 32 << 20  # one step of the driver's pool
    # The driver's tables grow now and then. A leak in any one call would show in every stretch.
    assert heap.sum() < 4 << 20
    assert heap.min() < 16 * rounds
    assert objects.min() < rounds / 2


def budgets_up_to_enough(attempt, device):
    """Each budget is just enough for the allocation that failed under the one before."""
    size, failures = 1, 0
    while True:
        with budget(size, device) as context:
            try:
                return attempt(), failures
            except MemoryError as error:
                asked, in_use = map(int, re.findall(r"(\d+) (?:bytes|in use)", str(error)))
            assert context.stats().used_vram == 0
        size, failures = max(asked + in_use, size + 1), failures + 1


@pytest.mark.parametrize("op", OPS.values(), ids=str)
def test_each_allocation_of_an_op_may_fail(tier, op):
    fail_each_allocation(tier, op, 3 if op.family in FACTORIZATIONS else 35, 45, 131)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        *((name, (2, 290, 270)) for name, op in OPS.items() if op.family in FACTORIZATIONS),
        *((name, (1, 1100, 1030)) for name in ("eigh", "svd", "cholesky", "solve")),
        ("causal_attention", (1, 20_000, 128)),
        *((f"stored_{name}_linear", (3, 40, 8200)) for name in ("mxfp4", "fp8", "int4")),
    ],
    ids=str,
)
def test_so_may_those_of_its_blocked_and_split_kernels(gpu_tier, name, sizes):
    fail_each_allocation(gpu_tier, OPS[name], *sizes)


def fail_each_allocation(tier, op, *sizes):
    dtype = op.dtypes[0]
    values = op.values(dtype, *sizes)
    operands = on(tier.device, values)
    results, failures = budgets_up_to_enough(lambda: op.call(*operands), tier.device)
    assert failures > 0
    op.check(results, op.exact(values), dtype)


@pytest.mark.parametrize("family", ["gpt2", *DECODERS])
def test_each_allocation_of_a_model_may_fail(device, family):
    def load_and_generate():
        is_dense = family == "gpt2"
        model = seeded_model(device, "float16") if is_dense else quantized_decoder(device, family)
        return model.generate([[1, 2, 3], [4] * 40], 5)

    tokens, failures = budgets_up_to_enough(load_and_generate, device)
    assert failures >= 3  # in loading, in the cache and in a step, at least
    assert tokens == load_and_generate()
