"""Side effects inside a loop or branch: which nodes have them, and the edges that keep them in their written order."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from jitflow import dtypes
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.ops.definition import OpDef
from jitflow.ops.traits import Effect

Resource = Port | None  # the handle that a use goes back to; None for an effect that waits for no other

_UNMISSED = (Effect.READ, Effect.RANDOM, Effect.TENSOR_ARRAY)
_PASS_HANDLES = (NodeClass.IDENTITY, NodeClass.ENTER, NodeClass.EXIT, NodeClass.SWITCH)


class Use(NamedTuple):
    """A node, or a whole loop or cond, that reads or changes some state."""

    writes: bool
    entries: Sequence[Node]  # holding these back holds the use back
    finish: Callable[[], Node]  # gives a node that is done only when the use is; it may have to build one


def resource_of(handle: Port) -> Port:
    """Return the output that `handle` is a copy of."""
    while True:
        node = handle.node
        is_loop_variable = node._node_class is NodeClass.MERGE and node.inputs[0].node._node_class is NodeClass.ENTER
        if not is_loop_variable and node._node_class not in _PASS_HANDLES:
            return handle
        handle = node.inputs[0]


def is_effect(definition: OpDef) -> bool:
    """Return whether an op does something that would be missed if nothing read its outputs."""
    if definition.source or not (definition.stateful or any(arg.is_ref for arg in definition.signature.inputs)):
        return False
    return definition.effect not in _UNMISSED


def is_read(node: Node) -> bool:
    """Return whether a node reads state and changes none."""
    return traits_of(node).effect is Effect.READ


def only_reads(nodes: Iterable[Node]) -> bool:
    """Return whether a run of these nodes changes no variable, waits for nothing and is not seen from outside."""
    return not any(
        definition is None
        or definition.is_async
        or (is_effect(definition) and definition.effect is not Effect.RUN_LOCAL)
        for definition in (node._definition for node in nodes)
    )


def updates_state(node: Node) -> bool:
    """Return whether a node may change a variable or a mutable table."""
    if not (node._definition and node._ports) or node._node_class is not NodeClass.OTHER:
        return False
    if node._definition.effect is Effect.CONTAINER:
        return False
    return is_effect(node._definition) and bool(node._ports.ref_inputs or dtypes.resource in node._input_types)


def is_seeded_draw(node: Node) -> bool:
    """Return whether a node advances a random stream whose numbers repeat, so that its position matters."""
    definition = node._definition
    if not definition or not definition.stateful or definition.source or "seed2" not in definition.attr_kinds:
        return False
    return bool(node.attrs["seed"] or node.attrs["seed2"])


def may_have_steps(nodes: Iterable[Node]) -> bool:
    """Return whether these nodes update state, or change more than one queue or seeded random stream."""
    stateful = [node for node in nodes if node._is_stateful]
    singles = [
        node for node in stateful if is_seeded_draw(node) or traits_of(node).dequeues or traits_of(node).enqueues
    ]
    return len(singles) > 1 or any(map(updates_state, stateful))


def uses_of(node: Node) -> dict[Resource, Use]:
    """Return the state that `node` reads or changes."""
    if node._definition and not is_read(node) and not is_effect(node._definition):
        return {}
    resources: list[Resource] = [resource_of(port) for port in node.inputs if port.dtype is dtypes.resource]
    return dict.fromkeys(resources or [None], Use(not is_read(node), [node], lambda: node))


def uses_behind(result: Node, nodes: Sequence[Node], imported: Container[Node]) -> dict[Resource, Use]:
    """Return the state that `nodes` read or change on the way to `result`, as one use of each resource.

    They are among the `imported` nodes, which may hold loops and conds, so only edges into and out of those can be
    waited on: the entries are the nodes at which a handle or a reference comes in.
    """
    entries: dict[Resource, list[Node]] = {}
    written: set[Resource] = set()
    for node in nodes:
        ports = [port for port in node.inputs if is_state(port)]
        for port in ports:
            if port.node not in imported:
                entries.setdefault(resource_of(port), []).append(node)
        if any(use.writes for use in uses_of(node).values()) and node._node_class not in _PASS_HANDLES:
            written |= {resource_of(port) for port in ports if resource_of(port).node not in imported} or {None}
    resources = [*entries, *(resource for resource in written if resource not in entries)]
    return {resource: Use(resource in written, entries.get(resource, ()), lambda: result) for resource in resources}


def is_state(port: Port) -> bool:
    return port.dtype is dtypes.resource or port.is_ref


def keep_order(resource: Resource, uses: Sequence[Use]) -> tuple[list[Use], list[Use]]:
    """Make each use wait for the earlier ones that it conflicts with. Return the first and the last uses."""
    if resource is None:
        return [], list(uses)
    stages: list[list[Use]] = []  # a write alone, or a run of reads
    for use in uses:
        if stages and not use.writes and not stages[-1][0].writes:
            stages[-1].append(use)
        else:
            stages.append([use])
    for earlier, later in pairwise(stages):
        hold_back(later, finished(earlier))
    return (stages[0], stages[-1]) if stages else ([], [])


def finished(uses: Sequence[Use]) -> list[Node]:
    return [use.finish() for use in uses]


def hold_back(uses: Sequence[Use], until: Sequence[Node]) -> None:
    for use in uses:
        for entry in use.entries:
            for node in until:
                entry.graph.add_control_edge(node, entry)
