"""What takes a process of its own: a full device, signals, the exit, forks and a missing driver."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tilewright as tw

PATIENCE = 120

PRELUDE = f"""
import os, sys, threading, time
sys.path.insert(0, {str(Path(__file__).parent)!r})
import numpy as np, tilewright as tw
from stress_support import OPS, on, seeded_model
device = sys.argv[1]

def run_every_op(suppress=()):
    failures = 0
    for op, values, operands in calls:
        try:
            op.check(op.call(*operands), op.exact(values), op.dtypes[0])
        except suppress:
            failures += 1
    return failures

def prepare_every_op():
    drawn = [(op, op.values(op.dtypes[0], 3, 45, 67)) for op in OPS.values()]
    return [(op, values, on(device, values)) for op, values in drawn]
"""


def start(code, device, **environment):
    return subprocess.Popen(
        [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(code), device],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What it printed, once it has ended cleanly."""
    try:
        printed, complaints = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert (process.returncode, complaints) == (0, "")
    return printed.splitlines()


@pytest.mark.gpu
@pytest.mark.alone
def test_a_full_gpu_refuses_and_then_carries_on():
    """No kernel has been loaded when it fills up, and loading one takes memory too."""
    code = """
        calls, hoard = prepare_every_op(), []
        for size in (1 << 32, 1 << 28, 1 << 24):
            try:
                while True:
                    hoard.append(tw.empty(size, "uint8"))
            except MemoryError as error:
                refusal = error
        print(refusal)
        run_every_op(suppress=MemoryError)
        for attempt in (lambda: seeded_model(device).generate([1], 9), tw.Stream, tw.Graph):
            try:
                attempt()
            except MemoryError:
                pass
        hoard.clear()
        print(run_every_op(), len(seeded_model(device).generate([1], 9)))
    """
    refusal, afterwards = finish(start(code, "cuda"))
    assert refusal.startswith("out of memory on cuda:0: cannot allocate 16777216 bytes")
    assert afterwards == "0 10"


@pytest.mark.gpu
@pytest.mark.alone
def test_a_gpu_that_another_library_has_filled_refuses_and_then_carries_on():
    """It leaves no room for any kernel, and the driver never recovers from a load that fails."""
    code = """
        import ctypes
        calls, hoard, driver = prepare_every_op(), [], ctypes.CDLL("libcuda.so.1")
        for size in (1 << 32, 1 << 26, 1 << 21):
            address = ctypes.c_uint64()
            while driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)) == 0:
                hoard.append(address.value)
        print(run_every_op(suppress=MemoryError) > 0)
        for address in hoard:
            driver.cuMemFree_v2(ctypes.c_uint64(address))
        print(run_every_op())
    """
    assert finish(start(code, "cuda")) == ["True", "0"]


def test_a_full_address_space_refuses_and_then_carries_on():
    code = """
        import resource
        calls, hoard = prepare_every_op(), []
        run_every_op()
        pages = int(open("/proc/self/statm").read().split()[0])
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (1 << 28), hard))
        ones = tw.ones((2048, 2048), device="cpu")
        try:
            while True:
                hoard.append(tw.relu(ones))
        except MemoryError as error:
            print(error)
        hoard.clear()
        print(run_every_op())
    """
    refusal, failures = finish(start(code, "cpu"))
    assert refusal.startswith("out of memory on cpu: cannot allocate 16777216 bytes")
    assert failures == "0"


@pytest.mark.parametrize(
    "generation",
    [
        "model.generate([1], 499_999)",
        "list(model.stream([1], 499_999))",
        "model.generate([[1], [2, 3]], 499_990, temperature=1.0)",
    ],
)
def test_sigint_ends_a_generation_and_leaves_the_model_whole(device, generation):
    code = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = seeded_model(device, n_positions=500_000, n_embd=8, n_head=1)
        expected = model.generate([1], 5)
        threading.Timer(0.1, print, ["generating"]).start()
        try:
            {generation}  # many minutes of work
        except KeyboardInterrupt:
            print(model.generate([1], 5) == expected)
    """
    process = start(code, device)
    assert process.stdout.readline() == "generating\n"
    process.send_signal(signal.SIGINT)
    assert finish(process) == ["True"]


AT_EXIT = {
    "everything alive": """
        model = seeded_model(device)
        tokens = model.stream([1], 90)
        next(tokens)
        context = tw.scheduler.create_context("left open", 1 << 26, device=device).__enter__()
        calls = prepare_every_op()
        results = [op.call(*operands) for op, _, operands in calls]
        context.submit(run_every_op)
        tw.use_tier(tw.available_tiers(device)[-1]).__enter__()
        if device == "cuda":
            graph = tw.Graph().__enter__()
            tw.relu(results[0])
    """,
    "ops in finalizers": """
        import atexit
        class Late:
            def __del__(self, ones=tw.ones((8, 8), device=device), write=os.write):
                if (ones @ ones)[0, 0].clone().shape != ():
                    write(2, b"wrong")
        late = Late()
        atexit.register(lambda: seeded_model(device).generate([1], 3))
    """,
    "daemon threads at work": """
        started = threading.Barrier(4)
        def repeat(call):
            call()
            started.wait()
            while True:
                call()
        square = tw.from_numpy(np.random.default_rng(0).random((700, 700), "float32"), device)
        model = seeded_model(device)
        for call in (
            lambda: square @ square,
            lambda: tw.linalg.qr(square),
            lambda: model.generate([1], 90),
        ):
            threading.Thread(target=repeat, args=[call], daemon=True).start()
        started.wait()
        time.sleep(0.05)
    """,
}


@pytest.mark.parametrize("state", AT_EXIT)
def test_the_exit_is_clean(device, state):
    code = textwrap.dedent(AT_EXIT[state]) + "print('done')"
    # With no threads of its own to wait for, OpenBLAS frees its buffers at once.
    assert finish(start(code, device, OPENBLAS_NUM_THREADS="1")) == ["done"]


def test_a_forked_child_has_the_cpu_and_is_told_that_it_has_no_gpu(device):
    code = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking a process with threads
        calls = prepare_every_op()
        run_every_op()
        if os.fork() == 0:
            try:
                print(run_every_op())
            except tw.CudaError as error:
                print(error)
            device = "cpu"
            calls = prepare_every_op()
            print(run_every_op())
            sys.exit()
        print(os.wait()[1], run_every_op())
    """
    inherited, on_the_cpu, parent = finish(start(code, device))
    assert inherited == "0" if device == "cpu" else "fork" in inherited
    assert (on_the_cpu, parent) == ("0", "0 0")


@pytest.mark.parametrize("missing", ["driver", "GPU"])
def test_without_a_driver_or_a_gpu_the_cpu_serves(missing, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("found first, and cannot be loaded")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    hidden = {"LD_LIBRARY_PATH": path} if missing == "driver" else {"CUDA_VISIBLE_DEVICES": ""}
    code = """
        device = None
        calls = prepare_every_op()
        print(tw.is_cuda_available(), tw.available_tiers(), tw.ones(1).device, run_every_op())
        try:
            tw.ones(1, device="cuda")
        except tw.CudaError as error:
            print(error)
    """
    state, refusal = finish(start(code, "cpu", **hidden))
    assert state == "False ['cpu'] cpu 0"
    here = tw.cuda_unavailable_reason()
    assert (here or {"driver": "no NVIDIA driver", "GPU": "no CUDA-capable"}[missing]) in refusal
