"""What the two checkpoint formats share: named tensors, each stored whole or in pieces."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import DataLossError, InvalidArgumentError, NotFoundError, UnimplementedError
from jitflow.formats.checkpoint.prefix import Prefix
from jitflow.protos import Message
from jitflow.protos.tensors import checked_shape

IndexRanges = tuple[range, ...]  # a range of indices along each axis


class Piece(NamedTuple):
    region: IndexRanges
    read: Callable[[], Array]  # the region's elements, as a vector


@dataclass
class StoredTensor:
    dtype: DType
    shape: tuple[int, ...]
    pieces: list[Piece] = field(default_factory=list)  # each is backed by at least a byte for each element

    @staticmethod
    def declared(dtype_code: int, shape: Message) -> StoredTensor:
        dtype = dtypes.from_code(dtype_code)
        return StoredTensor(dtype, checked_shape(shape, dtype, sys.maxsize))

    @property
    def whole(self) -> IndexRanges:
        return tuple(map(range, self.shape))

    def region(self, extents: list[tuple[int, int | None]]) -> IndexRanges:
        """Return the region with a start and a length along each axis; no length means the whole axis."""
        if len(extents) != len(self.shape):
            raise InvalidArgumentError(f"a slice of rank {len(extents)} does not fit the shape {list(self.shape)}")
        pairs = list(zip(extents, self.shape, strict=True))
        region = tuple(range(size) if length is None else range(at, at + length) for (at, length), size in pairs)
        if not all(0 <= span.start <= span.stop <= size for span, size in zip(region, self.shape, strict=True)):
            raise InvalidArgumentError(f"a slice lies outside the shape {list(self.shape)}")
        return region


def extents_of(slice_proto: Message) -> list[tuple[int, int | None]]:
    return [(extent.start, extent.length if extent.HasField("length") else None) for extent in slice_proto.extent]


def size_of(region: IndexRanges) -> int:
    return math.prod(map(len, region))


class Checkpoint:
    def __init__(self, prefix: Prefix) -> None:
        self.prefix = prefix
        self.tensors: dict[str, StoredTensor] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def read(self, name: str, shape_and_slice: str = "") -> Array:
        """Read a tensor, or the part that text such as "10 4 0,5:-" names: its whole shape, then each axis's range."""
        if name not in self.tensors:
            raise NotFoundError(f"the checkpoint {self.prefix} has no tensor '{name}'")
        tensor = self.tensors[name]
        if not tensor.dtype.itemsize and tensor.dtype is not dtypes.string:
            raise UnimplementedError(f"'{name}' in the checkpoint {self.prefix} is of type {tensor.dtype}")
        wanted = self._parse_slice(name, shape_and_slice) if shape_and_slice else tensor.whole
        shape = tuple(map(len, wanted))
        for piece in tensor.pieces:
            if piece.region == wanted:
                return piece.read().reshape(shape)
        return self._assembled(name, wanted).reshape(shape)

    def _parse_slice(self, name: str, text: str) -> IndexRanges:
        tensor = self.tensors[name]
        try:
            *sizes, ranges = text.split()
            if tuple(map(int, sizes)) != tensor.shape:
                raise InvalidArgumentError(f"its shape there is {list(tensor.shape)}")
            pairs = [part.split(",") if part != "-" else None for part in ranges.split(":")]
            return tensor.region([(int(pair[0]), int(pair[1])) if pair else (0, None) for pair in pairs])
        except (ValueError, IndexError) as error:
            raise InvalidArgumentError(f"the slice '{text}' of '{name}' is not in {self.prefix}: {error}") from None

    def _assembled(self, name: str, wanted: IndexRanges) -> Array:
        tensor = self.tensors[name]
        overlaps = [(piece, part) for piece in tensor.pieces if size_of(part := _overlap(piece.region, wanted))]
        incomplete = DataLossError(f"the pieces of '{name}' in the checkpoint {self.prefix} do not make up the whole")
        if sum(size_of(part) for _, part in overlaps) != size_of(wanted):
            raise incomplete
        result = np.empty(tuple(map(len, wanted)), tensor.dtype.dtype)
        filled = np.zeros(result.shape, bool)
        for piece, part in overlaps:
            elements = piece.read().reshape(tuple(map(len, piece.region)))
            result[_within(part, wanted)] = elements[_within(part, piece.region)]
            filled[_within(part, wanted)] = True
        if not filled.all():
            raise incomplete
        return result


def _overlap(a: IndexRanges, b: IndexRanges) -> IndexRanges:
    return tuple(range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True))


def _within(part: IndexRanges, outer: IndexRanges) -> tuple[slice, ...]:
    return tuple(slice(x.start - y.start, x.stop - y.start) for x, y in zip(part, outer, strict=True))
