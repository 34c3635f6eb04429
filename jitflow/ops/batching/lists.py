"""Batching rules for TensorLists and TensorArrays, whose elements may have a batch axis but may not be the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jitflow.ops.arguments import Size
from jitflow.ops.attrs import Shape
from jitflow.ops.batching.rules import OpCall, Outputs, batched, rule, scaled_axis, without
from jitflow.ops.batching.values import (
    ArrayHandle,
    Batched,
    BatchSizes,
    Dim,
    ListValue,
    NotBatchable,
    Value,
    dims_of,
    join_lists,
)
from jitflow.ops.static import Static, either

ListRule = Callable[[OpCall, ListValue], Outputs]
ArrayRule = Callable[[OpCall, ListValue], Value | None]  # returns the new contents if it writes, and else its result

_SCALAR = Value(Static(()))
_FREE = Dim(-1)
_WRONG_SHAPE = "its element shape does not follow the batch axis of the elements"


def _shape_input(call: OpCall, index: int) -> Value:
    if not isinstance(call.inputs[index], BatchSizes):
        call.require_unbatched(index)
    elif not call.rank(index):
        raise NotBatchable(_WRONG_SHAPE)
    return call.claim(index)


def _shape_attr(call: OpCall) -> Value:
    dims = call.attrs["element_shape"].dims
    array = np.array(-1 if dims is None else [-1 if size is None else size for size in dims], np.int64)
    return Value(Static(array.shape, array))


def _count(call: OpCall, index: int) -> Size:
    """Return the value of a scalar input, if that is known."""
    items = call.inputs[index].static.items
    return items[0] if items else None


def _length(call: OpCall, index: int) -> Size:
    shape = call.inputs[index].static.shape
    return shape[0] if shape else None


def _element(call: OpCall, index: int) -> Value:
    batch, shape = call.tensor(index), call.inputs[index].static.shape
    return batched(shape, batch) if batch else Value(Static(shape))


def _unstacked(call: OpCall, index: int) -> Value:
    shape = call.inputs[index].static.shape
    if call.tensor(index):
        return batched(call.shape(index)[1:], call.follow({index: without(call.rank(index), [0])}))
    return Value(Static(shape and shape[1:]))


def _stacked(element: Value | None, length: Size) -> Value | None:
    if element is None:
        return None
    shape = None if element.static.shape is None else (length, *element.static.shape)
    if isinstance(element, Batched):
        return batched(shape, element.batch.at(element.batch.axis + 1))
    return Value(Static(shape))


def _check_element(element: Value, element_shape: Value) -> None:
    """Raise unless a check of the element against the shape comes out the same for any number of rows."""
    if not isinstance(element, Batched):
        is_sound = element_shape.is_unbatched
    elif element_shape.static.shape == ():
        is_sound = True
    else:
        dims, batch = dims_of(element_shape) or [], element.batch
        allowed = (_FREE, Dim(batch.size, True))
        is_sound = len(dims) == element.static.rank and dims.pop(batch.axis) in allowed and not scaled_axis(dims)
    if not is_sound:
        raise NotBatchable(_WRONG_SHAPE)


def _written(tensors: ListValue, element: Value) -> ListValue:
    _check_element(element, tensors.element_shape)
    return join_lists(tensors, replace(tensors, element=element))


def _read(tensors: ListValue, element_shape: Value) -> Value | None:
    """Return what a read gives: an element, or zeros for one that was never set. None if every read must fail."""
    zeros, element = _zeros([tensors.element_shape, element_shape]), tensors.element
    if element is None:
        return zeros
    _check_element(element, tensors.element_shape)
    _check_element(element, element_shape)
    shape: Shape = either(element.static.shape, zeros.static.shape) if zeros else element.static.shape
    return batched(shape, element.batch) if isinstance(element, Batched) else Value(Static(shape))


def _zeros(element_shapes: list[Value]) -> Value | None:
    """Return the zeros that these shapes describe between them, or None if they leave a size open."""
    given = [dims_of(shape) for shape in element_shapes if shape.static.shape != ()]
    described = [dims for dims in given if dims is not None]
    if len(described) < len(given) or len({len(dims) for dims in described}) > 1:
        if all(shape.is_unbatched for shape in element_shapes):
            return Value(Static())
        raise NotBatchable(_WRONG_SHAPE)
    dims = []
    for column in zip(*described, strict=True):
        fixed = {dim for dim in column if dim != _FREE}
        if not fixed:
            return None
        if len(fixed) > 1 and any(dim.is_scaled for dim in fixed):
            raise NotBatchable(_WRONG_SHAPE)
        dims.append(fixed.pop() if len(fixed) == 1 else Dim(None))
    shape, batch = tuple(dim.size for dim in dims), scaled_axis(dims)
    if not described:
        return None
    return batched(shape, batch) if batch else Value(Static(shape))


def _new_list(element_shape: Value, length: Size) -> ListValue:
    return ListValue(Static(()), element_shape, None, length)


@rule("TensorListReserve", always=True)
def reserve(call: OpCall) -> Outputs:
    return [_new_list(_shape_input(call, 0), _count(call, 1))]


@rule("EmptyTensorList", always=True)
def empty(call: OpCall) -> Outputs:
    return [_new_list(_shape_input(call, 0), 0)]


@rule("TensorListFromTensor", always=True)
def from_tensor(call: OpCall) -> Outputs:
    return [_written(_new_list(_shape_input(call, 1), _length(call, 0)), _unstacked(call, 0))]


@rule("TensorListScatter TensorListScatterV2", always=True)
def scatter(call: OpCall) -> Outputs:
    return [_written(_new_list(_shape_input(call, 2), None), _unstacked(call, 0))]


def _on_list(name: str, function: ListRule) -> None:
    """Register the rule of an op whose first input is a list. One that an op with no rule has made is unbatched."""

    @rule(name, always=True)
    def apply(call: OpCall) -> Outputs:
        tensors = call.inputs[0]
        if isinstance(tensors, ListValue):
            call.claim(0)
            return function(call, tensors)
        return [Value(Static())] * len(call.definition.ports(call.attrs).output_types)


def _set_item(call: OpCall, tensors: ListValue) -> Outputs:
    length = None if call.attrs["resize_if_index_out_of_bounds"] else tensors.length
    return [replace(_written(tensors, _element(call, 2)), length=length)]


def _push_back(call: OpCall, tensors: ListValue) -> Outputs:
    return [replace(_written(tensors, _element(call, 1)), length=None)]


def _scatter_into(call: OpCall, tensors: ListValue) -> Outputs:
    return [replace(_written(tensors, _unstacked(call, 1)), length=None)]


def _pop_back(call: OpCall, tensors: ListValue) -> Outputs:
    return [replace(tensors, length=None), _read(tensors, _shape_input(call, 1))]


def _stack(call: OpCall, tensors: ListValue) -> Outputs:
    count = call.attrs["num_elements"]
    return [_stacked(_read(tensors, _shape_input(call, 1)), tensors.length if count == -1 else count)]


def _gather(call: OpCall, tensors: ListValue) -> Outputs:
    return [_stacked(_read(tensors, _shape_input(call, 2)), _length(call, 1))]


def _length_value(tensors: ListValue) -> Value:
    return _SCALAR if tensors.length is None else Value(Static((), np.array(tensors.length, np.int32)))


_on_list("TensorListSetItem", _set_item)
_on_list("TensorListPushBack", _push_back)
_on_list("TensorListScatterIntoExistingList", _scatter_into)
_on_list("TensorListPopBack", _pop_back)
_on_list("TensorListStack", _stack)
_on_list("TensorListGather", _gather)
_on_list("TensorListGetItem", lambda call, tensors: [_read(tensors, _shape_input(call, 2))])
_on_list("TensorListLength", lambda call, tensors: [_length_value(tensors)])
_on_list("TensorListResize", lambda call, tensors: [replace(tensors, length=_count(call, 1))])


@rule("TensorArrayV2 TensorArrayV3", always=True)
def tensor_array(call: OpCall) -> Outputs:
    made = _new_list(_shape_attr(call), None if call.attrs["dynamic_size"] else _count(call, 0))
    call.cell.contents = join_lists(call.cell.contents, made) if call.cell.contents else made
    return [ArrayHandle(Static(), call.cell), _SCALAR][: len(call.statics)]


def _on_array(name: str, function: ArrayRule) -> None:
    """Register the rule of an op whose first input is a TensorArray."""

    @rule(f"TensorArray{name}V2 TensorArray{name}V3", always=True)
    def apply(call: OpCall) -> Outputs:
        handle = call.claim(0)
        if not isinstance(handle, ArrayHandle) or handle.cell.contents is None:
            raise NotBatchable("it is not known which TensorArray it uses")
        result = function(call, handle.cell.contents)
        if isinstance(result, ListValue):
            handle.cell.contents, result = result, _SCALAR
        return [result][: len(call.definition.ports(call.attrs).output_types)]


_on_array("Write", lambda call, tensors: _written(tensors, _element(call, 2)))
_on_array("Scatter", lambda call, tensors: _written(tensors, _unstacked(call, 2)))
_on_array("Read", lambda call, tensors: _read(tensors, _SCALAR))
_on_array("Gather", lambda call, tensors: _stacked(_read(tensors, _shape_attr(call)), _length(call, 1)))
_on_array("Size", lambda call, tensors: _length_value(tensors))
_on_array("Close", lambda call, tensors: None)
