"""Units to addresses: from memory, else prebuilt, else from the cache, else from a compiling process.

The executor and the kernels are a fixed set, which stays loaded. Code that is generated for a graph is unloaded when
nothing holds its address any more.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import math
import os
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

from jitflow.errors import FallbackWarning
from jitflow.native import cache, linker, prebuilt, primitives, runtime, sources
from jitflow.native.compile_queue import CompileQueue
from jitflow.native.compiler import CompileError, Compiler, compile_after_exit
from jitflow.native.language import symbol_of
from jitflow.native.unit import ENTRY, Unit

RUNTIME = Unit(runtime.services)
NOT_YET = math.inf  # the rank of a unit that is wanted only if it needs no compiling

_MOST_LEFTOVERS = 128
_LARGEST_KEPT_KEY = 1 << 17  # one with a user's function holds what that has captured


class _Address(int):
    """The entry of generated code, which stays mapped for as long as this very object lives."""

    library: linker.Library
    unload: Callable[[linker.Library], None]

    def __del__(self) -> None:
        self.unload(self.library)


class _Loading(Future[Any]):
    rank = NOT_YET

    def finish(self, outcome: int | bytes | CompileError) -> None:
        if isinstance(outcome, CompileError):
            self.set_exception(outcome)
        else:
            self.set_result(outcome)
        self._done_callbacks.clear()  # type: ignore[attr-defined]  # a Future keeps them for ever


class Loader:
    def __init__(self) -> None:
        self._futures: weakref.WeakValueDictionary[Unit, _Loading] = weakref.WeakValueDictionary()
        self._resident: list[_Loading] = []
        self._unused: deque[linker.Library] = deque()  # these wait for the lock, to be unloaded
        self._services: dict[str, int] = {}
        self._unlinked: dict[Unit, bytes] = {}  # these wait for the runtime
        self._llvm = threading.RLock()  # also taken to fork and to exit, neither of which may happen inside LLVM
        self._queue = CompileQueue(self._compile)
        self._abandoned: deque[Unit] = deque(maxlen=_MOST_LEFTOVERS)  # nobody waited for these by their turn
        self._cache_trouble: OSError | None = None
        self._warned_of_cache = False
        self.is_exiting = False
        # Noted now: after an upgrade under a running program, new code would not fit the structs that it has imported.
        for path in [*sources.PACKAGE.glob("native/*.py"), sources.PACKAGE / "sched" / "compiled" / "layout.py"]:
            sources.digest(path.relative_to(sources.PACKAGE).as_posix())

    def request(self, unit: Unit, rank: float = 0) -> Future[Any]:
        """Return the future address of a unit's entry. It fails with CompileError, and cannot be cancelled.

        Code on disk is loaded now, on this thread. Other units are compiled in order of `rank`, lowest first, and a
        second request may lower that. Hold the future or its result for as long as the code may run.
        """
        future = self._futures.get(unit)
        if future and future.done():
            return future
        if unit != RUNTIME:
            self.request(RUNTIME, rank if rank == NOT_YET else -math.inf)
        with self._in_llvm():
            future = self._futures.get(unit)
            is_new, future = future is None, future or self._new_future(unit)
            try:
                self._check_running()
                if is_new or (future.rank == NOT_YET != rank and self._is_missing(unit)):
                    self._load(unit)
                if rank < future.rank and self._is_missing(unit):
                    future.rank = rank
                    self._make_cache_folder()
                    self._queue.put(unit, rank)
            except Exception as error:
                self._fail(unit, error)
        return future

    @property
    def fills_every_core(self) -> bool:
        """Return whether as many processes are compiling as there are cores."""
        return self._queue.fills_every_core

    def expect_compiling(self) -> None:
        """Start a compiling process ahead of the requests for generated code, if the cache can have none of that."""
        if not self.is_exiting and cache.is_empty():
            self._queue.start_a_compiler()

    def call_service(self, function: Callable[..., object], *args: int) -> Any:
        """Call a service's machine code if the runtime is loaded, and else interpret it."""
        address = self._services.get(symbol_of(function))
        return _machine_code(address, len(args))(*args) if address else function(*args)

    def warn_of_cache_trouble(self) -> None:
        """Warn if the cache could not be used.

        It is called on the application's threads, where its warning filters and handlers apply.
        """
        if self._cache_trouble and not self._warned_of_cache:
            self._warned_of_cache = True
            message = f"compiled code is kept in memory only, as the cache cannot be written: {self._cache_trouble}"
            warnings.warn(f"{message}. Set JITFLOW_CACHE_DIR to a writable folder.", FallbackWarning, stacklevel=2)

    @contextmanager
    def _in_llvm(self) -> Iterator[None]:
        try:
            with self._llvm:
                yield
        finally:
            self._unload_unused()

    def _unload(self, library: linker.Library) -> None:
        self._unused.append(library)
        self._unload_unused()

    def _unload_unused(self) -> None:
        """Unload the code that nothing uses.

        A finaliser may call this on any thread, so it waits for no lock: the holder calls it again afterwards.
        """
        while self._unused and not self.is_exiting and self._llvm.acquire(blocking=False):
            try:
                if self._unused and not self.is_exiting:
                    self._unused.popleft().unload()
            finally:
                self._llvm.release()

    def _awaited(self, unit: Unit) -> _Loading | None:
        future = self._futures.get(unit)
        return future if future and not future.done() else None

    def _is_missing(self, unit: Unit) -> bool:
        return bool(self._awaited(unit)) and unit not in self._unlinked

    def _new_future(self, unit: Unit) -> _Loading:
        future = self._futures[unit] = _Loading()
        future.set_running_or_notify_cancel()
        if not unit.is_generated:
            self._resident.append(future)
        return future

    def _check_running(self) -> None:
        if self.is_exiting:
            raise CompileError("the interpreter is exiting")

    def _fail(self, unit: Unit, error: Exception) -> None:
        failure = CompileError(str(error) if isinstance(error, CompileError) else f"{unit.maker}: {error!r}")
        with self._in_llvm():
            doomed = [unit, *self._unlinked] if unit == RUNTIME else [unit]
            for future in filter(None, map(self._awaited, doomed)):
                future.finish(failure)

    def _load(self, unit: Unit) -> None:
        linker.load_llvm()
        if image := (None if unit.is_generated else prebuilt.read(unit)) or cache.read(unit):
            self._link(unit, image)

    def _make_cache_folder(self) -> None:
        with suppress(OSError):  # writing the entry will say why
            cache.make_folder()

    def _compile(self, unit: Unit, compiler: Compiler) -> None:
        if not self._awaited(unit):
            if len(unit.cache_key) <= _LARGEST_KEPT_KEY:
                self._abandoned.append(unit)
            return
        try:
            self._check_running()
            self._check_runtime()
            code = compiler.compile(unit)
            if changed := [path for path, digest in code.sources.items() if sources.digest(path) != digest]:
                raise CompileError(f"jitflow's {changed[0]} has changed since it was imported; restart the program")
            try:
                cache.write(unit, code)
            except OSError as error:
                self._cache_trouble = error
            self._link(unit, code.image)
        except Exception as error:
            self._fail(unit, error)

    def _check_runtime(self) -> None:
        if self._futures[RUNTIME].done() and (failure := self._futures[RUNTIME].exception()):
            raise CompileError(str(failure))

    def _link(self, unit: Unit, image: bytes) -> None:
        with self._in_llvm():
            self._check_running()
            if unit == RUNTIME:
                self._link_runtime(image)
            elif unit.is_for_gpu:
                if future := self._awaited(unit):
                    future.finish(image)
            elif self._services:
                self._link_entry(unit, image)
            else:
                self._check_runtime()
                self._unlinked[unit] = image

    def _link_entry(self, unit: Unit, image: bytes) -> None:
        if future := self._awaited(unit):
            library = linker.link(image, [ENTRY], self._services)
            address = library.addresses[ENTRY]
            if unit.is_generated:
                address = _Address(address)
                address.library, address.unload = library, self._unload
            future.finish(address)

    def _link_runtime(self, image: bytes) -> None:
        services = linker.link(image, runtime.services(), {}).addresses
        primitives.use_compiled_atomics(services[symbol_of(runtime.swap_word)])
        self._services = services
        self._futures[RUNTIME].finish(0)
        for unit, waiting_image in list(self._unlinked.items()):
            try:
                self._link_entry(unit, waiting_image)
            except Exception as error:
                self._fail(unit, error)
        self._unlinked.clear()

    def _at_exit(self) -> None:
        """Stop compiling, and leave the rest to a process that nothing waits for."""
        with self._llvm:
            was_exiting, leftovers = self.is_exiting, [*self._queue.unfinished(), *self._abandoned.copy()]
            self.is_exiting = True
        self._queue.stop()
        if not was_exiting and (missing := [unit for unit in leftovers[:_MOST_LEFTOVERS] if not cache.read(unit)]):
            compile_after_exit(missing)

    def _in_forked_child(self) -> None:
        """Reset the loader after a fork. The threads are gone, so whatever was under way must be requested again."""
        self._llvm = threading.RLock()
        self._queue.in_forked_child()
        self._abandoned.clear()
        self._unlinked.clear()
        self._futures = weakref.WeakValueDictionary({unit: each for unit, each in self._futures.items() if each.done()})


@functools.cache
def _machine_code(address: int, arity: int) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)(address)


LOADER = Loader()
atexit.register(LOADER._at_exit)
os.register_at_fork(
    before=lambda: LOADER._llvm.acquire(),
    after_in_parent=lambda: LOADER._llvm.release(),
    after_in_child=LOADER._in_forked_child,
)
