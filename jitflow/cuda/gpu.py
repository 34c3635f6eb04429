"""One GPU as one session uses it: a stream, memory, and copies to and from the host."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np

from jitflow.cuda.detection import IS_SIMULATED
from jitflow.cuda.handles import Handles
from jitflow.cuda.memory import Block, Pool, Tensor, host_view
from jitflow.cuda.queues import Queue
from jitflow.cuda.waiter import Waiter
from jitflow.dtypes import Array
from jitflow.errors import OpError, ResourceExhaustedError
from jitflow.ops.environment import Resources

T = TypeVar("T")


def open_driver(number: int) -> Any:
    """Return a `Driver` or a `Simulator`. A process's first use of a GPU takes a good part of a second."""
    if IS_SIMULATED:
        from jitflow.cuda.simulator import Simulator

        return Simulator(number)
    from jitflow.cuda.driver import Driver

    return Driver(number)


class Gpu(Queue):
    """One GPU. Work is queued within `with gpu.driver.context():`, off the event loop, as any driver call may block."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number, self.handles = number, Handles()
        self.driver = driver = open_driver(number)
        self.caches: weakref.WeakSet[Any] = weakref.WeakSet()  # each has `clear`, and is cleared when memory runs out
        self._memory = Pool(driver.allocate, driver.release)
        self._staging = Pool(driver.allocate_pinned, driver.release)  # a copy from pageable memory would wait
        self._constants: weakref.WeakValueDictionary[object, Tensor] = weakref.WeakValueDictionary()
        self._libraries: dict[object, Any] = {}
        self._lock = threading.Lock()
        self._discarded: list[Callable[[], None]] = []
        self._waiter = Waiter(driver.context())
        self._waiter.cleanup.callback(driver.close)
        self._closing = self._waiter.cleanup.enter_context(ExitStack())
        self._stream = 0
        weakref.finalize(self, self._waiter.stop).atexit = False

    @staticmethod
    def of(resources: Resources, number: int) -> Gpu:
        return resources.get_or_create((Gpu, number), lambda: Gpu(number))

    @property
    def stream(self) -> int:  # type: ignore[override]
        with self._lock:
            if not self._stream:
                self._stream = self.driver.new_stream()
                self._waiter.cleanup.callback(_wait_quietly, self.driver, self._stream)
        return self._stream

    def library(self, kind: Callable[[Any], T]) -> T:
        with self._lock:
            if kind not in self._libraries:
                self._libraries[kind] = kind(self._closing)
        return self._libraries[kind]

    def take(self, size: int, pool: Pool | None = None) -> Block:
        with suppress(ResourceExhaustedError):
            return (pool or self._memory).take(size)
        self.handles.sweep()
        for cache in list(self.caches):
            cache.clear()
        self.wait_for_stream()
        _free_discarded(self.driver, self.stream, self._discarded)
        self._memory.free_idle()
        self._staging.free_idle()
        try:
            return (pool or self._memory).take(size)
        except ResourceExhaustedError:
            raise ResourceExhaustedError(f"could not allocate {size} bytes for GPU {self.number}") from None

    def upload(self, x: Array) -> Tensor:
        self.copy(tensor := self.empty(x.shape, x.dtype), x)
        return tensor

    def copy(self, target: Tensor, source: Tensor | Array) -> None:
        if not target.size:
            return
        if isinstance(source, Tensor):
            self.driver.copy(self.stream, target.address, source.address, target.nbytes)
            return
        staged = self.take(source.nbytes, self._staging)
        host_view(staged.address, source.shape, source.dtype)[...] = source
        self.driver.copy(self.stream, target.address, staged.address, source.nbytes)
        self.keep_while_queued(staged)

    def copy_of(self, tensor: Tensor) -> Tensor:
        self.copy(result := self.empty(tensor.shape, tensor.dtype), tensor)
        return result

    def constant(self, x: Array) -> Tensor:
        """Return the copy of an array that never changes. All plans share it for as long as one of them holds it."""
        key = x.ctypes.data, x.shape, x.strides, x.dtype
        if not (tensor := self._constants.get(key)):
            tensor = self._constants[key] = self.keepable(self.upload(x))
            tensor.block.owner = x  # so that no other array comes to have its address
        return tensor

    def keepable(self, tensor: Tensor) -> Tensor:
        """Return the tensor for a keeper that outlasts the run: a copy if it has one, as users may write to theirs."""
        kept = self.copy_of(tensor) if tensor.block.has_keeper else tensor
        kept.block.has_keeper = True
        return kept

    def keep_while_queued(self, needed: object) -> None:
        self._waiter.submit(partial(_wait_quietly, self.driver, self.stream, needed))

    def free_after(self, owner: object, free: Callable[[], None]) -> None:
        """Call `free` once nothing refers to `owner`, and the work that was queued until then has been done."""
        job = partial(_free_discarded, self.driver, self.stream, self._discarded)
        weakref.finalize(owner, _discard, self._discarded, free, partial(self._waiter.submit, job)).atexit = False

    async def off_loop(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that may wait for the stream."""
        return await asyncio.wrap_future(self._waiter.submit(partial(function, *arguments)))

    def wait_for_stream(self) -> None:
        """Block until the work that is queued now has been done."""
        self.driver.wait(self.stream)

    def to_host(self, tensor: Tensor) -> Array:
        """Return a tensor's value on the host. It blocks until the tensor has been computed."""
        if not tensor.size:
            return np.empty(tensor.shape, tensor.dtype)
        staged = self.take(tensor.nbytes, self._staging)
        self.driver.copy(self.stream, staged.address, tensor.address, tensor.nbytes)
        self.wait_for_stream()
        return np.array(host_view(staged.address, tensor.shape, tensor.dtype))


def _wait_quietly(driver: Any, stream: int, _needed: object = None) -> None:
    with suppress(OpError):  # a run that waits for its results reports it
        driver.wait(stream)


def _discard(discarded: list[Callable[[], None]], free: Callable[[], None], notify: Callable[[], Any]) -> None:
    discarded.append(free)
    notify()


def _free_discarded(driver: Any, stream: int, discarded: list[Callable[[], None]]) -> None:
    with suppress(IndexError):
        while True:
            free = discarded.pop()
            driver.wait(stream)
            free()
