"""Products with packed, bfloat16 and int8 weights, and exact products of bytes, against NumPy."""

import ctypes

import numpy as np
import pytest

from jitflow import dtypes
from jitflow.codegen.dense.jobs import Strip
from jitflow.codegen.dense.narrow import int8_tiles
from jitflow.graph.weights import FORM_ATTR
from jitflow.kernels.choice import select_kernel
from jitflow.native import calls
from jitflow.native.arrays import Held, view_of
from jitflow.native.large_blocks import new_block
from jitflow.native.target import host
from jitflow.ops.matrices.packed import pack, packed_bytes, unpack
from jitflow.ops.matrices.panels import BFLOAT16, FLOAT32, INT8, packing_of
from jitflow.ops.state.holding import hold
from tests.kernels.test_dense import prepared, repeated
from tests.support.emitted import compiled, without_features
from tests.support.epilogues import RESIDUAL, chain, operands_for
from tests.support.kernels import NativeCall, run_numpy


@pytest.fixture
def rng():
    return np.random.default_rng(11)


def packed(weights, form, transposed=False):
    return pack(weights, transposed, form, new_block(packed_bytes(weights.shape, transposed, form)), 0)


def run_packed(op, inputs, form, transposed=False, **attrs):
    """Return the native result, or None, and the NumPy kernel's for the weights as they are stored."""
    node, stored = prepared(op, inputs, **attrs), packed(inputs[1], form, transposed)
    node.attrs[FORM_ATTR] = form
    held = [stored if slot == 1 else hold(x, dtypes.float32) for slot, x in enumerate(inputs)]
    call = NativeCall(select_kernel(node), [x.handle for x in held], 1)
    result = Held(call.outputs[0]) if call() == calls.DONE else None
    (expected,) = run_numpy(node, [inputs[0], unpack(stored.handle), *inputs[2:]])
    return result and view_of(result.handle).copy(), expected


def as_quantised(x):
    """Return numbers that an int8 product takes exactly: whole, and with 127 in each block."""
    x = np.clip(np.rint(x * 40), -127, 127)
    x[..., ::128] = 127
    return x


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("form", "error"), [(FLOAT32, 0), (BFLOAT16, 2**-8), (INT8, 2**-6)])
def test_unpacking_gives_the_weights_to_their_precision(rng, form, error, transposed):
    for shape in [(1, 1), (129, 17), (77, 1100), (300, 64)]:
        weights = rng.standard_normal(shape, np.float32) * np.float32(1e-9)
        stored = packed(weights, form, transposed)
        assert np.abs(unpack(stored.handle) - weights).max() <= error * np.abs(weights).max()


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_int8_refuses_weights_that_are_not_finite(value):
    weights = np.ones((200, 70), np.float32)
    weights[150, 69] = value
    assert packed(weights, INT8) is None


@pytest.mark.parametrize("form", [FLOAT32, BFLOAT16, INT8])
def test_products_of_any_size(rng, form):
    epilogue = chain("float32", RESIDUAL)
    for rows in [*range(1, 14), 200, 431]:
        depth, columns, flip = rng.integers(1, rng.choice([130, 1200])), rng.integers(2, 700), bool(rows % 2)
        a = as_quantised(rng.standard_normal((rows, depth), np.float32))
        b = rng.standard_normal((columns, depth) if flip else (depth, columns), np.float32)
        operands = operands_for(epilogue, (rows, columns), lambda shape, dtype: rng.random(shape, dtype))
        for got, expected in [
            run_packed("MatMul", [a, b], form, flip, transpose_b=flip),
            run_packed("_EpilogueBatchMatMulV2", [a[None], b, *operands], form, flip, adj_y=flip, epilogue=epilogue),
        ]:
            np.testing.assert_allclose(got, expected, atol=2e-5 * np.abs(a).sum(1).max(), strict=True)


def test_no_activations_saturate_an_int8_product(rng):
    weights = rng.choice(np.float32([-1, 1]), (1, 64)) * rng.uniform(0.9, 1, (256, 64)).astype(np.float32)
    got, expected = run_packed("MatMul", [np.float32([[1] * 256, [-1] * 256]), weights], INT8)
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_an_outlier_blurs_only_its_own_block(rng):
    a, b = rng.standard_normal((3, 256), np.float32), rng.standard_normal((256, 64), np.float32)
    a[:, :128], a[:, 5], b[5] = 0, 1e6, 0
    got, expected = run_packed("MatMul", [a, b], INT8)
    assert np.abs(got - expected).max() < 0.02 * np.abs(expected).max()


