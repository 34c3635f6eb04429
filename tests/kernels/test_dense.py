"""Native products, convolutions and pooling against the NumPy kernels."""

from functools import partial

import numpy as np
import pytest

from jitflow.dtypes import float32
from jitflow.kernels.choice import select_kernel
from jitflow.native import calls
from jitflow.native.arrays import from_python, view_of
from jitflow.native.derived import mark_overwritten
from jitflow.native.values import DERIVES, Value, release_any, retain
from jitflow.ops.static import Static
from tests.support.epilogues import COSTLY, LAYER, RESIDUAL, chain, operands_for
from tests.support.kernels import CONTEXT, NativeCall, node_for, run_native, run_numpy
from tests.support.sketch import Sketch

FLOATS = ["float32", "float64"]


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def whole(rng, dtype, *shape):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(-4, 5, shape).astype(dtype)


def matrix(rng, dtype, batch, rows, columns, flipped):
    return whole(rng, dtype, *batch, *((columns, rows) if flipped else (rows, columns)))


def prepared(op, inputs, **attrs):
    node = node_for(op, inputs, **attrs)
    for port, x in zip(node.inputs, inputs, strict=True):
        port.node._statics = [Static(x.shape)]
    return node


def repeated(node, inputs, between=lambda handles: None):
    """The results of three calls on the same values: weights are seen, then packed, then found packed."""
    handles = [retain(from_python(CONTEXT, x, dtype)) for x, dtype in zip(inputs, node._input_types, strict=True)]
    call = NativeCall(select_kernel(node), handles, len(node._output_types))
    results = []
    for _ in range(3):
        assert call() == calls.DONE
        results.append(view_of(call.outputs[0]).copy())
        for handle in call.outputs:
            release_any(CONTEXT, handle)
        between(handles)
    for handle in handles * 2:
        release_any(CONTEXT, handle)
    return results


def check(op, *inputs, rtol=0, **attrs):
    node = prepared(op, inputs, **attrs)
    expected = run_numpy(node, inputs)
    got = run_native(node, inputs)
    assert got is not None, f"declined {[x.shape for x in inputs]} {attrs}"
    for actual, wanted in zip(got + repeated(node, inputs), expected + expected[:1] * 3, strict=True):
        np.testing.assert_allclose(
            actual, wanted, rtol, rtol, err_msg=f"{[x.shape for x in inputs]} {attrs}", strict=True
        )
    return expected[0]


@pytest.mark.parametrize("dtype", [*FLOATS, "int32"])
def test_matmul_of_any_size(rng, dtype):
    for _ in range(150):
        rows, depth, columns = (int(rng.integers(0, rng.choice([3, 9, 40, 200]))) for _ in range(3))
        transpose_a, transpose_b = map(bool, rng.integers(2, size=2))
        a, b = matrix(rng, dtype, (), rows, depth, transpose_a), matrix(rng, dtype, (), depth, columns, transpose_b)
        check("MatMul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 2500, 300), (5, 1100, 131), (31, 2100, 70), (1600, 9, 33), (700, 300, 1), (128, 64, 96), (256, 1100, 70)],
)
def test_matmul_in_blocks(rng, dtype, rows, depth, columns):
    for transpose_a, transpose_b in np.ndindex(2, 2):
        a, b = matrix(rng, dtype, (), rows, depth, transpose_a), matrix(rng, dtype, (), depth, columns, transpose_b)
        check("MatMul", a, b, transpose_a=bool(transpose_a), transpose_b=bool(transpose_b))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_batches_broadcast(rng, dtype):
    for _ in range(100):
        batch = rng.integers(0, 4, rng.integers(4)) + (rng.random() < 0.9)
        left, right = (np.where(rng.random(len(batch)) < 0.3, 1, batch)[rng.integers(2) :] for _ in range(2))
        rows, depth, columns = (int(rng.integers(1, rng.choice([2, 8, 70]))) for _ in range(3))
        transpose_a, transpose_b = map(bool, rng.integers(2, size=2))
        a, b = (
            matrix(rng, dtype, left, rows, depth, transpose_a),
            matrix(rng, dtype, right, depth, columns, transpose_b),
        )
        check("BatchMatMulV2", a, b, adj_x=transpose_a, adj_y=transpose_b)


