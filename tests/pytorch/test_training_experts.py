"""Derivatives through quantized weights and experts, beside PyTorch's on the decoded weights."""

import pytest

import tilewright as tw
from tilewright.torch import _grouped
from torch_support import F, assert_near, assert_same, compiled, randn, seeded, torch, twt  # noqa: F401

FORMATS = ["nvfp4", "mxfp4", "fp8", "int4"]
E, H, I, T = 3, 128, 256, 7  # noqa: E741


def precision_on(device):
    return (torch.float32, 1e-5) if device == "cpu" else (torch.bfloat16, 2e-2)


def exact(value):
    if isinstance(value, tw.QuantizedTensor):
        return value.dequantize("float64")
    return value.detach().double().requires_grad_() if value.is_floating_point() else value


def assert_same_derivatives(ours, formula, operands, tolerance):
    """In both modes, for each operand that requires a gradient."""
    places = [i for i, x in enumerate(operands) if getattr(x, "requires_grad", False)]
    wide = [exact(operand) for operand in operands]
    result, expected = ours(*operands), formula(*wide)
    with torch.no_grad():
        assert_same(result, ours(*operands))
    grad = torch.randn_like(result)
    gradients = torch.autograd.grad(expected, [wide[i] for i in places], grad.double())
    found = torch.autograd.grad(result, [operands[i] for i in places], grad)

    def of_those(*values):
        given = dict(zip(places, values, strict=True))
        return ours(*(given.get(i, operand) for i, operand in enumerate(operands)))

    primals = tuple(operands[i].detach() for i in places)
    for each in (found, torch.func.vjp(of_those, *primals)[1](grad)):
        for actual, theirs in zip(each, gradients, strict=True):
            assert_near(actual, theirs, tolerance)
    # Along its gradient, a sum changes by that gradient's square.
    tangents = tuple(g.to(x.dtype) for g, x in zip(gradients, primals, strict=True))
    change = torch.func.jvp(of_those, primals, tangents)[1]
    assert_near((change.double() * grad).sum(), sum(g.square().sum() for g in gradients), tolerance)


def weights(device, format, *shape):
    dtype = precision_on(device)[0]
    dense = randn(*shape, device=device, dtype=dtype, scale=shape[-1] ** -0.5)
    return dense.requires_grad_() if format is None else tw.quantize(dense, format)


@pytest.mark.parametrize("format", FORMATS)
def test_quantized_products(device, format, monkeypatch):
    monkeypatch.setattr(_grouped, "_SLAB", 128 * H)  # two slabs for these weights
    dtype, tolerance = precision_on(device)
    gate, up, down = (weights(device, format, *shape) for shape in [(I, H), (I, H), (H, I)])
    x, bias, residual = (
        randn(*shape, device=device, dtype=dtype, grad=True) for shape in [(2, T, H), (I,), (T, I)]
    )
    for activation, function in [(None, lambda x: x), ("gelu", F.gelu)]:
        assert_same_derivatives(
            lambda x, w, b, r, name=activation: tw.linear(x, w, b, activation=name, residual=r),
            lambda x, w, b, r, function=function: function(x @ w.T + b) + r,
            [x, gate, bias, residual],
            tolerance,
        )
    assert_same_derivatives(
        lambda x, gate, up, down: tw.linear(tw.swiglu(x, gate, up), down),
        lambda x, gate, up, down: (F.silu(x @ gate.T) * (x @ up.T)) @ down.T,
        [x, gate, up, down],
        tolerance,
    )


@pytest.mark.parametrize("format", [None, "nvfp4"])
def test_groups_that_repeat_are_cut_or_are_skipped(device, format):
    dtype, tolerance = precision_on(device)
    indices, rows, offsets = [2, 7, 2, 0, 1, -1], [4, 1, 1, 0, 3, 1], [0, 4, 5, 6, 7, 6]
    groups = [torch.tensor(v, dtype=torch.int32, device=device) for v in (indices, rows, offsets)]
    used = torch.tensor([1, 1, 1, 0, 0, 1, 0, 0, 0], device=device).unsqueeze(1)
    operands = [
        randn(9, H, device=device, dtype=dtype, grad=True),
        weights(device, format, E, I, H),
    ]
    for ours in (
        lambda x, w: tw.grouped_linear(x, w, *groups, max_rows=3),
        lambda x, w: tw.paired_grouped_linear(x, w, x, w, *groups, max_rows=3)[1],
    ):
        assert_same_derivatives(ours, lambda x, w: x @ w[2].T * used, operands, tolerance)


