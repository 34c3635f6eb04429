"""The graph: a set of uniquely named nodes, and the surgery that changes it."""

from __future__ import annotations

import re
import sys
import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NoReturn, Self, TypeVar

from jitflow.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, OpError
from jitflow.graph.functions import Library
from jitflow.graph.node import CONTROL_SLOT, UNCONNECTED, Edge, Node, NodeClass, Port
from jitflow.ops.attrs import Attrs, Shape
from jitflow.ops.definition import OpDef
from jitflow.ops.registry import find_op
from jitflow.ops.static import SymbolicShape

GRAPH_DEF_VERSION = 2474  # TensorFlow 2.22's

_NODE_NAME = re.compile(r"[A-Za-z0-9._][A-Za-z0-9_.\-/>]*")
_SOURCE_ID, _SINK_ID = 0, 1
_new_tuple = tuple.__new__  # the constructor of a NamedTuple takes twice as long

G = TypeVar("G", bound="DataflowGraph")


@dataclass(frozen=True)
class Versions:
    producer: int = GRAPH_DEF_VERSION
    min_consumer: int = 0
    bad_consumers: tuple[int, ...] = ()

    def merged(self, other: Versions) -> Versions:
        """Return the versions of a graph that has the nodes of both."""
        banned = tuple(dict.fromkeys(self.bad_consumers + other.bad_consumers))
        return Versions(min(self.producer, other.producer), max(self.min_consumer, other.min_consumer), banned)


def split_tensor_name(name: str) -> tuple[str, int | None]:
    """Split `"a:1"` into `("a", 1)`, and `"a"` into `("a", None)`."""
    node, colon, slot = name.rpartition(":")
    return (node, int(slot)) if colon and slot.isascii() and slot.isdigit() and len(slot) < 10 else (name, None)


