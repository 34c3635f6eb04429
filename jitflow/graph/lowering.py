"""Loops and conds as Switch, Merge, Enter, Exit and NextIteration nodes.

The builder's control flow and TensorFlow 2's `If`, `Case` and `While` all come through here. Each hands over functions
that add their nodes to a `Scope`, which brings outer values in. Side effects are ordered by control edges; from one
iteration to the next they pass through a token, an extra loop variable for each resource that the loop changes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jitflow.errors import InvalidArgumentError
from jitflow.graph.effects import Resource, Use, finished, hold_back, is_state, keep_order, resource_of
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, Port
from jitflow.graph.scopes import Branch, LoopBody, LoopHead, Scope, is_present
from jitflow.ops.attrs import Attrs

BuildBranch = Callable[[Scope], Sequence[Port]]
BuildCondition = Callable[[Scope, list[Port]], Port]
BuildBody = Callable[[Scope, list[Port]], Sequence[Port]]


class Construct:
    """A loop or a cond. It stays in its outer scope's `constructs` as the record of what was built."""

    predicate: Port

    def __init__(self, outer: Scope, name: str, device: str) -> None:
        self.outer = outer
        self.name = name
        self.device = device
        self.results: list[Port] = []
        self.entrances: dict[Port, Node] = {}  # the Enter or Switch for each outer value that is read inside
        self._gates: dict[Resource, list[Node]] = {}
        self._finishes: dict[Resource, Node] = {}

    @property
    def graph(self) -> DataflowGraph:
        return self.outer.graph

    def entrance(self, port: Port) -> Node:
        if port not in self.entrances or not is_present(self.entrances[port]):
            self.entrances[port] = self._make_entrance(port)
        return self.entrances[port]

    def _make_entrance(self, port: Port) -> Node:
        raise NotImplementedError

    def _make_finish(self, resource: Resource) -> Node:
        raise NotImplementedError

    def _add(
        self, scope: Scope, op: str, inputs: Sequence[Port], attrs: Attrs | None = None, controls: Sequence[Node] = ()
    ) -> Node:
        return scope.add(op, inputs, attrs, name=f"{self.name}/{op}", controls=controls, device=self.device)

    def _add_entry(self, op: str, inputs: Sequence[Port], attrs: Attrs | None, controls: Sequence[Node] = ()) -> Node:
        """Add a node through which `inputs[0]` comes in. Holding it back holds back the uses of that handle."""
        node = self._add(self.outer, op, inputs, attrs, controls)
        if is_state(inputs[0]):
            self._gates.setdefault(resource_of(inputs[0]), []).append(node)
        return node

    def _join(self, scope: Scope, op: str, inputs: Sequence[Port]) -> Node:
        """Add a node to `scope` that takes values out of the scopes within it."""
        node = self.graph.add_node(op, inputs, name=self.graph._unique_name(f"{self.name}/{op}"), device=self.device)
        if scope.parent:
            scope.homes[node] = scope
        return node

    def _after(self, scope: Scope, port: Port, nodes: Sequence[Node]) -> Port:
        if all(node is port.node for node in nodes):
            return scope.capture(port)
        return Port(self._add(scope, "Identity", [port], controls=nodes), 0)

    def _finish(self, resource: Resource) -> Node:
        """Return a node in the outer scope that is done once all uses of `resource` in here are."""
        if resource not in self._finishes or not is_present(self._finishes[resource]):
            self._finishes[resource] = self._make_finish(resource)
        return self._finishes[resource]

    def _close(self, inner: Sequence[Scope]) -> None:
        """Enter the construct in its outer scope, as one use of each resource that it touches."""
        written = _written(inner)
        for resource in dict.fromkeys(resource for scope in inner for resource, _ in scope.uses):
            entries = [entry for entry in self._gates.get(resource, ()) if is_present(entry)]
            use = Use(resource in written, entries, partial(self._finish, resource))
            self.outer.uses.append((resource, use))
        self.outer.constructs.append(self)


