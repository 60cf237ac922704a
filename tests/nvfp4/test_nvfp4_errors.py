"""A wrong argument gets an error that names the op and the argument, and `out` is left alone."""

import numpy as np
import pytest

import tilewright as tw
from nvfp4_checks import NVFP4, constant_parts, ones
from support import poisoned


def uint8(*shape):
    return np.zeros(shape, np.uint8)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("packed", np.zeros((2, 4, 16), np.int8), TypeError),
        ("packed", uint8(2, 4, 12), ValueError),
        ("packed", uint8(), ValueError),
        ("packed", [[0] * 16], TypeError),
        ("scales", uint8(2, 4, 1), ValueError),
        ("scales", uint8(2, 2, 4), ValueError),
        ("scales", uint8(4, 2), ValueError),
        ("scales", np.ones((2, 4, 2), np.float16), TypeError),
        ("scales", None, TypeError),
        *(("global_scale", value, ValueError) for value in (0, -1, np.nan, np.inf, 1e-60, 1e60)),
        ("global_scale", np.ones(3, np.float32), ValueError),
        ("global_scale", np.ones(2), TypeError),
        ("global_scale", None, TypeError),
        ("global_scale", "1", TypeError),
        ("global_scale", True, TypeError),
        ("input_scale", 0, ValueError),
        ("input_scale", np.ones(3, np.float32), ValueError),
    ],
)
def test_a_bad_part(name, value, error):
    parts = {**constant_parts((2, 4, 32))._asdict(), name: value}
    with pytest.raises(error, match=f"^QuantizedTensor: {name} "):
        tw.QuantizedTensor(**parts)


def test_a_part_that_is_replaced_is_checked_by_the_op():
    weight = ones((4, 32), NVFP4, "cpu")
    weight.scales = weight.scales[:2]
    with pytest.raises(ValueError, match="^linear: weight.scales"):
        tw.linear(ones((1, 32), "float16", "cpu"), weight)


@pytest.mark.parametrize(
    ("x", "options", "error", "pattern"),
    [
        (np.ones((4, 24), np.float32), {}, ValueError, r"x .*\(4, 24\).*16"),
        (np.ones((), np.float32), {}, ValueError, "x "),
        (np.ones((4, 32), np.int32), {}, TypeError, "x .*int32"),
        (np.ones((4, 32)), {"global_scale": 0}, ValueError, ".*global_scale"),
        (np.ones((4, 32)), {"global_scale": np.ones(4, np.float32)}, ValueError, ".*global_scale"),
    ],
)
def test_quantize(x, options, error, pattern):
    with pytest.raises(error, match=f"^quantize: {pattern}"):
        tw.quantize(x, **options)


def test_dequantize():
    with pytest.raises(TypeError, match="^dequantize: q is a .*ndarray"):
        tw.dequantize(uint8(4, 16))
    with pytest.raises(TypeError, match="^dequantize: dtype is int8"):
        ones((4, 32), NVFP4, "cpu").dequantize("int8")


def test_numpy_does_not_take_it_for_a_sequence():
    with pytest.raises(TypeError, match="dequantize"):
        np.asarray(ones((4, 32), NVFP4, "cpu"))


def test_matmul_points_to_linear():
    with pytest.raises(TypeError, match="^matmul: b is a QuantizedTensor.*tw.linear"):
        tw.matmul(ones((1, 4), "float16", "cpu"), ones((4, 32), NVFP4, "cpu"))


def test_stack():
    q = ones((4, 32), NVFP4, "cpu")
    calibrated = tw.QuantizedTensor(q.packed, q.scales, 1, input_scale=2)
    for experts, error, pattern in [
        ([], ValueError, "experts is empty"),
        ([q, q.packed], TypeError, r"experts\[1\] is a Array"),
        ([q, q[:2]], ValueError, r"experts\[1\] has shape \(2, 32\); expected \(4, 32\)"),
        ([q[0]], ValueError, r"experts\[0\] has shape \(32,\)"),
        ([calibrated, q], ValueError, r"experts\[1\] has no input_scale"),
    ]:
        with pytest.raises(error, match=f"^stack: {pattern}"):
            tw.QuantizedTensor.stack(experts)


# An argument is given as (shape, format). Each op's result is (4, 32).
X, MATRIX, BANK = ((4, 32), "float16"), ((32, 32), NVFP4), ((3, 32, 32), NVFP4)
GROUPS = dict.fromkeys(("indices", "rows", "offsets"), ((2,), "int32"))
CHOICES = {"expert_ids": ((4, 2), "int32"), "expert_weights": ((4, 2), "float32")}
VALID = {
    "linear": {"x": X, "weight": MATRIX},
    "swiglu": {"x": X, "w_gate": MATRIX, "w_up": MATRIX},
    "grouped_linear": {"x": X, "weights": BANK, **GROUPS},
    "paired_grouped_linear": {"x_left": X, "w_left": BANK, "x_right": X, "w_right": BANK, **GROUPS},
    "moe": {"x": X, "w_gate": BANK, "w_up": BANK, "w_down": BANK, **CHOICES},
}


