"""A mutable table from integers to numbers, whose entries lie in arrays that native kernels read and extend."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import repeat

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.native.arrays import view_of
from jitflow.native.containers import items_of, resize_container
from jitflow.native.storage import ANY_THREAD
from jitflow.ops.features.table_layout import (
    COUNTS,
    INDEX,
    IS_PRESENT,
    KEYS,
    MUTABLE_TABLE_ITEMS,
    VALUES,
    Counts,
)
from jitflow.ops.features.tables import Schema, Table
from jitflow.ops.state.holding import hold, locked, store

_LEAST_CAPACITY = 16


class ArrayTable(Table):
    """Python and native code each keep an index from keys to places, and catch up with the entries of the other."""

    def __init__(self, name: str, schema: Schema) -> None:
        super().__init__(name, schema)
        self._cell = self.handle.handle
        resize_container(ANY_THREAD, self._cell, MUTABLE_TABLE_ITEMS)
        store(self._cell, COUNTS, hold(np.zeros(Counts.BYTES, np.uint8), dtypes.uint8))
        self._counts = Counts(self._item(COUNTS).ctypes.data)
        self.reset()

    def __len__(self) -> int:
        return self._counts.present

    def find(self, keys: Array, default: Array) -> Array:
        defaults, listed = self._defaults(keys, default), self._listed(keys)
        with self._caught_up():
            places = np.fromiter(map(self._entries.get, listed, repeat(-1)), np.int64, len(listed))
            is_found = (places >= 0) & self._item(IS_PRESENT)[places]
            found = defaults.copy()
            found[is_found] = self._item(VALUES)[places[is_found]]
        return found.reshape(keys.shape + self.schema.value_shape)

    def insert(self, keys: Array, values: Array) -> None:
        self._check_values(keys, values)
        with self._caught_up():
            self._insert(keys, values)

    def remove(self, keys: Array) -> None:
        with self._caught_up():
            places = list({self._entries[key] for key in self._listed(keys) if key in self._entries})
            self._counts.present -= int(self._item(IS_PRESENT)[places].sum())
            self._item(IS_PRESENT)[places] = False

    def loader(self, keys: Array, values: Array) -> Callable[[], None]:
        self._check_values(keys, values)

        def load() -> None:
            with self._lock, locked(self._cell):
                self._replace(*self._as_arrays({}), room=keys.size)
                self._insert(keys, values)

        return load

    def exporter(self) -> Callable[[], tuple[Array, Array]]:
        with self._lock, locked(self._cell):
            contents = self._contents()
        return lambda: contents

    def _item(self, slot: int) -> Array:
        return view_of(items_of(self._cell)[slot], writable=True)

    @contextmanager
    def _caught_up(self) -> Iterator[None]:
        with self._lock, locked(self._cell):
            known, used = len(self._entries), self._counts.used
            self._entries.update(zip(self._item(KEYS)[known:used].tolist(), range(known, used), strict=True))
            yield

    def _contents(self) -> tuple[Array, Array]:
        is_present = self._item(IS_PRESENT)
        return self._item(KEYS)[is_present], self._item(VALUES)[is_present]

    def _insert(self, keys: Array, values: Array) -> None:
        if self._counts.used + keys.size > len(self._item(KEYS)):
            self._replace(*self._contents(), room=max(keys.size, len(self)))
        entries = self._entries
        last_rows = {entries.setdefault(key, len(entries)): row for row, key in enumerate(self._listed(keys))}
        places, rows = list(last_rows), list(last_rows.values())
        self._counts.used = len(entries)
        self._counts.present += len(places) - int(self._item(IS_PRESENT)[places].sum())
        self._item(KEYS)[places], self._item(IS_PRESENT)[places] = keys.ravel()[rows], True
        self._item(VALUES)[places] = values.reshape(keys.size, *self.schema.value_shape)[rows]

    def _replace(self, keys: Array, values: Array, room: int) -> None:
        """Move to new arrays that hold these distinct keys, and have room for more. Removed keys are left behind."""
        count, capacity = len(keys), max(len(keys) + 2 * room, _LEAST_CAPACITY)
        items = {
            KEYS: np.zeros(capacity, keys.dtype),
            VALUES: np.zeros((capacity, *self.schema.value_shape), values.dtype),
            IS_PRESENT: np.arange(capacity) < count,
            INDEX: np.zeros(2 << math.ceil(math.log2(capacity)), np.int32).view(np.uint8),
        }
        items[KEYS][:count], items[VALUES][:count] = keys, values
        held = {slot: hold(array, dtypes.as_dtype(array.dtype)) for slot, array in items.items()}
        for slot, item in held.items():  # nothing has changed if memory ran out
            store(self._cell, slot, item)
        self._entries = dict(zip(keys.tolist(), range(count), strict=True))
        self._counts.used, self._counts.present, self._counts.indexed = count, count, 0
