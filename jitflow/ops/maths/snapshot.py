"""A user's scalar function by value, with all that it refers to as it was when its op was built.

So the function can be rebuilt in the compiling process even if it comes from a notebook's cell, every tier sees the
same globals, and an edit to the function or to a helper of it never meets stale code in the cache.
"""

from __future__ import annotations

import dis
import importlib
import io
import marshal
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

_LIBRARIES = ("numpy", "numba", "importlib", "copyreg", "jitflow")  # their functions are kept by name
_STABLE_MARSHAL = 2  # the output of later versions depends on reference counts


@dataclass(frozen=True)
class Snapshot:
    """Only ever made in this process: a GraphDef cannot hold one."""

    data: bytes

    @staticmethod
    def of(function: Callable[..., Any]) -> Snapshot | None:
        """None if the function refers to itself, or to something that cannot be pickled."""
        stream = io.BytesIO()
        try:
            _Pickler(stream).dump(function)
        except (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError):
            return None
        return Snapshot(stream.getvalue())

    def rebuilt(self, adapt: Callable[[Any], Any]) -> Any:
        """The function. It, and each global, free variable and helper function, is passed through `adapt`."""

        def function(code: bytes, names: dict[str, Any], free: list[Any], defaults: tuple[Any, ...] | None) -> Any:
            scope = {name: adapt(value) for name, value in names.items()}
            cells = tuple(CellType(adapt(value)) for value in free)
            return FunctionType(marshal.loads(code), scope, None, defaults, cells)

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                return (
                    function if (module, name) == (__name__, _function.__name__) else super().find_class(module, name)
                )

        return adapt(Unpickler(io.BytesIO(self.data)).load())


def _function(*parts: Any) -> None:
    """Stands in a pickle for the maker of functions that `rebuilt` supplies."""


def _itself(value: Any) -> Any:
    return value


def is_users(value: Any) -> bool:
    return isinstance(value, FunctionType) and (value.__module__ or "").partition(".")[0] not in _LIBRARIES


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return importlib.import_module, (value.__name__,)
        if is_users(inner := getattr(value, "py_func", None)):  # under `numba.njit` or `jf.elementwise`
            return _itself, (inner,)
        if not is_users(value):
            return NotImplemented
        if value.__kwdefaults__:
            raise TypeError("Numba cannot compile keyword-only parameters")
        names = {name: value.__globals__[name] for name in _names_in(value.__code__) if name in value.__globals__}
        free = [cell.cell_contents for cell in value.__closure__ or ()]
        return _function, (marshal.dumps(value.__code__, _STABLE_MARSHAL), names, free, value.__defaults__)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