class DataflowGraph:
    """Nodes joined by data and control edges. The builder's `Graph` adds tensors and scopes to it.

    Nodes do not keep their graph alive, and lose their edges and attrs when it goes. So reference counting alone frees
    a graph with its constants, and whoever needs a node must hold its graph too.
    """

    def __init__(self) -> None:
        self._versions = Versions()
        self._library = Library()
        self._custom_ops: dict[str, OpDef] = {}  # op types that only this graph knows
        self._revision = 0  # grows with every change
        self._inferred_revision = -1  # the last at which every node's statics were up to date
        self._variable_shapes: Mapping[str, Shape] = {}  # those that inference may rely on, by node name
        self._feed_sizes: Sequence[SymbolicShape] | None = None  # if they are given, inference names all sizes
        self._nodes: dict[str, Node] = {}
        self._reference: Callable[[], Any] = weakref.ref(self, partial(_unlink_nodes, self._nodes))
        self._next_id = _SINK_ID + 1
        self._name_counts: dict[str, int] = {}

    @property
    def nodes(self) -> list[Node]:
        """Return the nodes in the order in which they were added, without the source and the sink."""
        return list(self._nodes.values())

    @property
    def edges(self) -> list[Edge]:
        return [edge for node in self._nodes.values() for edge in node.out_edges]

    @property
    def source(self) -> Node:
        """Return a node with a control edge to each node that has no inputs. It is made anew, so it is never stale."""
        source = Node(self, _SOURCE_ID, "_SOURCE", "NoOp", {}, None, None)
        source._node_class = NodeClass.SOURCE
        firsts = [node for node in self._nodes.values() if not node.in_nodes] + [self.sink]
        source.out_edges = dict.fromkeys(Edge(source, CONTROL_SLOT, node, CONTROL_SLOT) for node in firsts)
        return source

    @property
    def sink(self) -> Node:
        """Return a node with a control edge from each node that nothing consumes."""
        sink = Node(self, _SINK_ID, "_SINK", "NoOp", {}, None, None)
        sink._node_class = NodeClass.SINK
        sink.control_inputs = dict.fromkeys(node for node in self._nodes.values() if not node.out_edges)
        return sink

    @property
    def _node_count(self) -> int:
        return len(self._nodes)

    def _nodes_since(self, node_count: int) -> list[Node]:
        """Return the nodes that were added after the graph had `node_count`, newest first."""
        return list(islice(reversed(self._nodes.values()), max(len(self._nodes) - node_count, 0)))

    def __contains__(self, name: str) -> bool:
        return name in self._nodes

    def _has_node(self, node: Node) -> bool:
        return self._nodes.get(node.name) is node

    def __getitem__(self, name: str) -> Any:
        """Return the node `"a"`, or its output `"a:0"`."""
        return self._node(name) if split_tensor_name(name)[1] is None else self._output(*self._port(name))

    def _output(self, node: Node, slot: int) -> Any:
        """Return an output as users see it."""
        return Port(node, slot)

    def _node(self, name: str) -> Node:
        if name not in self._nodes:
            raise NotFoundError(f"the graph has no node named '{name}'{self._suggestion(name)}", name)
        return self._nodes[name]

    def _suggestion(self, name: str) -> str:
        """Suggest a node that has this name, but for its scopes or its capitals."""
        ending = f"/{name}".lower()
        alike = next((each for each in self._nodes if f"/{each}".lower().endswith(ending)), None)
        return f"; did you mean '{alike}'?" if alike else ""

    def _port(self, name: str) -> Port:
        """Return the output `"a:1"`; `"a"` stands for `"a:0"`."""
        node_name, slot = split_tensor_name(name)
        port = Port(self._node(node_name), slot or 0)
        _check_output(port)
        return port

    def _find_op(self, op: str) -> OpDef | None:
        return self._custom_ops.get(op) or find_op(op) or self._library.definition(op)

    def _unique_name(self, name: str) -> str:
        """Return `name`, or `name_1`, `name_2` and so on if it is taken."""
        candidate = name
        while candidate in self._nodes:
            self._name_counts[name] = count = self._name_counts.get(name, 0) + 1
            candidate = f"{name}_{count}"
        return candidate

    def add_node(
        self,
        op: str,
        inputs: Sequence[Any] | None = None,
        attrs: Attrs | None = None,
        *,
        name: str | None = None,
        control_inputs: Iterable[Node] = (),
        device: str = "",
        _is_loaded: bool = False,
    ) -> Node:
        """Add a node, or raise and change nothing.

        `inputs` are ports or tensors, and imply the type and length attrs; without them the node is left for
        `add_edge` to connect. A `name` must be free; without one the node is named after its op.
        A node that `_is_loaded` from a file may have a dtype that its kernel lacks, which fails the runs that need it.
        """
        name = self._unique_name(op) if name is None else name
        ports = [port if type(port) is Port else Port(port.node, port.slot) for port in inputs or ()]
        controls = list(control_inputs)
        node = Node(self, self._next_id, name, op, dict(attrs or {}), self._find_op(op), None)
        node.device = device
        self._check_name(node)
        if definition := node._definition:
            try:
                if ports:
                    node.attrs = definition.signature.implied_attrs([port.dtype for port in ports], node.attrs)
                node.attrs = definition.complete_attrs(node.attrs)
                node._ports = definition.ports(node.attrs)
                if node._ports.unsupported_attr and not _is_loaded:
                    definition.signature.check_type(node._ports.unsupported_attr, node.attrs)
            except OpError as error:
                raise node._error(error.message) from None
            except TypeError:
                raise node._error("an attr that gives a list's length or dtypes is of the wrong kind") from None
            node.inputs = [UNCONNECTED] * len(node._input_types)
            if inputs is not None and len(ports) != len(node.inputs):
                raise node._error(f"takes {len(node.inputs)} inputs, but was given {len(ports)}")
        for slot, port in enumerate(ports):
            self._check_edge(port, node, slot)
        for control in controls:
            self._check_member(control)
        self._insert(node)
        node.inputs = ports or node.inputs
        for slot, port in enumerate(ports):
            port.node.out_edges[Edge(port.node, port.slot, node, slot)] = None
        for control in controls:
            self.add_control_edge(control, node)
        return node

    def copy_node(self, node: Node, name: str | None = None) -> Node:
        """Add a clone of `node`, which may belong to another graph, without its edges."""
        clone = self._clone(node, self._next_id, self._unique_name(node.name) if name is None else name)
        self._check_name(clone)
        self._insert(clone)
        return clone

    def _rename(self, node: Node, name: str) -> None:
        self._check_member(node)
        if name in self._nodes:
            raise node._error(f"the graph already has a node named '{name}'")
        self._nodes[name] = self._nodes.pop(node.name)
        node.name = name
        self._revision += 1

    def remove_node(self, node: Node) -> None:
        """Remove `node` with all its edges."""
        self._check_member(node)
        for edge in list(node.out_edges):
            self.remove_edge(edge)
        for slot, (src, src_output) in enumerate(node.inputs):
            if src is not None:
                del src.out_edges[_new_tuple(Edge, (src, src_output, node, slot))]
        for src in node.control_inputs:
            del src.out_edges[_new_tuple(Edge, (src, CONTROL_SLOT, node, CONTROL_SLOT))]
        node.inputs, node.control_inputs = [UNCONNECTED] * len(node.inputs), {}
        del self._nodes[node.name]
        self._revision += 1

    def add_edge(self, src: Node, src_output: int, dst: Node, dst_input: int) -> Edge:
        """Connect an output to an input that is not yet connected."""
        if src_output == dst_input == CONTROL_SLOT:
            return self.add_control_edge(src, dst)
        self._check_member(dst)
        port = _new_tuple(Port, (src, src_output))
        self._check_edge(port, dst, dst_input)
        if dst_input >= len(dst.inputs):
            dst.inputs += [UNCONNECTED] * (dst_input + 1 - len(dst.inputs))
        if dst.inputs[dst_input] is not UNCONNECTED:
            raise dst._error(f"input {dst_input} already comes from '{dst.inputs[dst_input].name}'")
        dst.inputs[dst_input] = port
        edge = _new_tuple(Edge, (src, src_output, dst, dst_input))
        src.out_edges[edge] = None
        self._revision += 1
        return edge

    def add_control_edge(self, src: Node, dst: Node) -> Edge:
        self._check_member(src)
        self._check_member(dst)
        edge = Edge(src, CONTROL_SLOT, dst, CONTROL_SLOT)
        src.out_edges[edge] = dst.control_inputs[src] = None
        self._revision += 1
        return edge

    def remove_edge(self, edge: Edge) -> None:
        """Remove one of `edges`. The input that it fed is left unconnected."""
        self._check_member(edge.src)
        if edge not in edge.src.out_edges:
            raise NotFoundError(f"there is no such edge from '{edge.src.name}' to '{edge.dst.name}'")
        del edge.src.out_edges[edge]
        if edge.is_control:
            del edge.dst.control_inputs[edge.src]
        else:
            edge.dst.inputs[edge.dst_input] = UNCONNECTED
        self._revision += 1

    def _set_input(self, node: Node, slot: int, port: Port) -> None:
        """Connect `port` to an input, in place of what was there."""
        self._check_edge(port, node, slot)
        if slot < len(node.inputs) and node.inputs[slot] is not UNCONNECTED:
            self.remove_edge(Edge(*node.inputs[slot], node, slot))
        self.add_edge(*port, node, slot)

    def _move_edge(self, edge: Edge, port: Port) -> None:
        """Make an edge start at `port`, or at its node if it is a control edge."""
        src, src_output, dst, slot = edge
        if src_output == CONTROL_SLOT:
            self.remove_edge(edge)
            self.add_control_edge(port.node, dst)
            return
        self._check_edge(port, dst, slot)
        del src.out_edges[edge]
        dst.inputs[slot] = port
        port.node.out_edges[_new_tuple(Edge, (*port, dst, slot))] = None
        self._revision += 1

    def _replace_uses(self, node: Node, new: Port | Mapping[int, Port], keep: Container[Node] = ()) -> None:
        """Move a node's users to `new`: one port for all its edges, or a port for each output that is to be replaced.

        The key of control edges is `CONTROL_SLOT`. The users in `keep` stay, and so does a port's own node.
        """
        for edge in list(node.out_edges):
            port = new if isinstance(new, Port) else new.get(edge.src_output)
            if port and edge.dst is not port.node and edge.dst not in keep:
                self._move_edge(edge, port)

    def copy(self, nodes: Iterable[Node] | None = None) -> Self:
        """Return a graph that shares nothing mutable with this one, or only `nodes` and the edges among them."""
        return self._copy_into(self._new_empty(), nodes)

    def _copy_into(self, graph: G, nodes: Iterable[Node] | None = None) -> G:
        """Make the empty `graph` a copy of this one, or of `nodes` and the edges among them, and return it."""
        graph._versions, graph._custom_ops, graph._next_id = self._versions, dict(self._custom_ops), self._next_id
        graph._library = self._library
        clones = {node: graph._clone(node, node._id, node.name) for node in (self.nodes if nodes is None else nodes)}
        graph._nodes.update({clone.name: clone for clone in clones.values()})
        _copy_edges(clones)
        return graph

    def _internal_copy(self, nodes: Iterable[Node] | None = None) -> Self:
        """Return a copy that is freed as soon as it is dropped, even if this graph is a user's."""
        return self._copy_into(self._internal(), nodes)

    @classmethod
    def _internal(cls) -> Self:
        return cls()

    def _new_empty(self) -> Self:
        return type(self)()

    def _clone(self, node: Node, id: int, name: str) -> Node:
        clone = Node(self, id, name, node.op, node.attrs.copy(), node._definition, node._ports)
        clone.device, clone._assigned_device, clone._origin = node.device, node._assigned_device, node._origin
        if len(clone.inputs) != len(node.inputs):  # as for an unknown op
            clone.inputs = [UNCONNECTED] * len(node.inputs)
        return clone

    def _insert(self, node: Node) -> None:
        self._nodes[node.name] = node
        self._next_id += 1
        self._revision += 1

    def _check_name(self, node: Node) -> None:
        if not _NODE_NAME.fullmatch(node.name):
            raise node._error("a node's name may hold only letters, digits and the characters . _ - / >")
        if node.name in self._nodes:
            raise node._error("the graph already has a node of this name")
        if not node.op:
            raise node._error("it has no op type")

    def _check_member(self, node: Node) -> None:
        if self._nodes.get(node.name) is not node:
            raise InvalidArgumentError(f"node '{node.name}' was removed, or belongs to another graph", node.name)

    def _check_edge(self, port: Port, dst: Node, slot: int) -> None:
        self._check_member(port.node)
        given, taken = port.node._ports, dst._ports
        if given and taken and 0 <= port.slot < len(given.output_types) and 0 <= slot < len(taken.input_types):  # noqa: SIM102
            if given.output_types[port.slot] is taken.input_types[slot] and not taken.ref_inputs:
                return
        _check_output(port, dst)
        if slot < 0 or (dst._ports and slot >= len(dst._input_types)):
            raise dst._error(f"has {len(dst._input_types)} inputs, so there is no input {slot}")
        if dst._ports is None or port.dtype is None:
            return
        if port.dtype is not dst._input_types[slot]:
            wanted = dst._input_types[slot]
            hint = "; use jf.cast" if wanted.itemsize and port.dtype.itemsize else ""
            raise dst._error(f"input {slot} must be {wanted}, but '{port.name}' is {port.dtype}{hint}")
        if slot in dst._ports.ref_inputs and not port.is_ref:
            raise dst._error(f"input {slot} must be a variable, but '{port.name}' is a value")


