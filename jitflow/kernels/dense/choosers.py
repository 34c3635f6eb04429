"""Which kernel serves each product, convolution and pooling node."""

from __future__ import annotations

import math
from itertools import islice
from typing import Any

from jitflow import dtypes
from jitflow.errors import OpError
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.kernels.arguments import MOST_RANK
from jitflow.kernels.arrays import copier
from jitflow.kernels.choice import Choice, serves
from jitflow.kernels.dense import blocks, channelwise, convolution, einsum, matmul, pool_gradients, product, winograd
from jitflow.kernels.dense.contraction import contraction_params
from jitflow.kernels.dense.geometry import LARGEST, SAME
from jitflow.native.language import WORD
from jitflow.native.unit import Unit
from jitflow.ops.neural.biased import PREFIX, input_positions
from jitflow.ops.neural.pooling import Pooling
from jitflow.ops.neural.windows import Sliding

_FLOATS = (dtypes.float32, dtypes.float64)
_NO_CLAMP = (-math.inf, math.inf)
_UPDATES_IN_PLACE = ("ConcatV2", "TensorScatterUpdate", "TensorScatterAdd")
_MOST_READERS = 8  # that are looked at, since an unrolled network has very many
_STILL = (1, 1, 0, 0) * 2


def _attrs(node: Node, names: str) -> list[Any]:
    return [node.attrs[name] for name in names.split()]


def _operators(node: Node) -> str:
    return str(node.attrs["operators"]) if node.op.startswith(PREFIX) else ""


def _epilogue(node: Node) -> tuple[float, ...]:
    """Return the fields of an `Epilogue`."""
    if not node.op.startswith(PREFIX):
        return *_NO_CLAMP, 0, 0, 0, 0
    return float(node.attrs["low"]), float(node.attrs["high"]), *input_positions(node.attrs), len(_operators(node))


def _loops(node: Node) -> tuple[Unit | float, ...]:
    module, itemsize = "jitflow.codegen.dense.products", node._output_types[0].itemsize
    loops = [Unit(f"{module}:{name}", itemsize, _operators(node)) for name in ("tiles", "dots")]
    return Unit(blocks.multiply_in_blocks), *loops, Unit(f"{module}:transposed_panel", itemsize), *_epilogue(node)


def _window_loop(node: Node, kind: str) -> tuple[Unit | float, ...]:
    itemsize = node._output_types[0].itemsize
    return Unit("jitflow.codegen.dense.windows:pixel_run", itemsize, kind, _operators(node)), *_epilogue(node)


def _movement(node: Node, sliding: Sliding) -> tuple[int, ...] | None:
    """None unless the native kernels handle this layout, type and movement."""
    pads = sliding.pads or ((SAME, SAME),) * 2
    axes = zip(sliding.strides, sliding.dilations, pads, strict=True)
    movement = tuple(word for stride, dilation, pad in axes for word in (stride, dilation, *pad))
    usual = node._output_types[0] in _FLOATS and not sliding.layout.channels_first and max(movement) <= LARGEST
    return movement if usual else None


def _convolution_movement(node: Node) -> tuple[int, ...] | None:
    try:
        return _movement(node, Sliding.of(4, *_attrs(node, "data_format strides padding explicit_paddings dilations")))
    except OpError:
        return None


def _may_keep_packing(port: Port) -> int:
    """A value that keeps one cannot be changed in place, as the cache of an attention layer wants to be."""
    readers = [edge.dst for edge in islice(port.node.out_edges, _MOST_READERS)]
    return int(not any(node.op in _UPDATES_IN_PLACE for node in [port.node, *readers]))


