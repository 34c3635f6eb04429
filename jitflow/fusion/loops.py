"""The pass that replaces each regular loop, with all that is inside it, by one compiled node."""

from __future__ import annotations

from jitflow.fusion.loop_writer import IrregularError, LoopWriter, entry_predicate
from jitflow.graph.frames import Frame, Frames, find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.loops import nodes_within, order_with_loops
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.predicates import Predicates, find_predicates
from jitflow.ops.flow.emit import EMIT
from jitflow.ops.flow.loop_program import PURE_LOOP, STATEFUL_LOOP, FusedLoop

UNFUSED_ATTR = "_unfused"  # on the first Enter of a loop that stays on the drain: why

_MOST_NODES = 20_000  # compiling more would take longer than it is likely to save


def fuse_loops(graph: DataflowGraph) -> None:
    """Replace each loop that can be compiled by one node.

    Where a loop cannot be fused, those inside it still may be.
    """
    if not any(node._node_class is NodeClass.ENTER for node in graph.nodes):
        return
    # The members go on living in a copy, where their kernels' selectors can see their inputs.
    original = graph.copy()
    for node in graph.nodes:
        original._node(node.name)._statics = node._statics
    frames = find_frames(original)
    predicates = find_predicates(frames)
    fused: list[tuple[Frame, FusedLoop, list[Port]]] = []
    parents = [frames.root]
    for parent in parents:
        cyclic = order_with_loops(frames, parent)[1] if parent.children else set()
        for frame in parent.children:
            try:
                if frame in cyclic:
                    raise IrregularError("one of its inputs waits for one of its results")
                fused.append((frame, *_written(frames, frame, predicates)))
            except IrregularError as reason:
                graph._node(frame.enters[0].name).attrs[UNFUSED_ATTR] = str(reason)
                parents.append(frame)
    # Every new node first reads the old ones, so that it is rewired with all their other users.
    nodes = [_add_node(graph, frames, *each) for each in fused]
    for (frame, _, _), node in zip(fused, nodes, strict=True):
        for slot, exit_node in enumerate(frame.exits):
            graph._replace_uses(graph._node(exit_node.name), Port(node, slot))
    for frame, _, _ in fused:
        for old in frame.enters + nodes_within([frame]):
            graph.remove_node(graph._node(old.name))


def _written(frames: Frames, frame: Frame, predicates: Predicates) -> tuple[FusedLoop, list[Port]]:
    entry_predicate(frame, predicates)
    if len(nodes_within([frame])) > _MOST_NODES:
        raise IrregularError(f"it has more than {_MOST_NODES} nodes")
    if any(enter._ports and enter._ports.ref_inputs for enter in frame.enters):
        raise IrregularError("a TF1 reference variable enters it")
    writer = LoopWriter(frames, [node for node in nodes_within([frame]) if node.op == EMIT])
    return writer.write(frame), [port for port, _ in writer.inputs]


def _add_node(graph: DataflowGraph, frames: Frames, frame: Frame, loop: FusedLoop, inputs: list[Port]) -> Node:
    first = graph._node(frame.enters[0].name)
    entering = {enter.inputs[0] for enter in frame.enters}

    def outside(port: Port) -> Port:
        """Return the tensor outside the loop for an operand.

        A constant that stands inside the loop gets a clone, which runs when the loop's inputs arrive.
        """
        if port in entering:
            return Port(graph._node(port.node.name), port.slot)
        clone = graph.copy_node(port.node)
        if frame.parent is not frames.root:
            graph.add_control_edge(first.in_nodes[0], clone)
        return Port(clone, 0)

    ports = [outside(port) for port in inputs]
    attrs: dict[str, object] = {"loop": loop, "Tout": tuple(node._output_types[0] for node in frame.exits)}
    attrs["_members_graph"] = frame.enters[0].graph  # nodes do not keep their graph alive
    node = graph.add_node(
        STATEFUL_LOOP if any(member._is_stateful for member in loop.members) else PURE_LOOP,
        ports,
        attrs,
        name=graph._unique_name(first.name.rpartition("/")[0] or "loop"),
        control_inputs=[graph._node(other.name) for enter in frame.enters for other in enter.control_inputs],
    )
    node._assigned_device, node._origin = first._assigned_device, first._origin
    return node
