"""Parsing serialized `tf.train.Example` messages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from jitflow import protos
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import Sizes, total, with_rank
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import AttrGroup, op
from jitflow.ops.features.columns import Column, dense_sizes, name_of, parsed
from jitflow.ops.sparse.layouts import Sparse, sparse_shapes
from jitflow.ops.static import Static, shape_text
from jitflow.ops.strings.elements import vector_of

FEATURE_TYPES = "float32|int64|string"
Types = tuple[DType, ...]
Shapes = tuple[ShapeAttr, ...]

_TYPES = f"sparse_types: {FEATURE_TYPES}, Tdense: {FEATURE_TYPES}"
_OUTPUTS = "sparse_indices: {0}*int64, sparse_values: *sparse_types, sparse_shapes: {0}*int64, dense_values: *Tdense"


class Wanted(NamedTuple):
    """Some features' keys and their types."""

    keys: Iterable[Any]
    types: Types

    def pairs(self) -> list[tuple[str, DType]]:
        keys = list(self.keys)
        check_counts(len(keys), len(self.types))
        return [(name_of(key), dtype) for key, dtype in zip(keys, self.types, strict=True)]


def check_counts(*counts: int) -> None:
    if len(set(counts)) > 1:
        raise InvalidArgumentError(f"the features' keys, types and shapes must be equally many, not {list(counts)}")


def scalar_keys(keys: list[Array]) -> list[bytes]:
    for key in keys:
        with_rank(key, 0, "each key")
    return [key.item() for key in keys]


def by_part(tensors: Sequence[Sequence[Any]], count: int) -> list[list[Any]]:
    """Return tensors that each have `count` parts, as one list for each part, which is how the ops give them."""
    return [[tensor[part] for tensor in tensors] for part in range(count)]


def unbatched(sparse: Sparse) -> Sparse:
    indices, values, dense_shape = sparse
    return indices[:, 1:], values, dense_shape[1:]


class Batch(NamedTuple):
    """The feature maps of some examples. One that came as a scalar gives tensors with no batch axis."""

    features: list[protos.Message]
    is_scalar: bool

    def _columns(self, wanted: Wanted) -> list[Column]:
        return [Column.of(name, dtype, [row.get(name) for row in self.features]) for name, dtype in wanted.pairs()]

    def sparse(self, wanted: Wanted) -> list[list[Array]]:
        tensors = [column.sparse() for column in self._columns(wanted)]
        return by_part(list(map(unbatched, tensors)) if self.is_scalar else tensors, 3)

    def ragged(self, wanted: Wanted) -> list[list[Array]]:
        return by_part([column.ragged() for column in self._columns(wanted)], 2)

    def dense(self, wanted: Wanted, shapes: Shapes, defaults: list[Array]) -> list[Array]:
        columns = zip(self._columns(wanted), shapes, defaults, strict=True)
        tensors = [column.dense(shape.dims, default) for column, shape, default in columns]
        return [tensor[0, ...] for tensor in tensors] if self.is_scalar else tensors


def batch_sizes(serialized: Static) -> Sizes | None:
    if serialized.shape is not None and len(serialized.shape) > 1:
        raise InvalidArgumentError(
            f"serialized must be a scalar or a vector, not of shape {shape_text(serialized.shape)}"
        )
    return serialized.shape


def sparse_feature_shapes(batch: Sizes | None, inner_rank: int, count: int, types: Types) -> list[list[Shape]]:
    check_counts(count, len(types))
    return by_part([sparse_shapes(None if batch is None else len(batch) + inner_rank)] * count, 3)


def dense_feature_shapes(outer: Sizes | None, shapes: Shapes, types: Types, may_vary: bool) -> list[Shape]:
    check_counts(len(shapes), len(types))
    inner = [dense_sizes(shape, may_vary) for shape in shapes]
    return [None if outer is None else (*outer, *sizes) for sizes in inner]


def ragged_feature_shapes(batch: Sizes | None, types: Types, split_types: Types) -> list[list[Shape]]:
    check_counts(len(types), len(split_types))
    return by_part([((None,), (None if batch is None else total(*batch or [1], 1),))] * len(types), 2)


class _UnparsedFeatures:
    """The features of an Example, each parsed only if it is wanted."""

    def __init__(self, example: protos.Message) -> None:
        self._serialized = {name_of(entry.key): entry.value for entry in example.features.feature}

    def get(self, name: str) -> protos.Message | None:
        return parsed("Feature", vector_of([self._serialized[name]]))[0] if name in self._serialized else None


