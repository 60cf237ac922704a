"""Copying weights, dense or quantized, into the larger arrays that the engine reads."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._libraries import host_float32

_BY_ROW = ("packed", "scales", "zero_points")
_BY_MATRIX = ("global_scale", "input_scale")


def copied(q: tw.QuantizedTensor, device: str, *, share: bool = False) -> tw.QuantizedTensor:
    """With contiguous `tw.Array`s of its own, unless it may `share` them, and plain numbers."""
    result = copy.copy(q)
    for name in _BY_ROW + _BY_MATRIX:
        part = getattr(q, name)
        if part is None or isinstance(part, float):
            continue
        if name in _BY_MATRIX and q.ndim == 2:
            setattr(result, name, float(host_float32(part)))
        elif not share:
            setattr(result, name, tw.from_numpy(part, device))
    return result


def fused(weights: list[Any]) -> list[Any]:
    """One matrix with all their rows, if that changes no value; or else the weights."""
    if not all(isinstance(weight, tw.QuantizedTensor) for weight in weights):
        return weights
    block_rows = 1 if weights[0].block == "tensor" else weights[0].block[0]
    kinds = {(_scheme(q), q.global_scale, q.input_scale) for q in weights}
    if len(kinds) > 1 or any(len(q) % block_rows for q in weights):
        return weights
    weights = [_scaled_by_row(q) if q.block == "tensor" else q for q in weights]
    result = copy.copy(weights[0])
    for name in _row_parts(result):
        setattr(result, name, tw.concatenate([getattr(q, name) for q in weights]))
    return [result]


def banks(pieces: Iterable[Sequence[Any]], count: int) -> list[Any]:
    """Banks of `count` experts. Each piece has the next matrix, or the next few, of every bank."""
    stacks: list[_Stack] = []
    for piece in pieces:
        stacks = stacks or [_Stack(first, count) for first in piece]
        for stack, matrices in zip(stacks, piece, strict=True):
            stack.append(matrices)
    return [stack.bank() for stack in stacks]


class _Stack:
    """It is allocated once, and each matrix goes straight to its place."""

    def __init__(self, first: Any, count: int) -> None:
        self._first, self._filled = first, 0
        self._scales: dict[str, list[Any]] = {name: [] for name in _BY_MATRIX}
        self._parts = {
            name: tw.empty((count, *part.shape[-2:]), part.dtype, part.device)
            for name, part in _row_parts(first).items()
        }

    def append(self, matrices: Any) -> None:
        count = len(matrices) if matrices.ndim == 3 else 1
        if isinstance(matrices, tw.QuantizedTensor):
            if _scheme(matrices) != _scheme(self._first):
                raise ValueError(
                    "a layer's experts differ in their blocks, or in having zero points"
                )
            for name, values in self._scales.items():
                if (scale := getattr(matrices, name)) is not None:
                    values.extend(
                        [scale] * count if isinstance(scale, float) else host_float32(scale)
                    )
        for name, part in _row_parts(matrices).items():
            self._parts[name][self._filled : self._filled + count] = part
        self._filled += count

    def bank(self) -> Any:
        if not isinstance(self._first, tw.QuantizedTensor):
            return self._parts["values"]
        bank = copy.copy(self._first)
        for name, part in self._parts.items():
            setattr(bank, name, part)
        for name, values in self._scales.items():
            if (
                len(values) < self._filled
            ):  # an expert that calibration never chose has no input_scale
                setattr(bank, name, None)
            elif len(set(values)) == 1:
                setattr(bank, name, float(values[0]))
            else:
                setattr(bank, name, tw.from_numpy(np.array(values, np.float32), bank.packed.device))
        return bank


def _row_parts(weight: Any) -> dict[str, Any]:
    if not isinstance(weight, tw.QuantizedTensor):
        return {"values": weight}
    return {name: part for name in _BY_ROW if (part := getattr(weight, name)) is not None}


def _scheme(q: tw.QuantizedTensor) -> object:
    return q.format, q.block, q.scales.dtype, q.zero_points is None


def _scaled_by_row(q: tw.QuantizedTensor) -> tw.QuantizedTensor:
    """So that it can join a matrix with another scale."""
    result = copy.copy(q)
    result.scales, result.block = tw.empty((len(q), 1), q.scales.dtype, q.device), (1, q.shape[1])
    result.scales[...] = q.scales
    return result
