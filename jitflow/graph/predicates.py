"""Predicate analysis: the conditions under which each node is live, and the async ops that it depends on.

A predicate is a conjunction, held as a set of terms. Equal sets mean equal behaviour; unequal ones may still behave
alike. A term is a literal, which is a Switch's condition with its value; a loop whose iteration has begun; or a node
that is live for reasons that the analysis does not follow.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

from jitflow.graph.frames import Frame, Frames
from jitflow.graph.loops import Item, ends_of, is_invariant_enter, is_loop_switch, starts_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import back_edge_producers, forward_producers

Predicate = frozenset[Any]

ALWAYS: Predicate = frozenset()

_FIRST_ITERATION = NodeClass.ENTER  # the term of a variable's Enter
_MOST_TERMS = 48
_GUESSES = 3
_OWN_LIVENESS = (NodeClass.RECV, NodeClass.HOST_RECV)


class Predicates(dict[Node, Predicate]):
    """The predicates of the nodes visited so far, relative to the other nodes' being live.

    `identify` gives what stands for a Switch's condition in a literal, so that copies of it can count as one.
    """

    def __init__(self, identify: Callable[[Port], Hashable] = lambda port: port) -> None:
        self._identify = identify

    def __missing__(self, node: Node) -> Predicate:
        return ALWAYS

    def of_port(self, port: Port) -> Predicate:
        node, slot = port
        is_switch = node._node_class is NodeClass.SWITCH
        return self[node] | {(self._identify(node.inputs[1]), bool(slot))} if is_switch else self[node]

    def derive(self, node: Node) -> Predicate:
        """Return a node's predicate, given its producers'. A Merge that does not close a cond is a term of its own."""
        if node._node_class is NodeClass.CONTROL_TRIGGER:
            return ALWAYS
        inputs = list(map(self.of_port, node.inputs))
        if node._node_class is not NodeClass.MERGE:
            return _conjunction([*inputs, *(self[other] for other in node.control_inputs)])
        exact = _disjunction(inputs)
        return (frozenset.intersection(*inputs) if inputs else ALWAYS) | {node} if exact is None else exact


def find_predicates(frames: Frames) -> Predicates:
    """Return the predicate of every node of a graph.

    A loop's variables are first taken to go round together. Where that proves wrong, each gets a term of its own.
    """
    loops = set(frames.entered.values())
    irregular: set[Frame] = set()
    for _ in range(_GUESSES):
        predicates = _propagate(frames, irregular)
        wrong = {loop for loop in loops - irregular if len({predicates[node] for node in loop.next_iterations}) > 1}
        if not wrong:
            return predicates
        irregular |= wrong
    return _propagate(frames, loops)


def loop_predicate(loop: Frame, predicates: Mapping[Node, Predicate]) -> Predicate | None:
    """Return the predicate under which a whole loop runs, or None if a part of it may be dead while the rest is not."""
    of_variables = {predicates[enter] for enter in loop.variable_enters}
    if len(of_variables) != 1:
        return None
    shared = of_variables.pop()
    return shared - {_FIRST_ITERATION} if all(predicates[enter] <= shared for enter in loop.enters) else None


def find_body(order: Sequence[Item], test: Node) -> set[Item]:
    """Return the items of an iteration that are live only when the loop's test holds. The others are its head."""
    predicates, holds = Predicates(), frozenset([(Port(test, 0), True)])
    body = set()
    for item in order:
        if any(holds <= predicates.derive(node) for node in starts_of(item)):
            body.add(item)
            predicates.update(dict.fromkeys(ends_of(item), holds))
    return body


def find_async_dependencies(
    frames: Frames, effects: Collection[Node] = (), checks: Collection[Node] = ()
) -> dict[Node, frozenset[Node]]:
    """Return the loops and the async ops that each node waits for, and likewise the `effects` and the `checks`.

    A fused node gives no output until it has every input. If one of its members waited for more than another did, it
    could be waiting for something that needs the other's result, by way of a queue or of a later iteration.
    A check counts only within its own iteration.
    """
    waiting = {node for node in frames.of if node._definition is None or node._definition.is_async}
    waiting.update(effects)
    waiting_frames = frames.loops_around(waiting)
    waiting.update(checks)
    found: dict[Node, frozenset[Node]] = {}
    for node, frame in frames.of.items():
        parts = [found[producer] for producer in forward_producers(node)]
        is_carried = frame in waiting_frames and back_edge_producers(node)
        if node in waiting or node._node_class is NodeClass.EXIT or is_carried:
            parts.append(frozenset([node]))
        found[node] = _bounded(node, _conjunction(parts))
    return found


def _propagate(frames: Frames, irregular: set[Frame]) -> Predicates:
    predicates = Predicates()
    for node, frame in frames.of.items():
        predicates[node] = _across_loops(predicates, node, None if frame in irregular else frame)
    return predicates


def _across_loops(predicates: Predicates, node: Node, regular_loop: Frame | None) -> Predicate:
    """Return a node's predicate in the whole graph, where edges also lead into, round and out of loops."""
    kind = node._node_class
    if kind is NodeClass.MERGE:
        if not (backs := back_edge_producers(node)):
            return predicates.derive(node)
        entries = [port for port in node.inputs if port.node not in backs]
        if regular_loop and len(backs) == len(entries) == 1 and not node.control_inputs:
            return (predicates.of_port(entries[0]) - {_FIRST_ITERATION}) | {regular_loop}
        return frozenset([node])
    predicate = _bounded(node, predicates.derive(node))
    if kind is NodeClass.EXIT:
        switch, slot = node.inputs[0]
        is_plain = regular_loop and slot == 0 and is_loop_switch(switch)
        return predicate - {regular_loop, (switch.inputs[1], False)} if is_plain else frozenset([node])
    if kind is NodeClass.ENTER and not is_invariant_enter(node):
        return predicate | {_FIRST_ITERATION}
    return frozenset([node]) if kind in _OWN_LIVENESS else predicate


def _bounded(node: Node, terms: Predicate) -> Predicate:
    """Replace a set that has grown too large by the node itself, which keeps the work linear."""
    return terms if len(terms) <= _MOST_TERMS else frozenset([node])


def _conjunction(parts: Iterable[Predicate]) -> Predicate:
    found = ALWAYS
    for part in parts:
        if part and part is not found:
            found = found | part if found else part
    return found


def _disjunction(branches: list[Predicate]) -> Predicate | None:
    """Return the predicate under which one of these holds, if they are all the branches of a tree of conds."""
    cases = set(branches)
    if len(cases) != len(branches):
        return None
    for case in (waiting := list(cases)):
        for term in case if case in cases else ():
            if isinstance(term, tuple) and (other := case - {term} | {(term[0], not term[1])}) in cases:
                if (joined := case - {term}) in cases:
                    return None
                cases -= {case, other}
                cases.add(joined)
                waiting.append(joined)
                break
    return cases.pop() if len(cases) == 1 else None
