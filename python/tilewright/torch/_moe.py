"""Mixture-of-experts layers that take the state dicts of Mixtral's and Qwen3-MoE's."""

import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tilewright import _formats, ops
from tilewright._checkpoint import EXPERT_PROJECTIONS
from tilewright._quantized import QuantizedTensor, scheme_of
from tilewright.torch._modules import Block, Linear, checked_activation, copied_parts, joined_parts
from tilewright.torch._state import (
    BLOCK_SCALES,
    GLOBAL_SCALE,
    PARTS,
    LayerError,
    QuantizedModule,
    StrictModule,
    convert_layer,
    e4m3_among,
    view_as_bytes,
)

# The buffers of QuantizedExperts that hold the PARTS of the gate, up and down projections.
# The codes have the dense banks' names, so a loader that expects those fails on their shape, and
# does not leave the experts out. No other name starts like them, or transformers would rename it.
_BUFFERS = (
    ("gate_up_proj", "gate_up_scale", "gate_scale_2", "gate_up_zero_point"),
    ("gate_up_proj", "gate_up_scale", "up_scale_2", "gate_up_zero_point"),
    ("down_proj", "down_scale", "down_scale_2", "down_zero_point"),
)
_SHARED = (0, 1, 3)  # the parts in which gate and up have one buffer
_PROJECTIONS = {name: index for names in EXPERT_PROJECTIONS for index, name in enumerate(names)}
# A tensor of one projection: of one expert, or without a number of all. In what
# save_pretrained wrote with 0.1.0, "weight." comes before the part's name.
_STORED_APART = re.compile(rf"(?:(\d+)\.)?({'|'.join(_PROJECTIONS)})\.(?:weight\.)?(.+)")


class ExpertBank(Block):
    """What dense and quantized experts share."""

    def __init__(self, count: int, activation: str) -> None:
        super().__init__()
        self.num_experts = count
        self.activation = checked_activation(type(self).__name__, activation)
        # expert_parallel changes these two.
        self.local = slice(0, count)  # the experts that this rank holds
        self.exchange: Callable[..., Tensor] | None = None

    def weights(self) -> tuple[Any, Any, Any]:
        """The gate, up and down banks, as `tw.moe` takes them."""
        raise NotImplementedError

    def forward(self, x: Tensor, expert_ids: Tensor, expert_weights: Tensor) -> Tensor:
        """x is [T, hidden], and the routing [T, top_k].

        The result has x's dtype under autocast too, as that of transformers' experts does.
        """
        if self.exchange is not None:
            return self.exchange(self, x, expert_ids, expert_weights.float()).to(x.dtype)
        return self.run_local(x, expert_ids, expert_weights.float()).to(x.dtype)

    def run_local(self, x: Tensor, expert_ids: Tensor, expert_weights: Tensor) -> Tensor:
        return ops.moe(x, *self.weights(), expert_ids, expert_weights, activation=self.activation)

    def extra_repr(self) -> str:
        return f"experts={self.num_experts}, activation={self.activation}"


