"""Optionals, and the sums and zeros of variants that gradients need."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError
from jitflow.native.arrays import Held, shape_of
from jitflow.ops.arguments import zeros
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import op
from jitflow.ops.state.holding import array_of, dtype_of, hold
from jitflow.ops.state.layout import HAS_VALUE, OPTIONAL, TENSOR_LIST, kind_of
from jitflow.ops.state.lists import Sequence, added
from jitflow.ops.static import scalar_shape, unify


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


def add_variants(a: Held, b: Held) -> Held:
    """Lists and Optionals add element by element, and an element that was never set counts as zero."""
    kind = kind_of(a.handle)
    if kind not in (TENSOR_LIST, OPTIONAL):
        return added(a, b)
    total = Sequence(a, kind).copy()
    other = Sequence(b, kind, total.dtype)
    if len(total) != len(other):
        raise InvalidArgumentError(f"cannot add a {total.name} of {len(total)} elements and one of {len(other)}")
    total.element_shape = total.narrowed(other.element_shape)
    for index, (x, y) in enumerate(zip(total, other, strict=True)):
        total[index] = add_variants(x, y) if x and y else x or y
    return total.held


def zeros_like_variant(x: Held) -> Held:
    kind = kind_of(x.handle)
    if kind not in (TENSOR_LIST, OPTIONAL):
        array = array_of(x)
        return hold(zeros(array.shape, array.dtype), dtype_of(x))
    result = Sequence(x, kind).copy()
    for index, element in enumerate(result):
        result[index] = element and zeros_like_variant(element)
    return result.held
