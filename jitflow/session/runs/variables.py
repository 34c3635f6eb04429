"""A session's variables from outside a run: their initial values, and assignments."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any

from jitflow import errors
from jitflow.build.variables import INITIALIZER_ATTR
from jitflow.convert import to_array
from jitflow.dtypes import Array
from jitflow.graph.node import Node
from jitflow.graph.order import ancestors
from jitflow.native.arrays import Held
from jitflow.native.large_blocks import adopt
from jitflow.ops.environment import Environment, Resources
from jitflow.ops.state.holding import hold
from jitflow.ops.state.variables import set_variable
from jitflow.ops.static import compatible, shape_text
from jitflow.ops.user import UserOpDef
from jitflow.passes.pipeline import BaseGraph, Request
from jitflow.sched.driver import Run, enclosing_runs
from jitflow.sched.executable import Executable, is_variable
from jitflow.sched.failures import without_frames
from jitflow.sched.forking import survive_forks, undisturbed
from jitflow.sched.numpy_kernel import NumpyKernel
from jitflow.sched.stepper import Stepper
from jitflow.sched.workers import weakly
from jitflow.session.devices.device_variables import assign_on_devices, is_on_worker
from jitflow.session.devices.partitions import Task, on_devices
from jitflow.session.runs.between_steps import as_one_update
from jitflow.session.tiers.tiering import Tiering

_WAIT = "the variables' initial values"


class Initialiser:
    """Gives each `jf.Variable` its initial value, once, before the first run that could use it.

    That is done in the background, so that it gets done even if every run is cancelled. But where users' ops are
    needed, the first run does it on its own event loop, and the next takes over if that one is cancelled.
    """

    def __init__(self, tiering: Tiering) -> None:
        self._tiering, self._runner = tiering, tiering.runner
        self._failures: dict[str, Exception] = {}  # by variable; they matter only to runs that use it
        self._finished: set[str] = set()
        self._ready: BaseGraph | None = None
        self._lock = threading.Lock()
        self.after_fork()
        survive_forks(self)
        self._runner.explain = weakly(self._explain)

    def after_fork(self) -> None:
        self._job: Future[None] | None = None
        self._worker: Run | None = None

    async def ensure(self, run: Run, base: BaseGraph, *, may_call_users: bool = True) -> bool:
        """Run the initialisers that are due, and return whether all the graph's variables have now had their turn."""
        while self._ready is not base:
            with undisturbed, self._lock:
                job, is_new = self._job, self._job is None or self._job.done()
                nodes = self._unfinished(base) if is_new else []
                calls_users = any(isinstance(node._definition, UserOpDef) for node in ancestors(nodes))
                if is_new and not nodes:
                    self._ready = base
                    break
                if (calls_users and not may_call_users) or (not is_new and self._worker in list(enclosing_runs())):
                    return False
                if calls_users:
                    job = self._job = Future()
                    self._worker = run
                elif is_new:
                    job = self._job = self._runner.blocking.call(self._in_background, base, nodes, rank=-1)
            assert job
            if not calls_users:
                await run.wait_for(job, _WAIT)
                continue
            try:
                await run.supervise(self._initialise(base, [[node] for node in nodes]), _WAIT)
            finally:
                self._worker = None
                job.set_result(None)
        return True

    def _explain(self, error: BaseException) -> None:
        """Add the reason to the error of a run that found a variable without a value."""
        if isinstance(error, errors.FailedPreconditionError):
            for variable, failure in list(self._failures.items()):
                if f"'{variable}'" in error.message and not error.__cause__:
                    reason = failure if isinstance(failure, errors.OpError) else type(failure).__name__
                    error.message = f"{error.message}. Its initialiser failed: {reason}"
                    error.args, error.__cause__ = (error.message,), failure
                    return

    def _unfinished(self, base: BaseGraph) -> list[Node]:
        return [n for n in base.graph.nodes if n.attrs.get(INITIALIZER_ATTR) and n.name not in self._finished]

    def _in_background(self, base: BaseGraph, nodes: list[Node]) -> None:
        asyncio.run(self._initialise(base, _waves(nodes)))

    async def _initialise(self, base: BaseGraph, waves: list[list[Node]]) -> None:
        waiting = deque(waves)
        while waiting:
            wave = waiting.popleft()
            try:
                await self._attempt(base, wave)
            except Exception as error:
                if self._runner.is_closed and isinstance(error, errors.UnavailableError):
                    raise
                if len(wave) > 1:
                    waiting.extendleft([node] for node in reversed(wave))  # to find those at fault
                    continue
                self._failures |= dict.fromkeys(_state_set_by(wave[0]), without_frames(error))
            self._finished.update(node.name for node in wave)

    async def _attempt(self, base: BaseGraph, nodes: list[Node]) -> None:
        def plan() -> Executable:
            graph = base.plan_graph(Request(targets=tuple(node.name for node in nodes)))
            return Executable(
                on_devices(graph, self._tiering, Task.RUN_ONCE), self._tiering.resources, self._runner.pool
            )

        with self._runner.admit(for_others=True) as run:
            run.begin(Stepper(await run.wait_for(self._runner.planning.call(plan), "its plan"), []))
            await run.results()


