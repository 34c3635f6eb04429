"""What takes the driver's place under NUMBA_ENABLE_CUDASIM: the host's memory, and kernels that Python runs."""

from __future__ import annotations

import ctypes
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numba import cuda

from jitflow import dtypes
from jitflow.cuda.kernel import BLOCK_THREADS, FUNCTIONS, HALF_NAMES, Kernel
from jitflow.cuda.memory import host_view
from jitflow.errors import ResourceExhaustedError
from jitflow.ops.maths import special
from jitflow.ops.maths.elementwise import NATIVE_TYPES

_ONE_AT_A_TIME = threading.Lock()
_UNBOUNDED = 1 << 40  # elements: a kernel is given only where a buffer begins

_NAMES: dict[str, Any] = {
    # Python's `math` raises where a GPU gives NaN or an infinity, and `np.power` is not always C's `pow`.
    **{name: getattr(np, name.replace("power", "float_power"), None) or getattr(special, name) for name in FUNCTIONS},
    **{f"as_{dtype.dtype.name}": dtype.dtype.type for dtype in NATIVE_TYPES},
    "cuda": cuda,
    "inf": math.inf,
    "nan": math.nan,
    "quotient": lambda x, y: np.int64(np.uint64(x) // np.uint64(y)),
    "multiply_float32": np.multiply,
    "multiply_float64": np.multiply,
}
for _half in (dtypes.float16.dtype, dtypes.bfloat16.dtype):
    _NAMES[f"to_{_half.name}"] = lambda x, half=_half: np.array(x, np.float32).astype(half).view(np.uint16)[()]
    _NAMES[f"from_{_half.name}"] = lambda x, half=_half: np.array(x, np.uint16).view(half).astype(np.float32)[()]
    _NAMES[f"as_{_half.name}"] = lambda x, half=_half: np.array(x, np.float32).astype(half).astype(np.float32)[()]


class Simulator:
    """It has the methods of `Driver`. Work is done as it is queued, unless its stream is being captured."""

    capability = None
    context = nullcontext

    def __init__(self, number: int) -> None:
        self._owned: dict[int, Any] = {}
        self._captured: dict[int, list[Callable[[], Any]]] = {}
        self._handles = itertools.count(1)

    def allocate(self, size: int) -> int:
        try:
            memory = np.empty(size, np.uint8)
        except MemoryError:
            raise ResourceExhaustedError("the simulator ran out of memory") from None
        self._owned[memory.ctypes.data] = memory
        return int(memory.ctypes.data)

    allocate_pinned = allocate

    def new_stream(self) -> int:
        return next(self._handles)

    def release(self, handle: int) -> None:
        self._owned.pop(handle, None)

    def close(self) -> None:
        self._owned.clear()

    def copy(self, stream: int, target: int, source: int, size: int) -> None:
        self._queue(stream, partial(ctypes.memmove, target, source, size))

    def wait(self, stream: int) -> None:
        """Do nothing, since no work is ever pending."""

    def follow(self, stream: int, other: int) -> None:
        """Do nothing, since no work is ever pending."""

    def launch(self, stream: int, kernel: Kernel, blocks: int, arguments: Sequence[int]) -> None:
        self._queue(stream, partial(_run, kernel, blocks, arguments))

    def begin_capture(self, stream: int) -> None:
        self._captured[stream] = []

    def end_capture(self, stream: int) -> int:
        self._owned[graph := next(self._handles)] = self._captured.pop(stream)
        return graph

    def launch_graph(self, stream: int, graph: int) -> None:
        for work in self._owned[graph]:
            work()

    def _queue(self, stream: int, work: Callable[[], Any]) -> None:
        if stream in self._captured:
            self._captured[stream].append(work)
        else:
            work()


def _run(kernel: Kernel, blocks: int, arguments: Sequence[int]) -> None:
    types = [np.dtype("uint16" if name in HALF_NAMES else name) for name in kernel.buffers]
    buffers = [host_view(address, (_UNBOUNDED,), dtype) for address, dtype in zip(arguments, types, strict=False)]
    with _ONE_AT_A_TIME:
        _function(kernel.source)[blocks, BLOCK_THREADS](
            *map(cuda.devicearray.FakeCUDAArray, buffers), *arguments[len(types) :]
        )


@lru_cache(maxsize=4096)
def _function(source: str) -> Any:
    """Return the kernel with NumPy's warnings off, since a GPU overflows and divides by zero silently."""
    exec(source, scope := dict(_NAMES))
    inner = cuda.jit(device=True)(scope["kernel"])
    return cuda.jit(np.errstate(all="ignore")(lambda *arguments: inner(*arguments)))