class Experts(ExpertBank):
    """`tw.moe` over `gate_up_proj` [E, 2 I, H], gate rows first, and `down_proj` [E, H, I].

    Call it as `experts(x, expert_ids, expert_weights)`. The result has x's dtype, even under
    autocast. It loads those two banks, or experts that are stored one by one, as `0.gate_proj`,
    `0.up_proj` and `0.down_proj`, or as `0.w1`, `0.w3` and `0.w2`.
    """

    def __init__(
        self,
        hidden: int,
        intermediate: int,
        experts: int,
        activation: str = "silu",
        *,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(experts, activation)
        place = {"device": device, "dtype": dtype}
        self.gate_up_proj = nn.Parameter(torch.empty(experts, 2 * intermediate, hidden, **place))
        self.down_proj = nn.Parameter(torch.empty(experts, hidden, intermediate, **place))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As torch.nn.Linear would for each matrix."""
        for bank in (self.gate_up_proj, self.down_proj):
            bound = 1 / math.sqrt(max(bank.shape[-1], 1))
            nn.init.uniform_(bank, -bound, bound)

    def weights(self) -> tuple[Tensor, Tensor, Tensor]:
        """The banks of the gate, up and down projections."""
        gate, up = self.gate_up_proj.chunk(2, dim=1)
        return gate, up, self.down_proj

    def _convert_state(self, state: dict[str, Tensor], prefix: str) -> list[str]:
        for names in EXPERT_PROJECTIONS:
            keys = [[f"{prefix}{e}.{n}.weight" for e in range(self.num_experts)] for n in names]
            absent = [key for bank in keys for key in bank if key not in state]
            if len(absent) == len(names) * self.num_experts:
                continue
            if absent:  # even without `strict`, which would pass over the rest in silence
                raise ValueError(
                    f"{absent[0]} is missing; expected all of a layer's experts at once"
                )
            banks = [[state.pop(key) for key in bank] for bank in keys]
            gate, up, down = (torch.stack(bank[self.local]) for bank in banks)
            state[f"{prefix}gate_up_proj"] = torch.cat([gate, up], dim=1)
            state[f"{prefix}down_proj"] = down
        return []


class QuantizedExperts(ExpertBank, QuantizedModule):
    """`Experts` with fixed, quantized banks: gate and up [E, I, H], and down [E, H, I].

    It saves the codes `gate_up_proj` and `down_proj`, the block scales `gate_up_scale` and
    `down_scale`, the global scales `gate_scale_2`, `up_scale_2` and `down_scale_2`, and any
    `gate_up_zero_point` and `down_zero_point`. It also loads experts one by one, as
    `tilewright quantize` writes them; with `strict=False` they may come shard by shard.
    """

    # The format and the block of each projection. A pickle that states none is of NVFP4.
    _schemes: tuple[tuple[str, _formats.Block], ...] = (("nvfp4", (1, 16)),) * 3

    def __init__(
        self,
        w_gate: QuantizedTensor,
        w_up: QuantizedTensor,
        w_down: QuantizedTensor,
        activation: str = "silu",
    ) -> None:
        super().__init__(len(w_gate), activation)
        self._hold(w_gate, w_up, w_down)

    def weights(self) -> tuple[QuantizedTensor, QuantizedTensor, QuantizedTensor]:
        """The banks of the gate, up and down projections."""
        gate, up, down = (self._parts(buffers) for buffers in _BUFFERS)
        for place in _SHARED:
            if gate[place] is not None:
                gate[place], up[place] = gate[place].chunk(2, dim=1)
        of_gate, of_up, of_down = self._schemes
        return joined_parts(gate, *of_gate), joined_parts(up, *of_up), joined_parts(down, *of_down)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "gate_up_proj" not in dict(self.named_buffers()):  # 0.1.0 pickled a layer for each bank
            layers = dict(self.named_children())
            for name in layers:
                delattr(self, name)
            self._hold(*(layer.quantized for layer in layers.values()))

    def _hold(self, *banks: QuantizedTensor) -> None:
        gate, up, down = (
            copied_parts(f"QuantizedExperts: {name}", bank)
            for name, bank in zip(("w_gate", "w_up", "w_down"), banks, strict=True)
        )
        if gate[0].ndim != 3 or gate[0].shape != up[0].shape:
            raise ValueError(
                f"QuantizedExperts: w_gate and w_up have shapes {banks[0].shape} and "
                f"{banks[1].shape}; expected one shape [E, I, H]"
            )
        if scheme_of(banks[0]) != scheme_of(banks[1]):
            raise ValueError(
                f"QuantizedExperts: w_up is {scheme_of(banks[1])}; expected {scheme_of(banks[0])}"
            )
        self._schemes = tuple((bank.format, bank.block) for bank in banks)
        for place in _SHARED:
            if gate[place] is not None:
                gate[place] = up[place] = torch.cat([gate[place], up[place]], dim=1)
        for buffers, parts in zip(_BUFFERS, (gate, up, down), strict=True):
            for name, part in zip(buffers, parts, strict=True):
                if part is not None:
                    self.register_buffer(name, part)
        self._add_byte_axes()

    def _e4m3_buffers(self) -> list[str]:
        return [name for i in (1, 2) for name in e4m3_among(self._schemes[i][0], *_BUFFERS[i][:2])]

    def _convert_parts(self, state: dict[str, Tensor], prefix: str) -> list[str]:
        """Gathers projections that are stored apart. Any may be absent, as from one shard."""
        for (codes, scales, *_), (format, _) in zip(_BUFFERS[1:], self._schemes[1:], strict=True):
            view_as_bytes(state, prefix + codes, prefix + scales, format)
            self._adopt_dtype(scales, state.get(prefix + scales))
        layers: dict[tuple[str | None, str], dict[str, Tensor]] = {}
        for key in [key for key in state if key.startswith(prefix)]:
            found = _STORED_APART.fullmatch(key, len(prefix))
            if found and int(found[1] or 0) < self.num_experts:
                expert, name, part = found.groups()
                layer = layers.setdefault((expert, name), {})
                layer[_stem(prefix, expert, name) + part] = state.pop(key)

        absent: dict[tuple[int, int, str], str] = {}
        local = range(self.num_experts)[self.local]
        names = EXPERT_PROJECTIONS[any(name in EXPERT_PROJECTIONS[1] for _, name in layers)]
        for projection, buffers in enumerate(_BUFFERS if layers else ()):
            for part, buffer in zip(PARTS, buffers, strict=True):
                if hasattr(self, buffer) and prefix + buffer not in state:
                    for e in local:
                        absent[e, projection, part] = f"{prefix}{e}.{names[projection]}.{part}"

        banks: dict[str, Tensor] = {}
        for (expert, name), layer in layers.items():
            if expert is not None and int(expert) not in local:
                continue  # another rank's
            stem, projection = _stem(prefix, expert, name), _PROJECTIONS[name]
            convert_layer(layer, stem, *self._schemes[projection])
            self._adopt_dtype(_BUFFERS[projection][1], layer.get(stem + BLOCK_SCALES))
            for part, buffer in zip(PARTS, _BUFFERS[projection], strict=True):
                if not hasattr(self, buffer) or (tensor := layer.pop(stem + part, None)) is None:
                    continue
                if buffer not in banks:
                    held = state.get(prefix + buffer, self._without_byte_axis(buffer))
                    banks[buffer] = (
                        torch.zeros_like(held, device=tensor.device)
                        if held.is_meta
                        else held.clone()
                    )
                place = banks[buffer]
                if buffer.startswith("gate_up"):
                    place = place.chunk(2, dim=1)[projection]
                place = place if expert is None else place[int(expert) - local.start]
                if tensor.shape != place.shape and (part, tensor.numel()) != (GLOBAL_SCALE, 1):
                    raise LayerError(
                        f"{stem}{part} has shape {tuple(tensor.shape)}; "
                        f"expected {tuple(place.shape)}"
                    )
                place.copy_(tensor.reshape(()) if tensor.numel() == 1 else tensor)
                for e in local if expert is None else [int(expert)]:
                    absent.pop((e, projection, part), None)
            state |= layer  # what is left is refused
        state |= {prefix + buffer: bank for buffer, bank in banks.items()}
        return list(absent.values())


def _stem(prefix: str, expert: str | None, projection: str) -> str:
    return f"{prefix}{projection}." if expert is None else f"{prefix}{expert}.{projection}."


class MoE(StrictModule):
    """A router, `gate`, that gives each token to the `top_k` likeliest of its `experts`.

    Their results are weighted by the router's softmax, which `normalize` rescales to a sum of 1. It
    loads the state dict of the block of Mixtral or Qwen3-MoE.
    """

    def __init__(
        self,
        hidden: int,
        intermediate: int,
        experts: int,
        top_k: int,
        activation: str = "silu",
        *,
        normalize: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not 0 < top_k <= experts:
            raise ValueError(f"MoE: top_k is {top_k}; expected 1 to {experts}, the experts")
        self.top_k, self.normalize = top_k, normalize
        self.gate = Linear(hidden, experts, False, device, dtype)
        self.experts: ExpertBank = Experts(
            hidden, intermediate, experts, activation, device=device, dtype=dtype
        )

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.reshape(-1, x.shape[-1])
        weights, ids = self.gate(tokens).softmax(-1, dtype=torch.float32).topk(self.top_k)
        if self.normalize:
            weights = weights / weights.sum(-1, keepdim=True)
        return self.experts(tokens, ids, weights).view(x.shape)

    def extra_repr(self) -> str:
        return f"top_k={self.top_k}, normalize={self.normalize}"
