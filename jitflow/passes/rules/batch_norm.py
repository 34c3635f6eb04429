"""Expands batch norm into elementwise ops and reductions, where those can then be fused with a neighbour."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.ops.maths.elementwise import is_native
from jitflow.ops.neural.epilogues import EXTENDED_OPS
from jitflow.passes.edits import control_dependencies
from jitflow.passes.patterns import Const, Op
from jitflow.passes.rewrite import Rewriter, RuleSet

_BATCH_NORMS = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"

# One that is a known scale and shift for each channel, and of which only the image is read.
_INFERENCE_BATCH_NORM = Op(
    _BATCH_NORMS,
    "x",
    *map(Const, ["scale", "offset", "mean", "variance"]),
    is_training=False,
    where=lambda node: node.attrs["data_format"].endswith("C") and all(edge.src_output <= 0 for edge in node.out_edges),
)

# Keras 2 normalises a layer's rows as the channels of one image.
_ROWS_AS_CHANNELS = Op(
    _BATCH_NORMS,
    Op("Reshape", "x", "image_shape"),
    *["scale", "offset", "no_mean", "no_variance"],
    is_training=True,
    data_format="NCHW",
    exponential_avg_factor=1.0,
    bind="norm",
)

expand_batch_norms = RuleSet("expand_batch_norms")
restore_layer_norms = RuleSet(
    "restore_layer_norms", when=lambda graph: any(node.op in _ROWS_AS_CHANNELS.ops for node in graph.nodes)
)


@expand_batch_norms.rule(_INFERENCE_BATCH_NORM)
def expand_batch_norm(b: Rewriter, node: Node, x: Port, **vectors: Array) -> Port | None:
    """FusedBatchNorm(x) -> (x - mean) * (scale / sqrt(variance + epsilon)) + offset."""
    shape = static_of(x).shape or ()
    is_valid = len(shape) == len(node.attrs["data_format"]) and all(v.shape == shape[-1:] for v in vectors.values())
    can_fuse = any(is_native(other._definition, other.attrs) for other in [x.node, *node.out_nodes])
    is_valid &= set(node._input_types) == {dtypes.float32} and not x.is_ref
    if not is_valid or not (can_fuse or x.node.op in EXTENDED_OPS):
        return None
    with np.errstate(all="ignore"):
        factor = vectors["scale"] / np.sqrt(vectors["variance"] + node.attrs["epsilon"])
    for op, operand in (("Sub", vectors["mean"]), ("Mul", factor), ("AddV2", vectors["offset"])):
        x = b.op(op, x, b.constant(operand, dtypes.float32))
    return x


@restore_layer_norms.rule(Op("Reshape", _ROWS_AS_CHANNELS, "shape"))
def restore_layer_norm(b: Rewriter, node: Node, x: Port, norm: Node, **others: Port) -> Port | None:
    """Reshape(FusedBatchNorm(Reshape(x))) -> (x - mean) * rsqrt(variance + epsilon), along the last axes of x."""
    sizes: Any = static_of(x).sizes
    if not sizes or None in sizes or sizes != static_of(Port(node, 0)).sizes or x.dtype is not dtypes.float32:
        return None
    images = [(1, math.prod(sizes[:first]), math.prod(sizes[first:]), 1) for first in range(len(sizes))]
    if (image := static_of(norm.inputs[0]).sizes) not in images or any(edge.src_output for edge in norm.out_edges):
        return None
    if not _is_filled(others["scale"], 1, image[1:2]) or not _is_filled(others["offset"], 0, image[1:2]):
        return None
    b.ignore(*others.values())
    anchors = list(control_dependencies(others["no_mean"]))
    axes = b.constant(range(images.index(image), len(sizes)), dtypes.int32, anchors)
    epsilon = b.constant(norm.attrs["epsilon"], x.dtype, anchors)
    centred = b.op("Sub", x, b.op("Mean", x, axes, keep_dims=True))
    variance = b.op("Mean", b.op("Square", centred), axes, keep_dims=True)
    return b.op("Mul", centred, b.op("Rsqrt", b.op("AddV2", variance, epsilon)))


def _is_filled(port: Port, number: int, sizes: Any) -> bool:
    value = static_of(port.node.inputs[1] if port.node.op == "Fill" else port).value
    return value is not None and bool((value == number).all()) and static_of(port).sizes == sizes
