import asyncio
from pathlib import Path

import pytest

import jitflow as jf
from jitflow.cli import main
from jitflow.native import cache, prebuilt
from jitflow.native.loader import LOADER


@pytest.fixture
def model(tmp_path):
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None, 3], name="x")
        jf.identity(jf.tanh(x) * 0.125 + x, name="y")
    jf.write_graph_def(graph.to_graph_def(), tmp_path / "model.pb")
    return str(tmp_path / "model.pb")


@pytest.mark.parametrize("arguments", [["--shape", "x=5,3"], ["x=[[1,2,3],[1,2,3],[1,2,3],[1,2,3],[1,2,3]]"]])
async def test_a_compiled_model_asks_for_nothing_that_the_cache_lacks(model, arguments, monkeypatch):
    assert await asyncio.to_thread(main, ["compile", model, *arguments]) == 0
    request, missing = LOADER.request, []

    def checked_request(unit, rank):
        if not cache.read(unit) and not prebuilt.read(unit):
            missing.append(unit)
        return request(unit, rank)

    monkeypatch.setattr(LOADER, "request", checked_request)
    async with jf.Session(jf.read_graph_def(Path(model)), jit="fused") as session:
        assert (await session.run("y:0", {"x:0": [[0, 0, 0]] * 5})).shape == (5, 3)
    assert missing == []


def test_a_shape_that_the_model_refuses_is_one_line(model, capsys):
    assert main(["compile", model, "--shape", "x=5,4"]) == 1
    assert "cannot feed 'x:0'" in capsys.readouterr().err


def test_a_shape_that_no_array_can_have_is_refused(model, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["compile", model, "--shape", f"x={10**20},3"])
    assert "no array can have" in capsys.readouterr().err
