"""Swaps a model's MLPs for ours."""

import inspect
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tilewright import ops
from tilewright._formats import format_of
from tilewright._quantized import QuantizedTensor
from tilewright.torch._modules import Block, GatedMLP, Linear, QuantizedLinear, has_hooks, is_bare
from tilewright.torch._moe import Experts, QuantizedExperts
from tilewright.torch._probe import DTYPES, ExpertsProbe, MlpProbe, Unsuitable

_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
_BANKS = ("gate_up_proj", "down_proj")


def replace_mlps(model: nn.Module, *, quantize: bool | str = False) -> list[str]:
    """Replaces the gated MLPs and banks of experts inside `model`, and returns their names.

    A module with `gate_proj`, `up_proj` and `down_proj` becomes a `GatedMLP`, and one with the
    banks `gate_up_proj` and `down_proj` becomes `Experts`. Routers and shared experts' gates stay
    the model's own. A new module takes the old one's parameters, argument names and public
    attributes, but not its class or other methods. After an error the model is as it was.

    With `quantize`, the weights are held fixed in that format and its default blocks; True is
    "nvfp4". The format must take both sizes as its K, and on a GPU the model must be 16-bit.

    The activation is found by running a copy of the module on small stand-in weights, never from
    the config. The copy runs in four dtypes, in training and eval mode, with and without gradients,
    under autocast, on the model's device, on one token and on thousands, and on values that
    overflow float16. A module is left alone if it:

    - gives another result or gradient in any of those runs;
    - calls anything beyond a gated MLP's arithmetic, such as a clamp, a comparison or dropout;
    - sets an attribute as it runs, or takes further arguments;
    - has biases, buffers or hooks, or weights of a tensor subclass or of several dtypes.

    If nothing is replaced, a warning gives each reason.
    """
    format = quantize if isinstance(quantize, str) else "nvfp4" if quantize else None
    if format is not None:
        format_of("replace_mlps", format)
    # All are made before any is swapped, so that an error leaves the model as it was.
    replacements: dict[nn.Module, Block] = {}
    left_alone: dict[str, list[str]] = {}
    for name, module in model.named_modules():
        if hasattr(module, "gate_proj") or hasattr(module, "gate_up_proj"):
            try:
                replacements[module] = _replacement(module, format)
            except Unsuitable as reason:
                left_alone.setdefault(str(reason), []).append(name or "the model")
            except (TypeError, ValueError) as error:
                raise type(error)(f"replace_mlps: {name}: {error}") from None
    if model in replacements:
        raise ValueError("replace_mlps: model is itself an MLP; expected a module that holds it")
    if not replacements:
        warnings.warn(f"replace_mlps replaced nothing: {_explanation(left_alone)}", stacklevel=2)
    modules = model.named_modules(remove_duplicate=False)
    found = {name: replacements[module] for name, module in modules if module in replacements}
    for name, replacement in found.items():
        parent, _, child = name.rpartition(".")
        setattr(model.get_submodule(parent), child, replacement)
        if isinstance(replacement, QuantizedExperts) and name.endswith(".mlp.experts"):
            layer = model.get_submodule(name.removesuffix(".mlp.experts"))
            layer.register_load_state_dict_pre_hook(_rename_mixtral_block)
    if found and quantize and hasattr(model, "save_pretrained"):
        # transformers would save under the first checkpoint's names, which only from_pretrained
        # undoes. That cannot load these buffers, and load_state_dict needs the model's own names.
        model._weight_conversions = []
    return list(found)


def _rename_mixtral_block(
    layer: nn.Module, state: dict[str, Tensor], prefix: str, *unused: object
) -> None:
    """Its files say block_sparse_moe, where its layers have an mlp."""
    stored = f"{prefix}block_sparse_moe."
    for key in [key for key in state if key.startswith(stored)]:
        if (renamed := f"{prefix}mlp.{key.removeprefix(stored)}") not in state:
            state[renamed] = state.pop(key)


def _save_e4m3_as_held(
    block: Block, state: dict[str, Tensor], prefix: str, *unused: object
) -> None:
    """accelerate loads no other form. The byte axis also makes the original model fail on FP8
    codes, which have its weights' names and would have their shapes, as it does on 4-bit ones."""
    for key in [key for key in state if key.startswith(prefix)]:
        if getattr(state[key], "dtype", None) == torch.float8_e4m3fn:
            state[key] = state[key].view(torch.uint8).unsqueeze(-1)


def _explanation(left_alone: dict[str, list[str]]) -> str:
    reasons = [
        f"{names[0]}{f' (like {len(names) - 1} more)' * (len(names) > 1)} {reason}"
        for reason, names in left_alone.items()
    ]
    return "; ".join(reasons) or "no module has a gate_proj or a gate_up_proj"


