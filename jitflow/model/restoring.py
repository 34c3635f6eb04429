"""Reads a model's state from its checkpoint.

The model's own restore op says which tensor goes into which variable or table. It is traced here rather than run:
that is quicker than compiling it, and the paths that it names are never opened.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from jitflow.dtypes import Array, as_dtype
from jitflow.errors import InvalidArgumentError, NotFoundError
from jitflow.formats.checkpoint import Checkpoint
from jitflow.formats.kinds import Kind
from jitflow.graph.evaluation import evaluate, is_evaluable
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass, Port, is_variable, traits_of
from jitflow.graph.order import topological_order
from jitflow.model.stored import StoredModel
from jitflow.ops.environment import Environment, Resources
from jitflow.ops.state.variables import resource_key
from jitflow.ops.static import compatible, shape_text
from jitflow.passes.prune import Request

_READ_OPS = ("Restore", "RestoreSlice", "RestoreV2")
_IMPORT_OPS = ("LookupTableImport", "LookupTableImportV2")
_MOST_NAMES_SHOWN = 20


@dataclass
class SavedState:
    """Keyed by the nodes that make the variables and tables, which may come from a function's body."""

    variables: dict[Node, Array] = field(default_factory=dict)
    tables: dict[Node, tuple[Array, Array]] = field(default_factory=dict)  # keys and values
    frozen: set[Node] = field(default_factory=set)  # the variables that TensorFlow 2's objects say are not trainable
    graph: DataflowGraph | None = None  # that of the nodes, which they do not keep alive


def read_state(model: StoredModel, unset: Collection[str] = ()) -> SavedState:
    """Return the saved values, but for the variables and tables whose shared names are in `unset`."""
    state = _saved_state(model)
    if unset:
        state.variables = {node: value for node, value in state.variables.items() if shared_name(node) not in unset}
        state.tables = {node: items for node, items in state.tables.items() if shared_name(node) not in unset}
    return state


def _saved_state(model: StoredModel) -> SavedState:
    if model.files.kind is Kind.ONNX:
        return SavedState({model.graph._node(name): value for name, value in model.take_weights().items()})
    if not model.files.restore_op:
        return _by_variable_name(model)
    flat = model.flattened(Request(targets=(model.files.restore_op,)))
    tracer = _Tracer(model.checkpoint)
    tracer.state.graph = flat
    for node in topological_order(flat.nodes):
        tracer.visit(node)
    if tracer.missing:
        raise _missing_error(model, tracer.missing)
    if objects := model.files.objects:
        tracer.state.frozen = {variable for variable, key in tracer.keys.items() if objects.is_frozen(key)}
    return tracer.state


def _by_variable_name(model: StoredModel) -> SavedState:
    """Read the checkpoint by the variables' own names.

    A meta graph may have no saver, as a TensorFlow Hub module's has not.
    """
    checkpoint = model.checkpoint
    if checkpoint is None:
        return SavedState()
    state = SavedState()
    for node in model.graph.nodes:
        if not is_variable(node):
            continue
        name, part = node.name, ""
        if name not in checkpoint and name in model.files.partitions:
            whole, part = model.files.partitions[name]
            name = whole if whole in checkpoint else name.rpartition("/")[0]  # Hub leaves outer scopes out
        if name in checkpoint:
            state.variables[node] = _fitted(node, checkpoint.read(name, part), checkpoint)
    return state


def _missing_error(model: StoredModel, names: list[str]) -> NotFoundError:
    listed = ", ".join(f"'{name}'" for name in names[:_MOST_NAMES_SHOWN])
    listed += f" and {len(names) - _MOST_NAMES_SHOWN} more" if len(names) > _MOST_NAMES_SHOWN else ""
    prefix = model.files.checkpoint_prefix
    if model.checkpoint is None:
        return NotFoundError(f"there is no checkpoint {prefix}.index, so these variables have no values: {listed}")
    return NotFoundError(f"the checkpoint {prefix} lacks these variables: {listed}", names[0])


