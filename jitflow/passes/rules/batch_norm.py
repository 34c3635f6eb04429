"""Expands inference batch norm into elementwise ops, where those can then be fused with a neighbour."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.ops.maths.elementwise import is_native
from jitflow.passes.patterns import Const, Op
from jitflow.passes.rewrite import Rewriter, RuleSet

# One that is a known scale and shift for each channel, and of which only the image is read.
_INFERENCE_BATCH_NORM = Op(
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
    "x",
    *map(Const, ["scale", "offset", "mean", "variance"]),
    is_training=False,
    where=lambda node: node.attrs["data_format"].endswith("C") and all(edge.src_output <= 0 for edge in node.out_edges),
)

expand_batch_norms = RuleSet("expand_batch_norms")


@expand_batch_norms.rule(_INFERENCE_BATCH_NORM)
def expand_batch_norm(b: Rewriter, node: Node, x: Port, **vectors: Array) -> Port | None:
    """FusedBatchNorm(x) -> (x - mean) * (scale / sqrt(variance + epsilon)) + offset."""
    shape = static_of(x).shape or ()
    is_valid = len(shape) == len(node.attrs["data_format"]) and all(v.shape == shape[-1:] for v in vectors.values())
    can_fuse = any(is_native(other._definition, other.attrs) for other in [x.node, *node.out_nodes])
    if not is_valid or not can_fuse or set(node._input_types) != {dtypes.float32} or x.is_ref:
        return None
    with np.errstate(all="ignore"):
        factor = vectors["scale"] / np.sqrt(vectors["variance"] + node.attrs["epsilon"])
    for op, operand in (("Sub", vectors["mean"]), ("Mul", factor), ("AddV2", vectors["offset"])):
        x = b.op(op, x, b.constant(operand, dtypes.float32))
    return x
