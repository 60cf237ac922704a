"""How a family asks for its weights. The same requests list them, check them, and load them."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tilewright.llm._config import Axis
from tilewright.llm._decoder import Linear


class Projection(NamedTuple):
    """A linear layer: `name`.weight, or the parts of a quantized one, and perhaps `name`.bias."""

    name: str
    outputs: Axis
    inputs: Axis
    bias: bool = False
    transposed: bool = False  #: whether a dense weight is stored as [in, out]
    stays_dense: bool = False  #: under `quantize=`

    @property
    def stored_axes(self) -> tuple[Axis, Axis]:
        return (self.inputs, self.outputs) if self.transposed else (self.outputs, self.inputs)


class Bank(NamedTuple):
    """A layer's experts. Each may have its own three projections, or all may share two tensors."""

    name: str
    experts: Axis
    width: Axis
    inner: Axis
    #: gpt-oss's form of the two tensors: [experts, in, out], gate and up in turns, and biases.
    interleaved: bool = False

    def of_expert(self, index: int) -> tuple[Projection, Projection, Projection]:
        at = f"{self.name}.{index}."
        return (
            Projection(at + "gate_proj", self.inner, self.width, self.interleaved),
            Projection(at + "up_proj", self.inner, self.width, self.interleaved),
            Projection(at + "down_proj", self.width, self.inner, self.interleaved),
        )

    @property
    def fused(self) -> tuple[Projection, Projection]:
        """Here `name` is the weight itself, and `name`_bias the bias. Experts are a first axis."""
        both, form = Axis("2", 2).times(self.inner), (self.interleaved, self.interleaved)
        return (
            Projection(f"{self.name}.gate_up_proj", both, self.width, *form),
            Projection(f"{self.name}.down_proj", self.width, self.inner, *form),
        )


class Weights(Protocol):
    def tensor(self, name: str, *axes: Axis) -> Any:
        """In the model's dtype."""

    def constant(self, values: NDArray[Any]) -> Any:
        """In float32."""

    def linears(self, *projections: Projection, fuse: bool = False) -> list[Linear]:
        """Of layers that read one input. With `fuse` they become one, if their formats allow."""

    def experts(self, bank: Bank) -> list[Linear]:
        """Gate, up and down."""

    def embedding_and_head(self, table: str, head: Projection, tied: bool) -> tuple[Any, Linear]:
        """If they are `tied`, either may stand for both."""


class Listing:
    """The dense tensors that a config calls for. It needs no checkpoint, and gives no arrays."""

    def __init__(self) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.quantizable: set[str] = set()

    def tensor(self, name: str, *axes: Axis) -> None:
        self.shapes[name] = tuple(axis.size for axis in axes)

    def constant(self, values: NDArray[Any]) -> None:
        pass

    def linears(self, *projections: Projection, fuse: bool = False) -> list[Linear]:
        for each in projections:
            self._add(each, f"{each.name}.weight", f"{each.name}.bias")
        return [Linear(None) for _ in projections]

    def experts(self, bank: Bank) -> list[Linear]:
        for each in bank.fused:
            self._add(each, each.name, f"{each.name}_bias", bank.experts)
        return [Linear(None) for _ in range(3)]

    def embedding_and_head(self, table: str, head: Projection, tied: bool) -> tuple[None, Linear]:
        self.tensor(table, head.outputs, head.inputs)
        return None, Linear(None) if tied else self.linears(head)[0]

    def _add(self, projection: Projection, weight: str, bias: str, *leading: Axis) -> None:
        self.tensor(weight, *leading, *projection.stored_axes)
        if projection.bias:
            self.tensor(bias, *leading, projection.outputs)
        if not projection.stays_dense:
            self.quantizable.add(weight)
