"""The places where a node can be built: outside all control flow, in a loop's frame, or behind a Switch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.graph.effects import Resource, Use, uses_behind, uses_of
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import CONTROL_SLOT, Node, Port
from jitflow.graph.order import ancestors
from jitflow.ops.attrs import Attrs

if TYPE_CHECKING:
    from jitflow.graph.lowering import Construct


class Scope:
    """Adds nodes so that they run exactly when the scope does. This class is the outermost scope."""

    def __init__(self, graph: DataflowGraph, parent: Scope | None = None) -> None:
        self._graph: Callable[[], Any] = graph._reference
        self.parent = parent
        self.homes: dict[Node | Port, Scope] = parent.homes if parent else {}  # lacks what is in the outermost scope
        self.in_loop: bool = parent.in_loop if parent else False
        self.is_conditional: bool = parent.is_conditional if parent else False  # inside a branch inside a loop
        self.constructs: list[Construct] = []  # the loops and conds directly inside, in the order built
        self.uses: list[tuple[Resource, Use]] = []  # in written order
        self.imported: dict[Node, bool] = {}  # for each node imported here, whether its effects are among `uses`
        self.description = "the graph"
        self._nested: list[Scope] = parent._nested if parent else []  # all the scopes within the outermost
        if parent:
            self._nested.append(self)

    @property
    def graph(self) -> DataflowGraph:
        return self._graph()

    def discard(self) -> None:
        """Break the cycles between this outermost scope and the scopes and constructs within it. Their nodes stay."""
        for scope in [self, *self._nested]:
            if isinstance(scope, _Inner):
                vars(scope.construct).clear()
            vars(scope).clear()

    def home(self, value: Port | Node) -> Scope | None:
        """Return the scope that an output or a node belongs to, or None for the outermost."""
        return self.homes.get(value) or (self.homes.get(value.node) if isinstance(value, Port) else None)

    def capture(self, port: Port) -> Port:
        """Return `port`, which may belong to a scope around this one, as the nodes in this one read it."""
        if self.homes and (home := self.home(port)):
            raise _escaped(f"tensor '{port.name}'", port.node, home)
        return port

    def capture_control(self, node: Node) -> Node:
        """Return a node that the nodes in this scope can wait for in place of `node`."""
        if home := self.home(node):
            raise _escaped(f"node '{node.name}'", node, home)
        return node

    def pivot(self) -> Node | None:
        """Return a node that runs exactly when the scope does, for the nodes that no input ties to it."""
        return None

    def ties(self, port: Port) -> bool:
        """Return whether a node that reads `port`, captured, runs only when this scope does."""
        return True

    def add(
        self,
        op: str,
        inputs: Sequence[Port],
        attrs: Attrs | None = None,
        *,
        name: str,
        controls: Iterable[Node] = (),
        device: str = "",
        is_loaded: bool = False,
    ) -> Node:
        """Add a node that may read from the scopes around this one. `name` gets a suffix if it is taken."""
        inputs = [self.capture(port) for port in inputs]
        controls = [self.capture_control(node) for node in controls]
        name = self.graph._unique_name(name)
        node = self.graph.add_node(
            op, inputs, attrs, name=name, control_inputs=controls, device=device, _is_loaded=is_loaded
        )
        self.adopt(node)
        return node

    def adopt(self, node: Node) -> None:
        """Take in a node whose inputs are already captured."""
        if self.parent:
            self.homes[node] = self
        if any(map(self.ties, node.inputs)) or any(
            self.ties(Port(producer, CONTROL_SLOT)) for producer in node.control_inputs
        ):
            return
        if pivot := self.pivot():
            self.graph.add_control_edge(pivot, node)

    def constant(self, value: Any, name: str, controls: Iterable[Node] = ()) -> Port:
        array = np.asarray(value)
        attrs = {"value": array, "dtype": dtypes.as_dtype(array.dtype)}
        return Port(self.add("Const", [], attrs, name=name, controls=controls), 0)

    def record_effects(self, node: Node) -> None:
        """Have `node`'s side effects, if any, happen in written order, and even if nothing uses its results."""
        self.uses += uses_of(node).items()

    def record_imported_effects(self, result: Node) -> None:
        """Record the effects of an imported node and of those that it needs. Others, such as a saver, never run."""
        if self.imported.get(result) is False:
            found = ancestors([result], lambda node: [n for n in node.in_nodes if self.imported.get(n) is False])
            self.imported |= dict.fromkeys(found, True)
            self.uses += uses_behind(result, sorted(found, key=lambda node: node._id), self.imported).items()

    def mark(self) -> tuple[int, int, int]:
        return len(self.constructs), len(self.uses), len(self.homes)

    def rewind(self, mark: tuple[int, int, int]) -> None:
        """Forget what was built here since `mark`, whose nodes are being removed from the graph."""
        del self.constructs[mark[0] :], self.uses[mark[1] :]
        while len(self.homes) > mark[2]:
            self.homes.popitem()


