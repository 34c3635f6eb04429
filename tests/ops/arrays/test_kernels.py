"""The NumPy kernels of the array ops on small examples."""

import numpy as np
import pytest

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.environment import Environment, Resources
from jitflow.ops.registry import find_op
from tests.ops.arrays.calls import call, run

GRID = [[1, 2, 3], [4, 5, 6]]
LOWEST = np.iinfo(np.int32).min

ANSWERS = [
    (call("ShapeN", GRID, 7), [2, 3], []),
    (call("Size", GRID), 6),
    (call("Reshape", GRID, [-1, 2]), [[1, 2], [3, 4], [5, 6]]),
    (call("ExpandDims", [1, 2], -1), [[1], [2]]),
    (call("Squeeze", [[[1, 2]]], squeeze_dims=(-2,)), [[1, 2]]),
    (call("Bitcast", [1.0], type=dtypes.int32), [0x3F800000]),
    (call("BroadcastArgs", [2, 1], [3]), [2, 3]),
    (call("BroadcastGradientArgs", [2, 1], [4, 1, 3]), [0, 2], [1]),
    (call("Fill", [2], b"a"), [b"a", b"a"]),
    (call("ZerosLike", [b"a"]), [b""]),
    (call("Range", 5, 0, -2), [5, 3, 1]),
    (call("Range", -(2**31), 2**31 - 1, 2**31 - 1), [-(2**31), -1, 2**31 - 2]),
    (call("LinSpace", 0.0, 1.0, 3), [0, 0.5, 1]),
    (call("BroadcastTo", [[1], [2]], [2, 2]), [[1, 1], [2, 2]]),
    (call("Tile", [[1, 2]], [2, 2]), [[1, 2, 1, 2]] * 2),
    (call("OneHot", [1, -1, 0], 2, 7, 0, axis=0), [[0, 0, 7], [7, 0, 0]]),
    (call("ConcatV2", GRID, [[7], [8]], -1), [[1, 2, 3, 7], [4, 5, 6, 8]]),
    (call("ConcatOffset", 1, [2, 3], [2, 1], [2, 4]), [0, 0], [0, 3], [0, 4]),
    (call("Pack", b"a", b"b"), [b"a", b"b"]),
    (call("Unpack", GRID, num=3, axis=1), [1, 4], [2, 5], [3, 6]),
    (call("Split", 0, [1, 2, 3, 4], num_split=2), [1, 2], [3, 4]),
    (call("SplitV", [1, 2, 3, 4], [1, -1], 0, num_split=2), [1], [2, 3, 4]),
    (call("Slice", GRID, [0, 1], [-1, 1]), [[2], [5]]),
    (call("StridedSlice", GRID, [0, 0], [0, 0], [1, -2], ellipsis_mask=1, begin_mask=2, end_mask=2), [[3, 1], [6, 4]]),
    (call("StridedSlice", GRID, [-1, 0], [0, 0], [1, 1], shrink_axis_mask=1, new_axis_mask=2), [[4, 5, 6]]),
    (call("StridedSliceGrad", [4], [1], [4], [2], [7, 8]), [0, 7, 0, 8]),
    (call("TensorStridedSliceUpdate", GRID, [1], [2], [1], 0), [[1, 2, 3], [0, 0, 0]]),
    (call("Pad", [b"a"], [[1, 0]]), [b"", b"a"]),
    (call("PadV2", [1], [[0, 2]], 9), [1, 9, 9]),
    (call("MirrorPad", [1, 2, 3], [[2, 1]], mode="REFLECT"), [3, 2, 1, 2, 3, 2]),
    (call("MirrorPad", [1, 2, 3], [[2, 1]], mode="SYMMETRIC"), [2, 1, 1, 2, 3, 3]),
    (call("MirrorPadGrad", [1, 2, 4, 8], [[1, 0]], mode="REFLECT"), [2, 5, 8]),
    (call("Transpose", GRID, [1, 0]), [[1, 4], [2, 5], [3, 6]]),
    (call("ReverseV2", GRID, [-1]), [[3, 2, 1], [6, 5, 4]]),
    (call("ReverseSequence", GRID, [2, 0], seq_dim=1), [[2, 1, 3], [4, 5, 6]]),
    (call("Roll", [1, 2, 3], -1, 0), [2, 3, 1]),
    (call("InvertPermutation", [2, 0, 1]), [1, 2, 0]),
    (call("DepthToSpace", [[[[1, 2, 3, 4]]]], block_size=2), [[[[1], [2]], [[3], [4]]]]),
    (call("SpaceToDepth", [[[[1, 2], [3, 4]]]], block_size=2, data_format="NCHW"), [[[[1]], [[2]], [[3]], [[4]]]]),
    (call("SpaceToBatchND", [[1, 2, 3]], [2], [[1, 0]]), [[0, 2], [1, 3]]),
    (call("BatchToSpaceND", [[0, 2], [1, 3]], [2], [[1, 0]]), [[1, 2, 3]]),
    (call("Gather", [b"a", b"b"], 1), b"b"),
    (call("GatherV2", GRID, [[2], [0]], 1, batch_dims=1), [[3], [4]]),
    (call("GatherNd", GRID, [[1, 2], [2, 0]], bad_indices_policy="IGNORE"), [6, 0]),
    (call("Where", [[False, True], [True, False]]), [[0, 1], [1, 0]]),
    (call("DynamicPartition", [1, 2, 3], [1, 0, 1], num_partitions=3), [2], [1, 3], []),
    (call("DynamicStitch", [0, 2], [1, 2], [5, 6], [7, 8]), [5, 7, 8]),
    (call("UnravelIndex", [5, 1], [2, 3]), [[1, 0], [2, 1]]),
    (call("ScatterNd", [[1], [1]], [3, 4], [3]), [0, 7, 0]),
    (call("TensorScatterUpdate", GRID, [[1, 0]], [9]), [[1, 2, 3], [9, 5, 6]]),
    (call("TensorScatterMin", [5, 5], [[0], [0]], [2, 3]), [2, 5]),
    (call("SparseToDense", [0, 2], [3], b"x", b""), [b"x", b"", b"x"]),
    (call("Cumsum", [1, 2, 3], 0, exclusive=True, reverse=True), [5, 3, 0]),
    (call("Cumprod", GRID, 0), [[1, 2, 3], [4, 10, 18]]),
    (call("SegmentMean", [-3, -4, 5], [0, 0, 2]), [-3, 0, 5]),
    (call("SegmentMaxV2", [-3, -4], [1, 1], 2), [LOWEST, -3]),
    (call("UnsortedSegmentMax", [1, 2, 3], [1, -1, 1], 2), [LOWEST, 3]),
    (call("SparseSegmentSqrtN", [1.0, 3.0], [0, 1, 1, 1], [1, 1, 1, 1]), [0, 5]),
    (call("SparseSegmentMeanGrad", [4.0], [0, 2], [0, 0], 3), [2, 0, 2]),
    (call("TopKV2", [1, 3, 3, 2], 3), [3, 3, 2], [1, 2, 3]),
    (call("TopK", [1, 3], k=1), [3], [1]),
    (call("NthElement", [4, 9, 1], 0, reverse=True), 9),
    (call("InTopKV2", [[1.0, 2.0, 2.0]] * 3, [0, 2, 3], 1), [False, True, False]),
    (call("LowerBound", [[1, 2, 2]], [[2, 3]]), [[1, 3]]),
    (call("UpperBound", [[1, 2, 2]], [[2, 0]]), [[3, 0]]),
    (call("Bucketize", [0.1, 0.0, 2.0], boundaries=(0.1, 1.0)), [1, 0, 2]),
    (call("UniqueWithCounts", [b"b", b"a", b"b"]), [b"b", b"a"], [0, 1, 0], [2, 1]),
    (call("UniqueV2", [[1, 2, 1], [3, 3, 3]], [1]), [[1, 2], [3, 3]], [0, 1, 0]),
    (call("ListDiff", [3, 1, 3, 2], [1]), [3, 3, 2], [0, 2, 3]),
    (call("Bincount", [1, 1, 5], 3, [2, 3, 4]), [0, 5, 0]),
    (call("HistogramFixedWidth", [-1.0, 0.6, 9.0], [0.0, 1.0], 2), [1, 2]),
    (call("Diag", [1, 2]), [[1, 0], [0, 2]]),
    (call("MatrixDiagPartV3", GRID, [-1, 0], 9), [[1, 5], [4, 9]]),
    (call("MatrixDiagV3", [1, 2], 1, -1, -1, 0), [[0, 1, 0], [0, 0, 2], [0, 0, 0]]),
    (call("MatrixSetDiag", GRID, [0, 0]), [[0, 2, 3], [4, 0, 6]]),
    (call("MatrixBandPart", GRID, -1, 0), [[1, 0, 0], [4, 5, 0]]),
]

