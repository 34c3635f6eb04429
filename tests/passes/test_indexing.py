"""Lists as tensors, windows and single-row updates: the rewritten graph gives the same answer or the same error."""

import itertools

import numpy as np
import pytest

import jitflow as jf
from jitflow.passes.pipeline import OPTIMISING_PASSES
from jitflow.passes.rules.dense_lists import replace_lists
from jitflow.passes.rules.dynamic_slices import lower_indexing, lower_windows
from jitflow.passes.rules.list_shapes import refine_list_shapes
from jitflow.testing import assert_tiers_agree
from tests.support.rewrites import Rewritten, normal

PASSES = (
    *OPTIMISING_PASSES,
    refine_list_shapes,
    lower_windows,
    replace_lists,
    lower_indexing,
)
raw = jf.raw_ops


async def outcome(graph, values, rewrite):
    try:
        return await graph.run(*values, rewrite=rewrite)
    except jf.errors.OpError as error:
        return type(error), error.node


async def ops_after(build, *values, shapes=None):
    """The ops of the rewritten graph, once that has given the same as the one that was built."""
    graph = Rewritten(build, *(shapes or map(np.shape, values)), passes=PASSES)
    np.testing.assert_equal(await outcome(graph, values, True), await outcome(graph, values, False))
    return graph.ops


def loop(start, stop, step, body, state):
    going_on = (lambda i, _: i < stop) if step >= 0 else (lambda i, _: i > stop)
    return jf.while_loop(going_on, lambda i, s: (i + step, body(i, s)), (start, state), maximum_iterations=9)[1]


def has_lists(ops):
    return any(op.startswith(("TensorArray", "TensorList")) for op in ops)


@pytest.mark.parametrize("shape", [(5,), (5, 2, 3), (None, 2), (1,)])
@pytest.mark.parametrize(
    "build",
    [
        lambda x: jf.map_fn(lambda row: row * 2.0, x),
        lambda x: jf.scan(lambda a, b: a * 0.5 + b, x),
        lambda x: jf.scan(lambda a, b: a * 0.5 + b, x, x[0], reverse=True),
        lambda x: jf.foldr(lambda a, b: a * 0.5 + b, x),
    ],
)
async def test_loops_over_rows_need_no_lists(build, shape):
    value = normal(*(size or 4 for size in shape))
    assert not has_lists(await ops_after(build, value, shapes=[shape]))


async def test_maps_may_nest_and_be_empty():
    def build(x):
        return jf.map_fn(lambda row: jf.map_fn(jf.exp, row), x)

    assert not has_lists(await ops_after(build, normal(3, 2)))
    assert not has_lists(await ops_after(build, normal(0, 2), shapes=[(None, 2)]))


RANGES = [(0, 4, 1), (1, 4, 1), (0, 4, 2), (3, -1, -1), (0, 5, 1), (-1, 2, 1), (0, 0, 1), (1, 4, 0)]


@pytest.mark.parametrize(("steps", "before"), list(itertools.product(RANGES, [None, 0, 3])))
async def test_an_array_is_still_read_and_written_only_once(steps, before):
    """An element that is met twice is an error, and one that is never written is zeros."""

    def read(x):
        array = jf.TensorArray(jf.float32, 4, clear_after_read=True).unstack(x)
        start = x[0] if before is None else array.read(before)
        with jf.control_dependencies([start]):
            return loop(*steps, lambda i, total: total * 2.0 + array.read(i), start)

    def write(x):
        array = jf.TensorArray(jf.float32, 4, element_shape=[2])
        array = array if before is None else array.write(before, x[1])
        return loop(*steps, lambda i, array: array.write(i, x[0] + jf.cast(i, jf.float32)), array).stack()

    start, _, step = steps
    is_safe = step != 0 and (before is None or (before - start) * step < 0)
    for build in (read, write):
        assert has_lists(await ops_after(build, normal(4, 2))) != is_safe


async def test_a_write_whose_flow_is_dropped_still_counts():
    def build(x):
        array = jf.TensorArray(jf.float32, 3, element_shape=[])
        written = raw.TensorArrayWriteV3(handle=array.handle, index=0, value=x[0], flow_in=array.flow)
        with jf.control_dependencies([written]):
            return loop(1, 3, 1, lambda i, array: array.write(i, x[i]), array).stack()

    assert has_lists(await ops_after(build, normal(3)))


async def test_rows_that_do_not_fill_their_array_still_fail():
    def build(x, y):
        return jf.map_fn(lambda pair: pair[0] + pair[1], (x, y), jf.float32)

    assert has_lists(await ops_after(build, normal(3), normal(4), shapes=[(None,), (None,)]))


