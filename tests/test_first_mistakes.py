"""What people who know TensorFlow or NumPy try first. Each either works or says what to do."""

import math
import operator
from types import SimpleNamespace

import pytest

import jitflow as jf
from jitflow.errors import FallbackWarning, InvalidArgumentError, NotFoundError


@pytest.fixture
def t():
    with jf.Graph() as graph:
        x, n = jf.placeholder(jf.float32, [None], name="x"), jf.placeholder(jf.int32, [], name="n")
        v = jf.Variable([1.0, 2.0], name="v")
        with jf.name_scope("layer"):
            y = jf.multiply(x, v, name="y")
        jf.while_loop(lambda i: i < n, lambda i: jf.add(i, 1, name="next"), [0])
        yield SimpleNamespace(graph=graph, x=x, n=n, v=v, y=y)


MISTAKES = [
    (lambda t: jf.GradientTape, AttributeError, "use jf.gradients"),
    (lambda t: t.y.numpy(), AttributeError, "session.run"),
    (lambda t: t.y.nothing, AttributeError, "no attribute 'nothing'$"),
    (lambda t: range(t.n), TypeError, "jf.while_loop"),
    (lambda t: float(t.n), TypeError, "no value until the graph runs"),
    (lambda t: math.sqrt(t.n), TypeError, "no value until the graph runs"),
    (lambda t: operator.setitem(t.v, 0, 1), TypeError, "scatter_nd_update"),
    (lambda t: operator.iadd(t.v, 1), InvalidArgumentError, "assign_add"),
    (lambda t: jf.add(t.x, t.n), InvalidArgumentError, "'n:0' is int32; use jf.cast"),
    (lambda t: jf.map_fn(t.x, lambda row: row), InvalidArgumentError, "expected an array.* got a function"),
    (lambda t: jf.constant(each for each in [1]), InvalidArgumentError, "expected an array.* got a generator"),
    (lambda t: jf.while_loop(lambda i: i < 3, lambda i: None, [0]), InvalidArgumentError, "returns nothing"),
    (lambda t: jf.train.SGD().minimize(lambda: t.y), InvalidArgumentError, "must be a tensor"),
    (lambda t: t.graph["y:0"], NotFoundError, "did you mean 'layer/y'"),
    (lambda t: t.graph["X"], NotFoundError, "did you mean 'x'"),
    (lambda t: t.graph["z"], NotFoundError, "'z'$"),
    (lambda t: jf.Session(t.graph, passes=[print]), InvalidArgumentError, "dict from stages"),
]


@pytest.mark.parametrize(("mistake", "error", "advice"), MISTAKES)
def test_a_mistake_in_building_says_what_to_do(t, mistake, error, advice):
    with pytest.raises(error, match=advice):
        mistake(t)


def test_a_write_to_a_tensor_array_that_is_thrown_away_warns_at_its_line(t):
    array = jf.TensorArray(jf.int32, 3)

    def body(i):
        array.write(i, i, name="lost")
        return i + 1

    jf.while_loop(lambda i: i < 3, body, [0])
    with pytest.warns(UserWarning, match=r"lost' is not used.*array = array\.write") as caught:
        array.stack()
    assert [each.lineno for each in caught] == [body.__code__.co_firstlineno + 1]
    jf.cond(t.n > 0, lambda: array.write(0, 1), lambda: array.write(1, array.read(0))).stack()  # no warning
    with jf.control_dependencies([array.write(1, 1).flow]):
        array.read(1)  # nor here


async def test_a_mistake_in_running_says_what_to_do(t, tmp_path):
    async with jf.Session(t.graph, jit="off") as session:
        with pytest.raises(InvalidArgumentError, match=r"session\.stream"):
            await session.run("while/next:0", {t.n: 1})
        with pytest.raises(InvalidArgumentError, match="takes a dict"):
            await session.assign([(t.v, [0, 0])])
        with pytest.raises(InvalidArgumentError, match="takes the Session"):
            await jf.save_model(t.graph, tmp_path, {"x": t.x}, {"y": t.y})
        await jf.save_model(session, tmp_path, {"x": t.x}, {"y": t.y})
    async with await jf.load_model(tmp_path, jit="off") as model:
        with pytest.raises(InvalidArgumentError, match="by keyword"):
            model.apply(t.x)


async def test_a_function_that_numba_refuses_warns_briefly_and_still_runs(t):
    @jf.elementwise
    def digits(value):
        return float(len(format(value, ".0f")))

    async with jf.Session(t.graph, jit="fused") as session:
        with pytest.warns(FallbackWarning, match="format") as caught:
            assert list(await session.run(digits(t.x), {t.x: [7, 123]})) == [1, 3]
    assert str(caught[0].message).count("\n  File ") == 1


def test_a_plan_is_listed_in_the_order_in_which_it_runs(t):
    with jf.Session(t.graph) as session:
        lines = session.explain(jf.tanh(t.x) * 2, [t.x]).partition("Plan:\n")[2].splitlines()
    assert [line.split(" = ")[1].partition("(")[0] for line in lines if " = Const(" not in line] == [
        "_Arg",
        "_FusedElementwise",
        "_Retval",
    ]


async def test_one_tensor_or_variable_serves_for_a_list_of_them(t):
    step = jf.train.SGD(1.0).minimize(jf.reduce_sum(t.y), var_list=t.v)
    with jf.control_dependencies(step):
        after = t.v + 0
    with jf.control_dependencies(after):
        later = t.v * 2
    async with jf.Session(t.graph, jit="off") as session:
        assert list(await session.run(later, {t.x: [3, 1]})) == [-4, 2]


async def test_a_checkpoint_is_restored_from_any_of_its_files_or_from_its_folder(t, tmp_path):
    async with jf.Session(t.graph, jit="off") as session:
        for step in (9, 10):
            await session.assign({t.v: [step, step]})
            await session.save(tmp_path / f"model-{step}")
        for path, step in [("model-9.index", 9), ("", 10), ("model-9.data-00000-of-00001", 9)]:
            await session.restore(tmp_path / path)
            assert list(await session.run(t.v)) == [step, step]
        await session.save(tmp_path / "other")
        with pytest.raises(NotFoundError, match="give a prefix"):
            await session.restore(tmp_path)


def test_dtypes_have_tensorflows_short_names():
    assert [jf.as_dtype(name) for name in ("half", "float", "double")] == [jf.float16, jf.float32, jf.float64]
