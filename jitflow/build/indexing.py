"""NumPy's indexing: a strided slice for the basic indices, then a gather for integer arrays and boolean masks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from jitflow import dtypes
from jitflow.build import maths
from jitflow.build.core import (
    Symbol,
    TensorLike,
    apply_op,
    assume_rank,
    call,
    composite,
    convert_to_tensor,
    need_rank,
    static_shape,
)
from jitflow.errors import InvalidArgumentError
from jitflow.ops.static import compatible, shape_text

if TYPE_CHECKING:
    from jitflow.build.tensor import Tensor

newaxis = None

_ALL = slice(None)
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@composite
def get_item(value: TensorLike, key: Any) -> Tensor:
    x = convert_to_tensor(value)
    entries = [_entry(item) for item in (key if isinstance(key, tuple) else [key])]
    if sum(entry is Ellipsis for entry in entries) > 1:
        raise InvalidArgumentError("an index can have only one ellipsis")
    if not any(map(_is_array, entries)):
        return _slice(x, entries)
    flat: list[Any] = []
    masks: dict[int, Tensor] = {}
    for entry in entries:
        if isinstance(entry, Symbol) and entry.dtype is dtypes.bool_:
            masks[len(flat)] = entry._read()
            flat += _true_positions(entry._read())
        else:
            flat.append(entry)
    # Beside an array, a plain integer counts as an array too.
    places = [place for place, entry in enumerate(flat) if isinstance(entry, int | Symbol)]
    x = _slice(x, [_ALL if place in places else entry for place, entry in enumerate(flat)])
    ellipsis = next((place for place, entry in enumerate(flat) if entry is Ellipsis), len(flat))
    axes = {place: place if place < ellipsis else place - len(flat) for place in places}
    for place, mask in masks.items():
        _check_mask(x, axes[place], mask)
    indices = [_from_front(x, axes[place], flat[place]) for place in places]
    return _gather(x, list(axes.values()), indices, places[-1] - places[0] == len(places) - 1)


def _entry(item: Any) -> Any:
    """Return an index as an int, a slice, None, an ellipsis or a tensor."""
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, slice):
        bounds = [None if part is None else _entry(part) for part in (item.start, item.stop, item.step)]
        if any(
            isinstance(bound, Symbol) and (bound.dtype is dtypes.bool_ or static_shape(bound._read()))
            for bound in bounds
        ):
            raise InvalidArgumentError("a slice's start, stop and step must be integer scalars")
        return slice(*bounds)
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    tensor = convert_to_tensor(item, dtypes.int32 if isinstance(item, list) and not item else None)
    if tensor.dtype.is_integer:
        return tensor if tensor.dtype is dtypes.int32 else maths.cast(tensor, dtypes.int64)
    if tensor.dtype is not dtypes.bool_:
        raise InvalidArgumentError(f"an index must be made of integers or booleans, not {tensor.dtype}")
    return tensor


def _is_array(entry: Any) -> bool:
    return isinstance(entry, Symbol) and (entry.dtype is dtypes.bool_ or assume_rank(entry._read()) != 0)


def _slice(x: Tensor, entries: list[Any]) -> Tensor:
    shape = static_shape(x)
    count = sum(entry is not None and entry is not Ellipsis for entry in entries)
    if shape is not None and count > len(shape):
        raise InvalidArgumentError(f"{count} indices are too many for '{x.name}' of shape {shape_text(shape)}")
    if all(entry is Ellipsis or (isinstance(entry, slice) and _is_whole(entry)) for entry in entries):
        return x
    rows = []
    masks = dict.fromkeys(_MASKS, 0)
    for place, entry in enumerate(entries):
        if isinstance(entry, slice):
            flags = {"begin_mask": entry.start is None, "end_mask": entry.stop is None}
            parts = zip((entry.start, entry.stop, entry.step), (0, 0, 1), strict=True)
            rows.append([default if part is None else part for part, default in parts])
        elif entry is None or entry is Ellipsis:
            flags = {"new_axis_mask" if entry is None else "ellipsis_mask": True}
            rows.append([0, 0, 1])
        else:
            flags = {"shrink_axis_mask": True}
            rows.append([entry, entry + 1, 1])
        for mask, flag in flags.items():
            masks[mask] |= flag << place
    dtype = _index_dtype([part for row in rows for part in row])
    columns = [[_as_index(part, dtype) for part in column] for column in zip(*rows, strict=True)]
    return apply_op("StridedSlice", [x, *columns], masks | {"Index": dtype}, "strided_slice").outputs[0]


def _is_whole(entry: slice) -> bool:
    return entry.start is None and entry.stop is None and entry.step is None


def _index_dtype(parts: list[Any]) -> dtypes.DType:
    wide = any(part.dtype is dtypes.int64 if isinstance(part, Symbol) else abs(part) >= 2**31 for part in parts)
    return dtypes.int64 if wide else dtypes.int32


def _as_index(part: Any, dtype: dtypes.DType) -> Any:
    return maths.cast(part, dtype) if isinstance(part, Symbol) else part


def _true_positions(mask: Tensor) -> list[Tensor]:
    rank = need_rank(mask, "indexing with a mask")
    if not rank:
        raise InvalidArgumentError("a mask must have at least one axis; jf.cond chooses by a scalar")
    return apply_op("Unpack", [call("Where", mask)], {"num": rank, "axis": 1}).outputs


def _check_mask(x: Tensor, axis: int, mask: Tensor) -> None:
    shape, mask_shape = static_shape(x), static_shape(mask)
    if shape is not None and mask_shape is not None and not compatible(shape[axis:][: len(mask_shape)], mask_shape):
        raise InvalidArgumentError(
            f"a mask of shape {shape_text(mask_shape)} does not fit shape {shape_text(shape)} at axis {axis}"
        )


def _from_front(x: Tensor, axis: int, index: int | Tensor) -> Tensor:
    """Return an index with its negative entries counted from the end of the axis, which the gather ops do not do."""
    tensor = convert_to_tensor(index)
    node = tensor.node
    if node.op == "Const" and (node.attrs["value"] >= 0).all():
        return tensor
    if node.op == "Unpack" and node.inputs[0].node.op == "Where":
        return tensor
    size = call("Shape", x, out_type=tensor.dtype)[axis]
    return call("SelectV2", tensor < 0, tensor + size, tensor)


def _gather(x: Tensor, axes: list[int], indices: list[Tensor], adjacent: bool) -> Tensor:
    if len(indices) == 1:
        return call("GatherV2", x, indices[0], axes[0])
    dtype = _index_dtype(indices)
    indices = [maths.cast(index, dtype) for index in indices]
    zeros = call("ZerosLike", sum(indices[1:], indices[0]))
    points = call("Pack", *[index + zeros for index in indices], axis=-1)
    if axes == list(range(len(axes))):
        return call("GatherNd", x, points)
    purpose = "indexing with several arrays"
    rank = need_rank(x, purpose)
    axes = [axis % rank for axis in axes]
    picked = call("GatherNd", call("Transpose", x, axes + [axis for axis in range(rank) if axis not in axes]), points)
    if not adjacent:
        return picked
    # The arrays' own axes go where the indexed ones were.
    order = list(range(need_rank(picked, purpose)))
    own = len(order) - (rank - len(axes))
    return call("Transpose", picked, order[own : own + axes[0]] + order[:own] + order[own + axes[0] :])
