"""Reads and sets variables whose values are on a worker or an accelerator, by running a small graph there."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from jitflow.dtypes import Array
from jitflow.graph.devices import is_remote, parse_device
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, Port
from jitflow.passes.edits import add_in_place_of
from jitflow.passes.pipeline import BaseGraph
from jitflow.sched.driver import Run
from jitflow.sched.executable import Executable
from jitflow.sched.stepper import Stepper
from jitflow.session.devices.partitions import Task, on_devices
from jitflow.session.tiers.tiering import Tiering


def is_on_worker(base: BaseGraph, variable: Node) -> bool:
    return is_remote(base.device_of(variable))


def is_in_host_memory(base: BaseGraph, variable: Node) -> bool:
    """Return whether the host has a variable's latest value. An accelerator does not keep the host's up to date."""
    return not is_on_worker(base, variable) and parse_device(base.device_of(variable)).kind in (None, "CPU")


async def read_on_devices(run: Run, tiering: Tiering, base: BaseGraph, variables: list[Node]) -> dict[Node, Array]:
    graph = _graph_of(base, variables)
    for index, variable in enumerate(graph.nodes):
        value = Port(variable, 0)
        if not value.is_ref:
            value = Port(add_in_place_of(variable, "ReadVariableOp", [value], {"dtype": variable.attrs["dtype"]}), 0)
        add_in_place_of(variable, "_Retval", [value], {"index": index, "_tensor": f"{variable.name}:0"})
    return dict(zip(variables, await run_within(run, tiering, graph, []), strict=True))


async def assign_on_devices(run: Run, tiering: Tiering, base: BaseGraph, values: Mapping[Node, Array]) -> None:
    graph = _graph_of(base, values)
    for index, variable in enumerate(graph.nodes):
        value = add_in_place_of(variable, "_Arg", [], {"index": index, "T": variable.attrs["dtype"]})
        op = "Assign" if Port(variable, 0).is_ref else "AssignVariableOp"
        add_in_place_of(variable, op, [Port(variable, 0), Port(value, 0)], {"validate_shape": False})
    await run_within(run, tiering, graph, list(values.values()))


def _graph_of(base: BaseGraph, variables: Iterable[Node]) -> DataflowGraph:
    graph = DataflowGraph()
    for variable in variables:
        graph.copy_node(variable)._assigned_device = base.device_of(variable)
    return graph


async def run_once(tiering: Tiering, graph: DataflowGraph, feeds: Sequence[Array]) -> list[Array]:
    """Run a placed graph that is not worth compiling, and return its results."""

    def plan() -> Executable:
        return Executable(on_devices(graph, tiering, Task.RUN_ONCE), tiering.resources, tiering.runner.pool)

    with tiering.runner.admit() as run:
        run.begin(Stepper(await run.wait_for(tiering.runner.planning.call(plan), "its plan"), feeds))
        return await run.results()


async def run_within(run: Run, tiering: Tiering, graph: DataflowGraph, feeds: Sequence[Array]) -> list[Array]:
    results: list[Array] = []

    async def work() -> None:
        results.extend(await run_once(tiering, graph, feeds))

    if graph._node_count:
        await run.supervise(work(), "its variables' devices")
    return results
