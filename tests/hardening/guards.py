"""An allocator that makes memory faults show, linked into all machine code in place of the C library's.

Each block lies between pages that cannot be touched, starts out poisoned, and cannot be touched once it is freed. The
elements of what a kernel allocates are moved up against the far page, and the bytes left around them are checked.
"""

import ctypes
import mmap
from collections import deque
from dataclasses import dataclass

from jitflow.kernels.arguments import MOST_RANK
from jitflow.native import linker, memory, storage, values
from jitflow.native.arrays import array_at
from jitflow.native.calls import Context
from jitflow.native.language import WORD, symbol_of
from jitflow.native.primitives import c_function, call_address, words
from jitflow.native.values import HEADER_BYTES, Value, byte_count
from jitflow.sched.compiled import lifecycle

POISON = 0xF5  # as a float it is huge, and as an index or an address it is far out of range
_LARGEST_BLOCK = 16 << 20
_MOST_BLOCKS = 1000
_QUARANTINED_BLOCKS = 256
_NO_ACCESS = 0

_map = c_function("mmap", 6, returns_word=True)
_protect = c_function("mprotect", 3)
_unmap = c_function("munmap", 2)


class Pages:
    """Poisoned memory of at least `size` bytes, with a page on each side that cannot be touched."""

    def __init__(self, size):
        self._size = max(size + -size % mmap.PAGESIZE, mmap.PAGESIZE)
        self._mapping = _map(0, self._size + 2 * mmap.PAGESIZE, _NO_ACCESS, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
        if self._mapping == -1:
            raise MemoryError("no pages are left")
        self.start = self._mapping + mmap.PAGESIZE
        self.end = self.start + self._size
        self.allow(mmap.PROT_READ | mmap.PROT_WRITE)
        ctypes.memset(self.start, POISON, self._size)

    def allow(self, access):
        _protect(self.start, self._size, access)

    def unmap(self):
        _unmap(self._mapping, self._size + 2 * mmap.PAGESIZE)


@dataclass
class _Block:
    pages: Pages
    elements: range = range(0)  # their addresses, once they have been moved
    header_end: int = 0


class GuardedHeap:
    def __init__(self):
        self.blocks = {}
        self.damage = []  # an exception could not pass through machine code
        self.failing_after = -1  # so many more allocations succeed, and then one fails
        self._lent = []
        self._quarantine = deque()
        self._callbacks = []

    def install(self):
        """For the rest of the process, which must not have loaded any machine code yet."""
        for module in memory, lifecycle:
            module.aligned_alloc, module.free = self._allocate, self._free
        hooks = {"aligned_alloc": self._callback(self._allocate, 2), "free": self._callback(self._free, 1)}
        plain_link = linker.link

        def link(image, exports, imports):
            linked = plain_link(image, exports, {**imports, **hooks})
            for service in values.new_tensor, values.new_like, values.new_buffer, values.copy_of:
                if address := linked.addresses.get(symbol_of(service)):
                    linked.addresses[symbol_of(service)] = self._tightening(address, service.__code__.co_argcount)
            return linked

        linker.link = link
        # With no free lists, and the heap's lock never to be had, each block comes from here and comes back at once.
        storage.CONTEXT_SPARE_BYTES = 0
        words(memory.Heap(storage.HEAP).lock)[0] = 1

    def tighten(self, handle, alignment=memory.ALIGNMENT):
        """Move a new tensor's elements to the end of its block."""
        block, value, size = self.blocks[handle], Value(handle), byte_count(handle)
        start = (block.pages.end - size) & -alignment
        ctypes.memmove(start, value.data, size)
        ctypes.memset(value.data, POISON, start - value.data)
        block.header_end = max(value.data, handle + HEADER_BYTES + MOST_RANK * WORD)
        value.data, block.elements = start, range(start, start + size)
        return handle

    def lend(self, array, *, at_start):
        """A read-only copy that starts or ends right at a guard page. It lasts until `take_back`."""
        pages = Pages(array.nbytes)
        self._lent.append(pages)
        copy = array_at(pages.start if at_start else pages.end - array.nbytes, array.shape, array.dtype, writable=True)
        copy[...] = array
        pages.allow(mmap.PROT_READ)
        return copy

    def take_back(self):
        while self._lent:
            self._retire(self._lent.pop())

    def _callback(self, function, arity):
        self._callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)(function))
        return ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value

    def _tightening(self, service, arity):
        def allocate(context, *args):
            if Context(context).spare_bytes:  # compiled code has opened it with room for free lists
                memory.empty_free_lists(context)
                Context(context).spare_bytes = 0
            handle = call_address(service, context, *args)
            return handle and self.tighten(handle)

        return self._callback(allocate, arity)

    def _allocate(self, alignment, size):
        self.failing_after -= 1
        if self.failing_after == -1 or not 0 <= size <= _LARGEST_BLOCK or len(self.blocks) == _MOST_BLOCKS:
            return 0
        try:
            pages = Pages(size)
        except MemoryError:
            return 0
        address = (pages.end - size) & -alignment
        self.blocks[address] = _Block(pages)
        return address

    def _free(self, address):
        block = self.blocks.pop(address)
        margins = [(block.pages.start, address)]
        if block.elements.start:
            # A kernel may have given a tensor that was its alone more axes, or more rows.
            value = Value(address)
            margins.append((max(block.header_end, address + HEADER_BYTES + value.rank * WORD), block.elements.start))
            margins.append((max(block.elements.stop, value.data + value.size * value.itemsize), block.pages.end))
        if any(end > start and ctypes.string_at(start, end - start).strip(bytes([POISON])) for start, end in margins):
            self.damage.append(f"bytes beside an allocation of {len(block.elements)} were overwritten")
        self._retire(block.pages)
        return 0

    def _retire(self, pages):
        pages.allow(_NO_ACCESS)
        self._quarantine.append(pages)
        if len(self._quarantine) > _QUARANTINED_BLOCKS:
            self._quarantine.popleft().unmap()


HEAP = GuardedHeap()