def _state_set_by(initialiser: Node) -> list[str]:
    """Return the state that an initialiser sets. It is an assignment, or a NoOp after an applied model's set-up."""
    if initialiser.inputs:
        return [initialiser.inputs[0].node.name]
    return [node.name for node in ancestors([initialiser]) if node._definition and node._definition.source]


def _waves(initialisers: list[Node]) -> list[list[Node]]:
    """Return groups of initialisers that can run at once. One that reads a variable follows the one that sets it."""
    waves: list[list[Node]] = [[]]
    being_set: set[str] = set()
    for node in initialisers:
        if any(source.name in being_set for source in ancestors([node.inputs[1].node if node.inputs else node])):
            waves.append([])
            being_set.clear()
        waves[-1].append(node)
        being_set.update(_state_set_by(node))
    return waves


async def assign_all(run: Run, tiering: Tiering, base: BaseGraph, values: Mapping[str, Any]) -> None:
    """Set variables, given by node name. Nothing is changed unless all the values are acceptable."""

    def convert() -> tuple[list[tuple[Held, Held]], dict[Node, Array]]:
        return split_by_process(tiering, base, [(node, values[node.name]) for node in map(base.graph._node, values)])

    converted = await run.wait_for(tiering.runner.planning.call(convert), "copying")
    async with as_one_update(run, tiering):
        await set_variables(run, tiering, base, *converted)


def split_by_process(
    tiering: Tiering, base: BaseGraph, values: Iterable[tuple[Node, Any]]
) -> tuple[list[tuple[Held, Held]], dict[Node, Array]]:
    """Check new values. Return the cells in this process, each with a copy of its value, and the values for workers."""
    here, for_workers = [], {}
    for node, value in values:
        array = checked_value(node, value)
        if is_on_worker(base, node):
            for_workers[node] = array
        else:
            dtype = node.attrs["dtype"]
            here.append((cell_of(node, tiering.resources), adopt(array, dtype) or hold(array, dtype)))
    return here, for_workers


async def set_variables(
    run: Run, tiering: Tiering, base: BaseGraph, here: list[tuple[Held, Held]], for_workers: Mapping[Node, Array]
) -> None:
    await assign_on_devices(run, tiering, base, for_workers)
    for cell, value in here:
        set_variable(cell, value)
    tiering.note_assignment()


def checked_value(node: Node, value: Any) -> Array:
    if not is_variable(node):
        raise node._error("it is not a variable")
    try:
        array = to_array(value, node.attrs["dtype"])
    except errors.OpError as error:
        raise node._error(error.message) from None
    declared = node.attrs["shape"].dims
    is_legacy_unknown = node.op == "Variable" and not declared  # the first op could not tell that from a scalar
    if not compatible(declared, array.shape) and not is_legacy_unknown:
        raise node._error(f"the variable has shape {shape_text(declared)}, but the value {shape_text(array.shape)}")
    return array


def cell_of(variable: Node, resources: Resources) -> Any:
    return NumpyKernel(variable, Environment(resources, variable.name, variable._assigned_device)).evaluate([])[0]