def _batch(serialized: Array) -> Batch:
    """Parse a batch of examples.

    As in TensorFlow, a key need not be UTF-8, and damage to a feature that nobody wants goes unnoticed.
    """
    try:
        features = [example.features.feature for example in parsed("Example", serialized)]
    except InvalidArgumentError:
        features = list(map(_UnparsedFeatures, parsed("UnparsedExample", serialized)))
    return Batch(features, serialized.ndim == 0)


def check_names(names: Array, serialized: Array) -> None:
    if names.size and names.shape != serialized.shape:
        raise InvalidArgumentError(f"there must be a name for each of the {serialized.size} examples, or none")


class _Features(AttrGroup):
    sparse_types: tuple[DType, ...]
    Tdense: tuple[DType, ...]
    dense_shapes: tuple[ShapeAttr, ...]


def _output_shapes(batch: Sizes | None, count: int, features: _Features) -> list[list[Shape]]:
    sparse = sparse_feature_shapes(batch, 1, count, features.sparse_types)
    return [*sparse, dense_feature_shapes(batch, features.dense_shapes, features.Tdense, True)]


def _v1_shapes(serialized: Static, *_: Any, Nsparse: int, features: _Features) -> list[list[Shape]]:
    return _output_shapes(with_rank(serialized, 1, "serialized"), Nsparse, features)


@op(
    "ParseExample",
    "serialized: string, names: string, sparse_keys: Nsparse*string, dense_keys: Ndense*string, dense_defaults: *Tdense"
    f" -> {_OUTPUTS.format('Nsparse')}",
    _TYPES,
    check=_v1_shapes,
)
def parse_example(
    serialized: Array,
    names: Array,
    sparse_keys: list[Array],
    dense_keys: list[Array],
    defaults: list[Array],
    *,
    features: _Features,
) -> list[list[Array]]:
    check_names(names, serialized)
    batch = _batch(serialized)
    dense = batch.dense(Wanted(scalar_keys(dense_keys), features.Tdense), features.dense_shapes, defaults)
    return [*batch.sparse(Wanted(scalar_keys(sparse_keys), features.sparse_types)), dense]


def _single_shapes(serialized: Static, *_: Any, num_sparse: int, features: _Features) -> list[list[Shape]]:
    return _output_shapes(with_rank(serialized, 0, "serialized"), num_sparse, features)


@op(
    "ParseSingleExample",
    f"serialized: string, dense_defaults: *Tdense -> {_OUTPUTS.format('num_sparse')}",
    _TYPES,
    check=_single_shapes,
)
def parse_single_example(
    serialized: Array,
    defaults: list[Array],
    *,
    num_sparse: int,
    sparse_keys: tuple[str, ...],
    dense_keys: tuple[str, ...],
    features: _Features,
) -> list[list[Array]]:
    batch = _batch(serialized)
    dense = batch.dense(Wanted(dense_keys, features.Tdense), features.dense_shapes, defaults)
    return [*batch.sparse(Wanted(sparse_keys, features.sparse_types)), dense]


def _v2_shapes(
    serialized: Static,
    *_: Any,
    num_sparse: int,
    features: _Features,
    ragged_value_types: tuple[DType, ...],
    ragged_split_types: tuple[DType, ...],
) -> list[list[Shape]]:
    batch = batch_sizes(serialized)
    ragged = ragged_feature_shapes(batch, ragged_value_types, ragged_split_types)
    return _output_shapes(batch, num_sparse, features) + ragged


@op(
    "ParseExampleV2",
    "serialized: string, names: string, sparse_keys: string, dense_keys: string, ragged_keys: string,"
    f"dense_defaults: *Tdense -> {_OUTPUTS.format('num_sparse')},"
    "ragged_values: *ragged_value_types, ragged_row_splits: *ragged_split_types",
    f"{_TYPES}, ragged_value_types: {FEATURE_TYPES}, ragged_split_types: index",
    check=_v2_shapes,
)
def parse_example_v2(
    serialized: Array,
    names: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    defaults: list[Array],
    *,
    num_sparse: int,
    features: _Features,
    ragged_value_types: tuple[DType, ...],
    ragged_split_types: tuple[DType, ...],
) -> list[list[Array]]:
    check_names(names, serialized)
    batch = _batch(serialized)
    return [
        *batch.sparse(Wanted(sparse_keys.flat, features.sparse_types)),
        batch.dense(Wanted(dense_keys.flat, features.Tdense), features.dense_shapes, defaults),
        *batch.ragged(Wanted(ragged_keys.flat, ragged_value_types)),
    ]
