"""Seeded random calls of the array ops, valid and spoilt, and a way to run one on its NumPy kernel."""

import math
import zlib
from typing import NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.registry import find_op

NUMBERS = ("float32", "float64", "int32", "int64")
ANY = (*NUMBERS, "uint8", "int16", "bool", "complex128", "string")
MAKERS = {}


class Call(NamedTuple):
    op: str
    inputs: list
    attrs: dict


def call(op, *inputs, **attrs):
    """Python's ints and lists become int32 arrays, its floats float32; the type attrs follow from the inputs."""
    arrays = [x if isinstance(x, np.ndarray) or callable(x) else _as_array(x) for x in inputs]
    definition = find_op(op)
    implied = definition.signature.implied_attrs([dtypes.as_dtype(x.dtype) for x in arrays], attrs)
    return Call(op, arrays, definition.complete_attrs(implied))


def _as_array(value):
    array = np.asarray(value)
    narrow = {"i": np.int32, "f": np.float32 if array.size else np.int32, "S": object}
    return array.astype(narrow.get(array.dtype.kind, array.dtype))


def run(call):
    definition = find_op(call.op)
    with np.errstate(all="ignore"):
        results = definition.flatten(definition.bind(call.attrs)(call.inputs))
    types = definition.ports(call.attrs).output_types
    return [
        np.asarray(x, object if dtype is dtypes.string else None).astype(dtype)
        for x, dtype in zip(results, types, strict=True)
    ]


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.index_type = self.choice("int32", "int64")

    def int(self, low, high):
        """From `low` to `high`, both included."""
        return int(self.rng.integers(low, max(low, high) + 1))

    def choice(self, *options):
        return options[self.int(0, len(options) - 1)]

    def flag(self):
        return self.choice(False, True)

    def shape(self, least=0, most=4):
        return [
            self.choice(1, 1, 2, 2, 3, 3, 4, 5, 0 if self.int(0, 2) == 0 else 6) for _ in range(self.int(least, most))
        ]

    def data(self, shape=None, types=ANY):
        values = self.rng.integers(-9, 10, self.shape() if shape is None else shape)
        dtype = self.choice(*types) if isinstance(types, tuple) else dtypes.as_dtype(types.dtype).name
        if dtype == "string":
            return np.array([b"s%d" % value for value in values.flat], object).reshape(values.shape)
        return np.asarray(values > 0 if dtype == "bool" else values).astype(dtype)

    def index(self, values):
        return np.array(values, self.index_type)

    def below(self, limit, shape):
        return self.index(self.rng.integers(0, max(limit, 1), shape))

    def axis(self, x):
        return self.int(-x.ndim, x.ndim - 1)

    def points(self, shape, outer):
        """Coordinates into an array of `shape`."""
        return self.index(self.rng.integers(0, np.maximum(shape, 1), (*outer, len(shape))))

    def spoilt(self, valid):
        """The call with one input or attr changed, which most often makes it wrong."""
        inputs, attrs = list(valid.inputs), dict(valid.attrs)
        numbers = [name for name, value in attrs.items() if type(value) is int and name != "N"]
        if numbers and self.int(0, 3) == 0:
            attrs[self.choice(*numbers)] += self.choice(-1, 1, 2)
            return Call(
                valid.op,
                inputs,
                {name: max(value, 1) if name.startswith("num") else value for name, value in attrs.items()},
            )
        which = self.int(0, len(inputs) - 1)
        x = inputs[which].copy()
        if x.dtype.kind == "i" and x.size and self.int(0, 2):
            x.flat[self.int(0, x.size - 1)] += self.choice(-7, -2, -1, 1, 2, 7)
        elif x.ndim and x.size:
            x = self.choice(x[None], x[0, ...], x[1:], x[..., 1:], np.concatenate([x, x], -1))
        else:
            x = x[None]
        inputs[which] = x.copy()
        return Call(valid.op, inputs, attrs)


def random_calls(op, count):
    """Half of them are made to be valid, and half are spoilt."""
    for number in range(count):
        draw = Draw([zlib.crc32(op.encode()), number])
        inputs, attrs = MAKERS[op](draw, op)
        valid = call(op, *inputs, **attrs)
        yield draw.spoilt(valid) if number % 2 else valid


def calls_of(names):
    def register(make):
        MAKERS.update(dict.fromkeys(names.split(), make))
        return make

    return register


@calls_of("Rank ZerosLike Snapshot")
def _(draw, op):
    return [draw.data()], {}


