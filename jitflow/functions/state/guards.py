"""Generates the Python function that checks whether a version fits a call, and reads its inputs.

Its text holds only numbered names. Every key, attribute name and value is in a table of constants.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

Reader = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class Place(NamedTuple):
    """Where a value is read from."""

    variable: str  # that holds it in the generated code
    path: Hashable  # which is the same in every conversion
    label: str  # for people
    is_argument: bool = False


ARGS, KWARGS = Place("args", "args", "argument", True), Place("kwargs", "kwargs", "argument", True)


class Guards:
    def __init__(self) -> None:
        self._lines: dict[str, bool] = {}  # with whether each is there only for a specialisation
        self._constants: dict[str, Any] = {"_same_number": _same_number}
        self._places: dict[Hashable, Place] = {}

    def constant(self, value: Any) -> Place:
        path = "constant", id(value)
        if path not in self._places:
            self._places[path] = Place(self._name(value), path, "captured")
        return self._places[path]

    def attribute(self, owner: Place, name: str) -> Place:
        return self._read(owner, ("attribute", name), f"getattr({owner.variable}, {self._name(name)})", name)

    def item(self, owner: Place, key: Hashable, label: str | None = None) -> Place:
        label = label or (f"{owner.label}_{key}" if isinstance(key, int) else str(key))
        return self._read(owner, ("item", key), f"{owner.variable}[{self._name(key)}]", label)

    def cell(self, function: Place, index: int, label: str) -> Place:
        place = self._read(function, ("cell", index), f"{function.variable}.__closure__[{index}].cell_contents", label)
        return place._replace(is_argument=False)

    def require_type(self, place: Place, kind: type) -> None:
        self._fail_if(f"type({place.variable}) is not {self._name(kind)}")

    def require_identity(self, place: Place, value: Any) -> None:
        self._fail_if(f"{place.variable} is not {self.constant(value).variable}")

    def require_same(self, place: Place, other: Place) -> None:
        self._fail_if(f"{place.variable} is not {other.variable}")

    def require_equal(self, place: Place, value: Any) -> None:
        found, wanted = place.variable, self._name(value)
        self._fail_if(f"{found} is not {wanted} and (type({found}) is not type({wanted}) or {found} != {wanted})")

    def require_number(self, place: Place, value: Any) -> None:
        found, wanted = place.variable, self._name(value)
        self._fail_if(f"{found} is not {wanted} and not _same_number({found}, {wanted})", specialises=True)

    def require_code(self, place: Place, function: FunctionType) -> None:
        """Guard on a function's code.

        A closure that is made anew for each call needs no new version, since its cells are read through it.
        """
        code, names = self._name(function.__code__), self._name(function.__globals__)
        self._fail_if(f"{place.variable}.__code__ is not {code} or {place.variable}.__globals__ is not {names}")
        self.require_type(place, FunctionType)

    def require_array(self, place: Place, array: np.ndarray[Any, Any], *, with_shape: bool) -> None:
        found, dtype = place.variable, self._name(array.dtype)
        self._fail_if(f"{found}.ndim != {array.ndim} or ({found}.dtype is not {dtype} and {found}.dtype != {dtype})")
        if with_shape:
            self._fail_if(f"{found}.shape != {self._name(array.shape)}", specialises=True)

    def require_length(self, place: Place, length: int) -> None:
        self._fail_if(f"len({place.variable}) != {length}")

    def require_keys(self, place: Place, keys: tuple[Hashable, ...]) -> None:
        self._fail_if(f"tuple({place.variable}) != {self._name(keys)}" if keys else place.variable)

    def require_item_type(self, place: Place, kind: type) -> None:
        self._fail_if(f"set(map(type, {place.variable})) != {self._name({kind})}")

    def require_no_key(self, place: Place, key: Hashable) -> None:
        self._fail_if(f"{self._name(key)} in {place.variable}")

    def require_no_attribute(self, place: Place, name: str) -> None:
        self._fail_if(f"hasattr({place.variable}, {self._name(name)})")

    def require_empty_cell(self, function: Place, index: int) -> None:
        self._fail_if(f"{function.variable}.__closure__[{index}] != {self._name(CellType())}")

    def require(self, place: Place, test: Callable[[Any], bool]) -> None:
        self._fail_if(f"not {self._name(test)}({place.variable})")

    def reader(
        self, wanted: Sequence[tuple[Place, Callable[[Any], Any] | None]], *, is_lenient: bool = False
    ) -> Reader:
        """Return a function of `args` and `kwargs` that gives the values at these places, or None if a guard fails.

        If it `is_lenient`, it passes calls that differ only in the sizes and numbers that were built in.
        """
        values = [
            f"{self._name(convert)}({place.variable})" if convert else place.variable for place, convert in wanted
        ]
        lines = [
            "def read(args, kwargs):",
            "    try:",
            *(f"        {line}" for line, specialises in self._lines.items() if not (is_lenient and specialises)),
            f"        return ({''.join(f'{value}, ' for value in values)})",
            "    except Exception:",
            "        return None",
        ]
        namespace = dict(self._constants)
        exec(compile("\n".join(lines), "<jitflow guards>", "exec"), namespace)
        return namespace.pop("read")

    def _name(self, value: Any) -> str:
        self._constants[name := f"constant_{len(self._constants)}"] = value
        return name

    def _read(self, owner: Place, step: Hashable, expression: str, label: str) -> Place:
        path = owner.path, step
        if path not in self._places:
            label = re.sub(r"[^A-Za-z0-9_]", "", label).lstrip("_") or "input"
            self._places[path] = place = Place(f"value_{len(self._places)}", path, label, owner.is_argument)
            self._lines[f"{place.variable} = {expression}"] = False
        return self._places[path]

    def _fail_if(self, condition: str, *, specialises: bool = False) -> None:
        self._lines[f"if {condition}: return None"] = specialises


def _same_number(one: Any, other: Any) -> bool:
    return type(one) is type(other) and repr(one) == repr(other)
