"""TensorArrays in their three versions, which differ only in the type of the handle.

Each element is written once, except in a gradient array, where writes add up. A flow is a scalar that orders the ops.
An array's `limit` tag is the number of elements that a split or an unpack gave it, which its gradient arrays inherit.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.native.arrays import Held, shape_of
from jitflow.native.storage import ANY_THREAD
from jitflow.native.values import Value, retain
from jitflow.ops.arguments import exact, scalar, valid_shape, valued, with_rank
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import AttrGroup, op
from jitflow.ops.flow.control import UNKNOWN_SHAPE
from jitflow.ops.state import layout
from jitflow.ops.state.holding import outline, reference_to
from jitflow.ops.state.layout import ACCUMULATES, CLEARED, CLEARS, GROWS, SAME_SHAPES, TENSOR_ARRAY, is_present
from jitflow.ops.state.lists import Sequence, added, changing, index_list, pieces_of, rows_of
from jitflow.ops.state.versions import handle_versions
from jitflow.ops.static import Static, is_known, scalar_shape, shape_text, unify
from jitflow.ops.traits import Effect

HANDLE_TYPES = {"V3": "resource", "V2": "string", "": "&string"}
_versions = handle_versions("TensorArray", HANDLE_TYPES, Effect.TENSOR_ARRAY)


def options_of(dynamic_size: bool, clear_after_read: bool, identical_element_shapes: bool) -> int:
    return GROWS * dynamic_size | CLEARS * clear_after_read | SAME_SHAPES * identical_element_shapes


def source_number(source: str) -> int:
    """Return a word that stands for the name of one gradient computation."""
    return int.from_bytes(hashlib.blake2b(source.encode(errors="surrogateescape"), digest_size=7).digest())


class _Declared(AttrGroup):
    dtype: DType
    element_shape: ShapeAttr = UNKNOWN_SHAPE
    dynamic_size: bool = False
    clear_after_read: bool = True


def _created_static(size: Static, *, element_shape: ShapeAttr) -> tuple[Static, Shape]:
    with_rank(size, 0, "size")
    return Static(element=element_shape.dims), ()


@op(
    "TensorArrayV3", "size: int32 -> handle: resource, flow: float32", shape=_created_static, effect=Effect.TENSOR_ARRAY
)
def create(
    size: Array,
    *,
    declared: _Declared,
    identical_element_shapes: bool = False,
    tensor_array_name: str = "",
) -> tuple[Held, float]:
    array = Sequence.new(TENSOR_ARRAY, declared.dtype, scalar(valued(size), "size"), declared.element_shape.dims)
    array.tags.options = options_of(declared.dynamic_size, declared.clear_after_read, identical_element_shapes)
    return array.held, 0.0


def _old_creation(as_handle: Callable[[Held], Held]) -> Callable[..., Held]:
    def kernel(
        size: Array,
        *,
        declared: _Declared,
    ) -> Held:
        return as_handle(create(size, declared=declared)[0])

    return kernel


def _gradient_of(handle: Held, source: str, leading: tuple[int, ...] = ()) -> Held:
    with changing(handle, TENSOR_ARRAY) as forward:
        number = source_number(source)
        if found := layout.find_gradient(forward.handle, number):
            return Held(retain(found))
        made = layout.add_gradient(ANY_THREAD, forward.handle, number)
        gradient = Held(made and retain(made))
        layout.tags_of(made).limit = forward.tags.limit
        if leading:
            _prepend_axes(Sequence(gradient, TENSOR_ARRAY), leading)
        return gradient


def _prepend_axes(gradient: Sequence, leading: tuple[int, ...]) -> None:
    if gradient.element_shape is not None:
        gradient.element_shape = (*leading, *gradient.element_shape)
    for index, known in enumerate(gradient):
        gradient[index] = known and outline((*leading, *shape_of(known.handle)))


def _passed_on(flow: Array) -> Array:
    """Return the flow as a scalar, which the shape rules promise whatever was given."""
    return np.zeros((), np.float32) if flow.ndim else flow


_GRADIENT_OUTPUTS = "grad_handle: resource, flow_out: float32"


@op(
    "TensorArrayGradV3",
    f"handle: resource, flow_in: float32 -> {_GRADIENT_OUTPUTS}",
    shape=lambda handle, flow: (Static(element=handle.element), ()),
    effect=Effect.TENSOR_ARRAY,
)
def gradient_array(handle: Held, flow: Array, *, source: str) -> tuple[Held, Array]:
    return _gradient_of(handle, source), _passed_on(flow)


@op(
    "TensorArrayGradWithShape",
    f"handle: resource, flow_in: float32, shape_to_prepend: int32 -> {_GRADIENT_OUTPUTS}",
    effect=Effect.TENSOR_ARRAY,
)
def gradient_array_with_shape(handle: Held, flow: Array, leading: Array, *, source: str) -> tuple[Held, Array]:
    return _gradient_of(handle, source, exact(valid_shape(index_list(leading, "shape_to_prepend")))), _passed_on(flow)


def _old_gradient(as_handle: Callable[[Held], Held]) -> Callable[..., Held]:
    def kernel(handle: Held, flow: Array, *, source: str) -> Held:
        return as_handle(_gradient_of(handle, source))

    return kernel


for _version, _as_handle in [("V2", lambda array: array), ("", reference_to)]:
    _type = HANDLE_TYPES[_version]
    op(f"TensorArray{_version}", f"size: int32 -> handle: {_type}", effect=Effect.TENSOR_ARRAY)(
        _old_creation(_as_handle)
    )
    op(
        f"TensorArrayGrad{_version}",
        f"handle: string, flow_in: float32 -> grad_handle: {_type}",
        effect=Effect.TENSOR_ARRAY,
    )(_old_gradient(_as_handle))


def _write(array: Sequence, index: int, value: Held) -> None:
    options = array.tags.options
    array.check_element(value)
    if options & GROWS and index >= len(array):
        array.resize(index + 1)
    old = array[index]
    if old and Value(old.handle).dtype == CLEARED:
        raise InvalidArgumentError(f"cannot write element {index} of the TensorArray, since it has already been read")
    if old and is_present(old.handle):
        if not options & ACCUMULATES:
            raise InvalidArgumentError(f"element {index} of the TensorArray has already been written")
        value = added(old, value)
    elif old:
        unify(shape_of(old.handle), shape_of(value.handle))
    array[index] = value
    if options & SAME_SHAPES and not is_known(array.element_shape):
        array.element_shape = shape_of(value.handle)


def _write_all(handle: Held, indices: list[int] | None, values: list[Held]) -> None:
    """Write values to a TensorArray. With no indices, the values are to fill the array."""
    with changing(handle, TENSOR_ARRAY) as array:
        if indices is None and len(values) < len(array):
            raise InvalidArgumentError(f"{len(values)} elements do not fill a TensorArray of {len(array)}")
        for index, value in zip(indices or range(len(values)), values, strict=True):
            _write(array, index, value)
        if indices is None and not array.tags.options & ACCUMULATES:
            array.tags.limit = len(values)


def _all_indices(array: Sequence) -> range:
    """Return the indices to join. A gradient has those that were split or unpacked, even if the array later grew."""
    is_marked = array.tags.options & ACCUMULATES and array.tags.limit >= 0
    return range(array.tags.limit if is_marked else len(array))


def _read(array: Sequence, index: int, shape: Shape = None) -> Held:
    element = array[index]
    if element and Value(element.handle).dtype == CLEARED:
        raise InvalidArgumentError(
            f"element {index} of the TensorArray was cleared when it was first read;"
            " set clear_after_read=False to read it again"
        )
    if not element or not is_present(element.handle):
        element = array[index] = array.zeros(shape_of(element.handle) if element else array.narrowed(shape))
    if array.tags.options & CLEARS:
        array[index] = outline(shape_of(element.handle), CLEARED)
    return element


def _gather(array: Sequence, indices: list[int] | range, shape: Shape) -> Array:
    if not indices:
        _check_empty_shape(array.narrowed(shape))
    return array.stacked([_read(array, index, shape) for index in indices], shape)


def _check_empty_shape(shape: Shape) -> None:
    if not is_known(shape):
        raise UnimplementedError(
            f"there are no elements to join, and their shape, {shape_text(shape)}, is not known in full"
        )


@_versions("Write", "index: int32, value: @T, flow_in: float32 -> flow_out: float32", scalar_shape)
def write(handle: Held, index: Array, value: Held, flow: Array) -> Array:
    _write_all(handle, [scalar(valued(index), "index")], [value])
    return _passed_on(flow)


@_versions("Scatter", "indices: int32, value: @T, flow_in: float32 -> flow_out: float32", scalar_shape)
def scatter(handle: Held, indices: Array, value: Held, flow: Array) -> Array:
    _write_all(handle, index_list(indices), rows_of(value, indices.size))
    return _passed_on(flow)


@op(
    "TensorArrayUnpack", "handle: &string, value: @T, flow_in: float32 -> flow_out: float32", effect=Effect.TENSOR_ARRAY
)
def unpack(handle: Held, value: Held, flow: Array) -> Array:
    _write_all(handle, None, rows_of(value))
    return _passed_on(flow)


@_versions("Split", "value: @T, lengths: int64, flow_in: float32 -> flow_out: float32", scalar_shape)
def split(handle: Held, value: Held, lengths: Array, flow: Array) -> Array:
    _write_all(handle, None, pieces_of(value, lengths))
    return _passed_on(flow)


@_versions("Read", "index: int32, flow_in: float32 -> value: dtype", lambda handle, *_: handle.element)
def read(handle: Held, index: Array, flow: Array, *, dtype: DType) -> Held:
    with changing(handle, TENSOR_ARRAY, dtype) as array:
        return _read(array, scalar(valued(index), "index"))


def _gathered_shape(handle: Static, indices: Static, flow: Static, *, element_shape: ShapeAttr) -> Shape:
    row = unify(handle.element, element_shape.dims)
    return None if row is None else (*with_rank(indices, 1, "indices"), *row)


@_versions("Gather", "indices: int32, flow_in: float32 -> value: dtype", _gathered_shape)
def gather(
    handle: Held, indices: Array, flow: Array, *, dtype: DType, element_shape: ShapeAttr = UNKNOWN_SHAPE
) -> Array:
    with changing(handle, TENSOR_ARRAY, dtype) as array:
        return _gather(array, index_list(indices), element_shape.dims)


@op("TensorArrayPack", "handle: &string, flow_in: float32 -> value: dtype", effect=Effect.TENSOR_ARRAY)
def pack(handle: Held, flow: Array, *, dtype: DType, element_shape: ShapeAttr = UNKNOWN_SHAPE) -> Array:
    with changing(handle, TENSOR_ARRAY, dtype) as array:
        return _gather(array, _all_indices(array), element_shape.dims)


def _concatenated_shapes(handle: Static, flow: Static, *, element_shape_except0: ShapeAttr) -> tuple[Shape, Shape]:
    trailing = unify(handle.element[1:] if handle.element else None, element_shape_except0.dims)
    return None if trailing is None else (None, *trailing), (None,)


@_versions("Concat", "flow_in: float32 -> value: dtype, lengths: int64", _concatenated_shapes)
def concat(
    handle: Held, flow: Array, *, dtype: DType, element_shape_except0: ShapeAttr = UNKNOWN_SHAPE
) -> tuple[Array, Array]:
    with changing(handle, TENSOR_ARRAY, dtype) as array:
        if not (indices := _all_indices(array)):
            _check_empty_shape(element_shape_except0.dims)
        return array.concatenated([_read(array, index) for index in indices], element_shape_except0.dims)


@_versions("Size", "flow_in: float32 -> size: int32", scalar_shape)
def size(handle: Held, flow: Array) -> int:
    return len(Sequence(handle, TENSOR_ARRAY))


@_versions("Close", "->")
def close(handle: Held) -> None:
    with changing(handle, TENSOR_ARRAY) as array:
        array.close()
