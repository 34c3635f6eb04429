"""The expected numbers are those that TensorFlow 2.22 draws."""

import numpy as np
import pytest

from jitflow import dtypes, errors
from tests.support.state import Ops

F32 = dtypes.float32
SEEDS = {"seed": 7, "seed2": 11}


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("RandomUniform", [[0.02318633, 0.09948754, 0.5691265], [0.7791548, 0.63284385, 0.9757682]]),
        ("RandomStandardNormal", [[1.6056037, 2.2249544, -0.53603446], [-0.5235486, -0.47432894, -0.16273586]]),
        ("TruncatedNormal", [[1.6056037, -0.53603446, -0.9164999], [-0.5235486, -0.47432894, -0.16273586]]),
    ],
)
def test_a_seeded_stream_goes_on_from_run_to_run(ops, op, expected):
    np.testing.assert_allclose([ops.run(op, [3], dtype=F32, **SEEDS).array for _ in range(2)], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        ("RandomGamma", [[1], [0.5, 3.0]], [[0.014439558, 1.8540496], [0.19171634, 2.194467]]),
        ("RandomPoissonV2", [[2], [4.0, 30.0]], [[3, 25, 3, 26], [1, 35, 2, 23]]),
        ("ParameterizedTruncatedNormal", [[2], 1.0, 2.0, 9.0, 12.0], [[9.425123, 10.366008], [9.466364, 10.164902]]),
    ],
)
def test_so_does_one_of_a_distribution_with_parameters(ops, op, inputs, expected):
    runs = [ops.run(op, *inputs, seed=1, seed2=2).array.ravel() for _ in range(2)]
    np.testing.assert_allclose(runs, expected, rtol=1e-5)


def test_other_seeded_draws():
    assert Ops().RandomUniformInt([5], -5, 100, **SEEDS).tolist() == [63, 39, 52, 82, 72]
    assert Ops().RandomShuffle(list(range(6)), **SEEDS).tolist() == [5, 0, 1, 3, 2, 4]
    assert Ops().Multinomial([[0.0, 1.0, 2.0]], 8, **SEEDS).tolist() == [[1, 2, 2, 2, 1, 2, 1, 0]]
    stateless = Ops().StatelessRandomUniform([2], [1, 2], dtype=dtypes.float64)
    np.testing.assert_allclose(stateless.array, [0.75248375, 0.96978577], rtol=1e-7)


@pytest.mark.parametrize("op", ["StatelessRandomUniformV2", "StatelessRandomNormalV2"])
@pytest.mark.parametrize("size", [0, 1, 67, 100_001])
def test_native_draws_agree_with_numpy_across_a_carry_in_the_counter(op, size):
    inputs, native = ([size], np.array([2**63 + 5], np.uint64), np.array([2**64 - 3, 7], np.uint64), 1), Ops(True)
    np.testing.assert_allclose(native.run(op, *inputs).array, Ops().run(op, *inputs).array, atol=1e-5)
    assert not native.by_numpy


def test_unseeded_sessions_draw_different_numbers():
    assert Ops().RandomUniform([8], dtype=F32).tolist() != Ops().RandomUniform([8], dtype=F32).tolist()


def test_a_generator_moves_on(ops):
    state = ops.variable(np.array([-5, 2, 3]))
    assert ops.RngReadAndSkip(state, 1, np.uint64(1)).tolist() == [-5, 2, 3]
    assert state.tolist() == [251, 3, 3]


def test_a_generator_draws_counts_and_integers(ops):
    state = ops.variable(np.array([1, 2, 3]))
    counts = ops.StatefulRandomBinomial(state, np.int64(1), [4, 3], [10.0, 100, 7], [0.2, 0.4, 0.9])
    assert counts.tolist() == [[6, 34, 6], [1, 35, 7], [3, 30, 7], [1, 51, 5]]
    assert ops.StatefulUniformInt(state, np.int64(1), [3], np.int64(2), np.int64(90)).tolist() == [54, 23, 37]
    assert state.tolist() == [269569, 2, 3]


def test_distributions_with_parameters_have_their_means():
    ops = Ops()
    np.testing.assert_allclose(ops.RandomGamma([9999], [0.5, 3.0], **SEEDS).array.mean(0), [0.5, 3], rtol=0.05)
    np.testing.assert_allclose(ops.RandomPoissonV2([9999], [0.5, 30.0], **SEEDS).array.mean(0), [0.5, 30], rtol=0.05)
    tail = ops.ParameterizedTruncatedNormal([1, 999], 1.0, 2.0, 9.0, 12.0, **SEEDS).array
    assert tail.min() >= 9 and tail.mean() == pytest.approx(9.45, abs=0.05)


def test_wrong_arguments(ops):
    with pytest.raises(errors.InvalidArgumentError, match="negative"):
        ops.RandomUniform([-1], dtype=F32)
    with pytest.raises(errors.InvalidArgumentError, match="less than"):
        ops.RandomUniformInt([1], 3, 3)