def _replacement(module: nn.Module, quantize: str | None) -> Block:
    is_quantized = isinstance(getattr(module, "gate_proj", None), QuantizedLinear)
    is_ours = isinstance(module, GatedMLP | Experts)
    if isinstance(module, QuantizedExperts) or (is_ours and (is_quantized or not quantize)):
        raise Unsuitable("is Tilewright's already")
    if any(has_hooks(part) for part in module.modules()):
        raise Unsuitable("has hooks")
    if getattr(module, "exchange", None) is not None:
        raise Unsuitable("is split over ranks")
    is_mlp = hasattr(module, "gate_proj")
    _check_state(module, [f"{name}.weight" for name in _PROJECTIONS] if is_mlp else _BANKS)
    arguments = _argument_names(module, 1 if is_mlp else 3)
    block = _gated_mlp(module, quantize) if is_mlp else _experts(module, quantize)

    # The rest of the model may name the arguments, or read a size or the config from the module.
    block.argument_names = arguments
    for name, value in (vars(module) | dict(module.named_children())).items():
        if not name.startswith("_") and not hasattr(block, name):
            object.__setattr__(block, name, value)  # not as a submodule
    block.train(module.training)
    if quantize:
        block.register_state_dict_post_hook(_save_e4m3_as_held)
    return block


def _check_state(module: nn.Module, expected: Sequence[str]) -> None:
    weights = dict(module.named_parameters(remove_duplicate=False))
    names = {*weights, *dict(module.named_buffers())}
    if names != set(expected) or not names <= weights.keys():
        raise Unsuitable(
            f"holds {', '.join(sorted(names)) or 'nothing'}, "
            f"not just the parameters {', '.join(expected)}"
        )
    for name, weight in weights.items():
        if type(weight) not in (nn.Parameter, Tensor):
            raise Unsuitable(f"has a {name} of the tensor subclass {type(weight).__name__}")
        if weight.layout != torch.strided or weight.dtype not in DTYPES:
            raise Unsuitable(f"has a {name} of {weight.dtype} in layout {weight.layout}")
        if weight.device.type not in ("cpu", "cuda", "meta"):
            raise Unsuitable(f"is on {weight.device}")
    if len({(weight.dtype, weight.device) for weight in weights.values()}) > 1:
        raise Unsuitable("has weights of several dtypes, or on several devices")
    if others := module.state_dict().keys() - names:
        raise Unsuitable(f"also saves {min(others)}")


def _argument_names(module: nn.Module, count: int) -> tuple[str, ...]:
    if isinstance(module, Block) and module.argument_names:
        return module.argument_names
    parameters = inspect.signature(module.forward).parameters
    is_open = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters.values())
    if is_open or len(parameters) != count:
        raise Unsuitable(f"takes the arguments ({', '.join(parameters)}), where ours takes {count}")
    return tuple(parameters)


def _gated_mlp(module: nn.Module, quantize: str | None) -> Block:
    layers = [getattr(module, name) for name in _PROJECTIONS]
    for name, layer in zip(_PROJECTIONS, layers, strict=True):
        if not is_bare(layer, nn.Linear, Linear):
            raise Unsuitable(f"has a {name} that is a {type(layer).__name__}, not a plain Linear")
    gate, up, down = (layer.weight for layer in layers)
    if gate.shape != up.shape or down.shape[1:] != gate.shape[:1]:
        raise Unsuitable("has projections whose shapes do not fit together")
    is_ours = type(module) is GatedMLP
    activation = module.activation if is_ours else MlpProbe(module, layers).find_activation()
    mlp = GatedMLP(layers[0].in_features, layers[0].out_features, activation, device="meta")
    for name, layer in zip(_PROJECTIONS, layers, strict=True):
        setattr(
            mlp, name, QuantizedLinear(_quantized(layer.weight, quantize)) if quantize else layer
        )
    return mlp


def _experts(module: nn.Module, quantize: str | None) -> Block:
    gate_up, down = module.gate_up_proj, module.down_proj
    if down.ndim != 3 or gate_up.shape != (len(down), 2 * down.shape[2], down.shape[1]):
        raise Unsuitable(
            f"has banks of shapes {tuple(gate_up.shape)} and {tuple(down.shape)}, "
            "not [E, 2 I, H] and [E, H, I]"
        )
    is_ours = type(module) is Experts
    activation = module.activation if is_ours else ExpertsProbe(module).find_activation()
    count, hidden, intermediate = down.shape
    experts = Experts(hidden, intermediate, count, activation, device="meta")
    experts.gate_up_proj, experts.down_proj = gate_up, down
    if not quantize:
        return experts
    w_gate, w_up, w_down = (_quantized(bank, quantize) for bank in experts.weights())
    return QuantizedExperts(w_gate, w_up, w_down, activation)


def _quantized(weight: Tensor, format: str) -> QuantizedTensor:
    return ops.quantize(weight.detach(), format)
