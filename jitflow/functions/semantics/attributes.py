"""Reading and setting attributes."""

from __future__ import annotations

import inspect
import sys
from functools import cached_property
from types import FunctionType, MethodDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any, cast

import numpy as np

from jitflow.build.ndarray import methods
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import Traced, Typing, as_traced, constant
from jitflow.functions.control.interpreter import Interpreter, native, plain
from jitflow.functions.effects import random
from jitflow.functions.semantics import prelude, pytest_asserts
from jitflow.functions.semantics.deferring import defer
from jitflow.functions.semantics.table import converts
from jitflow.functions.state.heap import fields_of
from jitflow.functions.state.values import UNBOUND, Bound, Deferred, Record

_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {"numpy", "jitflow", "ml_dtypes"}
_INTERPRETED = (prelude.__name__, pytest_asserts.__name__)
_OF_PYTHON_NUMBERS = ("real", "imag", "conjugate")


class Super(Record):
    def __init__(self, kind: type, instance: Any) -> None:
        self.kind, self.instance = kind, instance


def is_library(value: Any) -> bool:
    """Return whether a module, a class or a function is of Python, NumPy or jitflow, and so is taken not to change."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    if isinstance(value, FunctionType):
        name = value.__globals__.get("__name__")  # `functools.wraps` copies `__module__`
    return isinstance(name, str) and name.partition(".")[0] in _LIBRARIES and name not in _INTERPRETED


@converts(getattr)
def get_attribute(interpreter: Interpreter, owner: Any, name: str, *default: Any) -> Any:
    owner, name = interpreter.settled(owner), interpreter.settled(name)
    if default and not has_attribute(interpreter, owner, name):
        return default[0]
    if isinstance(owner, Traced) or (isinstance(owner, np.generic) and name in methods.METHODS):
        return _of_traced(as_traced(owner), name)
    if isinstance(owner, Deferred):
        return defer(interpreter, getattr, (owner, name), {})
    if isinstance(owner, (random.LocalGenerator, *random.GENERATORS)):
        return random.Method(owner, name)
    if isinstance(owner, np.ufunc):
        return native(getattr, owner, name)
    if isinstance(owner, Super):
        return _of_super(interpreter, owner, name)
    if isinstance(owner, Record):
        raise ConversionError(f"the attribute `{name}` of an iterator, a range or a coroutine is not supported")
    if isinstance(owner, ModuleType | type | FunctionType) and not interpreter.heap.owns(owner):
        is_fixed = is_library(owner) and owner is not sys and name != "environ"
        return native(getattr if is_fixed else interpreter.captures.attribute, owner, name)
    found = inspect.getattr_static(type(owner), name, None)
    if isinstance(found, property) and isinstance(found.fget, FunctionType) and not is_library(found.fget):
        return interpreter.call(found.fget, owner)
    if interpreter.captures.place_of(owner) and not isinstance(owner, FunctionType):
        if isinstance(found, MethodDescriptorType | WrapperDescriptorType):
            return Bound(found, owner)
        return native(interpreter.captures.attribute, owner, name)
    return _of_own(interpreter, owner, name, found)


def _of_own(interpreter: Interpreter, owner: Any, name: str, found: Any) -> Any:
    if (
        interpreter.heap.owns(owner)
        and (value := interpreter.settled(fields_of(owner).get(name, UNBOUND))) is not UNBOUND
    ):
        return value
    if isinstance(found, MethodDescriptorType | WrapperDescriptorType):
        return Bound(found, owner)
    if isinstance(found, cached_property):
        return interpreter.call(found.func, owner)
    if not is_library(type(owner)) and found is not None and not inspect.isdatadescriptor(found):
        held = interpreter.captures.attribute(type(owner), name)
        return Bound(held, owner) if isinstance(found, FunctionType) or hasattr(found, "_convert_call") else held
    value = native(getattr, owner, name)
    if value is UNBOUND:
        return native(getattr, object(), name)
    return constant(value) if isinstance(value, np.ndarray) else value


def _of_super(interpreter: Interpreter, owner: Super, name: str) -> Any:
    order = type(owner.instance).__mro__
    kind = next((each for each in order[order.index(owner.kind) + 1 :] if name in vars(each)), object)
    found = get_attribute(interpreter, kind, name)
    if isinstance(found, property):
        return interpreter.call(found.fget, owner.instance)
    is_method = isinstance(vars(kind)[name], FunctionType | WrapperDescriptorType) or hasattr(found, "_convert_call")
    return Bound(found, owner.instance) if is_method else found


def _of_traced(x: Traced, name: str) -> Any:
    if x.typing is Typing.PYTHON and name not in _OF_PYTHON_NUMBERS:
        native(getattr, x.dtype.type(0).item(), name)
    elif name in ("dtype", "ndim") or name in methods.ATTRIBUTES:
        return getattr(x, name)
    elif name in methods.METHODS:
        return Bound(methods.METHODS[name], x)
    elif name == "tolist":
        return Bound(np.ndarray.tolist, x)
    else:
        native(getattr, np.zeros(0), name)
    raise ConversionError(f"`.{name}` is not supported on values that are computed as the function runs")


@converts(hasattr)
def has_attribute(interpreter: Interpreter, owner: Any, name: str) -> bool:
    owner = interpreter.settled(owner)
    if isinstance(owner, Traced):
        return hasattr(owner.dtype.type(0).item() if owner.typing is Typing.PYTHON else np.zeros(0), name)
    if isinstance(owner, Deferred):
        return interpreter.call(bool, defer(interpreter, hasattr, (owner, name), {}))
    if interpreter.heap.owns(owner) and interpreter.settled(fields_of(owner).get(name)) is UNBOUND:
        return False
    found = hasattr(owner, name)
    if place := interpreter.captures.place_of(owner):
        interpreter.captures.guards.require(place, lambda value: hasattr(value, name) == found)
    return found


@converts(setattr)
def set_attribute(interpreter: Interpreter, owner: Any, name: str, value: Any) -> None:
    owner = interpreter.settled(owner)
    found, setter = (inspect.getattr_static(type(owner), each, None) for each in (name, "__setattr__"))
    if isinstance(found, property) and isinstance(found.fset, FunctionType):
        plain(interpreter.call(found.fset, owner, value))
    elif isinstance(setter, FunctionType):
        plain(interpreter.call(setter, owner, name, value))
    else:
        set_field(interpreter, owner, name, value)


@converts(object.__setattr__)
def set_field(interpreter: Interpreter, owner: Any, name: str, value: Any) -> None:
    owner = interpreter.settled(owner)
    if (
        isinstance(value, Traced)
        and value.is_array
        and name in fields_of(owner)
        and not isinstance(owner, Traced)
        and get_attribute(interpreter, owner, name) is value
    ):
        return  # `owner.name += 1` stores the array that it has changed in place
    if not interpreter.heap.owns(owner):
        raise ConversionError(
            f"setting `.{name}` of an object from outside would happen only once, as the function is converted; "
            "return the new value, or set it in a @jf.op"
        )
    interpreter.heap.check_writable(owner)
    native(object.__setattr__, owner, name, value)


@converts(super)
def super_(interpreter: Interpreter, *args: Any) -> Super:
    if args:
        return Super(*map(interpreter.settled, args))
    frame = interpreter.frame
    code = frame.function.__code__
    instance = frame.locals[code.co_varnames[0]]
    is_cell = code.co_varnames[0] in code.co_cellvars
    return Super(
        cast(Any, frame.locals["__class__"]).cell_contents, cast(Any, instance).cell_contents if is_cell else instance
    )


def special_method(interpreter: Interpreter, owner: Any, name: str) -> Any:
    """Return the method, such as `__add__`, with which a user's class takes part in an operation, or else None."""
    found = inspect.getattr_static(type(owner), name, None)
    is_users = (isinstance(found, FunctionType) and not is_library(found)) or hasattr(found, "_convert_call")
    return Bound(interpreter.captures.attribute(type(owner), name), owner) if is_users else None
