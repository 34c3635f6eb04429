"""The loop over a `jf.parallel`, whose ops start before the earlier iterations have decided whether it goes on.

The loop's counter runs ahead, and its body stands in a cond on "no earlier iteration has left the loop". Each op call
that depends only on the item and on invariants is then hoisted out of that cond, with what it needs. Calls report
their errors as values, so those are raised in order, and only if their iteration is reached.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from jitflow.build.context import changed
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import Traced
from jitflow.build.tensor import Tensor
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.effects import groups, order
from jitflow.functions.semantics.iteration import item_getter
from jitflow.functions.state.iterators import Iterator
from jitflow.functions.state.values import Exits, Flag
from jitflow.graph.lowering import Cond
from jitflow.graph.node import Node, Port
from jitflow.graph.order import ancestors
from jitflow.graph.scopes import Scope


class Speculation:
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self.group = groups.open_group(interpreter)
        self.calls: list[Node] = []
        self._start = interpreter.tokens[1]

    def close(self) -> None:
        groups.close_group(self._interpreter, self.group)

    def is_running(self, iterator: Iterator) -> Flag:
        """Return whether the loop has not been left, as far as is known by the time that this iteration could start."""
        has_next = iterator.has_next()
        with changed(controls=order.nodes_of([has_next])):
            return groups.is_running(self._interpreter, self.group)

    def iteration(self, exits: Exits, header: int, variables: Sequence[Port], run: Callable[[Exits], Exits]) -> Exits:
        interpreter, scope = self._interpreter, self._interpreter.graph._scope
        iterator = exits[header].stack[-1]
        held = [each for each in interpreter.heap.reachable([iterator]) if isinstance(each, Traced)]
        positions = {each.tensor._port for each in held if each.dtype.kind == "i" and not each.is_array}
        if any(each.is_array and isinstance(each.value, Tensor) and each.value._port in variables for each in held):
            raise ConversionError("the body of a jf.parallel loop must not change what the loop goes over")
        item, self.calls, is_gated = iterator.take(item_getter(interpreter)), [], len(exits) > 1

        def body(own: Exits) -> Exits:
            interpreter.tokens = interpreter.tokens[0], self._start
            interpreter.parallel.append(self)
            try:
                ends = run({header + 1: own[header]})
            finally:
                interpreter.parallel.pop()
            if ends.keys() != {header}:
                ends = interpreter.dispatch(ends, header, dict, self._stop) if header in ends else self._stop(ends)
            order.settle(interpreter)
            interpreter.tokens = interpreter.tokens[0], self._start
            return ends

        first_node = interpreter.graph._next_id
        exits = interpreter.dispatch(
            exits | {header: exits[header]._replace(stack=(*exits[header].stack, item))}, header, body
        )
        if is_gated and self.calls:
            gate: Any = scope.constructs[-1]
            _hoist(gate, scope, self.calls, set(variables) - positions, first_node)
        return exits

    def _stop(self, exits: Exits) -> Exits:
        groups.stop_group(self._interpreter, self.group)
        return exits


def _hoist(gate: Cond, body: Scope, calls: Sequence[Node], carried: set[Port], first_node: int) -> None:
    """Let the calls that need no carried value, and the nodes that they need, run whichever way the gate goes."""
    graph, pivot = gate.graph, gate.branches[1].pivot()
    boundary = {pivot, *gate.entrances.values()}
    frames: dict[str, list[Node]] = {}
    for node in graph.nodes:
        if node.op == "Enter" and node._id >= first_node:
            frames.setdefault(node.attrs["frame_name"], []).append(node)

    def producers(node: Node) -> list[Node]:
        if node in boundary or node._id < first_node:
            return []
        return node.in_nodes + (frames.get(node.attrs["frame_name"], []) if node.op == "Enter" else [])

    late = {switch for port, switch in gate.entrances.items() if port in carried}
    hoisted: set[Node] = set()
    for call in calls:
        if late.isdisjoint(needed := ancestors([call], producers)):
            hoisted |= {node for node in needed - boundary if _is_within(node, gate.branches[1])}
    for node in sorted(hoisted, key=lambda each: each._id):
        for edge in node.in_edges:
            if edge.src in boundary:
                if edge.is_control:
                    graph.remove_edge(edge)
                else:
                    graph._set_input(node, edge.dst_input, edge.src.inputs[0])
                graph.add_control_edge(cast(Node, body.pivot()), node)
    _hold_back_users(gate, hoisted)


def _is_within(node: Node, scope: Scope) -> bool:
    home = scope.home(node)
    while home is not None and home is not scope:
        home = home.parent
    return home is scope


def _hold_back_users(gate: Cond, hoisted: set[Node]) -> None:
    """Tie whatever reads a hoisted node to the gate again, so that nothing else is computed ahead of its turn."""
    graph, branch = gate.graph, gate.branches[1]
    results, waiting = {port.node for port in gate.results}, sorted(hoisted, key=lambda each: each._id)
    for node in waiting:
        for edge in list(node.out_edges):
            user = edge.dst
            if user in hoisted:
                continue
            if user in results:
                held = branch.add("Identity", [Port(node, edge.src_output)], name=f"{gate.name}/held")
                graph.add_control_edge(branch.pivot(), held)
                graph._set_input(user, edge.dst_input, Port(held, 0))
            elif (branch.home(user) is branch and user.op not in ("Merge", "Exit")) or _is_entry(user, branch):
                graph.add_control_edge(branch.pivot(), user)
            else:
                hoisted.add(user)
                waiting.append(user)


def _is_entry(node: Node, scope: Scope) -> bool:
    """Return whether a node takes a value from `scope` into a loop directly within it."""
    home = scope.home(node)
    return node.op == "Enter" and home is not None and home.parent is scope
