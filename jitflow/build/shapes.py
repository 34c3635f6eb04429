"""Static shapes while a graph is being built.

A loop's body is built once, with the shapes that its variables have on entry. Those are provisional: when the back
edges exist, whatever they contradict is relaxed and the change is spread through the body.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from jitflow.errors import InvalidArgumentError, OpError
from jitflow.graph.evaluation import evaluate, is_evaluable
from jitflow.graph.inference import same_facts
from jitflow.graph.node import UNCONNECTED, Node, Port
from jitflow.graph.order import ancestors, back_edge_producers
from jitflow.graph.scopes import is_present
from jitflow.ops.static import UNKNOWN, Static, either, element_count

_SMALL = 64  # elements


def static_of(port: Port) -> Static:
    """Return what is known about an output. An imported or copied node is inferred here, when first asked about."""
    if port.node._statics is None:
        _infer_missing(port.node)
    statics = port.node._statics or ()
    return statics[port.slot] if port.slot < len(statics) else UNKNOWN


def infer(node: Node) -> list[Static]:
    """Return what follows about a node's outputs from its inputs, or raise if no run of it could succeed."""
    try:
        return _apply_rule(node, [static_of(port) for port in node.inputs])
    except OpError as error:
        raise node._error(error.message) from None


def forget_shapes(changed: Node) -> None:
    """Have `changed`, and all that reads it, inferred again when next asked about."""
    for node in ancestors([changed], lambda node: [reader for reader in node.out_nodes if reader._statics is not None]):
        node._statics = None


def spread(changed: Iterable[Node]) -> None:
    """Infer `changed` again, and then all that the difference reaches, until nothing changes."""
    waiting = {node._id: node for node in changed}
    ids = sorted(waiting)  # close to the order of the edges, so that few nodes are visited twice
    while ids:
        node = waiting.pop(heapq.heappop(ids))
        before = node._statics
        if before is None:
            continue
        after = _infer_leniently(node)
        if back_edge_producers(node):
            after[0] = Static(
                either(before[0].shape, after[0].shape), element=either(before[0].element, after[0].element)
            )
        node._statics = after
        if all(map(same_facts, before, after)):
            continue
        for edge in node.out_edges:
            if not edge.is_control and edge.dst._id not in waiting:
                waiting[edge.dst._id] = edge.dst
                heapq.heappush(ids, edge.dst._id)


class Provisional:
    """What rests on the shapes in the loops that are still being built."""

    def __init__(self) -> None:
        self._updates: dict[Callable[[], list[Node]], None] = {}
        self._checks: list[tuple[Node, Callable[[], object]]] = []
        self.is_open = False

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Build loops in this context. The checks are made when the outermost such context ends."""
        was_open, self.is_open = self.is_open, True
        try:
            yield
        finally:
            self.is_open = was_open
        if not was_open:
            self._settle()

    def keep_updated(self, update: Callable[[], list[Node]]) -> None:
        """Register a function to call when shapes change.

        `update` brings attrs into line with the shapes as they then are, and gives the nodes that it changed.
        """
        self._updates[update] = None

    def check_later(self, node: Node, check: Callable[[], object]) -> None:
        """Call `check` when shapes are final, if `node` is still there."""
        self._checks.append((node, check))

    def relax(self, merges: list[Node]) -> None:
        """Take in the back edges of a loop that has just been closed."""
        for merge in merges:
            for port in merge.inputs:
                static_of(port)
        changed = merges
        while changed:
            spread(changed)
            changed = self._update()

    def roll_back(self) -> None:
        """Forget what was inferred from nodes that have since been removed."""
        spread(self._update())
        if not self.is_open:
            self._updates, self._checks = {}, []

    def _update(self) -> list[Node]:
        return [node for update in self._updates for node in update()]

    def _settle(self) -> None:
        checks, self._updates, self._checks = self._checks, {}, []
        for node, check in checks:
            if is_present(node):
                check()


def _apply_rule(node: Node, inputs: list[Static]) -> list[Static]:
    statics = node._definition.infer(inputs, node.attrs) if node._definition else []
    if len(statics) != 1 or statics[0].value is not None or not inputs or inputs[0].value is None:
        return statics
    # Arithmetic on shapes and axes is done now, since other shapes depend on it.
    values = [static.value for static in inputs if static.value is not None]
    is_small = (element_count(statics[0].shape) or _SMALL) < _SMALL and node._output_types[0].is_integer
    if is_small and len(values) == len(inputs) and is_evaluable(node) and (results := evaluate(node, values)):
        return [Static(results[0].shape, results[0])]
    return statics


def _infer_leniently(node: Node) -> list[Static]:
    """Infer from only what is already known of the inputs. A node that cannot run says nothing."""
    inputs = [port for port in node.inputs if port is not UNCONNECTED and port.node._statics is not None]
    if inputs and back_edge_producers(node):
        inputs += [inputs[0]] * (len(node.inputs) - len(inputs))
    if len(inputs) == len(node.inputs):
        with suppress(InvalidArgumentError):
            return _apply_rule(node, [static_of(port) for port in inputs])
    return [UNKNOWN] * len(node._output_types)


def _infer_missing(last: Node) -> None:
    merges: list[Node] = []
    ends, stack, seen = [last], [], set()
    while ends:
        stack.append(ends.pop())
        while stack:
            node = stack[-1]
            if node._statics is not None:
                stack.pop()
            elif node in seen:
                node._statics = _infer_leniently(stack.pop())
            else:
                seen.add(node)
                back = back_edge_producers(node)
                stack += [src for src, _ in node.inputs if src and src not in seen and src not in back]
                ends += back
                merges += [node] if back else []
    spread(merges)