@pytest.mark.parametrize("stop", [0, 3, 5])
@pytest.mark.parametrize(
    ("declared", "asked", "is_replaced"), [([2], -1, True), (-1, [2], True), (-1, -1, False), ([-1], -1, False)]
)
async def test_a_tensor_list_may_be_read_and_written_anywhere(declared, asked, is_replaced, stop):
    def get(items, i):
        return raw.TensorListGetItem(input_handle=items, index=i, element_shape=asked, element_dtype=jf.float32)

    def build(x, n):
        def step(i, items):
            item = jf.reshape(get(items, (i + 3) % 4), [2]) + x
            return jf.cond(
                i % 2 < 1, lambda: raw.TensorListSetItem(input_handle=items, index=i, item=item), lambda: items
            )

        items = raw.TensorListReserve(element_shape=declared, num_elements=4, element_dtype=jf.float32)
        items = loop(0, n, 1, step, items)
        return raw.TensorListStack(input_handle=items, element_shape=asked, element_dtype=jf.float32)

    assert has_lists(await ops_after(build, normal(2), stop)) != is_replaced


@pytest.mark.parametrize(
    ("steps", "bounds", "fits"),
    [
        ((0, 6, 1), lambda i: (i, i + 3), True),
        ((0, 7, 1), lambda i: (i, i + 3), False),
        ((0, 4, 1), lambda i: (i * 2, (i + 1) * 2), True),
        ((0, 8, 4), lambda i: (i, 4 + i), True),
        ((0, 3, 1), lambda i: (6 - i, 8 - i), True),
        ((0, 3, 1), lambda i: (i - 1, i + 1), False),
        ((0, 3, 1), lambda i: (i, i * 2), False),
        ((5, 0, -1), lambda i: (i, i + 2), False),
    ],
)
async def test_a_window_has_a_length_only_if_it_always_fits(steps, bounds, fits):
    def build(x):
        return loop(*steps, lambda i, total: total * 2.0 + jf.reduce_sum(x[slice(*bounds(i)), :]), 0.0)

    assert ("StridedSlice" not in await ops_after(build, normal(8, 2))) == fits


INDEXING = {
    "Slice": lambda x, i: x + jf.slice(x, [i, 0], [2, -1])[0],
    "GatherNd": lambda x, i: x + jf.gather_nd(x, [i, 1]) * jf.gather_nd(x, [[i % 2]]),
    "TensorScatterUpdate": lambda x, i: jf.tensor_scatter_nd_update(x, [[i]], [x[0] + 1.0]),
    "TensorScatterAdd": lambda x, i: jf.tensor_scatter_nd_add(x, jf.stack([i, i % 2])[None] + 0, x[0, :1]),
    "TensorScatterSub": lambda x, i: jf.tensor_scatter_nd_sub(x, jf.reshape(i, [1, 1]), x[:1] * 0.5),
}


@pytest.mark.parametrize("op", INDEXING)
@pytest.mark.parametrize("steps", [(0, 3, 1), (0, 5, 1), (-1, 3, 1)])
async def test_indexing_one_row_is_one_node(op, steps):
    assert op not in await ops_after(lambda x: loop(*steps, lambda i, x: INDEXING[op](x, i), x), normal(4, 2))


@pytest.mark.parametrize("count", [3, 4])
async def test_compiled_updates_leave_other_holders_alone_and_check_their_indices(count):
    with jf.Graph() as graph:
        x, n = jf.placeholder(jf.float32, [4, 2]), jf.placeholder(jf.int32, [])

        def step(i, y, before):
            after = y
            for change in INDEXING.values():
                after = change(after, i)
            return i + 1, after, jf.tensor_scatter_nd_update(y, [[i, 0]], [before[0, 1]])

        results = jf.while_loop(lambda i, *_: i < n, step, (0, x, x))
    value = normal(4, 2)
    agreeing = assert_tiers_agree(graph, results, {x: value, n: count}, tiers=("off", "fused"))
    if count == 4:
        with pytest.raises(jf.errors.InvalidArgumentError, match="Slice"):
            await agreeing
    else:
        await agreeing
    np.testing.assert_array_equal(value, normal(4, 2))


async def test_a_long_compiled_scan_pauses_and_goes_on():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.int64, [None])
        sums = jf.scan(lambda a, b: a + b, x)
    values = np.arange(300_000)
    async with jf.Session(graph, jit="fused") as session:
        assert "TensorArray" not in {line.partition(" = ")[2][:11] for line in session.explain(sums, [x]).splitlines()}
        np.testing.assert_array_equal(await session.run(sums, {x: values}), values.cumsum())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
async def test_tiny_products_are_compiled_into_their_loop(dtype):
    w, v, bias = (normal(*shape, scale=0.4).astype(dtype) for shape in [(3, 11), (11, 3), (11,)])
    with jf.Graph() as graph:
        x = jf.placeholder(dtype, [3, 3])

        def step(i, y):
            hidden = jf.nn.relu(jf.matmul(y, w, transpose_a=True) + bias)
            return i + 1, jf.tanh(hidden @ v + jf.matmul(y, y[:1], transpose_b=True))

        result = jf.while_loop(lambda i, _: i < 3, step, (0, x))[1]
    feeds = {x: normal(3, 3).astype(dtype)}
    with jf.Session(graph) as session:
        assert "calls the kernels" not in session.explain(result, feeds)
    await assert_tiers_agree(graph, result, feeds, tiers=("off", "fused"))
