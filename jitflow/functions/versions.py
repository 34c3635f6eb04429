"""A function's versions. Each is a graph with its session, for the calls that pass its guards."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jitflow.build.context import CURRENT, Context
from jitflow.build.graph import Graph
from jitflow.build.ndarray.values import Traced
from jitflow.errors import UnimplementedError
from jitflow.functions.conversion import Attempt, History, Style, convert
from jitflow.functions.effects.calls import CALL_STATE, CallState
from jitflow.functions.effects.native_draws import DrawOpDef
from jitflow.functions.effects.order import nodes_of
from jitflow.functions.state.guards import Place
from jitflow.functions.state.packing import Packer, Unpack
from jitflow.functions.state.values import RAISE, RETURN, Choice, Deferred, Outcome
from jitflow.ops.user import UserOpDef
from jitflow.sched.forking import survive_forks
from jitflow.session.api.session import Session

_MOST_VERSIONS = 32


class Settings(NamedTuple):
    jit: str = "auto"
    threads: int | None = None
    device: str | None = None
    has_python: bool = True  # a call can be left to the plain function, which a transform lacks


def _raise(error: BaseException) -> NoReturn:
    try:
        raise error
    finally:
        del error  # its traceback holds this frame


class Version:
    """`read` gives a call's feeds and then its `extras`: the objects that it writes to, returns or gives its ops."""

    def __init__(self, attempt: Attempt, settings: Settings) -> None:
        interpreter, result = attempt.interpreter, attempt.result
        captures = interpreter.captures
        self._extras: dict[Place, int] = {}
        arrays = {id(array): place for array, place in captures.arrays}

        def original(value: Any) -> Unpack | None:
            place = arrays.get(id(value)) or captures.origin_of(value) or captures.place_of(value)
            return place and itemgetter(-1 - self._extra(place))

        packer = Packer(interpreter.heap, captures, original)
        self._unpack = packer.pack(_value_of(result))
        written = [(array, place) for array, place in captures.arrays if _is_written(array, interpreter.heap.inputs)]
        self._writes = [(self._extra(place), packer.place(array)) for array, place in written]
        self._arrays = [self._extra(place) for place in arrays.values()] if written else []
        self._passed = {number: self._extra(place) for place, number in captures.passed.items()}
        self.unpack_yielded = attempt.emitter.unpackers
        self.sites, self.is_specialised = interpreter.sites, bool(interpreter.hints.static)

        inputs = [source for source in captures.inputs if source.is_used and source.place is not CALL_STATE]
        states = [source for source in captures.inputs if source.is_used and source.place is CALL_STATE]
        self._feed_count, self._has_state = len(inputs), bool(states)
        self.captured_feeds = frozenset(
            at for at, each in enumerate(inputs) if each.shape and not each.place.is_argument
        )
        self.read = captures.guards.reader(
            [(source.place, source.conversion) for source in inputs] + [(place, None) for place in self._extras]
        )
        self.fetches, self.feeds = packer.tensors, [source() for source in inputs + states]
        self.targets = list(nodes_of(interpreter.tokens))
        self.graph, self._settings = interpreter.graph, settings
        definitions = {type(node._definition) for node in self.graph.nodes}
        self.borrows_generators = DrawOpDef in definitions and not any(issubclass(x, UserOpDef) for x in definitions)
        self.is_simple = not self._extras and not self._has_state  # a call is then just one of the callable

    def _extra(self, place: Place) -> int:
        return self._extras.setdefault(place, len(self._extras))

    def open(self) -> None:
        self.session = Session(self.graph, jit=self._settings.jit, threads=self._settings.threads)
        self.callable = self.session.make_callable(self.fetches, self.feeds, targets=self.targets)
        self.callable._arrange = self._unpack if self.is_simple else list

    def can_run(self, values: Sequence[Any]) -> bool:
        """Return whether no array that the call writes to overlaps another, which the graph takes to be apart."""
        extras = values[self._feed_count :]
        pairs = [(extras[one], extras[other]) for one, _ in self._writes for other in self._arrays if other != one]
        return not any(np.may_share_memory(*pair) for pair in pairs)

    def begin(self, values: Sequence[Any]) -> tuple[Sequence[Any], CallState | None]:
        """Return the feeds of a call, and its state if it needs one."""
        feeds, extras = values[: self._feed_count], values[self._feed_count :]
        if not self._has_state:
            return feeds, None
        state = CallState({number: extras[place] for number, place in self._passed.items()})
        return (*feeds, np.int64(state.number)), state

    def finish(self, results: Any, values: Sequence[Any]) -> Any:
        """Return what the call gives, from what the callable has."""
        if self.is_simple:
            return results
        extras = values[self._feed_count :]
        for extra, result in self._writes:
            extras[extra][...] = results[result]
        return self._unpack([*results, *reversed(extras)])

    @property
    def writes_arguments(self) -> bool:
        return bool(self._writes)


def _value_of(result: Any) -> Any:
    if not isinstance(result, Outcome):
        return result
    flag, (exception,), _ = result.exits[RAISE]
    raising = Deferred(_raise, (exception,), {}, None)
    return Choice([(flag, raising), (True, result.exits[RETURN].stack[0])]) if RETURN in result.exits else raising


def _is_written(array: Traced, inputs: dict[int, Any]) -> bool:
    return bool(array.stale) or array.contents is not inputs[id(array)][1].contents


class Versions:
    """The most recently used come first. Versions for particular sizes or numbers are made only up to a bound."""

    def __init__(self, function: Callable[..., Any], style: Style, settings: Settings) -> None:
        self.function, self.style, self.settings = function, style, settings
        self.all: list[Version] = []
        self._history: History = {}
        self._specialised_count = 0
        self._general: list[Callable[..., Any]] = []  # the guards of the calls that are left to Python
        self.after_fork()
        survive_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Version, Sequence[Any]] | None:
        for position, version in enumerate(versions := self.all):
            if (values := version.read(args, kwargs)) is not None:
                if position:
                    self.all = [version, *(other for other in versions if other is not version)]
                return version, values
        return None

    def find_or_make(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Version, Sequence[Any]] | None:
        """Return None if the call would need yet another specialised version."""
        with self._lock:
            if (found := self.find(args, kwargs)) is None:
                if any(read(args, kwargs) is not None for read in self._general):
                    return None
                found = self._add(args, kwargs)
            return found

    def _add(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Version, Sequence[Any]]:
        token = CURRENT.set(Context(device=self.settings.device or ""))
        try:
            version, general = convert(
                Graph._internal(), self.function, self.style, args, kwargs, self._history, self._made
            )
        finally:
            CURRENT.reset(token)
        self._specialised_count += version.is_specialised
        if version.is_specialised and self._specialised_count >= _MOST_VERSIONS and self.settings.has_python:
            self._general = [general, *self._general[: _MOST_VERSIONS - 1]]
        if (values := version.read(args, kwargs)) is None:
            raise _unstable()
        version.open()
        self.all = [version, *self.all[: _MOST_VERSIONS - 1]]
        return version, values

    def _made(self, attempt: Attempt) -> tuple[Version, Callable[..., Any]]:
        return Version(attempt, self.settings), attempt.interpreter.captures.guards.reader([], is_lenient=True)


def _unstable() -> Exception:
    return UnimplementedError(
        "the function reads an attribute that gives another object each time; pass that as an argument"
    )
