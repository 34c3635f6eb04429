"""Finds what a loop polls: the reads of state that decide when it ends, which another run may change meanwhile."""

from __future__ import annotations

from jitflow.graph.frames import Frames
from jitflow.graph.node import Node, NodeClass, traits_of


def loop_deciders(frames: Frames) -> set[Node]:
    """Return the nodes in loops whose values decide whether a loop goes on, with the TF1 variables that they read.

    A value decides through data edges, and through the predicate of any Switch that makes a deciding node live.
    """
    tests = [n for n, frame in frames.of.items() if frame.parent and traits_of(n).ends_loops]
    found = {(node, True) for node in tests}  # each with whether its value matters, or only its being live
    waiting = list(found)
    while waiting:
        node, is_read = waiting.pop()
        if frames.of[node] is frames.root:
            # A reference is read where it is used, and so is the Identity of one, which shares its memory.
            is_alias = is_read and node._node_class in (NodeClass.ENTER, NodeClass.IDENTITY, NodeClass.SWITCH)
            producers = [(node.inputs[0].node, True)] if is_alias and not _reads_resource(node.inputs[0].node) else []
        else:
            producers = [(port.node, is_read) for port in node.inputs] + [
                (other, False) for other in node.control_inputs
            ]
            if node._node_class is NodeClass.SWITCH:
                producers.append((node.inputs[1].node, True))
        waiting += [producer for producer in dict.fromkeys(producers) if producer not in found]
        found.update(producers)
    return {node for node, is_read in found if is_read}


def _reads_resource(node: Node) -> bool:
    return node.op == "ReadVariableOp"
