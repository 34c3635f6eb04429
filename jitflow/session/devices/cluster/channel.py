"""An ordered stream of messages over one of Dask's connections."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from distributed.comm import Comm, connect
from distributed.protocol.serialize import ToPickle

HANDLER = "jitflow"  # the name under which a worker takes such connections

_CONNECT_SECONDS = 8


class MessageKind(Enum):
    """What a message is. The rest of it is as the comment says."""

    REGISTER = auto()  # to a worker: plan, its graph as bytes, where each of its devices is, the readable folder
    FORGET = auto()  # to a worker: plan
    START = auto()  # to a worker: run, plan, task, feeds, how many events to trace or None
    CANCEL = auto()  # to a worker: run
    DESCRIBE = auto()  # to a worker: question
    HOLD_STEPS = auto()  # to a worker: question, run
    TENSOR = auto()  # to anyone: run, key, value
    ENDED = auto()  # to the session: run, its Report
    ANSWER = auto()  # to the session: question, the state of its runs or whether their steps are done
    CUT_OFF = auto()  # to the session: the device that the worker could not reach


class Channel:
    """An ordered stream of messages on one event loop. Those posted before it is served wait until then."""

    def __init__(self) -> None:
        self._outbox: list[tuple[Any, ...]] = []
        self._has_mail = asyncio.Event()
        self._is_closed = False

    def post(self, *message: Any) -> None:
        if not self._is_closed:
            self._outbox.append(message)
            self._has_mail.set()

    def close(self) -> None:
        self._is_closed, self._outbox = True, []
        self._has_mail.set()

    async def serve(self, comm: Comm, on_message: Callable[..., None]) -> None:
        """Pass messages both ways until either end closes the channel, or the connection is lost."""
        ends = [asyncio.ensure_future(self._write(comm)), asyncio.ensure_future(_read(comm, on_message))]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.close()
            for end in ends:
                end.cancel()
            comm.abort()
            outcomes = await asyncio.gather(*ends, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, Exception) and not isinstance(outcome, OSError):
                raise outcome

    async def _write(self, comm: Comm) -> None:
        while await self._has_mail.wait() and not self._is_closed:
            self._has_mail.clear()
            await comm.write(self._take_mail())

    def _take_mail(self) -> dict[str, ToPickle]:
        """Empty the outbox into one message. Large arrays go as frames of their own, with no copy."""
        mail, self._outbox = self._outbox, []
        return {"messages": ToPickle(mail)}


async def _read(comm: Comm, on_message: Callable[..., None]) -> None:
    while True:
        _hand_out((await comm.read())["messages"], on_message)


def _hand_out(messages: list[tuple[Any, ...]], on_message: Callable[..., None]) -> None:
    """Deliver messages. This is apart from `_read` so that an idle channel does not hold its last tensors."""
    for message in messages:
        on_message(*message)


async def dial(address: str, connection_args: dict[str, Any], **greeting: Any) -> Comm:
    """Connect to a worker, and return the connection once the worker has accepted it."""
    comm = await connect(address, timeout=_CONNECT_SECONDS, **connection_args)
    try:
        await comm.write({"op": HANDLER, "reply": False, **greeting})
        await comm.read()
    except BaseException:
        comm.abort()
        raise
    return comm
