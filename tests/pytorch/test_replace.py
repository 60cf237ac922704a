"""replace_mlps, on Hugging Face's models and on modules that only look like an MLP."""

import copy

import pytest

import tilewright as tw
from torch_support import (
    ACTIVATIONS,
    F,
    assert_near,
    assert_same,
    randn,
    seeded,  # noqa: F401
    torch,
    twt,
)

nn = torch.nn


class Mlp(nn.Module):
    def __init__(self, gate=F.silu, inner=48, bias=False):
        super().__init__()
        self.gate_proj, self.up_proj = nn.Linear(32, inner, bias), nn.Linear(32, inner, bias)
        self.down_proj, self.gate = nn.Linear(inner, 32, bias), gate

    def forward(self, x):
        return self.down_proj(self.gate(self.gate_proj(x)) * self.up_proj(x))


def test_each_activation_is_found_and_parameters_are_kept():
    model = nn.Sequential(*(Mlp(function) for function in ACTIVATIONS.values())).eval()
    x, parameters = randn(5, 32, scale=10), list(model.parameters())
    before, random_state = model(x), torch.get_rng_state()
    assert twt.replace_mlps(model) == ["0", "1", "2", "3"]
    assert [mlp.activation for mlp in model] == list(ACTIVATIONS)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert not any(module.training for module in model.modules())
    assert_same(torch.get_rng_state(), random_state)
    assert_near(model(x), before, 1e-5)
    with pytest.warns(UserWarning, match=r"0 \(like 3 more\) is Tilewright's already"):
        assert twt.replace_mlps(model) == []


def test_what_computes_something_else_is_left_alone():
    hooked = Mlp()
    hooked.register_forward_hook(lambda *_: None)
    model = nn.Sequential(
        Mlp(torch.tanh),
        Mlp(lambda x: x * torch.sigmoid(1.702 * x)),
        Mlp(lambda x: F.silu(x.clamp(max=7))),
        Mlp(lambda x: 0.999 * F.silu(x)),
        Mlp(nn.Sequential(nn.SiLU(), nn.Dropout(0.1))),
        Mlp(nn.PReLU(init=0)),
        Mlp(bias=True),
        hooked,
    )
    with pytest.warns(UserWarning, match=r"6 holds down_proj\.bias.*; 7 has hooks"):
        assert twt.replace_mlps(model.eval()) == []
    assert not any(module.training for module in model.modules())


def test_a_shared_mlp_stays_shared_and_needs_no_weights():
    with torch.device("meta"):
        model = nn.Sequential(*[Mlp()] * 2)
        assert twt.replace_mlps(model) == ["0", "1"]
    assert model[0] is model[1]


def test_an_error_leaves_the_model_as_it_was():
    model = nn.Sequential(Mlp(), Mlp(inner=40))
    with pytest.raises(ValueError, match=r"replace_mlps: 1: .*16"):
        twt.replace_mlps(model, quantize=True)
    assert [type(mlp) for mlp in model] == [Mlp, Mlp]
    with pytest.raises(ValueError, match="model is itself an MLP"):
        twt.replace_mlps(model[0])


def tiny(family, device, **options):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 64}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    config = transformers.AutoConfig.for_model(
        family, initializer_range=0.3, **sizes | heads | options
    )
    ids = (randn(2, 9, device=device).abs() * 10).long()
    return transformers.AutoModelForCausalLM.from_config(config).to(device), ids


@pytest.mark.parametrize(("family", "activation"), [("llama", "silu"), ("gemma", "gelu_tanh")])
def test_outputs_and_gradients_are_unchanged(device, family, activation):
    model, ids = tiny(family, device)
    original = copy.deepcopy(model)
    model.config.hidden_act = "relu"  # Gemma's first configs also named what it did not use
    assert twt.replace_mlps(model) == ["model.layers.0.mlp", "model.layers.1.mlp"]
    assert model.model.layers[0].mlp.activation == activation
    model.load_state_dict(original.state_dict())

    outputs = [m(ids, labels=ids) for m in (model, original)]
    assert_near(outputs[0].logits, outputs[1].logits, 1e-5)
    for output in outputs:
        output.loss.backward()
    for ours, theirs in zip(model.parameters(), original.parameters(), strict=True):
        assert_near(ours.grad, theirs.grad, 1e-4)


