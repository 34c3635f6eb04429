"""The rewriter: passes made of rules, and the one driver that applies them.

    @fuse_pads.rule(Op("Conv2D", Op("Pad", "x", Const("pads")), "filters", padding="VALID"))
    def fuse_pad(b, conv, x, pads, filters):
        return b.like(conv, x, filters, padding="EXPLICIT", explicit_paddings=tuple(pads.flat))

A rule gets a `Rewriter`, the node at the root of its pattern, and by name whatever the pattern binds. It returns

- a tensor, or one for each output, to take the root's place;
- a node that is already in the graph and does just what the root does; or
- None, to decline, or after it has made its changes through the `Rewriter`.

The driver does the rest. It checks that the root has no effect, and that the nodes of nested patterns can be merged
into it. It moves the root's users, carries over the control dependencies of all that the rule no longer reads, gives
the root's name to what replaces it, removes dead nodes, and keeps the shapes up to date.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from jitflow.errors import InternalError
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import refresh_statics, same_facts, static_of
from jitflow.graph.node import CONTROL_SLOT, Node, NodeClass, Port
from jitflow.graph.order import topological_order
from jitflow.passes.edits import Builder, control_dependencies, is_constant, must_run, remove_with_inputs
from jitflow.passes.patterns import Bindings, Op

Pass = Callable[[DataflowGraph], object]  # changes a graph in place
Replacement = Port | Sequence[Port] | Node | None
F = TypeVar("F", bound=Callable[..., Replacement])
T = TypeVar("T")

_MOST_DEPENDENCIES = 8  # more are joined by one node, or carrying them down a chain would take quadratic time
_MOST_REWRITES_PER_NODE = 100  # beyond that, rules are undoing one another


class Rule(NamedTuple):
    pattern: Op
    function: Callable[..., Replacement]
    allows_effects: bool


class RuleSet:
    """A pass that applies rules to each node of their root ops, after its operands, and to the nodes that they add.

    It skips a graph that has no root op of its rules, or for which `when` is false. Shapes are inferred first if it
    `needs_shapes` and they are out of date.
    """

    def __init__(
        self, name: str, *, needs_shapes: bool = True, when: Callable[[DataflowGraph], bool] = lambda graph: True
    ) -> None:
        self.__name__ = name
        self._needs_shapes, self._when = needs_shapes, when
        self._by_op: dict[str, list[Rule]] = {}
        self._for_any_op: list[Rule] = []

    def rule(self, *patterns: Op, allows_effects: bool = False) -> Callable[[F], F]:
        """Register a function for these patterns. Of the rules that match a node, the first that changes it wins.

        Only a rule that `allows_effects` is given a root that is stateful, or that a run has as a target.
        """

        def register(function: F) -> F:
            for pattern in patterns:
                indexed = [self._by_op.setdefault(op, list(self._for_any_op)) for op in pattern.ops]
                for rules in indexed or [self._for_any_op, *self._by_op.values()]:
                    rules.append(Rule(pattern, function, allows_effects))
            return function

        return register

    def __call__(self, graph: DataflowGraph) -> None:
        """Rewrite a graph in place."""
        roots = graph.nodes if self._for_any_op else [node for node in graph.nodes if node.op in self._by_op]
        if roots and self._when(graph):
            if self._needs_shapes:
                refresh_statics(graph)
            self.apply(topological_order(roots))

    def apply(self, roots: Sequence[Node]) -> None:
        """Try the rules on these nodes in turn, and on the nodes that rules add."""
        if not roots:
            return
        rewriter, worklist = Rewriter(roots[0]), list(reversed(roots))
        budget = _MOST_REWRITES_PER_NODE * rewriter.graph._node_count
        while worklist:
            node = worklist.pop()
            for rule in self._by_op.get(node.op, self._for_any_op):
                if (added := rewriter.try_rule(rule, node)) is not None:
                    worklist += reversed(added)
                    if (budget := budget - 1) < 0:
                        raise node._error(f"the rule '{rule.function.__name__}' never stops applying", InternalError)
                    break


def only_user(node: Node) -> Node | None:
    """Return the one user of a node's first output, if nothing could tell whether the two were merged."""
    if len(node.out_edges) != 1:
        return None
    (edge,) = node.out_edges
    return None if edge.src_output or must_run(edge.dst) or not _can_merge(node, [edge.dst], edge.dst) else edge.dst


def _can_merge(inner: Node, matched: Collection[Node], root: Node) -> bool:
    """Return whether nothing could tell if `inner` were computed as part of `root`, with the other `matched` nodes."""
    if must_run(inner) or inner._assigned_device != root._assigned_device:
        return False
    return all(edge.dst in matched and not edge.is_control for edge in inner.out_edges)


