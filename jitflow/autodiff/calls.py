"""Opens up composites, function calls, `If`, `Case` and `While`, so that the values inside them can be reached."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from jitflow.autodiff.collectives import stand_ins
from jitflow.autodiff.overrides import BodiesWithGradients, gradient_type
from jitflow.graph.effects import is_read
from jitflow.graph.function_bodies import Instruction
from jitflow.graph.function_needs import Needs
from jitflow.graph.functions import called_functions
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inlining import Site
from jitflow.graph.node import Node, Port
from jitflow.ops.composite import CheckedCompositeDef, CompositeDef
from jitflow.ops.gradients.table import find_rule
from jitflow.ops.registry import find_op
from jitflow.passes.edits import Builder, add_in_place_of, control_anchor
from jitflow.passes.inlining import CallScope
from jitflow.passes.rules.decompositions import decomposed_outputs


@contextmanager
def opened(graph: DataflowGraph, on_the_path: Callable[[], Iterable[Node]]) -> Iterator[None]:
    """Inline collectives and the calls `on_the_path` for the length of the block, so that they only copy results.

    A call stays so if running both it and its copy would differ from running one, as with random numbers.
    """
    bodies, before, lasting = BodiesWithGradients(graph), {}, set()

    def hand_on(node: Node, outputs: list[Port]) -> None:
        before[node] = node.op, node._definition, node.attrs, list(node.inputs)
        _become(node, "IdentityN", find_op("IdentityN"), {"T": node._output_types}, outputs)

    try:
        for node, result in list(stand_ins(graph)):
            hand_on(node, [result])
        for node in on_the_path() if graph._library.loaders else ():
            if called_functions(node.op, node.attrs, node._definition):
                count = graph._node_count
                hand_on(node, _inlined(node, bodies.instr(node.name, node.op, node.attrs)))
                lasting |= {node} if any(map(_is_unrepeatable, graph._nodes_since(count))) else set()
        while composites := _composites_without_gradients(graph, on_the_path):
            for node in composites:
                hand_on(node, _decomposed(node))
        yield
    except BaseException:
        lasting.clear()
        raise
    finally:
        for node in before.keys() - lasting:
            _become(node, *before[node])


def _composites_without_gradients(graph: DataflowGraph, on_the_path: Callable[[], Iterable[Node]]) -> list[Node]:
    found = {node for node in graph.nodes if isinstance(node._definition, CompositeDef | CheckedCompositeDef)}
    nodes = [node for node in on_the_path() if node in found] if found else []
    return [node for node in nodes if gradient_type(node) == node.op and not find_rule(node.op)]


def _decomposed(node: Node) -> list[Port]:
    builder = Builder(node)
    outputs = decomposed_outputs(builder, node)
    for added in builder.added:
        added._statics = None  # the builder infers them, with the shapes of imported nodes, when they are asked for
    return outputs


def _inlined(call: Node, instr: Instruction) -> list[Port]:
    # The pivot keeps the copy in the call's loop and branch.
    pivot = add_in_place_of(call, "NoOp", [], {}, [*call.control_inputs, *map(control_anchor, call.inputs)])
    site = Site(Needs(is_read_only=False), CallScope(call.graph, pivot), f"{pivot.name}/opened", call.device)
    slots = range(len(call._output_types))
    outputs, effects = site.inline(instr, dict(enumerate(call.inputs)), slots)
    return [site.after(outputs[slot], [*effects, pivot]) for slot in slots]


def _is_unrepeatable(node: Node) -> bool:
    return node._is_stateful and not is_read(node)


def _become(node: Node, op: str, definition: Any, attrs: dict[str, Any], inputs: list[Port]) -> None:
    """Change a node's op in place, since users hold the node and its tensors."""
    for edge in node.in_edges:
        if not edge.is_control:
            node.graph.remove_edge(edge)
    node.op, node._definition, node.attrs, node._ports, node.inputs = op, definition, attrs, definition.ports(attrs), []
    for slot, port in enumerate(inputs):
        node.graph.add_edge(*port, node, slot)
