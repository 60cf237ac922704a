"""The routes."""

from __future__ import annotations

import hmac
from collections.abc import Mapping, Sequence

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from tilewright.llm._files import Json
from tilewright.serve._bodies import Chat, Completion
from tilewright.serve._errors import ApiError, shortened
from tilewright.serve._exchange import Exchange, find_model, json_response
from tilewright.serve._metrics import Metrics
from tilewright.serve._served import Limits, ServedModel


def create_app(
    models: Mapping[str, ServedModel] | Sequence[str],
    *,
    api_key: str | None = None,
    limits: Limits | None = None,
) -> FastAPI:
    """An ASGI app that serves each model under its id. Names or folders are loaded first.

    With `api_key`, every route but /health needs it as a bearer token. Whoever runs the app chooses
    its address, so it does not insist on a key. It needs no start-up or shutdown events.
    """
    if isinstance(models, str) or not models:
        raise ValueError(f"create_app: models is {models!r}; expected a dict or a list of some")
    if api_key is not None and not api_key.strip():
        raise ValueError("create_app: api_key is empty; expected a secret, or None for no key")
    if not isinstance(models, Mapping):
        models = {name: ServedModel.from_pretrained(name) for name in dict.fromkeys(models)}
    served = dict(models)
    for id, each in served.items():
        if not isinstance(each, ServedModel):
            raise TypeError(
                f"create_app: {id!r} is a {type(each).__name__}; expected a ServedModel"
            )
        each.model._generation.refuse_unsupported(f"the model {id!r}", samples=False)

    async def check_key(request: Request) -> None:
        if api_key is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), api_key.strip().encode())
        if scheme.lower() != "bearer" or not matches:
            raise ApiError("the API key is missing or wrong", status=401, code="invalid_api_key")

    app = FastAPI(openapi_url=None)
    app.include_router(_routes(served, limits or Limits()), dependencies=[Depends(check_key)])
    for kind in (ApiError, HTTPException, Exception):
        app.add_exception_handler(kind, _error_response)

    @app.get("/health")
    async def health() -> Response:
        return json_response({"status": "ok"})

    return app


def _routes(models: dict[str, ServedModel], limits: Limits) -> APIRouter:
    router, metrics = APIRouter(), Metrics(models)

    def card(id: str) -> Json:
        served = find_model(models, id)
        return {
            "id": id,
            "object": "model",
            "created": served.created,
            "owned_by": "tilewright",
            "max_model_len": served.model.longest_sequence,
        }

    @router.get("/v1/models")
    async def list_models() -> Response:
        return json_response({"object": "list", "data": [*map(card, models)]})

    @router.get("/v1/models/{id:path}")
    async def retrieve_model(id: str) -> Response:
        return json_response(card(id))

    @router.post("/v1/completions")
    async def complete() -> Response:
        return Exchange(Completion, models, limits, metrics)

    @router.post("/v1/chat/completions")
    async def chat() -> Response:
        return Exchange(Chat, models, limits, metrics)

    @router.get("/metrics")
    async def report() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        route = f"{request.method} {shortened(request.url.path)}"
        error = ApiError(f"{route}: {error.detail}", status=error.status_code)
    if not isinstance(error, ApiError):
        error = ApiError("the server failed; its log has the cause", status=500)
    return json_response(error.body(), error.status)
