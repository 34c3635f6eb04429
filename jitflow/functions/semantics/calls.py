"""Decides what a call means: a rule, a builder, an op, Python to interpret, or something that is refused."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from types import FunctionType, MethodDescriptorType, MethodType
from typing import Any

from jitflow.build.ndarray.dispatch import ConversionError, name_of
from jitflow.build.user_ops import UserOp
from jitflow.functions.control.interpreter import Interpreter, native
from jitflow.functions.effects import random
from jitflow.functions.effects.models import is_model
from jitflow.functions.effects.ops import call_op, is_async
from jitflow.functions.effects.output import Emitter
from jitflow.functions.semantics import awaits, builtins, operators, prelude  # noqa: F401  # they register rules
from jitflow.functions.semantics.attributes import is_library, special_method
from jitflow.functions.semantics.containers import call_method
from jitflow.functions.semantics.deferring import defer
from jitflow.functions.semantics.frames import call_python
from jitflow.functions.semantics.library import call_builder, call_pure, is_pure
from jitflow.functions.semantics.table import RULES
from jitflow.functions.state.heap import DICTS
from jitflow.functions.state.values import Bound, Deferred, Record, Suspended

_CONTAINERS = (list, tuple, set, frozenset, *DICTS)
_CACHED_FUNCTION = type(functools.cache(len))


def call(interpreter: Interpreter, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    function = interpreter.settled(callee)
    if isinstance(function, Bound):
        return call(interpreter, function.function, (*function.args, *args), function.kwargs | kwargs)
    if isinstance(function, random.Method):
        return random.call_method(interpreter, function, args, kwargs)
    if isinstance(function, MethodType) and not random.is_draw(function):
        return call(interpreter, function.__func__, (function.__self__, *args), kwargs)
    if isinstance(function, Emitter):
        return function.consume(interpreter, *args)
    if isinstance(function, Deferred):
        return defer(interpreter, _call_later, (function, *args), kwargs)
    if method := special_method(interpreter, function, "__call__"):
        return call(interpreter, method, args, kwargs)
    if isinstance(function, Record) or not callable(function):
        raise TypeError("the value is not callable")
    if rule := RULES.get(function):
        return rule(interpreter, *args, **kwargs)
    if isinstance(function, FunctionType) and not is_library(function):
        return call_python(interpreter, function, args, kwargs)
    interpreter.captures.pin(function)
    if isinstance(function, type):
        return _instantiate(interpreter, function, args, kwargs)
    if hasattr(function, "_convert_call"):
        return function._convert_call(interpreter, *args, **kwargs)
    if is_model(function) or (isinstance(function, UserOp) and is_async(function)):
        return Suspended(function, args, kwargs, is_generator=False)
    if isinstance(function, UserOp):
        return call_op(interpreter, function, args, kwargs)
    if isinstance(function, _CACHED_FUNCTION):
        return call(interpreter, function.__wrapped__, args, kwargs)
    return _call_library(interpreter, function, args, kwargs)


def _call_later(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _call_library(interpreter: Interpreter, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(function, MethodDescriptorType) and function.__objclass__ in _CONTAINERS:
        return call_method(interpreter, function, *args, **kwargs)
    if random.is_draw(function):
        return random.draw(interpreter, function, args, kwargs)
    if is_pure(function):
        return call_pure(interpreter, function, args, kwargs)
    module = getattr(function, "__module__", None) or ""
    if module.startswith(_BUILDERS) or type(function).__module__.startswith(_BUILDERS):
        return call_builder(interpreter, function, args, kwargs)
    if module == "collections" and function.__name__ in ("_replace", "_asdict", "_make"):
        return native(function, *map(interpreter.settled, args), **kwargs)
    raise ConversionError(
        f"{name_of(function)} cannot be converted: it would run only once, and not at each call. "
        "Call it inside a @jf.op, or outside the function and pass its result"
    )


_BUILDERS = ("jitflow.build", "jitflow.autodiff", "jitflow.raw_ops", "jitflow.dtypes")


def _instantiate(interpreter: Interpreter, kind: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if issubclass(kind, BaseException):
        return defer(interpreter, kind, args, kwargs, kind)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return native(kind, *args, **kwargs)
    if issubclass(kind, enum.Enum):
        return native(kind, *map(interpreter.settled, args), **kwargs)
    if is_library(kind) or kind.__new__ is not object.__new__:
        return _call_library(interpreter, kind, args, kwargs)
    return interpreter.call(prelude.instantiate, kind, *args, **kwargs)
