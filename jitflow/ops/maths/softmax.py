"""Softmax over the last axis, and the cross entropies built on it."""

from __future__ import annotations

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.numerics import widened
from jitflow.ops.static import Static, broadcast, unify


def _logits_shape(logits: Static | Array) -> Shape:
    if logits.shape == ():
        raise InvalidArgumentError("the logits must have at least one axis")
    return logits.shape


def _shifted(logits: Array) -> Array:
    """Return the logits less their greatest, so that no exponential overflows."""
    _logits_shape(logits)
    logits = widened(logits)
    return logits - logits.max(-1, keepdims=True, initial=-np.inf)


@op("Softmax", "logits: T -> softmax: T", "T: float", shape=_logits_shape, widens=True, softmax=True)
def softmax(logits: Array) -> Array:
    weights = np.exp(_shifted(logits))
    return weights / weights.sum(-1, keepdims=True)


@op("LogSoftmax", "logits: T -> logsoftmax: T", "T: float", shape=_logits_shape, widens=True, softmax=True)
def log_softmax(logits: Array) -> Array:
    shifted = _shifted(logits)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _dense_loss_shapes(logits: Static | Array, labels: Static | Array) -> tuple[Shape, Shape]:
    shape = with_rank(Static(broadcast(logits.shape, labels.shape)), 2, "the logits and labels, broadcast together,")
    return shape[:1], shape


@op(
    "SoftmaxCrossEntropyWithLogits",
    "features: T, labels: T -> loss: T, backprop: T",
    "T: float",
    check=_dense_loss_shapes,
    widens=True,
)
def cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    logits, labels = np.broadcast_arrays(logits, widened(labels))
    return (labels * -log_softmax(logits)).sum(-1), softmax(logits) - labels


def _sparse_loss_shapes(logits: Static | Array, labels: Static | Array) -> tuple[Shape, Shape]:
    rows, classes = with_rank(logits, 2, "the logits")
    batch = unify((rows,), with_rank(labels, 1, "the labels"))
    return batch, (batch[0] if batch else None, classes)


@op(
    "SparseSoftmaxCrossEntropyWithLogits",
    "features: T, labels: Tlabels -> loss: T, backprop: T",
    "T: float, Tlabels: index = int64",
    check=_sparse_loss_shapes,
    widens=True,
)
def sparse_cross_entropy(logits: Array, labels: Array) -> tuple[Array, Array]:
    classes = logits.shape[1]
    if not classes:
        raise InvalidArgumentError("the logits must have at least one class")
    invalid = labels[(labels < 0) | (labels >= classes)]
    if invalid.size:
        raise InvalidArgumentError(f"label {invalid[0]} is out of range for {classes} classes")
    chosen, backprop = (np.arange(len(labels)), labels), softmax(logits)
    backprop[chosen] -= 1
    return -log_softmax(logits)[chosen], backprop
