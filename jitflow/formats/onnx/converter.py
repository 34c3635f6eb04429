"""Converts ONNX's nodes, each by the first of these that applies.

1. An op that the user supplies, or a function of the model's own.
2. Its mapping. If that needs what only a run can tell, or fails, the node is deferred to the run.
3. The function body in its schema.
4. A node of an op that jitflow lacks, which fails only the runs that need it.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, defs, helper

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError, OpError, UnimplementedError
from jitflow.formats.onnx import control_flow, recurrent, sequences
from jitflow.formats.onnx.emitter import Emitter, node_name
from jitflow.formats.onnx.ordering import in_order, label_of
from jitflow.formats.onnx.schemas import (
    Opsets,
    domain_of,
    function_of,
    opsets_of,
    result_types,
    schema_of,
    tensor_type,
)
from jitflow.formats.onnx.structures import NarrowConstant, Structure, content_of, tensors_of
from jitflow.formats.onnx.tensors import TensorReader
from jitflow.graph.node import Port
from jitflow.ops.attrs import Shape
from jitflow.ops.onnx.deferred import DEFERRED_OP, describe
from jitflow.ops.onnx.table import NEWEST_OPSET, Entry, all_mappings, expand
from jitflow.ops.onnx.types import DTYPES
from jitflow.ops.onnx.values import NotStatic, Value, constant, op_outputs
from jitflow.ops.registry import find_op
from jitflow.ops.static import Static
from jitflow.ops.user import INPUT_TYPES, OUTPUT_TYPES, UNSUPPORTED_ATTR, SuppliedOps

GRAPH_FAMILIES = (control_flow, recurrent, sequences)  # their mappings build conds and loops, so cannot be deferred
_TAKES_OPTIONALS = ("Identity", "Loop", "OptionalHasElement", "OptionalGetElement")
_TAKES_NARROW_TYPES = (
    "Cast",
    "DequantizeLinear",
    "com.microsoft.DequantizeLinear",
    "com.microsoft.GatherBlockQuantized",
)
_CONSTANT_TYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}
_MOST_DEPTH = 40  # of subgraphs and function calls
_MOST_NODES = 2_000_000  # functions that call others several times could make endless work


@dataclass(frozen=True)
class Namespace:
    """The graph or function body that a node is in."""

    values: MutableMapping[str, Structure]
    opsets: Opsets
    types: Mapping[str, onnx.TypeProto] = field(default_factory=dict)  # as the file declares them
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # of the function's call
    prefix: str = ""
    depth: int = 0

    def __getitem__(self, name: str) -> Structure:
        if name not in self.values:
            raise InvalidArgumentError(f"nothing gives the value '{name}'")
        return self.values[name]


def as_structure(array: Array) -> Structure:
    is_known = any(array.dtype == dtype.dtype for dtype in DTYPES.values())
    return constant(array) if is_known else NarrowConstant(array)


def declared_types(graph: onnx.GraphProto) -> dict[str, onnx.TypeProto]:
    return {value.name: value.type for value in (*graph.value_info, *graph.output)}


class Converter:
    def __init__(self, emitter: Emitter, model: onnx.ModelProto, tensors: TensorReader, supplied: SuppliedOps) -> None:
        self._emitter, self._tensors, self._supplied = emitter, tensors, supplied
        self._functions = {(domain_of(each.domain), each.name, each.overload): each for each in model.functions}
        self._spare_nodes = _MOST_NODES
        self._has_guessed_types = False

    def initializers(self, graph: onnx.GraphProto) -> dict[str, Structure]:
        arrays = {tensor.name: self._tensors.read(tensor) for tensor in graph.initializer}
        arrays |= {tensor.values.name: self._tensors.read_sparse(tensor) for tensor in graph.sparse_initializer}
        return {name: as_structure(array) for name, array in arrays.items()}

    def convert(self, nodes: Iterable[NodeProto], names: Namespace) -> None:
        """Add these nodes, and bind their outputs' names."""
        if names.depth > _MOST_DEPTH:
            raise InvalidArgumentError("functions call themselves, or they and subgraphs are nested too deeply")
        emitter, outer_name = self._emitter, self._emitter.name
        for node in in_order(nodes):
            label, count = names.prefix + label_of(node), emitter.graph._node_count
            emitter.name = node_name(label)
            try:
                results = self._results(_with_attributes_of(node, names.attributes), names, label)
            except OpError as error:
                if error.node is not None:
                    raise
                raise type(error)(f"node '{label}' ({node.op_type}): {error.message}", label) from None
            finally:
                emitter.name = outer_name
            names.values.update((name, y) for name, y in zip(node.output, results, strict=False) if name)
            self._name_result(results, node_name(label), count)

    def _name_result(self, results: list[Structure], name: str, node_count: int) -> None:
        """Give the file's name for a node to the last of the nodes that stand for it."""
        graph, port = self._emitter.graph, getattr(results[0], "handle", None) if results else None
        if isinstance(port, Port) and name not in graph and port.node in graph._nodes_since(node_count):
            graph._rename(port.node, name)

    def _results(self, node: NodeProto, names: Namespace, label: str) -> list[Structure]:
        self._spare_nodes -= 1
        if self._spare_nodes < 0:
            raise InvalidArgumentError(f"the model has more than {_MOST_NODES:,} nodes once its functions are expanded")
        domain = domain_of(node.domain)
        operator = f"{domain}.{node.op_type}" if domain else node.op_type
        inputs = [names[name] if name else None for name in node.input]
        if operator == "Constant":
            return [as_structure(self._constant(node))]
        if _op_type(node) in self._supplied:
            return self._lacking(node, inputs, names, "")
        try:
            with self._emitter.attempt():
                if function := self._functions.get((domain, node.op_type, node.overload)):
                    return self._called(function, node, inputs, names, label)
                return self._standard(operator, node, inputs, names, label)
        except UnimplementedError as error:
            return self._lacking(node, inputs, names, error.message)
        except InvalidArgumentError as error:
            if not self._has_guessed_types or error.node is not None:
                raise
            return self._lacking(node, inputs, names, "inputs from another op that it lacks")

    def _standard(
        self, operator: str, node: NodeProto, inputs: list[Structure], names: Namespace, label: str
    ) -> list[Structure]:
        schema, opset = schema_of(node, names.opsets), names.opsets.get(domain_of(node.domain), 1)
        inputs = [_plain(x, operator) for x in inputs]
        entry = all_mappings().get(operator)
        if entry and (schema is None or schema.since_version <= NEWEST_OPSET):
            return self._mapped(entry, operator, node, inputs, names, schema)
        if schema and (function := function_of(schema, node, inputs, opset)):
            return self._called(function, node, inputs, names, label)
        raise UnimplementedError("")

    def _mapped(
        self,
        entry: Entry,
        operator: str,
        node: NodeProto,
        inputs: list[Structure],
        names: Namespace,
        schema: defs.OpSchema | None,
    ) -> list[Structure]:
        opset, attrs = names.opsets.get(domain_of(node.domain), 1), self._attributes(node, names)
        count = max((slot + 1 for slot, name in enumerate(node.output) if name), default=0)
        count = len(node.output) if node.op_type == "Split" else count
        can_defer = all(entry.function.__module__ != family.__name__ for family in GRAPH_FAMILIES)
        try:
            with self._emitter.attempt():
                return expand(entry, inputs, attrs, opset, count, emitter=self._emitter)
        except NotStatic:
            if not can_defer:
                raise UnimplementedError("a rank or a size that is not known before the run") from None
        except InvalidArgumentError as error:
            # It may be in a branch that no run takes. Outside all subgraphs, the file is wrong.
            if not can_defer or not names.depth or error.node is not None:
                raise
        operands = [x for x in inputs if x is not None]
        if not all(isinstance(x, Value) for x in operands):
            raise InvalidArgumentError("it takes tensors, but is given a sequence")
        types = _inferred_types(schema, node, inputs, names.opsets)[:count]
        ranks = tuple(-1 if shape is None else len(shape) for _, shape in types)
        text, output_types = describe(operator, opset, inputs, attrs), tuple(dtype for dtype, _ in types)
        return op_outputs(DEFERRED_OP, *operands, node=text, ranks=ranks, Tout=output_types)

    def _called(
        self, function: onnx.FunctionProto, node: NodeProto, inputs: list[Structure], names: Namespace, label: str
    ) -> list[Structure]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
        opsets = {**names.opsets, **opsets_of(function.opset_import)}
        inner = Namespace(values, opsets, {}, attributes, f"{label}/", names.depth + 1)
        self.convert(function.node, inner)
        return [inner[own] if name else None for own, name in zip(function.output, node.output, strict=False)]

    def _subgraph(self, graph: onnx.GraphProto, names: Namespace, *inputs: Structure) -> list[Structure]:
        if len(inputs) > len(graph.input):
            raise InvalidArgumentError(f"its subgraph takes {len(graph.input)} inputs, but is given {len(inputs)}")
        own = self.initializers(graph) | {value.name: x for value, x in zip(graph.input, inputs, strict=False)}
        inner = replace(names, values=ChainMap(own, names.values), types=declared_types(graph), depth=names.depth + 1)
        self.convert(graph.node, inner)
        return [inner[value.name] for value in graph.output]

    def _attributes(self, node: NodeProto, names: Namespace) -> dict[str, Any]:
        return {attribute.name: self._decoded(_value_of(attribute), names) for attribute in node.attribute}

    def _decoded(self, value: Any, names: Namespace) -> Any:
        if isinstance(value, list):
            return [self._decoded(item, names) for item in value]
        if isinstance(value, onnx.GraphProto):
            return partial(self._subgraph, value, names)
        if isinstance(value, onnx.TensorProto):
            return self._tensors.read(value)
        return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value

    def _constant(self, node: NodeProto) -> Array:
        if len(node.attribute) != 1:
            raise InvalidArgumentError("it must have one attribute")
        value = _value_of(node.attribute[0])
        if isinstance(value, onnx.SparseTensorProto):
            return self._tensors.read_sparse(value)
        if isinstance(value, onnx.TensorProto):
            return self._tensors.read(value)
        if not all(isinstance(item, int | float | bytes) for item in (value if isinstance(value, list) else [value])):
            raise InvalidArgumentError("its attribute is not a tensor, a number or a string")
        is_text = node.attribute[0].type in (AttributeProto.STRING, AttributeProto.STRINGS)
        return np.array(value, object if is_text else _CONSTANT_TYPES.get(node.attribute[0].name, np.float32))

    def _lacking(self, node: NodeProto, inputs: list[Structure], names: Namespace, reason: str) -> list[Structure]:
        """Add a node of an op that has no definition. A user's function gets its inputs, and its attributes by name."""
        operands = [y for x in inputs if x is not None and not isinstance(x, NarrowConstant) for y in tensors_of(x)]
        types = self._lacking_types(node, inputs, operands, names)
        attrs = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in self._attributes(node, names).items()
            if isinstance(next(iter(value), 0) if isinstance(value, list) else value, int | float | str | np.ndarray)
        }
        attrs |= {INPUT_TYPES: tuple(x.dtype for x in operands), OUTPUT_TYPES: tuple(dtype for dtype, _ in types)}
        attrs |= {UNSUPPORTED_ATTR: reason} if reason else {}
        emitter = self._emitter
        added = emitter.add(_op_type(node), [emitter.port(x) for x in operands], attrs, emitter.name)
        return [
            Value(dtype, Static(shape), Port(emitter.add("Identity", [Port(added, slot)], {"T": dtype}), 0))
            for slot, (dtype, shape) in enumerate(types)
        ]

    def _lacking_types(
        self, node: NodeProto, inputs: list[Structure], operands: list[Value], names: Namespace
    ) -> list[tuple[DType, Shape]]:
        if declared := self._supplied.get(_op_type(node)):
            return list(zip(declared.dtypes, declared.shapes, strict=True))
        try:
            if all(name in names.types for name in node.output):
                return [(tensor_type(names.types[name])[0], None) for name in node.output]
            if schema := schema_of(node, names.opsets):
                return [(dtype, None) for dtype, _ in _inferred_types(schema, node, inputs, names.opsets)]
        except OpError:
            pass
        self._has_guessed_types = True
        return [(_likely_dtype(operands), None)] * len(node.output)


