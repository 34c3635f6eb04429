import numpy as np
import pytest

import jitflow as jf
from jitflow.errors import InvalidArgumentError
from jitflow.testing import shuffled_schedule

START = np.array([[1.0, -2.0], [0.5, 3.0], [4.0, 1.0]])


def sgd(momentum=0.0, nesterov=False):
    velocity = 0
    gradient = yield
    while True:
        velocity = momentum * velocity + gradient
        gradient = yield 0.1 * (gradient + momentum * velocity if nesterov else velocity)


def adam():
    mean = square = 0
    gradient = yield
    for t in range(1, 99):
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        gradient = yield 0.1 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * mean / (np.sqrt(square) + 1e-7)


OPTIMISERS = {
    "plain": (lambda: jf.train.SGD(0.1), sgd),
    "momentum": (lambda: jf.train.SGD(0.1, 0.5), lambda: sgd(0.5)),
    "nesterov": (lambda: jf.train.SGD(0.1, 0.5, nesterov=True), lambda: sgd(0.5, True)),
    "adam": (lambda: jf.train.Adam(0.1), adam),
}


def reference_variable():
    variable = jf.raw_ops.VariableV2(shape=START.shape, dtype=jf.float64)
    jf.raw_ops.Assign(ref=variable, value=START).node.attrs["_jitflow_init"] = True
    return variable


@pytest.mark.parametrize("make", [lambda: jf.Variable(START), reference_variable], ids=["resource", "reference"])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("name", OPTIMISERS)
async def test_steps_match_the_formula(name, is_sparse, make):
    optimiser, formula = (each() for each in OPTIMISERS[name])
    with jf.Graph() as graph:
        w, rows = make(), jf.constant([2, 0, 2])
        if is_sparse:
            loss = jf.foldl(lambda total, row: total + jf.reduce_sum(jf.gather(w, row) ** 2), rows, np.float64(0))
        else:
            loss = jf.reduce_sum(w * w * [[1], [0], [2]])
        step = optimiser.minimize(loss)
    expected = START
    next(formula)
    async with jf.Session(graph, jit="off") as session:
        assert ("ScatterSub" in {n.op.removeprefix("Resource") for n in graph.nodes}) == is_sparse
        for _ in range(3):
            before, _ = await session.run([loss, step])
            assert before == pytest.approx((expected**2 * [[1], [0], [2]]).sum())
            expected = expected - formula.send(2 * expected * [[1], [0], [2]])
        np.testing.assert_allclose(await session.run(w), expected)


@pytest.mark.parametrize("seed", range(5))
async def test_the_loss_is_from_before_a_step_that_does_not_need_it(seed):
    with jf.Graph() as graph:
        w = jf.Variable(1.0)
        loss = jf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y + w), (0, 0.0))[1]
        optimiser = jf.train.SGD(1.0)
        step = optimiser.apply_gradients(
            [(jf.clip_by_value(g, -2, 2), v) for g, v in optimiser.compute_gradients(loss)]
        )
    async with jf.Session(graph, jit="off") as session:
        with shuffled_schedule(seed):
            assert [(await session.run([loss, step]))[0] for _ in range(2)] == [3, -3]


async def test_a_training_loop_fed_by_an_async_op_streams_its_loss_and_can_be_saved(tmp_path):
    @jf.op(jf.float32, shape=[])
    async def target():
        return 4.0

    with jf.Graph() as graph:
        w, frozen, losses = jf.Variable(0.0, name="w"), jf.Variable(1.0, trainable=False), []

        def body(i):
            losses.append((w * frozen - target()) ** 2)
            jf.train.SGD(0.25).minimize(losses[0])
            return i + 1

        done = jf.while_loop(lambda i: i < 4, body, [0])
    async with jf.Session(graph, jit="off") as session:
        seen = []
        async with session.stream(losses[0], fetches=done) as values:
            async for loss in values:
                seen.append(loss)
                await session.save(tmp_path / "model", timeout=30)
        assert seen == [16, 4, 1, 0.25]
        assert await session.run([w, frozen]) == [3.75, 1]


def test_mistakes():
    with jf.Graph():
        w = jf.Variable([1.0])
        for attempt, message in [
            (lambda: jf.train.SGD().minimize(jf.constant(1.0), [w]), "no variable has a gradient"),
            (lambda: jf.train.SGD().apply_gradients([(w, w * 2)]), "updates variables"),
            (lambda: jf.train.SGD().apply_gradients([([1.0, 2.0], w)]), "shape"),
            (lambda: jf.train.Adam(beta_1=1), "beta_1"),
        ]:
            with pytest.raises(InvalidArgumentError, match=message):
                attempt()
