"""Calls of Python functions: binding their arguments, and running their frames."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import CellType, FunctionType
from typing import Any

from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.functions.control.interpreter import Frame, Interpreter, native
from jitflow.functions.semantics import prelude
from jitflow.functions.semantics.table import converts
from jitflow.functions.state.values import UNBOUND, Suspended

GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR

_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_DEEPEST_RECURSION = 24


def call_python(interpreter: Interpreter, function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    flags = function.__code__.co_flags
    if flags & (GENERATORS | inspect.CO_COROUTINE):
        return Suspended(function, args, kwargs, is_generator=bool(flags & GENERATORS))
    return run(interpreter, function, args, kwargs)


def run(
    interpreter: Interpreter, function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any], consumer: Any = None
) -> Any:
    if sum(frame.function.__code__ is function.__code__ for frame in interpreter.frames) >= _DEEPEST_RECURSION:
        raise ConversionError(
            f"{function.__name__} calls itself too deeply, or to a depth that is known only as it runs; write a loop"
        )
    variables = _bound(interpreter, function, args, kwargs) | _cells(interpreter, function)
    return interpreter.run_frame(Frame(function, variables, consumer))


def resume(interpreter: Interpreter, call: Suspended, consumer: Any = None) -> Any:
    if call.is_spent is not False:
        raise ConversionError(f"this {'generator' if call.is_generator else 'coroutine'} can be used only once")
    call.is_spent = True
    return run(interpreter, call.function, call.args, call.kwargs, consumer)


converts(prelude.drive)(lambda interpreter, call, consume: resume(interpreter, interpreter.settled(call), consume))
converts(prelude.is_generator)(lambda interpreter, value: is_generator(interpreter.settled(value)))


def is_generator(value: Any) -> bool:
    return isinstance(value, Suspended) and value.is_generator


def is_from_outside(interpreter: Interpreter, function: FunctionType) -> bool:
    return not interpreter.heap.owns(function) and function.__globals__ is not vars(prelude)


def _bound(
    interpreter: Interpreter, function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    code = function.__code__
    names = code.co_varnames[: code.co_argcount]
    if len(args) == len(names) and not (kwargs or code.co_kwonlyargcount or code.co_flags & _VARIADIC):
        return dict(zip(names, args, strict=True))
    bare = FunctionType(code, {}, None, function.__defaults__, function.__closure__)  # with no `__signature__`
    bare.__kwdefaults__ = function.__kwdefaults__
    signature = inspect.signature(bare)
    try:
        variables = dict(signature.bind(*args, **kwargs).arguments)
    except TypeError as error:
        return native(_raise, TypeError(f"{function.__qualname__}() {error}"))
    for name, parameter in signature.parameters.items():
        if name in variables:
            continue
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            variables[name] = () if parameter.kind is parameter.VAR_POSITIONAL else {}
        elif not is_from_outside(interpreter, function):
            variables[name] = parameter.default
        elif name in names:
            variables[name] = interpreter.captures.attribute(function, "__defaults__")[names.index(name) - len(names)]
        else:
            variables[name] = interpreter.captures.attribute(function, "__kwdefaults__")[name]
    return variables


def _raise(error: Exception) -> Any:
    raise error


def _cells(interpreter: Interpreter, function: FunctionType) -> dict[str, CellType]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if not cells or not is_from_outside(interpreter, function):
        return cells
    captures, heap = interpreter.captures, interpreter.heap
    place = captures.place_of(function) or captures.guards.constant(function)
    for index, (name, cell) in enumerate(cells.items()):
        try:
            held = cell.cell_contents
        except ValueError:
            value = UNBOUND
            captures.guards.require_empty_cell(place, index)
        else:
            value = captures.take(held, captures.guards.cell(place, index, name))
        cells[name] = heap.own(CellType(value))
        heap.freeze(cells[name], f"`{name}` belongs to a function outside this one; return its new value instead")
    return cells
