"""Makes an op of PyTorch's for each op of the table, and routes the public function to it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilewright import _table
from tilewright._formats import quantized_parts
from tilewright._quantized import QuantizedTensor
from tilewright.torch._arguments import DENSE_OR_QUANTIZED, KINDS
from tilewright.torch._op import OPS, Op, alias
from tilewright.torch._quantized_operands import flattened, quantized_declarations, scale_tensor
from tilewright.torch._routing import route, route_op

__all__ = ["OPS"]  # which importing this fills

# It takes an op's arguments and the tensors that `out=` named, and calls the dispatcher.
_Dispatch = Callable[[list[Any], list[Tensor]], Any]

# These have derivatives and sharding rules for dense operands. With a quantized one, they become
# the op of that name with "nvfp4_" in front.
_WITH_A_QUANTIZED_TWIN = ("linear", "gated_linear")


def _declaration(parameter: _table.Parameter) -> str:
    kind = KINDS[parameter.annotation].schema_type + "?" * parameter.is_optional
    return f"{kind} {parameter.name}" + ("" if parameter.is_required else f"={parameter.default!r}")


def _returns(entry: _table.Op) -> str:
    return f"({', '.join(['Tensor'] * entry.result_count)})"


def _define(entry: _table.Op, name: str, declarations: list[str]) -> Op:
    schema = f"{name}({', '.join(declarations)}) -> {_returns(entry)}"
    return Op(schema, entry.kernel, entry.axes, autocast=entry.autocast, out=entry.has_out)


def _regular(entry: _table.Op) -> _Dispatch:
    """An op whose schema is its signature, and a list of scales for what may be quantized."""
    parameters = entry.parameters()
    declarations = [_declaration(p) for p in parameters]
    places = [i for i, p in enumerate(parameters) if KINDS[p.annotation] is DENSE_OR_QUANTIZED]
    if not places:
        return _define(entry, entry.name, declarations).dispatch

    lists = quantized_declarations([parameters[place].name for place in places])
    if entry.name in _WITH_A_QUANTIZED_TWIN:
        dense = _define(entry, entry.name, declarations)
        quantized = _define(entry, f"nvfp4_{entry.name}", declarations + lists)
    else:
        dense = quantized = _define(entry, entry.name, declarations + lists)

    def dispatch(args: list[Any], outs: list[Tensor]) -> Any:
        if not any(isinstance(args[place], QuantizedTensor) for place in places):
            return dense.dispatch(args, outs)
        values, parts = flattened([args[place] for place in places])
        for place, value in zip(places, values, strict=True):
            args[place] = value
        return quantized.dispatch(args + parts, outs)

    return dispatch


def _variant(entry: _table.Op) -> _Dispatch:
    """An op that stands for a call of another, and has its rules."""
    declarations = [_declaration(p) for p in entry.parameters()]
    declarations.insert(entry.function.__code__.co_argcount, "*")
    alias(f"{entry.name}({', '.join(declarations)}) -> {_returns(entry)}", entry.function)
    return _dispatches[entry.variant_of or ""]


def _arithmetic(entry: _table.Op) -> _Dispatch:
    """Either operand may be None, and then `number` takes its place."""

    def kernel(a: Tensor | None, b: Tensor | None, number: Any, *out: Tensor) -> Tensor:
        return entry.kernel(number if a is None else a, number if b is None else b, *out)

    schema = f"{entry.name}(Tensor? a, Tensor? b, Scalar? number=None) -> Tensor"
    op = Op(schema, kernel, entry.axes, out=True)

    def dispatch(args: list[Any], outs: list[Tensor]) -> Tensor:
        a, b = args
        if isinstance(a, Tensor):
            return op.dispatch([a, b] if isinstance(b, Tensor) else [a, None, b], outs)
        if isinstance(b, Tensor):
            return op.dispatch([None, b, a], outs)
        raise TypeError(f"{entry.name}: a and b are both numbers; expected at least one array")

    return dispatch


def _bias_add_inplace(entry: _table.Op) -> _Dispatch:
    op = Op.writing("bias_add_inplace(Tensor(a!) out, Tensor bias) -> ()", entry.kernel)

    def dispatch(args: list[Any], outs: list[Tensor]) -> Tensor:
        op.overload(*args)
        return args[0]

    return dispatch


def _quantize(entry: _table.Op) -> _Dispatch:
    """The third result is the global scale; in INT4, which has none, any zero points."""

    def kernel(
        x: Tensor, given: Tensor | None, format: str, block: Any, zero_points: bool, *rest: bool
    ) -> tuple[Tensor, ...]:
        parts: tuple[Tensor, ...] = entry.kernel(x, format, block, given, zero_points, *rest)
        if len(parts) == 3:
            return parts
        return *parts, x.new_ones((), dtype=torch.float32) if given is None else given.clone()

    def fake(
        x: Tensor, given: Tensor | None, format: str, block: Any, zero_points: bool, *rest: bool
    ) -> tuple[Tensor, ...]:
        layout = quantized_parts(tuple(x.shape), str(x.dtype).removeprefix("torch."), format, block)
        packed, scales = (x.new_empty(shape, dtype=getattr(torch, name)) for shape, name in layout)
        if zero_points:
            return packed, scales, torch.empty_like(scales, dtype=torch.uint8)
        matrices = x.shape[:-2] if format == "nvfp4" else ()
        found = x.new_empty(matrices, dtype=torch.float32) if given is None else given.clone()
        return packed, scales, found

    # Codes are integers, so no backward pass would ever come to report a lost gradient.
    schema = (
        "quantize(Tensor x, Tensor? global_scale=None, str format='nvfp4', int[]? block=None, "
        "bool zero_points=False, bool least_error=False) -> (Tensor, Tensor, Tensor)"
    )
    op = Op(schema, kernel, fake=fake, refuses_gradients=True)

    def dispatch(args: list[Any], outs: list[Tensor]) -> Any:
        x, format, block, given, *flags = args
        return op.overload(
            x, given if given is None else scale_tensor(given, x), format, block, *flags
        )

    return dispatch


def _dequantize(entry: _table.Op) -> _Dispatch:
    schema = (
        "dequantize(Tensor q, Tensor[] q_scales, ScalarType dtype, str? q_format=None, "
        "int[]? q_block=None) -> Tensor"
    )
    op = Op(schema, entry.kernel, entry.axes, out=True)

    def dispatch(args: list[Any], outs: list[Tensor]) -> Any:
        (packed,), (scales, *scheme) = flattened(args[:1])
        return op.dispatch([packed, scales, args[1], *scheme], outs)

    return dispatch


# The ops whose schemas are not their signatures.
_IRREGULAR = {
    **dict.fromkeys(("add", "sub", "mul", "div"), _arithmetic),
    "bias_add_inplace": _bias_add_inplace,
    "quantize": _quantize,
    "dequantize": _dequantize,
}

_dispatches: dict[str, _Dispatch] = {}
for _name, _entry in _table.OPS.items():
    _dispatches[_name] = _IRREGULAR.get(_name, _variant if _entry.variant_of else _regular)(_entry)
    route_op(_entry, _dispatches[_name])

# A traced tensor has no memory to look at. The op that takes it makes the checks.
route("check_quantized", lambda packed, *scales: str(packed.device))


def _one_by_one(name: str, options: tuple[Any, ...], *operands: Tensor) -> list[Any]:
    """Whatever watches an op may use its results at once, so each is on the current stream."""
    return [getattr(_table.kernels, name)(operand, *options) for operand in operands]


route("side_by_side", _one_by_one)
