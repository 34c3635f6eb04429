"""What a function takes from outside: its arguments, globals, closure variables, and what it reaches through those.

Each is read again by every call. Arrays and numbers become inputs of the graph. Whatever else the conversion relied on
gets a guard, and a call that fails a guard needs another version.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build.core import Symbol, call, outermost, shape_attr
from jitflow.build.graph import Graph
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import Kind, Traced, Typing, constant, traced
from jitflow.build.tensor import Tensor
from jitflow.functions.state.guards import Guards, Place
from jitflow.functions.state.heap import DICTS, Contents, Heap, blank_like, fields_of, fill, tuple_like
from jitflow.functions.state.kinds import kind_of
from jitflow.functions.state.rows import Layout, Rows
from jitflow.functions.state.values import Bound, Opaque
from jitflow.graph.scopes import is_present

VALUE_TYPES = (
    type(None),
    bool,
    str,
    bytes,
    range,
    slice,
    frozenset,
    type(Ellipsis),
    np.dtype,
    enum.Enum,
    dtypes.DType,
    Opaque,
)
IDENTITY_TYPES = (
    type,
    types.MethodType,
    types.ModuleType,
    types.BuiltinFunctionType,
    np.ufunc,
    type(np.sum),
    types.MethodDescriptorType,
)

_LONGEST_SPELLED_LIST = 8  # a longer list of numbers is one input, so that its length selects no version
_LARGEST_SPELLED_DICT = 32
_PLAIN = (str, bytes, bool, int, float, type(None))
_OUTSIDE = "it comes from outside the function, where the change would not be seen; change a copy, and return that"


@dataclass
class Hints:
    """What earlier attempts at a conversion have shown."""

    static: set[Hashable] = field(default_factory=set)  # paths of numbers to build in, and of arrays whose shape is
    unrolled: set[Hashable] = field(default_factory=set)
    looped: set[Hashable] = field(default_factory=set)  # the calls of `vmap` that cannot be vectorised


class Input:
    """A feed of the graph. Its placeholder is made on first use, and again if that use has been rolled back."""

    def __init__(self, graph: Graph, place: Place, dtype: np.dtype[Any], shape: tuple[int | None, ...]) -> None:
        self.graph, self.place, self.dtype, self.shape = graph, place, dtype, shape
        self.conversion: Callable[[Any], Any] | None = None  # from the Python value to one that the fast path takes
        self._tensor: Tensor | None = None

    @property
    def is_used(self) -> bool:
        return self._tensor is not None and is_present(self._tensor.node)

    def __call__(self) -> Tensor:
        if self._tensor is None or not is_present(self._tensor.node):
            with outermost(self.graph):
                dtype, name = dtypes.as_dtype(self.dtype), self.place.label
                self._tensor = call("Placeholder", dtype=dtype, shape=shape_attr(self.shape), name=name)
        return self._tensor


class Captures:
    """With no `history`, the graph is someone else's, and takes constants in place of inputs.

    `history` has the value that each captured number had in earlier conversions. One that has changed is an input.
    """

    def __init__(self, graph: Graph, heap: Heap, hints: Hints, history: dict[Hashable, Any] | None) -> None:
        self.guards = Guards()
        self.inputs: list[Input] = []
        self.arrays: list[tuple[Traced, Place]] = []
        self.passed: dict[Place, int] = {}  # the objects that ops read from the state of a call, by their numbers there
        self.is_open = history is not None
        self._graph, self._heap, self._hints, self._history = graph, heap, hints, history
        self._by_path: dict[Hashable, Any] = {}
        self._objects: dict[int, tuple[Any, Any, Place]] = {}  # by id: the object, what stands for it, and its place
        self._mirrored: dict[int, Place] = {}

    def place_of(self, value: Any) -> Place | None:
        """Return where an object from outside is read from, if the interpreter holds it as it is."""
        found = self._objects.get(id(value))
        return found[2] if found and found[1] is value else None

    def origin_of(self, mirror: Any) -> Place | None:
        """Return the place of the container from outside that `mirror` stands for."""
        return self._mirrored.get(id(mirror))

    def pin(self, value: Any) -> None:
        """Rely on the identity of an object, if it comes from outside."""
        if place := self.place_of(value):
            self.guards.require_identity(place, value)

    def attribute(self, owner: Any, name: str) -> Any:
        place = self.place_of(owner) or self.guards.constant(owner)
        try:
            value = getattr(owner, name)
        except AttributeError:
            self.guards.require_no_attribute(place, name)
            raise
        return self.take(value, self.guards.attribute(place, name)._replace(is_argument=False))

    def take(self, value: Any, place: Place) -> Any:
        """Return what stands for a value from outside."""
        if place.path not in self._by_path:
            self._by_path[place.path] = self._take(value, place)
        return self._by_path[place.path]

    def new_input(self, place: Place, kind: Kind, conversion: Callable[[Any], Any] | None = None) -> Traced:
        self.inputs.append(source := Input(self._graph, place, kind.dtype, (None,) * (kind.ndim or 0)))
        source.conversion = conversion
        return Traced(source, kind)

    def _take(self, value: Any, place: Place) -> Any:
        guards = self.guards
        if isinstance(value, VALUE_TYPES):
            guards.require_equal(place, value)
            return value
        if isinstance(value, Traced):
            return value
        if kind := kind_of(value):
            return self._number(value, place, kind)
        if isinstance(value, int):
            guards.require_equal(place, value)
            return value
        if hasattr(type(value), "__func__") and not _is_of_generator(value):
            guards.require_type(place, type(value))
            return Bound(*[self.take(getattr(value, part), guards.attribute(place, part)) for part in _METHOD_PARTS])
        if isinstance(value, IDENTITY_TYPES):
            guards.require_equal(place, value)
            return value
        if id(value) in self._objects:
            _, made, first = self._objects[id(value)]
            guards.require_same(place, first)
            return made
        if isinstance(value, types.FunctionType):
            guards.require_code(place, value)
        else:
            guards.require_type(place, type(value))
        return self._object(value, place)

    def _number(self, value: Any, place: Place, kind: Kind) -> Any:
        is_input = self._history is not None and place.path not in self._hints.static
        if self._history is not None and not place.is_argument:
            is_input &= repr(self._history.setdefault(place.path, value)) != repr(value)
            self._history[place.path] = None if is_input else self._history[place.path]
        if not is_input:
            self.guards.require_number(place, value)
            return value
        self.guards.require_type(place, type(value))
        return self.new_input(place, kind, kind.dtype.type if kind.typing is Typing.PYTHON else None)

    def _object(self, value: Any, place: Place) -> Any:
        if isinstance(value, np.ndarray):
            return self._remember(value, self._array(value, place), place)
        if isinstance(value, Symbol):
            return self._remember(value, self._symbol(value, place), place)
        if isinstance(value, tuple):
            return self._tuple(value, place)
        if type(value) is functools.partial:
            function, args, keywords = (self.attribute_at(value, place, part) for part in ("func", "args", "keywords"))
            return Bound(function, *args, **keywords)
        is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
        if type(value) not in (list, set, *DICTS) and not is_dataclass:
            return self._remember(value, value, place)
        mirror = self._remember(value, self._heap.own(blank_like(value)) if is_dataclass else blank_like(value), place)
        self._mirrored[id(mirror)] = place
        self._heap.freeze(mirror, _OUTSIDE)
        fill(mirror, self._contents(value, place))
        return mirror

    def attribute_at(self, value: Any, place: Place, name: str) -> Any:
        return self.take(getattr(value, name), self.guards.attribute(place, name))

    def _remember(self, value: Any, made: Any, place: Place) -> Any:
        self._objects[id(value)] = value, made, place
        return made

    def _array(self, value: Any, place: Place) -> Traced:
        if type(value) not in (np.ndarray, np.memmap):
            raise ConversionError(f"a {type(value).__name__} has rules of its own; pass np.asarray of it")
        array = constant(value)
        if self.is_open:
            array = self.new_input(place, array.kind)
            array.is_array = True
            self.guards.require_array(place, value, with_shape=place.path in self._hints.static)
            if place.path in self._hints.static:
                array.contents.shape = value.shape
        self._heap.add_input(array)
        self.arrays.append((array, place))
        return array

    def _symbol(self, value: Symbol, place: Place) -> Any:
        if value.graph is not self._graph:
            raise ConversionError(f"{value!r} belongs to a jf.Graph; call the function on a tensor of that graph")
        if not isinstance(value, Tensor):
            return value
        made = traced(value)
        if made.is_array:
            self._heap.add_input(made)
            self.arrays.append((made, place))
        return made

    def _tuple(self, value: tuple[Any, ...], place: Place) -> tuple[Any, ...]:
        self.guards.require_length(place, len(value))
        return tuple_like(value, [self.take(item, self.guards.item(place, at)) for at, item in enumerate(value)])

    def _contents(self, value: Any, place: Place) -> Contents:
        guards = self.guards
        if isinstance(value, list):
            return Contents(None, self._list(value, place))
        if isinstance(value, set) or (isinstance(value, dict) and _is_large_table(value)):
            guards.require_equal(place, value.copy())
            return Contents(tuple(value), tuple(value.values()) if isinstance(value, dict) else ())
        if isinstance(value, dict):
            guards.require_keys(place, tuple(value))
            return Contents(tuple(value), tuple([self.take(value[key], guards.item(place, key)) for key in value]))
        names = tuple(fields_of(value))
        if hasattr(value, "__dict__"):
            guards.require_length(guards.attribute(place, "__dict__"), len(vars(value)))
        return Contents(names, tuple([self.attribute_at(value, place, name) for name in names]))

    def _list(self, value: list[Any], place: Place) -> tuple[Any, ...]:
        is_long = len(value) > _LONGEST_SPELLED_LIST and len(set(map(type, value))) == 1
        kind = kind_of(value[0]) if is_long and self.is_open and place.path not in self._hints.static else None
        if kind and type(value[0]) is not Traced:
            self.guards.require_item_type(place, type(value[0]))
            column = self.new_input(place, Kind(kind.dtype, 1), functools.partial(np.array, dtype=kind.dtype))
            return (Rows(Layout(None, (kind,), is_dense=True), [column]),)
        if is_long and type(value[0]) is str:
            self.guards.require_equal(place, value.copy())
            return tuple(value)
        self.guards.require_length(place, len(value))
        return tuple([self.take(item, self.guards.item(place, at)) for at, item in enumerate(value)])


_METHOD_PARTS = ("__func__", "__self__")


def _is_of_generator(method: Any) -> bool:
    return type(method.__self__).__module__.startswith(("random", "numpy.random"))


def _is_large_table(table: dict[Any, Any]) -> bool:
    return len(table) > _LARGEST_SPELLED_DICT and all(type(item) in _PLAIN for item in table.values())
