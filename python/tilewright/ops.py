"""Every op but those of `linalg`. Each is also at the top level of the package."""

from tilewright._core import (
    add,
    bias_add_inplace,
    dequantize,
    div,
    exp,
    gated_linear,
    geglu,
    gelu,
    grouped_linear,
    layernorm,
    linear,
    linear_bias_gelu,
    log,
    matmul,
    max,
    mean,
    moe,
    mul,
    paired_grouped_linear,
    relu,
    silu,
    softmax,
    sub,
    sum,
    swiglu,
    transpose,
)
from tilewright._overrides import make_overridable
from tilewright._quantized import quantize

__all__ = [
    "add",
    "bias_add_inplace",
    "dequantize",
    "div",
    "exp",
    "gated_linear",
    "geglu",
    "gelu",
    "grouped_linear",
    "layernorm",
    "linear",
    "linear_bias_gelu",
    "log",
    "matmul",
    "max",
    "mean",
    "moe",
    "mul",
    "paired_grouped_linear",
    "quantize",
    "relu",
    "silu",
    "softmax",
    "sub",
    "sum",
    "swiglu",
    "transpose",
]

make_overridable(globals(), __all__)


def __dir__() -> list[str]:
    return __all__
