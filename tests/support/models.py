"""Writes small models in TensorFlow's layouts."""

import numpy as np

import jitflow as jf
from jitflow import dtypes, protos
from jitflow.formats.checkpoint.writing import write_checkpoint
from jitflow.formats.files import parse_text
from jitflow.formats.graph_def import to_graph_def
from jitflow.ops.attrs import ShapeAttr
from tests.support.sketch import Sketch


def affine_graph():
    """y = x * scale + shift, with one variable of each kind, and the restore op that a saver would add."""
    graph = Sketch()
    graph.feed("x", (None,))
    graph.add("scale", "VarHandleOp", dtype=dtypes.float32, shape=ShapeAttr(()), shared_name="scale")
    graph.variable("shift", device="/gpu:0")
    graph.add("read", "ReadVariableOp", "scale", dtype=dtypes.float32)
    graph.add("scaled", "Mul", "x", "read")
    graph.add("y", "AddV2", "scaled", "shift")
    graph.add("gradients/y_grad", "Neg", "y")
    graph.add("train", "AssignAdd", "shift", "read")
    graph.feed("save/path", (), dtypes.string)
    graph.const("save/names", [b"a", b"b"], dtype=dtypes.string)
    graph.const("save/slices", [b"", b""], dtype=dtypes.string)
    graph.add("save/read", "RestoreV2", "save/path", "save/names", "save/slices", dtypes=(dtypes.float32,) * 2)
    graph.add("save/a", "Identity", "save/read:0", T=dtypes.float32)
    graph.add("save/scale", "AssignVariableOp", "scale", "save/a")
    graph.add("save/shift", "Assign", "shift", "save/read:1")
    graph.add("save/restore_all", "NoOp", "^save/scale", "^save/shift")
    return graph


def signature(inputs, outputs):
    def infos(names):
        return {key: protos.TensorInfo(name=name) for key, name in names.items()}

    return protos.SignatureDef(inputs=infos(inputs), outputs=infos(outputs))


def meta_graph(graph=None, tags=("serve",), **fields):
    fields.setdefault("signature_def", {"serving_default": signature({"value": "x:0"}, {"result": "y:0"})})
    return protos.MetaGraphDef(
        meta_info_def={"tags": tags},
        graph_def=to_graph_def(graph or affine_graph()),
        saver_def={"restore_op_name": "save/restore_all"},
        **fields,
    )


def write_saved_model(folder, *metas, scale=2, shift=1):
    write_checkpoint(folder / "variables" / "variables", {"a": np.float32(scale), "b": np.float32(shift)})
    model = protos.SavedModel(saved_model_schema_version=1, meta_graphs=metas or [meta_graph()])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return folder


def write_training_checkpoint(prefix, scale=2, shift=1):
    write_checkpoint(prefix, {"a": np.float32(scale), "b": np.float32(shift)})
    prefix.with_name(f"{prefix.name}.meta").write_bytes(meta_graph(tags=(), signature_def={}).SerializeToString())
    return prefix


async def run_once(graph, fetches, feeds=None):
    async with jf.Session(graph, jit="off") as session:
        return await session.run(fetches, feeds)


async def applied(path, /, **inputs):
    """Return a new graph in which the model at `path` is applied, and the model's outputs there."""
    async with await jf.load_model(path, jit="off") as model:
        with jf.Graph() as graph:
            return graph, model.apply(**inputs)


def write_graph_as_model(folder, graph, inputs, outputs, library="", **fields):
    """Write a SavedModel with no saver. `library` is a FunctionDefLibrary as text."""
    fields.setdefault("signature_def", {"serving_default": signature(inputs, outputs)})
    meta = protos.MetaGraphDef(graph_def=to_graph_def(graph), **fields)
    if library:
        meta.graph_def.library.MergeFrom(parse_text(library, protos.FunctionDefLibrary))
    folder.mkdir(exist_ok=True)
    (folder / "saved_model.pb").write_bytes(protos.SavedModel(meta_graphs=[meta]).SerializeToString())
    return folder


def node_list(*names):
    return protos.CollectionDef(node_list={"value": names})


def variable_list(*variables):
    """Return a collection of variables, each given by its node's name or by the fields of a VariableDef."""
    fields = [{"variable_name": f"{each}:0"} if isinstance(each, str) else each for each in variables]
    return protos.CollectionDef(bytes_list={"value": [protos.VariableDef(**f).SerializeToString() for f in fields]})
