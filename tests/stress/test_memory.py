"""Memory stays flat over many calls, and running out of it harms no later call."""

import contextlib
import ctypes
import gc
import itertools
import re
import sys

import numpy as np
import pytest

import tilewright as tw
from stress_support import FACTORIZATIONS, OPS, on, seeded_model


class MallocInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


def malloc_bytes():
    """In use, by us and by the driver. Unlike the resident size, it shows a leak of a few bytes."""
    function = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if function is None:
        pytest.skip("needs glibc 2.33")
    function.restype = MallocInfo
    fields = function().fields
    return fields[4] + fields[7]  # hblkhd and uordblks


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


@contextlib.contextmanager
def budget(size, device):
    context = tw.scheduler.create_context("short", size, device=device)
    try:
        with context:
            yield context
    finally:
        tw.scheduler.destroy_context(context)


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
    dtype = op.dtypes[0]
    values = op.values(dtype, 3 if op.family in FACTORIZATIONS else 35, 45, 131)
    operands = on(tier.device, values)
    results, failures = budgets_up_to_enough(lambda: op.call(*operands), tier.device)
    assert failures > 0
    op.check(results, op.exact(values), dtype)


def test_each_allocation_of_a_model_may_fail(device):
    def load_and_generate():
        return seeded_model(device, "float16").generate([[1, 2, 3], [4] * 40], 5)

    tokens, failures = budgets_up_to_enough(load_and_generate, device)
    assert failures >= 3  # in loading, in the cache and in a step, at least
    assert tokens == load_and_generate()
