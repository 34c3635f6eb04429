import pytest

import jitflow as jf
from jitflow.errors import InvalidArgumentError


async def test_a_saved_model_loads_and_can_be_fine_tuned(tmp_path):
    with jf.Graph() as graph:
        raw, w = jf.placeholder(jf.float32, [None]), jf.Variable(1.0, name="w")
        x = raw + 100
        y = jf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * w), (0, x))[1]
        jf.train.Adam().minimize(y)
    async with jf.Session(graph, jit="off") as session:
        await session.assign({w: 3.0})
        with pytest.raises(InvalidArgumentError, match="Placeholder"):
            await jf.save_model(session, tmp_path, {}, {"y": y})
        await jf.save_model(session, tmp_path, {"x": x}, {"y": y})
    async with await jf.load_model(tmp_path, jit="off") as model:
        assert (await model(x=[1.0, 2.0]))["y"].tolist() == [9, 18]
        with jf.Graph() as tuning:
            x = jf.placeholder(jf.float32, [None])
            y = model.apply(x=x)["y"]
            step = jf.train.SGD(0.25).minimize(y)
    async with jf.Session(tuning, jit="off") as session:
        await session.run(step, {x: [1.0]})
        await jf.save_model(session, tmp_path, {"x": x}, {"y": y})
    async with await jf.load_model(tmp_path, jit="off") as model:
        assert (await model(x=[1.0]))["y"].tolist() == [2.25]
