"""Saves and restores a session's state, at a moment when no run is halfway through updating it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from jitflow import errors
from jitflow.build.variables import OPTIONAL_ATTR
from jitflow.dtypes import Array
from jitflow.formats.checkpoint import Checkpoint, Prefix, open_checkpoint
from jitflow.formats.checkpoint.resources import SavedResource, resource_tensors
from jitflow.formats.checkpoint.writing import write_checkpoint
from jitflow.formats.files import PathLike
from jitflow.formats.locate import checkpoint_prefix
from jitflow.graph.node import Node
from jitflow.ops.state.holding import array_of
from jitflow.ops.state.snapshots import ResourceId, check_savable
from jitflow.ops.state.variables import snapshot_variable, stored_value
from jitflow.passes.pipeline import BaseGraph
from jitflow.sched.driver import Run
from jitflow.sched.executable import is_variable
from jitflow.session.checkpoints.resources import GraphResources
from jitflow.session.devices.device_variables import is_in_host_memory, read_on_devices
from jitflow.session.runs.between_steps import between_steps
from jitflow.session.runs.planner import Planner
from jitflow.session.runs.source import GraphSource
from jitflow.session.runs.variables import cell_of, set_variables, split_by_process
from jitflow.storage.atomic import checked_path
from jitflow.storage.drafts import WriteRequest

_CLEAN_UP_SECONDS = 1.0  # a save that is stopped waits this long at most for its drafts to go
_POLL_SECONDS = 0.002


class Snapshot(NamedTuple):
    variables: Mapping[str, Array]  # by node name
    resources: Sequence[SavedResource] | None  # None if the graph can have none


class Part(NamedTuple):
    """The part of a session's state that an export needs. The random streams always come with it."""

    variables: Sequence[str]
    resources: frozenset[ResourceId]


def absolute_path(path: PathLike) -> Path:
    """Return a path that means the same on another thread, later, even if the working folder changes."""
    text = checked_path(path)
    return Path(text if os.path.isabs(text) else os.path.join(os.getcwd(), text))


class Checkpoints:
    def __init__(self, source: GraphSource, planner: Planner) -> None:
        self._source, self._planner, self._tiering = source, planner, planner.tiering

    async def save_all(self, path: PathLike, timeout: float | None) -> None:
        given = Prefix.of(checked_path(path))
        prefix = Prefix(absolute_path(given.parent), given.name)
        request = WriteRequest(prefix.index)

        def write(snapshot: Snapshot) -> None:
            variables, resources = snapshot
            others = {} if resources is None else resource_tensors(resources, variables)
            write_checkpoint(prefix, {**variables, **others}, request)

        await self.save(None, write, request, timeout)

    async def save(
        self, part: Part | None, write: Callable[[Snapshot], None], request: WriteRequest, timeout: float | None = None
    ) -> None:
        """Call `write`, on a thread, with the state or a part of it. If the save is stopped, cancel `request`."""
        with self._planner.runner.admit(timeout) as run:
            base, nodes = await self._variables(run, part and part.variables)
            for node in nodes:
                check_savable(node.attrs["dtype"], f"the variable '{node.name}'")
            resources = GraphResources(base, self._tiering)
            cells = {n.name: cell_of(n, self._tiering.resources) for n in nodes if is_in_host_memory(base, n)}
            optional = {node.name for node in nodes if part is None and OPTIONAL_ATTR in node.attrs}
            async with between_steps(run, self._tiering, base):
                held = {
                    name: snapshot_variable(cell)
                    for name, cell in cells.items()
                    if name not in optional or stored_value(cell)
                }
                finish = await resources.snapshot(run, part and part.resources)
                fetched = await read_on_devices(run, self._tiering, base, [n for n in nodes if n.name not in cells])
            elsewhere, may_have_resources = {node.name: array for node, array in fetched.items()}, resources.may_exist

            def store() -> None:
                variables, others = {name: array_of(value) for name, value in held.items()} | elsewhere, finish()
                write(Snapshot(variables, others if others or may_have_resources else None))

            await self._write(run, store, request)

    async def _write(self, run: Run, store: Callable[[], None], request: WriteRequest) -> None:
        writing = self._planner.runner.blocking.call(store)
        try:
            await run.wait_for(writing, "the files to be written")
        except (asyncio.CancelledError, errors.OpError):
            request.cancel()
            deadline = monotonic() + _CLEAN_UP_SECONDS
            while not writing.done() and monotonic() < deadline:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)
            raise
        finally:
            del writing  # its error's traceback leads back here

    async def restore(self, path: PathLike, timeout: float | None) -> None:
        given = Path(checked_path(path))
        with self._planner.runner.admit(timeout) as run:
            base, nodes = await self._variables(run, None)
            resources = GraphResources(base, self._tiering)

            def read() -> tuple[Any, Any]:
                checkpoint = open_checkpoint(checkpoint_prefix(given))
                return self._read_variables(checkpoint, base, nodes), resources.read(checkpoint)

            reading = self._planner.runner.blocking.call(read)
            variables, (restore_here, for_workers) = await run.wait_for(reading, "the files")
            async with between_steps(run, self._tiering, base):
                await resources.restore_workers(run, for_workers)
                await set_variables(run, self._tiering, base, *variables)
                restore_here()
                self._tiering.note_assignment()

    async def _variables(self, run: Run, names: Sequence[str] | None) -> tuple[BaseGraph, list[Node]]:
        base = self._source.current()
        await self._planner.initialiser.ensure(run, base)
        return base, list(filter(is_variable, base.graph.nodes) if names is None else map(base.graph._node, names))

    def _read_variables(
        self, checkpoint: Checkpoint, base: BaseGraph, nodes: list[Node]
    ) -> tuple[list[Any], dict[Node, Array]]:
        """Return the cells in this process with their new values, and the values for workers."""
        nodes = [node for node in nodes if node.name in checkpoint or OPTIONAL_ATTR not in node.attrs]
        if missing := [node.name for node in nodes if node.name not in checkpoint]:
            names = ", ".join(missing[:20])
            raise errors.NotFoundError(f"the checkpoint {checkpoint.prefix} lacks these variables: {names}")
        for node in nodes:
            if (stored := checkpoint.tensors[node.name].dtype) is not node.attrs["dtype"]:
                raise node._error(f"the variable is {node.attrs['dtype']}, but the checkpoint has {stored} for it")
        return split_by_process(self._tiering, base, ((node, checkpoint.read(node.name)) for node in nodes))
