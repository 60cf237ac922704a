"""Layers that take the state dicts of torch.nn.Linear and of Llama-style MLPs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tilewright import _formats, ops
from tilewright._quantized import QuantizedTensor, is_one
from tilewright._torch_private import has_registered_hooks
from tilewright.torch._dense import mlp_op
from tilewright.torch._quantized_operands import scale_tensor, unchecked
from tilewright.torch._state import (
    BLOCK_SCALES,
    CODES,
    PARTS,
    QuantizedModule,
    StrictModule,
    convert_layer,
    e4m3_among,
)

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}

# Those that our ops take. Any other class, such as torchao's, knows only PyTorch's own ops.
_TENSOR_CLASSES = (
    "Tensor",
    "Parameter",
    "DTensor",
    "AsyncCollectiveTensor",
    "FakeTensor",
    "FunctionalTensor",
)


def checked_activation(module: str, activation: str) -> str:
    if activation not in ACTIVATIONS:
        raise ValueError(
            f"{module}: activation is {activation!r}; "
            "expected 'relu', 'gelu', 'gelu_tanh' or 'silu'"
        )
    return activation


def _is_nested(x: Tensor | QuantizedTensor) -> bool:
    return isinstance(x, Tensor) and x.is_nested


def _suit_our_ops(*operands: Tensor | QuantizedTensor) -> bool:
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    return all(type(t).__name__ in _TENSOR_CLASSES and not t.is_nested for t in tensors)


def _on_rows(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Applies a function of the last axis to a nested tensor."""
    if x.layout != torch.jagged:
        return torch.nested.as_nested_tensor([function(part) for part in x.unbind()])
    symbolic = [axis for axis in range(1, x.ndim) if isinstance(x.shape[axis], torch.SymInt)]
    axis = symbolic[0] if x.ndim > 3 else 1
    values = function(x.values())
    return torch.nested.nested_tensor_from_jagged(values, x.offsets(), x.lengths(), axis)


class Block(StrictModule):
    """A module that replace_mlps may put in the place of a model's own."""

    argument_names: tuple[str, ...] = ()  # those of the module that it replaced

    def __call__(self, *args: Any, **named: Any) -> Any:
        for name in self.argument_names[len(args) :]:
            if name not in named:
                break
            args += (named.pop(name),)
        return super().__call__(*args, **named)


