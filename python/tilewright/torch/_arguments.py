"""Each annotation of the op table: its type in a schema, and how a value becomes that type.

The dispatcher would refuse more than the C++ entries do, and with errors of its own. These accept
and refuse what the entries do, by means that torch.compile can follow.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright import _core
from tilewright._quantized import QuantizedTensor

_DTYPES = ("float32", "float16", "bfloat16", "float64")


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__")


def _is_real(value: Any) -> bool:
    if isinstance(value, (int, float)):
        return True
    return hasattr(type(value), "__float__") and not (
        _is_array(value) or isinstance(value, (complex, str))
    )


def _tensor(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}; expected a dense tensor")
    return value


def _quantized(name: str, value: Any) -> QuantizedTensor:
    if not isinstance(value, QuantizedTensor):
        raise TypeError(f"{name} is a {type(value).__name__}; expected a QuantizedTensor")
    return value


def _dense_or_quantized(name: str, value: Any) -> Any:
    return value if isinstance(value, QuantizedTensor) else _tensor(name, value)


def _tensor_or_number(name: str, value: Any) -> Any:
    return float(value) if _is_real(value) else _tensor(name, value)


def _flag(name: str, value: Any) -> bool:
    if not (_is_real(value) or _is_array(value) or isinstance(value, complex)):
        raise TypeError(f"{name} is {value!r}; expected True or False")
    return bool(value)


def _integer(name: str, value: Any) -> Any:
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise TypeError(f"{name} is {value!r}; expected an integer")
    # A traced size passes for an int, and must stay symbolic.
    return value if isinstance(value, (int, torch.SymInt)) else operator.index(value)


def _integers(name: str, value: Any) -> list[int]:
    is_numpy_vector = type(value).__name__ == "ndarray" and value.ndim > 0
    items = value if is_numpy_vector or isinstance(value, (tuple, list, range)) else [value]
    return [_integer(name, item) for item in items]


def _number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not _is_real(value):
        raise TypeError(f"{name} is {value!r}; expected a real number")
    return float(value)


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} is {value!r}; expected a str")
    return value


def _floating_dtype(name: str, dtype: Any) -> torch.dtype:
    for known in _DTYPES:
        theirs = getattr(torch, known)
        if dtype is theirs or dtype is getattr(_core, known):
            return theirs
    for known in _DTYPES:
        if (known if isinstance(dtype, str) else getattr(_core, known)) == dtype:
            return getattr(torch, known)
    raise TypeError(f"{name} is {dtype}; expected float32, float16, bfloat16 or float64")


class Kind(NamedTuple):
    schema_type: str
    convert: Callable[[str, Any], Any]  # errors call the argument by that name


TENSOR = Kind("Tensor", _tensor)
DENSE_OR_QUANTIZED = Kind("Tensor", _dense_or_quantized)

KINDS = {
    "ArrayT": TENSOR,
    "Operand": TENSOR,
    "ArrayT | Sequence[ArrayT]": TENSOR,  # a list has become batches by now
    "Operand | Sequence[Operand]": TENSOR,
    "ArrayT | QuantizedTensor": DENSE_OR_QUANTIZED,
    "Operand | QuantizedTensor": DENSE_OR_QUANTIZED,
    "QuantizedTensor": Kind("Tensor", _quantized),
    "ArrayT | float": Kind("Tensor", _tensor_or_number),
    "Operand | float": Kind("Tensor", _tensor_or_number),
    "ScaleLike": Kind("Tensor", lambda name, scale: scale),  # `scale_tensor` checks it
    "bool": Kind("bool", _flag),
    "int": Kind("int", _integer),
    "SupportsIndex": Kind("SymInt", _integer),  # a size, which a compiled graph need not fix
    "AxisLike": Kind("int[]", _integers),
    "BlockLike": Kind("int[]", _integers),  # "tensor" has become a pair by now
    "float": Kind("float", _number),
    "str": Kind("str", _text),
    "DTypeLike": Kind("ScalarType", _floating_dtype),
}
