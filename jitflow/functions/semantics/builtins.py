"""The built-in functions that have no other home, and those of `functools`, `copy` and `dataclasses`."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import operator
from functools import partial
from types import CoroutineType, FunctionType, GeneratorType
from typing import Any

import numpy as np

from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import Traced, Typing, apply, as_traced, bounds_of, folded, retyped
from jitflow.functions.control.interpreter import Interpreter, native
from jitflow.functions.effects.calls import kept_error
from jitflow.functions.effects.host import INT, evaluated
from jitflow.functions.effects.output import print_
from jitflow.functions.semantics import prelude
from jitflow.functions.semantics.containers import refuse_outside
from jitflow.functions.semantics.deferring import defer, is_dynamic, join_text
from jitflow.functions.semantics.iteration import items_of
from jitflow.functions.semantics.operators import truth
from jitflow.functions.semantics.table import converts
from jitflow.functions.state.heap import Contents, blank_like, contents_of, fields_of, fill, tuple_like
from jitflow.functions.state.iterators import Iterator, Range
from jitflow.functions.state.kinds import common_kind
from jitflow.functions.state.rows import rows_in
from jitflow.functions.state.values import Bound, Deferred, Record, Suspended


def _by_prelude(function: Any, interpreter: Interpreter, *args: Any, **kwargs: Any) -> Any:
    return interpreter.call(function, *args, **kwargs)


for _builtin, _function in {
    sum: prelude.sum_,
    math.prod: prelude.prod,
    any: prelude.any_,
    all: prelude.all_,
    map: prelude.map_,
    filter: prelude.filter_,
    sorted: prelude.sorted_,
    functools.reduce: prelude.reduce,
}.items():
    converts(_builtin)(partial(_by_prelude, _function))
converts(print)(print_)
converts(partial)(lambda _, function, *args, **kwargs: Bound(function, *args, **kwargs))
converts(prelude.allocate)(lambda interpreter, kind: interpreter.heap.own(native(object.__new__, kind)))
converts(object.__init__)(lambda _, instance, *args, **kwargs: native(object, *args, **kwargs) and None)
converts(slice)(lambda interpreter, *parts: native(slice, *map(interpreter.settled, parts)))


def _extreme(
    is_better: Any, interpreter: Interpreter, *args: Any, key: Any = None, default: Any = prelude.NOTHING
) -> Any:
    values = [interpreter.settled(arg) for arg in args]
    kind = common_kind(values) if len(values) > 1 and key is None else None
    if kind is None or kind.ndim != 0 or not is_dynamic(interpreter, values):
        return interpreter.call(prelude.extreme, is_better, values[0] if len(values) == 1 else values, key, default)
    best = values[0]
    for value in values[1:]:
        best = np.where(is_better(value, best), *[apply(kind.dtype.type, each) for each in (value, best)])
    pick = max if is_better is operator.gt else min
    bounds: Any = tuple(map(pick, zip(*map(bounds_of, values), strict=True))) if kind.dtype.kind in "iu" else None
    return retyped(as_traced(best), kind.typing, bounds)


converts(max)(partial(_extreme, operator.gt))
converts(min)(partial(_extreme, operator.lt))


def _classes_of(value: Any) -> list[type]:
    """Return the classes that a value may have in Python."""
    if isinstance(value, Traced):
        if value.is_array:
            return [np.ndarray] if value.rank is not None else [np.ndarray, value.dtype.type]
        python = type(value.dtype.type(0).item())
        return {Typing.PYTHON: [python], Typing.NUMPY: [value.dtype.type]}.get(value.typing, [python, value.dtype.type])
    if isinstance(value, Suspended):
        return [GeneratorType if value.is_generator else CoroutineType]
    if isinstance(value, Record):
        return [range if isinstance(value, Range) else type(iter(())) if isinstance(value, Iterator) else FunctionType]
    return [type(value)]


def _agreed(answers: set[Any]) -> Any:
    if len(answers) > 1:
        raise ConversionError(
            "the type of this value depends on the path taken; convert it with float(), int() or NumPy"
        )
    return answers.pop()


@converts(isinstance)
def is_instance(interpreter: Interpreter, held: Any, classes: Any) -> Any:
    value, classes = interpreter.settled(held), interpreter.settled_deeply(classes)
    if not isinstance(value, Deferred):
        return _agreed({native(issubclass, kind, classes) for kind in _classes_of(value)})
    if value.kind is not None:
        return native(issubclass, value.kind, classes)
    if value.function is kept_error and native(issubclass, Exception, classes):
        return True
    return classes is not prelude.Failed and truth(interpreter, defer(interpreter, isinstance, (value, classes), {}))


@converts(type)
def type_(interpreter: Interpreter, held: Any) -> Any:
    value = interpreter.settled(held)
    if isinstance(value, Deferred):
        return value.kind or defer(interpreter, type, (value,), {})
    return _agreed(set(_classes_of(value)))


converts(callable)(lambda interpreter, held: isinstance(value := interpreter.settled(held), Bound) or callable(value))


def _text(function: Any, interpreter: Interpreter, *args: Any, **kwargs: Any) -> Any:
    """Trace a call that makes text. A user's object is made into text by Python, as the graph runs."""
    reached = interpreter.heap.reachable([args, kwargs])
    if is_dynamic(interpreter, reached) or any(
        interpreter.captures.place_of(x) or interpreter.heap.owns(x) for x in reached
    ):
        return defer(interpreter, function, args, kwargs, str)
    return native(folded, function, args, kwargs)


