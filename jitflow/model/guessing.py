"""Picks the likely inputs and outputs of a graph that has no signature."""

from __future__ import annotations

import re

from jitflow.formats.model_files import ModelFiles, Signature
from jitflow.graph.frames import Frames
from jitflow.graph.graph import DataflowGraph, split_tensor_name
from jitflow.graph.node import Node, NodeClass, traits_of

_HOUSEKEEPING_NAME = re.compile(r"(^|/)(save|gradients|gradient_tape|Initializer|assert_\w+)(_\d+)?/|^saver_filename$")
_HOUSEKEEPING_OP = re.compile(r"Summary|IsVariableInitialized|VarIsInitializedOp|^Save|^Restore")
_PLAIN_READS = ("Const", "Identity", "ReadVariableOp")


def guess_signature(graph: DataflowGraph, frames: Frames, files: ModelFiles) -> Signature:
    """Return the placeholders, and the results that nothing but saving, initialising and training consumes."""
    assets = {split_tensor_name(name)[0] for name in files.assets}
    useful: set[Node] = set()
    fed: set[Node] = set()  # those that depend on a placeholder
    side_effects: set[Node] = set()
    for node in frames.of:
        sources = [port.node for port in node.inputs]
        has_known_name = node.name in assets or _HOUSEKEEPING_NAME.search(node.name)
        is_housekeeping = has_known_name or _HOUSEKEEPING_OP.search(node.op)
        (side_effects if is_housekeeping or not side_effects.isdisjoint(sources) else useful).add(node)
        if traits_of(node).placeholder or not fed.isdisjoint(sources):
            fed.add(node)
    nodes = [node for node in graph.nodes if node in useful]
    consumed = {port.node for node in nodes if node.op == "Assert" or not _only_updates(node) for port in node.inputs}
    ends = [node for node in nodes if node not in consumed and _is_result(node, frames)]
    outputs = [node for node in ends if node in fed or not (node.out_edges or node.op in _PLAIN_READS)] or ends
    return Signature(
        {node.name: f"{node.name}:0" for node in nodes if traits_of(node).placeholder},
        dict(pair for node in outputs for pair in _keyed_outputs(node)),
    )


def _only_updates(node: Node) -> bool:
    return (
        node._ports is not None and not node._is_control_flow and bool(node._ports.ref_inputs or not node._output_types)
    )


def _is_result(node: Node, frames: Frames) -> bool:
    if re.search("^Placeholder|Iterator|Dataset", node.op) or _only_updates(node) or frames.of_outputs(node).parent:
        return False
    if node._ports and (node._ports.ref_outputs or any(dtype.kind == "O" for dtype in node._output_types)):
        return False
    # Conds and loops leave loose ends: the pivots of branches, and the loop variables that nobody wanted.
    if node._node_class is NodeClass.EXIT:
        return not any(sibling.out_edges for sibling in frames.of[node].exits)
    is_pivot = node._node_class is NodeClass.IDENTITY and node.inputs[0].node._node_class is NodeClass.SWITCH
    return not is_pivot and node._node_class is not NodeClass.SWITCH and not node.name.endswith("/pred_id")


def _keyed_outputs(node: Node) -> list[tuple[str, str]]:
    count = 1 if node._node_class is NodeClass.MERGE else len(node._output_types) or 1
    return [(node.name if count == 1 else f"{node.name}:{slot}", f"{node.name}:{slot}") for slot in range(count)]
