"""The custom call that runs an op's C++ entry. bindings/xla_handler.hpp has its attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from tilewright import _core
from tilewright.jax._sharding import batch_attributes
from tilewright.jax._signature import Signature, Value

TARGET = "tilewright"

if _core.xla_handler(False) is None:
    raise ImportError(
        "this build of tilewright has no JAX support, as it found no jaxlib to take a header from. "
        "Install JAX, which needs Python 3.11 or later, and then build tilewright again"
    )
jax.ffi.register_ffi_target(TARGET, _core.xla_handler(False), platform="cpu")
jax.ffi.register_ffi_target(TARGET, _core.xla_handler(True), platform="CUDA")
jax.ffi.register_ffi_target_as_batch_partitionable(TARGET)


def _minor_to_major(value: Value) -> list[int]:
    axes = list(reversed(range(len(value.shape))))
    return [axes[1], axes[0], *axes[2:]] if value.column_major else axes


def custom_call(
    ctx: Any, op: str, signature: Signature, arguments: Sequence[Any], operands: Sequence[Any]
) -> list[Any]:
    """`arguments` has the entry's options, and for each operand whether it is column-major."""
    attributes = {
        str(position): np.float64(value) if isinstance(value, float) else value
        for position, value in enumerate(arguments)
        if value is not None
    }
    rule = jax.ffi.ffi_lowering(
        TARGET,
        operand_layouts=[_minor_to_major(value) for value in signature.operands],
        result_layouts=[_minor_to_major(value) for value in signature.results],
        extra_attributes=batch_attributes(signature),
    )
    # The op writes 64-bit results even where JAX has been told to hold none.
    pairs = zip(ctx.avals_out, signature.results, strict=True)
    written = [aval.update(dtype=np.dtype(value.dtype)) for aval, value in pairs]
    results = rule(ctx.replace(avals_out=written), *operands, op=op, **attributes)
    return [
        stablehlo.convert(_tensor_type(wanted), result) if aval.dtype != wanted.dtype else result
        for result, aval, wanted in zip(results, written, ctx.avals_out, strict=True)
    ]


def _tensor_type(aval: Any) -> Any:
    return mlir.ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype))
