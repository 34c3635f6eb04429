import asyncio
import contextvars
import functools
import threading
from unittest.mock import AsyncMock

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors
from tests.support.waiting import nothing_left_behind

Session = functools.partial(jf.Session, jit="off")


@jf.op(jf.float32, shape=[])
async def double(x):
    await asyncio.sleep(0)
    return x * 2


def applied(op, dtype=jf.float32, **attrs):
    with jf.Graph() as graph:
        op(jf.placeholder(dtype, name="x"), name="y", **attrs)
    return graph


async def value_of(graph, x, **options):
    async with Session(graph, **options) as session:
        return await session.run("y:0", {"x": x})


class Gauge:
    def __init__(self):
        self.now = self.peak = 0
        self.lock = threading.Lock()

    def __enter__(self):
        with self.lock:
            self.now += 1
            self.peak = max(self.peak, self.now)

    def __exit__(self, *_):
        with self.lock:
            self.now -= 1


async def test_each_kind_of_function_runs_in_its_place_with_the_callers_context():
    user = contextvars.ContextVar("user")
    seen = {}

    async def on_loop(x):
        seen["async"] = user.get(), threading.current_thread()
        return x + 1

    def on_thread(x):
        seen["plain"] = user.get(), threading.current_thread()
        return x * 3

    with jf.Graph() as graph:
        y = jf.op(jf.int32)(on_thread)(jf.op(jf.int32)(on_loop)(4))
        z = jf.op(jf.int32)(lambda x: on_loop(x))(y)
    user.set("ada")
    async with Session(graph) as session:
        assert await session.run([y, z]) == [15, 16]
    assert seen["async"] == ("ada", threading.current_thread())
    assert seen["plain"][0] == "ada"
    assert seen["plain"][1] is not threading.current_thread()


async def test_several_results_no_result_strings_and_attrs():
    logged = []

    @jf.op([jf.string, jf.int64], shape=[[None], []])
    async def words(text, *, separator, most=10):
        parts = text.item().split(separator.encode())[:most]
        return parts, len(parts)

    @jf.op([])
    def log(x, y):
        logged.append((int(x), int(y)))

    with jf.Graph() as graph:
        parts, count = words("a-b-c", separator="-", most=2)
        step = log(7, y=count)
    assert (parts.shape, count.dtype) == ((None,), jf.int64)
    async with Session(graph) as session:
        assert (await session.run([parts, step]))[0].tolist() == [b"a", b"b"]
    assert logged == [(7, 2)]


@pytest.mark.parametrize("result", [1.5, "text", None, [1, 2], 2**40])
@pytest.mark.parametrize("make", [lambda result: lambda x: result, lambda result: AsyncMock(return_value=result)])
async def test_a_wrong_result_names_the_op(result, make):
    with pytest.raises(errors.InvalidArgumentError, match=r"node 'y' \(lookup\).*int32 of shape \[\]") as raised:
        await value_of(applied(jf.op(jf.int32, shape=[], name="lookup")(make(result))), 0)
    assert raised.value.node == "y"


async def test_what_an_op_raises_arrives_as_itself_with_notes():
    failure = KeyError("no such row")

    @jf.op(jf.int32)
    def lookup(i):
        if i == 3:
            raise failure
        return i

    with jf.Graph() as graph:
        y = jf.map_fn(lookup, jf.range(5))
    async with Session(graph) as session:
        with pytest.raises(KeyError) as raised:
            await session.run(y)
    assert raised.value is failure
    assert "(lookup): raised this in iteration 3" in failure.__notes__[0]
    assert __file__ in failure.__notes__[1]


async def test_arguments_may_be_kept_and_results_reused():
    kept, buffer = [], np.zeros(2, np.float32)

    @jf.op(jf.float32, shape=[2])
    async def keep(row):
        kept.append(row)
        buffer[:] = row
        return buffer

    rows = np.arange(12, dtype=np.float32).reshape(6, 2)
    with jf.Graph() as graph:
        y = jf.map_fn(lambda row: keep(row + 1), rows)
    async with Session(graph) as session:
        np.testing.assert_array_equal(await session.run(y), rows + 1)
    np.testing.assert_array_equal(kept, rows + 1)


