"""`grad` is compared with finite differences of the plain function, and `vmap` with a loop of Python's."""

import dataclasses
import math

import numpy as np
import pytest

import jitflow as jf
from tests.functions.textbook import collatz
from tests.support.functions import assert_same, interpreted

_rng = np.random.default_rng(5)
V, M, T = (
    _rng.uniform(0.2, 0.9, 4),
    _rng.normal(size=(4, 4)) + 3 * np.eye(4),
    _rng.normal(size=(3, 4, 4)) + 3 * np.eye(4),
)
ROWS = _rng.uniform(0.2, 0.9, (3, 4))

EXPRESSIONS = """np.tanh(m @ v); v @ m; v @ v; m.T @ m; np.exp(v) / np.exp(v).sum(); np.linalg.norm(v); m.mean(0) * v;
    m.var(axis=1); m.max(1); np.maximum(v, 0.5); np.where(v > 0.5, v**2, -v); np.clip(m, -1, 1); abs(m); np.log1p(v);
    v[1:] - v[:-1]; m[1, 2] * v[0]; m[:, ::-1]; v[[0, 2, 2]]; np.concatenate([v, v * v]); np.stack([v, 2 * v], 1);
    m.reshape(2, -1); np.outer(v, v); np.cumsum(v); np.prod(v); np.linalg.solve(m, v); np.linalg.inv(m); np.trace(m);
    np.linalg.det(m); np.sort(v); np.einsum('ij,j->i', m, v); np.logaddexp(v, 1); np.diag(v); np.tile(v, 2);
    np.pad(v, 1);
    math.sin(v[0]) + math.sqrt(v[1]); float(v[0]) ** 3; max(v[0], v[1]); v % 0.25; np.roll(v, 1); np.arctan2(v, 2);
    m[m > 0].sum(); v / len(v); np.full(3, v[0]); np.hypot(v, 1); m.std(); np.broadcast_to(v, (2, 4)); np.tril(m)"""


def function_of(expression):
    return eval(f"lambda v, m: {expression}", {"np": np, "math": math})


def differences(f, x, step=1e-6):
    x, slopes = np.array(x, float), np.zeros(np.shape(x))
    for index in np.ndindex(x.shape):
        nudge = np.zeros(x.shape)
        nudge[index] = step
        slopes[index] = (f(x + nudge) - f(x - nudge)) / (2 * step)
    return slopes


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("expression", [each.strip() for each in EXPRESSIONS.split(";")])
def test_an_expression_and_its_gradient_map_over_rows(expression):
    f = function_of(expression)

    def loss(v, m):
        return np.sum(np.sin(f(v, m)))

    @interpreted
    def every_way(rows, matrices):
        mapped = jf.vmap(f)(rows, matrices), jf.vmap(f, (0, None))(rows, M), jf.vmap(f, (None, 0))(V, matrices)
        return mapped, jf.vmap(jf.grad(loss, (0, 1)))(rows, matrices)

    (both, first, second), (by_v, by_m) = every_way(ROWS, T)
    assert_close(both, [f(v, m) for v, m in zip(ROWS, T, strict=True)])
    assert_close(first, [f(v, M) for v in ROWS])
    assert_close(second, [f(V, m) for m in T])
    assert_close(by_v[1], differences(lambda v: loss(v, T[1]), ROWS[1]))
    assert_close(by_m[2], differences(lambda m: loss(ROWS[2], m), T[2]))


def root(a):
    x = a
    while abs(x * x - a) > 1e-12:
        x = (x + a / x) / 2
    return x


@pytest.mark.parametrize("jit", ["off", "fused"])
def test_transforms_compose_through_a_loop_of_unknown_length(jit):
    f, points = jf.function(root, jit=jit), np.array([2.0, 9.0, 1e4])
    assert_close(jf.value_and_grad(f)(9.0), (3, 1 / 6))
    assert_close(jf.grad(jf.grad(f))(9.0), -1 / 108)
    assert_close(jf.vmap(jf.grad(f))(points), 0.5 / np.sqrt(points))
    assert_close(jf.grad(jf.function(lambda x: jf.vmap(root)(x).sum(), jit=jit))(points), 0.5 / np.sqrt(points))


def test_each_row_has_its_own_trip_count():
    numbers = np.arange(1, 13).reshape(3, 4)
    assert_same(jf.vmap(jf.vmap(collatz))(numbers), np.vectorize(collatz)(numbers))
    assert jf.vmap(collatz)(np.zeros(0, int)).shape == (0,)


