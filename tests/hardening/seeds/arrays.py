"""Array ops that the array ops' own tests do not generate, and sparse and ragged tensors."""

import math

import numpy as np

from jitflow import dtypes
from tests.hardening.seeds.drawing import SEEDS, seeds
from tests.ops.arrays.calls import NUMBERS
from tests.support.calls import longs

for _op, _twin in {
    "PlaceholderWithDefault": "EnsureShape",
    "DeepCopy": "Snapshot",
    "GuaranteeConst": "Snapshot",
    "CheckNumericsV2": "CheckNumerics",
    "ParallelDynamicStitch": "DynamicStitch",
}.items():
    SEEDS[_op] = SEEDS[_twin]


@seeds("Bitcast")
def _(draw, op):
    return [draw.data(types=("float32", "int32"))], {"type": draw.choice(dtypes.uint32, dtypes.float32)}


@seeds("Unique")
def _(draw, op):
    return [draw.below(9, [draw.int(0, 20)])], {"out_idx": draw.choice(dtypes.int32, dtypes.int64)}


@seeds("_DynamicSlice _DynamicUpdate")
def _(draw, op):
    x, wraps = draw.data(draw.shape(1), NUMBERS), op == "_DynamicSlice" and draw.flag()
    indices = [draw.index(draw.int(-size * wraps, size - 1)) for size in x.shape[: draw.int(1, x.ndim)]]
    if op == "_DynamicUpdate":
        return [x, draw.data(x.shape[len(indices) :], x), *indices], {}
    return [x, *indices], {"wraps": wraps, "span": 0 if wraps else draw.int(0, 2)}


@seeds("RaggedBincount")
def _(draw, op):
    count = draw.int(0, 9)
    weights = draw.data([draw.choice(0, count)], NUMBERS)
    inputs = [draw.splits(count), draw.below(6, [count]), draw.index(draw.int(0, 7)), weights]
    return inputs, {"binary_output": draw.flag()}


def _places(draw, shape):
    return np.argwhere(draw.below(2, shape)).astype(np.int64).reshape(-1, len(shape))


@seeds("SparseReshape")
def _(draw, op):
    shape = draw.shape(1, 3)
    new_shape = draw.choice([-1], [math.prod(shape), 1], [-1, shape[0]], shape[::-1])
    return [_places(draw, shape), longs(shape), longs(new_shape)], {}


@seeds("SparseFillEmptyRows")
def _(draw, op):
    shape = draw.shape(1, 3)
    places = draw.choice(np.copy, draw.rng.permutation)(_places(draw, shape))
    values = draw.data([len(places)])
    return [places, values, longs(shape), draw.data([], values)], {}


@seeds("RaggedTensorToTensor")
def _(draw, op):
    values = draw.data([draw.int(0, 9)])
    splits = draw.index(draw.splits(len(values)))
    inputs = [draw.index(draw.choice(-1, [-1, -1], [2, 5], [6, 1])), values, draw.data([], values)]
    if draw.flag():
        return [*inputs, splits], {"row_partition_types": ("ROW_SPLITS",)}
    rows = draw.index(np.repeat(np.arange(len(splits) - 1), np.diff(splits)))
    return [*inputs, draw.index(len(splits) - 1), rows], {"row_partition_types": ("FIRST_DIM_SIZE", "VALUE_ROWIDS")}


@seeds("SparseCross")
def _(draw, op):
    rows, kinds = draw.int(1, 4), ("string", "int64")
    shapes = [[rows, draw.int(1, 3)] for _ in range(draw.int(0, 2))]
    places = [_places(draw, shape) for shape in shapes]
    sparse = [draw.data([len(each)], kinds) for each in places]
    dense = [draw.data([rows, draw.int(1, 3)], kinds) for _ in range(draw.int(not shapes, 2))]
    attrs = {"N": len(shapes), "hashed_output": True, "num_buckets": draw.choice(0, 100), "hash_key": 956888297470}
    attrs |= dict.fromkeys(["out_type", "internal_type"], dtypes.int64)
    for name, columns in ("sparse_types", sparse), ("dense_types", dense):
        attrs[name] = tuple(dtypes.as_dtype(x.dtype) for x in columns)
    return [*places, *sparse, *map(longs, shapes), *dense], attrs
