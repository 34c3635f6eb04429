"""Sparse tensors, each held as three dense ones."""

# ruff: noqa: I001
from jitflow.build.domains.sparse import (
    SparseTensor, add, concat, fill_empty_rows, from_dense, reduce_max, reduce_sum, reorder, reshape, segment_mean,
    segment_sqrt_n, segment_sum, slice, sparse_dense_matmul, to_dense, transpose,
)  # fmt: skip

__all__ = [
    "SparseTensor", "add", "concat", "fill_empty_rows", "from_dense", "reduce_max", "reduce_sum", "reorder", "reshape",
    "segment_mean", "segment_sqrt_n", "segment_sum", "slice", "sparse_dense_matmul", "to_dense", "transpose",
]  # fmt: skip
