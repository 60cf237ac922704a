"""Which dialect a layer is stored in, and the readers of FP8, MXFP4 and INT4.

Codes are read in place, except that GPTQ's and AWQ's are transposed. Scales and zero points are
small, and are converted on the host to the one form that each format has.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from tilewright import _libraries
from tilewright._checkpoint import (
    ACTIVATION_SCALES,
    BLOCK_SCALES,
    INPUT_SCALE_ADVICE,
    SHAPE,
    StoredScale,
    StoredWeight,
    parts_of,
    read_nvfp4,
    refuse_others,
    stated_shape,
)
from tilewright._checkpoint_config import ROW, TENSOR, Scheme, Schemes, schemes_of
from tilewright._checkpoint_layout import (
    LAYER_MARK,
    Layout,
    Marks,
    check_layout,
    config_in_header,
    on_host,
    placed_like,
    read_marks,
)
from tilewright._formats import WHOLE, scales_shape

INVERSE_SCALES = "weight_scale_inv"  # which multiply all the same
ZERO_POINTS = "weight_zero_point"
_FLOATS = ("float32", "float16", "bfloat16", "float64")

# Parts by which formats that we lack are known.
_OTHER_FORMATS = {
    "weight.absmax": "bitsandbytes",
    "SCB": "bitsandbytes",
    "W_q": "HQQ",
    "trellis": "EXL3",
    "q_weight": "EXL2",
    "codebooks": "AQLM",
    "bitmask": "compressed-tensors' sparse-bitmask",
    "weight._data": "Quanto",
}


class _Layer:
    def __init__(self, tensors: Mapping[str, Any], stem: str, schemes: Schemes | None) -> None:
        self.tensors, self.stem, self.schemes = tensors, stem, schemes

    def __contains__(self, part: str) -> bool:
        return self.stem + part in self.tensors

    def __getitem__(self, part: str) -> Any:
        if part not in self:
            found = ", ".join(parts_of(self.tensors, self.stem)[:8])
            raise ValueError(f"there is no {self.stem}{part} beside the layer's {found}")
        return _libraries.usable(self.tensors[self.stem + part])

    def dtype(self, part: str) -> str | None:
        return _libraries.dtype_name(self[part]) if part in self else None

    def array(self, part: str, *dtypes: str, axes: int = 2) -> Any:
        """With at least that many axes."""
        array = self[part]
        if self.dtype(part) not in dtypes:
            expected = " or ".join(dtypes)
            raise TypeError(f"{self.stem}{part} has dtype {self.dtype(part)}; expected {expected}")
        if len(array.shape) < axes:
            raise self.misshapen(part, f"{axes} axes")
        return array

    def misshapen(self, part: str, expected: object) -> ValueError:
        shape = tuple(self[part].shape)
        return ValueError(f"{self.stem}{part} has shape {shape}; expected {expected}")

    def has_only(self, *parts: str) -> None:
        known = {*parts, "bias", *ACTIVATION_SCALES}
        others = [part for part in parts_of(self.tensors, self.stem) if part not in known]
        refuse_others(self.stem, others, Marks())

    def check_zero(self, part: str) -> None:
        """Some writers store the zero points of a symmetric scheme."""
        if part in self:
            values = self[part]
            if str(self.dtype(part)).startswith("float8"):
                values = _libraries.as_bytes(values, str(self.dtype(part)), part)
            if _libraries.host_float32(values).any():
                raise ValueError(f"{self.stem}{part} is not all 0; expected a symmetric scheme")

    def candidates(self, codes: str, format: str, *packings: str, unsaid: str = "") -> list[Scheme]:
        """The config's schemes for such a layer. `unsaid` says why it needs one, if it does."""
        if self.schemes is None:
            if unsaid:
                raise ValueError(
                    f"{self.stem}{codes} does not say {unsaid}; pass the checkpoint's "
                    "quantization_config as config"
                )
            return []
        readable, lacking = self.schemes
        found = [s for s in readable if s.format == format and s.packing in (packings or ("",))]
        if not found:
            described = " and ".join(sorted({s.packing or s.format for s in readable}))
            raise ValueError(
                f"{self.stem}{codes} is stored as {' or '.join(packings) or format}, but config "
                f"describes {described}" + "".join(f"; {reason}" for reason in lacking)
            )
        return found

    def fitting(
        self,
        scales: str,
        schemes: list[Scheme],
        shapes_of: Callable[[tuple[int, int]], list[tuple[int, ...]]],
    ) -> Scheme:
        """The first of them under whose blocks the scales have their shape."""
        expected = [(scheme, shapes_of(scheme.sides or ROW)) for scheme in schemes]
        for scheme, shapes in expected:
            if tuple(self[scales].shape) in shapes:
                return scheme
        choices = " or ".join(f"{shapes[0]} for {_described(s.sides)}" for s, shapes in expected)
        lacking = self.schemes.lacking if self.schemes else []
        raise self.misshapen(scales, "; ".join([choices, *lacking]))


