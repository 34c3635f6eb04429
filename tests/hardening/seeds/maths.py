"""Elementwise ops and reductions."""

import numpy as np

from jitflow import dtypes
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.maths.elementwise import NATIVE_TYPES, ElementwiseDef
from jitflow.ops.maths.layout import Layout
from jitflow.ops.registry import all_ops
from tests.hardening.seeds.drawing import FLOATS, SEEDS, seeds

_REAL = (*FLOATS, "int32", "int64", "uint8", "int8", "int16", "uint16", "uint32", "uint64")
_TYPES = (*_REAL, "bool")
assert set(map(dtypes.as_dtype, _TYPES)) == NATIVE_TYPES


def _operand_shapes(draw, layout, count):
    shape = draw.shape(2 if layout in (Layout.CHANNELS_FIRST, Layout.CHANNELS_LAST) else 0)
    match layout:
        case Layout.SAME:
            return [shape] * count
        case Layout.BOUNDS:
            return [shape, *(draw.choice(shape, []) for _ in range(count - 1))]
        case Layout.ROWS:
            return [draw.choice(shape, shape[:1], []), shape, shape]
        case Layout.BROADCAST:
            parts = [[draw.choice(size, size, 1) for size in shape[draw.int(0, 2) :]] for _ in range(count)]
            return [draw.choice(shape, shape, [], part, part) for part in parts]
    return [shape, [shape[1 if layout is Layout.CHANNELS_FIRST else -1]]]


def _elementwise(draw, op):
    definition = all_ops()[op]
    args, limit = definition.signature.inputs, definition.signature.limits.get("T")
    model = draw.data(
        [], tuple(t for t in _TYPES if not limit or not limit.allowed or dtypes.as_dtype(t) in limit.allowed)
    )
    types = [np.zeros((), arg.dtype or model.dtype) for arg in args for _ in range(3 if arg.is_list else 1)]
    attrs = {}
    if "data_format" in definition.defaults:
        attrs["data_format"] = draw.choice("NHWC", "NCHW")
    if "DstT" in definition.attr_kinds:
        attrs["DstT"] = dtypes.as_dtype(draw.data([], _TYPES[::-1]).dtype)
    if "shape" in definition.attr_kinds:
        attrs["shape"] = ShapeAttr(None)
    shapes = _operand_shapes(draw, definition.layout_for(definition.defaults | attrs), len(types))
    return [draw.data(shape, like) for shape, like in zip(shapes, types, strict=True)], attrs


SEEDS.update({op: _elementwise for op, each in all_ops().items() if isinstance(each, ElementwiseDef) and op[0] != "_"})


@seeds("_Checked")
def _(draw, op):
    return _elementwise(draw, op)[0], {"message": "the check has failed"}


@seeds("Sum Mean Prod Max Min Any All")
def _(draw, op):
    x = draw.data(types=("bool",) if op in ("Any", "All") else _REAL)
    axes = draw.index(draw.rng.permutation(x.ndim)[: draw.int(0, x.ndim)] - draw.choice(0, x.ndim))
    # Factors of one size neither overflow nor vanish, in whatever order they are taken.
    x = np.where(x > 0, 1, -1).astype(x.dtype) if op == "Prod" and x.dtype.kind == "f" else x
    return [x, axes[0, ...] if len(axes) == 1 and draw.flag() else axes], {"keep_dims": draw.flag()}


@seeds("L2Loss Softmax LogSoftmax")
def _(draw, op):
    return [draw.data(draw.shape(1), FLOATS)], {}


@seeds("BiasAddGrad")
def _(draw, op):
    return [draw.data(draw.shape(2), FLOATS)], {"data_format": draw.choice("NHWC", "NCHW")}


@seeds("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits")
def _(draw, op):
    logits = draw.data(draw.shape(2, 2), FLOATS)
    return [logits, draw.below(logits.shape[1], len(logits)) if "Sparse" in op else draw.like(logits)], {}


@seeds("ArgMax ArgMin")
def _(draw, op):
    x = draw.data(draw.shape(1), _TYPES)
    return [x, draw.index(draw.axis(x))], {"output_type": draw.choice(dtypes.int32, dtypes.int64)}


@seeds("_WidenedWeights")
def _(draw, op):
    return [draw.data(draw.shape(), ("float32",))], {"rounding": draw.choice(dtypes.float16, dtypes.bfloat16)}


@seeds("Real Imag Complex")
def _(draw, op):
    x = draw.data(types=("float32", "float64"))
    y = draw.choice(draw.like(x), draw.data([], x))
    whole = np.asarray(x + 1j * y)
    return (
        ([x, y], {"Tout": dtypes.as_dtype(whole.dtype)})
        if op == "Complex"
        else ([whole], {"Tout": dtypes.as_dtype(x.dtype)})
    )
