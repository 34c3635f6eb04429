"""The graph that users build: a `DataflowGraph` with tensors, variables and scopes."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from jitflow.build.attrs import typed_attrs
from jitflow.build.context import enter_graph, leave_graph
from jitflow.build.node_cache import NodeCache
from jitflow.build.shapes import Provisional, forget_shapes
from jitflow.build.tensor import Tensor
from jitflow.build.variables import Variable
from jitflow.display import Picture, Pictured
from jitflow.errors import InvalidArgumentError
from jitflow.graph.functions import Library
from jitflow.graph.graph import DataflowGraph, split_tensor_name
from jitflow.graph.importer import import_nodes
from jitflow.graph.node import Edge, Node, Port
from jitflow.graph.scopes import Scope
from jitflow.ops.attrs import Attrs

NodeLike = Node | Tensor | str  # a node, one of its outputs, or the name of either


class Graph(DataflowGraph, Pictured):
    """`with graph:` makes it the graph that new ops go into, for this task or thread. It can be entered again.

    `graph["a"]` is a node, and `graph["a:0"]` a tensor. The methods for surgery take nodes, tensors or their names.
    """

    def __init__(self) -> None:
        self._set_up(is_users=True, is_shown=True)

    @classmethod
    def _internal(cls, *, is_shown: bool = False) -> Self:
        """Return an empty graph that is freed as soon as neither it nor any of its tensors is held.

        If it `is_shown` to users, the copies that they make of it are theirs, as if made by `Graph()`.
        """
        graph = cls.__new__(cls)
        graph._set_up(is_users=False, is_shown=is_shown)
        return graph

    def _set_up(self, *, is_users: bool, is_shown: bool) -> None:
        super().__init__()
        self._is_shown = is_shown
        if is_users:
            self._reference = lambda: self  # a user may keep nothing but a node, such as a training step
        self._lock = threading.RLock()  # held while an op or a whole loop is added; hold it to read a consistent graph
        self._outermost = Scope(self)
        self._scope = self._outermost  # the loop or branch being built, by the thread that holds the lock
        self._provisional = Provisional()
        self._seed: int | None = None  # for the random ops that are added from now on
        self._variable_objects: dict[Node, Variable] = {}
        self._node_cache = NodeCache(self, Tensor)
        self._reserved_names: set[str] = set()  # those of nodes that `Session.extend` has put beside this graph's
        self._tensors: MutableMapping[tuple[Node, int], Tensor] = {} if is_users else weakref.WeakValueDictionary()
        self._scope_names: dict[str, int] = {}

    def __enter__(self) -> Self:
        enter_graph(self)
        return self

    def __exit__(self, *_: object) -> None:
        leave_graph()

    @property
    def variables(self) -> list[Variable]:
        """Return the resource variables, imported ones included, in the order in which they were added."""
        return [Variable._of_node(node) for node in self.nodes if node.op == "VarHandleOp"]

    def __getitem__(self, name: str) -> Any:
        """Return the node `"a"`, or its output `"a:0"`. What is imported into a loop or branch runs once looked up."""
        found = super().__getitem__(name)
        node = found if isinstance(found, Node) else found.node
        if home := self._outermost.home(node):
            with self._lock:
                home.record_imported_effects(node)
        return found

    def _output(self, node: Node, slot: int) -> Tensor:
        tensor = self._tensors.get((node, slot))
        if tensor is None:
            tensor = Tensor(self, node, slot)
            tensor = self._tensors.setdefault(tensor._port, tensor)
        return tensor

    def to_graph_def(self) -> Any:
        """Return the graph as a GraphDef, which TensorFlow can run unless it has user ops."""
        from jitflow.formats.graph_def import to_graph_def

        with self._lock:
            return to_graph_def(self)

    def picture(self, scope: str = "") -> Picture:
        """Return loops and name scopes as nested boxes. Given a name scope, only that is drawn, in more detail."""
        from jitflow.pictures.graphs import draw_graphs

        with self._lock:
            return draw_graphs([self], scope)

    def add_node(
        self,
        op: Any,
        inputs: Sequence[Any] | None = None,
        attrs: Attrs | None = None,
        *,
        name: str | None = None,
        control_inputs: Iterable[Node] = (),
        device: str = "",
        _is_loaded: bool = False,
    ) -> Node:
        """Add a node as it is, with no scope applied. `op` is an op type, or a NodeDef that says all the rest."""
        if not isinstance(op, str):
            from jitflow.formats.nodes import decode_node

            return import_nodes(self, [decode_node(op)], Library())[0]
        ports = inputs and [value if type(value) is Port else self._as_port(value) for value in inputs]
        controls = [self._as_node(value) for value in control_inputs]
        if attrs and (definition := self._find_op(op)):
            attrs = typed_attrs(definition, attrs)
        return super().add_node(
            op, ports, attrs, name=name, control_inputs=controls, device=device, _is_loaded=_is_loaded
        )

    def copy_node(self, node: NodeLike, name: str | None = None) -> Node:
        return super().copy_node(self._as_node(node), name)

    def add_edge(self, src: NodeLike, src_output: int, dst: NodeLike, dst_input: int) -> Edge:
        edge = super().add_edge(self._as_node(src), src_output, self._as_node(dst), dst_input)
        if edge.dst._statics is not None:
            forget_shapes(edge.dst)
        return edge

    def add_control_edge(self, src: NodeLike, dst: NodeLike) -> Edge:
        """Have `dst` wait for `src`."""
        return super().add_control_edge(self._as_node(src), self._as_node(dst))

    def _set_input(self, node: Node, slot: int, port: Port) -> None:
        """Connect `port` to an input.

        Unlike `add_edge`, it keeps the static shapes, so `port` must be like what it replaces.
        """
        statics, node._statics = node._statics, None
        try:
            super()._set_input(node, slot, port)
        finally:
            node._statics = statics

    def _as_node(self, value: NodeLike) -> Node:
        if isinstance(value, Node):
            return value
        return self._node(split_tensor_name(value)[0]) if isinstance(value, str) else self._as_port(value).node

    def _as_port(self, value: Any) -> Port:
        if isinstance(value, str):
            return self._port(value)
        if isinstance(value, Node):
            return Port(value, 0)
        if not isinstance(value, Tensor | Port):
            raise InvalidArgumentError(f"expected a tensor, a node or the name of one, got {value!r:.60}")
        return Port(value.node, value.slot)

    def _detached_clone(self, node: Node) -> Node:
        """Return a node outside the graph that keeps `node`'s attrs and static shapes as they are now."""
        clone = self._clone(node, node._id, node.name)
        clone._statics = node._statics
        return clone

    def _add_clone(self, model: Node, inputs: list[Port], name: str) -> Node:
        """Add a node like `model`, with no checks: `inputs` must be like those that it had."""
        for port in inputs:
            self._check_member(port.node)
        node = Node(
            self, self._next_id, self._unique_name(name), model.op, model.attrs.copy(), model._definition, model._ports
        )
        self._check_name(node)
        self._insert(node)
        node.inputs, node._statics = inputs, model._statics
        for slot, (source, output) in enumerate(inputs):
            source.out_edges[Edge(source, output, node, slot)] = None
        return node

    def _new_empty(self) -> Self:
        return type(self)() if self._is_shown else self._internal()

    def __deepcopy__(self, _: object) -> Self:
        return self.copy()

    def remove_node(self, node: NodeLike) -> None:
        """Remove a node with all its edges."""
        node = self._as_node(node)
        super().remove_node(node)
        self._variable_objects.pop(node, None)
        for slot in range(len(node._output_types)):
            self._tensors.pop((node, slot), None)

    def _unique_name(self, name: str) -> str:
        candidate = super()._unique_name(name)
        while candidate in self._reserved_names:
            self._name_counts[name] = count = self._name_counts.get(name, 0) + 1
            candidate = super()._unique_name(f"{name}_{count}")
        return candidate

    def _unique_scope_name(self, name: str) -> str:
        """Return `name`, with a suffix if a node or an earlier scope has it."""
        candidate = name
        with self._lock:
            while candidate in self._scope_names or candidate in self or candidate in self._reserved_names:
                self._scope_names[name] = count = self._scope_names.get(name, 0) + 1
                candidate = f"{name}_{count}"
            self._scope_names[candidate] = 0
        return candidate

    @contextmanager
    def _building_in(self, scope: Scope) -> Iterator[None]:
        outer, self._scope = self._scope, scope
        try:
            yield
        finally:
            self._scope = outer

    def _transaction(self) -> _Transaction:
        """Return a context in which this thread alone builds. If it raises, the nodes added in it are removed."""
        return _Transaction(self)

    def _roll_back(self, node_count: int, name_count: int) -> None:
        for node in self._nodes_since(node_count):
            self.remove_node(node)
        while len(self._scope_names) > name_count:
            self._scope_names.popitem()
        self._name_counts.clear()
        self._provisional.roll_back()

    def __repr__(self) -> str:
        return f"<Graph of {len(self._nodes)} nodes>"


class _Transaction:
    __slots__ = ("_graph", "_mark", "_name_count", "_node_count")

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __enter__(self) -> None:
        graph = self._graph
        graph._lock.acquire()
        self._node_count, self._name_count, self._mark = len(graph._nodes), len(graph._scope_names), graph._scope.mark()

    def __exit__(self, kind: object, *_: object) -> None:
        graph = self._graph
        try:
            if kind is not None:
                graph._scope.rewind(self._mark)
                graph._roll_back(self._node_count, self._name_count)
        finally:
            graph._lock.release()
