"""Tensors as serialized messages: by themselves, and as the summaries that TensorFlow 1 training graphs give."""

from __future__ import annotations

import itertools
import operator
import sys
from collections import Counter
from functools import cache

import numpy as np

from jitflow import protos
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import (
    scalar,
    valued,
    with_rank,
)
from jitflow.ops.definition import op
from jitflow.ops.features.columns import name_of, parsed
from jitflow.ops.static import scalar_shape, unify
from jitflow.protos.tensors import Allowance, decode_tensor, encode_tensor

_LEAST_LIMIT, _MOST_LIMIT, _BUCKET_GROWTH = 1e-12, 1e20, 1.1


def _serialized(message: protos.Message) -> Array:
    return np.array(message.SerializeToString(), object)


@op("SerializeTensor", "tensor: T -> serialized: string", "T: number|bool|string", shape=scalar_shape)
def serialize_tensor(x: Array) -> Array:
    encode_tensor(x, message := protos.TensorProto())
    return _serialized(message)


@op("ParseTensor", "serialized: string -> output: out_type", "out_type: number|bool|string")
def parse_tensor(serialized: Array, *, out_type: DType) -> Array:
    with_rank(serialized, 0, "serialized")
    (message,) = parsed("TensorProto", serialized)
    if message.dtype != out_type.code:
        raise InvalidArgumentError(f"the serialized tensor is not of type {out_type}")
    return decode_tensor(message, Allowance())


@op("ScalarSummary", "tags: string, values: T -> summary: string", "T: real", shape=scalar_shape)
def scalar_summary(tags: Array, values: Array) -> Array:
    unify(tags.shape, values.shape)
    pairs = zip(tags.flat, values.astype(np.float32).ravel().tolist(), strict=True)
    return _serialized(protos.Summary(value=[{"tag": name_of(tag), "simple_value": value} for tag, value in pairs]))


@op(
    "TensorSummaryV2",
    "tag: string, tensor: T, serialized_summary_metadata: string -> summary: string",
    "T: number|bool|string",
    shape=scalar_shape,
)
def tensor_summary(tag: Array, x: Array, metadata: Array) -> Array:
    summary = protos.Summary()
    value = summary.value.add(
        tag=name_of(scalar(valued(tag), "tag")), metadata=scalar(valued(metadata), "the metadata")
    )
    encode_tensor(x, value.tensor)
    return _serialized(summary)


@cache
def _bucket_limits() -> Array:
    rising = itertools.accumulate(itertools.repeat(_BUCKET_GROWTH), operator.mul, initial=_LEAST_LIMIT)
    positive = np.array([*itertools.takewhile(lambda limit: limit < _MOST_LIMIT, rising), sys.float_info.max])
    return np.concatenate([-positive[::-1], [0], positive])


@op("HistogramSummary", "tag: string, values: T -> summary: string", "T: real = float32", shape=scalar_shape)
def histogram_summary(tag: Array, values: Array) -> Array:
    name, numbers, limits = name_of(scalar(valued(tag), "tag")), values.astype(np.float64).ravel(), _bucket_limits()
    if not np.isfinite(numbers).all():
        raise InvalidArgumentError(f"the histogram '{name}' was given a NaN or an infinity")
    counts = np.bincount(limits[:-1].searchsorted(numbers, "right"), minlength=len(limits))
    kept = (counts > 0) | np.append(counts[1:] > 0, True)  # of a run of empty buckets, only the last
    histogram = {
        "min": numbers.min(initial=limits[-1]),
        "max": numbers.max(initial=limits[0]),
        "num": numbers.size,
        "sum": numbers.cumsum()[-1:].sum(),  # in TensorFlow's order
        "sum_squares": np.square(numbers).cumsum()[-1:].sum(),
        "bucket_limit": limits[kept].tolist(),
        "bucket": counts[kept].tolist(),
    }
    return _serialized(protos.Summary(value=[{"tag": name, "histo": histogram}]))


@op("MergeSummary", "inputs: N*string -> summary: string", shape=scalar_shape)
def merge_summaries(inputs: list[Array]) -> Array:
    tags = Counter(value.tag for x in inputs for summary in parsed("Summary", x) for value in summary.value)
    if repeated := [tag for tag, count in tags.items() if tag and count > 1]:
        raise InvalidArgumentError(f"several summaries have the tag '{repeated[0]}'")
    return np.array(b"".join(part for x in inputs for part in x.flat), object)
