"""The Python objects of one call, which its graph names by number: caught errors, sources, generators and groups."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from jitflow.build.core import outermost
from jitflow.build.ndarray.values import Traced
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.effects.host import INT, async_node
from jitflow.functions.state.guards import Place
from jitflow.graph.scopes import is_present
from jitflow.sched.driver import enclosing_runs

CALL_STATE = Place("", "call", "call")  # the input that no guard reads, since each call makes its own

_MOST_ERRORS = 1 << 14  # a loop that retries for weeks must not keep them all

_numbers = itertools.count(1)
_states: weakref.WeakValueDictionary[int, CallState] = weakref.WeakValueDictionary()


class CallState:
    def __init__(self, captured: dict[int, Any] | None = None) -> None:
        self.number = next(_numbers)
        self.objects: dict[int, Any] = captured or {}  # those from outside have negative numbers
        self.lent: dict[int, int] = {}  # by number, the address of the state of each generator that the call has locked
        self.clean_ups: list[Callable[[], Awaitable[None]]] = []
        self._errors: dict[int, BaseException] = {}
        _states[self.number] = self

    def keep(self, value: Any) -> int:
        self.objects[number := next(_numbers)] = value
        return number

    def keep_error(self, error: BaseException) -> int:
        if len(self._errors) >= _MOST_ERRORS:
            del self._errors[next(iter(self._errors))]
        self._errors[number := next(_numbers)] = error
        return number

    async def close(self) -> None:
        while self.clean_ups:
            await self.clean_ups.pop()()

    def clear(self) -> None:
        """Let go of everything, since an error's traceback may lead back here."""
        self.objects.clear()
        self._errors.clear()


def state_of(number: Any) -> CallState:
    return _states[int(number)]


def kept_error(call: int, number: int) -> BaseException:
    return state_of(call)._errors[number]


def call_number(interpreter: Interpreter) -> Traced:
    """Return the tensor that names the call's state."""
    if interpreter.call_state is None:
        if interpreter.captures.is_open:
            interpreter.call_state = interpreter.captures.new_input(CALL_STATE, INT)
        else:
            interpreter.call_state = Traced(_RunState(interpreter), INT)
    return interpreter.call_state


class _RunState:
    """In someone else's graph no feed can name the state, so a node makes one that lasts as long as its run."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._graph = interpreter.graph
        self._tensor: Any = None

    def __call__(self) -> Any:
        if self._tensor is None or not is_present(self._tensor.node):
            with outermost(self._graph):
                self._tensor = async_node(self._graph, "call", _open_for_run, [], [INT]).outputs[0]
        return self._tensor


async def _open_for_run() -> list[int]:
    state = CallState()
    weakref.finalize(next(enclosing_runs()), state.clear)
    return [state.number]


def captured_object(interpreter: Interpreter, value: Any) -> int:
    """Return the number under which each call's state has what that call reads in place of `value`."""
    place = interpreter.captures.place_of(value) or interpreter.captures.guards.constant(value)
    return interpreter.captures.passed.setdefault(place, -1 - len(interpreter.captures.passed))
