"""Regions that read their own reductions, and regions whose sizes are symbols, against the nodes that they replace."""

import random

import numpy as np
import pytest

import jitflow as jf
from jitflow.fusion.clusters import fuse_elementwise
from jitflow.graph.inference import infer_statics
from jitflow.ir.schedule import row_passes
from jitflow.ops.maths.fused import FUSED_OP
from tests.support.fusion import Fused, normal
from tests.support.kernels import run_native

raw = jf.raw_ops


def mean(x, axis=-1):
    return jf.reduce_mean(x, axis, keepdims=True)


def by_hand(x, gain):
    centred = x - mean(x)
    return centred / jf.sqrt(mean(centred * centred) + 1e-5) * gain + 0.5


def by_moments(x, gain):
    """As tf.nn.moments and tf.nn.batch_normalization write it."""
    average = mean(x)
    scale = raw.Rsqrt(x=mean(raw.SquaredDifference(x=x, y=jf.stop_gradient(average))) + 1e-12) * gain
    return x * scale + (gain - average * scale)


def by_mean_square(x, gain):
    average = jf.reduce_mean(x, -1)
    variance = jf.maximum(jf.reduce_mean(x * x, -1) - average * average, 0.0)
    return (x - average[..., None]) * jf.expand_dims(raw.Rsqrt(x=variance + 1e-5), -1) * gain


def by_batch_norm(x, gain):
    """As Keras 2 writes it."""
    shape = jf.shape(x)
    rows = shape[0] * shape[1]
    image, nothing = jf.reshape(x, [1, rows, shape[2], 1]), np.zeros(0, np.float32)
    scale, offset = jf.fill([rows], 1.0), jf.fill([rows], 0.0)
    y = raw.FusedBatchNormV3(x=image, scale=scale, offset=offset, mean=nothing, variance=nothing, data_format="NCHW")
    return jf.reshape(y[0], shape) * gain


def softmax_by_hand(x, gain):
    weights = jf.exp(x - jf.reduce_max(x, -1, keepdims=True))
    return weights / jf.reduce_sum(weights, -1, keepdims=True)


NORMS = {
    "by hand": by_hand,
    "by moments": by_moments,
    "by mean square": by_mean_square,
    "by batch norm": by_batch_norm,
    "rms": lambda x, gain: x * raw.Rsqrt(x=mean(jf.square(x)) + 1e-6) * (1.0 + gain),
    "l2": lambda x, gain: x * raw.Rsqrt(x=jf.maximum(jf.reduce_sum(x * x, -1, keepdims=True), 1e-12)),
    "softmax by hand": softmax_by_hand,
    "softmax": lambda x, gain: jf.nn.softmax(x * 0.3) * gain,
    "log softmax": lambda x, gain: jf.nn.log_softmax(x),
}


def hostile(*shape):
    x = normal(*shape, seed=3)
    rows = x.reshape(-1, shape[-1])
    for row, value in zip(rows[1::2], [np.nan, np.inf, -np.inf], strict=False):
        row[-1] = value
    return x


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("sizes", ["exact", "like"])
def test_a_norm_after_a_bias_and_a_residual_is_one_kernel(name, sizes):
    def build(x, residual, bias):
        total = jf.nn.bias_add(x, bias) + residual
        y = NORMS[name](total, np.abs(normal(77)))
        return (y, total) if sizes == "exact" else y

    fused = Fused(build, [(None, None, 77), (None, None, 77), (77,)], [(3, 70, 77), (3, 70, 77), (77,)], sizes)
    assert fused.ops == [FUSED_OP]
    for outer in [(3, 70)] if sizes == "exact" else [(1, 1), (2, 5), (1, 301)]:
        fused.check(hostile(*outer, 77), normal(*outer, 77), normal(77))


def test_a_masked_softmax_serves_every_length():
    def build(scores, mask):
        return jf.nn.softmax(scores / 8.0 + mask)

    fused = Fused(build, [(None, 3, None, None), (None, 1, 1, None)], [(2, 3, 5, 7), (2, 1, 1, 7)], "like")
    assert fused.ops == [FUSED_OP]
    for batch, length, keys in [(1, 1, 1), (2, 5, 7), (1, 70, 129), (9, 3, 32), (0, 2, 2), (2, 2, 0), (1, 2, 5000)]:
        mask = np.where(normal(batch, 1, 1, keys) > 1, -np.inf, 0).astype(np.float32)
        fused.check(hostile(batch, 3, length, keys) if keys else normal(batch, 3, length, 0), mask)


@pytest.mark.parametrize("width", [45, 9000, None])
def test_a_costly_value_is_computed_once_where_a_row_of_it_fits(width):
    def build(x):
        y = jf.tanh(x)
        return mean(jf.square(y - mean(y)))

    fused = Fused(build, [(9, width)], [(9, width or 45)], "like")
    ((nest,),) = (node.attrs["region"].code.nests for node in fused.regions)
    assert [len(each.reloads) for each in row_passes(nest)] == [0, width == 45]
    fused.check(hostile(9, width or 21))


