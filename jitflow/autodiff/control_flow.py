"""Recovers the loops and conds of a graph from their Switch and Merge form, as scopes that nodes can be added to."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import permutations

from jitflow.build.graph import Graph
from jitflow.graph import frames
from jitflow.graph.loops import LoopVariable, is_loop_switch, switches_of
from jitflow.graph.lowering import Cond, Construct, Loop
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import back_edge_producers
from jitflow.graph.predicates import Predicate, Predicates
from jitflow.graph.scopes import Branch, LoopBody, LoopHead, Scope


class ExtensibleCond(Cond):
    """A cond whose branches stay open."""

    def __init__(self, outer: Scope, predicate: Port, name: str) -> None:
        Construct.__init__(self, outer, name, "")
        self.predicate = predicate
        self.branches = Branch(outer, self, 0), Branch(outer, self, 1)

    def join(self, ports: Sequence[Port]) -> Port:
        """Return the one of `ports`, false first, whose branch is taken."""
        inputs = [branch.capture(port) for branch, port in zip(self.branches, ports, strict=True)]
        return Port(self._join(self.outer, "Merge", inputs), 0)


class ExtensibleLoop(Loop):
    """A loop that can be given more variables."""

    def __init__(self, outer: Scope, name: str, parallel_iterations: int) -> None:
        Construct.__init__(self, outer, name, "")
        self.parallel_iterations = parallel_iterations
        self.variables = []
        self.frame = LoopHead(outer, self)
        self.body = LoopBody(self.frame, self)
        self.own_enters: list[Node] = []  # those that it was found with
        self.own_merges: list[Node] = []

    def count_down(self, count: Port) -> None:
        """Make a new loop run `count` times."""
        merge, zero = self._open(count), self.outer.constant(0, f"{self.name}/zero")
        test = self._add(self.frame, "Greater", [Port(merge, 0), zero])
        self.predicate = Port(self._add(self.frame, "LoopCond", [Port(test, 0)]), 0)
        self._advance(Port(self._switch(merge), 1), -1)

    def count_up(self, after: Sequence[Node]) -> Port:
        """Return the number of iterations, once `after` is done in each of them."""
        return self._advance(self.begin(self.outer.constant(0, f"{self.name}/zero")), 1, after)

    def _advance(self, counter: Port, by: int, after: Sequence[Node] = ()) -> Port:
        stride = self.body.constant(by, f"{self.name}/step")
        return self.end(counter, Port(self._add(self.body, "AddV2", [counter, stride], controls=after), 0))

    def begin(self, initial: Port) -> Port:
        """Add a variable, and return it as the body reads it."""
        return Port(self._switch(self._open(initial)), 1)

    def end(self, current: Port, updated: Port) -> Port:
        """Close a variable that `begin` gave, and give its last value."""
        variable = self._feed_back(current.node, updated)
        assert isinstance(self.graph, Graph)
        self.graph._provisional.relax([variable.merge])
        return Port(variable.exit, 0)

    def last_value(self, variable: LoopVariable) -> Port:
        """Give an Exit to a variable that has none, and return its output."""
        switch = next(iter(switches_of(variable.merge)), None) or self._switch(variable.merge)
        return Port(self._join(self.outer, "Exit", [Port(switch, 0)]), 0)


def carry(path: Sequence[Scope], port: Port, update: Callable[[Port], Port]) -> Port:
    """Return `port` once `update` has been applied to it each time that the last of these nested scopes runs."""
    if not path:
        return update(port)
    construct = construct_of(path[0])
    if isinstance(construct, ExtensibleLoop):
        current = construct.begin(port)
        return construct.end(current, carry(path[1:], current, update))
    assert isinstance(construct, ExtensibleCond)
    changed = carry(path[1:], path[0].capture(port), update)
    return construct.join([changed if branch is path[0] else port for branch in construct.branches])


def construct_of(scope: Scope) -> Construct | None:
    return getattr(scope, "construct", None)


def lineage(scope: Scope) -> list[Scope]:
    """Return the scopes from the outermost one to this."""
    scopes = [scope]
    while scopes[-1].parent:
        scopes.append(scopes[-1].parent)
    return scopes[::-1]


def _terms(scope: Scope) -> Predicate:
    """Return a scope's predicate: a literal for each recovered branch around it, and each other scope as it is."""
    return frozenset(
        (each.construct, bool(each.side))
        if isinstance(each, Branch) and isinstance(each.construct, ExtensibleCond)
        else each
        for each in lineage(scope)
    )


class _ScopePredicates(Predicates):
    """The predicate analysis, with each producer's predicate read off the scope that it has been given."""

    def __init__(self, home: Callable[[Port | Node], Scope]) -> None:
        self._home = home

    def __missing__(self, node: Node) -> Predicate:
        return _terms(self._home(node))

    def of_port(self, port: Port) -> Predicate:
        return _terms(self._home(port))


