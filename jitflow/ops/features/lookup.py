"""The ops of look-up tables. The first version of each takes a `&string` handle, and V2 a resource."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError, OutOfRangeError
from jitflow.native.arrays import Held
from jitflow.ops.arguments import exact, valid_shape, with_rank
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import AttrGroup, Kernel, op
from jitflow.ops.environment import Environment
from jitflow.ops.features.array_table import ArrayTable
from jitflow.ops.features.dense_table import DenseTable
from jitflow.ops.features.files import file_contents
from jitflow.ops.features.tables import Schema, StaticTable, Table
from jitflow.ops.state.holding import referent
from jitflow.ops.state.variables import resource_key
from jitflow.ops.state.versions import handle_versions
from jitflow.ops.static import Static, is_known, scalar_shape
from jitflow.ops.strings.conversion import from_text
from jitflow.ops.strings.elements import encoded, quoted, vector_of
from jitflow.ops.traits import Effect

_SCHEMA = "key_dtype: int|string, value_dtype: real|bool|string"
_SCALARS = ShapeAttr(())
_HANDLE_TYPES = {"": "&string", "V2": "resource"}
_WHOLE_LINE, _LINE_NUMBER = -2, -1


_versions = handle_versions("", _HANDLE_TYPES, Effect.WRITE, "table_handle")


class _Declared(AttrGroup):
    key_dtype: DType
    value_dtype: DType
    container: str = ""
    shared_name: str = ""
    use_node_name_sharing: bool = False


def _open(kind: type[Table], declared: _Declared, env: Environment, shapes: tuple[Any, ...] = (), *extra: Any) -> Held:
    key = resource_key(Table, env, declared.container, declared.shared_name)
    schema = Schema(declared.key_dtype, declared.value_dtype, *shapes)
    if kind is Table and schema.key_type.is_integer and schema.value_type.kind in "biuf":
        kind = ArrayTable
    table = env.resources.get_or_create(key, lambda: kind(key[-1], schema, *extra))
    if type(table) is not kind or table.schema != schema:
        raise InvalidArgumentError(f"the table '{table.name}' already exists in another form, {table.schema}")
    return table.handle


def _value_shape(attr: ShapeAttr) -> tuple[int, ...]:
    if not is_known(attr.dims):
        raise InvalidArgumentError("value_shape must be fully known")
    return exact(valid_shape(attr.dims))


def _handle_of_scalar_keys() -> Static:
    """Return what is known about a table's handle. A handle's `element` is the shape of its table's keys."""
    return Static(element=())


def _dense_handle(empty_key: Static, *_: Static) -> Static:
    return Static(element=empty_key.shape)


def _creates(name: str, **traits: Any) -> Callable[[Kernel], Kernel]:
    def define(kernel: Kernel) -> Kernel:
        for suffix, handle_type in _HANDLE_TYPES.items():
            args = f"-> table_handle: {handle_type}"
            op(name + suffix, args, _SCHEMA, shape=_handle_of_scalar_keys, source=True, table=True, **traits)(kernel)
        return kernel

    return define


def _table_of_scalars(kind: type[Table]) -> Callable[..., Held]:
    def kernel(
        *,
        env: Environment,
        table: _Declared,
    ) -> Held:
        return _open(kind, table, env)

    return kernel


_creates("HashTable", immutable=True)(_table_of_scalars(StaticTable))
_creates("MutableHashTable")(_table_of_scalars(Table))


@_creates("MutableHashTableOfTensors")
def mutable_hash_table_of_tensors(
    *,
    env: Environment,
    table: _Declared,
    value_shape: ShapeAttr = _SCALARS,
) -> Held:
    return _open(Table, table, env, (_value_shape(value_shape),))


@op(
    "MutableDenseHashTable",
    "empty_key: key_dtype -> table_handle: &string",
    _SCHEMA,
    shape=_dense_handle,
    stateful=True,
    table=True,
)
@op(
    "MutableDenseHashTableV2",
    "empty_key: key_dtype, deleted_key: key_dtype -> table_handle: resource",
    _SCHEMA,
    shape=_dense_handle,
    stateful=True,
    table=True,
)
def mutable_dense_hash_table(
    *reserved_keys: Array,
    env: Environment,
    table: _Declared,
    value_shape: ShapeAttr = _SCALARS,
    initial_num_buckets: int = 131072,
    max_load_factor: float = 0.8,
) -> Held:
    shapes = _value_shape(value_shape), reserved_keys[0].shape
    return _open(DenseTable, table, env, shapes, reserved_keys, initial_num_buckets, max_load_factor)


def _table(handle: Any, *types: DType) -> Table:
    table = referent(handle)
    if not isinstance(table, Table):
        raise InvalidArgumentError("the handle is not a table's")
    if types:
        table.check_types(*types)
    return table


