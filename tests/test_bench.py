"""The benchmark's method: what it checks, what it times, and what it does when a case fails."""

import contextlib
import dataclasses
import os
import threading

import numpy as np
import pytest

from tilewright.bench.commands import job_for, select_rows
from tilewright.bench.libraries import (
    NumpyLibrary,
    TilewrightLibrary,
    TorchLibrary,
    library_with_peers,
)
from tilewright.bench.measure import measure
from tilewright.bench.spec import Row, sample_of
from tilewright.bench.suites import SUITES, derived, unedited
from tilewright.bench.suites.fused import Geglu, LinearBiasGelu
from tilewright.bench.suites.matmul import Matmul
from tilewright.bench.suites.nvfp4_cases import Experts, Grouped, Moe
from tilewright.bench.suites.pointwise import OPS, MemoryBound
from tilewright.bench.suites.pytorch import RoutedCall, TrainingStep
from tilewright.bench.suites.qr_cases import Geqrf, Qr, SmallProducts, Solve
from tilewright.bench.timing import median_seconds
from tilewright.bench.worker import Worker

SHAPE = (70, 136, 72)
SMALL = Matmul(SHAPE, "float32", "fp32")
ROW = Row("small", "a small product", "NumPy", [SMALL], device="cpu")


class WrongInTheLastColumn(Matmul):
    def prepare(self, library):
        work = super().prepare(library)
        result = work.ours()
        result[:, -1] = 0
        return dataclasses.replace(work, ours=lambda: result)


class Raises(Matmul):
    def prepare(self, library):
        raise MemoryError("no room")


class Dies(Matmul):
    def prepare(self, library):
        os._exit(1)


class Hangs(Matmul):
    def prepare(self, library):
        threading.Event().wait()


def test_a_wrong_result_is_not_timed():
    result = measure(WrongInTheLastColumn(SHAPE, "float32"), NumpyLibrary(), rounds=1)
    assert "wrong result" in result.failure
    assert result.ours_us is None


def test_a_failure_costs_only_its_own_case():
    with contextlib.closing(Worker(timeout=60)) as worker:
        assert (
            worker.run(job_for(ROW, Raises(SHAPE, "float32"), 1)).failure == "MemoryError: no room"
        )
        assert "died" in worker.run(job_for(ROW, Dies(SHAPE, "float32"), 1)).failure
        assert worker.run(job_for(ROW, SMALL, 1)).ratio > 0


def test_a_hang_is_ended():
    with contextlib.closing(Worker(timeout=0.1)) as worker:
        assert "no answer" in worker.run(job_for(ROW, Hangs(SHAPE, "float32"), 1)).failure


@pytest.mark.parametrize(
    "case",
    [
        *(Matmul(SHAPE, "float32", layout=layout) for layout in ("NT", "NN", "TN", "TT")),
        LinearBiasGelu(SHAPE, "float32"),
        Geglu(SHAPE, "float32"),
    ],
    ids=lambda case: case.label,
)
def test_the_peer_computes_the_same_thing(device, case):
    library = library_with_peers(device)
    if isinstance(library, TilewrightLibrary):
        pytest.skip("the GPU's peers need PyTorch with CUDA")
    work = case.prepare(library)
    for call in (work.ours, work.peers[library.name]):
        np.testing.assert_allclose(
            library.to_float64(call()[work.sample]), work.expected, atol=2e-5
        )


@pytest.mark.parametrize(
    "case",
    [
        Geqrf(14, 40, 36, family="mixed", cond=2),
        Qr(14, 40, 36),
        Qr(14, 16, 8, "float64", mode="r"),
        Solve(14, 9, 9, sides=2),
        Solve(3, 30, 9),
    ],
    ids=lambda case: case.label,
)
def test_a_qr_case_notices_one_wrong_element(device, case):
    class Spoiled:
        label = case.label

        def prepare(self, library):
            work = case.prepare(library)
            result = work.ours()
            matrices = getattr(result, "R", result[0] if isinstance(result, tuple) else result)
            matrices[-1, 0, -1] = 0
            return dataclasses.replace(work, ours=lambda: result)

    library = TilewrightLibrary(device)
    assert measure(case, library, rounds=1).failure is None
    assert "wrong result" in measure(Spoiled(), library, rounds=1).failure


EXPERTS = Experts("tiny", total=6, top_k=2, hidden=256, intermediate=128)


@pytest.mark.parametrize(
    "case",
    [*(Grouped(EXPERTS, 9, quantized) for quantized in ("nothing", "both")), Moe(EXPERTS, 9)],
    ids=lambda case: case.label,
)
def test_the_peer_of_an_nvfp4_case_differs_only_by_quantization(device, case):
    torch = pytest.importorskip("torch")
    if not hasattr(torch, "_grouped_mm") or (device == "cuda" and not torch.cuda.is_available()):
        pytest.skip("this PyTorch has no grouped product on that device")
    library = TorchLibrary(device)
    work = case.prepare(library)
    for call, tolerance in [(work.ours, work.tolerance), (work.peers["torch"], 0.25)]:
        difference = library.to_float64(call()[work.sample]) - work.expected
        assert np.linalg.norm(difference) <= tolerance * np.linalg.norm(work.expected)


