"""Emits a Python function, from the control-flow graph that Numba's front end makes of its bytecode.

It uses basic block versioning: a block is emitted once for each set of types that reaches it. So a variable may be an
int on one path and a float on another, as in Python, where type inference would make it a float on both.
"""

from __future__ import annotations

import inspect
import operator
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numba.core import ir
from numba.core.compiler import run_frontend

from jitflow.codegen.scalars import expressions
from jitflow.codegen.scalars.arithmetic import Arithmetic
from jitflow.codegen.scalars.numbers import DTYPES, INT_BITS, Number
from jitflow.codegen.scalars.sequences import Inlined, Iterator
from jitflow.codegen.scalars.target import Block, Target, Variable
from jitflow.ops.maths.primitives import Scalar

_MOST_VERSIONS = 2000
_MOST_FRAMES = 40
_ARGUMENTS = ""  # the name under which a frame holds its arguments
_SMALL_BITS = 32  # ints that may meet others at a block are told apart only as small or not


class NotCompilable(TypeError):
    """No path through the function reaches a result."""


def emit_function(target: Target, function: Any, elements: Sequence[Scalar], dtype: np.dtype[Any]) -> Variable:
    """Emit a call on one element of each tensor, and return the variable that holds its result."""
    return _Translator(target, dtype).run(function, elements)


class _Code:
    def __init__(self, function: Any) -> None:
        parsed = run_frontend(function, inline_closures=True)
        self.blocks, self.signature = parsed.blocks, inspect.signature(function)
        self._live = parsed.variable_lifetime.livemap
        statements = [each for block in self.blocks.values() for each in block.body]
        self.assignments = Counter(each.target.name for each in statements if isinstance(each, ir.Assign))

    def live_at(self, label: int, index: int) -> set[str]:
        block = self.blocks[label]
        if not index:
            return set(self._live[label])
        later = {variable.name for statement in block.body[index:] for variable in statement.list_vars()}
        return later.union(*[self._live[successor] for successor in block.terminator.get_targets()])


@dataclass
class _Frame:
    """A call in progress. That of a caller stands at the assignment that waits for the callee."""

    code: _Code
    label: int
    index: int
    names: dict[str, Any]


