"""Applies the container's memory limit to the native heap and to the arrays that NumPy kernels make."""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import os
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jitflow.cgroup import MemoryGroup, memory_groups
from jitflow.native.memory import Heap
from jitflow.native.memory_limit import Counter, Group, MemoryLimit
from jitflow.native.numpy_allocator import CheckedContext, Handler, checked_calloc, checked_malloc
from jitflow.native.primitives import copy_bytes, words
from jitflow.native.python_objects import capsule_pointer, numpy_api
from jitflow.native.storage import HEAP, allocate_zeros

_SET_HANDLER, _DEFAULT_HANDLER = 304, 306  # their places in NumPy's table
_CAPSULE_NAME = b"mem_handler"

_heap = Heap(HEAP)
_unchecked = contextlib.nullcontext()
_interruptions: dict[int, BaseException] = {}  # by thread


def limit_memory(groups: Sequence[MemoryGroup]) -> None:
    """Have requests for memory checked against these groups from now on."""
    first = 0
    for group in groups:
        row = Group(address := allocate_zeros(Group.BYTES))
        row.limit, row.usage = _counter(group.limit_file), _counter(group.usage_file)
        for file, key in reversed(group.reclaimable):
            row.reclaimable = _counter(file, key, row.reclaimable)
        row.swap_bytes, row.next, first = group.swap, first, address
    limit = MemoryLimit(address := allocate_zeros(MemoryLimit.BYTES))
    limit.groups = first
    limit.malloc_trim = ctypes.cast(getattr(ctypes.CDLL(None), "malloc_trim", 0), ctypes.c_void_p).value or 0
    _heap.limit = address if groups else 0


def checking_numpy_memory(compiled: tuple[int, int] | None) -> contextlib.AbstractContextManager[None]:
    """Return a context in which NumPy raises MemoryError for an array that is over the limit.

    `compiled` has the addresses of `checked_malloc` and `checked_calloc`, which are otherwise interpreted.
    """
    return _UsingHandler(_handler(compiled)) if _heap.limit else _unchecked


class _UsingHandler:
    """A context manager that switches NumPy's allocator. That is a context variable, so other tasks are unaffected."""

    __slots__ = ("_handler", "_token")

    def __init__(self, handler: object) -> None:
        self._handler = handler

    def __enter__(self) -> None:
        self._token = _handler_variable().set(self._handler)

    def __exit__(self, *_: object) -> None:
        self._token.var.reset(self._token)
        if _interruptions and threading.get_ident() in _interruptions:
            raise _interruptions.pop(threading.get_ident()) from None


@cache
def _handler_variable() -> contextvars.ContextVar[object]:
    """Return the variable that PyDataMem_SetHandler sets. To set it directly is much quicker than through ctypes."""
    context = contextvars.Context()
    context.run(ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)(numpy_api(_SET_HANDLER)), None)
    (variable,) = context
    return variable


@cache
def _handler(compiled: tuple[int, int] | None) -> object:
    """Return a capsule for PyDataMem_SetHandler. What it points to is never freed, as arrays may outlive anything."""
    default = ctypes.py_object.from_address(numpy_api(_DEFAULT_HANDLER)).value
    handler = Handler(address := allocate_zeros(Handler.BYTES))
    copy_bytes(address, capsule_pointer(default, _CAPSULE_NAME), Handler.BYTES)
    ctypes.memmove(address, b"jitflow\0", 8)
    handler.context = allocate_zeros(CheckedContext.BYTES)
    context = CheckedContext(handler.context)
    context.heap, context.malloc, context.calloc = HEAP, handler.malloc, handler.calloc
    handler.malloc, handler.calloc = compiled or (_callback(checked_malloc), _callback(checked_calloc))
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_int64] * 3)(("PyCapsule_New", ctypes.pythonapi))
    return new_capsule(address, _c_string(_CAPSULE_NAME), 0)


def _callback(function: Any) -> int:
    """Return the address of a C function that calls `function`, and that gives 0 if Ctrl-C interrupts it.

    A ctypes callback would return garbage in that case.
    """
    from _cffi_backend import FFI  # all of cffi but its parser of C declarations, which is slow to import

    ffi, parameters = FFI(), ", ".join(["int64_t"] * function.__code__.co_argcount)
    callback = ffi.callback(f"int64_t({parameters})", function, 0, _keep_interruption)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
    return int(ffi.cast("intptr_t", callback))


def _keep_interruption(kind: object, error: BaseException, traceback: object) -> None:
    _interruptions[threading.get_ident()] = error


def _counter(file: Path, key: str = "", following: int = 0) -> int:
    counter = Counter(address := allocate_zeros(Counter.BYTES))
    counter.path, counter.next = _c_string(os.fsencode(file)), following
    counter.prefix = _c_string(f"\n{key} ".encode() if key else b"\n")
    return address


def _c_string(text: bytes) -> int:
    address = allocate_zeros(len(text) + 1)
    ctypes.memmove(address, text, len(text))
    return address


def _forget_other_threads() -> None:
    if _heap.limit:
        words(MemoryLimit(_heap.limit).uncommitted)[0] = 0


limit_memory(memory_groups())
os.register_at_fork(after_in_child=_forget_other_threads)
