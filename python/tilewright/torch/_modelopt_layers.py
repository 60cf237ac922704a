"""The quantized layers of ModelOpt's files, and the modules that are made for them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from tilewright._checkpoint import ACTIVATION_SCALES, EXPERT_PROJECTIONS, parts_of
from tilewright._quantized import QuantizedTensor, scheme_of
from tilewright.torch._experts import fused_activation
from tilewright.torch._modules import ACTIVATIONS, Linear, QuantizedLinear
from tilewright.torch._moe import ExpertBank, QuantizedExperts
from tilewright.torch._quantized_operands import unchecked
from tilewright.torch._state import BLOCK_SCALES, CODES, GLOBAL_SCALE

OF_ACTIVATIONS = ("input_scale", *ACTIVATION_SCALES)
_CODE_DTYPES = ("U8", "I8", "F8", "F4")  # how safetensors' names for them begin


class Files(Mapping[str, Tensor]):
    """A checkpoint's tensors, read when asked for. Scales for activations are set apart."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, paths: Sequence[str], config: Mapping[str, Any]) -> None:
        self._config = config
        self._shard_of: dict[str, Any] = {}
        self.activation_scales: dict[str, dict[str, Tensor]] = {}  # by layer and part
        self.metadata: dict[str, str] = {}  # each shard has its own
        for path in paths:
            shard: Any = safe_open(path, "pt")
            for name in shard.keys():  # noqa: SIM118
                layer, _, part = name.rpartition(".")
                if part in OF_ACTIVATIONS:
                    scale = shard.get_tensor(name).clone()
                    self.activation_scales.setdefault(layer, {})[part] = scale
                else:
                    self._shard_of[name] = shard

    def __getitem__(self, name: str) -> Tensor:
        return self._shard_of[name].get_tensor(name)

    def __contains__(self, name: object) -> bool:
        return name in self._shard_of

    def __iter__(self) -> Iterator[str]:
        return iter(self._shard_of)

    def __len__(self) -> int:
        return len(self._shard_of)

    def metadata_of(self, name: str) -> dict[str, str]:
        return self._shard_of[name].metadata() or {}

    def quantized_layers(self) -> list[str]:
        """Those with scales or codes. The config's lists of layers are not needed."""
        layers = []
        for name, shard in self._shard_of.items():
            layer, _, part = name.rpartition(".")
            if part.endswith(f"_{BLOCK_SCALES}"):
                raise ValueError(f"{name} is for a whole bank; expected experts stored one by one")
            if part == BLOCK_SCALES or (
                part == CODES and shard.get_slice(name).get_dtype().startswith(_CODE_DTYPES)
            ):
                layers.append(layer)
        return list(dict.fromkeys(layers))

    def weight(self, layer: str, shape: Sequence[int]) -> QuantizedTensor:
        weight = QuantizedTensor.from_checkpoint(self, layer, device="cpu", config=self._config)
        if weight.shape != tuple(shape):
            raise ValueError(f"{layer} has shape {weight.shape}; the model's is {tuple(shape)}")
        return weight


class SeparateExperts(ExpertBank):
    """Experts that make no bank, since only some of their projections are quantized."""

    def __init__(self, experts: Sequence[dict[str, nn.Module]], activation: str) -> None:
        super().__init__(len(experts), activation)
        for index, projections in enumerate(experts):
            self.add_module(str(index), nn.ModuleDict(projections))

    def run_local(self, x: Tensor, expert_ids: Tensor, expert_weights: Tensor) -> Tensor:
        result = torch.zeros_like(x, dtype=torch.float32)
        for index, expert in enumerate(self.children()):
            tokens, choices = torch.where(expert_ids == index)
            if len(tokens):
                gate, up, down = expert.values()
                rows = down(ACTIVATIONS[self.activation](gate(x[tokens])) * up(x[tokens]))
                result.index_add_(0, tokens, rows * expert_weights[tokens, choices, None])
        return result