def _op_type(node: NodeProto) -> str:
    """Return the op type of a node that jitflow lacks: the file's, with its domain if jitflow has one so named."""
    return f"{node.domain or 'ai.onnx'}.{node.op_type}" if find_op(node.op_type) else node.op_type or "?"


def _value_of(attribute: AttributeProto) -> Any:
    try:
        return helper.get_attribute_value(attribute)
    except ValueError:
        raise InvalidArgumentError(f"its attribute '{attribute.name}' has no value") from None


def _with_attributes_of(node: NodeProto, given: Mapping[str, AttributeProto]) -> NodeProto:
    """Return a node of a function's body, with the call's attributes in place of its references to them."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        if source := given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            bound.attribute.append(source)
            bound.attribute[-1].name = attribute.name
    return bound


def _plain(x: Structure, operator: str) -> Structure:
    """Return an input as its operator's mapping takes it."""
    if not isinstance(x, NarrowConstant):
        return x if operator in _TAKES_OPTIONALS else content_of(x)
    if operator not in _TAKES_NARROW_TYPES:
        raise UnimplementedError(f"an input of type {x.array.dtype}")
    return constant(x.array.astype(np.int8 if "int" in x.array.dtype.name else np.float32))


def _likely_dtype(operands: Sequence[Structure]) -> DType:
    found = [x.dtype for x in operands if isinstance(x, Value) and x.dtype is not dtypes.variant]
    return next((dtype for dtype in found if dtype.is_floating), found[0] if found else dtypes.float32)


def _inferred_types(
    schema: defs.OpSchema | None, node: NodeProto, inputs: list[Structure], opsets: Opsets
) -> list[tuple[DType, Shape]]:
    types = {} if schema is None else result_types(schema, node, inputs, opsets)
    return [tensor_type(types[name]) if name in types else (_likely_dtype(inputs), None) for name in node.output]
