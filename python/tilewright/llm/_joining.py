"""Copying weights, dense or quantized, into the larger arrays that the engine reads."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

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
    if len({_scheme(q) for q in weights}) > 1 or any(len(q) % block_rows for q in weights):
        return weights
    weights = [_scaled_by_row(q) if q.block == "tensor" else q for q in weights]
    result = copy.copy(weights[0])
    for name in _BY_ROW:
        if getattr(result, name) is not None:
            setattr(result, name, tw.concatenate([getattr(q, name) for q in weights]))
    return [result]


def banks(experts: Iterable[Sequence[Any]], count: int) -> list[Any]:
    """Each expert gives a few matrices, and the n-th of every expert go into bank n."""
    stacks: list[Any] = []
    for index, matrices in enumerate(experts):
        stacks = stacks or [_Stack(count) for _ in matrices]
        for stack, matrix in zip(stacks, matrices, strict=True):
            stack.put(index, matrix)
    return [stack.bank() for stack in stacks]


class _Stack:
    """Dense matrices go straight to their place. Quantized ones are small, and wait."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._dense: tw.Array | None = None
        self._quantized: list[tw.QuantizedTensor] = []

    def put(self, index: int, matrix: Any) -> None:
        if isinstance(matrix, tw.QuantizedTensor):
            self._quantized.append(matrix)
            return
        if self._dense is None:
            self._dense = tw.empty((self._count, *matrix.shape), matrix.dtype, matrix.device)
        self._dense[index] = matrix

    def bank(self) -> Any:
        return tw.QuantizedTensor.stack(self._quantized) if self._quantized else self._dense


def _scheme(q: tw.QuantizedTensor) -> object:
    return q.format, q.block, q.scales.dtype, q.zero_points is None, q.global_scale, q.input_scale


def _scaled_by_row(q: tw.QuantizedTensor) -> tw.QuantizedTensor:
    """So that it can join a matrix with another scale."""
    result = copy.copy(q)
    result.scales, result.block = tw.empty((len(q), 1), q.scales.dtype, q.device), (1, q.shape[1])
    result.scales[...] = q.scales
    return result
