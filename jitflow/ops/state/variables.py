"""Variables of both kinds: TF1's ref variables and resource variables.

A variable is a cell that the session keeps. A ref variable is updated in place, so that earlier reads see the change.
A read of a resource variable is a snapshot: the value is copied before an update if anything else still holds it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, OutOfRangeError
from jitflow.native.arrays import Held, shape_of, to_python, view_of
from jitflow.native.containers import items_of, new_container, share
from jitflow.native.derived import mark_overwritten
from jitflow.native.storage import ANY_THREAD
from jitflow.native.values import Value, copy_of, retain
from jitflow.ops.arguments import exact, zeros
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import op
from jitflow.ops.environment import Environment
from jitflow.ops.matrices.panels import is_packed
from jitflow.ops.state.holding import array_of, hold, item_of, lasting_copy, locked, outline, outlined_shape, store
from jitflow.ops.state.layout import (
    CELL_ITEMS,
    DECLARED_SHAPE,
    NAME,
    OWNER,
    REF_VARIABLE,
    RESOURCE_VARIABLE,
    VALUE,
    is_writable,
    kind_of,
    tags_of,
)
from jitflow.ops.static import Static, compatible, same_shape, scalar_shape, shape_text, unify
from jitflow.ops.traits import Effect, Gradient

_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # the shared_name by which TensorFlow asks for no sharing


def resource_key(kind: Any, env: Environment, container: str, shared_name: str) -> tuple[Any, str, str]:
    """Return the key of a resource.

    Nodes of one kind have one resource between them if they share a name and a container.
    """
    return kind, container or "localhost", env.node_name if shared_name in ("", _ANONYMOUS) else shared_name


def variable_name(cell: int) -> str:
    return view_of(items_of(cell)[NAME]).item().decode(errors="replace")


def variable_shape(cell: Held) -> Shape:
    """Return the shape of the variable's value; None if it has none."""
    value = stored_value(cell)
    return shape_of(value.handle) if value else None


def read_variable(cell: Held, dtype: DType | None = None) -> Held:
    """Return the variable's value as it is stored, which may be packed weights. `array_of` takes those."""
    value = stored_value(cell, dtype)
    if not value:
        raise uninitialised_error(cell.handle)
    return value


def snapshot_variable(cell: Held) -> Held:
    """Return a value that no later update changes. Only a ref variable's is copied, since that is updated in place."""
    value = read_variable(cell)
    return lasting_copy(value) if kind_of(cell.handle) == REF_VARIABLE and not is_packed(value.handle) else value


def set_variable(cell: Held, value: Held) -> None:
    """Set a variable to a value of its dtype, whatever shape it had. Nothing else may be using the value."""
    _assign(cell, value, validate_shape=False, may_keep=True)


def uninitialised_error(cell: int) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"variable '{variable_name(cell)}' has no value; run its initializer, or assign or restore it first"
    )


@contextmanager
def updating(cells: Sequence[Held], dtype: DType) -> Iterator[list[Array]]:
    """Return the variables' values as writable arrays. No other update overlaps the block."""
    handles = [checked_cell(cell, dtype) for cell in cells]
    with locked(*handles):
        for cell in handles:
            value = items_of(cell)[VALUE]
            if not value:
                raise uninitialised_error(cell)
            if dtype.itemsize and not is_writable(cell):
                store(cell, VALUE, Held(copy_of(ANY_THREAD, value)))
        values = [items_of(cell)[VALUE] for cell in handles]
        arrays = [view_of(x, writable=True) if dtype.itemsize else array_of(Held(retain(x))) for x in values]
        yield arrays
        for cell, array in zip(handles, arrays, strict=True):
            if not dtype.itemsize:
                store(cell, VALUE, lasting_copy(hold(array, dtype)) if dtype.kind == "O" else hold(array, dtype))
            else:
                mark_overwritten(items_of(cell)[VALUE])


def checked_cell(cell: Any, dtype: DType | None = None) -> int:
    if not isinstance(cell, Held) or kind_of(cell.handle) not in (REF_VARIABLE, RESOURCE_VARIABLE):
        raise InvalidArgumentError("this op needs a variable, but was given something else")
    if dtype and dtype.code != tags_of(cell.handle).dtype:
        actual = dtypes.from_code(tags_of(cell.handle).dtype)
        raise InvalidArgumentError(f"variable '{variable_name(cell.handle)}' has dtype {actual}, not {dtype}")
    return cell.handle


