import asyncio
import contextlib

import numpy as np
import pytest

import jitflow as jf
from tests.support.functions import assert_same, interpreted

IDS = np.arange(20)


class Store:
    """Has ops that note their calls, and the most that were in flight."""

    def __init__(self, failing=(), stuck=()):
        self.begun, self.ended, self.cancelled = [], [], []
        self.most = 0

        @jf.op(jf.float64, shape=[2])
        async def fetch(key):
            self.begun.append(key := int(key))
            self.most = max(self.most, len(self.begun) - len(self.ended))
            try:
                await (asyncio.Event().wait() if key in stuck else asyncio.sleep(0.02 if key % 4 == 0 else 0))
            except asyncio.CancelledError:
                self.cancelled.append(key)
                raise
            finally:
                self.ended.append(key)
            if key in failing:
                raise KeyError(key)
            return [key, 1]

        self.fetch = fetch


@pytest.fixture(autouse=True)
async def no_task_is_left():
    before = asyncio.all_tasks()
    yield
    assert len(asyncio.all_tasks() - before) <= 1  # this fixture's own


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


async def test_ops_keep_their_written_order():
    store = Store()

    @interpreted
    async def walk(ids):
        await store.fetch(100)
        total = 0
        for key in ids:
            if key % 2 == 0:
                total = total + await store.fetch(key)
            await store.fetch(key + 40)
        return total

    expected, order = await walk.__wrapped__(IDS[:4]), list(store.begun)
    assert_same(await walk(IDS[:4]), expected)
    assert store.begun == order * 2 and store.most == 1


async def test_gather_runs_ops_and_functions_side_by_side():
    store = Store()

    @interpreted
    async def twice(key):
        return await store.fetch(key) + await store.fetch(key + 1)

    @interpreted
    async def both(ids):
        one, other = await asyncio.gather(store.fetch(0), twice(4))
        return one + other + sum(await asyncio.gather(*[store.fetch(4 * key) for key in ids]))

    got = await both(IDS[:3])
    assert store.most == 3
    assert_same(got, await both.__wrapped__(IDS[:3]))


async def test_gather_can_return_its_errors():
    store = Store(failing=[1])

    @interpreted
    async def each():
        results = await asyncio.gather(store.fetch(0), store.fetch(1), return_exceptions=True)
        return [-1 if isinstance(result, KeyError) else result[1] for result in results]

    assert await each() == [1, -1] and store.most == 2


async def test_except_retries_and_falls_back(capsys):
    store = Store(failing=[1, 2, 3])

    @interpreted
    async def retry(key, attempts):
        for attempt in range(attempts):
            try:
                value = await store.fetch(key + attempt)
            except TimeoutError:
                return None
            except LookupError as error:
                if error.args[0] == 3:
                    raise ValueError(f"gave up at {attempt}") from error
                print("missing", repr(error))
            else:
                return value
            finally:
                print("attempt", attempt)
        return np.zeros(2)

    for args in [(0, 2), (1, 2)]:
        expected, printed = await retry.__wrapped__(*args), capsys.readouterr().out
        assert_same(await retry(*args), expected)
        assert capsys.readouterr().out == printed
    with pytest.raises(ValueError, match="gave up at 1") as caught:
        await retry(2, 5)
    assert isinstance(caught.value.__cause__, KeyError)


async def test_an_error_that_no_clause_matches_comes_out_as_itself():
    store = Store(failing=[1])

    async def guarded(key):
        try:
            return await store.fetch(key)
        except OSError:
            return np.zeros(2)

    async def bare(key):
        return await store.fetch(key)

    for function in (guarded, bare):
        with pytest.raises(KeyError) as caught:
            await interpreted(function)(1)
        assert [entry.name for entry in caught.traceback][-2:] == [function.__name__, "fetch"]


