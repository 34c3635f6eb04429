"""What a session made is freed by reference counting alone, when it is closed or dropped."""

import asyncio
import contextlib
import gc
import math
import subprocess
import sys
import threading
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node
from jitflow.native import linker
from jitflow.native.storage import blocks_in_use
from jitflow.sched.executable import Executable
from jitflow.sched.pacing import call_in_turn
from tests.support.optional import IS_FREE_THREADED
from tests.support.waiting import FOR_EVER, until

ROWS = np.ones((2, 8), np.float32)


def census():
    """Count the graphs, the nodes that still have their attrs, the executables and the native values."""
    kinds = (DataflowGraph, Node, Executable)
    found = [each for each in gc.get_objects() if issubclass(type(each), kinds)]
    whole = [each for each in found if type(each) is not Node or type(getattr(each, "attrs", None)) is dict]
    counts = Counter(type(each).__name__ for each in whole)
    return counts + Counter(blocks=blocks_in_use())


@contextlib.asynccontextmanager
async def freed_without_collection():
    gc.collect()
    gc.disable()
    try:
        before = census()
        yield
        if IS_FREE_THREADED:  # an object is freed by the thread that made it, so those of `to_thread` must not sleep on
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())
        with contextlib.suppress(TimeoutError):
            await until(lambda: not census() - before)  # a thread may be finishing its job
        assert not census() - before
    finally:
        gc.enable()


def refuse(x):
    raise ValueError("refused")


async def refuse_later(x):
    await asyncio.sleep(0)
    raise ValueError("refused")


async def wait_for_ever(x):
    await asyncio.Event().wait()


@pytest.fixture(scope="module")
def graph():
    with jf.Graph() as graph:
        x, n = jf.placeholder(jf.float32, [None, 8], name="x"), jf.placeholder(jf.int64, [], name="n")
        weights = jf.Variable(np.eye(8, dtype=np.float32), name="weights")
        start = jf.constant(0, jf.int64), x @ weights
        y = jf.identity(jf.while_loop(lambda i, _: i < n, lambda i, a: (i + 1, a * 0.5 + 1.0), start)[1], name="y")
        jf.gather(y, n, name="row")
        for function in (refuse, refuse_later, wait_for_ever):
            jf.identity(jf.op(jf.float32)(function)(y), name=f"{function.__name__}_result")
        with jf.device("/cpu:1"):
            jf.gather(y, n, name="far_row")
    return graph


async def serve(session, keep):
    serving = keep(session.make_callable("y:0", ["x:0", "n:0"]))
    await serving.warm_up(ROWS, 1)
    for function in (serving, keep(serving.with_options(trace=keep(jf.Trace())))):
        assert (await function(ROWS, np.int64(1)) == 1.5).all()
    assert (keep(session.run_sync("y:0", {"x:0": ROWS, "n:0": 1})) == 1.5).all()
    assert serving.outputs.shape == (None, 8)
    assert "Plan" in session.explain("y:0", ["x:0", "n:0"])


async def fail(session, keep):
    feeds = {"x:0": ROWS, "n:0": 5}
    for fetch in ("row:0", "missing:0", "refuse_result:0", "refuse_later_result:0"):
        try:
            await session.run(fetch, feeds)
        except (errors.OpError, ValueError) as error:
            keep(error)
        else:
            pytest.fail(fetch)
    serving = session.make_callable("row:0", ["x:0", "n:0"])
    await serving.warm_up(ROWS, 1)
    for work in (
        lambda: serving(ROWS, np.int64(5)),
        lambda: serving(ROWS[0], 1),
        lambda: session.assign({"weights": 1}),
        lambda: asyncio.to_thread(session.run_sync, "row:0", feeds),
    ):
        try:
            await work()
        except errors.InvalidArgumentError as error:
            keep(error)
        else:
            pytest.fail("no error")


async def cancel(session, keep):
    for fetch, count in (("y:0", FOR_EVER), ("wait_for_ever_result:0", 1)):
        for work in (
            lambda: session.run(fetch, {"x:0": ROWS, "n:0": count}, timeout=0.05),  # noqa: B023
            lambda: asyncio.wait_for(session.run(fetch, {"x:0": ROWS, "n:0": count}), 0.05),  # noqa: B023
        ):
            try:
                await work()
            except TimeoutError as error:
                keep(error)


async def stream(session, keep):
    async with keep(session.stream("while/Exit_1:0", {"x:0": ROWS, "n:0": FOR_EVER})) as values:
        assert (await anext(values) == 1.5).all()


