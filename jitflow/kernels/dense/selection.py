"""Kernel selection for each product, convolution and pooling node."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

from jitflow import dtypes
from jitflow.codegen.dense.jobs import STRIP_ROWS
from jitflow.errors import OpError
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port, traits_of
from jitflow.graph.weights import FORM_ATTR
from jitflow.ir import gemm
from jitflow.ir.attention import MOST_AXES
from jitflow.ir.expressions import Apply, Read, ScalarOp
from jitflow.kernels.arguments import MOST_RANK
from jitflow.kernels.arrays import copier
from jitflow.kernels.choice import Choice, register_kernel
from jitflow.kernels.dense import (
    attention,
    blocks,
    channelwise,
    convolution,
    einsum,
    matmul,
    narrow,
    pool_gradients,
    quantised,
    winograd,
)
from jitflow.kernels.dense.byte_products import ByteProductParams, byte_matmul
from jitflow.kernels.dense.contraction import contraction_params
from jitflow.kernels.dense.epilogue import FIRST_OPERAND, Epilogue
from jitflow.kernels.dense.gemm import Loops, Narrow
from jitflow.kernels.dense.geometry import LARGEST, SAME
from jitflow.kernels.params import Fields, fields
from jitflow.native.language import WORD
from jitflow.native.unit import Unit
from jitflow.ops.matrices.byte_products import BYTE_MATMUL
from jitflow.ops.matrices.panels import BFLOAT16, INT8
from jitflow.ops.neural.attention import ATTENTION_OP, Heads
from jitflow.ops.neural.epilogues import epilogue_of
from jitflow.ops.neural.pooling import Pooling
from jitflow.ops.neural.windows import Sliding
from jitflow.ops.static import element_count

_FLOATS = (dtypes.float32, dtypes.float64)
_MOST_USERS = 8  # that are looked at, since an unrolled network has very many
_NARROW, _EPILOGUE_PASS = "jitflow.codegen.dense.narrow", "jitflow.codegen.dense.epilogue:epilogue_pass"
_STILL = (1, 1, 0, 0) * 2


def _attrs(node: Node, names: str) -> list[Any]:
    return [node.attrs[name] for name in names.split()]


def _operand_bits(node: Node) -> dict[str, int]:
    operands = list(enumerate(epilogue.operands if (epilogue := epilogue_of(node.attrs)) else (), FIRST_OPERAND))
    return {way: sum(getattr(x, way) << index for index, x in operands) for way in ("by_row", "by_column")}


def _loops(node: Node) -> Fields:
    """Return the code of a GEMM. Only that of its epilogue, which is small, differs between nodes of one dtype."""
    module, dtype, epilogue = "jitflow.codegen.dense.gemm", node._output_types[0], epilogue_of(node.attrs)
    rows = element_count((static_of(Port(node, 0)).shape or (None, None))[:-1])
    in_registers = epilogue and epilogue.is_cheap and (rows is None or rows >= STRIP_ROWS)
    return fields(
        Loops,
        multiply_in_blocks=Unit(blocks.multiply_in_blocks),
        tiles=Unit(f"{module}:tiles", dtype),
        dots=Unit(f"{module}:dots", dtype),
        transposed_panel=Unit(f"{module}:transposed_panel", dtype),
        epilogue=fields(
            Epilogue,
            apply=Unit(_EPILOGUE_PASS, epilogue) if epilogue else 0,
            tiles=Unit(f"{module}:tiles", dtype, epilogue) if in_registers else 0,
            **_operand_bits(node),
        ),
        narrow=_narrow(node),
    )


def _narrow(node: Node) -> Fields | tuple[int, ...]:
    form = node.attrs.get(FORM_ATTR)
    if form not in (BFLOAT16, INT8) or "MatMul" not in node.op:
        return (0,) * (Narrow.BYTES // WORD)
    epilogue = epilogue_of(node.attrs) or gemm.Epilogue(dtypes.float32, (), (Read(0),))
    return fields(
        Narrow,
        multiply=Unit(narrow.multiply_narrow),
        form=form,
        quantise=Unit(f"{_NARROW}:quantise_row") if form == INT8 else 0,
        tiles=Unit(f"{_NARROW}:int8_tiles", False) if form == INT8 else Unit(f"{_NARROW}:bfloat16_tiles"),
        apply=Unit(_EPILOGUE_PASS, epilogue),
    )


def _channelwise_params(
    node: Node, kind: str, strides_and_pads: tuple[int, ...], window: Sequence[int] = (1, 1), epsilon: float = 0
) -> Fields:
    loop = Unit("jitflow.codegen.dense.windows:pixel_run", node._output_types[0], kind, epilogue_of(node.attrs))
    epilogue = fields(Epilogue, apply=0, tiles=0, **_operand_bits(node))
    sizes = {"window_height": window[0], "window_width": window[1]}
    return fields(
        channelwise.Params, loop=loop, epilogue=epilogue, strides_and_pads=strides_and_pads, epsilon=epsilon, **sizes
    )


def _convolution_params(node: Node, strides_and_pads: tuple[int, ...], *, depthwise: bool) -> Fields:
    loops, transforms = _loops(node), _transforms(node)
    return fields(
        convolution.Params, loops=loops, strides_and_pads=strides_and_pads, depthwise=depthwise, transforms=transforms
    )


def _strides_and_pads(node: Node, sliding: Sliding) -> tuple[int, ...] | None:
    """Return the strides, dilations and padding, or None if the native kernels do not handle them."""
    pads = sliding.pads or ((SAME, SAME),) * 2
    axes = zip(sliding.strides, sliding.dilations, pads, strict=True)
    strides_and_pads = tuple(word for stride, dilation, pad in axes for word in (stride, dilation, *pad))
    usual = node._output_types[0] in _FLOATS and not sliding.layout.channels_first and max(strides_and_pads) <= LARGEST
    return strides_and_pads if usual else None


def _convolution_strides_and_pads(node: Node) -> tuple[int, ...] | None:
    try:
        return _strides_and_pads(
            node, Sliding.of(4, *_attrs(node, "data_format strides padding explicit_paddings dilations"))
        )
    except OpError:
        return None


def _may_keep_packing(port: Port) -> int:
    """Return whether an operand may keep its packed copy. That would stop updates in place, as of a KV cache."""
    users = [edge.dst for edge in islice(port.node.out_edges, _MOST_USERS)]
    return int(not any(traits_of(node).overwrites for node in [port.node, *users]))


def _transforms(node: Node) -> Fields | tuple[int, ...]:
    steps = {*node.attrs["strides"], *node.attrs["dilations"]}
    window = (static_of(node.inputs[1]).shape or (None, None))[:2]
    if not node.op.endswith("Conv2D") or steps != {1} or not {*window} <= {3, None}:
        return (0,) * (winograd.Transforms.BYTES // WORD)
    module, dtype = "jitflow.codegen.dense.winograd", node._output_types[0]
    return fields(
        winograd.Transforms,
        convolve=Unit(winograd.convolve),
        image=Unit(f"{module}:image_transform", dtype),
        filter=Unit(f"{module}:filter_transform", dtype),
        least_outputs=Unit(f"{module}:least_outputs", dtype),
        result=Unit(f"{module}:result_transform", dtype),
    )


@register_kernel("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 _EpilogueMatMul _EpilogueBatchMatMulV2")
def _select_matmul(node: Node) -> Choice | None:
    dtype = node._output_types[0]
    if set(node._input_types[:2]) != {dtype} or dtype not in (*_FLOATS, dtypes.int32, dtypes.int64):
        return None
    batched = "Batch" in node.op
    transpose_a, transpose_b = _attrs(node, "adj_x adj_y" if batched else "transpose_a transpose_b")
    params = fields(
        matmul.Params,
        loops=_loops(node) if dtype in _FLOATS else (0,) * (Loops.BYTES // WORD),
        transpose_a=transpose_a,
        transpose_b=transpose_b,
        keeps_a=_may_keep_packing(node.inputs[0]),
        keeps_b=_may_keep_packing(node.inputs[1]),
        most_axes=MOST_RANK if batched else 2,
        broadcasts=node.op != "BatchMatMul",
    )
    return Choice(Unit(matmul.matmul) if dtype in _FLOATS else Unit(matmul.integer_matmul, dtype.name), params)


@register_kernel(ATTENTION_OP)
def _select_attention(node: Node) -> Choice:
    spec, views = _attrs(node, "attention views")

    def padded(axes: tuple[int, ...]) -> tuple[int, ...]:
        return axes + (-1,) * (MOST_AXES - len(axes))

    inputs = []
    for view, by_key in zip(views.inputs, [True] * 3 + [operand.by_key for operand in spec.operands], strict=True):
        heads = (view.heads or Heads(0, 0, 0, 0))._asdict()
        inputs.append(fields(attention.View, rank=view.rank, by_key=by_key, axes=padded(view.axes), **heads))
    params = fields(
        attention.Params,
        attend=Unit("jitflow.codegen.dense.attention:attend", spec),
        rank=len(views.result),
        depth=spec.depth,
        value_depth=spec.value_depth,
        has_keys_last=spec.has_keys_last,
        joins_heads=views.joins_heads,
        result_axes=padded(views.result),
        views=inputs,
    )
    return Choice(Unit(attention.attention), params)


@register_kernel("_IntegerMatMul")
def _select_quantised_matmul(node: Node) -> Choice:
    def apply(op: str, *operands: int) -> Apply:
        return Apply(op, (("T", dtypes.int32),), operands)

    by_row, by_column = gemm.Operand(dtypes.int32, True, False), gemm.Operand(dtypes.int32, False, True)
    reads: list[ScalarOp] = [Read(index) for index in range(5)]
    steps = (*reads, apply("Mul", 1, 2), apply("Mul", 3, 4), apply("Sub", 0, 5), apply("Sub", 7, 6))
    epilogue = gemm.Epilogue(dtypes.int32, (by_row, by_column, by_column, by_row), steps)
    code = {"tiles": Unit(f"{_NARROW}:int8_tiles", True), "apply": Unit(_EPILOGUE_PASS, epilogue)}
    params = fields(
        quantised.Params,
        narrow=fields(Narrow, multiply=0, form=INT8, quantise=0, **code),
        a_flip=128 * (node.attrs["Ta"] is dtypes.int8),
        b_flip=128 * (node.attrs["Tb"] is dtypes.uint8),
    )
    return Choice(Unit(quantised.quantised_matmul), params)


@register_kernel("Einsum")
def _select_einsum(node: Node) -> Choice | None:
    try:
        params = contraction_params(node.attrs["equation"], [static_of(port).rank for port in node.inputs])
    except OpError:
        return None
    if params is None or node._output_types[0] not in _FLOATS:
        return None
    return Choice(Unit(einsum.einsum), fields(einsum.Params, loops=_loops(node), copier=Unit(copier.copier), **params))


@register_kernel("Conv2D _EpilogueConv2D Conv2DBackpropFilter Conv2DBackpropInput")
def _select_convolution(node: Node) -> Choice | None:
    if node.op == "Conv2DBackpropInput":
        unit = Unit(convolution.input_gradient, node._output_types[0].name)
    else:
        unit = Unit(convolution.filter_gradient if node.op == "Conv2DBackpropFilter" else convolution.convolve)
    strides_and_pads = _convolution_strides_and_pads(node)
    return (
        None if strides_and_pads is None else Choice(unit, _convolution_params(node, strides_and_pads, depthwise=False))
    )


@register_kernel("DepthwiseConv2dNative _EpilogueDepthwiseConv2dNative")
def _select_depthwise(node: Node) -> Choice | None:
    strides_and_pads = _convolution_strides_and_pads(node)
    if strides_and_pads is None:
        return None
    shape = static_of(node.inputs[1]).shape
    if shape and (shape[-1] or 1) > 1:  # each channel is a group with several outputs
        return Choice(Unit(convolution.convolve), _convolution_params(node, strides_and_pads, depthwise=True))
    return Choice(Unit(channelwise.depthwise), _channelwise_params(node, "weighted", strides_and_pads))


@register_kernel("MaxPool AvgPool MaxPoolGrad AvgPoolGrad")
def _select_pooling(node: Node) -> Choice | None:
    try:
        pooling = Pooling.of(4, *_attrs(node, "data_format ksize strides padding explicit_paddings"))
    except OpError:
        return None
    strides_and_pads = _strides_and_pads(node, pooling.sliding)
    if strides_and_pads is None or pooling.depth > 1:
        return None
    if node.op.endswith("Grad"):
        height, width = pooling.window
        params = fields(
            pool_gradients.Params, strides_and_pads=strides_and_pads, window_height=height, window_width=width
        )
        return Choice(Unit(pool_gradients.pool_gradient), params) if node._output_types[0] is dtypes.float32 else None
    kind = "maximum" if node.op == "MaxPool" else "average"
    return Choice(Unit(channelwise.pool), _channelwise_params(node, kind, strides_and_pads, pooling.window))


@register_kernel("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _select_batch_norm(node: Node) -> Choice | None:
    if node.attrs["is_training"] or node.attrs["data_format"] != "NHWC" or set(node._input_types) != {dtypes.float32}:
        return None
    params = _channelwise_params(node, "normalised", _STILL, epsilon=node.attrs["epsilon"])
    return Choice(Unit(channelwise.batch_norm), params)


@register_kernel(BYTE_MATMUL)
def _byte_matmul(node: Node) -> Choice:
    return Choice(
        Unit(byte_matmul), fields(ByteProductParams, tiles=Unit("jitflow.codegen.dense.byte_tiles:byte_tiles"))
    )
