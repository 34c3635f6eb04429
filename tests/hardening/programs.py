"""Small graphs that fusion turns into kernels of its own, run on feeds other than those it specialised them for."""

import gc
import zlib
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import numpy as np

import jitflow as jf
from jitflow.errors import InternalError, OpError, ResourceExhaustedError
from jitflow.kernels.choice import select_kernel
from jitflow.session.tiers import shapes
from tests.hardening.guards import HEAP
from tests.hardening.mutations import mutated_arrays
from tests.hardening.sandbox import little_memory, watched
from tests.hardening.seeds import Draw
from tests.hardening.trials import TOLERANCE
from tests.hardening.values import assert_alike, describe
from tests.support.calls import normal

_MOST_TRIPS = 5


class Program(NamedTuple):
    build: Callable
    ops: list  # that fusion must make of it
    feeds: tuple  # a shape stands for floats, and an int or a list for itself


PROGRAMS = {}


def _program(ops, *feeds):
    return lambda build: PROGRAMS.setdefault(build.__name__, Program(build, ops.split(), feeds))


def _repeat(trips, step, *state):
    """`step` takes the trip's number and the state."""
    return jf.while_loop(
        lambda i, *_: i < trips, lambda i, *x: (i + 1, *step(i, *x)), (0, *state), maximum_iterations=_MOST_TRIPS
    )[1:]


@jf.elementwise
def _bent(x, y):
    return x * y if x > 0 else y - x


@_program("_FusedElementwise", (5, 37), (37,), (5, 1))
def normalised(x, scale, shift):
    centred = x - jf.reduce_mean(x, -1, keepdims=True)
    y = jf.tanh(centred) * scale + shift
    return y, jf.reduce_max(y, 0)


@_program("_FusedElementwise", (2, 3, 5, 13), (2, 1, 1, 13))
def masked_softmax(scores, mask):
    weights = jf.nn.softmax(jf.transpose(scores, [0, 2, 1, 3]) * 0.5 + mask)
    return weights, jf.reduce_sum(jf.tanh(weights) - jf.reduce_mean(weights, -1, keepdims=True), -1)


@_program("_FusedElementwise", (3, 76), (3, 19))
def gates(x, cell):
    i, o, f, g = jf.split(x, 4, 1)
    cell = jf.sigmoid(f) * cell + jf.sigmoid(i) * jf.tanh(g)
    return (jf.concat([jf.sigmoid(o) * cell, cell[:, ::-1]], 1),)


@_program("_FusedElementwise", [7, -9, 4], [2, 3, -5])
def divided(a, b):
    return (a // b + a % b * 2,)


@_program("_UserElementwise", (4, 9), (9,))
def users_function(x, y):
    return (_bent(x, y),)


@_program("_EpilogueBatchMatMulV2", (7, 20))
def dense_layer(x):
    return (jf.nn.relu(jf.matmul(x, normal(20, 33)) + normal(33)),)


@_program("_Loop", 3, (4, 17), [2, 0, 3], (17,))
def indexed(trips, table, indices, start):
    def step(i, total):
        return (total * 0.5 + jf.gather(table, indices[i]) * table[indices[i] - 1, -1],)

    return _repeat(trips, step, start)


@_program("_Loop", 3, (5, 3), (3, 3), [2, 0, 3])
def updating(trips, table, weights, rows):
    def step(i, table):
        window = jf.slice(table, [rows[i], 0], [2, -1])
        return (jf.tensor_scatter_nd_update(table, [[rows[i]]], jf.nn.relu6(jf.matmul(window, weights))[:1]),)

    return _repeat(trips, step, table)


@_program("_Loop", 4, (2, 9), (2, 1))
def growing(trips, rows, shift):
    def step(i, rows, last):
        last = jf.cond(i % 2 < 1, lambda: jf.tanh(last + shift), lambda: last[:, ::-1])
        return jf.concat([rows, last], 0), last

    return _repeat(trips, step, rows, rows)


@_program("_Loop", (4, 2, 5), (5, 18), (18, 18), (2, 18))
def recurrent(steps, input_weights, weights, start):
    def step(state, x):
        return jf.nn.relu6(jf.matmul(x, input_weights) + jf.matmul(state, weights))

    return (jf.scan(step, steps[:_MOST_TRIPS], start),)


@_program("_StatefulLoop _BeginStep _CommitStep _EndStep", 3, (6, 3), (3,), [1, 0, 5])
def accumulating(trips, start, amount, rows):
    total, count = jf.Variable(np.zeros((6, 3), np.float32)), jf.Variable(0)

    def step(i, seen):
        count.assign_add(1)
        return (seen + jf.gather(total.assign_add(start * amount), rows[i]),)

    with jf.control_dependencies([total.assign(start)]):
        return _repeat(trips, step, jf.identity(amount))


def try_program(name, depth):
    """Compare `jit="fused"` with `jit="off"`. Returns how many runs ended in each way."""
    program, outcomes = PROGRAMS[name], Counter()
    draw = Draw([depth.seed, zlib.crc32(name.encode())], all_types=False)
    usual = [draw.data(x, ("float32",)) if isinstance(x, tuple) else np.array(x, np.int32) for x in program.feeds]
    with jf.Graph() as graph:
        feeds = [jf.placeholder(x.dtype) for x in usual]
        fetches = list(program.build(*feeds))
    blocks = len(HEAP.blocks)
    with (
        jf.Session(graph, jit="off") as plain,
        jf.Session(graph, jit="fused", threads=2) as fused,
        mock.patch("jitflow.kernels.choice.select_kernel", wraps=select_kernel) as selector,
        mock.patch.object(shapes, "MOST_SPECIALISATIONS", 8 if depth.all_types else 1),  # each is compiled
        mock.patch.object(shapes, "MOST_GUARDS", 4 if depth.all_types else 1),
    ):
        for number in range(depth.calls):
            arrays = usual
            for _ in range(draw.choice(0, 1, 1, 2) if number else 0):
                arrays = mutated_arrays(draw, arrays)
            outcomes[_try_run(draw, plain, fused, fetches, dict(zip(feeds, arrays, strict=True)))] += 1
        assert set(program.ops) <= {each.args[0].op for each in selector.call_args_list}
    del plain, fused, selector
    gc.collect()
    assert len(HEAP.blocks) <= blocks, f"{len(HEAP.blocks) - blocks} blocks were leaked"
    return outcomes


def _try_run(draw, plain, fused, fetches, feeds):
    description = describe(list(feeds.values()))
    with watched(description, may_keep_memory=True), little_memory(512 << 20):
        expected = _outcome(plain, fetches, feeds)
    if expected is ResourceExhaustedError:
        return "too large"
    with watched(description, may_keep_memory=True, patience=300):
        _outcome(fused, fetches, feeds)  # which compiles
    with watched(description, may_keep_memory=True):
        lent = {feed: HEAP.lend(x, at_start=draw.flag()) for feed, x in feeds.items()}
        HEAP.failing_after = draw.int(0, draw.choice(5, 40))
        short_of_memory = _outcome(fused, fetches, lent)
        HEAP.failing_after = -1
        actual = _outcome(fused, fetches, lent)
        for outcome in short_of_memory, actual:
            if outcome is not ResourceExhaustedError:
                assert_alike(outcome, expected, TOLERANCE)
    return "served" if isinstance(actual, list) else "refused"


def _outcome(session, fetches, feeds):
    """The results, or the class of the error."""
    try:
        return [np.asarray(x) for x in session.run_sync(fetches, feeds)]
    except InternalError:
        raise
    except OpError as error:
        return type(error)