async def span_devices(session, keep):
    serving = keep(session.make_callable("far_row:0", ["x:0", "n:0"]))
    assert (await serving(ROWS, 1) == 1.5).all()
    with contextlib.suppress(errors.InvalidArgumentError):
        await serving(ROWS, 5)


USES = [serve, fail, cancel, stream, span_devices]


@pytest.mark.parametrize("jit", ["off", "fused"])
@pytest.mark.parametrize("use", USES)
async def test_closing_frees_though_the_session_its_callables_and_its_errors_are_held(graph, use, jit):
    kept = []
    async with freed_without_collection(), jf.Session(graph, jit=jit, cpu_devices=2) as session:
        await use(session, lambda item: kept.append(item) or item)
    assert kept
    assert session.graph is graph


@pytest.mark.parametrize("use", USES)
async def test_dropping_a_session_frees_it(graph, use):
    async with freed_without_collection():
        await use(jf.Session(graph, jit="off", cpu_devices=2), lambda item: item)


async def test_closing_frees_what_a_compile_under_way_has_made(graph, monkeypatch):
    is_compiling, may_go_on = threading.Event(), threading.Event()
    compile = Executable.compile

    def held_up(executable, *arguments):
        is_compiling.set()
        may_go_on.wait()
        compile(executable, *arguments)

    monkeypatch.setattr(Executable, "compile", held_up)
    async with freed_without_collection():
        session = jf.Session(graph, jit="fused")
        running = asyncio.create_task(session.run("y:0", {"x:0": ROWS, "n:0": 1}))
        await until(is_compiling.is_set)
        closing = asyncio.create_task(session.close())
        with pytest.raises(errors.UnavailableError):
            await running
        may_go_on.set()
        await closing


async def test_a_closed_model_holds_no_graph_and_can_still_be_applied(graph, tmp_path):
    async with jf.Session(graph, jit="off") as session:
        inputs, outputs = {"x": graph["x:0"], "n": graph["n:0"]}, {"y": graph["y:0"]}
        await jf.save_model(session, tmp_path / "model", inputs=inputs, outputs=outputs)
    async with freed_without_collection(), await jf.load_model(tmp_path / "model", jit="off") as model:
        assert model.inputs["x"] is model.inputs["x"]
        assert (await model(x=ROWS, n=1))["y"].max() == 1.5
    for call in (model, model.signatures["serving_default"]):
        with pytest.raises(errors.UnavailableError):
            await call(x=ROWS, n=1)
    assert "closed" in repr(model.signatures["serving_default"])
    with jf.Graph() as outer:
        y = model.apply(x=ROWS, n=2)["y"]
    async with jf.Session(outer, jit="off") as session:
        assert (await session.run(y)).max() == 1.75


async def test_a_closed_model_whose_file_has_changed_says_so(graph, tmp_path):
    path = tmp_path / "model.pb"
    jf.write_graph_def(graph.copy([graph["x"]]).to_graph_def(), path)
    model = await jf.load_model(path)
    await model.session.close()
    jf.write_graph_def(graph.copy([graph["x"], graph["n"]]).to_graph_def(), path)
    with pytest.raises(errors.UnavailableError, match="has changed"):
        model.picture()


def test_a_graph_that_the_user_holds_stays_whole(graph):
    with jf.Session(graph.copy([graph["x"]]).to_graph_def(), jit="off") as session:
        view = session.graph
    with view:
        doubled = view["x:0"] * 2
    node = graph.copy()["y"]
    gc.collect()
    for source, fetch, feeds in ((view, doubled, {"x:0": ROWS * 0.75}), (node.graph, "y:0", {"x:0": ROWS, "n:0": 1})):
        with jf.Session(source, jit="off") as session:
            assert (session.run_sync(fetch, feeds) == 1.5).all()


async def test_a_users_copy_of_a_loaded_graph_is_kept_by_its_nodes(graph, tmp_path):
    jf.write_graph_def(graph_def := graph.copy([graph["x"]]).to_graph_def(), tmp_path / "model.pb")
    async with jf.Session(graph_def) as session, await jf.load_model(tmp_path / "model.pb") as model:
        nodes = [session.graph.copy()["x"], model.session.graph.copy()["x"]]
    assert [node.attrs["dtype"] for node in nodes] == [jf.float32] * 2


def test_a_node_that_outlives_its_graph_says_so(graph):
    kept = {}

    def keep_nodes(given):
        kept.update({node.name: node for node in given.nodes})

    with jf.Session(graph, passes={"pre_placement": [keep_nodes]}):
        node = kept["y"]
    assert (node.name, node.op) == ("y", graph["y"].op)
    for use in (
        lambda: node.attrs["T"],
        lambda: node.attrs.get("T"),
        lambda: len(node.inputs),
        lambda: node.inputs == [],
        lambda: bool(node.control_inputs),
        lambda: node.in_edges,
        lambda: node.out_nodes,
        lambda: node.outputs,
        lambda: jf.Graph().copy_node(node),
    ):
        with pytest.raises(errors.FailedPreconditionError, match="graph has been freed"):
            use()


