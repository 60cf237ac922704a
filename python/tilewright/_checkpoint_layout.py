"""The orders in which files keep NVFP4's codes and scales, and the marks that tell them apart."""

from __future__ import annotations

import functools
import json
import math
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

from tilewright import _core, _libraries

Layout = Literal["linear", "swizzled", "comfyui"]

BLOCK = 16
LAYER_MARK = "comfy_quant"  # a tensor of JSON beside the layer
HEADER_LAYERS = "_quantization_metadata"  # the same JSON for each layer, in the file's header
HEADER_CONFIG = "quantization_config"  # as ModelOpt's export for deployment puts in the header

_CHOICES = (
    "pass layout='linear' (scales in rows), 'swizzled' (in 128x4 tiles, as from ModelOpt's "
    "enable_swizzle_layout) or 'comfyui' (in tiles, with the even k in the high nibble)"
)
_TILE_ROWS, _TILE_COLUMNS = 128, 4
_PADDING = 16  # what ComfyUI and ModelOpt may round an axis up to

# ModelOpt's AWQ and SVDQuant differ from plain NVFP4 only by further tensors.
_MARKED_AS = {
    "nvfp4": re.compile(r"(w4a16_)?nvfp4(_awq|_svd)?", re.IGNORECASE),
    "fp8": re.compile(r"float8_e4m3fn|fp8", re.IGNORECASE),
}
_SETTINGS_OF_NO_EFFECT = ("format", "full_precision_matrix_mult", "orig_dtype", "num_experts")


class Marks(NamedTuple):
    """What a file says of one layer."""

    layout: Layout | None = None
    doubt: str = ""  # why the layout cannot be taken for "linear"
    doubts_nibbles: bool = False  # so that no shape of the scales can settle it
    shape: tuple[int, ...] | None = None  # before padding


def check_layout(layout: object) -> None:
    if layout is not None and layout not in get_args(Layout):
        raise ValueError(f"layout is {layout!r}; {_CHOICES}")


def read_marks(tensors: Mapping[str, Any], stem: str, codes: str, format: str = "nvfp4") -> Marks:
    """Refuses a layer that is marked as anything but plain `format`. `codes` is a tensor's name."""
    if (name := stem + LAYER_MARK) in tensors:
        text = on_host(_libraries.as_bytes(tensors[name], "int8", name)).tobytes()
        return Marks("comfyui", shape=_checked_settings(name, _parsed(name, text), format))

    header = getattr(tensors, "metadata", None)
    if not isinstance(header, Mapping):
        return Marks()
    if metadata_of := getattr(tensors, "metadata_of", None):  # each shard has a header of its own
        header = {**header, **metadata_of(codes)}
    # ModelOpt writes ComfyUI's mark whichever layout it chose, and never swaps the nibbles.
    modelopt = HEADER_CONFIG in header and "modelopt" in str(header[HEADER_CONFIG]).lower()
    doubt = f"the header's {HEADER_CONFIG} is from an export of ModelOpt's, which may be swizzled"
    if HEADER_LAYERS not in header:
        return Marks(doubt=doubt) if modelopt else Marks()

    layers = _listed_layers(header[HEADER_LAYERS])
    # Some converters leave the model's prefix out of the list.
    path = stem.removesuffix(".").split(".")
    endings = (".".join(path[start:]) for start in range(len(path)))
    if (layer := next((ending for ending in endings if ending in layers), None)) is None:
        return Marks(doubt=f"the header's {HEADER_LAYERS} omits the layer", doubts_nibbles=True)
    shape = _checked_settings(f"the header's {HEADER_LAYERS} for {layer}", layers[layer], format)
    return Marks(None, doubt, True, shape) if modelopt else Marks("comfyui", shape=shape)


def config_in_header(tensors: Mapping[str, Any]) -> Any:
    """That of compressed-tensors, which `tilewright quantize` puts in a file that has no folder."""
    header = getattr(tensors, "metadata", None)
    text = header.get(HEADER_CONFIG, "") if isinstance(header, Mapping) else ""
    return (
        _parsed(f"the header's {HEADER_CONFIG}", text) if '"compressed-tensors"' in text else None
    )


