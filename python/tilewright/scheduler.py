"""Several models on one GPU: contexts, each with its own stream, memory budget and SMs."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, NamedTuple, ParamSpec, TypeVar

from tilewright import _core

__all__ = [
    "GB",
    "KB",
    "MB",
    "ContextStats",
    "ExecutionContext",
    "create_context",
    "destroy_context",
    "get_context",
    "list_contexts",
    "stats",
]

KB = 1 << 10
MB = 1 << 20
GB = 1 << 30

_P = ParamSpec("_P")
_T = TypeVar("_T")

_contexts: dict[str, ExecutionContext] = {}
_contexts_lock = threading.RLock()


class ContextStats(NamedTuple):
    """`(used_vram, peak_vram, max_vram, sm_count)`. Sizes are in bytes."""

    used_vram: int
    peak_vram: int
    max_vram: int  #: 0 is no limit
    sm_count: int  #: 0 on the CPU


class ExecutionContext:
    """A tenant of a device, made by `create_context`. It has a `name`, `priority` and `device`.

    Inside `with context:`, this thread's tw.Array memory, scratch and graphs count against its
    budget, their ops use its stream and SMs, and its device is the default. That belongs to a
    thread, so do not hold it across an `await`: use `run`.
    """

    def __init__(self, name: str, priority: str, native: _core._Context) -> None:
        self.name = name
        self.priority = priority
        self.device = native.device
        self._native = native
        self._destroyed = False
        self._worker: threading.Thread | None = None
        self._executor = ThreadPoolExecutor(1, f"tilewright-{name}", self._note_worker)

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        """Calls `fn` in the context, on its own thread, after what was submitted before.

        The future completes when the GPU work of `fn` has. It runs under the caller's `use_tier`
        and context variables. An `async def` is a TypeError. A task that waits for a later task of
        its own context waits for ever.
        """
        self._check_alive("submit")
        if not callable(fn):
            raise TypeError(f"submit: fn is a {type(fn).__name__}; expected a function")
        if inspect.iscoroutinefunction(fn):
            raise TypeError("submit: fn is an async function, which no thread can call; use `def`")
        tier = _core.entered_tier()
        variables = contextvars.copy_context()

        def task() -> _T:
            try:
                with tier or contextlib.nullcontext():
                    result: _T = self._native.run_task(lambda: variables.run(fn, *args, **kwargs))
                    return result
            except MemoryError as error:
                # The future keeps the traceback, whose frames would keep the budget full.
                traceback.clear_frames(error.__traceback__)
                raise

        return self._executor.submit(task)

    async def run(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """`submit`, for asyncio."""
        import asyncio  # slow to import, and loaded already if this is awaited

        return await asyncio.wrap_future(self.submit(fn, *args, **kwargs))

    def synchronize(self) -> None:
        """Waits for its tasks so far and for its stream, and not for its neighbours."""
        if not self._destroyed and not self._is_own_thread():
            self._executor.submit(lambda: None).result()
        self._native.synchronize()

    def stats(self) -> ContextStats:
        """Its memory and its SMs."""
        return ContextStats(*self._native.stats())

    def __enter__(self) -> ExecutionContext:
        self._check_alive("with")
        self._native.enter()
        return self

    def __exit__(self, *exception: object) -> None:
        self._native.leave()

    def __repr__(self) -> str:
        return (
            f"ExecutionContext({self.name!r}, priority={self.priority!r}, device={self.device!r})"
        )

    def _note_worker(self) -> None:
        self._worker = threading.current_thread()

    def _is_own_thread(self) -> bool:
        return threading.current_thread() is self._worker

    def _check_alive(self, op: str) -> None:
        # The tasks that a destruction waits for may still enter it.
        if self._destroyed and not (op == "with" and self._is_own_thread()):
            raise RuntimeError(f"{op}: the context {self.name!r} has been destroyed")

    def _destroy(self) -> None:
        self._destroyed = True
        try:
            self._executor.shutdown(wait=not self._is_own_thread())
            self._native.synchronize()
        finally:
            self._native.retire()


def create_context(
    name: str,
    max_vram: float = 0,
    *,
    priority: Literal["low", "normal", "high"] = "normal",
    sm_share: float | None = None,
    device: object = None,
) -> ExecutionContext:
    """A new context. A name that is taken is a ValueError.

    Args:
        max_vram: A budget in bytes, for arrays, scratch and graphs; 0 is no limit. `KB`, `MB` and
            `GB` are powers of 1024. Its pool keeps up to 32 MiB more for reuse.
        priority: CUDA's stream priority 0, -1 or -2. Work outside any context has 0.
        sm_share: A fraction of the SMs that no other share has. It is rounded down to whole groups,
            of 8 SMs from Hopper on and 4 before, and gets at least one. SMs that make no group go
            to a share that finds too few groups left. Shares that add up to more than 1, or
            outnumber the groups, are a ValueError. Without CUDA 12.5, in the driver and in the
            build, it is a CudaError.
        device: By default the GPU if there is one. On the CPU, `priority` and `sm_share` are
            checked and have no effect.
    """
    if not isinstance(name, str):
        raise TypeError(f"create_context: name is {name!r}; expected a str")
    with _contexts_lock:
        if name in _contexts:
            raise ValueError(
                f"create_context: name is {name!r}, which is taken; expected a new one"
            )
        native = _core._Context(name, max_vram, priority, sm_share, device)
        _contexts[name] = ExecutionContext(name, priority, native)
        return _contexts[name]


def _find(op: str, name: str) -> ExecutionContext:
    with _contexts_lock:
        if name not in _contexts:
            raise ValueError(f"{op}: there is no context {name!r}; there are {list(_contexts)}")
        return _contexts[name]


def get_context(name: str) -> ExecutionContext:
    """The context of that name. An unknown one is a ValueError."""
    return _find("get_context", name)


def list_contexts() -> list[str]:
    """The contexts' names, oldest first."""
    with _contexts_lock:
        return list(_contexts)


def destroy_context(name: str | ExecutionContext) -> None:
    """Waits for what was submitted, then frees its name and its SMs.

    Its arrays and models stay usable. Entering it or submitting to it is then a RuntimeError.
    """
    with _contexts_lock:
        if isinstance(name, ExecutionContext):
            name._check_alive("destroy_context")
            name = name.name
        context = _find("destroy_context", name)
        del _contexts[name]
    context._destroy()


def stats() -> dict[str, ContextStats]:
    """Each context's statistics, by name."""
    with _contexts_lock:
        return {name: context.stats() for name, context in _contexts.items()}


def __dir__() -> list[str]:
    return __all__
