"""`experts_implementation="tilewright"` for transformers."""

from types import ModuleType
from typing import Any

from torch import Tensor

from tilewright import ops
from tilewright._imports import after_import
from tilewright.torch._grouped import Routing

NAME = "tilewright"

# By the class that computes each. A subclass may compute something else.
_ACTIVATIONS = {
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.SiLU": "silu",
    "transformers.activations.SiLUActivation": "silu",
    "transformers.activations.GELUActivation": "gelu",
    "transformers.activations.GELUTanh": "gelu_tanh",
    "transformers.activations.NewGELUActivation": "gelu_tanh",
}


def fused_activation(experts: Any) -> str | None:
    """That of `tw.moe`, if it computes what these experts do."""
    gate = getattr(experts._apply_gate, "__func__", None)
    if getattr(gate, "__name__", None) != "_default_apply_gate":
        return None
    if experts.has_bias or not experts.has_gate or getattr(experts, "has_post_expert_norm", False):
        return None
    kind = type(experts.act_fn)
    return _ACTIVATIONS.get(f"{kind.__module__}.{kind.__name__}")


def run_experts(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """One `tw.moe`, or else our grouped products around the module's own gate."""
    first = "gate_up_proj" if experts.has_gate else "up_proj"
    inward, outward = getattr(experts, first), experts.down_proj
    if experts.is_transposed:
        inward, outward = inward.mT, outward.mT
    shares = top_k_weights.float()
    if activation := fused_activation(experts):
        gate, up = inward.chunk(2, dim=1)
        result = ops.moe(
            hidden_states, gate, up, outward, top_k_index, shares, activation=activation
        )
        return result.to(hidden_states.dtype)

    biases = [
        getattr(experts, f"{n}_bias") if experts.has_bias else None for n in (first, "down_proj")
    ]
    routing = Routing(top_k_index, len(outward))
    rows = routing.linear(routing.spread(hidden_states), inward, biases[0])
    rows = experts._apply_gate(rows) if experts.has_gate else experts.act_fn(rows)
    rows = routing.linear(rows, outward, biases[1])
    if getattr(experts, "has_post_expert_norm", False):
        rows = experts._apply_post_expert_norm(rows, routing.experts)
    return routing.combine(rows, shares).to(hidden_states.dtype)


def _register(module: ModuleType) -> None:
    if hasattr(module, "ExpertsInterface"):  # an old transformers must still import
        module.ExpertsInterface.register(NAME, run_experts)


after_import("transformers.integrations.moe", _register)
