"""TensorFlow Serving's REST API, with streams, health routes and metrics, as an ASGI application."""

from __future__ import annotations

import asyncio
import contextlib
import re
from functools import lru_cache
from time import monotonic
from typing import NamedTuple, Self

from prometheus_client import CONTENT_TYPE_LATEST

from jitflow.serving import examples, json_requests, json_responses
from jitflow.serving.exchange import Event, Exchange, Exchanges, HttpError, Receive, Send
from jitflow.serving.repository import Repository
from jitflow.serving.status import Code, Status, status_of

_MODEL_ROUTE = re.compile(
    r"/v1/models/([^/:]+)(?:/versions/([0-9]{1,18})|/labels/([^/:]+))?(?::(predict|classify|regress|stream)|/(metadata))?/?",
    re.IGNORECASE,
)
_HTTP_STATUS = {
    code: status
    for status, codes in {
        400: [Code.INVALID_ARGUMENT, Code.FAILED_PRECONDITION, Code.OUT_OF_RANGE],
        401: [Code.UNAUTHENTICATED],
        403: [Code.PERMISSION_DENIED],
        404: [Code.NOT_FOUND],
        409: [Code.ALREADY_EXISTS, Code.ABORTED],
        501: [Code.UNIMPLEMENTED],
        503: [Code.UNAVAILABLE, Code.RESOURCE_EXHAUSTED, Code.CANCELLED],
        504: [Code.DEADLINE_EXCEEDED],
    }.items()
    for code in codes
}


class _Route(NamedTuple):
    name: str
    version: int | None
    label: str | None
    method: str


@lru_cache(64)
def _route(path: str) -> _Route | None:
    if not (match := _MODEL_ROUTE.fullmatch(path)):
        return None
    name, version, label, verb, metadata = match.groups()
    return _Route(name, int(version) if version else None, label, (verb or metadata or "status").lower())


class RestApp:
    """An ASGI application. `async with` it waits for its models to load, and frees them at the end of the block."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._settings = repository, repository.settings
        self._exchanges = Exchanges(self._settings.most_request_bytes, self._settings.timeout)

    async def __aenter__(self) -> Self:
        try:
            await self._repository.start()
        except BaseException:
            await self._repository.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._repository.close()

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await (self._lifespan(receive, send) if scope["type"] == "lifespan" else send({"type": "websocket.close"}))
            return
        exchange = Exchange(scope, receive, send, self._exchanges)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if not (route := _route(path)):
            await self._serve_other(exchange, path)
            return
        name, is_post = route.name, route.method not in ("status", "metadata")
        code = Code.CANCELLED
        try:
            async with exchange.deadline:
                try:
                    self._exchanges.add(exchange)
                    if (scope["method"] == "POST") != is_post:
                        raise HttpError(405, f"this route takes {'POST' if is_post else 'GET'}")
                    body = await (self._infer(exchange, route) if is_post else self._describe(route))
                finally:
                    exchange.release()
            await (exchange.end_events() if body is None else exchange.respond(200, body))
            code = Code.OK
        except Exception as error:
            code = await self._refuse(exchange, route, error)
        finally:
            known = name if name in self._repository.models else ""
            self._repository.metrics.record(known, "rest", route.method, code, monotonic() - exchange.started)

    async def _infer(self, exchange: Exchange, route: _Route) -> bytes | None:
        """Return the response's body, or None if it was streamed."""
        with self._repository:
            self._repository.model(route.name)
            request = json_requests.parse(await exchange.read_body())
            if not self._repository.has_started:
                await self._repository.started()
            with self._repository.servable(route.name, route.version, route.label) as servable:
                signature = servable.signature(request.get("signature_name", ""))
                if route.method in ("classify", "regress"):
                    given = json_requests.examples(request, self._settings.most_request_bytes)
                    if route.method == "classify":
                        return json_responses.classifications(*await examples.classify(signature, given))
                    return json_responses.regressions(await examples.regress(signature, given))
                write = json_responses.rows if "instances" in request else json_responses.columns
                inputs = json_requests.predict_inputs(request, signature)
                del request  # as Python's lists, it is many times larger than the arrays
                if route.method == "predict":
                    return write(await signature.call(inputs))
                async with contextlib.aclosing(signature.stream(inputs)) as results:
                    async for outputs in results:
                        await exchange.send_event(json_responses.columns(outputs))
                return None

    async def _describe(self, route: _Route) -> bytes:
        if route.method == "status":
            self._repository.start()
            return json_responses.statuses(self._repository.statuses(*route[:3]))
        await self._repository.started()
        return json_responses.metadata(self._repository.servable(*route[:3]))

    async def _refuse(self, exchange: Exchange, route: _Route, error: Exception) -> Code:
        if exchange.is_abandoned:
            return Code.CANCELLED
        if exchange.deadline.expired():
            what = "the request did not finish" if exchange.has_body else "the body did not arrive"
            status = Status(Code.DEADLINE_EXCEEDED, f"{what} in {self._settings.timeout:g} s")
            number = 504 if exchange.has_body else 408
        else:
            model = self._repository.models.get(route.name)
            status = status_of(error, model and model.config.source)
            number = error.status if isinstance(error, HttpError) else _HTTP_STATUS.get(status.code, 500)
        body = json_responses.error(status.message)
        with contextlib.suppress(TimeoutError, OSError):
            async with asyncio.timeout(self._settings.timeout):  # the client may have stopped reading
                await (exchange.end_events(body) if exchange.has_begun else exchange.respond(number, body))
        return status.code

    async def _serve_other(self, exchange: Exchange, path: str) -> None:
        self._repository.start()
        if path == "/metrics":
            await exchange.respond(200, self._repository.metrics_text(), CONTENT_TYPE_LATEST.encode())
        elif path == "/health/live" or (path == "/health/ready" and self._repository.is_ready):
            await exchange.respond(200, b"{}")
        elif path == "/health/ready":
            await exchange.respond(503, json_responses.error("not every model is loaded and warm"))
        else:
            message = "there is no such route; a model's are like v1/models/NAME:predict"
            await exchange.respond(400 if path.startswith("/v1/") else 404, json_responses.error(message))

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        self._repository.start()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self._repository.close()
        await send({"type": "lifespan.shutdown.complete"})
