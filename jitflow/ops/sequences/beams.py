"""Beam search: over the prefixes of a CTC labelling, and the tracing of a decoder's beams back from their ends."""

from __future__ import annotations

import heapq
import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import check_indices, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static, unify

_NEVER = -math.inf


def _either(a: float, b: float) -> float:
    """Return the sum of two probabilities, all as logarithms."""
    high, low = max(a, b), min(a, b)
    return high if low == _NEVER else high + math.log1p(math.exp(low - high))


@dataclass(eq=False, slots=True)
class _Prefix:
    """A labelling so far, with the log probabilities of the paths that give it, by how they end."""

    parent: _Prefix | None
    label: int
    by_blank: float = _NEVER
    by_label: float = _NEVER
    total: float = _NEVER  # _NEVER when it is not in the beam
    old_by_blank: float = _NEVER
    old_total: float = _NEVER
    children: dict[int, _Prefix] = field(default_factory=dict)

    def before(self, label: int) -> float:
        """Return the paths up to the last frame that `label` would lengthen: a repeat needs a blank between."""
        return self.old_by_blank if label == self.label else self.old_total

    def labels(self) -> list[int]:
        found, prefix = [], self
        while prefix.parent:
            found.append(prefix.label)
            prefix = prefix.parent
        return found[::-1]


def _advance(beam: list[_Prefix], frame: list[float], width: int) -> list[_Prefix]:
    """Return the beam one frame later, best first.

    The order of work is TensorFlow's, and matters: a prefix that has been pushed out by the time that its parent is
    extended is not extended itself.
    """
    *label_scores, blank_score = frame
    for prefix in beam:
        prefix.old_by_blank, prefix.old_total = prefix.by_blank, prefix.total
    for prefix in beam:
        if prefix.parent:
            arriving = prefix.parent.before(prefix.label) if prefix.parent.total > _NEVER else _NEVER
            prefix.by_label = _either(prefix.by_label, arriving) + label_scores[prefix.label]
        prefix.by_blank = prefix.old_total + blank_score
        prefix.total = _either(prefix.by_blank, prefix.by_label)
    arrivals = itertools.count(0, -1)
    kept = sorted((prefix.total, next(arrivals), prefix) for prefix in beam)

    def has_room(score: float) -> bool:
        return score > (kept[0][0] if len(kept) == width else _NEVER)

    for prefix in beam:
        for label, label_score in enumerate(label_scores) if has_room(prefix.old_total) else ():
            child, score = prefix.children.get(label), label_score + prefix.before(label)
            if child and child.total > _NEVER:
                continue
            if has_room(score):
                child = prefix.children[label] = child or _Prefix(prefix, label)
                child.by_blank, child.by_label, child.total = _NEVER, score, score
                if len(kept) == width:
                    heapq.heappop(kept)[2].total = _NEVER
                heapq.heappush(kept, (score, next(arrivals), child))
            elif child:
                child.old_by_blank = child.old_total = _NEVER
    return [prefix for _, _, prefix in sorted(kept, reverse=True)]


def best_labellings(log_probabilities: Array, width: int, count: int) -> list[tuple[list[int], float]]:
    """Return the most likely labellings of some frames, whose last class is the blank, with their log probabilities."""
    beam = [_Prefix(None, -1, by_blank=0.0, total=0.0)]
    for frame in log_probabilities.tolist():
        beam = _advance(beam, frame, width)
    if len(beam) < count:
        raise InvalidArgumentError(f"top_paths is {count}, but the search found only {len(beam)} paths")
    return [(prefix.labels(), prefix.total) for prefix in beam[:count]]


def _beams_shape(steps: Static, parents: Static, lengths: Static, end_token: Static) -> Shape:
    with_rank(end_token, 0, "end_token")
    batch = with_rank(lengths, 1, "max_sequence_lengths")
    return unify(unify(with_rank(steps, 3, "step_ids"), parents.shape), (None, *batch, None))


@op(
    "GatherTree Addons>GatherTree",
    "step_ids: T, parent_ids: T, max_sequence_lengths: int32, end_token: T -> beams: T",
    "T: int32",
    check=_beams_shape,
)
def gather_tree(steps: Array, parents: Array, lengths: Array, end_token: Array) -> Array:
    beams = np.full_like(steps, end_token)
    _, batch, width = steps.shape
    current = np.tile(np.arange(width), (batch, 1))
    for time in reversed(range(len(steps))):
        rows = np.flatnonzero(lengths > time)
        check_indices(current[rows], width, "parent_ids")
        place = time, rows[:, None], current[rows]
        beams[time, rows], current[rows] = steps[place], parents[place]
    return np.where(np.logical_or.accumulate(beams == end_token), end_token, beams)
