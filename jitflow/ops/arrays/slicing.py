"""Slice and StridedSlice, and the ops that write where a strided slice reads."""

from __future__ import annotations

from operator import itemgetter
from typing import Any, NamedTuple, cast

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import Size, Sizes, box, carried, exact, shaped, valid_shape, valued, vector, zeros
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import AttrGroup, op
from jitflow.ops.static import Static, broadcast, compatible, same_shape, shape_text
from jitflow.ops.symbolic import Undecided, capped, is_below, is_same


def _slice_length(size: Size, start: Size, length: Size, axis: int) -> Size:
    least_end = sum(part for part in (start, length) if part is not None and is_below(0, part))
    if is_below(start, 0) or is_below(length, -1) or is_below(size, least_end):
        raise InvalidArgumentError(f"begin {start} and size {length} do not fit axis {axis}, whose size is {size}")
    if length != -1:
        return length
    return None if size is None or start is None else size - start


def _sliced(x: Static, begin: Static, size: Static) -> Static:
    starts = vector(begin, "begin", x.rank)
    lengths = vector(size, "size", None if starts is None else len(starts))
    if lengths is None:
        return Static()
    unknown = (None,) * len(lengths)
    shape = tuple(map(_slice_length, x.shape or unknown, starts or unknown, lengths, range(len(lengths))))
    if starts is None or None in starts:
        return Static(shape)
    return carried(shape, lambda items: items[box(starts, shape)], x)


@op(
    "Slice",
    "input: T, begin: Index, size: Index -> output: T",
    "Index: index",
    shape=_sliced,
    view_of=0,
    shape_arithmetic=True,
)
def slice_box(x: Array, begin: Array, size: Array) -> Array:
    shape = exact(_sliced(shaped(x), valued(begin), valued(size)))
    return x[box(begin.tolist(), shape)]


class Masks(AttrGroup):
    """StridedSlice's attrs. Each has a bit for each entry of the subscript."""

    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0


class Selection(NamedTuple):
    shape: Shape
    subscript: tuple[Any, ...] | None  # as NumPy takes it; None unless all of it is known


def select(shape: Shape, begin: Static, end: Static, strides: Static, masks: Masks) -> Selection:
    """Return what a strided slice picks from an array of this shape."""
    bounds = _bounds(begin, end, strides)
    if masks.ellipsis_mask & (masks.ellipsis_mask - 1):
        raise InvalidArgumentError("a slice may have only one ellipsis")
    if bounds is None or shape is None:
        return Selection(None, None)
    indexed = sum(not (masks.ellipsis_mask | masks.new_axis_mask) >> entry & 1 for entry in range(len(bounds)))
    if indexed > len(shape):
        raise InvalidArgumentError(f"{indexed} indices are too many for shape {shape_text(shape)}")
    sizes: list[Size] = []
    subscript: list[Any] = []
    axis, is_known = 0, True
    for entry, (start, stop, step) in enumerate(bounds):
        if masks.ellipsis_mask >> entry & 1:
            skipped = len(shape) - indexed
            sizes += shape[axis : axis + skipped]
            subscript += [slice(None)] * skipped
            axis += skipped
        elif masks.new_axis_mask >> entry & 1:
            sizes.append(1)
            subscript.append(None)
        elif step == 0:
            raise InvalidArgumentError(f"strides[{entry}] must not be 0")
        elif masks.shrink_axis_mask >> entry & 1:
            _check_index(start, step, shape[axis], axis)
            is_known &= start is not None
            subscript.append(start)
            axis += 1
        else:
            from_edge, to_edge = masks.begin_mask >> entry & 1, masks.end_mask >> entry & 1
            has_bounds = None not in (from_edge or start, to_edge or stop, step)
            piece = slice(None if from_edge else start, None if to_edge else stop, step)
            size = shape[axis]
            sizes.append(_piece_length(size, piece) if has_bounds and size is not None else None)
            is_known &= has_bounds
            subscript.append(piece)
            axis += 1
    return Selection((*sizes, *shape[axis:]), (*subscript, ...) if is_known else None)


