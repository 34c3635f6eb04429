"""Builds a loaded model into another graph: its state once, and its computation for each use."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from jitflow.autodiff.overrides import BodiesWithGradients
from jitflow.build.context import changed
from jitflow.build.core import convert_to_tensor, outermost, static_shape
from jitflow.build.graph import Graph
from jitflow.build.importing import apply_scopes
from jitflow.build.tensor import Tensor
from jitflow.build.variables import FROZEN_ATTR, INITIALIZER_ATTR
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, OpError
from jitflow.formats.model_files import Signature
from jitflow.graph.functions import Library
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, Port
from jitflow.graph.order import by_index
from jitflow.graph.prefixing import COLOCATION_ATTR, Prefixer
from jitflow.model.initialising import plan_initialisation
from jitflow.model.restoring import (
    add_constant,
    add_table_import,
    copy_constant_inputs,
    is_holder,
    read_state,
    shared_name,
)
from jitflow.model.stored import StoredModel
from jitflow.ops.attrs import Attrs, FunctionAttr
from jitflow.ops.static import compatible, shape_text
from jitflow.passes.prune import TARGET_ATTR, Request
from jitflow.passes.unsupported import find_unsupported

_LEFT_BEHIND = (COLOCATION_ATTR, TARGET_ATTR, INITIALIZER_ATTR)


class Embedding:
    """One model's state in one graph. It holds names, not nodes, so that it does not keep the graph alive."""

    def __init__(self, model: StoredModel, overridden_ops: Collection[str], graph: Graph) -> None:
        self._model = model
        self._prefix = graph._unique_scope_name("model") + "/"
        self._holder_names: dict[tuple[str, str, str], str] = {}
        with outermost(graph), changed(prefix=""):
            self._ready_id = self._add_state(graph, overridden_ops)._id

    def is_in(self, graph: Graph) -> bool:
        """Return False if the state was added within a step that then failed, and was removed with it."""
        name = f"{self._prefix}ready"
        return name in graph and graph._node(name)._id == self._ready_id

    def apply(self, graph: Graph, signature: Signature, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
        feeds = tuple(signature.inputs[key] for key in inputs)
        flat = self._model.flattened(Request(feeds, tuple(signature.outputs.values())), BodiesWithGradients)
        if unfed := find_unsupported(flat).feeds:
            keys = {name: key for key, name in signature.inputs.items()}
            names = ", ".join(keys.get(f"{node.name}:0", node.name) for node in unfed)
            raise InvalidArgumentError(f"the model also needs these inputs: {names}")
        arguments = zip(inputs.items(), by_index(flat, "_Arg"), strict=True)
        tensors = [_argument(key, value, node) for (key, value), node in arguments]
        ports = self._copy(graph, flat, tensors, graph._unique_scope_name(f"{self._prefix}call") + "/")
        results = [ports.of(node.inputs[0]) for node in by_index(flat, "_Retval")]
        for port in results:
            graph._scope.record_imported_effects(port.node)
        return {
            key: graph._output(*graph._scope.capture(port))
            for key, port in zip(signature.outputs, results, strict=True)
        }

    def _add_state(self, graph: Graph, overridden_ops: Collection[str]) -> Node:
        """Return a node that sets the loaded values and then runs the model's init ops."""
        initialisation = plan_initialisation(self._model, overridden_ops)
        state = read_state(self._model, initialisation.unset)
        for node in state.frozen & state.variables.keys():
            self._holder(graph, node).attrs[FROZEN_ATTR] = True
        steps = [_add_initializer(self._holder(graph, node), value) for node, value in state.variables.items()]
        steps += [add_table_import(self._holder(graph, node), *items) for node, items in state.tables.items()]
        restored = graph.add_node("NoOp", name=f"{self._prefix}restored", control_inputs=steps)
        # A graph that jitflow wrote has initial values of its own, which count if it has no checkpoint.
        own = tuple(node.name for node in self._model.graph.nodes if node.attrs.get(INITIALIZER_ATTR) and not steps)
        ends = [restored]
        for flat in filter(None, [self._model.flattened(Request(targets=own)) if own else None, initialisation.graph]):
            with changed(graph=graph, controls=tuple(ends)):
                clones = self._copy(graph, flat, [], f"{self._prefix}init/")
            ends += [clone for node, clone in clones.nodes.items() if TARGET_ATTR in node.attrs]
        return graph.add_node("NoOp", [], {INITIALIZER_ATTR: True}, name=f"{self._prefix}ready", control_inputs=ends)

    def _copy(self, graph: Graph, flat: DataflowGraph, arguments: Sequence[Tensor], prefix: str) -> _Clones:
        """Copy the model's nodes into the current loop or branch. They read `arguments` in place of their feeds."""
        clones = _Clones(dict(zip(by_index(flat, "_Arg"), arguments, strict=True)))
        added = []
        for node in flat.nodes:
            if is_holder(node) and not node.control_inputs:
                clones.nodes[node] = self._holder(graph, node)
            elif node.op not in ("_Arg", "_Retval"):
                clones.nodes[node] = self._clone(graph, node, prefix)
                added.append(node)
        # Only recursive calls and custom gradients still name functions.
        if callers := [clones.nodes[node] for node in added if any(_functions_in(node.attrs))]:
            prefixer = Prefixer(self._prefix, _library_for(callers, flat._library))
            graph._library = graph._library.merged(prefixer.functions())
            for clone in callers:
                clone.attrs = {name: prefixer.attr(value) for name, value in clone.attrs.items()}
        for node in added:
            for slot, port in enumerate(node.inputs):
                graph._set_input(clones.nodes[node], slot, clones.of(port))
            for source in node.control_inputs:
                graph.add_control_edge(clones.nodes.get(source) or clones.of(Port(source, 0)).node, clones.nodes[node])
        apply_scopes(graph, [clones.nodes[node] for node in added])
        return clones

    def _holder(self, graph: Graph, node: Node) -> Node:
        """Return the one node in `graph` for a model's variable, table or queue. Each use may add those it needs."""
        # A model may make one resource in several places, such as in each function that uses it.
        key = node.op, node.attrs.get("container") or "localhost", shared_name(node)
        name = self._holder_names.get(key, "")
        if name not in graph:
            with outermost(graph):
                clone = self._clone(graph, node, self._prefix)
                name = self._holder_names[key] = clone.name
                copy_constant_inputs(node, clone)
                apply_scopes(graph, [clone])
        return graph._node(name)

    def _clone(self, graph: Graph, node: Node, prefix: str) -> Node:
        clone = graph.copy_node(node, graph._unique_name(prefix + node.name))
        clone.device = clone._assigned_device = ""
        clone.attrs = {name: value for name, value in clone.attrs.items() if name not in _LEFT_BEHIND}
        if is_holder(node):
            clone.attrs["shared_name"] = self._prefix + shared_name(node)
        elif "frame_name" in clone.attrs:
            clone.attrs["frame_name"] = prefix + clone.attrs["frame_name"]
        return clone


class _Clones:
    def __init__(self, arguments: dict[Node, Tensor]) -> None:
        self.nodes: dict[Node, Node] = {}
        self._arguments = arguments

    def of(self, port: Port) -> Port:
        return (
            self._arguments[port.node]._port if port.node in self._arguments else Port(self.nodes[port.node], port.slot)
        )


def _functions_in(attrs: Attrs) -> Iterator[str]:
    waiting = list(attrs.values())
    for value in waiting:
        if isinstance(value, FunctionAttr):
            yield value.name
            waiting += value.attrs.values()
        elif isinstance(value, tuple):
            waiting += value


def _library_for(nodes: Sequence[Node], library: Library) -> Library:
    """Return the functions that `nodes` name, with all that those call, and their gradients."""
    loaders, waiting = {}, [name for node in nodes for name in _functions_in(node.attrs)]
    for name in waiting:
        if name in library and name not in loaders:
            loaders[name] = library.loaders[name]
            waiting += [each for spec in library.function(name).nodes for each in (spec.op, *_functions_in(spec.attrs))]
            waiting += [library.gradients[name]] if name in library.gradients else []
    return Library(loaders, {name: gradient for name, gradient in library.gradients.items() if name in loaders})


def _argument(key: str, value: Any, argument: Node) -> Tensor:
    try:
        tensor = convert_to_tensor(value, argument.attrs["T"])
    except OpError as error:
        raise InvalidArgumentError(f"the model's input '{key}': {error.message}") from None
    given, declared = static_shape(tensor), argument.attrs["shape"].dims
    if not compatible(given, declared) and not tensor.graph._scope.is_conditional:
        raise InvalidArgumentError(
            f"the model's input '{key}' has shape {shape_text(declared)}, not {shape_text(given)}"
        )
    return tensor


def _add_initializer(variable: Node, value: Array) -> Node:
    op = "AssignVariableOp" if variable.op == "VarHandleOp" else "Assign"
    inputs = [Port(variable, 0), add_constant(variable, "initial_value", value)]
    attrs = {"validate_shape": False, INITIALIZER_ATTR: True}
    return variable.graph.add_node(op, inputs, attrs, name=variable.graph._unique_name(f"{variable.name}/Assign"))