class _Translator:
    def __init__(self, target: Target, dtype: np.dtype[Any]) -> None:
        self._target, self._n, self._dtype = target, Arithmetic(target), dtype
        self._result, self._exit = target.variable(dtype), target.new_block()
        self._code_of = cache(_Code)
        self._versions: dict[Hashable, tuple[Block, list[Variable]]] = {}
        self._waiting: deque[tuple[Block, list[Variable], list[_Frame]]] = deque()
        self._kept: list[list[_Frame]] = []  # keys hold the ids of their objects
        self._problems: list[Exception] = []
        self._returns = False

    def run(self, function: Any, elements: Sequence[Scalar]) -> Variable:
        arguments = [self._n.item(element) for element in elements]
        self._or_fault(lambda: self._give([], expressions.call(self._n, function, arguments, {})))
        while self._waiting:
            if len(self._versions) > _MOST_VERSIONS:
                raise NotCompilable("the function has too many paths")
            self._or_fault(lambda: self._emit_block(*self._waiting.popleft()))
        if not self._returns:
            raise NotCompilable(f"the function cannot be compiled: {[*self._problems, 'it never returns'][0]}")
        self._target.enter(self._exit)
        return self._result

    def _or_fault(self, emit: Callable[[], None]) -> None:
        try:
            emit()
        except Exception as problem:  # Python raises it too, or can do what has no translation
            self._problems.append(problem)
            self._target.fail_if(self._n.of(True).value)
            self._target.jump(self._exit)

    def _emit_block(self, block: Block, variables: list[Variable], frames: list[_Frame]) -> None:
        self._target.enter(block)
        values = (variable.get() for variable in variables)
        frames = [
            replace(frame, names={name: _filled(value, values) for name, value in frame.names.items()})
            for frame in frames
        ]
        frame, names = frames[-1], frames[-1].names
        *body, last = frame.code.blocks[frame.label].body
        for statement in body[frame.index :]:
            if not isinstance(statement, ir.Assign):
                raise TypeError(f"a statement on line {statement.loc.line} is not compiled")
            value = self._evaluate(statement.value, names)
            if isinstance(value, Inlined):
                return self._give(frames, value)
            names[statement.target.name] = value
            frame.index += 1
        if isinstance(last, ir.Return):
            self._give(frames[:-1], names[last.value.name])
        elif isinstance(last, ir.Jump):
            self._follow(frames, last.target)
        elif isinstance(last, ir.Branch):
            self._branch(frames, names[last.cond.name], last.truebr, last.falsebr)
        else:
            raise TypeError(f"it raises on line {last.loc.line}")

    def _give(self, frames: list[_Frame], value: Any) -> None:
        """Hand a value to the frame that waits for it, or step into the function that will."""
        if isinstance(value, Inlined):
            if len(frames) == _MOST_FRAMES:
                raise TypeError("its calls are nested too deeply")
            code = self._code_of(value.function)
            bound = code.signature.bind(*value.arguments, **dict(value.keywords))
            bound.apply_defaults()
            self._go([*frames, _Frame(code, min(code.blocks), 0, {_ARGUMENTS: tuple(bound.arguments.values())})])
        elif frames:
            *callers, frame = frames
            name = frame.code.blocks[frame.label].body[frame.index].target.name
            self._go([*callers, replace(frame, index=frame.index + 1, names=frame.names | {name: value})])
        else:
            self._result.set(self._n.result(self._n.of(value), self._dtype))
            self._target.jump(self._exit)
            self._returns = True

    def _branch(self, frames: list[_Frame], condition: Any, if_true: int, if_false: int) -> None:
        if expressions.is_constant(condition):
            return self._follow(frames, if_true if condition else if_false)
        edges = self._target.new_block(), self._target.new_block()
        self._target.branch(self._n.truth(self._n.of(condition)), *edges)
        for edge, label in zip(edges, (if_true, if_false), strict=True):
            self._target.enter(edge)
            self._follow(frames, label)

    def _follow(self, frames: list[_Frame], label: int) -> None:
        if label <= frames[-1].label:  # every cycle has such an edge, and after a fault it might never end
            onward = self._target.new_block()
            self._target.branch(self._target.has_failed(), self._exit, onward)
            self._target.enter(onward)
        self._go([*frames[:-1], replace(frames[-1], label=label, index=0)])

    def _go(self, frames: list[_Frame]) -> None:
        """Jump to the version of a block that suits the live values."""
        frames, numbers = [self._generalised(frame) for frame in frames], list[Number]()
        key = tuple((f.code, f.label, f.index, *f.names, _key((*f.names.values(),), numbers)) for f in frames)
        if key not in self._versions:
            variables = [self._target.variable(DTYPES[number.kind]) for number in numbers]
            self._versions[key] = self._target.new_block(), variables
            self._waiting.append((*self._versions[key], frames))
            self._kept.append(frames)
        block, variables = self._versions[key]
        for variable, number in zip(variables, numbers, strict=True):
            variable.set(number.value)
        self._target.jump(block)

    def _generalised(self, frame: _Frame) -> _Frame:
        """Drop what is dead, and forget the values of variables that are assigned again, so that versions are few."""
        code, names = frame.code, {}
        is_entry = (frame.label, frame.index) == (min(code.blocks), 0)
        for name in sorted(
            (code.live_at(frame.label, frame.index) | ({_ARGUMENTS} if is_entry else set())) & {*frame.names}
        ):
            names[name] = self._widened(frame.names[name]) if code.assignments[name] > 1 else frame.names[name]
        return replace(frame, names=names)

    def _widened(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(self._widened(item) for item in value)
        if not isinstance(value, Number) and (
            type(value) not in DTYPES or (type(value) is int and abs(value) >> INT_BITS)
        ):
            return value
        number = self._n.of(value)
        return Number(number.kind, number.value, _SMALL_BITS if number.bits <= _SMALL_BITS else INT_BITS)

    def _evaluate(self, value: Any, names: dict[str, Any]) -> Any:
        if isinstance(value, ir.Var):
            return names[value.name]
        if isinstance(value, ir.Arg):
            return names[_ARGUMENTS][value.index]
        if not isinstance(value, ir.Expr):
            if value.value is ir.UNDEFINED:
                raise NameError(f"'{value.name}' is not defined")
            return value.value
        with np.errstate(all="ignore"):
            return self._expression(value, lambda variable: names[variable.name])

    def _expression(self, expr: Any, read: Callable[[Any], Any]) -> Any:
        n = self._n
        match expr.op:
            case "binop" | "inplace_binop":
                function = expr.fn if expr.op == "binop" else expr.immutable_fn
                return expressions.binary(n, function, read(expr.lhs), read(expr.rhs))
            case "unary":
                return expressions.unary(n, expr.fn, read(expr.value))
            case "getitem" | "static_getitem":
                index = read(expr.index) if expr.op == "getitem" else expr.index
                return expressions.binary(n, operator.getitem, read(expr.value), index)
            case "getattr":
                return expressions.attribute(read(expr.value), expr.attr)
            case "call" if not expr.varkwarg:
                arguments = [*map(read, expr.args), *(read(expr.vararg) if expr.vararg else ())]
                return expressions.call(n, read(expr.func), arguments, {name: read(x) for name, x in expr.kws})
            case "build_tuple" | "build_list":
                return tuple(map(read, expr.items))
            case "exhaust_iter" if len(read(expr.value)) == expr.count:
                return read(expr.value) if not expressions.is_constant(read(expr.value)) else tuple(read(expr.value))
            case "getiter":
                return Iterator(n, read(expr.value))
            case "iternext":
                return read(expr.value).advance()
            case "pair_first":
                iterator, index, _ = read(expr.value)
                return iterator.item(index)
            case "pair_second":
                return read(expr.value)[2]
            case "cast":
                return read(expr.value)
        raise TypeError(f"an expression on line {expr.loc.line} ({expr.op}) is not compiled")


def _key(value: Any, numbers: list[Number]) -> Any:
    """Return what a version may assume of a value, and collect the numbers in it, which pass through variables."""
    if isinstance(value, Number):
        numbers.append(value)
        return Number, value.kind, value.bits
    if type(value) is tuple:
        return tuple(_key(item, numbers) for item in value)
    return (type(value), repr(value)) if type(value) in DTYPES else id(value)


def _filled(value: Any, values: Any) -> Any:
    if isinstance(value, Number):
        return Number(value.kind, next(values), value.bits)
    return tuple(_filled(item, values) for item in value) if type(value) is tuple else value
