"""Which tensors lie on a differentiable path from the xs to the ys."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from jitflow import dtypes
from jitflow.autodiff.overrides import differentiable_inputs, gradient_type
from jitflow.graph.lowering import is_open_variable
from jitflow.graph.node import UNCONNECTED, Node, Port
from jitflow.ops.gradients.table import passes_no_gradient


def active_ports(ys: Iterable[Port], xs: Iterable[Port], stops: Collection[Port]) -> set[Port]:
    needed = {y for y in ys if _can_carry(y)}
    users: dict[Port, list[Port]] = {}
    waiting = list(needed)
    while waiting:
        port = waiting.pop()
        for producer in () if port in stops else filter(_can_carry, _producers(port)):
            users.setdefault(producer, []).append(port)
            if producer not in needed:
                needed.add(producer)
                waiting.append(producer)
    active = needed.intersection(xs)
    waiting = list(active)
    while waiting:
        fresh = [port for port in users.get(waiting.pop(), ()) if port not in active]
        active.update(fresh)
        waiting += fresh
    return active


def active_nodes(active: set[Port], stops: Collection[Port]) -> list[Node]:
    """Return the nodes that a gradient goes through, in the order in which they were added."""
    nodes = {port.node for port in active if port not in stops and not active.isdisjoint(_producers(port))}
    return sorted(nodes, key=lambda node: node._id)


def _can_carry(port: Port) -> bool:
    if port is UNCONNECTED:
        return False
    return port.dtype is None or port.dtype in (dtypes.resource, dtypes.variant) or port.dtype.kind in "fc"


def _producers(port: Port) -> list[Port]:
    """Return the ports that a gradient flows back to. In a loop that is being built, it ends at the variables."""
    node, kind = port.node, gradient_type(port.node)
    if passes_no_gradient(kind) or is_open_variable(node):
        return []
    if kind != node.op:
        return [node.inputs[slot] for slot in differentiable_inputs(node)]
    return [node.inputs[port.slot]] if node.op == "IdentityN" else node.inputs
