"""Products, convolutions, pooling and batch norm."""

import numpy as np

from jitflow import dtypes
from jitflow.ir.attention import Attention, Operand
from jitflow.ir.expressions import Apply, Read
from jitflow.ops.neural.attention import Blame, Heads, View, Views
from jitflow.ops.neural.epilogues import PREFIX
from tests.hardening.seeds.drawing import FLOATS, int32, seeds
from tests.ops.arrays.calls import NUMBERS, call, run
from tests.support.epilogues import COSTLY, LAYER, RESIDUAL, chain, operands_for

_ADD = Apply("AddV2", (("T", dtypes.float32),), (0, 1))


def _width(draw):
    """Around the sizes of vectors and of register tiles."""
    return draw.int(1, draw.choice(3, 9, 9, 40, 140))


def _with_epilogue(draw, op, inputs, attrs):
    if not op.startswith(PREFIX):
        return inputs, attrs
    epilogue = chain(inputs[0].dtype, draw.choice(LAYER, RESIDUAL, COSTLY))
    (sums,) = run(call(op.removeprefix(PREFIX), *inputs, **attrs))
    operands = operands_for(epilogue, sums.shape, lambda shape, dtype: draw.data(shape, (dtype,)))
    return inputs + operands, attrs | {"epilogue": epilogue}


@seeds("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 _EpilogueMatMul _EpilogueBatchMatMulV2")
def _(draw, op):
    rows, depth, columns, flips = _width(draw), _width(draw), _width(draw), (draw.flag(), draw.flag())
    batch = draw.shape(0, 2) if "Batch" in op else []
    left, right = ([draw.choice(size, 1) for size in batch[draw.int(0, 1) :]] if "V" in op else batch for _ in "ab")
    types = FLOATS if op.startswith(PREFIX) else draw.choice(NUMBERS, NUMBERS, NUMBERS, NUMBERS[2:])
    a = draw.data([*left, *((depth, rows) if flips[0] else (rows, depth))], types)
    b = draw.data([*right, *((columns, depth) if flips[1] else (depth, columns))], a)
    attrs = dict(zip(("adj_x", "adj_y") if "Batch" in op else ("transpose_a", "transpose_b"), flips, strict=True))
    attrs |= {"Tout": dtypes.as_dtype(a.dtype)} if op.endswith("V3") else {}
    return _with_epilogue(draw, op, [a, b], attrs)


@seeds("_Attention")
def _(draw, op):
    """Heads are cut from one tensor, as when the projections are joined, or else come whole with the keys last."""
    batch, heads, length, depth = draw.int(1, 2), draw.int(1, 3), draw.choice(1, 2, 5, 19, 33), 10
    mask, scores = draw.fractions(batch, 1, draw.choice(1, length), length), (Read(0), Read(1), _ADD)
    if has_keys_last := draw.flag():
        shapes = [(batch, heads, length, depth), (1, heads, depth, length), (heads, length, depth)]
        inputs, views = [draw.fractions(*shape) for shape in shapes], [(0, 1, 2, 3), (0, 1, 3, 2), (-1, 0, 1, 2)]
        views = [View(x.ndim, axes) for x, axes in zip(inputs, views, strict=True)]
    else:
        inputs, width = [draw.fractions(batch, length, 3 * heads * depth)] * 3, heads * depth
        views = [View(3, (0, 2, 1, 3), Heads(3 * width, k * width, heads, depth)) for k in range(3)]
    attention = Attention(dtypes.float32, depth, depth, has_keys_last, (Operand(dtypes.float32, True),), scores=scores)
    views = Views((*views, View(4, (0, 1, 2, 3))), draw.choice((0, 1, 2, 3), (0, 2, 1, 3)), draw.flag())
    return [*inputs, mask], {"attention": attention, "views": views, "blame": Blame()}


