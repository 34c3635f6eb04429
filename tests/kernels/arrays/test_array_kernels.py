"""Each native kernel gives what its NumPy kernel gives, and declines whatever that refuses."""

import numpy as np
import pytest

from jitflow.errors import InvalidArgumentError
from jitflow.kernels.choice import all_choosers, choose
from tests.ops.arrays.calls import MAKERS, call, random_calls, run
from tests.support.kernels import node_for, run_native

HUGE = np.iinfo(np.int64).max


def wide(values):
    return np.array(values, np.int64)


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-1000, 1000, shape).astype(dtype)


def is_served(made, *, reusable=False):
    results = run_native(node_for(made.op, made.inputs, **made.attrs), made.inputs, reusable=reusable)
    if results is not None:
        for result, expected in zip(results, run(made), strict=True):
            if result.dtype.kind == "f":
                np.testing.assert_allclose(result, expected, rtol=1e-6, strict=True)
            else:
                np.testing.assert_array_equal(result, expected, strict=True)
    return results is not None


@pytest.mark.parametrize("op", [op for op in MAKERS if op in all_choosers()])
def test_random_calls(op):
    served, units = 0, {}
    for number, made in enumerate(random_calls(op, 160)):
        choice = choose(node_for(op, made.inputs, **made.attrs))
        # Where there is a kernel for each dtype, compiling one of them is enough.
        if choice and all(units.setdefault(unit.maker, unit) == unit for unit in choice.units):
            served += is_served(made, reusable=number % 4 > 1)
    assert served >= 10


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
    call("Reshape", ROW, wide([2**32, 2**32, -1])),
    call("Tile", numbers(4), wide([2**62])),
    call("Fill", wide([2**32, 2**32]), 1.0),
    call("Pad", ROW, wide([[HUGE, HUGE]])),
    call("Slice", ROW, wide([2]), wide([HUGE])),
    call("SplitV", ROW, wide([HUGE, HUGE, 8]), 0, num_split=3),
    call("SpaceToBatchND", numbers(1, 2, 2), wide([2**32, 2**32]), wide([[0, 2**32 - 2]] * 2)),
    call("GatherV2", IMAGE, np.arange(300) % 71, 2),
    call("GatherV2", ROW, wide([2**32]), 0),
    call("TensorScatterUpdate", ROW, [[1], [6]], [1.0, 2.0]),
]


@pytest.mark.parametrize("made", WRONG, ids=lambda made: made.op)
def test_sizes_and_indices_far_out_of_range_are_declined(made):
    with pytest.raises(InvalidArgumentError):
        run(made)
    assert not is_served(made, reusable=True)


@pytest.mark.parametrize("stride", [HUGE, -HUGE - 1])
def test_extreme_strides(stride):
    assert is_served(call("StridedSlice", ROW, wide([2]), wide([stride]), wide([stride])))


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