def arguments_of(op, device, **changes):
    return {
        name: ones(*value, device) if isinstance(value, tuple) else value
        for name, value in {**VALID[op], **changes}.items()
    }


@pytest.mark.parametrize(
    ("op", "name", "value", "error"),
    [
        ("linear", "weight", ((32, 48), NVFP4), ValueError),
        ("linear", "weight", BANK, ValueError),
        ("linear", "bias", ((31,), "float16"), ValueError),
        ("linear", "bias", ((32,), "float32"), TypeError),
        ("linear", "residual", ((4, 32), NVFP4), TypeError),
        ("linear", "residual", ((5, 32), "float16"), ValueError),
        ("swiglu", "w_up", ((16, 32), NVFP4), ValueError),
        ("swiglu", "w_up", ((32, 32), "float16"), TypeError),
        ("grouped_linear", "x", ((1, 4, 32), "float16"), ValueError),
        ("grouped_linear", "weights", MATRIX, ValueError),
        ("grouped_linear", "weights", ((3, 32, 16), NVFP4), ValueError),
        ("grouped_linear", "weights", ((3, 32, 32), "bfloat16"), TypeError),
        ("grouped_linear", "indices", ((2,), "int16"), TypeError),
        ("grouped_linear", "indices", [0, 1], TypeError),
        ("grouped_linear", "rows", ((3,), "int32"), ValueError),
        ("grouped_linear", "offsets", ((2, 1), "int32"), ValueError),
        ("grouped_linear", "offsets", ((2,), "float32"), TypeError),
        ("grouped_linear", "max_rows", -1, ValueError),
        ("grouped_linear", "max_rows", 1.5, TypeError),
        ("paired_grouped_linear", "x_right", ((5, 32), "float16"), ValueError),
        ("paired_grouped_linear", "w_right", ((2, 32, 32), NVFP4), ValueError),
        ("paired_grouped_linear", "w_right", None, TypeError),
        ("moe", "x", ((4, 32), NVFP4), TypeError),
        ("moe", "w_up", ((3, 16, 32), NVFP4), ValueError),
        ("moe", "w_down", ((2, 32, 32), NVFP4), ValueError),
        ("moe", "w_down", ((3, 32, 16), NVFP4), ValueError),
        ("moe", "expert_ids", ((5, 2), "int32"), ValueError),
        ("moe", "expert_ids", ((4, 2), "float32"), TypeError),
        ("moe", "expert_weights", ((4, 3), "float32"), ValueError),
        ("moe", "expert_weights", ((4, 2), "float16"), TypeError),
        ("moe", "activation", "tanh", ValueError),
        ("moe", "activation", None, TypeError),
        ("moe", "quantize_activations", "no", TypeError),
    ],
    ids=str,
)
def test_a_bad_argument(device, op, name, value, error):
    outs = [poisoned((4, 32), "float16", device) for _ in range(2)]
    out = [out.array for out in outs] if op.startswith("paired") else outs[0].array
    with pytest.raises(error, match=rf"^{op}: .*\b{name}\b"):
        getattr(tw, op)(**arguments_of(op, device, **{name: value}), out=out)
    for out in outs:
        out.assert_untouched()


@pytest.mark.parametrize("op", ["linear", "swiglu", "grouped_linear", "moe"])
def test_a_quantized_weight_needs_a_narrow_x(device, op):
    for dtype in ("float64", "int32") if device == "cpu" else ("float64", "float32"):
        with pytest.raises(TypeError, match=f"^{op}: x .*{dtype}"):
            getattr(tw, op)(**arguments_of(op, device, x=((4, 32), dtype)))


def test_a_pair_needs_two_separate_outputs(device):
    arguments = arguments_of("paired_grouped_linear", device)
    out = tw.zeros((4, 32), "float16", device)
    for wrong in (out, (out,), (out, None)):
        with pytest.raises(TypeError, match="^paired_grouped_linear: out .*pair"):
            tw.paired_grouped_linear(**arguments, out=wrong)
    with pytest.raises(ValueError, match="^paired_grouped_linear: .*out"):
        tw.paired_grouped_linear(**arguments, out=(out, out))


@pytest.mark.gpu
def test_mixed_devices():
    with pytest.raises(ValueError, match="^linear: weight is on cpu"):
        tw.linear(ones(*X, "cuda"), ones(*MATRIX, "cpu"))
    with pytest.raises(ValueError, match="^grouped_linear: rows is on cpu"):
        tw.grouped_linear(**arguments_of("grouped_linear", "cuda", rows=np.ones(2, np.int32)))
    on_gpu = ones(*MATRIX, "cuda")
    with pytest.raises(ValueError, match="^QuantizedTensor: scales is on cpu"):
        tw.QuantizedTensor(on_gpu.packed, on_gpu.scales.to("cpu"), 1)