def _found_shape(handle: Static, keys: Static, default: Static) -> Shape:
    """Return the shape of the values found. A scalar default is accepted only by a table of scalars."""
    if default.shape != () or keys.shape is None or handle.element is None:
        return None
    return keys.shape[: max(len(keys.shape) - len(handle.element), 0)]


@_versions("LookupTableFind", "keys: Tin, default_value: Tout -> values: Tout", shape=_found_shape, effect=Effect.READ)
def find(handle: Any, keys: Array, default: Array, *, Tin: DType, Tout: DType) -> Array:
    return _table(handle, Tin, Tout).find(keys, default)


@_versions("LookupTableInsert", "keys: Tin, values: Tout ->")
def insert(handle: Any, keys: Array, values: Array, *, Tin: DType, Tout: DType) -> None:
    _table(handle, Tin, Tout).insert(keys, values)


@op("LookupTableRemoveV2", "table_handle: resource, keys: Tin ->", stateful=True)
def remove(handle: Any, keys: Array, *, Tin: DType) -> None:
    _table(handle, Tin).remove(keys)


@_versions("LookupTableSize", "-> size: int64", shape=scalar_shape, effect=Effect.READ)
def size(handle: Any) -> int:
    return len(_table(handle))


@_versions("LookupTableExport", "-> keys: Tkeys, values: Tvalues", effect=Effect.READ)
def export(handle: Any, *, Tkeys: DType, Tvalues: DType) -> tuple[Array, Array]:
    return _table(handle, Tkeys, Tvalues).export()


@_versions("LookupTableImport", "keys: Tin, values: Tout ->", fills_table=True)
def load(handle: Any, keys: Array, values: Array, *, Tin: DType, Tout: DType) -> None:
    _table(handle, Tin, Tout).load(keys, values)


def _static_table(handle: Any, *types: DType) -> StaticTable:
    table = _table(handle, *types)
    if not isinstance(table, StaticTable):
        raise InvalidArgumentError(f"the table '{table.name}' is mutable, and so has no initializer")
    return table


@_versions("InitializeTable", "keys: Tkey, values: Tval ->", effect=Effect.CONTAINER, fills_table=True)
def initialise(handle: Any, keys: Array, values: Array, *, Tkey: DType, Tval: DType) -> None:
    with_rank(keys, 1, "keys")
    _static_table(handle, Tkey, Tval).load(keys, values)


def _column(lines: list[bytes], index: int, dtype: DType, delimiter: bytes, offset: int) -> Array:
    if index == _LINE_NUMBER and dtype.is_integer:
        return np.arange(len(lines)) + offset
    if index < 0 and index != _WHOLE_LINE:
        raise InvalidArgumentError(f"column {index} cannot give values of type {dtype}")
    values = from_text(vector_of(lines if index == _WHOLE_LINE else _fields(lines, index, delimiter)), dtype)
    return values + np.int64(offset).astype(np.int32) if dtype is dtypes.int32 else values  # as TensorFlow does


def _fields(lines: list[bytes], index: int, delimiter: bytes) -> list[bytes]:
    rows = [line.split(delimiter) for line in lines]
    for number, row in enumerate(rows, 1):
        if len(row) <= index:
            raise InvalidArgumentError(f"line {number} of the table's file has no column {index}")
    return [row[index] for row in rows]


def _lines(text: bytes) -> list[bytes]:
    """Split at line feeds. A carriage return is dropped only at the end of a line."""
    lines = text.replace(b"\r\n", b"\n").removesuffix(b"\r").split(b"\n")
    return lines if lines[-1] else lines[:-1]


@_versions(
    "InitializeTableFromTextFile", "filename: string ->", effect=Effect.CONTAINER, fills_table=True, file_name_input=1
)
def initialise_from_text_file(
    handle: Any,
    filename: Array,
    *,
    env: Environment,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
) -> None:
    table = _static_table(handle)
    if table.is_initialised:
        return
    if len(encoded(delimiter)) != 1:
        raise InvalidArgumentError(f"the delimiter must be one byte, not {delimiter!r}")
    if vocab_size < -1:
        raise InvalidArgumentError(f"vocab_size must be at least -1, not {vocab_size}")
    lines = _lines(file_contents(filename, env))[: vocab_size if vocab_size >= 0 else None]
    if len(lines) < vocab_size:
        raise InvalidArgumentError(f"vocab_size is {vocab_size}, but {quoted(filename.item())} has {len(lines)} lines")
    if not lines:
        cause = "vocab_size is 0" if vocab_size == 0 else "the file is empty"
        raise OutOfRangeError(f"{quoted(filename.item())} gives the table no entries: {cause}")
    if b"" in lines:
        raise InvalidArgumentError(f"line {lines.index(b'') + 1} of {quoted(filename.item())} is empty")
    keys = _column(lines, key_index, table.schema.key_type, encoded(delimiter), offset)
    table.load(keys, _column(lines, value_index, table.schema.value_type, encoded(delimiter), offset))
