"""Operators, and the truth of a value."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.operators import UFUNC_OF_OPERATOR
from jitflow.build.ndarray.values import Traced, Typing, apply, constant, folded, is_numeric
from jitflow.functions.control.interpreter import Interpreter, native, plain
from jitflow.functions.effects.host import BOOL, evaluated
from jitflow.functions.semantics import prelude
from jitflow.functions.semantics.attributes import special_method
from jitflow.functions.semantics.containers import len_, repeated
from jitflow.functions.semantics.deferring import defer, is_dynamic
from jitflow.functions.semantics.table import converts
from jitflow.functions.state.iterators import Iterator, Range
from jitflow.functions.state.rows import rows_in, with_arrays
from jitflow.functions.state.values import Choice, Deferred, Flag, Record, Suspended, negated

_UNARY = ("neg", "pos", "abs", "invert")
_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def any_flag(flags: list[Flag]) -> Flag:
    """Return whether one of these holds."""
    result: Flag = False
    for flag in flags:
        result = flag if result is False else result if flag is False else result | flag
    return result


@converts(bool, operator.truth)
def truth(interpreter: Interpreter, held: Any = False) -> Flag:
    value = interpreter.settled(held)
    if isinstance(value, Traced):
        return native(apply, bool, value)
    if isinstance(value, Deferred):
        return evaluated(interpreter, bool, value, BOOL)
    if method := special_method(interpreter, value, "__bool__"):
        return plain(interpreter.call(method))
    is_sized = not isinstance(value, type) and hasattr(type(value), "__len__")
    if rows_in(value) or isinstance(value, Range) or (is_sized and not isinstance(value, tuple | list | dict | str)):
        return plain(len_(interpreter, value)) != 0
    _refuse_unawaited(value)
    interpreter.captures.pin(value)
    return native(bool, value)


converts(operator.not_)(lambda interpreter, value: negated(truth(interpreter, value)))


def _refuse_unawaited(value: Any) -> None:
    if isinstance(value, Suspended) and not value.is_generator:
        raise ConversionError("this call of an async function or op must be awaited, in an `async def`")


@converts(operator.is_)
def is_same(interpreter: Interpreter, one: Any, other: Any) -> Flag:
    one, other = interpreter.narrowed(one), interpreter.narrowed(other)
    if (
        isinstance(one, Choice)
        and (other is None or other is prelude.NOTHING)
        and not any(isinstance(value, Deferred) and value.kind is None for _, value in one.alternatives)
    ):
        return any_flag([flag for flag, value in one.alternatives if value is other])
    one, other = interpreter.settled(one), interpreter.settled(other)
    if one is other:
        return True
    if any(isinstance(each, Deferred) and each.kind is None for each in (one, other)):
        return truth(interpreter, defer(interpreter, operator.is_, (one, other), {}))
    for x, y in ((one, other), (other, one)):
        if isinstance(x, Traced) and x.typing is not Typing.NUMPY and x.dtype.kind == "b" and type(y) is bool:
            return x if y else negated(x)
    if (
        isinstance(one, Traced)
        and isinstance(other, Traced)
        and (not one.is_array or any(one is x for x in other.aliases))
    ):
        raise ConversionError("whether these are the same object depends on the path taken; compare their values")
    if one is not None and other is not None:
        interpreter.captures.pin(one)
        interpreter.captures.pin(other)
    return False


converts(operator.is_not)(lambda interpreter, one, other: negated(is_same(interpreter, one, other)))


@converts(operator.contains)
def contains(interpreter: Interpreter, container: Any, wanted: Any) -> Any:
    value, wanted = interpreter.settled(container), interpreter.settled_deeply(wanted)
    if isinstance(value, Deferred) or (isinstance(wanted, Deferred) and not is_dynamic(interpreter, [value])):
        return truth(interpreter, defer(interpreter, operator.contains, (value, wanted), {}))
    if method := special_method(interpreter, value, "__contains__"):
        return interpreter.call(method, wanted)
    if isinstance(value, Traced) or ((rows := rows_in(value)) and not rows.layout.tuple_type):
        return apply(bool, np.any(with_arrays(value) == wanted))
    is_keyed = isinstance(value, dict | set | frozenset)
    if is_dynamic(interpreter, [wanted] if is_keyed else [value, wanted]) or isinstance(value, Record):
        return interpreter.call(prelude.contains, value, wanted)
    if interpreter.captures.place_of(value):
        raise ConversionError(f"`in` is not supported on a {type(value).__name__}; pass a list, a set or a dict")
    return native(operator.contains, value, wanted)


def _unary(name: str, interpreter: Interpreter, operand: Any) -> Any:
    value = interpreter.settled(operand)
    _refuse_unawaited(value)
    if method := special_method(interpreter, value, f"__{name}__"):
        return interpreter.call(method)
    return native(getattr(operator, name), value)


def _binary(name: str, in_place: bool, interpreter: Interpreter, left: Any, right: Any) -> Any:
    function = getattr(operator, f"__{'i' * in_place}{name}__")
    a, b = interpreter.settled(left), interpreter.settled(right)
    if is_numeric(a) and is_numeric(b):
        return native(function, a, b)
    _refuse_unawaited(a)
    _refuse_unawaited(b)
    is_formatting = name == "mod" and isinstance(a, str | bytes)
    if isinstance(a, Deferred) or isinstance(b, Deferred) or (is_formatting and is_dynamic(interpreter, [b])):
        is_text = name in ("add", "mod") and str in (type(a), getattr(a, "kind", None))
        return defer(interpreter, function, (a, b), {}, str if is_text else None)
    if is_formatting:
        return native(folded, function, (a, b), {})
    if (method := _users_method(interpreter, name, in_place, a, b)) is not None:
        return interpreter.call(*method)
    if (
        isinstance(a, list | tuple)
        and isinstance(b, list | tuple)
        and name in _REFLECTED
        and isinstance(a, list) == isinstance(b, list)
        and is_dynamic(interpreter, [a, b])
    ):
        return interpreter.call(prelude.compare, function, a, b, {"eq": False, "ne": True}.get(name))
    if isinstance(a, list) and in_place and name == "add":
        return a if plain(interpreter.call(list.extend, a, b)) is None else None
    if name == "add" and isinstance(a, list) and isinstance(b, list) and (rows_in(a) or rows_in(b)):
        return interpreter.call(prelude.concatenate, a, b)
    for items, count in ((a, b), (b, a)) if name == "mul" and not in_place else ():
        if isinstance(items, list) and is_numeric(count) and getattr(count, "rank", 0) == 0:
            return repeated(interpreter, items, count)
    return _on_other_values(interpreter, function, a, b, in_place)


def _users_method(interpreter: Interpreter, name: str, in_place: bool, a: Any, b: Any) -> tuple[Any, Any] | None:
    attempts = [(a, f"__i{name}__", b)] * in_place + [(a, f"__{name}__", b)]
    attempts.append((b, f"__{_REFLECTED[name]}__" if name in _REFLECTED else f"__r{name}__", a))
    for owner, method_name, other in attempts:
        if method := special_method(interpreter, owner, method_name):
            return method, other
    return None


def _on_other_values(interpreter: Interpreter, function: Any, a: Any, b: Any, in_place: bool) -> Any:
    for operand in (a, b):
        if isinstance(operand, Iterator | Range) or (
            interpreter.captures.place_of(operand) and is_numeric(a) != is_numeric(b)
        ):
            raise ConversionError(f"arithmetic on a {type(operand).__name__} is not supported; pass np.asarray of it")
        interpreter.captures.pin(operand)
    if in_place and interpreter.heap.is_mutable(a):
        interpreter.heap.check_writable(a)
    if is_numeric(a) or is_numeric(b):
        a, b = with_arrays(interpreter.settled_deeply((a, b)))
    elif rows_in(a) or rows_in(b):
        raise ConversionError(
            "this operator is not supported on a list whose length is known only as the function runs"
        )
    result = native(function, a, b)
    return constant(result) if isinstance(result, np.ndarray) else result


for _name in UFUNC_OF_OPERATOR:
    if _name in _UNARY:
        converts(getattr(operator, _name))(partial(_unary, _name))
        continue
    converts(getattr(operator, f"__{_name}__"))(partial(_binary, _name, False))
    if _name not in _REFLECTED:
        converts(getattr(operator, f"__i{_name}__"))(partial(_binary, _name, True))
converts(abs)(partial(_unary, "abs"))
