"""Text and exceptions that hold traced values, which Python makes only if and when a run needs them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitflow.build.ndarray.values import Traced
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.state.heap import Contents, blank_like, contents_of, fill, tuple_like
from jitflow.functions.state.rows import Rows, rows_in
from jitflow.functions.state.values import Choice, Deferred, Record


def is_dynamic(interpreter: Interpreter, values: Sequence[Any]) -> bool:
    """Return whether these hold anything that is known only as the graph runs, or that each call reads anew."""
    return any(
        (isinstance(each, Traced) and not each.is_constant) or isinstance(each, Deferred | Choice | Rows)
        for each in interpreter.heap.reachable(values)
    )


def defer(
    interpreter: Interpreter, function: Any, args: Sequence[Any], kwargs: dict[str, Any], kind: type | None = None
) -> Deferred:
    return Deferred(function, _as_now(interpreter, tuple(args)), _as_now(interpreter, kwargs), kind)


def _as_now(interpreter: Interpreter, value: Any) -> Any:
    """Return a copy that later changes to arrays and containers do not reach."""
    value = interpreter.narrowed(value)
    if isinstance(value, Traced):
        return value.snapshot()
    if isinstance(value, Choice):
        return Choice([(flag, _as_now(interpreter, each)) for flag, each in value.alternatives])
    if rows := rows_in(value):
        rows.check()
        return [Rows(rows.layout, rows.columns)]
    if isinstance(value, tuple):
        return tuple_like(value, [_as_now(interpreter, item) for item in value])
    if isinstance(value, Record) or not interpreter.heap.is_mutable(value):
        return value
    copy, (keys, items) = interpreter.heap.own(blank_like(value)), contents_of(value)
    fill(copy, Contents(keys, tuple([_as_now(interpreter, item) for item in items])))
    return copy


def join_text(*parts: str) -> str:
    return "".join(parts)


def caused_by(error: Any, cause: Any) -> BaseException:
    """Return what `raise error from cause` raises."""
    error.__cause__ = cause() if isinstance(cause, type) else cause
    return error
