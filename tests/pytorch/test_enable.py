"""`enable()`: PyTorch's own samples and programs give what they gave without it."""

import contextlib
import functools
import os
import re
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import tilewright as tw
from tilewright import _torch_private
from tilewright.bench.suites.unedited import exact_gp
from tilewright.torch import _aten, _wins
from torch_support import assert_near, compiled, leaves, randn, seeded, torch, twt  # noqa: F401

linalg = torch.linalg

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


@pytest.fixture
def ours(monkeypatch, capsys):
    """A context with our kernels in place, at every size. It fills a list with the log's lines."""
    monkeypatch.setattr(_wins, "is_faster", lambda *args: True)
    monkeypatch.setenv("TILEWRIGHT_LOG", "1")
    _aten._objection_to.cache_clear()

    @contextlib.contextmanager
    def context():
        capsys.readouterr()
        lines = []
        with twt.enabled(cpu=True):
            yield lines
        lines += capsys.readouterr().err.splitlines()

    yield context
    _aten._objection_to.cache_clear()


def taken(lines):
    return {re.search(r"aten::(\w+)", line)[1] for line in lines if line.endswith(" taken")}


# PyTorch's samples.

# Each function that PyTorch has samples of, and the op of ours that some of them must reach.
REACHES = {
    "geqrf": "geqrf",
    "ormqr": "ormqr",
    "cholesky_solve": "_cholesky_solve_helper",
    "cholesky_inverse": "cholesky_inverse",
    "linalg.qr": "linalg_qr",
    "linalg.householder_product": "linalg_householder_product",
    "linalg.solve_triangular": "linalg_solve_triangular",
    "linalg.lstsq": None,  # they all name a driver
    "linalg.det": "_linalg_det",
    "linalg.slogdet": "_linalg_slogdet",
    "linalg.polar": "linalg_polar",
    **dict.fromkeys(["linalg.eigh", "linalg.eigvalsh"], "_linalg_eigh"),
    **dict.fromkeys(["linalg.svd", "linalg.svdvals", "svd"], "_linalg_svd"),
    **dict.fromkeys(["linalg.pinv", "linalg.matrix_rank", "linalg.cond"], "_linalg_svd"),
    **dict.fromkeys(["linalg.cholesky", "linalg.cholesky_ex"], "linalg_cholesky_ex"),
    **dict.fromkeys(
        [f"linalg.{name}" for name in ("lu", "lu_factor", "lu_factor_ex")],
        "linalg_lu_factor_ex",
    ),
    **dict.fromkeys(
        [f"linalg.{name}" for name in ("lu_solve", "solve", "solve_ex")],
        "linalg_lu_solve",
    ),
    **dict.fromkeys(["linalg.inv", "linalg.inv_ex"], "linalg_inv_ex"),
}


@functools.cache
def op_infos(name):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    found = [info for info in op_db if info.name == name]
    return found or pytest.skip(f"this PyTorch has no {name}")


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return type(error), str(error).partition("\n")[0]


def without_signs(name, results):
    """What a factorisation must agree on, whichever vectors it chose."""
    if name == "linalg.eigh":
        w, v = results
        return w, v * w.unsqueeze(-2) @ v.mT, v.mT @ v
    if name in ("linalg.svd", "svd"):
        u, s, vh = results
        vh, k = vh.mT if name == "svd" else vh, s.shape[-1]
        return s, u[..., :k] * s.unsqueeze(-2) @ vh[..., :k, :], u.mT @ u, vh @ vh.mT
    return results


def layouts(results):
    return [(x.shape, x.dtype, x.device, x.stride()) for x in leaves(results)]


