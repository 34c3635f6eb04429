"""Checks requests for memory against the limits of the process's control groups.

Linux grants an allocation that is over such a limit, and kills the process when the pages are written. So the groups'
usage is read first. That takes system calls, and is done once for each `CREDIT_BYTES` that are asked for.
"""

from __future__ import annotations

import os

import numpy as np

from jitflow.native.language import Atomic, Struct, inlined, routine
from jitflow.native.primitives import aligned_alloc, atomic_add, atomic_store, c_function, free, typed

CREDIT_BYTES = 16 << 20  # this much is also kept free under the limit, since it is granted unchecked

REFUSED = 0
AMPLE = 1
TIGHT = 2  # the caller must `commit` the block

# Pages count as used only once they are written, so a block that takes this share of the room is written at once.
_TIGHT_SHARE = 16
_NO_LIMIT = 1 << 56
_PAGE_BYTES = 4096
_COMMIT_BYTES = 4 << 20
_TEXT_BYTES = 8192
_READ_ONLY = os.O_RDONLY | os.O_CLOEXEC
_NEWLINE = 10

_open = c_function("open", 2)
_read = c_function("read", 3, returns_word=True)
_close = c_function("close", 1)
_find = c_function("strstr", 2, returns_word=True)
_length_of = c_function("strlen", 1, returns_word=True)
_parse = c_function("atoll", 1, returns_word=True)


class Counter(Struct):
    """A number of bytes in a file. Both texts are C strings."""

    path: int
    prefix: int  # what precedes the number, with the newline that starts its line
    next: int


class Group(Struct):
    limit: int  # a Counter, as `usage` is
    usage: int
    reclaimable: int  # the first of a list of Counters
    swap_bytes: int
    next: int


class MemoryLimit(Struct):
    credit: Atomic  # the bytes that may be granted before the usage is read again
    uncommitted: Atomic  # the bytes of TIGHT blocks that are still to be written
    groups: int  # the first of a list
    malloc_trim: int  # the C library's function, if it has one


@inlined
def reserve(address: int, size: int) -> int:
    """Return whether `size` more bytes are REFUSED, or leave AMPLE or TIGHT room."""
    size = min(size, _NO_LIMIT)
    if atomic_add(MemoryLimit(address).credit, -size) >= 0:
        return AMPLE
    verdict = _check(MemoryLimit(address), size)
    atomic_store(MemoryLimit(address).credit, 0 if verdict == REFUSED else CREDIT_BYTES)
    return verdict


@routine
def commit(address: int, block: int, used: int, size: int) -> None:
    """Write zeros to the pages of a TIGHT block's first `used` bytes. The block is 0 if it could not be allocated."""
    left = size
    for start in range(0, used if block else 0, _COMMIT_BYTES):
        end = min(start + _COMMIT_BYTES, used)
        content = typed(block, np.uint8)
        for offset in range(start, end, _PAGE_BYTES):
            content[offset] = 0
        atomic_add(MemoryLimit(address).uncommitted, start - end)
        left -= end - start
    atomic_add(MemoryLimit(address).uncommitted, -left)


@routine
def _check(limit: MemoryLimit, size: int) -> int:
    room = _room(limit, size * _TIGHT_SHARE)
    if room >= size * _TIGHT_SHARE:
        return AMPLE
    if room < size:
        return REFUSED
    # The room is read again afterwards, or a block that another thread commits in between would be in neither count.
    wanted = atomic_add(limit.uncommitted, size)
    if _room(limit, wanted) >= wanted:
        return TIGHT
    atomic_add(limit.uncommitted, -size)
    return REFUSED


@routine
def _room(limit: MemoryLimit, wanted: int) -> int:
    """Return the least that any group has left. What can be reclaimed is slow to read, and is added only as wanted."""
    least, address = _NO_LIMIT * _TIGHT_SHARE, limit.groups
    while address:
        group = Group(address)
        most = _value_of(group.limit)
        if 0 < most < _NO_LIMIT:  # a limit can be changed or lifted while the process runs
            used, counter = _value_of(group.usage), group.reclaimable
            most += group.swap_bytes - CREDIT_BYTES
            while counter and most - used < wanted:
                used = max(used - _value_of(counter), 0)
                counter = Counter(counter).next
            least = min(least, most - used)
        address = group.next
    return least


@routine
def _value_of(address: int) -> int:
    """Return a Counter's value, or 0 if it cannot be read or is not a number."""
    counter, value = Counter(address), 0
    text, file = aligned_alloc(_PAGE_BYTES, _TEXT_BYTES), _open(counter.path, _READ_ONLY)
    if text and file >= 0:
        letters = typed(text, np.uint8)
        letters[0] = _NEWLINE
        letters[1 + max(_read(file, text + 1, _TEXT_BYTES - 2), 0)] = 0
        found = _find(text, counter.prefix)
        value = _parse(found + _length_of(counter.prefix)) if found else 0
    if file >= 0:
        _close(file)
    if text:
        free(text)
    return value
