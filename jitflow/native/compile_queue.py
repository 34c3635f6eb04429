"""The units that wait for a compiling process, most urgent first, and the threads that hand them over."""

from __future__ import annotations

import contextvars
import heapq
import itertools
import threading
from collections.abc import Callable

from jitflow import cgroup
from jitflow.native.compiler import Compiler
from jitflow.native.unit import Unit

_MOST_COMPILERS = 2
_MEMORY_FOR_A_COMPILER = 1 << 30  # each takes some 300 MB if it imports Numba, and the rest is the application's


def compiler_count(most: int = _MOST_COMPILERS) -> int:
    """Return how many compiling processes the CPUs and the memory allow."""
    affordable = [max(group.limit // _MEMORY_FOR_A_COMPILER, 1) for group in cgroup.memory_groups()]
    return min(most, cgroup.usable_cpus(), *affordable)


class CompileQueue:
    """Each compiler has a thread while there is work. `work` compiles one unit, and must not raise."""

    def __init__(self, work: Callable[[Unit, Compiler], None]) -> None:
        self._work = work
        self._compilers = [Compiler() for _ in range(compiler_count())]
        self._cores = cgroup.usable_cpus()
        self._order = itertools.count()
        self._reset()

    @property
    def fills_every_core(self) -> bool:
        return len(self._compilers) - len(self._idle) >= self._cores

    def put(self, unit: Unit, rank: float) -> None:
        """Queue a unit, or move it forward. Lower ranks go first."""
        with self._lock:
            if unit in self._under_way or self._ranks.get(unit, float("inf")) <= rank:
                return
            self._ranks[unit] = rank
            heapq.heappush(self._heap, (rank, next(self._order), unit))
            is_short_handed = len(self._ranks) + len(self._under_way) > len(self._compilers) - len(self._idle)
        if is_short_handed:
            self._add_thread()

    def start_a_compiler(self) -> None:
        """Have one process ready, for units that are sure to come."""
        if len(self._idle) == len(self._compilers):
            self._add_thread()

    def unfinished(self) -> list[Unit]:
        """Return the units that are under way or waiting, most urgent first."""
        with self._lock:
            return [*self._under_way, *sorted(self._ranks, key=self._ranks.__getitem__)]

    def stop(self) -> None:
        """End the processes for good."""
        for compiler in self._compilers:
            compiler.stop()

    def in_forked_child(self) -> None:
        for compiler in self._compilers:
            compiler.disown()
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._heap: list[tuple[float, int, Unit]] = []  # a unit that was moved forward is here twice
        self._ranks: dict[Unit, float] = {}
        self._under_way: dict[Unit, None] = {}
        self._idle = list(self._compilers)

    def _add_thread(self) -> None:
        with self._lock:
            if not self._idle:
                return
            compiler = self._idle.pop()  # the last to be used, whose process may still be there
        thread = threading.Thread(target=self._serve, args=(compiler,), name="jitflow-compile", daemon=True)
        try:
            contextvars.Context().run(thread.start)  # free-threaded Python gives a thread its starter's variables
        except RuntimeError:
            with self._lock:
                self._idle.append(compiler)
            raise

    def _serve(self, compiler: Compiler) -> None:
        compiler.warm_up()  # before a unit is taken, since another process may be free sooner
        unit = None
        while unit := self._next(compiler, unit):
            self._work(unit, compiler)

    def _next(self, compiler: Compiler, finished: Unit | None) -> Unit | None:
        with self._lock:
            if finished:
                del self._under_way[finished]
            while self._heap:
                unit = heapq.heappop(self._heap)[2]
                if self._ranks.pop(unit, None) is not None:
                    self._under_way[unit] = None
                    return unit
            self._idle.append(compiler)
            return None
