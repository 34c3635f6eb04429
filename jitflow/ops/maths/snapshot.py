"""A user's scalar function by value, with all that it refers to as it was when its op was built.

So the function can be rebuilt in the compiling process even if it comes from a notebook's cell, every tier sees the
same values, and an edit to the function or to anything that it reads never meets stale code in the cache.
"""

from __future__ import annotations

import dis
import enum
import importlib
import io
import marshal
import pickle
import pkgutil
import sys
import sysconfig
from abc import ABCMeta
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import CellType, CodeType, FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = ("numpy", "numba", "jitflow")  # these, and Python's own, have their functions and classes kept by name
_STABLE_MARSHAL = 2  # the output of later versions depends on reference counts
_PROTOCOL = 5
_MADE_WITH_A_CLASS = ("__dict__", "__weakref__", "__slots__", "_abc_impl", "__annotate_func__", "__annotations__")


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Only ever made in this process: a GraphDef cannot hold one.

    `shared` holds what cannot be copied, such as a lock. A function that refers to any is never compiled.
    """

    data: bytes
    shared: tuple[Any, ...] = ()

    @staticmethod
    def of(function: Callable[..., Any]) -> Snapshot:
        try:
            snapshot = _pickled(function)
            snapshot.function  # noqa: B018 - an object's own code may refuse to rebuild it
        except Exception:
            return Snapshot(pickle.dumps(_Shared(0), _PROTOCOL), (function,))
        return snapshot

    @cached_property
    def function(self) -> Any:
        return _Unpickler(self, _LiveModule).load()

    def for_compiling(self) -> Any:
        """Return the function with no way to anything that is outside the snapshot, and so outside the cache's key."""
        return _Unpickler(self, ModuleType).load()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.data, self.shared)

    @property
    def _key(self) -> tuple[Any, ...]:
        return self.data, *map(id, self.shared)


def is_from_library(value: Any) -> bool:
    """Return whether a function or a class belongs to Python itself, NumPy, Numba or jitflow."""
    package = (getattr(value, "__module__", None) or "").partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    path = getattr(sys.modules.get(package), "__file__", None)  # a user's module may have the name of one of Python's
    return path is None or path.startswith(sysconfig.get_path("stdlib"))


def _pickled(function: Callable[..., Any]) -> Snapshot:
    """Pickle a function with all that it uses.

    Each round copies the attributes of modules that the code met so far names, and so may meet more code.
    """
    names: set[str] = set()
    while True:
        pickler = _Pickler(stream := io.BytesIO(), names)
        pickler.dump(function)
        if not pickler.has_modules or pickler.names_met <= names:
            return Snapshot(stream.getvalue(), tuple(pickler.shared))
        names |= pickler.names_met