class RecoveredScopes:
    """The scope of each node. The open scopes, in which the builder now stands, are the builder's own."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.open = lineage(graph._scope)
        self.irregular: set[Node] = set()  # they lie in no one branch, or join what is not a cond
        self._homes = graph._outermost.homes
        self._predicates = _ScopePredicates(self.inner_home)
        self._displaced: dict[Node | Port, Scope | None] = {}
        self._loops: dict[frames.Frame, ExtensibleLoop] = {}
        self._conds: dict[tuple[Scope, Port], ExtensibleCond] = {}

    @contextmanager
    def recovered(self, nodes: Collection[Node]) -> Iterator[None]:
        """Put `nodes`, which include their ancestors, in the scopes that their edges show, during the block."""
        found = frames.find_frames(self.graph)
        try:
            for node in filter(nodes.__contains__, found.of):
                self._place(node, found)
            yield
        finally:
            for key, home in self._displaced.items():
                self._set(key, home)

    def home(self, value: Port | Node) -> Scope:
        return self.graph._outermost.home(value) or self.graph._outermost

    def inner_home(self, value: Port | Node) -> Scope:
        """Return a value's home, counting a recovered loop's head as its body."""
        construct = construct_of(home := self.home(value))
        return construct.body if isinstance(construct, ExtensibleLoop) else home

    def loop_around(self, scope: Scope) -> ExtensibleLoop | None:
        constructs = (construct_of(each) for each in reversed(lineage(scope)) if each not in self.open)
        return next((construct for construct in constructs if isinstance(construct, ExtensibleLoop)), None)

    def cond(self, outer: Scope, predicate: Port) -> ExtensibleCond:
        source = predicate
        while source.node._node_class in (NodeClass.IDENTITY, NodeClass.SWITCH):
            source = source.node.inputs[0]
        if (outer, source) not in self._conds:
            self._conds[outer, source] = ExtensibleCond(outer, predicate, f"{predicate.node.name}/fork")
        return self._conds[outer, source]

    def is_open_entrance(self, node: Node) -> bool:
        """Return whether a value comes into one of the open scopes through `node`."""
        if node._node_class is NodeClass.SWITCH:
            return any(self._homes.get(Port(node, slot)) in self.open for slot in range(2))
        names = [scope.construct.name for scope in self.open if isinstance(scope, LoopHead)]
        return node._node_class is NodeClass.ENTER and node.attrs["frame_name"] in names

    def _place(self, node: Node, found: frames.Frames) -> None:
        kind = node._node_class
        if self.is_open_entrance(node) or any(
            node in scope.merges for scope in self.open if isinstance(scope, LoopHead)
        ):
            return
        loop = self._loops.get(found.of[node])
        if kind is NodeClass.ENTER:
            loop = self._entered(found.entered[node], self._scope_of(node, loop))
            self._move(node, loop.frame)
            loop.own_enters.append(node)
        elif loop and kind is NodeClass.EXIT:
            self._move(node, loop.outer)
        elif loop and back_edge_producers(node):
            self._move(node, loop.frame)
            loop.own_merges.append(node)
        elif loop and kind is NodeClass.LOOP_COND:
            self._move(node, loop.frame)
            loop.predicate = Port(node, 0)
        elif loop and is_loop_switch(node):
            self._move(node, loop.body)
            loop.body.switches.append(node)
        else:
            self._move(node, self._scope_of(node, loop))
            for branch in self.cond(self.home(node), node.inputs[1]).branches if kind is NodeClass.SWITCH else ():
                self._move(Port(node, branch.side), branch)

    def _entered(self, frame: frames.Frame, outer: Scope) -> ExtensibleLoop:
        if frame not in self._loops:
            self._loops[frame] = ExtensibleLoop(outer, frame.name, frame.parallel_iterations)
        loop = self._loops[frame]
        if loop.outer in lineage(outer):
            loop.outer = loop.frame.parent = outer
        return loop

    def _scope_of(self, node: Node, loop: ExtensibleLoop | None) -> Scope:
        """Return the innermost scope in which the node is live, and note a node that no one scope describes."""
        base = loop.body if loop else next(each for each in reversed(lineage(self.home(node))) if each in self.open)
        terms = (self._predicates.derive(node) - {node}) | _terms(base)
        scopes = [term[0].branches[term[1]] if isinstance(term, tuple) else term for term in terms]
        scope = max(scopes, key=lambda each: (len(lineage(each)), each.description))
        cases = list(map(self._predicates.of_port, node.inputs)) if node._node_class is NodeClass.MERGE else []
        if terms != _terms(scope) or any(one <= other for one, other in permutations(cases, 2)):
            self.irregular.add(node)
        return scope

    def _move(self, key: Node | Port, home: Scope) -> None:
        self._displaced.setdefault(key, self._homes.get(key))
        self._set(key, home if home.parent else None)
        if isinstance(key, Node) and is_loop_switch(key):
            self._move(Port(key, 1), home)

    def _set(self, key: Node | Port, home: Scope | None) -> None:
        if home:
            self._homes[key] = home
        else:
            self._homes.pop(key, None)
