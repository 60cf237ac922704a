"""Execution contexts: names, budgets, futures and shares of the SMs."""

import asyncio
import contextvars
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilewright as tw
from support import assert_same_bits, randn, stall, to_float64
from tilewright import scheduler
from tilewright.scheduler import KB, MB, create_context, destroy_context

PATIENCE = 60  # seconds, before a test that would hang fails


@pytest.fixture(autouse=True)
def _no_context_is_left():
    yield
    for name in scheduler.list_contexts():
        destroy_context(name)


def used(context):
    return context.stats().used_vram


def relative_error(actual, exact):
    return np.linalg.norm(to_float64(actual) - exact) / np.linalg.norm(exact)


def test_contexts_are_found_by_name(device):
    first = create_context("first", 1.5 * MB, priority="high", device=device)
    create_context("second", device=device)
    assert scheduler.get_context("first") is first
    assert scheduler.list_contexts() == ["first", "second"]
    sms = tw.get_device_capabilities(device).sm_count
    assert scheduler.stats() == {"first": (0, 0, 1536 * KB, sms), "second": (0, 0, 0, sms)}
    with pytest.raises(ValueError, match="'first', which is taken"):
        create_context("first")

    destroy_context("first")
    for op in (scheduler.get_context, destroy_context):
        with pytest.raises(ValueError, match=r"no context 'first'; there are \['second'\]"):
            op("first")
    successor = create_context("first", device=device)
    for use in (first.__enter__, lambda: first.submit(int), lambda: destroy_context(first)):
        with pytest.raises(RuntimeError, match="'first' has been destroyed"):
            use()
    assert scheduler.get_context("first") is successor


@pytest.mark.parametrize(
    ("argument", "error", "values"),
    [
        ("name", TypeError, [None, 3]),
        ("max_vram", ValueError, [-1, 0.5, float("nan"), float("inf"), 2**70]),
        ("max_vram", TypeError, ["1GB", None, True]),
        ("priority", ValueError, ["urgent"]),
        ("priority", TypeError, [0, None]),
        ("sm_share", ValueError, [0, -0.5, 1.01, 50, float("nan")]),
        ("sm_share", TypeError, ["half", True]),
        ("device", ValueError, ["gpu"]),
    ],
)
def test_a_wrong_argument_is_named(argument, error, values):
    for value in values:
        with pytest.raises(error, match=f"create_context: .*{argument}"):
            create_context(**{"name": "x", argument: value})
    assert scheduler.list_contexts() == []


class TestBudget:
    def test_going_over_fails_in_that_context_only(self, device):
        small = create_context("small", MB, device=device)
        other = create_context("other", 4 * MB, device=device)
        with small:
            full = tw.zeros(MB, "uint8")
            with pytest.raises(MemoryError, match=f"'small' is out of memory.* max_vram of {MB}"):
                tw.empty(1, "uint8")
            with other:
                neighbour = tw.ones(2 * MB, "uint8")
            del full
            assert tw.ones(8).to_numpy().sum() == 8
        outside = tw.empty(8 * MB, "uint8", device)
        assert small.stats()[:3] == (0, MB, MB)
        assert used(other) == neighbour.nbytes < outside.nbytes

    @given(st.lists(st.integers(-3, 600), max_size=30))
    def test_it_counts_exactly(self, device, steps):
        context, live, peak = create_context("counted", 1000, device=device), [], 0
        try:
            for size in steps:
                with context:
                    if size <= 0:
                        del live[:-size]
                    elif sum(array.nbytes for array in live) + size > 1000:
                        with pytest.raises(MemoryError):
                            tw.empty(size, "uint8")
                    else:
                        live.append(tw.empty(size, "uint8"))
                total = sum(array.nbytes for array in live)
                peak = max(peak, total)
                assert context.stats()[:2] == (total, peak)
        finally:
            destroy_context(context)

    def test_scratch_counts(self, device):
        a = tw.ones((301, 602), "float16", device)[:, ::2]  # widened on the CPU, staged on a GPU
        out = tw.empty(a.shape, "float16", device)
        roomy, tight = (create_context(str(size), size, device=device) for size in (0, 8))
        with roomy:
            tw.matmul(a, a, out=out)
        assert used(roomy) == 0 < roomy.stats().peak_vram
        with tight, pytest.raises(MemoryError, match="'8' is out of memory"):
            tw.matmul(a, a, out=out)
        assert used(tight) == 0

    def test_threads_cannot_overdraw_it_together(self, device):
        context = create_context("shared", 100 * KB, device=device)

        def grab(_):
            with context:
                try:
                    return tw.empty(KB, "uint8")
                except MemoryError:
                    return None

        with ThreadPoolExecutor(8) as pool:
            arrays = list(pool.map(grab, range(300)))
        assert sum(array is not None for array in arrays) == 100

    def test_memory_that_cannot_be_had_is_not_charged(self, device):
        with create_context("greedy", device=device) as context, pytest.raises(MemoryError):
            tw.empty(1 << 60, "uint8")
        assert context.stats()[:2] == (0, 0)

    def test_arrays_outlive_their_context(self, device):
        gc.collect()
        tw.synchronize(device)
        before = tw.memory_stats(device).in_use
        with create_context("old", MB, device=device):
            survivor = tw.ones((64, 64))
        destroy_context("old")
        gc.collect()
        successor = create_context("new", MB, device=device)
        assert tw.memory_stats(device).in_use == before + survivor.nbytes
        assert (survivor @ survivor).to_numpy().min() == 64
        del survivor
        assert (used(successor), tw.memory_stats(device).in_use) == (0, before)

    def test_dropped_exports_do_not_fill_it(self, device):
        gc.collect()
        tw.synchronize(device)
        before = tw.memory_stats(device).in_use
        with create_context("exporter", 3 * MB, device=device) as context:
            for _ in range(20):
                tw.zeros(MB, "uint8").__dlpack__()
                assert used(context) == 0
                assert tw.memory_stats(device).in_use <= before + 3 * MB

    def test_a_chain_of_jax_results_fits(self, device):
        jax = pytest.importorskip("jax")
        try:
            x = jax.device_put(np.eye(512, dtype=np.float32), jax.devices(device)[0])
        except RuntimeError:
            pytest.skip(f"JAX has no {device}")
        with create_context("jax", 12 * MB, device=device):
            for _ in range(40):
                x = tw.matmul(x, x)
        assert np.trace(x) == 512

    def test_framework_tensors_keep_their_allocator(self, device):
        torch = pytest.importorskip("torch")
        a = torch.ones(256, 256, device=device)
        with create_context("tiny", 8, device=device) as context:
            assert tw.matmul(a, a).min() == 256
        assert context.stats().peak_vram == 0


