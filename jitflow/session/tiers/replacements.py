"""Builds and compiles, in the background, the code that takes over the loops of a plan's long unfused runs."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from jitflow.errors import ResourceExhaustedError
from jitflow.graph.frames import Frame
from jitflow.graph.weights import before_loop_fusion, takes_weights_alike
from jitflow.ops.attrs import Shape
from jitflow.ops.environment import Resources
from jitflow.sched.backoff import preparing
from jitflow.sched.executable import Executable
from jitflow.sched.failures import without_frames
from jitflow.sched.replacement import Replacement
from jitflow.sched.runner import Runner
from jitflow.session.tiers.tier import URGENT

_MOST_SHAPES = 4  # sets of feed shapes with replacements of their own; generic ones serve the rest

Shapes = tuple[Shape, ...]


class Replacements:
    """The replacements of one executable's loops. The executable holds this, so it is held weakly here."""

    def __init__(self, running: Executable, runner: Runner, resources: Resources) -> None:
        self.failure: BaseException | None = None
        self._running, self._runner, self._resources = weakref.ref(running), runner, resources
        self._futures: dict[Hashable, Future[Replacement | None]] = {}
        self._compiling: dict[Future[Replacement | None], Executable] = {}
        self._facts: dict[Hashable, Any] = {}
        self._shapes: set[Hashable] = set()
        self._lock, self._process = threading.Lock(), os.getpid()

    def __call__(self, index: int, feeds: Shapes) -> Future[Replacement | None]:
        """Return the future replacement of the loop with this frame index, for runs with feeds of these shapes."""
        running = self._running()
        assert running
        if self._process != os.getpid():  # nothing is at work in a forked child
            self._lock, self._process = threading.Lock(), os.getpid()
            self._futures = {key: future for key, future in self._futures.items() if future.done()}
        shapes: Any = feeds, tuple(running.variable_shapes().items())
        with self._lock:
            if len(self._shapes) < _MOST_SHAPES:
                self._shapes.add(shapes)
            shapes = shapes if shapes in self._shapes else (None, ())
            if future := self._futures.get((index, shapes)):
                return future
            future = self._futures[index, shapes] = Future()
        with contextlib.suppress(ResourceExhaustedError):  # with no thread to prepare it, the loop goes on as it is
            self._runner.background.submit(partial(_prepare, weakref.ref(self), future, index, *shapes))
        return future

    def _start(self, future: Future[Replacement | None], index: int, feeds: Shapes | None, variables: Any) -> None:
        running = self._running()
        loop = running and running.tables.frames[index]
        continuation = self._build(running, loop, feeds, dict(variables)) if running and loop else None
        if continuation is None:
            future.set_result(None)
            return
        self._compiling[future] = continuation
        continuation.compile(partial(_finish, weakref.ref(self), weakref.ref(future), index), URGENT)

    def _build(
        self, running: Executable, loop: Frame, feeds: Shapes | None, variables: Mapping[str, Shape]
    ) -> Executable | None:
        from jitflow.fusion.pipeline import fused_graph  # here, in the background: a first answer does not need them
        from jitflow.passes.continuation import continuation_of, facts_about_loops

        key = feeds, *variables.items()
        if key not in self._facts:
            self._facts[key] = facts_about_loops(running.graph, feeds, variables)
        if not (cut := continuation_of(loop, self._facts[key])):
            return None
        continuation = Executable(fused_graph(*cut, {}), self._resources, self._runner.pool)
        whole = before_loop_fusion(continuation.graph)
        pairs = [(running.graph._node(node.attrs["_tensor"]), whole._node(node.name)) for node in continuation.feeds]
        has_room = continuation.tables.node_rows["output_count"].max() <= running.most_outputs
        return continuation if has_room and all(takes_weights_alike(*pair) for pair in pairs) else None


def _prepare(owner: Callable[[], Replacements | None], future: Future[Replacement | None], *request: Any) -> None:
    if replacements := owner():
        try:
            with preparing():
                replacements._start(future, *request)
        except Exception as error:
            replacements.failure = without_frames(error)
            future.set_result(None)


def _finish(
    owner: Callable[[], Replacements | None],
    future_of: Callable[[], Future[Replacement | None] | None],
    index: int,
    failure: BaseException | None,
) -> None:
    replacements, future = owner(), future_of()
    if replacements and future and (running := replacements._running()):
        continuation = replacements._compiling.pop(future)
        replacements.failure = replacements.failure or failure
        future.set_result(None if failure else Replacement(running, running.tables.frames[index], continuation))