async def test_closing_frees_the_plans_of_a_graph_that_a_pass_built(graph):
    async with (
        freed_without_collection(),
        jf.Session(graph, jit="off", passes={"pre_placement": [lambda _: graph]}) as session,
    ):
        assert (await session.run("y:0", {"x:0": ROWS, "n:0": 1})).max() == 1.5


async def test_an_open_session_frees_the_plans_and_graphs_that_it_evicts(graph, monkeypatch):
    monkeypatch.setattr("jitflow.session.runs.planner._MOST_PLANS", 2)
    async with jf.Session(graph, jit="off") as session:

        async def fetch_in_new_ways(counts):
            for count in counts:
                await session.run(["y:0"] * count, {"x:0": ROWS, "n:0": 1})

        await fetch_in_new_ways([9, 10])
        async with freed_without_collection():
            await fetch_in_new_ways(range(1, 9))


def mapped_code_bytes():
    with open("/proc/self/maps") as maps:
        ranges = [fields[0].split("-") for fields in map(str.split, maps) if "x" in fields[1] and len(fields) == 5]
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)


def test_generated_code_is_unmapped_with_the_last_session_that_uses_it(monkeypatch):
    def opened(power):  # a constant alone would make no new code
        def step(i, a):
            return i + 1, math.prod([a] * power, start=a)

        with jf.Graph() as graph:
            x = jf.placeholder(jf.float32, [], name="x")
            jf.identity(jf.while_loop(lambda i, _: i < 3, step, (0, x))[1], name="y")
        session = jf.Session(graph, jit="fused")
        assert session.run_sync("y:0", {"x:0": -1}) == (-1) ** (power + 1)
        return session

    monkeypatch.setattr(linker, "_LIBRARIES_PER_ENGINE", 2)
    monkeypatch.setattr(linker._Engine, "latest", None)
    with opened(5):
        gc.collect()  # of what other tests have left
    before = mapped_code_bytes()
    with opened(1) as first:
        with opened(1), opened(2), opened(3):
            most = mapped_code_bytes()
        assert before < mapped_code_bytes() < most
        assert first.run_sync("y:0", {"x:0": 2}) == 256
    assert mapped_code_bytes() <= before


def test_serving_changes_no_setting_of_the_collector(graph, monkeypatch):
    for name in ("disable", "enable", "freeze", "unfreeze", "set_threshold", "collect"):
        monkeypatch.setattr(gc, name, None)
    with jf.Session(graph, jit="fused") as session:
        assert (session.run_sync("y:0", {"x:0": ROWS, "n:0": 1}) == 1.5).all()


def test_serving_changes_no_setting_of_the_process():
    script = """
import asyncio, decimal, gc, io, locale, logging, os, resource, signal, sys, threading, warnings
import numpy as np
from PIL import Image, ImageFile

def settings():
    return [
        gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), list(gc.callbacks), dict(os.environ), os.getcwd(),
        sys.getswitchinterval(), sys.getrecursionlimit(), sys.getdlopenflags(), list(sys.path), threading.stack_size(),
        [signal.getsignal(number) for number in signal.valid_signals()], os.sched_getaffinity(0), os.nice(0),
        np.geterr(), np.get_printoptions(), np._core.multiarray.get_handler_name(), np.float32(1e-38) / 16 > 0,
        list(warnings.filters), locale.setlocale(locale.LC_ALL), decimal.getcontext().prec, logging.root.handlers[:],
        resource.getrlimit(resource.RLIMIT_NOFILE), Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES,
    ]

Image.new("RGB", (2, 2)).save(file := io.BytesIO(), "PNG")
before = settings()
import jitflow as jf
with jf.Graph() as graph:
    data = jf.placeholder(jf.string, [])
    pixels = jf.cast(jf.raw_ops.DecodePng(contents=data), jf.float32) * 0.5 + 1.0
with jf.Session(graph, jit="fused") as session:
    assert session.run_sync(pixels, {data: file.getvalue()}).min() == 1
    assert settings() == before, [pair for pair in zip(before, settings()) if pair[0] != pair[1]]
assert settings() == before
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=240, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_loop_that_is_closed_with_runs_in_line_is_freed():
    loop = asyncio.new_event_loop()
    call_in_turn(loop, 1, loop.stop)
    loop.close()
    reference = weakref.ref(loop)
    del loop
    assert reference() is None
