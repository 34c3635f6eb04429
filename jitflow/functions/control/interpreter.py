"""Runs bytecode over traced values, one instruction at a time.

Where a jump depends on a traced value, control may be at several instructions at once, each with a flag. The earliest
runs in one branch of a cond and the rest in the other, each as far as it can go alone, and then the states are joined.
So `break`, `return`, `and` and exceptions need no rules of their own.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from types import FunctionType
from typing import Any, cast

from jitflow.build.context import CURRENT
from jitflow.build.control_flow import construct
from jitflow.build.core import static_shape
from jitflow.build.graph import Graph
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import NeedsValueError, Traced
from jitflow.errors import OpError
from jitflow.functions.bytecode.flow import flow_of
from jitflow.functions.bytecode.instructions import EXCEPTION
from jitflow.functions.control.failures import Failure, Wants, wants_of
from jitflow.functions.control.waiting import Waiting
from jitflow.functions.state.captures import Captures, Hints
from jitflow.functions.state.heap import Heap, contents_of, tuple_like
from jitflow.functions.state.joins import Join, State
from jitflow.functions.state.values import (
    ABSENT,
    RAISE,
    RETURN,
    UNBOUND,
    Choice,
    Conflict,
    ConflictError,
    Deferred,
    Exit,
    Exits,
    Flag,
    Line,
    Outcome,
    Site,
    Split,
    negated,
)
from jitflow.graph.lowering import Cond
from jitflow.graph.scopes import Scope
from jitflow.ops.static import Static, either

InstructionRule = Callable[["Interpreter", Any], Exits | None]
RULES: dict[str, InstructionRule] = {}  # by instruction; each changes the stack, or returns where control goes


def instruction(names: str) -> Callable[[InstructionRule], InstructionRule]:
    def register(rule: InstructionRule) -> InstructionRule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


class Raised(BaseException):
    """Carries an exception that Python itself would raise here, and that the function may therefore catch."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _Kept:
    """An exception that was met in the conversion. Those that read the same are joined as one."""

    def __init__(self, error: Exception) -> None:
        self._error = error.with_traceback(None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Kept) and repr(self._error) == repr(other._error)

    def copy(self) -> Exception:
        return copy.copy(self._error)


class Frame:
    def __init__(self, function: FunctionType, variables: dict[str, Any], consumer: Any = None) -> None:
        self.function, self.flow = function, flow_of(function.__code__)
        self.locals = {EXCEPTION: None, **variables}
        self.consumer = consumer  # of a generator: it is called with each value, and returns whether to stop
        self.stack: list[Any] = []
        self.keywords: tuple[str, ...] = ()  # of the next call
        self.index = 0
        self.is_users = not (function.__module__ or "").startswith("jitflow.functions.")

    @property
    def line(self) -> Line:
        code = self.function.__code__
        return Line(code.co_filename, self.flow.instructions[self.index].line, code.co_name)

    def held(self) -> list[Any]:
        live = [self.locals[name] for name in sorted(self.flow.live[self.index]) if name in self.locals]
        return [*self.stack, *live, self.consumer]


