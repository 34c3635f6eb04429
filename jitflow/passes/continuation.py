"""Cuts a loop out of a plan, as a graph that runs the rest of it from any iteration on.

    x -> Enter -> loop -> Exit -> y        =>        _Arg -> Enter -> loop -> Exit -> _Retval

That graph is optimised and fused like any other, and a running loop is then replaced by it (`sched/replacement.py`).
It knows nothing of its variables' first values, so no rewrite can assume that the loop is at its start.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jitflow.graph.frames import Frame
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, static_of
from jitflow.graph.loops import LoopVariable, is_invariant_enter, nodes_within, variable_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.static import Static
from jitflow.passes.edits import add_constant, add_in_place_of
from jitflow.passes.specialise import specialise

# A larger constant is passed in, so that the running plan and the continuation share its packed copy.
_MOST_CONSTANT_ELEMENTS = 1 << 16

Facts = Mapping[str, Static]


def facts_about_loops(
    plan_graph: DataflowGraph, feed_shapes: Sequence[Shape] | None, variable_shapes: Mapping[str, Shape]
) -> Facts:
    """Return what holds in every iteration for each Enter and Merge, by name, in a run with these shapes."""

    def collect() -> dict[str, Static]:
        nodes = [node for node in infer_statics(graph) if node._node_class in (NodeClass.ENTER, NodeClass.MERGE)]
        return {node.name: static_of(Port(node, 0)) for node in nodes}

    graph = plan_graph.copy()
    for node in graph.nodes:
        if node.op == "_Arg" and feed_shapes is not None:
            node.attrs["shape"] = ShapeAttr(feed_shapes[node.attrs["index"]])
    facts = collect()  # specialising finds more, but removes the Enters whose values it folds
    specialise(graph, feed_shapes, variable_shapes, {})
    return facts | collect()


def continuation_of(loop: Frame, facts: Facts) -> tuple[DataflowGraph, list[Shape]] | None:
    """Return the loop as a graph of its own, and its arguments' shapes; or None if it can only start at its start.

    Each argument's `_tensor` attr names the invariant's Enter, or the variable's NextIteration, whose value it takes.
    Each result's names an Exit.
    """
    variables = _plain_variables(loop)
    if variables is None:
        return None
    graph = loop.enters[0].graph.copy([*loop.enters, *nodes_within([loop])])
    shapes: list[Shape] = []

    def argument(enter: Node, holder: Node, static: Static) -> Port:
        shapes.append(static.shape)
        attrs = {"T": enter._output_types[0], "index": len(shapes) - 1, "element": ShapeAttr(static.element)}
        return Port(add_in_place_of(enter, "_Arg", [], {**attrs, "_tensor": holder.name}), 0)

    for original in loop.enters:
        enter, static = graph._node(original.name), facts[original.name]
        if variable := variables.get(original):
            port = argument(enter, variable.next_iteration, facts[variable.merge.name])
        elif Port(original, 0).is_ref:
            if not (source := _reference_behind(original)):
                return None
            port = Port(graph._node(source.name) if source.name in graph else graph.copy_node(source, source.name), 0)
        elif static.value is not None and static.value.size <= _MOST_CONSTANT_ELEMENTS:
            port = add_constant(enter, static.value, enter._output_types[0], ())
        else:
            port = argument(enter, original, static)
        graph._set_input(enter, 0, port)
    for index, original in enumerate(loop.exits):
        end = graph._node(original.name)
        add_in_place_of(end, "_Retval", [Port(end, 0)], {"index": index, "_tensor": original.name})
    return graph, shapes


def _plain_variables(loop: Frame) -> dict[Node, LoopVariable] | None:
    """Return each variable by its Enter, if nothing in the loop can tell its first iteration from a later one."""
    variables = {}
    for enter in loop.variable_enters:
        variable = variable_of(enter.out_nodes[0]) if len(enter.out_edges) == 1 else None
        if variable is None or len(variable.next_iteration.out_edges) != 1:
            return None
        if any(edge.src_output == 1 for edge in variable.merge.out_edges):
            return None
        variables[enter] = variable
    ends = [*variables, *loop.next_iterations, *loop.exits]
    is_closed = bool(variables) and len(variables) == len(loop.next_iterations)
    is_own = not any(other in loop.exits for enter in loop.enters for other in enter.in_nodes)
    return variables if is_closed and is_own and not any(Port(node, 0).is_ref for node in ends) else None


def _reference_behind(enter: Node) -> Node | None:
    """Return the TF1 variable, or other resource, that a RefEnter takes into its loop."""
    while is_invariant_enter(enter):
        enter = enter.inputs[0].node
    return enter if enter._definition and enter._definition.source else None
