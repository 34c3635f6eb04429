"""Reading a kernel's inputs: their sizes, and the indices, axes and shapes that they hold."""

from __future__ import annotations

import numpy as np

from jitflow.native.language import inlined, routine
from jitflow.native.memory import LARGEST_BLOCK
from jitflow.native.primitives import typed, words
from jitflow.native.values import Value

MOST_RANK = 8  # kernels keep sizes on the stack, and decline tensors of a higher rank
INT32_LIMIT = 1 << 31


@inlined
def integer_at(handle: int, index: int) -> int:
    """Return an element of an int32 or int64 tensor."""
    value = Value(handle)
    return typed(value.data, np.int32)[index] if value.itemsize == 4 else words(value.data)[index]


@inlined
def real_at(handle: int, index: int) -> float:
    """Return an element of a float32 or float64 tensor."""
    x = Value(handle)
    return typed(x.data, np.float64)[index] if x.itemsize == 8 else np.float64(typed(x.data, np.float32)[index])


@inlined
def index_in(handle: int) -> int:
    """Return an index or a length; -1 unless the tensor is a scalar."""
    return -1 if Value(handle).rank else integer_at(handle, 0)


@inlined
def is_vector(handle: int, length: int) -> bool:
    return Value(handle).rank == 1 and Value(handle).size == length


@inlined
def are_pairs(handle: int, count: int) -> bool:
    value = Value(handle)
    return value.rank == 2 and value.dims[0] == count and value.dims[1] == 2


@routine
def are_splits(splits: int, count: int) -> bool:
    """Return whether a tensor is a vector that rises from 0 to `count`."""
    size, falls = Value(splits).size, 0
    if Value(splits).rank != 1 or size == 0:
        return False
    for row in range(1, size):
        falls += integer_at(splits, row) < integer_at(splits, row - 1)
    return falls == 0 and integer_at(splits, 0) == 0 and integer_at(splits, size - 1) == count


@inlined
def is_below(index: int, limit: int) -> bool:
    """Return whether `index` is in `range(limit)`, in one comparison."""
    return np.uint64(index) < np.uint64(limit)  # type: ignore[return-value]


@inlined
def from_front(axis: int, rank: int) -> int:
    """Return an axis or index that may count from the back; -1 if it is out of range."""
    place = axis + rank if axis < 0 else axis
    return place if is_below(place, rank) else -1


@inlined
def read_axis(handle: int, rank: int) -> int:
    """Return the axis that a scalar tensor names, or else -1."""
    return -1 if Value(handle).rank else from_front(integer_at(handle, 0), rank)


@inlined
def read_sizes(handle: int, dims: int) -> int:
    """Copy a vector to the `MOST_RANK` words at `dims`. Returns its length, or -1 if it is no such vector."""
    vector = Value(handle)
    if vector.rank != 1 or vector.size > MOST_RANK:
        return -1
    for axis in range(vector.size):
        words(dims)[axis] = integer_at(handle, axis)
    return vector.size


@inlined
def read_padding(handle: int, index: int) -> int:
    """Return an amount to pad or crop by, which is negative if it is invalid or so large that sums could overflow."""
    margin = integer_at(handle, index)
    return margin if is_below(margin, LARGEST_BLOCK) else -1


@inlined
def size_product(a: int, b: int) -> int:
    """Return a product of sizes, or -1, which no tensor accepts, if a factor is negative or it could overflow."""
    return a * b if min(a, b) >= 0 and float(a) * b <= LARGEST_BLOCK else -1


@inlined
def span(handle: int, first: int, end: int) -> int:
    """Return the product of some of a tensor's sizes."""
    count = 1
    for axis in range(first, end):
        count *= Value(handle).dims[axis]
    return count


@inlined
def copy_dims(dims: int, place: int, handle: int, first: int, end: int) -> int:
    """Copy some of a tensor's sizes to `place` onwards. Returns the place after them."""
    for axis in range(first, end):
        words(dims)[place] = Value(handle).dims[axis]
        place += 1
    return place


@inlined
def same_dims(a: int, a_first: int, b: int, b_first: int, count: int) -> bool:
    differences = 0
    for axis in range(count):
        differences |= Value(a).dims[a_first + axis] ^ Value(b).dims[b_first + axis]
    return differences == 0


@inlined
def find_strides(handle: int, steps: int) -> None:
    """Write the bytes between neighbours along each axis to `steps`."""
    value = Value(handle)
    step = value.itemsize
    for axis in range(value.rank - 1, -1, -1):
        words(steps)[axis] = step
        step *= value.dims[axis]
