"""One feature, across a batch of parsed Examples, as dense, sparse or ragged tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitflow import protos
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import exact, valid_shape
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.sparse.layouts import Sparse, from_lengths, places_in_rows, splits_of
from jitflow.ops.static import shape_text
from jitflow.ops.strings.elements import vector_of

_LIST_NAMES = {"float32": "float_list", "int64": "int64_list", "string": "bytes_list"}


def parsed(message_name: str, serialized: Array) -> list[protos.Message]:
    from google.protobuf.message import DecodeError

    parse, messages = getattr(protos, message_name).FromString, []
    for number, text in enumerate(serialized.flat):
        try:
            messages.append(parse(text))
        except (DecodeError, UnicodeDecodeError):
            kind = "Example; jf.encode_example makes one" if message_name == "UnparsedExample" else message_name
            raise InvalidArgumentError(f"input {number} is not a serialized {kind}") from None
    return messages


def name_of(key: bytes | str) -> str:
    return key if isinstance(key, str) else key.decode(errors="backslashreplace")


def dense_sizes(attr: ShapeAttr, may_vary: bool) -> tuple[int | None, ...]:
    if attr.dims is None or None in attr.dims[may_vary:]:
        raise InvalidArgumentError(f"a dense feature cannot have the shape {shape_text(attr.dims)}")
    return exact(valid_shape(attr.dims))


class Column(NamedTuple):
    name: str
    values: Array  # those of all the rows
    lengths: Array
    is_missing: Array

    @staticmethod
    def of(name: str, dtype: DType, features: Sequence[protos.Message | None]) -> Column:
        wanted = _LIST_NAMES[dtype.name]
        kinds = [None if feature is None else feature.WhichOneof("kind") for feature in features]
        if others := set(kinds) - {wanted, None}:
            raise InvalidArgumentError(
                f"the feature '{name}' must be {dtype}, but an example gives it as a {others.pop()}"
            )
        rows: list[Any] = [
            getattr(feature, kind).value if kind else () for feature, kind in zip(features, kinds, strict=True)
        ]
        values = vector_of(itertools.chain.from_iterable(rows), dtype.dtype)
        return Column(name, values, vector_of(map(len, rows), np.int64), vector_of((not kind for kind in kinds), bool))

    def sparse(self) -> Sparse:
        return from_lengths(self.lengths, self.values)

    def ragged(self) -> tuple[Array, Array]:
        return self.values, splits_of(self.lengths)

    def dense(self, shape: Shape, default: Array) -> Array:
        """Return the column as a dense array. A default with no elements makes the feature required."""
        if shape and shape[0] is None:
            return self._padded(exact(shape[1:]), default)
        size = math.prod(exact(shape))
        if default.size and default.shape != shape:
            raise InvalidArgumentError(f"the default for '{self.name}' must have shape {shape_text(shape)}")
        if size and not default.size and self.is_missing.any():
            raise InvalidArgumentError(
                f"the feature '{self.name}' is required, but example {self.is_missing.argmax()} lacks it"
            )
        self._check_lengths((self.lengths != size) & ~self.is_missing, f"{size}")
        dense = np.empty((len(self.lengths), size), self.values.dtype)
        dense[~self.is_missing] = self.values.reshape(np.count_nonzero(~self.is_missing), size)
        if default.size:
            dense[self.is_missing] = default.ravel()
        return dense.reshape(len(dense), *exact(shape))

    def _padded(self, step_shape: tuple[int, ...], padding: Array) -> Array:
        step = math.prod(step_shape)
        if padding.size != 1 or not step:
            raise InvalidArgumentError(
                f"'{self.name}' varies in length, so it needs one padding value and steps with elements"
            )
        self._check_lengths(self.lengths % step != 0, f"a multiple of {step}")
        width = self.lengths.max(initial=0)
        dense = np.empty((len(self.lengths), width), self.values.dtype)
        dense[...] = padding.ravel()
        dense[places_in_rows(self.lengths)] = self.values
        return dense.reshape(len(dense), width // step, *step_shape)

    def _check_lengths(self, is_wrong: Array, wanted: str) -> None:
        if is_wrong.any():
            row = is_wrong.argmax()
            raise InvalidArgumentError(
                f"the feature '{self.name}' must have {wanted} values, but has {self.lengths[row]} in row {row}"
            )