class _Pickler(pickle.Pickler):
    """What may be part of a cycle is made empty and then filled."""

    def __init__(self, stream: io.BytesIO, names: set[str]) -> None:
        super().__init__(stream, _PROTOCOL)
        self._names = sorted(names)
        self.names_met: set[str] = set()
        self.has_modules = False
        self.shared: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.has_modules = True
            attributes = {name: vars(value)[name] for name in self._names if name in vars(value)}
            return _LiveModule, (value.__name__,), attributes, None, None, _set_attributes
        if isinstance(value, FunctionType | type):
            if is_from_library(value) and _has_a_name(value):
                return NotImplemented
            return self._function(value) if isinstance(value, FunctionType) else self._class(value)
        if is_from_library(type(value)) and (parts := _unwrapped(value)):
            return parts
        if isinstance(value, np.ufunc):
            return NotImplemented if getattr(np, value.__name__, None) is value else self._share(value)
        try:
            reduced = value.__reduce_ex__(_PROTOCOL)
        except (TypeError, pickle.PicklingError):
            return NotImplemented if isinstance(value, pickle.PickleBuffer) else self._share(value)
        if isinstance(reduced, str):  # a name, by which an extension's function is found
            return NotImplemented if is_from_library(value) else self._share(value)
        return reduced

    def _share(self, value: Any) -> Any:
        self.shared.append(value)
        return _Shared(len(self.shared) - 1).__reduce__()

    def _function(self, function: FunctionType) -> Any:
        codes = list(_codes_in(function.__code__))
        for code in codes:
            self.names_met.update(code.co_names, [text for text in code.co_consts if isinstance(text, str)])
        steps = [step for code in codes for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
        scope = {
            step.argval: function.__globals__[step.argval] for step in steps if step.argval in function.__globals__
        }
        free = {}
        for index, cell in enumerate(function.__closure__ or ()):
            with suppress(ValueError):  # it has no value yet
                free[index] = cell.cell_contents
        attributes = {name: value for name, value in vars(function).items() if name != "__wrapped__"}
        attributes |= {"__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__}
        code_bytes = marshal.dumps(function.__code__, _STABLE_MARSHAL)
        return _new_function, (code_bytes,), (scope, free, attributes), None, None, _fill_function

    def _class(self, kind: type) -> Any:
        own = vars(kind)
        if isinstance(kind, enum.EnumType) and len(kind.__bases__) == 1 and is_from_library(kind.__base__):
            members: dict[str, Any] = {name: member.value for name, member in kind.__members__.items()}  # type: ignore[var-annotated]
            methods = {name: item for name, item in own.items() if _is_users_method(item)}
            return _new_enum, (kind.__base__, kind.__name__, members), methods, None, None, _set_attributes
        if type(kind) not in (type, ABCMeta) or _is_installed(kind):
            return self._share(kind)
        attributes = {
            name: item
            for name, item in own.items()
            if name not in _MADE_WITH_A_CLASS and not isinstance(item, MemberDescriptorType | CellType)
        }
        namespace = {name: own[name] for name in ("__slots__", "__module__") if name in own}
        return type(kind), (kind.__name__, kind.__bases__, namespace), attributes, None, None, _set_attributes


class _Unpickler(pickle.Unpickler):
    def __init__(self, snapshot: Snapshot, module_type: type[ModuleType]) -> None:
        super().__init__(io.BytesIO(snapshot.data))
        self._stand_ins = {_Shared.__name__: snapshot.shared.__getitem__, _LiveModule.__name__: module_type}

    def find_class(self, module: str, name: str) -> Any:
        is_stand_in = module == __name__ and name in self._stand_ins
        return self._stand_ins[name] if is_stand_in else super().find_class(module, name)


@dataclass(frozen=True)
class _Shared:
    """Stands in a pickle for one of a snapshot's shared objects."""

    index: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shared, (self.index,)


class _LiveModule(ModuleType):
    """A copy of a module. An attribute that no code names, such as a lazy one, comes from the module itself."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self.__name__), name)


def _unwrapped(value: Any) -> tuple[Any, ...] | None:
    """Return how to rebuild one of the wrappers that pickle refuses, or would look up by name."""
    if isinstance(inner := getattr(value, "py_func", None), FunctionType):  # `numba.njit` or `jf.elementwise`
        return _itself, (inner,)
    if isinstance(value, type(lru_cache(len))):
        return _cached, (value.__wrapped__, value.cache_parameters())
    if isinstance(value, MethodType):
        return _bound, (value.__func__, value.__self__)
    if isinstance(value, staticmethod | classmethod):
        return type(value), (value.__func__,)
    if isinstance(value, property):
        return property, (value.fget, value.fset, value.fdel)
    if isinstance(value, MappingProxyType):
        return _read_only, (dict(value),)
    if type(value).__module__ == "dataclasses":  # it tells its markers by their identity
        names = [name for name, item in vars(sys.modules["dataclasses"]).items() if item is value]
        return (pkgutil.resolve_name, (f"dataclasses:{names[0]}",)) if names else None
    return None


def _has_a_name(value: Any) -> bool:
    found: Any = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value or isinstance(value, type)


def _is_installed(kind: type) -> bool:
    """Return whether a class is an installed package's, or an extension's. A copy of one might not work."""
    path = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    is_immutable = kind.__flags__ & (1 << 8)
    return bool(is_immutable) or "site-packages" in path or "dist-packages" in path


def _is_users_method(item: Any) -> bool:
    function = item.fget if isinstance(item, property) else getattr(item, "__func__", item)
    return isinstance(function, FunctionType) and not is_from_library(function)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _new_function(code_bytes: bytes) -> FunctionType:
    code = marshal.loads(code_bytes)
    return FunctionType(code, {"__name__": "__snapshot__"}, None, None, tuple(CellType() for _ in code.co_freevars))


def _fill_function(function: FunctionType, state: tuple[dict[str, Any], dict[int, Any], dict[str, Any]]) -> None:
    scope, free, attributes = state
    function.__globals__.update(scope)
    for index, value in free.items():
        (function.__closure__ or ())[index].cell_contents = value
    _set_attributes(function, attributes)


def _set_attributes(owner: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def _new_enum(base: Any, name: str, members: dict[str, Any]) -> Any:
    return base(name, members, module="__snapshot__")


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _bound(function: Callable[..., Any], owner: Any) -> MethodType:
    return MethodType(function, owner)


def _read_only(items: dict[Any, Any]) -> MappingProxyType[Any, Any]:
    return MappingProxyType(items)


def _itself(value: Any) -> Any:
    return value
