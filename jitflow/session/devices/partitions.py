"""Runs a graph that spans devices.

Its plan is a graph with one async node between the feeds and the fetches. That node starts a run of each device's own
plan, so timeouts, cancellation and closing reach the partitions as they reach any other op.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing, nullcontext
from enum import Enum, auto
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from jitflow.dtypes import Array
from jitflow.errors import FailedPreconditionError
from jitflow.graph.devices import CALLERS_DEVICE, is_remote, parse_device
from jitflow.graph.effects import updates_state
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, static_of
from jitflow.graph.node import Port
from jitflow.graph.order import by_index
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import OpDef
from jitflow.ops.flow.collective_rendezvous import RENDEZVOUS_OP, CollectiveRendezvous, participating
from jitflow.ops.flow.steps import DEPTH_ATTR, END_STEP, IN_PLAIN_STEP
from jitflow.ops.flow.transfers import RENDEZVOUS, RUN_PARTITIONS, Rendezvous
from jitflow.ops.static import Static
from jitflow.sched.driver import Run, enclosing_runs
from jitflow.sched.runner import Runner
from jitflow.sched.stepper import FINISHING_SECONDS, Stepper
from jitflow.session.tiers.plan import Plan, select
from jitflow.session.tiers.tiering import Tiering

if TYPE_CHECKING:
    from jitflow.passes.partitioning import Partition

_DEADLOCK_SECONDS = 1.0
_POLL_SECONDS = 0.001

Results = dict[int, Array]  # by the whole graph's fetch


class Task(Enum):
    RUN = auto()
    RUN_ONCE = auto()  # as initialisers are, which is not worth compiling for
    COMPILE = auto()
    COMPILE_FOR_ANY_SHAPE = auto()


class RemotePartitions(Protocol):
    async def connect(self) -> None:
        """Connect to the workers. It is called before each task."""

    async def perform(self, task: Task, feeds: Sequence[Array]) -> Results:
        """Perform a task on the workers. Before it first waits, it adds their routes to the current rendezvous."""

    async def hold_steps_back(self, seconds: float) -> bool:
        """Let the current run begin no more steps on the workers, and return whether they say that theirs are done."""


class Partitions:
    def __init__(self, parts: list[Partition], tiering: Tiering, shapes: list[Shape], task: Task) -> None:
        self.parts, self.shapes, self.usual_task = parts, shapes, task
        self._tiering = tiering
        self._participants = [
            node.attrs["participant"] for part in parts for node in part.graph.nodes if node.op == RENDEZVOUS_OP
        ]
        self._remote: RemotePartitions | None = None
        if any(is_remote(part.device) for part in parts):
            self._remote = tiering.cluster.register(parts, tiering.resources)
        self._finishes_steps = _has_steps_to_finish(parts)
        self.plans = {part.device: Plan(part.graph, tiering) for part in parts if not is_remote(part.device)}

    async def perform(self, task: Task, feeds: Sequence[Array]) -> list[Array]:
        """Perform a task on all partitions, within a run. The first failure ends that run and cancels the others."""
        run = next(enclosing_runs())
        results: Results = {}

        async def watch(work: Callable[[], Coroutine[Any, Any, Results | None]]) -> bool:
            try:
                results.update(await work() or {})
                return True
            except (asyncio.CancelledError, GeneratorExit):
                raise
            except BaseException as error:
                run.end(error)
                return False

        if self._remote and not await watch(self._remote.connect):
            return []
        RENDEZVOUS.set(rendezvous := Rendezvous())
        with (
            participating(
                self._participants if task is self.usual_task else (), self._tiering.resources
            ) as collectives,
            nullcontext()
            if self._remote
            else closing(_DeadlockWatch(run, self._tiering.runner, rendezvous, collectives)),
        ):
            try:
                async with asyncio.TaskGroup() as group:
                    tasks = (
                        [group.create_task(watch(partial(self._remote.perform, task, feeds)))] if self._remote else []
                    )
                    tasks += [
                        group.create_task(watch(partial(self._perform_here, part, task, feeds)))
                        for part in self.parts
                        if part.device in self.plans
                    ]
                    if self._finishes_steps:
                        await self._wait_or_finish_steps(run, tasks)
            except asyncio.CancelledError as cancellation:
                tasks = []
                del group  # it, its frame and its tasks lead back to the cancellation, and so would keep the plans
                raise cancellation.with_traceback(None) from None
        return [results[index] for index in sorted(results)]

    async def _wait_or_finish_steps(self, run: Run, tasks: list[asyncio.Task[bool]]) -> None:
        """Wait for the partitions. If the run is stopped, keep them all going until its steps under way are done."""
        try:
            await asyncio.wait(tasks)
        except asyncio.CancelledError:
            deadline = monotonic() + FINISHING_SECONDS
            while monotonic() < deadline and not any(t.done() and (t.cancelled() or not t.result()) for t in tasks):
                are_done = [inner.hold_steps_back() for inner in self._tiering.runner.runs if inner.parent is run]
                if self._remote:
                    are_done.append(await self._remote.hold_steps_back(deadline - monotonic()))
                if all(are_done):
                    break
                await asyncio.sleep(_POLL_SECONDS)
            raise

    async def _perform_here(self, part: Partition, task: Task, feeds: Sequence[Array]) -> Results:
        results = await perform(self.plans[part.device], self._tiering, task, part.share_of(feeds))
        return dict(zip(part.fetches, results, strict=False))


def _has_steps_to_finish(parts: list[Partition]) -> bool:
    """Return whether a stop could split a step, and no step awaits anything but the other devices."""
    nodes = [node for part in parts for node in part.graph.nodes]
    awaits = any(node.attrs.get(DEPTH_ATTR) == IN_PLAIN_STEP and node.op != RENDEZVOUS_OP for node in nodes)
    return not awaits and any(node.op == END_STEP for node in nodes) and sum(map(updates_state, nodes)) > 1


class _DeadlockWatch:
    """Fails a run whose partitions only wait for each other, as when a loop goes on without one of its variables."""

    def __init__(self, run: Run, runner: Runner, rendezvous: Rendezvous, collectives: CollectiveRendezvous) -> None:
        self._run, self._runner, self._rendezvous, self._collectives = run, runner, rendezvous, collectives
        self._timer = run.loop.call_later(_DEADLOCK_SECONDS, self._look)

    def close(self) -> None:
        self._timer.cancel()

    def _look(self) -> None:
        self._timer = self._run.loop.call_later(_DEADLOCK_SECONDS, self._look)
        if not (waiting := self._rendezvous.waiting_count + self._collectives.waiting_count):
            return
        inner = [run for run in self._runner.runs if run.parent is self._run]
        if all(run.is_parked for run in inner) and sum(run.task_count for run in inner) == waiting:
            message = "the run can never finish: its devices wait for tensors that none of them will make"
            advice = (
                "A loop that spans devices needs a value for each of its variables in every iteration,"
                " and the members of a collective must all run, equally often"
            )
            self._run.end(FailedPreconditionError(f"{message}. {advice}"))


async def perform(plan: Plan, tiering: Tiering, task: Task, feeds: Sequence[Array]) -> list[Array]:
    """Perform one partition's share of a task. Compiling gives no results."""
    with tiering.runner.admit() as run:
        if task is Task.COMPILE_FOR_ANY_SHAPE:
            while compiling := plan.compile_for_any_shape():
                await compiling.until_done(run)
            return []
        shapes, executable = tuple([feed.shape for feed in feeds]), plan.unfused
        if task is not Task.RUN_ONCE:
            executable = await select(run, plan, shapes, insist=task is Task.COMPILE)
        if task is Task.COMPILE:
            return []
        stepper = Stepper(executable, feeds)
        del executable  # a traceback must not hold it
        run.begin(stepper)
        return await run.results()


