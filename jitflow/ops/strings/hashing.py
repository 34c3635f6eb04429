"""The three hash functions behind buckets and fingerprints. Trained weights depend on their every bit."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.native.farmhash import MURMUR_FACTOR, fingerprinter
from jitflow.ops.arguments import check_choice, exact, shaped, with_least_rank, with_rank
from jitflow.ops.arrays.gathering import as_rows
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static, same_shape
from jitflow.ops.strings.elements import each

WORD_MASK = (1 << 64) - 1
_MURMUR_SEED = 0xDECAFCAFFE

_fingerprint = fingerprinter(int, lambda text, offset, width: int.from_bytes(text[offset : offset + width], "little"))


def fingerprint(text: bytes) -> int:
    return _fingerprint(text, len(text))


def keyed_hasher(key: Sequence[int]) -> Callable[[bytes], int]:
    from siphash24 import siphash24

    if len(key) != 2:
        raise InvalidArgumentError(f"the hash key must have 2 elements, but has {len(key)}")
    packed = struct.pack("<QQ", *(part & WORD_MASK for part in key))
    return lambda text: int.from_bytes(siphash24(text, key=packed).digest(), "little")


def murmur(text: bytes) -> int:
    """Return the MurmurHash64A of the text."""

    def scramble(x: int) -> int:
        x = x * MURMUR_FACTOR & WORD_MASK
        return x ^ x >> 47

    whole = len(text) // 8
    state = _MURMUR_SEED ^ len(text) * MURMUR_FACTOR
    for word in struct.unpack_from(f"<{whole}Q", text):
        state = (state ^ scramble(word) * MURMUR_FACTOR) * MURMUR_FACTOR & WORD_MASK
    if len(text) % 8:
        state = (state ^ int.from_bytes(text[8 * whole :], "little")) * MURMUR_FACTOR
    state &= WORD_MASK
    return scramble(state ^ state >> 47)


def hash_each(hasher: Callable[[bytes], int], strings: Array) -> Array:
    hashes = {text: hasher(text) for text in set(strings.ravel().tolist())}
    return each(hashes.__getitem__, strings, dtype=np.uint64)


def _buckets(hasher: Callable[[bytes], int], strings: Array, count: int) -> Array:
    if count < 1:
        raise InvalidArgumentError(f"num_buckets must be positive, but is {count}")
    return hash_each(hasher, strings) % np.uint64(count)


@op("StringToHashBucket", "string_tensor: string -> output: int64", shape=same_shape)
def string_to_hash_bucket(strings: Array, *, num_buckets: int) -> Array:
    return _buckets(murmur, strings, num_buckets)


@op("StringToHashBucketFast", "input: string -> output: int64", shape=same_shape)
def string_to_hash_bucket_fast(strings: Array, *, num_buckets: int) -> Array:
    return _buckets(fingerprint, strings, num_buckets)


@op("StringToHashBucketStrong", "input: string -> output: int64", shape=same_shape)
def string_to_hash_bucket_strong(strings: Array, *, num_buckets: int, key: tuple[int, ...]) -> Array:
    return _buckets(keyed_hasher(key), strings, num_buckets)


def _fingerprints_shape(data: Static, method: Static) -> Shape:
    with_rank(method, 0, "method")
    return (with_least_rank(data, 1, "data") or (None,))[0], 8


@op("Fingerprint", "data: T, method: string -> fingerprint: uint8", "T: number|bool|string", shape=_fingerprints_shape)
def fingerprint_rows(data: Array, method: Array) -> Array:
    shape, rows = exact(_fingerprints_shape(shaped(data), shaped(method))), as_rows(data, 1)
    check_choice(method.item().decode(errors="replace"), "method", "farmhash64")
    if rows.dtype == object and rows.shape[1] == 1:
        return hash_each(fingerprint, rows).view(np.uint8).reshape(shape)
    rows = hash_each(fingerprint, rows) if rows.dtype == object else rows
    return np.array([fingerprint(row.tobytes()) for row in rows], np.uint64).view(np.uint8).reshape(shape)