class TestFutures:
    def test_tasks_run_in_order_inside_the_context(self, device):
        context, order = create_context("worker", device=device), []

        def task(index, *, size):
            order.append(index)
            return tw.ones(size, "uint8")

        futures = [context.submit(task, index, size=KB) for index in range(10)]
        assert [future.result(PATIENCE).to_numpy().sum() for future in futures] == [KB] * 10
        assert (order, used(context)) == (list(range(10)), 10 * KB)

    def test_an_error_reaches_the_future_and_the_context_carries_on(self, device):
        context = create_context("worker", KB, device=device)
        with pytest.raises(MemoryError, match="'worker'"):
            context.submit(tw.zeros, MB).result(PATIENCE)
        with pytest.raises(ZeroDivisionError):
            context.submit(divmod, 1, 0).result(PATIENCE)
        with pytest.raises(TypeError, match="fn is a int"):
            context.submit(3)
        assert context.submit(tw.ones, 1).result(PATIENCE).item() == 1

    def test_a_task_that_runs_out_of_memory_gives_back_what_it_had(self, device):
        def greedy():
            arrays = []
            while True:
                arrays.append(tw.empty(KB, "uint8"))

        context = create_context("worker", np.float32(8 * KB), device=device)
        future = context.submit(greedy)
        assert isinstance(future.exception(PATIENCE), MemoryError)
        assert context.stats()[:2] == (0, 8 * KB)

    def test_an_async_function_is_refused(self):
        with pytest.raises(TypeError, match="fn is an async function"):
            create_context("worker").submit(asyncio.sleep, 0)

    def test_synchronize_waits_for_tasks_unless_it_is_in_one(self, device):
        context, released = create_context("worker", device=device), threading.Event()
        futures = [context.submit(released.wait, PATIENCE), context.submit(context.synchronize)]
        threading.Timer(0.05, released.set).start()
        context.synchronize()
        assert [future.result(0) for future in futures] == [True, None]

    def test_contexts_run_at_once_under_asyncio(self, device, rng):
        contexts = [create_context(name, device=device) for name in "abcd"]
        values = [randn(rng, (65, 65)) for _ in contexts]
        all_started = threading.Barrier(len(contexts))

        def square(matrix):
            all_started.wait(PATIENCE)
            array = tw.from_numpy(matrix)
            return array @ array

        async def main():
            pairs = zip(contexts, values, strict=True)
            return await asyncio.gather(*(context.run(square, a) for context, a in pairs))

        for a, product in zip(map(to_float64, values), asyncio.run(main()), strict=True):
            assert relative_error(product, a @ a) < 2e-6

    def test_a_task_inherits_the_tier_and_context_variables(self, tier):
        variable = contextvars.ContextVar("variable")
        variable.set("inherited")

        def task():
            ones = tw.ones((256, 256), "float16")
            tw.matmul(ones, ones)
            return tw.last_kernel().tier, variable.get()

        context = create_context("worker", device=tier.device)
        kernel_tier, value = context.submit(task).result(PATIENCE)
        assert kernel_tier in tier.kernel_tiers
        assert value == "inherited"

    def test_destroying_waits_for_what_was_submitted(self, device):
        context, released = create_context("worker", device=device), threading.Event()

        def enters_again():
            with context:
                return tw.ones(1).item()

        futures = [context.submit(released.wait, PATIENCE), context.submit(enters_again)]
        threading.Timer(0.05, released.set).start()
        destroy_context("worker")
        assert [future.result(0) for future in futures] == [True, 1]

    def test_a_task_may_destroy_its_own_context(self, device):
        create_context("worker", device=device).submit(destroy_context, "worker").result(PATIENCE)
        assert scheduler.list_contexts() == []


