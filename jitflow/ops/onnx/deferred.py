"""The op that stands for an ONNX node whose mapping needs what only a run can tell, such as axes that are fed.

Its kernel applies the mapping to the arrays. Once a plan knows enough, `passes/rules/onnx_nodes.py` replaces it by
the mapping's ops. Operators that are written in NumPy alone always run this way.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError, OpError, UnimplementedError
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import OpDef, op
from jitflow.ops.onnx.table import all_mappings, expand
from jitflow.ops.onnx.values import Emit, NotStatic, Value, constant, emitting
from jitflow.ops.static import Static, forget

DEFERRED_OP = "_OnnxNode"


def describe(operator: str, opset: int, inputs: Sequence[Value | None], attributes: Mapping[str, Any]) -> str:
    """Return the `node` attr, which says what the op stands for."""
    given = [x is not None for x in inputs]
    return json.dumps([operator, opset, given, attributes], default=_encode_array)


def expanded(node: str, inputs: Sequence[Value], output_types: Sequence[DType], emit: Emit | None) -> list[Value]:
    """Apply the mapping that a `node` attr names."""
    operator, opset, given, attributes = json.loads(node, object_hook=_decode_array)
    if operator not in all_mappings():
        raise UnimplementedError(f"jitflow lacks the ONNX operator {operator}")
    rest = iter(inputs)
    operands = [next(rest) if is_given else None for is_given in given]
    try:
        with emitting(emit):
            results = expand(all_mappings()[operator], operands, attributes, opset, len(output_types))
    except UnimplementedError as error:
        raise UnimplementedError(f"jitflow lacks {operator} with {error.message}") from None
    if [y.dtype for y in results] != list(output_types):
        raise UnimplementedError(f"jitflow lacks {operator} with results of types {', '.join(map(str, output_types))}")
    return results


def _no_node(definition: OpDef, inputs: Sequence[Value], attrs: Attrs) -> list[None]:
    return [None] * len(definition.ports(attrs).output_types)


def _statics(
    inputs: list[Static], *, node: str, ranks: tuple[int, ...], Tin: tuple[DType, ...], Tout: tuple[DType, ...]
) -> list[Static]:
    declared = [Static(None if rank < 0 else (None,) * rank) for rank in ranks]
    try:
        results = expanded(node, list(map(Value, Tin, map(forget, inputs))), Tout, _no_node)
    except (NotStatic, OpError):
        return declared
    return [
        fallback if y.shape is None else forget(y.static.traced) for y, fallback in zip(results, declared, strict=True)
    ]


@op(DEFERRED_OP, "inputs: *Tin -> outputs: *Tout", shape=_statics)
def onnx_node(inputs: list[Array], *, node: str, ranks: tuple[int, ...], Tout: tuple[DType, ...]) -> list[Array]:
    """Compute an ONNX node whose expansion waits for its shapes.

    `ranks` are those that ONNX gives the outputs, or -1 where it cannot tell.
    """
    try:
        results = [y.array for y in expanded(node, list(map(constant, inputs)), Tout, None)]
    except NotStatic:
        raise InvalidArgumentError("an input that holds sizes or axes is too long") from None
    for result, rank in zip(results, ranks, strict=True):
        if rank not in (-1, result.ndim):
            raise InvalidArgumentError(f"a result has {result.ndim} axes, where its inputs call for {rank}")
    return results


def _encode_array(array: Array) -> dict[str, Any]:
    dtype = dtypes.as_dtype(array.dtype)
    data = [item.hex() for item in array.flat] if dtype is dtypes.string else array.tobytes().hex()
    return {"array of": dtype.name, "shape": array.shape, "data": data}


def _decode_array(fields: dict[str, Any]) -> Any:
    if "array of" not in fields:
        return fields
    dtype, data = dtypes.as_dtype(fields["array of"]), fields["data"]
    if dtype is dtypes.string:
        return np.array(list(map(bytes.fromhex, data)), object).reshape(fields["shape"])
    return np.frombuffer(bytes.fromhex(data), dtype.dtype).reshape(fields["shape"])