def test_a_gradient_goes_through_writes_lists_and_early_returns():
    def f(v):
        table, items = np.zeros(len(v) + 1), []
        for i, x in enumerate(v):
            table[i + 1] = table[i] * x + x
            items.append(table[i + 1] ** 2)
            if table[i + 1] > 100:
                return table.sum()
        return np.sum(np.array(items))

    for v in (V, V * 20):
        np.testing.assert_allclose(jf.grad(interpreted(f))(v), differences(f, v), rtol=1e-5, atol=1e-4)


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    scale: float


def test_a_gradient_has_the_structure_and_dtypes_of_its_argument():
    def loss(parameters, x):
        layer = parameters["layers"][0]
        return (layer.weights @ x).sum() * layer.scale + sum(parameters["extra"]), {"seen": x}

    parameters = {"layers": [Layer(M.astype(np.float32), 2.0)], "extra": [1.0] * 12, "name": None}
    (value, aux), slopes = jf.value_and_grad(interpreted(loss), has_aux=True)(parameters, V)
    assert_same((value, aux), loss(parameters, V))
    wanted = Layer(np.tile(2 * V, (4, 1)).astype(np.float32), (M.astype(np.float32) @ V).sum())
    assert_same(slopes, {"layers": [wanted], "extra": [1.0] * 12, "name": None})


def test_a_capture_of_the_same_value_is_a_constant():
    assert interpreted(lambda x: jf.grad(lambda y: x * y * y)(x))(3.0) == 18
    assert jf.grad(lambda x: x * jf.grad(lambda y: x + y)(1.0))(1.0) == 1


def test_a_transform_that_is_made_for_each_call_is_converted_once():
    made = [jf.grad(lambda x, scale=np.full(2, scale): (x * scale).sum()) for scale in (1.0, 2.0, 3.0)]  # noqa: B008
    assert [each(1.0) for each in made] == [2, 4, 6]
    assert len(made[0]._versions.all) == 1


def test_axes_may_be_nests():
    def f(pair, scale, *, shift):
        return {"sum": pair["a"] + pair["b"] * scale + shift, "scale": scale}

    got = jf.vmap(interpreted(f), ({"a": 1, "b": None}, None), {"sum": -1, "scale": 0})(
        {"a": ROWS.T, "b": V}, 2.0, shift=V[:3]
    )
    assert_same(got, {"sum": (ROWS + 2 * V + V[:3, None]).T, "scale": np.full(3, 2.0)})


def test_straight_line_code_is_vectorised():
    per_example = jf.vmap(jf.grad(interpreted(lambda m, v: np.tanh(m @ v).sum())), (None, 0))
    assert "Enter" not in per_example.explain(M, ROWS)
    assert per_example(M, ROWS[:0]).shape == (0, 4, 4)


def test_effects_happen_once_for_each_row(capsys):
    def f(row, rng):
        print(len(row))
        row += 1
        return rng.normal()

    rows = ROWS.copy()
    assert_same(
        jf.vmap(interpreted(f), (0, None))(rows, np.random.default_rng(1)), np.random.default_rng(1).normal(size=3)
    )
    assert capsys.readouterr().out == "4\n" * 3
    assert_same(rows, ROWS + 1)


async def test_an_async_function_stays_async():
    @jf.op(jf.float64, shape=[])
    async def weight(key):
        return key * 2.0

    @interpreted
    async def loss(x, key):
        return x * x * await weight(key)

    assert await jf.grad(loss)(3.0, 2) == 24
    assert_same(await jf.vmap(jf.grad(loss))(V, np.arange(4)), 4 * V * np.arange(4))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: jf.grad(lambda x: x * x)(3), TypeError, "3.0 for 3"),
        (lambda: jf.grad(lambda x: x * x)(V), TypeError, "one real float"),
        (lambda: jf.grad(lambda x: x, 1)(3.0), TypeError, "argument 1"),
        (lambda: jf.grad(lambda x: np.random.normal(x))(3.0), jf.errors.UnimplementedError, "gradient"),
        (lambda: jf.vmap(lambda a, b: a + b)(V, V[:1]), ValueError, "different sizes"),
        (lambda: jf.vmap(lambda a, b: collatz(a))(np.arange(1, 4), V), ValueError, "different sizes"),
        (lambda: jf.vmap(lambda a: a)(3.0), ValueError, "scalar"),
        (lambda: jf.vmap(lambda a, b: a, (0,))(V, V), ValueError, "do not match"),
        (lambda: jf.vmap(lambda a: math.log(a))(-V), ValueError, "domain"),
    ],
)
def test_a_misuse_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