def _described(sides: tuple[int, int] | None) -> str:
    if sides is None or sides in (ROW, TENSOR):
        return "one scale for a tensor" if sides == TENSOR else "a scale for each row"
    return f"group_size {sides[1]}" if sides[0] == 1 else f"blocks of {sides}"


def is_quantized(tensors: Mapping[str, Any], prefix: str) -> bool:
    """Whether that layer, or bank of gpt-oss's, has the parts of any quantized one."""
    parts = BLOCK_SCALES, INVERSE_SCALES, "weight_packed", "qweight", *_OTHER_FORMATS
    return f"{prefix}_blocks" in tensors or any(f"{prefix}.{part}" in tensors for part in parts)


def read_weight(
    tensors: Mapping[str, Any], prefix: str, layout: Layout | None = None, config: Any = None
) -> StoredWeight:
    """A layer's parts, as a QuantizedTensor holds them. `config` may also be its Schemes."""
    if not hasattr(tensors, "__getitem__") or not hasattr(tensors, "keys"):
        raise TypeError(
            f"tensors is a {type(tensors).__name__}; expected a mapping of names to arrays"
        )
    if not isinstance(prefix, str):
        raise TypeError(f"prefix is {prefix!r}; expected a layer's name")
    check_layout(layout)
    if config is None:
        config = config_in_header(tensors)
    schemes = config if config is None or isinstance(config, Schemes) else schemes_of(config)
    name = prefix.removesuffix(".")
    layer = _Layer(tensors, name + "." if prefix else "", schemes)
    if f"{name}_blocks" in tensors:
        layer.stem = name + "_"

    if (read := _reader_of(layer)) is None:
        weight = read_nvfp4(tensors, layer.stem, layout)
        layer.candidates("weight", "nvfp4")
        return weight
    weight = read(layer)
    if layout not in (None, "linear"):
        raise ValueError(f"layout is {layout!r}, which is NVFP4's, but {name} is {weight.format}")
    return weight


def _reader_of(layer: _Layer) -> Callable[[_Layer], StoredWeight] | None:
    """None for NVFP4, whose reader also says what a layer that is not quantized lacks."""
    if "blocks" in layer:
        return _read_gpt_oss
    if "qweight" in layer:
        return _read_transposed_int4
    for part, format in _OTHER_FORMATS.items():
        if part in layer:
            raise ValueError(f"{layer.stem}{part} is {format}'s, which Tilewright cannot read")
    if any(part in layer for part in ("weight_scale_2", "weight_global_scale", LAYER_MARK)):
        return None

    formats = {scheme.format for scheme in layer.schemes.readable} if layer.schemes else set()
    scales = layer.dtype(BLOCK_SCALES) or layer.dtype(INVERSE_SCALES)
    if "weight_packed" in layer:
        if layer.dtype("weight_packed") == "int32":
            return _read_pack_quantized
        bytes_of_codes, count = (
            math.prod(getattr(layer[part], "shape", ())) if part in layer else 0
            for part in ("weight_packed", BLOCK_SCALES)
        )
        is_mxfp4 = scales != "float8_e4m3fn" and bytes_of_codes == 16 * count
        return _read_mxfp4 if is_mxfp4 or formats == {"mxfp4"} else None
    codes = str(layer.dtype("weight"))
    if codes == "int8" and scales:
        raise ValueError(f"{layer.stem}weight is int8 with scales: INT8, which Tilewright lacks")
    is_fp8 = codes.startswith("float8") or (
        codes == "uint8" and (formats == {"fp8"} or _codes_have_byte_axis(layer))
    )
    if not is_fp8 and codes in _FLOATS and not scales:
        raise ValueError(
            f"{layer.stem}weight is {codes}, with no {layer.stem}{BLOCK_SCALES} beside it; "
            "expected a quantized layer"
        )
    if codes in _FLOATS and formats and "nvfp4" not in formats:
        raise ValueError(
            f"{layer.stem}weight is {codes} beside its scales; expected codes, so save the model "
            "compressed"
        )
    return _read_fp8 if is_fp8 else None