@pytest.mark.parametrize("form", [FLOAT32, BFLOAT16, INT8])
def test_an_infinity_spoils_only_its_own_row(rng, form):
    a, b = as_quantised(rng.standard_normal((7, 200), np.float32)), rng.standard_normal((200, 50), np.float32)
    a[1, 150], a[4, 3], a[5] = np.inf, np.nan, 0
    got, expected = run_packed("MatMul", [a, b], form)
    assert np.array_equal(np.isfinite(got), np.isfinite(expected))
    np.testing.assert_allclose(got[[0, 2, 3, 5, 6]], expected[[0, 2, 3, 5, 6]], atol=0.01)


@pytest.mark.parametrize("form", [FLOAT32, INT8])
def test_weights_packed_the_other_way_are_declined(rng, form):
    a = rng.standard_normal((64, 64), np.float32)
    assert run_packed("MatMul", [a, a], form, transpose_b=True)[0] is None


def test_convolutions_read_packed_filters(rng):
    for window, size, stride in [(1, 9, 2), (3, 5, 1), (3, 14, 1), (3, 11, 2)]:
        x, w = (rng.integers(-4, 5, s).astype(np.float32) for s in [(2, size, size, 37), (window, window, 37, 53)])
        x[0, 3, 3, 3], x[1, :4] = np.inf, 0  # Winograd's method then goes back to the filter itself
        got, expected = run_packed("Conv2D", [x, w], FLOAT32, strides=(1, stride, stride, 1), padding="VALID")
        np.testing.assert_array_equal(got, expected)


def test_a_few_rows_meet_a_large_transposed_matrix_where_it_lies(rng):
    b = rng.integers(-4, 5, (2003, 301)).astype(np.float32)
    for rows in range(1, 14):
        a = rng.integers(-4, 5, (rows, 301)).astype(np.float32)
        node = prepared("BatchMatMulV2", [a[None], np.stack([b, b])], adj_y=True)
        np.testing.assert_array_equal(repeated(node, [a[None], np.stack([b, b])])[0], np.stack([a @ b.T] * 2))


@pytest.mark.parametrize("b_type", [np.int8, np.uint8])
@pytest.mark.parametrize("a_type", [np.int8, np.uint8])
def test_products_of_bytes_are_exact(rng, a_type, b_type):
    for rows, depth, columns in [(1, 1, 1), (5, 129, 17), (13, 700, 130), (200, 64, 300)]:
        a, b = (rng.choice(np.uint8([0, 127, 128, 255, 3]), size) for size in [(rows, depth), (depth, columns)])
        a, b = a.view(a_type), b.view(b_type)
        for counts in [(1, 1), (rows, columns)]:
            a_zero, b_zero = (rng.integers(-128, 256, count, np.int32) for count in counts)
            node = prepared("_IntegerMatMul", inputs := [a, b, a_zero, b_zero])
            for got in [*repeated(node, inputs), *run_numpy(node, inputs)]:
                np.testing.assert_array_equal(got, (a - a_zero[:, None]) @ (b - b_zero), strict=True)


@pytest.mark.parametrize("disabled", ["avxvnni,avx512vnni", "avx", "avx,ssse3,sse4"])
def test_other_instructions_give_the_same_int8_sums(rng, disabled):
    stored = packed(rng.standard_normal((128, 64), np.float32), INT8)
    levels, sums = rng.integers(0, 256, (5, 132), np.uint8), np.zeros((5, 64), np.float32)
    levels[:, 128:] = np.float32([1]).view(np.uint8)
    strip = Strip(ctypes.addressof(room := ctypes.create_string_buffer(Strip.BYTES)))
    strip.rows, strip.depth, strip.a_rows[:5] = 5, 1, [row.ctypes.data for row in levels]
    strip.b, strip.b_panel_stride = packing_of(stored.handle).panels, packing_of(stored.handle).panel_stride
    with without_features(disabled):
        if not host().triple.startswith("x86") and disabled != "avx":
            pytest.skip("these are features of x86")
        compiled(int8_tiles(False))(ctypes.addressof(room), 0, 256, sums.ctypes.data, 256)
    np.testing.assert_allclose(sums, (levels[:, :128] - 128.0) @ unpack(stored.handle), atol=1e-3)