@calls_of("OnesLike Where")
def _(draw, op):
    return [draw.data(types=(*NUMBERS, "bool", "uint8"))], {}


@calls_of("Shape Size ShapeN")
def _(draw, op):
    x = draw.data()
    return [x, draw.data(types=x)] if op == "ShapeN" else [x], {"out_type": dtypes.as_dtype(draw.index_type)}


@calls_of("Reshape")
def _(draw, op):
    x = draw.data()
    sizes = [*draw.rng.permutation(x.shape), 1]
    cut = draw.int(0, len(sizes))
    sizes[:cut] = [draw.choice(-1, math.prod(sizes[:cut]))]
    return [x, draw.index(sizes)], {}


@calls_of("ExpandDims")
def _(draw, op):
    x = draw.data()
    return [x, draw.index(draw.int(-x.ndim - 1, x.ndim))], {}


@calls_of("Squeeze")
def _(draw, op):
    x = draw.data()
    ones = [axis - draw.choice(0, x.ndim) for axis, size in enumerate(x.shape) if size == 1 and draw.flag()]
    return [x], {"squeeze_dims": tuple(ones)}


@calls_of("EnsureShape")
def _(draw, op):
    x = draw.data()
    return [x], {"shape": ShapeAttr(draw.choice(None, *[tuple(draw.choice(size, None) for size in x.shape)] * 4))}


@calls_of("Bitcast")
def _(draw, op):
    x = draw.data([*draw.shape(0, 2), draw.choice(2, 4)], ("int16", "int32", "int64"))
    return [x], {"type": draw.choice(dtypes.uint8, dtypes.uint32, dtypes.int64)}


@calls_of("BroadcastArgs BroadcastGradientArgs")
def _(draw, op):
    shape = draw.shape()
    return [draw.index([draw.choice(size, 1) for size in shape[draw.int(0, 1) :]]) for _ in "ab"], {}


@calls_of("Fill")
def _(draw, op):
    return [draw.index(draw.shape()), draw.data([])], {}


@calls_of("Range")
def _(draw, op):
    dtype = draw.choice(*NUMBERS)
    start, delta = draw.int(-5, 5), draw.choice(1, 3, -1, -2) * (1 if "int" in dtype else 0.1)
    return [np.array(x, dtype) for x in (start, start + delta * draw.int(0, 40) / 2, delta)], {}


@calls_of("LinSpace")
def _(draw, op):
    start = draw.data([], NUMBERS[:2])
    return [start, draw.data([], start), draw.index(draw.int(1, 9))], {}


@calls_of("BroadcastTo")
def _(draw, op):
    shape = draw.shape()
    return [draw.data([draw.choice(size, 1) for size in shape[draw.int(0, 2) :]]), draw.index(shape)], {}


@calls_of("Tile")
def _(draw, op):
    x = draw.data()
    return [x, draw.index([draw.choice(0, 1, 1, 1, 2, 2, 2, 3) for _ in x.shape])], {}


@calls_of("OneHot")
def _(draw, op):
    indices, on = draw.below(7, draw.shape(0, 3)) - 1, draw.data([])
    return [draw.index(indices), draw.int(0, 5), on, draw.data([], on)], {"axis": draw.int(-1, np.ndim(indices))}


@calls_of("Concat ConcatV2 ConcatOffset")
def _(draw, op):
    parts = [draw.data(draw.shape(1))]
    axis = draw.axis(parts[0])
    for _ in range(draw.int(1, 3)):
        shape = list(parts[0].shape)
        shape[axis] = draw.int(0, 4)
        parts.append(draw.data(shape, parts[0]))
    if op == "ConcatOffset":
        return [axis, *(draw.index(part.shape) for part in parts)], {}
    return [axis, *parts] if op == "Concat" else [*parts, draw.index(axis)], {}


@calls_of("Pack")
def _(draw, op):
    x = draw.data(draw.shape(0, 3))
    return [x, *(draw.data(x.shape, x) for _ in range(draw.int(0, 3)))], {"axis": draw.int(-x.ndim - 1, x.ndim)}


@calls_of("Unpack")
def _(draw, op):
    x = draw.data(draw.shape(1))
    axis = draw.axis(x)
    return [x], {"axis": axis, "num": x.shape[axis]}