class _Freed:
    """Stands in for the edges and attrs of a node whose graph has been freed, and says so when it is used."""

    def _refuse(self, *_: object) -> NoReturn:
        raise FailedPreconditionError("this node's graph has been freed; keep the graph, not only its nodes")

    __iter__ = __reversed__ = __len__ = __contains__ = __getitem__ = __setitem__ = __eq__ = __or__ = __add__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # notebooks and `copy` probe for such names
            raise AttributeError(name)
        self._refuse()

    def __repr__(self) -> str:
        return "<freed with the node's graph>"


_FREED: Any = _Freed()


def _unlink_nodes(nodes: dict[str, Node], _: object, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
    """Break the cycles among a dead graph's nodes, and drop their values in case a traceback still holds a node."""
    if not is_exiting():
        for node in nodes.values():
            node.inputs = node.control_inputs = node.out_edges = node.attrs = node._statics = _FREED


def _check_output(port: Port, user: Node | None = None) -> None:
    if port.slot < 0 or (port.node._ports and port.slot >= len(port.node._output_types)):
        message = f"there is no tensor '{port.name}': its node has {len(port.node._output_types)} outputs"
        raise user._error(message) if user else InvalidArgumentError(message, port.node.name)


def _copy_edges(clones: Mapping[Node, Node]) -> None:
    new, clone_of = _new_tuple, clones.get
    for node, clone in clones.items():
        slot, inputs = 0, clone.inputs
        for src, src_output in node.inputs:
            if src_clone := clone_of(src):
                inputs[slot] = new(Port, (src_clone, src_output))
                src_clone.out_edges[new(Edge, (src_clone, src_output, clone, slot))] = None
            slot += 1  # noqa: SIM113
        for src in node.control_inputs:
            if src_clone := clone_of(src):
                clone.control_inputs[src_clone] = None
                src_clone.out_edges[new(Edge, (src_clone, CONTROL_SLOT, clone, CONTROL_SLOT))] = None
