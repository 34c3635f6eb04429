"""Lists whose length is known only as the graph runs. Such a list holds one `Rows` in place of its items."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.build import nest
from jitflow.build.control_flow import cond
from jitflow.build.core import apply_op
from jitflow.build.ndarray.creation import element_dtype
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.promotion import as_array
from jitflow.build.ndarray.sizes import size_along
from jitflow.build.ndarray.values import Kind, Traced, Typing, apply, as_traced, cast, checked, op, retyped, traced
from jitflow.functions.state.kinds import kind_of, widest_kind
from jitflow.functions.state.values import Opaque, Record

LIST_KIND = Kind(np.dtype(object), 0, Typing.PYTHON)  # no string has it, so it marks the handle of a TensorList

_NOTHING = np.zeros(0)


class Layout(NamedTuple):
    """How the items are stored: a column for each place in the tuples, or just one if the items are no tuples."""

    tuple_type: type | None
    kinds: tuple[Kind, ...]
    is_dense: bool  # each column is a vector, which is quick to index, and not a TensorList, which is quick to grow

    def column_kinds(self) -> list[Kind]:
        return [Kind(kind.dtype, 1) if self.is_dense else LIST_KIND for kind in self.kinds]


class Rows(Record):
    """Arrays are stored by value. `anchor` aliases each of them, so it goes stale if one is changed afterwards."""

    def __init__(self, layout: Layout, columns: Sequence[Traced], anchor: Traced | None = None) -> None:
        self._layout, self.columns = Opaque(layout), tuple(columns)
        self.anchor = new_anchor() if anchor is None else anchor

    @property
    def layout(self) -> Layout:
        return self._layout.item

    def check(self) -> None:
        if self.anchor.stale:
            raise ConversionError("an array in this list has since been changed in place; append a .copy() of it")

    def length(self) -> Any:
        if self.layout.is_dense:
            return size_along(self.columns[0], 0)
        return retyped(cast(op("TensorListLength", self.columns[0]), np.int64), Typing.PYTHON, (0, 2**31))

    def item(self, index: Any, *, is_in_range: bool = False) -> Any:
        self.check()
        if self.layout.is_dense:
            return self._assembled([column[index] for column in self.columns])
        position = cast(index, np.int32) if is_in_range else self._position(index)
        return self._assembled(
            [
                _list_op("TensorListGetItem", kind, column, position, _element_shape(kind))
                for column, kind in self._pairs
            ]
        )

    def with_item(self, index: Any, item: Any) -> Rows:
        rows, parts = self._taking(item, is_dense=self.layout.is_dense)
        if not rows.layout.is_dense:
            position, pairs = rows._position(index), zip(rows.columns, parts, strict=True)
            return rows._with([_handle(op("TensorListSetItem", column, position, part)) for column, part in pairs])
        columns = [column.snapshot() for column in rows.columns]
        for column, part in zip(columns, parts, strict=True):
            column[index] = part
        return rows._with(columns)

    def appended(self, item: Any) -> Rows:
        rows, parts = self._taking(item, is_dense=False)
        return rows._with([_handle(op("TensorListPushBack", *pair)) for pair in zip(rows.columns, parts, strict=True)])

    def popped(self) -> tuple[Rows, Any]:
        self.check()
        rows = self.converted(self.layout._replace(is_dense=False))
        pairs = [
            apply_op("TensorListPopBack", [column.tensor, _element_shape(kind)], _element_type(kind)).outputs
            for column, kind in rows._pairs
        ]
        item = rows._assembled([traced(last) for _, last in pairs])
        return rows._with([Traced(rest, LIST_KIND) for rest, _ in pairs]), item

    def stacked(self) -> list[Traced]:
        """Return each column as an array."""
        self.check()
        return [column if self.layout.is_dense else _stacked(column, kind) for column, kind in self._pairs]

    def as_array(self) -> Traced:
        """Return what `np.array` makes of the list."""
        pairs = zip(self.stacked(), self.layout.kinds, strict=True)
        columns = [cast(column, element_dtype(Traced(None, kind))) for column, kind in pairs]
        return as_traced(np.stack(columns, 1) if self.layout.tuple_type else columns[0].snapshot())

    def concatenated(self, column: int) -> tuple[Traced, Traced]:
        """Return a column's arrays joined along their first axis, on which alone they may differ, and their lengths."""
        self.check()
        handle, kind = self.columns[column].tensor, self.layout.kinds[column]

        def concatenate() -> Any:
            inputs = [handle, _element_shape(kind), np.zeros(0, np.int64)]
            return apply_op("TensorListConcatV2", inputs, _element_type(kind)).outputs

        empty = [np.zeros((0,) * (kind.ndim or 1), kind.dtype), np.zeros(0, np.int64)]
        joined, lengths = cond((self.length() > 0).tensor, concatenate, lambda: empty)
        return Traced(joined, Kind(kind.dtype, kind.ndim)), Traced(lengths, Kind(np.dtype(np.int64), 1))

    def reordered(self, key: Any) -> Rows:
        """Return the rows that a slice or an array of indices selects."""
        return from_columns(self.layout, [as_traced(column[key]).snapshot() for column in self.stacked()], self.anchor)

    def converted(self, layout: Layout) -> Rows:
        if layout.is_dense == self.layout.is_dense and _dtypes(layout) == _dtypes(self.layout):
            return Rows(layout, self.columns, self.anchor)
        return from_columns(layout, self.stacked(), self.anchor)

    @property
    def _pairs(self) -> list[tuple[Traced, Kind]]:
        return list(zip(self.columns, self.layout.kinds, strict=True))

    def _with(self, columns: Sequence[Traced]) -> Rows:
        return Rows(self.layout, columns, self.anchor)

    def _position(self, index: Any) -> Traced:
        length, index = self.length(), as_array(cast(index, np.int64))
        index = checked(index, (index < -length) | (index >= length), "list index out of range")
        return cast(np.where(index < 0, index + length, index), np.int32)

    def _assembled(self, parts: Sequence[Any]) -> Any:
        items = [Traced(as_traced(part).value, kind) for part, kind in zip(parts, self.layout.kinds, strict=True)]
        for item in items:
            if item.is_array:
                item.may_alias(self.anchor)
        return tuple.__new__(self.layout.tuple_type, items) if self.layout.tuple_type else items[0]

    def _taking(self, item: Any, *, is_dense: bool) -> tuple[Rows, list[Traced]]:
        """Return the rows in a layout that also holds `item`, and its part for each column."""
        layout = common_layout([[self], [item]], is_dense=is_dense)
        if layout is None:
            raise ConversionError(MIXED_ITEMS)
        for array in arrays_in([item]):
            self.anchor.may_alias(array)
        return self.converted(layout), [cast(*pair) for pair in zip(_parts(item), _dtypes(layout), strict=True)]


