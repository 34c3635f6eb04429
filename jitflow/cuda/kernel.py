"""A CUDA kernel as its source and its parameters' types, which is all that compiling it needs."""

from __future__ import annotations

from functools import cache
from importlib.metadata import version
from typing import NamedTuple

from jitflow.cuda.detection import IS_SIMULATED
from jitflow.native.unit import Unit

# The simulator starts a Python thread for each CUDA thread. Kernels loop over the grid, so any size serves.
BLOCK_THREADS, MOST_BLOCKS = (2, 1) if IS_SIMULATED else (256, 8192)
VECTOR_LANES = 4  # of 32 bits, which a thread loads or stores with one instruction

_CIRCULAR = [f"{arc}{name}{h}" for name in ("sin", "cos", "tan") for arc in ("", "arc") for h in ("", "h")]
_ROUNDING = ["floor", "ceil", "trunc", "rint", "fmod", "copysign"]
FUNCTIONS = [
    "sqrt",
    "power",
    "exp",
    "expm1",
    "log",
    "log1p",
    "erf",
    "erfc",
    "lgamma",
    "arctan2",
    *_CIRCULAR,
    *_ROUNDING,
]
HALF_NAMES = ("float16", "bfloat16")  # a kernel holds such a value as a float32, and sees its buffers as uint16


class Kernel(NamedTuple):
    """`source` defines `kernel`, which takes pointers to the `buffers`' dtypes and then `size_count` int64s."""

    source: str
    buffers: tuple[str, ...]
    size_count: int

    def unit(self, capability: tuple[int, int]) -> Unit:
        return Unit("jitflow.cuda.compiler:compiled", *self, capability, _toolchain())


@cache
def _toolchain() -> str:
    return version("numba-cuda")
