"""Every format through `torch.ops`, the modules and `replace_mlps`."""

import copy
import io

import pytest

import tilewright as tw
from format_reference import FP8, INT4, MXFP4, in_schemes

torch = pytest.importorskip("torch")
twt = pytest.importorskip("tilewright.torch")

SOME = [MXFP4, FP8[0], FP8[2], FP8[3], INT4[0], INT4[2]]


def randn(*shape, device="cpu", dtype=torch.bfloat16):
    return (torch.randn(shape) / shape[-1] ** 0.5).to(device, dtype)


def quantized(scheme, *shape, **place):
    return tw.quantize(randn(*shape, **place), **scheme.options(shape[-1]))


def assert_near(found, expected):
    assert (found.double() - expected).norm() < 0.01 * expected.norm()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@in_schemes(SOME)
def test_a_compiled_function_gives_the_eager_bits(scheme, device):
    def function(x, weight):
        q = tw.quantize(weight, **scheme.options(160))
        return tw.linear(x, q), tw.swiglu(x, q, q), q.dequantize(), q.scales

    torch.compiler.reset()
    operands = randn(3, 160, device=device), randn(130, 160, device=device)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*operands), function(*operands), rtol=0, atol=0)


@pytest.mark.parametrize("arguments", [("mxfp4",), ("fp8", [128, 128]), ("int4", [1, 64], True)])
def test_the_fake_of_quantize(arguments):
    torch.library.opcheck(
        torch.ops.tilewright.quantize,
        (randn(2, 130, 160, dtype=torch.float16), None, *arguments),
        test_utils=("test_schema", "test_faketensor"),
    )


@in_schemes(SOME)
def test_modules_compute_save_and_load(scheme, device):
    def made():
        shapes = (3, 160, 192), (3, 160, 192), (3, 192, 160)
        banks = [quantized(scheme, *shape, device=device) for shape in shapes]
        return banks, torch.nn.ModuleList(
            [twt.QuantizedLinear(banks[0][1]), twt.QuantizedExperts(*banks)]
        )

    (banks, modules), (_, others) = made(), made()
    file = io.BytesIO()
    torch.save(modules.state_dict(), file)
    others.half().load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    linear, experts = copy.deepcopy(others)

    x, ids = 10 * randn(4, 192, device=device), torch.full((4, 1), 1, device=device)
    gate, up, down = (bank[1].dequantize("float64") for bank in banks)
    assert_near(linear(x), x.double() @ gate.T)
    hidden = torch.nn.functional.silu(x.double() @ gate.T) * (x.double() @ up.T)
    assert_near(experts(x, ids, torch.ones(4, 1, device=device)), hidden @ down.T)


@in_schemes(SOME)
def test_experts_load_from_layers_under_their_published_names(scheme):
    shapes = {"gate_proj": (2, 160, 192), "up_proj": (2, 160, 192), "down_proj": (2, 192, 160)}
    experts = twt.QuantizedExperts(*(quantized(scheme, *shape) for shape in shapes.values()))
    banks = {name: quantized(scheme, *shape, dtype=torch.float16) for name, shape in shapes.items()}
    state = {}
    for name, bank in banks.items():
        for expert, q in enumerate(bank):
            parts = {"weight_packed": q.packed, "weight_scale": q.scales}
            if scheme.format == "fp8":
                parts = {"weight": q.packed.view(torch.float8_e4m3fn), "weight_scale_inv": q.scales}
            elif scheme.format == "int4":
                parts |= {
                    "weight_packed": q.packed.view(torch.int32),
                    "weight_shape": torch.tensor(q.shape),
                }
            if scheme.zero_points:
                pairs = (q.zero_points[0::2] | q.zero_points[1::2] << 4).T.contiguous()
                parts["weight_zero_point"] = pairs.view(torch.int32).T
            state |= {f"{expert}.{name}.{part}": tensor for part, tensor in parts.items()}
    experts.load_state_dict(state)
    for loaded, bank in zip(experts.weights(), banks.values(), strict=True):
        assert torch.equal(loaded.dequantize(), bank.dequantize())


@pytest.mark.parametrize("held", ["nvfp4", "mxfp4", "fp8", "int4"])
@pytest.mark.parametrize("given", ["nvfp4", "mxfp4", "fp8", "int4"])
def test_a_state_of_another_format_is_refused(held, given):
    layer, other = (twt.QuantizedLinear(tw.quantize(randn(8, 256), f)) for f in (held, given))
    if held == given:
        layer.load_state_dict(other.state_dict())
        assert torch.equal(layer.quantized.dequantize(), other.quantized.dequantize())
    else:
        with pytest.raises((TypeError, RuntimeError), match="weight"):
            layer.load_state_dict(other.state_dict(), strict=False)


@pytest.mark.parametrize("format", ["mxfp4", "fp8", "int4"])
def test_replace_mlps(format, device):
    place = {"device": device, "dtype": torch.bfloat16}
    model = torch.nn.Sequential(
        twt.GatedMLP(64, 160, **place), twt.MoE(64, 96, 2, 2, **place)
    ).eval()
    rounded = copy.deepcopy(model).double()
    for name, weight in model.named_parameters():
        if "proj" in name:
            rounded.get_parameter(name).data = tw.quantize(weight.detach(), format).dequantize(
                "float64"
            )
    assert twt.replace_mlps(model, quantize=format) == ["0", "1.experts"]
    assert model[0].up_proj.quantized.format == model[1].experts.weights()[2].format == format
    x = 8 * randn(5, 64, device=device)
    with torch.no_grad():
        for ours, theirs in zip(model, rounded, strict=True):
            assert_near(ours(x), theirs(x.double()))
    with pytest.raises(ValueError, match="replace_mlps: format is 'int8'"):
        twt.replace_mlps(model, quantize="int8")


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "fp8", "int4"])
def test_vmap_loops_over_quantized_operands(format):
    x, weights = torch.randn(3, 4, 32), torch.randn(3, 8, 32)

    def function(x, weight):
        q = tw.quantize(weight, format)
        return tw.linear(x, q), tw.dequantize(q)

    looped = [torch.stack(each) for each in zip(*map(function, x, weights), strict=True)]
    torch.testing.assert_close(list(torch.vmap(function)(x, weights)), looped, rtol=0, atol=0)
