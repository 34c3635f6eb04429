import numpy as np
import pytest

import jitflow as jf
from jitflow import dtypes, protos
from jitflow.errors import FailedPreconditionError, OutOfRangeError, UnimplementedError
from jitflow.formats.checkpoint.writing import write_checkpoint
from jitflow.formats.graph_def import to_graph_def
from jitflow.ops.attrs import ShapeAttr
from tests.model.test_assets import write_lookup_model
from tests.support.models import (
    affine_graph,
    applied,
    meta_graph,
    node_list,
    run_once,
    signature,
    variable_list,
    write_graph_as_model,
    write_saved_model,
)
from tests.support.sketch import Sketch


def table_graph(graph=None, kind="HashTableV2"):
    """`found` is 7 once `fill` has run."""
    graph = graph or Sketch()
    graph.const("keys", [1])
    graph.const("values", [7.0])
    graph.const("missing", -1.0)
    graph.add("table", kind, key_dtype=dtypes.int32, value_dtype=dtypes.float32)
    graph.add("fill", "LookupTableImportV2", "table", "keys", "values")
    graph.add("found", "LookupTableFindV2", "table", "keys", "missing")
    return graph


async def answers(folder, **inputs):
    """Return what the model gives, which it must also give when it is applied."""
    async with await jf.load_model(folder, jit="off") as model:
        called = {key: value.tolist() for key, value in (await model(**inputs)).items()}
    assert {key: value.tolist() for key, value in (await run_once(*await applied(folder, **inputs))).items()} == called
    return called


async def test_a_hub_module(tmp_path):
    """It has no schema version, saver or init op, no tags for inference, and a signature named "default"."""
    graph, parts = table_graph(), []
    for k in range(2):
        graph.variable(f"w/part_{k}", (1,))
        where = {"full_name": "outer/w", "full_shape": [2], "var_offset": [k], "var_shape": [1]}
        parts.append({"variable_name": f"w/part_{k}:0", "save_slice_info_def": where})
    graph.add("y", "Sub", "w/part_1", "w/part_0")
    meta = protos.MetaGraphDef(
        graph_def=to_graph_def(graph),
        signature_def={"default": signature({}, {"found": "found:0", "y": "y:0"}), "other": signature({}, {})},
        collection_def={"table_initializer": node_list("fill"), "variables": variable_list(*parts)},
    )
    model = protos.SavedModel(meta_graphs=[meta_graph(tags=["train"]), meta])
    write_checkpoint(tmp_path / "variables" / "variables", {"w": np.float32([1, 5])})
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    assert await answers(tmp_path) == {"found": [7], "y": [4]}


def local_variable_graph():
    graph = table_graph(affine_graph())
    graph.variable("local")
    graph.add("local/Assign", "Assign", "local", "missing")
    graph.add("sum", "AddV2", "found", "local")
    local = variable_list({"variable_name": "local:0", "initializer_name": "local/Assign"})
    return graph, {"table_initializer": node_list("fill"), "local_variables": local}


async def test_with_no_init_op_tables_and_local_variables_are_initialised(tmp_path):
    graph, collections = local_variable_graph()
    meta = meta_graph(graph, signature_def={"s": signature({}, {"y": "sum:0"})}, collection_def=collections)
    assert await answers(write_saved_model(tmp_path, meta)) == {"y": [6]}


async def test_a_checkpoint_runs_its_local_init_op(tmp_path):
    graph, collections = local_variable_graph()
    graph.const("ten", 10.0)
    graph.add("own", "Assign", "local", "ten", "^fill")
    meta = meta_graph(graph, signature_def={}, collection_def=collections | {"local_init_op": node_list("own")})
    write_checkpoint(tmp_path / "m", {"a": np.float32(1), "b": np.float32(1)})
    (tmp_path / "m.meta").write_bytes(meta.SerializeToString())
    async with await jf.load_model(tmp_path, jit="off") as model:
        assert await model.session.run("sum:0") == 17


async def test_a_local_variable_that_starts_from_a_placeholder_is_left_to_the_user(tmp_path):
    graph, collections = local_variable_graph()
    graph.feed("start", ())
    graph._set_input(graph["local/Assign"], 1, graph._port("start"))
    meta = meta_graph(graph, signature_def={"s": signature({}, {"y": "sum:0"})}, collection_def=collections)
    async with await jf.load_model(write_saved_model(tmp_path, meta), jit="off") as model:
        with pytest.raises(FailedPreconditionError, match="local"):
            await model()
        await model.session.run([], {"start:0": 3}, targets=["local/Assign"])
        assert await model() == {"y": 10}


async def test_a_model_is_saved_though_a_variable_that_its_checkpoint_lacks_has_no_value(tmp_path):
    graph, collections = local_variable_graph()
    graph.feed("start", ())
    graph._set_input(graph["local/Assign"], 1, graph._port("start"))
    meta = meta_graph(graph, signature_def={"s": signature({}, {"y": "sum:0"})}, collection_def=collections)
    async with await jf.load_model(write_saved_model(tmp_path / "model", meta), jit="off") as model:
        await model.session.save(tmp_path / "unset")
        await model.session.restore(tmp_path / "unset")
        await model.session.assign({"local": 3})
        await model.session.save(tmp_path / "set")
        await model.session.assign({"local": 4})
        await model.session.restore(tmp_path / "set")
        assert await model() == {"y": 10}


