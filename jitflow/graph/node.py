"""Nodes and the edges between them."""

from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from jitflow.dtypes import DType
from jitflow.errors import FailedPreconditionError, InvalidArgumentError, OpError
from jitflow.ops.definition import OpDef
from jitflow.ops.signature import Ports
from jitflow.ops.static import Static
from jitflow.ops.traits import NO_TRAITS, Traits

if TYPE_CHECKING:
    from jitflow.graph.graph import DataflowGraph

CONTROL_SLOT = -1


class NodeClass(Enum):
    """The kinds of node that the runtime treats specially."""

    SOURCE = auto()
    SINK = auto()
    SWITCH = auto()
    MERGE = auto()
    ENTER = auto()
    EXIT = auto()
    NEXT_ITERATION = auto()
    LOOP_COND = auto()
    CONTROL_TRIGGER = auto()
    SEND = auto()
    HOST_SEND = auto()
    RECV = auto()
    HOST_RECV = auto()
    CONSTANT = auto()
    VARIABLE = auto()
    IDENTITY = auto()
    GET_SESSION_HANDLE = auto()
    GET_SESSION_TENSOR = auto()
    DELETE_SESSION_TENSOR = auto()
    OTHER = auto()

    __hash__ = object.__hash__  # Enum's own is written in Python


_CLASS_OF_OP = {
    name: node_class
    for node_class, names in {
        NodeClass.SWITCH: "Switch RefSwitch",
        NodeClass.MERGE: "Merge RefMerge",
        NodeClass.ENTER: "Enter RefEnter",
        NodeClass.EXIT: "Exit RefExit",
        NodeClass.NEXT_ITERATION: "NextIteration RefNextIteration",
        NodeClass.LOOP_COND: "LoopCond",
        NodeClass.CONTROL_TRIGGER: "ControlTrigger",
        NodeClass.SEND: "_Send",
        NodeClass.HOST_SEND: "_HostSend",
        NodeClass.RECV: "_Recv",
        NodeClass.HOST_RECV: "_HostRecv",
        NodeClass.CONSTANT: "Const HostConst",
        NodeClass.VARIABLE: "Variable VariableV2",
        NodeClass.IDENTITY: "Identity RefIdentity",
        NodeClass.GET_SESSION_HANDLE: "GetSessionHandle GetSessionHandleV2",
        NodeClass.GET_SESSION_TENSOR: "GetSessionTensor",
        NodeClass.DELETE_SESSION_TENSOR: "DeleteSessionTensor",
    }.items()
    for name in names.split()
}
_OTHER = NodeClass.OTHER  # looking a member up in its Enum is slow
CONTROL_FLOW = (NodeClass.SWITCH, NodeClass.MERGE, NodeClass.ENTER, NodeClass.EXIT, NodeClass.NEXT_ITERATION)


class Port(NamedTuple):
    """One output of a node. Unlike the builder's tensors, ports compare as plain values."""

    node: Node
    slot: int

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.slot}"

    @property
    def dtype(self) -> DType | None:
        """Return the dtype, or None if the node's op is unknown."""
        return self.node._ports.output_types[self.slot] if self.node._ports else None

    @property
    def is_ref(self) -> bool:
        return self.node._ports is not None and self.slot in self.node._ports.ref_outputs


class Edge(NamedTuple):
    src: Node
    src_output: int
    dst: Node
    dst_input: int

    @property
    def is_control(self) -> bool:
        return self.src_output == CONTROL_SLOT


class Node:
    """One op in a graph. Its inputs and edges are changed through the graph."""

    # Users hold nodes, so what only the compiler needs has an underscore. All of jitflow may use those names.
    __slots__ = (
        "_assigned_device",
        "_definition",
        "_graph",
        "_id",
        "_node_class",
        "_origin",
        "_ports",
        "_statics",
        "attrs",
        "control_inputs",
        "device",
        "inputs",
        "name",
        "op",
        "out_edges",
    )

    def __init__(
        self,
        graph: DataflowGraph,
        id: int,
        name: str,
        op: str,
        attrs: dict[str, Any],
        definition: OpDef | None,
        ports: Ports | None,
    ) -> None:
        self._graph = graph._reference
        self._id = id  # never reused within a graph, and kept by its copies
        self.name = name
        self.op = op
        self.attrs = attrs
        self._definition = definition  # None, as `_ports` is, for an op type that jitflow lacks
        self._ports = ports
        self._node_class = _CLASS_OF_OP.get(op, _OTHER)
        self.device = ""  # as requested
        self._assigned_device = ""  # as placed
        self._origin: tuple[str, int] | None = None  # the file and line that built the node
        self._statics: list[Static] | None = None  # for each output, once shapes have been inferred
        self.inputs: list[Port] = [UNCONNECTED] * len(ports.input_types) if ports else []
        self.control_inputs: dict[Node, None] = {}  # dicts serve as ordered sets
        self.out_edges: dict[Edge, None] = {}

    @property
    def graph(self) -> DataflowGraph:
        """Return the graph that the node was added to."""
        graph = self._graph()
        if graph is None:
            raise self._error("its graph has been freed; keep the graph, not only its nodes", FailedPreconditionError)
        return graph

    @property
    def _input_types(self) -> tuple[DType, ...]:
        return self._ports.input_types if self._ports else ()

    @property
    def _output_types(self) -> tuple[DType, ...]:
        return self._ports.output_types if self._ports else ()

    @property
    def outputs(self) -> list[Any]:
        """Return what `graph["name:0"]` and so on give."""
        return [self.graph._output(self, slot) for slot in range(len(self._output_types))]

    @property
    def in_edges(self) -> list[Edge]:
        data = [Edge(*port, self, slot) for slot, port in enumerate(self.inputs) if port is not UNCONNECTED]
        return data + [Edge(node, CONTROL_SLOT, self, CONTROL_SLOT) for node in self.control_inputs]

    @property
    def in_nodes(self) -> list[Node]:
        """Return the node at the far end of each edge in, repeats included."""
        nodes = []
        for node, _ in self.inputs:  # a plain loop is the quickest for so few, and every walk over a graph comes here
            if node is not None:
                nodes.append(node)
        if self.control_inputs:
            nodes += self.control_inputs
        return nodes

    @property
    def out_nodes(self) -> list[Node]:
        return [edge.dst for edge in self.out_edges]

    @property
    def _is_control_flow(self) -> bool:
        return self._node_class in CONTROL_FLOW

    @property
    def _is_stateful(self) -> bool:
        """Return whether the node has, reads or changes state. An unknown op is taken to."""
        if self._definition is None or self._ports is None:
            return True
        return self._definition.stateful or bool(self._ports.ref_inputs)

    def _error(self, message: str, kind: type[OpError] = InvalidArgumentError) -> OpError:
        """Return an error that names this node. The line that built it goes in a note, which a client need not see."""
        error = kind(f"node '{self.name}' ({self.op}): {message}", self.name)
        if self._origin:
            error.add_note(f"The node was built at {self._origin[0]}:{self._origin[1]}")
        return error

    def __repr__(self) -> str:
        return f"<Node {self.name!r} {self.op}>"


UNCONNECTED = Port(None, 0)  # type: ignore[arg-type]


def is_variable(node: Node) -> bool:
    """Return whether a node is a variable of either kind."""
    return traits_of(node).variable


def traits_of(node: Node) -> Traits:
    """Return the traits of a node's op. An unknown op has none."""
    return node._definition or NO_TRAITS
