"""The mutable objects that a function reaches. Each side of a branch starts from a snapshot of them."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import Traced
from jitflow.functions.state.values import UNBOUND, Choice, Record

DICTS = (dict, OrderedDict)


class Contents(NamedTuple):
    keys: tuple[Any, ...] | None  # None for a list or a cell
    values: tuple[Any, ...]


class ArrayState(NamedTuple):
    contents: Any
    stale: str | None
    aliases: tuple[Traced, ...]


Snapshot = dict[int, tuple[Any, Any]]  # by id, each object with its `Contents` or `ArrayState`


class Heap:
    def __init__(self) -> None:
        self._owned: dict[int, Any] = {}  # the instances, cells and functions that the interpreter has made
        self._frozen: dict[int, tuple[Any, str]] = {}
        self.inputs: Snapshot = {}  # the arrays that come from outside, as they came

    def own(self, value: Any) -> Any:
        self._owned[id(value)] = value
        return value

    def owns(self, value: Any) -> bool:
        return id(value) in self._owned

    def add_input(self, array: Traced) -> None:
        self.inputs[id(array)] = array, ArrayState(array.contents, None, ())

    def freeze(self, container: Any, reason: str) -> None:
        self._frozen.setdefault(id(container), (container, reason))

    def why_frozen(self, container: Any) -> str | None:
        return self._frozen.get(id(container), (None, None))[1]

    def check_writable(self, container: Any) -> None:
        if reason := self.why_frozen(container):
            raise ConversionError(f"this {type(container).__name__} cannot be changed: {reason}")

    def is_mutable(self, value: Any) -> bool:
        """Return whether `contents_of` applies."""
        kind = type(value)
        return (
            kind in (list, set, *DICTS) or isinstance(value, Record) or (kind is not FunctionType and self.owns(value))
        )

    def children(self, value: Any) -> Sequence[Any]:
        """Return the values that `value` holds."""
        if isinstance(value, tuple):
            return value
        if isinstance(value, Traced):
            return () if value.base is None else (value.base,)
        if isinstance(value, Choice):
            return [alternative for _, alternative in value.alternatives]
        if isinstance(value, slice):
            return value.start, value.stop, value.step
        if type(value) is FunctionType and self.owns(value):
            return [*(value.__closure__ or ()), *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return contents_of(value).values if self.is_mutable(value) else ()

    def reachable(self, roots: Iterable[Any]) -> list[Any]:
        found, seen = [], set()
        waiting = list(roots)
        for value in waiting:
            if id(value) not in seen:
                seen.add(id(value))
                found.append(value)
                waiting += self.children(value)
        return found

    def snapshot(self, roots: Iterable[Any]) -> Snapshot:
        taken: Snapshot = {}
        for value in self.reachable([*roots, *(array for array, _ in self.inputs.values())]):
            if isinstance(value, Traced):
                if value.is_array and value.base is None:
                    taken[id(value)] = value, ArrayState(value.contents, value.stale, value.aliases)
            elif self.is_mutable(value):
                taken[id(value)] = value, contents_of(value)
        return taken

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot. An input that was first met after the snapshot was then as it came."""
        for value, state in (self.inputs | snapshot).values():
            if isinstance(state, ArrayState):
                value.contents, value.stale, value.aliases = state
            else:
                fill(value, state)


def fields_of(instance: Any) -> dict[str, Any]:
    """Return an instance's attributes, in its `__dict__` and in its slots."""
    fields = dict(getattr(instance, "__dict__", ()))
    for kind in type(instance).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    fields[name] = slot.__get__(instance)
    return fields


def contents_of(value: Any) -> Contents:
    if isinstance(value, list):
        return Contents(None, tuple(value))
    if isinstance(value, set):
        return Contents(tuple(value), ())
    if isinstance(value, CellType):
        try:
            return Contents(None, (value.cell_contents,))
        except ValueError:
            return Contents(None, (UNBOUND,))
    items = value if isinstance(value, dict) else vars(value) if isinstance(value, Record) else fields_of(value)
    return Contents(tuple(items), tuple(items.values()))


def fill(value: Any, contents: Contents) -> None:
    keys, values = contents
    if isinstance(value, list):
        value[:] = values
    elif isinstance(value, CellType):
        value.cell_contents = values[0]
    elif isinstance(value, set | dict):
        value.clear()
        value.update((keys or ()) if isinstance(value, set) else zip(keys or (), values, strict=True))
    else:
        for name in fields_of(value):
            object.__delattr__(value, name)
        for name, item in zip(keys or (), values, strict=True):
            object.__setattr__(value, name, item)


def blank_like(value: Any) -> Any:
    kind = type(value)
    return kind() if kind in (list, set, CellType, *DICTS) else object.__new__(kind)


def tuple_like(model: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    return tuple.__new__(type(model), items)
