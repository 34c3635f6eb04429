import numpy as np
import pytest

import jitflow as jf
from tests.support.rewrites import Specialised, normal

W, BIAS = normal(6, 6), normal(6)


def tensordot(x, weights=W):
    """As TensorFlow writes it where sizes are unknown."""
    free = jf.gather(jf.shape(x), [0, 1])
    rows = jf.reshape(jf.transpose(x, [0, 1, 2]), jf.stack([jf.reduce_prod(free), 6]))
    return jf.reshape(rows @ weights, jf.concat([free, [weights.shape[1]]], 0))


def conv1d(x):
    sizes = jf.shape(x)
    return jf.reshape(jf.reshape(x, [-1, 6]) @ W + BIAS[None], [sizes[0], sizes[1], 6])


@pytest.mark.parametrize("sizes", ["like", "exact"])
@pytest.mark.parametrize("layer", [tensordot, conv1d])
def test_layers_become_products_with_no_shape_arithmetic(layer, sizes):
    model = Specialised(lambda x: layer(jf.tanh(layer(x)) + layer(2 * x)), (None, None, 6))
    ops = model.check(normal(2, 3, 6), sizes=sizes)
    assert sum(count for op, count in ops.items() if "BatchMatMul" in op) == 3
    assert not {"Reshape", "Transpose", "Shape", "Pack", "MatMul"} & set(ops)


def test_equal_sizes_are_computed_once():
    def build(x):
        for _ in range(4):
            x = jf.reshape(jf.nn.softmax(jf.reshape(x, [jf.shape(x)[0], -1, 2, 3])), jf.shape(x))
        return x

    ops = Specialised(build, (None, None, 6)).check(normal(2, 3, 6))
    assert (ops["Shape"], ops["Pack"]) == (1, 1)


def test_a_size_is_read_from_the_first_tensor_that_has_it():
    model = Specialised(lambda x: (y := jf.matmul(x, x, transpose_b=True))[:, : jf.shape(y)[1] // 2], (None, None))
    model.check(normal(4, 3))
    assert [node.inputs[0].node.op for node in model.plan.nodes if node.op == "Shape"] == ["_Arg"]


@pytest.mark.parametrize("rows", [1, 5])
def test_gradients_are_summed_along_axes_that_follow_from_the_symbols(rows):
    def build(x, y, z):
        centred = x - jf.reduce_mean(x, 1, keepdims=True)
        return jf.concat(jf.gradients(jf.square(centred * y * z), [x, y, z]), 0)

    model = Specialised(build, *[(None, 6)] * 3)
    values = normal(rows, 6), normal(rows, 6) + 1
    assert not model.check(*values, values[0])["BroadcastGradientArgs"]
    assert model.check(*values, normal(1, 6), sizes="none")["BroadcastGradientArgs"]


def test_a_size_is_not_read_from_a_tensor_that_is_made_from_it():
    def build(x):
        return jf.cond(jf.reduce_sum(x) < 1e9, lambda: jf.range(jf.shape(x)[0]), lambda: jf.zeros([1], jf.int32))

    Specialised(build, (None, None)).check(normal(2, 3))


def test_sizes_are_not_taken_from_a_branch_or_from_before_an_assertion():
    def build(x):
        inside = jf.cond(jf.reduce_sum(x) > 1e9, lambda: jf.ones(jf.shape(-x)), lambda: x)
        with jf.control_dependencies([jf.debugging.assert_less(jf.reduce_max(x), 100.0)]):
            return inside + jf.ones(jf.shape(x))

    model = Specialised(build, (None, None))
    model.check(normal(2, 3))
    with pytest.raises(jf.errors.InvalidArgumentError):
        model.run(normal(2, 3) + 200, sizes="like")


def test_a_node_that_only_gives_its_shape_still_fails():
    model = Specialised(lambda x: jf.reshape(x, jf.shape(jf.gather(x, jf.range(jf.shape(x)[0]) + 1))), (None, None))
    with pytest.raises(jf.errors.InvalidArgumentError, match="indices"):
        model.run(normal(2, 3), sizes="like")


def random_view(rng, x, y):
    sizes, other, rank = jf.shape(x), jf.shape(y), len(x.shape)
    pool = [-1, 1, 2, 3, 6, sizes[0], sizes[-1], other[0], other[1], sizes[0] * sizes[-1], jf.size(x)]
    return [
        lambda: jf.transpose(x, rng.permutation(rank)),
        lambda: jf.reshape(x, [pool[k] for k in rng.integers(len(pool), size=rng.integers(1, 3))] + [-1]),
        lambda: jf.reshape(x, [sizes[k] for k in rng.permutation(rank)]),
        lambda: jf.reshape(x, [other[0], other[1], 6]),
        lambda: tensordot(jf.reshape(x, [other[0], -1, 6])),
        lambda: conv1d(jf.reshape(x, [sizes[0], -1, 6])),
    ][rng.integers(6)]()


@pytest.mark.parametrize("seed", range(20))
def test_chains_of_views_keep_their_answers_and_their_errors(seed):
    rng = np.random.default_rng(seed)

    def build(x, y):
        for _ in range(3):
            try:
                x = random_view(rng, x, y)
            except jf.errors.InvalidArgumentError:
                continue
        return x

    model = Specialised(build, (None, None, 6), (None, None))
    for x, y in [((2, 3), (2, 3)), ((3, 2), (2, 3)), ((1, 5), (1, 1)), ((0, 2), (0, 2)), ((0, 0), (0, 0))]:
        values = normal(*x, 6), normal(*y)
        try:
            model.run(*values)
        except jf.errors.InvalidArgumentError:
            with pytest.raises(jf.errors.InvalidArgumentError):
                model.run(*values, sizes=rng.choice(["like", "none"]))
        else:
            model.check(*values, sizes=rng.choice(["like", "like", "none", "exact"]))


@pytest.mark.parametrize(
    ("equation", "weights", "is_lowered"),
    [
        ("abc,cd->abd", (6, 5), True),
        ("...c,dc->...d", (5, 6), True),
        ("abc,dec->abde", (2, 5, 6), True),
        ("abc,bcd->ad", (3, 6, 5), True),
        ("abc,cbd->ad", (6, 3, 5), False),
        ("abc,bcd->abd", (3, 6, 5), False),
        ("abc,cd->adb", (6, 5), False),
        ("abc,cd->ad", (6, 5), False),
    ],
)
def test_the_einsum_of_a_layer_becomes_a_product(equation, weights, is_lowered):
    model = Specialised(lambda x: jf.einsum(equation, x, normal(*weights)), (None, 3, 6))
    for batch, sizes in [(2, "exact"), (2, "like"), (0, "none")]:
        assert model.check(normal(batch, 3, 6), sizes=sizes)["Einsum"] != is_lowered


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_stack_of_one_tensor_is_no_copy(axis):
    assert not Specialised(lambda x: jf.stack([x], axis), (2, 3)).check(normal(2, 3))["Pack"]
