"""TensorFlow Serving's gRPC services, and the standard health service."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from jitflow import protos
from jitflow.errors import DataLossError, InvalidArgumentError, UnavailableError
from jitflow.formats.files import parse_binary
from jitflow.protos import Message
from jitflow.serving import messages
from jitflow.serving.repository import Repository
from jitflow.serving.servable import Servable
from jitflow.serving.status import Code, status_of

Answer = Callable[[Servable, Message, int], Awaitable[Message]]

_SERVICES: dict[str, dict[str, tuple[str, Answer | None]]] = {  # each method's request, and what answers it
    "tensorflow.serving.PredictionService": {
        "Predict": ("PredictRequest", messages.predict),
        "Classify": ("ExampleRequest", messages.classify),
        "Regress": ("ExampleRequest", messages.regress),
        "MultiInference": ("MultiInferenceRequest", messages.multi_inference),
        "GetModelMetadata": ("ModelRequest", messages.metadata),
    },
    "tensorflow.serving.ModelService": {"GetModelStatus": ("ModelRequest", None)},
}
_WATCH_SECONDS = 0.2


async def start_rpc(repository: Repository, address: str, is_stopping: asyncio.Event) -> Any:
    """Return a started server. A client's deadline or cancel cancels its handler, and so its run."""
    settings = repository.settings
    options = {
        "grpc.so_reuseport": 0,  # or a second server would silently take half of the calls
        "grpc.max_receive_message_length": min(settings.most_request_bytes, 2**31 - 1),
        "grpc.max_send_message_length": -1,
    }
    server = grpc.aio.server(options=list(options.items()))
    for service, methods in _SERVICES.items():
        handlers = {
            method: grpc.unary_unary_rpc_method_handler(partial(_handle, repository, method, *how))
            for method, how in methods.items()
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    health_pb2_grpc.add_HealthServicer_to_server(_Health(repository, is_stopping), server)
    try:
        server.add_insecure_port(address)
    except RuntimeError:
        raise UnavailableError(f"gRPC cannot listen at {address}; choose another --port, or 0 for none") from None
    await server.start()
    return server


async def _handle(
    repository: Repository, method: str, request_type: str, answer: Answer | None, data: bytes, context: Any
) -> bytes:
    started, code, model = monotonic(), Code.CANCELLED, None
    try:
        request = _parse(data, request_type)
        spec = request.tasks[0].model_spec if getattr(request, "tasks", None) else getattr(request, "model_spec", None)
        if not spec or not spec.name:
            raise InvalidArgumentError("the request names no model in a model_spec")
        model = repository.model(spec.name)
        version = spec.version.value if spec.HasField("version") else None
        label = spec.version_label if spec.HasField("version_label") else None
        if answer is None:
            response = _statuses(repository, spec.name, version, label)
        else:
            with repository:
                if not repository.has_started:
                    await repository.started()
                with model.servable(version, label) as servable:
                    response = await answer(servable, request, repository.settings.most_request_bytes)
        code = Code.OK
        return response.SerializeToString()
    except Exception as error:
        code, message = status_of(error, model and model.config.source)
    finally:
        repository.metrics.record(model.config.name if model else "", "grpc", method, code, monotonic() - started)
    return await context.abort(grpc.StatusCode[code.name], message)


def _parse(data: bytes, request_type: str) -> Message:
    try:
        return parse_binary(data, getattr(protos, request_type))
    except DataLossError:
        raise InvalidArgumentError("the request is not a valid message for this method") from None


def _statuses(repository: Repository, name: str, version: int | None, label: str | None) -> Message:
    response = protos.GetModelStatusResponse()
    for number, each in repository.statuses(name, version, label):
        status = {"error_code": each.status.code, "error_message": each.status.message}
        response.model_version_status.add(version=number, state=each.state, status=status)
    return response


class _Health(health_pb2_grpc.HealthServicer):
    """The server and its services are serving when every model is ready. A model's name asks after that one."""

    def __init__(self, repository: Repository, is_stopping: asyncio.Event) -> None:
        self._repository, self._is_stopping = repository, is_stopping

    async def Check(self, request: Message, context: Any) -> Message:
        if (status := self._status(request.service)) == "SERVICE_UNKNOWN":
            await context.abort(grpc.StatusCode.NOT_FOUND, "there is no such service or model")
        return health_pb2.HealthCheckResponse(status=status)

    async def Watch(self, request: Message, context: Any) -> AsyncIterator[Message]:
        last = ""
        while True:
            if (status := self._status(request.service)) != last:
                yield health_pb2.HealthCheckResponse(status=(last := status))
            if self._is_stopping.is_set():
                return
            await asyncio.sleep(_WATCH_SECONDS)

    def _status(self, service: str) -> str:
        model = self._repository.models.get(service)
        if not model and service and service not in _SERVICES:
            return "SERVICE_UNKNOWN"
        is_ready = model.available if model else self._repository.is_ready
        return "SERVING" if is_ready and not self._is_stopping.is_set() else "NOT_SERVING"
