"""Finds which items of a frame make up its steps, and answers questions about the dependencies among them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set

from jitflow.graph.frames import Frame, Frames
from jitflow.graph.loops import Item, item_producers, order_with_loops
from jitflow.graph.node import Node
from jitflow.graph.predicates import find_body


class Outline:
    """The dependencies among one frame's items, as they were before any marker was added."""

    def __init__(
        self, frames: Frames, frame: Frame, all_updates: Set[Item], all_draws: Set[Item], stepping_loops: Set[Item]
    ) -> None:
        self.producers = item_producers(frames, frame)
        self.order, cyclic = order_with_loops(frames, frame)
        self.test = frame.test
        self.loops = [loop for loop in frame.children if loop in stepping_loops]
        updates: list[Item] = [item for item in self.order if item in all_updates]
        # A loop that only draws numbers belongs to a step if the step needs it. Otherwise it may be endless.
        needed = self.upstream([*updates, *self.loops])
        draws = [item for item in self.order if item in all_draws and (isinstance(item, Node) or item in needed)]
        self.members = updates + draws
        self.in_body = find_body(self.order, self.test) if self.test else set()
        after_test = self.downstream([self.test] if self.test else [])
        is_placed = all(item in self.in_body or item not in after_test for item in [*self.members, *self.loops])
        self.is_regular = not cyclic and is_placed and (self.test is not None or frame.parent is None)

    def upstream(self, items: Iterable[Item]) -> set[Item]:
        """Return the items that these depend on."""
        roots = set(items)
        found: set[Item] = set()
        for item in reversed(self.order):
            if item in roots or item in found:
                found.update(self.producers[item])
        return found

    def downstream(self, items: Iterable[Item]) -> set[Item]:
        """Return these items and those that depend on them."""
        found = set(items)
        for item in self.order:
            if not found.isdisjoint(self.producers[item]):
                found.add(item)
        return found

    def phases(self) -> list[list[Item]]:
        """Return the members in groups that wait for the same inner loops. Each group is one plain step."""
        masks = self.masks(self.loops)
        phases: dict[int, list[Item]] = {}
        for member in self.members:
            phases.setdefault(masks[member], []).append(member)
        return list(phases.values())

    def masks(self, marked: Sequence[Item]) -> dict[Item, int]:
        """Return, for each item, a bit for each of the marked items that it is or depends on."""
        masks = dict.fromkeys(self.order, 0) | {item: 1 << bit for bit, item in enumerate(marked)}
        for item in self.order if marked else ():
            for producer in self.producers[item]:
                masks[item] |= masks[producer]
        return masks
