"""An allocator for NumPy's arrays that passes requests on to NumPy's own, unless they are over the memory limit."""

from __future__ import annotations

from jitflow.native.language import Struct, Words, inline_words, routine
from jitflow.native.memory import Heap, reserve_fresh
from jitflow.native.memory_limit import REFUSED, TIGHT, commit
from jitflow.native.primitives import call_holding_gil

_LEAST_CHECKED_BYTES = 256 << 10


class Handler(Struct):
    """NumPy's PyDataMem_Handler."""

    name_and_version: Words = inline_words(16)
    context: int
    malloc: int
    calloc: int
    realloc: int
    free: int


class CheckedContext(Struct):
    """What NumPy passes to `checked_malloc` and `checked_calloc`."""

    heap: int
    malloc: int  # NumPy's own, which ignores its context, as its `calloc`, `realloc` and `free` do
    calloc: int


@routine
def checked_malloc(address: int, size: int) -> int:
    """Return a block of `size` bytes, or 0."""
    context = CheckedContext(address)
    if size < _LEAST_CHECKED_BYTES:
        return call_holding_gil(context.malloc, 0, size)
    verdict = reserve_fresh(context.heap, size)
    block = 0 if verdict == REFUSED else call_holding_gil(context.malloc, 0, size)
    if verdict == TIGHT:
        commit(Heap(context.heap).limit, block, size, size)
    return block


@routine
def checked_calloc(address: int, count: int, itemsize: int) -> int:
    """Return a block of zeros, or 0. NumPy has checked that its size does not overflow."""
    context, size = CheckedContext(address), count * itemsize
    if size < _LEAST_CHECKED_BYTES:
        return call_holding_gil(context.calloc, 0, count, itemsize)
    verdict = reserve_fresh(context.heap, size)
    block = 0 if verdict == REFUSED else call_holding_gil(context.calloc, 0, count, itemsize)
    if verdict == TIGHT:
        commit(Heap(context.heap).limit, block, size, size)
    return block
