"""Programs like those of workloads.py, in other sizes and shapes, each for TensorFlow and for JAX.

compare.py takes this file as `--workloads`. jitflow runs the GraphDef that TensorFlow builds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from workloads import Workload


class Maths(NamedTuple):
    """The few functions whose spelling differs between the two libraries."""

    loop: Callable[..., Any]
    cond: Callable[..., Any]
    total: Callable[..., Any]
    join: Callable[..., Any]
    pick: Callable[..., Any]
    add_at: Callable[..., Any]
    sigmoid: Callable[..., Any]
    tanh: Callable[..., Any]


def for_both(program, **feeds):
    def on_tensorflow(tf, *inputs):
        def add_at(x, i, amount):
            return tf.tensor_scatter_nd_add(x, [[i]], [amount])

        maths = Maths(tf.while_loop, tf.cond, tf.reduce_sum, tf.concat, tf.gather, add_at, tf.sigmoid, tf.tanh)
        return program(maths, *inputs)

    def on_jax(jax, *inputs):
        def loop(test, body, start):
            return jax.lax.while_loop(lambda state: test(*state), lambda state: body(*state), start)

        def add_at(x, i, amount):
            return x.at[i].add(amount)

        jnp = jax.numpy
        maths = Maths(loop, jax.lax.cond, jnp.sum, jnp.concatenate, lambda x, i: x[i], add_at, jax.nn.sigmoid, jnp.tanh)
        return program(maths, *inputs)

    return Workload(feeds, on_tensorflow, on_jax)


def noise(*shape, scale=1.0):
    return (scale * np.random.default_rng(sum(shape)).standard_normal(shape)).astype(np.float32)


def divisors():
    """Euclid's algorithm for 5,000 pairs: scalar loops with a division that can fail."""

    def program(m, n):
        def add_divisor(i, total):
            return i + 1, total + m.loop(lambda a, b: b > 0, lambda a, b: (b, a % b), (i * 7919, n + i))[0]

        return m.loop(lambda i, _: i < n, add_divisor, (n * 0 + 1, n * 0))[1]

    return for_both(program, n=np.int32(5000))


def table_walk():
    """20,000 steps through a table, by gathering and by indexing."""

    def program(m, table, n):
        def step(i, at, total):
            return i + 1, m.pick(table, (at + i) % 1000), total + table[at]

        return m.loop(lambda i, *_: i < n, step, (n * 0, n * 0, n * 0))[2]

    return for_both(program, table=np.random.default_rng(0).permutation(1000).astype(np.int32), n=np.int32(20_000))


def lorenz():
    """3,000 Euler steps of 37 Lorenz systems: an odd width."""

    def program(m, x, n):
        def step(i, x, y, z):
            return i + 1, x + 1e-3 * 10 * (y - x), y + 1e-3 * (x * (28 - z) - y), z + 1e-3 * (x * y - 2.7 * z)

        return m.loop(lambda i, *_: i < n, step, (n * 0, x, x + 1, x * x))[3]

    return for_both(program, x=noise(37), n=np.int32(3000))


def heat():
    """1,000 steps of a three-point stencil on 501 cells."""

    def program(m, u, n):
        def step(i, u):
            return i + 1, m.join([u[:1], u[1:-1] + 0.2 * (u[:-2] - 2 * u[1:-1] + u[2:]), u[-1:]], 0)

        return m.loop(lambda i, _: i < n, step, (n * 0, u))[1]

    return for_both(program, u=noise(501), n=np.int32(1000))


def jacobi():
    """100 sweeps of a five-point stencil on a grid of 130 by 130."""

    def program(m, u, n):
        def step(i, u):
            inside = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
            return i + 1, m.join([u[:1], m.join([u[1:-1, :1], inside, u[1:-1, -1:]], 1), u[-1:]], 0)

        return m.loop(lambda i, _: i < n, step, (n * 0, u))[1]

    return for_both(program, u=noise(130, 130), n=np.int32(100))


def conjugate_gradient():
    """Solves 100 equations to a tolerance, so the data decide the trip count."""
    root = noise(100, 100, scale=0.1)

    def program(m, a, b):
        def step(x, r, p, error):
            turned = a @ p
            length = error / m.total(p * turned)
            r = r - length * turned
            new_error = m.total(r * r)
            return x + length * p, r, r + new_error / error * p, new_error

        return m.loop(lambda *state: state[3] > 1e-9, step, (b * 0, b, b, m.total(b * b)))[0]

    return for_both(program, a=root @ root.T + np.eye(100, dtype=np.float32) / 20, b=noise(100, 1))


def gru():
    """150 steps, batch 3, width 100."""
    gates, candidate = noise(200, 200, scale=0.07), noise(200, 100, scale=0.07)

    def program(m, x):
        def step(t, h):
            opened = m.sigmoid(m.join([x[t], h], 1) @ gates)
            reset, update = opened[:, :100], opened[:, 100:]
            return t + 1, update * h + (1 - update) * m.tanh(m.join([x[t], reset * h], 1) @ candidate)

        return m.loop(lambda t, _: t < 150, step, (0, x[0] * 0))[1]

    return for_both(program, x=noise(150, 3, 100))


def attention():
    """200 tokens of width 64, each attending to a cache that grows by a row; XLA cannot express it."""
    to_query, to_key, to_value = (noise(64, 64 + seed, scale=0.2)[:, :64] for seed in range(3))

    def graph(tf, x):
        def step(t, x, keys, values):
            keys, values = tf.concat([keys, x @ to_key], 0), tf.concat([values, x @ to_value], 0)
            weights = tf.nn.softmax(tf.matmul(x @ to_query, keys, transpose_b=True) / 8)
            return t + 1, tf.tanh(weights @ values + 0.5 * x), keys, values

        empty, growing = tf.zeros([0, 64]), tf.TensorShape([None, 64])
        shapes = tf.TensorShape([]), x.shape, growing, growing
        return tf.while_loop(lambda t, *_: t < 200, step, (0, x, empty, empty), shapes)[1]

    return Workload({"x": noise(1, 64)}, graph)


def smoothing():
    """An exponential moving average of 20,000 numbers, by `scan`."""

    def blend(average, x):
        return 0.9 * average + 0.1 * x

    def on_jax(jax, x):
        return jax.lax.scan(lambda average, x: (blend(average, x),) * 2, x[0], x)[1]

    return Workload({"x": noise(20_000)}, lambda tf, x: tf.scan(blend, x, x[0]), on_jax)


def histogram():
    """20,000 updates of one element each."""

    def program(m, bins, counts):
        return m.loop(lambda i, _: i < 20_000, lambda i, counts: (i + 1, m.add_at(counts, bins[i], i)), (0, counts))[1]

    bins = np.random.default_rng(0).integers(0, 1000, 20_000, np.int32)
    return for_both(program, bins=bins, counts=np.zeros(1000, np.int32))


def tiny_rnn():
    """1,000 steps of a recurrent layer that is 16 wide."""
    from_input, from_state = noise(8, 16, scale=0.3), noise(16, 16, scale=0.2)

    def program(m, x, h):
        return m.loop(lambda t, _: t < 1000, lambda t, h: (t + 1, m.tanh(x[t] @ from_input + h @ from_state)), (0, h))[
            1
        ]

    return for_both(program, x=noise(1000, 1, 8), h=noise(1, 16))


WORKLOADS = [
    divisors,
    table_walk,
    histogram,
    smoothing,
    lorenz,
    heat,
    jacobi,
    conjugate_gradient,
    tiny_rnn,
    gru,
    attention,
]
