"""Losses, and the decoders that go with the CTC loss."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitflow import dtypes
from jitflow.build import maths
from jitflow.build.arrays import concat, reshape, shape, transpose
from jitflow.build.core import (
    Symbol,
    TensorLike,
    apply_op,
    assume_rank,
    call,
    composite,
    convert_alike,
    convert_to_tensor,
)
from jitflow.build.domains.nn import moving_last
from jitflow.build.domains.sparse import SparseTensor
from jitflow.build.gathering import gather_nd, sequence_mask, where
from jitflow.build.tensor import Tensor
from jitflow.build.transcendental import exp, log1p, softplus
from jitflow.errors import InvalidArgumentError


def l2_loss(t: TensorLike, name: str | None = None) -> Tensor:
    """Return half the sum of the squares of all elements."""
    return call("L2Loss", t, name=name)


@composite
def sigmoid_cross_entropy_with_logits(labels: TensorLike, logits: TensorLike, name: str | None = None) -> Tensor:
    """Return the loss of each yes-or-no prediction."""
    logits, labels = convert_alike(logits, labels)
    is_positive = logits >= 0  # unlike abs and maximum, choosing by this has the right gradient at 0
    tail = log1p(exp(where(is_positive, -logits, logits)))
    return maths.add(where(is_positive, logits, 0) - logits * labels, tail, name)


@composite
def weighted_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, pos_weight: TensorLike, name: str | None = None
) -> Tensor:
    """Work like `sigmoid_cross_entropy_with_logits`, with a missed yes costing `pos_weight` times as much."""
    logits, labels, pos_weight = convert_alike(logits, labels, pos_weight)
    return maths.add((1 - labels) * softplus(logits), pos_weight * labels * softplus(-logits), name)


@composite
def softmax_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, axis: int = -1, name: str | None = None
) -> Tensor:
    """Return the loss of each prediction, against probabilities along `axis`."""
    logits = convert_to_tensor(logits)
    labels = maths.cast(labels, logits.dtype) if isinstance(labels, Symbol) else convert_to_tensor(labels, logits.dtype)
    if order := moving_last(logits, axis):
        logits, labels = transpose(logits, order), transpose(labels, order)
    return _loss_of_rows("SoftmaxCrossEntropyWithLogits", logits, labels, lambda: [-1, shape(labels)[-1]], name)


@composite
def sparse_softmax_cross_entropy_with_logits(labels: TensorLike, logits: TensorLike, name: str | None = None) -> Tensor:
    """Return the loss of each prediction, against the number of the right class."""
    return _loss_of_rows("SparseSoftmaxCrossEntropyWithLogits", convert_to_tensor(logits), labels, lambda: [-1], name)


def _loss_of_rows(op: str, logits: Tensor, labels: Any, label_shape: Callable[[], Any], name: str | None) -> Tensor:
    if assume_rank(logits) == 2:
        return call(op, logits, labels, name=name)
    loss = call(op, reshape(logits, [-1, shape(logits)[-1]]), reshape(labels, label_shape()))
    return reshape(loss, shape(logits)[:-1], name)


@composite
def ctc_loss(
    labels: TensorLike,
    logits: TensorLike,
    label_length: TensorLike,
    logit_length: TensorLike,
    logits_time_major: bool = True,
    *,
    blank_index: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Return the CTC loss of each sequence of `[time, batch, classes]` logits.

    `labels` are `[batch, length]`, padded beyond `label_length`, and then the blank is by default class 0; or they are
    a `SparseTensor`, which needs a `blank_index` and no lengths.
    """
    if not isinstance(labels, SparseTensor):
        points = where(sequence_mask(label_length, shape(labels)[1]))
        labels, blank_index = SparseTensor(points, gather_nd(labels, points), None), blank_index or 0
    elif blank_index is None:
        raise InvalidArgumentError("sparse labels need a blank_index")
    x = convert_to_tensor(logits) if logits_time_major else transpose(logits, [1, 0, 2])
    classes, ids = shape(x)[2], maths.cast(labels.values, dtypes.int32)
    blank = blank_index % classes  # the op takes the last class for the blank
    x = concat([x[..., :blank], x[..., blank + 1 :], x[..., blank : blank + 1]], 2)
    lengths = maths.cast(logit_length, dtypes.int32)
    return call("CTCLoss", x, labels.indices, where(ids < blank, ids, ids - 1), lengths, name=name)


def ctc_greedy_decoder(
    inputs: TensorLike, sequence_length: TensorLike, merge_repeated: bool = True, blank_index: int | None = None
) -> tuple[list[SparseTensor], Tensor]:
    """Return the likeliest class at each step of `[time, batch, classes]` logits, less blanks; and minus their sum."""
    attrs = {"merge_repeated": merge_repeated, "blank_index": -1 if blank_index is None else blank_index}
    *path, scores = apply_op("CTCGreedyDecoder", [inputs, sequence_length], attrs).outputs
    return [SparseTensor(*path)], scores


def ctc_beam_search_decoder(
    inputs: TensorLike, sequence_length: TensorLike, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[SparseTensor], Tensor]:
    """Return the likeliest labellings of `[time, batch, classes]` logits, and their log probabilities."""
    attrs = {"beam_width": beam_width, "top_paths": top_paths, "merge_repeated": False}
    *parts, scores = apply_op("CTCBeamSearchDecoder", [inputs, sequence_length], attrs).outputs
    return [SparseTensor(*parts[path::top_paths]) for path in range(top_paths)], scores