def stored_value(cell: Held, dtype: DType | None = None) -> Held | None:
    with locked(checked_cell(cell, dtype)):
        return item_of(cell.handle, VALUE)


def current_value(cell: Held, dtype: DType | None = None) -> Held | None:
    value = stored_value(cell, dtype)
    return value and plain(value)


def plain(value: Held) -> Held:
    """Return an ordinary tensor for a value that may be packed weights."""
    return hold(array_of(value), dtypes.float32) if is_packed(value.handle) else value


def _count_shape_change(cell: int) -> None:
    to_python(items_of(cell)[OWNER]).count_shape_change()


def _assign(variable: Held, value: Held, validate_shape: bool, may_keep: bool = False) -> None:
    cell, shape = checked_cell(variable, dtypes.from_code(Value(value.handle).dtype)), shape_of(value.handle)
    with locked(cell):
        old = items_of(cell)[VALUE]
        old_shape = shape_of(old) if old else None
        wanted = old_shape if old else outlined_shape(items_of(cell)[DECLARED_SHAPE])
        if validate_shape and not compatible(wanted, shape):
            raise InvalidArgumentError(
                f"variable '{variable_name(cell)}' has shape {shape_text(wanted)},"
                f" and cannot be assigned a value of shape {shape_text(shape)}"
            )
        if may_keep and (kind_of(cell) == RESOURCE_VARIABLE or not old):
            store(cell, VALUE, value)
        elif old_shape == shape and Value(old).itemsize and is_writable(cell):
            view_of(old, writable=True)[...] = array_of(value)
            mark_overwritten(old)
        else:
            store(cell, VALUE, lasting_copy(value))
        if old_shape != shape:
            _count_shape_change(cell)


def _new_cell(kind: int, env: Environment, dtype: DType, declared: Shape) -> Held:
    cell = Held(new_container(ANY_THREAD, dtypes.resource.code, CELL_ITEMS))
    tags_of(cell.handle).kind, tags_of(cell.handle).dtype = kind, dtype.code
    store(cell.handle, NAME, hold(env.node_name.encode(errors="replace"), dtypes.string))
    store(cell.handle, OWNER, hold(env.resources, dtypes.resource))
    store(cell.handle, DECLARED_SHAPE, outline(declared))
    share(cell.handle)
    return cell


def variable_cell(kind: int, env: Environment, container: str, shared_name: str, dtype: DType, declared: Shape) -> Held:
    key = resource_key(kind, env, container, shared_name)
    cell = env.resources.get_or_create(key, lambda: _new_cell(kind, env, dtype, declared))
    checked_cell(cell, dtype)
    return cell


@op("VariableV2", "-> ref: &dtype", shape=lambda *, shape: shape.dims, source=True, variable=True)
def ref_variable(
    *, env: Environment, dtype: DType, shape: ShapeAttr, container: str = "", shared_name: str = ""
) -> Held:
    return variable_cell(REF_VARIABLE, env, container, shared_name, dtype, shape.dims)


@op("Variable", "-> ref: &dtype", shape=lambda *, shape: shape.dims or None, source=True, variable=True)
def old_variable(
    *, env: Environment, dtype: DType, shape: ShapeAttr, container: str = "", shared_name: str = ""
) -> Held:
    """Make a variable, in the op's first version. That writes an unknown shape as it does a scalar's."""
    return variable_cell(REF_VARIABLE, env, container, shared_name, dtype, shape.dims or None)


@op(
    "VarHandleOp",
    "-> resource: resource",
    shape=lambda *, shape: Static((), element=shape.dims),
    source=True,
    variable=True,
)
def resource_variable(
    *, env: Environment, dtype: DType, shape: ShapeAttr, container: str = "", shared_name: str = ""
) -> Held:
    return variable_cell(RESOURCE_VARIABLE, env, container, shared_name, dtype, None)


@op("IsVariableInitialized", "ref: &dtype -> is_initialized: bool", shape=scalar_shape, effect=Effect.READ)
@op("VarIsInitializedOp", "resource: resource -> is_initialized: bool", shape=scalar_shape, effect=Effect.READ)
def is_initialised(cell: Held) -> bool:
    return stored_value(cell) is not None


@op(
    "ReadVariableOp",
    "resource: resource -> value: dtype",
    shape=lambda handle: handle.element,
    effect=Effect.READ,
    gradient=Gradient.COPY,
    reads_variable=True,
)
def read(cell: Held, *, dtype: DType) -> Held:
    return read_variable(cell, dtype)


