"""The calls of NVIDIA's driver that jitflow makes. Any of them may block, so none is made on an event loop."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import c_int64
from functools import cache
from typing import Any

from cuda.bindings import driver as cu

from jitflow.cuda.kernel import BLOCK_THREADS, Kernel
from jitflow.errors import InternalError, OpError, ResourceExhaustedError
from jitflow.native.loader import LOADER


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise ResourceExhaustedError(f"{function.__name__} ran out of memory")
    if status != cu.CUresult.CUDA_SUCCESS:
        raise InternalError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


@cache
def _open(number: int) -> tuple[Any, tuple[int, int]]:
    """Return a GPU's primary context, which other libraries share, and its compute capability."""
    _call(cu.cuInit, 0)
    device, names = _call(cu.cuDeviceGet, number), cu.CUdevice_attribute
    major = _call(cu.cuDeviceGetAttribute, names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = _call(cu.cuDeviceGetAttribute, names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return _call(cu.cuDevicePrimaryCtxRetain, device), (major, minor)


class Driver:
    """One session's use of a GPU. Addresses and handles are ints, and it owns all that it hands out."""

    def __init__(self, number: int) -> None:
        self._context, self.capability = _open(number)
        self._owned: dict[int, Callable[..., Any]] = {}  # each with the function that frees it
        self._functions: dict[Kernel, Any] = {}

    @contextmanager
    def context(self) -> Iterator[None]:
        _call(cu.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            _call(cu.cuCtxPopCurrent)

    def allocate(self, size: int) -> int:
        return self._own(_call(cu.cuMemAlloc, size), cu.cuMemFree)

    def allocate_pinned(self, size: int) -> int:
        return self._own(_call(cu.cuMemAllocHost, size), cu.cuMemFreeHost)

    def new_stream(self) -> int:
        return self._own(_call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING), cu.cuStreamDestroy)

    def release(self, handle: int) -> None:
        if free := self._owned.pop(handle, None):
            _call(free, handle)

    def close(self) -> None:
        for handle in reversed(list(self._owned)):
            with suppress(OpError):
                self.release(handle)

    def copy(self, stream: int, target: int, source: int, size: int) -> None:
        _call(cu.cuMemcpyAsync, target, source, size, stream)

    def wait(self, stream: int) -> None:
        """Block until the work that is queued now has been done, whatever other threads queue meanwhile."""
        with self._marker(stream) as event:
            _call(cu.cuEventSynchronize, event)

    def follow(self, stream: int, other: int) -> None:
        """Make a stream's later work wait for what the other has queued now."""
        with self._marker(other) as event:
            _call(cu.cuStreamWaitEvent, stream, event, 0)

    def launch(self, stream: int, kernel: Kernel, blocks: int, arguments: Sequence[int]) -> None:
        function = self._functions.get(kernel) or self._functions.setdefault(kernel, self._load(kernel))
        parameters = tuple(arguments), (c_int64,) * len(arguments)
        _call(cu.cuLaunchKernel, function, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, parameters, 0)

    def begin_capture(self, stream: int) -> None:
        # The stricter modes forbid allocating meanwhile.
        _call(cu.cuStreamBeginCapture, stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)

    def end_capture(self, stream: int) -> int:
        """Return what was queued since `begin_capture` as a graph that can be launched."""
        graph = _call(cu.cuStreamEndCapture, stream)
        try:
            return self._own(_call(cu.cuGraphInstantiate, graph, 0), cu.cuGraphExecDestroy)
        finally:
            _call(cu.cuGraphDestroy, graph)

    def launch_graph(self, stream: int, graph: int) -> None:
        _call(cu.cuGraphLaunch, graph, stream)

    def _own(self, handle: Any, free: Callable[..., Any]) -> int:
        self._owned[int(handle)] = free
        return int(handle)

    def _load(self, kernel: Kernel) -> Any:
        ptx, _, cubin = LOADER.request(kernel.unit(self.capability)).result().partition(b"\0")
        module = self._own(_call(cu.cuModuleLoadData, cubin), cu.cuModuleUnload)
        return _call(cu.cuModuleGetFunction, module, re.findall(rb"\.entry (\w+)", ptx)[0])

    @contextmanager
    def _marker(self, stream: int) -> Iterator[Any]:
        event = _call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            _call(cu.cuEventRecord, event, stream)
            yield event
        finally:
            _call(cu.cuEventDestroy, event)
