"""An ONNX file is a `Model` like any other."""

import asyncio
import gc
import json
import weakref

import numpy as np
import onnx
import pytest

import jitflow as jf
from jitflow.cli import main
from jitflow.errors import InvalidArgumentError, UnimplementedError
from tests.support.onnx_models import floats, parsed, reference, saved

WEIGHTS = {"w": floats(4, 3, 3, 3), "b": floats(4), "v": floats(2, 4)}
NETWORK = """
net (float[n, 3, h, w] "image:0") => (float[n, 2] "/head/scores") {
    ["/features/conv.1"] a = Conv <pads = [1, 1, 1, 1]> ("image:0", w, b)
    r = Relu (a)
    p = GlobalAveragePool (r)
    s = Shape <end = 1> (p)
    rest = Constant <value_ints = [-1]> ()
    shape = Concat <axis = 0> (s, rest)
    f = Reshape (p, shape)
    "/head/scores" = Gemm <transB = 1> (f, v)
}"""


@pytest.fixture
def network(tmp_path):
    return saved(tmp_path, NETWORK, **WEIGHTS)


def scores_of(images):
    return reference(parsed(NETWORK, **WEIGHTS), {"image:0": images})[0]


async def test_the_signature_has_the_files_names_and_takes_any_size(network):
    async with await jf.load_model(network.parent, jit="off") as model:
        assert list(model.signatures) == ["serving_default"]
        assert model.inputs["image:0"].shape == (None, 3, None, None)
        for images in (floats(1, 3, 5, 4), floats(3, 3, 2, 7)):
            results = await model(**{"image:0": images})
            np.testing.assert_allclose(results["/head/scores"], scores_of(images), atol=1e-4)


async def test_calls_are_batched(network):
    async with await jf.load_model(network, jit="off") as model:
        batched, images = model.signatures["serving_default"].batched(4, 0.01), floats(4, 1, 3, 5, 4)
        await batched.check_batching(images[0])
        results = await asyncio.gather(*map(batched, images))
    np.testing.assert_allclose([each["/head/scores"][0] for each in results], scores_of(images[:, 0]), atol=1e-4)


async def test_it_is_applied_differentiated_and_exported(network, tmp_path):
    model, images = await jf.load_model(network, jit="off"), floats(2, 3, 4, 4)
    await model.close()
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None, 3, 4, 4])
        total = jf.reduce_sum(model.apply(**{"image:0": x})["/head/scores"])
        (slope,) = jf.gradients(total, [x])
    async with jf.Session(graph, jit="off") as session:
        step = np.zeros_like(images)
        step[1, 2, 1, 1] = 1e-2
        expected = (scores_of(images + step) - scores_of(images - step)).sum() / 2e-2
        assert (await session.run(slope, {x: images}))[1, 2, 1, 1] == pytest.approx(expected, abs=1e-2)
    copy = jf.Session(graph.to_graph_def(), jit="off")
    async with copy:
        assert await copy.run(total.name, {x.name: images}) == pytest.approx(scores_of(images).sum(), abs=1e-3)


def test_the_command_line_shows_and_runs_it(network, tmp_path, capsys):
    assert not main(["show", str(network)])
    shown = capsys.readouterr().out
    assert "ONNX model" in shown and "/head/scores" in shown and "lacks" not in shown
    np.save(tmp_path / "x.npy", images := floats(1, 3, 2, 2))
    assert not main(["run", str(network), f"image:0={tmp_path / 'x.npy'}", "--jit", "off"])
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["/head/scores"], scores_of(images), atol=1e-4)


async def test_an_error_names_the_files_node(tmp_path):
    text = 'g (int64[n] ids) => (float[n, 2] y) { ["/embeddings/word.0/Gather"] y = Gather (table, ids) }'
    async with await jf.load_model(saved(tmp_path, text, table=floats(5, 2)), jit="off") as model:
        with pytest.raises(InvalidArgumentError, match=r"/embeddings/word\.0/Gather.*7"):
            await model(ids=[7])


async def test_closing_frees_the_weights(tmp_path):
    path = saved(tmp_path, "g (float[n, 99] x) => (float[n, 9] y) { y = MatMul (x, w) }", w=floats(99, 9))
    gc.disable()
    try:
        async with await jf.load_model(path, jit="off") as model:
            await model(x=floats(1, 99))
            weights = weakref.ref(model.outputs["y"].node.inputs[0].node.inputs[1].node.attrs["value"])
        assert weights() is None
    finally:
        gc.enable()


CUSTOM = """
g (float[n] x) => (float[n] plain, int64[n] odd) {
    plain = Neg (x)
    [bucket] buckets = custom.Bucket <width = 2.0> (x)
    odd = Add (buckets, one)
}"""


async def test_a_missing_op_fails_only_the_runs_that_need_it(tmp_path):
    async with await jf.load_model(saved(tmp_path, CUSTOM, one=np.int64(1)), jit="off") as model:
        assert await model.session.run(model.outputs["plain"], {model.inputs["x"]: [3]}) == [-3]
        with pytest.raises(UnimplementedError, match="op type Bucket, for 'bucket'"):
            await model(x=[3])


async def test_a_missing_op_can_be_supplied(tmp_path):
    @jf.op(jf.int64, name="Bucket")
    def bucket(x, width):
        return x // width

    async with await jf.load_model(saved(tmp_path, CUSTOM, one=np.int64(1)), jit="off", ops=[bucket]) as model:
        assert list((await model(x=[3, 9]))["odd"]) == [2, 5]


async def test_a_mapped_op_can_be_replaced(tmp_path):
    path = saved(tmp_path, "g (float[n] x) => (float[n] y) { y = HardSigmoid <alpha = 3.0> (x) }")
    async with await jf.load_model(path, jit="off", ops={"HardSigmoid": lambda x, alpha: x * alpha}) as model:
        assert (await model(x=[2]))["y"] == [6]


async def test_an_attribute_that_is_not_understood_is_refused(tmp_path):
    path = saved(tmp_path, "g (float[n] x) => (float[n] y) { y = com.microsoft.QuickGelu <beta = 3.0> (x) }")
    async with await jf.load_model(path, jit="off") as model:
        with pytest.raises(UnimplementedError, match="QuickGelu with the attribute 'beta'"):
            await model(x=[2])


@pytest.mark.parametrize("ir_version", [3, 9])
async def test_an_initializer_that_is_an_input_is_its_default(tmp_path, ir_version):
    proto = parsed("g (float[2] bias, float[2] x) => (float[2] y) { y = Add (x, bias) }", 8, bias=np.float32([1, 2]))
    proto.ir_version = ir_version
    onnx.save(proto, tmp_path / "weights.bin", "protobuf")
    async with await jf.load_model(tmp_path / "weights.bin", jit="off") as model:
        assert list((await model([10, 20]))["y"]) == [11, 22]
        assert list(model.inputs) == (["x"] if ir_version == 3 else ["x", "bias"])
        if ir_version > 3:
            assert list((await model(x=[10, 20], bias=[0, 5]))["y"]) == [10, 25]


def test_it_is_loaded_and_called_with_no_event_loop(tmp_path):
    with jf.load_model_sync(saved(tmp_path, "g (float[n] x) => (float[n] y) { y = Neg (x) }"), jit="off") as model:
        assert model.call_sync(x=[2])["y"] == [-2]
    with pytest.raises(jf.errors.UnavailableError):
        model.call_sync(x=[2])