class Replacement:
    """A quantized module that is made without memory, placed by transformers, and then filled."""

    def __init__(self, files: Files, stored_name: str, dense: nn.Module) -> None:
        self._stored_name = stored_name
        # What follows the module's name in that of each layer. Gate, up and down take turns.
        self._suffixes = [""]
        if hasattr(dense, "down_proj"):
            self.module = self._experts(files, dense)
        else:
            self.module = self._linear(files, dense)
        # Other runtimes use these, so they are saved again.
        self._activation_scales = {
            f"{suffix}.{part}": scale
            for suffix in self._suffixes
            for part, scale in files.activation_scales.pop(stored_name + suffix, {}).items()
        }
        # transformers gives such buffers memory on their device, and loads nothing into them.
        self._set_persistent(False)

    def fill(self, files: Files) -> None:
        for suffix, place in self._places():
            layer = self._stored_name + suffix
            if not isinstance(place, QuantizedTensor):
                place.copy_(files[f"{layer}.{CODES}"])
                continue
            weight = files.weight(layer, place.shape)
            if scheme_of(weight) != scheme_of(place):
                raise ValueError(
                    f"{layer} is {scheme_of(weight)}; expected {scheme_of(place)}, as expert 0 is"
                )
            place.packed.copy_(weight.packed)
            place.scales.copy_(weight.scales)
            if place.format == "nvfp4":
                place.global_scale.fill_(weight.global_scale)
        self._set_persistent(True)

    def stored_tensors(self) -> dict[str, Tensor]:
        """As ModelOpt writes them, by what follows the module's name."""
        tensors = {}
        for suffix, weight in self._places():
            for part, tensor in _stored_parts(weight).items():
                tensors[f"{suffix}.{part}"] = tensor.to("cpu", copy=True)  # not a view of a bank
        return tensors | self._activation_scales

    def _linear(self, files: Files, dense: nn.Module) -> nn.Module:
        kind = type(dense)
        if kind.forward is nn.Linear.forward:
            shape = dense.weight.shape
        elif kind.__name__ == "Conv1D":
            shape = dense.weight.shape[::-1]
        else:
            raise ValueError(
                f"{self._stored_name} is quantized, but is a {kind.__name__}; expected a Linear"
            )
        if dense.bias is None and f"{self._stored_name}.bias" in files:
            raise ValueError(f"the model has no place for {self._stored_name}.bias")
        return QuantizedLinear(_on_meta(files.weight(self._stored_name, shape)), dense.bias)

    def _experts(self, files: Files, dense: nn.Module) -> nn.Module:
        name = self._stored_name
        is_plain = (
            dense.state_dict().keys() == {"gate_up_proj", "down_proj"}
            and hasattr(dense, "_apply_gate")
            and not dense.is_transposed
        )
        if not is_plain or (activation := fused_activation(dense)) is None:
            raise ValueError(
                f"{name} is quantized, but is a {type(dense).__name__}; expected gated experts "
                "with SiLU, GELU or ReLU and no biases"
            )
        count, hidden, intermediate = dense.down_proj.shape
        projections = EXPERT_PROJECTIONS[f"{name}.0.{EXPERT_PROJECTIONS[1][0]}.{CODES}" in files]
        self._suffixes = [f".{e}.{projection}" for e in range(count) for projection in projections]
        known = set(self._suffixes)
        for part in parts_of(files, f"{name}."):
            if part.endswith(".bias") or "." + ".".join(part.split(".")[:2]) not in known:
                raise ValueError(f"the model has no place for {name}.{part}")

        shapes = (intermediate, hidden), (intermediate, hidden), (hidden, intermediate)
        shape_of = dict(zip(projections, shapes, strict=True))
        experts: ExpertBank
        if all(f"{name}{suffix}.{BLOCK_SCALES}" in files for suffix in self._suffixes):
            gate, up, down = (
                _on_meta(files.weight(f"{name}.0.{p}", shape_of[p]), count) for p in projections
            )
            experts = QuantizedExperts(gate, up, down, activation)
        else:
            dtype = dense.down_proj.dtype
            layers = [
                {p: _projection(files, f"{name}.{e}.{p}", shape_of[p], dtype) for p in projections}
                for e in range(count)
            ]
            experts = SeparateExperts(layers, activation)
        experts.argument_names = "hidden_states", "top_k_index", "top_k_weights"
        return experts

    def _places(self) -> Iterator[tuple[str, QuantizedTensor | Tensor]]:
        """Each layer's suffix, and its weight as a view of the module's buffers."""
        if not isinstance(self.module, QuantizedExperts):
            for suffix in self._suffixes:
                layer = self.module.get_submodule(suffix.removeprefix("."))
                yield (
                    suffix,
                    layer.quantized if isinstance(layer, QuantizedLinear) else layer.weight,
                )
            return
        banks = self.module.weights()
        for index, suffix in enumerate(self._suffixes):
            expert, projection = divmod(index, len(banks))
            bank = banks[projection]
            scale = bank.global_scale[expert] if bank.format == "nvfp4" else 1.0
            parts = bank.packed[expert], bank.scales[expert], scale
            yield suffix, unchecked(*parts, format=bank.format, block=bank.block)

    def _set_persistent(self, persistent: bool) -> None:
        for module in self.module.modules():
            for name, buffer in list(module.named_buffers(recurse=False)):
                module.register_buffer(name, buffer, persistent)


def _projection(files: Files, layer: str, shape: tuple[int, int], dtype: torch.dtype) -> nn.Module:
    """Of one of SeparateExperts, without memory. A dense one is fixed, as the others are."""
    if parts_of(files, f"{layer}.") != [CODES] or files[f"{layer}.{CODES}"].itemsize == 1:
        return QuantizedLinear(_on_meta(files.weight(layer, shape)))
    if (stored := tuple(files[f"{layer}.{CODES}"].shape)) != shape:
        raise ValueError(f"{layer} has shape {stored}; the model's is {shape}")
    linear = Linear(shape[1], shape[0], bias=False, device="meta")
    del linear.weight
    linear.register_buffer("weight", torch.empty(shape, dtype=dtype, device="meta"))
    return linear


def _on_meta(weight: QuantizedTensor, *count: int) -> QuantizedTensor:
    """A weight like it, or a bank of `count`, without memory."""
    codes, scales = (
        part.new_empty((*count, *part.shape), device="meta")
        for part in (weight.packed, weight.scales)
    )
    return unchecked(codes, scales, 1.0, format=weight.format, block=weight.block)


def _stored_parts(weight: QuantizedTensor | Tensor) -> dict[str, Tensor]:
    if not isinstance(weight, QuantizedTensor):
        return {CODES: weight}
    if weight.format == "nvfp4":
        scales = weight.scales.view(torch.float8_e4m3fn)
        return {CODES: weight.packed, BLOCK_SCALES: scales, GLOBAL_SCALE: weight.global_scale}
    if weight.block == "tensor":
        scales = weight.scales.reshape(())
    elif weight.block == (128, 128):
        scales = weight.scales[:, None, :, None]
    else:
        scales = weight.scales[:, 0]
    return {CODES: weight.packed.view(torch.float8_e4m3fn), BLOCK_SCALES: scales}