@pytest.mark.parametrize("jit", ["off", "fused"])
async def test_parallel_gives_the_plain_loops_result_with_calls_in_flight(jit):
    store = Store()

    @jf.function(jit=jit)
    async def weighted(ids, limit):
        out, total = np.zeros(len(ids)), 0.0
        for place, key in enumerate(jf.parallel(ids, limit)):
            first = await store.fetch(key * 4)
            total = total / 2 + (await store.fetch(first[0] + 1))[0]
            out[place] = total
        return out

    got = await weighted(IDS, 5)
    assert 1 < store.most <= 5
    assert_same(got, await weighted.__wrapped__(IDS, 5))


async def test_a_break_cancels_later_calls_and_drops_their_errors(capsys):
    store = Store(failing=[5], stuck=[6, 7])

    @interpreted
    async def first(ids, count):
        found, used = np.zeros(count), 0
        for key in jf.parallel(ids, 4):
            found[used] = (await store.fetch(key))[0]
            used += 1  # noqa: SIM113 - it is read after the loop
            print(key)
            if used == count:
                break
        return found

    assert_same(await first(IDS, 5), np.arange(5.0))
    assert capsys.readouterr().out.split() == list("01234")
    assert sorted(store.begun) == sorted(store.ended) and len(store.begun) <= 9
    assert set(store.cancelled) >= {6, 7} & set(store.begun)


async def test_parallel_raises_the_first_error_in_order_and_can_catch_it():
    store = Store(failing=[4, 5])

    @interpreted
    async def total(ids, is_lenient):
        result = 0.0
        for key in jf.parallel(ids, 8):
            if not is_lenient:
                result += (await store.fetch(key))[0]
                continue
            for attempt in range(2):
                try:
                    result += (await store.fetch(key + attempt))[0]
                    break
                except KeyError:
                    pass
        return result

    with pytest.raises(KeyError, match="4"):
        await total(IDS, False)
    store.most = 0
    got = await total(IDS, True)
    assert store.most > 1 and got == await total.__wrapped__(IDS, True)


@pytest.mark.parametrize("how", ["cancel", "timeout"])
async def test_cancelling_reaches_the_ops(how):
    store = Store(stuck=range(20))

    @interpreted
    async def stuck(ids):
        for key in jf.parallel(ids, 3):
            try:
                await store.fetch(key)
            except Exception:
                print("unreachable")

    await stuck.warm_up(IDS)
    task = asyncio.create_task(stuck.with_options(timeout=0.05 if how == "timeout" else None)(IDS))
    if how == "cancel":
        await until(lambda: len(store.begun) == 3)
        task.cancel()
    with pytest.raises(asyncio.CancelledError if how == "cancel" else TimeoutError):
        await task
    assert sorted(store.cancelled) == sorted(store.begun)


async def numbers(count, log):
    try:
        for number in range(count):
            log.append(number)
            yield np.full(2, number), number
            await asyncio.sleep(0)
    finally:
        log.append("closed")


@interpreted
async def total_of(source, most):
    total = np.zeros(2)
    async for vector, number in source:
        total += vector
        if number == most:
            break
    return total


async def test_a_source_is_read_in_order_and_only_a_little_ahead():
    def source(count, log):
        return jf.source(numbers(count, log), [jf.float64, jf.int64], [[2], []])

    assert_same(await total_of(source(5, []), 99), await total_of.__wrapped__(source(5, []), 99))
    assert_same(await total_of(source(0, []), 99), np.zeros(2))
    assert_same(await total_of(source(1000, log := []), 3), np.full(2, 6.0))
    assert len(log) < 10 and len(total_of._versions.all) == 1


async def test_a_sources_error_reaches_the_caller():
    async def broken():
        yield np.zeros(2), 0
        raise OSError("lost")

    with pytest.raises(OSError, match="lost"):
        await total_of(jf.source(broken(), [jf.float64, jf.int64], [[2], []]), 9)


