"""Saves and restores a session's variables, at a moment when no run is halfway through updating them."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from enum import IntEnum, auto
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from jitflow import dtypes, errors
from jitflow.dtypes import Array
from jitflow.formats.checkpoint import open_checkpoint, write_checkpoint
from jitflow.formats.files import PathLike
from jitflow.formats.locate import checkpoint_prefix
from jitflow.graph.effects import is_effect
from jitflow.graph.frames import find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node
from jitflow.ops.state.holding import array_of, hold
from jitflow.ops.state.variables import assign_resource, read_variable
from jitflow.passes.pipeline import BaseGraph
from jitflow.sched.driver import Run, enclosing_runs
from jitflow.sched.executable import is_variable
from jitflow.session.device_variables import assign_on_devices, is_in_host_memory, is_on_worker, read_on_devices
from jitflow.session.partitions import partitions_of
from jitflow.session.plan import Plan
from jitflow.session.planner import Planner
from jitflow.session.source import GraphSource
from jitflow.session.variables import cell_of, checked_value

_LISTING_SECONDS = 0.016  # for a run on another thread to be listed: a few turns with the GIL
_POLL_SECONDS = 0.001
_FIRST_HOLD_SECONDS = 0.5
_NOT_VARIABLES = ("TensorArray", "Stack", "Queue", "LookupTable", "InitializeTable")


class _Writes(IntEnum):
    NEVER = auto()
    IN_LOOPS = auto()
    OUTSIDE_LOOPS = auto()


class Checkpoints:
    def __init__(self, source: GraphSource, planner: Planner) -> None:
        self._source, self._planner, self._tiering = source, planner, planner.tiering
        self._writes: weakref.WeakKeyDictionary[Plan, _Writes] = weakref.WeakKeyDictionary()

    async def save_all(self, prefix: PathLike, timeout: float | None) -> None:
        await self.save(None, partial(write_checkpoint, prefix), timeout)

    async def save(
        self, names: Sequence[str] | None, write: Callable[[Mapping[str, Array]], None], timeout: float | None = None
    ) -> None:
        """Call `write`, on a thread, with the values of the named variables or else of all."""
        with self._planner.runner.admit(timeout) as run:
            base, nodes = await self._variables(run, names)
            cells = {node: cell_of(node, self._tiering.resources) for node in nodes if is_in_host_memory(base, node)}
            async with self._between_updates(run):
                # Nothing is copied: an update leaves a value alone while something else holds it.
                held = {node: read_variable(cell) for node, cell in cells.items()}
                fetched = await read_on_devices(run, self._tiering, base, [n for n in nodes if n not in cells])

            def store() -> None:
                write({node.name: array_of(held[node]) if node in held else fetched[node] for node in nodes})

            await run.wait_for(self._planner.runner.blocking.call(store), "the files to be written")

    async def restore(self, prefix: PathLike, timeout: float | None) -> None:
        with self._planner.runner.admit(timeout) as run:
            base, nodes = await self._variables(run, None)
            reading = self._planner.runner.blocking.call(self._read, prefix, base, nodes)
            values, for_workers = await run.wait_for(reading, "the files")
            async with self._between_updates(run):
                await assign_on_devices(run, self._tiering, base, for_workers)
                for cell, value in values:
                    assign_resource(cell, value, validate_shape=False)
                self._tiering.note_assignment()

    async def _variables(self, run: Run, names: Sequence[str] | None) -> tuple[BaseGraph, list[Node]]:
        base = self._source.current()
        await self._planner.initialiser.ensure(run, base)
        return base, list(filter(is_variable, base.graph.nodes) if names is None else map(base.graph.node, names))

    def _read(self, prefix: PathLike, base: BaseGraph, nodes: list[Node]) -> tuple[list[Any], dict[Node, Array]]:
        """The cells in this process with their new values, and the values for workers."""
        checkpoint = open_checkpoint(checkpoint_prefix(Path(prefix)))
        if missing := [node.name for node in nodes if node.name not in checkpoint]:
            raise errors.NotFoundError(f"the checkpoint {prefix} lacks these variables: {', '.join(missing[:20])}")
        for node in nodes:
            if (stored := checkpoint.tensors[node.name].dtype) is not node.attrs["dtype"]:
                raise node.error(f"the variable is {node.attrs['dtype']}, but the checkpoint has {stored} for it")
        values, for_workers = [], {}
        for node in nodes:
            array = checked_value(node, checkpoint.read(node.name))
            if is_on_worker(base, node):
                for_workers[node] = array
            else:
                values.append((cell_of(node, self._tiering.resources), hold(array, node.attrs["dtype"])))
        return values, for_workers

    @asynccontextmanager
    async def _between_updates(self, run: Run) -> AsyncIterator[None]:
        """New runs that write are held back until those in flight are settled, and for the block.

        A loop that is between two steps may go on as soon as the block awaits, so it awaits only other devices.
        Runs are let through now and then, in case a run in flight is waiting for one of them.
        """
        patience = _FIRST_HOLD_SECONDS
        while True:
            resumed: Future[None] = Future()
            try:
                if await self._settle(run, resumed, monotonic() + patience):
                    yield
                    return
            finally:
                resumed.set_result(None)
            await _pause(run, _LISTING_SECONDS)
            patience *= 2

    async def _settle(self, run: Run, resumed: Future[None], deadline: float) -> bool:
        while monotonic() < deadline:
            with self._tiering.lock:
                writers = [plan for plan in self._tiering.plans if self._writes_of(plan) is not _Writes.NEVER]
                # A run that spans devices is held as a whole: its partitions must be free to finish it.
                inner = {each for plan in writers if (split := partitions_of(plan)) for each in split.plans.values()}
                newly_held = [plan for plan in writers if plan not in inner and plan.hold_until(resumed)]
            if newly_held or any(each.has_unlisted_runs for plan in writers for each in plan.executables):
                await _pause(run, _LISTING_SECONDS)
            elif all(self._is_settled(other, writers) for other in self._planner.runner.runs):
                return True
            else:
                await _pause(run, _POLL_SECONDS)
        return False

    def _is_settled(self, run: Run, writers: list[Plan]) -> bool:
        """A loop that waits for an async op or a reader is between two steps, since a step's updates start together."""
        plan = next((plan for plan in writers if run.executable in plan.executables), None)
        if plan is None:
            return True
        return run.is_parked and (self._writes[plan] is _Writes.IN_LOOPS or run in list(enclosing_runs()))

    def _writes_of(self, plan: Plan) -> _Writes:
        if plan not in self._writes:
            split = partitions_of(plan)
            self._writes[plan] = max(map(_find_writes, [part.graph for part in split.parts] if split else [plan.graph]))
        return self._writes[plan]


async def _pause(run: Run, seconds: float) -> None:
    """A sleep that ends if the run is stopped."""
    await run.supervise(asyncio.sleep(seconds), "the runs that update variables")


def _find_writes(graph: DataflowGraph) -> _Writes:
    writers = list(filter(_may_write, graph.nodes))
    if not writers:
        return _Writes.NEVER
    frames = find_frames(graph)
    return _Writes.IN_LOOPS if all(frames.of[node].parent for node in writers) else _Writes.OUTSIDE_LOOPS


def _may_write(node: Node) -> bool:
    node = node.attrs.get("_stands_for", node)  # on a GPU, where every tensor is a handle
    if not (node.definition and node.ports) or node.is_control_flow or node.op.startswith(_NOT_VARIABLES):
        return False
    return is_effect(node.definition) and bool(node.ports.ref_inputs or dtypes.resource in node.input_types)
