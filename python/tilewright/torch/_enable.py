"""Puts our kernels in the place of PyTorch's own, at the bottom of its dispatcher.

Autograd, `torch.func`, autocast and the compiler all lie above that, so they stay PyTorch's.
"""

from __future__ import annotations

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
from tilewright.torch._aten import STAND_INS, StandIn, ThisOnce

_takeovers: dict[str, _Takeover] = {}  # by dispatch key
_slots: dict[tuple[str, str], int] = {}  # of the gates, by op and key
_lock = threading.Lock()
# The last few. A thread that is about to run a kernel may wait for the GIL while its takeover is
# undone, and PyTorch would free the kernel under it.
_kept_alive: collections.deque[_Takeover] = collections.deque(maxlen=64)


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
    before = set(_takeovers)
    enable(cpu=cpu)
    try:
        yield
    finally:
        _take_over(before)


def _take_over(keys: set[str]) -> None:
    if not torch.backends.cuda.is_built():
        keys = keys - {"CUDA"}
    with _lock:
        for key in _takeovers.keys() - keys:
            _kept_alive.append(_takeovers.pop(key))
            _kept_alive[-1].undo()
        for key in keys - _takeovers.keys():
            _takeovers[key] = _Takeover(key)


class _Takeover:
    """Over each of PyTorch's kernels for one dispatch key, our stand-in, and over that its gate."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._library = torch.library.Library("aten", "IMPL")
        self._kernels: list[Any] = []
        self._gates: list[_core.Gate] = []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for stand_in in STAND_INS:
                for schema, function in _overloads(stand_in):
                    self._replace(schema, function)

    def _replace(self, schema: Any, function: Callable[..., Any]) -> None:
        key, name = self._key, ".".join(filter(None, (schema.name, schema.overload_name)))
        theirs = torch.library.get_kernel(name, key)
        self._library.impl(name, _kernel(name, key, function, theirs), key)
        ours = torch.library.get_kernel(name, key)
        self._kernels.append(ours)
        if _torch_private.has_known_layouts():
            gate = _core.register_gate(
                _slots.setdefault((name, key), len(_slots)),
                schema.name,
                schema.overload_name,
                _torch_private.key_number(key),
                "".join(map(_kind, schema.arguments)),
                ours,
                theirs,
            )
            self._gates += [gate] if gate else []

    def undo(self) -> None:
        for gate in self._gates:
            gate.remove()
        _torch_private.destroy_library(self._library)


def _kind(argument: Any) -> str:
    return "o" if argument.is_out else "t" if str(argument.type) == "Tensor" else "-"


def _overloads(stand_in: StandIn) -> Iterator[tuple[Any, Callable[..., Any]]]:
    packet = getattr(torch.ops.aten, stand_in.op, None)  # this version may lack it
    for overload in packet.overloads() if packet else ():
        schema = _torch_private.schema_of(getattr(packet, overload))
        outs = [argument.name for argument in schema.arguments if argument.is_out]
        if overload not in stand_in.composite:
            yield schema, _with_outs(stand_in, outs) if outs else stand_in.function


def _kernel(name: str, key: str, ours: Callable[..., Any], theirs: Any) -> Any:
    # A backend's kernel ignores its keys, and the call's own would take half a microsecond to get.
    call = functools.partial(theirs.call_boxed, _torch_private.key_set(key))
    _torch_private.never_trace(ours)
    return _core.DecliningKernel(ours, call, _reason_in, functools.partial(_log, name))


def _reason_in(error: BaseException) -> str:
    """If our op refuses a call, PyTorch has its own error for it, or can do it after all."""
    is_refusal = isinstance(error, (TypeError, ValueError, MemoryError))
    if not is_refusal or "TILEWRIGHT_" in str(error):  # PyTorch would not report a bad setting
        raise error
    return ThisOnce(error)


def _with_outs(stand_in: StandIn, names: list[str]) -> Callable[..., Any]:
    def write(*args: Any, **options: Any) -> Any:
        outs = tuple(map(options.pop, names))
        if stand_in.takes_outs and all(map(Tensor.numel, outs)):
            return stand_in.function(*args, outs=outs, **options)
        found = stand_in.function(*args, **options)
        if isinstance(found, str):
            return found
        results = found if len(outs) > 1 else [found]
        if not all(map(_fits, outs, results)):
            return ThisOnce("its out= must be resized or cast")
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
        sys.stderr.write(f"tilewright: {name} ({dtype} {[*a.shape]}, {a.device}) {outcome}\n")


_torch_private.never_trace(_reason_in)
_torch_private.never_trace(_log)