async def test_only_a_run_that_reaches_an_op_calls_it():
    function = AsyncMock(return_value=1.0)
    pure = jf.op(jf.float32, shape=[], name="pure", stateful=False)(function)
    other = jf.op(jf.float32, shape=[], name="pure", stateful=False)(lambda x: 10.0)
    with jf.Graph() as graph:
        taken, one = jf.placeholder(jf.bool, []), jf.constant(1.0)
        y = jf.cond(taken, lambda: pure(one) + pure(one) + other(one), lambda: one)
    async with Session(graph) as session:
        f = session.make_callable(y, [taken])
        await f.warm_up(True)
        assert await f(False) == 1
        function.assert_not_called()
        assert await f(True) == 12
        function.assert_called_once()


@pytest.mark.parametrize(("parallel", "most", "peak"), [(4, None, 4), (8, 3, 3), (1, 5, 1)])
async def test_iterations_overlap_up_to_both_limits(parallel, most, peak):
    gauge, is_full = Gauge(), asyncio.Event()

    @jf.op(jf.int32, shape=[], max_concurrency=most)
    async def wait(i):
        with gauge:
            if gauge.now == peak:
                is_full.set()
            await is_full.wait()
            await asyncio.sleep(0.002)
        return i

    with jf.Graph() as graph:
        y = jf.map_fn(wait, jf.range(12), parallel_iterations=parallel)
    async with Session(graph) as session:
        assert (await session.run(y, timeout=20)).tolist() == list(range(12))
    assert gauge.peak == peak