def _piece_length(size: int, piece: slice) -> Any:
    if piece.step != 1:
        return len(range(size)[piece])
    ends = (0 if piece.start is None else piece.start, size if piece.stop is None else piece.stop)
    try:
        start, stop = (max(end + size, 0) if end < 0 else min(end, size) for end in ends)
        return max(stop - start, 0)
    except Undecided:  # the other axes keep their symbols
        is_cut = isinstance(size, int) and size > 1 and is_same(ends[0], 0) and is_below(-1, ends[1])
        return capped(cast(Any, ends[1]), size) if is_cut else None


def _bounds(begin: Static, end: Static, strides: Static) -> list[Sizes] | None:
    named = {"begin": begin, "end": end, "strides": strides}
    found = [items for name, x in named.items() if (items := vector(x, name)) is not None]
    if not found:
        return None
    return list(zip(*(vector(x, name, len(found[0])) or () for name, x in named.items()), strict=True))


def _check_index(index: Size, step: Size, size: Size, axis: int) -> None:
    if step is not None and step < 0:
        raise InvalidArgumentError(f"a single index cannot have the negative stride {step}")
    if index is not None and is_below(size, max(index + 1, -index)):
        raise InvalidArgumentError(f"index {index} is out of range for axis {axis}, whose size is {size}")


def _select_real(shape: Shape, begin: Array, end: Array, strides: Array, masks: Masks) -> tuple[Any, Any]:
    return select(shape, valued(begin), valued(end), valued(strides), masks)


def _strided_static(
    x: Static,
    begin: Static,
    end: Static,
    strides: Static,
    *,
    masks: Masks,
) -> Static:
    shape, subscript = select(x.shape, begin, end, strides, masks)
    return Static(shape) if subscript is None else carried(shape, itemgetter(subscript), x)


@op(
    "StridedSlice",
    "input: T, begin: Index, end: Index, strides: Index -> output: T",
    "Index: int16|index",
    shape=_strided_static,
    view_of=0,
    shape_arithmetic=True,
)
def strided_slice(
    x: Array,
    begin: Array,
    end: Array,
    strides: Array,
    *,
    masks: Masks,
) -> Array:
    return x[_select_real(x.shape, begin, end, strides, masks)[1]]


def _original_shape(shape: Static, *_: Static) -> Shape:
    return valid_shape(vector(shape, "shape"), "shape")


@op(
    "StridedSliceGrad",
    "shape: Index, begin: Index, end: Index, strides: Index, dy: T -> output: T",
    "Index: index",
    shape=_original_shape,
)
def strided_slice_grad(
    shape: Array,
    begin: Array,
    end: Array,
    strides: Array,
    dy: Array,
    *,
    masks: Masks,
) -> Array:
    original = exact(_original_shape(valued(shape)))
    picked, subscript = _select_real(original, begin, end, strides, masks)
    if picked != dy.shape:
        raise InvalidArgumentError(f"dy has shape {shape_text(dy.shape)}, but the slice has {shape_text(picked)}")
    result = zeros(original, dy.dtype)
    result[subscript] = dy
    return result


def assign_strided(target: Array, begin: Array, end: Array, strides: Array, value: Array, masks: Masks) -> None:
    """Write `value`, broadcast, over a strided slice of `target`."""
    picked, subscript = _select_real(target.shape, begin, end, strides, masks)
    if 0 in picked:
        return
    if not compatible(broadcast(picked, value.shape), (1,) * (value.ndim - len(picked)) + picked):
        raise InvalidArgumentError(f"cannot assign shape {shape_text(value.shape)} to a slice of {shape_text(picked)}")
    target[subscript] = value


@op(
    "TensorStridedSliceUpdate",
    "input: T, begin: Index, end: Index, strides: Index, value: T -> output: T",
    "Index: index",
    shape=same_shape,
    overwrites=True,
)
def strided_slice_update(
    x: Array,
    begin: Array,
    end: Array,
    strides: Array,
    value: Array,
    *,
    masks: Masks,
) -> Array:
    result = x.copy()
    assign_strided(result, begin, end, strides, value, masks)
    return result
