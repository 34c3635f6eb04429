"""TensorLists. A list is a value: an op that changes one works on a copy, unless nothing else holds it.

A list's `Static.element` covers what it holds now, which may be narrower than the shape that it was declared with.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.native.arrays import Held, shape_of
from jitflow.native.values import Value
from jitflow.ops.arguments import exact, scalar, single, valid_shape, valued, vector, with_least_rank, with_rank
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import op
from jitflow.ops.flow.control import UNKNOWN_SHAPE
from jitflow.ops.state.holding import map_handles
from jitflow.ops.state.layout import TENSOR_LIST
from jitflow.ops.state.lists import Sequence, index_list, pieces_of, rows_of
from jitflow.ops.static import Static, either, element_count, is_known, scalar_shape, shape_text, unify

_SOLE_HOLDERS = 2  # the executor, and the Held that it gave the kernel
_MOST_ELEMENTS = (1 << 31) - 1  # a length is an int32
_SHAPE_TYPE = "shape_type: index"


def _described_shape(element_shape: Static) -> Shape:
    """Return the shape that an `element_shape` input gives: -1 for an unknown size, or alone for an unknown rank."""
    if element_shape.shape is None:
        return None
    if element_shape.shape == ():
        if scalar(element_shape, "element_shape") not in (-1, None):
            raise InvalidArgumentError("element_shape must be a vector, or -1 for an unknown rank")
        return None
    sizes = vector(element_shape, "element_shape")
    return sizes and valid_shape((None if size == -1 else size for size in sizes), "element_shape")


def _shape_in(element_shape: Array) -> Shape:
    return _described_shape(valued(element_shape))


def _list_of(element: Shape) -> Static:
    return Static((), element=element)


def _own(handle: Held, dtype: DType | None = None) -> Sequence:
    """Return the list, or a copy of it, for the kernel to change."""
    given = Sequence(handle, TENSOR_LIST, dtype)
    return given if Value(given.handle).refs == _SOLE_HOLDERS else given.copy()


def _or_zeros(tensors: Sequence, element: Held | None, element_shape: Array, models: Iterable[Held | None]) -> Held:
    """Return the element, or zeros for one that was never set. `models` give their shape if nothing else does."""
    shape = tensors.narrowed(_shape_in(element_shape))
    if element:
        unify(shape, shape_of(element.handle))
        return element
    return tensors.zeros(shape if is_known(shape) else tensors.common_shape(models, shape))


def _placed(tensors: Sequence, indices: list[int], elements: list[Held]) -> Held:
    """Set elements, making the list longer if need be."""
    if min(indices, default=0) < 0:
        raise InvalidArgumentError(f"index {min(indices)} of a TensorList must not be negative")
    for element in elements:
        tensors.check_element(element)
    if (last := max(indices, default=-1)) >= len(tensors):
        most = tensors.tags.limit if tensors.tags.limit >= 0 else _MOST_ELEMENTS
        if last >= most:
            raise InvalidArgumentError(f"index {last} is beyond the {most} elements that the TensorList takes")
        tensors.resize(last + 1)
    for index, element in zip(indices, elements, strict=True):
        tensors[index] = element
    return tensors.held


def _declared_list(element_shape: Static, _: Static) -> Static:
    return _list_of(_described_shape(element_shape))


@op(
    "EmptyTensorList",
    "element_shape: shape_type, max_num_elements: int32 -> handle: variant",
    _SHAPE_TYPE,
    shape=_declared_list,
)
def empty(element_shape: Array, max_num_elements: Array, *, element_dtype: DType) -> Held:
    tensors = Sequence.new(TENSOR_LIST, element_dtype, 0, _shape_in(element_shape))
    tensors.tags.limit = scalar(valued(max_num_elements), "max_num_elements")
    return tensors.held


@op(
    "TensorListReserve",
    "element_shape: shape_type, num_elements: int32 -> handle: variant",
    _SHAPE_TYPE,
    shape=_declared_list,
)
def reserve(element_shape: Array, num_elements: Array, *, element_dtype: DType) -> Held:
    length = scalar(valued(num_elements), "num_elements")
    return Sequence.new(TENSOR_LIST, element_dtype, length, _shape_in(element_shape)).held


def _list_of_rows(tensor: Static, element_shape: Static) -> Static:
    shape = with_least_rank(tensor, 1, "the tensor")
    return _list_of(unify(_described_shape(element_shape), shape and shape[1:]))


@op(
    "TensorListFromTensor",
    "tensor: @element_dtype, element_shape: shape_type -> output_handle: variant",
    _SHAPE_TYPE,
    shape=_list_of_rows,
)
def from_tensor(tensor: Held, element_shape: Array, *, element_dtype: DType) -> Held:
    rows, tensors = rows_of(tensor), Sequence.new(TENSOR_LIST, element_dtype, 0, _shape_in(element_shape))
    tensors.narrowed(shape_of(tensor.handle)[1:])
    tensors.extend(rows)
    return tensors.held


def _scattered_list(tensor: Static, indices: Static, element_shape: Static, *_: Static) -> Static:
    return _list_of(_described_shape(element_shape))


_SCATTER_ARGS = "tensor: @element_dtype, indices: int32, element_shape: shape_type"


@op("TensorListScatter", f"{_SCATTER_ARGS} -> output_handle: variant", _SHAPE_TYPE, shape=_scattered_list)
@op(
    "TensorListScatterV2",
    f"{_SCATTER_ARGS}, num_elements: int32 -> output_handle: variant",
    _SHAPE_TYPE,
    shape=_scattered_list,
)
def scatter(
    tensor: Held, indices: Array, element_shape: Array, num_elements: Array | None = None, *, element_dtype: DType
) -> Held:
    length = -1 if num_elements is None else scalar(valued(num_elements), "num_elements")
    tensors = Sequence.new(TENSOR_LIST, element_dtype, 0 if length == -1 else length, _shape_in(element_shape))
    places = indices.ravel().tolist()
    if not places:
        tensors.narrowed(shape_of(tensor.handle)[1:])
    elif length >= 0:
        tensors.check_index(max(places))
    return _placed(tensors, places, rows_of(tensor, len(places)))


@op(
    "TensorListScatterIntoExistingList",
    "input_handle: variant, tensor: @element_dtype, indices: int32 -> output_handle: variant",
    shape=scalar_shape,
)
def scatter_into(handle: Held, tensor: Held, indices: Array, *, element_dtype: DType) -> Held:
    return _placed(_own(handle, element_dtype), index_list(indices), rows_of(tensor, indices.size))


@op(
    "TensorListSplit",
    "tensor: @element_dtype, element_shape: shape_type, lengths: int64 -> output_handle: variant",
    _SHAPE_TYPE,
    shape=scalar_shape,
)
def split(tensor: Held, element_shape: Array, lengths: Array, *, element_dtype: DType) -> Held:
    pieces, tensors = pieces_of(tensor, lengths), Sequence.new(TENSOR_LIST, element_dtype, 0, _shape_in(element_shape))
    tensors.narrowed((None, *shape_of(tensor.handle)[1:]))
    return _placed(tensors, list(range(len(pieces))), pieces)


def _pushed(tensors: Sequence, item: Held) -> Held:
    tensors.check_element(item)
    tensors.extend([item])
    return tensors.held


def _list_with_item(handle: Static, item: Static) -> Static:
    return _list_of(either(handle.element, item.shape))


@op(
    "TensorListPushBack",
    "input_handle: variant, tensor: @element_dtype -> output_handle: variant",
    shape=_list_with_item,
    pushes=True,
)
def push_back(handle: Held, item: Held) -> Held:
    return _pushed(_own(handle), item)


def _list_with_item_set(handle: Static, index: Static, item: Static, *, resize_if_index_out_of_bounds: bool) -> Static:
    return _list_of(None) if resize_if_index_out_of_bounds else _list_with_item(handle, item)


@op(
    "TensorListSetItem",
    "input_handle: variant, index: int32, item: @element_dtype -> output_handle: variant",
    shape=_list_with_item_set,
)
def set_item(handle: Held, index: Array, item: Held, *, resize_if_index_out_of_bounds: bool = False) -> Held:
    tensors, place = _own(handle), scalar(valued(index), "index")
    if not resize_if_index_out_of_bounds:
        tensors.check_index(place)
    return _placed(tensors, [place], [item])


def _item_shape(handle: Static, element_shape: Static) -> Shape:
    return unify(handle.element, _described_shape(element_shape))


@op(
    "TensorListGetItem",
    "input_handle: variant, index: int32, element_shape: Tshape -> item: element_dtype",
    "Tshape: index = int32",
    shape=lambda handle, index, element_shape: _item_shape(handle, element_shape),
)
def get_item(handle: Held, index: Array, element_shape: Array, *, element_dtype: DType) -> Held:
    tensors = Sequence(handle, TENSOR_LIST, element_dtype)
    return _or_zeros(tensors, tensors[single(valued(index), "index")], element_shape, tensors)


@op(
    "TensorListPopBack",
    "input_handle: variant, element_shape: int32 -> output_handle: variant, tensor: element_dtype",
    shape=lambda handle, element_shape: (_list_of(handle.element), _item_shape(handle, element_shape)),
    popped_output=1,
)
def pop_back(handle: Held, element_shape: Array, *, element_dtype: DType) -> tuple[Held, Held]:
    tensors = _own(handle, element_dtype)
    return tensors.held, _or_zeros(tensors, tensors.pop(), element_shape, ())


def _stacked_shape(handle: Static, element_shape: Static, *, num_elements: int | None) -> Shape:
    row = _item_shape(handle, element_shape)
    return None if row is None else (None if num_elements == -1 else num_elements, *row)


@op("TensorListStack", "input_handle: variant, element_shape: int32 -> tensor: element_dtype", shape=_stacked_shape)
def stack(handle: Held, element_shape: Array, *, element_dtype: DType, num_elements: int = -1) -> Array:
    tensors = Sequence(handle, TENSOR_LIST, element_dtype)
    if num_elements not in (-1, len(tensors)):
        raise InvalidArgumentError(f"the TensorList has {len(tensors)} elements, not {num_elements}")
    return tensors.stacked(list(tensors), _shape_in(element_shape))


def _gathered_shape(handle: Static, indices: Static, element_shape: Static) -> Shape:
    return _stacked_shape(handle, element_shape, num_elements=element_count(indices.shape))


@op(
    "TensorListGather",
    "input_handle: variant, indices: int32, element_shape: int32 -> values: element_dtype",
    shape=_gathered_shape,
)
def gather(handle: Held, indices: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    tensors = Sequence(handle, TENSOR_LIST, element_dtype)
    return tensors.stacked([tensors[index] for index in indices.ravel().tolist()], _shape_in(element_shape))


def _concatenate(tensors: Sequence, element_shape: Shape, leading_sizes: list[int]) -> tuple[Array, Array]:
    """Concatenate a list's elements.

    An element that was never set has the rows that `leading_sizes` gives it, or else as many as all others have.
    """
    shape = with_least_rank(Static(tensors.narrowed(element_shape)), 1, "each element")
    trailing, row_counts = shape and shape[1:], {shape[0]} - {None} if shape else set()
    for element in filter(None, tensors):
        count, *sizes = exact(with_least_rank(Static(unify(shape, shape_of(element.handle))), 1, "each element"))
        trailing = unify(trailing, tuple(sizes))
        row_counts.add(count)
    usual_rows = row_counts.pop() if len(row_counts) == 1 else None

    def stand_in(index: int) -> Held:
        rows = leading_sizes[index] if index < len(leading_sizes) else usual_rows
        return tensors.zeros(None if trailing is None else (rows, *trailing))

    return tensors.concatenated([element or stand_in(index) for index, element in enumerate(tensors)], trailing)


def _concatenated_shapes(handle: Static, *_: Static) -> tuple[Shape, Shape]:
    return (None, *handle.element[1:]) if handle.element else None, (None,)


_CONCAT_OUTPUTS = "tensor: element_dtype, lengths: int64"


@op("TensorListConcat", f"input_handle: variant -> {_CONCAT_OUTPUTS}", shape=_concatenated_shapes)
def old_concat(handle: Held, *, element_dtype: DType, element_shape: ShapeAttr = UNKNOWN_SHAPE) -> tuple[Array, Array]:
    shape = element_shape.dims and (None, *element_shape.dims[1:])
    return _concatenate(Sequence(handle, TENSOR_LIST, element_dtype), shape, [])


@op(
    "TensorListConcatV2",
    f"input_handle: variant, element_shape: shape_type, leading_dims: int64 -> {_CONCAT_OUTPUTS}",
    _SHAPE_TYPE,
    shape=_concatenated_shapes,
)
def concat(handle: Held, element_shape: Array, leading_dims: Array, *, element_dtype: DType) -> tuple[Array, Array]:
    tensors = Sequence(handle, TENSOR_LIST, element_dtype)
    return _concatenate(tensors, _shape_in(element_shape), leading_dims.ravel().tolist())


def _common_shape(first: Static, second: Static) -> Shape:
    return unify(first.shape, second.shape)


@op("TensorListConcatLists", "input_a: @variant, input_b: @variant -> output: variant", shape=_common_shape)
def concat_lists(first: Held, second: Held, *, element_dtype: DType) -> Held:
    """Join two tensors of lists, pair by pair."""
    unify(shape_of(first.handle), shape_of(second.handle))

    def joined(a: Held, b: Held) -> Held:
        tensors, more = Sequence(a, TENSOR_LIST, element_dtype).copy(), Sequence(b, TENSOR_LIST, element_dtype)
        if tensors.element_shape != more.element_shape:
            shapes = " and ".join(shape_text(each.element_shape) for each in (tensors, more))
            raise InvalidArgumentError(f"the TensorLists must have one element shape, but have {shapes}")
        limit, tensors.tags.limit = tensors.tags.limit, -1
        tensors.extend(more)
        tensors.tags.limit = limit
        return tensors.held

    return map_handles(joined, first, second)


def _batch_shape(handles: Static, items: Static) -> Shape:
    shape = with_least_rank(items, 1, "tensor")
    return unify(with_rank(handles, 1, "input_handles"), shape and shape[:1])


@op(
    "TensorListPushBackBatch",
    "input_handles: @variant, tensor: @element_dtype -> output_handles: variant",
    shape=_batch_shape,
)
def push_back_batch(handles: Held, items: Held) -> Held:
    """Push the corresponding row onto each list."""
    _batch_shape(Static(shape_of(handles.handle)), Static(shape_of(items.handle)))
    rows = iter(rows_of(items))
    return map_handles(lambda handle: _pushed(Sequence(handle, TENSOR_LIST).copy(), next(rows)), handles)


@op("TensorListResize", "input_handle: variant, size: int32 -> output_handle: variant", shape=scalar_shape)
def resize(handle: Held, size: Array) -> Held:
    tensors, length = _own(handle), scalar(valued(size), "size")
    if length < 0:
        raise InvalidArgumentError(f"a TensorList cannot have {length} elements")
    tensors.resize(length)
    return tensors.held


@op("TensorListLength", "input_handle: variant -> length: int32", shape=scalar_shape, ignores_elements=True)
def length_of(handle: Held) -> int:
    return len(Sequence(handle, TENSOR_LIST))


@op("TensorListElementShape", "input_handle: variant -> element_shape: shape_type", _SHAPE_TYPE)
def element_shape_of(handle: Held) -> Array:
    shape = Sequence(handle, TENSOR_LIST).element_shape
    return np.array(-1 if shape is None else [-1 if size is None else size for size in shape], np.int64)
