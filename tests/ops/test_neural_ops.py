"""The NumPy kernels of products, convolution, pooling and normalisation, against direct definitions."""

import numpy as np
import pytest

from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError
from jitflow.ops.registry import find_op
from jitflow.ops.static import Static


def run(name, *inputs, **attrs):
    """The op's first result. The shape rule must foresee its shape, and cope with knowing nothing."""
    op = find_op(name)
    attrs = op.complete_attrs(op.signature.implied_attrs([as_dtype(x.dtype) for x in inputs], attrs))
    results = op.flatten(op.bind(attrs)(inputs))
    assert [s.shape for s in op.infer([Static(x.shape, x) for x in inputs], attrs)] == [r.shape for r in results]
    op.infer([Static()] * len(inputs), attrs)
    return results[0]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def sizes(x):
    return np.array(x.shape, np.int32)


def slope(function, x, direction, step=1e-6):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def test_products_transpose_conjugate_and_broadcast():
    a, b = normal(3, 2), normal(4, 3)
    np.testing.assert_allclose(run("MatMul", a, b, transpose_a=True, transpose_b=True), a.T @ b.T)
    x, y = normal(2, 1, 3, 2) * (1 + 2j), normal(5, 3, 4) + 0j
    np.testing.assert_allclose(run("BatchMatMulV2", x, y, adj_x=True), x.conj().mT @ y)


def test_mixed_product_sums_in_the_output_type():
    x = np.full((1, 3), 100, np.int8)
    assert run("BatchMatMulV3", x, x.T, Tout=as_dtype("int32")).tolist() == [[30000]]


def test_einsum_broadcasts_ellipses_and_makes_diagonals():
    x, y = normal(2, 1, 3), normal(4, 3)
    np.testing.assert_allclose(run("Einsum", x, y, equation="...i,...i->..."), (x * y).sum(-1))
    np.testing.assert_allclose(run("Einsum", y, equation="ij->ii"), np.diag(y.sum(1)))


def test_same_padding_adds_more_at_the_end():
    x, w = np.arange(1.0, 5.0).reshape(1, 1, 4, 1), np.array([1.0, 10.0]).reshape(1, 2, 1, 1)
    assert run("Conv2D", x, w, strides=(1, 1, 1, 1), padding="SAME").ravel().tolist() == [21, 32, 43, 4]


