"""Slices that move towards their sources, against the graphs as they were written."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitflow as jf
from tests.support.rewrites import Specialised, normal

_BOUND = st.none() | st.integers(-6, 6)
ENTRY = st.integers(-2, 1) | st.builds(slice, _BOUND, _BOUND, st.sampled_from([None, 1, 2, -1]))


@settings(max_examples=40)
@given(st.lists(ENTRY, min_size=1, max_size=3), st.booleans())
def test_any_slice_of_a_product_gives_the_same(entries, flips):
    w = normal(5, 7)
    w[1, 2] = np.inf

    def build(x):
        return (jf.matmul(x, w.T.copy() if flips else w, transpose_b=flips) + normal(7))[tuple(entries)]

    Specialised(build, (None, None, 5)).check(normal(2, 3, 5))


def test_only_the_last_position_is_multiplied():
    graph = Specialised(lambda x: (x @ normal(5, 7) + normal(7))[:, -1], (None, None, 5))
    graph.check(normal(2, 3, 5))
    (piece,) = [node for node in graph.plan.nodes if node.op == "StridedSlice"]
    assert piece.inputs[0].node.op == "_Arg"


@settings(max_examples=40)
@given(st.lists(ENTRY | st.sampled_from([slice(None), slice(3, None), slice(3)]), min_size=1, max_size=3))
def test_any_slice_of_joined_tensors_gives_the_same(entries):
    def build(x, y):
        return jf.stack([jf.concat([x, y], 0), jf.concat([-x, -y], 0)])[tuple(entries)]

    Specialised(build, (3, 2), (1, 2)).check(normal(3, 2), normal(1, 2))


def test_a_part_is_taken_before_it_is_joined():
    assert "ConcatV2" not in Specialised(lambda x, y: jf.concat([x, -y], 1)[:, 3:], (2, 3), (2, 1)).check(
        normal(2, 3), normal(2, 1)
    )


@pytest.mark.parametrize(("rows", "packs"), [((0, 1, 2), 0), ((0, 1), 1), ((1, 0, 2), 1)])
def test_only_all_rows_in_order_are_the_tensor_itself(rows, packs):
    assert Specialised(lambda x: jf.stack([x[k] for k in rows]), (3, None)).check(normal(3, 4))["Pack"] == packs


@pytest.mark.parametrize("shape", [(2, 3, 5), (3, 5)])
def test_a_batch_of_one_matrix_is_the_matrix(shape):
    ops = Specialised(lambda x, w: x @ jf.stack([w]), shape, (5, 7)).check(normal(*shape), normal(5, 7))
    assert ops["ExpandDims"] + ops["Reshape"] + ops["Pack"] == (len(shape) == 2)
