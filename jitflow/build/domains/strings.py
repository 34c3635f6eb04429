"""Ops on each string of a tensor. Strings are bytes, and positions count bytes unless `unit` is "UTF8_CHAR"."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitflow import dtypes
from jitflow.build.core import (
    DTypeLike,
    TensorLike,
    all_axes,
    apply_op,
    assume_rank,
    call,
    composite,
    convert_to_tensor,
)
from jitflow.build.domains.sparse import SparseTensor
from jitflow.build.tensor import Tensor
from jitflow.dtypes import as_dtype


def strip(input: TensorLike, name: str | None = None) -> Tensor:
    """Return each string without the white space at its ends."""
    return call("StringStrip", input, name=name)


def lower(input: TensorLike, encoding: str = "", name: str | None = None) -> Tensor:
    """Return the strings in lower case: ASCII letters only, unless `encoding` is "utf-8"."""
    return call("StringLower", input, encoding=encoding, name=name)


def upper(input: TensorLike, encoding: str = "", name: str | None = None) -> Tensor:
    """Return the strings in upper case: ASCII letters only, unless `encoding` is "utf-8"."""
    return call("StringUpper", input, encoding=encoding, name=name)


def length(input: TensorLike, unit: str = "BYTE", name: str | None = None) -> Tensor:
    """Return the number of bytes or characters."""
    return call("StringLength", input, unit=unit, name=name)


def substr(input: TensorLike, pos: TensorLike, len: TensorLike, unit: str = "BYTE", name: str | None = None) -> Tensor:
    """Return the part of each string that starts at `pos`."""
    return call("Substr", input, pos, len, unit=unit, name=name)


@composite
def split(input: TensorLike, sep: TensorLike = None, maxsplit: int = -1, name: str | None = None) -> Any:
    """Return the pieces between `sep`, or between runs of white space: a vector for one string.

    There are no ragged tensors, so a vector of strings gives a `SparseTensor`, which `jf.sparse.to_dense` pads.
    """
    x = convert_to_tensor(input, dtypes.string)
    is_one = assume_rank(x) == 0
    pieces = apply_op("StringSplitV2", [[x] if is_one else x, "" if sep is None else sep], {"maxsplit": maxsplit}, name)
    return pieces.outputs[1] if is_one else SparseTensor(*pieces.outputs)


def join(inputs: Sequence[TensorLike], separator: str = "", name: str | None = None) -> Tensor:
    """Return the strings at each place of several tensors, joined."""
    return call("StringJoin", *inputs, separator=separator, name=name)


@composite
def reduce_join(
    inputs: TensorLike, axis: TensorLike = None, keepdims: bool = False, separator: str = "", name: str | None = None
) -> Tensor:
    """Return the strings along `axis`, or all of them in order, joined."""
    x = convert_to_tensor(inputs, dtypes.string)
    axis = all_axes(x)[::-1] if axis is None else axis
    return call("ReduceJoin", x, axis, keep_dims=keepdims, separator=separator, name=name)


def unsorted_segment_join(
    inputs: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, separator: str = "", name: str | None = None
) -> Tensor:
    """Return, for each id from 0 up, the strings that have it, joined."""
    return call("UnsortedSegmentJoin", inputs, segment_ids, num_segments, separator=separator, name=name)


def regex_full_match(input: TensorLike, pattern: TensorLike, name: str | None = None) -> Tensor:
    """Return whether the whole string matches."""
    return call("RegexFullMatch", input, pattern, name=name)


def regex_replace(
    input: TensorLike, pattern: TensorLike, rewrite: TensorLike, replace_global: bool = True, name: str | None = None
) -> Tensor:
    """Return the string with each match, or only the first, replaced."""
    return call("RegexReplace", input, pattern, rewrite, replace_global=replace_global, name=name)


def to_number(input: TensorLike, out_type: DTypeLike = dtypes.float32, name: str | None = None) -> Tensor:
    """Return the number that each string spells."""
    return call("StringToNumber", input, out_type=as_dtype(out_type), name=name)


def as_string(
    input: TensorLike,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Tensor:
    """Return each number as text."""
    style = {"precision": precision, "scientific": scientific, "shortest": shortest, "width": width, "fill": fill}
    return call("AsString", input, name=name, **style)


def format(template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: str | None = None) -> Tensor:
    """Return one string: `template` with a summary of a tensor in place of each placeholder."""
    tensors = inputs if isinstance(inputs, list | tuple) else [inputs]
    return call("StringFormat", *tensors, template=template, placeholder=placeholder, summarize=summarize, name=name)


def to_hash_bucket(input: TensorLike, num_buckets: int, name: str | None = None) -> Tensor:
    """Work like `to_hash_bucket_fast`, with the hash that older models use."""
    return call("StringToHashBucket", input, num_buckets=num_buckets, name=name)


def to_hash_bucket_fast(input: TensorLike, num_buckets: int, name: str | None = None) -> Tensor:
    """Return a bucket's number for each string, the same as in TensorFlow."""
    return call("StringToHashBucketFast", input, num_buckets=num_buckets, name=name)


def to_hash_bucket_strong(input: TensorLike, num_buckets: int, key: Sequence[int], name: str | None = None) -> Tensor:
    """Work like `to_hash_bucket_fast`, with a hash keyed by two integers."""
    return call("StringToHashBucketStrong", input, num_buckets=num_buckets, key=tuple(key), name=name)
