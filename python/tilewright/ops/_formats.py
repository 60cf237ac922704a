"""Quantization."""

from __future__ import annotations

from tilewright._axes import Axes
from tilewright._formats import sides_of
from tilewright._quantized import QuantizedTensor, scale_argument
from tilewright._table import kernels, op
from tilewright._types import ArrayT, BlockLike, DTypeLike, Operand, ScaleLike


@op()
def quantize(
    x: Operand,
    format: str = "nvfp4",
    *,
    block: BlockLike | None = None,
    global_scale: ScaleLike | None = None,
    zero_points: bool = False,
    least_error: bool = False,
) -> QuantizedTensor:
    """Rounds x [..., N, K], of any floating dtype, in arrays of its own library.

    Args:
        format: "nvfp4", "mxfp4", "fp8" or "int4".
        block: The values that share a scale. FP8 takes (1, K), its default, (1, 128), (128, 128) or
            "tensor", which is each matrix. INT4 takes (1, 128), its default, (1, 32), (1, 64) or
            (1, K).
        global_scale: Fixes that of NVFP4, which is otherwise each matrix's largest magnitude /
            2688. With FP8 by "tensor" it is the one scale, as for a calibrated input.
        zero_points: Makes INT4 asymmetric.
        least_error: Each block of NVFP4 tries nine scales, and keeps the one with the least squared
            error. That is slower, and may clip its largest values. The other formats refuse it,
            since there it made a model worse.

    >>> q = tw.quantize(np.ones((4, 32), np.float32))
    >>> q.format, q.shape, q.packed.shape, q.scales.shape
    ('nvfp4', (4, 32), (4, 16), (4, 2))
    """
    global_scale = scale_argument(global_scale, x)
    sides = None if block is None else sides_of("quantize", block)
    packed, scales, *rest = kernels.quantize(
        x, format, sides, global_scale, zero_points, least_error
    )
    if global_scale is None:
        global_scale = rest[-1] if format == "nvfp4" else 1.0
    zeros = rest[0] if zero_points else None
    return QuantizedTensor(
        packed, scales, global_scale, format=format, block=sides, zero_points=zeros
    )


@op(Axes("... -> ..."))
def dequantize(
    q: QuantizedTensor, dtype: DTypeLike = "float32", *, out: ArrayT | None = None
) -> ArrayT:
    """The values of a QuantizedTensor, as an array of its own library. They are exact in float64.

    >>> q = tw.quantize(np.float32([[6, 3.1, -0.4, 0] * 4]), global_scale=1.0)
    >>> tw.dequantize(q)[0, :4]
    array([ 6. ,  3. , -0.5,  0. ], dtype=float32)
    """
    return kernels.dequantize(q, dtype, out)
