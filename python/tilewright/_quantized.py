"""Quantized tensors: codes of four or eight bits, with a scale for each block of them."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, NoReturn, SupportsIndex

from tilewright import _core, _libraries
from tilewright._checkpoint_dialects import read_weight
from tilewright._checkpoint_layout import Layout
from tilewright._formats import FORMATS, Block, format_of, named_block
from tilewright._table import kernels

_IndexItem = SupportsIndex | slice | EllipsisType


class QuantizedTensor:
    """Matrices [..., N, K] whose values are code * block scale * global scale.

    The arrays are shared, not copied. Each argument is also an attribute, and may be replaced: each
    op checks them all again. It can be pickled if its arrays can, and has a `shape`, an `ndim` and
    a `device`.

    Args:
        packed: The codes, as uint8 [..., N, K / 2] with the even k in the low nibble. In FP8 they
            are E4M3 or its bytes, [..., N, K].
        scales: One for each block, [..., blocks along N, blocks along K]. Those that are E4M3 or
            E8M0 may have that dtype, or be its bytes.
        global_scale: A positive, finite float, or float32 that broadcasts to [...], which is not
            read to check it. Outside NVFP4 it is usually 1.
        input_scale: Likewise, the scale that was calibrated for this weight's input.
        format: "nvfp4", "mxfp4", "fp8" or "int4".
        block: As for `quantize`.
        zero_points: INT4's code for 0 in each block: uint8 from 0 to 16, in the shape of `scales`.
            Without them it is 8.
    """

    __slots__ = (
        "__weakref__",
        "block",
        "format",
        "global_scale",
        "input_scale",
        "packed",
        "scales",
        "zero_points",
    )

    def __init__(
        self,
        packed: Any,
        scales: Any,
        global_scale: Any = 1.0,
        *,
        input_scale: Any = None,
        format: str = "nvfp4",
        block: Block | None = None,
        zero_points: Any = None,
    ) -> None:
        row = format_of("QuantizedTensor", format)
        self.format = format
        self.packed = _libraries.as_bytes(packed, row.code_dtype, "QuantizedTensor: packed")
        self.scales = (
            _libraries.as_bytes(scales, row.scale_dtype, "QuantizedTensor: scales")
            if row.scale_dtype.startswith("float8")
            else _libraries.usable(scales)
        )
        self.zero_points = _libraries.usable(zero_points)
        self.global_scale = scale_argument(global_scale, self.packed)
        self.input_scale = scale_argument(input_scale, self.packed)
        shape = self.shape if len(getattr(self.packed, "shape", ())) > 0 else ()
        self.block = named_block("QuantizedTensor", format, block, shape)
        kernels.check_quantized(*self._parts(), self.format, self.block)

    @classmethod
    def from_checkpoint(
        cls,
        tensors: Mapping[str, Any],
        prefix: str,
        *,
        device: object = None,
        layout: Layout | None = None,
        config: Any = None,
    ) -> QuantizedTensor:
        """The weight of one layer of a quantized checkpoint.

        It reads NVIDIA ModelOpt, compressed-tensors, GPTQ, AWQ, ComfyUI, and the FP8 and MXFP4
        files of DeepSeek, Qwen and gpt-oss. A tensor that is missing or misshapen, a bad global
        scale, and anything that cannot be applied are each a ValueError that names it.

        Args:
            tensors: Any mapping of names to arrays. Each call reads all the names of a dict. The
                mapping of `load_safetensors` is indexed once, and has the file's header too.
            prefix: The layer's name, such as "model.layers.0.mlp.up_proj".
            device: By default the GPU if there is one.
            layout: For NVFP4: "linear", "swizzled" (scales in 128x4 tiles) or "comfyui" (those, and
                the even k in the high nibble). By default it is what the file says, or "linear" if
                the file has no mark.
            config: The `quantization_config` of config.json, or ModelOpt's hf_quant_config.json. It
                is needed wherever the tensors leave their meaning open.
        """
        try:
            weight = read_weight(tensors, prefix, layout, config)
            try:
                q = cls(
                    weight.packed,
                    weight.scales,
                    format=weight.format,
                    block=weight.block,
                    zero_points=weight.zero_points,
                )
            except (TypeError, ValueError) as error:
                raise type(error)(f"{weight.names} cannot make a {error}") from None
            multipliers = [
                scale and scale.multipliers(q.shape[:-2])
                for scale in (weight.global_scale, weight.input_scale)
            ]
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"from_checkpoint: {error}") from None
        if device is not None or q.device == "cpu":
            q = q.to(_core.device_name("from_checkpoint", device))
        global_scale, input_scale = (
            None if values is None else q._scale_from_host(values) for values in multipliers
        )
        return q._with(
            q.packed,
            q.scales,
            1.0 if global_scale is None else global_scale,
            input_scale,
            q.zero_points,
        )

    @classmethod
    def stack(cls, experts: Iterable[QuantizedTensor]) -> QuantizedTensor:
        """Copies matrices of one shape into a bank [E, ...], in which each keeps its scales.

        They must be quantized alike: one format, block and dtype of scales, and zero points in all
        or none.
        """
        import numpy as np

        parts = list(experts)
        _check_stack(parts)
        first = parts[0]
        bank = first._with(
            _libraries.stacked([q.packed for q in parts]),
            _libraries.stacked([q.scales for q in parts]),
            1.0,
            None,
            None
            if first.zero_points is None
            else _libraries.stacked([q.zero_points for q in parts]),
        )

        def joined(scales: Sequence[Any]) -> Any:
            if scales[0] is None:
                return None
            shape = parts[0].shape[:-2]
            each = [np.broadcast_to(_libraries.host_float32(scale), shape) for scale in scales]
            return bank._scale_from_host(np.stack(each))

        scales = [q.global_scale for q in parts]
        if first.format == "nvfp4" or not all(is_one(scale) for scale in scales):
            bank.global_scale = joined(scales)
        bank.input_scale = joined([q.input_scale for q in parts])
        return bank

    @property
    def shape(self) -> tuple[int, ...]:
        *rows, width = self.packed.shape
        return (*rows, width * FORMATS[self.format].codes_per_byte)

    @property
    def ndim(self) -> int:
        return len(self.packed.shape)

    @property
    def device(self) -> str:
        return str(kernels.check_quantized(*self._parts(), self.format, self.block))

    @property
    def nbytes(self) -> int:
        """Of the codes, the block scales and the zero points."""
        parts = self.packed, self.scales, self.zero_points
        return sum(int(part.nbytes) for part in parts if part is not None)

    def to(self, device: object) -> QuantizedTensor:
        """Itself if it is on `device`, else a copy there.

        Arrays stay in their library if it has that device, and otherwise become tw.Array.
        """
        target = _core.device_name("to", device)
        if target == self.device:
            return self
        parts = (
            part
            if part is None or isinstance(part, int | float)
            else _libraries.copied_to(part, target, _libraries.library_of(part))
            for part in self._parts()
        )
        return self._with(*parts)

    def dequantize(self, dtype: object = "float32") -> Any:
        """The values, as an array of the library of `packed`."""
        return kernels.dequantize(self, dtype, None)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[QuantizedTensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: _IndexItem | tuple[_IndexItem, ...]) -> QuantizedTensor:
        """A view of some matrices or rows: integers and slices, on any axis but the last.

        Rows that cut across blocks of 128 x 128 get a copy of the scales, in blocks of (1, 128).
        """
        items = _index_items(index if isinstance(index, tuple) else (index,), self.shape)
        scales, block, of_scales = self.scales, self.block, items
        if items and block == "tensor":
            of_scales = (*items[:-1], 0 if isinstance(items[-1], int) else slice(None))
        elif items and isinstance(block, tuple) and block[0] != 1:
            of_rows = _whole_blocks(items[-1], self.shape[-2], block[0])
            if of_rows is None:  # each row then takes a copy of its block's scales
                scales = _libraries.repeated(scales, block[0])[..., : self.shape[-2], :]
                block = 1, block[1]
            else:
                of_scales = (*items[:-1], of_rows)
        return type(self)(
            self.packed[items],
            scales[of_scales],
            _indexed_scale(self.global_scale, items[:-1]),
            input_scale=_indexed_scale(self.input_scale, items[:-1]),
            format=self.format,
            block=block,
            zero_points=None if self.zero_points is None else self.zero_points[items],
        )

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        # NumPy would otherwise take it for a nested sequence.
        raise TypeError("a QuantizedTensor is not an array; call its dequantize() for the values")

    def __repr__(self) -> str:
        scheme = "" if self.format == "nvfp4" else f", format={self.format!r}, block={self.block!r}"
        return f"QuantizedTensor(shape={self.shape}, device={self.device!r}{scheme})"

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        of_subclass, slots = state
        unstated = {"format": "nvfp4", "block": (1, 16), "zero_points": None}  # in 0.1.0's pickles
        for name, value in (unstated | (of_subclass or {}) | slots).items():
            setattr(self, name, value)

    def _parts(self) -> tuple[Any, Any, Any, Any, Any]:
        return self.packed, self.scales, self.global_scale, self.input_scale, self.zero_points

    def _with(
        self, packed: Any, scales: Any, global_scale: Any, input_scale: Any, zero_points: Any
    ) -> QuantizedTensor:
        """Other parts in the same format and blocks."""
        return type(self)(
            packed,
            scales,
            global_scale,
            input_scale=input_scale,
            format=self.format,
            block=self.block,
            zero_points=zero_points,
        )

    def _scale_from_host(self, values: Any) -> Any:
        if values.ndim == 0:
            return float(values)
        return _libraries.copied_to(values, self.device, _libraries.library_of(self.packed))


_core.set_quantized_type(QuantizedTensor)


def scale_argument(scale: Any, matrices: Any) -> Any:
    if isinstance(scale, numbers.Real) and not isinstance(scale, bool):
        return float(scale)
    scale = _libraries.usable(scale)
    # compressed-tensors stores the scale of one matrix with shape [1].
    has_spare_axis = getattr(matrices, "ndim", None) == 2 and getattr(scale, "shape", ()) == (1,)
    return scale.reshape(()) if has_spare_axis else scale


def is_one(scale: Any) -> bool:
    """Whether a global scale is the number 1, as is usual outside NVFP4."""
    return isinstance(scale, int | float) and scale == 1


def scheme_of(q: QuantizedTensor) -> str:
    """In words, all that matrices must share to be one operand, or a gate and an up weight."""
    dtype = _libraries.dtype_name(q.scales)
    zero_points = "" if q.zero_points is None else " and zero points"
    return f"{q.format} in blocks of {q.block!r}, with {dtype} scales{zero_points}"


def _whole_blocks(item: int | slice, rows: int, side: int) -> slice | None:
    """The blocks that those rows are, unless they start within one or skip some."""
    if isinstance(item, int):
        return None
    start, stop, step = item.indices(rows)
    if step != 1 or start % side:
        return None
    return slice(start // side, -(-max(start, stop) // side))


def _check_stack(parts: Sequence[Any]) -> None:
    if not parts:
        raise ValueError("stack: experts is empty; expected at least one QuantizedTensor")
    first = parts[0]
    for index, q in enumerate(parts):
        name = f"stack: experts[{index}]"
        if not isinstance(q, QuantizedTensor):
            raise TypeError(f"{name} is a {type(q).__name__}; expected a QuantizedTensor")
        if q.ndim < 2 or q.shape != first.shape:
            expected = first.shape if index else "[..., N, K]"
            raise ValueError(f"{name} has shape {q.shape}; expected {expected}")
        if scheme_of(q) != scheme_of(first):
            raise ValueError(f"{name} is {scheme_of(q)}; expected {scheme_of(first)}")
        if q.device != first.device:
            raise ValueError(f"{name} is on {q.device}; expected {first.device}")
        if (q.input_scale is None) != (first.input_scale is None):
            has = "no" if q.input_scale is None else "an"
            raise ValueError(
                f"{name} has {has} input_scale, unlike experts[0]; give each expert's input_scale "
                "a value, or set them all to None"
            )


def _index_items(given: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[int | slice, ...]:
    """One item for each axis but the last."""
    gap = next((place for place, item in enumerate(given) if item is ...), len(given))
    before, after = given[:gap], given[gap + 1 :]
    unnamed = len(shape) - len(before) - len(after)
    if unnamed < 0:
        raise IndexError(f"{len(before) + len(after)} indices for shape {shape}")
    *leading, last = before + (slice(None),) * unnamed + after
    if not isinstance(last, slice) or last != slice(None):
        raise IndexError(f"the last axis of shape {shape} is packed, and must be taken whole")

    items: list[int | slice] = []
    for axis, item in enumerate(leading):
        if isinstance(item, bool) or not isinstance(item, SupportsIndex | slice):
            raise IndexError(f"an index is a {type(item).__name__}; expected integers or slices")
        items.append(position := item if isinstance(item, slice) else operator.index(item))
        if isinstance(position, int) and not -shape[axis] <= position < shape[axis]:
            raise IndexError(f"{position} is outside axis {axis} of shape {shape}")
    if items and isinstance(items[-1], int) and any(isinstance(item, slice) for item in items):
        raise IndexError("rows of several matrices share no global scale; take a slice of rows")
    return tuple(items)


def _indexed_scale(scale: Any, items: tuple[int | slice, ...]) -> Any:
    """`items` index the leading axes, which the scale broadcasts to."""
    if scale is None or isinstance(scale, int | float):
        return scale
    own = [
        item if size != 1 else 0 if isinstance(item, int) else slice(None)
        for item, size in zip(items[len(items) - scale.ndim :], scale.shape, strict=True)
    ]
    return scale[(*own, ...)]  # without the ellipsis, NumPy would give a scalar
