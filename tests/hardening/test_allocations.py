"""An allocation that cannot succeed gives an error of the right class, and the Session goes on."""

import numpy as np
import pytest

import jitflow as jf
from jitflow.errors import InvalidArgumentError, ResourceExhaustedError
from tests.hardening.sandbox import little_memory, watched

LARGE, LARGEST = 1 << 20, (1 << 31) - 1


def _column(n):
    return jf.fill([n, 1], 0.5)


def _row(n):
    return jf.fill([1, n], 2.0)


def _list(element_shape, length):
    return jf.raw_ops.TensorListReserve(element_shape=element_shape, num_elements=length, element_dtype=jf.float32)


def _in_a_loop(build):
    def loop(n):
        def step(i, total):
            return i + 1, total + jf.reduce_sum(build(n, jf.cast(i, jf.float32)))

        return jf.while_loop(lambda i, _: i < 2, step, (0, 0.0))[1]

    return loop


# Each builds a graph from a size, which is a number or a tensor.
REQUESTS = {
    "zeros": lambda n: jf.zeros([n, n]),
    "strings": lambda n: jf.fill([n, n], "a"),
    "range": lambda n: jf.range(jf.cast(n, jf.int64) * jf.cast(n, jf.int64)),
    "tile": lambda n: jf.tile([[1.0]], [n, n]),
    "broadcast": lambda n: jf.broadcast_to(1.0, [n, n]),
    "one_hot": lambda n: jf.one_hot(jf.zeros([LARGE], jf.int32), n),
    "pad": lambda n: jf.pad([[1.0]], [[0, n - 1], [0, n - 1]]),
    "empty product": lambda n: jf.matmul(jf.zeros([n, 0]), jf.zeros([0, n])),
    "biased product": lambda n: jf.nn.relu(jf.matmul(_column(n), _row(n)) + 1.0),
    "convolution": lambda n: jf.nn.conv2d(jf.fill([1, n, 1, 1], 1.0), jf.fill([1, 1, 1, n], 1.0), 1, "VALID"),
    "random": lambda n: jf.random.normal([n, n]),
    "variable": lambda n: jf.Variable(jf.zeros([n, n])).assign_add(jf.ones([n, n])),
    "TensorArray": lambda n: jf.TensorArray(jf.float32, size=n - n + LARGEST).size(),
    "long list": lambda n: jf.raw_ops.TensorListLength(input_handle=_list([2], n - n + LARGEST)),
    "list of zeros": lambda n: jf.raw_ops.TensorListStack(
        input_handle=_list(jf.stack([n, n]), 2), element_shape=-1, element_dtype=jf.float32
    ),
    "region": lambda n: jf.tanh(_column(n) + _row(n)) * 2.0,
    "reduced region": lambda n: jf.reduce_sum(jf.tanh(_column(n) + _row(n))),
    "fill in a loop": _in_a_loop(lambda n, i: jf.fill([n, n], i)),
    "region in a loop": _in_a_loop(lambda n, i: jf.tanh(_column(n) * i + _row(n))),
}


def try_request(name, jit):
    """A size that no tensor could have may be called invalid, when the graph is built or when it runs."""
    for size, errors in (LARGE, ResourceExhaustedError), (LARGEST, (ResourceExhaustedError, InvalidArgumentError)):
        for is_fed in [False, True] if size == LARGE else [False]:
            # The limit leaves room for a compiling process, which inherits it.
            with (
                watched(f"{name} of {size}", may_keep_memory=True, patience=300),
                little_memory(3 << 30),
                pytest.raises(errors),
            ):
                _run_and_go_on(REQUESTS[name], size, is_fed, jit)


def _run_and_go_on(build, size, is_fed, jit):
    with jf.Graph() as graph:
        n = jf.placeholder(jf.int32, [])
        result, doubled = build(n if is_fed else size), n + n
    with jf.Session(graph, jit=jit) as session:
        try:
            session.run_sync(result, {n: size})
        finally:
            assert session.run_sync(doubled, {n: np.int32(4)}) == 8


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_for_terabytes(name, sandbox):
    for jit in "off", "unfused", "fused", "auto":
        sandbox.run(try_request, name, jit)