def _transforms(node: Node) -> tuple[Unit | int, ...]:
    steps = {*node.attrs["strides"], *node.attrs["dilations"]}
    window = (static_of(node.inputs[1]).shape or (None, None))[:2]
    if not node.op.endswith("Conv2D") or steps != {1} or not {*window} <= {3, None}:
        return (0,) * (winograd.Transforms.BYTES // WORD)
    module, itemsize = "jitflow.codegen.dense.winograd", node._output_types[0].itemsize
    units = [Unit(f"{module}:{name}", itemsize) for name in ("image_transform", "filter_transform", "least_outputs")]
    return Unit(winograd.convolve), *units, Unit(f"{module}:result_transform", itemsize, _operators(node))


@serves("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 _BiasedMatMul _BiasedBatchMatMulV2")
def _choose_matmul(node: Node) -> Choice | None:
    dtype = node._output_types[0]
    if set(node._input_types) != {dtype}:
        return None
    batched = "Batch" in node.op
    flips = map(int, _attrs(node, "adj_x adj_y" if batched else "transpose_a transpose_b"))
    form = (
        *flips,
        *map(_may_keep_packing, node.inputs[:2]),
        MOST_RANK if batched else 2,
        int(node.op != "BatchMatMul"),
    )
    if dtype in _FLOATS:
        return Choice(Unit(matmul.matmul), (*_loops(node), *form))
    if dtype in (dtypes.int32, dtypes.int64):
        return Choice(Unit(matmul.integer_matmul, dtype.name), (0,) * (product.Loops.BYTES // WORD) + form)
    return None


@serves("Einsum")
def _choose_einsum(node: Node) -> Choice | None:
    try:
        params = contraction_params(node.attrs["equation"], [static_of(port).rank for port in node.inputs])
    except OpError:
        return None
    if params is None or node._output_types[0] not in _FLOATS:
        return None
    return Choice(Unit(einsum.einsum), (*_loops(node), Unit(copier.copier), *params))


@serves("Conv2D _BiasedConv2D Conv2DBackpropFilter Conv2DBackpropInput")
def _choose_convolution(node: Node) -> Choice | None:
    if node.op == "Conv2DBackpropInput":
        unit = Unit(convolution.input_gradient, node._output_types[0].name)
    else:
        unit = Unit(convolution.filter_gradient if node.op == "Conv2DBackpropFilter" else convolution.convolve)
    movement = _convolution_movement(node)
    return None if movement is None else Choice(unit, (*_loops(node), *movement, 0, *_transforms(node)))


@serves("DepthwiseConv2dNative _BiasedDepthwiseConv2dNative")
def _choose_depthwise(node: Node) -> Choice | None:
    movement = _convolution_movement(node)
    if movement is None:
        return None
    shape = static_of(node.inputs[1]).shape
    if shape and (shape[-1] or 1) > 1:  # each channel is a group with several outputs
        return Choice(Unit(convolution.convolve), (*_loops(node), *movement, 1, *_transforms(node)))
    return Choice(Unit(channelwise.depthwise), (*_window_loop(node, "weighted"), *movement))


@serves("MaxPool AvgPool MaxPoolGrad AvgPoolGrad")
def _choose_pooling(node: Node) -> Choice | None:
    try:
        pooling = Pooling.of(4, *_attrs(node, "data_format ksize strides padding explicit_paddings"))
    except OpError:
        return None
    movement = _movement(node, pooling.sliding)
    if movement is None or pooling.depth > 1:
        return None
    if node.op.endswith("Grad"):
        is_usual = node._output_types[0] is dtypes.float32
        return Choice(Unit(pool_gradients.pool_gradient), (*movement, *pooling.window)) if is_usual else None
    loop = _window_loop(node, "maximum" if node.op == "MaxPool" else "average")
    return Choice(Unit(channelwise.pool), (*loop, *movement, *pooling.window))


@serves("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _choose_batch_norm(node: Node) -> Choice | None:
    if node.attrs["is_training"] or node.attrs["data_format"] != "NHWC" or set(node._input_types) != {dtypes.float32}:
        return None
    params = (*_window_loop(node, "centred"), *_STILL, 1, 1, float(node.attrs["epsilon"]))
    return Choice(Unit(channelwise.batch_norm), params)
