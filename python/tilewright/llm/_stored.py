"""Finding what a family asks for among a checkpoint's tensors, whatever their form."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright._checkpoint_config import Schemes
from tilewright._checkpoint_layout import Layout, check_layout
from tilewright._libraries import library_of
from tilewright.llm._config import Axis
from tilewright.llm._safetensors import SafeTensorsFile, names_found
from tilewright.llm._weights import Bank, Projection

_FLOATS = ("float32", "float16", "bfloat16", "float64")

# A layer is quantized if it has one of these. gpt-oss joins its parts with no dot.
_QUANTIZED_MARKS = (".weight_scale", ".weight_scale_inv", ".weight_packed", ".qweight", "_blocks")
# For a runtime that rounds its KV cache to 8 bits, which we do not.
_CACHE_SCALE = re.compile(r"attn\.(\w+\.)?(q|k|v|kv|prob)_(scale|zero_point)$")


class Found(NamedTuple):
    """Where a projection is, by the checkpoint's own names."""

    projection: Projection
    weight: str  #: of a quantized one, the prefix of its parts
    bias: str | None
    format: str | None = None
    quantized_bytes: int = 0


class _Frozen(Mapping[str, Any]):
    """from_checkpoint sorts the names of a mapping that cannot change, and searches no others."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self._tensors, self._names = tensors, dict.fromkeys(tensors)

    def __getitem__(self, name: str) -> Any:
        return self._tensors[name]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tensors, name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Stored:
    """It keeps no array, so a mapping may make each as it is asked for."""

    def __init__(
        self,
        tensors: Mapping[str, Any],
        rename: Callable[[str], str | None],
        quantization: Schemes | None,
        layout: Layout | None,
    ) -> None:
        check_layout(layout)
        self.source = getattr(tensors, "path", "the checkpoint")
        self._file = tensors if isinstance(tensors, SafeTensorsFile) else None
        self._tensors, self._quantization, self._layout = _Frozen(tensors), quantization, layout
        self._names: dict[str, str] = {}
        self._in_module: dict[str, list[str]] = {}
        self.unread: set[str] = set()
        for stored in self._tensors:
            if (name := rename(stored)) is not None and not _CACHE_SCALE.search(name):
                self._names.setdefault(name, stored)
                self._in_module.setdefault(stored.rpartition(".")[0], []).append(stored)
                self.unread.add(stored)
        self._found: dict[Projection, Found] = {}
        self._kinds: dict[object, tuple[tuple[int, ...], str, int]] = {}

    def has(self, name: str) -> bool:
        return name in self._names

    def has_layer(self, name: str) -> bool:
        return self.has(f"{name}.weight") or self._quantized_prefix(name) is not None

    def dense(self, name: str, *axes: Axis) -> str:
        """Checks a tensor, and returns the checkpoint's name for it."""
        if name not in self._names:
            raise ValueError(f"{self.source} has no {name}; {names_found(name, self._tensors)}")
        stored = self._names[name]
        shape, dtype = self.shape_and_dtype(stored)
        if dtype not in _FLOATS:
            raise TypeError(
                f"{self.source}: {stored} has dtype {dtype}; expected float32, float16 or "
                "bfloat16, or the codes of a quantized layer beside their scales"
            )
        self._check_shape(stored, shape, axes)
        self.unread.discard(stored)
        return stored

    def find(self, projection: Projection, experts: Axis | None = None) -> Found:
        """With `experts`, it is one of a `Bank`'s `fused` tensors."""
        if projection not in self._found:
            self._found[projection] = self._find(projection, experts)
        return self._found[projection]

    def is_fused(self, bank: Bank) -> bool:
        """Without either form, the error should be about the one that the family publishes."""
        name = bank.fused[0].name
        has_fused = self.has(name) or self.has_layer(name)
        return has_fused or (bank.interleaved and not self.has_layer(bank.of_expert(0)[0].name))

    def embedding(self, table: str, head: Projection, tied: bool) -> tuple[str, Found | None]:
        """The table, and the head if that is stored apart."""
        if prefix := self._quantized_prefix(table.removesuffix(".weight")):
            raise ValueError(f"{self.source}: {prefix} is quantized; expected a dense embedding")
        if tied and not self.has(table) and self.has(f"{head.name}.weight"):
            return self.dense(f"{head.name}.weight", *head.stored_axes), None
        stored = self.dense(table, *head.stored_axes)
        return stored, None if tied and not self.has_layer(head.name) else self.find(head)

    def read(self, stored: str) -> Any:
        """A view of a dense tensor, in NumPy or as a `tw.Array`."""
        tensor = self._tensors[stored]
        if isinstance(tensor, np.ndarray):
            return tensor
        return tw.asarray(tensor.detach() if library_of(tensor) == "torch" else tensor)

    def read_quantized(self, prefix: str) -> tw.QuantizedTensor:
        """On the device of its parts, which it may share."""
        device = self._device_of(self._parts(prefix)[0])
        return tw.QuantizedTensor.from_checkpoint(
            self._tensors, prefix, device=device, layout=self._layout, config=self._quantization
        )

    def release(self, stored: str) -> None:
        """Lets the pages of a tensor, or of a quantized layer, leave this process's memory."""
        if self._file is not None:
            for name in [stored] if stored in self._file else self._parts(stored):
                self._file._release(name)

    def shape_and_dtype(self, stored: str) -> tuple[tuple[int, ...], str]:
        if self._file is not None:
            info = self._file.tensor_info(stored)
            return info.shape, info.dtype
        tensor = self._tensors[stored]
        if not hasattr(tensor, "dtype"):
            if not hasattr(tensor, "__dlpack__"):
                raise TypeError(f"{stored} is a {type(tensor).__name__}; expected an array")
            tensor = tw.asarray(tensor)
        name = getattr(tensor.dtype, "name", None) or str(tensor.dtype).removeprefix("torch.")
        return tuple(tensor.shape), name

    def _device_of(self, stored: str) -> str:
        if self._file is not None:
            return "cpu"
        tensor = self._tensors[stored]
        kind, index = (1, 0) if isinstance(tensor, np.ndarray) else tensor.__dlpack_device__()
        return f"cuda:{index}" if kind == 2 else "cpu"  # DLPack's numbers

    def _find(self, projection: Projection, experts: Axis | None) -> Found:
        name, leading = projection.name, (experts,) if experts else ()
        weight, bias_name = (
            (name, f"{name}_bias") if experts else (f"{name}.weight", f"{name}.bias")
        )
        bias = self.dense(bias_name, *leading, projection.outputs) if projection.bias else None
        prefix = self._quantized_prefix(name)
        if prefix is None:
            return Found(projection, self.dense(weight, *leading, *projection.stored_axes), bias)

        # Reading a layer may mean repacking it, so one stands for all whose parts look the same.
        parts = self._parts(prefix)
        kind = tuple((part.removeprefix(prefix), *self.shape_and_dtype(part)) for part in parts)
        if kind not in self._kinds:
            q = self.read_quantized(prefix)
            self._kinds[kind] = q.shape, q.format, q.nbytes
        shape, format, nbytes = self._kinds[kind]
        axes = (*leading, projection.outputs, projection.inputs)
        self._check_shape(f"the {format.upper()} weight of {prefix}", shape, axes)
        self.unread.difference_update(parts)
        # GPTQ's tools give every layer a bias, of zeros where the model has none.
        if not bias and self.has(bias_name):
            spare = self._names[bias_name]
            if not tw.from_numpy(self.read(spare), "cpu").to_numpy().any():
                self.unread.discard(spare)
        return Found(projection, prefix, bias, format, nbytes)

    def _quantized_prefix(self, name: str) -> str | None:
        marks = (mark for mark in _QUANTIZED_MARKS if self.has(name + mark))
        return next((self._names[name + mark].removesuffix(mark) for mark in marks), None)

    def _parts(self, prefix: str) -> list[str]:
        """from_checkpoint reads or refuses each of them."""
        joined = [
            name for name in (f"{prefix}_blocks", f"{prefix}_scales") if name in self._tensors
        ]
        return joined or [name for name in self._in_module[prefix] if name != f"{prefix}.bias"]

    def _check_shape(self, name: str, shape: tuple[int, ...], axes: tuple[Axis, ...]) -> None:
        fields, expected = zip(*axes, strict=True)
        if shape != expected:
            raise ValueError(
                f"{self.source}: {name} has shape {shape}; expected {expected}, the config's "
                f"[{', '.join(fields)}]"
            )