REFUSALS = [
    (call("Reshape", GRID, [4, -1]), r"cannot reshape \[2, 3\]"),
    (call("Reshape", GRID, [-1, -1]), "only one size"),
    (call("Squeeze", GRID, squeeze_dims=(0,)), "its size is not 1"),
    (call("EnsureShape", GRID, shape=ShapeAttr((None, 2))), "expected shape"),
    (call("Fill", [2**31 - 1] * 3, 0), "too many elements"),
    (call("Fill", [-1], 0), "negative"),
    (call("Range", 0, 5, -1), "do not lead"),
    (call("Range", 0.0, np.inf, 1.0), "too many elements"),
    (call("ConcatV2", GRID, [[1]], 0), "cannot be concatenated"),
    (call("Split", 1, GRID, num_split=2), "equal pieces"),
    (call("SplitV", GRID, [1, 1], 1, num_split=2), "does not add up"),
    (call("Slice", GRID, [1, 0], [2, 1]), "do not fit axis 0"),
    (call("StridedSlice", GRID, [2], [3], [1], shrink_axis_mask=1), "index 2 is out of range"),
    (call("StridedSlice", GRID, [0], [1], [0]), "must not be 0"),
    (call("MirrorPad", [1, 2], [[2, 0]], mode="REFLECT"), "cannot pad"),
    (call("Transpose", GRID, [0, 0]), "twice"),
    (call("GatherV2", GRID, [0, -1], 0), r"indices\[1\] = -1 is not in \[0, 2\)"),
    (call("GatherNd", GRID, [[0, 3]]), r"indices\[0\] = \[0, 3\] is out of range"),
    (call("TensorScatterAdd", GRID, [[0]], [1, 2]), "do not match"),
    (call("SparseToDense", [1, 0], [2], 1, 0), "out of order"),
    (call("SegmentSum", [1, 2, 3], [1, 0, 1]), "sorted"),
    (call("UnsortedSegmentSum", [1], [2], 2), r"not in \[0, 2\)"),
    (call("TopKV2", [1], 2), "k must be"),
    (call("InvertPermutation", [0, 0]), "lacks 1"),
    (call("Assert", False, b"too big:", GRID), r"assertion failed: \[too big:\] \[1 2 3\.\.\.\]"),
    (call("CheckNumerics", [1.0, np.nan], message="loss"), "loss: the tensor has NaN values"),
]


@pytest.mark.parametrize("case", ANSWERS, ids=lambda case: case[0].op)
def test_answer(case):
    made, *expected = case
    assert [result.tolist() for result in run(made)] == expected


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: case[0].op)
def test_refusal(case):
    made, message = case
    with pytest.raises(InvalidArgumentError, match=message):
        run(made)


def test_print_stops_after_first_n(capsys):
    made = call("Print", 1, [2, 3], message="x is ", first_n=2)
    kernel = find_op("Print").bind(made.attrs, Environment(Resources(), "print", "cpu"))
    assert [kernel(made.inputs) for _ in range(3)] == [1, 1, 1]
    assert capsys.readouterr().err == "x is [2 3]\n" * 2


def test_print_writes_to_streams_and_never_to_files(capsys, tmp_path):
    run(call("PrintV2", b"hello", output_stream="stdout", end="!"))
    assert capsys.readouterr().out == "hello!"
    with pytest.raises(UnimplementedError):
        run(call("PrintV2", b"hello", output_stream=f"file://{tmp_path}/out"))
