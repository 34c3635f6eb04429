"""The current checkpoint format: PREFIX.index, a table that locates each tensor in PREFIX.data-N-of-M."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jitflow import dtypes, protos
from jitflow.dtypes import Array, DType
from jitflow.errors import DataLossError, InvalidArgumentError, UnimplementedError
from jitflow.formats.checkpoint.base import Checkpoint, IndexRanges, Piece, StoredTensor, extents_of, size_of
from jitflow.formats.checkpoint.prefix import Prefix
from jitflow.formats.checkpoint.table import MOST_KEY_BYTES, checksum, read_table, table_bytes
from jitflow.formats.files import blaming, parse_binary, reading
from jitflow.formats.kinds import refuse_foreign
from jitflow.native.large_blocks import adoptable_bytes
from jitflow.protos import Message
from jitflow.protos.tensors import cut_strings, encode_shape, numbers_from_bytes
from jitflow.protos.varints import read_varints, varint

_FORMAT_VERSION = 1
_SLICE_MARK = b"\0"  # the first byte of the key of a partitioned variable's piece


class _Shard:
    """A data file. It stays open, so that it can be read after it has been replaced or deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._size = self._unclaimed = os.fstat(self._descriptor).st_size

    def claim(self, start: int, size: int) -> None:
        """Check that the bytes exist, and that the tensors together need no more memory than the file's size."""
        self._unclaimed -= size
        if start < 0 or size < 0 or start + size > self._size or self._unclaimed < 0:
            self._fail(f"it has {self._size:,} bytes, but the index places {size:,} at {start:,}")

    def read(self, name: str, entry: Message, dtype: DType, count: int) -> Array:
        data = adoptable_bytes(entry.size)
        done = 0
        while done < entry.size:
            with reading(self.path):
                step = os.preadv(self._descriptor, [data[done:].data], entry.offset + done)
            if not step:
                self._fail(f"'{name}' lies beyond its end")
            done += step
        if dtype is not dtypes.string:
            self._verify(name, entry, data)
            return numbers_from_bytes(data, dtype, count)
        content = data.tobytes()
        with blaming(self.path):
            lengths, at = read_varints(content, count)
            strings = cut_strings(content, at + 4, lengths)
        self._verify(name, entry, _fixed_width(lengths), content[at:])
        return strings

    def _verify(self, name: str, entry: Message, *parts: bytes | Array) -> None:
        if checksum(*parts) != entry.crc32c:
            self._fail(f"the checksum of '{name}' is wrong")

    def _fail(self, problem: str) -> None:
        if self._size < 1024:
            refuse_foreign(os.pread(self._descriptor, 64, 0), self.path)
        raise DataLossError(f"{self.path} is truncated or corrupt: {problem}")


class Bundle(Checkpoint):
    def __init__(self, prefix: Prefix) -> None:
        super().__init__(prefix)
        index = prefix.index
        table = read_table(index)
        with blaming(index):
            header = _checked_header(table.pop(b"", None), index)
            entries = {key: parse_binary(value, protos.BundleEntryProto) for key, value in table.items()}
            stored = [found for key in list(entries) if key[:1] != _SLICE_MARK for found in self._declare(key, entries)]
            if any(not 0 <= entry.shard_id < header.num_shards for _, _, entry in stored):
                raise DataLossError("a tensor lies in a shard that does not exist")
        numbers = sorted({entry.shard_id for _, _, entry in stored})
        shards = {number: _Shard(prefix.data(number, header.num_shards)) for number in numbers}
        for name, region, entry in stored:
            tensor, shard = self.tensors[name], shards[entry.shard_id]
            shard.claim(entry.offset, entry.size)
            tensor.pieces.append(Piece(region, partial(shard.read, name, entry, tensor.dtype, size_of(region))))

    def _declare(self, key: bytes, entries: dict[bytes, Message]) -> list[tuple[str, IndexRanges, Message]]:
        """Add a tensor with no pieces yet. Returns where they are."""
        name, entry = key.decode("utf-8", "surrogateescape"), entries[key]
        tensor = self.tensors[name] = StoredTensor.declared(entry.dtype, entry.shape)
        pieces = [] if entry.slices else [(name, tensor.whole, entry)]
        for extents in map(extents_of, entry.slices):
            region = tensor.region(extents)
            if (piece_entry := entries.get(_slice_key(key, extents))) is None:
                raise DataLossError(f"a piece of '{name}' is missing")
            pieces.append((name, region, piece_entry))
        for _, region, piece_entry in pieces:
            count, itemsize = size_of(region), tensor.dtype.itemsize
            if piece_entry.size != count * itemsize if itemsize else piece_entry.size < count:
                raise DataLossError(f"the size of '{name}' does not match its shape")
        return pieces


