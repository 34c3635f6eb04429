import operator

import numpy as np
import pytest

import jitflow as jf
from tests.support.building import refused, run

CUBE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
ROWS, PLANE = np.array([True, False, True]), CUBE[0] % 3 == 0


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "ne", "matmul"]
)
def test_operators_match_numpy_from_either_side(graph, name):
    function, left, right = getattr(operator, name), np.array([[1.0, 5], [3, 2]]), np.array([[2.0, 5], [1, 4]])
    results = run([function(jf.constant(left), right), function(left, jf.constant(right))])
    np.testing.assert_allclose(results, [function(left, right)] * 2)


def test_python_values_take_the_other_operands_dtype(graph):
    assert (jf.constant(1, jf.int64) + 1).dtype is jf.int64
    assert (2 * jf.constant(1, jf.float64)).dtype is jf.float64
    assert (np.ones(2) + jf.constant(1.0)).dtype is jf.float32
    assert (jf.constant(1) / 2).dtype is jf.float64
    assert jf.stack([1, jf.constant(2, jf.int64)]).dtype is jf.int64
    assert jf.add(1, 2.5).dtype is jf.float32
    assert np.dtype(jf.constant(True).dtype) == np.bool_


def test_tensors_hash_by_identity_and_have_no_truth(graph):
    x, y = jf.constant(1), jf.constant(1)
    assert len({x, y, x}) == 2
    assert x not in (None, "text")
    with pytest.raises(TypeError, match=r"jf\.cond"):
        bool(x == y)
    with pytest.raises(TypeError, match="not known"):
        list(jf.placeholder(jf.int32, [None]))


@pytest.mark.parametrize("declared", [CUBE.shape, (None, None, None)])
@pytest.mark.parametrize(
    "key",
    [
        np.s_[-1],
        np.s_[1, ::-1, 1:4:2],
        np.s_[None, ..., -2],
        np.s_[:, 2**40 :],
        np.s_[[2, -1, 0]],
        np.s_[..., [[0], [-1]]],
        np.s_[[0, 1], [1, -1]],
        np.s_[:, [[0], [1]], [1, 2, 3]],
        np.s_[[0, 1], :, [1, 2]],
        np.s_[1, :, [0, 4]],
        np.s_[None, [0], ..., [3]],
        np.s_[[]],
        np.s_[ROWS],
        np.s_[:, PLANE],
        np.s_[..., PLANE],
        np.s_[ROWS, 1:, [0, 1]],
    ],
    ids=repr,
)
def test_indexing_matches_numpy(graph, key, declared):
    x = jf.placeholder(jf.float32, declared)
    np.testing.assert_array_equal(run(x[key], {x: CUBE}), CUBE[key], strict=True)


def test_tensors_serve_as_indices(graph):
    x, wide, any_rank = jf.constant(CUBE), jf.placeholder(jf.int64, []), jf.placeholder(jf.int32)
    results = run([x[wide], x[0, wide:, : jf.constant(2)], x[:, any_rank], x[x > 57]], {wide: -1, any_rank: -2})
    for result, expected in zip(results, [CUBE[-1], CUBE[0, -1:, :2], CUBE[:, -2], CUBE[CUBE > 57]], strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_bad_indices_are_refused(graph):
    x = jf.constant(CUBE)
    for match, key in [("does not fit", [True, False]), ("integers", 1.5), ("ellipsis", np.s_[..., ...]), ("3", 3)]:
        with refused(graph, match):
            x[key]
