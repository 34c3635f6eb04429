"""Containers: the one value behind a variable's cell, a TensorArray, a Stack, a TensorList and an Optional.

A container owns a growable row of handles, any of which may be 0, and has a few plain words for its user.
"""

from __future__ import annotations

from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine, service
from jitflow.native.memory import LARGEST_BLOCK
from jitflow.native.primitives import atomic_store, compare_swap, copy_bytes, pause, size_of, words, zero_bytes
from jitflow.native.values import (
    CONSTANT,
    CONTAINER,
    HEADER_BYTES,
    SHARED,
    VIEW,
    Value,
    new_buffer,
    new_descriptor,
    release_any,
    retain,
)

_TAG_WORDS = 6
_INLINE_ITEMS = 8
_LOCK_ATTEMPTS = 200


class Container(Struct):
    """Lies over a Value of rank 0, whose `data` points to the items and whose `base` holds them if they are many."""

    header: Words = inline_words(HEADER_BYTES // WORD)
    count: int
    capacity: int
    tags: Words = inline_words(_TAG_WORDS)


@service
def new_container(context: int, dtype: int, count: int) -> int:
    """Return a container of `count` empty items, with tags of zero; 0 if memory has run out."""
    handle = new_descriptor(context, dtype, 0, 0, size_of(Container) - HEADER_BYTES)
    if not handle:
        return 0
    zero_bytes(handle + HEADER_BYTES, size_of(Container) - HEADER_BYTES)
    value = Value(handle)
    value.flags = CONTAINER
    value.size = 1
    value.base = 0
    value.data = handle + size_of(Container)
    Container(handle).capacity = _INLINE_ITEMS
    if resize_container(context, handle, count):
        return handle
    release_any(context, handle)
    return 0


@inlined
def items_of(handle: int) -> Words:
    """Return a container's items, which are valid until it is resized."""
    return words(Value(handle).data)


@service
def resize_container(context: int, handle: int, count: int) -> bool:
    """Add empty items or drop the last ones. False, with nothing changed, if memory has run out."""
    container, value = Container(handle), Value(handle)
    if not 0 <= count <= LARGEST_BLOCK // WORD:
        return False
    if count > container.capacity:
        capacity = max(count, 2 * container.capacity)
        row = new_buffer(context, capacity * WORD)
        if not row:
            return False
        copy_bytes(Value(row).data, value.data, container.count * WORD)
        release_any(context, value.base)
        value.base, value.data, container.capacity = row, Value(row).data, capacity
    for index in range(count, container.count):
        release_any(context, items_of(handle)[index])
    if count > container.count:
        zero_bytes(value.data + container.count * WORD, (count - container.count) * WORD)
    container.count = count
    return True


@service
def share(handle: int) -> None:
    """Prepare a value that only this thread holds, and all that it holds, to be held by other threads."""
    waiting = _mark_shared(handle, 0)
    while waiting:
        container = waiting
        waiting = Value(container).version
        for index in range(Container(container).count):
            waiting = _mark_shared(items_of(container)[index], waiting)


@routine
def _mark_shared(handle: int, waiting: int) -> int:
    """Mark a value as shared.

    Containers whose items are still to be marked join a list through `version`, which only tensors use.
    """
    if not handle or Value(handle).flags & (SHARED | CONSTANT):
        return waiting
    value = Value(handle)
    value.flags |= SHARED
    if value.flags & VIEW and not Value(value.base).flags & (SHARED | CONSTANT):
        Value(value.base).flags |= SHARED
    if not value.flags & CONTAINER:
        return waiting
    value.version = waiting
    return handle


@service
def try_lock(handle: int) -> bool:
    """Lock a shared value, spinning only briefly: the holder may be Python code that waits for the GIL.

    A kernel that does not get the lock returns SUSPENDED, and is called again.
    """
    for _ in range(_LOCK_ATTEMPTS):
        if compare_swap(Value(handle).lock, 0, 1):
            return True
        pause()
    return False


@inlined
def unlock(handle: int) -> None:
    atomic_store(Value(handle).lock, 0)


@service
def read_cell(cell: int) -> int:
    """Return a new reference to what a variable holds now: 0 if it is uninitialised, and -1 if it is locked.

    A variable's cell is a shared container whose first item is its value.
    """
    if not try_lock(cell):
        return -1
    held = items_of(cell)[0]
    if held:
        retain(held)
    unlock(cell)
    return held
