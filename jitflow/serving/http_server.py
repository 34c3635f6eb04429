"""Runs the REST application under uvicorn."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Iterator
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from jitflow.errors import UnavailableError
from jitflow.serving.rest import RestApp

MOST_HEAD_BYTES = 1 << 16
_KEEP_ALIVE_SECONDS = 75  # longer than a load balancer keeps an idle connection, which it might otherwise reuse


class _JoiningTransport:
    """Holds a successful response's head back until its body comes, which halves a short request's system calls."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200 "):
            self._head = data
        else:
            self._transport.writelines((self._head, data))
            self._head = b""

    def flush(self) -> None:
        if self._head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class _Protocol(HttpToolsProtocol):
    """Closes a connection whose request line and headers are too long or too slow, which uvicorn leaves open."""

    _head_bytes: int | None = 0  # None while a body is being read
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        self._joining: Any = _JoiningTransport(transport)
        super().connection_made(cast(asyncio.Transport, self._joining))
        self._head_timer = self.loop.call_later(self.timeout_keep_alive, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._has_head_ended = self._head_bytes is None
        super().data_received(data)
        if not self._has_head_ended and self._head_bytes is not None:
            self._head_bytes += len(data)
            self._head_timer = self._head_timer or self.loop.call_later(self.timeout_keep_alive, self.transport.close)
            if self._head_bytes > MOST_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response("The request's headers are too long.")

    def on_headers_complete(self) -> None:
        self._head_bytes, self._has_head_ended = None, True
        self._stop_timer()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._joining.flush()  # a response to HEAD has no body
        super().on_response_complete()

    def _stop_timer(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None


class HttpServer(uvicorn.Server):
    def __init__(self, app: RestApp, grace: float) -> None:
        config = uvicorn.Config(
            app,
            http=_Protocol,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=int(grace) + 1,
        )
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the caller. uvicorn would raise one again at the end, and so not exit with 0."""
        yield


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address[:2], family=family, backlog=2048)
    except OSError as error:
        raise UnavailableError(f"REST cannot listen at {host}:{port}: {error.strerror}") from None