@torch.no_grad()
def test_mixtral_keeps_its_router_and_its_outputs(device):
    model, ids = tiny("mixtral", device, num_local_experts=4)
    block = model.model.layers[0].mlp
    moe, x = twt.MoE(32, 48, 4, 2, device=device), randn(2, 5, 32, device=device)
    moe.load_state_dict(block.state_dict())
    assert_near(moe(x), block(x), 1e-5)

    before = model(ids).logits
    assert twt.replace_mlps(model) == [f"model.layers.{i}.mlp.experts" for i in range(2)]
    assert_near(model(ids).logits, before, 1e-5)


@torch.no_grad()
@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_nvfp4_gives_the_outputs_of_the_rounded_weights(device, family):
    model, ids = tiny(family, device)
    dtype, tolerance = (torch.float32, 1e-5) if device == "cpu" else (torch.float16, 1e-2)
    rounded = copy.deepcopy(model.to(dtype))
    for name, weight in rounded.named_parameters():
        if ".mlp." in name and "proj" in name:
            for matrices in weight.chunk(2, dim=1) if "gate_up" in name else [weight]:
                matrices.copy_(tw.quantize(matrices).dequantize())
    assert len(twt.replace_mlps(model, quantize=True)) == 2
    assert_near(model(ids).logits, rounded(ids).logits, tolerance)


@torch.no_grad()
@pytest.mark.parametrize("format", ["nvfp4", "fp8"])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("mixtral", {}),
        ("qwen3_moe", {"num_experts": 8, "moe_intermediate_size": 16}),
    ],
)
def test_quantized_weights_survive_save_pretrained(tmp_path, family, options, format):
    files = pytest.importorskip("safetensors.torch")
    (model, ids), (other, _) = (tiny(family, "cpu", **options) for _ in range(2))
    kind = type(model)
    for each in (model, other):
        assert len(twt.replace_mlps(each, quantize=format)) == 2
    model.save_pretrained(tmp_path)
    other.load_state_dict(files.load_file(tmp_path / "model.safetensors"))
    assert_same(other(ids).logits, model(ids).logits)
    with pytest.raises(RuntimeError, match="mismatch"):  # and does not take codes for weights
        kind.from_pretrained(tmp_path)
    if family == "llama":
        ours = tw.llm.Model.from_pretrained(tmp_path, device="cpu").logits(ids[0].tolist())
        assert_near(torch.from_dlpack(ours), model(ids).logits[0], 1e-4)


@torch.no_grad()
@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "fp8"])
@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_loaders_that_bypass_load_state_dict_keep_the_weights(tmp_path, family, format):
    accelerate = pytest.importorskip("accelerate")
    (model, ids), (other, _) = (tiny(family, "cpu", intermediate_size=64) for _ in range(2))
    for each in (model, other):
        twt.replace_mlps(each, quantize=format)
    state, expected = model.state_dict(), model(ids).logits
    assert_same(torch.func.functional_call(other, state, ids).logits, expected)
    model.save_pretrained(tmp_path)
    accelerate.load_checkpoint_in_model(other, f"{tmp_path}/model.safetensors", {"": "cpu"})
    assert_same(other(ids).logits, expected)
    other.load_state_dict(state)
    assert_same(other(ids).logits, expected)


@torch.no_grad()
@pytest.mark.parametrize("format", ["nvfp4", "fp8"])
@pytest.mark.parametrize("is_bank", [False, True])
def test_accelerate_refuses_e4m3_that_it_would_convert_by_value(tmp_path, format, is_bank):
    accelerate, files = (pytest.importorskip(name) for name in ("accelerate", "safetensors.torch"))
    if is_bank:
        banks = (tw.quantize(randn(2, 16, 16), format) for _ in range(2))
        model, other = (twt.QuantizedExperts(bank, bank, bank) for bank in banks)
        inputs = randn(2, 16), torch.tensor([[0], [1]]), torch.ones(2, 1)
    else:
        model, other = (twt.QuantizedLinear(tw.quantize(randn(5, 16), format)) for _ in range(2))
        inputs = (randn(2, 16),)
    state, path = model.state_dict(), f"{tmp_path}/model.safetensors"
    assert any(tensor.dtype is torch.float8_e4m3fn for tensor in state.values())
    files.save_file(state, path, {"format": "pt"})
    with pytest.raises(ValueError, match="tensor of shape"):
        accelerate.load_checkpoint_in_model(other, path, {"": "cpu"})

    assert_same(torch.func.functional_call(other, state, inputs), model(*inputs))
    accelerate.load_checkpoint_in_model(other, path)  # which calls load_state_dict
    assert_same(other(*inputs), model(*inputs))