class Cond(Construct):
    """Runs `if_true` or `if_false`, once `controls` are done. `results` are those of the branch taken."""

    def __init__(
        self,
        outer: Scope,
        predicate: Port,
        if_true: BuildBranch,
        if_false: BuildBranch,
        *,
        name: str,
        controls: Sequence[Node] = (),
        device: str = "",
    ) -> None:
        super().__init__(outer, name, device)
        self.predicate = self._after(outer, predicate, controls)
        self.branches = Branch(outer, self, 0), Branch(outer, self, 1)
        self._last_uses: dict[tuple[Scope, Resource], list[Use]] = {}
        true_results = self._build(self.branches[1], if_true)
        false_results = self._build(self.branches[0], if_false)
        _check_types(f"the branches of '{name}' differ", "true", true_results, "false", false_results)
        for pair in zip(false_results, true_results, strict=True):
            self.add_result(*pair)
        self._close(self.branches)

    def add_result(self, if_false: Port, if_true: Port) -> Port:
        """Return the Merge of two ports that belong to the branches."""
        self.results.append(Port(self._join(self.outer, "Merge", [if_false, if_true]), 0))
        return self.results[-1]

    def _build(self, branch: Branch, build: BuildBranch) -> list[Port]:
        results = build(branch)
        for resource, uses in _by_resource(branch).items():
            self._last_uses[branch, resource] = keep_order(resource, uses)[1]
        if not results:
            return []
        effects = [node for resource in _written([branch]) for node in finished(self._last_uses[branch, resource])]
        return [self._after(branch, port, effects) for port in results]

    def _make_entrance(self, port: Port) -> Node:
        switch = self._add_entry("RefSwitch" if port.is_ref else "Switch", [port, self.predicate], None)
        self.outer.homes |= {Port(switch, branch.side): branch for branch in self.branches}
        return switch

    def _make_finish(self, resource: Resource) -> Node:
        tokens = [
            branch.constant(True, f"{self.name}/token", finished(self._last_uses.get((branch, resource), ())))
            for branch in self.branches
        ]
        return self._join(self.outer, "Merge", tokens)


class BuiltVariable(NamedTuple):
    enter: Node
    merge: Node
    switch: Node
    next_iteration: Node
    exit: Node


class Loop(Construct):
    """Runs `body` while `condition` holds, once `controls` are done. `name` is the frame's, so it must be unique."""

    def __init__(
        self,
        outer: Scope,
        initial: Sequence[Port],
        condition: BuildCondition,
        body: BuildBody,
        *,
        name: str,
        parallel_iterations: int = 10,
        controls: Sequence[Node] = (),
        device: str = "",
    ) -> None:
        super().__init__(outer, name, device)
        self.parallel_iterations = parallel_iterations
        self.variables: list[BuiltVariable] = []  # the caller's, and then the tokens
        self.frame = LoopHead(outer, self)
        self.body = LoopBody(self.frame, self)
        count = len(initial)
        merges = [self._open(port, controls) for port in initial or [outer.constant(True, f"{name}/token")]]
        test = condition(self.frame, [Port(merge, 0) for merge in merges[:count]])
        self.predicate = Port(self._add(self.frame, "LoopCond", [test]), 0)
        switches = [self._switch(merge) for merge in merges]
        current = [Port(switch, 1) for switch in switches]
        updated = [*body(self.body, current[:count]), *current[count:]]
        _check_types(f"the variables of loop '{name}' change", "initial", current, "next", updated)
        exits = [self._feed_back(switch, port).exit for switch, port in zip(switches, updated, strict=True)]
        self._uses = _by_resource(self.frame), _by_resource(self.body)
        self._written = _written([self.frame, self.body])
        effects = [self._finish(resource) for resource in self._written]
        self.results = [self._after(outer, Port(node, 0), effects) for node in exits[:count]]
        self._close([self.frame, self.body])

    def _enter(self, op: str, port: Port, is_constant: bool, controls: Sequence[Node] = ()) -> Node:
        attrs = {"frame_name": self.name, "is_constant": is_constant, "parallel_iterations": self.parallel_iterations}
        enter = self._add_entry(op, [port], attrs, controls)
        self.outer.homes[enter] = self.frame
        return enter

    def _make_entrance(self, port: Port) -> Node:
        return self._enter("RefEnter" if port.is_ref else "Enter", port, True)

    def _open(self, initial: Port, controls: Sequence[Node] = ()) -> Node:
        """Return a new variable's Merge. Until the back edge exists, the Enter stands in for it."""
        enter = Port(self._enter("Enter", initial, False, controls), 0)
        self.frame.merges.append(self._join(self.frame, "Merge", [enter, enter]))
        return self.frame.merges[-1]

    def _switch(self, merge: Node, controls: Sequence[Node] = ()) -> Node:
        switch = self._add(self.frame, "Switch", [Port(merge, 0), self.predicate], controls=controls)
        self.outer.homes[Port(switch, 1)] = self.body
        self.body.switches.append(switch)
        return switch

    def _feed_back(self, switch: Node, updated: Port, controls: Sequence[Node] = ()) -> BuiltVariable:
        merge = switch.inputs[0].node
        next_iteration = self._add(self.body, "NextIteration", [updated], controls=controls)
        self.graph._set_input(merge, 1, Port(next_iteration, 0))
        exit = self._join(self.outer, "Exit", [Port(switch, 0)])
        self.variables.append(BuiltVariable(merge.inputs[0].node, merge, switch, next_iteration, exit))
        return self.variables[-1]

    def _make_finish(self, resource: Resource) -> Node:
        first_tests, last_tests = keep_order(resource, self._uses[0].get(resource, ()))
        first_steps, last_steps = keep_order(resource, self._uses[1].get(resource, ()))
        merge = self._open(self.outer.constant(True, f"{self.name}/token"))
        switch = self._switch(merge, finished(last_tests))
        token = Port(switch, 1)
        if resource in self._written:
            hold_back(first_tests, [merge])
            if first_steps:
                token = Port(self._add(self.body, "Identity", [token]), 0)
                hold_back(first_steps, [token.node])
        return self._feed_back(switch, token, finished(last_steps)).exit


