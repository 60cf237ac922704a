"""A quantized operand `w` crosses the dispatcher as its packed codes and three more arguments.

`w_scales` lists its block scales, its global scale and, if it has them, its input scale and its
zero points. `w_format` and `w_block` are None for NVFP4.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright._formats import Block, format_of, named_block, sides_of
from tilewright._quantized import QuantizedTensor

SCALES, FORMAT, BLOCK = "_scales", "_format", "_block"


def unchecked(
    packed: Tensor,
    scales: Tensor,
    global_scale: Any,
    input_scale: Any = None,
    zero_points: Tensor | None = None,
    format: str = "nvfp4",
    block: Block = (1, 16),
) -> QuantizedTensor:
    """Skips the constructor's checks, which the op that takes it repeats."""
    q = object.__new__(QuantizedTensor)
    q.packed, q.scales, q.global_scale, q.input_scale = packed, scales, global_scale, input_scale
    q.zero_points, q.format, q.block = zero_points, format, block
    return q


def scale_tensor(scale: Any, like: Tensor) -> Tensor:
    if isinstance(scale, Tensor):
        return scale
    if not isinstance(scale, (int, float)) or isinstance(scale, bool):
        raise TypeError(f"a global scale is a {type(scale).__name__}; expected a float or a tensor")
    # The kernel would check a number, but does not read a tensor to do so.
    if not 2.0**-150 < scale < 2.0**128 - 2.0**103:
        raise ValueError(f"a global scale is {scale}; expected a positive, finite float32")
    return like.new_full((), scale, dtype=torch.float32)


def quantized_declarations(names: Sequence[str]) -> list[str]:
    """What ends the schema of an op whose operands of those names may be quantized."""
    lists = [f"Tensor[]? {name}{SCALES}=None" for name in names]
    return lists + [f"str? {name}{FORMAT}=None, int[]? {name}{BLOCK}=None" for name in names]


def flattened(operands: Sequence[Tensor | QuantizedTensor]) -> tuple[list[Tensor], list[Any]]:
    """The operands' own arguments, and those of `quantized_declarations`."""
    values: list[Tensor] = []
    lists: list[Any] = []
    schemes: list[Any] = []
    for operand in operands:
        if not isinstance(operand, QuantizedTensor):
            values.append(operand)
            lists.append(None)
            schemes += [None, None]
            continue
        scales = [operand.scales, scale_tensor(operand.global_scale, operand.packed)]
        if operand.input_scale is not None:
            scales.append(scale_tensor(operand.input_scale, operand.packed))
        if operand.zero_points is not None:
            scales.append(operand.zero_points)
        values.append(operand.packed)
        lists.append(scales)
        is_nvfp4 = operand.format == "nvfp4" and operand.block == (1, 16)
        sides = list(sides_of("QuantizedTensor", operand.block))
        schemes += [None, None] if is_nvfp4 else [operand.format, sides]
    return values, lists + schemes


def unflattened(arguments: dict[str, Any]) -> dict[str, Any]:
    """An op's arguments, with the parts of each quantized operand joined again."""
    whole = {}
    for name, value in arguments.items():
        if name.endswith((SCALES, FORMAT, BLOCK)):
            continue
        if parts := arguments.get(name + SCALES):
            scales, global_scale, *rest = parts
            zero_points = rest.pop() if rest and rest[-1].dtype == torch.uint8 else None
            format = arguments.get(name + FORMAT) or "nvfp4"
            format_of(name, format)
            value = unchecked(
                value, scales, global_scale, rest[0] if rest else None, zero_points, format
            )
            value.block = named_block(name, format, arguments.get(name + BLOCK), value.shape)
        whole[name] = value
    return whole