@calls_of("Split SplitV")
def _(draw, op):
    shape, count = draw.shape(1), draw.int(1, 4)
    axis = draw.int(-len(shape), len(shape) - 1)
    sizes = [shape[axis] if op == "Split" else draw.int(0, 3) for _ in range(count)]
    shape[axis] = sum(sizes)
    if draw.flag():
        sizes[draw.int(0, count - 1)] = -1
    x = draw.data(shape)
    return [axis, x] if op == "Split" else [x, draw.index(sizes), axis], {"num_split": count}


@calls_of("Slice")
def _(draw, op):
    x = draw.data()
    begin = [draw.choice(0, draw.int(0, size - 1)) for size in x.shape]
    sizes = [draw.choice(-1, draw.int(min(size, 1), size - start)) for size, start in zip(x.shape, begin, strict=True)]
    return [x, draw.index(begin), draw.index(sizes)], {}


@calls_of("StridedSlice StridedSliceGrad TensorStridedSliceUpdate")
def _(draw, op):
    x = draw.data(draw.shape(1), ANY if op == "StridedSlice" else NUMBERS)
    count = draw.int(1, x.ndim)
    begin, end = [draw.choice(0, 0, -1, 1, -7) for _ in range(count)], [draw.int(-3, 7) for _ in range(count)]
    bounds = [draw.index(part) for part in (begin, end, [draw.choice(1, 1, 1, 1, 2, -1, -2) for _ in range(count)])]
    masks = {f"{name}_mask": draw.int(0, 15) for name in ("begin", "end")}
    masks |= {f"{name}_mask": draw.choice(0, 0, 1 << draw.int(0, 3)) for name in ("ellipsis", "new_axis")}
    masks["shrink_axis_mask"] = draw.int(0, 15) & draw.int(0, 15)
    if op == "StridedSlice":
        return [x, *bounds], masks
    try:
        (piece,) = run(call("StridedSlice", x, *bounds, **masks))
    except ValueError:
        piece = x
    return [draw.index(x.shape) if op == "StridedSliceGrad" else x, *bounds, draw.data(piece.shape, x)], masks


@calls_of("Pad PadV2")
def _(draw, op):
    x = draw.data()
    paddings = draw.index(draw.below(3, (x.ndim, 2)) * draw.below(2, (x.ndim, 1)))
    return [x, paddings, draw.data([], x)][: 2 + (op == "PadV2")], {}


@calls_of("MirrorPad MirrorPadGrad")
def _(draw, op):
    shape, mode = draw.shape(), draw.choice("REFLECT", "SYMMETRIC")
    paddings = draw.index([draw.int(0, size - (mode == "REFLECT")) for size in shape for _ in "ab"]).reshape(-1, 2)
    x = draw.data(shape) if op == "MirrorPad" else draw.data(draw.index(shape) + paddings.sum(1), NUMBERS)
    return [x, paddings], {"mode": mode}


@calls_of("Transpose ConjugateTranspose")
def _(draw, op):
    x = draw.data(draw.shape(0, 5))
    return [x, draw.index(draw.rng.permutation(x.ndim))], {}


@calls_of("Reverse ReverseV2")
def _(draw, op):
    x = draw.data()
    flags = np.array([draw.flag() for _ in x.shape], bool)
    return [x, flags if op == "Reverse" else draw.index(np.flatnonzero(flags) - draw.choice(0, x.ndim))], {}


@calls_of("ReverseSequence")
def _(draw, op):
    x = draw.data(draw.shape(2))
    batch, steps = draw.rng.permutation(x.ndim)[:2].tolist()
    return [x, draw.below(x.shape[steps] + 1, x.shape[batch])], {"seq_dim": steps, "batch_dim": batch}


@calls_of("Roll")
def _(draw, op):
    x, shape = draw.data(draw.shape(1)), draw.shape(0, 1)
    return [x, draw.index(draw.below(15, shape) - 7), draw.below(x.ndim, shape)], {}


@calls_of("InvertPermutation")
def _(draw, op):
    return [draw.index(draw.rng.permutation(draw.int(0, 6)))], {}


@calls_of("DepthToSpace SpaceToDepth")
def _(draw, op):
    block, layout = draw.int(2, 3), draw.choice("NHWC", "NHWC", "NCHW")
    scales = {"C": block**2} if op == "DepthToSpace" else {"H": block, "W": block}
    shape = [draw.int(1, 3) * scales.get(axis, 1) for axis in layout]
    return [draw.data(shape)], {"block_size": block, "data_format": layout}


