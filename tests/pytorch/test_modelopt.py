"""ModelOpt's files in `from_pretrained`, beside the same models with the decoded weights."""

import copy
import importlib
import json

import pytest

from tilewright import cli
from torch_support import assert_near, assert_same, randn, seeded, torch, twt  # noqa: F401

transformers = pytest.importorskip("transformers", minversion="5")
files = pytest.importorskip("safetensors.torch")

load = transformers.AutoModelForCausalLM.from_pretrained
IDS = torch.tensor([[5, 17, 3, 60, 41, 8, 22], [9, 9, 30, 2, 77, 54, 1]])
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
ALGORITHMS = ["NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO"]
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    "qwen3_moe": {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
    "mixtral": {"num_local_experts": 3},
}
UP, EXPERTS = "model.layers.0.mlp.up_proj", "model.layers.0.mlp.experts"


def save_dense(folder, family, **options):
    sizes = {"hidden_size": 256, "intermediate_size": 160, "num_key_value_heads": 2, "head_dim": 32}
    settings = {"n_positions": 16} if family == "gpt2" else sizes | FAMILIES[family]
    common = {"vocab_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 64}
    config = transformers.AutoConfig.for_model(family, **common | settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.05)
    model.save_pretrained(folder, **options)
    return folder


def tensors_in(folder):
    return {
        n: t.clone() for p in folder.glob("*.safetensors") for n, t in files.load_file(p).items()
    }


def write(folder, like, tensors, scheme):
    config = json.loads((like / "config.json").read_text()) | {"quantization_config": scheme}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(
        json.dumps({k: v for k, v in config.items() if v is not None})
    )
    files.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def random_layer(algorithm, n, k):
    """In ModelOpt's shapes."""
    parts = {"input_scale": torch.rand(())} if algorithm in ("NVFP4", "FP8") else {}
    if "NVFP4" in algorithm:
        return parts | {
            "weight": torch.randint(256, (n, k // 2), dtype=torch.uint8),
            "weight_scale": (1 + torch.rand(n, k // 16)).to(torch.float8_e4m3fn),
            "weight_scale_2": (1 + torch.rand(())) / 200,
        }
    shape = {"FP8": (), "FP8_PB_WO": (-(-n // 128), 1, -(-k // 128), 1)}.get(algorithm, (n,))
    codes = torch.randn(n, k).to(torch.float8_e4m3fn)
    return parts | {"weight": codes, "weight_scale": (1 + torch.rand(shape)) / 50}


def decoded(tensors, layer):
    codes, scales = tensors[f"{layer}.weight"], tensors[f"{layer}.weight_scale"].double()
    if codes.dtype == torch.uint8:
        values = E2M1[torch.stack([codes & 15, codes >> 4], -1).flatten(1).long()]
        return values * scales.repeat_interleave(16, 1) * tensors[f"{layer}.weight_scale_2"]
    if scales.ndim == 4:
        scales = scales[:, 0, :, 0].repeat_interleave(128, 0).repeat_interleave(128, 1)
        return codes.double() * scales[: len(codes), : codes.shape[1]]
    return codes.double() * scales.reshape(-1, 1)


def exported(tmp_path, family, algorithm, dense="layers.1.self_attn.o_proj"):
    source = save_dense(tmp_path / "source", family)
    tensors = tensors_in(source)
    for name, weight in list(tensors.items()):
        layer, _, part = name.rpartition(".")
        if part == "weight" and layer.endswith(("proj", "w1", "w2", "w3")) and dense not in layer:
            parts = random_layer(algorithm, *weight.shape)
            tensors |= {f"{layer}.{part}": tensor for part, tensor in parts.items()}
    scheme = {"quant_method": "modelopt", "quant_algo": algorithm, "producer": {"name": "modelopt"}}
    return write(tmp_path / "quantized", source, tensors, scheme)


def edit(folder, changes=(), **settings):
    """None deletes a tensor."""
    tensors = {n: t for n, t in (tensors_in(folder) | dict(changes)).items() if t is not None}
    scheme = json.loads((folder / "config.json").read_text())["quantization_config"]
    write(folder, folder, tensors, scheme | settings)


def dense_twin(folder):
    stored = tensors_in(folder)
    tensors = {name: tensor for name, tensor in stored.items() if "_scale" not in name}
    for layer in (n.removesuffix(".weight_scale") for n in stored if n.endswith(".weight_scale")):
        weight = decoded(stored, layer)
        tensors[f"{layer}.weight"] = weight.T.contiguous() if ".c_" in layer else weight
    twin = write(folder.with_name("twin"), folder, tensors, None)
    return load(twin, dtype=torch.float64, experts_implementation="eager")


def load_whole(folder, **options):
    model, report = load(folder, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model


@torch.no_grad()
def logits(model):
    return model(IDS.to(model.device)).logits.cpu()


def count(model, kind):
    return sum(type(module) is kind for module in model.modules())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_file_loads_and_is_saved_as_it_came(tmp_path, family, algorithm):
    folder = exported(tmp_path, family, algorithm)
    beside_dense_and_quantized = "1.self_attn.o_proj.output_scale", "0.self_attn.k_proj.k_scale"
    edit(folder, {f"model.layers.{name}": torch.rand(()) for name in beside_dense_and_quantized})
    model = load_whole(folder)
    assert count(model, twt.QuantizedLinear) == (13 if family == "llama" else 7)
    assert count(model, twt.QuantizedExperts) == (0 if family == "llama" else 2)
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == (family == "llama")
    assert_near(logits(model), logits(dense_twin(folder)), 1e-4)

    model.save_pretrained(tmp_path / "saved", max_shard_size="200KB")
    before, after = tensors_in(folder), tensors_in(tmp_path / "saved")
    assert after.keys() == before.keys()
    for name, tensor in before.items():
        assert after[name].dtype == tensor.dtype, name
        assert after[name].float().equal(tensor.float()), name
    again = load_whole(tmp_path / "saved")
    assert again.config.quantization_config.producer == {"name": "modelopt"}
    assert_same(logits(again), logits(model))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", "--exclude layers.0.mlp"),
        ("llama", "--format fp8 --dialect modelopt"),
        ("qwen3_moe", "--exclude layers.1.mlp.experts"),
        ("qwen3_moe", "--exclude down_proj"),
        ("mixtral", "--exclude layers.0.block_sparse_moe.experts"),
        ("gpt2", ""),
    ],
)
def test_what_the_command_writes_loads(tmp_path, family, options):
    source, folder = save_dense(tmp_path / "in", family, max_shard_size="1MB"), tmp_path / "out"
    assert cli.main(["quantize", str(source), str(folder), *options.split()]) == 0
    model = load_whole(folder)
    assert_near(logits(model), logits(dense_twin(folder)), 1e-4)
    model.save_pretrained(tmp_path / "saved")
    assert tensors_in(tmp_path / "saved").keys() == tensors_in(folder).keys()
    assert_same(logits(load_whole(tmp_path / "saved")), logits(model))


@pytest.mark.parametrize("algorithm", ["NVFP4", "FP8"])
@pytest.mark.parametrize("mapped", [False, True])
def test_dtype_and_device(tmp_path, device, algorithm, mapped):
    randn(1, device=device)
    if mapped:
        pytest.importorskip("accelerate")
    folder = exported(tmp_path, "qwen3_moe", algorithm)
    model = load_whole(folder, dtype=torch.bfloat16, device_map=device if mapped else None)
    model = model if mapped else model.to(device)
    assert {tensor.device.type for tensor in model.state_dict().values()} == {device}
    assert {parameter.dtype for parameter in model.parameters()} == {torch.bfloat16}
    # Rounding may send a token to other experts, so this is not about the largest error.
    expected = logits(dense_twin(folder))
    assert (logits(model) - expected).abs().median() < 0.03 * expected.abs().median()


def test_a_quantized_head_is_not_tied(tmp_path):
    folder = exported(tmp_path, "llama", "NVFP4")
    edit(folder, {f"lm_head.{n}": part for n, part in random_layer("NVFP4", 96, 256).items()})
    model = load_whole(folder)
    model.tie_weights()
    assert type(model.lm_head) is twt.QuantizedLinear
    assert_near(logits(model), logits(dense_twin(folder)), 1e-4)


def test_the_base_model_and_a_copy(tmp_path):
    folder = exported(tmp_path, "mixtral", "FP8")
    base, whole = transformers.AutoModel.from_pretrained(folder), load(folder)
    assert_same(base(IDS)[0], whole.model(IDS)[0])
    copy.deepcopy(whole).save_pretrained(tmp_path / "saved")
    assert tensors_in(tmp_path / "saved").keys() == tensors_in(folder).keys()


def test_mixed_precision_in_a_side_file(tmp_path):
    folder = exported(tmp_path, "llama", "NVFP4")
    parts = random_layer("FP8", 160, 256) | {"weight_scale_2": None}
    edit(folder, {f"{UP}.{name}": part for name, part in parts.items()})
    write(folder, folder, tensors_in(folder), None)
    with pytest.raises(ValueError, match=r"no quant_algo.*hf_quant_config\.json"):
        load(folder, quantization_config={"quant_method": "modelopt"})
    layers = {UP: {"quant_algo": "FP8"}, "others": {"quant_algo": "NVFP4", "group_size": 16}}
    side = {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}}
    (folder / "hf_quant_config.json").write_text(json.dumps(side))
    model = load_whole(folder, quantization_config={"quant_method": "modelopt"})
    assert_near(logits(model), logits(dense_twin(folder)), 1e-4)
    model.save_pretrained(tmp_path / "saved")
    assert_same(logits(load_whole(tmp_path / "saved")), logits(model))


Q = "model.layers.0.self_attn.q_proj"


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({}, {"quant_algo": "W4A16_AWQ"}, "W4A16_AWQ"),
        ({}, {"group_size": 32}, "group_size 32"),
        ({}, {"dequantize": True}, "dequantize"),
        ({}, {"quant_algo": "FP8"}, "stored as nvfp4"),
        ({f"{Q}.pre_quant_scale": torch.ones(256)}, {}, "q_proj.pre_quant_scale"),
        ({f"{Q}.weight_scale": None}, {}, "q_proj.weight_scale"),
        ({f"{Q}.bias": torch.ones(128)}, {}, "no place for .*q_proj.bias"),
        ({f"{EXPERTS}.1.up_proj.bias": torch.ones(64)}, {}, "no place for .*1.up_proj.bias"),
        ({f"{EXPERTS}.3.up_proj.weight": torch.ones(64)}, {}, "no place for .*3.up_proj"),
        ({f"{EXPERTS}.2.up_proj.weight_scale_2": None}, {}, "2.up_proj.weight_scale_2"),
        ({f"{EXPERTS}.2.up_proj.weight_scale": None}, {}, "2.up_proj.weight_scale"),
        ({f"{EXPERTS}.down_proj_weight_scale": torch.ones(3)}, {}, "whole bank"),
        ({"model.embed_tokens.weight_scale": torch.ones(())}, {}, "embed_tokens .* Embedding"),
        (
            {f"{Q}.{name}": part for name, part in random_layer("NVFP4", 64, 256).items()},
            {},
            r"q_proj has shape \(64, 256\)",
        ),
    ],
)
def test_what_cannot_be_honoured_is_named(tmp_path, changes, settings, message):
    folder = exported(tmp_path, "qwen3_moe", "NVFP4")
    edit(folder, changes, **settings)
    with pytest.raises(ValueError, match=message):
        load(folder)


def test_it_neither_quantizes_nor_offloads(tmp_path):
    folder = exported(tmp_path, "llama", "FP8")
    scheme = {"quant_method": "modelopt", "quant_algo": "FP8"}
    with pytest.raises(ValueError, match="no layer of the checkpoint is quantized"):
        load(tmp_path / "source", quantization_config=scheme)
    pytest.importorskip("accelerate")
    with pytest.raises(ValueError, match="offloads to disk"):
        load(folder, device_map={"model": "cpu", "lm_head": "disk"})


class Adapted(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.a = torch.nn.Parameter(torch.randn(4, 256) / 16)
        self.b = torch.nn.Parameter(torch.randn(64, 4) / 100)

    def forward(self, x):
        return self.layer(x) + x @ self.a.T @ self.b.T


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_an_adapter_trains(tmp_path, family):
    folder = exported(tmp_path, family, "W4A16_NVFP4")
    adapters = []
    for model in (dense_twin(folder), load(folder)):
        torch.manual_seed(1)
        attention = model.requires_grad_(False).model.layers[0].self_attn
        attention.v_proj = Adapted(attention.v_proj).to(model.dtype)
        adapters.append([attention.v_proj.a, attention.v_proj.b])
        (first := model(IDS, labels=IDS).loss).backward()
    for exact, ours in zip(*adapters, strict=True):
        assert_near(ours.grad, exact.grad, 1e-3)
    optimizer = torch.optim.Adam(adapters[1], 0.03)
    for _ in range(5):
        optimizer.step()
        optimizer.zero_grad()
        (loss := model(IDS, labels=IDS).loss).backward()
    assert loss < first - 0.05


def test_a_name_that_is_taken_is_left_alone(monkeypatch):
    auto = pytest.importorskip("transformers.quantizers.auto")
    monkeypatch.setitem(auto.AUTO_QUANTIZER_MAPPING, "modelopt", theirs := object())
    monkeypatch.delitem(auto.AUTO_QUANTIZATION_CONFIG_MAPPING, "modelopt")
    importlib.reload(twt._modelopt)
    assert auto.AUTO_QUANTIZER_MAPPING["modelopt"] is theirs
    assert "modelopt" not in auto.AUTO_QUANTIZATION_CONFIG_MAPPING
