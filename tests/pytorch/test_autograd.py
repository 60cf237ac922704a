"""Gradients, against finite differences and against PyTorch in float64."""

import functools
import gc
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilewright as tw
from torch_support import (
    ACTIVATIONS,
    Operands,
    assert_near,
    assert_same,
    gated_mlp,
    randn,
    seeded,  # noqa: F401
    torch,
    twt,
)

gradcheck = functools.partial(torch.autograd.gradcheck, fast_mode=True)


def doubles(device, *shapes):
    return [randn(*shape, device=device, dtype=torch.float64, grad=True) for shape in shapes]


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 4), (4, 5)],
        [(4,), (4,)],
        [(4,), (4, 5)],
        [(2, 3, 4), (4,)],
        [(4,), (2, 4, 5)],
        [(2, 3, 4), (4, 5)],
        [(2, 1, 3, 4), (3, 4, 2)],
    ],
    ids=str,
)
def test_matmul(device, shapes):
    inputs = doubles(device, *shapes)
    assert gradcheck(tw.matmul, inputs)
    assert torch.autograd.gradgradcheck(tw.matmul, inputs, fast_mode=True)


@pytest.mark.parametrize("beta", [None, 0.0, 0.3])
@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 4), (4, 5), (3, 5)],
        [(2, 3, 4), (4, 5), (5,)],
        [(4,), (2, 4, 5), (2, 1)],
        [(3, 4), (4,), (3,)],
        [(4,), (4,), ()],
    ],
    ids=str,
)
def test_matmul_with_alpha_and_beta(device, shapes, beta):
    def function(a, b, c):
        return tw.matmul(a, b, alpha=-0.7, c=c, beta=beta)

    a, b, c = inputs = doubles(device, *shapes)
    torch.testing.assert_close(
        function(*inputs), -0.7 * (a @ b) + (1 if beta is None else beta) * c
    )
    assert gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)
    assert gradcheck(functools.partial(function, a.detach(), b.detach()), [c])


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
@pytest.mark.parametrize(("rows", "residual"), [((2, 3), (3, 5)), ((), (5,))])
def test_linear(device, activation, rows, residual):
    def function(x, weight, bias, residual):
        return tw.linear(x, weight, bias, activation=activation, residual=residual)

    assert gradcheck(function, doubles(device, (*rows, 4), (5, 4), (5,), residual))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gated_products(device, activation):
    inputs = doubles(device, (2, 3, 4), (5, 4), (5, 4), (4, 5))
    assert gradcheck(functools.partial(tw.gated_linear, activation=activation), inputs[:3])
    assert gradcheck(lambda *args: torch.ops.tilewright.gated_mlp(*args, activation), inputs)


@pytest.mark.parametrize(
    ("shape", "mode"),
    [
        *(((2, m, n), mode) for m, n in [(4, 4), (3, 5)] for mode in ("reduced", "complete", "r")),
        ((6, 3), "reduced"),
        ((6, 3), "r"),
    ],
)
def test_qr(device, shape, mode):
    def function(a):
        factors = tw.linalg.qr(a, mode)
        return factors.R if mode == "r" else tuple(factors)

    assert gradcheck(function, doubles(device, shape))
    assert torch.autograd.gradgradcheck(function, doubles(device, shape), fast_mode=True)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize(("sides", "unit"), [((3,), False), ((2, 1, 3, 3), True)])
def test_solve_triangular(device, upper, left, sides, unit):
    solve = functools.partial(
        tw.linalg.solve_triangular, upper=upper, left=left, unitriangular=unit
    )
    assert gradcheck(solve, doubles(device, (2, 3, 3), sides))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.bfloat16, 8e-3), (torch.float16, 1e-3), (torch.float32, 2e-6)]
)
@pytest.mark.parametrize("sizes", [(200, 64, 328), (131, 45, 67)], ids=str)
def test_a_block_matches_float64_on_every_tier(tier, dtype, tolerance, sizes):
    tokens, hidden, inner = sizes
    shapes = [(inner, hidden), (inner, hidden), (hidden, inner)]
    x, grad = (randn(tokens, hidden, device=tier.device, dtype=dtype) for _ in range(2))
    inputs = [x, *(randn(*s, device=tier.device, dtype=dtype, scale=s[1] ** -0.5) for s in shapes)]
    exact = [tensor.double().requires_grad_() for tensor in inputs]
    expected = torch.autograd.grad(gated_mlp(*exact), exact, grad.double())

    x, w_gate, w_up, w_down = (tensor.requires_grad_() for tensor in inputs)
    results = [
        torch.ops.tilewright.gated_mlp(*inputs, "silu"),
        tw.linear(tw.swiglu(x, w_gate, w_up), w_down),
    ]
    with torch.no_grad():
        assert_same(results, [tw.linear(tw.swiglu(x, w_gate, w_up), w_down)] * 2)
    for result in results:
        for ours, theirs in zip(torch.autograd.grad(result, inputs, grad), expected, strict=True):
            assert_near(ours, theirs, tolerance)


