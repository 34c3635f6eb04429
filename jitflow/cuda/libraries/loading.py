"""Finds one of NVIDIA's libraries, and calls its C functions."""

from __future__ import annotations

import ctypes
from contextlib import ExitStack
from functools import cache
from typing import Any

from jitflow.cuda.detection import IS_SIMULATED
from jitflow.errors import InternalError, ResourceExhaustedError

MOST_WORKSPACE_BYTES = 256 << 20
LARGEST_SIZE = 2**31 - 1


class NotSupportedError(Exception):
    """A library has no kernel for a problem."""


@cache
def find(name: str) -> Any:
    """Return "cublasLt" or "cudnn", or None if it is not installed."""
    if IS_SIMULATED:
        return None
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except DynamicLibNotFoundError:
        return None


class Library:
    """A library and its handle. Plain ints are passed as C's `int`, and anything wider must be wrapped."""

    name: str
    not_supported: range
    out_of_memory: tuple[int, ...]

    def __init__(self, closing: ExitStack) -> None:
        self.handle = self.create(closing, "Create", "Destroy")

    def call(self, function: str, *arguments: Any) -> None:
        status = getattr(find(self.name), self.name + function)(*arguments)
        if status in self.not_supported:
            raise NotSupportedError
        if status:
            error = ResourceExhaustedError if status in self.out_of_memory else InternalError
            raise error(f"{self.name}{function} failed with status {status}")

    def create(self, stack: ExitStack, make: str, destroy: str, *arguments: Any) -> ctypes.c_void_p:
        """Return a new object of the library's, which lives until `stack` is closed."""
        self.call(make, ctypes.byref(made := ctypes.c_void_p()), *arguments)
        stack.callback(getattr(find(self.name), self.name + destroy), made)
        return made


def one_and_zero(itemsize: int) -> list[Any]:
    """Return pointers to the factors of a result and of what its memory held before."""
    return [ctypes.pointer((ctypes.c_float if itemsize == 4 else ctypes.c_double)(number)) for number in (1, 0)]
