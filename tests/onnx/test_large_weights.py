"""An ONNX model's large weights are held once, as packed variables."""

import numpy as np
import pytest

import jitflow as jf
from jitflow.graph.node import is_variable
from jitflow.model import large_weights
from jitflow.sched import weights
from tests.support.onnx_models import floats, saved

W, TIED, X = floats(200, 300) * 0.1, floats(300, 300) * 0.1, floats(7, 200)
EXPECTED = np.tanh(X @ W) @ TIED + TIED[0]
TEXT = """g (float[N, 200] x) => (float[N, 300] y) {
    h = MatMul(x, w)  t = Tanh(h)  p = MatMul(t, tied)  row = Gather(tied, first)  y = Add(p, row) }"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    for module in (weights, large_weights):
        monkeypatch.setattr(module, "MOST_FROZEN_BYTES", 0)
    return saved(tmp_path, TEXT, w=W, tied=TIED, first=np.int64(0))


@pytest.mark.parametrize("jit", ["off", "fused"])
async def test_the_weights_of_products_become_variables(path, jit):
    async with await jf.load_model(path, jit=jit) as model:
        np.testing.assert_allclose((await model(x=X))["y"], EXPECTED, atol=1e-4)
        assert sum(map(is_variable, model.session.graph.nodes)) == 2


async def test_the_model_can_still_be_applied_and_exported(path, tmp_path):
    async with await jf.load_model(path, jit="off") as model:
        with jf.Graph() as graph:
            x = jf.placeholder(jf.float32, (None, 200))
            y = model.apply(x=x)["y"]
    async with jf.Session(graph, jit="off") as session:
        await jf.save_model(session, tmp_path / "again", {"x": x}, {"y": y})
    async with await jf.load_model(tmp_path / "again", jit="off") as again:
        np.testing.assert_allclose((await again(x=X))["y"], EXPECTED, atol=1e-4)
