"""Sends the public functions through PyTorch's dispatcher, when a call needs it."""

import operator
from collections.abc import Callable
from typing import Any

from torch.compiler import is_dynamo_compiling

from tilewright import _table
from tilewright._core import needs_dispatcher
from tilewright._torch_private import untraced
from tilewright.torch._arguments import KINDS, TENSOR


def route(name: str, dispatch: Callable[..., Any], operands: Callable[[Any], Any] = tuple) -> None:
    """Puts a router in front of that kernel. `dispatch` gets the kernel's arguments.

    `operands` picks those that decide the route: an option may be any library's array.
    """
    direct = getattr(_table.kernels, name)

    def router(*args: Any) -> Any:
        if is_dynamo_compiling():
            return dispatch(*args) if _only_tensors(args) else outside_the_graph(*args)
        return dispatch(*args) if needs_dispatcher(operands(args)) else direct(*args)

    # torch.compile keeps its graphs, and counts recompilations, for each code object.
    router.__code__ = router.__code__.replace(co_name=name)
    outside_the_graph = untraced(router)
    setattr(_table.kernels, name, router)


def route_op(entry: _table.Op, dispatch: Callable[..., Any]) -> None:
    """The same for an op of the table. `dispatch` gets a list of arguments that have their schema's
    types, and the list of tensors that `out=` named."""
    signature = _table.OPS[entry.variant_of or entry.name]
    parameters = [
        (f"{entry.name}: {p.name}", KINDS[p.annotation].convert, p.is_optional)
        for p in signature.parameters()
    ]
    out_name = f"{entry.name}: out"

    def converted(*args: Any) -> Any:
        values = [
            None if is_optional and value is None else convert(name, value)
            for (name, convert, is_optional), value in zip(
                parameters[: len(args)], args[: len(parameters)], strict=True
            )
        ]
        outs = [TENSOR.convert(out_name, out) for out in args[len(values) :] if out is not None]
        return dispatch(values, outs)

    types = [KINDS[p.annotation].schema_type for p in signature.parameters()]
    types += ["Tensor"] * (entry.result_count if entry.has_out else 0)
    places = [place for place, kind in enumerate(types) if kind == "Tensor"]
    route(entry.name, converted, operator.itemgetter(*places if places[1:] else [slice(1)]))


def _only_tensors(args: tuple[Any, ...]) -> bool:
    """Whether a traced call has no array of another library. It cannot ask `needs_dispatcher`."""
    kinds = [type(getattr(value, "packed", value)) for value in args if value is not None]
    return all(hasattr(kind, "__torch_function__") for kind in kinds if hasattr(kind, "__dlpack__"))
