"""Determinism, graphs, streams, threads and scratch memory."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
from qr_checks import GPU_TIERS, check_families, engines, every_shape
from support import assert_same_bits, place, randn

every_gpu_engine = engines(GPU_TIERS)
every_path = every_shape((50, 20, 12), (3, 180, 140), (2, 40, 90), (2, 2100, 40))


def all_ops(mode, a):
    h, tau = tw.linalg.geqrf(a, precision=mode.precision)
    q, r = tw.linalg.qr(a, precision=mode.precision)
    return [
        *(h, tau, q, r),
        tw.linalg.householder_product(h, tau),
        tw.linalg.ormqr(h, tau, a, transpose=True),
        tw.linalg.solve_triangular(r[..., : r.shape[-2]], r, upper=True),
        tw.linalg.lstsq(a, q),
    ]


def assert_all_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert_same_bits(result, wanted)


@engines(("cpu", "sm90"))
@every_path
def test_repeated_calls(tier, mode, shape, rng):
    a = place(randn(rng, shape, mode.dtype), tier.device)
    assert_all_same(all_ops(mode, a), all_ops(mode, a))


@every_gpu_engine
@every_path
def test_graph_replay_equals_eager(tier, mode, shape, rng):
    a = place(randn(rng, shape, mode.dtype), "cuda")
    with tw.Graph() as graph:
        captured = all_ops(mode, a)
    for _ in range(2):
        a[...] = place(randn(rng, shape, mode.dtype), "cuda")
        graph.replay()
        assert_all_same(captured, all_ops(mode, a))


def test_a_hundred_times_on_a_side_stream(gpu_tier, rng):
    a = tw.from_numpy(randn(rng, (2048, 1024)), device="cuda")
    expected = tw.linalg.geqrf(a)
    with tw.Stream():
        # The differences are summed on the device, so that the calls follow each other closely.
        squares = tw.zeros(())
        for _ in range(100 if gpu_tier.name == tw.available_tiers()[0] else 5):
            for result, wanted in zip(tw.linalg.geqrf(a), expected, strict=True):
                difference = result - wanted
                squares = squares + tw.sum(difference * difference)
        assert squares.item() == 0


@every_gpu_engine
def test_streams_share_no_scratch(tier, mode, rng):
    inputs = [place(randn(rng, (2, 1100, 70), mode.dtype), "cuda") for _ in range(3)]
    expected = [all_ops(mode, a) for a in inputs]
    tw.synchronize()
    results = []
    for a in inputs:
        with tw.Stream():
            results.append(all_ops(mode, a))
    for actual, wanted in zip(results, expected, strict=True):
        assert_all_same(actual, wanted)


@engines(("simt", "sm90"), tf32=False)
@every_shape((100000, 16, 16), (9000, 65, 65), (96, 511, 512), (1, 20000000, 2), (8, 40, 70000))
def test_scratch_stays_under_the_input_plus_64_mib(tier, mode, shape):
    def scratch_bytes(op, *arguments):
        tw.reset_peak_memory("cuda")
        results = op(*arguments)
        stats = tw.memory_stats("cuda")
        del results
        return stats.peak - stats.in_use

    a = tw.zeros(shape, mode.dtype, "cuda")
    limit = a.nbytes + (64 << 20)
    assert scratch_bytes(tw.linalg.geqrf, a) < limit
    assert scratch_bytes(tw.linalg.qr, a) < limit
    assert scratch_bytes(tw.linalg.qr, a, "r") < limit
    assert scratch_bytes(tw.linalg.householder_product, *tw.linalg.geqrf(a)) < limit


def test_calls_from_several_threads(rng):
    inputs = [randn(rng, (16, 60, 50)) for _ in range(6)]
    with ThreadPoolExecutor(3) as pool:
        for result, a in zip(pool.map(tw.linalg.qr, inputs), inputs, strict=True):
            assert_all_same(result, tw.linalg.qr(a))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_batch_on_the_cpu_does_not_depend_on_the_thread_count(threads, rng, tmp_path):
    a = randn(rng, (24, 130, 110))
    np.save(tmp_path / "a.npy", a)
    program = "import numpy as np, tilewright as tw; np.save('q', tw.linalg.qr(np.load('a.npy')).Q)"
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": str(threads)}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    assert_same_bits(np.load(tmp_path / "q.npy"), tw.linalg.qr(a).Q)


@engines(("sm90",), tf32=False)
@pytest.mark.parametrize("share", [0.07, 0.13, 0.5, 0.93, 0.98])
def test_clusters_fit_a_share_of_the_sms(tier, mode, share):
    context = tw.scheduler.create_context("qr", sm_share=share)
    try:
        with context:
            for rows in 1000, 4000, 8000:
                check_families(tier, mode, rows, 70, ["dense"])
    finally:
        tw.scheduler.destroy_context("qr")
