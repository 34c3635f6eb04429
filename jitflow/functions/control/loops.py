"""Turns a loop of the bytecode into a loop of the graph, or unrolls it.

Which values a loop carries, and in which dtypes, is found as a fixed point. The body is built from the join of the
states that have come to its header so far. If it ends in a state that widens that join, it is built again.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from jitflow.build.context import changed
from jitflow.build.control_flow import construct
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import NeedsValueError, Traced, as_traced
from jitflow.functions.control.failures import Failure
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.control.speculation import Speculation
from jitflow.functions.semantics.iteration import exhaust, take_next
from jitflow.functions.state.iterators import Iterator, parallel_limit
from jitflow.functions.state.joins import Join, State
from jitflow.functions.state.values import RETURN, Choice, Exit, Exits
from jitflow.graph.lowering import Loop
from jitflow.graph.node import Port
from jitflow.graph.scopes import Scope
from jitflow.ops.static import Static

_MOST_COPIES = 8  # of a loop's body that are made unasked, those of the loops around it included
_MOST_COPIES_IN_COMPREHENSION = 32
_MOST_UNROLLED = 2048
_MOST_UNROLLED_UNDER_CONDITIONS = 64
_MOST_TRIALS = 16
_COLLECTING = frozenset(["LIST_APPEND", "SET_ADD", "MAP_ADD"])


class _Widened(BaseException):
    """The body has ended in a state that the loop's variables cannot hold."""


def run_loop(interpreter: Interpreter, header: int, stack: Sequence[Any]) -> Exits:
    """Return the ways by which control leaves a loop that it has come to."""
    interpreter.frame.index = header
    try:
        return _Loop(interpreter, header, tuple(stack)).run()
    except ConversionError as error:
        interpreter.frame.index = header
        raise Failure(error, interpreter.site, interpreter.wants(error)) from None


class _Loop:
    def __init__(self, interpreter: Interpreter, header: int, stack: tuple[Any, ...]) -> None:
        self._interpreter, self._header, self._stack = interpreter, header, stack
        self._flow = flow = interpreter.frame.flow
        self._blocked = ~flow.loops[header] | 1 << header
        self._key: Hashable = tuple([(frame.function.__code__, frame.index) for frame in interpreter.frames])
        self._is_for = flow.instructions[header].name == "FOR_ITER"
        self._limit: int | None = None

    def run(self) -> Exits:
        interpreter, is_hinted = self._interpreter, self._key in self._interpreter.hints.unrolled
        if not self._is_for:
            return self._unrolled(1) if is_hinted else self._rolled()
        iterator = interpreter.narrowed(self._stack[-1])
        if isinstance(iterator, Choice):
            return interpreter.step(self._header, self._stack, self._run_for_each_case)
        self._stack = (*self._stack[:-1], iterator)
        count = iterator.remaining()
        if isinstance(count, Traced) and is_hinted and not iterator.is_static:
            raise NeedsValueError(count, "the length of this loop")
        self._limit = parallel_limit(iterator) if self._flow.loop_has(self._header, _CALLING) else None
        if is_hinted or iterator.is_static or self._is_short(count):
            return self._unrolled(1 if isinstance(count, Traced) else count)
        return self._rolled()

    def _run_for_each_case(self, interpreter: Interpreter, _: Any) -> Exits:
        interpreter.settled(self._stack[-1])
        return run_loop(interpreter, self._header, self._stack)

    def _is_short(self, count: Any) -> bool:
        if isinstance(count, Traced) or (self._limit and count):
            return False
        most = _MOST_COPIES_IN_COMPREHENSION if self._flow.loop_has(self._header, _COLLECTING) else _MOST_COPIES
        return count <= 1 or count * self._interpreter.unrolled_copies <= most

    def _iteration(self, exits: Exits, rule: Any = None) -> Exits:
        interpreter = self._interpreter
        ends = interpreter.run(interpreter.step(self._header, exits[self._header].stack, rule), self._blocked)
        return {target: self._without_iterator(target, exit) for target, exit in ends.items()} if self._is_for else ends

    def _without_iterator(self, target: int, exit: Exit) -> Exit:
        """Return an exit without the loop's iterator.

        A way out only pops the iterator. Were it kept, its position would be joined with that of the way on.
        """
        slot = len(self._stack) - 1
        if target == self._header or target < 0 or not exit.stack[slot : slot + 1]:
            return exit
        is_iterator = isinstance(exit.stack[slot], Iterator)
        return exit._replace(stack=(*exit.stack[:slot], None, *exit.stack[slot + 1 :])) if is_iterator else exit

    def _unrolled(self, count: int) -> Exits:
        interpreter, exits = self._interpreter, {self._header: Exit(True, self._stack)}
        copies, done, conditional = interpreter.unrolled_copies, 0, 0
        interpreter.unrolled_copies *= max(count, 1)
        try:
            while self._header in exits:
                done, conditional = done + 1, conditional + (len(exits) > 1 and not self._is_for)
                if max(done, count) > _MOST_UNROLLED or conditional > _MOST_UNROLLED_UNDER_CONDITIONS:
                    raise ConversionError("this loop goes over Python's objects, and is too long to be unrolled")
                exits = self._unrolled_iteration(exits)
        finally:
            interpreter.unrolled_copies = copies
        return exits

    def _unrolled_iteration(self, exits: Exits) -> Exits:
        return self._interpreter.dispatch(exits, self._header, self._iteration)

    def _rolled(self) -> Exits:
        interpreter, graph = self._interpreter, self._interpreter.graph
        speculation = Speculation(interpreter) if self._limit else None
        states = [interpreter.state({self._header: Exit(True, self._stack)})]
        join = Join(interpreter.heap, states, first_node := graph._next_id, loop=self._key)
        for _ in range(_MOST_TRIALS):
            trial = _Trial(self, join, states, first_node, speculation)
            try:
                with graph._transaction():
                    exits = trial.build()
                    break
            except _Widened:
                join = trial.next_join
        else:
            raise ConversionError("the variables of this loop change their types or numbers of axes without end")
        if speculation:
            speculation.close()
        if not self._is_for:
            return _without(exits, self._header)
        return interpreter.dispatch(
            exits, self._header, lambda own: interpreter.step(self._header, own[self._header].stack, exhaust)
        )


