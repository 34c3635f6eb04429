"""Lists, tuples, dicts and sets: their items, their methods and their constructors."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.python_math import item
from jitflow.build.ndarray.sizes import length
from jitflow.build.ndarray.values import NeedsValueError, Traced, Typing, apply, as_traced, cast, checked, folded
from jitflow.functions.control.interpreter import Interpreter, native
from jitflow.functions.semantics import prelude
from jitflow.functions.semantics.attributes import special_method
from jitflow.functions.semantics.deferring import defer, is_dynamic
from jitflow.functions.semantics.iteration import items_of, iterator_of
from jitflow.functions.semantics.table import converts
from jitflow.functions.state.heap import DICTS
from jitflow.functions.state.iterators import Iterator, Range, range_length
from jitflow.functions.state.rows import Layout, Rows, common_layout, from_columns, rows_in, to_rows, with_arrays
from jitflow.functions.state.values import Choice, Deferred, Suspended

_LONGEST_REPEATED_LIST = 64  # a longer one, of numbers, is held as a vector

_CHANGING = frozenset(
    [
        "append",
        "extend",
        "insert",
        "pop",
        "remove",
        "clear",
        "sort",
        "reverse",
        "update",
        "setdefault",
        "popitem",
        "add",
        "discard",
        "move_to_end",
        "difference_update",
        "intersection_update",
        "symmetric_difference_update",
    ]
)


def refuse_outside(interpreter: Interpreter, value: Any, action: str) -> None:
    if interpreter.captures.place_of(value):
        raise ConversionError(
            f"{action} a {type(value).__name__} from outside would happen only once, as the function is converted; "
            "pass an array, a list or a dict, or do it in a @jf.op"
        )


def _is_traced_index(key: Any) -> bool:
    return isinstance(key, Traced) and not key.is_constant


def _scalar_rows(items: Any) -> Rows | None:
    layout = common_layout([items])
    return to_rows(items, layout) if layout and layout.is_dense else None


@converts(operator.getitem)
def get_item(interpreter: Interpreter, container: Any, key: Any) -> Any:
    value, key = interpreter.settled(container), interpreter.settled_deeply(key)
    if isinstance(value, Traced):
        return value[with_arrays(key)]
    if isinstance(value, Deferred):
        return defer(interpreter, operator.getitem, (value, key), {})
    if method := special_method(interpreter, value, "__getitem__"):
        return interpreter.call(method, key)
    refuse_outside(interpreter, value, "indexing")
    if rows := rows_in(value):
        return [rows.reordered(key)] if isinstance(key, slice) else rows.item(apply(operator.index, key))
    if isinstance(value, list | tuple | str | bytes) and is_dynamic(interpreter, [key]):
        return _picked(list(value) if isinstance(value, str | bytes) else interpreter.settled_deeply(value), key, value)
    return native(operator.getitem, value, key)


def _picked(items: Any, key: Any, container: Any) -> Any:
    """Return `items[key]` for a traced key."""
    if isinstance(key, slice):
        rows = _scalar_rows(items) if isinstance(container, list) else None
        return [rows.reordered(key)] if rows else container[key]
    index, count = apply(operator.index, key), len(items)
    if rows := _scalar_rows(items):
        return rows.item(index)
    if not items or not all(each is None or isinstance(each, str | bytes) for each in items):
        raise NeedsValueError(index, "an index into a list of arrays or objects")
    index = checked(index, (index < -count) | (index >= count), "list index out of range") % count
    return Choice.of([(index == place, each) for place, each in enumerate(items)])


@converts(operator.setitem)
def set_item(interpreter: Interpreter, container: Any, key: Any, new: Any) -> Any:
    value, key = interpreter.settled(container), interpreter.settled_deeply(key)
    if isinstance(value, Traced):
        value[with_arrays(key)] = with_arrays(interpreter.settled_deeply(new))
        return None
    if method := special_method(interpreter, value, "__setitem__"):
        return interpreter.call(method, key, new)
    refuse_outside(interpreter, value, "changing")
    if interpreter.heap.why_frozen(value) and isinstance(new, Traced) and _held_at(value, key) is new:
        return None  # `items[key] += 1` stores the array that it has changed in place
    interpreter.heap.check_writable(value)
    if isinstance(value, list) and isinstance(key, slice):
        if key == slice(None) and isinstance(new := interpreter.settled(new), list):
            return native(operator.setitem, value, key, new)
        return native(operator.setitem, _with_known_length(interpreter, value), key, items_of(interpreter, new))
    if isinstance(value, list) and (rows_in(value) or _is_traced_index(key)):
        rows = rows_in(value) or _scalar_rows(interpreter.settled_deeply(value))
        if rows is None:
            raise NeedsValueError(key, "an index into a list of arrays or objects")
        value[:] = [rows.with_item(apply(operator.index, key), interpreter.settled_deeply(new))]
        return None
    return native(operator.setitem, value, key, new)


def _held_at(container: Any, key: Any) -> Any:
    return container.get(key) if isinstance(container, dict) else container[key]


@converts(operator.delitem)
def delete_item(interpreter: Interpreter, container: Any, key: Any) -> None:
    value, key = interpreter.settled(container), interpreter.settled_deeply(key)
    refuse_outside(interpreter, value, "changing")
    interpreter.heap.check_writable(value)
    native(operator.delitem, _with_known_length(interpreter, value), key)


def _with_known_length(interpreter: Interpreter, value: Any) -> Any:
    if rows_in(value):
        value[:] = items_of(interpreter, value)
    return value


@converts(len)
def len_(interpreter: Interpreter, container: Any) -> Any:
    value = interpreter.settled(container)
    if isinstance(value, Traced):
        return length(value)
    if rows := rows_in(value):
        return rows.length()
    if isinstance(value, Range):
        return range_length(value)
    if isinstance(value, Deferred):
        return interpreter.call(int, defer(interpreter, len, (value,), {}))
    if method := special_method(interpreter, value, "__len__"):
        return interpreter.call(method)
    refuse_outside(interpreter, value, "measuring")
    return native(len, value)


def repeated(interpreter: Interpreter, items: list[Any], count: Any) -> list[Any]:
    """Return `items * count`."""
    count = apply(operator.index, count)
    if not rows_in(items) and not isinstance(count, Traced) and len(items) * count <= _LONGEST_REPEATED_LIST:
        return items * count
    rows = rows_in(items) or _scalar_rows(interpreter.settled_deeply(items))
    if rows is None or not rows.layout.is_dense:
        return items_of(interpreter, items) * count
    count = np.maximum(count, 0)
    if len(items) == 1 and not rows_in(items):
        return [Rows(rows.layout, [apply(np.full, count, column[0]) for column in rows.columns])]
    return [Rows(rows.layout, [as_traced(np.tile(column, count)) for column in rows.columns])]


def call_method(interpreter: Interpreter, method: Any, container: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a method of one of Python's containers."""
    value, name = interpreter.settled(container), method.__name__
    refuse_outside(interpreter, value, "calling a method of")
    if name in _CHANGING:
        interpreter.heap.check_writable(value)
    if isinstance(value, list | tuple) and name in ("extend", "sort", "count", "index") and len(args) <= 1:
        return interpreter.call(getattr(prelude, name), value, *args, **kwargs)
    if (rows := rows_in(value)) and name in _OF_ROWS:
        return _OF_ROWS[name](value, rows, *map(interpreter.settled_deeply, args))
    if name not in ("append", "copy", "clear"):
        args = tuple([_concrete(interpreter, arg) for arg in args])
    result = native(
        method, value if name in ("copy", "clear") else _with_known_length(interpreter, value), *args, **kwargs
    )
    return list(result) if name in ("items", "values") else result


