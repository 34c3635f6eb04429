"""What one traced run leaves behind. It is kept raw, since putting it into words would slow the run down."""

from __future__ import annotations

import time
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

import numpy as np

from jitflow.native.calls import Context
from jitflow.native.events import Event, EventLog, bytes_held
from jitflow.native.language import WORD
from jitflow.native.primitives import atomic_load

if TYPE_CHECKING:
    from jitflow.sched.executable import Executable


class Recorder(Protocol):
    def room(self) -> int:
        """How many more events it will keep."""

    def add(self, recording: Recording) -> None: ...


RECORDER: ContextVar[Recorder | None] = ContextVar("jitflow_recorder", default=None)

_EVENT_WORDS = Event.BYTES // WORD


class Recording:
    def __init__(self, recorder: Recorder, executable: Executable, context: int) -> None:
        self.start, self.end = time.monotonic_ns(), 0
        self.sites, self.preparation = executable.sites(), executable.preparation
        self.dropped = 0
        self.baseline_bytes = bytes_held(context)
        self.events = np.empty((recorder.room(), _EVENT_WORDS), np.int64)  # pages that stay untouched cost nothing
        self._recorder, self._context = recorder, context
        self._header = np.zeros(EventLog.BYTES // WORD, np.int64)
        Context(context).events = self._header.ctypes.data
        self._log = EventLog(Context(context).events)
        self._log.capacity, self._log.events = len(self.events), self.events.ctypes.data

    def finish(self) -> None:
        """Before the run's memory is freed."""
        Context(self._context).events = 0
        count = atomic_load(self._log.count)
        self.end, self.dropped = time.monotonic_ns(), max(count - len(self.events), 0)
        self.events = self.events[:count].copy()
        self._recorder.add(self)
        del self._recorder
