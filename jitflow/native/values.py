"""Values: reference-counted descriptors, laid out the same for every tier. A value's handle is its address.

A tensor is dense and in C order, and its elements usually follow its descriptor in one block. A string tensor's data is
`size + 1` offsets, counted from the start of the data, and then the bytes. The handle 0 stands for a dead tensor.
"""

from __future__ import annotations

from jitflow.native.language import WORD, Atomic, Struct, Words, inline_words, inlined, routine, service
from jitflow.native.memory import ALIGNMENT, LARGEST_BLOCK, class_of, give_block, take_block
from jitflow.native.primitives import address_of, atomic_add, copy_bytes, words

# A value with no flags belongs to one run and owns its elements.
SHARED = 1  # several threads may hold it, so its count changes atomically
CONSTANT = 2  # lasts as long as its plan, and is not counted
BORROWED = 4  # the elements are those of a NumPy array, a feed or a constant: never written, never kept past the run
VIEW = 8  # the elements lie within those of `base`, which is not a view
CONTAINER = 16  # `data` points to other values' handles; see `containers`
DERIVES = 32  # `derived` may be set; see `derived`
OBJECT = 64  # `data` identifies a Python object that the session keeps, such as a queue


class Value(Struct):
    refs: int  # first, so that the handle is also the count's address
    flags: int
    dtype: int  # DType.code
    itemsize: int  # 0 for strings and handles
    rank: int
    size: int  # in elements
    data: int
    size_class: int
    base: int
    derived: int
    version: int  # changes when the elements are overwritten in place
    lock: Atomic
    dims: Words = inline_words()


HEADER_BYTES = Value.BYTES
_CONTAINER_COUNT = 0  # where a container keeps its number of items, in `dims`


@inlined
def new_descriptor(context: int, dtype: int, itemsize: int, rank: int, data_bytes: int) -> int:
    """Return a value with room for `data_bytes`, whose `dims` and `size` the caller fills in, or 0 if out of memory."""
    data_offset = (HEADER_BYTES + rank * WORD + ALIGNMENT - 1) & -ALIGNMENT
    size_class = class_of(data_offset + data_bytes)
    handle = take_block(context, size_class)
    if handle:
        value = Value(handle)
        value.refs = 1
        value.flags = 0
        value.dtype = dtype
        value.itemsize = itemsize
        value.rank = rank
        value.data = handle + data_offset
        value.size_class = size_class
        value.derived = 0
        words(value.lock)[0] = 0
    return handle


@inlined
def count_elements(rank: int, dims: int) -> int:
    """Return the number of elements, or -1 if a size is negative or the product of the nonzero ones is too large."""
    product, is_empty = 1, False
    for axis in range(rank):
        size = words(dims)[axis]
        if size < 0 or float(product) * size > LARGEST_BLOCK:
            return -1
        is_empty |= size == 0
        product *= max(size, 1)
    return 0 if is_empty else product


@inlined
def _set_shape(handle: int, rank: int, dims: int, size: int) -> None:
    value = Value(handle)
    value.size = size
    for axis in range(rank):
        value.dims[axis] = words(dims)[axis]


@service
def new_tensor(context: int, dtype: int, itemsize: int, rank: int, dims: int) -> int:
    """Return an uninitialised tensor with the sizes at the address `dims`, or 0 if they are invalid or too large."""
    size = count_elements(rank, dims)
    if size < 0 or size * itemsize > LARGEST_BLOCK:
        return 0
    handle = new_descriptor(context, dtype, itemsize, rank, size * itemsize)
    if handle:
        _set_shape(handle, rank, dims, size)
    return handle


@service
def new_like(context: int, model: int, dtype: int, itemsize: int) -> int:
    """Return an uninitialised tensor of `model`'s shape, or 0."""
    like = Value(model)
    handle = new_descriptor(context, dtype, itemsize, like.rank, like.size * itemsize)
    if handle:
        _set_shape(handle, like.rank, address_of(like.dims), like.size)
    return handle


@service
def new_scalar(context: int, dtype: int, itemsize: int) -> int:
    handle = new_descriptor(context, dtype, itemsize, 0, ALIGNMENT)
    if handle:
        Value(handle).size = 1
    return handle