def _concrete(interpreter: Interpreter, argument: Any) -> Any:
    value = interpreter.settled(argument)
    return items_of(interpreter, value) if isinstance(value, Iterator | Suspended | Range) else value


def _append(items: list[Any], rows: Rows, new: Any) -> None:
    items[0] = rows.appended(new)


def _pop(items: list[Any], rows: Rows, index: Any = -1) -> Any:
    if isinstance(index, int) and index == -1:
        items[0], last = rows.popped()
        return last
    items[0] = rows.reordered(np.delete(apply(np.arange, rows.length()), index))
    return rows.item(index)


def _reverse(items: list[Any], rows: Rows) -> None:
    items[0] = rows.reordered(slice(None, None, -1))


_OF_ROWS: dict[str, Any] = {"append": _append, "pop": _pop, "reverse": _reverse}


@converts(list)
def list_(interpreter: Interpreter, iterable: Any = ()) -> Any:
    value = interpreter.settled(iterable)
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Range):
        return to_list(interpreter, apply(np.arange, value.start, value.stop, value.step))
    if isinstance(value, Traced) and value.rank == 1 and not value.is_constant:
        return [Rows(Layout(None, (value.kind._replace(ndim=0),), is_dense=True), [value.snapshot()])]
    if isinstance(value, Traced | Suspended | Iterator):
        return interpreter.call(prelude.list_, value)
    return items_of(interpreter, iterator_of(interpreter, value))


@converts(np.ndarray.tolist)
def to_list(interpreter: Interpreter, x: Traced) -> Any:
    if x.is_constant:
        return x.value.tolist()
    if x.ndim != 1:
        return item(x) if x.ndim == 0 else [to_list(interpreter, row) for row in x]
    kind = as_traced(x.dtype.type(0).item()).kind
    return [Rows(Layout(None, (kind._replace(typing=Typing.PYTHON),), is_dense=True), [cast(x, kind.dtype).snapshot()])]


def _construct(kind: type, interpreter: Interpreter, *args: Any, **kwargs: Any) -> Any:
    values = [interpreter.settled(arg) for arg in args]
    if values and isinstance(values[0], Suspended):
        return interpreter.call(prelude.collect, kind, values[0], **kwargs)
    if values and not (isinstance(values[0], dict) and kind in DICTS):
        values[0] = items_of(interpreter, values[0])
    return native(kind, *values, **kwargs)


for _kind in (tuple, set, frozenset, *DICTS):
    converts(_kind)(partial(_construct, _kind))


@converts(prelude.order_by)
def order_by(interpreter: Interpreter, items: Any, keys: Any, is_reversed: Any) -> Any:
    items, keys, is_reversed = interpreter.settled_deeply((items, keys, is_reversed))
    if not is_dynamic(interpreter, [keys]):
        order = native(
            folded,
            lambda all_keys: sorted(range(len(keys)), key=all_keys.__getitem__, reverse=bool(is_reversed)),
            (keys,),
            {},
        )
        return [items[place] for place in order]
    layouts = [common_layout([each]) for each in (items, keys)]
    if not layouts[0] or not layouts[1] or any(kind.ndim != 0 for kind in layouts[1].kinds):
        raise ConversionError("only numbers, arrays and tuples of those can be sorted by keys that are computed")
    rows, columns = to_rows(items, layouts[0]), to_rows(keys, layouts[1]).stacked()
    step = -1 if is_reversed else 1  # reversing before and after keeps equal items in their order
    order = apply(np.arange, length(columns[0]))[::step]
    for column in reversed(columns):
        order = order[np.argsort(column[order])]
    return [from_columns(rows.layout, [column[order[::step]] for column in rows.stacked()], rows.anchor)]
