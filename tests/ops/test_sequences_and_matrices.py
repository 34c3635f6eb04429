"""The NumPy kernels of block cells, CTC, fake quantisation and linear algebra."""

import itertools
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jitflow.errors import InvalidArgumentError
from tests.ops.arrays.calls import call
from tests.support.calls import answer, is_served, listed, longs, normal


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_block_lstm_steps_and_then_gives_zeros():
    xs, state, weights, bias = normal(3, 2, 4), normal(2, 3), normal(7, 12), normal(12)
    outputs = answer("BlockLSTM", longs(2), xs, state, state, weights, *[normal(3)] * 3, bias, cell_clip=-1.0)
    hidden = state
    for x in xs[:2]:
        admit, candidate, forget, emit = np.split(np.hstack([x, hidden]) @ weights + bias, 4, 1)
        state = sigmoid(admit) * np.tanh(candidate) + sigmoid(forget + 1) * state
        hidden = np.tanh(state) * sigmoid(emit)
    assert_allclose(outputs[-1][1:], [hidden, 0 * hidden], atol=1e-5)


def test_gru_cell():
    x, hidden, gates, weights = normal(2, 4), normal(2, 3), normal(7, 6), normal(7, 3)
    reset, update = np.split(sigmoid(np.hstack([x, hidden]) @ gates + normal(6)), 2, 1)
    expected = update * hidden + (1 - update) * np.tanh(np.hstack([x, reset * hidden]) @ weights + normal(3))
    assert_allclose(answer("GRUBlockCell", x, hidden, gates, weights, normal(6), normal(3))[-1], expected, atol=1e-5)


LOGITS = normal(5, 1, 3).astype(np.float64)


def labelling_probabilities(logits):
    """By adding up every path."""
    probabilities, totals = np.exp(logits[:, 0]) / np.exp(logits[:, 0]).sum(1, keepdims=True), Counter()
    for path in itertools.product(range(3), repeat=5):
        totals[tuple(label for label, _ in itertools.groupby(path) if label != 2)] += probabilities[
            range(5), path
        ].prod()
    return totals


def test_a_wide_beam_finds_the_best_labellings():
    *decoded, scores = answer("CTCBeamSearchDecoder", LOGITS, [5], beam_width=100, top_paths=2, merge_repeated=False)
    labellings, probabilities = zip(*labelling_probabilities(LOGITS).most_common(2), strict=True)
    assert [tuple(values) for values in decoded[2:4]] == list(labellings)
    assert_allclose(np.exp(scores[0]), probabilities)


def test_ctc_loss_and_its_gradient():
    loss, gradient = answer("CTCLoss", LOGITS, longs([[0, 0], [0, 1], [0, 2]]), [1, 1, 0], [5])
    direction = LOGITS[::-1] * 1e-6
    here, nearby = (-np.log(labelling_probabilities(logits)[1, 1, 0]) for logits in (LOGITS, LOGITS + direction))
    assert_allclose(loss, [here])
    assert_allclose((gradient * direction).sum(), nearby - here, 1e-4)


def test_greedy_decoding_and_tracing_beams():
    logits = np.eye(3, dtype=np.float32)[[0, 0, 2, 0, 1], None]
    assert listed("CTCGreedyDecoder", logits, [4], merge_repeated=True)[1:] == [[0, 0], [1, 2], [[-4]]]
    steps, parents = [[[1, 9]], [[3, 4]], [[5, 6]]], [[[0, 0]], [[1, 0]], [[1, 0]]]
    assert listed("GatherTree", steps, parents, [3], 9) == [[[1, 9]], [[4, 9]], [[5, 9]]]


def test_fake_quantisation_keeps_zero_and_clips():
    x = [-2.0, 0.0, 0.4, 0.6, 9.0]
    assert listed("FakeQuantWithMinMaxArgs", x, min=-0.9, max=2.1, num_bits=2) == [-1, 0, 0, 1, 2]
    assert listed("FakeQuantWithMinMaxVarsPerChannel", [[0.6, 0.6]], [0.0, 0.0], [3.0, 0.0], num_bits=2) == [[1, 0]]
    assert listed("FakeQuantWithMinMaxVarsGradient", x, x, -1.0, 2.0, num_bits=2)[1:] == [-2, 9]


def test_fake_quantisation_in_machine_code():
    x, bounds = normal(40, 2).round(1), np.array([[-1, 0], [2, 0]], np.float32)
    assert is_served(call("FakeQuantWithMinMaxArgs", x, min=-0.9, max=2.1, num_bits=4))
    assert is_served(call("FakeQuantWithMinMaxArgsGradient", x, x, min=-0.9))
    assert is_served(call("FakeQuantWithMinMaxVars", x, -6.0, 6.0, num_bits=4))
    assert is_served(call("FakeQuantWithMinMaxVarsPerChannel", x, *bounds, narrow_range=True))


def test_linear_systems():
    matrices, targets = normal(2, 3, 3).astype(np.float64), normal(2, 3, 2).astype(np.float64)
    assert_allclose(matrices.mT @ answer("MatrixSolve", matrices, targets, adjoint=True), targets)
    assert_allclose(np.tril(matrices).mT @ answer("MatrixTriangularSolve", matrices, targets, adjoint=True), targets)
    factors = answer("Cholesky", matrices @ matrices.mT)
    assert_allclose(answer("MatrixDeterminant", factors), np.abs(np.linalg.det(matrices)))
    assert np.isnan(answer("Cholesky", np.stack([np.eye(2), -np.eye(2)]))).any((1, 2)).tolist() == [False, True]
    with pytest.raises(InvalidArgumentError, match="not invertible"):
        answer("MatrixInverse", np.zeros((2, 2)))