def test_an_fp8_block_saves_whatever_was_added_to_it():
    model, _ = tiny("llama", "cpu")
    twt.replace_mlps(model, quantize="fp8")
    keys = model.state_dict().keys()
    model.model.layers[0].mlp.register_buffer("scratch", torch.ones(1), persistent=False)
    assert model.state_dict().keys() == keys


@torch.no_grad()
def test_quantized_experts_load_under_the_names_of_mixtrals_files():
    (model, ids), (other, _) = (tiny("mixtral", "cpu") for _ in range(2))
    for each in (model, other):
        twt.replace_mlps(each, quantize=True)
    state = model.state_dict()
    stored = {key.replace(".mlp.", ".block_sparse_moe."): state[key] for key in state}
    other = copy.deepcopy(other)
    other.load_state_dict(stored)
    assert_same(other(ids).logits, model(ids).logits)
    with pytest.raises(RuntimeError, match=r"Unexpected key.*block_sparse_moe"):
        other.load_state_dict(state | stored)


@torch.no_grad()
@pytest.mark.parametrize("quantize", [False, True])
def test_experts_keep_their_results_dtype_under_autocast(device, quantize):
    model, _ = tiny("mixtral", device)
    block, x = model.eval().model.layers[0].mlp, randn(1, 5, 32, device=device)
    with torch.autocast(x.device.type, torch.bfloat16):
        before = block(x)
        twt.replace_mlps(model, quantize=quantize)
        after = block(x)
    assert after.dtype == before.dtype == torch.float32
    assert_near(after, before, 0.4 if quantize else 0.03)


@torch.no_grad()
def test_a_real_model_says_the_same(device):
    transformers = pytest.importorskip("transformers")
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:  # offline, this gives up at once, where transformers would retry each file
        hub = pytest.importorskip("huggingface_hub")
        folder = hub.snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    except Exception:  # those of its HTTP client share no base
        pytest.skip(f"{name} cannot be downloaded")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer("The capital of France is", return_tensors="pt").input_ids.to(device)
    before = model.to(device)(ids).logits

    assert len(twt.replace_mlps(model)) == 30
    after = model(ids).logits
    assert_near(after, before, 1e-5)
    assert tokenizer.decode(after[0, -1].argmax()) == " Paris"

    model.to(torch.float32 if device == "cpu" else torch.float16)
    assert len(twt.replace_mlps(model, quantize=True)) == 30
    assert tokenizer.decode(model(ids).logits[0, -1].argmax()) == " Paris"


def variant(forward):
    return type("Variant", (Mlp,), {"forward": forward})()


def hidden(mlp, x):
    return F.silu(mlp.gate_proj(x)) * mlp.up_proj(x)


def scaled_if(condition):
    return lambda mlp, x: mlp.down_proj(hidden(mlp, x) * (0.5 if condition(mlp, x) else 1))


def clamps_in_float16(mlp, x):
    h = hidden(mlp, x)
    return mlp.down_proj(h.clamp(-64504, 64504) if h.dtype is torch.float16 else h)


def widens_in_float16(mlp, x):
    if x.dtype is not torch.float16:
        return Mlp.forward(mlp, x)
    h = F.silu(mlp.gate_proj(x).float()) * mlp.up_proj(x).float()
    return F.linear(h, mlp.down_proj.weight.float()).to(x.dtype)


def keeps_its_hidden_values(mlp, x):
    mlp.kept = hidden(mlp, x)
    return mlp.down_proj(mlp.kept)


