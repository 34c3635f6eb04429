"""The thread that waits for a GPU, so that the event loop need not."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Waiter:
    """A thread that does jobs in order, within the GPU's context. Its last is to close `cleanup`."""

    def __init__(self, context: AbstractContextManager[Any]) -> None:
        self.cleanup = ExitStack()
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        thread = threading.Thread(target=self._serve, args=(context,), name="jitflow-gpu", daemon=True)
        contextvars.Context().run(thread.start)  # free-threaded Python gives a thread its starter's variables

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, job))
        return future

    def stop(self) -> None:
        """Have the thread end. It takes no lock, so the garbage collector may call it."""
        self._jobs.put(None)

    def _serve(self, context: AbstractContextManager[Any]) -> None:
        with context, self.cleanup:
            while self._do_next():
                pass

    def _do_next(self) -> bool:
        """Do one job. This is apart from `_serve` so that an idle thread holds on to nothing."""
        if (entry := self._jobs.get()) is None:
            return False
        future, job = entry
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
        return True
