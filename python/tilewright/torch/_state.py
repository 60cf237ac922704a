"""Loading state dicts, so that nothing which a checkpoint holds for a layer is passed over."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tilewright import _checkpoint
from tilewright._checkpoint_config import Scheme, Schemes
from tilewright._checkpoint_dialects import INVERSE_SCALES, ZERO_POINTS, read_weight
from tilewright._checkpoint_layout import LAYER_MARK
from tilewright._formats import FORMATS, Block, sides_of

CODES, BLOCK_SCALES, GLOBAL_SCALE = "weight", "weight_scale", "weight_scale_2"
PARTS = CODES, BLOCK_SCALES, GLOBAL_SCALE, ZERO_POINTS  # a weight may lack the last two


class StrictModule(nn.Module):
    """Refuses a tensor under its own name that it has no place for, even without `strict`."""

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        _, _, missing, unexpected, errors = rest
        known = len(unexpected)
        try:
            missing += self._convert_state(state, prefix)
        except LayerError as error:
            errors.append(str(error))
            return
        super()._load_from_state_dict(state, prefix, *rest)
        if others := unexpected[known:]:
            errors.append(
                f"{type(self).__name__} has no place for {', '.join(others[:8])}, which may change "
                "what the layer computes; apply each yourself, and leave it out of the state dict"
            )

    def _convert_state(self, state: dict[str, Tensor], prefix: str) -> list[str]:
        """Rewrites other forms of its state as its own. Returns the keys that those lack."""
        return []


class QuantizedModule(StrictModule):
    """Its buffers are parts of quantized weights.

    Until it is saved, E4M3 is held as bytes, with a byte axis: a last axis of 1. accelerate's
    loaders bypass load_state_dict, and would convert a file's E4M3 to bytes by value. They refuse
    it for lacking that axis.
    """

    def _e4m3_buffers(self) -> list[str]:
        raise NotImplementedError

    def _convert_parts(self, state: dict[str, Tensor], prefix: str) -> list[str]:
        """As `_convert_state`, with no byte axes."""
        raise NotImplementedError

    def _add_byte_axes(self) -> None:
        for name in self._e4m3_buffers():
            setattr(self, name, getattr(self, name).unsqueeze(-1))

    def _without_byte_axis(self, buffer: str) -> Tensor:
        held: Tensor = getattr(self, buffer)
        return held.squeeze(-1) if buffer in self._e4m3_buffers() else held

    def _convert_state(self, state: dict[str, Tensor], prefix: str) -> list[str]:
        shapes = {prefix + name: getattr(self, name).shape for name in self._e4m3_buffers()}
        for key in shapes.keys() & state.keys():
            if state[key].shape == shapes[key]:  # as replace_mlps saves it
                state[key] = state[key].squeeze(-1)
        missing = self._convert_parts(state, prefix)
        for key in shapes.keys() & state.keys():
            state[key] = state[key].unsqueeze(-1)
        return missing

    def _parts(self, buffers: Sequence[str]) -> list[Any]:
        return [getattr(self, name, None) for name in buffers]

    def _adopt_dtype(self, buffer: str, scales: Tensor | None) -> None:
        """INT4's scales are of either 16-bit dtype, and copying one to the other would round."""
        held = getattr(self, buffer)
        if scales is not None and {scales.dtype, held.dtype} == {torch.float16, torch.bfloat16}:
            setattr(self, buffer, held.to(scales.dtype))

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """The buffers follow a move but not a cast, which could zero the global scale."""

        def apply(tensor: Tensor) -> Tensor:
            result = function(tensor)
            is_buffer = any(tensor is buffer for buffer in self.buffers())
            return (
                tensor.to(result.device) if is_buffer and result.dtype != tensor.dtype else result
            )

        return super()._apply(apply, recurse)

    def _save_to_state_dict(self, state: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        for name in self._e4m3_buffers():
            if prefix + name in state:  # unless it is not persistent
                state[prefix + name] = self._without_byte_axis(name).view(torch.float8_e4m3fn)


class LayerError(ValueError):
    """One of the faults that load_state_dict gathers into its RuntimeError."""


def e4m3_among(format: str, codes: str, scales: str) -> list[str]:
    row = FORMATS[format]
    parts = (codes, row.code_dtype), (scales, row.scale_dtype)
    return [name for name, dtype in parts if dtype == "float8_e4m3fn"]


def view_as_bytes(state: dict[str, Tensor], codes: str, scales: str, format: str) -> None:
    """Copying would convert values, where the buffers hold bytes."""
    row = FORMATS[format]
    is_wide = scales in state and state[scales].is_floating_point() and state[scales].itemsize > 1
    if is_wide and format == "nvfp4":
        state[scales] = state[scales].to(torch.float8_e4m3fn)  # some loaders widen them
    for key, dtype in ((codes, row.code_dtype), (scales, row.scale_dtype)):
        if key not in state:
            continue
        if key == scales and not dtype.startswith("float8"):
            if not is_wide:
                raise TypeError(f"{key} has dtype {state[key].dtype}; expected {format}'s scales")
            continue
        stand_ins = ("uint8",) if format == "fp8" else ("uint8", "int8")  # int8 would be INT8
        if str(state[key].dtype).removeprefix("torch.") not in (dtype, *stand_ins):
            raise TypeError(f"{key} has dtype {state[key].dtype}; expected {format.upper()} bytes")
        state[key] = state[key].view(torch.uint8)


def convert_layer(state: dict[str, Tensor], stem: str, format: str, block: Block) -> None:
    """Gives a layer of any dialect the names of PARTS, and the linear layout. The module's own
    format and block stand for the checkpoint's config.

    A layer that has those names already may come in pieces, as it does from shards.
    """
    theirs = _checkpoint.COMPRESSED_TENSORS
    is_renamed = stem + theirs.packed in state
    if format == "nvfp4" or not is_renamed:
        view_as_bytes(
            state, stem + (theirs.packed if is_renamed else CODES), stem + BLOCK_SCALES, format
        )
    for unused in ("input_scale", theirs.input_scale, *_checkpoint.ACTIVATION_SCALES):
        state.pop(stem + unused, None)
    has_scales = stem + BLOCK_SCALES in state or stem + INVERSE_SCALES in state
    is_whole_fp8 = (
        format == "fp8"
        and stem + CODES in state
        and has_scales
        and stem + GLOBAL_SCALE not in state
    )
    if not (is_renamed or is_whole_fp8 or stem + LAYER_MARK in state):
        return

    packing = "pack-quantized" if format == "int4" else ""
    schemes = Schemes([Scheme(format, sides_of(stem, block), packing)], [])
    try:
        weight = read_weight(state, stem, config=schemes)
        matrices = tuple(weight.packed.shape[:-2])
        scale = weight.global_scale and weight.global_scale.multipliers(matrices)
    except ValueError as error:
        raise LayerError(str(error)) from None
    for used in (
        theirs.packed,
        theirs.global_scale,
        LAYER_MARK,
        _checkpoint.SHAPE,
        INVERSE_SCALES,
        ZERO_POINTS,
        "input_zero_point",
        "weight_g_idx",
    ):
        state.pop(stem + used, None)
    state[stem + CODES], state[stem + BLOCK_SCALES] = weight.packed, weight.scales
    view_as_bytes(state, stem + CODES, stem + BLOCK_SCALES, format)
    if weight.zero_points is not None:
        state[stem + ZERO_POINTS] = weight.zero_points
    if scale is not None:
        scale = torch.as_tensor(scale, device=weight.packed.device)
        state[stem + GLOBAL_SCALE] = scale.expand(matrices).clone()
