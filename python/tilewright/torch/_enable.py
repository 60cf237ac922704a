"""Puts our kernels in the place of PyTorch's own, at the bottom of its dispatcher.

Autograd, `torch.func`, autocast and the compiler all lie above that, so they stay PyTorch's.
"""

import collections
import contextlib
import functools
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from tilewright import _core, _torch_private
from tilewright.torch._aten import STAND_INS, StandIn

_libraries: dict[str, Any] = {}  # by dispatch key. Destroying one puts PyTorch's kernels back
_lock = threading.Lock()
# The kernels of the last few libraries. A thread that is about to run one may wait for the GIL
# while its library is destroyed, and PyTorch would free the kernel under it.
_kept_alive: collections.deque[list[Any]] = collections.deque(maxlen=64)


def enable(*, cpu: bool = False) -> None:
    """Runs `torch.linalg` on our kernels for GPU tensors, and with `cpu` for CPU tensors too.

    It holds in every thread, until `disable`. PyTorch keeps each call that we cannot do, or do more
    slowly on a GPU.
    """
    _take_over({"CUDA"} if not cpu else {"CUDA", "CPU"})


def disable() -> None:
    """Gives `torch.linalg` its own kernels back."""
    _take_over(set())


@contextlib.contextmanager
def enabled(*, cpu: bool = False) -> Iterator[None]:
    """`enable` for the length of a block. Afterwards things are as they were before it."""
    before = set(_libraries)
    enable(cpu=cpu)
    try:
        yield
    finally:
        _take_over(before)


def _take_over(keys: set[str]) -> None:
    if not torch.backends.cuda.is_built():
        keys = keys - {"CUDA"}
    with _lock:
        for key in _libraries.keys() - keys:
            _torch_private.destroy_library(_libraries.pop(key))
        for key in keys - _libraries.keys():
            _libraries[key] = _library_for(key)


def _library_for(key: str) -> Any:
    library = torch.library.Library("aten", "IMPL")
    kernels = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for stand_in in STAND_INS:
            for name, function in _overloads(stand_in):
                library.impl(name, _kernel(name, key, function), key)
                kernels.append(torch.library.get_kernel(f"aten::{name}", key))
    _kept_alive.append(kernels)
    return library


def _overloads(stand_in: StandIn) -> Iterator[tuple[str, Callable[..., Any]]]:
    packet = getattr(torch.ops.aten, stand_in.op, None)  # this version may lack it
    for overload in packet.overloads() if packet else ():
        schema = _torch_private.schema_of(getattr(packet, overload))
        outs = [argument.name for argument in schema.arguments if argument.is_out]
        if overload in stand_in.composite:
            continue
        if outs:
            yield f"{stand_in.op}.{overload}", _with_outs(stand_in, outs)
        else:
            yield stand_in.op, stand_in.function


def _kernel(name: str, key: str, ours: Callable[..., Any]) -> Any:
    boxed = torch.library.get_kernel(f"aten::{name}", key).call_boxed
    # A backend's kernel ignores its keys, and the call's own would take half a microsecond to get.
    theirs = functools.partial(boxed, _torch_private.key_set(key))
    _torch_private.never_trace(ours)
    return _core.DecliningKernel(ours, theirs, _reason_in, functools.partial(_log, name))


def _reason_in(error: BaseException) -> str:
    """If our op refuses a call, PyTorch has its own error for it, or can do it after all."""
    is_refusal = isinstance(error, (TypeError, ValueError, MemoryError))
    if not is_refusal or "TILEWRIGHT_" in str(error):  # PyTorch would not report a bad setting
        raise error
    return str(error)


def _with_outs(stand_in: StandIn, names: list[str]) -> Callable[..., Any]:
    def write(*args: Any, **options: Any) -> Any:
        outs = tuple(map(options.pop, names))
        if stand_in.takes_outs and all(map(Tensor.numel, outs)):
            return stand_in.function(*args, outs=outs, **options)
        found = stand_in.function(*args, **options)
        if type(found) is str:
            return found
        results = found if len(outs) > 1 else [found]
        if not all(map(_fits, outs, results)):
            return "its out= must be resized or cast"
        for out, result in zip(outs, results, strict=True):
            if out.shape == result.shape:
                out.copy_(result)
            else:
                out.set_(result)
        return outs if len(outs) > 1 else outs[0]

    return write


def _fits(out: Tensor, result: Tensor) -> bool:
    """One with no memory can be given the result's."""
    if out.dtype is not result.dtype or out.device != result.device:
        return False
    return bool(out.shape == result.shape or out.untyped_storage().nbytes() == 0)


def _log(name: str, a: Tensor, found: Any) -> None:
    if os.environ.get("TILEWRIGHT_LOG", "").lower() in ("1", "true", "yes", "on"):
        outcome = f"declined: {found}" if isinstance(found, str) else "taken"
        dtype = str(a.dtype).removeprefix("torch.")
        sys.stderr.write(f"tilewright: aten::{name} ({dtype} {[*a.shape]}, {a.device}) {outcome}\n")


_torch_private.never_trace(_reason_in)
_torch_private.never_trace(_log)
