"""A plan: the graph for one kind of run, and the ever faster executables that are made from it."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from jitflow.dtypes import Array
from jitflow.errors import ResourceExhaustedError, UnavailableError
from jitflow.graph.effects import only_reads
from jitflow.graph.graph import DataflowGraph
from jitflow.native.large_blocks import return_free_memory
from jitflow.native.loader import LOADER, NOT_YET
from jitflow.ops.attrs import Shape
from jitflow.ops.static import SymbolicShape, is_known
from jitflow.passes.device_kinds import accelerator_of
from jitflow.passes.prune import Request
from jitflow.sched.backoff import preparing
from jitflow.sched.driver import Run
from jitflow.sched.engine import INTERPRETED, take_no_arguments
from jitflow.sched.executable import Executable
from jitflow.sched.failures import without_frames
from jitflow.sched.forking import undisturbed
from jitflow.sched.workers import weakly
from jitflow.session.tiers import progress
from jitflow.session.tiers.estimate import interpreted_seconds
from jitflow.session.tiers.replacements import Replacements
from jitflow.session.tiers.shapes import FeedShapes, ShapePolicy, Specialisation
from jitflow.session.tiers.tier import SOON, URGENT, Tier, Wait
from jitflow.session.tiers.tiering import Tiering

JIT_MODES = ("auto", "fused", "unfused", "off")

_MOST_SHAPES_COUNTED = 1024
# A first run may be the only one, and the interpreter answers a short one sooner than code can be loaded. It has the
# GIL to itself for this long, unless it is expected to take longer or a second run begins.
_HEAD_START_SECONDS = 0.4
_LARGE_MODEL_BYTES = 64 << 20  # its first run gets no head start: interpreting it takes as long as loading its code
_PATIENCE_SECONDS = 0.5
_LINGERING_SECONDS = 0.25  # the unfused kernels are compiled for a run that is still on them after this long
_UNFUSED, _GENERIC = "unfused", "generic"


class _Closed:
    """Stands where there is no executable that may be entered unasked."""

    enter = enter_traced = staticmethod(take_no_arguments)


class Plan:
    """A graph and its tiers. Its `ShapePolicy` says which shapes get fused code of their own."""

    def __init__(self, graph: DataflowGraph, tiering: Tiering) -> None:
        self.graph = graph
        self.request = Request()  # what it was made for, if by the planner
        self.unfused = Executable(graph, tiering.resources, tiering.runner.pool)
        self.fast_path: Executable | type[_Closed] = _Closed  # the last one used, unless a better one may yet come
        self.final_by_shapes: dict[FeedShapes, Executable] = {}  # for the shapes that will never get a better one
        self.is_initialised = False  # its variables have had their initial values
        self._tiering = tiering
        self._tiers: dict[Hashable, Tier] = {}
        self._first_fused: Wait | None = None
        self._closed = threading.Event()
        self._policy = ShapePolicy(self.unfused)
        self._last_shapes: FeedShapes | None = None
        self._variables: tuple[int, tuple[tuple[str, Shape], ...]] = -1, ()
        self._process = os.getpid()
        self._calls = 0
        self._is_large = self.unfused.weight_bytes() > _LARGE_MODEL_BYTES
        self._has_head_start, self._first_run_seconds = True, 0.0
        self._has_loops = len(self.unfused.tables.frames) > 1
        self._has_fixed_feeds = all(is_known(node.attrs["shape"].dims) for node in self.unfused.feeds)
        self._has_variables = bool(self.unfused.variable_cells())
        self._is_on_cpu = not accelerator_of(graph)
        # A GPU has no interpreter, and its unfused kernels take longer to compile than its fused ones.
        self.jit = "fused" if tiering.jit == "auto" and not self._is_on_cpu else tiering.jit
        if self._has_loops and self.jit == "auto":
            self.unfused.replacements = Replacements(self.unfused, tiering.runner, tiering.resources)
        with tiering.lock:
            if tiering.runner.has_ended:
                raise UnavailableError("the session is closed")
            if self._has_variables and not only_reads(graph.nodes):
                tiering.deoptimise()
            tiering.plans.add(self)

    @property
    def patience(self) -> float:
        """Return the seconds for which a run waits while code that is in the cache is loaded."""
        return _PATIENCE_SECONDS * (4 if self._is_large else 1)

    @property
    def executables(self) -> list[Executable]:
        return [self.unfused, *(tier.executable for tier in list(self._tiers.values()) if tier.executable)]

    def select(self, shapes: FeedShapes, *, insist: bool = False, is_again: bool = False) -> Executable | Wait:
        """Return the best executable that is ready, or else a wait for a better one.

        A run that must have compiled code, by the session's `jit` or by `insist`, asks again once that is done. Any
        other takes what is `ready` once that is loaded.
        """
        tiering = self._tiering
        with tiering.lock:
            if tiering.jit == "off":
                return self.unfused
            self._forget_parents_work()
            if not is_again:
                self._policy.note(shapes)
            chosen = self._select(shapes, insist)
        self._warn_of_failures()
        return chosen

    def estimate_first_run(self, feeds: Sequence[Array]) -> float:
        """Return the seconds that the interpreter is expected to need for the first run, and 0 for any other."""
        if self._calls or not self._has_loops or self._tiering.jit != "auto":
            return 0
        self._first_run_seconds = interpreted_seconds(self.unfused.tables.frames, feeds)
        return self._first_run_seconds

    def ready(self, shapes: FeedShapes | None) -> Executable:
        """Return the best executable that is ready for these shapes, without asking for a better one."""
        with self._tiering.lock:
            return next(filter(None, (tier.ready for _, tier in self._candidates(shapes))), self.unfused)

    def compile_for_any_shape(self) -> Wait | None:
        """Start on the code for other shapes like the last ones, and return a wait after which to ask again."""
        with self._tiering.lock:
            self._forget_parents_work()
            last = None if self._last_shapes is None else self._specialisation(self._last_shapes)
            general = last and self._policy.general(last, self._specialisations())
            keys = {"off": [], "unfused": [_UNFUSED]}.get(self._tiering.jit, [_UNFUSED, general or _GENERIC])
            tiers = [self._tier(key, URGENT) for key in keys]
        self._tiering.hurry()
        self._warn_of_failures()
        return next((Wait(tier) for tier in tiers if not tier.done.done()), None)

    def describe_tier(self, shapes: FeedShapes | None) -> list[str]:
        """Return in words what a run with these shapes would be given now, and what faster code waits for."""
        with self._tiering.lock:
            if shapes is None and self._has_fixed_feeds:
                shapes = tuple(node.attrs["shape"].dims for node in self.unfused.feeds)
            tiers = [(_name_of(key), tier) for key, tier in self._candidates(shapes)]
        lines: list[str] = []
        for name, tier in tiers:
            if tier.ready:
                return [f"now: {name}", *lines]
            if tier.failure:
                lines.append(f"{name}: compiling failed")
            elif tier.rank != NOT_YET:
                lines.append(f"waits for: {name}, {tier.status() or 'which has just arrived'}")
        if not lines and self._tiering.jit != "off":
            lines.append(
                "waits for: a run with these shapes, or `warm_up`" if self._calls else "waits for: its first run"
            )
        is_interpreted = self.unfused.engine is INTERPRETED
        return ["now: interpreted" if is_interpreted else "now: unfused, with some NumPy kernels", *lines]

    def showing_progress(self, executable: Executable) -> contextlib.AbstractContextManager[None]:
        """Return a context for a run of this executable, which is a wait for the compiler if faster code is coming."""
        wait = self._first_fused
        if executable is not self.unfused or not wait or wait.is_over:
            return contextlib.nullcontext()
        return progress.showing(wait.status)

    def feed_sizes(self, shapes: FeedShapes) -> tuple[SymbolicShape, ...]:
        """Return what the code that `warm_up` makes for these shapes assumes of its feeds."""
        with self._tiering.lock:
            key, _ = self._policy.choose(self._specialisation(shapes), (), insists=True, waits=True)
        return key.feeds if key else shapes

    def frozen_values(self) -> dict[str, Array]:
        return self._tiering.weights.values(self.unfused.variable_cells() if self._is_on_cpu else {})

    def close_fast_path(self) -> None:
        self.fast_path, self.final_by_shapes = _Closed, {}

    def drop_frozen_tiers(self) -> None:
        for key in [key for key in self._tiers if isinstance(key, Specialisation) and key.is_frozen]:
            self.close_fast_path()
            self._tiers.pop(key).finish(None)  # a run may be waiting for it, and must ask again

    def _warn_of_failures(self) -> None:
        LOADER.warn_of_cache_trouble()
        for tier in [*self._tiers.values(), self.unfused.replacements]:
            if tier and tier.failure:
                self._tiering.warn_once(tier.failure)

    def _select(self, shapes: FeedShapes, insist: bool) -> Executable | Wait:
        self._calls += 1
        if self._has_head_start and (
            self._calls > 1 or self._is_large or self._first_run_seconds > _HEAD_START_SECONDS
        ):
            self._has_head_start = False
            self._tiering.hurry()
        self.fast_path, self._last_shapes, must_wait = _Closed, shapes, insist or self.jit != "auto"
        wanted, is_final = self._wanted(shapes, insist, must_wait)
        if not must_wait and not self._is_large:
            self._tier(_UNFUSED, NOT_YET)  # it serves until the fused code is there
        rank = URGENT if must_wait else NOT_YET if wanted is _UNFUSED else SOON
        tier = self._tier(wanted, rank)
        if tier.failure and wanted is not _UNFUSED:
            wanted, tier = _UNFUSED, self._tier(_UNFUSED, rank)
        if must_wait and not tier.done.done():
            self._tiering.hurry()
            return Wait(tier)
        if tier.done.done() and tier.executable:
            if is_final and self.is_initialised and not self._tiering.runner.is_closed:
                self._record_final(shapes, tier.executable, wanted)
            return tier.executable
        is_first = self._first_fused and self._first_fused.is_for(tier)
        return Wait(tier) if is_first and not self._has_head_start and not tier.loaded.done() else self.ready(shapes)

    def _candidates(self, shapes: FeedShapes | None) -> list[tuple[Hashable, Tier]]:
        """Return the tiers that suit these shapes, best first."""
        exact = None if shapes is None else self._specialisation(shapes)
        suited = [key for key in self._specialisations() if exact and key.covers(exact)]
        keys = [*sorted(suited, key=lambda key: not key.is_exact), _GENERIC, _UNFUSED]
        return [(key, self._tiers[key]) for key in keys if key in self._tiers]

    def _specialisations(self) -> list[Specialisation]:
        return [key for key in self._tiers if isinstance(key, Specialisation)]

    def _specialisation(self, shapes: FeedShapes) -> Specialisation:
        is_frozen = self._has_variables and self._is_on_cpu and self._tiering.weights.are_usable
        return Specialisation(shapes, self._variable_shapes(), is_frozen)

    def _record_final(self, shapes: FeedShapes, executable: Executable, key: Hashable) -> None:
        if len(self.final_by_shapes) >= _MOST_SHAPES_COUNTED:
            self.final_by_shapes = {}
        self.final_by_shapes[shapes] = executable
        # The fast path checks no guard, and would also take the shapes that have code of their own.
        if key.is_exact if isinstance(key, Specialisation) else key is _UNFUSED or self._has_fixed_feeds:
            self.fast_path = executable

    def _wanted(self, shapes: FeedShapes, insists: bool, must_wait: bool) -> tuple[Hashable, bool]:
        """Return the tier for these shapes, and whether it will always be."""
        if self._tiering.jit == "unfused":
            return _UNFUSED, True
        if not must_wait and self._calls == 1 and not self._has_loops and not self._is_large:
            return _UNFUSED, False  # it may well be the only run
        exact, existing = self._specialisation(shapes), self._specialisations()
        key, is_final = self._policy.choose(exact, existing, insists=insists, waits=must_wait)
        return key or _GENERIC, is_final

    def _variable_shapes(self) -> tuple[tuple[str, Shape], ...]:
        changes = self._tiering.resources.shape_changes
        if self._variables[0] != changes:
            self._variables = changes, tuple(self.unfused.variable_shapes().items())
        return self._variables[1]

    def _tier(self, key: Hashable, rank: float) -> Tier:
        """Return a tier that is being prepared, at this rank or a more urgent one."""
        background, this = self._tiering.runner.background, weakref.ref(self)
        if tier := self._tiers.get(key):
            if rank < tier.rank and not tier.done.done():
                tier.rank = rank
                background.submit(tier.compile_missing)
            return tier
        tier = self._tiers[key] = Tier(rank)
        self._tiering.weights.are_in_use |= isinstance(key, Specialisation) and key.is_frozen
        if key is not _UNFUSED:
            self._first_fused = self._first_fused or Wait(tier)
        if self.jit == "auto":
            after = tier.loaded if key is _UNFUSED else tier.done
            after.add_done_callback(weakly(self._watch_unfused_runs))
        if self.jit == "auto" and self._is_large and key is not _UNFUSED:
            tier.loaded.add_done_callback(weakly(self._after_loading))
        start = time.monotonic() + _HEAD_START_SECONDS * self._has_head_start
        is_for_later_runs = key is not _UNFUSED and rank != URGENT  # so a running loop's replacement goes first
        background.submit(lambda: _prepare(this, key, tier, start), is_for_later_runs)
        return tier

    def _after_loading(self, _: object) -> None:
        with contextlib.suppress(UnavailableError, ResourceExhaustedError):  # the loader's lock may be held here
            self._tiering.runner.background.submit(weakly(self._load_unfused_if_needed))

    def _load_unfused_if_needed(self) -> None:
        """Load a large model's unfused kernels, once the cache has turned out to lack its fused code."""
        with contextlib.suppress(UnavailableError, ResourceExhaustedError), undisturbed, self._tiering.lock:
            if not all(tier.ready for tier in self._tiers.values()):
                self._tier(_UNFUSED, NOT_YET)

    def _watch_unfused_runs(self, _: object) -> None:
        """Compile the unfused kernels if a run lingers on them. Most plans go over to fused code without them."""

        def wait_and_see() -> None:
            if not closed.wait(_LINGERING_SECONDS):
                compile_unfused()

        with contextlib.suppress(UnavailableError, ResourceExhaustedError):
            closed, compile_unfused = self._closed, weakly(self._compile_unfused_if_in_use)
            self._tiering.runner.blocking.submit(wait_and_see)

    def _compile_unfused_if_in_use(self) -> None:
        with contextlib.suppress(UnavailableError, ResourceExhaustedError), undisturbed, self._tiering.lock:
            if self.unfused.open_runs and all(
                tier.done.done() or tier.rank == NOT_YET for tier in self._tiers.values()
            ):
                self._tier(_UNFUSED, SOON)

    def _expect_compiling(self) -> None:
        with self._tiering.lock:  # whoever asked for the unfused tier may be about to ask for a fused one
            wants_fused_code = self._first_fused is not None
        if wants_fused_code:
            LOADER.expect_compiling()

    def _build(self, key: Hashable) -> Executable:
        if key is _UNFUSED:
            return self.unfused
        from jitflow.fusion.pipeline import fused_graph  # here, in the background: a first answer does not need it

        started = time.monotonic_ns()
        feeds, variables, is_frozen = key if isinstance(key, Specialisation) else (None, (), False)
        graph = fused_graph(self.graph, feeds, dict(variables), frozen=self.frozen_values() if is_frozen else {})
        executable = Executable(graph, self._tiering.resources, self._tiering.runner.pool)
        planning = [span for span in self.unfused.preparation if span[0] == "planning"]
        executable.preparation += [*planning, ("fusing", started, time.monotonic_ns())]
        return executable

    def _forget_parents_work(self) -> None:
        """Drop the tiers that were under way before a fork, since nothing is working on them in the child."""
        if self._process != os.getpid():
            self._process = os.getpid()
            self._tiers = {key: tier for key, tier in self._tiers.items() if tier.done.done()}
            self._first_fused, self._closed = None, threading.Event()

    def hurry(self) -> None:
        for tier in list(self._tiers.values()):
            tier.is_wanted.set()

    def close(self) -> None:
        """Let go of everything, as callables may outlive the session. A run that is still ending has its executable."""
        with self._tiering.lock:
            self.hurry()
            self._closed.set()
            self.__class__, contents = _ClosedPlan, dict(vars(self))
            vars(self).clear()
        contents.clear()  # outside the lock, since it frees graphs and unloads code