class Linear(StrictModule, nn.Linear):
    """activation(x @ weight.T + bias) + residual, in one kernel.

    It is a `torch.nn.Linear`, with the same state dict. Call it as `layer(input, residual=None)`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        activation: str | None = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.activation = None if activation is None else checked_activation("Linear", activation)

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        if _suit_our_ops(input, self.weight):
            return ops.linear(
                input, self.weight, self.bias, activation=self.activation, residual=residual
            )
        result = functional.linear(input, self.weight, self.bias)
        result = result if self.activation is None else ACTIVATIONS[self.activation](result)
        return result if residual is None else result + residual

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self.activation}"


def copied_parts(name: str, weight: QuantizedTensor) -> list[Any]:
    """Its PARTS, with a global scale for each matrix. Those that it has no use for are None."""
    if not isinstance(getattr(weight, "packed", None), Tensor):
        raise TypeError(
            f"{name} is a {type(weight).__name__}; "
            "expected a QuantizedTensor whose arrays are PyTorch's"
        )
    scale = None
    if weight.format == "nvfp4" or not is_one(weight.global_scale):
        scale = scale_tensor(weight.global_scale, weight.packed).expand(weight.shape[:-2])
    parts = weight.packed, weight.scales, scale, weight.zero_points
    return [None if part is None else part.clone() for part in parts]


def _as_operand(part: Tensor, axes: int) -> Tensor:
    """A buffer may have a byte axis, and functional_call may put a saved E4M3 in its place."""
    if part.ndim > axes:
        return part.squeeze(-1)
    return part.view(torch.uint8) if part.dtype == torch.float8_e4m3fn else part


def joined_parts(parts: Sequence[Any], format: str, block: _formats.Block) -> QuantizedTensor:
    """The inverse. It shares them."""
    codes, scales, global_scale, zero_points = parts
    axes = min(codes.ndim, scales.ndim)
    codes, scales = _as_operand(codes, axes), _as_operand(scales, axes)
    global_scale = 1.0 if global_scale is None else global_scale
    return unchecked(codes, scales, global_scale, None, zero_points, format, block)


class QuantizedLinear(QuantizedModule):
    """x @ weight.T + bias + residual, for a fixed copy of a quantized weight.

    Call it as `layer(input, residual=None)`. Gradients pass through it to its input.

    It saves NVIDIA ModelOpt's `weight`, `weight_scale` and `weight_scale_2`. Outside NVFP4 it has
    the last only if that is not 1, and INT4 may have `weight_zero_point`, a byte for each block.
    The format and the block are the module's own, and are not saved. It loads a layer in the same
    format and blocks, of any dialect but GPTQ, AWQ and gpt-oss.
    """

    format: str = "nvfp4"  # as in a pickle that states none
    block: _formats.Block = (1, 16)

    def __init__(self, weight: QuantizedTensor, bias: nn.Parameter | None = None) -> None:
        super().__init__()
        parts = copied_parts("QuantizedLinear: weight", weight)
        self.out_features, self.in_features = weight.shape[-2:]
        self.format, self.block = weight.format, weight.block
        for name, part in zip(PARTS, parts, strict=True):
            if part is not None:
                self.register_buffer(name, part)
        self._add_byte_axes()
        self.register_parameter("bias", bias)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.weight.ndim == self.weight_scale.ndim:  # as 0.1.0 pickled them
            self._add_byte_axes()

    @property
    def quantized(self) -> QuantizedTensor:
        """The weight. It shares the buffers."""
        return joined_parts(self._parts(PARTS), self.format, self.block)

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        if _is_nested(input):
            result = _on_rows(self.forward, input)
            return result if residual is None else result + residual
        return ops.linear(input, self.quantized, self.bias, residual=residual)

    def extra_repr(self) -> str:
        return f"shape={self.quantized.shape}, bias={self.bias is not None}, format={self.format}"

    def _e4m3_buffers(self) -> list[str]:
        return e4m3_among(self.format, CODES, BLOCK_SCALES)

    def _convert_parts(self, state: dict[str, Tensor], prefix: str) -> list[str]:
        convert_layer(state, prefix, self.format, self.block)
        self._adopt_dtype(BLOCK_SCALES, state.get(prefix + BLOCK_SCALES))
        return []


def _are_stored_alike(gate: Any, up: Any) -> bool:
    """As a gated product needs its weights to be."""
    return bool(
        is_bare(gate, QuantizedLinear)
        and is_bare(up, QuantizedLinear)
        and (gate.format, gate.block, gate.weight_scale.dtype)
        == (up.format, up.block, up.weight_scale.dtype)
        and hasattr(gate, "weight_zero_point") == hasattr(up, "weight_zero_point")
    )


def has_hooks(module: nn.Module) -> bool:
    """Whether calling it does more than its class's `forward`."""
    return has_registered_hooks(module) or "forward" in module.__dict__


def is_bare(layer: nn.Module, *kinds: type) -> bool:
    """Whether a layer is one of those, and only a product with its weight."""
    return (
        type(layer) in kinds
        and layer.bias is None
        and getattr(layer, "activation", None) is None
        and not has_hooks(layer)
    )


class GatedMLP(Block):
    """down_proj(activation(gate_proj(x)) * up_proj(x)), in two kernels.

    It loads the state dict of the MLP of Llama, Mistral, Qwen or Gemma. For the backward pass it
    keeps only the two pre-activations, where PyTorch keeps four such tensors.

    If a projection has been wrapped or hooked, as by LoRA or `ColwiseParallel`, the three are
    called one by one. So they are for a nested x, and for weights of a tensor subclass, such as
    torchao's. Dense products are then PyTorch's own.
    """

    def __init__(
        self,
        hidden: int,
        intermediate: int,
        activation: str = "silu",
        *,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.activation = checked_activation("GatedMLP", activation)
        self.gate_proj: nn.Module = Linear(hidden, intermediate, False, device, dtype)
        self.up_proj: nn.Module = Linear(hidden, intermediate, False, device, dtype)
        self.down_proj: nn.Module = Linear(intermediate, hidden, False, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        gate, up, down = layers = self.gate_proj, self.up_proj, self.down_proj
        are_dense = all(is_bare(layer, Linear, nn.Linear) for layer in layers)
        if are_dense and _suit_our_ops(x, gate.weight, up.weight, down.weight):
            return mlp_op(x, gate.weight, up.weight, down.weight, self.activation)
        if _are_stored_alike(gate, up) and not _is_nested(x):
            return down(
                ops.gated_linear(x, gate.quantized, up.quantized, activation=self.activation)
            )
        return down(ACTIVATIONS[self.activation](gate(x)) * up(x))

    def extra_repr(self) -> str:
        return f"activation={self.activation}"
