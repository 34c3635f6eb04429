"""Single nodes agree with `onnx.reference`, when sizes or even ranks are known only at run time."""

import numpy as np
import pytest

from jitflow.errors import InvalidArgumentError
from jitflow.onnx import backend
from tests.support.onnx_models import assert_same, floats, one_node, reference

f32, u8 = np.float32, np.uint8
BYTES = np.random.default_rng(0).integers(0, 256, 4000).astype(u8)


def case(operator, *inputs, **options):
    return pytest.param(operator, inputs, options, id=operator)


def bytes_of(*shape):
    return BYTES[-int(np.prod(shape)) :].reshape(shape)


def recurrent(operator, gates, sides, *more, **options):
    weights = floats(sides, 3 * gates, 5), floats(sides, 3 * gates, 3), floats(sides, 6 * gates)
    return case(operator, floats(4, 2, 5), *weights, None, floats(sides, 2, 3), *more, hidden_size=3, **options)


CASES = [
    case("Conv", floats(2, 4, 9), floats(6, 2, 3), floats(6), group=2, strides=[2], dilations=[2], pads=[1, 2]),
    case("Conv", floats(1, 3, 6, 5), floats(6, 1, 2, 3), group=3, auto_pad="SAME_LOWER", strides=[2, 1]),
    case("Conv", floats(1, 2, 4, 3, 3), floats(2, 2, 2, 2, 1), auto_pad="SAME_UPPER"),
    case("ConvTranspose", floats(2, 3, 5), floats(3, 2, 8), floats(2), strides=[4], pads=[2, 2]),
    case("ConvTranspose", floats(1, 2, 3, 4), floats(2, 3, 3, 2), strides=[2, 3], output_padding=[1, 2]),
    case("ConvTranspose", floats(1, 1, 3, 3), floats(1, 2, 2, 2), dilations=[2, 2]),
    case("MaxPool", floats(1, 2, 7, 6), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    case("MaxPool", floats(1, 1, 5, 5), kernel_shape=[2, 2], dilations=[2, 2], outputs=2),
    case("AveragePool", floats(1, 2, 7), kernel_shape=[3], pads=[1, 1], count_include_pad=1),
    case("AveragePool", floats(1, 2, 5, 5), kernel_shape=[3, 2], pads=[1, 1, 2, 0]),
    case("GlobalAveragePool", floats(2, 3, 4)),
    case("Resize", floats(1, 2, 3, 4), None, f32([1, 1, 2, 3]), mode="linear"),
    case("Resize", floats(1, 2, 5, 4), None, None, [1, 2, 3, 7], mode="cubic", exclude_outside=1, fed=4),
    case("Resize", floats(1, 1, 8, 9), None, f32([1, 1, 0.5, 0.4]), mode="linear", antialias=1, fed=3),
    case("Resize", floats(1, 2, 3), None, f32([1, 1, 2.5]), nearest_mode="ceil"),
    case("GridSample", floats(2, 2, 3, 4), floats(2, 2, 3, 2), padding_mode="reflection", opset=20, fed=2),
    case("RoiAlign", floats(1, 2, 6, 6), f32([[1, 0.5, 4, 5]]), [0], output_height=2, output_width=3),
    case("NonMaxSuppression", f32([[[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]]]), f32([[[1, 3, 2]]]), [9], f32([0.5])),
    case("Reshape", floats(2, 3, 4), [0, -1]),
    case("Reshape", floats(2, 3, 4), [4, 0, -1], fed=2),
    case("Flatten", floats(2, 3, 4), axis=-1),
    case("Unsqueeze", floats(2, 3), [-1, 1]),
    case("Squeeze", floats(2, 1, 1), [1], fed=2),
    case("Split", floats(7, 2), num_outputs=3, outputs=3),
    case("Expand", floats(3, 1), [2, 1, 4], fed=2),
    case("Pad", floats(3, 4), [2, 0, 1, 3], mode="reflect"),
    case("Pad", floats(3, 4), [1, 2], f32(7), [-1], fed=2),
    case("Slice", floats(5, 6), [-1, 1], [-(1 << 63), 1 << 62], [-1, 0], [-2, 1]),
    case("Gather", floats(3, 4), [[-1, 2]], axis=-1, fed=2),
    case("GatherElements", floats(2, 4), [[-1, 2], [0, 0]], axis=1, fed=2),
    case("GatherND", floats(2, 3, 4), [[[-1]], [[2]]], batch_dims=1, fed=2),
    case("ScatterND", floats(3, 2), [[-1], [2]], floats(2, 2), reduction="add", fed=3),
    case("ScatterElements", floats(2, 3), [[1, -1]], floats(1, 2), axis=1, reduction="mul", fed=3),
    case("Trilu", floats(2, 3, 4), -1, upper=0),
    case("Range", 5, 2, 1, fed=3),
    case("OneHot", [1, -1, 7], 3, f32([0, 2]), axis=0),
    case("TopK", floats(4, 3), [2], axis=0, largest=0, outputs=2),
    case("ArgMax", [[1, 3, 3]], axis=1, select_last_index=1),
    case("ReduceLogSumExp", floats(2, 3) * 100, [-1], keepdims=0),
    case("ReduceSum", floats(2, 3), np.zeros(0, np.int64), noop_with_empty_axes=1),
    case("Unique", [[2, 1], [0, 5], [2, 1]], axis=0, sorted=0, outputs=4),
    case("Softmax", floats(2, 3, 4), axis=1),
    case("MatMul", floats(4), floats(2, 4, 3), fed=2),
    case("Gemm", floats(3, 2), floats(4, 3), floats(4), transA=1, transB=1, alpha=0.5, beta=2.0),
    case("Einsum", floats(2, 3), floats(3, 4), floats(4, 5), equation="ij,jk,kl"),
    case("Pow", [2, 3], f32([2, 0.5])),
    case("Mod", [7, -7], [-2, 2], fmod=1),
    case("LayerNormalization", floats(2, 3, 4), floats(3, 4), floats(4), axis=1, outputs=3),
    case("BatchNormalization", floats(2, 3, 2), floats(3), floats(3), floats(3), abs(floats(3))),
    case("GroupNormalization", floats(2, 4, 3), floats(4), floats(4), num_groups=2, opset=21),
    case("Attention", floats(1, 4, 3, 2), floats(1, 2, 3, 2), floats(1, 2, 3, 2), is_causal=1, opset=23),
    case("DFT", floats(2, 6, 1), onesided=1, opset=17),
    case("STFT", floats(1, 20, 1), 4, floats(8), 8),
    case("QuantizeLinear", floats(2, 3), f32([0.01, 0.1, 1]), np.int8([0, -5, 9])),
    case("DequantizeLinear", bytes_of(2, 4), floats(2, 2), bytes_of(2, 2), block_size=2, opset=21),
    case("DynamicQuantizeLinear", floats(3, 4), outputs=3),
    case("MatMulInteger", bytes_of(2, 2, 900), bytes_of(900, 3), u8(3), u8([0, 128, 255])),
    case("MatMulInteger", bytes_of(2, 3, 4), bytes_of(2, 4, 3).view(np.int8), fed=2),
    case("MatMulInteger", bytes_of(3, 37, 13).view(np.int8), bytes_of(13, 130).view(np.int8), np.int8(-7), np.int8(5)),
    case("MatMulInteger", np.full((7, 64), 255, np.uint8), np.full((64, 64), -128, np.int8)),
    case("ConvInteger", bytes_of(2, 3, 9, 8), bytes_of(5, 3, 3, 2), u8(9), strides=[2, 1], dilations=[1, 2]),
    case("ConvInteger", bytes_of(1, 40, 4, 4), bytes_of(2, 40, 3, 3), u8(7), u8(2), pads=[1, 1, 1, 1]),
    case("ConvInteger", bytes_of(2, 6, 4, 5), bytes_of(3, 6, 1, 1), u8(7), u8(2), strides=[2, 2]),
    case("QLinearMatMul", bytes_of(3, 8), f32(0.02), u8(99), bytes_of(8, 2), f32(0.01), u8(120), f32(0.3), u8(128)),
    recurrent("RNN", 1, 1, outputs=2),
    recurrent("GRU", 3, 1, linear_before_reset=1, outputs=2),
    recurrent("GRU", 3, 2, direction="bidirectional", outputs=2),
    recurrent("LSTM", 4, 1, floats(1, 2, 3), floats(1, 9), outputs=2),
]


@pytest.mark.parametrize(("operator", "inputs", "options"), CASES)
def test_a_node_agrees_with_the_reference(operator, inputs, options):
    model, feeds = one_node(operator, inputs, **options)
    expected = reference(model, feeds)
    assert_same(backend.run_model(model, feeds, jit="off"), expected)
    if operator not in ("Attention", "GroupNormalization"):  # ONNX itself builds their bodies from the ranks
        assert_same(
            backend.run_model(one_node(operator, inputs, ranked=False, **options)[0], feeds, jit="off"), expected
        )


def run(operator, *inputs, **options):
    return backend.run_model(*one_node(operator, inputs, **options), jit="off")


def test_early_opsets_keep_their_meaning():
    x = floats(2, 3, 4)
    weights = np.exp(x)
    assert_same(run("Softmax", x, opset=11), [weights / weights.sum((1, 2), keepdims=True)])
    assert_same(run("Clip", x, min=0.0, max=0.5, opset=7), [x.clip(0, 0.5)])
    assert_same(run("Slice", x, starts=[1], ends=[99], axes=[2], opset=9), [x[..., 1:]])
    assert_same(run("Upsample", x, scales=[1.0, 1.0, 2.0], opset=7), [x.repeat(2, 2)])


def test_a_backward_slice_from_before_the_start_takes_the_first_element():
    assert list(run("Slice", [1, 2, 3], [-9], [-9], [0], [-1])[0]) == [1]


def test_negative_pads_crop():
    assert run("Pad", [[1, 2, 3]], [0, -1, 0, 1], fed=2)[0].tolist() == [[2, 3, 0]]


def test_an_integer_mean_is_rounded_down():
    assert list(run("ScatterND", [0, 5], [[0]], [-3], reduction="mean", opset=29)[0]) == [-2, 5]


def test_a_convolution_refuses_other_channels_than_its_own():
    with pytest.raises(InvalidArgumentError, match="expected shape"):
        run("Conv", floats(1, 4, 3), floats(2, 2, 1))


def test_rows_of_a_recurrent_layer_end_at_their_own_lengths():
    x, weights = floats(4, 2, 5), (floats(2, 12, 5), floats(2, 12, 3), None)
    y, h = run("LSTM", x, *weights, np.int32([4, 2]), direction="bidirectional", outputs=2)
    short_y, short_h = run("LSTM", x[:2, 1:], *weights, direction="bidirectional", outputs=2)
    assert_same([y[:2, :, 1:], h[:, 1:]], [short_y, short_h])
    assert not y[2:, :, 1].any()


def test_strings():
    pieces, counts = run("StringSplit", np.array(["a b", "é"], object), outputs=2, opset=20)
    assert pieces.tolist() == [["a", "b"], ["é", ""]] and list(counts) == [2, 1]
    assert list(run("Cast", np.array(["1e2", "-INF"], object), to=1)[0]) == [100, -np.inf]


def test_seeded_draws_repeat_and_have_their_distribution():
    first, second = (run("RandomNormalLike", floats(2000), mean=3.0, scale=0.5, seed=1.0)[0] for _ in range(2))
    assert np.array_equal(first, second) and abs(first.mean() - 3) < 0.05 and abs(first.std() - 0.5) < 0.05
