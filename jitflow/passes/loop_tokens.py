"""Adds a token to a loop of a plan: a loop variable that carries only a control dependency between iterations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.graph.frames import Frame
from jitflow.graph.node import Node, Port
from jitflow.passes.edits import add_constant, add_in_place_of, control_anchor

IN_ORDER_ATTR = "_in_order"  # on a node of a loop whose earlier iterations finish when a later one fails


class LoopToken:
    """`head` is live in each iteration, and `body` in each but the last, which only tests the loop's condition."""

    def __init__(self, loop: Frame, test: Node, after: Iterable[Node], device: str) -> None:
        self._test, self._device = test, device
        model = loop.variable_enters[0]
        # It enters only if the loop's own variables do, since the loop may be in a branch.
        entry = [control_anchor(model.inputs[0]), *model.control_inputs, *after]
        first = add_constant(test, np.array(True), dtypes.bool_, entry)
        first.node._assigned_device = device
        attrs = {"frame_name": loop.name, "is_constant": False, "parallel_iterations": loop.parallel_iterations}
        enter = Port(self.add("Enter", [first], attrs), 0)
        self.head = self.add("Merge", [enter, enter], {IN_ORDER_ATTR: True})

    @cached_property
    def body(self) -> Node:
        return self.add("Identity", [Port(self._switch, 1)])

    @cached_property
    def last(self) -> Node:
        """Return a node that is live only in the last iteration."""
        return self.add("Identity", [Port(self._switch, 0)])

    @cached_property
    def _switch(self) -> Node:
        return self._switch_on(self.head)

    def close_in_body(self, after: Iterable[Node], exit_after: Iterable[Node] = ()) -> Node:
        """Send the token round after these nodes, which are live whenever the body is. Return its Exit."""
        return self._close(self._switch, after, exit_after)

    def close_in_head(self, after: Node) -> Node:
        """Send the token round, or out, after a node that is live in every iteration. Return its Exit."""
        return self._close(self._switch_on(self.head, [after]), (), ())

    def add(
        self, op: str, inputs: Sequence[Port], attrs: dict[str, Any] | None = None, after: Iterable[Node] = ()
    ) -> Node:
        """Add a node beside the token."""
        node = add_in_place_of(self._test, op, inputs, attrs or {}, after)
        node._assigned_device = self._device
        return node

    def _close(self, switch: Node, after: Iterable[Node], exit_after: Iterable[Node]) -> Node:
        next_iteration = self.add("NextIteration", [Port(switch, 1)], {}, after)
        switch.graph._set_input(self.head, 1, Port(next_iteration, 0))
        return self.add("Exit", [Port(switch, 0)], {}, exit_after)

    def _switch_on(self, token: Node, after: Iterable[Node] = ()) -> Node:
        return self.add("Switch", [Port(token, 0), Port(self._test, 0)], {}, after)
