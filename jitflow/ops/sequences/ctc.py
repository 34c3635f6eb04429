"""Connectionist temporal classification: decoders and the loss. Inputs are logits, by time, batch and class."""

from __future__ import annotations

import itertools

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import FailedPreconditionError, InvalidArgumentError
from jitflow.ops.arguments import Sizes, check_indices, exact, shaped, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.maths.reductions import argmax
from jitflow.ops.maths.softmax import log_softmax
from jitflow.ops.sequences.beams import best_labellings
from jitflow.ops.sparse.layouts import from_rows, row_major_order, sparse_shapes, sparse_sizes
from jitflow.ops.static import Static, normal_axis, unify

_TYPES = "T: float32|float64 = float32"
_DECODER = (
    "inputs: T, sequence_length: int32"
    " -> decoded_indices: {0}int64, decoded_values: {0}int64, decoded_shape: {0}int64, log_probability: T"
)


def _logit_sizes(logits: Static, lengths: Static) -> Sizes:
    return exact(unify(with_rank(logits, 3, "inputs"), (None, *with_rank(lengths, 1, "sequence_length"), None)))


def _sequences(logits: Array, lengths: Array) -> list[Array]:
    frames = _logit_sizes(shaped(logits), shaped(lengths))[0]
    if not logits.size or (lengths < 0).any():
        raise InvalidArgumentError("the inputs must not be empty, and no sequence_length may be negative")
    if (lengths > frames).any():
        raise FailedPreconditionError(f"a sequence_length is {lengths.max()}, but the inputs have {frames} frames")
    return [logits[:length, row] for row, length in enumerate(lengths.tolist())]


def _without_repeats(labels: list[int]) -> list[int]:
    return [label for label, _ in itertools.groupby(labels)]


def _greedy_shapes(logits: Static, lengths: Static) -> tuple[Shape, ...]:
    return *sparse_shapes(2), (_logit_sizes(logits, lengths)[1], 1)


@op("CTCGreedyDecoder", _DECODER.format(""), _TYPES, shape=_greedy_shapes)
def ctc_greedy_decoder(
    logits: Array, lengths: Array, *, merge_repeated: bool = False, blank_index: int = -1
) -> tuple[Array, ...]:
    sequences = _sequences(logits, lengths)
    blank = normal_axis(blank_index, logits.shape[2])
    paths = [argmax(frames, np.array(1)).tolist() for frames in sequences]
    rows = [
        [label for label in (_without_repeats(path) if merge_repeated else path) if label != blank] for path in paths
    ]
    return *from_rows(rows, np.int64), -np.array([np.fmax.reduce(frames, 1).sum() for frames in sequences])[:, None]


def _searched_shapes(logits: Static, lengths: Static, *, top_paths: int) -> tuple[list[Shape] | Shape, ...]:
    return *([part] * top_paths for part in sparse_shapes(2)), (_logit_sizes(logits, lengths)[1], top_paths)


@op("CTCBeamSearchDecoder", _DECODER.format("top_paths*"), _TYPES, shape=_searched_shapes)
def ctc_beam_search_decoder(
    logits: Array, lengths: Array, *, beam_width: int, top_paths: int, merge_repeated: bool = True
) -> tuple[tuple[Array, ...] | Array, ...]:
    if not 1 <= top_paths <= beam_width:
        raise InvalidArgumentError(f"top_paths must be from 1 to beam_width, {beam_width}, but is {top_paths}")
    found = [
        best_labellings(log_softmax(frames.astype(np.float64)), beam_width, top_paths)
        for frames in _sequences(logits, lengths)
    ]
    rows = [[_without_repeats(labels) if merge_repeated else labels for labels, _ in paths] for paths in found]
    decoded = [from_rows([row[rank] for row in rows], np.int64) for rank in range(top_paths)]
    scores = np.array([[score for _, score in paths] for paths in found]).reshape(-1, top_paths)
    return *zip(*decoded, strict=True), scores


def _arrivals(scores: Array, states: Array, blank: int, merge_repeated: bool) -> Array:
    """Return the log probability of reaching each state at each frame, before that frame's own score."""
    may_stay = np.where((states == blank) | merge_repeated, 0, -np.inf)
    may_skip = np.where((states[2:] != blank) & ((states[2:] != states[:-2]) | (not merge_repeated)), 0, -np.inf)
    arrivals = np.full(scores.shape, -np.inf)
    arrivals[0, :2] = 0
    for time in range(1, len(scores)):
        last, now = arrivals[time - 1] + scores[time - 1], arrivals[time]
        now[:] = last + may_stay
        now[1:] = np.logaddexp(now[1:], last[:-1])
        now[2:] = np.logaddexp(now[2:], last[:-2] + may_skip)
    return arrivals


def _loss_and_gradient(logits: Array, labels: list[int], merge_repeated: bool) -> tuple[float, Array]:
    blank = logits.shape[1] - 1
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    log_probabilities = log_softmax(logits.astype(np.float64))
    scores = log_probabilities[:, states]
    backward = _arrivals(scores[::-1, ::-1], states[::-1], blank, merge_repeated)[::-1, ::-1]
    through = _arrivals(scores, states, blank, merge_repeated) + scores + backward
    likelihood = np.logaddexp.reduce(through[0])
    gradient = np.exp(log_probabilities)
    if likelihood > -np.inf:
        np.subtract.at(gradient.T, states, np.exp(through - likelihood).T)
    return -likelihood, gradient


def _loss_shapes(logits: Static, indices: Static, values: Static, lengths: Static) -> tuple[Shape, Shape]:
    sparse_sizes(indices, values, Static((2,)))
    sizes = _logit_sizes(logits, lengths)
    return sizes[1:2], sizes


@op(
    "CTCLoss",
    "inputs: T, labels_indices: int64, labels_values: int32, sequence_length: int32 -> loss: T, gradient: T",
    _TYPES,
    check=_loss_shapes,
)
def ctc_loss(
    logits: Array,
    indices: Array,
    values: Array,
    lengths: Array,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> tuple[Array, Array]:
    check_indices(indices[:, 0], len(lengths), "the row of labels_indices")
    if (np.diff(row_major_order(indices)) < 0).any():
        raise InvalidArgumentError("labels_indices are out of order")
    if (indices < 0).any():
        raise InvalidArgumentError("labels_indices must not be negative")
    losses, gradient, blank = np.zeros(len(lengths)), np.zeros(logits.shape), logits.shape[2] - 1
    for row, frames in enumerate(_sequences(logits, lengths)):
        given = values[indices[:, 0] == row].tolist()
        if not given:
            raise InvalidArgumentError(f"row {row} has no labels")
        if not len(frames):
            continue
        labels = [label for label in given if label < blank]
        if labels != given[: len(labels)] or min(labels, default=0) < 0:
            raise InvalidArgumentError(f"the labels of row {row} must be in [0, {blank}); blanks may only pad them")
        labels = _without_repeats(labels) if preprocess_collapse_repeated else labels
        if len(given) <= len(frames):
            losses[row], gradient[: len(frames), row] = _loss_and_gradient(frames, labels, ctc_merge_repeated)
        elif not ignore_longer_outputs_than_inputs:
            raise InvalidArgumentError(f"row {row} has {len(given)} labels but only {len(frames)} frames")
    return losses, gradient
