"""GPT-2's layers, for use on their own. They hold arrays of any library, and copy nothing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilewright import ops


@dataclass(eq=False, repr=False)
class Linear:
    """x @ weight.T + bias. `weight` is [out, in], and may be a QuantizedTensor.

    Like the other layers, it holds arrays of any library and copies nothing.
    """

    weight: Any
    bias: Any = None

    def __post_init__(self) -> None:
        shape = _shape_of("Linear: weight", self.weight)
        if len(shape) != 2:
            raise ValueError(f"Linear: weight has shape {shape}; expected [out, in]")
        if self.bias is not None:
            _check_shape("Linear: bias", self.bias, shape[:1])

    @property
    def in_features(self) -> int:
        return int(self.weight.shape[1])

    @property
    def out_features(self) -> int:
        return int(self.weight.shape[0])

    def __call__(self, x: Any, *, activation: str | None = None, residual: Any = None) -> Any:
        """`activation` and `residual` are as for `tw.linear`."""
        return ops.linear(x, self.weight, self.bias, activation=activation, residual=residual)

    def __repr__(self) -> str:
        return f"Linear(in_features={self.in_features}, out_features={self.out_features})"


@dataclass(eq=False, repr=False)
class LayerNorm:
    """Normalises the last axis, then scales by `weight` and shifts by `bias`."""

    weight: Any
    bias: Any
    eps: float = 1e-5

    def __post_init__(self) -> None:
        shape = _shape_of("LayerNorm: weight", self.weight)
        if len(shape) != 1:
            raise ValueError(f"LayerNorm: weight has shape {shape}; expected [features]")
        _check_shape("LayerNorm: bias", self.bias, shape)

    def __call__(self, x: Any) -> Any:
        return ops.layernorm(x, self.weight, self.bias, self.eps)

    def __repr__(self) -> str:
        return f"LayerNorm({self.weight.shape[0]}, eps={self.eps})"


class MLP:
    """c_proj(activation(c_fc(x))), in two kernels. The weights are [out, in]."""

    def __init__(
        self,
        fc_weight: Any,
        fc_bias: Any,
        proj_weight: Any,
        proj_bias: Any,
        activation: str = "gelu_tanh",
    ) -> None:
        self.c_fc = Linear(fc_weight, fc_bias)
        self.c_proj = Linear(proj_weight, proj_bias)
        self.activation = activation
        expected = (self.c_proj.out_features, self.c_fc.out_features)
        _check_shape("MLP: proj_weight", proj_weight, expected)

    def __call__(self, x: Any, *, residual: Any = None) -> Any:
        """`residual` is added to the result."""
        return self.c_proj(self.c_fc(x, activation=self.activation), residual=residual)

    def __repr__(self) -> str:
        return f"MLP({self.c_fc}, {self.activation!r}, {self.c_proj})"


def _shape_of(name: str, array: Any) -> tuple[int, ...]:
    if not hasattr(array, "shape"):
        raise TypeError(f"{name} is a {type(array).__name__}; expected an array")
    return tuple(array.shape)


def _check_shape(name: str, array: Any, expected: tuple[int, ...]) -> None:
    if (shape := _shape_of(name, array)) != expected:
        raise ValueError(f"{name} has shape {shape}; expected {expected}")
