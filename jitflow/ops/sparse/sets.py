"""Operations on sets that lie along the last axis of dense or sparse tensors, and edit distances between sequences."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import check_choice, exact, shaped, valid_shape, valued, with_least_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.sparse.layouts import (
    Sparse,
    SparseShapes,
    check_sparse,
    check_within,
    is_ordered,
    sparse_shapes,
    sparse_sizes,
)
from jitflow.ops.static import Static

_TYPES = "T: int|string"
_RESULT = "result_indices: int64, result_values: T, result_shape: int64"
_OPERATIONS = {"a-b": operator.sub, "b-a": lambda a, b: b - a, "intersection": operator.and_, "union": operator.or_}


def _sparse_args(name: str) -> str:
    return f"{name}_indices: int64, {name}_values: T, {name}_shape: int64"


class _Groups(NamedTuple):
    """The elements along a tensor's last axis, by their place along the other axes."""

    shape: tuple[int, ...]
    members: dict[tuple[int, ...], list[Any]]


def _dense_groups(x: Array) -> _Groups:
    with_least_rank(x, 2, "a set")
    return _Groups(x.shape[:-1], {place: x[place].tolist() for place in np.ndindex(x.shape[:-1])} if x.size else {})


def _sparse_groups(indices: Array, values: Array, dense_shape: Array) -> _Groups:
    check_sparse(indices, values, dense_shape)
    if len(dense_shape) < 2:
        raise InvalidArgumentError(f"the sparse tensor must have rank 2 or more, but has shape {dense_shape.tolist()}")
    members = defaultdict(list)
    for place, value in zip(indices[:, :-1].tolist(), values.tolist(), strict=True):
        members[tuple(place)].append(value)
    return _Groups(tuple(dense_shape[:-1].tolist()), members)


def _sparse_sets(parts: Sequence[Array], must_be_ordered: bool) -> _Groups:
    indices, values, dense_shape = parts
    groups = _sparse_groups(indices, values, dense_shape)
    check_within(indices, dense_shape)
    if must_be_ordered and not is_ordered(indices):
        raise InvalidArgumentError("the sparse indices are repeated or out of order; use SparseReorder first")
    return groups


def _combine(a: _Groups, b: _Groups, operation: str, dtype: np.dtype[Any]) -> Sparse:
    check_choice(operation.lower(), "set_operation", *_OPERATIONS)
    if a.shape != b.shape:
        raise InvalidArgumentError(f"the sets must be laid out alike, but lie in {list(a.shape)} and {list(b.shape)}")
    indices, values, width = [], [], 0
    for place in sorted(a.members.keys() | b.members.keys()):
        result = sorted(_OPERATIONS[operation.lower()](*(set(x.members.get(place, ())) for x in (a, b))))
        indices += [(*place, column) for column in range(len(result))]
        values += result
        width = max(width, len(result))
    return (
        np.array(indices, np.int64).reshape(-1, len(a.shape) + 1),
        np.array(values, dtype),
        np.array([*a.shape, width]),
    )


def _like_dense(first: Static, *_: Static) -> SparseShapes:
    return sparse_shapes(first.rank)


def _like_sparse(indices: Static, values: Static, dense_shape: Static, *_: Static) -> SparseShapes:
    return sparse_shapes(sparse_sizes(indices, values, dense_shape)[0])


@op("DenseToDenseSetOperation", f"set1: T, set2: T -> {_RESULT}", _TYPES, shape=_like_dense)
def dense_set_operation(a: Array, b: Array, *, set_operation: str, validate_indices: bool = True) -> Sparse:
    return _combine(_dense_groups(a), _dense_groups(b), set_operation, a.dtype)


@op("DenseToSparseSetOperation", f"set1: T, {_sparse_args('set2')} -> {_RESULT}", _TYPES, shape=_like_dense)
def mixed_set_operation(a: Array, *b: Array, set_operation: str, validate_indices: bool = True) -> Sparse:
    return _combine(_dense_groups(a), _sparse_sets(b, validate_indices), set_operation, a.dtype)


@op(
    "SparseToSparseSetOperation",
    f"{_sparse_args('set1')}, {_sparse_args('set2')} -> {_RESULT}",
    _TYPES,
    shape=_like_sparse,
)
def sparse_set_operation(*parts: Array, set_operation: str, validate_indices: bool = True) -> Sparse:
    a, b = _sparse_sets(parts[:3], validate_indices), _sparse_sets(parts[3:], validate_indices)
    return _combine(a, b, set_operation, parts[1].dtype)


def _sizes_shape(indices: Static, values: Static, dense_shape: Static) -> Shape:
    sparse_sizes(indices, values, dense_shape)
    return None if dense_shape.items is None else valid_shape(dense_shape.items[:-1])


@op("SetSize", f"{_sparse_args('set')} -> size: int32", _TYPES, shape=_sizes_shape)
def set_size(indices: Array, values: Array, dense_shape: Array, *, validate_indices: bool = True) -> Array:
    groups = _sparse_sets([indices, values, dense_shape], validate_indices)
    sizes = np.zeros(exact(_sizes_shape(shaped(indices), shaped(values), valued(dense_shape))), np.int32)
    for place, members in groups.members.items():
        sizes[place] = len(set(members))
    return sizes


def _levenshtein(a: list[Any], b: list[Any]) -> int:
    costs = list(range(len(b) + 1))
    for row, item in enumerate(a, 1):
        above, costs = costs, [row]
        for column, other in enumerate(b):
            costs.append(min(above[column] + (item != other), above[column + 1] + 1, costs[-1] + 1))
    return costs[-1]


@op(
    "EditDistance", f"{_sparse_args('hypothesis')}, {_sparse_args('truth')} -> output: float32", "T: number|bool|string"
)
def edit_distance(*parts: Array, normalize: bool = True) -> Array:
    guesses, truths = _sparse_groups(*parts[:3]), _sparse_groups(*parts[3:])
    if len(guesses.shape) != len(truths.shape):
        raise InvalidArgumentError("the hypothesis and the truth must have the same rank")
    distances = np.zeros(exact(valid_shape(map(max, guesses.shape, truths.shape))), np.float32)
    for indices in parts[0], parts[3]:
        check_within(indices[:, :-1], distances.shape)
    for place in guesses.members.keys() | truths.members.keys():
        truth = truths.members.get(place, [])
        distances[place] = _levenshtein(guesses.members.get(place, []), truth)
        distances[place] /= len(truth) if normalize else 1
    return distances
