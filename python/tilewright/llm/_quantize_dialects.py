"""How `tilewright quantize` rounds a layer, and what it calls the parts and the scheme."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilewright._checkpoint import BLOCK_SCALES, COMPRESSED_TENSORS, MODELOPT, SHAPE
from tilewright._formats import format_of
from tilewright.ops import quantize

DIALECTS = ("compressed-tensors", "modelopt")

_GROUP_SIZES = (128, 64, 32)  # of INT4. Other loaders take no group that is cut short.
_MODELOPT_ALGORITHMS = {"nvfp4": "W4A16_NVFP4", "fp8": "FP8_PER_CHANNEL_PER_TOKEN"}
# transformers' names for heads and routers that a file names otherwise, or ties and leaves out.
_LOADERS_OWN_LAYERS = ("lm_head", "decoder", "router")

# For each format: compressed-tensors' name for it, and the settings of its weights.
_COMPRESSED_TENSORS: dict[str, tuple[str, dict[str, Any]]] = {
    "nvfp4": (
        "nvfp4-pack-quantized",
        {"strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"},
    ),
    "mxfp4": (
        "mxfp4-pack-quantized",
        {"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"},
    ),
    "fp8": ("float-quantized", {"strategy": "channel", "num_bits": 8}),
    "int4": ("pack-quantized", {"strategy": "group", "type": "int"}),
}


class Encoding(NamedTuple):
    format: str
    dialect: str
    group_size: int = _GROUP_SIZES[-1]  # of INT4

    @classmethod
    def named(cls, format: str, dialect: str | None) -> Encoding:
        format_of("quantize", format)
        dialect = dialect or ("modelopt" if format == "nvfp4" else "compressed-tensors")
        known = DIALECTS if format in _MODELOPT_ALGORITHMS else DIALECTS[:1]
        if dialect not in known:
            raise ValueError(
                f"the dialect is {dialect}; expected {' or '.join(known)} for {format}"
            )
        return cls(format, dialect)

    @property
    def k_multiple(self) -> int:
        """Of the inputs of a layer that can be written."""
        return self.group_size if self.format == "int4" else format_of("", self.format).k_multiple

    def fitted(self, inputs: Collection[int]) -> Encoding:
        """With the largest groups that divide the inputs of every layer."""
        fitting = (size for size in _GROUP_SIZES if all(k % size == 0 for k in inputs))
        return self._replace(group_size=next(fitting, self.group_size))

    def parts(self, weight: NDArray[Any], global_scale: float | None) -> dict[str, NDArray[Any]]:
        """A layer's tensors, by what follows its name."""
        is_int4 = self.format == "int4"
        q = quantize(
            weight,
            self.format,
            block=(1, self.group_size) if is_int4 else None,
            global_scale=global_scale,
            least_error=self.format == "nvfp4",
        )
        if is_int4:
            words, shape = q.packed.view(np.int32), np.array(q.shape, np.int64)
            return {COMPRESSED_TENSORS.packed: words, BLOCK_SCALES: q.scales, SHAPE: shape}
        if self.format == "mxfp4":
            return {COMPRESSED_TENSORS.packed: q.packed, BLOCK_SCALES: q.scales}
        is_modelopt = self.dialect == "modelopt"
        if self.format == "fp8":
            codes = q.packed.view(ml_dtypes.float8_e4m3fn)
            return {"weight": codes, BLOCK_SCALES: q.scales[:, 0] if is_modelopt else q.scales}
        names, scale = MODELOPT, np.asarray(q.global_scale, np.float32)
        if not is_modelopt:
            names, scale = COMPRESSED_TENSORS, np.reciprocal(scale.reshape(1))
        scales = q.scales.view(ml_dtypes.float8_e4m3fn)
        return {names.packed: q.packed, BLOCK_SCALES: scales, names.global_scale: scale}

    def config(self, quantized: Iterable[str], ignore: list[str]) -> dict[str, Any]:
        """The checkpoint's `quantization_config`. `ignore` names the layers that are dense."""
        if self.dialect == "modelopt":
            algorithm = _MODELOPT_ALGORITHMS[self.format]
            group = {"group_size": 16} if self.format == "nvfp4" else {}
            return {"quant_method": "modelopt", "quant_algo": algorithm, **group, "ignore": ignore}
        name, own = _COMPRESSED_TENSORS[self.format]
        weights = {"num_bits": 4, "type": "float", "symmetric": True, "dynamic": False, **own}
        if self.format == "int4":
            weights["group_size"] = self.group_size
        scheme = {
            "targets": ["Linear"],
            "format": name,
            "weights": weights,
            "input_activations": None,
        }
        return {
            "quant_method": "compressed-tensors",
            "format": name,
            "quantization_status": "compressed",
            "config_groups": {"group_0": scheme},
            "ignore": ignore + _patterns_of([*ignore, *_LOADERS_OWN_LAYERS], quantized),
        }


def _patterns_of(dense: Iterable[str], quantized: Iterable[str]) -> list[str]:
    """transformers matches `ignore` with its modules, whose names often start otherwise than the
    file's. So each dense layer also gets the shortest ending that no quantized one has."""

    def endings(layer: str) -> list[tuple[str, ...]]:
        parts = tuple(part for part in layer.split(".") if part != "model")  # which moves about
        return [parts[start:] for start in reversed(range(len(parts)))]

    taken = {ending for layer in quantized for ending in endings(layer)}
    shortest = (next((each for each in endings(name) if each not in taken), ()) for name in dense)
    joined = (r"\.(model\.)?".join(map(re.escape, ending)) for ending in shortest if ending)
    return [rf"re:(.*\.)?{ending}$" for ending in dict.fromkeys(joined)]
