"""Copying a checkpoint to the device a tensor at a time, and quantizing it on the way."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilewright as tw
from tilewright.llm import _joining
from tilewright.llm._config import Axis
from tilewright.llm._decoder import Linear
from tilewright.llm._stored import Found, Stored
from tilewright.llm._survey import is_quantizable, usual_block
from tilewright.llm._weights import Bank, Projection

# A tensor crosses this much at a time, so loading needs little memory beyond the model's.
_SLAB_BYTES = 4 << 20
_PIECE_BYTES = 64 << 20  # of a bank: enough experts to spread the cost of a call


class Loader:
    """`Weights` that gives arrays. `progress` is told how many bytes each one has."""

    def __init__(
        self,
        stored: Stored,
        dtype: str,
        device: str,
        quantize: str | None,
        fp8_input: bool,
        progress: Callable[[int], object],
    ) -> None:
        self._stored, self._dtype, self._device = stored, dtype, device
        self._quantize, self._fp8_input, self._progress = quantize, fp8_input, progress
        self._constants: dict[bytes, tw.Array] = {}

    def tensor(self, name: str, *axes: Axis) -> tw.Array:
        return self._copy_of(self._stored.dense(name, *axes))

    def constant(self, values: NDArray[Any]) -> tw.Array:
        rounded = values.astype(np.float32)
        if (key := rounded.tobytes()) not in self._constants:
            self._constants[key] = tw.from_numpy(rounded, self._device)
        return self._constants[key]

    def linears(self, *projections: Projection, fuse: bool = False) -> list[Linear]:
        found = [self._stored.find(each) for each in projections]
        weights = self._weights(found, fuse)
        biases = [each.bias and self._copy_of(each.bias) for each in found]
        if len(weights) < len(found):
            biases = [tw.concatenate(biases) if found[0].bias else None]
        return self._finished(weights, biases)

    def experts(self, bank: Bank) -> list[Linear]:
        if self._stored.is_fused(bank):
            gate_up, down = (self._stored.find(each, bank.experts) for each in bank.fused)
            inner = bank.inner.size
            halves = (slice(0, None, 2), slice(1, None, 2))
            if not bank.interleaved:
                halves = (slice(inner), slice(inner, None))
            return self._fused_banks(gate_up, halves) + self._fused_banks(down, [slice(None)])

        found = [
            [self._stored.find(each) for each in bank.of_expert(index)]
            for index in range(bank.experts.size)
        ]
        return self._banks([each[:2] for each in found]) + self._banks([each[2:] for each in found])

    def embedding_and_head(self, table: str, head: Projection, tied: bool) -> tuple[Any, Linear]:
        stored, apart = self._stored.embedding(table, head, tied)
        embedding = self._copy_of(stored)
        if apart is None or (not apart.format and self._are_equal(stored, apart.weight)):
            return embedding, Linear(embedding)
        return embedding, self.linears(head)[0]

    def _finished(self, weights: Sequence[Any], biases: Sequence[Any]) -> list[Linear]:
        self._progress(sum(weight.nbytes for weight in weights))
        return [
            Linear(weight, bias, self._fp8_input and getattr(weight, "format", None) == "fp8")
            for weight, bias in zip(weights, biases, strict=True)
        ]

    def _weights(self, found: Sequence[Found], fuse: bool) -> list[Any]:
        """Of layers that read one input: one for each, or with `fuse` perhaps one for all."""
        if all(each.format is None for each in found):
            weights = self._from_dense(found[0], [self._matrix(each) for each in found], fuse)
        else:
            weights = [
                _joining.copied(self._stored.read_quantized(each.weight), self._device)
                if each.format
                else self._weights([each], fuse=False)[0]
                for each in found
            ]
            weights = _joining.fused(weights) if fuse else weights
        for each in found:
            self._stored.release(each.weight)
        return weights

    def _from_dense(self, found: Found, matrices: Sequence[Any], fuse: bool) -> list[Any]:
        if not is_quantizable(found.projection, self._quantize):
            groups = [matrices] if fuse else [[matrix] for matrix in matrices]
            return [self._joined(group, self._dtype) for group in groups]
        # Together, so that they share a global scale; and from their own dtype, to round once.
        dtypes = {matrix.dtype.name for matrix in matrices}
        dense = self._joined(matrices, dtypes.pop() if len(dtypes) == 1 else "float32")
        q = _joining.copied(self._rounded(dense), self._device, share=True)
        ends = np.cumsum([matrix.shape[0] for matrix in matrices]).tolist()
        return [q] if fuse else [q[a:b] for a, b in zip([0, *ends], ends, strict=False)]

    def _rounded(self, dense: Any) -> tw.QuantizedTensor:
        """As `tilewright quantize` rounds."""
        format = str(self._quantize)
        block = usual_block(format, dense.shape[-1])
        return tw.quantize(dense, format, block=block, least_error=format == "nvfp4")

    def _banks(self, experts: Sequence[Sequence[Found]]) -> list[Linear]:
        """From each expert's own projections, which read one input."""
        columns = list(zip(*experts, strict=True))
        for first, *others in columns:
            if odd := next((each for each in others if each.format != first.format), None):
                raise ValueError(
                    f"{self._stored.source}: {odd.weight} is {odd.format or 'dense'} and "
                    f"{first.weight} is {first.format or 'dense'}; expected one format for a "
                    "layer's experts"
                )
        weights = _joining.banks((self._weights(each, False) for each in experts), len(experts))
        biases = [
            tw.stack([self._copy_of(each.bias) for each in column]) if column[0].bias else None
            for column in columns
        ]
        return self._finished(weights, biases)

    def _fused_banks(self, found: Found, parts: Sequence[slice]) -> list[Linear]:
        """From a tensor that holds all the experts. Each of `parts` picks some of their rows."""
        indices = [(slice(None), rows) for rows in parts]
        if found.format:
            q = self._stored.read_quantized(found.weight)
            weights: list[Any] = [_joining.copied(q[index], self._device) for index in indices]
        else:
            dense = self._stored.read(found.weight)

            def piece(experts: slice) -> list[Any]:
                some: Any = tw.from_numpy(dense[experts], self._device)  # as they lie in the file
                some = some.mT if found.projection.transposed else some
                if is_quantizable(found.projection, self._quantize):
                    q = self._rounded(some)
                    return [q[index] for index in indices]
                return [some[index].astype(self._dtype) for index in indices]

            pieces = _slabs(dense, min(_PIECE_BYTES, dense.nbytes // 8))
            weights = _joining.banks(map(piece, pieces), dense.shape[0])
        self._stored.release(found.weight)
        bias = self._copy_of(found.bias) if found.bias else None
        biases = [None if bias is None else bias[index].clone() for index in indices]
        return self._finished(weights, biases)

    def _matrix(self, found: Found) -> Any:
        stored = self._stored.read(found.weight)
        return stored.T if found.projection.transposed else stored

    def _copy_of(self, stored: str) -> tw.Array:
        array = self._joined([self._stored.read(stored)], self._dtype)
        self._stored.release(stored)
        self._progress(array.nbytes)
        return array

    def _joined(self, sources: Sequence[Any], dtype: str) -> tw.Array:
        """A contiguous copy of them all, one below another."""
        rows = sum(source.shape[0] for source in sources)
        whole = tw.empty((rows, *sources[0].shape[1:]), dtype, self._device)
        first = 0
        for source in sources:
            target = whole[first : first + source.shape[0]]
            first += source.shape[0]
            if source.ndim == 2 and source.strides[0] < source.strides[1]:
                source, target = source.T, target.T  # so that the device transposes it
            is_here = isinstance(source, tw.Array) and source.device == self._device
            for slab in [slice(None)] if is_here else _slabs(source):
                target[slab] = source[slab]
        return whole

    def _are_equal(self, *names: str) -> bool:
        left, right = map(self._stored.read, names)
        same = all(np.array_equal(left[rows], right[rows]) for rows in _slabs(left))
        for name in names:
            self._stored.release(name)
        return same


def _slabs(array: Any, nbytes: int = _SLAB_BYTES) -> Iterator[slice]:
    rows = max(nbytes * array.shape[0] // array.nbytes, 1)
    return (slice(first, first + rows) for first in range(0, array.shape[0], rows))
