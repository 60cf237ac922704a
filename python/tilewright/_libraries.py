"""Moving and joining arrays within the library that each comes from."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from tilewright import _core

_ARRAY_TYPES = {"numpy": "ndarray", "cupy": "ndarray", "jax": "Array"}


def library_of(array: object) -> str | None:
    """The name of its module, or None for a tw.Array and all else. It imports nothing."""
    # What torch.compile may trace stays away from sys.modules, which changes while it compiles.
    if array is None or isinstance(array, (int, float)):  # PyTorch 2.9 cannot trace a union
        return None
    if hasattr(type(array), "__torch_function__") and hasattr(type(array), "untyped_storage"):
        return "torch"
    for name, type_name in _ARRAY_TYPES.items():
        if isinstance(array, getattr(sys.modules.get(name), type_name, ())):
            return name
    return None


def usable(array: Any) -> Any:
    """Plain DLPack offers no shape and no slicing, so such an array is shared as one of ours."""
    is_plain = library_of(array) is None and hasattr(array, "__dlpack__")
    return _core.asarray(array) if is_plain else array


def dtype_name(array: Any) -> str:
    """Such as "bfloat16"; for what is no array, the name of its class."""
    if library_of(array) in ("numpy", "cupy", "jax"):
        return str(array.dtype.type.__name__)
    dtype = getattr(array, "dtype", type(array).__name__)
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def as_bytes(array: Any, dtype: str, name: str) -> Any:
    """An array of uint8 or of that other one-byte dtype, as uint8. Errors call it `name`."""
    library = library_of(array)
    if library is None:
        return usable(array)
    given = dtype_name(array)
    if given == "uint8":
        return array
    if given != dtype:
        others = "" if dtype == "uint8" else f" or {dtype}"
        raise TypeError(f"{name} has dtype {given}; expected uint8{others}")
    if library != "torch":
        return array.view("uint8")
    import torch

    return array.view(torch.uint8)


def copied_to(array: Any, device: str, library: str | None) -> Any:
    """Copies an array of `library` or of NumPy. A library without that device gives way to ours."""
    kind, _, number = device.partition(":")
    module = sys.modules.get(library or "")
    if module is None:
        return _core.from_numpy(array, device)
    if library == "torch" and (kind == "cpu" or module.cuda.is_available()):
        if library_of(array) == "numpy" and dtype_name(array) == "bfloat16":  # not known to it
            array = module.as_tensor(array.view("int16")).view(module.bfloat16)
        return module.as_tensor(array).to(device, copy=True)
    if library == "numpy" and kind == "cpu":
        return module.array(array)
    if library == "cupy" and kind == "cuda":
        with module.cuda.Device(int(number)):
            return array.copy() if isinstance(array, module.ndarray) else module.asarray(array)
    if library == "jax" and (kind == "cpu" or module.default_backend() == "gpu"):
        return module.device_put(array, module.local_devices(backend=kind)[int(number or 0)])
    return _core.from_numpy(array, device)


def stacked(arrays: Sequence[Any]) -> Any:
    """Arrays of several libraries give a tw.Array."""
    library, *others = {library_of(array) for array in arrays}
    if library is None or others:
        return _core.stack(arrays)
    if library == "torch":  # see library_of
        import torch

        return torch.stack(tuple(arrays))
    module = sys.modules[library]
    return (module.numpy if library == "jax" else module).stack(arrays)


def repeated(matrices: Any, count: int) -> Any:
    """A copy that has each row `count` times."""
    if library_of(matrices) == "torch":
        return matrices.repeat_interleave(count, -2)
    if library_of(matrices) is not None:
        return matrices.repeat(count, -2)
    *leading, rows, cols = matrices.shape
    side_by_side = _core.stack([matrices.reshape(-1)] * count).T.reshape(-1, cols, count)
    return side_by_side.mT.reshape(*leading, rows * count, cols)


def host_float32(values: Any) -> Any:
    """A number or an array, in a new NumPy array."""
    if library_of(values) == "torch":
        values = values.detach()
    return _core.from_numpy(values, "cpu").astype("float32").to_numpy()
