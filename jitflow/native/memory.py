"""Blocks of memory in size classes.

A context keeps small free blocks for itself, with no lock. The process's heap keeps the rest, since memory fresh from
the system costs a page fault for each page. Its lock is only ever tried, so no finaliser or fork can deadlock.
"""

from __future__ import annotations

from jitflow.native.calls import LOCAL_CLASSES, Context
from jitflow.native.language import Atomic, Struct, Words, inline_words, inlined, routine, service
from jitflow.native.memory_limit import AMPLE, REFUSED, TIGHT, MemoryLimit, commit, reserve
from jitflow.native.primitives import (
    aligned_alloc,
    atomic_add,
    atomic_store,
    bit_length,
    call_address,
    compare_swap,
    free,
    words,
)

ALIGNMENT = 64
SMALLEST_BLOCK = 256
LARGEST_BLOCK = 1 << 46
CONTEXT_SPARE_BYTES = 1 << 20
HEAP_SPARE_BYTES = 256 << 20
_CLASSES = 160


class Heap(Struct):
    lock: Atomic
    blocks_out: Atomic  # in use, or in a context's free lists
    kept_bytes: int
    limit: int  # the MemoryLimit, if the process has one
    free_blocks: Words = inline_words(_CLASSES)


@inlined
def class_of(size: int) -> int:
    """Return the size class of a block. There are four classes for each doubling of size."""
    if size <= SMALLEST_BLOCK:
        return 0
    shift = bit_length(size - 1) - 3
    return (shift - 6) * 4 + ((size - 1) >> shift) - 3


@inlined
def bytes_of_class(size_class: int) -> int:
    return (4 + (size_class & 3)) << (6 + (size_class >> 2))


@inlined
def take_block(context: int, size_class: int) -> int:
    """Return a block of this size class, or 0 if memory has run out."""
    local = Context(context)
    if size_class < LOCAL_CLASSES:
        block = local.free_blocks[size_class]
        if block:
            local.free_blocks[size_class] = words(block)[0]
            local.spare_bytes += bytes_of_class(size_class)
            return block
    local.heap_bytes += bytes_of_class(size_class)
    return take_from_heap(local.heap, size_class)


@inlined
def give_block(context: int, block: int, size_class: int) -> None:
    local = Context(context)
    size = bytes_of_class(size_class)
    if size_class < LOCAL_CLASSES and size <= local.spare_bytes:
        words(block)[0] = local.free_blocks[size_class]
        local.free_blocks[size_class] = block
        local.spare_bytes -= size
    else:
        local.heap_bytes -= size
        give_to_heap(local.heap, block, size_class)


@service
def take_from_heap(heap: int, size_class: int) -> int:
    shared = Heap(heap)
    block = 0
    if shared.free_blocks[size_class] and compare_swap(shared.lock, 0, 1):
        block = shared.free_blocks[size_class]
        if block:
            shared.free_blocks[size_class] = words(block)[0]
            shared.kept_bytes -= bytes_of_class(size_class)
        atomic_store(shared.lock, 0)
    if not block:
        size = bytes_of_class(size_class)
        verdict = reserve_fresh(heap, size) if shared.limit else AMPLE
        block = 0 if verdict == REFUSED else aligned_alloc(ALIGNMENT, size)
        if verdict == TIGHT:  # the last fifth may be only rounding, which takes no memory while it is not written
            commit(shared.limit, block, size - size // 5, size)
    if block:
        atomic_add(shared.blocks_out, 1)
    return block


@service
def reserve_fresh(heap: int, size: int) -> int:
    """Check a request against the memory limit. Before it is REFUSED, free memory is returned to the system."""
    limit = Heap(heap).limit
    verdict = reserve(limit, size)
    if verdict != REFUSED:
        return verdict
    trim_heap(heap)
    if MemoryLimit(limit).malloc_trim:
        call_address(MemoryLimit(limit).malloc_trim, 0)
    return reserve(limit, size)


@service
def give_to_heap(heap: int, block: int, size_class: int) -> None:
    shared = Heap(heap)
    size = bytes_of_class(size_class)
    atomic_add(shared.blocks_out, -1)
    if size > HEAP_SPARE_BYTES // 2 or not compare_swap(shared.lock, 0, 1):
        free(block)
        return
    if shared.kept_bytes + size > HEAP_SPARE_BYTES:
        _free_kept_blocks(heap)  # sizes that are no longer asked for must not fill the room for ever
    words(block)[0] = shared.free_blocks[size_class]
    shared.free_blocks[size_class] = block
    shared.kept_bytes += size
    atomic_store(shared.lock, 0)


@routine
def _free_kept_blocks(heap: int) -> None:
    shared = Heap(heap)
    for size_class in range(_CLASSES):
        while shared.free_blocks[size_class]:
            block = shared.free_blocks[size_class]
            shared.free_blocks[size_class] = words(block)[0]
            free(block)
    shared.kept_bytes = 0


@service
def trim_heap(heap: int) -> None:
    """Return the heap's free blocks to the system."""
    if compare_swap(Heap(heap).lock, 0, 1):
        _free_kept_blocks(heap)
        atomic_store(Heap(heap).lock, 0)


@service
def empty_free_lists(context: int) -> None:
    local = Context(context)
    for size_class in range(LOCAL_CLASSES):
        while local.free_blocks[size_class]:
            give_to_heap(local.heap, take_block(context, size_class), size_class)