def is_open_variable(node: Node) -> bool:
    """Return whether `node` is the Merge of a loop variable whose back edge is yet to be added."""
    return node.op == "Merge" and all(port.node.op == "Enter" for port in node.inputs)


def lower_case(
    outer: Scope,
    index: Port,
    branches: Sequence[BuildBranch],
    *,
    name: str,
    controls: Sequence[Node] = (),
    device: str = "",
) -> list[Port]:
    """Return the results of `branches[index]`, or of the last branch if out of range, by a balanced tree of conds."""

    def add(scope: Scope, op: str, *inputs: Port, controls: Sequence[Node] = ()) -> Port:
        return Port(scope.add(op, inputs, name=f"{name}/{op}", controls=controls, device=device), 0)

    def number(scope: Scope, value: int) -> Port:
        return scope.constant(np.asarray(value, index.dtype), f"{name}/number")

    def choose(again: Callable[..., Sequence[Port]], first: int, end: int, scope: Scope) -> Sequence[Port]:
        """Lower a range of branches. `again` is this function, whose own closure would keep the branches alive."""
        if end - first == 1:
            return branches[min(first, len(branches) - 1)](scope)
        middle = (first + end) // 2
        below = add(scope, "Less", chosen, number(scope, middle))
        halves = partial(again, again, first, middle), partial(again, again, middle, end)
        return Cond(scope, below, *halves, name=f"{name}/below_{middle}", device=device).results

    is_negative = add(outer, "Less", index, number(outer, 0), controls=controls)
    chosen = add(outer, "SelectV2", is_negative, number(outer, len(branches)), index)
    # A lone branch is put on both sides of a cond, so that it still waits for the index and the controls.
    return list(choose(choose, 0, max(len(branches), 2), outer))


def _by_resource(scope: Scope) -> dict[Resource, list[Use]]:
    grouped: dict[Resource, list[Use]] = {}
    for resource, use in scope.uses:
        grouped.setdefault(resource, []).append(use)
    return grouped


def _written(scopes: Sequence[Scope]) -> dict[Resource, None]:
    return dict.fromkeys(resource for scope in scopes for resource, use in scope.uses if use.writes)


def _check_types(problem: str, one: str, ones: Sequence[Port], other: str, others: Sequence[Port]) -> None:
    if len(ones) != len(others):
        raise InvalidArgumentError(f"{problem} in number: {len(ones)} {one} values and {len(others)} {other} ones")
    for position, (a, b) in enumerate(zip(ones, others, strict=True)):
        if a.dtype and b.dtype and a.dtype is not b.dtype:
            message = f"{problem} in type: value {position} is {a.dtype} ({one}) and {b.dtype} ({other})"
            raise InvalidArgumentError(f"{message}; cast one of them")
