"""The operators on sequences and optionals. A sequence of known length costs nothing at run time."""

from __future__ import annotations

from collections.abc import Callable

import onnx

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.formats.onnx.emitter import Emitter
from jitflow.formats.onnx.schemas import dummy_of
from jitflow.formats.onnx.structures import (
    OptionalValue,
    Structure,
    TensorSequence,
    as_optional,
    common_shape,
)
from jitflow.graph.node import Port
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import (
    Size,
    concat,
    cut,
    from_front,
    gather,
    items_of,
    move_axis,
    scalar,
    size_of,
    stack,
    with_shape,
)
from jitflow.ops.onnx.types import dtype_of
from jitflow.ops.onnx.values import Value, cast, constant, op
from jitflow.ops.static import Static

_MOST_LISTED_ITEMS = 256


def _collected(emitter: Emitter, start: TensorSequence, count: Size, item: Callable[[Value], Value]) -> TensorSequence:
    """Return `start` followed by `item(0)`, `item(1)` and so on."""
    size = constant(count, dtypes.int64)
    if start.items is not None and size.known is not None and size.known <= _MOST_LISTED_ITEMS:
        more = [item(constant(index, dtypes.int64)) for index in range(int(size.known))]
        return TensorSequence(start.dtype, [*start.items, *more])

    def step(index: Value, state: list[Structure]) -> tuple[list[Structure], list[Value]]:
        return [appended(state[0], item(cast(index, dtypes.int64)))], []

    result: TensorSequence = emitter.repeat(size, [start], step)[0][0]
    return result


def appended(xs: TensorSequence, x: Value) -> TensorSequence:
    if x.dtype is not xs.dtype:
        raise InvalidArgumentError(f"a sequence of {xs.dtype} cannot hold a tensor of {x.dtype}")
    if xs.items is not None:
        return TensorSequence(xs.dtype, [*xs.items, x])
    return TensorSequence(
        xs.dtype, None, op("TensorListPushBack", xs.as_list(), x), common_shape([*xs.shapes, x.shape])
    )


@mapping("Identity", keeps_halves=True)
def identity(x: Structure) -> list[Structure]:
    return [x]


@mapping("SequenceEmpty")
def empty(*, dtype: int = 1) -> TensorSequence:
    return TensorSequence(dtype_of(dtype), [])


@mapping("SequenceConstruct", keeps_halves=True)
def construct(*items: Value) -> TensorSequence:
    return TensorSequence(items[0].dtype, items)


@mapping("SequenceLength")
def length(xs: TensorSequence) -> Value:
    return cast(op("TensorListLength", xs.as_list()) if xs.items is None else len(xs.items), dtypes.int64)


def _place(xs: TensorSequence, position: Value) -> Value:
    return from_front(cast(scalar(position), dtypes.int64), length(xs))


@mapping("SequenceAt")
def item_at(xs: TensorSequence, position: Value) -> Value:
    place = _place(xs, position)
    if xs.items is not None and place.known is not None and 0 <= place.known < len(xs.items):
        return xs.items[int(place.known)]
    y = op("TensorListGetItem", xs.as_list(), cast(place, dtypes.int32), -1, element_dtype=xs.dtype)
    shape = next(iter(xs.item_shapes), None)
    return y if shape is None else with_shape(y, shape)


def _spliced(emitter: Emitter, xs: TensorSequence, start: Value, stop: Value, new: list[Value]) -> TensorSequence:
    """Return the sequence with `new` in place of the items from `start` to `stop`."""
    if xs.items is not None and start.known is not None and stop.known is not None:  # noqa: SIM102
        if 0 <= start.known <= stop.known <= len(xs.items):
            return TensorSequence(xs.dtype, [*xs.items[: int(start.known)], *new, *xs.items[int(stop.known) :]])
    # A position that is out of range gives this empty tensor a negative size, which fails.
    checked = op("Fill", [start, length(xs) - stop, 0], False)
    result = _collected(emitter, TensorSequence(xs.dtype, []), op("Shape", checked)[0], lambda at: item_at(xs, at))
    for x in new:
        result = appended(result, x)
    return _collected(emitter, result, length(xs) - stop, lambda at: item_at(xs, at + stop))


