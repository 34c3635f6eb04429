"""The ops that TensorFlow's own gradients and losses put in a training graph."""

import numpy as np
import pytest

from jitflow import dtypes, protos
from jitflow.errors import InvalidArgumentError
from tests.support.calls import answer, listed, longs, normal, text
from tests.support.rewrites import run_raw

BOXES, OWNERS = np.float32([[0.1, 0.05, 0.83, 0.9], [0.7, -0.3, 0.15, 0.62]]), np.int32([1, 0])
STEPS = {"strides": (1, 2, 1, 1), "padding": "SAME"}


def check_gradient(forward, x, gradient, weights):
    """`gradient` must be that of `sum(forward(x) * weights)`, along a random direction."""
    step = 1e-3 * np.random.default_rng(0).standard_normal(x.shape, np.float32)
    change = ((forward(x + step) - forward(x - step)) * weights).sum() / 2
    assert abs(change) > 1e-5
    assert (gradient * step).sum() == pytest.approx(change, rel=0.02)


def test_crops_pass_gradients_to_images_and_boxes():
    images, weights = normal(2, 5, 6, 2), normal(2, 3, 4, 2)
    by_images = answer("CropAndResizeGradImage", weights, BOXES, OWNERS, list(images.shape), T=dtypes.float32)
    check_gradient(lambda x: answer("CropAndResize", x, BOXES, OWNERS, [3, 4]), images, by_images, weights)
    by_boxes = answer("CropAndResizeGradBoxes", weights, images, BOXES, OWNERS)
    check_gradient(lambda x: answer("CropAndResize", images, x, OWNERS, [3, 4]), BOXES, by_boxes, weights)


def test_the_gradient_of_a_filtered_resize():
    images, weights, moves = normal(1, 6, 4, 2), normal(1, 3, 8, 2), (np.float32([0.5, 2]), np.float32([0, 0]))
    gradient = answer("ScaleAndTranslateGrad", weights, images, *moves)
    check_gradient(lambda x: answer("ScaleAndTranslate", x, [3, 8], *moves), images, gradient, weights)


def test_the_gradients_of_located_maxima_and_of_dilation():
    images, taps, weights = normal(2, 4, 3, 2), normal(2, 2, 2), normal(2, 2, 3, 2)
    pool, dilate = STEPS | {"ksize": (1, 2, 2, 1)}, STEPS | {"rates": (1, 1, 1, 1)}
    _, places = answer("MaxPoolWithArgmax", images, **pool)
    gradient = answer("MaxPoolGradWithArgmax", images, weights, places, **pool)
    check_gradient(lambda x: answer("MaxPool", x, **pool), images, gradient, weights)
    gradient = answer("Dilation2DBackpropInput", images, taps, weights, **dilate)
    check_gradient(lambda x: answer("Dilation2D", x, taps, **dilate), images, gradient, weights)
    gradient = answer("Dilation2DBackpropFilter", images, taps, weights, **dilate)
    check_gradient(lambda x: answer("Dilation2D", images, x, **dilate), taps, gradient, weights)


def test_quantising_passes_gradients_within_its_range():
    assert listed("QuantizeAndDequantizeV4Grad", [1.0, 2.0, 3.0], [-2.0, 0.5, 2.0], 0.0, 1.0) == [[0, 2, 0], 0, 0]


@pytest.mark.parametrize("version", ["", "V2"])
@pytest.mark.parametrize("slot", range(8))
def test_the_gradients_of_a_block_lstm(version, slot):
    state, peep, weights = normal(2, 4), normal(4), normal(3, 2, 4)
    inputs = [normal(3, 2, 3), state, -state, normal(7, 16) / 2, peep, -peep, peep / 2, normal(16)]

    def forward(x):
        changed = [*inputs[:slot], x, *inputs[slot + 1 :]]
        return answer(f"BlockLSTM{version}", longs(3), *changed, use_peephole=True, cell_clip=0.0)

    outputs = forward(inputs[slot])
    gradients = answer(f"BlockLSTMGrad{version}", longs(3), *inputs, *outputs, 0 * weights, weights, use_peephole=True)
    check_gradient(lambda x: forward(x)[-1], inputs[slot], gradients[slot], weights)


def test_the_gradients_of_single_cells():
    x, state, peep, weights = normal(2, 3), normal(2, 4), normal(4), normal(2, 4)[::-1].copy()
    rest = [-state, normal(7, 16), peep, peep, peep, normal(16)]
    gates = answer("LSTMBlockCell", x, state, *rest, cell_clip=0.0)[:-1]
    gradient = answer("LSTMBlockCellGrad", x, state, *rest, *gates, 0 * weights, weights, use_peephole=False)[0]
    check_gradient(lambda c: answer("LSTMBlockCell", x, c, *rest, cell_clip=0.0)[-1], state, gradient, weights)
    rest = [normal(7, 8), normal(7, 4), normal(8), normal(4)]
    gates = answer("GRUBlockCell", x, state, *rest)[:-1]
    by_x, by_state, _, _ = answer("GRUBlockCellGrad", x, state, *rest, *gates, weights)
    check_gradient(lambda y: answer("GRUBlockCell", y, state, *rest)[-1], x, by_x, weights)
    check_gradient(lambda h: answer("GRUBlockCell", x, h, *rest)[-1], state, by_state, weights)


def test_candidates_are_drawn_by_their_chances():
    attrs = {"true_classes": longs([[0], [2]]), "num_true": 1, "range_max": 3, "seed": 1}
    drawn, expected, _ = run_raw("LogUniformCandidateSampler", num_sampled=2000, unique=False, **attrs)
    np.testing.assert_allclose(expected.ravel(), [1000, 2000 * np.log(4 / 3) / np.log(4)], 1e-6)
    np.testing.assert_allclose(np.bincount(drawn)[::2], expected.ravel(), 0.1)
    assert sorted(run_raw("UniformCandidateSampler", num_sampled=3, unique=True, **attrs)[0]) == [0, 1, 2]
    with pytest.raises(InvalidArgumentError, match="too few"):
        run_raw("UniformCandidateSampler", num_sampled=4, unique=True, **attrs)
    assert listed("ComputeAccidentalHits", longs([[5], [7]]), longs([3, 1, 7]), num_true=1)[:2] == [[1], [2]]


def test_summaries_are_merged():
    loss = answer("ScalarSummary", text("loss"), 0.5)
    spread = answer("HistogramSummary", text("weights"), [-1.0, 2.0, 2.0])
    notes = answer("TensorSummaryV2", text("notes"), text("hello"), text(""))
    first, second, third = protos.Summary.FromString(listed("MergeSummary", loss, spread, notes)).value
    assert (first.tag, first.simple_value, third.tensor.string_val) == ("loss", 0.5, [b"hello"])
    assert (second.histo.sum, second.histo.sum_squares, second.histo.bucket) == (3, 9, [0, 1, 0, 2, 0])
    with pytest.raises(InvalidArgumentError, match="tag 'loss'"):
        answer("MergeSummary", loss, loss)