@calls_of("SpaceToBatchND BatchToSpaceND SpaceToBatch BatchToSpace")
def _(draw, op):
    is_square = not op.endswith("ND")
    blocks = [draw.int(2, 3)] * 2 if is_square else [draw.int(1, 3) for _ in range(draw.int(1, 3))]
    counts, margins = [draw.int(2, 3) for _ in blocks], draw.below(2, (len(blocks), 2))
    batch, rest = draw.int(1, 2), draw.shape(1, 1) if is_square else draw.shape(0, 2)
    if op.startswith("Space"):
        x = draw.data([batch, *(np.multiply(counts, blocks) - margins.sum(1)), *rest], NUMBERS)
    else:
        x = draw.data([batch * math.prod(blocks), *counts, *rest], NUMBERS)
    return ([x, margins], {"block_size": blocks[0]}) if is_square else ([x, draw.index(blocks), margins], {})


@calls_of("Gather GatherV2")
def _(draw, op):
    x = draw.data(draw.shape(1))
    if op == "Gather":
        return [x, draw.below(len(x), draw.shape(0, 2))], {}
    axis = draw.axis(x)
    batch = draw.choice(0, draw.int(0, axis % x.ndim))
    return [x, draw.below(x.shape[axis], [*x.shape[:batch], *draw.shape(0, 2)]), draw.index(axis)], {
        "batch_dims": batch
    }


@calls_of("GatherNd")
def _(draw, op):
    x = draw.data(draw.shape(1))
    points = draw.points(x.shape[: draw.int(0, x.ndim)], draw.shape(0, 2))
    return [x, points], {"bad_indices_policy": draw.choice("", "", "", "IGNORE")}


@calls_of("ScatterNd TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax")
def _(draw, op):
    x, outer = draw.data(draw.shape(1), (*NUMBERS, "bool", "string") if "Update" in op else NUMBERS), draw.shape(1, 2)
    depth = draw.int(1, x.ndim)
    points, updates = draw.points(x.shape[:depth], outer), draw.data([*outer, *x.shape[depth:]], x)
    return [points, updates, draw.index(x.shape)] if op == "ScatterNd" else [x, points, updates], {}


@calls_of("DynamicPartition")
def _(draw, op):
    x, count = draw.data(), draw.int(1, 3)
    return [x, draw.below(count, x.shape[: draw.int(0, x.ndim)]).astype(np.int32)], {"num_partitions": count}


@calls_of("DynamicStitch")
def _(draw, op):
    row, like = draw.shape(0, 2), draw.data()
    order = draw.rng.permutation(7).astype(np.int32)
    indices = [order[:4].reshape(2, 2), order[4, ...], order[draw.int(3, 5) :]]
    return [*indices, *(draw.data([*ids.shape, *row], like) for ids in indices)], {}


@calls_of("SparseToDense")
def _(draw, op):
    shape = draw.shape(1, 3)
    points = draw.index(np.argwhere(draw.below(2, shape)))
    values = draw.data(draw.choice([], [len(points)]), (*NUMBERS, "string"))
    return [points, draw.index(shape), values, draw.data([], values)], {"validate_indices": draw.flag()}


@calls_of("UnravelIndex")
def _(draw, op):
    dims = draw.shape(1)
    return [draw.below(math.prod(dims), draw.shape(0, 1)), draw.index(dims)], {}


@calls_of("Cumsum Cumprod CumulativeLogsumexp")
def _(draw, op):
    x = draw.data(draw.shape(1), NUMBERS[:2] if "Log" in op else NUMBERS)
    return [x, draw.index(draw.axis(x))], {"exclusive": draw.flag(), "reverse": draw.flag()}


@calls_of("CheckNumerics")
def _(draw, op):
    x = draw.data(types=NUMBERS[:2])
    x[x == 9] = draw.choice(np.nan, np.inf, -np.inf)
    return [x], {"message": "x"}


@calls_of("Assert")
def _(draw, op):
    return [draw.flag(), draw.data()], {}


@calls_of(" ".join(f"Segment{kind}" for kind in ["Sum", "Prod", "Mean", "Min", "Max", "SumV2", "MaxV2"]))
def _(draw, op):
    x = draw.data(draw.shape(1, 3), NUMBERS)
    return [x, np.sort(draw.below(4, len(x))), draw.int(4, 5)][: 2 + op.endswith("V2")], {}


@calls_of("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax")
def _(draw, op):
    x = draw.data(draw.shape(1, 3), NUMBERS)
    return [x, draw.index(draw.below(5, x.shape[: draw.int(0, x.ndim)]) - 1), draw.index(draw.int(4, 5))], {}


