"""Takes a value of the interpreter apart into tensors, with a function that makes Python's value from their arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import Kind, Traced, Typing, as_traced
from jitflow.build.tensor import Tensor
from jitflow.functions.state.captures import Captures
from jitflow.functions.state.heap import Contents, Heap, blank_like, contents_of, fill, tuple_like
from jitflow.functions.state.rows import Rows, rows_in
from jitflow.functions.state.values import UNBOUND, Choice, Conflict, ConflictError, Deferred, Record, Suspended
from jitflow.functions.tracebacks import with_site

Unpack = Callable[[Sequence[Any]], Any]


class Packer:
    """`tensors` grows with each value packed. `original` may give a way to unpack an object as itself."""

    def __init__(
        self, heap: Heap, captures: Captures, original: Callable[[Any], Unpack | None] = lambda _: None
    ) -> None:
        self.tensors: list[Tensor] = []
        self._heap, self._captures, self._original = heap, captures, original
        self._places: dict[int, tuple[Traced, int]] = {}

    def place(self, value: Traced) -> int:
        if id(value) not in self._places:
            self._places[id(value)] = value, len(self.tensors)
            self.tensors.append(value.tensor)
        return self._places[id(value)][1]

    def pack(self, value: Any) -> Unpack:
        if unpack := self._original(value):
            return unpack
        if isinstance(value, Traced):
            return _reader(self.place(value), value.kind, value.is_array)
        if isinstance(value, Choice):
            return self._choice(value)
        if isinstance(value, Deferred):
            return self._deferred(value)
        if isinstance(value, Conflict):
            raise ConflictError(value)
        if rows := rows_in(value):
            return self._rows(rows)
        if isinstance(value, tuple):
            parts, model = [self.pack(item) for item in value], tuple_like(value, ())
            if type(value) is tuple:
                return lambda arrays: tuple([part(arrays) for part in parts])
            return lambda arrays: tuple_like(model, [part(arrays) for part in parts])
        if isinstance(value, Suspended) and not value.is_generator:
            raise ConversionError("this call of an async function or op is never awaited")
        if isinstance(value, Record) or (self._heap.owns(value) and not self._heap.is_mutable(value)):
            raise ConversionError("a function, a generator or an iterator cannot leave the function that made it")
        if self._heap.is_mutable(value):
            return self._container(value)
        self._captures.pin(value)
        return lambda _: value

    def _container(self, value: Any) -> Unpack:
        keys, items = contents_of(value)
        for key in keys or ():
            if isinstance(key, Conflict):
                raise ConflictError(key)
        parts, model = [self.pack(item) for item in items], blank_like(value)

        def unpack(arrays: Sequence[Any]) -> Any:
            made, values = blank_like(model), [part(arrays) for part in parts]
            if keys and values:  # an attribute may be set on some paths only
                pairs = {key: item for key, item in zip(keys, values, strict=True) if item is not UNBOUND}
                fill(made, Contents(tuple(pairs), tuple(pairs.values())))
            else:
                fill(made, Contents(keys, tuple(values)))
            return made

        return unpack

    def _choice(self, choice: Choice) -> Unpack:
        *firsts, (_, last) = choice.alternatives
        cases = [(self.place(as_traced(flag)), self.pack(value)) for flag, value in firsts]
        otherwise = self.pack(last)

        def unpack(arrays: Sequence[Any]) -> Any:
            for flag, case in cases:
                if arrays[flag]:
                    return case(arrays)
            return otherwise(arrays)

        return unpack

    def _deferred(self, call: Deferred) -> Unpack:
        function, args, kwargs, site = call.function, self.pack(call.args), self.pack(call.kwargs), call.site.item
        if site:
            return lambda arrays: with_site(function(*args(arrays), **kwargs(arrays)), site)
        return lambda arrays: function(*args(arrays), **kwargs(arrays))

    def _rows(self, rows: Rows) -> Unpack:
        kind, columns = rows.layout.tuple_type, [self._column(rows, place) for place in range(len(rows.columns))]
        if kind is None:
            return columns[0]
        return lambda arrays: [
            tuple.__new__(kind, row) for row in zip(*[each(arrays) for each in columns], strict=True)
        ]

    def _column(self, rows: Rows, column: int) -> Unpack:
        kind = rows.layout.kinds[column]
        if not kind.ndim:
            place = self.place(rows.stacked()[column])
            if kind.typing is Typing.PYTHON:
                return lambda arrays: arrays[place].tolist()
            return lambda arrays: list(np.array(arrays[place]))
        joined, lengths = map(self.place, rows.concatenated(column))
        return lambda arrays: [arrays[joined][a:b].copy() for a, b in pairwise(accumulate(arrays[lengths], initial=0))]


def _reader(place: int, kind: Kind, is_array: bool) -> Unpack:
    if kind.typing is Typing.PYTHON:
        return lambda arrays: arrays[place].item()
    if kind.ndim is None:
        return lambda arrays: arrays[place] if arrays[place].ndim else arrays[place][()]
    if is_array:
        return (lambda arrays: arrays[place]) if kind.ndim else lambda arrays: np.asarray(arrays[place])
    return lambda arrays: arrays[place][()]
