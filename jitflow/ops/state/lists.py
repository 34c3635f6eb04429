"""The one list behind TensorArray, Stack, TensorList and Optional, as NumPy kernels use it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.native.arrays import Held, shape_of
from jitflow.native.containers import items_of
from jitflow.native.storage import ANY_THREAD
from jitflow.native.values import Value
from jitflow.ops.arguments import exact, shaped, valid_shape, vector, with_least_rank, zeros
from jitflow.ops.attrs import Shape
from jitflow.ops.state import layout
from jitflow.ops.state.holding import (
    array_of,
    dtype_of,
    hold,
    item_of,
    locked,
    outline,
    outlined_shape,
    part_of,
    referent,
    store,
)
from jitflow.ops.state.layout import ELEMENT_SHAPE, FIRST
from jitflow.ops.static import Static, compatible, is_known, shape_text, unify

_NAMES = {
    layout.TENSOR_ARRAY: "TensorArray",
    layout.STACK: "Stack",
    layout.TENSOR_LIST: "TensorList",
    layout.OPTIONAL: "Optional",
}


class Sequence:
    """A view of a list's container. A slot holds an element, an outline of one, or None."""

    __slots__ = ("handle", "held", "name", "tags")

    def __init__(self, given: Any, kind: int, dtype: DType | None = None) -> None:
        """Check that a kernel's input is a list of this kind, and of this dtype if one is given."""
        self.name = _NAMES[kind]
        self.held = referent(given)
        found = layout.kind_of(self.held.handle) if isinstance(self.held, Held) else 0
        if found != kind:
            problem = "has been closed" if found == layout.CLOSED else "that this op needs is some other kind of value"
            raise InvalidArgumentError(f"the {self.name} {problem}")
        self.handle: int = self.held.handle
        self.tags = layout.tags_of(self.handle)
        if dtype and dtype.code != self.tags.dtype:
            raise InvalidArgumentError(f"the {self.name} holds {self.dtype} elements, not {dtype}")

    @staticmethod
    def new(kind: int, dtype: DType, length: int = 0, element_shape: Shape = None) -> Sequence:
        if length < 0:
            raise InvalidArgumentError(f"a {_NAMES[kind]} cannot have {length} elements")
        handle_type = dtypes.resource if kind in (layout.TENSOR_ARRAY, layout.STACK) else dtypes.variant
        sequence = Sequence(Held(layout.new_sequence(ANY_THREAD, handle_type.code, kind, dtype.code, length)), kind)
        sequence.element_shape = element_shape
        return sequence

    @property
    def dtype(self) -> DType:
        return dtypes.from_code(self.tags.dtype)

    @property
    def element_shape(self) -> Shape:
        return outlined_shape(items_of(self.handle)[ELEMENT_SHAPE])

    @element_shape.setter
    def element_shape(self, shape: Shape) -> None:
        store(self.handle, ELEMENT_SHAPE, outline(shape))

    def __len__(self) -> int:
        return layout.length_of(self.handle)

    def __getitem__(self, index: int) -> Held | None:
        self.check_index(index)
        return item_of(self.handle, FIRST + index)

    def __setitem__(self, index: int, element: Held | None) -> None:
        self.check_index(index)
        store(self.handle, FIRST + index, element)

    def __iter__(self) -> Iterator[Held | None]:
        return (item_of(self.handle, FIRST + index) for index in range(len(self)))

    def copy(self) -> Sequence:
        return Sequence(Held(layout.copy_sequence(ANY_THREAD, self.handle)), self.tags.kind)

    def resize(self, length: int) -> None:
        if not layout.set_length(ANY_THREAD, self.handle, length):
            raise MemoryError(f"could not make room for {length} elements")

    def extend(self, elements: Iterable[Held | None]) -> None:
        for element in elements:
            if 0 <= self.tags.limit <= len(self):
                raise InvalidArgumentError(f"the {self.name} is full: it takes at most {self.tags.limit} elements")
            self.resize(len(self) + 1)
            self[len(self) - 1] = element

    def pop(self) -> Held | None:
        if not len(self):
            raise InvalidArgumentError(f"cannot pop from an empty {self.name}")
        element = self[len(self) - 1]
        self.resize(len(self) - 1)
        return element

    def close(self) -> None:
        self.resize(0)
        self.tags.kind = layout.CLOSED

    def check_index(self, index: int) -> None:
        if not 0 <= index < len(self):
            raise InvalidArgumentError(f"index {index} is out of range for a {self.name} of {len(self)} elements")

    def check_element(self, element: Held) -> None:
        if dtype_of(element).code != self.tags.dtype:
            raise InvalidArgumentError(f"the {self.name} holds {self.dtype} elements, not {dtype_of(element)}")
        self.narrowed(shape_of(element.handle))

    def narrowed(self, shape: Shape) -> Shape:
        """Return the shape of an element that also has this shape."""
        allowed = self.element_shape
        if not compatible(allowed, shape):
            raise InvalidArgumentError(
                f"the {self.name} holds elements of shape {shape_text(allowed)}, not {shape_text(shape)}"
            )
        return unify(allowed, shape)

    def known(self, shape: Shape) -> tuple[int, ...]:
        """Return the shape of the zeros that stand for an element that was never set."""
        if not is_known(shape):
            raise InvalidArgumentError(
                f"an element of the {self.name} was never set, and its shape, {shape_text(shape)}, is not known in"
                " full; set it first, or give the element shape"
            )
        return exact(valid_shape(shape))

    def zeros(self, shape: Shape) -> Held:
        if self.dtype is dtypes.resource:
            raise InvalidArgumentError(f"an element of the {self.name} was never set")
        return hold(zeros(self.known(shape), self.dtype.dtype), self.dtype)

    def common_shape(self, elements: Iterable[Held | None], shape: Shape) -> Shape:
        """Return the one shape that the elements, or their outlines, all have."""
        return reduce(unify, {shape_of(element.handle) for element in elements if element}, self.narrowed(shape))

    def stacked(self, elements: list[Held | None], shape: Shape) -> Array:
        """Stack a list's elements. Slots that hold no element give rows of zeros."""
        row = self.known(self.common_shape(elements, shape))
        result = zeros(exact(valid_shape((len(elements), *row))), self.dtype.dtype)
        for index, element in enumerate(elements):
            if element and layout.is_present(element.handle):
                result[index, ...] = array_of(element)
        return result

    def concatenated(self, elements: list[Held], trailing_shape: Shape) -> tuple[Array, Array]:
        """Return the elements joined along their first axis, and how many rows each gave."""
        arrays = [array_of(element) for element in elements]
        for array in arrays:
            with_least_rank(array, 1, "each element")
            trailing_shape = unify(trailing_shape, array.shape[1:])
        joined = np.concatenate(arrays) if arrays else zeros((0, *self.known(trailing_shape)), self.dtype.dtype)
        return joined, np.array([len(array) for array in arrays], np.int64)