@given(
    sizes=st.tuples(*[st.integers(0, 5)] * 4),
    needed=st.lists(st.booleans(), min_size=6, max_size=6).filter(any),
    activation=st.sampled_from(sorted(ACTIVATIONS)),
)
def test_any_inputs_may_be_frozen_or_empty(sizes, needed, activation):
    batch, m, n, k = sizes
    inputs = doubles("cpu", (batch, m, k), (n, k), (n, k), (k, n), (k,), (m, k))
    x, w_gate, w_up, w_down, bias, residual = (
        tensor.requires_grad_(flag) for tensor, flag in zip(inputs, needed, strict=True)
    )
    function = ACTIVATIONS[activation]
    hidden = tw.gated_linear(x, w_gate, w_up, activation=activation)
    ours = tw.linear(hidden, w_down, bias, activation=activation, residual=residual)
    ours = ours + torch.ops.tilewright.gated_mlp(*inputs[:4], activation)
    ours = ours + tw.matmul(tw.matmul(x, w_gate.T), w_up)
    block = gated_mlp(*inputs[:4], activation)
    theirs = function(block + bias) + residual + block + x @ w_gate.T @ w_up
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), wanted) for y in (ours, theirs)))


def test_a_wider_result_gives_gradients_of_the_operands_dtype(device):
    a = randn(3, 3, device=device, dtype=torch.float16, grad=True)
    tw.matmul(a, torch.ones_like(a), out_dtype="float32").sum().backward()
    assert_same(a.grad, torch.full_like(a, 3))


@pytest.mark.parametrize(
    ("dtype", "out_dtype", "value", "incoming"),
    [
        (torch.float16, torch.float32, 0.01, 1e5),
        (torch.float16, torch.float32, 1000, 1e-8),
        (torch.float16, torch.bfloat16, 0.01, 1e5),
        (torch.float16, torch.float64, 1000, 1e-8),
        (torch.bfloat16, torch.float64, 1e-30, 1e50),
        (torch.float32, torch.float64, 1e30, 1e-60),
    ],
    ids=str,
)
def test_a_gradient_outside_the_operands_range_is_kept(device, dtype, out_dtype, value, incoming):
    a, b = (randn(1, 1, device=device, dtype=dtype).fill_(value).requires_grad_() for _ in range(2))
    product = tw.matmul(a, b, out_dtype=out_dtype)
    grad = torch.full_like(product, incoming)
    exact = (grad.double() * a.double()).to(dtype)
    assert exact.item() == pytest.approx(value * incoming, rel=0.01, abs=0)
    assert_same(torch.autograd.grad(product, (a, b), grad), (exact, exact))


@pytest.mark.parametrize(
    ("dtype", "out_dtype"),
    [
        (torch.float16, torch.float32),
        (torch.bfloat16, torch.float32),
        (torch.bfloat16, torch.float16),
        (torch.float32, torch.float64),
    ],
    ids=str,
)
def test_a_gradient_keeps_bits_that_the_operands_lack(device, dtype, out_dtype):
    a = randn(1, 1, device=device, dtype=dtype, grad=True)
    b = torch.ones(2, 1, 1, device=device, dtype=dtype)
    small = torch.finfo(dtype).eps / 4
    grad = torch.tensor([1 + small, -1], device=device, dtype=out_dtype)
    for other in (b, b.view(1, 2)):  # the sum is over a batch axis, and within a product
        product = tw.matmul(a, other, out_dtype=out_dtype)
        assert torch.autograd.grad(product, a, grad.view(product.shape))[0].item() == small


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_each_row_of_a_gradient_is_right_whatever_the_size_of_the_others(tier, dtype):
    sizes = torch.logspace(-9, 7, 160, device=tier.device).unsqueeze(1)
    grad = randn(160, 136, device=tier.device) * sizes
    a = randn(160, 72, device=tier.device, dtype=dtype, grad=True)
    for scale, rows in ((1e4, slice(0, 80)), (1e-4, slice(100, 160))):
        b = randn(72, 136, device=tier.device, dtype=dtype, scale=scale)
        (ours,) = torch.autograd.grad(tw.matmul(a, b, out_dtype="float32"), a, grad)
        for row, exact in zip(ours[rows], (grad.double() @ b.double().T)[rows], strict=True):
            assert_near(row, exact, torch.finfo(dtype).eps)