def test_a_context_is_entered_by_one_thread_and_left_in_any_order(device):
    outer, inner = (create_context(name, device=device) for name in ("outer", "inner"))
    outer.__enter__()
    inner.__enter__()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(tw.empty, 100, "uint8", device).result()
    outer.__exit__()
    tw.empty(10, "uint8")
    inner.__exit__()
    tw.empty(100, "uint8", device)
    assert (outer.stats().peak_vram, inner.stats().peak_vram) == (0, 10)


def test_shares_add_up_to_one_at_most(device):
    halves = [create_context(name, sm_share=0.5, device=device) for name in "ab"]
    with pytest.raises(ValueError, match="sm_share is 0.1 and other contexts have 1;"):
        create_context("c", sm_share=0.1, device=device)
    total = tw.get_device_capabilities(device).sm_count
    counts = [half.stats().sm_count for half in halves]
    assert sum(counts) <= total
    assert min(counts) >= total / 2 - 8
    destroy_context("a")
    destroy_context("b")
    assert create_context("c", sm_share=1, device=device).stats().sm_count == total


@pytest.mark.gpu
class TestOnTheGpu:
    @pytest.mark.parametrize("shares", [(0.5, 0.5), (0.01, 0.9)])
    def test_ops_are_right_on_a_share_of_the_sms(self, gpu_tier, rng, shares):
        a, b = randn(rng, (2, 1100, 520), "float16")
        tall = randn(rng, (4096, 64))

        def work():
            q, r = tw.linalg.qr(tw.from_numpy(tall))
            return tw.linear(tw.from_numpy(a), tw.from_numpy(b)), q, r

        contexts = [create_context(str(i), sm_share=share) for i, share in enumerate(shares)]
        for future in [context.submit(work) for context in contexts]:
            product, q, r = future.result(PATIENCE)
            assert relative_error(product, to_float64(a) @ to_float64(b).T) < 4e-4
            assert relative_error(to_float64(q) @ to_float64(r), to_float64(tall)) < 2e-6

    @pytest.mark.parametrize("sm_share", [None, 0.25])
    def test_a_graph_belongs_to_the_context_of_its_capture(self, rng, sm_share):
        x = tw.from_numpy(randn(rng, (301, 602), "float16"))[:, ::2]  # staged, so it needs scratch
        graph = tw.Graph()
        with create_context("graphs", sm_share=sm_share) as context:
            with graph:
                captured = x @ x
            assert used(context) > captured.nbytes
            graph.replay()
            assert_same_bits(captured, x @ x)
        del graph, captured
        assert used(context) == 0

    @pytest.mark.parametrize("stream", ["own", "ours", "torch"])
    def test_a_future_waits_for_the_gpu(self, stream):
        torch = pytest.importorskip("torch") if stream == "torch" else None
        other = tw.Stream()

        def task():
            if torch:
                square = torch.ones(8192, 8192, device="cuda")
                tw.matmul(square, square)
                return torch.cuda.current_stream()
            if stream == "ours":
                with other:
                    stall()
                return other
            stall()
            done = tw.Event()
            done.record()
            return done

        assert create_context("worker").submit(task).result(PATIENCE).query()

    def test_an_array_moves_between_contexts_in_order(self):
        writer, reader = (create_context(name, sm_share=0.5) for name in ("writer", "reader"))
        array = tw.zeros(1 << 18)
        with writer:
            stall()
            array[:] = 7
        with reader, tw.Stream():
            assert array.clone().to_numpy().min() == 7

    def test_a_capture_refuses_another_context(self):
        context = create_context("other")
        with pytest.raises(RuntimeError, match=r"tw\.Graph"), tw.Graph(), context:
            pass

    def test_the_cpu_is_outside_a_gpu_budget(self):
        with create_context("gpu", KB):
            assert tw.zeros(MB, device="cpu").device == "cpu"
