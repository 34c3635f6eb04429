"""Errors that are kept for later, in a form that keeps nothing else alive.

A traceback holds its frames, their callers' frames, and all their variables: graphs, weights, and often the very object
that keeps the error. Raising a kept error again adds the frames of whoever asked for it.
"""

from __future__ import annotations

import copy
import traceback
from concurrent.futures import Future
from typing import TypeVar

from jitflow.errors import OpError

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)


def without_frames(error: E) -> E:
    """Drop the tracebacks of `error` and of its causes. That of an unexpected error is kept as text, in a note."""
    waiting: list[BaseException | None] = [error]
    while waiting:
        if (each := waiting.pop()) and each.__traceback__:
            if not isinstance(each, OpError):
                each.add_note("".join(traceback.format_tb(each.__traceback__)).rstrip())
            each.__traceback__ = None
            waiting += each.__cause__, each.__context__
    return error


class SharedFuture(Future[T]):
    """A future that is kept for many callers. If it has failed, each gets a copy of the error."""

    def set_exception(self, exception: BaseException | None) -> None:
        super().set_exception(exception and without_frames(exception))

    def result(self, timeout: float | None = None) -> T:
        if isinstance(error := self.exception(timeout), OpError):
            raise copy_of(error)
        return super().result()


def copy_of(error: OpError) -> OpError:
    """Return an error to raise in place of a kept one, whose own traceback is dropped."""
    clone = copy.copy(without_frames(error))
    clone.__cause__ = error.__cause__
    if hasattr(error, "__notes__"):
        clone.__notes__ = list(error.__notes__)
    return clone
