"""Makes NumPy's arithmetic behave as compiled code's does: no warnings, no denormals and no 16-bit sums."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array

MANTISSA_BITS = {dtypes.bfloat16: 7, dtypes.float16: 10, dtypes.float32: 23, dtypes.float64: 52}

# Which 32-bit word of C's `fenv_t` holds the control register, and its bits for flushing denormals.
_CONTROL_WORD, _FLUSH_BITS = {
    ("linux", "x86_64"): (7, 0x8040),
    ("linux", "aarch64"): (0, 1 << 24),
    ("darwin", "x86_64"): (1, 0x8040),
    ("darwin", "arm64"): (2, 1 << 24),
}.get((sys.platform, os.uname().machine), (0, 0))

# Older NumPys work these out on first use, for the whole process, and go wrong if denormals are then flushed.
for _float in (np.float16, np.float32, np.float64):
    np.finfo(_float)

_Environment = ctypes.c_uint32 * 16
_process = ctypes.PyDLL(None)


class kernel_arithmetic:  # named as a function, since it is used as one
    """A context for calling NumPy kernels. The thread's floating-point mode is restored afterwards."""

    __slots__ = ("_quiet", "_saved")

    def __enter__(self) -> None:
        self._quiet, self._saved = np.errstate(all="ignore"), _Environment()
        self._quiet.__enter__()
        _process.fegetenv(self._saved)
        flushing = _Environment.from_buffer_copy(self._saved)
        flushing[_CONTROL_WORD] |= _FLUSH_BITS
        _process.fesetenv(flushing)

    def __exit__(self, *failure: Any) -> None:
        _process.fesetenv(self._saved)
        self._quiet.__exit__(*failure)


def widened(x: Array) -> Array:
    """Return 16-bit floats as float32, since NumPy would round each step and cannot sort or factorise them."""
    return x.astype(np.float32) if x.dtype.itemsize == 2 and x.dtype.kind not in "iu" else x
