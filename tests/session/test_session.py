import asyncio
import collections

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors
from tests.support.waiting import Gate


def affine():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None, 2], name="x")
        scale = jf.Variable(2.0, name="scale")
        jf.add(jf.multiply(x, scale, name="scaled"), 1.0, name="y")
    return graph


@pytest.fixture
async def session():
    async with jf.Session(affine(), jit="off") as session:
        yield session


def extension(*names):
    """Nodes that each double `y`, without `y` itself."""
    with affine() as graph:
        for name in names:
            jf.add(graph["y:0"], graph["y:0"], name=name)
    graph_def = graph.to_graph_def()
    del graph_def.node[: -len(names)]
    return graph_def


async def test_results_have_the_structure_of_the_fetches(session):
    graph, Pair = session.graph, collections.namedtuple("Pair", "first second")
    fetches = {"a": [graph["y:0"], "y"], "b": Pair("scaled:0", (graph.variables[0], graph["y"]))}
    results = await session.run(fetches, {graph["x:0"]: [[1, 2]]})
    assert (results["a"][0].tolist(), results["a"][1]) == ([[3, 5]], None)
    assert (results["b"].first.tolist(), results["b"].second) == ([[2, 4]], (2, None))
    assert await session.run([]) == []


async def test_a_fed_tensor_cuts_off_what_is_upstream(session):
    assert await session.run("y:0", {"scaled:0": [[5, 5]]}) == pytest.approx(6)


GRID = np.arange(24, dtype=np.float32).reshape(6, 4)
LAYOUTS = {
    "plain": GRID[:, :2].copy(),
    "strided": GRID[::2, ::2],
    "reversed": GRID[::-1, :2],
    "fortran": np.asfortranarray(GRID[:, :2]),
    "broadcast": np.broadcast_to(np.float32(3), (4, 2)),
    "big-endian": GRID[:, :2].astype(">f4"),
    "unaligned": np.frombuffer(b"\0" + GRID.tobytes(), np.float32, offset=1).reshape(-1, 2),
    "doubles": GRID[:, :2].astype(np.float64),
    "empty": GRID[:0, :2],
    "lists": [[1, 2], [True, 4.5]],
}


@pytest.mark.parametrize("jit", ["off", "unfused"])
async def test_feeds_of_any_layout_are_read_and_never_written(jit):
    async with jf.Session(affine(), jit=jit) as session:
        f = session.make_callable(["y:0", "x:0"], ["x:0"])
        for name, value in LAYOUTS.items():
            before = np.array(value)
            y, x = await f(value)
            np.testing.assert_array_equal(y, before * 2 + 1, err_msg=name)
            x += 1
            np.testing.assert_array_equal(value, before, err_msg=name)


async def test_results_belong_to_the_caller():
    with jf.Graph() as graph:
        fetches = [jf.constant(np.ones(50_000)), jf.Variable(np.ones(50_000)), jf.constant([b"a\0", "é"])]
    async with jf.Session(graph, jit="off") as session:
        for array in await session.run(fetches):
            array[...] = 0
        results = await session.run(fetches)
    assert [results[0].sum(), results[1].sum(), results[2].tolist()] == [50_000, 50_000, [b"a\0", "é".encode()]]


@pytest.mark.parametrize(
    ("fetches", "feeds", "kind", "message"),
    [
        ("y:0", {"x:0": [1, 2]}, errors.InvalidArgumentError, r"cannot feed 'x:0'.*shape"),
        ("y:0", {"x:0": [["a", "b"]]}, errors.InvalidArgumentError, "cannot feed 'x:0'"),
        ("y:0", {"x:0": [[1, 2], [3]]}, errors.InvalidArgumentError, "cannot feed 'x:0'"),
        ("y:0", {}, errors.InvalidArgumentError, "a feed for the placeholder 'x'"),
        ("y:0", [[1, 2]], errors.InvalidArgumentError, "feed_dict must map"),
        ("z:0", {}, errors.NotFoundError, "no node named 'z'"),
        ("y:1", {}, errors.InvalidArgumentError, "no tensor 'y:1'"),
        (3, {}, errors.InvalidArgumentError, "cannot be fetched"),
        (affine()["y:0"], {}, errors.InvalidArgumentError, "another graph"),
    ],
)
async def test_a_bad_request_says_why_and_the_next_one_works(session, fetches, feeds, kind, message):
    with pytest.raises(kind, match=message):
        await session.run(fetches, feeds)
    assert (await session.run("y:0", {"x:0": [[1, 2]]})).tolist() == [[3, 5]]
    assert session.dump_state() == "0 runs in flight"


