"""Decides which shapes of feeds get fused code of their own, and which share code whose sizes are symbols.

Code for exact shapes is faster only where kernels are small, and each version costs compiling and memory. So the first
shapes get their own, as most programs have no others, and later ones must earn it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from jitflow.graph.feed_sizes import admits, sizes_like
from jitflow.graph.node import NodeClass
from jitflow.ops.attrs import Shape
from jitflow.ops.static import SymbolicShape, element_count, has_symbols
from jitflow.sched.executable import Executable

MOST_SPECIALISATIONS = 8  # once more shapes than this have been seen, only `warm_up` asks for another
MOST_GUARDS = 4

_CALLS_TO_EARN_CODE, _CALLS_WITH_LOOPS = 32, 2
_LEAST_LARGE_MODEL = 1 << 21  # elements of weights
_MOST_SEQUENCE_AXES = 3

FeedShapes = tuple[tuple[int, ...], ...]
Variables = tuple[tuple[str, Shape], ...]


class Specialisation(NamedTuple):
    feeds: tuple[SymbolicShape, ...]  # the code serves only feeds that these admit
    variables: Variables
    is_frozen: bool  # the variables' values are built in

    @property
    def is_exact(self) -> bool:
        return not any(map(has_symbols, self.feeds))

    def covers(self, exact: Specialisation) -> bool:
        return self[1:] == exact[1:] and admits(self.feeds, exact.feeds)  # type: ignore[arg-type]


class ShapePolicy:
    """The shapes that one plan has seen."""

    def __init__(self, unfused: Executable) -> None:
        self._unfused = unfused
        self._declared = [node.attrs["shape"].dims for node in unfused.feeds]
        self._has_loops = len(unfused.tables.frames) > 1
        # A large model of sequences will see many lengths, and gains nothing from code for one unless it has loops.
        shapes = [shape for shape in self._declared if shape and 1 < len(shape) <= _MOST_SEQUENCE_AXES]
        self._takes_sequences = not self._has_loops and any(shape[1] is None for shape in shapes)
        self._weights: tuple[Variables, int] | None = None  # how many elements there are, given these variables
        self._calls: Counter[FeedShapes] = Counter()

    def note(self, shapes: FeedShapes) -> None:
        if len(self._calls) <= MOST_SPECIALISATIONS:
            self._calls[shapes] += 1

    def choose(
        self, exact: Specialisation, existing: Collection[Specialisation], *, insists: bool, waits: bool
    ) -> tuple[Specialisation | None, bool]:
        """Return the code for a run, or None for that which assumes nothing, and whether it will always be."""
        if exact in existing:
            return exact, True
        general = self.general(exact, existing)
        has_room = sum(each.is_exact for each in existing) < MOST_SPECIALISATIONS
        if not has_room or (general and self._takes_sequences and self._is_large(exact.variables)):
            return general, True
        if insists or list(self._calls) == [exact.feeds]:
            return exact, True
        if len(self._calls) > MOST_SPECIALISATIONS or self._is_large(exact.variables):
            return general, True
        needed = _CALLS_WITH_LOOPS if self._has_loops or waits else _CALLS_TO_EARN_CODE
        return (exact, True) if self._calls[exact.feeds] >= needed else (general, False)  # type: ignore[index]

    def general(self, exact: Specialisation, existing: Collection[Specialisation]) -> Specialisation | None:
        """Return the code with symbols that serves these shapes, if there is some or there is room for it."""
        guarded = [each for each in existing if not each.is_exact]
        if found := next((each for each in guarded if each.covers(exact)), None):
            return found
        new = exact._replace(feeds=sizes_like(self._declared, exact.feeds))  # type: ignore[arg-type]
        return None if new.is_exact or len(guarded) >= MOST_GUARDS else new

    def _is_large(self, variables: Variables) -> bool:
        if self._weights is None or self._weights[0] is not variables:
            constants = [node for node in self._unfused.graph.nodes if node._node_class is NodeClass.CONSTANT]
            sizes = [node.attrs["value"].size for node in constants] + [element_count(x) or 0 for _, x in variables]
            self._weights = variables, sum(sizes)
        return self._weights[1] >= _LEAST_LARGE_MODEL
