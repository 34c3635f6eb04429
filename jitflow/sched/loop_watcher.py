"""Decides when the loops of a long run ask for their replacements, and when they are handed over.

A loop whose replacement is ready is *held*: it begins no more iterations, and is handed over once those under way
have ended. All that happens between two calls of the drain, on the thread that steps the run.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from jitflow.ops.attrs import Shape
from jitflow.sched.compiled.layout import Frame, FrameInfo, Iteration
from jitflow.sched.inspection import is_continuation
from jitflow.sched.replacement import Replacement, has_begun_to_exit, release_hold

# Takes the index of a loop's frame and the shapes of the run's feeds. The result is None if the loop has to stay.
ReplacementSource = Callable[[int, tuple[Shape, ...]], Future[Replacement | None]]

# All times are in nanoseconds. These count only the time that the run has computed for.
FIRST_REVIEW = 20_000_000
LONG_INNER_LOOP = 100_000_000  # a shorter one is left to the replacement of the loop around it
SHORTEST_INTERVAL, LONGEST_INTERVAL = 1_000_000, 20_000_000
_REVIEWS_SHARE = 10  # reviews take at most one part in this many
# An await may need a later iteration of its own loop, so such a loop is held only while its iterations keep ending.
PATIENCE = 50_000_000

Position = tuple[int, ...]  # the index of each frame around a loop and the number of its iteration, then its own index


class LoopWatcher:
    """Watches the loops of one run."""

    def __init__(self, source: ReplacementSource, feeds: Sequence[Any]) -> None:
        self._source, self._feeds = source, feeds
        self.computed = 0
        self.interval = LONGEST_INTERVAL
        self._next_review = FIRST_REVIEW
        self._patience = PATIENCE
        self._asked: dict[int, Future[Replacement | None] | None] = {}  # by frame index; None once it has to stay
        self._first_seen: dict[Position, int] = {}
        self._held: dict[Position, tuple[int, int]] = {}  # its oldest iteration's number, and since when it has been

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    @property
    def is_waiting(self) -> bool:
        """Return whether it has asked for replacements, and none has come."""
        futures = list(filter(None, self._asked.values()))
        return bool(futures) and not any(future.done() for future in futures)

    @property
    def is_due(self) -> bool:
        return bool(self._held) or self.computed >= self._next_review

    def review(self, run: Any) -> bool:
        """Ask for replacements, hold loops and hand them over. Return whether the run has more to do for that."""
        started, has_moved = time.monotonic_ns(), False
        seen, held, self._first_seen, self._held = self._first_seen, self._held, {}, {}
        rest = 0
        for frame, position, is_outermost in self._loops(run):
            self._first_seen[position] = since = seen.get(position, self.computed)
            is_wanted = is_outermost or self.computed - since >= LONG_INNER_LOOP
            if frame.is_held and not frame.oldest:
                self._hand_over(run, frame)
                has_moved = True
            elif self._can_stop(frame) and (replacement := self._replacement(position[-1], ask=is_wanted)):
                frame.is_held, oldest = 1, Iteration(frame.oldest).number
                before = held.get(position)
                self._held[position] = before if before and before[0] == oldest else (oldest, started)
                if replacement.has_awaits and started - self._held[position][1] > self._patience:
                    rest = self._patience
                    self._patience *= 2
            elif frame.is_held:
                release_hold(run, frame)
                has_moved = True
        if rest:
            has_moved = self.unblock(run)
        self.interval = SHORTEST_INTERVAL if has_moved or self._held else min(2 * self.interval, LONGEST_INTERVAL)
        self.interval = max(self.interval, _REVIEWS_SHARE * (time.monotonic_ns() - started))
        self._next_review = self.computed + max(self.interval, rest)
        return has_moved

    def unblock(self, run: Any) -> bool:
        """Hand over the held loops that are between two iterations, or else let all go on. Return whether any did."""
        held = {position: frame for frame, position, _ in self._loops(run) if frame.is_held} if self._held else {}
        ready = {position: frame for position, frame in held.items() if not frame.oldest}
        for position, frame in (ready or held).items():
            (self._hand_over if ready else release_hold)(run, frame)
            self._held.pop(position, None)
        return bool(held)

    def _loops(self, run: Any) -> list[tuple[Frame, Position, bool]]:
        """Return each loop under way, and whether no loop around it will be replaced.

        Outer ones come first, since moving a loop on may end those around it.
        """
        found: list[tuple[int, Position, bool]] = [(run.root, (0,), True)] if run.root else []
        loops = []
        for address, position, is_outermost in found:
            frame = Frame(address)
            if frame.parent:
                loops.append((frame, position, is_outermost))
                is_outermost = is_outermost and not (self._can_stop(frame) and self._asked.get(position[-1], True))
            count, at = FrameInfo(frame.info).child_count, frame.oldest
            while count and at:
                iteration = Iteration(at)
                for child in filter(None, (iteration.children[index] for index in range(count))):
                    if not is_continuation(child):
                        index = FrameInfo(Frame(child).info).index
                        found.append((child, (*position, iteration.number, index), is_outermost))
                at = iteration.next
        return loops

    def _can_stop(self, frame: Frame) -> bool:
        return not frame.pending_enters and not has_begun_to_exit(frame)

    def _replacement(self, index: int, *, ask: bool) -> Replacement | None:
        if ask and index not in self._asked:
            shapes = tuple(feed.shape if isinstance(feed, np.ndarray) else None for feed in self._feeds)
            self._asked[index] = self._source(index, shapes)
        future = self._asked.get(index)
        if not future or not future.done():
            return None
        if not future.result():
            self._asked[index] = None
        return future.result()

    def _hand_over(self, run: Any, frame: Frame) -> None:
        index = FrameInfo(frame.info).index
        replacement = self._replacement(index, ask=False)
        if replacement and replacement.fits(frame):
            replacement.take_over(run, frame)
        else:
            self._asked[index] = None
            release_hold(run, frame)