async def test_an_error_keeps_the_users_line_out_of_its_message(session):
    with session.graph:
        picked = jf.gather(session.graph["y:0"], 5, name="picked")
    with pytest.raises(errors.InvalidArgumentError) as raised:
        await session.run(picked, {"x:0": [[1, 2]]})
    assert (raised.value.node, __file__ in str(raised.value)) == ("picked", False)
    assert __file__ in raised.value.__notes__[0]


async def test_a_graph_may_grow_and_state_is_kept(session):
    await session.assign({"scale": 10})
    with session.graph as graph:
        later = jf.Variable(graph.variables[0] + 1)
    assert await session.run([later, graph.variables[0]]) == [11, 10]


async def test_extend_adds_all_or_nothing(session):
    f = session.make_callable("y:0", ["x:0"])
    await session.assign({"scale": 3})
    broken = extension("good", "bad")
    broken.node[1].input[0] = "missing"
    with pytest.raises(errors.InvalidArgumentError, match="missing"):
        session.extend(broken)
    assert "good" not in session.graph
    session.extend(extension("good"))
    assert (await session.run("good:0", {"x:0": [[1, 2]]})).tolist() == [[8, 14]]
    assert (await f([[1, 2]])).tolist() == [[4, 7]]
    with pytest.raises(errors.InvalidArgumentError, match="already has"):
        session.extend(extension("good"))


async def test_extend_keeps_runs_in_flight():
    gate = Gate()
    with affine() as graph:
        gated = gate.op(7)
    async with jf.Session(graph, jit="off") as session:
        running = asyncio.create_task(session.run(gated))
        await gate.reached()
        session.extend(extension("twice"))
        assert (await session.run("twice:0", {"x:0": [[0, 0]]})).tolist() == [[2, 2]]
        gate.is_open = True
        assert await running == 7


async def test_a_static_graph_cannot_grow():
    async with jf.Session(affine(), jit="off", static_graph=True) as session:
        with pytest.raises(errors.FailedPreconditionError, match="static_graph"):
            session.extend(extension("twice"))


async def test_a_callable_describes_itself_and_checks_its_arguments(session):
    f = session.make_callable({"y": "y:0"}, {"rows": "x:0"})
    assert (f.inputs["rows"], f.outputs["y"].name) == (("x:0", jf.float32, (None, 2)), "y:0")
    assert (await f(rows=[[1, 2]]))["y"].tolist() == (await f([[1, 2]]))["y"].tolist() == [[3, 5]]
    for call in (f, lambda: f(1, 2), lambda: f(columns=1), lambda: f([[1, 2]], rows=[[1, 2]])):
        with pytest.raises(errors.InvalidArgumentError, match=r"takes the inputs \['rows'\]"):
            await call()


async def test_connections_replace_tensors(session):
    assert (await session.make_callable("y:0", ["x:0"], connections={"scaled:0": "x:0"})([[1, 2]])).tolist() == [[2, 3]]
    with pytest.raises(errors.InvalidArgumentError, match="cycle"):
        session.make_callable("y:0", connections={"scaled:0": "y:0"})
    with pytest.raises(errors.NotFoundError):
        session.make_callable("y:0", connections={"scaled:0": "missing:0"})


async def test_warming_up_changes_no_variable(session):
    with session.graph as graph:
        step = graph.variables[0].assign_add(1.0)
    await session.make_callable([], targets=[step]).warm_up()
    assert await session.run(graph.variables[0]) == 2


async def test_assign_sets_all_or_none_and_adds_no_node(session):
    with session.graph as graph:
        counts = jf.Variable([1, 2], name="counts")
    nodes = len(graph.nodes)
    for bad in ({counts: [1, 2, 3]}, {counts: [0.5, 1]}, {"y": 1}):
        with pytest.raises(errors.InvalidArgumentError):
            await session.assign({"scale": 5, **bad})
    await session.assign({counts: [3, 4]})
    assert [value.tolist() for value in await session.run(graph.variables)] == [2, [3, 4]]
    assert len(session.graph.nodes) == nodes


async def test_each_session_has_its_own_variables(session):
    await session.assign({"scale": 5})
    with jf.Session(session.graph, jit="off") as other:
        assert other.run_sync(session.graph.variables[0]) == 2


@pytest.mark.parametrize("options", [{"jit": "yes"}, {"threads": 0}, {"ops": [abs]}, {"ops": 3}, {"cpu_devices": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(errors.InvalidArgumentError):
        jf.Session(affine(), **options)
