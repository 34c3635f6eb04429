import numpy as np
import pytest

import jitflow as jf
from tests.support.rewrites import Rewritten, normal

STEPS, ROWS, DEPTH, WIDTH = 5, 2, 64, 70
XS, W, BIAS = normal(STEPS, ROWS, DEPTH), normal(DEPTH + WIDTH, WIDTH, scale=0.1), normal(WIDTH)
SHAPES = (None, ROWS, DEPTH), W.shape, ()
AHEAD = "BatchMatMulV2"


def from_array(xs):
    return jf.TensorArray(jf.float32, jf.shape(xs)[0], element_shape=(ROWS, DEPTH)).unstack(xs).read


def from_array_of_any_shape(xs):
    handle, flow = jf.raw_ops.TensorArrayV3(size=jf.shape(xs)[0], dtype=jf.float32)
    flow = jf.raw_ops.TensorArrayScatterV3(handle=handle, indices=jf.range(jf.shape(xs)[0]), value=xs, flow_in=flow)
    return lambda t: jf.raw_ops.TensorArrayReadV3(handle=handle, index=t, flow_in=flow, dtype=jf.float32)


def from_list(xs):
    items = jf.raw_ops.TensorListFromTensor(tensor=xs, element_shape=[ROWS, DEPTH])
    shape = [ROWS, DEPTH]
    return lambda t: jf.raw_ops.TensorListGetItem(
        input_handle=items, index=t, element_shape=shape, element_dtype=jf.float32
    )


def joined(row, state, w):
    return jf.tanh(jf.concat([row, state], 1) @ w + BIAS)


def recurrent(reader=from_array, cell=joined, fed=False, goes_on=None, first=0, stride=1):
    def build(xs, w, count):
        read, weights = reader(xs), w if fed else jf.constant(W)

        def condition(t, state):
            return t < count if goes_on is None else jf.logical_and(t < count, goes_on(t, state))

        start = first, jf.zeros([ROWS, WIDTH])
        return jf.while_loop(condition, lambda t, state: (t + stride, cell(read(t), state, weights)), start)[1]

    return build


@pytest.mark.parametrize("count", [-1, 0, 3, STEPS])
@pytest.mark.parametrize(
    "build",
    [
        recurrent(),
        recurrent(fed=True),
        recurrent(from_array_of_any_shape),
        recurrent(from_list),
        recurrent(lambda xs: lambda t: xs[t]),
        recurrent(lambda xs: lambda t: jf.gather(xs, t)),
        recurrent(cell=lambda row, state, w: jf.nn.relu(row @ W[:DEPTH] + BIAS) - state),
        recurrent(cell=lambda row, state, w: jf.nn.relu(jf.concat([row, state[:, :9], state[:, 9:]], -1) @ w)),
        recurrent(goes_on=lambda t, state: t < 4),
    ],
)
async def test_the_input_is_multiplied_before_the_loop(build, count):
    assert (await Rewritten(build, *SHAPES).check(XS, W, count))[AHEAD] == 1


def with_spare_room(xs):
    return jf.TensorArray(jf.float32, STEPS + 1, element_shape=(ROWS, DEPTH)).unstack(xs).read


def backwards(xs):
    array = jf.TensorArray(jf.float32, STEPS, element_shape=(ROWS, DEPTH))
    return array.scatter(np.arange(STEPS, dtype=np.int32)[::-1], xs).read


@pytest.mark.parametrize(
    "build",
    [
        recurrent(goes_on=lambda t, state: jf.reduce_sum(state) < 1.0),
        recurrent(first=1),
        recurrent(stride=2),
        recurrent(with_spare_room),
        recurrent(backwards),
        recurrent(cell=lambda row, state, w: jf.concat([state, row], 1) @ w),
    ],
)
async def test_other_loops_are_left_alone(build):
    assert (await Rewritten(build, *SHAPES).check(XS, W, STEPS))[AHEAD] == 0


@pytest.mark.parametrize("reader", [from_array, from_list])
async def test_reading_past_the_end_fails_at_the_read(reader):
    program, nodes = Rewritten(recurrent(reader), *SHAPES), []
    for rewrite in (False, True):
        with pytest.raises(jf.errors.OpError) as caught:
            await program.run(XS, W, STEPS + 1, rewrite=rewrite)
        nodes.append((type(caught.value), caught.value.node))
    assert nodes[0] == nodes[1]
    assert program.ops[AHEAD] == 1


@pytest.mark.parametrize("count", [0, 1, 3])
async def test_a_loop_within_a_branch_within_a_loop(count):
    def build(xs, w, n):
        def step(i, total):
            return i + 1, total + jf.cond(i > 0, lambda: recurrent()(xs, w, i), lambda: total + 1.0)

        return jf.while_loop(lambda i, _: i < n, step, (0, jf.zeros([ROWS, WIDTH])))[1]

    assert (await Rewritten(build, *SHAPES).check(XS, W, count))[AHEAD] == 1