class _Tracer:
    def __init__(self, checkpoint: Checkpoint | None) -> None:
        self.state = SavedState()
        self.missing: list[str] = []
        self.keys: dict[Node, str] = {}  # the checkpoint's name for each variable
        self._checkpoint = checkpoint
        self._keys_read: dict[Port, str] = {}
        self._values: dict[Port, Array] = {}
        self._absent: set[Node | Port] = set()  # what the checkpoint lacks, and what is computed from that
        self._restored: set[Node] = set()  # what depends on the checkpoint

    def visit(self, node: Node) -> None:
        values = [self._values[port] for port in node.inputs if port in self._values]
        is_restored = any(port.node in self._restored for port in node.inputs)
        if node._node_class is NodeClass.CONSTANT:
            self._values[Port(node, 0)] = node.attrs["value"]
        elif node.op in _READ_OPS:
            self._read(node)
        elif traits_of(node).assigns or node.op in _IMPORT_OPS:
            self._store(node, values)
        elif any(port in self._absent or port.node in self._absent for port in node.inputs):
            self._absent.add(node)
        elif len(values) == len(node.inputs) and is_evaluable(node) and (is_restored or node.op == "Identity"):
            # Some savers reshape, cast or join what they read.
            results = values if node.op == "Identity" else evaluate(node, values) or []
            self._values.update((Port(node, slot), result) for slot, result in enumerate(results))
            self._restored.update([node] * is_restored)
            if node.inputs and node.inputs[0] in self._keys_read:
                self._keys_read[Port(node, 0)] = self._keys_read[node.inputs[0]]

    def _read(self, node: Node) -> None:
        self._restored.add(node)
        for slot, (name, part) in enumerate(self._wanted(node)):
            if self._checkpoint is None or name not in self._checkpoint:
                self._absent.add(Port(node, slot))
            elif self._checkpoint.tensors[name].dtype.kind not in "OV":  # an iterator's state, say
                self._values[Port(node, slot)] = self._checkpoint.read(name, part)
                self._keys_read[Port(node, slot)] = name

    def _wanted(self, node: Node) -> Iterator[tuple[str, str]]:
        """Return the name and the slice of each tensor. The first input, a path, is ignored."""
        known = [self._values.get(port) for port in node.inputs[1:3]]
        lists = [value.ravel().tolist() for value in known if value is not None and value.dtype == object]
        if not lists or len(lists) < len(known) or len(lists[0]) != len(lists[-1]):
            raise node._error("the names of the tensors to restore must be constant strings, each with a slice")
        for name, part in zip(lists[0], lists[1] if len(lists) > 1 else [b""] * len(lists[0]), strict=True):
            yield name.decode("utf-8", "surrogateescape"), part.decode("utf-8", "replace")

    def _store(self, node: Node, values: list[Array]) -> None:
        holder = node.inputs[0].node
        while holder._node_class is NodeClass.IDENTITY:
            holder = holder.inputs[0].node
        if any(port in self._absent or port.node in self._absent for port in node.inputs[1:]):
            self.missing.append(holder.name)
        elif self._checkpoint is None or len(values) != len(node.inputs) - 1:
            return  # it is computed by an op that jitflow lacks, as a cuDNN layer's weights are
        elif is_variable(holder):
            is_checked = node.attrs.get("validate_shape", False) or holder.op == "VarHandleOp"
            self.state.variables[holder] = _fitted(holder, values[0], self._checkpoint, is_checked)
            if node.inputs[1] in self._keys_read:
                self.keys[holder] = self._keys_read[node.inputs[1]]
        elif node.op in _IMPORT_OPS and is_holder(holder):
            self.state.tables[holder] = values[0], values[1]


def _fitted(variable: Node, value: Array, checkpoint: Checkpoint, check_shape: bool = True) -> Array:
    dtype, shape = variable.attrs["dtype"], variable.attrs["shape"].dims
    if variable.op == "Variable":
        shape = shape or None  # this version writes an unknown shape as it does a scalar's
    if value.dtype != dtype.dtype or (check_shape and not compatible(value.shape, shape)):
        raise InvalidArgumentError(
            f"variable '{variable.name}' is {dtype} of shape {shape_text(shape)}, "
            f"but the checkpoint {checkpoint.prefix} has {value.dtype} of shape {list(value.shape)} for it",
            variable.name,
        )
    return value


def is_holder(node: Node) -> bool:
    """Return whether the node makes a variable, a table or a queue from nothing but constants."""
    if traits_of(node).table:  # a dense table's inputs are the keys that mark free buckets
        return all(port.node._node_class is NodeClass.CONSTANT for port in node.inputs)
    return node._definition is not None and node._definition.source


def copy_constant_inputs(holder: Node, clone: Node) -> None:
    for slot, port in enumerate(holder.inputs):
        clone.graph._set_input(clone, slot, add_constant(clone, "key", port.node.attrs["value"]))


def shared_name(holder: Node) -> str:
    """Return what a session knows the variable or table by."""
    environment = Environment(Resources(), holder.name, "")
    return resource_key(holder.op, environment, "", holder.attrs.get("shared_name", ""))[-1]


def add_constant(owner: Node, label: str, value: Array) -> Port:
    value.flags.writeable = False
    graph, attrs = owner.graph, {"value": value, "dtype": as_dtype(value.dtype)}
    return Port(graph.add_node("Const", [], attrs, name=graph._unique_name(f"{owner.name}/{label}")), 0)


def add_table_import(table: Node, keys: Array, values: Array) -> Node:
    """Add, to the table's graph, a node that fills it."""
    inputs = [Port(table, 0), add_constant(table, "keys", keys), add_constant(table, "values", values)]
    op = "LookupTableImport" if inputs[0].is_ref else "LookupTableImportV2"
    return table.graph.add_node(op, inputs, name=table.graph._unique_name(f"{table.name}/restore"))
