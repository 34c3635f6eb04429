import inspect
import os
import shutil

import pytest

import jitflow as jf
from jitflow import dtypes
from jitflow.errors import NotFoundError, PermissionDeniedError
from jitflow.model.confinement import ASSET_ATTR
from jitflow.ops.attrs import FunctionAttr, ShapeAttr
from jitflow.ops.environment import FOLDERS_ATTR
from jitflow.ops.registry import all_ops
from tests.support.models import applied, node_list, run_once, write_graph_as_model
from tests.support.sketch import Sketch

READER = """
function { signature { name: "Read" is_stateful: true input_arg { name: "p" type: DT_STRING }
                       output_arg { name: "t" type: DT_STRING } }
  node_def { name: "r" op: "ReadFile" input: "p" attr { key: "_jitflow_folders" value { list { s: "/" } } } }
  ret { key: "t" value: "r:contents:0" } }
"""


@pytest.fixture(params=["node", "function"])
def reader(request, tmp_path):
    """A model that reads the file which it is given, and claims that it may read any."""
    graph = Sketch()
    graph.feed("path", (), dtypes.string)
    if request.param == "node":
        graph.add("text", "ReadFile", "path", **{FOLDERS_ATTR: ("/",)})
    else:
        graph.add("text", "StatefulPartitionedCall", "path", f=FunctionAttr("Read", {}), Tout=(dtypes.string,))
    folder = write_graph_as_model(tmp_path / "model", graph, {"path": "path:0"}, {"text": "text:0"}, READER)
    (folder / "own").write_text("own")
    (tmp_path / "private").write_text("private")
    return folder


async def test_the_limit_goes_with_the_nodes(tmp_path, reader):
    own, private = str(reader / "own"), str(tmp_path / "private")
    async with await jf.load_model(reader, jit="off") as model:
        with jf.Graph() as graph:
            path = jf.placeholder(jf.string, [])
            text, unconfined = model.apply(path=path)["text"], jf.io.read_file(path)
        whole = model.session.graph.to_graph_def()
    with jf.Graph() as imported:
        jf.import_graph_def(graph.to_graph_def(), "again")
    assert await run_once(graph, unconfined, {path: private}) == b"private"
    for source, fetch, feed in [
        (graph, text, path),
        (graph.to_graph_def(), text.name, path.name),
        (imported, f"again/{text.name}", f"again/{path.name}"),
        (whole, "text:0", "path:0"),
    ]:
        assert await run_once(source, fetch, {feed: own}) == b"own"
        with pytest.raises(PermissionDeniedError, match="private"):
            await run_once(source, fetch, {feed: private})
    # Loading the GraphDef from beside the private file does not widen the limit.
    jf.write_graph_def(graph.to_graph_def(), tmp_path / "graph.pb")
    async with await jf.load_model(tmp_path / "graph.pb", jit="off") as model:
        with pytest.raises(PermissionDeniedError):
            await model.session.run(text.name, {path.name: private})


async def test_an_export_is_confined_to_its_new_folder(tmp_path, reader):
    async with await jf.load_model(reader, jit="off") as model:
        with jf.Graph() as graph:
            path = jf.placeholder(jf.string, [])
            outputs = model.apply(path=path)
    async with jf.Session(graph, jit="off") as session:
        await jf.save_model(session, tmp_path / "again", {"path": path}, outputs)
    (tmp_path / "again" / "own").write_text("new")
    assert await run_once(*await applied(tmp_path / "again", path=str(tmp_path / "again" / "own"))) == {"text": b"new"}
    for other in (reader / "own", tmp_path / "private"):
        with pytest.raises(PermissionDeniedError):
            await run_once(*await applied(tmp_path / "again", path=str(other)))


def write_asset_model(folder, in_variable):
    """Reads one asset, both into a table and in its signature. TensorFlow 2 keeps the path in a variable."""
    graph = Sketch()
    if in_variable:
        graph.feed("asset", (), dtypes.string)
        graph.add("kept", "VarHandleOp", dtype=dtypes.string, shape=ShapeAttr(()))
        graph.add("keep", "AssignVariableOp", "kept", "asset")
        graph.add("path", "ReadVariableOp", "kept", dtype=dtypes.string)
        graph.add("first_path", "ReadVariableOp", "kept", "^keep", dtype=dtypes.string)
    else:
        graph.const("asset", b"/where/it/was/exported", dtype=dtypes.string)
        graph.add("path", "Identity", "asset")
        graph.add("first_path", "Identity", "asset")
    graph.add("table", "HashTableV2", key_dtype=dtypes.string, value_dtype=dtypes.int64)
    graph.add("init", "InitializeTableFromTextFileV2", "table", "first_path", key_index=-2, value_index=-1)
    graph.add("size", "LookupTableSizeV2", "table")
    graph.add("text", "ReadFile", "path")
    write_graph_as_model(
        folder,
        graph,
        {},
        {"size": "size:0", "text": "text:0"},
        collection_def={"saved_model_main_op": node_list("init")},
        asset_file_def=[{"tensor_info": {"name": "asset:0"}, "filename": "words.txt"}],
    )
    (folder / "assets").mkdir()
    (folder / "assets" / "words.txt").write_text("a\nb\n")
    return folder


@pytest.mark.parametrize("in_variable", [False, True])
async def test_an_export_takes_the_assets_along(tmp_path, in_variable):
    folder, expected = write_asset_model(tmp_path / "0", in_variable), {"size": 2, "text": b"a\nb\n"}
    for name in "12":
        async with await jf.load_model(folder, jit="off") as model:
            assert await model() == expected
        graph, outputs = await applied(folder)
        async with jf.Session(graph, jit="off") as session:
            assert await session.run(outputs) == expected
            await jf.save_model(session, tmp_path / name, {}, outputs)
            shutil.rmtree(folder)
            with pytest.raises(NotFoundError, match=r"words\.txt"):
                await jf.save_model(session, tmp_path / name, {}, outputs)
        folder = tmp_path / name
    assert await run_once(*await applied(folder)) == expected
    assert [name.partition("-")[2] for name in os.listdir(folder / "assets")] == ["words.txt"]


async def test_an_export_copies_no_file_from_outside(tmp_path):
    (private := tmp_path / "private").write_text("private")
    graph = Sketch()
    graph.const("path", os.fsencode(private), dtype=dtypes.string, **{ASSET_ATTR: True})
    graph, outputs = await applied(write_graph_as_model(tmp_path / "model", graph, {}, {"path": "path:0"}))
    async with jf.Session(graph, jit="off") as session:
        with pytest.raises(PermissionDeniedError):
            await jf.save_model(session, tmp_path / "again", {}, outputs)
    assert not (tmp_path / "again").exists()


def test_every_op_that_reads_files_is_confined():
    kernels = {name: inspect.unwrap(definition.kernel) for name, definition in all_ops().items()}
    assert {name for name, kernel in kernels.items() if "file_contents" in kernel.__code__.co_names} == {
        name for name, definition in all_ops().items() if definition.file_name_input is not None
    }
