"""Which tensors of a checkpoint become quantized layers, and which share a global scale."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tilewright._checkpoint import EXPERT_PROJECTIONS, parts_of
from tilewright.llm._safetensors import SafeTensorsFile

_FLOATS = ("float64", "float32", "float16", "bfloat16")
_LEAST_SIDE = 16  # of a matrix that is worth a remark

# Tables that are looked up, heads, which are often one of them, and the routers of experts.
_KEPT_DENSE = re.compile(
    r"embed|(^|[._])emb$|lm_head|router|expert_gate$|attention_bias|^output$"
    r"|(^|\.)(wte|wpe|shared|gate|head|classifier|score)$"
)
_IN_A_BLOCK = re.compile(r"\.\d+\.")
_EXPERT_NUMBER = re.compile(r"(?<=\bexperts\.)\d+(?=\.)")
_OF_EXPERTS = re.compile(r"expert|moe")
# GPT-2 stores these as [in, out].
_GPT2_PROJECTION = re.compile(r"(^|\.)(c_attn|q_attn|c_proj|c_fc)$")
_OF_A_QUANTIZED_LAYER = re.compile(
    r"(weight_scale(_inv|_2)?|weight_packed|scale_weight|comfy_quant|qweight|proj_blocks)$"
)

# Layers of one module that read one input. vLLM and SGLang make one matrix of them, and keep only
# the largest of their global scales. A group that is too large costs nothing but some range.
_FUSED = (
    "q_proj k_proj v_proj b_proj f_a_proj g_a_proj q_a_proj kv_a_proj_with_mqa",
    "wq wk wv wq_a wkv wkv_a weights_proj",
    "query key value",
    "q k v",
    "linear_q linear_k linear_v",
    "to_q to_k to_v",
    "add_q_proj add_k_proj add_v_proj",
    "gate_proj up_proj",
    "w1 w2 w3 v1",  # w2 is the first Qwen's gate; as a down projection it has other inputs
    "wi_0 wi_1",
    "c_fc c_fc2 c_fc_0 c_fc_1",
    "in_proj_qkv in_proj_z",
    "in_proj_b in_proj_a",
)
_GROUP_OF = {name: names for names in _FUSED for name in names.split()}


class Matrix(NamedTuple):
    """Where a layer's weight lies in the source."""

    tensor: str
    place: tuple[int | slice, ...] = ()  # within a bank of experts
    is_transposed: bool = False

    def values(self, tensors: SafeTensorsFile) -> NDArray[Any]:
        """As [out, in]."""
        stored: NDArray[Any] = tensors[self.tensor][self.place]
        return stored.T if self.is_transposed else stored


