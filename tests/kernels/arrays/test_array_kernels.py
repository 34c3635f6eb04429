"""Array kernels on large inputs and at chosen edges. `tests/hardening` makes the random calls."""

import numpy as np
import pytest

from jitflow.errors import InvalidArgumentError
from jitflow.kernels.choice import select_kernel
from tests.ops.arrays.calls import call, run
from tests.support.calls import is_served, longs
from tests.support.kernels import node_for

HUGE = np.iinfo(np.int64).max


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-1000, 1000, shape).astype(dtype)


IMAGE = numbers(3, 50, 70, 9)
LARGE = [
    *(call("Transpose", IMAGE, perm) for perm in ([0, 3, 1, 2], [0, 2, 1, 3], [3, 2, 1, 0], [1, 3, 0, 2])),
    *(call("Transpose", numbers(301, 403, dtype=dtype), [1, 0]) for dtype in ("u1", "i2", "f4", "f8", "c16")),
    call("Transpose", numbers(3, 40001), [1, 0]),
    call("ConcatV2", IMAGE, IMAGE[..., :2], 3),
    call("ConcatV2", IMAGE, IMAGE, 0),
    call("Pack", IMAGE, IMAGE, axis=-1),
    call("Split", 2, IMAGE, num_split=2),
    call("Unpack", IMAGE, num=3),
    call("StridedSlice", IMAGE, [1, 49, 3], [3, 0, 66], [1, -1, 2]),
    call("PadV2", IMAGE, [[0, 1], [2, 3], [4, 0], [1, 1]], 7.0),
    call("MirrorPad", IMAGE, [[0, 0], [20, 3], [4, 9], [0, 0]], mode="REFLECT"),
    call("Tile", IMAGE, [2, 1, 1, 3]),
    call("Fill", [1001, 1003], 2.5),
    call("DepthToSpace", IMAGE, block_size=3),
    call("SpaceToBatchND", IMAGE, [4, 3], [[1, 1], [2, 0]]),
    call("GatherV2", IMAGE, np.arange(300) % 70, 2),
    call("GatherV2", IMAGE, np.arange(90).reshape(3, 30) % 9, 3, batch_dims=1),
    call("Where", IMAGE > 0),
    call("Where", IMAGE.ravel() > -990),
    call("Where", IMAGE.ravel() > 990),
    call("TopKV2", numbers(40, 3000), 20),
]


@pytest.mark.parametrize("made", LARGE, ids=lambda made: made.op)
def test_work_that_is_shared_among_threads(made):
    assert is_served(made)


ROW = numbers(6)
WRONG = [
    call("Reshape", ROW, longs([2**32, 2**32, -1])),
    call("Tile", numbers(4), longs([2**62])),
    call("Fill", longs([2**32, 2**32]), 1.0),
    call("Pad", ROW, longs([[HUGE, HUGE]])),
    call("Slice", ROW, longs([2]), longs([HUGE])),
    call("SplitV", ROW, longs([HUGE, HUGE, 8]), 0, num_split=3),
    call("SpaceToBatchND", numbers(1, 2, 2), longs([2**32, 2**32]), longs([[0, 2**32 - 2]] * 2)),
    call("GatherV2", IMAGE, np.arange(300) % 71, 2),
    call("GatherV2", ROW, longs([2**32]), 0),
    call("TensorScatterUpdate", ROW, [[1], [6]], [1.0, 2.0]),
]


@pytest.mark.parametrize("made", WRONG, ids=lambda made: made.op)
def test_sizes_and_indices_far_out_of_range_are_declined(made):
    with pytest.raises(InvalidArgumentError):
        run(made)
    assert not is_served(made, reusable=True)


@pytest.mark.parametrize("stride", [HUGE, -HUGE - 1])
def test_extreme_strides(stride):
    assert is_served(call("StridedSlice", ROW, longs([2]), longs([stride]), longs([stride])))


def test_strings_of_any_length_are_moved():
    words = np.array([b"", b"\0", b"x" * 70, "é".encode()], object)
    assert is_served(call("Pad", words, [[1, 2]]))
    assert is_served(call("Unpack", words, num=4), reusable=True)
    assert is_served(call("ConcatV2", words, words, 0), reusable=True)


def test_top_k_leaves_nan_to_numpy():
    row = numbers(100)
    row[70] = np.nan
    assert not is_served(call("TopKV2", row, 2))


def test_a_high_rank_is_declined():
    x = numbers(*[1] * 9, 2)
    assert not is_served(call("Transpose", x, list(range(10))))


def test_the_rows_of_an_empty_matrix_are_not_counted():
    assert is_served(call("DenseBincount", np.zeros((2**40, 0), np.int32), 0, np.zeros(0, np.float32)))


def test_a_row_that_ends_in_nan_is_searched_alike():
    assert is_served(call("UpperBound", [[-9.0, np.nan]], [[1.0, np.nan, -10.0]]))


def test_an_unknown_policy_is_left_to_be_reported():
    assert not select_kernel(node_for("GatherNd", [ROW, longs([[1]])], bad_indices_policy="SKIP"))


def test_nothing_may_be_tiled_any_number_of_times():
    assert is_served(call("Tile", numbers(3, 0), longs([2, HUGE])))


def test_points_without_coordinates_are_not_walked():
    assert not is_served(call("SparseToDense", np.zeros((2**40, 0), np.int32), [], 1.0, 0.0))
