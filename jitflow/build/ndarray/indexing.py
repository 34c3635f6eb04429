"""Reading and writing by index. As in NumPy, integers and slices give views, and arrays of indices give copies."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitflow.build import indexing
from jitflow.build.ndarray.dispatch import ConversionError, implements
from jitflow.build.ndarray.promotion import as_array, converted
from jitflow.build.ndarray.sizes import axis_of, known_shape, packed, shape_of, shape_vector, size_along, size_of
from jitflow.build.ndarray.values import (
    Traced,
    Typing,
    View,
    apply,
    as_traced,
    bounds_of,
    cast,
    checked,
    constant,
    folded,
    op,
    traced,
    traced_among,
)

Key = tuple[Any, ...]

_LARGEST_FOLDED_WRITE = 4096  # elements


def _entry(item: Any) -> Any:
    """Return an index as None, an ellipsis, a slice, an int or a traced value that later writes do not reach."""
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, slice):
        parts = (item.start, item.stop, item.step)
        return slice(*[None if part is None else apply(operator.index, part) for part in parts])
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    x = constant(np.zeros(0, np.int64)) if isinstance(item, list) and not item else as_traced(item)
    if x.dtype.kind not in "biu":
        raise IndexError("only integers, slices, `...`, None and integer or boolean arrays are valid indices")
    if x.dtype.kind == "b" and x.rank == 0:
        raise ConversionError("a lone boolean is not supported as an index; use `if` or np.where")
    if x.rank is None:
        raise ConversionError("the number of axes of this index is not known; give its op a shape=, or write int(...)")
    return int(x.value) if x.rank == 0 and x.is_constant else x.snapshot()


def _key(x: Traced, key: Any) -> Key:
    if x.typing is Typing.PYTHON:
        raise TypeError("a number is not subscriptable")
    entries = tuple(map(_entry, key if isinstance(key, tuple) else [key]))
    if x.rank is not None and (count := sum(map(_axes_taken, entries))) > x.rank:
        raise IndexError(f"too many indices for array: array is {x.rank}-dimensional, but {count} were indexed")
    return entries


def _is_integer(entry: Any) -> bool:
    return isinstance(entry, int) or (isinstance(entry, Traced) and entry.rank == 0)


def _is_array(entry: Any) -> bool:
    return isinstance(entry, Traced) and entry.rank != 0


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Traced) and entry.dtype.kind == "b"


def _is_whole(entry: Any) -> bool:
    return entry is Ellipsis or (isinstance(entry, slice) and entry.start is entry.stop is entry.step is None)


def _axes_taken(entry: Any) -> int:
    return 0 if entry is None or entry is Ellipsis else entry.ndim if _is_mask(entry) else 1


def _through_rows(x: Traced, key: Key) -> tuple[Traced, Key]:
    """Rewrite x[i][j] as x[i, j], which touches no whole row."""
    while x.base is not None and x.view.key and not any(map(_is_array, key)):
        x, key = x.base, (*(x.view.key or ()), *key)
    return x, key


def _with_tensors(entry: Any) -> Any:
    if isinstance(entry, slice):
        return slice(*map(_with_tensors, (entry.start, entry.stop, entry.step)))
    return entry.tensor if isinstance(entry, Traced) else entry


def _read(x: Traced, key: Key) -> Any:
    if all(each.is_constant for each in traced_among([x, key])):
        return folded(operator.getitem, (x.snapshot(), key), {})
    return traced(indexing.get_item(x.tensor, tuple(map(_with_tensors, _with_masks_checked(x, key)))))


def _with_masks_checked(x: Traced, key: Key) -> Key:
    entries, axis = [], 0
    for entry in key:
        if _is_mask(entry):
            differs: Any = False
            for offset, size in enumerate(shape_of(entry)):
                differs = differs | (size != size_along(x, axis + offset))
            entry = checked(entry, differs, "the boolean index does not match the indexed array's shape")
        entries.append(entry)
        axis += x.ndim - sum(map(_axes_taken, key)) if entry is Ellipsis else _axes_taken(entry)
    return tuple(entries)


@implements(operator.getitem, folds=False)
def get_item(x: Traced, key: Any) -> Any:
    x, entries = _through_rows(x, _key(x, key))
    are_integers = all(map(_is_integer, entries))
    if any(map(_is_array, entries)) or not x.is_array or (are_integers and len(entries) == x.rank):
        return _read(x, entries)
    view = View(lambda base: _read(base, entries), lambda base, new: _written(base, entries, new))
    return x.viewed(view._replace(key=entries) if are_integers else view)


@implements(operator.setitem, folds=False)
def set_item(x: Traced, key: Any, value: Any) -> None:
    if not x.is_array:
        raise TypeError("a number does not support item assignment")
    x, entries = _through_rows(x, _key(x, key))
    new = as_traced(value)
    if new.dtype.kind == "c" and x.dtype.kind != "c":
        raise TypeError(f"a complex number cannot be stored in an array of {x.dtype}")
    if new.dtype.kind == "f" and x.dtype.kind in "iu" and new.rank == 0:
        new = as_traced(apply(int, new))
    x.overwrite(_written(x, entries, converted(new, x.dtype)))


def _written(x: Traced, key: Key, new: Traced) -> Any:
    """Return `x` with `new` in place of `x[key]`."""
    if all(each.is_constant for each in traced_among([x, key, new])) and x.value.size <= _LARGEST_FOLDED_WRITE:
        return folded(_write_to_copy, (x.snapshot(), key, new), {})
    if all(map(_is_whole, key)):
        return _fitted(new, x)
    if all(map(_is_integer, key)):
        return _write_row(x, key, new)
    if len(key) == 1 and _is_mask(key[0]) and new.rank == 0:
        mask = _with_masks_checked(x, key)[0]
        return np.where(mask[(..., *[None] * (x.ndim - mask.ndim))], new, x)
    if any(map(_is_array, key)):
        return scattered("TensorScatterUpdate", x, key, new)
    read = _read(x, key).tensor.node
    masks = {name: value for name, value in read.attrs.items() if name.endswith("_mask")}
    bounds = [x.tensor.graph._output(*port) for port in read.inputs[1:]]
    return op("TensorStridedSliceUpdate", x, *bounds, new, **masks)


def _write_to_copy(x: Any, key: Key, new: Any) -> Any:
    result = x.copy()
    result[key] = new
    return result


def _fitted(new: Traced, model: Traced) -> Traced:
    """Return `new` broadcast to the shape of `model`."""
    if new.rank is not None and model.rank is not None:
        shape = known_shape(model)
        if None not in shape and shape == known_shape(new):
            return new
        if new.rank > model.rank:  # NumPy drops leading axes of size 1
            new = op("Squeeze", new, squeeze_dims=list(range(new.rank - model.rank)))
    return op("BroadcastTo", new, shape_vector(model))


def _write_row(x: Traced, key: Key, new: Traced) -> Traced:
    """Return `x` with one row or element replaced. A compiled loop does this in place."""
    point = packed([_from_front(x, axis, index) for axis, index in enumerate(key)])
    if len(key) < x.ndim:
        new = _fitted(new, op("Fill", shape_vector(x)[len(key) :], False))
    elif new.rank:
        raise ValueError("setting an array element with a sequence")
    elif new.rank is None:
        new = op("Reshape", new, packed([]))
    return op("TensorScatterUpdate", x, op("ExpandDims", point, 0), op("ExpandDims", new, 0))


def _from_front(x: Traced, axis: int, index: Any) -> Any:
    if bounds_of(index)[0] >= 0:
        return index
    wide = cast(as_array(index), np.int64)
    return np.where(wide < 0, wide + size_along(x, axis), wide)


def scattered(name: str, x: Traced, key: Key, new: Traced) -> Traced:
    """Apply a scatter op at the positions that any key selects."""
    if len(key) == 1 and _is_array(key[0]) and not _is_mask(key[0]):
        rows = _from_front(x, 0, key[0])
        shape = op("ConcatV2", shape_vector(rows), shape_vector(x)[1:], 0)
        return op(name, x, op("ExpandDims", cast(rows, np.int64), -1), op("BroadcastTo", new, shape))
    everywhere = op("Range", np.int64(0), cast(size_of(x), np.int64), np.int64(1))
    positions = as_traced(_read(op("Reshape", everywhere, shape_vector(x)), key))
    updates = op("Reshape", _fitted(new, positions), [-1])
    flat = op(name, op("Reshape", x, [-1]), op("Reshape", positions, [-1, 1]), updates)
    return op("Reshape", flat, shape_vector(x))


def _accumulate_at(name: str) -> Any:
    def at(a: Traced, indices: Any, b: Any) -> None:
        a.overwrite(scattered(name, a, _key(a, indices), converted(b, a.dtype)))

    return at


for _ufunc, _name in ((np.add, "Add"), (np.subtract, "Sub"), (np.maximum, "Max"), (np.minimum, "Min")):
    implements(_ufunc.at, folds=False)(_accumulate_at(f"TensorScatter{_name}"))


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    x = as_traced(np.ravel(as_array(a)) if axis is None else as_array(a))
    return as_traced(x[(*[slice(None)] * axis_of(x, axis or 0), indices)]).snapshot()


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Traced:
    x = np.ravel(as_array(arr)) if axis is None else as_array(arr)
    key = [
        apply(np.arange, size)[(slice(None), *[None] * (x.ndim - 1 - each))] for each, size in enumerate(shape_of(x))
    ]
    key[axis_of(as_traced(x), axis or 0)] = indices
    return x[tuple(key)]


@implements(np.copyto, folds=False)
def copyto(dst: Traced, src: Any) -> None:
    dst[...] = src


@implements(np.fill_diagonal, folds=False)
def fill_diagonal(a: Traced, val: Any) -> None:
    positions = apply(np.arange, np.minimum(*shape_of(a)[:2]))
    a[(positions,) * a.ndim] = val


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Traced, ...]:
    points = argwhere(a)
    return tuple([points[:, axis].snapshot() for axis in range(as_traced(a).ndim)])


@implements(np.argwhere)
def argwhere(a: Any) -> Traced:
    return op("Where", cast(a, np.bool_))


implements(np.flatnonzero)(lambda a: nonzero(np.ravel(as_array(a)))[0])