def test_max_concurrency_holds_across_threads():
    gauge, results = Gauge(), []

    @jf.op(jf.float32, max_concurrency=2)
    async def wait(x):
        with gauge:
            await asyncio.sleep(0.002)
        return x

    async def client():
        results.extend(await asyncio.gather(*(session.run("y:0", {"x": i}) for i in range(8))))

    with Session(applied(wait)) as session:
        threads = [threading.Thread(target=lambda: asyncio.run(client())) for _ in range(3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert (gauge.peak, sum(results)) == (2, 3 * 28)


async def test_limited_ops_may_await_runs_of_each_other():
    def counting_down(name, other):
        async def step(n):
            await asyncio.sleep(0)
            return await session.run(other, {x: n - 1}) + 1 if n else 0

        return jf.op(jf.int32, name=name, max_concurrency=1)(step)(x, name=name)

    with jf.Graph() as graph:
        x = jf.placeholder(jf.int32, [])
        tensors = [counting_down("even", "odd:0"), counting_down("odd", "even:0"), counting_down("own", "own:0")]
    async with Session(graph) as session:
        runs = [session.run(tensor, {x: n}, timeout=20) for n in (30, 3) for tensor in tensors]
        assert await asyncio.gather(*runs) == [30] * 3 + [3] * 3


async def test_an_op_that_awaits_a_run_keeps_its_place():
    gauge = Gauge()

    @jf.op(jf.float32, max_concurrency=2)
    async def outer(x):
        with gauge:
            return await session.run(inner, {"x": x})

    with applied(outer) as graph:
        inner = jf.op(jf.float32, max_concurrency=1)(double.__wrapped__)(graph["x:0"])
    async with Session(graph) as session:
        assert await asyncio.gather(*(session.run("y:0", {"x": i}) for i in range(6))) == [0, 2, 4, 6, 8, 10]
    assert gauge.peak == 2


async def test_an_op_can_be_defined_again():
    with jf.Graph() as graph:
        first = jf.op(jf.int32, name="f")(lambda: 1)()
    async with Session(graph) as session:
        assert await session.run(first) == 1
        with graph:
            second = jf.op(jf.float32, name="f")(lambda x: x / 2)(first)
        assert await session.run([first, second]) == [1, 0.5]


async def test_an_export_names_the_op_and_the_session_supplies_it():
    scale = jf.op(jf.float32, name="scale")(lambda x, *, by: x * by)
    exported = applied(scale, by=2.5).to_graph_def()
    assert [node.op for node in exported.node] == ["Placeholder", "scale"]
    with pytest.raises(errors.UnimplementedError, match="op type scale"):
        await value_of(exported, 2)
    assert await value_of(exported, 2, ops=[scale]) == 5
    assert await value_of(exported, 2, ops={scale: lambda x: -x}) == -2
    assert await value_of(exported, 2, ops={"scale": lambda x, **attrs: attrs["by"] + len(attrs)}) == 3.5
    with pytest.raises(errors.InvalidArgumentError, match=r"gives \[int32\], but the node \[float32\]"):
        Session(exported, ops=[jf.op(jf.int32, name="scale")(int)])


async def test_an_op_type_that_jitflow_lacks_can_be_supplied():
    with jf.Graph() as graph:
        first = graph.add_node("Shift", [jf.placeholder(jf.float32, name="x")], {"T": jf.float32, "by": 3})
        graph.add_node("Shift", [graph._output(first, 0)], {"T": jf.float32, "by": 4}, name="y")
    shift = jf.op(jf.float32, name="Shift")(lambda x, by: x + by)
    assert await value_of(graph.to_graph_def(), 1, ops=[shift]) == 8
    async with Session(jf.Graph(), ops=[shift]) as session:
        session.extend(graph.to_graph_def())
        assert await session.run("y:0", {"x": 2}) == 9
    with pytest.raises(errors.InvalidArgumentError, match=r"@jf\.op"):
        Session(graph, ops={"Shift": abs})


async def test_an_elementwise_op_can_be_supplied_and_replaced():
    @jf.elementwise
    def cube(x):
        return x * x * x

    graph = applied(cube)
    assert await value_of(graph.to_graph_def(), 2, ops=[cube]) == 8
    assert await value_of(graph, 2, ops={cube: lambda x: x + 1}) == 3


async def test_fakes_replace_functions_for_one_session():
    graph = applied(double)
    assert await value_of(graph, 3, ops={double: lambda x: 100}) == 100
    assert await value_of(graph, 3, ops={"double": AsyncMock(return_value=7)}) == 7
    assert await value_of(graph, 3) == 6
    assert await value_of(applied(jf.tanh), 3, ops={"Tanh": lambda x: x + 1}) == 4
    with pytest.raises(errors.NotFoundError, match=r"'duble'.*'double'"):
        Session(graph, ops={"duble": abs})


def test_mistakes_are_reported_at_once_and_change_nothing():
    with pytest.raises(errors.InvalidArgumentError, match="dtype"):
        jf.op(lambda x: x)
    with pytest.raises(errors.InvalidArgumentError, match="2 shapes"):
        jf.op([jf.int32, jf.int32], shape=[2, 3])
    with pytest.raises(errors.InvalidArgumentError, match="max_concurrency"):
        jf.op(jf.int32, max_concurrency=0)
    with jf.Graph() as graph:
        for call in (
            lambda: double(1.0, 2.0),
            lambda: double(1.0, name="not a name"),
            lambda: jf.op(jf.int32)(lambda x, option: x)(1, option=object()),
            lambda: jf.op(jf.int32, name="Relu")(abs)(1),
        ):
            with pytest.raises(errors.InvalidArgumentError):
                call()
    assert not graph.nodes
    assert not graph._custom_ops


async def test_compiled_runs_pass_every_kind_of_value_to_and_from_ops():
    buffer = np.zeros((3, 2), np.float32)

    @jf.op([jf.string, jf.float32, jf.float32, jf.int32])
    async def turn(text, rows, i):
        buffer[:] = rows + 1
        return [text.item(0) + b"\0"], buffer, buffer.T[::-1], i + 1

    def body(i, text, rows, _):
        text, rows, turned, i = turn(text, rows, i)
        return i, text, rows, turned

    with jf.Graph() as graph:
        n = jf.placeholder(jf.int32, [])
        start = 0, jf.constant([b"a"]), np.arange(6, dtype=np.float32).reshape(3, 2), jf.zeros([2, 3])
        results = jf.while_loop(lambda i, *_: i < n, body, start)
    with nothing_left_behind():
        async with jf.Session(graph, jit="unfused") as session:
            i, text, rows, turned = await session.run(results, {n: 3})
    assert (i, text.tolist(), rows.ravel().tolist()) == (3, [b"a\0\0\0"], [3, 4, 5, 6, 7, 8])
    np.testing.assert_array_equal(turned, rows.T[::-1])