def freezes_its_gate(mlp, x):
    with torch.no_grad():
        gate = F.silu(mlp.gate_proj(x))
    return mlp.down_proj(gate * mlp.up_proj(x))


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (clamps_in_float16, "calls torch.Tensor.clamp in torch.float16"),
        (widens_in_float16, "another result .* in torch.float16"),
        (scaled_if(lambda mlp, x: x.dtype is torch.bfloat16), "in torch.bfloat16"),
        (scaled_if(lambda mlp, x: not mlp.training), "in eval mode"),
        (scaled_if(lambda mlp, x: mlp.training), "in training mode"),
        (scaled_if(lambda mlp, x: torch.is_autocast_enabled("cpu")), "under autocast"),
        (scaled_if(lambda mlp, x: mlp.training and not torch.is_grad_enabled()), "another result"),
        (scaled_if(lambda mlp, x: x.shape[-2] == 1), "another result"),
        (scaled_if(lambda mlp, x: x.shape[-2] > 1024), "another result"),
        (scaled_if(lambda mlp, x: (x > 1e30).any()), "calls torch.Tensor.gt"),
        (lambda mlp, x: mlp.down_proj(hidden(mlp, x).clamp(max=1e30)), "clamp"),
        (lambda mlp, x: mlp.down_proj(hidden(mlp, x)).nan_to_num(), "nan_to_num"),
        (lambda mlp, x: F.dropout(Mlp.forward(mlp, x), 1e-9, mlp.training), "dropout"),
        (lambda mlp, x: Mlp.forward(mlp, x).float(), "another result"),
        (lambda mlp, x, residual=0: Mlp.forward(mlp, x) + residual, r"arguments \(x, residual\)"),
        (keeps_its_hidden_values, "sets its attribute kept"),
        (freezes_its_gate, "or gradient"),
    ],
)
def test_what_differs_only_sometimes_is_left_alone_with_the_reason(forward, reason):
    with pytest.warns(UserWarning, match=f"replaced nothing: 0 .*{reason}"):
        assert twt.replace_mlps(nn.Sequential(variant(forward)).eval()) == []


def test_a_model_without_mlps_is_told_so():
    with pytest.warns(UserWarning, match="no module has a gate_proj"):
        twt.replace_mlps(nn.Sequential(nn.Linear(2, 2)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("context", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_harmless_habits_are_no_obstacle(device, dtype, context):
    def forward(mlp, x):
        gate = mlp.gate_proj(x).float()
        h = (gate * gate.sigmoid() * mlp.up_proj(x).float()).to(x.dtype)
        return F.dropout(mlp.down_proj(h), 0.0, mlp.training)

    x = randn(5, 32, device=device, dtype=dtype)
    model = nn.Sequential(variant(forward)).to(device, dtype)
    before = model(x)
    with context():
        assert twt.replace_mlps(model) == ["0"]
    assert_near(model(x), before, 8 * torch.finfo(dtype).eps)


@torch.no_grad()
def test_the_model_still_names_the_argument_and_reads_attributes():
    model = nn.Sequential(variant(lambda mlp, hidden_states: Mlp.forward(mlp, hidden_states)))
    x, model[0].intermediate_size = randn(5, 32), 48
    before = model(x)
    for quantize, tolerance in [(False, 1e-5), (True, 0.3)]:
        assert twt.replace_mlps(model, quantize=quantize) == ["0"]
        assert_near(model[0](hidden_states=x), before, tolerance)
        assert model[0].intermediate_size == 48


class Doubled(torch.Tensor):
    """Like torchao's tensors, it gives F.linear a meaning of its own."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is F.linear:
            return 2 * F.linear(args[0], args[1].as_subclass(torch.Tensor))
        return super().__torch_function__(function, types, args, kwargs)


def test_weights_of_a_tensor_subclass_keep_their_meaning():
    model, x = nn.Sequential(Mlp(), twt.GatedMLP(32, 48)), randn(5, 32)
    plain = [mlp(x) for mlp in model]
    for mlp in model:
        mlp.up_proj.weight = nn.Parameter(mlp.up_proj.weight.detach().as_subclass(Doubled))
    with pytest.warns(UserWarning, match="up_proj.weight of the tensor subclass Doubled"):
        assert twt.replace_mlps(model, quantize=True) == []
    for mlp, before in zip(model, plain, strict=True):
        assert_near(mlp(x), 2 * before, 1e-6)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided], ids=str)
@pytest.mark.parametrize("quantize", [False, True])
def test_nested_inputs_keep_working(layout, quantize):
    model, rows = nn.Sequential(Mlp()), [randn(3, 32), randn(5, 32)]
    x = torch.nested.nested_tensor(rows, layout=layout)
    assert twt.replace_mlps(model, quantize=quantize) == ["0"]
    for result, each in zip((x + model(x)).unbind(), rows, strict=True):
        assert_near(result, each + model(each), 1e-5)