MIXED_ITEMS = (
    "a list whose length is known only as the function runs can hold numbers, arrays of one rank, or tuples of those"
)


def new_anchor() -> Traced:
    return Traced(_NOTHING, Kind(_NOTHING.dtype, 1))


def rows_in(value: Any) -> Rows | None:
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 and isinstance(value[0], Rows) else None


def arrays_in(items: Sequence[Any]) -> list[Traced]:
    """Return the arrays whose memory a list with these items shares."""
    if rows := rows_in(items):
        return [rows.anchor]
    return [part for item in items for part in _parts(item) if isinstance(part, Traced) and part.is_array]


def _parts(item: Any) -> Sequence[Any]:
    return item if isinstance(item, tuple) else [item]


def _dtypes(layout: Layout) -> list[np.dtype[Any]]:
    return [kind.dtype for kind in layout.kinds]


def common_layout(lists: Sequence[Sequence[Any]], *, is_dense: bool = True) -> Layout | None:
    """Return a layout that holds the items of all these lists, if there is one."""
    found: dict[tuple[type | None, tuple[Any, ...]], None] = {}
    for items in lists:
        if rows := rows_in(items):
            found[rows.layout[:2]] = None
            is_dense &= rows.layout.is_dense
            continue
        for item in items:
            found[type(item) if isinstance(item, tuple) else None, tuple(map(kind_of, _parts(item)))] = None
    if len({(kind, len(kinds)) for kind, kinds in found}) != 1 or any(None in kinds or not kinds for _, kinds in found):
        return None
    kinds: list[Any] = [widest_kind(column) for column in zip(*[kinds for _, kinds in found], strict=True)]
    if None in kinds:
        return None
    return Layout(next(iter(found))[0], tuple(kinds), is_dense and all(kind.ndim == 0 for kind in kinds))


def to_rows(items: Sequence[Any], layout: Layout) -> Rows:
    """Return a list's items, or the rows that it holds, in a layout that suits them."""
    if rows := rows_in(items):
        return rows.converted(layout)
    if layout.is_dense:
        columns = [[_parts(item)[place] for item in items] for place in range(len(layout.kinds))]
        return Rows(layout, [apply(np.array, *pair) for pair in zip(columns, _dtypes(layout), strict=True)])
    rows = Rows(layout, [empty_list(kind) for kind in layout.kinds])
    for item in items:
        rows = rows.appended(item)
    return rows


def from_columns(layout: Layout, arrays: Sequence[Traced], anchor: Traced | None = None) -> Rows:
    columns = [cast(*pair) for pair in zip(arrays, _dtypes(layout), strict=True)]
    if not layout.is_dense:
        pairs = zip(columns, layout.kinds, strict=True)
        columns = [_handle(op("TensorListFromTensor", column, _element_shape(kind))) for column, kind in pairs]
    return Rows(layout, columns, anchor)


def empty_list(kind: Kind) -> Traced:
    return _handle(_list_op("EmptyTensorList", kind, _element_shape(kind), np.int32(-1)))


def _stacked(column: Traced, kind: Kind) -> Traced:
    def stack() -> Any:
        return _list_op("TensorListStack", kind, column, _element_shape(kind)).tensor

    if kind.ndim == 0:
        return traced(stack())
    empty = np.zeros((0,) * ((kind.ndim or 0) + 1), kind.dtype)
    result = cond(as_traced(op("TensorListLength", column) > 0).tensor, stack, lambda: empty)
    return Traced(result, Kind(kind.dtype, None if kind.ndim is None else kind.ndim + 1))


def _handle(x: Traced) -> Traced:
    return Traced(x.value, LIST_KIND)


def _element_shape(kind: Kind) -> Any:
    return np.int32(-1) if kind.ndim is None else np.full(kind.ndim, -1, np.int32)


def _element_type(kind: Kind) -> dict[str, Any]:
    return {"element_dtype": dtypes.as_dtype(kind.dtype)}


def _list_op(name: str, kind: Kind, *inputs: Any) -> Traced:
    return op(name, *inputs, **_element_type(kind))


def with_arrays(structure: Any) -> Any:
    """Return a nest with an array in place of each list that holds rows."""
    if rows := rows_in(structure):
        return rows.as_array()
    if isinstance(structure, dict):
        return {key: with_arrays(item) for key, item in structure.items()}
    return (
        nest.rebuild(structure, list(map(with_arrays, structure))) if isinstance(structure, list | tuple) else structure
    )