@seeds("_IntegerMatMul")
def _(draw, op):
    a = draw.data([*draw.shape(0, 2), draw.int(1, draw.choice(9, 300))], ("uint8", "int8"))
    b = draw.data([a.shape[-1], _width(draw)], ("uint8", "int8"))
    zeros = [draw.below(100, draw.choice(1, count)) for count in (a.size // len(b), b.shape[1])]
    return [a, b, *map(int32, zeros)], {}


@seeds("Einsum")
def _(draw, op):
    sizes = {label: draw.choice(1, 2, 3, 4, 17) for label in "abcde"}
    homes = {label: draw.choice("012", "01", "02", "12", "") for label in sizes}
    a, b, out = ("".join(x for x in draw.rng.permutation(list(sizes)) if part in homes[x]) for part in "012")
    x, dots = draw.data([sizes[label] for label in a], FLOATS), draw.choice("", "", "...")
    return [x, draw.data([sizes[label] for label in b], x)], {"equation": f"{dots}{a},{dots}{b}->{dots}{out}"}


def _movement(draw, *paddings):
    attrs = {"strides": (1, draw.int(1, 3), draw.int(1, 3), 1), "padding": draw.choice("SAME", "VALID", *paddings)}
    if attrs["padding"] == "EXPLICIT":
        attrs["explicit_paddings"] = (0, 0, *draw.below(2, 4).tolist(), 0, 0)
    return attrs


def _images(draw, channels, types=FLOATS):
    return draw.data([draw.int(1, 2), draw.int(5, 13), draw.int(5, 13), channels], types)


@seeds(
    "Conv2D Conv2DBackpropFilter Conv2DBackpropInput DepthwiseConv2dNative"
    " _EpilogueConv2D _EpilogueDepthwiseConv2dNative"
)
def _(draw, op):
    attrs = _movement(draw, "EXPLICIT") | {"dilations": (1, draw.choice(1, 1, 2), draw.choice(1, 1, 2), 1)}
    window, depth, count, groups = [draw.int(1, 3), draw.int(1, 3)], _width(draw), _width(draw), 1
    if "Depthwise" in op:
        count = draw.choice(1, 1, 2)
    elif draw.int(0, 3) == 0:  # for Winograd's method
        attrs["strides"] = attrs["dilations"] = (1, 1, 1, 1)
        window, depth, count = [3, 3], draw.int(32, 50), draw.int(32, 50)
    elif "Backprop" not in op:
        groups = draw.choice(1, 1, 3)
    x = _images(draw, groups * depth)
    weights = draw.data([*window, depth, groups * count], x)
    if "Backprop" not in op:
        return _with_epilogue(draw, op, [x, weights], attrs)
    gradient = draw.like(run(call("Conv2D", x, weights, **attrs))[0])
    return [int32(x.shape), weights, gradient] if "Input" in op else [x, int32(weights.shape), gradient], attrs


@seeds("MaxPool AvgPool MaxPoolGrad AvgPoolGrad")
def _(draw, op):
    x = _images(draw, _width(draw))
    attrs = _movement(draw, *["EXPLICIT"] * op.startswith("Max")) | {"ksize": (1, draw.int(2, 4), draw.int(2, 4), 1)}
    if not op.endswith("Grad"):
        return [x], attrs
    (pooled,) = run(call("MaxPool", x, **attrs))
    return [x, pooled, draw.like(pooled)] if op == "MaxPoolGrad" else [int32(x.shape), draw.like(pooled)], attrs


@seeds("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _(draw, op):
    x = _images(draw, _width(draw), ("float32",))
    scale, offset, mean, variance = draw.data([4, x.shape[-1]], x)
    return [x, scale, offset, mean, np.abs(variance) + 1], {"is_training": False}


@seeds("MatrixInverse MatrixSolve MatrixTriangularSolve MatrixDeterminant Cholesky")
def _(draw, op):
    """A heavy diagonal keeps them well conditioned. Shuffled rows need pivoting."""
    batch, size, dtype = draw.shape(0, 2), draw.int(1, draw.choice(4, 4, 34)), draw.choice(*FLOATS)
    matrix = (draw.fractions(*batch, size, size) / size + 2 * np.eye(size)).astype(dtype)
    matrix = matrix if op in ("Cholesky", "MatrixTriangularSolve") else matrix[..., draw.rng.permutation(size), :]
    attrs = {"adjoint": draw.flag()} if "Solve" in op or "Inverse" in op else {}
    attrs |= {"lower": draw.flag()} if "Triangular" in op else {}
    return [matrix.copy(), *[draw.fractions(*batch, size, draw.int(1, 5)).astype(dtype)] * ("Solve" in op)], attrs


@seeds("_ByteMatMul")
def _(draw, op):
    depth = 4 * draw.int(1, 5)
    a = draw.rng.integers(0, 256, (*draw.shape(0, 2), depth), np.uint8)
    return [a, draw.rng.integers(-128, 128, (draw.int(1, 2), depth // 4, 64, 4), np.int8)], {}
