"""Widening: products, reductions and the like compute on 16-bit floats with their float32 kernels, between casts.

Their NumPy kernels do the same. The casts of weights then fold, and the others fuse with their neighbours.
"""

from __future__ import annotations

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.graph.devices import parse_device
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, Port, traits_of
from jitflow.graph.order import topological_order
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

WIDENED_ATTR = "_widened"  # on a product or a convolution whose operands were 16-bit floats

_HALVES = (dtypes.float16, dtypes.bfloat16)

_widen = RuleSet("widen", needs_shapes=False)
_sink_narrowing_casts = RuleSet("sink_narrowing_casts", needs_shapes=False)


def widen_16_bit_floats(graph: DataflowGraph) -> None:
    """Widen each op that allows it, and move the casts out past its reshapes, where they would hide other patterns."""

    def users() -> list[Node]:
        return topological_order([node for node in graph.nodes if any(t in _HALVES for t in node._input_types)])

    if roots := users():
        _widen.apply(roots)
        _sink_narrowing_casts.apply(users())


def _can_widen(node: Node) -> bool:
    traits = traits_of(node)
    return (traits.widens or traits.compute_bound) and any(dtype in _HALVES for dtype in node._input_types)


@_widen.rule(Op(where=_can_widen))
def widen(b: Rewriter, node: Node) -> list[Port] | None:
    """MatMul(x, w) -> Cast(MatMul(Cast(x, float32), Cast(w, float32)), float16)."""
    assert node._definition
    attrs = {name: dtypes.float32 if isinstance(x, DType) and x in _HALVES else x for name, x in node.attrs.items()}
    if node._ports is None or node._ports.unsupported_attr or node._definition.ports(attrs).unsupported_attr:
        return None
    inputs = list(node.inputs)
    for slot, port in enumerate(node.inputs):
        if port.dtype in _HALVES:
            is_weights = slot == 1 and traits_of(node).compute_bound
            inputs[slot] = (_widened_once(b, port) if is_weights else None) or b.op("Cast", port, DstT=dtypes.float32)
    wide = b.like(node, *inputs, **attrs).node
    if traits_of(node).compute_bound and dtypes.float32 not in node._input_types:
        wide.attrs = wide.attrs | {WIDENED_ATTR: True}
    results = [(Port(wide, slot), dtype) for slot, dtype in enumerate(node._output_types)]
    return [b.op("Cast", port, DstT=dtype) if dtype in _HALVES else port for port, dtype in results]


def _widened_once(b: Rewriter, weights: Port) -> Port | None:
    """Return weights in float32 from an op that keeps its result between runs, if they are a variable or a constant."""
    cast = weights.node
    is_rounded = cast.op == "Cast" and cast.attrs["SrcT"] is dtypes.float32 and not cast.attrs["Truncate"]
    source = cast.inputs[0] if is_rounded and not cast.control_inputs else weights
    if source.node.op not in ("ReadVariableOp", "Const") or parse_device(b.near._assigned_device).kind != "CPU":
        return None
    b.ignore(weights)
    return b.op("_WidenedWeights", source, rounding=weights.dtype)


@_widen.rule(Op("Cast", Op("Reshape ExpandDims Squeeze Transpose Pad", bind="move"), DstT=dtypes.float32))
def hoist_widening_cast(b: Rewriter, cast: Node, move: Node) -> Port | None:
    """Cast(Transpose(x), float32) -> Transpose(Cast(x, float32))."""
    x, *others = move.inputs
    return b.like(move, b.like(cast, x), *others, T=dtypes.float32) if x.dtype in _HALVES else None


@_sink_narrowing_casts.rule(Op("Reshape", Op("Cast", "x", SrcT=dtypes.float32, bind="cast"), "shape"))
def sink_narrowing_cast(b: Rewriter, reshape: Node, x: Port, cast: Node, shape: Port) -> Port:
    """Reshape(Cast(x, float16)) -> Cast(Reshape(x), float16)."""
    return b.like(cast, b.like(reshape, x, shape, T=dtypes.float32))
