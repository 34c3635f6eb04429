"""Reductions over segments: sets of rows that have the same id."""

from __future__ import annotations

from typing import Protocol

from jitflow.build.core import TensorLike, call, composite
from jitflow.build.maths import maximum, realdiv, sqrt
from jitflow.build.templates import template
from jitflow.build.tensor import Tensor


class _Sorted(Protocol):
    def __call__(self, data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor: ...


@template
def _sorted(op: str) -> _Sorted:
    def builder(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
        return call(op, data, segment_ids, name=name)

    return builder


segment_sum = _sorted(
    "segment_sum",
    "SegmentSum",
    "Return for each id from 0 up, the sum of the rows of `data` that have it. The ids must be sorted.",
)
segment_prod = _sorted("segment_prod", "SegmentProd", "Work as `segment_sum`, for products.")
segment_mean = _sorted("segment_mean", "SegmentMean", "Work as `segment_sum`, for means.")
segment_min = _sorted("segment_min", "SegmentMin", "Work as `segment_sum`, for the smallest elements.")
segment_max = _sorted("segment_max", "SegmentMax", "Work as `segment_sum`, for the largest elements.")


class _Unsorted(Protocol):
    def __call__(
        self, data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None
    ) -> Tensor: ...


@template
def _unsorted(op: str) -> _Unsorted:
    def builder(data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None) -> Tensor:
        return call(op, data, segment_ids, num_segments, name=name)

    return builder


unsorted_segment_sum = _unsorted(
    "unsorted_segment_sum",
    "UnsortedSegmentSum",
    "Work as `segment_sum`, with the ids in any order. Rows with a negative id are left out.",
)
unsorted_segment_prod = _unsorted(
    "unsorted_segment_prod", "UnsortedSegmentProd", "Work as `unsorted_segment_sum`, for products."
)
unsorted_segment_min = _unsorted(
    "unsorted_segment_min",
    "UnsortedSegmentMin",
    "Work as `unsorted_segment_sum`, for the smallest elements. An empty segment gives the dtype's largest value.",
)
unsorted_segment_max = _unsorted(
    "unsorted_segment_max",
    "UnsortedSegmentMax",
    "Work as `unsorted_segment_sum`, for the largest elements. An empty segment gives the dtype's lowest value.",
)


@composite
def unsorted_segment_mean(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None
) -> Tensor:
    """As `unsorted_segment_sum`, for means. An empty segment gives 0."""
    return realdiv(unsorted_segment_sum(data, segment_ids, num_segments), _sizes(data, segment_ids, num_segments), name)


@composite
def unsorted_segment_sqrt_n(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None
) -> Tensor:
    """`unsorted_segment_sum`, divided by the root of each segment's size."""
    roots = sqrt(_sizes(data, segment_ids, num_segments))
    return realdiv(unsorted_segment_sum(data, segment_ids, num_segments), roots, name)


def _sizes(data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike) -> Tensor:
    """At least 1, so that they can be divided by."""
    return maximum(unsorted_segment_sum(call("OnesLike", data), segment_ids, num_segments), 1)