def on_devices(graph: DataflowGraph, tiering: Tiering, task: Task = Task.RUN) -> DataflowGraph:
    """Return the graph to run in place of `graph`, which it takes over. On the caller's own CPU that is `graph`."""
    has_participants = any(node.op == RENDEZVOUS_OP for node in graph.nodes)
    if not has_participants and all(node._assigned_device == CALLERS_DEVICE for node in graph.nodes):
        return graph
    from jitflow.passes.partitioning import partition

    parts = partition(graph)
    # A GPU's kernels are awaited, so only a coordinator can keep them going to the end of a step.
    has_gpu_steps = any(parse_device(part.device).kind != "CPU" for part in parts) and _has_steps_to_finish(parts)
    if has_participants or has_gpu_steps or len(parts) > 1 or any(is_remote(part.device) for part in parts):
        infer_statics(graph)
        shapes = [static_of(node.inputs[0]).shape for node in by_index(graph, "_Retval")]
        return _coordinator(graph, Partitions(parts, tiering, shapes, task))
    for part in parts:
        for node in graph.nodes:
            node._assigned_device = part.device
    return graph


def partitions_of(plan: Plan) -> Partitions | None:
    is_split = RUN_PARTITIONS in plan.graph._custom_ops
    return plan.graph._node(RUN_PARTITIONS).attrs["partitions"] if is_split else None


async def _run_partitions(feeds: list[Array], *, partitions: Partitions) -> list[Array]:
    return await partitions.perform(partitions.usual_task, feeds)


def _result_shapes(feeds: list[Static], *, partitions: Partitions) -> list[Shape]:
    return partitions.shapes


_DEFINITION = OpDef(RUN_PARTITIONS, "feeds: *Tin -> results: *Tout", "", _run_partitions, _result_shapes, True)


def _coordinator(whole: DataflowGraph, partitions: Partitions) -> DataflowGraph:
    feeds, fetches = by_index(whole, "_Arg"), by_index(whole, "_Retval")
    graph = whole.copy(feeds)
    graph._custom_ops[RUN_PARTITIONS] = _DEFINITION
    attrs = {"Tin": tuple(node.attrs["T"] for node in feeds), "Tout": tuple(node.attrs["T"] for node in fetches)}
    inputs = [Port(graph._node(node.name), 0) for node in feeds]
    call = graph.add_node(RUN_PARTITIONS, inputs, {**attrs, "partitions": partitions}, name=RUN_PARTITIONS)
    for slot, node in enumerate(fetches):
        graph.add_node("_Retval", [Port(call, slot)], node.attrs, name=node.name)
    for node in graph.nodes:
        node._assigned_device = CALLERS_DEVICE
    return graph