def _checked_header(serialized: bytes | None, index: Path) -> Message:
    if serialized is None:
        raise DataLossError("it has no header")
    header = parse_binary(serialized, protos.BundleHeaderProto)
    if header.endianness or header.version.min_consumer > _FORMAT_VERSION:
        raise UnimplementedError(f"{index} is big-endian, or in a newer format than jitflow reads")
    return header


def _slice_key(name: bytes, extents: list[tuple[int, int | None]]) -> bytes:
    """Return the name, the rank, and each axis's start and length, in a code whose bytes sort as the values do."""
    escaped = b"".join({0: b"\0\xff", 255: b"\xff\0"}.get(byte, bytes([byte])) for byte in name)
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = [number for start, length in extents for number in (start, -1 if length is None else length)]
    return _SLICE_MARK + escaped + b"\0\1" + rank + b"".join(map(_ordered_signed, numbers))


def _ordered_signed(value: int) -> bytes:
    """Encode an integer in two's complement, with as many leading bits flipped as it has bytes."""
    size = max(value, ~value).bit_length() // 7 + 1
    flipped = ((1 << size) - 1) << 7 * size
    return (value % (1 << 8 * size) ^ flipped).to_bytes(size, "big")


def _fixed_width(lengths: list[int]) -> bytes:
    """Return the fixed-width form of strings' lengths, which are stored as varints but checksummed so."""
    return b"".join(length.to_bytes(4 if length < 1 << 32 else 8, "little") for length in lengths)


def shard_count(index: Path) -> int:
    return _checked_header(read_table(index).get(b""), index).num_shards


class BundleEncoder:
    """Encodes tensors as one data file, and then its index."""

    def __init__(self) -> None:
        self._entries: dict[bytes, bytes] = {}

    def data(self, tensors: Mapping[str, Array]) -> Iterator[Any]:
        offset = 0
        for name, array in sorted(tensors.items()):
            key = name.encode("utf-8", "surrogateescape")
            if len(key) > MOST_KEY_BYTES:
                raise InvalidArgumentError(f"the name '{name:.60}...' is too long for a checkpoint")
            stored, crc = _stored_form(np.asarray(array, order="C"))
            dtype = dtypes.as_dtype(array.dtype)
            entry = protos.BundleEntryProto(dtype=dtype.code, offset=offset, size=len(stored), crc32c=crc)
            encode_shape(array.shape, entry.shape)
            self._entries[key] = entry.SerializeToString()
            offset += len(stored)
            yield stored

    def index(self, shards: int) -> bytes:
        """Return an index that finds the data in the first of `shards` files. Readers open no other."""
        header = protos.BundleHeaderProto(num_shards=shards, version={"producer": _FORMAT_VERSION})
        return table_bytes({b"": header.SerializeToString(), **self._entries})


def _stored_form(array: Array) -> tuple[bytes | Array, int]:
    if array.dtype != object:
        data = array.reshape(-1).view(np.uint8)
        return data, checksum(data)
    strings = array.ravel().tolist()
    lengths = list(map(len, strings))
    tail = checksum(_fixed_width(lengths)).to_bytes(4, "little") + b"".join(strings)
    return b"".join(map(varint, lengths)) + tail, checksum(_fixed_width(lengths), tail)
