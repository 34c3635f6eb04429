"""Reductions over segments: sets of rows that have the same id."""

from __future__ import annotations

from jitflow.build.core import TensorLike, call, composite
from jitflow.build.maths import maximum, realdiv, sqrt
from jitflow.build.tensor import Tensor


def segment_sum(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Return, for each id from 0 up, the sum of the rows of `data` that have it. The ids must be sorted."""
    return call("SegmentSum", data, segment_ids, name=name)


def segment_prod(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Work like `segment_sum`, for products."""
    return call("SegmentProd", data, segment_ids, name=name)


def segment_mean(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Work like `segment_sum`, for means."""
    return call("SegmentMean", data, segment_ids, name=name)


def segment_min(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Work like `segment_sum`, for the smallest elements."""
    return call("SegmentMin", data, segment_ids, name=name)


def segment_max(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Work like `segment_sum`, for the largest elements."""
    return call("SegmentMax", data, segment_ids, name=name)


def unsorted_segment_sum(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None
) -> Tensor:
    """Work like `segment_sum`, with the ids in any order. Rows with a negative id are left out."""
    return call("UnsortedSegmentSum", data, segment_ids, num_segments, name=name)


def unsorted_segment_prod(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None
) -> Tensor:
    """Work like `unsorted_segment_sum`, for products."""
    return call("UnsortedSegmentProd", data, segment_ids, num_segments, name=name)


def unsorted_segment_min(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None
) -> Tensor:
    """Work like `unsorted_segment_sum`, for the smallest elements. An empty segment gives the dtype's largest value."""
    return call("UnsortedSegmentMin", data, segment_ids, num_segments, name=name)


def unsorted_segment_max(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None
) -> Tensor:
    """Work like `unsorted_segment_sum`, for the largest elements. An empty segment gives the dtype's lowest value."""
    return call("UnsortedSegmentMax", data, segment_ids, num_segments, name=name)


@composite
def unsorted_segment_mean(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None
) -> Tensor:
    """Work like `unsorted_segment_sum`, for means. An empty segment gives 0."""
    return realdiv(unsorted_segment_sum(data, segment_ids, num_segments), _sizes(data, segment_ids, num_segments), name)


@composite
def unsorted_segment_sqrt_n(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None
) -> Tensor:
    """Return `unsorted_segment_sum`, divided by the root of each segment's size."""
    roots = sqrt(_sizes(data, segment_ids, num_segments))
    return realdiv(unsorted_segment_sum(data, segment_ids, num_segments), roots, name)


def _sizes(data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike) -> Tensor:
    """Return the size of each segment, but at least 1, so that it can be divided by."""
    return maximum(unsorted_segment_sum(call("OnesLike", data), segment_ids, num_segments), 1)
