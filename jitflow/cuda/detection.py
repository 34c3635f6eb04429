"""Asks the CUDA driver which GPUs there are. It imports nothing heavy, so graphs open quickly where there is none."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from importlib.util import find_spec

IS_SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")

_DEVICE_ORDINAL = 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL


def device_count() -> int:
    return _search()[0]


def what_is_missing() -> str:
    """Return why there is no GPU, or an empty string if there is one."""
    return _search()[1]


def device_of_address(address: int) -> int | None:
    """Return the number of the GPU that has this memory."""
    if IS_SIMULATED:
        return 0 if address else None
    number = ctypes.c_int()
    failed = _driver().cuPointerGetAttribute(ctypes.byref(number), _DEVICE_ORDINAL, ctypes.c_uint64(address))
    return None if failed else number.value


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@cache
def _search() -> tuple[int, str]:
    if find_spec("numba_cuda") is None:
        return 0, "GPUs need the package numba-cuda: install jitflow's `cuda` extra"
    if IS_SIMULATED:
        return 1, ""
    try:
        driver = _driver()
    except OSError:
        return 0, "NVIDIA's driver (libcuda.so.1) is not installed"
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return (count.value, "") if count.value else (0, f"NVIDIA's driver finds no GPU (CUDA status {status})")
