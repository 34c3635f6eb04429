"""Tables from keys to values."""

from __future__ import annotations

from typing import NamedTuple

from jitflow.build.context import changed
from jitflow.build.core import (
    DTypeLike,
    GraphBound,
    TensorLike,
    apply_op,
    call,
    composite,
    convert_to_tensor,
    graph_of,
    outermost,
)
from jitflow.build.tensor import Tensor
from jitflow.build.variables import INITIALIZER_ATTR


class KeyValueTensorInitializer(NamedTuple):
    """What a table holds: a vector of keys, and a value for each."""

    keys: TensorLike
    values: TensorLike
    key_dtype: DTypeLike | None = None
    value_dtype: DTypeLike | None = None


class StaticHashTable(GraphBound):
    """A table that never changes. A `Session` fills it unasked; in TensorFlow, run `initializer`."""

    def __init__(
        self, initializer: KeyValueTensorInitializer, default_value: TensorLike, name: str | None = None
    ) -> None:
        self.graph = graph_of([initializer, default_value])
        with outermost(self.graph):
            keys = convert_to_tensor(initializer.keys, initializer.key_dtype)
            values = convert_to_tensor(initializer.values, initializer.value_dtype)
            self.key_dtype, self.value_dtype = keys.dtype, values.dtype
            self._default_value = convert_to_tensor(default_value, values.dtype)
            types = {"key_dtype": keys.dtype, "value_dtype": values.dtype}
            self.handle = call("HashTableV2", use_node_name_sharing=True, name=name or "hash_table", **types)
            with changed(prefix="", controls=(apply_op("LookupTableImportV2", [self.handle, keys, values]),)):
                self.initializer = apply_op("NoOp", [], {INITIALIZER_ATTR: True}, f"{self.handle.node.name}/init")

    @composite
    def lookup(self, keys: TensorLike, name: str | None = None) -> Tensor:
        """Return the value of each key, or the default."""
        keys = convert_to_tensor(keys, self.key_dtype)
        return call("LookupTableFindV2", self.handle, keys, self._default_value, name=name)

    def __getitem__(self, keys: TensorLike) -> Tensor:
        return self.lookup(keys)

    def size(self, name: str | None = None) -> Tensor:
        """Return the number of keys."""
        return call("LookupTableSizeV2", self.handle, name=name)
