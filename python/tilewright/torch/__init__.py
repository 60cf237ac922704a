"""Tilewright in PyTorch: importing this registers `torch.ops.tilewright.*`.

From then on the `tw.*` functions, given tensors, work under autograd, autocast and torch.compile.
`enable()` puts our kernels under `torch.linalg` as well.
"""
# ruff: noqa: E402

from tilewright._imports import require_framework

require_framework("torch", "PyTorch", "2.9")

from tilewright.torch import _attention, _batching, _dense, _experts, _grouped, _linalg, _modelopt  # noqa: F401
from tilewright.torch._distributed import expert_parallel, tensor_parallel
from tilewright.torch._enable import disable, enable, enabled
from tilewright.torch._modules import GatedMLP, Linear, QuantizedLinear
from tilewright.torch._moe import Experts, MoE, QuantizedExperts
from tilewright.torch._replace import replace_mlps

__all__ = [
    "Experts",
    "GatedMLP",
    "Linear",
    "MoE",
    "QuantizedExperts",
    "QuantizedLinear",
    "disable",
    "enable",
    "enabled",
    "expert_parallel",
    "replace_mlps",
    "tensor_parallel",
]


def __dir__() -> list[str]:
    return __all__
