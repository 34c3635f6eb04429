"""NumPy's functions that rearrange, join and split arrays. Those that give views in NumPy give views here."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from jitflow.build.ndarray.dispatch import ConversionError, implements
from jitflow.build.ndarray.promotion import as_array, converted, promoted
from jitflow.build.ndarray.sizes import as_sizes, axes_of, axis_of, packed, shape_of, shape_vector, size_along, size_of
from jitflow.build.ndarray.values import Traced, View, apply, as_traced, cast, checked, constant, op


def along(axis: int, entry: Any) -> tuple[Any, ...]:
    """Return the key that applies `entry` to one axis."""
    return (*[slice(None)] * axis, entry)


def _reshaped(x: Traced, shape: Traced) -> Traced:
    if x.is_constant and shape.is_constant:
        return constant(x.value.reshape(shape.value))
    return op("Reshape", x, shape)


def _reshaping(shape: Traced) -> View:
    return View(lambda base: _reshaped(base, shape), lambda base, new: _reshaped(new, shape_vector(base)))


@implements(np.reshape, folds=False)
def reshape(a: Any, shape: Any) -> Traced:
    x, sizes = as_array(a), packed(as_sizes(shape))
    if x.base is None or x.view.key:
        return x.viewed(_reshaping(sizes))
    result = _reshaped(x, sizes)  # NumPy gives a view or a copy, depending on the strides
    result.may_alias(x)
    return result


@implements(np.ravel, folds=False)
def ravel(a: Any) -> Traced:
    return reshape(a, -1)


def _transposed(order: list[int], x: Traced) -> Traced:
    return constant(x.value.transpose(order)) if x.is_constant else op("Transpose", x, order)


@implements(np.transpose, folds=False)
def transpose(a: Any, axes: Any = None) -> Traced:
    x = as_array(a)
    order = list(range(x.ndim))[::-1] if axes is None else axes_of(x, axes)
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    if x.ndim < 2:
        return x
    return x.viewed(View(partial(_transposed, order), lambda _, new: _transposed(np.argsort(order).tolist(), new)))


@implements(np.swapaxes, folds=False)
def swapaxes(a: Any, axis1: int, axis2: int) -> Traced:
    x = as_array(a)
    order, one, other = list(range(x.ndim)), axis_of(x, axis1), axis_of(x, axis2)
    order[one], order[other] = other, one
    return transpose(x, order)


implements(np.matrix_transpose, folds=False)(lambda x: swapaxes(x, -1, -2))


@implements(np.moveaxis, folds=False)
def moveaxis(a: Any, source: Any, destination: Any) -> Traced:
    x = as_array(a)
    moved = dict(zip(axes_of(x, destination), axes_of(x, source), strict=True))
    others = iter([axis for axis in range(x.ndim) if axis not in moved.values()])
    return transpose(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


def _rearranged(x: Traced, name: str, *inputs: Any, **attrs: Any) -> Traced:
    """Return a view that only adds or drops axes of size 1."""
    return x.viewed(_reshaping(packed([]))._replace(read=lambda base: op(name, base, *inputs, **attrs)))


@implements(np.expand_dims, folds=False)
def expand_dims(a: Any, axis: Any) -> Traced:
    x = as_array(a)
    for each in sorted(axes_of(x, axis, len(axis) if isinstance(axis, tuple | list) else 1)):
        x = _rearranged(x, "ExpandDims", each)
    return x


@implements(np.squeeze, folds=False)
def squeeze(a: Any, axis: Any = None) -> Traced:
    x = as_array(a)
    axes = [each for each, size in enumerate(shape_of(x)) if size == 1] if axis is None else axes_of(x, axis)
    return _rearranged(x, "Squeeze", squeeze_dims=axes) if axes else x


def _at_least(rank: int, a: Any) -> Traced:
    x = as_array(a)
    return expand_dims(x, tuple(range(rank - x.ndim))) if x.ndim < rank else x


implements(np.atleast_1d, folds=False)(partial(_at_least, 1))
implements(np.atleast_2d, folds=False)(partial(_at_least, 2))


def read_only(x: Traced, read: Callable[[Traced], Any]) -> Traced:
    def refuse(*_: Any) -> None:
        raise ValueError("assignment destination is read-only")

    return x.viewed(View(read, refuse))


@implements(np.broadcast_to, folds=False)
def broadcast_to(array: Any, shape: Any) -> Traced:
    sizes = packed(as_sizes(shape))
    return read_only(as_array(array), lambda base: op("BroadcastTo", base, sizes))


@implements(np.flip, folds=False)
def flip(m: Any, axis: Any = None) -> Traced:
    x = as_array(m)
    axes = range(x.ndim) if axis is None else axes_of(x, axis)
    return x[tuple([slice(None, None, -1 if each in axes else None) for each in range(x.ndim)])]


implements(np.flipud, folds=False)(lambda m: flip(m, 0))
implements(np.fliplr, folds=False)(lambda m: flip(m, 1))


def _alike(arrays: Any, dtype: Any) -> list[Traced]:
    items = [as_array(each) for each in arrays]
    if not items:
        raise ValueError("need at least one array to join")
    return promoted(*items) if dtype is None else [cast(each, dtype) for each in items]


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Traced:
    items = [ravel(each) if axis is None else each for each in _alike(arrays, dtype)]
    if any(each.rank == 0 for each in items):
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    return op("ConcatV2", *items, operator.index(axis or 0)) if len(items) > 1 else items[0].snapshot()


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Traced:
    return op("Pack", *_alike(arrays, dtype), axis=operator.index(axis))


@implements(np.hstack)
def hstack(tup: Any) -> Traced:
    items = [_at_least(1, each) for each in tup]
    return concatenate(items, 0 if items[0].ndim == 1 else 1)


@implements(np.column_stack)
def column_stack(tup: Any) -> Traced:
    return concatenate([x if x.ndim > 1 else reshape(x, (-1, 1)) for x in map(as_array, tup)], 1)


implements(np.vstack)(lambda tup: concatenate([_at_least(2, each) for each in tup]))
implements(np.append)(lambda arr, values, axis=None: concatenate([arr, values], axis))


def _split(must_be_even: bool, ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    x = as_array(ary)
    axis = axis_of(x, axis)
    if np.ndim(indices_or_sections):
        cuts = [0, *indices_or_sections, None]
    else:
        count, size = operator.index(indices_or_sections), size_along(x, axis)
        if must_be_even and not isinstance(size, int):
            size = checked(size, size % count != 0, "array split does not result in an equal division")
        elif must_be_even and size % count:
            raise ValueError("array split does not result in an equal division")
        each, extra = size // count, 0 if must_be_even else size % count
        cuts = [part * each + apply(int, np.minimum(part, extra)) for part in range(count + 1)]
    return [x[along(axis, slice(start, stop))] for start, stop in pairwise(cuts)]


implements(np.split, folds=False)(partial(_split, True))
implements(np.array_split, folds=False)(partial(_split, False))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Traced:
    counts = as_sizes(reps)
    x = _at_least(len(counts), A)
    return op("Tile", x, packed([1] * (x.ndim - len(counts)) + counts))


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Traced:
    x = ravel(a) if axis is None else as_array(a)
    axis, counts = axis_of(x, axis or 0), cast(repeats, np.int64)
    counts = checked(counts, counts < 0, "repeats may not contain negative values")
    if counts.ndim == 0:
        return x[along(axis, apply(np.arange, size_along(x, axis) * counts) // np.maximum(counts, 1))]
    counts = broadcast_to(counts, size_along(x, axis))
    return x[along(axis, np.searchsorted(np.cumsum(counts), apply(np.arange, np.sum(counts)), "right"))]


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Traced:
    x = as_array(a)
    if axis is None:
        return _reshaped(roll(ravel(x), shift, 0), shape_vector(x))
    shifts, axes = as_sizes(shift), [axis_of(x, each) for each in as_sizes(axis)]
    count = max(len(shifts), len(axes))
    return op("Roll", x, packed(shifts * (count // len(shifts))), packed(axes * (count // len(axes))))


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Traced:
    x = as_array(array)
    widths = np.broadcast_to(cast(pad_width, np.int64), (x.ndim, 2))
    if mode == "constant" and np.ndim(constant_values) == 0:
        return op("PadV2", x, widths, converted(constant_values, x.dtype))
    if mode not in _PADDING_INDICES:
        raise ConversionError(f"np.pad supports one constant, and the modes {', '.join(_PADDING_INDICES)}")
    for axis, size in enumerate(shape_of(x)):
        positions = apply(np.arange, -widths[axis, 0], size + widths[axis, 1])
        x = x[along(axis, _PADDING_INDICES[mode](positions, size))]
    return x


def _mirrored(positions: Any, period: Any, turn: Any) -> Any:
    phase = positions % np.maximum(period, 1)
    return np.minimum(phase, turn - phase)


_PADDING_INDICES: dict[str, Callable[[Any, Any], Any]] = {
    "edge": lambda positions, size: np.clip(positions, 0, size - 1),
    "wrap": lambda positions, size: positions % size,
    "reflect": lambda positions, size: _mirrored(positions, 2 * size - 2, 2 * size - 2),
    "symmetric": lambda positions, size: _mirrored(positions, 2 * size, 2 * size - 1),
}


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1) -> Traced:
    x = as_array(a)
    axis, subtract = axis_of(x, axis), np.not_equal if x.dtype.kind == "b" else np.subtract
    for _ in range(n):
        x = subtract(x[along(axis, slice(1, None))], x[along(axis, slice(-1))])
    return x


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Traced:
    x = ravel(arr) if axis is None else as_array(arr)
    axis = axis_of(x, axis or 0)
    is_kept = apply(np.ones, size_along(x, axis), bool)
    is_kept[obj] = False
    return x[along(axis, is_kept)]


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Traced, ...]:
    sizes, rest, parts = as_sizes(shape), cast(as_array(indices), np.int64), []
    rest = checked(rest, (rest < 0) | (rest >= reduce(operator.mul, sizes)), "the index is out of bounds for the shape")
    for size in reversed(sizes):
        parts.append(rest % size)
        rest = rest // size
    return tuple(reversed(parts))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any) -> Any:
    x, y = as_traced(a1), as_traced(a2)
    if x.ndim != y.ndim:
        return False
    count = np.minimum(size_of(x), size_of(y))
    return apply(bool, np.all(shape_vector(x) == shape_vector(y)) & np.all(ravel(x)[:count] == ravel(y)[:count]))