@mapping("SequenceInsert", keeps_halves=True)
def insert(xs: TensorSequence, x: Value, position: Value | None = None, *, emitter: Emitter) -> TensorSequence:
    if position is None:
        return appended(xs, x)
    place = _place(xs, position)
    return _spliced(emitter, xs, place, place, [x])


@mapping("SequenceErase")
def erase(xs: TensorSequence, position: Value | None = None, *, emitter: Emitter) -> TensorSequence:
    place = _place(xs, constant(-1) if position is None else position)
    return _spliced(emitter, xs, place, place + 1, [])


@mapping("SplitToSequence", keeps_halves=True)
def split(
    x: Value, sizes: Value | None = None, *, emitter: Emitter, axis: int = 0, keepdims: int = 1
) -> TensorSequence:
    total, start = size_of(x, axis), TensorSequence(x.dtype, [])
    if sizes is None and not keepdims:
        return _collected(emitter, start, total, lambda index: gather(x, index, axis))
    if sizes is None or sizes.rank == 0:
        (each,) = [1] if sizes is None else items_of(sizes)
        count = (total + (each - 1)) // each
        return _collected(emitter, start, count, lambda index: cut(x, axis, index * each, (index + 1) * each))
    lengths = cast(sizes, dtypes.int64)
    ends = op("Cumsum", lengths, 0)
    return _collected(emitter, start, size_of(sizes, 0), lambda at: cut(x, axis, ends[at] - lengths[at], ends[at]))


@mapping("ConcatFromSequence")
def join(xs: TensorSequence, *, emitter: Emitter, axis: int, new_axis: int = 0) -> Value:
    if xs.items:
        return stack(xs.items, axis) if new_axis else concat(xs.items, axis)
    shape = next(iter(xs.item_shapes), None)
    if new_axis:
        y = op("TensorListStack", xs.as_list(), -1, element_dtype=xs.dtype)
        return move_axis(y if shape is None else with_shape(y, (None, *shape)), 0, axis)
    if axis:
        xs = _collected(
            emitter, TensorSequence(xs.dtype, []), length(xs), lambda at: move_axis(item_at(xs, at), axis, 0)
        )
        shape = next(iter(xs.item_shapes), None)
    y = op("TensorListConcat", xs.as_list(), element_dtype=xs.dtype)
    return move_axis(y if shape is None else with_shape(y, (None, *shape[1:])), 0, axis)


@mapping("Optional", keeps_halves=True)
def optional(x: Structure = None, *, type: onnx.TypeProto | None = None) -> OptionalValue:
    return as_optional(x) if x is not None or type is None else OptionalValue(constant(False), dummy_of(type))


@mapping("OptionalHasElement", keeps_halves=True)
def has_element(x: Structure = None) -> Value:
    return constant(False) if x is None else as_optional(x).is_present


@mapping("OptionalGetElement", keeps_halves=True)
def get_element(x: Structure, *, emitter: Emitter) -> list[Structure]:
    held = as_optional(x)
    if held.is_present.known:
        return [held.content]
    message = emitter.port(constant(b"the optional is empty", dtypes.string))
    check = emitter.add("Assert", [emitter.port(held.is_present), message], {})

    def checked(y: Value) -> Value:
        node = emitter.add("Identity", [emitter.port(y)], {})
        emitter.graph.add_control_edge(check, node)
        return Value(y.dtype, Static(y.shape), Port(node, 0))

    if isinstance(xs := held.content, TensorSequence):
        return [TensorSequence(xs.dtype, None, checked(xs.as_list()), xs.item_shapes)]
    return [checked(xs)]