_CALLING = frozenset(["CALL", "CALL_UNPACKED", "GET_AWAITABLE"])


def _without(exits: Exits, header: int) -> Exits:
    rest = {target: exit for target, exit in exits.items() if target != header}
    if not rest:
        return {RETURN: Exit(True, (None,))}  # the loop never ends, so this is never reached
    return {target: Exit(True, exit.stack) for target, exit in rest.items()} if len(rest) == 1 else rest


class _Trial:
    """One attempt at building a loop, with the variables that `join` has."""

    def __init__(
        self, loop: _Loop, join: Join, states: list[State], first_node: int, speculation: Speculation | None
    ) -> None:
        self._loop, self._interpreter, self._header = loop, loop._interpreter, loop._header
        self._join, self._states, self._first_node, self._speculation = join, states, first_node, speculation
        self.next_join = join

    def build(self) -> Exits:
        interpreter, graph = self._interpreter, self._interpreter.graph
        # A body's constants wait for the loop's first variable, so under jf.parallel no call may delay that one.
        pacing = [as_traced(True).tensor] if self._speculation else []
        initial = [tensor._port for tensor in (*pacing, *self._join.tensors(0))]
        with (
            interpreter.waiting.loop_after(True if interpreter.parallel else self._states[0].tokens[0]) as effects,
            changed(controls=effects),
            construct(graph, "for" if self._loop._is_for else "while") as placing,
        ):
            interpreter.loops[placing["name"]] = self._loop._key
            window = self._loop._limit or 1
            built = Loop(graph._scope, initial, self._test, self._body, parallel_iterations=window, **placing)
        interpreter.frame.index = self._header
        return self._bind(self._own(built.results))

    def _own(self, ports: Sequence[Port]) -> Sequence[Port]:
        """Return the ports of the variables that the join has."""
        return ports[len(ports) - len(self._join.phis) :]

    def _bind(self, ports: Sequence[Port]) -> Exits:
        return self._interpreter.enter(self._join.bind([self._interpreter.graph._output(*port) for port in ports]))

    def _test(self, scope: Scope, ports: list[Port]) -> Port:
        for port, phi in zip(own := self._own(ports), self._join.phis, strict=True):
            # Only the rank is sure to hold in every iteration. The planner works out the sizes.
            rank = phi.result.rank
            port.node._statics = [Static(None if rank is None else (None,) * rank), Static(())]
        with self._interpreter.graph._building_in(scope):
            flag, stack, _ = self._bind(own)[self._header]
            if self._loop._is_for:
                iterator: Iterator = stack[-1]
                goes_on = self._speculation.is_running(iterator) if self._speculation else flag
                flag = iterator.has_next() if goes_on is True else goes_on & iterator.has_next()
            return as_traced(flag).tensor._port

    def _body(self, scope: Scope, ports: list[Port]) -> list[Port]:
        interpreter, loop = self._interpreter, self._loop
        with interpreter.graph._building_in(scope):
            exits = self._bind(own := self._own(ports))
            if self._speculation:
                exits = self._speculation.iteration(
                    exits, self._header, own, partial(interpreter.run, blocked=loop._blocked)
                )
            else:
                exits = loop._iteration(exits, take_next if loop._is_for else None)
            self._states.append(interpreter.state(exits))
            self.next_join = Join(interpreter.heap, self._states, self._first_node, loop=loop._key)
            if self.next_join.signature != self._join.signature:
                raise _Widened
            return ports[: len(ports) - len(own)] + [tensor._port for tensor in self.next_join.tensors(-1)]
