"""Attention as exporters write it: the fused node's NumPy kernel and its machine code against the plain ops."""

import numpy as np
import pytest

import jitflow as jf
from tests.support.fusion import Fused, normal
from tests.support.kernels import run_native, run_numpy
from tests.support.rewrites import Specialised

HEADS, DEPTH = 3, 10
WIDTH = HEADS * DEPTH
TOKENS, MASK = (None, None, WIDTH), (None, None)
raw = jf.raw_ops


def split(x, order=(0, 2, 1, 3)):
    return jf.transpose(jf.reshape(x, [jf.shape(x)[0], -1, HEADS, DEPTH]), order)


def join(x):
    return jf.reshape(jf.transpose(x, [0, 2, 1, 3]), [jf.shape(x)[0], -1, WIDTH])


def causal(q, k):
    return jf.range(jf.shape(q)[1])[:, None] >= jf.range(jf.shape(k)[1])


def bert(q, k, v, mask):
    scores = split(q) @ split(k, (0, 2, 3, 1)) / 3.0 + (1 - mask[:, None, None]) * -10000.0
    return join(jf.nn.softmax(scores + 1e-9) @ split(v))


def gpt2(q, k, v, mask):
    k, v = jf.split(jf.concat([k, v], 2), 2, 2)
    scores = jf.matmul(split(q), split(k), transpose_b=True) * 0.3
    allowed = jf.cast(jf.range(jf.shape(scores)[2])[:, None] >= jf.range(jf.shape(scores)[3]), q.dtype)
    return join(jf.nn.softmax(scores * allowed - 1e4 * (1 - allowed)) @ split(v))


def whisper(q, k, v, mask):
    batch, rows, keys = jf.shape(q)[0], jf.shape(q)[1], jf.shape(k)[1]
    q, k, v = (jf.reshape(split(x), [batch * HEADS, -1, DEPTH]) for x in (q * 0.3, k, v))
    scores = jf.reshape(jf.matmul(q, k, transpose_b=True), [batch, HEADS, rows, keys])
    with jf.control_dependencies([raw.Assert(condition=jf.shape(scores)[1] == HEADS, data=[jf.shape(scores)])]):
        scores = jf.reshape(scores + jf.math.log(mask)[:, None, None], [batch * HEADS, rows, keys])
    return join(jf.reshape(jf.nn.softmax(scores) @ v, [batch, HEADS, rows, DEPTH]))


def keras(q, k, v, mask):
    q, k, v = (jf.reshape(x, [jf.shape(x)[0], -1, HEADS, DEPTH]) for x in (q, k, v))
    scores, allowed = jf.einsum("aecd,abcd->acbe", k, q * 0.3), mask[:, None, None] > 0
    scores = jf.where(jf.fill(jf.shape(scores), True) & allowed, scores, -2e38)
    return jf.einsum("acbe,aecd->abcd", jf.nn.softmax(scores) * mask[:, None, None], v)


def torch(q, k, v, mask):
    allowed = causal(q, k) & (mask[:, None, None] > 0)
    weights = jf.nn.softmax(jf.where(allowed, (split(q) * 0.5) @ (split(k, (0, 2, 3, 1)) * 0.5), -np.inf))
    return join(jf.where(jf.math.is_nan(weights), 0.0, weights) @ split(v))


def shared_keys(q, k, v, mask):
    """One head of keys, which lie transposed in memory, and a soft cap with a term for each row."""
    scores = split(q) @ jf.abs(jf.transpose(k[:, None, :, :DEPTH], [0, 1, 3, 2]))
    return jf.nn.softmax(jf.tanh(scores) * 5 + q[:, None, :, :1]) @ jf.abs(v[:, None, :, :21])


FORMS = [bert, gpt2, whisper, keras, torch, shared_keys]


def inputs(seed, batch, rows, keys):
    rng = np.random.default_rng([seed, rows, keys])
    mask = (rng.random((batch, keys)) < 0.8).astype(np.float32)
    mask[1:2] = 0  # every row of this item is wholly masked
    return [normal(batch, length, WIDTH, seed=k) for k, length in enumerate((rows, keys, keys))] + [mask]


def fused(form, sizes="like", dtype=jf.float32):
    return Fused(form, [TOKENS] * 3 + [MASK], [x.shape for x in inputs(0, 2, 5, 7)], sizes, dtype)


@pytest.mark.parametrize("sizes", ["like", "exact"])
@pytest.mark.parametrize("form", FORMS)
def test_attention_becomes_one_node_with_its_transposes(form, sizes):
    model = fused(form, sizes)
    assert model.ops.count("_Attention") == 1
    assert not {"Softmax", "Einsum", "BatchMatMulV2", "Split", "Fill"} & set(model.ops)
    assert model.ops.count("Transpose") <= (form is shared_keys)
    values = inputs(0, 2, 5, 7)
    np.testing.assert_allclose(model.run(values, run_numpy)[0], model.expected(values)[0], 1e-4, 1e-5)


def check_natively(model, values):
    def run(node, arrays):
        return (run_native if node.op == "_Attention" else run_numpy)(node, arrays)

    np.testing.assert_allclose(model.run(values, run)[0], model.expected(values)[0], 2e-3, 2e-3, strict=True)