class _Inner(Scope):
    parent: Scope

    def __init__(self, parent: Scope, construct: Construct, description: str) -> None:
        super().__init__(parent.graph, parent)
        self.construct = construct
        self.description = f"{description} '{construct.name}'"
        self._pivot: Node | None = None

    def capture(self, port: Port) -> Port:
        return port if self.home(port) is self else self._bring_in(port)

    def capture_control(self, node: Node) -> Node:
        return node if self.home(node) is self else self.parent.capture_control(node)

    def ties(self, port: Port) -> bool:
        return self.home(port) is self

    def pivot(self) -> Node:
        if self._pivot is None or not is_present(self._pivot):
            self._pivot = self._make_pivot()
        return self._pivot

    def _make_pivot(self) -> Node:
        # A control edge from a Switch is live on both sides, so it has to come from an Identity of one side.
        guard = self._guard()
        return self.add("Identity", [guard], name=f"{self.construct.name}/pivot", device=guard.node.device)

    def _guard(self) -> Port:
        """Return an output that is live exactly when this scope runs."""
        raise NotImplementedError

    def _bring_in(self, port: Port) -> Port:
        raise NotImplementedError


class LoopHead(_Inner):
    """A loop's frame, which runs once more than its body does and holds its condition."""

    def __init__(self, parent: Scope, construct: Construct) -> None:
        super().__init__(parent, construct, "the condition of loop")
        self.in_loop = True
        self.merges: list[Node] = []

    def capture_control(self, node: Node) -> Node:
        if self.home(node) is self:
            return node
        return self.capture(self.parent.constant(True, f"{self.construct.name}/after", [node])).node

    def ties(self, port: Port) -> bool:
        return self.home(port) is self and port.node.attrs.get("frame_name") != self.construct.name

    def _make_pivot(self) -> Node:
        return self.merges[0]

    def _bring_in(self, port: Port) -> Port:
        return Port(self.construct.entrance(port), 0)


class LoopBody(_Inner):
    """A loop's body. It reads its frame's values as they are, so they do not tie a node to it."""

    def __init__(self, parent: LoopHead, construct: Construct) -> None:
        super().__init__(parent, construct, "the body of loop")
        self.switches: list[Node] = []

    def _guard(self) -> Port:
        return Port(self.switches[0], 1)

    def _bring_in(self, port: Port) -> Port:
        return self.parent.capture(port)


class Branch(_Inner):
    """One side of a cond: `side` is the Switch output that it reads, 1 for true."""

    def __init__(self, parent: Scope, construct: Construct, side: int) -> None:
        super().__init__(parent, construct, f"the {'true' if side else 'false'} branch of")
        self.side = side
        self.is_conditional = parent.in_loop

    def _guard(self) -> Port:
        return self._bring_in(self.construct.predicate)

    def _bring_in(self, port: Port) -> Port:
        return Port(self.construct.entrance(port), self.side)


def is_present(node: Node) -> bool:
    """Return whether `node` is still in its graph. One that was built for a step that failed is not."""
    return node.graph._has_node(node)


def _escaped(what: str, node: Node, home: Scope) -> InvalidArgumentError:
    message = f"{what} belongs to {home.description} and cannot be used outside it; return it from there instead"
    return InvalidArgumentError(message, node.name)
