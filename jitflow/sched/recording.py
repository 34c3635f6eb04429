"""What one traced run leaves behind. It is kept raw, since putting it into words would slow the run down."""

from __future__ import annotations

import ctypes
from contextvars import ContextVar
from typing import NamedTuple, Protocol

import numpy as np

from jitflow.dtypes import Array
from jitflow.native.calls import Context
from jitflow.native.events import Event, EventLog, close_log, seal_log
from jitflow.sched.sites import Site

Stage = tuple[str, int, int]  # of preparing an executable: its name, start and end

_EVENT = np.dtype([(field, np.int64) for field in Event.LAYOUT])
_HEADER = np.dtype([(field, np.int64) for field in EventLog.LAYOUT])


class Recording(NamedTuple):
    sites: list[Site]
    preparation: list[Stage]
    log: bytes  # an EventLog and its events

    @property
    def header(self) -> np.void:
        """Return the log's header, which has the fields of an EventLog."""
        return np.frombuffer(self.log, _HEADER, 1)[0]

    @property
    def events(self) -> Array:
        """Return the log's events, which have the fields of an Event."""
        return np.frombuffer(self.log, _EVENT, offset=EventLog.BYTES)

    @property
    def event_count(self) -> int:
        return (len(self.log) - EventLog.BYTES) // Event.BYTES


class Recorder(Protocol):
    def room(self) -> int:
        """Return how many more events it will keep."""

    def add(self, recording: Recording) -> None: ...


RECORDER: ContextVar[Recorder | None] = ContextVar("jitflow_recorder", default=None)


def take_log(context: int) -> bytes:
    """End the tracing of a context, and return its log."""
    log = ctypes.string_at(Context(context).events, seal_log(context))
    close_log(context)
    return log
