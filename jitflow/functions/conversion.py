"""Converts one call of a function: makes attempts, each knowing more than the last, until one succeeds."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from enum import Enum, auto
from typing import Any, TypeVar, cast

import numpy as np

from jitflow.build.context import CURRENT, changed
from jitflow.build.graph import Graph
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import NeedsValueError
from jitflow.errors import InternalError, OpError, UnimplementedError
from jitflow.functions.control.failures import Failure, Restart
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.control.loops import run_loop
from jitflow.functions.effects.output import Emitter
from jitflow.functions.semantics import frames, instructions, prelude  # noqa: F401  # it registers rules
from jitflow.functions.semantics.calls import call
from jitflow.functions.state.captures import Hints
from jitflow.functions.state.guards import ARGS, KWARGS
from jitflow.functions.tracebacks import located, with_site

T = TypeVar("T")

History = dict[Hashable, Any]


class Style(Enum):
    """How a function is used."""

    PLAIN = auto()
    COROUTINE = auto()
    GENERATOR = auto()
    ASYNC_GENERATOR = auto()


class Attempt:
    """The interpreter after it has run a call, and that call's result or `Outcome`."""

    def __init__(self, interpreter: Interpreter, function: Any, style: Style, args: Any, kwargs: Any) -> None:
        self.interpreter, self.emitter = interpreter, Emitter()
        captures, names = interpreter.captures, _parameter_names(function)
        captures.guards.require_length(ARGS, len(args))
        captures.guards.require_keys(KWARGS, tuple(kwargs))
        places = [captures.guards.item(ARGS, at, names[at] if at < len(names) else None) for at in range(len(args))]
        inputs = [
            captures.take(function, captures.guards.constant(function)),
            tuple(map(captures.take, args, places)),
            {name: captures.take(value, captures.guards.item(KWARGS, name)) for name, value in kwargs.items()},
        ]
        start: Any = {Style.PLAIN: prelude.start, Style.COROUTINE: prelude.start_async}.get(style)
        self.result = frames.run(
            interpreter, cast(Any, start or prelude.start_generator), inputs + [self.emitter] * (not start), {}
        )


def _parameter_names(function: Any) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount] if inspect.isfunction(function) else ()


def convert(
    graph: Graph,
    function: Any,
    style: Style,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    history: History | None,
    finish: Callable[[Attempt], T],
) -> T:
    """Build a call into `graph`, and return what `finish` makes of it. If that fails, the graph is left as it was."""
    hints, first = Hints(), None
    while True:
        interpreter = Interpreter(graph, hints, history, call, run_loop)
        try:
            with graph._transaction(), graph, changed(), np.errstate(all="ignore"):
                return _attempt(interpreter, lambda: finish(Attempt(interpreter, function, style, args, kwargs)))  # noqa: B023
        except Restart:
            continue
        except Failure as failure:
            first = first or failure
            if not failure.wants.grant(hints):
                # Once something has been unrolled to get a value, the first complaint says best what was needed.
                is_same_need = isinstance(failure.error, NeedsValueError) or "unrolled" in str(failure.error)
                reported = first if is_same_need else failure
                break
    raise _error_for_user(reported)


def _attempt(interpreter: Interpreter, work: Callable[[], T]) -> T:
    try:
        return work()
    except (ConversionError, RecursionError) as error:
        site = interpreter.sites.get(CURRENT.get().origin or ("", 0), ())
        raise Failure(error, site, interpreter.wants(error)) from None


def _error_for_user(failure: Failure) -> BaseException:
    cause, site = failure.error, failure.site
    if isinstance(cause, RecursionError):
        cause = ConversionError("the function nests too many branches or calls; write a loop, or use a table")
    if isinstance(cause, OpError):
        kind = UnimplementedError if isinstance(cause, ConversionError) else type(cause)
        return with_site(kind(located(cause, site)), site)
    if isinstance(cause, TypeError | ValueError):
        return with_site(UnimplementedError(located(cause, site) + ". An `except` clause cannot catch that here"), site)
    error = InternalError(located(RuntimeError(f"converting this line failed with {cause!r}"), site))
    error.__cause__ = cause
    return with_site(error, site)