def _shape_vector_shape(handle: Static) -> Shape:
    return (None if handle.element is None else len(handle.element),)


@op(
    "VariableShape",
    "input: resource -> output: out_type",
    "out_type: index = int32",
    shape=_shape_vector_shape,
    effect=Effect.READ,
)
def shape_vector(cell: Held) -> Array:
    value = read_variable(cell)
    return np.array(shape_of(value.handle), np.int64)


@op("DisableCopyOnRead", "resource: resource ->", effect=Effect.CONTAINER)
def disable_copy_on_read(cell: Held) -> None:
    """Do nothing, since reads never copy."""


@op("DestroyResourceOp", "resource: resource ->", stateful=True)
def destroy(resource: Any, *, ignore_lookup_error: bool = True) -> None:
    """Empty a variable. Other resources last as long as their run or their session."""
    if not isinstance(resource, Held) or kind_of(resource.handle) != RESOURCE_VARIABLE:
        return
    cell = resource.handle
    with locked(cell):
        if items_of(cell)[VALUE]:
            store(cell, VALUE, None)
            _count_shape_change(cell)
        elif not ignore_lookup_error:
            raise NotFoundError(f"variable '{variable_name(cell)}' has no value to destroy")


def _assigned_shape(ref: Static, value: Static, *, validate_shape: bool) -> Shape:
    return unify(ref.shape, value.shape) if validate_shape else value.shape


@op(
    "Assign",
    "ref: &T, value: @T -> output_ref: &T",
    shape=_assigned_shape,
    stateful=True,
    assigns=True,
    gradient=Gradient.NONE,
)
def assign(cell: Held, value: Held, *, validate_shape: bool = True, use_locking: bool = True) -> Held:
    _assign(cell, value, validate_shape)
    return cell


@op("AssignVariableOp", "resource: resource, value: @dtype ->", stateful=True, assigns=True)
def assign_resource(cell: Held, value: Held, *, validate_shape: bool = False) -> None:
    _assign(cell, value, validate_shape)


def _combining(combine: np.ufunc) -> Callable[..., Held]:
    def kernel(cell: Held, value: Array) -> Held:
        with updating([cell], dtypes.as_dtype(value.dtype)) as (current,):
            if current.shape != value.shape:
                raise InvalidArgumentError(
                    f"variable '{variable_name(cell.handle)}' has shape {shape_text(current.shape)},"
                    f" and cannot be updated with a value of shape {shape_text(value.shape)}"
                )
            combine(current, value, out=current)
        return cell

    return kernel


def _updated_shape(ref: Static, value: Static) -> Shape:
    return unify(ref.shape, value.shape)


for _name, _kernel in [("AssignAdd", _combining(np.add)), ("AssignSub", _combining(np.subtract))]:
    op(
        _name,
        "ref: &T, value: T -> output_ref: &T",
        "T: number",
        shape=_updated_shape,
        stateful=True,
        gradient=Gradient.NONE,
    )(_kernel)
    op(f"{_name}VariableOp", "resource: resource, value: dtype ->", "dtype: number", stateful=True)(_kernel)


@op("CountUpTo", "ref: &T -> output: T", "T: index", shape=scalar_shape, stateful=True)
@op("ResourceCountUpTo", "resource: resource -> output: T", "T: index", shape=scalar_shape, stateful=True)
def count_up_to(cell: Held, *, T: DType, limit: int) -> int:
    with updating([cell], T) as (count,):
        if count.ndim:
            raise InvalidArgumentError(f"the counter must be a scalar, but has shape {shape_text(count.shape)}")
        if count >= limit:
            raise OutOfRangeError(f"the counter has reached its limit of {limit}")
        count += 1
        return int(count) - 1


@op("TemporaryVariable", "-> ref: &dtype", shape=lambda *, shape: shape.dims, stateful=True)
def temporary_variable(*, env: Environment, dtype: DType, shape: ShapeAttr, var_name: str = "") -> Held:
    if shape.dims is None or None in shape.dims:
        raise InvalidArgumentError(f"a temporary variable needs a known shape, not {shape_text(shape.dims)}")
    cell = _new_cell(REF_VARIABLE, env, dtype, shape.dims)
    store(cell.handle, VALUE, hold(zeros(exact(shape.dims), dtype.dtype), dtype))
    return cell


@op("DestroyTemporaryVariable", "ref: &T -> value: T", shape=same_shape, stateful=True)
def destroy_temporary_variable(cell: Held, *, var_name: str) -> Held:
    return read_variable(cell)
