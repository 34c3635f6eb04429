import struct

import cramjam
import numpy as np
import pytest

from jitflow import dtypes, protos
from jitflow.errors import DataLossError, InvalidArgumentError, NotFoundError
from jitflow.formats.checkpoint import open_checkpoint
from jitflow.formats.checkpoint.table import checksum, parse_table, table_bytes, varint
from jitflow.formats.checkpoint.writing import write_checkpoint
from jitflow.formats.kinds import TABLE_MAGIC

TENSORS = {
    "weights": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "step": np.array(7, np.int64),
    "flags": np.array([True, False]),
    "brain": np.array([1.5], dtypes.bfloat16),
    "none": np.zeros((0, 4), np.float64),
    "words": np.array([[b"", b"a\0"], [b"x" * 200, b"z"]], object),
}


def read_all(prefix):
    checkpoint = open_checkpoint(prefix)
    return {name: checkpoint.read(name) for name in checkpoint.tensors}


def shape(*sizes):
    return {"dim": [{"size": size} for size in sizes]}


def write_index(prefix, entries, shards=1):
    table = {key: protos.BundleEntryProto(**entry).SerializeToString() for key, entry in entries.items()}
    table[b""] = protos.BundleHeaderProto(num_shards=shards).SerializeToString()
    prefix.with_suffix(".index").write_bytes(table_bytes(table))


def test_what_is_written_is_read_even_once_deleted(tmp_path):
    write_checkpoint(tmp_path / "c", TENSORS)
    checkpoint = open_checkpoint(tmp_path / "c")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c.data-00000-of-00001", "c.index"]
    for path in tmp_path.iterdir():
        path.unlink()
    for name, array in TENSORS.items():
        np.testing.assert_array_equal(checkpoint.read(name), array, strict=True)
    with pytest.raises(NotFoundError, match="'absent'"):
        checkpoint.read("absent")


def test_checksums_are_masked_crc32c():
    assert checksum(b"1234", b"56789") == ((0xE3069283 >> 15 | 0xE3069283 << 17) + 0xA282EAD8) % (1 << 32)


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
def test_damage_anywhere_is_reported_or_harmless(tmp_path, suffix):
    write_checkpoint(tmp_path / "c", TENSORS)
    path = tmp_path / f"c{suffix}"
    good = path.read_bytes()
    for at in range(0, len(good), 3):
        for damaged in (good[:at], good[:at] + bytes([good[at] ^ 0x41]) + good[at + 1 :]):
            path.write_bytes(damaged)
            try:
                found = read_all(tmp_path / "c")
            except DataLossError as error:
                assert path.name in str(error)
            else:
                assert suffix == ".index" and all(np.array_equal(found[name], TENSORS[name]) for name in TENSORS)


def test_a_partitioned_variable_in_two_shards(tmp_path):
    whole = np.arange(200, dtype=np.int32).reshape(100, 2)
    # After the name and the rank: start and length of the rows, then 0 and -1 for all the columns.
    keys = [b"\0v\0\1\1\2" + rows + b"\x80\x7f" for rows in (b"\x80\xc0\x46", b"\xc0\x46\x9e")]
    entries = {b"v": {"dtype": 3, "shape": shape(100, 2), "slices": []}}
    for shard, (key, start, length) in enumerate(zip(keys, (0, 70), (70, 30), strict=True)):
        data = whole[start : start + length].tobytes()
        (tmp_path / f"c.data-0000{shard}-of-00002").write_bytes(data)
        entries[key] = {"dtype": 3, "shard_id": shard, "size": len(data), "crc32c": checksum(data)}
        entries[b"v"]["slices"].append({"extent": [{"start": start, "length": length}, {}]})
    write_index(tmp_path / "c", entries, shards=2)
    checkpoint = open_checkpoint(tmp_path / "c")
    np.testing.assert_array_equal(checkpoint.read("v"), whole)
    np.testing.assert_array_equal(checkpoint.read("v", "100 2 60,20:1,1"), whole[60:80, 1:])
    for text in ("100 2 90,20:-", "99 2 0,1:-", "100 2 x"):
        with pytest.raises(InvalidArgumentError, match="'v'"):
            checkpoint.read("v", text)
    entries[b"v"]["slices"].pop()
    write_index(tmp_path / "c", entries, shards=2)
    with pytest.raises(DataLossError, match="'v'"):
        read_all(tmp_path / "c")


@pytest.mark.parametrize(
    "entry",
    [
        {"dtype": 1, "shape": shape(1 << 40), "size": 4 << 40},
        {"dtype": 1, "shape": shape(1 << 40), "size": 4},
        {"dtype": 7, "shape": shape(1 << 40), "size": 4},
        {"dtype": 1, "size": 4, "offset": -4},
        {"dtype": 1, "size": 4, "shard_id": 5},
    ],
)
def test_declared_sizes_are_checked_before_allocating(tmp_path, entry):
    (tmp_path / "c.data-00000-of-00001").write_bytes(bytes(16))
    write_index(tmp_path / "c", {b"v": entry})
    with pytest.raises(DataLossError):
        open_checkpoint(tmp_path / "c")


def snappy_table(compressed):
    def framed(block, compression):
        return block + struct.pack("<BI", compression, checksum(block, bytes([compression])))

    data = framed(compressed, 1)
    index = b"\0\1\2z\0" + varint(len(compressed)) + struct.pack("<II", 0, 1)
    return data + framed(index, 0) + (b"\0\0" + varint(len(data)) + varint(len(index))).ljust(40, b"\0") + TABLE_MAGIC


def test_snappy_blocks_and_shared_key_prefixes():
    block = b"\0\3\1abc1" + b"\2\1\1d2" + struct.pack("<II", 0, 1)
    assert parse_table(snappy_table(bytes(cramjam.snappy.compress_raw(block)))) == {b"abc": b"1", b"abd": b"2"}
    for corrupt in (varint(1 << 31) + b"abc", b"\5\xff\xff"):
        with pytest.raises(DataLossError):
            parse_table(snappy_table(corrupt))


def test_the_older_format_in_shards(tmp_path):
    for shard, values in enumerate([[1, 2], [3, 4]]):
        rows = {"extent": [{"start": shard, "length": 1}, {}]}
        meta = protos.SavedTensorSlices(meta={"tensor": [{"name": "v", "shape": shape(2, 2), "type": 1}]})
        data = protos.SavedTensorSlices(data={"name": "v", "slice": rows, "data": {"float_val": values}})
        table = table_bytes({b"": meta.SerializeToString(), b"\0v": data.SerializeToString()})
        (tmp_path / f"old-0000{shard}-of-00002").write_bytes(table)
    np.testing.assert_array_equal(read_all(tmp_path / "old")["v"], np.float32([[1, 2], [3, 4]]), strict=True)
