"""What can be known of a model before its weights are read: that they fit it, and their size."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from rich.filesize import decimal

import tilewright as tw
from tilewright._formats import FORMATS, quantized_parts
from tilewright.llm._config import Axis
from tilewright.llm._decoder import Linear
from tilewright.llm._stored import Found, Stored
from tilewright.llm._weights import Bank, Listing, Projection

_ITEM_BYTES = {"uint8": 1, "float16": 2, "bfloat16": 2, "float32": 4}


def is_quantizable(projection: Projection, format: str | None) -> bool:
    fits = format is not None and projection.inputs.size % FORMATS[format].k_multiple == 0
    return fits and not projection.stays_dense


def usual_block(format: str, inputs: int) -> tuple[int, int] | None:
    """INT4's is the largest group that is not cut short."""
    groups = (size for size in (128, 64, 32) if format == "int4" and inputs % size == 0)
    return next(((1, size) for size in groups), None)


@dataclass
class Size:
    """Of the weights, as they will be on the device."""

    dense_values: int = 0
    quantized_bytes: int = 0
    formats: set[str] = field(default_factory=set)

    @classmethod
    def at_least(cls, listing: Listing, format: str | None) -> Size:
        size = cls()
        for name, shape in listing.shapes.items():
            size.add(shape, format if name in listing.quantizable else None)
        return size

    def add(self, shape: tuple[int, ...], format: str | None = None) -> None:
        if format:
            block = usual_block(format, shape[-1])
            for part, dtype in quantized_parts(shape, "bfloat16", format, block):
                self.quantized_bytes += math.prod(part) * _ITEM_BYTES[dtype]
            self.formats.add(format)
        else:
            self.dense_values += math.prod(shape)

    def nbytes(self, dtype: str) -> int:
        return self.quantized_bytes + self.dense_values * _ITEM_BYTES[dtype]

    def require_room(self, op: str, dtype: str, device: str) -> None:
        needed, free = self.nbytes(dtype), tw._core.available_memory(device)
        if needed <= free:
            return
        try:
            if needed <= tw.get_device_capabilities(device).total_memory:
                tw.empty(needed, "uint8", device)  # whose error names a context's budget
            raise MemoryError(f"{decimal(free)} is free")
        except MemoryError as error:
            ways = ["dtype='bfloat16'"] * (dtype == "float32")
            ways += ["quantize='nvfp4'"] * (not self.formats)
            advice = f". They would take less with {' or '.join(ways)}" if ways else ""
            raise MemoryError(
                f"{op}: the model is too large for {device}: its weights need {decimal(needed)} "
                f"in {' and '.join([*sorted(self.formats), dtype])}, and {error}{advice}"
            ) from None


class Survey:
    """`Weights` that checks each request against the checkpoint, and gives no arrays."""

    def __init__(self, stored: Stored, quantize: str | None) -> None:
        self._stored, self._quantize = stored, quantize
        self.size = Size()
        self.stored_dtype = "float32"  #: of the embedding

    def tensor(self, name: str, *axes: Axis) -> None:
        self._stored.dense(name, *axes)
        self.size.add(tuple(axis.size for axis in axes))

    def constant(self, values: NDArray[Any]) -> None:
        pass

    def linears(self, *projections: Projection, fuse: bool = False) -> list[Linear]:
        for each in projections:
            self._count(self._stored.find(each))
        return [Linear(None) for _ in projections]

    def experts(self, bank: Bank) -> list[Linear]:
        if self._stored.is_fused(bank):
            for each in bank.fused:
                self._count(self._stored.find(each, bank.experts), bank.experts.size)
        else:
            for index in range(bank.experts.size):
                self.linears(*bank.of_expert(index))
        return [Linear(None) for _ in range(3)]

    def embedding_and_head(self, table: str, head: Projection, tied: bool) -> tuple[None, Linear]:
        stored, apart = self._stored.embedding(table, head, tied)
        shape, self.stored_dtype = self._stored.shape_and_dtype(stored)
        self.size.add(shape)
        if apart and (apart.format or not tied):
            self._count(apart)
        return None, Linear(None)

    def _count(self, found: Found, copies: int = 1) -> None:
        projection, quantize = found.projection, self._quantize
        if found.bias:
            self.size.add((copies, projection.outputs.size))
        if found.format is None:
            shape = (copies, projection.outputs.size, projection.inputs.size)
            self.size.add(shape, quantize if is_quantizable(projection, quantize) else None)
            return
        if quantize not in (None, found.format):
            raise ValueError(
                f"{self._stored.source} is quantized already: {found.weight} is "
                f"{found.format.upper()}; load it without quantize={quantize!r}"
            )
        self.size.quantized_bytes += found.quantized_bytes
        self.size.formats.add(found.format)
