"""Abstract values: how a tensor in the run of a batch relates to the same tensor in the run of each of its calls.

The number of rows is the only symbol. Every `Static` describes a call of one row, so the ops' own shape rules apply
unchanged, and a size that it leaves unknown is still the same for all calls. A relation holds whenever the batch's run
succeeds, and each call's own run would then succeed too. Nothing is claimed about a batch that fails.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jitflow.ops.arguments import MOST_CARRIED_ITEMS, Size
from jitflow.ops.static import Static, either


class NotBatchable(Exception):
    """The rows of a batch are not proved independent at an op. The message says why."""


class BatchAxis(NamedTuple):
    """The axis that holds the rows, laid out as [outer, rows, inner]. Flattening [rows, 7] gives an `inner` of 7."""

    axis: int
    outer: int = 1
    inner: int = 1

    @property
    def size(self) -> int:
        """Return the length of the axis in a call of one row."""
        return self.outer * self.inner

    def at(self, axis: int) -> BatchAxis:
        return BatchAxis(axis, self.outer, self.inner)


@dataclass(frozen=True, eq=False)
class Value:
    """This class itself stands for a tensor that is the same in the batch and in each of its calls."""

    static: Static

    @property
    def is_unbatched(self) -> bool:
        return type(self) is Value


@dataclass(frozen=True, eq=False)
class Batched(Value):
    """Each call's tensor is its own rows of the batch's. The rank is known."""

    batch: BatchAxis


@dataclass(frozen=True, eq=False)
class BatchSizes(Value):
    """An integer scalar or vector, such as a shape, of which some items are a known multiple of the number of rows."""

    scaled: tuple[bool, ...]


@dataclass(frozen=True, eq=False)
class RowNumbers(Value):
    """The vector 0, 1, ... up to the number of rows, or a matrix with that column beside batched ones."""

    column: int | None  # None for the vector


@dataclass(frozen=True, eq=False)
class Conjunction(Value):
    """A boolean that is true in every call if it is true in the batch. Only an assertion can use it."""


@dataclass(frozen=True, eq=False)
class Mixed(Value):
    """A tensor whose elements have no relation to the calls' own. It prevents batching only if it is used.

    One of floats may have a `stand_in`, which says how the shapes relate. It can then pass through ops that cannot fail
    on any value, as the statistics do that a batch norm computes and then, outside training, ignores.
    """

    reason: str
    stand_in: Value | None = None


@dataclass(frozen=True, eq=False)
class ListValue(Value):
    """A TensorList, or the contents of a TensorArray."""

    element_shape: Value  # as it was declared
    element: Value | None  # covers all that has been written; None if nothing has
    length: Size

    @property
    def is_unbatched(self) -> bool:
        return self.element_shape.is_unbatched and (self.element is None or self.element.is_unbatched)


@dataclass(eq=False)
class Cell:
    """All that the TensorArrays of one node may ever hold. They change in place, so their values cannot say."""

    contents: ListValue | None = None


@dataclass(frozen=True, eq=False)
class ArrayHandle(Value):
    cell: Cell


class Dim(NamedTuple):
    """One item of a shape tensor."""

    size: Size
    is_scaled: bool = False  # it is `size` times the number of rows


def dims_of(value: Value) -> list[Dim] | None:
    """Return the items of an unbatched tensor or of BatchSizes, or None if their number is unknown."""
    items = value.static.items
    if items is None:
        return None
    return list(map(Dim, items, value.scaled) if isinstance(value, BatchSizes) else map(Dim, items))


def from_dims(dims: list[Dim], shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Value:
    """Return the value of an integer tensor with these items."""
    items, scaled = tuple(dim.size for dim in dims), tuple(dim.is_scaled and dim.size != 0 for dim in dims)
    if any(is_scaled and size is None for size, is_scaled in zip(items, scaled, strict=True)):
        raise NotBatchable("it computes a size that is not a known multiple of the number of rows")
    if any(scaled) and len(shape) > 1:
        raise NotBatchable("it puts the number of rows in a matrix")
    if None not in items:
        static = Static(shape, np.array(items, dtype).reshape(shape))
    else:
        static = Static(shape, known_items=items if len(shape) < 2 else None)
    return BatchSizes(static, scaled) if any(scaled) else Value(static)


def join(a: Value, b: Value) -> Value:
    """Return a value that covers both. It is `a` itself if that already does, which is how a fixed point is seen."""
    if a is b:
        return a
    if isinstance(a, ListValue) and isinstance(b, ListValue):
        return join_lists(a, b)
    static = _join_statics(a.static, b.static)
    if a.is_unbatched and b.is_unbatched:
        return a if type(a) is Value and static is a.static else Value(static)
    if isinstance(a, Batched) and isinstance(b, Batched) and a.batch == b.batch and static.shape is not None:
        return a if static is a.static else Batched(static, a.batch)
    if isinstance(a, BatchSizes) and isinstance(b, BatchSizes) and a.scaled == b.scaled:
        dims = dims_of(joined := BatchSizes(static, a.scaled))
        if dims and all(dim.size for dim in dims if dim.is_scaled):
            return a if static is a.static else joined
    if isinstance(a, ArrayHandle) and isinstance(b, ArrayHandle) and a.cell is b.cell:
        return a
    raise NotBatchable("the values that meet there do not hold the rows in the same way")


def join_lists(a: ListValue, b: ListValue) -> ListValue:
    element = join(a.element, b.element) if a.element and b.element else a.element or b.element
    element_shape, length = join(a.element_shape, b.element_shape), a.length if a.length == b.length else None
    if element is a.element and element_shape is a.element_shape and length == a.length:
        return a
    return ListValue(a.static, element_shape, element, length)


def _join_statics(a: Static, b: Static) -> Static:
    shape, element = either(a.shape, b.shape), either(a.element, b.element)
    if (shape, element) == (a.shape, a.element) and a.value is not None and _is_same_constant(a, b):
        return a
    items = None
    ours, theirs = _integer_items(a), _integer_items(b)
    if a.shape == b.shape and ours is not None and theirs is not None:
        items = either(ours, theirs)
    if a.value is None and (shape, element, items) == (a.shape, a.element, a.known_items):
        return a
    return Static(shape, known_items=items, element=element)


def _is_same_constant(a: Static, b: Static) -> bool:
    if a.value is None or b.value is None or a.value is b.value:
        return a.value is b.value
    return _is_small(a, "biu") and np.array_equal(a.value, b.value)


def _integer_items(x: Static) -> tuple[Size, ...] | None:
    return x.items if _is_small(x, "iu") and x.rank in (0, 1) else x.known_items


def _is_small(x: Static, kinds: str) -> bool:
    return x.value is not None and x.value.dtype.kind in kinds and x.value.size <= MOST_CARRIED_ITEMS
