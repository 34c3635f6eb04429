"""The table of `MutableDenseHashTable`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import zeros
from jitflow.ops.features.tables import Schema, Table
from jitflow.ops.strings.hashing import murmur

_WORD = (1 << 64) - 1
_LEAST_BUCKETS = 4


class DenseTable(Table):
    """An open-addressing table, which is exported as all its buckets, with reserved keys in the free ones.

    TensorFlow imports buckets without rehashing, so each key gets the bucket that it would have there.
    Look-ups go through the dict, as in any other table.
    """

    def __init__(self, name: str, schema: Schema, reserved: Sequence[Array], buckets: int, load_factor: float) -> None:
        """Make an empty table.

        `reserved` has the key of empty buckets, and then that of deleted ones if the op has one.
        """
        super().__init__(name, schema)
        if not 0 < load_factor < 1:
            raise InvalidArgumentError(f"max_load_factor must lie between 0 and 1, not {load_factor}")
        if not _is_bucket_count(buckets):
            raise InvalidArgumentError(f"initial_num_buckets must be a power of 2, and at least 4, not {buckets}")
        if len(schema.key_shape) > 1 or len(schema.value_shape) > 1:
            raise InvalidArgumentError("a dense table's keys and values must be scalars or vectors")
        if any(key.shape != schema.key_shape for key in reserved):
            raise InvalidArgumentError("the empty key and the deleted key must have the same shape")
        self._reserved = [Table._listed(self, key)[0] for key in reserved]
        if len(set(self._reserved)) < len(reserved):
            raise InvalidArgumentError("the empty key and the deleted key cannot be equal")
        self._bucket_count, self._load_factor = buckets, np.float32(load_factor)
        self._bucket_of: dict[Any, int] = {}
        self._occupied: set[int] = set()
        self._deleted: dict[int, Any] = {}  # the value that each such bucket still holds

    def insert(self, keys: Array, values: Array) -> None:
        entries = self._paired(keys, values)
        with self._lock:
            self._make_room(len(self._entries) + len(entries))
            self._entries.update(entries)
            for key, _ in entries:
                if key not in self._bucket_of:
                    self._place(key)

    def remove(self, keys: Array) -> None:
        with self._lock:
            for key in self._listed(keys):
                if key in self._entries:
                    self._occupied.remove(bucket := self._bucket_of.pop(key))
                    self._deleted[bucket] = self._entries.pop(key)

    def loader(self, keys: Array, values: Array) -> Callable[[], None]:
        schema = self.schema
        count, rest = divmod(keys.size, math.prod(schema.key_shape) or 1)
        if rest or values.size != count * math.prod(schema.value_shape):
            raise InvalidArgumentError(f"{keys.size} keys and {values.size} values do not fit the table, {schema}")
        rows, values = keys.reshape(count, math.prod(schema.key_shape)), values.reshape(count, *schema.value_shape)
        marked = [(rows == np.array(key, keys.dtype)).all(1) for key in self._reserved]
        used, gone = np.flatnonzero(~np.any(marked, 0)), np.flatnonzero(marked[1] if marked[1:] else [])
        listed = self._listed(rows[used].reshape(len(used), *schema.key_shape))
        entries = dict(zip(listed, values[used].tolist(), strict=True))
        bucket_of = dict(zip(listed, used.tolist(), strict=True))
        deleted = dict(zip(gone.tolist(), values[gone].tolist(), strict=True))

        def load() -> None:
            with self._lock:
                self._entries, self._bucket_of, self._deleted = entries, bucket_of, deleted
                self._bucket_count, self._occupied = count, set(bucket_of.values())
                if not _is_bucket_count(count):  # a list of entries, rather than of buckets
                    self._rehash(max(_LEAST_BUCKETS, 2 << count.bit_length()))

        return load

    def exporter(self) -> Callable[[], tuple[Array, Array]]:
        with self._lock:
            copies = self._entries.copy(), self._bucket_of.copy(), self._deleted.copy()
            return partial(self._as_buckets, self._bucket_count, *copies)

    def _as_buckets(
        self, count: int, entries: dict[Any, Any], bucket_of: dict[Any, int], deleted: dict[int, Any]
    ) -> tuple[Array, Array]:
        schema = self.schema
        keys = np.empty((count, math.prod(schema.key_shape)), schema.key_type.dtype)
        values = zeros((count, math.prod(schema.value_shape)), schema.value_type.dtype)
        keys[:] = np.array(self._reserved[0], keys.dtype)
        used = [bucket_of[key] for key in entries]
        for buckets, array, items in [
            (used, keys, entries),
            (used, values, entries.values()),
            (list(deleted), keys, self._reserved[1:] * len(deleted)),
            (list(deleted), values, deleted.values()),
        ]:
            array[buckets] = np.array(list(items), array.dtype).reshape(len(buckets), array.shape[1])
        return keys, values

    def _listed(self, keys: Array) -> list[Any]:
        listed = super()._listed(keys)
        if any(key in listed for key in self._reserved):
            raise InvalidArgumentError(f"the table '{self.name}' cannot use its empty or deleted key as a key")
        return listed

    def _make_room(self, entries: int) -> None:
        count = self._bucket_count
        while entries > float(np.float32(count) * self._load_factor):
            count *= 2
        if count != self._bucket_count:
            self._rehash(count)

    def _rehash(self, count: int) -> None:
        keys = sorted(self._bucket_of, key=self._bucket_of.__getitem__)
        self._bucket_count, self._bucket_of, self._occupied, self._deleted = count, {}, set(), {}
        for key in keys:
            self._place(key)

    def _place(self, key: Any) -> None:
        """Give a new key the first free bucket, by quadratic probing. That visits every bucket, and one is free."""
        mask, probes = self._bucket_count - 1, 0
        bucket = _hash(key) & mask
        while bucket in self._occupied:
            probes += 1
            bucket = (bucket + probes) & mask
        self._bucket_of[key] = bucket
        self._occupied.add(bucket)
        self._deleted.pop(bucket, None)


def _is_bucket_count(count: int) -> bool:
    return count >= _LEAST_BUCKETS and count.bit_count() == 1


def _hash(key: Any) -> int:
    """Return TensorFlow's hash of a key: an integer is its own, and those of a vector's elements are combined."""
    if not isinstance(key, tuple):
        return murmur(key) if isinstance(key, bytes) else key & _WORD
    if len(key) == 1:
        return _hash(key[0])
    combined = 0
    for element in key:
        combined ^= (_hash(element) + 0x9E3779B97F4A7800 + (combined << 10) + (combined >> 4)) & _WORD
    return combined