def mixture(x, gate, up, down, ids, shares, biases=(0, 0, 0), limit=None):
    g, u = x @ gate.mT + biases[0], x @ up.mT + biases[1]
    if limit is None:
        hidden = F.silu(g) * u
    else:
        g = g.clamp(max=limit)
        hidden = (u.clamp(-limit, limit) + 1) * g * torch.sigmoid(1.702 * g)
    of_each = (shares * (ids == torch.arange(E, device=x.device).view(-1, 1, 1))).sum(-1, True)
    return ((hidden @ down.mT + biases[2]) * of_each).sum(0)


def mixture_operands(device, format):
    x = randn(T, H, device=device, dtype=precision_on(device)[0], grad=True)
    banks = [weights(device, format, E, *shape) for shape in [(I, H), (I, H), (H, I)]]
    ids = torch.tensor([[0, 2], [2, 2], [-1, 0], [3, 2], [0, 2], [2, 0], [9, -5]], device=device)
    return [x, *banks, ids, randn(T, 2, device=device, grad=True)]


@pytest.mark.parametrize("format", [None, *FORMATS])
def test_moe(device, format, monkeypatch):
    monkeypatch.setattr(_grouped, "_SLAB", I * H // 2)  # two experts, and then one
    assert_same_derivatives(
        tw.moe, mixture, mixture_operands(device, format), precision_on(device)[1]
    )


def test_biased_moe(device):
    dtype, tolerance = precision_on(device)
    more = [
        randn(*s, device=device, dtype=dtype, grad=True) for s in [(E, I), (E, I), (E, H), (T, H)]
    ]
    names = "gate_bias", "up_bias", "down_bias", "residual"
    limit = 1.5 if device == "cpu" else 7.0  # in 16 bits, a rounding would cross the limit
    assert_same_derivatives(
        lambda *x: tw.biased_moe(
            *x[:6], swiglu_limit=limit, **dict(zip(names, x[6:], strict=True))
        ),
        lambda *x: mixture(*x[:6], [bias.unsqueeze(1) for bias in x[6:9]], limit) + x[9],
        mixture_operands(device, None) + more,
        tolerance,
    )


def test_a_mixture_trains_compiled_checkpointed_or_with_no_tokens(device):
    dtype, tolerance = precision_on(device)
    layer = twt.MoE(32, 16, 4, 2, device=device, dtype=dtype)

    def gradients(function, x):
        return torch.autograd.grad(function(x).sum(), [x, *layer.parameters()])

    x = randn(9, 32, device=device, dtype=dtype, grad=True)
    expected = gradients(layer, x)
    assert all(each.any() for each in expected)
    checkpointed = torch.utils.checkpoint.checkpoint
    assert_same(gradients(lambda x: checkpointed(layer, x, use_reentrant=False), x), expected)
    for ours, theirs in zip(gradients(compiled(layer), x), expected, strict=True):
        assert_near(ours, theirs, tolerance)
    assert not any(each.any() for each in gradients(layer, x[:0]))


def test_a_scale_that_needs_a_gradient_is_not_passed_over():
    q, x = tw.quantize(randn(16, 32), "fp8"), randn(3, 32, grad=True)
    q.scales.requires_grad_()
    with pytest.raises(RuntimeError, match="nvfp4_linear has no gradient"):
        tw.linear(x, q).sum().backward()


@pytest.mark.parametrize(
    ("family", "options", "is_fused"),
    [
        ("mixtral", {}, True),
        ("mixtral", {"hidden_act": "gelu_pytorch_tanh"}, True),
        ("mixtral", {"hidden_act": "quick_gelu"}, False),
        ("gpt_oss", {"head_dim": 16}, False),
    ],
)
def test_transformers_experts(device, family, options, is_fused, monkeypatch):
    transformers = pytest.importorskip("transformers", "5")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 50, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    experts = {"num_local_experts": 4, "num_experts_per_tok": 2}
    config = transformers.AutoConfig.for_model(family, **sizes, **heads, **experts, **options)
    make = transformers.AutoModelForCausalLM.from_config
    model = make(config, experts_implementation="tilewright").to(device)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    ids, calls = torch.randint(50, (2, 9), device=device), []
    monkeypatch.setattr(tw.ops, "moe", lambda *a, **k: calls.append(1) or tw.moe(*a, **k))

    def step():
        out = model(ids, labels=ids)
        return out.logits, *torch.autograd.grad(out.loss, list(model.parameters()))

    actual = step()
    assert bool(calls) == is_fused
    model.set_experts_implementation("eager")
    for ours, theirs in zip(actual, step(), strict=True):
        assert_near(ours, theirs, 1e-4)
