"""Turns SpaceToBatchND, a convolution and BatchToSpaceND back into the dilated convolution that they stand for."""

from __future__ import annotations

import numpy as np

from jitflow.fusion.chains import guards_of, refresh_statics, sole_reader
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.passes.edits import remove_with_inputs

_PLAIN = {"data_format": "NHWC", "strides": (1, 1, 1, 1), "dilations": (1, 1, 1, 1), "padding": "VALID"}


def restore_dilations(graph: DataflowGraph) -> None:
    for node in [node for node in graph.nodes if node.op == "SpaceToBatchND"]:
        if chain := _chain_from(node):
            _restore(chain)


def _chain_from(spread: Node) -> list[Node] | None:
    """A one-dimensional convolution has an ExpandDims before it and a Squeeze after."""
    chain = [spread]
    while len(chain) < 5 and chain[-1].op != "BatchToSpaceND":
        reader = sole_reader(chain[-1])
        if reader is None or reader.inputs[0].node is not chain[-1]:
            return None
        chain.append(reader)
    convolution = chain[len(chain) // 2]
    if convolution.op not in ("Conv2D", "DepthwiseConv2dNative") or chain[-1].op != "BatchToSpaceND":
        return None
    if any(convolution.attrs[name] != value for name, value in _PLAIN.items()):
        return None
    return chain if len(chain) == 3 or (len(chain) == 5 and _is_one_line_high(*chain[1:4])) else None


def _is_one_line_high(expand: Node, convolution: Node, squeeze: Node) -> bool:
    if (expand.op, squeeze.op) != ("ExpandDims", "Squeeze") or static_of(expand.inputs[0]).rank != 3:
        return False
    filter_shape = static_of(convolution.inputs[1]).shape or (None,)
    axes = static_of(expand.inputs[1]).items, squeeze.attrs["squeeze_dims"]
    return filter_shape[0] == 1 and all(axis in ((1,), (-3,)) for axis in axes)


def _restore(chain: list[Node]) -> None:
    spread, convolution, collect = chain[0], chain[len(chain) // 2], chain[-1]
    settings = [*spread.inputs[1:], *collect.inputs[1:]]
    block, paddings, same_block, crops = (static_of(port).value for port in settings)
    sizes = static_of(Port(collect, 0)).shape
    # With these sizes known, the two outer nodes are known not to fail.
    if block is None or paddings is None or same_block is None or crops is None or not sizes or None in sizes[1:]:
        return
    axes = 2 if len(chain) == 3 else 1
    if block.shape != (axes,) or not np.array_equal(block, same_block) or 0 in sizes or (paddings < crops).any():
        return
    attrs = {
        "dilations": (1,) * (3 - axes) + (*block.tolist(), 1),
        "padding": "EXPLICIT",
        "explicit_paddings": (0, 0) * (3 - axes) + (*(paddings - crops).ravel().tolist(), 0, 0),
    }
    graph = spread.graph
    for guard in [*spread.control_inputs, *guards_of(settings)]:
        graph.add_control_edge(guard, chain[1])
    graph.set_input(chain[1], 0, spread.inputs[0])
    for edge in list(collect.out_edges):
        edge.dst.graph.move_edge(edge, collect.inputs[0])
    convolution.attrs = convolution.attrs | attrs
    remove_with_inputs(graph, [spread, collect])
    for node in chain[1:-1]:
        refresh_statics(node)
