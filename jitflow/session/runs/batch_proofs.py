"""Finds out, on a thread, whether calls of a plan with given feeds may share a run, and remembers the answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, OpError
from jitflow.graph.devices import CALLERS_DEVICE, is_remote, parse_device
from jitflow.graph.graph import DataflowGraph
from jitflow.ops.arguments import Sizes
from jitflow.ops.attrs import Shape
from jitflow.ops.static import Static
from jitflow.sched.driver import Run
from jitflow.sched.forking import survive_forks
from jitflow.session.devices.partitions import partitions_of
from jitflow.session.runs.planner import Planned, Planner

if TYPE_CHECKING:
    from jitflow.ops.batching.values import BatchAxis

_MOST_VERDICTS = 1024
_MOST_ITEMS = 8  # of an integer or boolean feed whose value may decide the proof


class Verdict(NamedTuple):
    shape_changes: int  # it holds only until a variable next changes its shape
    axes: Sequence[BatchAxis | None] | None  # for each fetch; None if the calls must run singly
    reason: str = ""
    node: str | None = None

    def check(self) -> None:
        if self.axes is None:
            raise InvalidArgumentError(self.reason, self.node)


class _Feed(NamedTuple):
    """What a proof may assume of one feed."""

    is_joined: bool
    shape: Sizes  # in a call of one row
    items: tuple[int, ...] | None = None


class _Premises(NamedTuple):
    shape_changes: int
    feeds: tuple[_Feed, ...]


class BatchProver:
    def __init__(self, planner: Planner, planned: Planned, most_rows: int) -> None:
        self._planner, self._planned, self._most_rows = planner, planned, most_rows
        self._resources = planner.tiering.resources
        self._verdicts: dict[_Premises, Verdict] = {}
        self.after_fork()
        survive_forks(self)

    def after_fork(self) -> None:
        self._jobs: dict[_Premises, Future[Verdict]] = {}

    def is_refused(self, arrays: Sequence[Array], joined: Sequence[bool]) -> bool:
        """Return whether such calls are already known to need runs of their own."""
        job = self._jobs.get(self._premises(arrays, joined))
        return job is not None and job.done() and not job.exception() and job.result().axes is None

    def still_holds(self, verdict: Verdict) -> bool:
        return verdict.shape_changes == self._resources.shape_changes

    async def verdict(self, run: Run, arrays: Sequence[Array], joined: Sequence[bool]) -> Verdict:
        """Return the verdict for such calls. The variables must have had their initial values."""
        premises = self._premises(arrays, joined)
        job = self._jobs.get(premises)
        if job is None or (job.done() and job.exception()):
            if len(self._jobs) >= _MOST_VERDICTS:
                self._jobs, self._verdicts = {}, {}
            job = self._jobs[premises] = self._planner.runner.planning.call(self._decide, premises)
        return await run.wait_for(job, "the proof that its calls can be batched")

    def _premises(self, arrays: Sequence[Array], joined: Sequence[bool]) -> _Premises:
        return _Premises(self._resources.shape_changes, tuple(map(_feed_of, arrays, joined)))

    def _decide(self, exact: _Premises) -> Verdict:
        """Assume as little as will do, so that one proof serves many shapes and values."""
        declared = [node.attrs["shape"].dims for node in self._planned.result()[1].unfused.feeds]
        by_shape = tuple(feed._replace(items=None) for feed in exact.feeds)
        for feeds in (tuple(map(_as_declared, by_shape, declared)), by_shape, exact.feeds):
            premises = exact._replace(feeds=feeds)
            verdict = self._verdicts.get(premises) or self._verdicts.setdefault(premises, self._analyse(premises))
            if verdict.axes is not None:
                break
        return verdict

    def _analyse(self, premises: _Premises) -> Verdict:
        from jitflow.graph.batch_analysis import find_batch_axes
        from jitflow.ops.batching.values import BatchAxis, Batched, Value

        feeds = []
        for feed, node in zip(premises.feeds, self._planned.result()[1].unfused.feeds, strict=True):
            value = None if feed.items is None else np.array(feed.items, node.attrs["T"].dtype)
            static = Static(feed.shape, None if value is None else value.reshape(feed.shape))
            feeds.append(Batched(static, BatchAxis(0)) if feed.is_joined else Value(static))
        graph = self._whole_graph()
        try:
            axes = find_batch_axes(graph, feeds, self._variable_shapes(graph), self._most_rows)
        except OpError as error:
            return Verdict(premises.shape_changes, None, error.message, error.node)
        return Verdict(premises.shape_changes, axes)

    def _whole_graph(self) -> DataflowGraph:
        """Return the plan's graph as it was before it was partitioned or lowered for a device."""
        base, plan = self._planned.result()
        is_whole = not partitions_of(plan) and all(node._assigned_device == CALLERS_DEVICE for node in plan.graph.nodes)
        return plan.graph if is_whole else base.plan_graph(plan.request)

    def _variable_shapes(self, graph: DataflowGraph) -> Mapping[str, Shape]:
        """Return the shapes of the variables in this process's memory. Others may change theirs unnoticed."""
        plan = self._planned.result()[1]
        plans = partitions.plans.values() if (partitions := partitions_of(plan)) else [plan]
        shapes = {name: shape for each in plans for name, shape in each.unfused.variable_shapes().items()}
        return {
            node.name: shapes[node.name]
            for node in graph.nodes
            if node.name in shapes and _is_host(node._assigned_device)
        }


def _is_host(device: str) -> bool:
    return not is_remote(device) and parse_device(device).kind in (None, "CPU")


def _feed_of(array: Array, is_joined: bool) -> _Feed:
    if is_joined:
        return _Feed(True, (1, *array.shape[1:]))
    is_small = array.dtype.kind in "biu" and array.size <= _MOST_ITEMS
    return _Feed(False, array.shape, tuple(array.ravel().tolist()) if is_small else None)


def _as_declared(feed: _Feed, declared: Shape) -> _Feed:
    shape = (None,) * len(feed.shape) if declared is None else declared
    return feed._replace(shape=(1, *shape[1:]) if feed.is_joined else shape)
