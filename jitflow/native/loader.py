"""Units to addresses: from memory, else from the cache, else from the compiling process. Never blocks its caller.

The executor and the kernels are a fixed set, which is slow to compile and stays loaded. Code that is generated for a
graph is unloaded when nothing holds its address any more.
"""

from __future__ import annotations

import atexit
import contextvars
import ctypes
import functools
import os
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from jitflow import cgroup
from jitflow.errors import FallbackWarning
from jitflow.native import cache, linker, primitives, runtime, sources
from jitflow.native.compiler import CompileError, Compiler
from jitflow.native.language import symbol_of
from jitflow.native.unit import ENTRY, Unit

RUNTIME = Unit(runtime.services)

_MOST_COMPILERS = 2
_MEMORY_FOR_A_COMPILER = 1 << 30  # each takes some 300 MB once it has imported Numba, and the rest is the application's
_GENERATED = "jitflow.codegen."  # how the makers of generated code are named


def _compiler_count() -> int:
    affordable = [max(group.limit // _MEMORY_FOR_A_COMPILER, 1) for group in cgroup.memory_groups()]
    return min(_MOST_COMPILERS, cgroup.usable_cpus(), *affordable)


class _Address(int):
    """The entry of generated code, which stays mapped for as long as this very object lives."""

    library: linker.Library
    unload: Callable[[linker.Library], None]

    def __del__(self) -> None:
        self.unload(self.library)


class _Loading(Future[int]):
    def finish(self, outcome: int | CompileError) -> None:
        if isinstance(outcome, CompileError):
            self.set_exception(outcome)
        else:
            self.set_result(outcome)
        self._done_callbacks.clear()  # type: ignore[attr-defined]  # a Future keeps them for ever


class _Lane:
    """A queue of units, with threads that live only while there is work."""

    def __init__(self, name: str, work: Callable[[Unit], None], most_threads: int) -> None:
        self._name, self._work, self._most_threads = name, work, most_threads
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Unit] = deque()
        self._threads = 0

    def put(self, unit: Unit) -> None:
        with self._lock:
            self._waiting.append(unit)
            if self._threads == self._most_threads:
                return
            self._threads += 1
        thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
        contextvars.Context().run(thread.start)  # free-threaded Python gives a thread its starter's variables

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads -= 1
                    return
                unit = self._waiting.popleft()
            self._work(unit)


class Loader:
    def __init__(self) -> None:
        self._futures: weakref.WeakValueDictionary[Unit, _Loading] = weakref.WeakValueDictionary()
        self._resident: list[_Loading] = []
        self._unused: deque[linker.Library] = deque()  # these wait for the lock, to be unloaded
        self._requesting = threading.RLock()
        self._services: dict[str, int] = {}
        self._unlinked: list[tuple[Unit, bytes]] = []  # these wait for the runtime
        self._llvm = threading.RLock()  # also taken to fork and to exit, neither of which may happen inside LLVM
        self._compilers = [Compiler() for _ in range(_compiler_count())]
        self._idle_compilers = list(self._compilers)
        self._cache_lane = _Lane("jitflow-load", self._guarded(self._from_cache), 1)
        self._compile_lane = _Lane("jitflow-compile", self._guarded(self._from_source), len(self._compilers))
        self._cache_trouble: OSError | None = None
        self._warned_of_cache = False
        self.is_exiting = False
        # Noted now: after an upgrade under a running program, new code would not fit the structs that it has imported.
        for path in [*sources.PACKAGE.glob("native/*.py"), sources.PACKAGE / "sched" / "layout.py"]:
            sources.digest(path.relative_to(sources.PACKAGE).as_posix())

    def request(self, unit: Unit) -> Future[int]:
        """Return the future address of a unit's entry. It fails with CompileError, and cannot be cancelled.

        Hold the future or its result for as long as the code may run. A unit that nobody waits for is not compiled.
        """
        if known := self._futures.get(unit):
            return known
        if unit != RUNTIME:
            self.request(RUNTIME)
        future = _Loading()
        future.set_running_or_notify_cancel()
        with self._requesting:
            known = self._futures.setdefault(unit, future)
        if known is future:
            if not unit.maker.startswith(_GENERATED):
                self._resident.append(future)
            self._cache_lane.put(unit)
        return known

    def load_llvm(self) -> None:
        """Do now, on this thread, what the first request would do on the loader's."""
        with self._in_llvm():
            if not self.is_exiting:
                linker.load_llvm()

    def call_service(self, function: Callable[..., object], *args: int) -> Any:
        """Call a service's machine code if the runtime is loaded, and else interpret it."""
        address = self._services.get(symbol_of(function))
        return _machine_code(address, len(args))(*args) if address else function(*args)

    def warn_of_cache_trouble(self) -> None:
        """Called on the application's threads, where its warning filters and handlers apply."""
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
        """A finaliser may call this on any thread, so it waits for no lock: the holder calls it again afterwards."""
        while self._unused and not self.is_exiting and self._llvm.acquire(blocking=False):
            try:
                if self._unused and not self.is_exiting:
                    self._unused.popleft().unload()
            finally:
                self._llvm.release()

    def _awaited(self, unit: Unit) -> _Loading | None:
        future = self._futures.get(unit)
        return future if future and not future.done() else None

    def _guarded(self, step: Callable[[Unit], None]) -> Callable[[Unit], None]:
        def run(unit: Unit) -> None:
            try:
                if self.is_exiting:
                    raise CompileError("the interpreter is exiting")
                if self._awaited(unit):
                    step(unit)
            except Exception as error:
                self._fail(unit, error)

        return run

    def _fail(self, unit: Unit, error: Exception) -> None:
        failure = CompileError(str(error) if isinstance(error, CompileError) else f"{unit.maker}: {error!r}")
        with self._in_llvm():
            doomed = [unit, *(waiter for waiter, _ in self._unlinked)] if unit == RUNTIME else [unit]
            for future in filter(None, map(self._awaited, doomed)):
                future.finish(failure)

    def _from_cache(self, unit: Unit) -> None:
        with self._in_llvm():
            linker.load_llvm()
            image = cache.read(unit)
        if image is None:
            self._compile_lane.put(unit)
        else:
            self._link(unit, image)

    def _from_source(self, unit: Unit) -> None:
        self._check_runtime()
        compiler = self._idle_compilers.pop()
        try:
            code = compiler.compile(unit)
        finally:
            self._idle_compilers.append(compiler)
        if changed := [path for path, digest in code.sources.items() if sources.digest(path) != digest]:
            raise CompileError(f"jitflow's {changed[0]} has changed since it was imported; restart the program")
        try:
            cache.write(unit, code)
        except OSError as error:
            self._cache_trouble = error
        self._link(unit, code.image)

    def _check_runtime(self) -> None:
        if self._futures[RUNTIME].done() and (failure := self._futures[RUNTIME].exception()):
            raise CompileError(str(failure))

    def _link(self, unit: Unit, image: bytes) -> None:
        with self._in_llvm():
            if unit == RUNTIME:
                self._link_runtime(image)
            elif self._services:
                self._link_entry(unit, image)
            else:
                self._check_runtime()
                self._unlinked.append((unit, image))

    def _link_entry(self, unit: Unit, image: bytes) -> None:
        if future := self._awaited(unit):
            library = linker.link(image, [ENTRY], self._services)
            address = library.addresses[ENTRY]
            if unit.maker.startswith(_GENERATED):
                address = _Address(address)
                address.library, address.unload = library, self._unload
            future.finish(address)

    def _link_runtime(self, image: bytes) -> None:
        services = linker.link(image, runtime.services(), {}).addresses
        primitives.use_compiled_atomics(services[symbol_of(runtime.swap_word)])
        self._services = services
        self._futures[RUNTIME].finish(0)
        while self._unlinked:
            unit, waiting_image = self._unlinked.pop(0)
            self._guarded(lambda each: self._link(each, waiting_image))(unit)  # noqa: B023

    def _at_exit(self) -> None:
        self.is_exiting = True
        for compiler in self._compilers:
            compiler.stop()
        with self._llvm:
            pass

    def _in_forked_child(self) -> None:
        """The threads are gone, so whatever was under way must be requested again."""
        self._llvm, self._requesting = threading.RLock(), threading.RLock()
        for compiler in self._compilers:
            compiler.disown()
        self._idle_compilers = list(self._compilers)
        self._cache_lane.reset()
        self._compile_lane.reset()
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
