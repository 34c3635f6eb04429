"""A session's variables from outside a run: their initial values, and assignments."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from jitflow import errors
from jitflow.build.variables import INITIALIZER_ATTR
from jitflow.convert import to_array
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node
from jitflow.graph.order import ancestors
from jitflow.ops.environment import Environment, Resources
from jitflow.ops.static import compatible, shape_text
from jitflow.ops.variables import assign_variable
from jitflow.passes.pipeline import BaseGraph, Request
from jitflow.sched.driver import Run
from jitflow.sched.executable import Executable, is_variable
from jitflow.sched.numpy_kernel import NumpyKernel
from jitflow.sched.runner import Runner
from jitflow.sched.stepper import Stepper


class Initialiser:
    """Gives each `jf.Variable` its initial value, once, before the first run that could use it."""

    def __init__(self, runner: Runner, resources: Resources) -> None:
        self.failures: dict[str, errors.OpError] = {}  # by variable; they matter only to runs that use it
        self._runner, self._resources = runner, resources
        self._started: set[str] = set()
        self._latest: tuple[BaseGraph, Future[None]] | None = None
        self._lock = threading.Lock()

    def start(self, base: BaseGraph) -> Future[None]:
        """Done when all of the graph's variables have had their turn."""
        with self._lock:
            if self._latest is None or self._latest[0] is not base:
                nodes = [n for n in base.graph.nodes if n.attrs.get(INITIALIZER_ATTR) and n.name not in self._started]
                self._started.update(node.name for node in nodes)
                earlier = self._latest[1] if self._latest else _done()
                self._latest = (
                    base,
                    self._runner.chores.call(self._initialise, base, nodes, earlier) if nodes else earlier,
                )
            return self._latest[1]

    def _initialise(self, base: BaseGraph, nodes: list[Node], earlier: Future[None]) -> None:
        earlier.result()
        for wave in _waves(nodes):
            if self._attempt(base, wave):
                for node in wave:
                    if error := self._attempt(base, [node]):
                        self.failures |= dict.fromkeys(_state_set_by(node), error)

    def _attempt(self, base: BaseGraph, nodes: list[Node]) -> errors.OpError | None:
        async def run() -> None:
            graph = base.plan_graph(Request(targets=tuple(node.name for node in nodes)))
            stepper = Stepper(Executable(graph, self._resources, self._runner.pool), [])
            await Run(self._runner.workers, self._runner.chores, None).complete(stepper)

        try:
            asyncio.run(run())
        except errors.OpError as error:
            return error
        return None


def _done() -> Future[None]:
    future: Future[None] = Future()
    future.set_result(None)
    return future


def _state_set_by(initialiser: Node) -> list[str]:
    """An initialiser is an assignment, or a NoOp that waits for all that sets up an applied model."""
    if initialiser.inputs:
        return [initialiser.inputs[0].node.name]
    return [node.name for node in ancestors([initialiser]) if node.definition and node.definition.source]


def _waves(initialisers: list[Node]) -> list[list[Node]]:
    """Groups that can run at once: one that reads a variable comes after the one that sets it."""
    waves: list[list[Node]] = [[]]
    being_set: set[str] = set()
    for node in initialisers:
        if any(source.name in being_set for source in ancestors([node.inputs[1].node if node.inputs else node])):
            waves.append([])
            being_set.clear()
        waves[-1].append(node)
        being_set.update(_state_set_by(node))
    return waves


def assign_all(graph: DataflowGraph, resources: Resources, values: Mapping[str, Any]) -> None:
    """`values` is by node name. Nothing is changed unless all of it is acceptable."""
    checked = [_checked(graph.node(name), resources, value) for name, value in values.items()]
    for cell, array in checked:
        assign_variable(cell, array)


def _checked(node: Node, resources: Resources, value: Any) -> tuple[Any, Any]:
    if not is_variable(node):
        raise node.error("it is not a variable")
    try:
        array = to_array(value, node.attrs["dtype"])
    except errors.OpError as error:
        raise node.error(error.message) from None
    declared = node.attrs["shape"].dims
    is_legacy_unknown = node.op == "Variable" and not declared  # the first op could not tell that from a scalar
    if not compatible(declared, array.shape) and not is_legacy_unknown:
        raise node.error(f"the variable has shape {shape_text(declared)}, but the value {shape_text(array.shape)}")
    (cell,) = NumpyKernel(node, Environment(resources, node.name, node.assigned_device)).evaluate([])
    return cell, array
