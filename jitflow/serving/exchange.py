"""One HTTP request and its response over ASGI: bounded bodies, gzip, the deadline, and clients that go away."""

from __future__ import annotations

import asyncio
import gzip
import io
import zlib
from collections.abc import Awaitable, Callable, MutableMapping
from time import monotonic
from typing import Any

from jitflow.errors import InvalidArgumentError, UnavailableError

Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]

_TICK_SECONDS = 0.05
_LEAST_BYTES_TO_COMPRESS = 1 << 16
_BODIES_IN_MEMORY = 16  # as a multiple of the largest


class HttpError(InvalidArgumentError):
    """A fault of the request that has an HTTP status of its own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Exchanges:
    """The requests under way. They share a budget for their bodies, and one clock.

    A timer and a task to watch each client would cost more than a short request, so only those that last get them.
    """

    def __init__(self, most_bytes: int, seconds: float) -> None:
        self.most_bytes, self.seconds, self.bytes_left = most_bytes, seconds, most_bytes * _BODIES_IN_MEMORY
        self.unwatched: set[Exchange] = set()
        self._is_ticking = False

    def add(self, exchange: Exchange) -> None:
        self.unwatched.add(exchange)
        if not self._is_ticking:
            self._is_ticking = True
            asyncio.get_running_loop().call_later(min(_TICK_SECONDS, self.seconds), self._tick)

    def _tick(self) -> None:
        self._is_ticking = False
        while self.unwatched:
            self.unwatched.pop().watch()


class Exchange:
    """Within `async with exchange.deadline`, the task gets a TimeoutError then, or soon after its client has gone."""

    has_body = has_begun = is_abandoned = False
    _held = 0
    _watcher: asyncio.Task[None] | None = None

    def __init__(self, scope: Event, receive: Receive, send: Send, exchanges: Exchanges) -> None:
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        self._receive, self._send, self._all = receive, send, exchanges
        self.deadline, self.started = asyncio.timeout(None), monotonic()

    def watch(self) -> None:
        """Set the deadline, and begin to listen for the client's going."""
        if self.deadline.when() is None:
            self._end_in(self.started + self._all.seconds - monotonic())
        if self.has_body:
            self._watcher = asyncio.create_task(self._await_disconnect())

    def release(self) -> None:
        self._all.unwatched.discard(self)
        self._all.bytes_left += self._held
        if self._watcher:
            self._watcher.cancel()

    async def read_body(self) -> bytes:
        declared = self._headers.get(b"content-length", b"")
        if declared.isdigit():
            self._check_size(int(declared[:20]))
        chunks, has_more = [], True
        while has_more:
            event = await self._receive()
            if event["type"] != "http.request":
                self.is_abandoned = True
                raise TimeoutError
            chunks.append(chunk := event.get("body", b""))
            self._hold(len(chunk))
            has_more = event.get("more_body", False)
        self.has_body = True
        self._all.add(self)  # the clock may have ticked while the body came
        encoding = self._headers.get(b"content-encoding")
        return await self._decoded(b"".join(chunks), encoding.lower()) if encoding else b"".join(chunks)

    async def respond(self, status: int, body: bytes, media_type: bytes = b"application/json") -> None:
        headers = [(b"content-type", media_type)]
        if len(body) >= _LEAST_BYTES_TO_COMPRESS and self._accepts_gzip():
            body = await asyncio.to_thread(gzip.compress, body, 1)
            headers += [(b"content-encoding", b"gzip"), (b"vary", b"accept-encoding")]
        if status == 503:
            headers.append((b"retry-after", b"1"))
        elif status in (408, 413):
            headers.append((b"connection", b"close"))  # the rest of the body is not worth reading
        headers.append((b"content-length", b"%d" % len(body)))
        self.has_begun = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    async def send_event(self, data: bytes) -> None:
        """Send a server-sent event once the client has room for it. The deadline then starts again."""
        await self._begin_events()
        await self._send({"type": "http.response.body", "body": b"data: %s\n\n" % data, "more_body": True})
        self._end_in(self._all.seconds)
        await asyncio.sleep(0)  # a generator that never waits would keep the event loop, and never hear of a disconnect

    async def end_events(self, error: bytes = b"") -> None:
        await self._begin_events()
        await self._send({"type": "http.response.body", "body": error and b"event: error\ndata: %s\n\n" % error})

    async def _begin_events(self) -> None:
        if not self.has_begun:
            self.has_begun = True
            headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})

    def _accepts_gzip(self) -> bool:
        codings = [each.partition(b";q=") for each in self._headers.get(b"accept-encoding", b"").lower().split(b",")]
        return any(name.strip() == b"gzip" and (weight.strip(b"0. ") or not weight) for name, _, weight in codings)

    async def _decoded(self, body: bytes, encoding: bytes) -> bytes:
        if encoding == b"identity":
            return body
        if encoding != b"gzip":
            raise HttpError(415, "the only Content-Encoding that is taken is gzip")
        self._all.bytes_left, self._held = self._all.bytes_left + self._held, 0
        try:
            body = await asyncio.to_thread(gzip.GzipFile(fileobj=io.BytesIO(body)).read, self._all.most_bytes + 1)
        except (OSError, EOFError, zlib.error):
            raise InvalidArgumentError("the body is not valid gzip") from None
        self._hold(len(body))
        return body

    def _hold(self, size: int) -> None:
        self._held += size
        self._all.bytes_left -= size
        self._check_size(self._held)
        if self._all.bytes_left < 0:
            raise UnavailableError("the server holds too many large requests; try again")

    def _check_size(self, size: int) -> None:
        if size > self._all.most_bytes:
            raise HttpError(413, f"the body exceeds the limit of {self._all.most_bytes:,} bytes")

    def _end_in(self, seconds: float) -> None:
        if not self.deadline.expired() and not self.is_abandoned:
            self.deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    async def _await_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._end_in(0)
        self.is_abandoned = True
