"""Optionals, and the sums and zeros of variants that gradients need."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError
from jitflow.native.arrays import Held, shape_of
from jitflow.ops.arguments import zeros
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import op
from jitflow.ops.state.holding import array_of, dtype_of, hold, is_handle_tensor, map_handles
from jitflow.ops.state.layout import HAS_VALUE, OPTIONAL, TENSOR_LIST, kind_of
from jitflow.ops.state.lists import Sequence, added
from jitflow.ops.static import scalar_shape, unify
from jitflow.ops.strings.elements import each


@op("OptionalNone", "-> optional: variant", shape=scalar_shape)
def no_value() -> Held:
    return Sequence.new(OPTIONAL, dtypes.variant).held


@op("OptionalFromValue", "components: @*Toutput_types -> optional: variant", shape=scalar_shape)
def from_value(components: list[Held]) -> Held:
    optional = Sequence.new(OPTIONAL, dtypes.variant)
    optional.tags.options = HAS_VALUE
    optional.extend(components)
    return optional.held


@op("OptionalHasValue", "optional: variant -> has_value: bool", shape=scalar_shape)
def has_value(handle: Held) -> bool:
    return Sequence(handle, OPTIONAL).tags.options == HAS_VALUE


def _component_shapes(*_: object, output_types: tuple[DType, ...], output_shapes: tuple[ShapeAttr, ...]) -> list[Shape]:
    if len(output_shapes) != len(output_types):
        raise InvalidArgumentError(f"there are {len(output_shapes)} output_shapes for {len(output_types)} output_types")
    return [shape.dims for shape in output_shapes]


@op("OptionalGetValue", "optional: variant -> components: *output_types", shape=_component_shapes)
def get_value(handle: Held, *, output_types: tuple[DType, ...], output_shapes: tuple[ShapeAttr, ...]) -> list[Held]:
    if not has_value(handle):
        raise InvalidArgumentError("the Optional has no value")
    components = list(filter(None, Sequence(handle, OPTIONAL)))
    if (types := tuple(map(dtype_of, components))) != output_types:
        raise InvalidArgumentError(f"the Optional holds components of types {types}, not {output_types}")
    for component, shape in zip(components, output_shapes, strict=True):
        unify(shape_of(component.handle), shape.dims)
    return components


def _is_encoded(x: Held) -> bool:
    """Return whether a value is a tensor of variants that are plain data."""
    return dtype_of(x) is dtypes.variant and not kind_of(x.handle) and not is_handle_tensor(x.handle)


def add_variants(a: Held, b: Held) -> Held:
    """Add lists or Optionals element by element. An element that was never set counts as zero."""
    kind = kind_of(a.handle)
    if is_handle_tensor(a.handle):
        unify(shape_of(a.handle), shape_of(b.handle))
        return map_handles(add_variants, a, b)
    if _is_encoded(a) and _is_encoded(b):
        from jitflow.ops.sparse.variants import add_ragged

        unify(shape_of(a.handle), shape_of(b.handle))
        return hold(each(add_ragged, array_of(a), array_of(b)), dtypes.variant)
    if kind not in (TENSOR_LIST, OPTIONAL):
        return added(a, b)
    total = Sequence(a, kind).copy()
    other = Sequence(b, kind, total.dtype)
    if len(total) != len(other):
        raise InvalidArgumentError(f"cannot add a {total.name} of {len(total)} elements and one of {len(other)}")
    total.element_shape, total.tags.limit = total.narrowed(other.element_shape), -1
    for index, (x, y) in enumerate(zip(total, other, strict=True)):
        total[index] = add_variants(x, y) if x and y else x or y
    return total.held


def zeros_like_variant(x: Held) -> Held:
    kind = kind_of(x.handle)
    if is_handle_tensor(x.handle):
        return map_handles(zeros_like_variant, x)
    if _is_encoded(x):
        from jitflow.ops.sparse.variants import zeros_like_ragged

        return hold(each(zeros_like_ragged, array_of(x)), dtypes.variant)
    if kind not in (TENSOR_LIST, OPTIONAL):
        array = array_of(x)
        return hold(zeros(array.shape, array.dtype), dtype_of(x))
    result = Sequence(x, kind).copy()
    result.tags.limit = -1
    for index, element in enumerate(result):
        result[index] = element and zeros_like_variant(element)
    return result.held
