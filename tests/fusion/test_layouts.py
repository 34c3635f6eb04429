"""Transposes and reshapes fold into the regions beside them, and GELU is one kernel in each of its forms."""

import math

import numpy as np
import pytest

import jitflow as jf
from jitflow.ops.maths.fused import FUSED_OP
from tests.support.fusion import Fused, normal


@pytest.mark.parametrize("sizes", ["exact", "like"])
@pytest.mark.parametrize(("width", "order"), [(9, [0, 2, 1, 3]), (40, [2, 0, 1, 3]), (None, [1, 2, 0, 3])])
def test_transposes_of_whole_rows_are_read_and_written_in_place(sizes, width, order):
    def build(x):
        return jf.tanh(jf.transpose(x, order)) * 2.0, jf.transpose(x * x + 1.0, order)

    example = (2, 3, 5, width or 11)
    fused = Fused(build, [(None, 3, None, width)], [example], sizes)
    assert fused.ops == [FUSED_OP] * 2
    for shape in [example] if sizes == "exact" else [(1, 3, 1, width or 1), (4, 3, 70, width or 37)]:
        fused.check(normal(*shape))


def test_a_norm_reads_its_heads_through_a_reshape_and_a_transpose():
    def build(x):
        heads = jf.transpose(jf.reshape(x, [2, 5, 3, 8]), [0, 2, 1, 3])
        return heads / jf.reduce_sum(heads * heads, -1, keepdims=True)

    fused = Fused(build, [(2, 5, 24)])
    assert fused.ops == [FUSED_OP]
    fused.check(normal(2, 5, 24))


def test_a_transpose_of_single_elements_keeps_its_kernel():
    fused = Fused(lambda x: jf.tanh(jf.transpose(x * 2.0 + 1.0)) * 2.0, [(19, 33)])
    assert fused.ops == ["Transpose", FUSED_OP, FUSED_OP]
    fused.check(normal(19, 33))


@pytest.mark.parametrize(("bias", "moves"), [((3, 4), True), ((), True), ((4,), False), ((3, 1), False)])
def test_ops_after_a_reshape_join_the_product_before_it(bias, moves):
    def build(x):
        return jf.tanh(jf.reshape(x @ normal(5, 12), [-1, 3, 4]) + normal(*bias))

    fused = Fused(build, [(None, 5)], [(7, 5)], "like")
    assert fused.ops == (["Reshape", "_EpilogueMatMul"] if moves else ["MatMul", "Reshape", FUSED_OP])
    fused.check(normal(6, 5))


@pytest.mark.parametrize(
    "gelu",
    [
        lambda x: 0.5 * x * (1.0 + jf.erf(x / math.sqrt(2))),
        lambda x: 0.5 * x * jf.raw_ops.Erfc(x=-x * math.sqrt(0.5)),
        lambda x: 0.5 * x * (1.0 + jf.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
        lambda x: x * jf.sigmoid(1.702 * x),
    ],
    ids=["erf", "erfc", "tanh", "sigmoid"],
)
def test_gelu_is_one_kernel_or_an_epilogue(gelu):
    x = np.float32([*np.linspace(-15, 15, 1001), -0.0, 1e-30, 1e9, -1e9, np.inf, -np.inf, np.nan])
    fused = Fused(gelu, [(None,)], [x.shape], "like")
    assert fused.ops == [FUSED_OP]
    fused.check(x, rtol=2e-6, atol=1e-6)
    assert Fused(lambda x: gelu(x @ normal(8, 16) + normal(16)), [(4, 8)]).ops == ["_EpilogueMatMul"]
