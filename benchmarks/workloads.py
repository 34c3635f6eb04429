"""Benchmark workloads: the same computation as a TensorFlow graph and, where they can, for the other peers.

Each function returns a `Workload`. jitflow runs the GraphDef that `graph` builds, unchanged.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np


@dataclass
class Workload:
    feeds: dict[str, np.ndarray]
    graph: Callable[..., Any]  # (tf, *placeholders) -> the tensor to fetch
    jax: Callable[..., Any] | None = None  # (jax, *arrays) -> the same value
    onnx: Callable[[], tuple[list[tuple], dict[str, np.ndarray]]] | None = None  # nodes ending in "out", weights


def normal(seed: int, *shape: int, scale: float = 1.0) -> np.ndarray:
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def call() -> Workload:
    """Two ops on eight floats: the cost of one run."""
    return Workload(
        {"x": normal(0, 8)},
        lambda tf, x: x * 2.0 + 1.0,
        lambda jax, x: x * 2.0 + 1.0,
        lambda: ([("Mul", "x two", "m"), ("Add", "m one", "out")], {"two": np.float32(2), "one": np.float32(1)}),
    )


def chain() -> Workload:
    """1,000 dependent scalar ops that no optimizer can fold: the cost of one node."""

    def body(maximum, x, y):
        for _ in range(250):
            x = maximum(x * y - y, y) + y
        return x

    return Workload(
        {"x": np.float32(3.0), "y": np.float32(0.999)},
        lambda tf, x, y: body(tf.maximum, x, y),
        lambda jax, x, y: body(jax.numpy.maximum, x, y),
    )


def collatz() -> Workload:
    """A branch inside a data-dependent loop inside a loop; about 23,000 inner iterations."""

    def program(while_loop, cond, n):
        def inner(k, steps):
            return cond(k % 2 < 1, lambda: k // 2, lambda: 3 * k + 1), steps + 1

        def outer(i, total):
            return i + 1, while_loop(lambda k, _: k > 1, inner, (i, total))[1]

        return while_loop(lambda i, _: i <= n, outer, (n * 0 + 1, n * 0))[1]

    return Workload(
        {"n": np.int32(450)},
        lambda tf, n: program(tf.while_loop, tf.cond, n),
        lambda jax, n: program(jax_while(jax), jax.lax.cond, n),
    )


def jax_while(jax: Any) -> Callable[..., Any]:
    return lambda cond, body, init: jax.lax.while_loop(lambda s: cond(*s), lambda s: body(*s), init)


def ode() -> Workload:
    """2,000 Runge-Kutta steps of 64 oscillators: a loop of small elementwise ops."""

    def program(while_loop, x, v, n):
        def force(x, v):
            return (1.0 - x * x) * v * 0.5 - x

        def step(i, x, v):
            h = 0.005
            a1 = force(x, v)
            v2 = v + a1 * (h / 2)
            a2 = force(x + v * (h / 2), v2)
            v3 = v + a2 * (h / 2)
            a3 = force(x + v2 * (h / 2), v3)
            v4 = v + a3 * h
            a4 = force(x + v3 * h, v4)
            return i + 1, x + (v + 2.0 * (v2 + v3) + v4) * (h / 6), v + (a1 + 2.0 * (a2 + a3) + a4) * (h / 6)

        return while_loop(lambda i, x, v: i < n, step, (n * 0, x, v))[1]

    return Workload(
        {"x": normal(1, 64), "v": normal(2, 64), "n": np.int32(2000)},
        lambda tf, *args: program(tf.while_loop, *args),
        lambda jax, *args: program(jax_while(jax), *args),
    )


def grow() -> Workload:
    """A sieve whose loop variables change shape each iteration; XLA cannot express it."""

    def graph(tf, n):
        def step(primes, rest):
            keep = tf.where(rest % rest[0] > 0)[:, 0]
            return tf.concat([primes, rest[:1]], 0), tf.gather(rest, keep)

        start, free = (tf.zeros([0], tf.int32), tf.range(2, n)), tf.TensorShape([None])
        return tf.while_loop(lambda _, rest: tf.size(rest) > 0, step, start, (free, free))[0]

    return Workload({"n": np.int32(3000)}, graph)


def _lstm(steps: int, batch: int, width: int) -> Workload:
    w, b = normal(3, 2 * width, 4 * width, scale=width**-0.5), normal(4, 4 * width, scale=0.1)

    def graph(tf, x):
        count = tf.shape(x)[0]
        inputs = tf.TensorArray(tf.float32, count, element_shape=x.shape[1:]).unstack(x)
        weights, bias = tf.constant(w), tf.constant(b)

        def step(t, h, c, out):
            i, o, f, g = tf.split(tf.nn.bias_add(tf.matmul(tf.concat([inputs.read(t), h], 1), weights), bias), 4, 1)
            c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
            h = tf.sigmoid(o) * tf.tanh(c)
            return t + 1, h, c, out.write(t, h)

        zero = tf.zeros([batch, width])
        return tf.while_loop(lambda t, *_: t < count, step, (0, zero, zero, tf.TensorArray(tf.float32, count)))[
            3
        ].stack()

    def with_jax(jax, x):
        jnp, sigmoid = jax.numpy, jax.nn.sigmoid

        def step(state, row):
            i, o, f, g = jnp.split(jnp.concatenate([row, state[0]], 1) @ w + b, 4, 1)
            c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(g)
            h = sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return jax.lax.scan(step, (jnp.zeros((batch, width)),) * 2, x)[1]

    def onnx():
        weights = {"w": w[:width].T[None], "r": w[width:].T[None], "b": np.concatenate([b, 0 * b])[None]}
        nodes = [("LSTM", "x w r b", "y", {"hidden_size": width}), ("Squeeze", "y axis", "out")]
        return nodes, weights | {"axis": np.array([1])}

    return Workload({"x": normal(5, steps, batch, width)}, graph, with_jax, onnx)


def lstm_1() -> Workload:
    """An LSTM as a while loop: 200 steps, batch 1, width 128."""
    return _lstm(200, 1, 128)


def lstm_32() -> Workload:
    """An LSTM as a while loop: 50 steps, batch 32, width 256."""
    return _lstm(50, 32, 256)


def elementwise() -> Workload:
    """A gated activation and a row sum over 4 million floats: fusion, SIMD and threads."""

    def program(tanh, exp, total, x, y):
        gelu = 0.5 * x * (1.0 + tanh(0.7978846 * (x + 0.044715 * x * x * x)))
        return total(gelu * y + exp(-y * y), 1)

    return Workload(
        {"x": normal(6, 4096, 1024), "y": normal(7, 4096, 1024)},
        lambda tf, *args: program(tf.tanh, tf.exp, tf.reduce_sum, *args),
        lambda jax, *args: program(jax.numpy.tanh, jax.numpy.exp, jax.numpy.sum, *args),
    )


def mlp() -> Workload:
    """784-512-512-10 with softmax, batch 256: matrix products."""
    sizes = [784, 512, 512, 10]
    layers = [(normal(10 + i, m, n, scale=m**-0.5), normal(20 + i, n)) for i, (m, n) in enumerate(pairwise(sizes))]

    def program(dense, relu, softmax, x):
        for w, b in layers[:-1]:
            x = relu(dense(x, w, b))
        return softmax(dense(x, *layers[-1]))

    def onnx():
        nodes = [("Gemm", "x w0 b0", "d0"), ("Relu", "d0", "r0"), ("Gemm", "r0 w1 b1", "d1"), ("Relu", "d1", "r1")]
        weights = {
            f"{kind}{i}": array for i, layer in enumerate(layers) for kind, array in zip("wb", layer, strict=True)
        }
        return [*nodes, ("Gemm", "r1 w2 b2", "d2"), ("Softmax", "d2", "out")], weights

    return Workload(
        {"x": normal(8, 256, 784)},
        lambda tf, x: program(lambda x, w, b: tf.nn.bias_add(tf.matmul(x, w), b), tf.nn.relu, tf.nn.softmax, x),
        lambda jax, x: program(lambda x, w, b: x @ w + b, jax.nn.relu, jax.nn.softmax, x),
        onnx,
    )


def cnn() -> Workload:
    """Three 3x3 convolution, ReLU and pooling stages on one 96x96 image."""
    widths = [3, 32, 64, 128]
    layers = [
        (normal(30 + i, 3, 3, m, n, scale=(9 * m) ** -0.5), normal(40 + i, n))
        for i, (m, n) in enumerate(pairwise(widths))
    ]

    def graph(tf, x):
        for w, b in layers:
            x = tf.nn.max_pool2d(tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, w, 1, "SAME"), b)), 2, 2, "VALID")
        return tf.reduce_mean(x, [1, 2])

    def with_jax(jax, x):
        for w, b in layers:
            x = jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            x = jax.lax.reduce_window(jax.nn.relu(x + b), -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return x.mean((1, 2))

    def onnx():
        nodes, weights = [("Transpose", "x", "p0", {"perm": [0, 3, 1, 2]})], {}
        for i, (w, b) in enumerate(layers):
            weights |= {f"w{i}": w.transpose(3, 2, 0, 1), f"b{i}": b}
            nodes += [
                ("Conv", f"p{i} w{i} b{i}", f"c{i}", {"pads": [1] * 4}),
                ("Relu", f"c{i}", f"r{i}"),
                ("MaxPool", f"r{i}", f"p{i + 1}", {"kernel_shape": [2, 2], "strides": [2, 2]}),
            ]
        return [*nodes, ("GlobalAveragePool", "p3", "mean"), ("Flatten", "mean", "out")], weights

    return Workload({"x": normal(9, 1, 96, 96, 3)}, graph, with_jax, onnx)


def lstm_grad() -> Workload:
    """The gradient of an LSTM's loss by its weights, back through 100 steps; batch 4, width 64."""
    steps, batch, width = 100, 4, 64

    def cell(split, concat, sigmoid, tanh, w, row, h, c):
        i, o, f, g = split(concat([row, h], 1) @ w, 4, 1)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        return sigmoid(o) * tanh(c), c

    def graph(tf, x, w):
        inputs = tf.TensorArray(tf.float32, steps, element_shape=x.shape[1:]).unstack(x)

        def step(t, h, c, loss):
            h, c = cell(tf.split, tf.concat, tf.sigmoid, tf.tanh, w, inputs.read(t), h, c)
            return t + 1, h, c, loss + tf.reduce_sum(h * h)

        zero = tf.zeros([batch, width])
        return tf.gradients(tf.while_loop(lambda t, *_: t < steps, step, (0, zero, zero, 0.0))[3], w)[0]

    def with_jax(jax, x, w):
        jnp = jax.numpy

        def loss(w):
            def step(state, row):
                h, c = cell(jnp.split, jnp.concatenate, jax.nn.sigmoid, jnp.tanh, w, row, *state)
                return (h, c), jnp.sum(h * h)

            return jax.lax.scan(step, (jnp.zeros((batch, width)),) * 2, x)[1].sum()

        return jax.grad(loss)(w)

    return Workload(
        {"x": normal(50, steps, batch, width), "w": normal(51, 2 * width, 4 * width, scale=0.1)}, graph, with_jax
    )


def mlp_grad() -> Workload:
    """The gradient of a 784-256-256-10 network's loss by its first weights; batch 128."""
    hidden, last = normal(52, 256, 256, scale=0.06), normal(53, 256, 10, scale=0.06)

    def loss(tanh, log_softmax, total, x, w):
        return -total(log_softmax(tanh(tanh(x @ w) @ hidden) @ last)[:, 0])

    return Workload(
        {"x": normal(54, 128, 784), "w": normal(55, 784, 256, scale=0.035)},
        lambda tf, x, w: tf.gradients(loss(tf.tanh, tf.nn.log_softmax, tf.reduce_sum, x, w), w)[0],
        lambda jax, x, w: jax.grad(lambda w: loss(jax.numpy.tanh, jax.nn.log_softmax, jax.numpy.sum, x, w))(w),
    )


WORKLOADS = [call, chain, collatz, ode, grow, lstm_1, lstm_32, elementwise, mlp, cnn, lstm_grad, mlp_grad]
