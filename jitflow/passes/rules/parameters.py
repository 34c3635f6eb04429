"""Makes scalar constants parameters of compiled code, so that graphs that differ only in them share that code.

A constant is written into the code, as a literal, only where the code gains from knowing it.
"""

from __future__ import annotations

import math

from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.ir.expressions import Literal
from jitflow.passes.edits import clone, must_run
from jitflow.passes.rules.cse import MOST_BYTES_COMPARED

_QUICK_EXPONENTS = (-0.5, 0.5, 1, 2, 3, 4)
_MOST_QUICK_FACTOR = 9  # an address calculation multiplies by such a factor in one cycle


def literal_operand(node: Node, slot: int) -> Literal | None:
    """Return a node's operand as a literal, if it is a known number that makes the node's code faster."""
    literal = literal_of(node.inputs[slot])
    return literal if literal and _gains(node, slot, literal) else None


def literal_of(port: Port) -> Literal | None:
    """Return a tensor as a literal, if it is one known number."""
    value = static_of(port).value
    return Literal.of(value, port.dtype) if value is not None and value.size == 1 and port.dtype else None


def _gains(node: Node, slot: int, literal: Literal) -> bool:
    op, number = node.op, literal.number.item()
    if isinstance(number, int):
        most = _MOST_QUICK_FACTOR if op == "Mul" else 1
        return abs(number) <= most or slot == traits_of(node).literal_input
    if op in ("Maximum", "Minimum"):
        return slot == 1 and number == 0
    if op in ("Div", "RealDiv"):
        return slot == 1 and isinstance(number, float) and abs(math.frexp(number)[0]) == 0.5  # a power of two
    return op == "Pow" and slot == 1 and number in _QUICK_EXPONENTS


def unshare_constants(graph: DataflowGraph) -> None:
    """f(c), g(c) -> f(c1), g(c2), for each small constant.

    CSE has merged the constants that happen to be equal. Left so, a region's inputs would depend on their values.
    All are made anew, so that their order does not either.
    """
    originals = {node for node in graph.nodes if _is_small_constant(node)}
    were_inferred = graph._inferred_revision == graph._revision
    for user in graph.nodes:
        for slot, (constant, _) in enumerate(list(user.inputs)):
            if constant in originals:
                is_last = len(constant.out_edges) == 1
                own = clone(constant)
                own._statics = constant._statics
                graph._set_input(user, slot, Port(own, 0))
                if is_last:
                    graph.remove_node(constant)
                    graph._rename(own, constant.name)
    if were_inferred:
        graph._inferred_revision = graph._revision


def _is_small_constant(node: Node) -> bool:
    is_constant = node._node_class is NodeClass.CONSTANT and not must_run(node)
    # Conds are recognised by their sharing a predicate.
    return is_constant and node.attrs["dtype"].kind != "b" and node.attrs["value"].nbytes <= MOST_BYTES_COMPARED
