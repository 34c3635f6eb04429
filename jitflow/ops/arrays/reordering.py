"""Ops that reorder an array's axes, or the elements along them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import (
    carried,
    check_indices,
    distinct_axes,
    scalar_or_vector,
    shaped,
    valued,
    vector,
    with_least_rank,
    with_rank,
)
from jitflow.ops.attrs import Shape
from jitflow.ops.composite import Decomposed, Symbol, apply
from jitflow.ops.definition import op
from jitflow.ops.static import Static, compatible, normal_axis, shape_text

_LONGEST_ROLL = 1024  # elements that are worth decomposing; with more, calling the kernel costs little


def _transposed_shape(x: Static, perm: Static) -> Shape:
    order = vector(perm, "perm", x.rank)
    if order is None:
        return None
    axes = distinct_axes(order, len(order), "perm")
    return tuple(None if axis is None or x.shape is None else x.shape[axis] for axis in axes)


@op("Transpose", "x: T, perm: Tperm -> y: T", "Tperm: index = int32", view_of=0, shape=_transposed_shape)
def transpose(x: Array, perm: Array) -> Array:
    _transposed_shape(shaped(x), valued(perm))
    return x.transpose(perm.tolist())


@op("ConjugateTranspose", "x: T, perm: Tperm -> y: T", "Tperm: index = int32", shape=_transposed_shape)
def conjugate_transpose(x: Array, perm: Array) -> Array:
    return transpose(x.conj() if x.dtype.kind == "c" else x, perm)


def _flip(x: Array, axes: list[int]) -> Array:
    return np.flip(x, tuple(axes)) if x.ndim else x


def _reversed_static(x: Static, axis: Static) -> Static:
    axes = vector(axis, "axis")
    if axes is None or x.shape is None:
        return Static(x.shape)
    normal = distinct_axes(axes, len(x.shape), "axis")
    return carried(x.shape, np.flip, x) if normal == [0] else Static(x.shape)


@op(
    "ReverseV2", "tensor: T, axis: Tidx -> output: T", "Tidx: index = int32", shape=_reversed_static, axis_inputs=(0, 1)
)
def reverse(x: Array, axis: Array) -> Array:
    _reversed_static(shaped(x), valued(axis))
    return _flip(x, axis.tolist())


def _flagged_shape(x: Static, dims: Static) -> Shape:
    vector(dims, "dims", x.rank or None)
    return x.shape


@op("Reverse", "tensor: T, dims: bool -> output: T", check=_flagged_shape)
def reverse_flagged(x: Array, dims: Array) -> Array:
    return _flip(x, np.flatnonzero(dims).tolist())


def _sequences_shape(x: Static, seq_lengths: Static, *, seq_dim: int, batch_dim: int) -> Shape:
    (count,) = with_rank(seq_lengths, 1, "seq_lengths")
    if seq_dim == batch_dim or min(seq_dim, batch_dim) < 0:
        raise InvalidArgumentError(f"seq_dim {seq_dim} and batch_dim {batch_dim} must differ and not be negative")
    shape = with_least_rank(x, max(seq_dim, batch_dim) + 1, "input")
    if shape and not compatible((count,), (shape[batch_dim],)):
        raise InvalidArgumentError(f"there are {count} lengths for axis {batch_dim} of shape {shape_text(shape)}")
    return shape


@op("ReverseSequence", "input: T, seq_lengths: Tlen -> output: T", "Tlen: index = int64", check=_sequences_shape)
def reverse_sequence(x: Array, seq_lengths: Array, *, seq_dim: int, batch_dim: int = 0) -> Array:
    check_indices(seq_lengths, x.shape[seq_dim] + 1, "seq_lengths")
    steps, lengths = np.arange(x.shape[seq_dim]), seq_lengths[:, None]
    sources = np.where(steps < lengths, lengths - 1 - steps, steps)
    sequences = np.moveaxis(x, (batch_dim, seq_dim), (0, 1))
    return np.moveaxis(sequences[np.arange(len(lengths))[:, None], sources], (0, 1), (batch_dim, seq_dim))


def _rolled_shape(x: Static, shift: Static, axis: Static) -> Shape:
    shape = with_least_rank(x, 1, "input")
    if not compatible(shift.shape, axis.shape):
        raise InvalidArgumentError(f"shift has shape {shape_text(shift.shape)}, but axis {shape_text(axis.shape)}")
    for item in scalar_or_vector(axis, "axis") or ():
        if item is not None and shape:
            normal_axis(item, len(shape))
    return shape


def _decomposed_roll(x: Symbol, shift: Symbol, axis: Symbol, **_: Any) -> Decomposed:
    places, along = shift.static.value, axis.static.value
    if places is None or along is None or (places.size, along.size) != (1, 1):
        return None
    if not 1 < math.prod(x.shape) <= _LONGEST_ROLL:
        return None
    size = x.shape[along.item()]
    if not (moved := places.item() % size):
        return [x]
    head, tail = apply("SplitV", x, [size - moved, moved], along.item(), num_split=2)
    return [apply("ConcatV2", tail, head, along.item())]


@op(
    "Roll",
    "input: T, shift: Tshift, axis: Taxis -> output: T",
    "Tshift: index, Taxis: index",
    shape=_rolled_shape,
    decomposition=_decomposed_roll,
)
def roll(x: Array, shift: Array, axis: Array) -> Array:
    _rolled_shape(shaped(x), shaped(shift), valued(axis))
    return np.roll(x, shift.ravel().tolist(), axis.ravel().tolist()) if axis.size else x


@op("InvertPermutation", "x: T -> y: T", "T: index = int32", shape=lambda x: with_rank(x, 1, "x"))
def invert_permutation(x: Array) -> Array:
    with_rank(x, 1, "x")
    check_indices(x, len(x), "x")
    inverse = np.full(len(x), -1, x.dtype)
    inverse[x] = np.arange(len(x))
    if (inverse < 0).any():
        raise InvalidArgumentError(f"x is not a permutation: it lacks {inverse.argmin()}")
    return inverse
