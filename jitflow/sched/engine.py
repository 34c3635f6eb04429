"""The executor's routines as Python calls them: interpreted at once, and compiled when that is ready."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from jitflow.native.language import WORD
from jitflow.native.primitives import call_address, words
from jitflow.native.python_objects import numpy_api
from jitflow.native.storage import allocate_zeros
from jitflow.native.unit import Unit
from jitflow.sched.compiled import fast_path, lifecycle
from jitflow.sched.compiled.drain import drain
from jitflow.sched.compiled.relay import relay

EXECUTOR = Unit(fast_path.export)
RELAY = Unit(relay)

_FASTCALL = 0x80
_NEW_FROM_DESCR = 94  # its place in NumPy's table of C functions
_INTERPRETED_FUEL = 1_000  # interpreting is some hundreds of times slower than the estimates of work assume

FastPath = Callable[..., Any]


class Engine(NamedTuple):
    open_run: Callable[[int], int]
    advance: Callable[[int, int, int, int], int]
    close_run: Callable[[int], object]
    take_results: Callable[[int], Any]
    entry_for: Callable[[int], FastPath]
    traced_entry_for: Callable[[int], FastPath]
    advance_address: int = 0
    numpy_allocator: tuple[int, int] | None = None  # the addresses of `checked_malloc` and `checked_calloc`


def take_no_arguments(*_: object) -> int:
    return 0


def _advance_interpreted(run: int, fuel: int, time_slice: int, longest: int) -> int:
    lifecycle.set_limits(run, _INTERPRETED_FUEL, -1, longest)
    return drain(run)


INTERPRETED = Engine(
    lambda plan: lifecycle.start_run(lifecycle.new_run(plan)),
    _advance_interpreted,
    lifecycle.free_run,
    lambda run: run,
    lambda _: take_no_arguments,
    lambda _: take_no_arguments,
)


@cache
def compiled_engine(executor_address: int) -> Engine:
    exports = fast_path.Exports(allocate_zeros(fast_path.Exports.BYTES))
    call_address(executor_address, ctypes.addressof(exports))  # type: ignore[arg-type]
    word = ctypes.c_int64
    holding_gil = ctypes.PYFUNCTYPE(word, word)
    return Engine(
        holding_gil(exports.open_run),
        ctypes.CFUNCTYPE(word, word, word, word, word)(exports.advance),
        holding_gil(exports.close_run),
        ctypes.PYFUNCTYPE(ctypes.py_object, word)(exports.take_results),
        built_in_maker(exports.call_from_python),
        built_in_maker(exports.trace_from_python),
        exports.advance,
        (exports.checked_malloc, exports.checked_calloc),
    )


@cache
def built_in_maker(function: int) -> Callable[[int], FastPath]:
    """Return a factory of built-in functions that pass `function` an address, such as a plan's, as their `self`."""
    method = allocate_zeros(5 * WORD)  # a PyMethodDef, and then its name
    name = method + 4 * WORD
    ctypes.memmove(name, b"enter", 5)
    words(method)[0], words(method)[1], words(method)[2] = name, function, _FASTCALL
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_int64, ctypes.py_object, ctypes.c_int64)
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    return lambda plan: new_function(method, plan, 0)


@cache
def numpy_new_array() -> int:
    return numpy_api(_NEW_FROM_DESCR)