def test_a_retained_graph_and_a_checkpoint_give_the_same_gradient():
    mlp, x = twt.GatedMLP(8, 12), randn(5, 8, grad=True)
    loss = mlp(x).sum()
    first = torch.autograd.grad(loss, x, retain_graph=True)
    assert_same(torch.autograd.grad(loss, x), first)
    again = torch.utils.checkpoint.checkpoint(mlp, x, use_reentrant=False)
    assert_same(torch.autograd.grad(again.sum(), x), first)


def test_results_may_be_changed_in_place():
    a = randn(3, 3, grad=True)
    tw.swiglu(a, a, a).mul_(2).sum().backward()
    assert_near(a.grad, torch.autograd.grad(2 * tw.swiglu(a, a, a).sum(), a)[0], 1e-6)
    assert tw.linalg.qr(a).Q.mul_(2).requires_grad


def test_an_mlp_keeps_two_activations_where_pytorch_keeps_four():
    mlp, x = twt.GatedMLP(8, 12), randn(5, 8, grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.shape), lambda _: None):
        mlp(x)
    assert saved.count((5, 12)) == 2


@pytest.mark.gpu
def test_an_mlp_peaks_below_pytorch():
    mlp = twt.GatedMLP(512, 1792, device="cuda", dtype=torch.bfloat16)
    x = randn(512, 512, device="cuda", dtype=torch.bfloat16, grad=True)

    def peak(function):
        for _ in range(2):  # the first also allocates cuBLAS's workspace
            gc.collect()  # tensors of earlier tests, freed midway, would lower the peak
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            torch.autograd.grad(function(x), [x, *mlp.parameters()], x)
        return torch.cuda.max_memory_allocated() - before

    assert peak(mlp) < peak(lambda x: gated_mlp(x, *mlp.parameters()))


def test_a_backward_pass_on_another_thread_has_the_forward_tier(tier):
    a = randn(64, 64, device=tier.device, dtype=torch.float16, grad=True)
    product = tw.matmul(a, a)
    kernels = []
    product.grad_fn.register_hook(lambda *_: kernels.append(tw.last_kernel()))
    thread = threading.Thread(target=product.sum().backward)
    thread.start()
    thread.join()
    (kernel,) = kernels
    assert kernel.tier in tier.kernel_tiers


def test_the_gradient_of_qr_ignores_autocast_and_tf32(device, monkeypatch):
    a = randn(40, 24, device=device, grad=True)
    expected = torch.autograd.grad(tw.linalg.qr(a).Q.sum(), a)
    monkeypatch.setenv("TILEWRIGHT_ALLOW_TF32", "1")
    with torch.autocast(device, torch.bfloat16):
        assert_same(torch.autograd.grad(tw.linalg.qr(a).Q.sum(), a), expected)


@pytest.mark.parametrize(
    ("what", "call"),
    [
        ("geqrf", lambda o: tw.linalg.geqrf(o.a)[1]),
        ("mode 'complete'", lambda o: tw.linalg.qr(o.a, "complete").R),
        ("softmax", lambda o: tw.softmax(o.a)),
        (
            "moe",
            lambda o: tw.moe(
                o.x, o.q_gate, o.q_up, o.q_down, o.ids, o.shares, quantize_activations=True
            ),
        ),
    ],
)
def test_an_op_with_no_gradient_says_so(what, call):
    operands = Operands("cpu")
    expected = call(operands)
    operands.a.requires_grad_()
    operands.x.requires_grad_()
    result = call(operands)
    assert_same(result, expected)
    with pytest.raises(RuntimeError, match=f"{what} has no gradient"):
        result.sum().backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_no_other_derivative_is_lost_silently():
    a, plain = randn(16, 16, grad=True), randn(16, 16)
    with pytest.raises(RuntimeError, match="matmul_out: a requires a gradient"):
        tw.matmul(a, a, out=plain)
    with pytest.raises(RuntimeError, match="quantize: x requires a gradient"):
        tw.quantize(a)
    for function in (tw.softmax, lambda x: tw.matmul(x, x, out=torch.empty_like(plain))):
        with pytest.raises(RuntimeError, match="forward-mode tangent"):
            torch.func.jvp(function, (plain,), (plain,))
    with pytest.raises(RuntimeError, match="softmax has no gradient"):
        torch.func.grad(lambda x: tw.softmax(x).sum())(plain)