def in_linear_layout(
    packed: Any, scales: Any, name: str, layout: Layout | None, marks: Marks
) -> tuple[Any, Any]:
    """Copies only what is stored in another order. `name` is that of the scales."""
    if len(packed.shape) < 2 or 0 in packed.shape or 2 * packed.shape[-1] % BLOCK:
        return packed, scales  # which QuantizedTensor judges
    *matrices, rows, width = packed.shape
    blocks, stored = 2 * width // BLOCK, tuple(scales.shape)
    in_rows = [(*matrices, rows, columns) for columns in (blocks, _round_up(blocks, _PADDING))]
    tiled_rows = _round_up(rows, _TILE_ROWS)
    in_tiles = [(*matrices, tiled_rows, _round_up(blocks, n)) for n in (_TILE_COLUMNS, _PADDING)]
    in_tiles += [(*matrices, math.prod(shape[-2:])) for shape in in_tiles]

    layout = layout or marks.layout
    if layout is None:
        if marks.doubt and (marks.doubts_nibbles or stored in in_tiles):
            raise ValueError(f"the layout of {name} is open: {marks.doubt}; {_CHOICES}")
        if stored != in_rows[0] and stored in in_tiles + in_rows:
            raise ValueError(f"{name} is padded to {stored}, in an unknown layout; {_CHOICES}")
        return packed, scales
    if stored not in (fitting := in_rows if layout == "linear" else in_tiles):
        raise ValueError(f"{name} has shape {stored}; expected {fitting[0]} in layout {layout!r}")
    if layout == "linear" and stored == in_rows[0]:
        return packed, scales

    values = on_host(scales)
    if layout != "linear":
        # A tile holds rows 0, 32, 64 and 96, then rows 1, 33, 65 and 97, and so on.
        tiles = values.reshape(*matrices, tiled_rows // _TILE_ROWS, -1, 32, 4, _TILE_COLUMNS)
        values = tiles.swapaxes(-4, -2).reshape(*matrices, tiled_rows, -1)
    scales = placed_like(scales, values[..., :rows, :blocks].copy())
    if layout == "comfyui":
        codes = on_host(packed)
        packed = placed_like(packed, (codes << 4) | (codes >> 4))
    return packed, scales


def is_padded_from(stored: int, true: int) -> bool:
    return stored == _round_up(true, _PADDING)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def on_host(array: Any) -> Any:
    """In a new NumPy array."""
    plain = array.detach() if _libraries.library_of(array) == "torch" else array
    return _core.from_numpy(plain, "cpu").to_numpy()


def placed_like(array: Any, values: Any) -> Any:
    """A copy of NumPy's `values` on the device of `array`, and in its library."""
    library = _libraries.library_of(array)
    if library == "numpy":
        return values.copy()
    # PyTorch does not share an array that needs a gradient, or has floats of 8 bits.
    like = array.new_empty(1, dtype=bool).detach() if library == "torch" else array
    return _libraries.copied_to(values, _core.asarray(like).device, library)


def _parsed(source: str, text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{source} is not valid JSON: {error}") from None


@functools.lru_cache(maxsize=1)  # each layer of a file asks
def _listed_layers(text: str) -> dict[str, Any]:
    source = f"the header's {HEADER_LAYERS}"
    content = _parsed(source, text)
    if not isinstance(content, dict) or not isinstance(layers := content.get("layers"), dict):
        raise ValueError(f'{source} has no object "layers"')
    if str(version := content.get("format_version", 1)).partition(".")[0] != "1":
        raise ValueError(f"{source} has format_version {version}; expected 1.0")
    return layers


def _checked_settings(source: str, settings: Any, format: str) -> tuple[int, ...] | None:
    """Returns the weight's shape, if they give it."""
    if not isinstance(settings, dict):
        settings = {"format": settings}
    if not _MARKED_AS[format].fullmatch(str(settings.get("format"))):
        raise ValueError(
            f"{source} names the format {settings.get('format')!r}; expected {format!r}"
        )
    shape = None
    for key, value in settings.items():
        if key == "orig_shape" and isinstance(value, list) and {*map(type, value)} == {int}:
            shape = tuple(value)
        elif not (
            key in _SETTINGS_OF_NO_EFFECT
            or (key in ("group_size", "block_size") and value == BLOCK)
            or (key == "convrot" and not value)
            or (key == "convrot_groupsize" and "convrot" in settings)
        ):
            raise ValueError(f"{source} sets {key} to {value!r}, which Tilewright cannot apply")
    return shape
