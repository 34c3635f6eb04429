"""Parsing serialized `tf.train.SequenceExample` messages: a context like an Example's, and lists of features."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from jitflow import protos
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import shaped, with_rank, zeros
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.definition import AttrGroup, op
from jitflow.ops.features.columns import Column, name_of, parsed
from jitflow.ops.features.examples import (
    FEATURE_TYPES,
    Batch,
    Shapes,
    Wanted,
    batch_sizes,
    by_part,
    check_counts,
    check_names,
    dense_feature_shapes,
    scalar_keys,
    unbatched,
)
from jitflow.ops.sparse.layouts import Sparse, places_in_rows, splits_of
from jitflow.ops.strings.elements import vector_of

Parts = list[list[Array]]  # one list for each output argument

_TYPES = ", ".join(
    f"{name}: {FEATURE_TYPES}"
    for name in ("context_sparse_types", "Tcontext_dense", "feature_list_dense_types", "feature_list_sparse_types")
)
_SPARSE = (
    "{0}_sparse_indices: N{0}_sparse*int64, {0}_sparse_values: *{0}_sparse_types, {0}_sparse_shapes: N{0}_sparse*int64"
)
_CONTEXT = f"{_SPARSE.format('context')}, context_dense_values: *Tcontext_dense"
_LISTS = f"{_SPARSE.format('feature_list')}, feature_list_dense_values: *feature_list_dense_types"
_LENGTHS = "feature_list_dense_lengths: Nfeature_list_dense*int64"


class _Steps(NamedTuple):
    """A feature list across a batch: a column with a row for each step of each example."""

    column: Column
    counts: Array

    def sparse(self) -> Sparse:
        indices, values, (_, width) = self.column.sparse()
        places = np.stack(places_in_rows(self.counts), 1)[indices[:, 0]]
        return (
            np.hstack([places, indices[:, 1:]]),
            values,
            np.array([len(self.counts), self.counts.max(initial=0), width]),
        )

    def dense(self, shape: ShapeAttr) -> Array:
        steps = self.column.dense(shape.dims, np.zeros(0))
        dense = zeros((len(self.counts), self.counts.max(initial=0), *steps.shape[1:]), steps.dtype)
        dense[places_in_rows(self.counts)] = steps
        return dense


class _Lists(NamedTuple):
    """Like `Batch`, for the maps of feature lists."""

    lists: list[protos.Message]
    is_scalar: bool

    def _steps(self, name: str, dtype: DType) -> _Steps:
        rows = [row[name].feature if name in row else () for row in self.lists]
        return _Steps(
            Column.of(name, dtype, [step for row in rows for step in row]), vector_of(map(len, rows), np.int64)
        )

    def sparse(self, wanted: Wanted) -> Parts:
        tensors = [self._steps(*pair).sparse() for pair in wanted.pairs()]
        return by_part(list(map(unbatched, tensors)) if self.is_scalar else tensors, 3)

    def dense(self, wanted: Wanted, shapes: Shapes, optional: Collection[Any]) -> Parts:
        """Return the values, and the number of steps in each example."""
        dense_feature_shapes((), shapes, wanted.types, False)
        tensors = []
        for (name, dtype), shape in zip(wanted.pairs(), shapes, strict=True):
            if name not in map(name_of, optional) and not all(name in row for row in self.lists):
                raise InvalidArgumentError(f"the feature list '{name}' is required, but an example lacks it")
            steps = self._steps(name, dtype)
            tensors.append([part[0, ...] if self.is_scalar else part for part in (steps.dense(shape), steps.counts)])
        return by_part(tensors, 2)

    def ragged(self, wanted: Wanted) -> Parts:
        """Return the values, the outer splits and the inner ones."""
        tensors = []
        for pair in wanted.pairs():
            steps = self._steps(*pair)
            values, inner = steps.column.ragged()
            tensors.append((values, inner if self.is_scalar else splits_of(steps.counts), inner))
        return by_part(tensors, 3)


class _Spec(AttrGroup):
    Ncontext_sparse: int = 0
    Nfeature_list_sparse: int = 0
    Nfeature_list_dense: int = 0
    context_sparse_types: tuple[DType, ...] = ()
    Tcontext_dense: tuple[DType, ...] = ()
    context_dense_shapes: tuple[ShapeAttr, ...] = ()
    feature_list_sparse_types: tuple[DType, ...] = ()
    feature_list_dense_types: tuple[DType, ...] = ()
    feature_list_dense_shapes: tuple[ShapeAttr, ...] = ()

    def context(self, batch: Batch, sparse: Iterable[Any], dense: Iterable[Any], defaults: list[Array]) -> Parts:
        """Return the sparse and the dense features of the context that have these keys."""
        parts = batch.sparse(Wanted(sparse, self.context_sparse_types))
        return [*parts, batch.dense(Wanted(dense, self.Tcontext_dense), self.context_dense_shapes, defaults)]

    def lists(self, lists: _Lists, sparse: Iterable[Any], dense: Iterable[Any], optional: Collection[Any]) -> Parts:
        """Return the sparse and the dense feature lists that have these keys, and last the dense ones' lengths."""
        parts = lists.sparse(Wanted(sparse, self.feature_list_sparse_types))
        wanted = Wanted(dense, self.feature_list_dense_types)
        return [*parts, *lists.dense(wanted, self.feature_list_dense_shapes, optional)]


def _parse(serialized: Array, spec: _Spec) -> tuple[Batch, _Lists]:
    dense_feature_shapes(batch_sizes(shaped(serialized)), spec.context_dense_shapes, spec.Tcontext_dense, False)
    examples, is_scalar = parsed("SequenceExample", serialized), serialized.ndim == 0
    return (
        Batch([example.context.feature for example in examples], is_scalar),
        _Lists([example.feature_lists.feature_list for example in examples], is_scalar),
    )


