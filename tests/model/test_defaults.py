import asyncio
import json

import numpy as np
import pytest

import jitflow as jf
from jitflow.cli import main
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import ShapeAttr
from jitflow.protos.tensors import encode_tensor
from tests.support.models import applied, run_once, signature, write_graph_as_model
from tests.support.sketch import Sketch


@pytest.fixture
def folder(tmp_path):
    """y = x * scale + shift. The signature gives scale the default 2, and the graph gives shift the default -x."""
    graph = Sketch()
    graph.feed("x", (None,))
    graph.feed("scale", ())
    graph.add("negated", "Neg", "x")
    graph.add("shift", "PlaceholderWithDefault", "negated", shape=ShapeAttr((None,)))
    graph.add("scaled", "Mul", "x", "scale")
    graph.add("y", "AddV2", "scaled", "shift")
    default = signature({name: f"{name}:0" for name in ("x", "scale", "shift")}, {"y": "y:0"})
    encode_tensor(np.array(2, np.float32), default.defaults["scale"])
    return write_graph_as_model(tmp_path / "model", graph, {}, {}, signature_def={"serving_default": default})


CALLS = [({}, 3), ({"scale": 5}, 12), ({"shift": [1]}, 7), ({"scale": 5, "shift": [1]}, 16)]


async def test_calls_and_apply_fill_in_what_is_left_out(folder):
    async with await jf.load_model(folder, jit="off") as model:
        function = model.signatures["serving_default"]
        assert list(function.inputs) == ["scale", "shift", "x"]
        for given, expected in CALLS:
            await function.warm_up(x=[3], **given)
            for call in (model, function, function.with_options(timeout=600)):
                assert (await call(x=[3], **given))["y"].tolist() == [expected]
            assert (await run_once(*await applied(folder, x=[3], **given)))["y"].tolist() == [expected]


async def test_values_by_position_leave_out_the_last_optional_inputs(folder):
    async with await jf.load_model(folder, jit="off") as model:
        results = [await model([3]), await model(5, [3]), await model(5, [1], [3]), await model([3], shift=[1])]
        assert [result["y"].item() for result in results] == [3, 12, 16, 7]
        for values, named in [((), {"scale": 1}), ((), {"x": [1], "other": 1}), ((1, [1], [1], [1]), {})]:
            with pytest.raises(InvalidArgumentError, match=r"\['scale', 'shift'\] are optional"):
                await model(*values, **named)


async def test_batched_calls_keep_their_own_defaults(folder):
    async with await jf.load_model(folder, jit="off") as model:
        batched = model.signatures["serving_default"].batched(2, 0.01)
        results = await asyncio.gather(*(batched(x=[3], **given) for given, _ in CALLS * 2))
    assert [result["y"].item() for result in results] == [expected for _, expected in CALLS * 2]


def test_the_command_line(folder, capsys):
    for arguments, expected in [(["[3]"], 3), (["x=[3]", "scale:0=5"], 12), (["x=[3]", "shift=[1]"], 7)]:
        assert main(["run", str(folder), *arguments, "--jit", "off"]) == 0
        assert json.loads(capsys.readouterr().out) == {"y": [expected]}
    for arguments, expected in [([], {"scale": "2.", "shift": "negated:0"}), (["--feed", "x"], {"scale": "2."})]:
        assert main(["show", str(folder), "--json", *arguments]) == 0
        (facts,) = json.loads(capsys.readouterr().out)["signatures"]
        assert {key: each["default"] for key, each in facts["inputs"].items() if "default" in each} == expected
        assert facts["lacks"] == []


async def test_an_export_keeps_the_defaults_that_it_can(tmp_path):
    with jf.Graph() as graph:
        x, other = jf.placeholder(jf.float32, []), jf.placeholder(jf.float32, [])
        inputs = {
            "x": x,
            "constant": jf.placeholder_with_default(10.0, []),
            "computed": jf.placeholder_with_default(x * jf.Variable(100.0), []),
            "lost": jf.placeholder_with_default(other, []),
        }
        y = sum(inputs.values())
    async with jf.Session(graph, jit="off") as session:
        await jf.save_model(session, tmp_path, inputs, {"y": y})
    async with await jf.load_model(tmp_path, jit="off") as model:
        assert await model(x=1, lost=1000) == {"y": 1111}
        assert await model(x=1, constant=2, computed=3, lost=4) == {"y": 10}
        with pytest.raises(InvalidArgumentError, match="lost"):
            await model(x=1)
