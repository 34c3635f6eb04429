"""DLPack capsules of GPU arrays. NumPy makes and reads them without touching the elements; the device is set here."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from jitflow.dtypes import Array

_CPU, CUDA = 1, 2
LEGACY_STREAM = 1

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Head(ctypes.Structure):
    """The first fields of a DLManagedTensor."""

    _fields_ = (("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32))


def is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == CUDA


def exported(view: Array, gpu_number: int) -> Any:
    head = _Head.from_address(_pointer_in(capsule := view.__dlpack__(), b"dltensor"))
    head.device_type, head.device_id = CUDA, gpu_number
    return capsule


def described(array: Any) -> Any:
    """Return an object with `__cuda_array_interface__`. The legacy stream is made to wait for the array."""
    head = _Head.from_address(_pointer_in(capsule := array.__dlpack__(stream=LEGACY_STREAM), b"dltensor"))
    head.device_type = _CPU
    try:
        view = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    finally:
        head.device_type = CUDA
    return SimpleNamespace(__cuda_array_interface__=view.__array_interface__ | {"stream": LEGACY_STREAM}, owner=view)
