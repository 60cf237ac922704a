"""A layer's tensors in a checkpoint, and the names and meanings that NVFP4's dialects give them."""

from __future__ import annotations

import bisect
import math
import weakref
from collections.abc import Collection, Mapping, MutableMapping
from typing import Any, NamedTuple

from tilewright import _libraries
from tilewright._checkpoint_layout import (
    LAYER_MARK,
    Layout,
    Marks,
    in_linear_layout,
    is_padded_from,
    read_marks,
)
from tilewright._formats import Block


class Dialect(NamedTuple):
    packed: str
    global_scale: str
    input_scale: str
    divides: bool  # by its global scales


BLOCK_SCALES = "weight_scale"
INPUT_FACTORS = "pre_quant_scale"  # of ModelOpt's AWQ
MODELOPT = Dialect("weight", "weight_scale_2", "input_scale", divides=False)
COMPRESSED_TENSORS = Dialect(
    "weight_packed", "weight_global_scale", "input_global_scale", divides=True
)
# How a runtime may round the layer's result, or a cache of it. They leave the weight alone.
ACTIVATION_SCALES = ("output_scale", "q_scale", "k_scale", "v_scale", "k_bias", "v_bias")
SHAPE = "weight_shape"
INPUT_SCALE_ADVICE = ". Only quantize_activations uses it, so it may be left out of tensors"

# What checkpoints that store each expert apart call its gate, up and down projections.
EXPERT_PROJECTIONS = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))

_sorted_names: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()


class StoredScale(NamedTuple):
    name: str
    tensor: Any
    divides: bool
    advice: str = ""  # for a value that cannot be used

    def multipliers(self, matrices: tuple[int, ...]) -> Any:
        """float32 on the host: one value, or one for each matrix. All are positive and finite."""
        import numpy as np

        try:
            stored = _libraries.host_float32(self.tensor)
        except TypeError:
            kind = getattr(self.tensor, "dtype", type(self.tensor).__name__)
            raise TypeError(f"{self.name} is {kind}; expected float32") from None
        if stored.size not in (1, math.prod(matrices)):
            each = f", or one for each of {matrices} matrices" if matrices else ""
            raise ValueError(f"{self.name} has shape {stored.shape}; expected one value{each}")
        with np.errstate(all="ignore"):
            values = np.asarray(np.reciprocal(stored) if self.divides else stored)
        usable = np.isfinite(values) & (values > 0)
        if not usable.all():
            raise ValueError(
                f"{self.name} holds {stored[~usable][0]}; "
                f"expected a positive, finite scale{self.advice}"
            )
        return values.reshape(() if values.size == 1 else matrices)


class StoredWeight(NamedTuple):
    names: str  # of the next two, for errors
    packed: Any
    scales: Any
    global_scale: StoredScale | None = None
    input_scale: StoredScale | None = None
    format: str = "nvfp4"
    block: Block | None = None
    zero_points: Any = None


def read_nvfp4(tensors: Mapping[str, Any], stem: str, layout: Layout | None = None) -> StoredWeight:
    """A layer's parts, in the linear layout and without the rows that only pad it."""
    dialect = COMPRESSED_TENSORS if stem + COMPRESSED_TENSORS.packed in tensors else MODELOPT
    packed_name, scales_name = stem + dialect.packed, stem + BLOCK_SCALES
    global_scale, input_scale = stem + dialect.global_scale, stem + dialect.input_scale
    parts = parts_of(tensors, stem)
    found = f" (it has {', '.join(parts[:8])}{', ...' * (len(parts) > 8)})" if parts else ""
    if packed_name not in tensors:
        raise ValueError(
            f"there is no {stem}{MODELOPT.packed} or {stem}{COMPRESSED_TENSORS.packed} or "
            f"{stem}qweight; "
            f"expected the prefix of a layer{found}"
        )
    marks = read_marks(tensors, stem, packed_name)
    if missing := [name for name in (scales_name, global_scale) if name not in tensors]:
        raise ValueError(
            f"{packed_name} has no {' or '.join(missing)} beside it; "
            f"expected a layer that is stored in NVFP4{found}"
        )
    known = {dialect.packed, BLOCK_SCALES, dialect.global_scale, dialect.input_scale}
    known |= {"bias", SHAPE, LAYER_MARK, *ACTIVATION_SCALES}
    refuse_others(stem, [part for part in parts if part not in known], marks)

    packed = _libraries.as_bytes(tensors[packed_name], "float4_e2m1fn_x2", packed_name)
    scales = _libraries.as_bytes(tensors[scales_name], "float8_e4m3fn", scales_name)
    if hasattr(packed, "shape") and hasattr(scales, "shape"):
        if tuple(scales.shape[len(packed.shape) :]) == (1,):  # as replace_mlps saves them
            scales = scales[..., 0]
        packed, scales = in_linear_layout(packed, scales, scales_name, layout, marks)
        if (rows := _rows_before_padding(tensors, stem, packed.shape, marks)) is not None:
            packed, scales = packed[..., :rows, :], scales[..., :rows, :]

    def stored(name: str, advice: str = "") -> StoredScale:
        return StoredScale(name, tensors[name], dialect.divides, advice)

    return StoredWeight(
        f"{packed_name} and {scales_name}",
        packed,
        scales,
        stored(global_scale),
        stored(input_scale, INPUT_SCALE_ADVICE) if input_scale in tensors else None,
    )


