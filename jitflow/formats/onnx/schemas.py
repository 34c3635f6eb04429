"""What the `onnx` package knows of an operator: its version, its function body, and the types of its results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, shape_inference

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.formats.onnx.structures import NarrowConstant, OptionalValue, Structure, TensorSequence
from jitflow.ops.attrs import Shape
from jitflow.ops.onnx.types import DTYPES
from jitflow.ops.onnx.values import constant

Opsets = Mapping[str, int]

_INFERENCE_ERRORS = (shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError)
_CODES = {dtype: code for code, dtype in DTYPES.items()}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(each.domain): each.version for each in imports}


def schema_of(node: onnx.NodeProto, opsets: Opsets) -> defs.OpSchema | None:
    domain = domain_of(node.domain)
    try:
        return defs.get_schema(node.op_type, opsets.get(domain, 1), domain)
    except (defs.SchemaError, TypeError):
        return None


def function_of(
    schema: Any, node: onnx.NodeProto, inputs: Sequence[Structure], opset: int
) -> onnx.FunctionProto | None:
    """Return the operator's function body for this node, if it has one."""

    def nearest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if schema.has_function:
        body = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
    elif schema.has_context_dependent_function:
        types = [type_of(x).SerializeToString() for x in inputs]
        version = nearest(schema.context_dependent_function_opset_versions)
        try:
            body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        except (*_INFERENCE_ERRORS, defs.SchemaError) as error:
            raise InvalidArgumentError(str(error)) from None
    else:
        return None
    function = onnx.FunctionProto.FromString(body)
    function.attribute_proto.extend(
        each.default_value for each in schema.attributes.values() if each.default_value.name
    )
    return function if function.node else None


def result_types(
    schema: defs.OpSchema, node: onnx.NodeProto, inputs: Sequence[Structure], opsets: Opsets
) -> dict[str, onnx.TypeProto]:
    """Return the types of a node's outputs, by name."""
    imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
    types = {name: type_of(x) for name, x in zip(node.input, inputs, strict=True) if name}
    with suppress(*_INFERENCE_ERRORS):
        return shape_inference.infer_node_outputs(schema, node, types, opset_imports=imports)
    for each in types.values():  # shapes that do not fit are for the run to report
        each.tensor_type.ClearField("shape")
    try:
        return shape_inference.infer_node_outputs(schema, node, types, opset_imports=imports)
    except _INFERENCE_ERRORS as error:
        raise InvalidArgumentError(" ".join(str(error).split())) from None


def type_of(x: Structure) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    if isinstance(x, OptionalValue):
        return helper.make_optional_type_proto(type_of(x.content))
    if isinstance(x, TensorSequence):
        item = helper.make_tensor_type_proto(_CODES[x.dtype], next(iter(x.item_shapes), None))
        return helper.make_sequence_type_proto(item)
    if isinstance(x, NarrowConstant):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.array.dtype), x.array.shape)
    return helper.make_tensor_type_proto(_CODES[x.dtype], x.shape)


def tensor_type(declared: onnx.TypeProto) -> tuple[DType, Shape]:
    """Return a tensor type's dtype and shape. Raise UnimplementedError for any other type."""
    tensor = declared.tensor_type
    if tensor.elem_type not in DTYPES:
        codes, kind = onnx.TensorProto.DataType, declared.WhichOneof("value") or "none"
        is_named = kind == "tensor_type" and tensor.elem_type in codes.values()
        raise UnimplementedError(f"the type {codes.Name(tensor.elem_type) if is_named else kind.removesuffix('_type')}")
    sizes = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim]
    return DTYPES[tensor.elem_type], tuple(sizes) if tensor.HasField("shape") else None


def dummy_of(declared: onnx.TypeProto) -> Structure:
    """Return something empty of this type, for an optional that holds nothing."""
    if declared.HasField("sequence_type"):
        return TensorSequence(tensor_type(declared.sequence_type.elem_type)[0], [])
    dtype, shape = tensor_type(declared)
    return constant(np.full((0,) * len(shape or ()), b"" if dtype is dtypes.string else 0, dtype.dtype), dtype)
