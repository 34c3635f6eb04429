"""Spells out inference batch norm as elementwise ops, where those can then be fused with a neighbour."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.fusion.candidates import Role, role_of
from jitflow.fusion.chains import constant_like, guards_of, refresh_statics, replace_chain
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.passes.edits import add_in_place_of, must_run

_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")


def expand_batch_norms(graph: DataflowGraph) -> None:
    for node in graph.nodes:
        if node.op in _BATCH_NORMS and _is_fixed(node) and _has_fusable_neighbour(node):
            _expand(node)


def _is_fixed(node: Node) -> bool:
    """Whether it is a known scale and shift for each channel, and surely valid."""
    if node.attrs["is_training"] or node.attrs["data_format"] not in ("NHWC", "NDHWC") or must_run(node):
        return False
    if set(node.input_types) != {dtypes.float32} or any(edge.src_output > 0 for edge in node.out_edges):
        return False
    x, *vectors = map(static_of, node.inputs)
    if x.shape is None or x.rank != len(node.attrs["data_format"]) or node.inputs[0].is_ref:
        return False
    return all(vector.value is not None and vector.shape == x.shape[-1:] for vector in vectors)


def _has_fusable_neighbour(node: Node) -> bool:
    return any(role_of(other) in (Role.MAP, Role.FREE_MAP) for other in [node.inputs[0].node, *node.out_nodes])


def _expand(node: Node) -> None:
    x, scale, offset, mean, variance = node.inputs
    gain, spread = (np.asarray(static_of(port).value) for port in (scale, variance))
    with np.errstate(all="ignore"):
        factor = constant_like(scale, gain / np.sqrt(spread + node.attrs["epsilon"]))
    # Nodes join a cluster only if they are live together, so the first waits for all that the last does.
    guards = [*node.control_inputs, *guards_of(node.inputs[1:])]
    for op, operand in (("Sub", mean), ("Mul", factor)):
        step = add_in_place_of(node, op, [x, operand], {}, guards)
        refresh_statics(step)
        x = Port(step, 0)
    replace_chain(node, node, "AddV2", [x, offset], {})
