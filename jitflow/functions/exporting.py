"""Writes a function as a SavedModel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build import nest
from jitflow.build.context import CURRENT, Context
from jitflow.build.graph import Graph
from jitflow.build.ndarray.values import Typing, traced
from jitflow.build.sources import placeholder
from jitflow.build.tensor import Tensor
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.formats.files import PathLike
from jitflow.functions.conversion import Style
from jitflow.functions.embedding import build
from jitflow.functions.state.heap import fields_of
from jitflow.graph.node import Node, Port
from jitflow.model.exporting import save_model
from jitflow.ops.maths.checked import CHECKED
from jitflow.session.api.session import Session


async def export(function: Any, style: Style, path: PathLike, inputs: Mapping[str, Any]) -> None:
    if not isinstance(inputs, Mapping):
        raise InvalidArgumentError("inputs must be a dict from the function's parameters to examples or specs")
    try:
        graph, fed, outputs = _built(function, style, inputs, has_free_sizes=True)
    except UnimplementedError:  # it may need the examples' sizes
        graph, fed, outputs = _built(function, style, inputs, has_free_sizes=False)
    for node in graph.nodes:
        if node.op == CHECKED:
            _replace_by_assert(graph, node)
        elif node.op in graph._custom_ops and "." in node.op:
            message = "printing, random generators, jf.parallel and `try` need Python, so they cannot be exported"
            raise node._error(message, UnimplementedError)
    async with Session(graph, jit="off") as session:
        await save_model(session, path, fed, outputs)


def _built(
    function: Any, style: Style, inputs: Mapping[str, Any], *, has_free_sizes: bool
) -> tuple[Graph, dict[str, Tensor], dict[str, Tensor]]:
    graph, fed, arguments = Graph._internal(), {}, dict(inputs)
    token = CURRENT.set(Context(graph))
    try:
        for name, example in inputs.items():
            if spec := _spec_of(example, has_free_sizes):
                arguments[name] = fed[name] = placeholder(*spec, name=name)
            if type(example) in (int, float, complex):
                arguments[name] = traced(fed[name], Typing.PYTHON)
        result = build(graph, function, style, (), arguments)
        outputs = {
            key: graph._output(graph.add_node("Identity", [x], name=graph._unique_name("output")), 0)
            for key, x in _named(result).items()
        }
    finally:
        CURRENT.reset(token)
    return graph, fed, outputs


def _spec_of(example: Any, has_free_sizes: bool) -> tuple[Any, Any] | None:
    """Return the dtype and shape of an input, or None for a value that is built in, such as a string."""
    if example is None or isinstance(example, str | bool):
        return None
    if (
        isinstance(example, tuple)
        and len(example) == 2
        and isinstance(example[0], dtypes.DType | np.dtype | type | str)
    ):
        return example
    if hasattr(example, "dtype") and hasattr(example, "shape") and not hasattr(example, "ndim"):
        return example.dtype, example.shape
    if isinstance(example, Tensor):
        return example.dtype, example.shape
    array = np.asarray(example)
    return array.dtype, (None,) * array.ndim if has_free_sizes else array.shape


def _named(result: Any) -> dict[str, Tensor]:
    fields = result._asdict() if hasattr(result, "_asdict") else result
    fields = fields_of(result) if hasattr(result, "__dataclass_fields__") else fields
    if not isinstance(fields, dict):
        fields = {f"output_{index}": leaf for index, leaf in enumerate(nest.flatten(result))}
    if not all(isinstance(key, str) and isinstance(value, Tensor) for key, value in fields.items()):
        raise InvalidArgumentError("an exported function must return arrays: alone, in a tuple, or in a flat dict")
    return fields


def _replace_by_assert(graph: Graph, node: Node) -> None:
    """Rewrite _Checked(x, failed) as Identity(x) after Assert(All(not failed)), which TensorFlow has."""
    value, has_failed = node.inputs

    def add(op: str, inputs: list[Port], controls: Any = (), **attrs: Any) -> Port:
        return Port(graph.add_node(op, inputs, attrs, name=graph._unique_name(node.name), control_inputs=controls), 0)

    holds = add("LogicalNot", [has_failed], node.control_inputs)

    def constant(array: Any, dtype: dtypes.DType) -> Port:
        return add("Const", [], [holds.node], value=np.array(array, dtype.dtype), dtype=dtype)

    everywhere = add("All", [add("Reshape", [holds, constant([-1], dtypes.int32)]), constant(0, dtypes.int32)])
    check = add("Assert", [everywhere, constant(node.attrs["message"].encode(), dtypes.string)], T=(dtypes.string,))
    graph._replace_uses(node, add("Identity", [value], [check.node]))
    graph.remove_node(node)