def write_with_init_op(folder, graph, *steps, **signatures):
    graph.add("init", "NoOp", *(f"^{step}" for step in steps))
    fields = {
        "signature_def": {name: signature({}, {"y": tensor}) for name, tensor in signatures.items()},
        "collection_def": {"saved_model_main_op": node_list("init")},
    }
    if "save/restore_all" in graph:
        return write_saved_model(folder, meta_graph(graph, **fields))
    return write_graph_as_model(folder, graph, {}, {}, **fields)


@pytest.mark.parametrize("way", ["beside", "before", "between", "loop", "outside file"])
async def test_what_no_signature_reads_need_not_run(tmp_path, way):
    graph = table_graph()
    graph.add("iterator", "IteratorV2")
    graph.add("data", "MapDataset", "table")  # its function looks words up
    graph.add("start", "MakeIterator", "data", "iterator")
    graph.variable("v")
    graph.add("set", "Assign", "v", "missing")
    graph.add("add", "AssignAdd", "v", "missing", "^start" if way == "between" else "^set")
    graph.add("y", "Mul", "found", "v")
    steps = ["fill", "start", "add"]
    if way == "before":
        graph.add_control_edge(graph["start"], graph["fill"])
    elif way == "between":
        graph.add_control_edge(graph["set"], graph["data"])
    elif way == "loop":
        graph.const("go", False)

        def body(value):
            return graph.add("typed", "Identity", graph.add("odd", "Oddity", value).name, T=dtypes.float32).name

        steps.append(graph.loop("loop", "missing", "go", body))
    elif way == "outside file":
        graph.const("path", b"/elsewhere/labels.txt", dtype=dtypes.string)
        graph.add("labels", "HashTableV2", key_dtype=dtypes.string, value_dtype=dtypes.int64)
        graph.add("read", "InitializeTableFromTextFileV2", "labels", "path", key_index=-2, value_index=-1)
        steps.append("read")
    assert await answers(write_with_init_op(tmp_path, graph, *steps, serving_default="y:0")) == {"y": [-14]}


def graph_with_an_unknown_update():
    """The init op adds to a restored variable, by way of an op that jitflow lacks, and copies it to another."""
    graph = table_graph(affine_graph())
    graph.add("amount", "Amount")
    graph.add("add", "AssignAddVariableOp", "scale", "amount", dtype=dtypes.float32)
    graph.add("copy", "VarHandleOp", dtype=dtypes.float32, shape=ShapeAttr(()))
    graph.add("added", "ReadVariableOp", "scale", "^add", dtype=dtypes.float32)
    graph.add("set", "AssignVariableOp", "copy", "added")
    graph.add("copied", "ReadVariableOp", "copy", dtype=dtypes.float32)
    return graph


async def test_state_that_cannot_be_set_up_is_never_read(tmp_path):
    write_with_init_op(tmp_path, graph_with_an_unknown_update(), "fill", "set", a="found:0", b="read:0", c="copied:0")
    async with await jf.load_model(tmp_path, jit="off") as model:
        assert await model.signatures["a"]() == {"y": 7}
        for name, tensor in [("b", "read:0"), ("c", "copied:0")]:
            with pytest.raises(UnimplementedError, match="Amount"):
                model.signatures[name]
            with pytest.raises(UnimplementedError, match="Amount"), jf.Graph():
                model.apply(name)
            with pytest.raises(FailedPreconditionError):
                await model.session.run(tensor)


async def test_a_model_with_no_usable_signature_is_refused_unless_the_op_is_supplied(tmp_path):
    write_with_init_op(tmp_path, graph_with_an_unknown_update(), "set", c="copied:0")
    with pytest.raises(UnimplementedError, match="Amount"):
        await jf.load_model(tmp_path, jit="off")
    amount = jf.op(jf.float32, name="Amount")(lambda: np.float32(10))
    async with await jf.load_model(tmp_path, jit="off", ops=[amount]) as model:
        assert await model() == {"y": 12}


async def test_a_mutable_table_is_not_left_empty(tmp_path):
    graph = table_graph(kind="MutableHashTableV2")
    graph.add("learn", "FillSomehow", "table")
    with pytest.raises(UnimplementedError, match="FillSomehow"):
        await jf.load_model(write_with_init_op(tmp_path, graph, "learn", a="found:0", b="keys:0"), jit="off")


async def test_an_anonymous_table_lasts_as_long_as_its_model(tmp_path):
    file = write_with_init_op(tmp_path, table_graph(), "fill", a="found:0") / "saved_model.pb"
    saved = protos.SavedModel.FromString(file.read_bytes())
    saved.meta_graphs[0].object_graph_def.nodes.add()
    next(node for node in saved.meta_graphs[0].graph_def.node if node.name == "table").op = "AnonymousHashTable"
    file.write_bytes(saved.SerializeToString())
    assert await answers(tmp_path) == {"y": [7]}


async def test_a_table_that_is_made_in_two_places_is_one_when_applied(tmp_path):
    graph = table_graph()
    graph.add("again", "HashTableV2", shared_name="table", key_dtype=dtypes.int32, value_dtype=dtypes.float32)
    graph._set_input(graph["found"], 0, graph._port("again"))
    graph, outputs = await applied(write_with_init_op(tmp_path, graph, "fill", a="found:0"))
    async with jf.Session(graph, jit="off") as session:
        await jf.save_model(session, tmp_path / "again", {}, outputs)
    assert await answers(tmp_path / "again") == {"y": [7]}


async def test_an_empty_vocabulary_is_refused(tmp_path):
    (write_lookup_model(tmp_path) / "assets" / "words.txt").write_bytes(b"")
    with pytest.raises(OutOfRangeError, match=r"words\.txt"):
        await jf.load_model(tmp_path, jit="off")