class Plan:
    def __init__(
        self,
        tensors: SafeTensorsFile,
        config: dict[str, Any],
        k_multiple: int,
        exclude: Sequence[str] = (),
    ) -> None:
        self._tensors, self._config, self._k_multiple = tensors, config, k_multiple
        self._exclude = {pattern: _compiled(pattern) for pattern in exclude}
        self._unmatched = dict.fromkeys(exclude)
        size = config.get("vocab_size")
        if size is not None and not (isinstance(size, int | float) and size % 1 == 0):
            raise ValueError(f"config.json has vocab_size {size!r}; expected a whole number")
        self.layers: dict[str, Matrix] = {}  # by their names in the result
        self.dense_layers: list[str] = []
        self.passed_over: dict[str, str] = {}  # weights that one would expect to shrink, and why
        for name in tensors:
            self._decide(name)
        for pattern in self._unmatched:
            example = f", such as {next(iter(self.layers))}" if self.layers else ""
            raise ValueError(f"--exclude {pattern!r} matches no layer{example}")
        self._refuse_mixed_experts()

    def _refuse_mixed_experts(self) -> None:
        """One product runs a projection of all a layer's experts, so they need one format."""
        quantized = {_EXPERT_NUMBER.sub("*", layer): layer for layer in self.layers}
        for layer in self.dense_layers:
            of_all = _EXPERT_NUMBER.sub("*", layer)
            if of_all in quantized and self._is_excluded(layer):
                raise ValueError(
                    f"--exclude leaves {layer} dense, but not {quantized[of_all]}; a layer's "
                    f"experts need one format, so exclude {of_all!r} or none of them"
                )

    def _is_excluded(self, layer: str, *aliases: str) -> bool:
        names = layer, f"{layer}.weight", *aliases
        matching = [p for p, regex in self._exclude.items() if any(map(regex.search, names))]
        for pattern in matching:
            self._unmatched.pop(pattern, None)
        return bool(matching)

    def scale_groups(self) -> dict[str, list[str]]:
        """For each layer, all that share its global scale."""
        groups: dict[tuple[str, str, int], list[str]] = {}
        group_of = {}
        for layer, matrix in self.layers.items():
            module, _, name = layer.rpartition(".")
            key = module, _GROUP_OF.get(name, name), matrix.values(self._tensors).shape[1]
            group_of[layer] = groups.setdefault(key, [])
            group_of[layer].append(layer)
        return group_of

    def _decide(self, name: str) -> None:
        info = self._tensors.tensor_info(name)
        module, _, kind = name.rpartition(".")
        if info.dtype not in _FLOATS:
            return
        if len(info.shape) == 2 and module and kind == "weight":
            self._decide_matrix(name, module)
        elif len(info.shape) == 3 and kind in ("gate_up_proj", "down_proj"):
            self._decide_bank(name, module, kind)
        elif len(info.shape) in (2, 3) and not (_KEPT_DENSE.search(name) or "bias" in kind):
            is_bank = len(info.shape) == 3 and _OF_EXPERTS.search(name)
            if is_bank or min(info.shape[-2:]) >= _LEAST_SIDE:
                self._pass_over(name, "its name does not tell which axis is the input")

    def _decide_matrix(self, name: str, layer: str) -> None:
        is_gpt2 = self._config.get("model_type", "gpt2") in ("gpt2", "openai-gpt")
        matrix = Matrix(name, is_transposed=is_gpt2 and bool(_GPT2_PROJECTION.search(layer)))
        outputs, inputs = matrix.values(self._tensors).shape
        is_table = outputs == self._config.get("vocab_size") and not _IN_A_BLOCK.search(layer)
        if (
            self._is_excluded(layer)
            or _KEPT_DENSE.search(layer)
            or is_table
            or not outputs * inputs
        ):
            self.dense_layers.append(layer)
            return
        if inputs % self._k_multiple:
            self.dense_layers.append(layer)
            self.passed_over[name] = f"its {inputs} inputs are not a multiple of {self._k_multiple}"
            return
        for part in parts_of(self._tensors, f"{layer}."):
            if part not in ("weight", "bias"):
                raise ValueError(
                    f"{name} has {layer}.{part} beside it, which may change what the layer "
                    "computes, and has no place beside a quantized weight; merge it into the weight"
                )
        self.layers[layer] = matrix

    def _decide_bank(self, name: str, module: str, kind: str) -> None:
        # A layer's experts stay dense together, since no loader takes some of their banks.
        banks = (f"{module}.{bank}" for bank in ("gate_up_proj", *EXPERT_PROJECTIONS[0]))
        if self._is_excluded(module, *banks):
            self._pass_over(name, "its experts are excluded")
        elif reason := self._fault_of_banks(module):
            self._pass_over(name, reason)
        else:
            self.layers.update(self._experts(name, module, kind))

    def _fault_of_banks(self, module: str) -> str | None:
        """Only transformers' usual banks can be split: in others, gate and up may alternate."""
        stem = f"{module}." if module else ""
        if (parts := sorted(parts_of(self._tensors, stem))) != ["down_proj", "gate_up_proj"]:
            return f"its experts have {', '.join(parts[:8])}, not just gate_up_proj and down_proj"
        down, gate_up = (self._tensors.tensor_info(stem + part) for part in parts)
        if len(down.shape) != 3 or gate_up.dtype != down.dtype:
            return "its experts' banks differ in kind"
        count, hidden, intermediate = down.shape
        if gate_up.shape != (count, 2 * intermediate, hidden) or 0 in down.shape:
            return "its experts' banks are not [E, 2 I, H] and [E, H, I]"
        if hidden % self._k_multiple or intermediate % self._k_multiple:
            return f"its experts' sizes are not multiples of {self._k_multiple}"
        return None

    def _experts(self, name: str, module: str, kind: str) -> Iterator[tuple[str, Matrix]]:
        count, rows, _ = self._tensors.tensor_info(name).shape
        gate, up, down = EXPERT_PROJECTIONS[0]
        halves = {gate: slice(rows // 2), up: slice(rows // 2, None)}
        for expert in range(count):
            for projection, part in ({down: slice(None)} if kind == down else halves).items():
                yield f"{module}.{expert}.{projection}".lstrip("."), Matrix(name, (expert, part))

    def _pass_over(self, name: str, reason: str) -> None:
        self.passed_over[name] = reason
        module = name.rpartition(".")[0]
        # Loaders look for a bank's module among those that are not quantized.
        is_bank = _OF_EXPERTS.search(module) and len(self._tensors.tensor_info(name).shape) == 3
        if is_bank and module not in self.dense_layers:
            self.dense_layers.append(module)


def _compiled(pattern: str) -> re.Pattern[str]:
    """A shell pattern for some neighbouring parts of a name; or after "re:", as in the configs of
    compressed-tensors, a regular expression for its start."""
    if not pattern.startswith("re:"):
        parts = fnmatch.translate(pattern.strip(".")).removesuffix(r"\Z").removesuffix(r"\z")
        return re.compile(rf"(^|\.){parts}($|\.)")
    try:
        return re.compile(f"^(?:{pattern.removeprefix('re:')})")
    except re.error as error:
        raise ValueError(f"--exclude {pattern!r} is no regular expression: {error.msg}") from None


def sign_of_quantization(tensors: SafeTensorsFile) -> str | None:
    for name in tensors:
        info = tensors.tensor_info(name)
        is_matrix = name.endswith(".weight") and len(info.shape) == 2
        if is_matrix and info.dtype not in _FLOATS and info.dtype != "complex64":
            return f"{name} is {info.dtype}"
        if _OF_A_QUANTIZED_LAYER.search(name):
            return f"it has {name}"
    return None