class Interpreter:
    """`call` and `run_loop` are from the modules above this one, which in turn work through the interpreter."""

    def __init__(
        self,
        graph: Graph,
        hints: Hints,
        history: dict[Hashable, Any] | None,
        call: Callable[[Interpreter, Any, Sequence[Any], dict[str, Any]], Any],
        run_loop: Callable[[Interpreter, int, Sequence[Any]], Exits],
    ) -> None:
        self.graph, self.hints, self.heap = graph, hints, Heap()
        self.captures = Captures(graph, self.heap, hints, history)
        self.frames: list[Frame] = []
        self.tokens: tuple[Any, Any] = True, True  # see `effects/order.py`
        self.waiting = Waiting(graph)
        self.sites: dict[tuple[str, int], Site] = {}  # how each line that built a node was first reached
        self.loops: dict[str, Hashable] = {}  # by frame name, the key of each loop in the hints
        self.unrolled_copies = 1  # how many times the current instruction is being repeated by unrolling
        self.parallel: list[Any] = []  # the `jf.parallel` loops around the current instruction
        self.call_state: Traced | None = None
        self._call, self._run_loop = call, run_loop
        self._narrowed: dict[Choice, Any] = {}

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def site(self) -> Site:
        return tuple([frame.line for frame in self.frames if frame.is_users])

    @property
    def is_catching(self) -> bool:
        return any(frame.flow.catches(frame.index) for frame in self.frames)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Return what a call gives, or an `Outcome` if it may raise."""
        return self._call(self, function, args, kwargs)

    def run_frame(self, frame: Frame) -> Any:
        """Return a call's result, or an `Outcome` if it may raise."""
        self.frames.append(frame)
        try:
            exits = self.run({0: Exit(True, ())}, 0)
        finally:
            self.frames.pop()
        if self.frames:
            self._note_line()
        return Outcome(exits) if RAISE in exits else exits[RETURN].stack[0]

    def run(self, exits: Exits, blocked: int) -> Exits:
        """Go on until every way has left the frame or come to a `blocked` instruction."""
        flow = self.frame.flow
        while ready := [target for target in exits if target >= 0 and not blocked >> target & 1]:
            first = min(ready, key=flow.rank.__getitem__)
            if len(exits) > 1:
                others = reduce(int.__or__, [flow.reach[each] for each in ready if each != first], 0)
                exits = self.dispatch(
                    exits,
                    first,
                    partial(self.run, blocked=blocked | others),
                    partial(self.run, blocked=blocked | flow.reach[first]),
                )
            elif first in flow.loops:
                exits = self._run_loop(self, first, exits[first].stack)
            else:
                exits = self.step(first, exits[first].stack)
        return exits

    def dispatch(
        self, exits: Exits, target: int, action: Callable[[Exits], Exits], otherwise: Callable[[Exits], Exits] = dict
    ) -> Exits:
        """Apply `action` where control is at `target`, and `otherwise` where it is at any of the other exits."""
        own, rest = {target: exits[target]}, {each: exit for each, exit in exits.items() if each != target}
        if not rest:
            return action(own)
        self.frame.stack = [value for exit in exits.values() for value in exit.stack]
        return self.branch(exits[target].flag, partial(self._alone, action, own), partial(self._alone, otherwise, rest))

    def _alone(self, action: Callable[[Exits], Exits], exits: Exits) -> Exits:
        if len(exits) > 1:
            return action(exits)
        ((target, exit),) = exits.items()
        if exit.knows is None:
            return action({target: Exit(True, exit.stack)})
        choice, value = exit.knows
        with self._narrowing(choice, value):
            self.frame.locals = {name: value if held is choice else held for name, held in self.frame.locals.items()}
            return action({target: Exit(True, tuple([value if held is choice else held for held in exit.stack]))})

    @contextmanager
    def _narrowing(self, choice: Choice, value: Any) -> Iterator[None]:
        outer, self._narrowed = self._narrowed, {**self._narrowed, choice: value}
        try:
            yield
        finally:
            self._narrowed = outer

    def branch(self, flag: Flag, if_true: Callable[[], Exits], if_false: Callable[[], Exits]) -> Exits:
        """Build a cond from two continuations of the current state, and go on from their join."""
        if not isinstance(flag, Traced) or flag.is_constant:
            return if_true() if flag else if_false()
        graph, frame, states = self.graph, self.frame, []
        variables, tokens, index = frame.locals, self.tokens, frame.index
        start = self.heap.snapshot([*variables.values(), *frame.stack, *self.outer_values()])
        predicate, first_node = flag.tensor, graph._next_id

        def side(continuation: Callable[[], Exits], scope: Scope) -> list[Any]:
            self.heap.restore(start)
            frame.locals, frame.index, self.tokens = dict(variables), index, tokens
            with graph._building_in(scope):
                states.append(self.state(continuation()))
            return []

        with construct(graph, "if", is_scope=False) as placing:
            cond = Cond(graph._scope, predicate._port, partial(side, if_true), partial(side, if_false), **placing)
            join, sides = Join(self.heap, states, first_node, flag), []
            for path, scope in enumerate(reversed(cond.branches)):
                with graph._building_in(scope):
                    sides.append(join.tensors(path))
            merged = []
            for phi, *tensors in zip(join.phis, *sides, strict=True):
                ports = [scope.capture(x._port) for scope, x in zip(cond.branches, reversed(tensors), strict=True)]
                merged.append(graph._output(*cond.add_result(*ports)))
                shapes = [
                    static_shape(x) for x, source in zip(tensors, phi.sources, strict=True) if source is not ABSENT
                ]
                shape = None if phi.result.rank is None or not shapes else reduce(either, shapes)
                merged[-1].node._statics = [Static(shape), Static(())]
        return self.enter(join.bind(merged))

    def outer_values(self) -> list[Any]:
        return [self.frame.consumer, *(value for frame in self.frames[:-1] for value in frame.held())]

    def state(self, exits: Exits) -> State:
        frame, outer = self.frame, self.outer_values()
        live = frozenset().union(*[frame.flow.live[target] for target in exits if target >= 0])
        variables = {name: frame.locals.get(name, UNBOUND) for name in live}
        stacks = [value for exit in exits.values() for value in exit.stack]
        return State(exits, variables, self.tokens, outer, self.heap.snapshot([*variables.values(), *stacks, *outer]))

    def enter(self, state: State) -> Exits:
        self.frame.locals, self.tokens = dict(state.locals), state.tokens
        return state.exits

    def step(self, index: int, stack: Sequence[Any], rule: InstructionRule | None = None) -> Exits:
        """Run one instruction, or `rule` in its place."""
        frame = self.frame
        frame.index, frame.stack, keywords = index, list(stack), frame.keywords
        current = frame.flow.instructions[index]
        self._note_line()
        node_count, token = self.graph._node_count, self.tokens[0]
        try:
            exits = (rule or RULES[current.name])(self, current.argument)
        except Split as split:
            frame.stack = list(stack)
            return self._split(split, partial(self._step_again, index, stack, rule, keywords))
        except Raised as raised:
            return self.throw(self._exception(raised.error), stack)
        except Failure:
            raise
        except (ConversionError, RecursionError) as error:
            raise Failure(error, self.site, self.wants(error)) from None
        except Exception as error:
            if (self.is_catching and not isinstance(error, ArithmeticError | IndexError)) or _is_jitflows(error):
                raise Failure(error, self.site, Wants()) from None
            return self.throw(self._exception(error), stack)
        if not self.parallel:
            self.waiting.delay(node_count, token)
        if exits is not None:
            return exits
        if not frame.stack or not isinstance(outcome := frame.stack[-1], Outcome):
            return {index + 1: Exit(True, tuple(frame.stack))}
        frame.index, below, exits = index, tuple(frame.stack[:-1]), {}
        if returned := outcome.exits.get(RETURN):
            exits[index + 1] = Exit(returned.flag, below + returned.stack)
        return exits | self.throw(outcome.exits[RAISE].stack[0], stack, outcome.exits[RAISE].flag)

    def _step_again(self, index: int, stack: Sequence[Any], rule: Any, keywords: tuple[str, ...]) -> Exits:
        self.frame.keywords = keywords
        return self.step(index, stack, rule)

    def _split(self, split: Split, again: Callable[[], Exits]) -> Exits:
        def side(value: Any) -> Exits:
            with self._narrowing(split.choice, value):
                if any(alternative is UNBOUND for _, alternative in split.current.alternatives):
                    self.frame.locals = {n: value if x is split.choice else x for n, x in self.frame.locals.items()}
                return again()

        (flag, first), *others = split.current.alternatives
        return self.branch(flag, partial(side, first), partial(side, Choice.of(others)))

    def _note_line(self) -> None:
        frame, context = self.frame, CURRENT.get()
        if frame.is_users and context.origin != (origin := frame.line[:2]):
            CURRENT.set(context._replace(origin=origin))
            self.sites.setdefault(origin, self.site)

    def wants(self, error: BaseException) -> Wants:
        """Return what another attempt might do differently."""
        if isinstance(error, ConflictError):
            return Wants(loops=[error.loop] if error.loop else [])
        return wants_of(error.traced, self.captures, self.loops) if isinstance(error, NeedsValueError) else Wants()

    def _exception(self, error: Exception) -> Deferred:
        return Deferred(_Kept.copy, (_Kept(error),), {}, type(error), self.site)

    def throw(self, exception: Any, stack: Sequence[Any], flag: Flag = True) -> Exits:
        """Return the exit by which an exception leaves the current instruction."""
        handler = self.frame.flow.instructions[self.frame.index].handler
        if handler is None:
            return {RAISE: Exit(flag, (exception,))}
        kept = list(stack[: handler.depth])
        # From Python 3.12, a comprehension's handler drops the unfinished result, whose length differs between paths.
        opening = [each.name for each in self.frame.flow.instructions[handler.target : handler.target + 2]]
        if opening == ["SWAP", "POP_TOP"]:
            kept[-1] = None
        return {handler.target: Exit(flag, (*kept, *[None] * handler.pushes_position, exception))}

    def fork(self, flag: Flag, if_true: int, if_false: int) -> Exits:
        stack = tuple(self.frame.stack)
        if if_true == if_false or not isinstance(flag, Traced) or flag.is_constant:
            return {if_true if if_true == if_false or flag else if_false: Exit(True, stack)}
        return {if_true: Exit(flag, stack), if_false: Exit(negated(flag), stack)}

    def narrowed(self, value: Any) -> Any:
        while isinstance(value, Choice) and value in self._narrowed:
            value = self._narrowed[value]
        return value

    def settled(self, value: Any) -> Any:
        """Return a value that is about to be looked at. For a choice, the instruction is run once for each case."""
        current = self.narrowed(value)
        if isinstance(current, Choice):
            raise Split(value, current)
        if type(current) in (list, dict, set) and isinstance(first := next(iter(current), None), Conflict):
            raise ConflictError(first)
        return current

    def settled_deeply(self, value: Any) -> Any:
        """Return a nest with all that it holds settled. Its lists and dicts are copies only if they held choices."""
        value = self.settled(value)
        if not isinstance(value, tuple | list | dict | slice):
            return value
        parts = self.heap.children(value) if not isinstance(value, dict) else tuple(value.values())
        items = [self.settled_deeply(part) for part in parts]
        if all(item is part for item, part in zip(items, parts, strict=True)):
            return value
        if isinstance(value, dict):
            return type(value)(zip(contents_of(value).keys or (), items, strict=True))
        return (
            slice(*items)
            if isinstance(value, slice)
            else items
            if type(value) is list
            else tuple_like(cast(Any, value), items)
        )

    def pop(self) -> Any:
        return self.settled(self.frame.stack.pop())

    def take(self, count: int) -> list[Any]:
        """Pop several values, which are only to be moved."""
        stack = self.frame.stack
        taken = stack[len(stack) - count :]
        del stack[len(stack) - count :]
        return taken

    def push(self, *values: Any) -> None:
        self.frame.stack += values


def native(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function of Python's own, whose exceptions are those that the program would get."""
    try:
        return function(*args, **kwargs)
    except (OpError, RecursionError):
        raise
    except Exception as error:
        raise Raised(error) from None


def plain(result: Any) -> Any:
    """Return the result of a call that an instruction makes on its way, and from which it cannot pass exceptions on."""
    if isinstance(result, Outcome):
        raise ConversionError("a method that may raise is not supported here; call it by name")
    return result


def _is_jitflows(error: Exception) -> bool:
    """Return whether an error is one that jitflow gives for a misuse of itself, whatever the values."""
    return isinstance(error, OpError) and error.node is None
