"""Kernel selection for a table, sparse or parsing node."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.graph.node import Node
from jitflow.kernels.arguments import MOST_RANK
from jitflow.kernels.choice import Choice, register_kernel
from jitflow.kernels.features import crossing, examples, lookup, mutable_tables, sparse, wire
from jitflow.kernels.params import fields
from jitflow.kernels.strings.selection import moving_strings
from jitflow.native.unit import Unit
from jitflow.ops.static import is_known

_LIST_KINDS = {dtypes.string: wire.BYTES_LIST, dtypes.float32: wire.FLOAT_LIST, dtypes.int64: wire.INT64_LIST}
_ROW_PARTITIONS = [("ROW_SPLITS",), ("FIRST_DIM_SIZE", "VALUE_ROWIDS")]
_LARGEST_INT64 = (1 << 63) - 1


@register_kernel("LookupTableFind LookupTableFindV2")
def _find(node: Node) -> Choice | None:
    return Choice(Unit(lookup.find)) if node.attrs["Tin"] in (dtypes.string, dtypes.int32, dtypes.int64) else None


@register_kernel("LookupTableInsert LookupTableInsertV2")
def _insert(node: Node) -> Choice | None:
    is_covered = node.attrs["Tin"].is_integer and node.attrs["Tout"].kind in "biuf"
    return Choice(Unit(mutable_tables.insert)) if is_covered else None


@register_kernel("LookupTableSize LookupTableSizeV2")
def _size(node: Node) -> Choice:
    return Choice(Unit(lookup.size))


@register_kernel("SparseReshape")
def _reshape(node: Node) -> Choice:
    return Choice(Unit(sparse.reshape))


def _moving(node: Node, choice: Choice) -> Choice | None:
    if node.attrs["T"] is dtypes.string:
        return moving_strings(choice)
    return choice if node.attrs["T"].itemsize else None


@register_kernel("SparseFillEmptyRows")
def _fill_empty_rows(node: Node) -> Choice | None:
    return _moving(node, Choice(Unit(sparse.fill_empty_rows)))


@register_kernel("RaggedTensorToTensor")
def _ragged_to_dense(node: Node) -> Choice | None:
    kinds = node.attrs["row_partition_types"]
    if kinds not in _ROW_PARTITIONS or len(kinds) != node.attrs["num_row_partition_tensors"]:
        return None
    params = fields(sparse.RaggedParams, has_row_ids="VALUE_ROWIDS" in kinds)
    return _moving(node, Choice(Unit(sparse.ragged_to_matrix), params))


@register_kernel("SparseCross")
def _cross(node: Node) -> Choice | None:
    sparse_count, buckets = node.attrs["N"], node.attrs["num_buckets"]
    count = sparse_count + len(node.attrs["dense_types"])
    is_served = (
        node.attrs["out_type"] is node.attrs["internal_type"] is dtypes.int64
        and buckets >= 0
        and 0 < count <= crossing.MOST_COLUMNS
    )
    if not is_served or sparse_count != len(node.attrs["sparse_types"]):
        return None
    seed, buckets = node.attrs["hash_key"], buckets or _LARGEST_INT64
    params = fields(crossing.Crossing, sparse_count=sparse_count, column_count=count, seed=seed, buckets=buckets)
    return Choice(Unit(crossing.hashed_cross), params)


@register_kernel("ParseExample ParseExampleV2")
def _parse(node: Node) -> Choice | None:
    sparse_types, dense_types = node.attrs["sparse_types"], node.attrs["Tdense"]
    types, shapes = sparse_types + dense_types, [shape.dims for shape in node.attrs["dense_shapes"]]
    is_first_version = node.op == "ParseExample"
    if (
        not types
        or not set(types) <= set(_LIST_KINDS)
        or len(node._output_types) != 3 * len(sparse_types) + len(dense_types)
    ):
        return None
    if len(shapes) != len(dense_types) or not all(is_known(shape) and len(shape) < MOST_RANK for shape in shapes):
        return None
    features = []
    for dtype, shape in zip(types, [()] * len(sparse_types) + shapes, strict=True):
        dims = [*shape, *[0] * (MOST_RANK - 1 - len(shape))]
        features.append(fields(examples.Feature, kind=_LIST_KINDS[dtype], rank=len(shape), dims=dims))
    counts = {
        "sparse_count": len(sparse_types),
        "count": len(types),
        "first_default": len(node.inputs) - len(dense_types),
    }
    params = fields(examples.Parsing, **counts, is_first_version=is_first_version, features=features)
    return Choice(Unit(examples.parse), params)
