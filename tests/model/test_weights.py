"""A model's large weights are held once, packed, and in fewer bits if it asks for that."""

import asyncio
import json
import os

import numpy as np
import pytest

import jitflow as jf
from jitflow.cli import main
from jitflow.native.values import DERIVES, Value
from jitflow.ops.matrices.panels import FORMS, is_packed, packing_of
from jitflow.ops.state.variables import stored_value
from jitflow.sched import weights
from jitflow.session.runs.variables import cell_of
from tests.support.replacing import forced_hand_overs
from tests.support.rewrites import normal

W, TIED, X = normal(200, 300, scale=0.1), normal(170, 300, scale=0.1), normal(7, 200)
IDS = np.int32([3, 169])


def expected(w=W):
    return np.tanh(X @ w) @ TIED.T


@pytest.fixture(autouse=True)
def _pack_small_models(monkeypatch):
    monkeypatch.setattr(weights, "MOST_FROZEN_BYTES", 0)


async def export(folder, make=jf.Variable):
    with jf.Graph() as graph:
        x, w, tied = jf.placeholder(jf.float32, (None, 200)), make(W, name="w"), make(TIED, name="tied")
        # The loop is there to be seen through.
        _, hidden = jf.while_loop(lambda i, _: i < 12, lambda i, _: (i + 1, jf.tanh(x @ w)), (0, x @ w))
        outputs = {"y": jf.matmul(hidden, tied, transpose_b=True), "rows": jf.gather(tied, jf.shape(x) % 170)}
    async with jf.Session(graph, jit="off") as session:
        await jf.save_model(session, folder, {"x": x}, outputs)
    return folder


@pytest.fixture
async def path(tmp_path):
    return await export(tmp_path / "model")


def stored(model, name):
    return stored_value(cell_of(model.session.graph._node(name), model.session._resources))


def error_of(result, w=W):
    return np.linalg.norm(result["y"] - expected(w)) / np.linalg.norm(expected(w))


@pytest.mark.parametrize("jit", ["off", "unfused", "fused"])
@pytest.mark.parametrize(
    ("form", "least", "most"), [("float32", 0, 1e-5), ("bfloat16", 1e-4, 4e-3), ("int8", 4e-3, 0.03)]
)
async def test_weights_are_stored_in_their_form(path, jit, form, least, most):
    async with await jf.load_model(path, weights=form, jit=jit) as model:
        for _ in range(3):
            result = await model(x=X)
            assert least <= error_of(result) < most
        assert np.array_equal(result["rows"], TIED[[7, 30]])
        w, tied = stored(model, "w"), stored(model, "tied")
        assert is_packed(w.handle)
        assert packing_of(w.handle).form == FORMS[form]
        assert not Value(w.handle).flags & DERIVES
        assert not is_packed(tied.handle)


async def test_constants_are_narrowed_too(tmp_path):
    async with await jf.load_model(await export(tmp_path / "model", jf.constant), weights="int8", jit="fused") as model:
        assert 4e-3 < error_of(await model(x=X)) < 0.03


async def test_the_files_may_be_truncated_after_loading(path):
    async with await jf.load_model(path, jit="off") as model:
        for file in (path / "variables").iterdir():
            os.truncate(file, 0)
        assert error_of(await model(x=X)) < 1e-5


async def test_saving_and_exporting_leave_them_packed(path, tmp_path):
    async with await jf.load_model(path, jit="off") as model:
        await model(x=X)
        await model.session.save(tmp_path / "checkpoint")
        await jf.save_model(model.session, tmp_path / "again", model.inputs, model.outputs)
        assert is_packed(stored(model, "w").handle)
        await model.session.assign({"w": W * 2})
        assert error_of(await model(x=X), W * 2) < 1e-5
        await model.session.restore(tmp_path / "checkpoint")
        assert error_of(await model(x=X)) < 1e-5
    async with await jf.load_model(tmp_path / "again", jit="off") as model:
        assert error_of(await model(x=X)) < 1e-5


@pytest.mark.parametrize(("form", "most"), [("float32", 1e-5), ("int8", 0.03)])
async def test_a_run_that_reads_or_updates_one_unpacks_it(path, form, most):
    async with await jf.load_model(path, weights=form, jit="fused") as model:
        before = await model(x=X)
        with model.session.graph as graph:
            read = jf.raw_ops.ReadVariableOp(resource=graph["w:0"], dtype=jf.float32)
            update = jf.raw_ops.AssignAddVariableOp(resource=graph["w:0"], value=W)
        value, *during = await asyncio.gather(model.session.run(read), *[model(x=X) for _ in range(8)])
        assert np.linalg.norm(value - W) < most * np.linalg.norm(W)
        assert not is_packed(stored(model, "w").handle)
        assert all(error_of(result) < most for result in during)
        np.testing.assert_allclose((await model(x=X))["y"], before["y"], atol=1e-5)
        await model.session.run(update)
        assert error_of(await model(x=X), W * 2) < most


async def test_weights_that_are_used_both_ways_stay_plain():
    with jf.Graph() as graph:
        w = jf.Variable(W)
        y = X @ w
        z = jf.matmul(X @ W, w, transpose_b=True)
    async with jf.Session(graph, jit="unfused") as session:
        for _ in range(2):
            np.testing.assert_allclose(await session.run(y), X @ W, atol=1e-4)
            np.testing.assert_allclose(await session.run(z), X @ W @ W.T, atol=1e-4)


async def test_only_the_filters_of_whole_convolutions_are_packed():
    image, filters = normal(1, 6, 6, 128), normal(3, 3, 64, 80, scale=0.1)
    with jf.Graph() as graph:
        x, variables = jf.placeholder(jf.float32, (None, None, None, 128)), [jf.Variable(filters) for _ in range(2)]
        fetches = [jf.nn.conv2d(y, w, 1, "SAME") for y, w in zip([x[..., :64], x], variables, strict=True)]
        references = [jf.nn.conv2d(y, filters, 1, "SAME") for y in (x[..., :64], x)]
    async with jf.Session(graph, jit="unfused") as session:
        np.testing.assert_allclose(*[await session.run(each, {x: image}) for each in (references, fetches)], atol=1e-4)
        cells = [cell_of(graph._node(w.handle.name.partition(":")[0]), session._resources) for w in variables]
        assert [is_packed(stored_value(cell).handle) for cell in cells] == [True, False]


@pytest.mark.parametrize("form", ["float32", "int8"])
async def test_a_loop_that_is_replaced_takes_them_as_they_are(path, form):
    with forced_hand_overs(0, compiled=True, most_polls=1) as hand_overs:
        async with await jf.load_model(path, weights=form, jit="unfused") as model:
            assert error_of(await model(x=X)) < 0.03
    assert hand_overs


async def test_an_unknown_form_is_refused(path):
    with pytest.raises(jf.errors.InvalidArgumentError, match="weights must be one of 'float32', 'bfloat16', 'int8'"):
        await jf.load_model(path, weights="int4")


async def test_the_command_line_takes_the_form(path, tmp_path, capsys):
    np.save(tmp_path / "x.npy", X)
    arguments = ["run", str(path), f"x={tmp_path / 'x.npy'}", "--weights", "int8", "--jit", "off"]
    assert await asyncio.to_thread(main, arguments) == 0
    assert 4e-3 < error_of({"y": np.array(json.loads(capsys.readouterr().out)["y"])}) < 0.03
