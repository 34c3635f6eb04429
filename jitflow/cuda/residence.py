"""Decides which of a partition's nodes run on its GPU, and so which tensors are kept there."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.cuda.launchers import Launcher, launcher_of
from jitflow.graph.inference import static_of
from jitflow.graph.node import Edge, Node, NodeClass, Port, traits_of
from jitflow.ops.definition import DEFINED
from jitflow.ops.maths.elementwise import NATIVE_TYPES, STORED_TYPES
from jitflow.ops.static import element_count
from jitflow.passes.device_kinds import NOTE_ATTR

_FLOATS = (dtypes.float32, dtypes.float64)
MOST_INTEGERS_ON_HOST = 64


class Residence:
    """Decides where tensors live. Floats go to the GPU; other numbers only if they are many, or meet a tensor there."""

    def __init__(self, order: list[Node]) -> None:
        self.on_gpu: set[Port] = set()
        self.changing: set[Port] = set()  # ref variables and their reads, which show later updates
        self.launched: list[Node] = []
        self.routing: list[Node] = []  # nodes that pass on a device tensor without looking at it
        self.visiting: list[Node] = []  # host ops on variables that may be on the GPU
        self._variables = _variable_handles(order)
        for node in order:
            self._decide(node)

    def variable_slots(self, node: Node) -> list[int]:
        return [slot for slot, port in enumerate(node.inputs) if port in self._variables]

    def _decide(self, node: Node) -> None:
        launcher = launcher_of(node)
        outputs = [Port(node, slot) for slot in range(len(node._output_types))]
        forwards_variable = traits_of(node).alias and node.inputs[0] in self.changing
        self.changing.update(port for port in outputs if port.is_ref or forwards_variable)
        if node.attrs.get("_host"):
            return  # partitioning's own nodes, among which no copy may come
        if _is_router(node):
            if self._routes_on_gpu(node):
                self.routing.append(node)
                self.on_gpu.update(outputs[: 2 if node._node_class is NodeClass.SWITCH else 1])
        elif launcher and self._may_launch(launcher, node):
            self.launched.append(node)
            self.on_gpu.update(
                x for x in outputs if not launcher.measures and x.slot not in node.attrs.get("_host_outputs", ())
            )
        elif self.variable_slots(node) and node.op != "IdentityN":
            self.visiting.append(node)

    def can_launch(self, node: Node) -> bool:
        return dtypes.resource not in node._input_types and not self.obstacle(node)

    def obstacle(self, node: Node) -> str:
        """Return why no GPU kernel computes a node, or an empty string if one does."""
        launcher = launcher_of(node)
        if node._definition is not DEFINED.get(node.op):
            return "it is the program's own op"
        if not launcher:
            return "the op has no GPU kernel"
        host, usable = launcher.host_slots(node), STORED_TYPES if launcher.moves else NATIVE_TYPES
        types = [dtype for slot, dtype in enumerate(node._input_types) if slot not in host] + list(node._output_types)
        if others := [dtype for dtype in types if dtype not in usable]:
            return f"its GPU kernel does not take {others[0]}"
        return "" if launcher.accepts(node) else "its GPU kernel does not take these attributes, or it may raise"

    def _may_launch(self, launcher: Launcher, node: Node) -> bool:
        if launcher.is_async:
            return node._definition is not None and node.op in node.graph._custom_ops
        if self.obstacle(node):
            return False
        host = launcher.host_slots(node)
        data = [port for slot, port in enumerate(node.inputs) if slot not in host]
        if dtypes.resource in node._input_types:
            return len(self.variable_slots(node)) == node._input_types.count(dtypes.resource)
        return not self.on_gpu.isdisjoint(data) if launcher.measures else self._is_worth_it(node, data)

    def _is_worth_it(self, node: Node, data: list[Port]) -> bool:
        ports = data + [Port(node, slot) for slot in range(len(node._output_types))]
        return any((port.dtype and port.dtype.is_floating) or port in self.on_gpu or _is_large(port) for port in ports)

    def _routes_on_gpu(self, node: Node) -> bool:
        if node._node_class is NodeClass.MERGE:
            return _merges_on_gpu(node)
        source = node.inputs[0]
        if node._node_class in (NodeClass.ENTER, NodeClass.NEXT_ITERATION):
            if merges := [user for user in node.out_nodes if user._node_class is NodeClass.MERGE]:
                if not node.attrs.get("is_constant"):
                    return any(map(_merges_on_gpu, merges))
            elif source.dtype in _FLOATS and static_of(source).shape != () and source not in self.changing:
                return True  # copied once, before the loop
        return source in self.on_gpu


def note(node: Node, text: str) -> None:
    """Have `explain` say something of a node."""
    node.attrs = node.attrs | {NOTE_ATTR: text}


def routed_inputs(node: Node) -> range:
    return range(len(node.inputs) if node._node_class is NodeClass.MERGE else 1)


def _is_router(node: Node) -> bool:
    return node.op == "Merge" or traits_of(node).alias


def _merges_on_gpu(merge: Node) -> bool:
    """Return whether a Merge runs on the GPU. A loop's Merge must be where its Enter and NextIteration are."""
    ends = [port.node for port in merge.inputs if port.node._node_class in (NodeClass.ENTER, NodeClass.NEXT_ITERATION)]
    is_plain = all(_is_router(end) and (end.attrs.get("is_constant") or _merges_after(end) == 1) for end in ends)
    return merge.op == "Merge" and merge.attrs["T"] in _FLOATS and is_plain


def _merges_after(node: Node) -> int:
    return sum(user._node_class is NodeClass.MERGE for user in node.out_nodes)


def _is_large(port: Port) -> bool:
    return (element_count(static_of(port).shape) or 0) > MOST_INTEGERS_ON_HOST


def _variable_handles(order: list[Node]) -> set[Port]:
    """Return the tensors that may be handles of float variables."""
    waiting = [Port(node, 0) for node in order if node.op == "VarHandleOp" and node.attrs["dtype"] in _FLOATS]
    found = set(waiting)
    while waiting:
        port = waiting.pop()
        for edge in port.node.out_edges:
            if edge.src_output == port.slot:
                handles = set(_passed_on(edge)) - found
                found |= handles
                waiting += handles
    return found


def _passed_on(edge: Edge) -> list[Port]:
    """Return the outputs by which a handle may leave the node that it goes to."""
    if edge.dst.op == "IdentityN":
        return [Port(edge.dst, edge.dst_input)]
    return [Port(edge.dst, slot) for slot, dtype in enumerate(edge.dst._output_types) if dtype is dtypes.resource]