def parts_of(tensors: Mapping[str, Any], stem: str) -> list[str]:
    """What follows `stem` in each name that starts with it."""
    names: Collection[Any] = tensors.keys()
    # A file may have 100,000 names and be asked for each of its layers, so they are sorted once.
    is_fixed = isinstance(tensors, Mapping) and not isinstance(tensors, MutableMapping)
    if is_fixed and type(tensors).__hash__ is object.__hash__ and hasattr(tensors, "__weakref__"):
        if len(ordered := _sorted_names.get(tensors, [])) != len(tensors):
            ordered = _sorted_names[tensors] = sorted(tensors)
        first, end = (bisect.bisect_left(ordered, key) for key in (stem, stem + "\U0010ffff"))
        names = ordered[first:end]
    return [name[len(stem) :] for name in names if isinstance(name, str) and name.startswith(stem)]


def refuse_others(stem: str, parts: list[str], marks: Marks) -> None:
    if not parts:
        return
    # A plain dict of the other tensors would have lost the header.
    layout = ", and name the layout" if marks.doubt else ""
    layout = f", and pass layout={marks.layout!r}" if marks.layout else layout
    if parts == [INPUT_FACTORS]:
        raise ValueError(
            f"the layer's input must be multiplied by {stem}{INPUT_FACTORS}, which a "
            f"QuantizedTensor cannot hold; do that yourself, leave it out of tensors{layout}"
        )
    raise ValueError(
        f"the layer also has {', '.join(stem + part for part in parts[:8])}, which may change "
        "what it computes, and which a QuantizedTensor cannot hold; apply each yourself, "
        f"leave it out of tensors{layout}"
    )


def stated_shape(tensors: Mapping[str, Any], name: str) -> tuple[int, ...]:
    """The sizes that a tensor of that name lists."""
    try:
        return tuple(map(int, _libraries.host_float32(tensors[name]).ravel()))
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} does not hold whole numbers; expected a shape") from None


def _rows_before_padding(
    tensors: Mapping[str, Any], stem: str, packed_shape: tuple[int, ...], marks: Marks
) -> int | None:
    """None if the file shows no padding."""
    if len(packed_shape) < 2:
        return None
    *_, rows, width = packed_shape
    source, shape = "the layer's orig_shape", marks.shape
    if stem + SHAPE in tensors:
        source = stem + SHAPE
        shape = stated_shape(tensors, source)
    if shape is None:
        bias = tensors[stem + "bias"] if stem + "bias" in tensors else None  # noqa: SIM401
        outputs: int = (getattr(bias, "shape", None) or (rows,))[-1]
        # A bias of one value would broadcast.
        return outputs if 1 < outputs < rows and is_padded_from(rows, outputs) else None
    if shape[-2:] == (rows, 2 * width):
        return None
    if len(shape) < 2 or shape[-1] != 2 * width or not is_padded_from(rows, shape[-2]):
        raise ValueError(
            f"{source} is {list(shape)}, but the codes under {stem or 'it'} are for "
            f"{[rows, 2 * width]}; only rows may be padded"
        )
    return shape[-2]