class Rewriter(Builder):
    """What a rule builds its replacement with. `near` is the root of the match."""

    def __init__(self, near: Node) -> None:
        super().__init__(near)
        self.graph = near.graph
        self.memo: dict[Any, Any] = {}  # for the rules' own use, until the pass ends
        self._analyses: dict[Callable[..., Any], Any] = {}
        self._switch_anchors: dict[Port, Node] = {}
        self._absorbed: list[Node] = []
        self._ignored: list[Port] = []
        self._heirs: dict[Node, Node] = {}
        self._has_changed = self._has_new_facts = False

    def analysis(self, analyse: Callable[[DataflowGraph], T]) -> T:
        """Return `analyse(graph)`, as it was when a rule of this pass first asked."""
        if analyse not in self._analyses:
            self._analyses[analyse] = analyse(self.graph)
        return self._analyses[analyse]

    @contextmanager
    def at(self, node: Node, anchors: Iterable[Node] | None = None) -> Iterator[None]:
        """Make another node the root of the match for a while, in a rule that changes several places at once."""
        outer = self.near, self._anchors, self._absorbed, self._ignored, self.added
        self.near, self._anchors = node, None if anchors is None else list(anchors)
        self._absorbed, self._ignored, self.added = [], [], []
        yield
        added = self.added
        self.near, self._anchors, self._absorbed, self._ignored, self.added = outer
        self.added += added

    def like(self, node: Node, /, *inputs: Port, **attrs: Any) -> Port:
        """Add a copy of a matched node that has other inputs and some other attrs."""
        return self.succeed(node, self.op(node.op, *inputs, **node.attrs | attrs))

    def succeed(self, node: Node, heir: Port) -> Port:
        """Have `heir`'s node take the name of `node` when that goes, so that an error names the user's node."""
        self._heirs[node] = heir.node
        return heir

    def absorb(self, *nodes: Node) -> None:
        """Add nodes that the rule has looked through to the match, as if its pattern had named them."""
        self._absorbed += nodes

    def ignore(self, *ports: Port) -> None:
        """Declare that the replacement need not wait for these operands, since it depends on all that they do."""
        self._ignored += ports

    def set_attrs(self, node: Node, /, **attrs: Any) -> None:
        """Change a node's attrs in place. Its input and output types must stay the same."""
        node.attrs = node.attrs | attrs
        self.graph._revision += 1
        self._has_changed = self._has_new_facts = True

    def set_input(self, node: Node, slot: int, port: Port) -> None:
        """Change one operand of a node, and remove the old one if nothing else needs it."""
        old = node.inputs[slot].node
        self.graph._set_input(node, slot, port)
        if old and not old.out_edges and not must_run(old):
            remove_with_inputs(self.graph, [old])
        self._has_changed = self._has_new_facts = True

    def replace_uses(self, old: Port, new: Port, keep: Container[Node] = ()) -> None:
        """Move the users of one output, but for those in `keep`. Its node stays, so there is nothing to carry over."""
        self.graph._replace_uses(old.node, {old.slot: new}, keep)
        self._has_changed = self._has_new_facts = True

    def replace_nodes(self, replacements: Mapping[Node, Node]) -> None:
        """Replace several nodes at once, each by one that already has its control dependencies and takes its name."""
        for old, new in replacements.items():
            self.graph._replace_uses(old, Port(new, 0), keep=replacements)
        self._heirs |= replacements
        remove_with_inputs(self.graph, filter(self.graph._has_node, replacements))
        self._has_changed = self._has_new_facts = True

    def replace(self, node: Node, replacement: Port | Sequence[Port] | Node) -> None:
        """Replace the last node of the match. Returning a replacement does this for the root."""
        if isinstance(replacement, Node):
            outputs = {edge.src_output: Port(replacement, edge.src_output) for edge in node.out_edges}
        elif not (outputs := self._connect(node, [replacement] if isinstance(replacement, Port) else replacement)):
            return
        if not self._has_new_facts:
            facts = [(static_of(Port(node, slot)), static_of(port)) for slot, port in outputs.items() if slot >= 0]
            self._has_new_facts = not all(old is new or same_facts(old, new) for old, new in facts)
        self.graph._replace_uses(node, outputs)
        remove_with_inputs(self.graph, [node])
        self._has_changed = True

    def try_rule(self, rule: Rule, node: Node) -> list[Node] | None:
        """Apply a rule at a node. Return the nodes that it added, or None if it changed nothing."""
        bindings: Bindings = {}
        inner: list[Node] = []
        graph = self.graph
        if not graph._has_node(node) or not rule.pattern.match(node, bindings, inner):
            return None
        if (must_run(node) and not rule.allows_effects) or (inner and not _can_merge_all(inner, node)):
            return None
        has_shapes = graph._inferred_revision == graph._revision
        self.near, self._anchors, self._absorbed, self._ignored = node, None, inner, []
        self._has_changed, self._has_new_facts = False, not has_shapes
        if (replacement := rule.function(self, node, **bindings)) is not None:
            self.replace(node, replacement)
        added = self._tidy() if self.added or self._heirs else []
        if not self._has_new_facts:
            graph._inferred_revision = graph._revision
        return added if self._has_changed else None

    def _connect(self, node: Node, results: Sequence[Port]) -> dict[int, Port]:
        """Give the replacement the control dependencies of the match, and return a port for each kind of edge out."""
        outputs = dict(enumerate(results))
        dependencies, new = self._lost_dependencies([node, *self._absorbed], results), set(self.added)
        for slot, port in outputs.items():
            if port.node not in new and (dependencies or not _can_forward(node, port)):
                if node.op == "Identity" and node.inputs == [port]:
                    return {}
                outputs[slot] = self.op("Identity", port)
        if self.added:
            self._delay(outputs.values(), dependencies)
            if outputs[0].node in self.added and outputs[0].node not in self._heirs.values():
                self._heirs.setdefault(node, outputs[0].node)
        if not is_constant(outputs[0].node):
            return outputs | {CONTROL_SLOT: outputs[0]}
        # No constant is kept only to be waited for.
        for user in [edge.dst for edge in node.out_edges if edge.is_control]:
            for dependency in outputs[0].node.control_inputs:
                self.graph.add_control_edge(dependency, user)
        return outputs

    def _lost_dependencies(self, matched: list[Node], results: Sequence[Port]) -> list[Node]:
        """Return the matched nodes' control inputs, and an anchor for each operand that is no longer read."""
        kept = {*results, *self._ignored, *(port for node in self.added for port in node.inputs)}
        inside = set(matched)
        found: list[Node] = []
        for node in matched:
            for producer in node.control_inputs:
                found += producer.control_inputs if is_constant(producer) else [producer]
            for port in node.inputs:
                if port not in kept and port.node not in inside:
                    found += self._anchors_of(port)
        return [node for node in dict.fromkeys(found) if node not in inside]

    def _anchors_of(self, port: Port) -> Iterable[Node]:
        if port.node._node_class is not NodeClass.SWITCH:
            return control_dependencies(port)
        if port not in self._switch_anchors or not self.graph._has_node(self._switch_anchors[port]):
            (self._switch_anchors[port],) = control_dependencies(port)
        return [self._switch_anchors[port]]

    def _delay(self, results: Iterable[Port], dependencies: list[Node]) -> None:
        """Make the first of the new nodes wait for `dependencies`. The others follow from those."""
        if not dependencies:
            return
        computed, last = {node for node in self.added if not is_constant(node)}, {port.node for port in results}
        firsts = [
            node for node in self.added if computed.isdisjoint(node.in_nodes) and (node in computed or node in last)
        ]
        if len(dependencies) > _MOST_DEPENDENCIES:
            dependencies = [self.op("NoOp", after=dependencies).node]
        for node in firsts:
            for dependency in dependencies:
                self.graph.add_control_edge(dependency, node)

    def _tidy(self) -> list[Node]:
        """Remove the new nodes that nothing uses, hand names on, and return the new nodes."""
        added, heirs = list(filter(self.graph._has_node, self.added)), self._heirs
        self.added, self._heirs = [], {}
        remove_with_inputs(self.graph, [node for node in added if not node.out_edges and not must_run(node)])
        for old, heir in heirs.items():
            if old.name not in self.graph and self.graph._has_node(heir):
                self.graph._rename(heir, old.name)
        return added


def _can_merge_all(inner: list[Node], root: Node) -> bool:
    # A reference is read when its user runs, so that user must not be moved.
    reads_reference = any(port.is_ref for node in inner for port in node.inputs)
    return not reads_reference and all(_can_merge(node, [root, *inner], root) for node in inner)


def _can_forward(node: Node, port: Port) -> bool:
    """Return whether the users of `node` may read `port` directly, with no Identity between."""
    producer = port.node
    if producer._assigned_device != node._assigned_device or producer._node_class is NodeClass.NEXT_ITERATION:
        return False
    # A control edge from a Switch would be live on both branches, and one from the others would cross a frame's border.
    return not port.is_ref and not (producer._is_control_flow and any(edge.is_control for edge in node.out_edges))
