"""The annotations of the ops' signatures. Frameworks read them too: see `Op.parameters`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, SupportsIndex, TypeAlias, TypeVar


class Operand(Protocol):
    """A tw.Array, or an array of any library with DLPack."""

    def __dlpack__(self) -> object: ...


# The library of the first operand, which is that of the results.
if TYPE_CHECKING:
    from typing import Any

    import typing_extensions

    # The default is for a call that starts with a number or a QuantizedTensor.
    ArrayT = typing_extensions.TypeVar("ArrayT", bound=Operand, default=Any)
else:
    ArrayT = TypeVar("ArrayT", bound=Operand)

DTypeLike: TypeAlias = object  # a name, or a dtype of ours, NumPy's, JAX's or PyTorch's
ScaleLike: TypeAlias = Operand | float
AxisLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
BlockLike: TypeAlias = tuple[int, int] | str  # rows and columns, or "tensor"
