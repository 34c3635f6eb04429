"""Has a convolution supply the zeros that a Pad before it would write out, as in Keras's ZeroPadding2D."""

from __future__ import annotations

from jitflow.fusion.chains import guards_of, sole_reader
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, Port
from jitflow.passes.edits import remove_with_inputs

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")


def fold_margins(graph: DataflowGraph) -> None:
    for pad in [node for node in graph.nodes if node.op == "Pad"]:
        reader, margins = sole_reader(pad), static_of(pad.inputs[1]).value
        if reader is None or margins is None or not _takes_margins(reader, pad) or margins[[0, 3]].any():
            continue
        reader.attrs = reader.attrs | {"padding": "EXPLICIT", "explicit_paddings": tuple(margins.ravel().tolist())}
        graph.set_input(reader, 0, pad.inputs[0])
        for guard in [*pad.control_inputs, *guards_of(pad.inputs[1:])]:
            graph.add_control_edge(guard, reader)
        remove_with_inputs(graph, [pad])


def _takes_margins(reader: Node, pad: Node) -> bool:
    """Known shapes show that neither node will fail."""
    if reader.op not in _CONVOLUTIONS or reader.inputs[0].node is not pad or pad.inputs[0].is_ref:
        return False
    is_plain = (reader.attrs["padding"], reader.attrs["data_format"]) == ("VALID", "NHWC")
    return is_plain and all(known_shape(port) for port in (pad.inputs[0], Port(pad, 0), Port(reader, 0)))
