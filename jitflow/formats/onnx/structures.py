"""Sequences and optionals, and how they pass through the tensors that a cond or a loop carries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Shape
from jitflow.ops.onnx.values import Value, constant, op
from jitflow.ops.static import Static, either


@dataclass(frozen=True)
class TensorSequence:
    """A sequence: its `items` if their number is known before the run, and otherwise a TensorList."""

    dtype: DType
    items: Sequence[Value] | None = None
    handle: Value | None = None
    shapes: tuple[Shape, ...] = ()  # of what a TensorList may hold: none if it is surely empty, and else one

    @property
    def item_shapes(self) -> tuple[Shape, ...]:
        return common_shape(self.shapes if self.items is None else [item.shape for item in self.items])

    def as_list(self) -> Value:
        if self.handle is not None:
            return self.handle
        empty = op("EmptyTensorList", -1, -1, element_dtype=self.dtype)
        return reduce(lambda handle, item: op("TensorListPushBack", handle, item), self.items or (), empty)


@dataclass(frozen=True)
class OptionalValue:
    """An optional. When it is empty, `content` is a dummy of the right type."""

    is_present: Value
    content: Value | TensorSequence


@dataclass(frozen=True)
class NarrowConstant:
    """A constant of a type that jitflow lacks, such as int4 or float8. It can only be dequantised or cast."""

    array: Array


Structure = Any  # a Value, or one of the classes above


def common_shape(shapes: Sequence[Shape]) -> tuple[Shape, ...]:
    return (reduce(either, shapes),) if shapes else ()


def as_optional(x: Structure) -> OptionalValue:
    return x if isinstance(x, OptionalValue) else OptionalValue(constant(True), x)


def content_of(x: Structure) -> Structure:
    return x.content if isinstance(x, OptionalValue) else x


def joined(a: Structure, b: Structure) -> Structure:
    """Return a model of what is known of a value that is either of two. Only a boolean scalar stays constant."""
    if isinstance(a, OptionalValue) or isinstance(b, OptionalValue):
        a, b = as_optional(a), as_optional(b)
        return OptionalValue(joined(a.is_present, b.is_present), joined(a.content, b.content))
    if type(a) is not type(b) or isinstance(a, NarrowConstant) or a.dtype is not b.dtype:
        raise InvalidArgumentError("a value changes its type from one branch or iteration to the next")
    if isinstance(a, TensorSequence):
        return TensorSequence(a.dtype, shapes=common_shape(a.item_shapes + b.item_shapes))
    is_flag = a.dtype is dtypes.bool_ and a.shape == b.shape == () and a.known is not None and a.known == b.known
    return constant(a.known) if is_flag else Value(a.dtype, Static(either(a.shape, b.shape)))


def facts_of(model: Structure) -> object:
    """Return something by which to compare two results of `joined`."""
    if isinstance(model, OptionalValue):
        return facts_of(model.is_present), facts_of(model.content)
    return model.shapes if isinstance(model, TensorSequence) else (model.shape, model.known is None)


def tensors_of(x: Structure, model: Structure = None) -> list[Value]:
    """Return the tensors that carry a value in a place where `model` also goes."""
    if isinstance(x, OptionalValue) or isinstance(model, OptionalValue):
        return [as_optional(x).is_present, *tensors_of(content_of(x))]
    return [x.as_list() if isinstance(x, TensorSequence) else x]


def rebuilt(model: Structure, handles: Iterator[Any]) -> Structure:
    """Return a value like `model`, of the next of these tensors."""
    if isinstance(model, OptionalValue):
        return OptionalValue(rebuilt(model.is_present, handles), rebuilt(model.content, handles))
    handle = next(handles)
    if isinstance(model, TensorSequence):
        return replace(model, handle=Value(dtypes.variant, Static(()), handle))
    return model if model.known is not None else Value(model.dtype, model.static, handle)
