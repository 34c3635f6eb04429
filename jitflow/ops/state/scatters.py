"""Reading and updating parts of a variable."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.native.arrays import Held
from jitflow.ops.arguments import check_indices, with_least_rank
from jitflow.ops.arrays.gathering import gather_nd, gathered_shape, take
from jitflow.ops.arrays.scattering import combine_at, scatter_into
from jitflow.ops.arrays.slicing import Masks, assign_strided
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.state.holding import array_of
from jitflow.ops.state.variables import read_variable, updating
from jitflow.ops.static import Static, same_shape, shape_text
from jitflow.ops.traits import Effect, Gradient

_GATHER_ARGS = "resource: resource, indices: Tindices -> output: dtype"


def _gathered_shape(handle: Static, indices: Static, *, batch_dims: int) -> Shape:
    return gathered_shape(handle.element, indices.shape, batch_dims if batch_dims >= 0 else None, batch_dims)


@op("ResourceGather", _GATHER_ARGS, "Tindices: index", shape=_gathered_shape, effect=Effect.READ, reads_variable=True)
def gather(cell: Held, indices: Array, *, dtype: DType, batch_dims: int = 0, validate_indices: bool = True) -> Array:
    value = read_variable(cell, dtype)
    return take(array_of(value), indices, batch_dims + indices.ndim * (batch_dims < 0), batch_dims)


@op("ResourceGatherNd", _GATHER_ARGS, "Tindices: index", effect=Effect.READ)
def gather_points(cell: Held, indices: Array, *, dtype: DType) -> Array:
    value = read_variable(cell, dtype)
    return gather_nd(array_of(value), indices)


def _overwrite(target: Array, indices: Array, updates: Array) -> None:
    target[indices] = updates


def _divide(target: Array, indices: Array, updates: Array) -> None:
    if target.dtype.kind not in "iu":
        return np.divide.at(target, indices, updates)
    if not updates.all():
        raise InvalidArgumentError("integer division by zero")
    signs = np.sign(target)  # the division rounds towards zero
    np.multiply.at(signs, indices, np.sign(updates))
    unsigned = f"u{target.itemsize}"  # holds the magnitude of the least integer too
    np.floor_divide.at(np.abs(target, out=target).view(unsigned), indices, np.abs(updates).view(unsigned))
    target *= signs


def _divide_by_nonzero(target: Array, indices: Array, updates: Array) -> None:
    """Divide rows, or raise on a zero. TensorFlow refuses to divide a resource variable by zero, whatever its dtype."""
    if not updates.all():
        raise InvalidArgumentError("division by zero")
    _divide(target, indices, updates)


def _scatter_rows(combine: Callable[[Array, Array, Array], None]) -> Callable[..., Held]:
    def kernel(cell: Held, indices: Array, updates: Array, *, T: DType) -> Held:
        with updating([cell], T) as (target,):
            with_least_rank(target, 1, "the variable")
            if updates.ndim and updates.shape != indices.shape + target.shape[1:]:
                raise InvalidArgumentError(
                    f"updates of shape {shape_text(updates.shape)} do not match indices of shape"
                    f" {shape_text(indices.shape)} into shape {shape_text(target.shape)}"
                )
            check_indices(indices, len(target))
            combine(
                target, indices.ravel(), updates.reshape(indices.size, *target.shape[1:]) if updates.ndim else updates
            )
        return cell

    return kernel


def _scatter_points(combine: np.ufunc | None) -> Callable[..., Held]:
    def kernel(cell: Held, indices: Array, updates: Array, *, T: DType, bad_indices_policy: str = "") -> Held:
        with updating([cell], T) as (target,):
            scatter_into(target, indices, updates, combine, bad_indices_policy)
        return cell

    return kernel


def _with_dtype_attr(scatter: Callable[..., Held]) -> Callable[..., Held]:
    def kernel(cell: Held, indices: Array, updates: Array, *, dtype: DType) -> Held:
        return scatter(cell, indices, updates, T=dtype)

    return kernel


_REF_ARGS = "ref: &T, indices: Tindices, updates: T -> output_ref: &T"


_ROW_SCATTERS: list[tuple[str, Callable[[Array, Array, Array], None], str]] = [
    ("Update", _overwrite, "any"),
    ("Add", np.add.at, "number"),
    ("Sub", np.subtract.at, "number"),
    ("Mul", np.multiply.at, "number"),
    ("Div", _divide, "number"),
    ("Min", partial(combine_at, np.minimum), "real"),
    ("Max", partial(combine_at, np.maximum), "real"),
]
for _name, _combine, _allowed in _ROW_SCATTERS:
    _args, _types = "resource: resource, indices: Tindices, updates: dtype ->", f"{_allowed}, Tindices: index"
    op(f"Scatter{_name}", _REF_ARGS, f"T: {_types}", shape=same_shape, stateful=True, gradient=Gradient.NONE)(
        _scatter_rows(_combine)
    )
    _kernel = _with_dtype_attr(_scatter_rows(_divide_by_nonzero if _name == "Div" else _combine))
    op(f"ResourceScatter{_name}", _args, f"dtype: {_types}", stateful=True)(_kernel)

for _name, _ufunc, _allowed in [
    ("Update", None, "any"),
    ("Add", np.add, "number|bool"),
    ("Sub", np.subtract, "number|bool"),
    ("Min", np.minimum, "real"),
    ("Max", np.maximum, "real"),
]:
    _args, _types = "ref: resource, indices: Tindices, updates: T ->", f"T: {_allowed}, Tindices: index"
    op(f"ScatterNd{_name}", _REF_ARGS, _types, shape=same_shape, stateful=True, gradient=Gradient.NONE)(
        _scatter_points(_ufunc)
    )
    op(f"ResourceScatterNd{_name}", _args, _types, stateful=True)(_scatter_points(_ufunc))

_SLICE_ARGS = "begin: Index, end: Index, strides: Index, value: T"


@op(
    "StridedSliceAssign",
    f"ref: &T, {_SLICE_ARGS} -> output_ref: &T",
    "Index: index",
    shape=same_shape,
    stateful=True,
    gradient=Gradient.NONE,
)
@op("ResourceStridedSliceAssign", f"ref: resource, {_SLICE_ARGS} ->", "Index: index", stateful=True)
def assign_slice(
    cell: Held,
    begin: Array,
    end: Array,
    strides: Array,
    value: Array,
    *,
    T: DType,
    masks: Masks,
) -> Held:
    with updating([cell], T) as (target,):
        assign_strided(target, begin, end, strides, value, masks)
    return cell
