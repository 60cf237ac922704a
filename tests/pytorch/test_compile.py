"""torch.compile takes every op into one graph, and gives the bits of an eager call."""

import pytest

import tilewright as tw
from torch_support import (
    FAMILIES,
    Operands,
    assert_same,
    compiled,
    randn,
    seeded,  # noqa: F401
    torch,
    twt,
)


def backend_for(device):
    """Inductor checks the strides of our fakes, but on the CPU it takes long to start."""
    return "inductor" if device == "cuda" else "aot_eager"


@pytest.mark.parametrize("family", FAMILIES)
def test_one_graph_serves_every_size(device, family):
    # Inductor would take long to compile host code for the numbers that the other two are given.
    backend = backend_for(device) if family in FAMILIES[:2] else "aot_eager"
    function = compiled(family, backend, dynamic=True)
    for rows in (9, 70):
        operands = Operands(device, rows)
        with torch.compiler.set_stance("fail_on_recompile" if rows == 70 else "default"):
            assert_same(function(operands), family(operands))


def write_through_out(o, buffer, left, right):
    tw.linear(o.x, o.gate[0], residual=left, out=left)
    returned = tw.matmul(o.x, o.down[0], out=buffer.T[:, 1::2])
    tw.grouped_linear(o.x, o.q_gate, *o.groups, out=left)
    tw.paired_grouped_linear(o.x, o.up, o.x, o.gate, *o.groups, max_rows=1, out=(left, right))
    return returned, tw.add(right, 1, out=right)


def test_out_is_written_and_nothing_else(device):
    operands = Operands(device)
    outputs = [randn(*s, device=device, dtype=torch.bfloat16) for s in [(96, 9), (9, 48), (9, 48)]]
    expected = [tensor.clone() for tensor in outputs]
    returned = compiled(write_through_out, backend_for(device))(operands, *outputs)
    assert_same(returned, write_through_out(operands, *expected))
    assert_same(outputs, expected)


def test_a_function_compiles_by_itself():
    a = randn(3, 3)
    assert_same(compiled(tw.matmul)(a, a), tw.matmul(a, a))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arrays_of_other_libraries_break_the_graph_and_still_work():
    a = randn(3, 3)
    values, ours = a.numpy(), tw.asarray(a)

    def function(a):
        return tw.matmul(a, ours) + torch.from_numpy(tw.matmul(values, values))

    torch.compiler.reset()
    assert_same(torch.compile(function, backend="eager")(a), function(a))


def step(function, x, module):
    result = function(x)
    return result.clone(), torch.autograd.grad(result, [x, *module.parameters()], x.detach())


def small_model(device):
    layers = twt.Linear(16, 16, activation="gelu"), twt.GatedMLP(16, 40, "gelu_tanh")
    return torch.nn.Sequential(*layers).to(device)


@pytest.mark.parametrize("autocast", [False, True])
def test_training_gives_the_same_bits(device, autocast):
    model = small_model(device)
    model[0].bias = None  # its gradient is a sum of PyTorch's, which Inductor may reorder
    forward = torch.autocast(device, torch.bfloat16, autocast)(lambda x: model(x).float())
    function = compiled(forward, backend_for(device), dynamic=True)
    for tokens in (5, 33):
        x = randn(2, tokens, 16, device=device, grad=True)
        assert_same(step(function, x, model), step(forward, x, model))


def test_the_default_backend_keeps_our_layouts():
    def function(a):
        q, r = tw.linalg.qr(a)
        return tw.matmul(q, r), q

    a = randn(2, 7, 4)
    assert_same(compiled(function, "inductor")(a), function(a))


def test_quantized_modules_compile(device):
    model = torch.nn.Sequential(twt.GatedMLP(32, 48), twt.MoE(32, 16, 4, 2))
    # PyTorch 2.9 rounds a traced backward pass in other places, which 16 bits would show.
    dtype = torch.float32 if torch.__version__ < "2.10" and device == "cpu" else torch.bfloat16
    model = model.to(device, dtype)
    assert twt.replace_mlps(model, quantize=True) == ["0", "1.experts"]
    x = randn(2, 5, 32, device=device, dtype=dtype, grad=True)
    result = compiled(model)(x)
    assert_same(result, model(x))
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (result, model(x))))
    with pytest.raises(RuntimeError, match="softmax has no gradient"):
        compiled(tw.softmax)(x).sum().backward()


def test_an_exported_model_holds_our_ops():
    model, x = small_model("cpu"), randn(3, 16)
    program = torch.export.export(model, (x,))
    assert torch.ops.tilewright.gated_mlp.default in [node.target for node in program.graph.nodes]
    assert_same(program.module()(x), model(x))


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES[:3])
def test_cuda_graphs_replay_with_new_values(family):
    function = compiled(family, "inductor", mode="reduce-overhead")
    torch._dynamo.utils.counters.clear()
    for _ in range(4):
        operands = Operands("cuda")
        torch.compiler.cudagraph_mark_step_begin()
        assert_same(function(operands), family(operands))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@pytest.mark.gpu
def test_cuda_graphs_replay_training():
    mlp = twt.GatedMLP(64, 136, device="cuda", dtype=torch.bfloat16)
    function = compiled(mlp, "inductor", mode="reduce-overhead")
    for _ in range(4):
        x = randn(70, 64, device="cuda", dtype=torch.bfloat16, grad=True)
        torch.compiler.cudagraph_mark_step_begin()
        assert_same(step(function, x, mlp), step(mlp, x, mlp))