class _ClosedPlan(Plan):
    fast_path = _Closed

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise UnavailableError("the session is closed")


def _name_of(key: Hashable) -> str:
    if isinstance(key, Specialisation):
        return "fused for these shapes" if key.is_exact else "fused for shapes like these"
    return "unfused" if key is _UNFUSED else "fused for any shape"


async def select(run: Run, plan: Plan, shapes: FeedShapes, *, insist: bool = False) -> Executable:
    is_again = False
    while True:
        with undisturbed:
            chosen = plan.select(shapes, insist=insist, is_again=is_again)
        is_again = True
        if not isinstance(chosen, Wait):
            return chosen
        if not insist and plan.jit == "auto":
            await chosen.until_loaded(run, plan.patience)
            with undisturbed:
                return plan.ready(shapes)
        await chosen.until_done(run)


def _prepare(plan_of: Callable[[], Plan | None], key: Hashable, tier: Tier, start: float) -> None:
    """Build and compile a tier, on the background thread, once its head start is over."""
    tier.is_wanted.wait(max(start - time.monotonic(), 0))
    plan = plan_of()
    if plan is None or isinstance(plan, _ClosedPlan):
        tier.finish(None)
        return
    try:
        with preparing():
            plan._expect_compiling()
            executable = tier.executable = plan._build(key)
            if plan._is_large:
                with undisturbed:
                    return_free_memory()  # what loading and planning left, before LLVM's code comes on top of it
            executable.compile(weakly(tier.finish), tier.rank)  # weakly, as the tier holds the executable
        tier.stop_loading()
    except Exception as error:
        tier.finish(without_frames(error))