def assert_agrees(name, actual, expected):
    if isinstance(expected, tuple) and isinstance(expected[0], type):
        assert actual == expected
        return
    assert type(actual) is type(expected)
    assert layouts(actual) == layouts(expected)
    pairs = zip(*(leaves(without_signs(name, each)) for each in (actual, expected)), strict=True)
    for mine, theirs in pairs:
        if theirs.is_floating_point() and theirs.isfinite().all():
            assert_near(mine, theirs, 2e-3 if theirs.dtype is torch.float32 else 1e-10)
        else:
            torch.testing.assert_close(mine, theirs, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", REACHES)
def test_pytorchs_samples(device, ours, name, dtype):
    calls = [
        functools.partial(info.op, sample.input, *sample.args, **sample.kwargs)
        for info in op_infos(name)
        for sample in info.sample_inputs(device, dtype)
    ]
    expected = [outcome(call) for call in calls]
    with ours() as log:
        actual = [outcome(call) for call in calls]
    for pair in zip(actual, expected, strict=True):
        assert_agrees(name, *pair)
    assert REACHES[name] in {None, *taken(log)}


@pytest.mark.parametrize("name", REACHES)
def test_pytorchs_samples_with_out(device, ours, name):
    info = op_infos(name)[0]
    if not info.supports_out:
        pytest.skip("it has no out=")
    samples = list(info.sample_inputs(device, torch.float64))
    samples = [sample for sample in samples if sample.input.numel()]
    samples = samples[:: max(1, len(samples) // 6)]

    def write(sample, make):
        call = functools.partial(info.op, sample.input, *sample.args, **sample.kwargs)
        outs = [make(result) for result in leaves(call())]
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            found = outcome(call, out=tuple(outs) if len(outs) > 1 else outs[0])
        if not (isinstance(found, tuple) and isinstance(found[0], type)):
            assert all(x is out for x, out in zip(leaves(found), outs, strict=True))
        return found, any("was resized" in str(each.message) for each in warned)

    for make in (
        lambda like: like.new_empty(0),
        lambda like: like.new_full(like.shape, 77),
        lambda like: like.new_full((*like.shape, 2), 77)[..., 0],
        lambda like: like.new_full((7,), 77),
        lambda like: like.new_zeros(like.shape, dtype=torch.int16),
    ):
        expected = [write(sample, make) for sample in samples]
        with ours():
            actual = [write(sample, make) for sample in samples]
        for (mine, warns), (theirs, should_warn) in zip(actual, expected, strict=True):
            assert_agrees(name, mine, theirs)
            assert warns == should_warn


@pytest.mark.parametrize("name", REACHES)
def test_pytorchs_error_inputs_and_gradients(device, ours, name):
    info = op_infos(name)[0]
    for bad in info.error_inputs(device) if info.error_inputs_func else ():
        sample = bad.sample_input
        with ours(), pytest.raises(bad.error_type, match=bad.error_regex):
            info.op(sample.input, *sample.args, **sample.kwargs)
    if not info.supports_autograd:
        return

    def gradients(sample):
        operands = [x for x in (sample.input, *sample.args) if getattr(x, "requires_grad", False)]
        results = leaves(without_signs(name, info.op(sample.input, *sample.args, **sample.kwargs)))
        loss = sum(x.sin().sum() for x in results[:2] if x.requires_grad)
        return torch.autograd.grad(loss, operands, allow_unused=True, materialize_grads=True)

    samples = list(info.sample_inputs(device, torch.float64, requires_grad=True))
    samples = [x for x in samples if x.input.requires_grad][:: max(1, len(samples) // 8)]
    expected = [outcome(gradients, sample) for sample in samples]
    with ours():
        actual = [outcome(gradients, sample) for sample in samples]
    for mine, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs[0], type):
            assert mine == theirs
        else:
            torch.testing.assert_close(mine, theirs, rtol=1e-6, atol=1e-6, equal_nan=True)


# What those leave out.


@pytest.mark.parametrize(
    "shapes",
    [
        *([(2, m, n), (2, m, 2)] for m, n in [(7, 3), (4, 3), (3, 3), (3, 7)]),
        [(2, 7, 3), (2, 7, 20)],
        *([shape, shape[:-1]] for shape in [(2, 7, 3), (7, 3), (3, 7)]),
    ],
    ids=str,
)
def test_lstsq_with_its_default_driver(device, ours, shapes):
    a, b = (randn(*shape, device=device, dtype=torch.float64) for shape in shapes)
    expected = linalg.lstsq(a, b)
    with ours() as log:
        assert_agrees("linalg.lstsq", linalg.lstsq(a, b), expected)
    assert taken(log) == {"linalg_lstsq"}
    if a.shape[-2] > a.shape[-1] and b.ndim == a.ndim:  # residuals, which only a GPU's call returns
        lengths = _aten._nearest_solution(a, b)[1].square().sum(-2)
        torch.testing.assert_close(lengths, linalg.lstsq(a, b, driver="gels").residuals)


def test_a_size_at_which_pytorch_is_faster_is_declined(device, capsys, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_LOG", "1")
    with twt.enabled(cpu=True):
        for batch in (2, 4096):
            linalg.svdvals(randn(batch, 3, 3, device=device))
    few, many = (line for line in capsys.readouterr().err.splitlines() if "aten::" in line)
    assert few.endswith("declined: PyTorch is faster" if device == "cuda" else "taken")
    assert many.endswith("taken")
    assert not _wins.is_faster("svdvals", 4, (2, 3, 3))
    assert all(_wins.is_faster(op, 4, (64, 256, 256), 16) for op in _wins.LOSES)


@pytest.mark.parametrize("name", ["_linalg_det", "_linalg_slogdet"])
def test_a_determinant_returns_the_factors_that_its_derivative_expects(device, ours, name):
    op, a = getattr(torch.ops.aten, name), randn(2, 4, 4, device=device, dtype=torch.float64)
    for operand in (a, a.mT, a[:, :3, :3], a[0]):
        expected = op(operand)
        with ours():
            assert_agrees(name, op(operand), expected)


def bad_calls(device):
    a = randn(2, 4, 4, device=device)
    spoiled, singular = a.clone(), a.clone()
    spoiled[1, 3, 0], singular[1, :, 2], singular[1, 2] = float("nan"), 0, 0
    (h, tau), (lu, pivots), partial = torch.geqrf(a), linalg.lu_factor(a), functools.partial
    for operand in (a[0, 0], a[..., :3], a.half(), a.int(), a[0, 0, 0]):
        for name in ("qr", "eigh", "svdvals", "cholesky", "inv", "det", "lu_factor"):
            yield partial(getattr(linalg, name), operand)
        yield partial(linalg.solve_triangular, a, operand.transpose(0, -1), upper=True)
        yield partial(linalg.lu_solve, lu, pivots, operand)
        yield partial(torch.cholesky_solve, operand, a)
        yield partial(linalg.lstsq, a, operand)
    for other in (a.double(), a.cpu()):
        for function in (linalg.lstsq, linalg.solve, torch.cholesky_solve):
            yield from (partial(function, *pair) for pair in ((a, other), (other, a)))
        yield partial(torch.ormqr, h, tau, other)
        yield partial(linalg.lu_solve, lu, pivots, other)
        yield partial(linalg.solve_triangular, a, other, upper=True)
    yield from (partial(f, spoiled) for f in (linalg.eigvalsh, linalg.svdvals, linalg.pinv))
    yield from (partial(f, singular) for f in (linalg.inv, linalg.lu_factor, linalg.slogdet))
    yield from (partial(f, singular, a) for f in (linalg.solve, linalg.lstsq))
    yield partial(torch.cholesky_inverse, singular)
    for matrices in (singular, singular[1]):
        for function in (linalg.cholesky_ex, linalg.lu_factor_ex, linalg.inv_ex):
            yield partial(function, matrices, check_errors=True)
    yield from (partial(linalg.qr, a, "odd"), partial(linalg.eigvalsh, a, "odd"))
    yield from (partial(linalg.eigvalsh, a, "u"), partial(linalg.svdvals, a, driver="gesvd"))
    yield partial(linalg.lu_factor, a, pivot=False)
    yield from (partial(linalg.lu_solve, lu, each, a) for each in (pivots.long(), pivots[0]))
    if device == "cpu":
        yield partial(linalg.lu_solve, lu, pivots + 1, a)
    yield partial(linalg.householder_product, h[:, :3], tau[:, :3])
    yield from (partial(linalg.householder_product, h, each) for each in (tau[0], tau.double()))
    yield from (partial(torch.ormqr, h, *each) for each in ((tau, a[0]), (tau[:, :2], a)))


def test_errors_are_pytorchs(device, ours):
    for call in bad_calls(device):
        expected = outcome(call)
        with ours():
            actual = outcome(call)
        if call.func is linalg.lstsq and not isinstance(expected[0], type):
            actual, expected = actual.rank, expected.rank  # gelsy's pivots are not repeatable
        assert_agrees("", actual, expected)


def test_out_may_be_the_operand(device, ours):
    a = randn(2, 5, 5, device=device, dtype=torch.float64)
    spd = a @ a.mT
    expected = linalg.cholesky(spd), linalg.solve(spd, a), linalg.lu_factor(a).LU
    x, pivots = a.clone(), a.new_empty(0, dtype=torch.int32)
    with ours() as log:
        linalg.solve(spd, x, out=x)
        linalg.cholesky(spd, out=spd)
        linalg.lu_factor(a, out=(a, pivots))
    torch.testing.assert_close((spd, x, a), expected)
    assert all(line.endswith(" taken") for line in log)


def test_the_log_says_what_was_taken_and_why_not(device, ours, monkeypatch):
    a = torch.eye(3, device=device)
    with ours() as log:
        linalg.qr(a)
        linalg.qr(a.cfloat())
        linalg.lstsq(a, a, driver="gels")
        monkeypatch.setenv("TILEWRIGHT_LOG", "off")
        linalg.qr(a)
    assert log == [
        f"tilewright: aten::linalg_qr (float32 [3, 3], {a.device}) taken",
        f"tilewright: aten::linalg_qr (complex64 [3, 3], {a.device}) declined: "
        "it is not float32 or float64",
        f"tilewright: aten::linalg_lstsq.out (float32 [3, 3], {a.device}) declined: "
        "a driver is named",
    ]
    monkeypatch.setenv("TILEWRIGHT_LOG", "loud")
    with ours(), pytest.raises(ValueError, match="TILEWRIGHT_LOG"):
        linalg.qr(a)


def python_calls(call):
    """The names of our functions that it enters."""
    entered = []

    def note(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("tilewright"):
            entered.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        outcome(call)
    finally:
        sys.setprofile(None)
    return entered


@pytest.mark.skipif(not _torch_private.has_known_layouts(), reason="this PyTorch has no gates")
def test_a_call_that_is_always_declined_does_not_enter_python(device, monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_LOG", raising=False)
    a = randn(64, 48, 48, device=device)
    z, partial = a[0].cfloat(), functools.partial
    with twt.enabled(cpu=True):
        for function in (linalg.solve, linalg.lstsq):
            assert not python_calls(partial(function, z, z))
        for function in (linalg.inv, linalg.det, linalg.slogdet, linalg.pinv):
            assert not python_calls(partial(function, z))
        for declined, alike in [
            (partial(linalg.lstsq, a, a, driver="gels"), partial(linalg.lstsq, a, a)),
            (partial(linalg.lstsq, a, a[:1]), partial(linalg.lstsq, a, a)),
            (partial(linalg.qr, a[:0]), partial(linalg.qr, a)),
        ]:
            assert python_calls(declined)
            assert not python_calls(declined)
            assert python_calls(alike)


def test_a_call_that_is_declined_for_its_values_or_its_out_is_offered_again(device, monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_LOG", raising=False)
    a = torch.eye(48, device=device).repeat(64, 1, 1)
    with twt.enabled(cpu=True):
        outcome(linalg.eigvalsh, a * float("nan"))
        assert "_eigh" in python_calls(lambda: linalg.eigvalsh(a))
        outcome(linalg.qr, a, out=(a.double(), a.double()))
        assert "_qr" in python_calls(lambda: linalg.qr(a, out=(a.clone(), a.clone())))


def is_ours(device="cpu"):
    a = torch.eye(64, device=device).expand(64, 64, 64)
    tw.relu(a)
    before = tw.last_kernel().name
    linalg.qr(a)
    return tw.last_kernel().name != before


def test_switching_on_and_off(device, recwarn):
    assert not is_ours(device)
    twt.enable()
    twt.enable()
    assert is_ours(device) == (device == "cuda")
    with contextlib.suppress(KeyError), twt.enabled(cpu=True):
        seen = []
        thread = threading.Thread(target=lambda: seen.append(is_ours(device)))
        thread.start()
        thread.join()
        raise KeyError
    assert seen == [True]
    assert is_ours(device) == (device == "cuda")
    twt.disable()
    twt.disable()
    assert not is_ours(device)
    assert not recwarn.list


def test_switching_while_other_threads_are_in_a_call():
    a, done = torch.eye(40).repeat(8, 1, 1), threading.Event()

    def invert():
        while not done.is_set():
            assert torch.equal(linalg.inv(a), a)

    with ThreadPoolExecutor(3) as pool:
        running = [pool.submit(invert) for _ in range(3)]
        for _ in range(100):
            with twt.enabled(cpu=True):
                linalg.inv(a)
        done.set()
    for each in running:
        each.result()


def objective(a):
    spd = a @ a.mT + torch.eye(a.shape[-1], device=a.device)
    factor = linalg.cholesky(spd, upper=True)
    return (
        linalg.eigh(spd).eigenvectors.pow(4).sum()
        + linalg.svd(a).Vh.pow(4).sum()
        + linalg.qr(a).Q.sum()
        + linalg.solve_triangular(factor, a, upper=True, left=False).sum()
        + linalg.solve(spd, a).sum()
        + linalg.slogdet(a).logabsdet.sum()
    )


@pytest.mark.parametrize("route", ["hessian", "vmap", "inference", "autocast", "compile"])
def test_what_lies_above_the_kernels_is_unchanged(device, ours, route):
    a = randn(2, 3, 3, device=device, dtype=torch.float64)
    backend = "inductor" if device == "cuda" else "aot_eager"
    function = {
        "hessian": lambda: torch.func.hessian(objective),
        "vmap": lambda: torch.vmap(torch.func.grad(objective)),
        "inference": lambda: torch.inference_mode()(lambda a: objective(a.clone())),
        "autocast": lambda: torch.autocast(device)(objective),
        "compile": lambda: compiled(objective, backend),
    }[route]()
    expected = objective(a) if route == "compile" else function(a)
    with ours() as log:
        torch.testing.assert_close(function(a), expected)
    assert len(taken(log)) == 8


@pytest.mark.gpu
def test_a_captured_call_is_replayed(ours):
    a = torch.eye(40, device="cuda").repeat(8, 1, 1)
    graph = torch.cuda.CUDAGraph()
    with ours():
        linalg.cholesky_ex(a), linalg.eigvalsh(a)
        with torch.cuda.graph(graph):
            factor, values = linalg.cholesky_ex(a).L, linalg.eigvalsh(a)
    a *= 4
    graph.replay()
    torch.testing.assert_close((factor, values), (a / 2, a.sum(-1)))


# Other people's programs.


def gaussian_process(device):
    # GPyTorch 1.15 decorates a few functions with this, which PyTorch 2.16 has dropped.
    with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
        pytest.importorskip("gpytorch")
    x, y = (randn(3, 20, *more, device=device, dtype=torch.float64) for more in ([2], []))
    likelihood = exact_gp(x, y)
    loss = likelihood(likelihood.model(x), y).sum()
    gradients = torch.autograd.grad(loss, list(likelihood.parameters()))
    posterior = likelihood.model.eval()(x[:, :5] + 0.1)
    return loss, *gradients, posterior.mean, posterior.variance


def low_rank_svd(device):
    a = randn(3, 20, 12, device=device, dtype=torch.float64, grad=True)
    u, s, v = torch.svd_lowrank(a, q=4)
    rebuilt = u * s.unsqueeze(-2) @ v.mT
    return s, rebuilt, *torch.autograd.grad(rebuilt.sin().sum(), a)


def orthogonal_layers(device):
    found = []
    for way in ("householder", "cayley", "matrix_exp"):
        layer = torch.nn.Linear(4, 7).to(device, torch.float64)
        torch.nn.utils.parametrizations.orthogonal(layer, orthogonal_map=way)
        y = layer(randn(5, 4, device=device, dtype=torch.float64))
        found += [y, *torch.autograd.grad(y.sin().sum(), list(layer.parameters()))]
    return found


def normal_distributions(device):
    x, mean = (
        randn(3, 4, *more, device=device, dtype=torch.float64, grad=True) for more in ([6], [])
    )
    normal = torch.distributions.MultivariateNormal
    p, q = normal(mean, x @ x.mT), normal(-mean, precision_matrix=x @ x.mT)
    values = (
        q.log_prob(p.rsample((5,))),
        torch.distributions.kl_divergence(p, q),
        p.precision_matrix,
    )
    return *values, *torch.autograd.grad(sum(value.sum() for value in values), (x, mean))


@pytest.mark.parametrize(
    ("program", "reaches"),
    [
        (gaussian_process, {"linalg_cholesky_ex", "linalg_solve_triangular"}),
        (low_rank_svd, {"linalg_qr", "_linalg_svd"}),
        (orthogonal_layers, {"geqrf", "linalg_householder_product", "linalg_lu_solve"}),
        (normal_distributions, {"linalg_cholesky_ex", "linalg_solve_triangular"}),
    ],
)
def test_an_unedited_program_has_the_same_results_and_gradients(device, ours, program, reaches):
    torch.manual_seed(1)
    expected = program(device)
    torch.manual_seed(1)
    with ours() as log:
        actual = program(device)
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)
    assert reaches <= taken(log)


SCRIPT = """
import sys
import neighbour
assert __name__ == "__main__" and "torch" not in sys.modules
import {first}
import torch
torch.linalg.qr(torch.eye(2))
print(sys.argv[1:])
{last}
"""


@pytest.mark.parametrize(
    ("first", "last", "program", "status"),
    [
        ("torch.nn", "sys.exit(7)", ["folder/script.py"], 7),
        ("tilewright.torch", "raise ValueError('its own')", ["-m", "script"], 1),
    ],
)
def test_the_run_command(tmp_path, first, last, program, status):
    folder = tmp_path / "folder"
    folder.mkdir()
    (folder / "neighbour.py").touch()
    (folder / "script.py").write_text(SCRIPT.format(first=first, last=last))
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    done = subprocess.run(
        [sys.executable, "-m", "tilewright", "run", "--cpu", *program, "--cpu", "--", "-h", "a b"],
        cwd=folder if "-m" in program else tmp_path,
        env=os.environ | {"TILEWRIGHT_LOG": "1", "PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (status, "['--cpu', '--', '-h', 'a b']\n"), done.stderr
    assert "aten::linalg_qr (float32 [2, 2], cpu) taken" in done.stderr
    assert "Overriding" not in done.stderr
    assert ("ValueError: its own" in done.stderr) == (status == 1)