@calls_of(
    " ".join(
        f"SparseSegment{kind}{form}"
        for kind in ["Sum", "Mean", "SqrtN"]
        for form in ["", "WithNumSegments", "Grad", "GradV2"]
    )
)
def _(draw, op):
    x, count = draw.data([draw.int(4, 5), *draw.shape(0, 2)], NUMBERS[:2]), draw.int(0, 9)
    inputs = [x, draw.below(4, count), np.sort(draw.below(4, count))]
    return [*inputs, draw.int(4, 6)] if "Grad" in op or "With" in op else inputs, {}


@calls_of("TopK TopKV2 NthElement")
def _(draw, op):
    x = draw.data([*draw.shape(0, 2), draw.choice(1, 3, 6, 70)], NUMBERS)
    count = draw.choice(1, x.shape[-1], draw.int(0, x.shape[-1]))
    if op == "NthElement":
        return [x, max(count - 1, 0)], {"reverse": draw.flag()}
    return ([x], {"k": count}) if op == "TopK" else ([x, count], {})


@calls_of("InTopK InTopKV2")
def _(draw, op):
    x, count = draw.data(draw.shape(2, 2), ("float32",)), draw.int(1, 3)
    x[x == 9] = draw.choice(np.nan, np.inf)
    targets = draw.below(x.shape[1], len(x))
    return ([x, targets], {"k": count}) if op == "InTopK" else ([x, targets, draw.index(count)], {})


@calls_of("LowerBound UpperBound")
def _(draw, op):
    rows = np.sort(draw.data(draw.shape(2, 2), NUMBERS[:2]))
    values = draw.data([len(rows), draw.int(0, 5)], rows)
    values[values == 9] = np.nan
    return [rows, values], {}


@calls_of("Bucketize")
def _(draw, op):
    return [draw.data(types=NUMBERS)], {"boundaries": tuple(sorted(draw.int(-9, 9) / 2 for _ in range(draw.int(0, 4))))}


@calls_of("Unique UniqueWithCounts ListDiff")
def _(draw, op):
    x = draw.data([draw.int(0, 20)], (*NUMBERS, "string"))
    return [x, draw.data([5], x)] if op == "ListDiff" else [x], {}


@calls_of("UniqueV2 UniqueWithCountsV2")
def _(draw, op):
    x = draw.below(2, draw.shape(1, 3))
    return [x, draw.index([draw.axis(x)])], {}


@calls_of("Bincount DenseBincount")
def _(draw, op):
    values = draw.below(6, draw.shape(1, 2)).astype(np.int32)
    weights = draw.data(draw.choice([0], values.shape), NUMBERS)
    return [values, draw.int(0, 7), weights], {} if op == "Bincount" else {"binary_output": draw.flag()}


@calls_of("HistogramFixedWidth")
def _(draw, op):
    x = draw.data(types=NUMBERS)
    return [x, np.array([draw.int(-9, 0), draw.int(1, 9)], x.dtype), draw.int(1, 5)], {}


@calls_of("Diag DiagPart MatrixDiag")
def _(draw, op):
    return [draw.data(draw.shape(1, 2) * (2 if op == "DiagPart" else 1), NUMBERS)], {}


@calls_of(
    "MatrixDiagV2 MatrixDiagV3 MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3 MatrixSetDiag MatrixSetDiagV2"
    " MatrixSetDiagV3"
)
def _(draw, op):
    x, has_band = draw.data(draw.shape(2, 3), NUMBERS), op[-2] == "V"
    k = sorted(draw.int(min(1 - x.shape[-2], 0), x.shape[-1] - 1) for _ in range(draw.int(1, 2))) if has_band else 0
    attrs = {"align": draw.choice("LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT")} if op.endswith("V3") else {}
    padding = draw.data([], x)
    if "Part" in op:
        return [x, k, padding] if has_band else [x], attrs
    diagonal = draw.data(run(call("MatrixDiagPartV3", x, k, padding))[0].shape, x)
    if "Set" in op:
        return [x, diagonal, k][: 2 + has_band], attrs
    return [diagonal, k, *(draw.choice(size, -1) for size in x.shape[-2:]), padding], attrs


@calls_of("MatrixBandPart")
def _(draw, op):
    x = draw.data(draw.shape(2, 3), (*NUMBERS, "bool"))
    return [x, *(draw.index(draw.int(-1, size)) for size in x.shape[-2:])], {}