@op(
    "ParseSingleSequenceExample",
    "serialized: string, feature_list_dense_missing_assumed_empty: string,"
    "context_sparse_keys: Ncontext_sparse*string, context_dense_keys: Ncontext_dense*string,"
    "feature_list_sparse_keys: Nfeature_list_sparse*string, feature_list_dense_keys: Nfeature_list_dense*string,"
    f"context_dense_defaults: *Tcontext_dense, debug_name: string -> {_CONTEXT}, {_LISTS}",
    _TYPES,
)
def parse_single_sequence_example(
    serialized: Array,
    optional: Array,
    context_sparse_keys: list[Array],
    context_dense_keys: list[Array],
    list_sparse_keys: list[Array],
    list_dense_keys: list[Array],
    defaults: list[Array],
    debug_name: Array,
    *,
    Ncontext_dense: int = 0,
    spec: _Spec,
) -> Parts:
    with_rank(serialized, 0, "serialized")
    context, lists = _parse(serialized, spec)
    return [
        *spec.context(context, scalar_keys(context_sparse_keys), scalar_keys(context_dense_keys), defaults),
        *spec.lists(lists, scalar_keys(list_sparse_keys), scalar_keys(list_dense_keys), optional.ravel())[:-1],
    ]


@op(
    "ParseSequenceExample",
    "serialized: string, debug_name: string, context_dense_defaults: *Tcontext_dense"
    f" -> {_CONTEXT}, {_LISTS}, {_LENGTHS}",
    _TYPES,
)
def parse_sequence_example(
    serialized: Array,
    debug_name: Array,
    defaults: list[Array],
    *,
    feature_list_dense_missing_assumed_empty: tuple[str, ...],
    context_sparse_keys: tuple[str, ...],
    context_dense_keys: tuple[str, ...],
    feature_list_sparse_keys: tuple[str, ...],
    feature_list_dense_keys: tuple[str, ...],
    Ncontext_dense: int = 0,
    spec: _Spec,
) -> Parts:
    with_rank(serialized, 1, "serialized")
    check_names(debug_name, serialized)
    check_counts(spec.Ncontext_sparse, len(context_sparse_keys))
    check_counts(spec.Nfeature_list_sparse, len(feature_list_sparse_keys))
    check_counts(spec.Nfeature_list_dense, len(feature_list_dense_keys))
    context, lists = _parse(serialized, spec)
    return [
        *spec.context(context, context_sparse_keys, context_dense_keys, defaults),
        *spec.lists(lists, feature_list_sparse_keys, feature_list_dense_keys, feature_list_dense_missing_assumed_empty),
    ]


@op(
    "ParseSequenceExampleV2",
    "serialized: string, debug_name: string, context_sparse_keys: string, context_dense_keys: string,"
    "context_ragged_keys: string, feature_list_sparse_keys: string, feature_list_dense_keys: string,"
    "feature_list_ragged_keys: string, feature_list_dense_missing_assumed_empty: bool,"
    f"context_dense_defaults: *Tcontext_dense -> {_CONTEXT}, context_ragged_values: *context_ragged_value_types,"
    f"context_ragged_row_splits: *context_ragged_split_types, {_LISTS}, {_LENGTHS},"
    "feature_list_ragged_values: *feature_list_ragged_value_types,"
    "feature_list_ragged_outer_splits: *feature_list_ragged_split_types,"
    "feature_list_ragged_inner_splits: *feature_list_ragged_split_types",
    f"{_TYPES}, context_ragged_value_types: {FEATURE_TYPES}, feature_list_ragged_value_types: {FEATURE_TYPES},"
    "context_ragged_split_types: index, feature_list_ragged_split_types: index",
)
def parse_sequence_example_v2(
    serialized: Array,
    debug_name: Array,
    context_sparse_keys: Array,
    context_dense_keys: Array,
    context_ragged_keys: Array,
    list_sparse_keys: Array,
    list_dense_keys: Array,
    list_ragged_keys: Array,
    is_optional: Array,
    defaults: list[Array],
    *,
    spec: _Spec,
    context_ragged_value_types: tuple[DType, ...] = (),
    context_ragged_split_types: tuple[DType, ...] = (),
    feature_list_ragged_value_types: tuple[DType, ...] = (),
    feature_list_ragged_split_types: tuple[DType, ...] = (),
) -> Parts:
    check_names(debug_name.reshape(serialized.shape) if debug_name.size == serialized.size else debug_name, serialized)
    check_counts(spec.Ncontext_sparse, context_sparse_keys.size)
    check_counts(spec.Nfeature_list_sparse, list_sparse_keys.size)
    check_counts(spec.Nfeature_list_dense, list_dense_keys.size, is_optional.size)
    check_counts(len(context_ragged_value_types), len(context_ragged_split_types))
    check_counts(len(feature_list_ragged_value_types), len(feature_list_ragged_split_types))
    context, lists = _parse(serialized, spec)
    optional = list_dense_keys.ravel()[is_optional.ravel()]
    return [
        *spec.context(context, context_sparse_keys.flat, context_dense_keys.flat, defaults),
        *context.ragged(Wanted(context_ragged_keys.flat, context_ragged_value_types)),
        *spec.lists(lists, list_sparse_keys.flat, list_dense_keys.flat, optional),
        *lists.ragged(Wanted(list_ragged_keys.flat, feature_list_ragged_value_types)),
    ]