@contextmanager
def changing(given: Any, kind: int, dtype: DType | None = None) -> Iterator[Sequence]:
    """Yield a TensorArray or a Stack, which kernels on other threads leave alone for the block."""
    sequence = Sequence(given, kind, dtype)
    with locked(sequence.handle):
        yield sequence


def index_list(indices: Array, name: str = "indices") -> list[int]:
    vector(shaped(indices), name)
    return indices.tolist()


def _to_cut(value: Held) -> tuple[Held, Array]:
    with_least_rank(Static(shape_of(value.handle)), 1, "the value")
    steady = Held(layout.steady(ANY_THREAD, value.handle)) if Value(value.handle).itemsize else value
    return steady, array_of(steady)


def rows_of(value: Held, count: int | None = None) -> list[Held]:
    value, array = _to_cut(value)
    if count is not None and count != len(array):
        raise InvalidArgumentError(f"there are {count} indices for the {len(array)} rows of the value")
    return [part_of(value, array, row) for row in range(len(array))]


def pieces_of(value: Held, lengths: Array) -> list[Held]:
    (value, array), sizes = _to_cut(value), index_list(lengths, "lengths")
    if sum(sizes) != len(array) or min(sizes, default=0) < 0:
        raise InvalidArgumentError(f"lengths {sizes!s:.80} do not divide the {len(array)} rows of the value")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [part_of(value, array, slice(start, end)) for start, end in bounds]


def added(a: Held, b: Held) -> Held:
    """Return the sum of two tensors of one shape and dtype."""
    x, y = array_of(a), array_of(b)
    unify(x.shape, y.shape)
    if x.dtype != y.dtype or dtype_of(a).kind not in "iufc":
        raise InvalidArgumentError(f"cannot add a {dtype_of(a)} element and a {dtype_of(b)} element")
    return hold(x + y, dtype_of(a))