@pytest.mark.parametrize("jit", ["off", "fused"])
async def test_an_async_generator_is_a_stream(jit):
    @jf.function(jit=jit)
    async def countdown(n):
        yield "start"
        while n > 0:
            if n % 2:
                yield n, np.full(2, n)
            n -= 1
        yield 10 // n

    items = []
    with pytest.raises(ZeroDivisionError):
        async for item in countdown(4):
            items.append(item)
    assert_same(items, ["start", (3, np.full(2, 3)), (1, np.full(2, 1))])


async def test_a_stream_waits_for_its_reader_and_stops_when_left():
    store = Store()

    @interpreted
    async def endless(key):
        while True:
            yield await store.fetch(key)
            key += 1

    async with contextlib.aclosing(endless(1)) as items:
        assert (await anext(items))[0] == 1
        await asyncio.sleep(0.05)
        assert len(store.begun) <= 2
    async with endless(1) as items:
        async for _ in items:
            break
    assert sorted(store.begun) == sorted(store.ended)


def test_a_plain_generator_is_iterated():
    @interpreted
    def fibonacci():
        a, b = 0, 1
        while True:
            yield a
            a, b = b, a + b

    with contextlib.closing(fibonacci()) as numbers:
        assert [next(numbers) for _ in range(7)] == [0, 1, 1, 2, 3, 5, 8]


def test_a_plain_function_calls_plain_ops_and_an_async_one_can_be_called_with_no_loop():
    @jf.op(jf.float64)
    def double(x, *, offset=0):
        return 2 * x + offset

    @interpreted
    def apply(x, n):
        total = 0.0
        for _ in range(n):
            total += double(x, offset=1)
        return total

    @interpreted
    async def awaited(x):
        return await double(x) + 1

    assert apply(1.5, 2) == apply.__wrapped__(1.5, 2) == 8
    assert awaited.call_sync(1.5) == 4


async def test_awaiting_anything_else_points_to_ops():
    @interpreted
    async def nap(x):
        await asyncio.sleep(1)

    with pytest.raises(jf.errors.UnimplementedError, match=r"sleep.*@jf\.op") as caught:
        await nap(1)
    assert "asyncio.sleep" in str(caught.traceback[-1].statement)


async def test_a_model_is_built_in_and_follows_its_session(tmp_path):
    with jf.Graph() as graph:
        x, scale = jf.placeholder(jf.float32, [None]), jf.Variable(2.0, name="scale")
        y = x * scale
    async with jf.Session(graph, jit="off") as session:
        await jf.save_model(session, tmp_path / "model", {"x": x}, {"y": y})
    async with await jf.load_model(tmp_path / "model", jit="off") as model:

        @interpreted
        async def repeat(x, n):
            for _ in range(n):
                x = (await model(x=x))["y"]
            return x

        assert_same(await repeat(np.ones(2), 3), np.full(2, 8, np.float32))
        assert "Mul(" in repeat.explain(np.ones(2), 3)
        await model.session.assign({"scale": 3.0})
        assert_same(await repeat(np.ones(2), 2), np.full(2, 9, np.float32))


@pytest.mark.parametrize("jit", ["off", "fused"])
async def test_a_sum_under_parallel_fills_its_window(jit):
    waiting, is_full = set(), asyncio.Event()

    @jf.op(jf.float64, shape=[])
    async def half(key):
        waiting.add(int(key))
        if len(waiting) == 8:
            is_full.set()
        await is_full.wait()
        return key * 0.5

    @jf.function(jit=jit)
    async def total(keys):
        result = 0.0
        for key in jf.parallel(keys, 8):
            result += await half(key)
        return result

    assert await total.with_options(timeout=120)(np.arange(20)) == 95


async def test_a_stream_can_be_closed_after_its_end_and_twice():
    @interpreted
    async def count(n):
        for i in range(n):
            yield i

    items = count(3)
    assert [item async for item in items] == [0, 1, 2]
    await items.aclose()
    await items.aclose()
    assert [item async for item in items] == []
