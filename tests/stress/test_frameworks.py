"""`enable()` at any shapes and strides, from eight threads, short of memory, and for long."""

import contextlib
import gc
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright as tw
from stress_support import at_once, budget, malloc_bytes, strides_for

torch = pytest.importorskip("torch")
twt = pytest.importorskip("tilewright.torch")
linalg = torch.linalg


def eigh(a, b):
    w, v = linalg.eigh(a)
    return w, v * w.unsqueeze(-2) @ v.mT


def svd(a, b):
    u, s, vh = linalg.svd(b, full_matrices=False)
    return s, u * s.unsqueeze(-2) @ vh


def solve_into(a, b):
    return linalg.solve(a, b, out=torch.empty_like(b.flip(0)))


# Of a [..., n, n], which is near the identity, and b [..., n, p].
CALLS = {
    "qr": lambda a, b: linalg.qr(a[..., : b.shape[-1]]),
    "ormqr": lambda a, b: torch.ormqr(*torch.geqrf(a), b),
    "lstsq": lambda a, b: linalg.lstsq(a[..., : b.shape[-1]], b).solution,
    "solve_triangular": lambda a, b: linalg.solve_triangular(a, b.mT, upper=True, left=False),
    "eigh": eigh,
    "svd": svd,
    "cholesky": lambda a, b: (linalg.cholesky(a), linalg.cholesky_ex(a, upper=True)),
    "cholesky_solve": lambda a, b: (torch.cholesky_solve(b, a), torch.cholesky_inverse(a.tril())),
    "lu": lambda a, b: linalg.lu_solve(*linalg.lu_factor(a), b.mT, left=False, adjoint=True),
    "solve": lambda a, b: (linalg.solve(a, b), linalg.solve(a, b[..., 0]), solve_into(a, b)),
    "inv": lambda a, b: (linalg.inv(a), linalg.det(a), linalg.slogdet(a)),
}


@pytest.fixture(autouse=True)
def at_every_size(device, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    monkeypatch.setattr(twt._wins, "LOSES", {})
    twt._aten._objection_to.cache_clear()
    yield
    twt._aten._objection_to.cache_clear()


def operands(device, batch, n, p, dtype=torch.float64):
    rng = np.random.default_rng(0)
    a = np.eye(n) + rng.standard_normal((*batch, n, n)) / (8 * n**0.5)
    return [torch.tensor(x).to(device, dtype) for x in (a, rng.standard_normal((*batch, n, p)))]


def scattered(data, tensor):
    """Among NaNs. A batch axis may repeat its first matrix."""
    strides = [abs(stride) for stride in data.draw(strides_for(tensor.shape, False))]
    span = sum((size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True))
    buffer = tensor.new_full((span + 9,), torch.nan)
    view = buffer.as_strided(tensor.shape, strides, data.draw(st.sampled_from([0, 1, 4])))
    view.copy_(tensor)
    return view[:1].expand_as(view) if view.ndim > 2 and data.draw(st.booleans()) else view


def assert_close(actual, expected, **options):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9, **options)


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=settings().max_examples // 2)
@given(
    data=st.data(),
    batch=st.lists(st.integers(1, 3), max_size=2),
    n=st.integers(1, 9) | st.integers(1, 140),
    p=st.integers(1, 40),
)
def test_any_shape_and_strides_give_pytorchs_results(device, name, data, batch, n, p):
    a, b = (scattered(data, x) for x in operands(device, batch, n, p))
    before, expected = (a.clone(), b.clone()), CALLS[name](a, b)
    with twt.enabled(cpu=True):
        assert_close(CALLS[name](a, b), expected, check_stride=True)
    torch.testing.assert_close((a, b), before, rtol=0, atol=0)


def test_threads_on_streams_of_their_own_while_one_switches(device):
    inputs = [operands(device, [3], n, 5) for n in (7, 70)]
    inputs.append([x.cdouble() for x in inputs[0]])  # which are declined
    expected = [[call(*each) for call in CALLS.values()] for each in inputs]

    def work(thread):
        found = []
        with (
            torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext()
        ):
            for each in inputs * 2:
                if thread == 0:
                    twt.disable()
                    twt.enable(cpu=True)
                found.append([call(*(x.clone() for x in each)) for call in CALLS.values()])
        return found

    tw.synchronize(device)
    with twt.enabled(cpu=True):
        results = at_once(work)
    tw.synchronize(device)
    for found in results:
        assert_close(found, expected * 2)


@pytest.mark.parametrize("size", [1, 1 << 16, 1 << 19])
def test_pytorch_takes_a_call_whose_scratch_does_not_fit(device, size):
    a, b = operands(device, [3], 150, 40)
    expected = [call(a, b) for call in CALLS.values()]
    with twt.enabled(cpu=True), budget(size, device) as context:
        assert_close([call(a, b) for call in CALLS.values()], expected)
        assert context.stats().used_vram == 0


def test_calls_that_are_taken_declined_or_refused_leave_memory_flat(device):
    a, b = operands(device, [2], 3, 2)
    inputs = [(a, b), (a.cdouble(), b.cdouble()), (a[:0], b[:0]), (a * 0, b), (a, b.float())]

    def usage_after(rounds):
        for _ in range(rounds):
            for call in CALLS.values():
                for each in inputs:
                    with contextlib.suppress(RuntimeError):
                        call(*each)
        gc.collect()
        held = torch.cuda.memory_allocated() if device == "cuda" else 0
        return held, malloc_bytes(), sys.getallocatedblocks()

    rounds = 30
    with twt.enabled(cpu=True):
        held, heap, objects = np.diff([usage_after(rounds) for _ in range(12)], axis=0).T
    assert not held.any()
    assert heap.min() < 16 * rounds
    assert objects.min() < rounds / 2


def test_threads_share_a_function_of_jax(jax_device, monkeypatch):
    jax, twj = pytest.importorskip("jax"), pytest.importorskip("tilewright.jax")
    monkeypatch.setattr(twj._enable, "is_faster", lambda *_: True)
    a, b = (x.numpy() for x in operands("cpu", [8, 3], 70, 5))
    place = jax.devices(jax_device)[0]

    @jax.jit
    def function(a, b):
        return jax.numpy.linalg.solve(a, b), jax.numpy.linalg.svdvals(a)

    def work(thread):
        with jax.enable_x64(True):
            return [function(*jax.device_put((a[thread], b[thread]), place)) for _ in range(5)]

    with twj.enabled(cpu=True):
        results = at_once(work)
    for x, s in zip(np.linalg.solve(a, b), np.linalg.svd(a, compute_uv=False), strict=True):
        for found in results.pop(0):
            np.testing.assert_allclose(found[0], x, atol=1e-11)
            np.testing.assert_allclose(found[1], s, atol=1e-11)