def test_grouped_dilated_convolution_with_channels_first():
    x, w = normal(2, 4, 7, 8), normal(2, 3, 2, 6)
    attrs = {"strides": (1, 1, 2, 1), "dilations": (1, 1, 1, 2), "explicit_paddings": (0, 0, 0, 0, 1, 0, 2, 1)}
    got = run("Conv2D", x, w, padding="EXPLICIT", data_format="NCHW", **attrs)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (2, 1)])
    for n, c, i, j in np.ndindex(2, 6, 4, 7):
        patch = padded[n, c // 3 * 2 : c // 3 * 2 + 2, 2 * i : 2 * i + 2, j : j + 5 : 2]
        assert got[n, c, i, j] == pytest.approx((patch.transpose(1, 2, 0) * w[..., c]).sum())


@pytest.mark.parametrize(
    ("name", "version", "image", "weights"),
    [
        ("Conv2D", "", (2, 6, 7, 4), (3, 2, 2, 6)),
        ("DepthwiseConv2dNative", "", (2, 6, 7, 3), (3, 2, 3, 2)),
        ("Conv3D", "V2", (1, 4, 5, 3, 2), (2, 3, 2, 2, 3)),
    ],
)
def test_convolution_gradients_are_adjoint(name, version, image, weights):
    x, w = normal(*image), normal(*weights)
    attrs = {"strides": (1, *[2] * (x.ndim - 2), 1), "padding": "SAME"}
    y = run(name, x, w, **attrs)
    dy = normal(*y.shape)
    dx = run(f"{name}BackpropInput{version}", sizes(x), w, dy, **attrs)
    dw = run(f"{name}BackpropFilter{version}", x, sizes(w), dy, **attrs)
    assert [np.vdot(dx, x), np.vdot(dw, w)] == pytest.approx([np.vdot(dy, y)] * 2)


def test_padding_counts_in_neither_kind_of_pooling():
    x = -np.arange(1.0, 6.0).reshape(1, 5, 1, 1)
    attrs = {"ksize": (1, 3, 1, 1), "strides": (1, 2, 1, 1), "padding": "SAME"}
    assert run("MaxPool", x, **attrs).ravel().tolist() == [-1, -2, -4]
    assert run("AvgPool", x, **attrs).ravel().tolist() == [-1.5, -3, -4.5]
    assert run("AvgPoolGrad", sizes(x), np.full((1, 3, 1, 1), 6.0), **attrs).ravel().tolist() == [3, 5, 2, 5, 3]


def test_a_huge_window_costs_no_more_than_the_image():
    x = normal(1, 2, 2, 1)
    got = run("MaxPool", x, ksize=(1, 2**31 - 1, 2**31 - 1, 1), strides=(1, 1, 1, 1), padding="SAME")
    assert (got == x.max()).all()


def test_the_first_of_equal_maxima_takes_the_gradient():
    x = np.array([1.0, 3.0, 3.0, 2.0]).reshape(1, 2, 2, 1)
    attrs = {"ksize": (1, 2, 2, 1), "strides": (1, 2, 2, 1), "padding": "VALID"}
    y = run("MaxPool", x, **attrs)
    assert run("MaxPoolGrad", x, y, y, **attrs).ravel().tolist() == [0, 3, 0, 0]


def test_batch_norm_in_training_and_its_gradient():
    x, dy, scale, none = normal(4, 3, 2, 2), normal(4, 3, 2, 2)[::-1], np.array([2.0, 3.0]), np.zeros(0)
    types = {"T": as_dtype("float32"), "U": as_dtype("float32")}

    def forward(x):
        return run("FusedBatchNormV3", x, scale, scale, none, none, epsilon=0.0, **types)

    np.testing.assert_allclose([forward(x).mean((0, 1, 2)), forward(x).std((0, 1, 2))], [scale, scale])
    dx = run("FusedBatchNormGradV2", dy, x, scale, x.mean((0, 1, 2)), x.var((0, 1, 2)), epsilon=0.0, **types)
    assert np.vdot(dx, x**2) == pytest.approx(np.vdot(dy, slope(forward, x, x**2)))


def test_local_response_and_its_gradient():
    x, dy = normal(1, 2, 2, 6), normal(1, 2, 2, 6)[..., ::-1]
    y = run("LRN", x, depth_radius=1)
    np.testing.assert_allclose(y[..., 2], x[..., 2] / np.sqrt(1 + (x[..., 1:4] ** 2).sum(-1)))
    change = slope(lambda x: run("LRN", x, depth_radius=1), x, x**2)
    assert np.vdot(run("LRNGrad", dy, x, y, depth_radius=1), x**2) == pytest.approx(np.vdot(dy, change))


VALID = {"strides": (1, 1, 1, 1), "padding": "VALID"}


@pytest.mark.parametrize(
    ("name", "shapes", "attrs", "complaint"),
    [
        ("MatMul", [(2, 3), (4, 2)], {}, "inner sizes"),
        ("MatMul", [(3,), (3, 2)], {}, "be a matrix"),
        ("BatchMatMul", [(1, 2, 2), (3, 2, 2)], {}, "must be equal"),
        ("Einsum", [(2, 1), (3, 4)], {"equation": "ij,jk->ik"}, "label 'j'"),
        ("Einsum", [(2, 3)], {"equation": "...i->i"}, "ellipsis"),
        ("Conv2D", [(1, 4, 4, 3), (1, 1, 2, 2)], VALID, "3 channels"),
        ("Conv2D", [(1, 2, 2, 1), (4, 4, 1, 1)], VALID, "does not fit"),
        ("Conv2D", [(1, 2, 2, 1), (1, 1, 1, 1)], VALID | {"strides": (1, 0, 1, 1)}, "strides"),
        ("MaxPool", [(1, 2, 2, 1)], VALID | {"ksize": (1, 0, 1, 1)}, "ksize"),
        ("FusedBatchNorm", [(1, 2, 2, 3), (3,), (2,), (3,), (3,)], {}, "offset"),
    ],
)
def test_wrong_inputs_are_refused(name, shapes, attrs, complaint):
    with pytest.raises(InvalidArgumentError, match=complaint):
        run(name, *map(np.ones, shapes), **attrs)
