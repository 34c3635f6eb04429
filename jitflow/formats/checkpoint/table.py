"""The sorted table, in LevelDB's format, that checkpoints are kept in.

A file is a row of data blocks, an index block that locates them, and a footer that locates the index. A block holds
entries whose keys omit what they share with the one before, then a list of restart points. After it come one byte for
its compression and a checksum.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import cast

from jitflow.dtypes import Array
from jitflow.errors import DataLossError
from jitflow.formats.files import blaming, read_bytes
from jitflow.formats.kinds import TABLE_MAGIC, refuse_foreign
from jitflow.protos.varints import read_varint, read_varints, varint

MOST_KEY_BYTES = 1 << 14
_FOOTER_BYTES = 48
_TRAILER = struct.Struct("<BI")
_PLAIN, _SNAPPY = 0, 1
_MOST_SNAPPY_GROWTH = 32  # its best is 64 bytes from 3


def checksum(*parts: bytes | Array) -> int:
    """Return the CRC32C, rotated and offset so that data which holds checksums can have one too."""
    from fastcrc import crc32

    crc = 0
    for part in parts:
        crc = crc32.iscsi(cast(bytes, part), crc)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_table(path: Path) -> dict[bytes, bytes]:
    data = read_bytes(path)
    if not data.endswith(TABLE_MAGIC):
        refuse_foreign(data, path)
    with blaming(path):
        return parse_table(data)


def parse_table(data: bytes) -> dict[bytes, bytes]:
    if len(data) < _FOOTER_BYTES or not data.endswith(TABLE_MAGIC):
        raise DataLossError("it does not end as a checkpoint table does")
    (_, _, index_start, index_size), _ = read_varints(data[-_FOOTER_BYTES:], 4)
    entries: dict[bytes, bytes] = {}
    end = 0
    for _, location in _entries(_block(data, index_start, index_size)):
        (start, size), _ = read_varints(location, 2)
        if start < end:
            raise DataLossError("its blocks overlap")
        entries.update(_entries(_block(data, start, size)))
        end = start + size + _TRAILER.size
    return entries


def _block(data: bytes, start: int, size: int) -> bytes:
    if start + size + _TRAILER.size > len(data):
        raise DataLossError("a block lies beyond its end")
    block = data[start : start + size]
    compression, expected = _TRAILER.unpack_from(data, start + size)
    if checksum(block, bytes([compression])) != expected:
        raise DataLossError("a block's checksum is wrong")
    if compression not in (_PLAIN, _SNAPPY):
        raise DataLossError(f"a block has the unknown compression {compression}")
    return _decompressed(block) if compression == _SNAPPY else block


def _decompressed(block: bytes) -> bytes:
    import cramjam

    if read_varint(block, 0)[0] > _MOST_SNAPPY_GROWTH * len(block):
        raise DataLossError("a compressed block declares an impossible size")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise DataLossError(f"a block cannot be decompressed: {error}") from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if end < 0:
        raise DataLossError("a block is too short for its restart points")
    at, key = 0, b""
    while at < end:
        (shared, unshared, value_size), at = read_varints(block, 3, at)
        if shared > len(key) or shared + unshared > MOST_KEY_BYTES or at + unshared + value_size > end:
            raise DataLossError("an entry does not fit its block")
        key = key[:shared] + block[at : at + unshared]
        at += unshared + value_size
        yield key, block[at - value_size : at]


def table_bytes(entries: Mapping[bytes, bytes]) -> bytes:
    """Return a table of one data block, in which every entry is a restart point."""
    keys = sorted(entries)
    data = bytearray()

    def add_block(items: list[tuple[bytes, bytes]]) -> bytes:
        start, block = len(data), _block_bytes(items)
        data.extend(block + _TRAILER.pack(_PLAIN, checksum(block, bytes([_PLAIN]))))
        return varint(start) + varint(len(block))

    location = add_block([(key, entries[key]) for key in keys])
    locations = add_block([]) + add_block([(keys[-1], location)])  # the empty block is for metadata
    return bytes(data) + locations.ljust(_FOOTER_BYTES - len(TABLE_MAGIC), b"\0") + TABLE_MAGIC


def _block_bytes(items: list[tuple[bytes, bytes]]) -> bytes:
    block, restarts = bytearray(), []
    for key, value in items:
        restarts.append(len(block))
        block += b"\0" + varint(len(key)) + varint(len(value)) + key + value
    restarts = restarts or [0]
    return bytes(block) + struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
