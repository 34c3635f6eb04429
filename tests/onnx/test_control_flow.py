"""Subgraphs, functions, sequences, optionals and narrow types, through the backend."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.onnx import backend
from tests.support.onnx_models import assert_same, floats, parsed, reference


def prepared(text, opset=18, **weights):
    return backend.prepare(parsed(text, opset, **weights), jit="off")


def test_a_loop_variable_may_grow():
    model = prepared(
        """g (int64 count, float[1] x) => (float[n] grown, int64[m] lengths) {
            grown, lengths = Loop (count, "", x) <
            body = b (int64 i, bool go, float[n] so_far) => (bool on, float[k] next, int64 length) {
                length = Size (so_far)
                on = Less (length, most)
                next = Concat <axis = 0> (so_far, so_far)
            }>
        }""",
        most=np.int64(4),
    )
    for count, lengths in [(0, []), (2, [1, 2]), (9, [1, 2, 4])]:
        outputs = model.run([np.int64(count), np.float32([5])])
        assert list(outputs["lengths"]) == lengths and list(outputs["grown"]) == [5] * 2 ** len(lengths)


def test_branches_may_differ_in_rank_and_one_that_is_not_taken_may_be_invalid():
    model = prepared(
        """g (float[n, m] x, bool squeezes, bool fails) => (float[] y) {
            some = If (squeezes) <
                then_branch = t () => (float[] a) { a = Squeeze (x, one) },
                else_branch = e () => (float[] b) { b = Identity (x) }>
            soft = Softmax <axis = 0> (some)
            y = If (fails) <
                then_branch = t () => (float[] c) { [wrong] c = Flatten <axis = 7> (x) },
                else_branch = e () => (float[] d) { d = Identity (soft) }>
        }""",
        one=np.int64([1]),
    )
    x = np.float32([[0], [0]])
    assert model.run([x, True, False])[0].tolist() == [0.5, 0.5]
    assert model.run([x, False, False])[0].tolist() == [[0.5], [0.5]]
    with pytest.raises(InvalidArgumentError, match=r"wrong.*axis 7"):
        model.run([x, False, True])


def test_scan_goes_along_any_axis_in_either_direction():
    model = prepared(
        """g (float[2] zero, float[2, n] x) => (float[2] total, float[2, n] sums) {
            total, sums = Scan (zero, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [1],
                body = b (float[2] state, float[2] item) => (float[2] next, float[2] row) {
                    next = Add (state, item)
                    row = Identity (next)
                }>
        }"""
    )
    x = floats(2, 5)
    assert_same(model.run([np.zeros(2, np.float32), x]), [x.sum(1), x[:, ::-1].cumsum(1)])


def test_a_function_takes_its_attributes_from_the_call_or_from_its_defaults():
    text = """g (float[n] x) => (float[n] y) {
        a = custom.Leak <slope = 0.5> (x)
        y = custom.Leak (a)
    }
    <domain: "custom", opset_import: ["" : 18]>
    Leak <slope: float = 0.25> (v) => (w) { w = LeakyRelu <alpha: float = @slope> (v) }"""
    assert list(prepared(text).run([np.float32([-8, 8])])[0]) == [-1, 8]


def test_sequences_go_in_and_out():
    text = """g (seq(float[n]) xs, float[m] x, int64 at) => (seq(float[n]) ys, float[k] joined) {
        more = SequenceInsert (xs, x, at)
        ys = SequenceErase (more, zero)
        joined = ConcatFromSequence <axis = 0> (ys)
    }"""
    model, xs, x = prepared(text, zero=np.int64(0)), [floats(2), floats(0), floats(3)], floats(1)
    ys, joined = model.run([xs, x, np.int64(-1)])
    assert_same([*ys, joined], [xs[1], x, xs[2], np.concatenate([x, xs[2]])])
    with pytest.raises(InvalidArgumentError):
        model.run([xs, x, np.int64(4)])


def test_a_tensor_is_split_into_a_sequence_of_unknown_length():
    text = """g (float[2, n] x) => (float[2, n] y, float[2, m] last) {
        parts = SplitToSequence <axis = 1> (x, two)
        negated = SequenceMap (parts) <body = b (float[2, k] part) => (float[2, k] result) { result = Neg (part) }>
        y = ConcatFromSequence <axis = -1> (negated)
        last = SequenceAt (parts, end)
    }"""
    x = floats(2, 5)
    assert_same(prepared(text, two=np.int64(2), end=np.int64(-1)).run([x]), [-x, x[:, 4:]])


def test_optionals():
    model = prepared(
        """g (optional(float[2]) maybe, bool insists) => (optional(float[2]) same, float[2] y) {
            same = Identity (maybe)
            has = OptionalHasElement (maybe)
            reads = Or (has, insists)
            y = If (reads) <
                then_branch = t () => (float[2] a) { a = OptionalGetElement (maybe) },
                else_branch = e () => (float[2] b) { b = Constant <value_floats = [7.0, 7.0]> () }>
        }"""
    )
    x = floats(2)
    assert_same(model.run([x, False]), [x, x])
    same, y = model.run([None, False])
    assert same is None and list(y) == [7, 7]
    with pytest.raises(InvalidArgumentError, match="the optional is empty"):
        model.run([None, True])


def test_float16_is_computed_in_float32_and_rounded_by_a_cast():
    text = """g (float16[n] x) => (float16[n] kept, float[n] rounded) {
        square = Mul (x, x)
        kept = Div (square, x)
        wide = Cast <to = 1> (x)
        third = Div (wide, three)
        narrow = Cast <to = 10> (third)
        rounded = Cast <to = 1> (narrow)
    }"""
    x = np.float16([1000])
    assert_same(prepared(text, three=np.float32(3)).run([x]), [x, np.float32([333.25])])


def test_narrow_weights_can_be_dequantised_and_nothing_else():
    weights = {"w": np.array([-8, 7, 1], ml_dtypes.int4), "scale": np.float32(0.5)}
    text = "g () => (float[3] y) { y = DequantizeLinear <axis = 0> (w, scale) }"
    assert_same(prepared(text, 21, **weights).run([]), reference(parsed(text, 21, **weights), {}))
    with pytest.raises(UnimplementedError, match="Transpose with an input of type int4"):
        prepared("g () => (float[3] y) { y = Transpose (w) }", 21, **weights).run([])


def test_the_backend_runs_one_node():
    (y,) = backend.run_node(helper.make_node("Sub", ["a", "b"], ["y"]), [np.int32([5]), np.int32([2])], jit="off")
    assert y == [3] and backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
