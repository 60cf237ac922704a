"""Runs an engine while it has requests, and wakes the coroutines that await their tokens."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterable

from tilewright import _core

# How long a thread stays in the engine before it looks whether it is still needed.
_TURN_SECONDS = 0.1


class Pump:
    """One thread runs steps and never needs the GIL between them, so that a busy event loop cannot
    starve the GPU. Another passes the news on. Both end when no request is left."""

    def __init__(self, engine: _core.Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._watched: dict[
            int, tuple[_core.Request, asyncio.AbstractEventLoop, asyncio.Event]
        ] = {}
        self._running: set[Callable[[], None]] = set()

    @property
    def unfinished(self) -> int:
        return len(self._watched)

    def watch(self, requests: Iterable[_core.Request], news: asyncio.Event) -> None:
        """`news` is set whenever one of them gets tokens or ends."""
        loop = asyncio.get_running_loop()
        with self._lock:
            self._watched |= {each.id: (each, loop, news) for each in requests if not each.done}
            for turn in {self._run_steps, self._pass_news} - self._running:
                threading.Thread(target=self._repeat, args=(turn,), daemon=True).start()
                self._running.add(turn)

    def cancel(self, request: _core.Request) -> None:
        with self._lock:
            self._watched.pop(request.id, None)
        request.cancel()

    def _repeat(self, turn: Callable[[], None]) -> None:
        while True:
            turn()
            with self._lock:
                if not self._watched:
                    self._running.remove(turn)
                    return

    def _run_steps(self) -> None:
        self._engine.run(_TURN_SECONDS)

    def _pass_news(self) -> None:
        ids = self._engine.news(_TURN_SECONDS)
        by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Event]] = {}
        with self._lock:
            for id in self._watched.keys() & ids:
                request, loop, news = self._watched[id]
                by_loop.setdefault(loop, []).append(news)
                if request.done:
                    del self._watched[id]
        for loop, events in by_loop.items():
            with contextlib.suppress(RuntimeError):  # it has closed, and its readers with it
                loop.call_soon_threadsafe(_set_all, events)


def _set_all(events: list[asyncio.Event]) -> None:
    for event in events:
        event.set()
