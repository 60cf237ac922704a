"""Writing a checkpoint's linear weights in a quantized format."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright._checkpoint_layout import HEADER_CONFIG, HEADER_LAYERS
from tilewright.llm import _side_files
from tilewright.llm._files import (
    CONFIG,
    INDEX,
    MODELOPT_CONFIG,
    WEIGHT_FILES,
    WEIGHTS,
    Location,
    read_json,
    refuse_other_weights,
    require,
    resolve,
)
from tilewright.llm._quantize_dialects import Encoding
from tilewright.llm._quantize_plan import Plan, sign_of_quantization
from tilewright.llm._safetensors import load_safetensors
from tilewright.llm._staging import check_target, staged

_LARGEST_VALUE = np.float32(6 * 448)  # the largest code times the largest block scale
# A layer this much smaller than its group's largest would have only subnormal block scales.
_SHARED_RANGE = 448 * 2**6


class Conversion:
    """Checks all that it can when it is made, and writes nothing before `write`."""

    def __init__(
        self,
        source: Location,
        target: Location,
        format: str = "nvfp4",
        dialect: str | None = None,
        exclude: Sequence[str] = (),
    ) -> None:
        encoding = Encoding.named(format, dialect)
        self.target = Path(target).expanduser()
        self._is_one_file = self.target.suffix == ".safetensors"
        check_target(self.target, self._is_one_file)

        found = resolve(source, (CONFIG, *WEIGHT_FILES), patterns=_side_files.HUB_PATTERNS)
        refuse_other_weights(found)
        self.tensors = load_safetensors(found)
        self._folder = self.tensors.path.parent
        self._config = read_json(path) if (path := self._folder / CONFIG).exists() else None
        if sign := self._sign_of_quantization(found.is_dir()):
            raise ValueError(f"{source} is quantized already: {sign}")

        plan = Plan(self.tensors, self._config or {}, encoding.k_multiple, exclude)
        self.layers, self.dense_layers = plan.layers, plan.dense_layers
        #: What the user should be told, a line each.
        self.notes = [f"{name} stays dense: {reason}" for name, reason in plan.passed_over.items()]
        if not self.layers:
            raise ValueError(
                f"{source} has no linear weight to quantize; expected a matrix named LAYER.weight "
                f"whose inputs number a multiple of {encoding.k_multiple}"
                + " and which is not excluded" * bool(exclude)
                + "".join(f". {note}" for note in self.notes[:1])
            )
        matrices = self.layers.values()
        self.encoding = encoding.fitted({each.values(self.tensors).shape[1] for each in matrices})
        if encoding.dialect == "compressed-tensors":
            self.notes += self._limits_of_transformers()
        self._groups = plan.scale_groups()
        self._largest: dict[str, float] = {}
        self._layers_in: dict[str, list[str]] = {}
        for layer, matrix in self.layers.items():
            self._layers_in.setdefault(matrix.tensor, []).append(layer)

        self._shards: dict[Path, list[str]] = {}
        for name in self.tensors:
            self._shards.setdefault(self.tensors.tensor_info(name).path, []).append(name)
        self._copied: list[Path] = []
        if not self._is_one_file and found.is_dir():
            handled = {*self._shards, self.tensors.path, self._folder / CONFIG}
            self._copied, left = _side_files.in_a_folder(self._folder, handled)
            self.notes += [f"{path.name} is not copied" for path in left]
        elif not self._is_one_file:
            self._copied = _side_files.beside_a_file(self._folder)

    def write(self, tensor_done: Callable[[str], object]) -> int:
        """Returns the bytes of the tensors written. The target appears whole, or not at all."""
        with staged(self.target) as (staging, exit_if_signalled):

            def done(name: str) -> None:
                exit_if_signalled()
                tensor_done(name)

            if self._is_one_file:
                return sum(self._write_file(staging, list(self.tensors), done).values())
            staging.mkdir()
            for path in self._copied:
                exit_if_signalled()
                copy = staging / path.relative_to(self._folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
            self._write_config(staging)
            return self._write_shards(staging, done)

    def _limits_of_transformers(self) -> Iterator[str]:
        format, matrices = self.encoding.format, self.layers.values()
        if any(each.is_transposed for each in matrices):
            yield "transformers cannot load this: compressed-tensors has no Conv1D"
        if format == "nvfp4" and any(".experts." in layer for layer in self.layers):
            yield "transformers misreads the experts: it drops their global scales"
        if format != "fp8" and any(".experts." in layer for layer in self.dense_layers):
            yield "transformers cannot load the dense experts: it takes all experts for packed ones"
        dtypes = {self.tensors.tensor_info(each.tensor).dtype for each in matrices}
        if format in ("nvfp4", "mxfp4") and dtypes != {"bfloat16"}:
            yield 'transformers needs dtype="bfloat16": compressed-tensors decodes to no other'

    def _sign_of_quantization(self, is_folder: bool) -> str | None:
        if self._config and self._config.get("quantization_config"):
            return f"its {CONFIG} has a quantization_config"
        if is_folder and (self._folder / MODELOPT_CONFIG).exists():
            return f"it has {MODELOPT_CONFIG}"
        return sign_of_quantization(self.tensors)

    def _largest_magnitude(self, layer: str) -> float:
        if layer not in self._largest:
            matrix = self.layers[layer]
            with np.errstate(all="ignore"):
                largest = np.float32(np.abs(matrix.values(self.tensors)).max())
            if not np.isfinite(largest):
                raise ValueError(
                    f"{matrix.tensor} holds NaN or an infinity, which cannot be quantized"
                )
            self._largest[layer] = float(largest)
        return self._largest[layer]

    def _global_scale(self, layer: str) -> float | None:
        """None where the layer's own largest value sets it, and in formats that have none."""
        if self.encoding.format != "nvfp4":
            self._largest_magnitude(layer)  # which checks it
            return None
        leader = max(self._groups[layer], key=self._largest_magnitude)
        own, largest = self._largest[layer], self._largest[leader]
        if 0 < own < largest / _SHARED_RANGE:
            raise ValueError(
                f"{layer} reaches only {own:.3g}, too little to share a global scale with "
                f"{leader}, which reaches {largest:.3g}; loaders that fuse them need that"
            )
        if len(self._groups[layer]) == 1 or not largest:
            return None
        return float(max(np.float32(largest) / _LARGEST_VALUE, np.finfo(np.float32).tiny))

    def _converted(self, name: str) -> dict[str, NDArray[Any]]:
        if name not in self._layers_in:
            return {name: self.tensors[name]}
        converted: dict[str, NDArray[Any]] = {}
        for layer in self._layers_in[name]:
            weight = self.layers[layer].values(self.tensors)
            parts = self.encoding.parts(weight, self._global_scale(layer))
            converted |= {f"{layer}.{part}": array for part, array in parts.items()}
        return converted

    def _write_file(
        self, path: Path, names: list[str], tensor_done: Callable[[str], object]
    ) -> dict[str, int]:
        """Returns the size of each tensor written."""
        converted: dict[str, NDArray[Any]] = {}
        for name in names:
            converted |= self._converted(name)
            tensor_done(name)
        metadata = {"format": "pt", **self.tensors.metadata}
        for untrue in ("total_size", HEADER_CONFIG, HEADER_LAYERS):
            metadata.pop(untrue, None)
        if self.encoding.format == "int4" and (self._is_one_file or self._config is None):
            # No config.json will say what its words hold.
            scheme = self.encoding.config(self.layers, self.dense_layers)
            metadata[HEADER_CONFIG] = json.dumps(scheme)

        path.touch()
        usual_mode = path.stat().st_mode
        try:
            require("safetensors.numpy").save_file(converted, path, metadata)
        except require("safetensors").SafetensorError as error:
            raise OSError(f"cannot write {self.target}: {error}") from None
        path.chmod(usual_mode)  # the library makes its files private
        return {name: array.nbytes for name, array in converted.items()}

    def _write_shards(self, folder: Path, tensor_done: Callable[[str], object]) -> int:
        """One for each of the source's, so that memory need hold no more than that."""
        if len(self._shards) == 1:
            return sum(self._write_file(folder / WEIGHTS, list(self.tensors), tensor_done).values())

        total = 0
        shard_of: dict[str, str] = {}
        for number, names in enumerate(self._shards.values(), 1):
            shard = f"model-{number:05}-of-{len(self._shards):05}.safetensors"
            sizes = self._write_file(folder / shard, names, tensor_done)
            total += sum(sizes.values())
            shard_of |= dict.fromkeys(sizes, shard)
        _write_json(folder / INDEX, {"metadata": {"total_size": total}, "weight_map": shard_of})
        return total

    def _write_config(self, folder: Path) -> None:
        if self._config is None:
            return
        # A head that is the embedding is in no file, but loaders make a layer of it.
        # compressed-tensors would take it for quantized even where tying is only the default.
        may_tie = self._config.get("tie_word_embeddings", self.encoding.dialect != "modelopt")
        is_tied = may_tie and "lm_head.weight" not in self.tensors
        scheme = self.encoding.config(self.layers, self.dense_layers + ["lm_head"] * bool(is_tied))
        _write_json(folder / CONFIG, {**self._config, "quantization_config": scheme})


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