def _codes_have_byte_axis(layer: _Layer) -> bool:
    """Whether they are FP8 as replace_mlps saves it: [N, K, 1], with a scale for each row."""
    codes, scales = (
        tuple(getattr(layer[part], "shape", ())) if part in layer else ()
        for part in ("weight", BLOCK_SCALES)
    )
    return codes[2:] == (1,) and scales == (codes[0], 1)


def _read_fp8(layer: _Layer) -> StoredWeight:
    stem = layer.stem
    part = INVERSE_SCALES if INVERSE_SCALES in layer else BLOCK_SCALES
    read_marks(layer.tensors, stem, stem + "weight", "fp8")
    if (dtype := layer.dtype("weight")) not in ("uint8", "float8_e4m3fn"):
        raise ValueError(f"{stem}weight is {dtype}; of FP8 formats, expected float8_e4m3fn")
    codes, stored = layer.array("weight", dtype), layer[part]
    if _codes_have_byte_axis(layer):
        codes = codes[:, :, 0]
    shape = tuple(codes.shape)
    is_exponent = layer.dtype(part) in ("uint8", "float8_e8m0fnu")
    if is_exponent and stored.shape[-1:] == (-(-shape[-1] // 32),) != (1,):
        raise ValueError(f"{stem}{part} has an exponent for each 32: MXFP8, which Tilewright lacks")
    layer.array(part, *_FLOATS, "float8_e8m0fnu", axes=0)
    layer.has_only("weight", part, "input_scale", SHAPE, ZERO_POINTS, "input_zero_point")
    layer.check_zero(ZERO_POINTS)
    layer.check_zero("input_zero_point")
    _check_shape(layer, shape)

    def shapes_of(sides: tuple[int, int]) -> list[tuple[int, ...]]:
        *matrices, down, across = usual = scales_shape(shape, sides)
        shapes = [usual, (*matrices, down, 1, across, 1)]  # as ModelOpt keeps blocks
        if across == 1:
            shapes.append((*matrices, down))
        if down == across == 1:
            shapes.append(tuple(matrices))
        return shapes

    # One scale, or one for each row, can mean only that.
    plain = [Scheme("fp8", sides) for sides in (TENSOR, ROW)]
    is_plain = any(tuple(stored.shape) in shapes_of(sides) for sides in (TENSOR, ROW))
    blocks = f"which block each of the {tuple(stored.shape)} scales is for"
    schemes = layer.candidates("weight", "fp8", unsaid="" if is_plain else blocks)
    sides = layer.fitting(part, schemes or plain, shapes_of).sides or ROW

    scales = stored
    if is_exponent:
        exponents = on_host(_libraries.as_bytes(stored, "float8_e8m0fnu", stem + part))
        scales = placed_like(stored, _powers_of_two(exponents))
    elif layer.dtype(part) != "float32":
        scales = placed_like(stored, _libraries.host_float32(stored))
    input_scale = None
    if "input_scale" in layer:
        name = stem + "input_scale"
        input_scale = StoredScale(name, layer.tensors[name], False, INPUT_SCALE_ADVICE)
    return StoredWeight(
        f"{stem}weight and {stem}{part}",
        codes,
        scales.reshape(scales_shape(shape, sides)),
        input_scale=input_scale,
        format="fp8",
        block=sides,
    )


def _powers_of_two(exponents: Any) -> Any:
    import ml_dtypes

    return exponents.view(ml_dtypes.float8_e8m0fnu).astype("float32")


def _check_shape(layer: _Layer, shape: tuple[int, ...]) -> None:
    if SHAPE in layer:
        stated = stated_shape(layer.tensors, layer.stem + SHAPE)
        if stated != shape:
            raise ValueError(
                f"{layer.stem}{SHAPE} is {list(stated)}, but the codes are for {list(shape)}, if "
                "they have the bits that config says and no padding"
            )


def _read_mxfp4(layer: _Layer) -> StoredWeight:
    layer.candidates("weight_packed", "mxfp4")
    layer.has_only("weight_packed", BLOCK_SCALES, SHAPE)
    packed = layer.array("weight_packed", "uint8", "float4_e2m1fn_x2")
    _check_shape(layer, (*packed.shape[:-1], 2 * packed.shape[-1]))
    names = f"{layer.stem}weight_packed and {layer.stem}{BLOCK_SCALES}"
    return StoredWeight(names, packed, layer[BLOCK_SCALES], format="mxfp4")


def _read_gpt_oss(layer: _Layer) -> StoredWeight:
    """A bank [E, N, K], with its rows as they are stored."""
    layer.candidates("blocks", "mxfp4")
    layer.has_only("blocks", "scales")
    blocks = layer.array("blocks", "uint8", axes=3)
    *rows, count, width = blocks.shape
    if width != 16:
        raise layer.misshapen("blocks", "[E, N, K / 32, 16]")
    names = f"{layer.stem}blocks and {layer.stem}scales"
    return StoredWeight(names, blocks.reshape(*rows, 16 * count), layer["scales"], format="mxfp4")


def _nibbles(words: Any) -> Any:
    """Of int32 on the host, along a new last axis, lowest first."""
    import numpy as np

    pairs = np.ascontiguousarray(words).view(np.uint8).reshape(*words.shape, 4)
    return np.stack([pairs & 15, pairs >> 4], -1).reshape(*words.shape, 8)


def _int4_block(layer: _Layer, scheme: Scheme, table: str, k: int) -> tuple[int, int]:
    """`table` is the part that may give each k its group."""
    import numpy as np

    _, size = scheme.sides or ROW
    if size not in (32, 64, 128):
        if WHOLE < size < k:
            raise ValueError(f"config has group_size {size}; expected 32, 64, 128 or a whole row")
        size = WHOLE
    if table in layer:
        groups = on_host(layer.array(table, "int32", "int64", axes=1))
        if not np.array_equal(groups, np.arange(k) // (k if size == WHOLE else size)):
            raise ValueError(
                f"{layer.stem}{table} does not take the groups in order, as with desc_act or "
                "actorder, which Tilewright cannot apply"
            )
    elif scheme.is_reordered:
        raise ValueError(f"config has desc_act or actorder, but there is no {layer.stem}{table}")
    return 1, size


def _int4_weight(
    names: str, packed: Any, scales: Any, sides: tuple[int, int], zero_points: Any
) -> StoredWeight:
    """`zero_points` are on the host, or None. Scales of float32 are rounded to float16."""
    import numpy as np

    global_scale = None
    if _libraries.dtype_name(scales) not in ("float16", "bfloat16"):
        values = _libraries.host_float32(scales)
        largest = np.abs(values[np.isfinite(values)]).max(initial=0)
        if largest and not 2**-8 <= largest <= 2**10:  # a power of two brings them into range
            unit = np.float32(2.0 ** (math.frexp(largest)[1] - 1))
            values, global_scale = values / unit, StoredScale(names, np.asarray(unit), False)
        scales = placed_like(scales, values.astype(np.float16))
    if zero_points is not None:
        zero_points = placed_like(scales, np.ascontiguousarray(zero_points, np.uint8))
    return StoredWeight(names, packed, scales, global_scale, None, "int4", sides, zero_points)


def _read_pack_quantized(layer: _Layer) -> StoredWeight:
    meaning = "its bits or its group size"
    schemes = layer.candidates("weight_packed", "int4", "pack-quantized", unsaid=meaning)
    # With 16-bit activations, the scales of 8-bit ones have no use.
    inputs = "input_scale", "input_zero_point"
    layer.has_only("weight_packed", BLOCK_SCALES, SHAPE, ZERO_POINTS, "weight_g_idx", *inputs)
    words, scales = layer.array("weight_packed", "int32"), layer.array(BLOCK_SCALES, *_FLOATS)
    *matrices, n, width = words.shape
    shape = (*matrices, n, 8 * width)
    try:
        _check_shape(layer, shape)
    except ValueError as error:
        raise ValueError(
            "; ".join([str(error), *(layer.schemes or Schemes([], [])).lacking])
        ) from None
    # If the layer has zero points, the schemes that have them come first.
    schemes.sort(key=lambda scheme: scheme.is_symmetric == (ZERO_POINTS in layer))
    scheme = layer.fitting(BLOCK_SCALES, schemes, lambda sides: [scales_shape(shape, sides)])
    sides = _int4_block(layer, scheme, "weight_g_idx", 8 * width)

    zero_points = None
    if ZERO_POINTS in layer or not scheme.is_symmetric:
        stored = on_host(layer.array(ZERO_POINTS, "int32", "int8"))
        rows = n if stored.dtype == "int8" else -(-n // 8)  # early releases did not pack them
        if stored.shape != (expected := (*matrices, rows, scales.shape[-1])):
            raise layer.misshapen(ZERO_POINTS, expected)
        if stored.dtype == "int8":
            zero_points = stored + 8
        else:
            zero_points = _nibbles(stored).swapaxes(-1, -2).reshape(*matrices, 8 * rows, -1)
            zero_points = zero_points[..., :n, :]
    names = f"{layer.stem}weight_packed and {layer.stem}{BLOCK_SCALES}"
    return _int4_weight(names, _words_as_bytes(words), scales, sides, zero_points)


def _words_as_bytes(words: Any) -> Any:
    library = _libraries.library_of(words)
    if library == "torch":
        import torch

        return words.contiguous().view(torch.uint8)
    if library in ("numpy", "cupy") and words.flags.c_contiguous:
        return words.view("uint8")
    return placed_like(words, on_host(words).view("uint8"))


_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]  # which hold each of a word's columns


def _read_transposed_int4(layer: _Layer) -> StoredWeight:
    """GPTQ's words run along K, and AWQ's along N."""
    import numpy as np

    meaning = "whether it is GPTQ's or AWQ's, its bits, or how its zero points are stored"
    schemes = layer.candidates("qweight", "int4", "gptq", "gptq_v2", "awq", unsaid=meaning)
    is_awq = schemes[0].packing == "awq"
    layer.has_only("qweight", "qzeros", "scales", "g_idx")
    words, scales = layer.array("qweight", "int32"), layer.array("scales", *_FLOATS)
    if len(words.shape) != 2:
        raise layer.misshapen("qweight", "[K, N / 8]" if is_awq else "[K / 8, N]")
    k, n = (words.shape[0], 8 * words.shape[1]) if is_awq else (8 * words.shape[0], words.shape[1])
    if k % 8:
        raise layer.misshapen("qweight", "[K, N / 8], where K is a multiple of 8")
    scheme = layer.fitting("scales", schemes, lambda sides: [scales_shape((n, k), sides)[::-1]])
    sides = _int4_block(layer, scheme, "g_idx", k)
    zero_words = on_host(layer.array("qzeros", "int32"))
    if zero_words.shape != (expected := (scales.shape[0], -(-n // 8))):
        raise layer.misshapen("qzeros", f"{expected} for 4 bits")

    def columns(stored: Any) -> Any:
        nibbles = _nibbles(stored)
        return (nibbles[..., _AWQ_NIBBLES] if is_awq else nibbles).reshape(len(stored), -1)[:, :n]

    if is_awq:
        codes = columns(on_host(words))
        packed = np.ascontiguousarray((codes[0::2] | codes[1::2] << 4).T)
    else:
        packed = np.ascontiguousarray(on_host(words).T).view(np.uint8)
    if scheme.zeros_borrow:
        zero_points = columns(zero_words + np.int32(0x11111111)).T
    else:
        zero_points = columns(zero_words).T + (scheme.packing == "gptq")
    if scheme.is_symmetric and (zero_points == 8).all():
        zero_points = None
    return _int4_weight(
        f"{layer.stem}qweight and {layer.stem}scales",
        placed_like(words, packed),
        placed_like(scales, np.ascontiguousarray(on_host(scales).T)),
        sides,
        zero_points,
    )
