"""What compilable code can do beyond arithmetic. `intrinsics` holds the compiled form of each function here."""

from __future__ import annotations

import ctypes
import os
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

import numpy as np

from jitflow.native.language import UNBOUNDED, Struct, Words

_C_FUNCTIONS: dict[Callable[..., int], tuple[str, bool]] = {}
_process = ctypes.PyDLL(None)


def c_function(name: str, arity: int, *, returns_word: bool = False) -> Callable[..., int]:
    """Return a C library function of ints and pointers. It gives a pointer or size if `returns_word`, else a C int."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int64 if returns_word else ctypes.c_int, *[ctypes.c_int64] * arity)
    function = prototype((name, _process))

    def call(*args: int) -> int:
        return function(*args)

    _C_FUNCTIONS[call] = name, returns_word
    return call


def c_functions() -> dict[Callable[..., int], tuple[str, bool]]:
    return _C_FUNCTIONS


aligned_alloc = c_function("aligned_alloc", 2, returns_word=True)
free = c_function("free", 1)
sched_yield = c_function("sched_yield", 0)

_word_pointer = (ctypes.c_int64 * UNBOUNDED).from_address


def words(address: int) -> Words:
    return _word_pointer(address)


def typed(address: int, element: Any) -> Any:
    """Return a pointer to elements of a NumPy scalar type, such as `np.float32`."""
    return _array_type(element).from_address(address)


@cache
def _array_type(element: Any) -> Any:
    return np.ctypeslib.as_ctypes_type(element) * UNBOUNDED


def address_of(target: Any) -> int:
    """Return the address behind a struct or a pointer, or in compiled code of a routine as a C function of ints."""
    return ctypes.addressof(target)


def size_of(struct: type[Struct]) -> int:
    return struct.BYTES


def copy_bytes(target: int, source: int, count: int) -> None:
    """Copy bytes between ranges that do not overlap."""
    ctypes.memmove(target, source, count)


def zero_bytes(target: int, count: int) -> None:
    ctypes.memset(target, 0, count)


def bit_length(value: int) -> int:
    return value.bit_length()


def clock() -> int:
    """Return the monotonic time in nanoseconds."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


def pause() -> None:
    """Go round a spin loop politely."""
    time.sleep(0)


def call_address(address: int, *args: Any) -> int:
    """Call machine code that takes and returns ints."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(args))(address)(*args)


def call_for_real(address: int, *args: Any) -> float:
    """Call machine code that takes ints and floats, and returns a float64."""
    _only_compiled()


def call_holding_gil(address: int, *args: Any) -> int:
    """Call a function of ints that uses Python's C API. Compiled code must have the GIL already."""
    return _holding_gil(address, len(args))(*args)


@cache
def _holding_gil(address: int, arity: int) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)(address)


def on_stack(struct: type[Struct]) -> int:
    """Return the address of uninitialised room for a struct, which lasts until the calling routine returns."""
    _only_compiled()


def stack_words(count: int) -> int:
    """Return room on the stack, as `on_stack` does, for a constant number of words, aligned for any vector."""
    _only_compiled()


def flush_denormals() -> int:
    """Make this thread treat denormal floats as zero, as TensorFlow does. Returns the mode that it had."""
    _only_compiled()


def restore_float_mode(mode: int) -> None:
    _only_compiled()


def _only_compiled() -> NoReturn:
    raise NotImplementedError("this primitive exists only in compiled code")


class _Atomics:
    """Python has no atomic instructions. A lock does until there is machine code to race with, and that brings them."""

    lock = threading.RLock()
    compiled_swap: Callable[[int, int, int], int] | None = None


def use_compiled_atomics(swap_address: int) -> None:
    with _Atomics.lock:
        _Atomics.compiled_swap = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 3)(swap_address)


def compare_swap(address: int, expected: int, new: int) -> bool:
    with _Atomics.lock:
        if _Atomics.compiled_swap:
            return bool(_Atomics.compiled_swap(address, expected, new))
        word = _word_pointer(address)
        if word[0] != expected:
            return False
        word[0] = new
        return True


def atomic_add(address: int, delta: int) -> int:
    """Add to a word atomically, and return the new value."""
    while True:
        old = _word_pointer(address)[0]
        if compare_swap(address, old, old + delta):
            return old + delta


def atomic_load(address: int) -> int:
    return _word_pointer(address)[0]


def atomic_store(address: int, value: int) -> None:
    while not compare_swap(address, _word_pointer(address)[0], value):
        pass


os.register_at_fork(after_in_child=lambda: setattr(_Atomics, "lock", threading.RLock()))