def test_sizes_that_break_their_symbols_are_declined():
    fused = Fused(lambda x, y: jf.tanh(x + y), [(None, 4), (None, 4)], [(5, 4), (5, 4)], "like")
    (node,) = fused.regions
    assert run_native(node, [normal(3, 4), normal(3, 4)]) is not None
    for other in normal(2, 4), normal(3, 5), normal(12), normal(3, 4, 1):
        assert run_native(node, [normal(3, 4), other]) is None


def test_equal_layers_share_their_code_whatever_their_sizes():
    def build(x, y):
        return by_hand(x, normal(16)), by_hand(y, normal(16, seed=1))

    fused = Fused(build, [(None, 16), (None, 16)], [(5, 16), (6, 16)], "like")
    first, second = fused.regions
    assert first.attrs["region"].code == second.attrs["region"].code


def test_operands_that_may_be_broadcast_still_make_one_region():
    def build(x, y):
        return jf.tanh(jf.exp(-x) + y) * 2.0

    fused = Fused(build, [(None,), (None,)], [(5,), (6,)], "like")
    assert fused.ops == [FUSED_OP]
    for m, n in (1, 9), (9, 1), (9, 9):
        fused.check(normal(m), normal(n))


def test_a_row_value_that_is_read_across_rows_is_not_fused():
    fused = Fused(lambda x: (x - jf.reduce_mean(x * 2.0, 1)) * 3.0, [(9, 9)])
    assert fused.ops == [FUSED_OP] * 2
    fused.check(normal(9, 9))


def test_row_fusion_makes_no_cycle():
    def build(x):
        average = mean(x * 2.0)
        return (x - average) * jf.matmul(average, normal(1, 9))

    fused = Fused(build, [(5, 9)])
    assert sorted(fused.ops) == ["_EpilogueMatMul", FUSED_OP]
    fused.check(normal(5, 9))


def test_a_fault_in_a_row_leaves_the_input_whole():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.int32, [3, 9])
        graph.add_node("_Retval", [(x + 1) // jf.reduce_min(x, 1, keepdims=True)], {"index": 0})
    infer_statics(graph := graph.copy())
    (node,) = (node for node in fuse_elementwise(graph).nodes if node.op == FUSED_OP)
    values = np.arange(27, dtype=np.int32).reshape(3, 9)[::-1]
    assert run_native(node, [values], reusable=True) is None
    np.testing.assert_array_equal(run_native(node, [values + 1])[0], (values + 2) // (values + 1).min(1, keepdims=True))


def random_rows(rng, *values):
    values = list(values)
    for _ in range(14):
        x, y, axis = rng.choice(values[-3:]), rng.choice(values), rng.choice([-1, -1, -1, -1, [1, 2], 1, 0])
        steps = [
            lambda x, y, axis: jf.tanh(x) * y,
            lambda x, y, axis: x - y * 0.5,
            lambda x, y, axis: jf.maximum(x, y),
            lambda x, y, axis: y - mean(x, axis),
            lambda x, y, axis: jf.reduce_max(x, axis, keepdims=True),
            lambda x, y, axis: jf.reduce_min(x * y, -1)[..., None],
            lambda x, y, axis: jf.nn.softmax(x + y),
            lambda x, y, axis: jf.where(jf.reduce_any(x > 1.9, axis, keepdims=True), x, y),
            lambda x, y, axis: jf.cast(mean(jf.cast(y, jf.float64), axis), jf.float32) + x,
            lambda x, y, axis: jf.cumsum(x, 0) * 0.1,
        ]
        values.append(rng.choice(steps)(x, y, axis))
    return values[-1], *rng.sample(values[4:], 2)


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs(seed):
    def shapes(a, b, c):
        return [(a, b, c), (a, b, c), (1, b, 1), (1, 1, c)]

    rng = random.Random(seed)
    example = rng.choice([2, 11]), rng.choice([3, 40]), rng.choice([8, 19, 67])
    varies = [seed % 3 > 0 and rng.random() < 0.7 for _ in example]
    declared = [None if flag else size for flag, size in zip(varies, example, strict=True)]
    fused = Fused(lambda *feeds: random_rows(rng, *feeds), shapes(*declared), shapes(*example), "like")
    for _ in range(3 if any(varies) else 1):
        sizes = [size or rng.choice([1, 2, 9, 33, 50]) for size in declared]
        fused.check(*(normal(*shape, seed=k) for k, shape in enumerate(shapes(*sizes))))


def test_explain_prints_the_ir():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None, 8])
        y = x - mean(x)
        looped = jf.while_loop(lambda i, a: i < 3, lambda i, a: (i + 1, jf.tanh(a)), (0, y))[1]
    with jf.Session(graph) as session:
        lines = [line.strip() for line in session.explain(looped, [x]).splitlines()]
    start = lines.index("for i0 < n0, i1 < 8:")
    assert lines[start - 1].endswith("program(in0: float32[n0, 8]) -> (out0: float32[n0, 8])")
    assert lines[start + 1 : start + 4] == [
        "v0: float32 = Sum(in0[8*i0 + i1] over i1) / 8",
        "v1: float32 = Sub(in0[8*i0 + i1], v0)",
        "out0[8*i0 + i1] = v1",
    ]
    assert any("= call Tanh(" in line for line in lines)