for _function in (str, repr, ascii, format, join_text, str.format, np.array2string):
    converts(_function)(partial(_text, _function))


@converts(str.join)
def join(interpreter: Interpreter, separator: str, parts: Any) -> Any:
    return _text(str.join, interpreter, separator, items_of(interpreter, parts))


def _number(kind: type, interpreter: Interpreter, *args: Any) -> Any:
    values = interpreter.settled_deeply(args)
    if values and isinstance(values[0], Deferred):
        return evaluated(interpreter, kind, values[0], INT if kind is int else as_traced(0.0).kind)
    for value in values:
        refuse_outside(interpreter, value, "converting")
    return native(apply, kind, *values)


converts(int)(partial(_number, int))
converts(float)(partial(_number, float))


def _copy(is_deep: bool, interpreter: Interpreter, held: Any) -> Any:
    value = interpreter.settled(held)
    refuse_outside(interpreter, value, "copying")
    inner = partial(_copy, True, interpreter) if is_deep else lambda item: item
    if isinstance(value, Traced):
        return value.snapshot()
    if rows := rows_in(value):
        return [type(rows)(rows.layout, rows.columns, None if is_deep else rows.anchor)]
    if isinstance(value, tuple):
        return tuple_like(value, map(inner, value))
    if isinstance(value, Record) or not interpreter.heap.is_mutable(value):
        return value
    made, (keys, items) = interpreter.heap.own(blank_like(value)), contents_of(value)
    fill(made, Contents(keys, tuple(map(inner, items))))
    return made


converts(copy.copy)(partial(_copy, False))
converts(copy.deepcopy)(partial(_copy, True))


@converts(dataclasses.replace)
def replace(interpreter: Interpreter, instance: Any, /, **changes: Any) -> Any:
    value = interpreter.settled(instance)
    kept = {each.name: fields_of(value)[each.name] for each in native(dataclasses.fields, value) if each.init}
    return interpreter.call(type(value), **kept | changes)


class _NoContext:
    """Stands for a context manager that changes nothing about a graph."""

    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...


converts(np.errstate)(lambda _, **modes: _errstate(modes))
converts(_NoContext.__enter__, _NoContext.__exit__)(lambda *_: None)


def _errstate(modes: dict[str, Any]) -> _NoContext:
    if not set(modes.values()) <= {"ignore", "warn"}:
        raise ConversionError("floating-point errors can only be ignored; test the results with np.isfinite")
    return _NO_CONTEXT


_NO_CONTEXT = _NoContext()