@pytest.mark.parametrize(
    "case", [Moe(EXPERTS, 9, "float32"), Solve(3, 30, 9)], ids=lambda case: case.label
)
def test_a_numpy_peer_of_the_demo_computes_the_same_thing(case):
    work = case.prepare(NumpyLibrary())
    difference = work.peers["numpy"]()[work.sample] - work.expected
    tolerance = 0.25 if isinstance(case, Moe) else work.tolerance  # its weights are not quantized
    assert np.linalg.norm(difference) <= tolerance * np.linalg.norm(work.expected)


@pytest.mark.parametrize("kind", [TilewrightLibrary, TorchLibrary])
@pytest.mark.parametrize(
    "case",
    [
        *(Matmul(SHAPE, "bfloat16", layout=layout) for layout in ("NT", "NN", "TN", "TT")),
        Matmul(SHAPE, "float32", "tf32x3"),
        LinearBiasGelu(SHAPE, "bfloat16"),
        Geglu(SHAPE, "float16"),
        *(MemoryBound(name, 67, "float16") for name in OPS),
        Grouped(EXPERTS, 70),
        SmallProducts(14, 8, 8),
    ],
    ids=lambda case: case.label,
)
def test_a_gpu_case_passes_on_the_cpu_in_the_libraries_of_a_gpu_run(kind, case):
    if kind is TorchLibrary:
        pytest.importorskip("torch")
    library = kind("cpu")
    work = case.prepare(library)
    difference = library.to_float64(work.ours()[work.sample]) - work.expected
    assert np.linalg.norm(difference) <= work.tolerance * np.linalg.norm(work.expected)


@pytest.mark.parametrize("op", derived.PEERS)
def test_a_derived_op_and_its_peer_compute_the_same_thing(op):
    torch, library = pytest.importorskip("torch"), TorchLibrary("cpu")
    work = derived.Derived(op, 5, 64).prepare(library)
    for result in work.ours(), derived.PEERS[op](torch, *work.ours.args):
        error = np.linalg.norm(work.observe(result) - work.expected)
        assert error <= work.tolerance * np.linalg.norm(work.expected)


@pytest.mark.parametrize("layout", ["NT", "NN", "TN", "TT"])
def test_a_product_has_the_layout_of_its_label(layout):
    operands = Matmul(SHAPE, "float32", layout=layout).prepare(NumpyLibrary()).ours.args
    assert "".join("N" if x.flags.c_contiguous else "T" for x in operands) == layout


def test_only_the_experts_that_get_a_token_count_as_read():
    work = Grouped(EXPERTS, 1, dtype="float32").prepare(NumpyLibrary())
    assert work.bytes_moved == 2 * (256 * 256 * 9 // 16 + 2 * 256 * 4)


@pytest.mark.parametrize("kind", [TrainingStep, RoutedCall])
def test_the_peer_of_a_pytorch_case_computes_the_same_thing(kind):
    pytest.importorskip("torch")
    library = TorchLibrary("cpu")
    work = kind(SHAPE, "float32", "fp32").prepare(library)
    observe = work.observe or (lambda result: library.to_float64(result[work.sample]))
    for call in (work.ours, work.peers["torch"]):
        np.testing.assert_allclose(observe(call()), work.expected, atol=1e-4)


@pytest.mark.parametrize(
    "case",
    [
        unedited.LowRankPca(2, 30, 20, 4),
        unedited.SoapRefresh({8: 2, 12: 1}),
        unedited.ShampooRefresh({8: 2, 12: 1}),
        *unedited.DECLINED_CALLS,
    ],
    ids=lambda case: case.label,
)
def test_an_unedited_program_is_checked_and_timed_both_ways(case):
    pytest.importorskip("torch")
    result = measure(case, TorchLibrary("cpu"), rounds=1, host_time=True)
    assert result.failure is None
    assert result.ratio > 0


def test_a_case_in_tf32_leaves_the_next_its_full_precision():
    torch, library = pytest.importorskip("torch"), TorchLibrary("cpu")
    for case in Matmul(SHAPE, "float32", "tf32"), SmallProducts(14, 8, 8):
        assert measure(case, library, rounds=1).failure is None
    assert torch.get_float32_matmul_precision() == "highest"


def test_the_sides_take_turns_and_outliers_do_not_count():
    turns = []

    class ScriptedClock:
        round_seconds = 1.0

        def time(self, call, count):
            turns.append(call())
            return [100.0 if len(turns) == 3 else {"ours": 1.0, "peer": 2.0}[turns[-1]]] * count

    calls = {"ours": lambda: "ours", "peer": lambda: "peer"}
    assert median_seconds(ScriptedClock(), calls, rounds=3) == {"ours": 1.0, "peer": 2.0}
    assert turns[2:] == ["ours", "peer", "peer", "ours", "ours", "peer"]


@pytest.mark.parametrize("size", [1, 16, 64, 127, 4095, 50257])
def test_the_checked_sample_reaches_every_tile(size):
    indices = np.arange(size)[sample_of(size)]
    assert indices[-1] == size - 1
    assert set(indices // 64) == set(range(-(-size // 64)))


def test_rows_are_selected_by_suite_or_by_name():
    def names(*wanted):
        return [row.name for _, row in select_rows(wanted, "cpu")]

    declared = [row for suite in SUITES for row in suite.rows]
    assert names() == [row.name for row in declared if row.device == "cpu"]
    assert names("fused", "cpu") == ["cpu", "cpu-fused"]
    every_name = [item.name for item in (*SUITES, *declared)]
    assert len(set(every_name)) == len(every_name)
