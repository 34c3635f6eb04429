"""A CUDA kernel and its launch, on hardware or in Numba's simulator."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from jitflow.cuda.detection import IS_SIMULATED

# The simulator starts a Python thread for each CUDA thread. Kernels loop over the grid, so any size serves.
BLOCK_THREADS, MOST_BLOCKS = (2, 1) if IS_SIMULATED else (256, 8192)

_BLOCKS_WITHOUT_WARNING = 128

_SIMULATOR = threading.Lock()  # it runs one kernel at a time

device_function: Callable[[Callable[..., Any]], Any] = cuda.jit(device=True)


class Kernel:
    """A CUDA kernel, which is compiled at its first launch with each set of argument types."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self._dispatcher = cuda.jit(_without_warnings(function) if IS_SIMULATED else function)

    def launch(self, grid: Any, block: Any, stream: Any, arguments: Sequence[Any]) -> None:
        if IS_SIMULATED:
            with _SIMULATOR:
                self._dispatcher[grid, block](*arguments)
        else:
            self.configured(grid, block, stream)(*arguments)

    def configured(self, grid: Any, block: Any, stream: Any) -> Any:
        """Return Numba's launch configuration, without its warning of a small grid, which a small tensor needs.

        Numba's switch for that is the whole process's, and its cache of configurations would keep the stream alive.
        """
        configure = inspect.unwrap(type(self._dispatcher).configure)
        launch = configure(self._dispatcher, _BLOCKS_WITHOUT_WARNING, block, stream)
        launch.griddim = (*map(int, grid if isinstance(grid, tuple) else [grid]), 1, 1)[:3]
        return launch


def _without_warnings(function: Callable[..., None]) -> Callable[..., None]:
    """Return the function with NumPy's warnings off, since a GPU overflows and divides by zero silently."""
    inner = device_function(function)
    return np.errstate(all="ignore")(lambda *arguments: inner(*arguments))
