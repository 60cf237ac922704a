"""The HTTP side of one completion, which lasts only as long as its client listens."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Mapping

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from tilewright.llm._files import Json
from tilewright.serve._answer import Answer, event
from tilewright.serve._bodies import Chat, Completion, parse
from tilewright.serve._errors import ApiError, shortened
from tilewright.serve._metrics import Metrics
from tilewright.serve._served import Limits, ServedModel

_CLIENT_LEFT = 499
_HEADERS_OF_ERRORS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
}
_HEADERS_OF_EVENTS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold the tokens back
]


def json_response(content: Json, status: int = 200) -> Response:
    return Response(json.dumps(content), status, _HEADERS_OF_ERRORS.get(status), "application/json")


def find_model(models: Mapping[str, ServedModel], id: str) -> ServedModel:
    if id not in models:
        raise ApiError(
            f"the model {shortened(id)!r} is not served here; /v1/models lists those that are",
            status=404,
            param="model",
            code="model_not_found",
        )
    return models[id]


class Exchange(Response):
    """It does all of its work as it is sent, so that nothing is left behind if it never is."""

    def __init__(
        self,
        kind: type[Chat | Completion],
        models: Mapping[str, ServedModel],
        limits: Limits,
        metrics: Metrics,
    ) -> None:
        super().__init__()
        self._kind, self._models, self._limits, self._metrics = kind, models, limits, metrics
        self._model, self._status = "", 500

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = parse(self._kind, await self._read_in_time(Request(scope, receive)))
            served = find_model(self._models, body.model)
            self._model = body.model
            answer = Answer(served, body, self._metrics.latencies[body.model])
            respond = self._stream(answer, send) if body.stream else self._whole(answer)
            if response := await _while_connected(receive, respond):
                await response(scope, receive, send)
        except ApiError as error:
            self._status = error.status
            raise
        except ClientDisconnect:
            self._status = _CLIENT_LEFT
        finally:
            self._metrics.requests.labels(self._model, self._status).inc()

    async def _read_in_time(self, request: Request) -> bytes:
        """A body that never came would keep the server from stopping."""
        most = self._limits.body_seconds
        try:
            return await asyncio.wait_for(self._read(request), most)
        except asyncio.TimeoutError:
            raise ApiError(f"the body took longer than the limit of {most} s", status=408) from None

    async def _read(self, request: Request) -> bytes:
        most = self._limits.body_bytes
        too_large = ApiError(f"the body is larger than the limit of {most} bytes", status=413)
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        raw = bytearray()
        async for chunk in request.stream():
            raw += chunk
            if len(raw) > most:
                raise too_large
        return bytes(raw)

    async def _whole(self, answer: Answer) -> Response | None:
        async with answer.submitted(self._limits):
            content = await answer.whole()
        self._status = 200
        return json_response(content)

    async def _stream(self, answer: Answer, send: Send) -> Response | None:
        last = b""
        async with answer.submitted(self._limits):
            await send(
                {"type": "http.response.start", "status": 200, "headers": _HEADERS_OF_EVENTS}
            )
            try:
                async for events in answer.events():
                    await send({"type": "http.response.body", "body": events, "more_body": True})
                self._status = 200
            except ApiError as error:
                self._status, last = error.status, event(error.body())
        await send({"type": "http.response.body", "body": last})
        return None


async def _while_connected(receive: Receive, work: Awaitable[Response | None]) -> Response | None:
    """Once the body has been read, all that a server has left to say is that the client is gone."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