def test_einsum_with_axes_in_any_order(rng):
    for _ in range(150):
        sizes = dict(zip("abcdef", rng.choice([1, 2, 3, 17], 6), strict=True))
        homes = {label: rng.choice(["012", "01", "02", "12", ""]) for label in sizes}
        a, b, out = ("".join(label for label in rng.permutation(list(sizes)) if part in homes[label]) for part in "012")
        x, y = (whole(rng, "float32", *map(sizes.get, labels)) for labels in (a, b))
        check("Einsum", x, y, equation=f"{a},{b}->{out}")
    check("Einsum", whole(rng, "float64", 2, 3, 4, 5), whole(rng, "float64", 3, 6, 5), equation="...ij,...kj->...ki")


def test_one_value_read_as_matrices_of_two_shapes(rng):
    weights = whole(rng, "float32", 20, 30, 40)
    handle = retain(from_python(CONTEXT, weights, float32))
    for equation, shape in [("ab,bcd->acd", (5, 20))] * 2 + [("abc,bcd->ad", (5, 20, 30))]:
        x = whole(rng, "float32", *shape)
        operand = from_python(CONTEXT, x, float32)
        call = NativeCall(select_kernel(node_for("Einsum", [x, weights], equation=equation)), [operand, handle], 1)
        assert call() == calls.DONE
        np.testing.assert_array_equal(view_of(call.outputs[0]), np.einsum(equation, x, weights))
        release_any(CONTEXT, call.outputs[0])
        release_any(CONTEXT, operand)
    release_any(CONTEXT, handle)
    release_any(CONTEXT, handle)


@pytest.mark.parametrize("rows", [1, 5, 40])
def test_packing_does_not_change_a_bit(rng, rows):
    inputs = [rng.standard_normal(shape, np.float32) for shape in [(rows, 300), (300, 100)]]
    first, *later = repeated(node_for("MatMul", inputs), inputs)
    np.testing.assert_array_equal(later, [first, first])


def test_weights_that_change_in_place_are_packed_again(rng):
    a, b = whole(rng, "float32", 2, 100), whole(rng, "float32", 100, 90)
    steps = iter([1, 2, 1])

    def scale_weights(handles):
        assert Value(handles[1]).flags & DERIVES
        if (factor := next(steps)) != 1:
            view_of(handles[1], writable=True)[...] *= factor
            mark_overwritten(handles[1])

    np.testing.assert_array_equal(
        repeated(node_for("MatMul", [a, b]), [a, b], scale_weights), [a @ b, a @ b, 2 * a @ b]
    )


def test_a_growing_operand_keeps_no_packing(rng):
    graph = Sketch()
    graph.feed("query"), graph.feed("cache"), graph.const("axis", 0)
    graph.add("grown", "ConcatV2", "cache", "cache", "axis")

    def check_unmarked(handles):
        assert not Value(handles[1]).flags & DERIVES

    a, b = whole(rng, "float32", 1, 100), whole(rng, "float32", 100, 90)
    for operand in ("cache", "grown"):
        product = graph.add(f"{operand}/product", "MatMul", "query", operand)
        np.testing.assert_array_equal(repeated(product, [a, b], check_unmarked), [a @ b] * 3)


def test_special_values_stay_in_their_rows_and_columns(rng):
    a, b = whole(rng, "float32", 7, 19), whole(rng, "float32", 19, 21)
    a[2, 18], b[0, 20] = np.nan, np.inf
    check("MatMul", a, b)
    check("MatMul", a[:3], b.T, transpose_b=True)


def movement(rng, dilated):
    attrs = {
        "strides": (1, *rng.integers(1, 4, 2).tolist(), 1),
        "padding": str(rng.choice(["SAME", "VALID", "EXPLICIT"])),
    }
    if attrs["padding"] == "EXPLICIT":
        attrs["explicit_paddings"] = (0, 0, *rng.integers(0, 5 if dilated else 2, 4).tolist(), 0, 0)
    return attrs | ({"dilations": (1, *rng.integers(1, 4, 2).tolist(), 1)} if dilated else {})


