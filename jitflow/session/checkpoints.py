"""Saves and restores a session's variables, at a moment when no run is halfway through updating them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from jitflow import errors
from jitflow.dtypes import Array
from jitflow.formats.checkpoint import open_checkpoint, write_checkpoint
from jitflow.formats.files import PathLike
from jitflow.formats.locate import checkpoint_prefix
from jitflow.graph.node import Node
from jitflow.ops.state.holding import array_of
from jitflow.ops.state.variables import snapshot_variable
from jitflow.passes.pipeline import BaseGraph
from jitflow.sched.driver import Run
from jitflow.sched.executable import is_variable
from jitflow.session.between_steps import between_steps
from jitflow.session.device_variables import is_in_host_memory, read_on_devices
from jitflow.session.planner import Planner
from jitflow.session.source import GraphSource
from jitflow.session.variables import cell_of, set_variables, split_by_process


class Checkpoints:
    def __init__(self, source: GraphSource, planner: Planner) -> None:
        self._source, self._planner, self._tiering = source, planner, planner.tiering

    async def save_all(self, prefix: PathLike, timeout: float | None) -> None:
        await self.save(None, partial(write_checkpoint, prefix), timeout)

    async def save(
        self, names: Sequence[str] | None, write: Callable[[Mapping[str, Array]], None], timeout: float | None = None
    ) -> None:
        """Call `write`, on a thread, with the values of the named variables or else of all."""
        with self._planner.runner.admit(timeout) as run:
            base, nodes = await self._variables(run, names)
            cells = {node: cell_of(node, self._tiering.resources) for node in nodes if is_in_host_memory(base, node)}
            async with between_steps(run, self._tiering, base):
                held = {node: snapshot_variable(cell) for node, cell in cells.items()}
                fetched = await read_on_devices(run, self._tiering, base, [n for n in nodes if n not in cells])

            def store() -> None:
                write({node.name: array_of(held[node]) if node in held else fetched[node] for node in nodes})

            await run.wait_for(self._planner.runner.blocking.call(store), "the files to be written")

    async def restore(self, prefix: PathLike, timeout: float | None) -> None:
        with self._planner.runner.admit(timeout) as run:
            base, nodes = await self._variables(run, None)
            reading = self._planner.runner.blocking.call(self._read, prefix, base, nodes)
            values, for_workers = await run.wait_for(reading, "the files")
            async with between_steps(run, self._tiering, base):
                await set_variables(run, self._tiering, base, values, for_workers)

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
        return split_by_process(self._tiering, base, ((node, checkpoint.read(node.name)) for node in nodes))
