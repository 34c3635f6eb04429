"""Memory that Python owns and machine code uses: the heap, contexts and thread pools."""

from __future__ import annotations

import os
import threading
import weakref

from jitflow.native.calls import LOCAL_CLASSES, Context
from jitflow.native.language import WORD
from jitflow.native.memory import ALIGNMENT, CONTEXT_SPARE_BYTES, Heap
from jitflow.native.pool import Pool, close_pool
from jitflow.native.primitives import aligned_alloc, atomic_load, free, words, zero_bytes


def allocate_zeros(size: int) -> int:
    size = (size + ALIGNMENT) & -ALIGNMENT
    address = aligned_alloc(ALIGNMENT, size)
    if not address:
        raise MemoryError(f"could not allocate {size} bytes")
    zero_bytes(address, size)
    return address


HEAP = allocate_zeros(Heap.BYTES)
_NEVER_SET = allocate_zeros(WORD)
_contexts: set[int] = set()
_pools: weakref.WeakSet[ThreadPool] = weakref.WeakSet()


def open_context(address: int, pool: ThreadPool | None = None, stop: int = _NEVER_SET) -> int:
    """Make zeroed memory a context."""
    context = Context(address)
    context.heap, context.stop, context.spare_bytes = HEAP, stop, CONTEXT_SPARE_BYTES
    context.pool, context.threads = (pool.address, pool.threads) if pool else (0, 1)
    _contexts.add(address)
    return address


# With no room for free blocks it has no lists to corrupt, so any thread may use it.
ANY_THREAD = open_context(allocate_zeros(Context.BYTES))
Context(ANY_THREAD).spare_bytes = 0


def blocks_in_use() -> int:
    """Return how many values and frames exist in the process.

    Exact only while no run is executing; for finding leaks.
    """
    spare = 0
    for address in list(_contexts):
        for size_class in range(LOCAL_CLASSES):
            block = Context(address).free_blocks[size_class]
            while block:
                spare, block = spare + 1, words(block)[0]
    return atomic_load(Heap(HEAP).blocks_out) - spare


class ThreadPool:
    """Owns a Pool. Its threads start with the first large kernel, and end with `close` or with this object."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._closing = threading.RLock()  # a thread must be joined only once
        self.address = allocate_zeros(Pool.BYTES + threads * WORD)
        weakref.finalize(self, _free_pool, self.address).atexit = False
        _pools.add(self)

    def close(self) -> None:
        with self._closing:
            close_pool(self.address)


def _forget_threads() -> None:
    for pool in _pools:
        zero_bytes(pool.address, Pool.BYTES)
        pool._closing = threading.RLock()


def _free_pool(address: int) -> None:
    close_pool(address)
    free(address)


os.register_at_fork(after_in_child=_forget_threads)
