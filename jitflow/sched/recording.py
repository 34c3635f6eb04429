"""What one traced run leaves behind. It is kept raw, since putting it into words would slow the run down."""

from __future__ import annotations

import time
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

import numpy as np

from jitflow.native.arrays import Held, array_at
from jitflow.native.calls import Context
from jitflow.native.events import Event, EventLog, bytes_held
from jitflow.native.language import WORD
from jitflow.native.loader import LOADER
from jitflow.native.primitives import atomic_load, zero_bytes
from jitflow.native.storage import ANY_THREAD
from jitflow.native.values import Value, new_buffer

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
        self._recorder, self._context, capacity = recorder, context, recorder.room()
        # The heap keeps this block for the next run, and the pages that are never reached cost nothing.
        self._room = Held(LOADER.call_service(new_buffer, ANY_THREAD, EventLog.BYTES + capacity * Event.BYTES))
        Context(context).events = address = Value(self._room.handle).data
        zero_bytes(address, EventLog.BYTES)
        EventLog(address).capacity, EventLog(address).events = capacity, address + EventLog.BYTES

    def finish(self) -> None:
        """Before the run's memory is freed."""
        context = Context(self._context)
        log, context.events = EventLog(context.events), 0
        count = min(atomic_load(log.count), log.capacity)
        self.end, self.dropped = time.monotonic_ns(), atomic_load(log.count) - count
        self.events = array_at(log.events, (count, _EVENT_WORDS), np.dtype(np.int64)).copy()
        self._recorder.add(self)
        del self._recorder, self._room
