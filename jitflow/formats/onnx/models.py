"""Converts a whole ONNX model, and gives its signature."""

from __future__ import annotations

from pathlib import Path

import onnx
from onnx import helper, version_converter

from jitflow.errors import DataLossError, OpError, UnimplementedError
from jitflow.formats.kinds import Kind
from jitflow.formats.model_files import ModelFiles, Signature
from jitflow.formats.onnx.converter import Converter, Namespace, as_structure, declared_types
from jitflow.formats.onnx.emitter import Emitter
from jitflow.formats.onnx.files import OnnxFile, read_onnx_file
from jitflow.formats.onnx.interface import Interface
from jitflow.formats.onnx.ordering import check_names
from jitflow.formats.onnx.schemas import opsets_of
from jitflow.graph.graph import DataflowGraph
from jitflow.ops.onnx.values import Value, emitting
from jitflow.ops.user import SuppliedOps

OLDEST_OPSET = 7
_FIRST_IR_WITH_DEFAULTS = 4  # before it, every initializer had to be listed as an input


def add_onnx_file(graph: DataflowGraph, path: Path, supplied: SuppliedOps) -> ModelFiles:
    file = read_onnx_file(path)
    try:
        signature = add_onnx_model(graph, file, supplied)
    except OpError as error:
        raise type(error)(
            error.message if str(path) in error.message else f"{path}: {error.message}", error.node
        ) from None
    return ModelFiles(path, Kind.ONNX, signatures={"serving_default": signature})


def add_onnx_model(graph: DataflowGraph, file: OnnxFile, supplied: SuppliedOps) -> Signature:
    model, emitter = _in_a_known_opset(file), Emitter(graph)
    converter, interface = Converter(emitter, model, file.tensors, supplied), Interface(emitter)
    check_names(value.name for value in (*model.graph.input, *model.graph.output))
    values = {name: as_structure(array) for name, array in file.weights.items()} | converter.initializers(model.graph)
    names = Namespace(values, opsets_of(model.opset_import), declared_types(model.graph))
    try:
        with emitting(emitter):
            for value in sorted(model.graph.input, key=lambda value: value.name in values):
                default = values.get(value.name)
                if default is None or (isinstance(default, Value) and file.model.ir_version >= _FIRST_IR_WITH_DEFAULTS):
                    values[value.name] = interface.add_input(value.name, value.type, default)
            converter.convert(model.graph.node, names)
            for value in model.graph.output:
                interface.add_output(value.name, value.type, names[value.name])
    finally:
        emitter.close()
    return interface.signature


def _in_a_known_opset(file: OnnxFile) -> onnx.ModelProto:
    model = file.model
    if not model.opset_import and model.ir_version >= 3:
        raise DataLossError("the model names no opset, so it is truncated or corrupt")
    opset, newest = opsets_of(model.opset_import).get("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise UnimplementedError(f"the model has opset {opset}, but the onnx package knows only {newest}; upgrade that")
    if opset >= OLDEST_OPSET:
        return model
    declared, count = {value.name for value in model.graph.input}, len(model.graph.input)
    model.graph.input.extend(
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in file.weights.items()
        if name not in declared
    )
    try:
        upgraded = version_converter.convert_version(model, OLDEST_OPSET)
    except (RuntimeError, ValueError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise UnimplementedError(f"opset {opset} could not be upgraded to {OLDEST_OPSET}: {error}") from None
    del upgraded.graph.input[count : len(model.graph.input)]
    return upgraded