@service
def new_buffer(context: int, size: int) -> int:
    """Return scratch space: an uninitialised vector of `size` bytes, aligned for any vector, or 0."""
    handle = new_descriptor(context, 0, 1, 1, size) if 0 <= size <= LARGEST_BLOCK else 0
    if handle:
        Value(handle).size = Value(handle).dims[0] = size
    return handle


@service
def new_view(context: int, source: int, byte_offset: int, rank: int, dims: int) -> int:
    """Return a tensor over some of `source`'s elements, or 0. The caller has checked that they lie within it."""
    whole = Value(source)
    size = count_elements(rank, dims)
    handle = new_descriptor(context, whole.dtype, whole.itemsize, rank, 0) if size >= 0 else 0
    if handle:
        _set_shape(handle, rank, dims, size)
        view = Value(handle)
        view.flags = VIEW
        view.data = whole.data + byte_offset
        view.base = retain(owner_of(source))
    return handle


@inlined
def owner_of(handle: int) -> int:
    """Return the value whose elements a tensor shows: itself, unless it is a view."""
    value = Value(handle)
    return value.base if value.flags & VIEW else handle


@inlined
def byte_count(handle: int) -> int:
    """Return the bytes in a tensor of numbers or strings."""
    value = Value(handle)
    return value.size * value.itemsize if value.itemsize else words(value.data)[value.size]


@service
def copy_of(context: int, source: int) -> int:
    """Return a copy of a tensor of numbers or strings that has elements of its own, or 0."""
    old = Value(source)
    size = byte_count(source)
    handle = new_descriptor(context, old.dtype, old.itemsize, old.rank, size)
    if handle:
        _set_shape(handle, old.rank, address_of(old.dims), old.size)
        copy_bytes(Value(handle).data, old.data, size)
    return handle


@inlined
def same_shape(a: int, b: int) -> bool:
    first, second = Value(a), Value(b)
    if first.rank != second.rank:
        return False
    differences = 0
    for axis in range(first.rank):
        differences |= first.dims[axis] ^ second.dims[axis]
    return differences == 0


@inlined
def is_reusable(handle: int) -> bool:
    """Return whether a kernel may overwrite this input, and give it (retained) as an output."""
    value = Value(handle)
    return value.flags == 0 and value.refs == 1


@inlined
def retain(handle: int) -> int:
    value = Value(handle)
    if not value.flags & (SHARED | CONSTANT):
        value.refs += 1
    elif not value.flags & CONSTANT:
        atomic_add(handle, 1)
    return handle


@inlined
def release(context: int, handle: int) -> None:
    """Drop one reference to a value, which must not be 0."""
    value = Value(handle)
    if value.refs > 1 and not value.flags & (SHARED | CONSTANT):
        value.refs -= 1
    elif not value.flags:
        give_block(context, handle, value.size_class)
    elif not value.flags & CONSTANT:
        release_any(context, handle)


@service
def release_any(context: int, handle: int) -> None:
    """Release a value as `release` does, but by a call, and ignore 0."""
    doomed = _drop(handle, 0)
    while doomed:
        handle = doomed
        value = Value(handle)
        doomed = value.refs
        if value.flags & DERIVES:
            doomed = _drop(value.derived, doomed)
        if value.flags & CONTAINER:
            for index in range(value.dims[_CONTAINER_COUNT]):
                doomed = _drop(words(value.data)[index], doomed)
        if value.flags & (VIEW | CONTAINER):
            doomed = _drop(value.base, doomed)
        give_block(context, handle, value.size_class)


@routine
def _drop(handle: int, doomed: int) -> int:
    """Drop a reference.

    Values whose count reaches zero join a list through that word, since lists may nest deeper than any stack.
    """
    if not handle:
        return doomed
    value = Value(handle)
    if value.flags & CONSTANT:
        return doomed
    if value.flags & SHARED:
        if atomic_add(handle, -1):
            return doomed
    elif value.refs > 1:
        value.refs -= 1
        return doomed
    value.refs = doomed
    return handle
