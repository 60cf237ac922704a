"""What Python must know of the weight formats where it has no memory to show the library, as under
torch.compile. The library checks every operand against its own table."""

from __future__ import annotations

import operator
from typing import Any, Literal, NamedTuple, TypeAlias

Block: TypeAlias = tuple[int, int] | Literal["tensor"]

WHOLE = -1  # a side of a block that is all of its axis


class Format(NamedTuple):
    codes_per_byte: int
    code_dtype: str  # what may stand for uint8 codes
    scale_dtype: str  # if it is one byte, it is held as uint8
    usual_cols: int  # of a block, which by default has one row
    k_multiple: int


FORMATS = {
    "nvfp4": Format(2, "float4_e2m1fn_x2", "float8_e4m3fn", 16, 16),
    "mxfp4": Format(2, "float4_e2m1fn_x2", "float8_e8m0fnu", 32, 32),
    "fp8": Format(1, "float8_e4m3fn", "float32", WHOLE, 1),
    "int4": Format(2, "uint8", "bfloat16", 128, 8),
}


def format_of(op: str, name: object) -> Format:
    if not isinstance(name, str):
        raise TypeError(f"{op}: format is {name!r}; expected a str")
    if name not in FORMATS:
        raise ValueError(f"{op}: format is {name!r}; expected nvfp4, mxfp4, fp8 or int4")
    return FORMATS[name]


def sides_of(op: str, block: Any) -> tuple[int, int]:
    """A caller's `block` as the library takes it."""
    if isinstance(block, str) and block == "tensor":
        return WHOLE, WHOLE
    is_pair = isinstance(block, (tuple, list)) and len(block) == 2
    if not is_pair or not all(hasattr(type(side), "__index__") for side in block):
        kind = ValueError if isinstance(block, (str, tuple, list)) and not is_pair else TypeError
        raise kind(f"{op}: block is {block!r}; expected (rows, columns) or 'tensor'")
    rows, cols = (side if isinstance(side, int) else operator.index(side) for side in block)
    return rows, cols


def named_block(op: str, format: str, block: Any, shape: tuple[int, ...]) -> Block:
    """As `QuantizedTensor.block` gives it: "tensor", or a pair in which a whole row is (1, K)."""
    rows, cols = (1, FORMATS[format].usual_cols) if block is None else sides_of(op, block)
    n, k = (1, 0, *shape)[-2:] if len(shape) != 1 else (1, shape[0])
    is_matrix = rows != 1 and (rows, cols) != (128, 128) and rows in (WHOLE, n)
    if is_matrix and cols in (WHOLE, k):
        return "tensor"
    return rows, k if cols == WHOLE else cols


def scales_shape(shape: tuple[int, ...], sides: tuple[int, int]) -> tuple[int, ...]:
    """Of the block scales of values of that shape. The last block of an axis may be short."""
    blocked = min(len(shape), 2)
    counts = [
        1 if side in (WHOLE, 0) else (size + side - 1) // side
        for size, side in zip(shape[-blocked:], sides[-blocked:], strict=True)
    ]
    return (*shape[:-blocked], *counts)


def quantized_parts(
    shape: tuple[int, ...], dtype: str, format: str, sides: tuple[int, int] | None
) -> list[tuple[tuple[int, ...], str]]:
    """The shapes and dtypes of the codes and the block scales that `quantize` makes of an array."""
    row = format_of("quantize", format)
    if not shape or (sides is not None and len(sides) != 2):
        raise ValueError(f"quantize: x has shape {shape} and block is {sides}; expected matrices")
    scale_dtype = "uint8" if row.scale_dtype.startswith("float8") else row.scale_dtype
    return [
        ((*shape[:-1], shape[-1] // row.codes_per_byte), "uint8"),
        (
            scales_shape(shape, sides or (1, row.usual_cols)),
            "float16" if (scale_dtype, dtype) == ("bfloat16", "float16") else scale_dtype,
        ),
    ]
