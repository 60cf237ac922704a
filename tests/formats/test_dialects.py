"""`from_checkpoint` on FP8, MXFP4 and INT4 as each tool writes them, and what it refuses."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tilewright as tw
from format_reference import FP8, MXFP4, Scheme, drawn

LAYER = "model.layers.0.mlp.up_proj"
E4M3 = ml_dtypes.float8_e4m3fn


def read(parts, config=None, device="cpu", **options):
    tensors = {f"{LAYER}.{name}": part for name, part in parts.items()}
    tensors[f"{LAYER}_2.weight"] = np.zeros(1)  # another layer's
    return tw.QuantizedTensor.from_checkpoint(
        tensors, LAYER, config=config, device=device, **options
    )


def check(q, values):
    np.testing.assert_array_equal(tw.from_numpy(q.dequantize("float64"), "cpu").to_numpy(), values)


def words(nibbles, order=range(8)):
    """Packs the last axis into int32. Nibble i of a word holds its column `order[i]`."""
    eights = nibbles.astype(np.uint32).reshape(*nibbles.shape[:-1], -1, 8)
    return sum(eights[..., column] << 4 * i for i, column in enumerate(order)).view(np.int32)


def compressed_tensors(format, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights, "input_activations": None}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": False, "desc_act": False}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "GEMM", "zero_point": True}
QWEN = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
W4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128, "symmetric": True}


def gptq_layer(rng, group=128, k=2880, less=1):
    stored = drawn(rng, Scheme("int4", 1, group, "float16", True), (24, k))
    stored.zero_points[...] = stored.zero_points % 16 + less
    return stored, {
        "qweight": words(stored.codes).T.copy(),
        "qzeros": words(stored.zero_points.T - less),
        "scales": stored.scales.T.copy(),
        "g_idx": np.arange(k, dtype=np.int32) // (group or k),
    }


@pytest.mark.parametrize("group", [32, 64, 128, None])
@pytest.mark.parametrize(("format", "less"), [("gptq", 1), ("gptq_v2", 0)])
def test_gptq(group, format, less, device, rng):
    stored, parts = gptq_layer(rng, group, less=less)
    config = GPTQ | {"group_size": group or -1, "checkpoint_format": format, "desc_act": True}
    q = read(parts, config, device)
    assert (q.format, q.block) == ("int4", (1, group or 2880))
    check(q, stored.values)


@pytest.mark.parametrize("format", ["gptq", "gptq_v2"])
def test_gptqmodels_zero_point_of_0_borrows_from_the_next(format, rng):
    stored, parts = gptq_layer(rng, less=0)
    assert (stored.zero_points == 0).any()
    parts["qzeros"] -= 0x11111111 * (format == "gptq")
    meta = {"quantizer": ["optimum:1.24.0", "gptqmodel:2.2.0"]}
    check(read(parts, GPTQ | {"checkpoint_format": format, "meta": meta}), stored.values)


def test_symmetric_gptq_keeps_no_zero_points_unless_they_differ(rng):
    stored, parts = gptq_layer(rng)
    check(read(parts, GPTQ | {"sym": True}), stored.values)
    parts["qzeros"][...] = 0x77777777
    q = read(parts, GPTQ | {"sym": True})
    assert q.zero_points is None
    check(q, stored._replace(zero_points=None).values)


def test_awq(library, rng):
    stored, _ = gptq_layer(rng, less=0)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    parts = {"qweight": words(stored.codes.T, order), "qzeros": words(stored.zero_points.T, order)}
    parts = {
        name: library.make(p.copy()) for name, p in (parts | {"scales": stored.scales.T}).items()
    }
    q = read(parts, AWQ, library.device)
    assert isinstance(q.packed, library.result_type)
    check(q, stored.values)


@pytest.mark.parametrize(
    ("scheme", "config", "name", "shape"),
    [
        (FP8[3], {"quant_method": "modelopt", "quant_algo": "FP8"}, "weight_scale", ()),
        (FP8[3], None, "weight_scale", (1,)),
        (
            FP8[0],
            {"quantization": {"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}},
            "weight_scale",
            (200,),
        ),
        (FP8[0], None, "weight_scale", (200, 1)),
        (FP8[2], {"quant_algo": "FP8_PB_WO"}, "weight_scale", (2, 1, 23, 1)),
        (FP8[2], QWEN, "weight_scale_inv", (2, 23)),
        (FP8[1], QWEN | {"weight_block_size": [1, 128]}, "weight_scale_inv", (200, 23)),
    ],
)
def test_fp8(scheme, config, name, shape, device, rng):
    stored = drawn(rng, scheme, (200, 2880))
    parts = {"weight": stored.codes.view(E4M3), name: stored.scales.reshape(shape)}
    q = read(parts | {"input_scale": np.float32([0.5])}, config, device)
    assert (q.format, q.block, q.input_scale) == ("fp8", scheme.block(2880), 0.5)
    check(q, stored.values)
    assert device != "cpu" or np.shares_memory(q.packed, stored.codes)


def test_fp8_scales_that_are_exponents(rng):
    stored = drawn(rng, FP8[2], (200, 300))
    exponents = stored.scales.astype(ml_dtypes.float8_e8m0fnu)
    q = read({"weight": stored.codes.view(E4M3), "weight_scale_inv": exponents}, QWEN)
    check(q, stored._replace(scales=exponents.astype(np.float32)).values)


@pytest.mark.parametrize("config", [None, {"quant_method": "mxfp4"}])
def test_gpt_oss(config, tmp_path, device, rng):
    stored, prefix = drawn(rng, MXFP4, (3, 8, 2880)), "experts.gate_up_proj"
    parts = {
        "blocks": stored.packed.reshape(3, 8, 90, 16),
        "scales": stored.scales,
        "bias": np.zeros(3),
    }
    save_file(
        {f"{prefix}_{name}": p for name, p in parts.items()}, path := tmp_path / "a.safetensors"
    )
    bank = tw.QuantizedTensor.from_checkpoint(
        tw.llm.load_safetensors(path), prefix, device=device, config=config
    )
    check(bank, stored.values)
    check(bank[:, 1::2], stored.values[:, 1::2])


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_float32_scales_of_int4_keep_11_bits(size, rng):
    stored = drawn(rng, Scheme("int4", 1, 128, "float32"), (8, 256))
    stored.scales[...] *= size
    parts = {"weight_packed": words(stored.codes), "weight_scale": stored.scales}
    q = read(parts, compressed_tensors("pack-quantized", **W4))
    np.testing.assert_allclose(q.dequantize("float64"), stored.values, rtol=2.0**-11)


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("W4A16", {}),
        ("W4A16_ASYM", {"group_size": 32}),
        ("W4A16_ASYM", {"strategy": "channel", "group_size": None}),
        ("FP8", {}),
        ("FP8_DYNAMIC", {}),
        ("FP8_BLOCK", {}),
        ("MXFP4A16", {}),
        ("NVFP4A16", {}),
    ],
)
def test_what_the_library_compressed_tensors_writes(preset, changes, tmp_path):
    torch, library = pytest.importorskip("torch"), pytest.importorskip("compressed_tensors")
    from compressed_tensors import quantization
    from safetensors.torch import save_file as save_tensors

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(384, 132, dtype=torch.bfloat16))
    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = quantization.QuantizationArgs(**scheme.weights.model_dump() | changes)
    quantization.apply_quantization_config(
        model, quantization.QuantizationConfig(config_groups={"all": scheme})
    )
    for name, parameter in model[0].named_parameters():
        if name == "weight_zero_point" and not scheme.weights.symmetric:
            parameter.data = torch.randint(-8, 8, parameter.shape, dtype=parameter.dtype)
        elif name.endswith("global_scale"):
            parameter.data.fill_(4)
        elif name.endswith("scale"):  # powers of two, which the library applies exactly
            parameter.data = (2.0 ** torch.randint(-8, -5, parameter.shape)).to(parameter.dtype)
    compressor = library.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    save_tensors(model.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text("{}")
    compressor.update_config(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())["quantization_config"]

    sources = tw.llm.load_safetensors(tmp_path), dict(model.state_dict())
    found = [
        tw.QuantizedTensor.from_checkpoint(s, "0", device="cpu", config=config) for s in sources
    ]
    compressor.decompress_model(model)
    assert len(model[0].weight.unique()) > 15
    for q in found:
        check(q, model[0].weight.detach().double().numpy())


def test_a_layer_takes_the_scheme_that_fits_it(rng):
    config = compressed_tensors("mixed-precision", **W4)
    config["config_groups"] |= {
        "narrow": {"weights": W4 | {"group_size": 32}, "format": "pack-quantized"},
        "wide": {"weights": W4 | {"num_bits": 8}, "format": "pack-quantized"},
    }
    stored = drawn(rng, Scheme("int4", 1, 32, "bfloat16"), (8, 256))
    parts = {"weight_packed": words(stored.codes), "weight_scale": stored.scales}
    check(read(parts, config), stored.values)
    with pytest.raises(ValueError, match="weight_shape is .*num_bits 8"):
        read(parts | {"weight_shape": np.array([8, 128])}, config)


@pytest.fixture
def layers(rng):
    int4, gptq = gptq_layer(rng, k=512)
    fp8 = drawn(rng, FP8[2], (200, 512))
    return {
        "gptq": gptq,
        "packed": {"weight_packed": words(int4.codes), "weight_scale": int4.scales},
        "fp8": {"weight": fp8.codes.view(E4M3), "weight_scale_inv": fp8.scales},
    }


@pytest.mark.parametrize("layer", ["gptq", "packed", "fp8"])
def test_nothing_is_guessed_without_a_config(layers, layer):
    with pytest.raises(ValueError, match="does not say .* quantization_config as config"):
        read(layers[layer])


PACKED = compressed_tensors("pack-quantized", **W4)
HADAMARD = {"config_groups": {"u": {"type": "hadamard", "apply": [{"location": "input"}]}}}


@pytest.mark.parametrize(
    ("layer", "config", "named"),
    [
        ("gptq", {"quant_method": "bitsandbytes"}, "quant_method 'bitsandbytes'"),
        ("gptq", GPTQ | {"bits": 3}, "bits 3"),
        ("gptq", GPTQ | {"checkpoint_format": "marlin"}, "checkpoint_format 'marlin'"),
        ("gptq", GPTQ | {"group_size": 16}, "group_size 16"),
        ("gptq", GPTQ | {"group_size": 64}, r"scales has shape \(4, 24\); .* group_size 64"),
        ("gptq", AWQ | {"version": "gemv"}, "version 'gemv'"),
        ("gptq", AWQ, "scales has shape"),
        ("gptq", QWEN, "config describes fp8"),
        ("fp8", QWEN | {"fmt": "e5m2"}, "fmt 'e5m2'"),
        ("fp8", QWEN | {"weight_block_size": [100, 128]}, r"weight_block_size \[100, 128\]"),
        ("fp8", {"quant_algo": "W4A8_AWQ"}, "quant_algo 'W4A8_AWQ'"),
        ("fp8", {"quant_algo": "FP8"}, "one scale for a tensor"),
        ("packed", compressed_tensors("pack-quantized", **W4 | {"num_bits": 8}), "num_bits 8"),
        ("packed", compressed_tensors("int-quantized", **W4), "format 'int-quantized'"),
        ("packed", compressed_tensors("pack-quantized", **W4 | {"actorder": "group"}), "actorder"),
        (
            "packed",
            compressed_tensors("pack-quantized", **W4 | {"symmetric": False}),
            "weight_zero_point",
        ),
        ("packed", PACKED | {"transform_config": HADAMARD}, "transform_config"),
        ("packed", PACKED | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
    ],
)
def test_a_setting_that_we_lack_is_named(layers, layer, config, named):
    with pytest.raises(ValueError, match=f"from_checkpoint: .*{named}"):
        read(layers[layer], config)


@pytest.mark.parametrize(
    ("layer", "config", "others", "named"),
    [
        ("gptq", GPTQ, {"g_idx": np.arange(512, dtype=np.int32) % 4}, "g_idx .*desc_act"),
        ("gptq", GPTQ, {"qzeros": np.zeros((4, 6), np.int32)}, "qzeros has shape"),
        ("gptq", GPTQ, {"lora_A.weight": np.zeros(1)}, "lora_A.weight"),
        (
            "gptq",
            GPTQ | {"group_size": 256},
            {"scales": np.ones((2, 24), np.float16)},
            "group_size 256",
        ),
        ("packed", PACKED, {"weight_g_idx": np.arange(512, dtype=np.int32) % 4}, "weight_g_idx"),
        ("fp8", QWEN, {"weight": np.zeros((200, 512), ml_dtypes.float8_e5m2)}, "float8_e5m2"),
        ("fp8", None, {"weight": np.zeros((200, 512), np.int8)}, "INT8"),
        ("fp8", None, {"weight_scale_inv": np.zeros((200, 16), np.uint8)}, "MXFP8"),
        ("fp8", QWEN, {"weight_zero_point": np.ones(1, E4M3)}, "weight_zero_point"),
        ("fp8", QWEN, {"pre_quant_scale": np.ones(512)}, "pre_quant_scale"),
        ("fp8", None, {"weight.absmax": np.ones(1)}, "bitsandbytes"),
    ],
)
def test_a_tensor_that_we_cannot_apply_is_named(layers, layer, config, others, named):
    with pytest.raises(ValueError, match=f"from_checkpoint: .*{named}"):
        read(layers[layer] | others, config)