@pytest.mark.parametrize("form", FORMS)
def test_the_kernel_takes_any_lengths_and_spreads_infinities_as_the_plain_ops_do(form):
    model, rng = fused(form), np.random.default_rng(0)
    for seed, (rows, keys) in enumerate([(1, 1), (1, 37), (2, 8), (3, 16), (11, 3), (17, 33), (49, 130), (400, 9)]):
        values = inputs(seed, 3, rows, keys)
        check_natively(model, values)
        for x in values[:3]:
            x[(0, *map(rng.integers, x.shape[1:]))] = rng.choice([np.inf, -np.inf, np.nan])
        check_natively(model, values)


def test_values_near_the_largest_float_do_not_overflow():
    values = inputs(0, 1, 9, 200)
    values[0][:], values[2][:] = 0, 3e38
    model = fused(bert)
    check_natively(model, values)
    assert np.isfinite(model.expected(values)[0]).all()


def test_doubles():
    check_natively(fused(bert, dtype=jf.float64), [x.astype(np.float64) for x in inputs(0, 2, 9, 13)])


def layer(x, equation, shape, seed):
    return jf.einsum(equation, x, normal(*shape, seed=seed) / 5)


def keras_layer(x, memory):
    q, k, v = (layer(y, "abc,cde->abde", (WIDTH, HEADS, DEPTH), seed) for seed, y in enumerate([x, memory, memory]))
    scores = jf.einsum("aecd,abcd->acbe", k, (q + normal(HEADS, DEPTH)) * 0.3)
    mixed = jf.einsum("acbe,aecd->abcd", jf.nn.softmax(scores), v + normal(HEADS, DEPTH, seed=1))
    return layer(mixed, "abcd,cde->abe", (HEADS, DEPTH, WIDTH), 3) + x


@pytest.mark.parametrize("sizes", ["like", "exact"])
@pytest.mark.parametrize("is_cross", [False, True])
def test_projections_of_one_tensor_are_one_product(is_cross, sizes):
    model = Specialised(lambda x, memory: keras_layer(x, memory if is_cross else x), TOKENS, TOKENS)
    for rows, keys in [(5, 7), (1, 1)]:
        values = normal(2, rows, WIDTH), normal(2, keys, WIDTH, seed=1)
        values[0][0, 0, 0] = np.inf
        ops = model.check(*values, sizes=sizes)
        assert set(ops) == {"_Arg", "_Retval", "Const", "_Attention", "_EpilogueBatchMatMulV2"}
        assert ops["_EpilogueBatchMatMulV2"] == 2 + is_cross


def plain(q, k, v, mask):
    return jf.matmul(jf.nn.softmax(jf.add(jf.matmul(q, k, transpose_b=True, name="a"), mask, name="b")), v, name="c")


@pytest.mark.parametrize("seed", range(12))
def test_sizes_that_are_not_proved_equal_broadcast_or_fail_at_the_same_node(seed):
    rng = np.random.default_rng(seed)
    model = Specialised(plain, *[(None, None, 4)] * 3, (None, None, None))
    shapes = np.array([(2, 3, 4), (2, 5, 4), (2, 5, 4), (2, 3, 5)])
    for _ in range(2):
        shapes[rng.integers(4), rng.integers(2)] = rng.choice([0, 1, 1, 6])
    values = [normal(*shape) for shape in shapes]
    try:
        model.run(*values)
    except jf.errors.InvalidArgumentError as error:
        with pytest.raises(jf.errors.InvalidArgumentError, match=f"node '{error.node}'"):
            model.run(*values, sizes="none")
    else:
        assert model.check(*values, sizes="none")["_Attention"] == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda x: (weights := jf.nn.softmax(jf.matmul(x, x, transpose_b=True))) @ x + jf.reduce_max(weights),
        lambda x: jf.nn.softmax(scores := jf.matmul(x, x, transpose_b=True)) @ (scores @ x),
        lambda x: jf.matmul(jf.nn.softmax(jf.matmul(x, x, transpose_b=True)), x, transpose_a=True),
        lambda x: jf.nn.softmax(x @ normal(4, 6)) @ normal(6, 4),
    ],
)
def test_what_only_looks_like_attention_is_left(build):
    assert not Specialised(build, (None, None, 4)).check(normal(2, 5, 4))["_Attention"]


async def test_attention_over_a_growing_cache_runs_in_a_compiled_loop():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, TOKENS)

        def step(i, cache):
            last = cache[:, -1:]
            return i + 1, jf.concat([cache, gpt2(last, cache, cache, None) + last], 1)

        y = jf.while_loop(lambda i, _: i < 5, step, (0, x))[1]
    results = []
    for jit in ("off", "fused"):
        async with jf.Session(graph, jit=jit) as session:
            results.append(await session.run(y, {x: normal(2, 3, WIDTH)}))
            assert jit == "off" or "(_Attention)" in str(session.explain(y, {x: normal(2, 3, WIDTH)}))
    np.testing.assert_allclose(*results, 1e-4, 1e-4)