def images(rng, dtype, channels):
    return whole(rng, dtype, rng.integers(1, 3), *rng.integers(7, 15, 2), channels)


@pytest.mark.parametrize("dtype", FLOATS)
def test_convolution_and_its_gradients(rng, dtype):
    for _ in range(60):
        groups, depth, count = rng.choice([1, 1, 3]), rng.choice([1, 3, 20, 150]), rng.integers(1, 40)
        x, w = images(rng, dtype, groups * depth), whole(rng, dtype, *rng.integers(1, 4, 2), depth, groups * count)
        attrs = movement(rng, dilated=True)
        gradient = whole(rng, dtype, *check("Conv2D", x, w, **attrs).shape)
        if groups == 1:
            check("Conv2DBackpropInput", np.int32(x.shape), w, gradient, **attrs)
            check("Conv2DBackpropFilter", x, np.int32(w.shape), gradient, **attrs)


@pytest.mark.parametrize("dtype", FLOATS)
def test_winograd_convolution(rng, dtype):
    for _ in range(25):
        depth, count = rng.integers(32, rng.choice([40, 300]), 2)
        x, w = whole(rng, dtype, 2, *rng.integers(9, 16, 2), depth), whole(rng, dtype, 3, 3, depth, count)
        check("Conv2D", x, w, **movement(rng, dilated=False) | {"strides": (1, 1, 1, 1)})


def check_with_epilogue(rng, epilogue, op, a, b, scale=1, **attrs):
    """The operands hold infinities too. Any of them that may be overwritten must give the same result."""

    def operand(shape, dtype):
        x = whole(rng, "float32", *shape) * scale
        return (np.where(rng.random(shape) < 0.02, np.inf, x) if dtype != "bool" else x > 0).astype(dtype)

    (sums,) = run_numpy(prepared(op, [a, b], **attrs), [a, b])
    inputs = [a, b, *operands_for(epilogue, sums.shape, operand)]
    node = prepared("_Epilogue" + op, inputs, epilogue=epilogue, **attrs)
    for got in (run_native(node, inputs, reusable=True)[0], *repeated(node, inputs)):
        np.testing.assert_array_equal(got, run_numpy(node, inputs)[0], strict=True)


