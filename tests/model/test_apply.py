import shutil

import pytest

import jitflow as jf
from jitflow.errors import InvalidArgumentError
from tests.support.models import write_saved_model, write_training_checkpoint


async def closed_model(path):
    async with await jf.load_model(path, jit="off") as model:
        return model


@pytest.fixture
async def double(tmp_path):
    async with await jf.load_model(write_saved_model(tmp_path / "double", scale=2, shift=0), jit="off") as model:
        shutil.rmtree(tmp_path / "double")
        yield model


async def results(graph, fetches, *feeds):
    async with jf.Session(graph, jit="off", allow_soft_placement=False) as session:
        return [(await session.run(fetches, feed)).tolist() for feed in feeds or [{}]]


async def test_two_models_with_the_same_names_and_a_cond_between_them(tmp_path, double):
    other = await closed_model(write_training_checkpoint(tmp_path / "other", scale=10, shift=5))
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None], name="x")
        y = jf.cond(x[0] > 0, lambda: double.apply(value=x)["result"], lambda: other.apply(x=x)["y"])
    assert await results(graph, y, {x: [3]}, {x: [-3]}) == [[6], [-25]]
    assert await results(graph.to_graph_def(), y.name, {"x:0": [3]}) == [[6]]


async def test_uses_in_and_out_of_a_loop_share_their_variables(double):
    with jf.Graph() as graph:
        _, y = jf.while_loop(
            lambda i, _: i < 3, lambda i, x: (i + 1, double.apply(value=x)["result"]), [0, jf.ones([1])]
        )
        y = double.apply("serving_default", value=y)["result"]
        (scale,) = graph.variables
    async with jf.Session(graph, jit="off") as session:
        assert await session.run(y) == 16
        await session.assign({scale: 3})
        assert await session.run(y) == 81


async def test_the_values_are_those_loaded(tmp_path):
    async with await jf.load_model(write_saved_model(tmp_path), jit="off") as model:
        await model.session.assign({"scale": 100})
        with jf.Graph() as graph:
            y = model.apply(value=[1])["result"]
    assert await results(graph, y) == [[3]]


async def test_a_mistake_leaves_the_graph_unchanged(double):
    with jf.Graph() as graph:
        wrong = [{}, {"other": [1.0]}, {"value": [[1.0]]}, {"value": jf.constant([1])}]
        for inputs in wrong:
            with pytest.raises(InvalidArgumentError, match="value"):
                double.apply(**inputs)
        assert len(graph.nodes) == 1
        y = double.apply(value=[4])["result"]
    assert await results(graph, y) == [[8]]
