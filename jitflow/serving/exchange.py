"""One HTTP request and its response over ASGI: bounded bodies, gzip, the deadline, and clients that go away."""

from __future__ import annotations

import asyncio
import gzip
import io
import zlib
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from jitflow.errors import InvalidArgumentError, UnavailableError

Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]

_WATCH_AFTER_SECONDS = 0.05  # a task to watch each short request's client would cost more than the request
_LEAST_BYTES_TO_COMPRESS = 1 << 16
_BODIES_IN_MEMORY = 16  # as a multiple of the largest


class HttpError(InvalidArgumentError):
    """A fault of the request that has an HTTP status of its own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class BodyBudget:
    """Bounds each body, and the sum of those in memory."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes, self.left = most_bytes, most_bytes * _BODIES_IN_MEMORY


class Exchange:
    """Within `async with exchange.deadline`, the task gets a TimeoutError then, or soon after its client has gone."""

    has_body = has_begun = is_abandoned = False
    _held = 0
    _watcher: asyncio.Task[None] | asyncio.TimerHandle | None = None

    def __init__(self, scope: Event, receive: Receive, send: Send, budget: BodyBudget, seconds: float) -> None:
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        self._receive, self._send, self._budget, self._seconds = receive, send, budget, seconds
        self.deadline = asyncio.timeout(seconds)

    def release(self) -> None:
        self._budget.left += self._held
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
        self._watcher = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, self._start_watching)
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
        if not self.deadline.expired() and not self.is_abandoned:
            self.deadline.reschedule(asyncio.get_running_loop().time() + self._seconds)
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
        self._budget.left, self._held = self._budget.left + self._held, 0
        try:
            body = await asyncio.to_thread(gzip.GzipFile(fileobj=io.BytesIO(body)).read, self._budget.most_bytes + 1)
        except (OSError, EOFError, zlib.error):
            raise InvalidArgumentError("the body is not valid gzip") from None
        self._hold(len(body))
        return body

    def _hold(self, size: int) -> None:
        self._held += size
        self._budget.left -= size
        self._check_size(self._held)
        if self._budget.left < 0:
            raise UnavailableError("the server holds too many large requests; try again")

    def _check_size(self, size: int) -> None:
        if size > self._budget.most_bytes:
            raise HttpError(413, f"the body exceeds the limit of {self._budget.most_bytes:,} bytes")

    def _start_watching(self) -> None:
        self._watcher = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.is_abandoned = True
        if not self.deadline.expired():
            self.deadline.reschedule(0)
