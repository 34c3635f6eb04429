"""Look-up tables, as the objects that a session keeps."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from jitflow.native.containers import resize_container
from jitflow.native.storage import ANY_THREAD
from jitflow.ops.features.table_layout import KEYS, TABLE_ITEMS, VALUES
from jitflow.ops.state.holding import hold, locked, reference_to, store
from jitflow.ops.static import shape_text


class Schema(NamedTuple):
    key_type: DType
    value_type: DType
    value_shape: tuple[int, ...] = ()
    key_shape: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"from {self.key_type}{list(self.key_shape) or ''} to {self.value_type}{list(self.value_shape) or ''}"


class Table:
    """A table that can change. Values with a shape are kept as nested lists, and such keys as tuples."""

    def __init__(self, name: str, schema: Schema) -> None:
        self.name, self.schema = name, schema
        self.handle = reference_to(self)
        self._entries: dict[Any, Any] = {}
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._entries)

    def check_types(self, key_type: DType, value_type: DType | None = None) -> None:
        if key_type is not self.schema.key_type or value_type not in (None, self.schema.value_type):
            given = Schema(key_type, value_type or self.schema.value_type)
            raise InvalidArgumentError(f"the table '{self.name}' maps {self.schema}, not {given}")

    def find(self, keys: Array, default: Array) -> Array:
        defaults = self._defaults(keys, default).tolist()
        with self._lock:
            found = list(map(self._entries.get, self._listed(keys), defaults))
        return np.array(found, default.dtype).reshape(self._batch_shape(keys) + self.schema.value_shape)

    def _defaults(self, keys: Array, default: Array) -> Array:
        """Return a default for each key."""
        value_shape = self.schema.value_shape
        batch = self._batch_shape(keys)
        shape = batch + value_shape
        if default.shape not in (value_shape, shape):
            raise InvalidArgumentError(
                f"the default must have shape {shape_text(value_shape)}, not {shape_text(default.shape)}"
            )
        return np.broadcast_to(default, shape).reshape(math.prod(batch), *value_shape)

    def insert(self, keys: Array, values: Array) -> None:
        entries = self._paired(keys, values)
        with self._lock:
            self._entries.update(entries)

    def remove(self, keys: Array) -> None:
        with self._lock:
            for key in self._listed(keys):
                self._entries.pop(key, None)

    def load(self, keys: Array, values: Array) -> None:
        self.loader(keys, values)()

    def loader(self, keys: Array, values: Array) -> Callable[[], None]:
        """Check new contents, and return a function that puts them in place of the present ones."""
        entries = dict(self._paired(keys, values))

        def load() -> None:
            with self._lock:
                self._entries = entries

        return load

    def reset(self) -> None:
        schema = self.schema
        keys = np.empty((0, *schema.key_shape), schema.key_type.dtype)
        self.load(keys, np.empty((0, *schema.value_shape), schema.value_type.dtype))

    def export(self) -> tuple[Array, Array]:
        return self.exporter()()

    def exporter(self) -> Callable[[], tuple[Array, Array]]:
        """Return a function that gives the keys and the values as they are now."""
        with self._lock:
            return partial(self._as_arrays, self._entries.copy())

    def _as_arrays(self, entries: dict[Any, Any]) -> tuple[Array, Array]:
        key_type, value_type, value_shape, _ = self.schema
        values = np.array(list(entries.values()), value_type.dtype).reshape(len(entries), *value_shape)
        return np.array(list(entries), key_type.dtype), values

    def _batch_shape(self, keys: Array) -> tuple[int, ...]:
        """Return the shape of `keys` without the axis of a vector key."""
        key_shape = self.schema.key_shape
        rank = keys.ndim - len(key_shape)
        if rank < 0 or keys.shape[rank:] != key_shape:
            raise InvalidArgumentError(
                f"the keys' shape must end in {shape_text(key_shape)}, but is {shape_text(keys.shape)}"
            )
        return keys.shape[:rank]

    def _listed(self, keys: Array) -> list[Any]:
        listed = keys.reshape(math.prod(self._batch_shape(keys)), *self.schema.key_shape).tolist()
        return list(map(tuple, listed)) if self.schema.key_shape else listed

    def _check_values(self, keys: Array, values: Array) -> None:
        shape = self._batch_shape(keys) + self.schema.value_shape
        if values.shape != shape:
            raise InvalidArgumentError(
                f"the values must have shape {shape_text(shape)}, not {shape_text(values.shape)}"
            )

    def _paired(self, keys: Array, values: Array) -> list[tuple[Any, Any]]:
        self._check_values(keys, values)
        listed = self._listed(keys)
        return list(zip(listed, values.reshape(len(listed), *self.schema.value_shape).tolist(), strict=True))


class StaticTable(Table):
    """A table that is filled once."""

    is_initialised = False

    def find(self, keys: Array, default: Array) -> Array:
        self._check_initialised()
        return super().find(keys, default)

    def exporter(self) -> Callable[[], tuple[Array, Array]]:
        self._check_initialised()
        return super().exporter()

    def insert(self, keys: Array, values: Array) -> None:
        raise UnimplementedError(f"the table '{self.name}' is static; only a mutable table takes new entries")

    def remove(self, keys: Array) -> None:
        raise UnimplementedError(f"the table '{self.name}' is static; only a mutable table gives up entries")

    def load(self, keys: Array, values: Array) -> None:
        entries: dict[Any, Any] = {}
        for key, value in self._paired(keys, values):
            if (first := entries.setdefault(key, value)) is not value and first != value:
                raise FailedPreconditionError(f"the key {key!r} is given two values, {first!r} and {value!r}")
        with self._lock:
            if not self.is_initialised:
                self._publish(*self._as_arrays(entries))
                self._entries, self.is_initialised = entries, True
            elif entries != self._entries:
                raise FailedPreconditionError(f"the table '{self.name}' is already initialised, with other entries")

    def _publish(self, keys: Array, values: Array) -> None:
        cell = self.handle.handle
        held_keys, held_values = hold(keys, self.schema.key_type), hold(values, self.schema.value_type)
        with locked(cell):
            resize_container(ANY_THREAD, cell, TABLE_ITEMS)
            store(cell, KEYS, held_keys)
            store(cell, VALUES, held_values)

    def _check_initialised(self) -> None:
        if not self.is_initialised:
            raise FailedPreconditionError(f"the table '{self.name}' is not initialised; run its initializer first")