@pytest.mark.parametrize("count", [1, 5, 40])
@pytest.mark.parametrize(("dtype", "ops"), [("float32", LAYER), ("float32", RESIDUAL), ("float64", COSTLY)])
def test_epilogues(rng, count, dtype, ops):
    check_op = partial(check_with_epilogue, rng, chain(dtype, ops))
    for depth in (1, 3, 8, 35, 70):
        x, w = whole(rng, dtype, 2, 9, 11, depth), whole(rng, dtype, 3, 3, depth, count)
        check_op("Conv2D", x, w, **movement(rng, dilated=False))
        check_op("Conv2D", x, w, strides=(1, 1, 1, 1), padding="SAME")
        check_op("Conv2D", np.tile(x, 2), np.tile(w, 2), **VALID)
        check_op("DepthwiseConv2dNative", x, w[..., :1].copy(), strides=(1, 2, 2, 1), padding="SAME")
        check_op("BatchMatMulV2", x, w[0, 0])
        check_op("BatchMatMulV2", x, whole(rng, dtype, 9, depth, count))
    for rows, transpose_a, transpose_b in [(1, False, False), (2, False, True), (13, False, False), (128, True, False)]:
        for depth, columns in [(1100, count), (20, 23 * count)]:
            a, b = matrix(rng, dtype, (), rows, depth, transpose_a), matrix(rng, dtype, (), depth, columns, transpose_b)
            check_op("MatMul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@pytest.mark.parametrize("depth", [3, 35, 400])
def test_the_epilogue_follows_the_whole_sum(rng, depth):
    """The sums are exact, and each term is too small to change the addend, so any other order gives other bits."""
    check_op = partial(check_with_epilogue, rng, chain("float32", [("AddV2", "whole")]), scale=2.0**26)
    x, w = whole(rng, "float32", 2, 9, 10, depth), whole(rng, "float32", 3, 3, depth, 40)
    check_op("Conv2D", x, w, **VALID)
    check_op("MatMul", x.reshape(20, -1), w.reshape(-1, 40))


@pytest.mark.parametrize("count", [256, 300, 523])
def test_threads_share_a_wide_winograd_filter(rng, count):
    x, w = whole(rng, "float32", 1, 13, 14, 33), whole(rng, "float32", 3, 3, 33, count)
    x[0, 5, 6, 7] = np.inf  # its tiles are summed plainly
    check_with_epilogue(rng, chain("float32", RESIDUAL), "Conv2D", x, w, strides=(1, 1, 1, 1), padding="SAME")


def test_winograd_convolution_is_as_precise_as_the_plain_sum(rng):
    x, w = rng.standard_normal((1, 12, 12, 64)) + 3, rng.standard_normal((3, 3, 64, 32))
    inputs = [x.astype("float32"), w.astype("float32")]
    node = prepared("Conv2D", inputs, **VALID)
    (exact,) = run_numpy(prepared("Conv2D", [x, w], **VALID), [x, w])
    assert np.abs(run_native(node, inputs)[0] - exact).max() < 1e-6 * np.abs(exact).max()


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_winograd_output_is_within_rounding_of_its_own_terms(rng, dtype):
    for trial in range(40):
        depth, count = rng.integers(32, 50, 2)
        x, w = rng.standard_normal((1, 12, 13, depth)), rng.standard_normal((3, 3, depth, count))
        masks = [rng.random(shape) < 0.4 for shape in [(3, 3, 1, 1), (3, 3, 1, count), w.shape]]
        w = np.where([*masks, rng.random(w.shape) < 0.01][trial % 4], rng.choice([0, 1e-9]), w)
        w *= 10.0 ** rng.integers(-6, 7, count)
        x *= rng.choice([1, 1e-20]) * (rng.random(x.shape) < rng.choice([1, 0.5, 0.003]))
        for y, at in rng.integers(0, 12, (4, 2)):
            channels = rng.choice([slice(None), rng.integers(depth)])
            x[0, y, at, channels] = rng.choice([300, -9999, 1e6, 1e20, np.inf, np.nan])
        x, w = x.astype(dtype), w.astype(dtype)
        node = prepared("Conv2D", [x, w], strides=(1, 1, 1, 1), padding="SAME")
        wide = prepared("Conv2D", [x.astype(float), w.astype(float)], strides=(1, 1, 1, 1), padding="SAME")
        exact, terms = (run_numpy(wide, [f(x.astype(float)), f(w.astype(float))])[0] for f in (np.positive, np.abs))
        (got,), is_finite = run_native(node, [x, w]), np.isfinite(exact)
        np.testing.assert_array_equal(got[~is_finite], exact[~is_finite])
        error = np.abs(got[is_finite] - exact[is_finite])
        assert (error <= 500 * np.finfo(dtype).eps * terms[is_finite] + 1e-35).all()


def test_infinities_do_not_cancel_in_a_convolution(rng):
    x, w = whole(rng, "float32", 1, 12, 12, 32), np.abs(whole(rng, "float32", 3, 3, 32, 32)) + 1
    x[0, 5, 5, 3] = np.inf
    assert np.isposinf(check("Conv2D", x, w, **VALID)).sum() == 9 * 32


def test_convolution_whose_lines_are_deeper_than_a_block(rng):
    x, w = whole(rng, "float32", 1, 6, 7, 500), whole(rng, "float32", 2, 3, 500, 20)
    check("Conv2D", x, w, strides=(1, 1, 1, 1), padding="SAME")


@pytest.mark.parametrize("dtype", FLOATS)
def test_depthwise_convolution(rng, dtype):
    for _ in range(60):
        channels = rng.integers(1, rng.choice([10, 250]))
        w = whole(rng, dtype, *rng.integers(1, 4, 2), channels, rng.choice([1, 1, 2]))
        check("DepthwiseConv2dNative", images(rng, dtype, channels), w, **movement(rng, dilated=True))


@pytest.mark.parametrize("op", ["MaxPool", "AvgPool"])
def test_pooling(rng, op):
    for _ in range(60):
        x, attrs = images(rng, "float32", rng.integers(1, 120)), movement(rng, dilated=False)
        x.flat[rng.integers(x.size, size=3)] = np.nan, -np.inf, np.inf
        check(op, x, ksize=(1, *rng.integers(2, 30 if attrs["padding"] == "SAME" else 7, 2).tolist(), 1), **attrs)


@pytest.mark.parametrize("op", ["FusedBatchNorm", "FusedBatchNormV3"])
def test_batch_norm_keeps_its_precision_far_from_zero(rng, op):
    scale, offset, mean, variance = rng.random((4, 43), np.float32)
    check(op, images(rng, "float32", 43) + 1e5, scale, offset, mean + 1e5, variance, is_training=False, rtol=1e-5)


VALID = {"strides": (1, 1, 1, 1), "padding": "VALID"}
HUGE = {"strides": (1, 1, 1, 1), "padding": "EXPLICIT", "explicit_paddings": (0, 0, 2**29, 0, 2**29, 0, 0, 0)}


@pytest.mark.parametrize(
    ("op", "shapes", "attrs"),
    [
        ("MatMul", [(2, 3), (4, 2)], {}),
        ("MatMul", [(3,), (3, 2)], {}),
        ("MatMul", [(1, 2, 3), (3, 2)], {}),
        ("MatMul", [(2**30, 0), (0, 2**30)], {}),
        ("Einsum", [(2, 3), (4, 2)], {"equation": "ij,jk->ik"}),
        ("Einsum", [(2, 3, 1), (3, 2)], {"equation": "ij,jk->ik"}),
        ("BatchMatMul", [(1, 2, 2), (3, 2, 2)], {}),
        ("BatchMatMulV2", [(2, 2, 2), (3, 2, 2)], {}),
        ("Conv2D", [(1, 4, 4, 3), (1, 1, 2, 2)], VALID),
        ("Conv2D", [(1, 4, 4, 2), (1, 1, 3, 2)], VALID),
        ("Conv2D", [(4, 4, 3), (1, 1, 3, 2)], VALID),
        ("Conv2D", [(1, 2, 2, 1), (4, 4, 1, 1)], VALID),
        ("Conv2D", [(1, 2, 2, 1), (1, 1, 1, 1)], HUGE),
        ("DepthwiseConv2dNative", [(1, 4, 4, 3), (1, 1, 2, 1)], VALID),
        ("MaxPool", [(2, 2, 1)], VALID | {"ksize": (1, 1, 1, 1)}),
        ("FusedBatchNorm", [(1, 2, 2, 3), (3,), (3,), (2,), (3,)], {"is_training": False}),
    ],
)
def test_wrong_shapes_are_declined(op, shapes, attrs):
    inputs = [np.ones(shape, np.float32) for shape in shapes]
    assert run_native(node_for(op, inputs, **attrs), inputs) is None


@pytest.mark.parametrize("sizes", [(1, 5, 4, 2), (2, 4, 4, 2), (1, 4, 4, -2), (4, 4)])
def test_a_gradient_that_does_not_fit_is_declined(sizes):
    inputs = [np.int32(sizes), np.ones((1, 1, 2, 3), np.float32), np.ones((1, 4, 4, 3), np.float32)]
    assert run_native(node_for("Conv2DBackpropInput", inputs, **VALID), inputs) is None


def test_an_empty_einsum_takes_no_time():
    inputs = [np.zeros((0, 0, 2**45), np.float32), np.zeros((0, 2**45), np.float32)]
    assert run_numpy(node_for("Einsum", inputs, equation="dea,ea->da"), inputs)[0].shape == (0, 2**45)
