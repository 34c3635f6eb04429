"""Running sums and products along an axis."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitflow.dtypes import Array
from jitflow.ops.arguments import scalar, shaped, valued
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static, normal_axis


def _scanned_shape(x: Static, axis: Static) -> Shape:
    along = scalar(axis, "axis")
    if along is not None and x.rank is not None:
        normal_axis(along, x.rank)
    return x.shape


def _scan(combine: np.ufunc) -> Callable[..., Array]:
    def kernel(x: Array, axis: Array, *, exclusive: bool = False, reverse: bool = False) -> Array:
        _scanned_shape(shaped(x), valued(axis))
        result = np.empty(x.shape, x.dtype)
        source, target = (array.swapaxes(0, axis.item())[:: -1 if reverse else 1] for array in (x, result))
        if exclusive:
            target[:1] = combine.identity
            source, target = source[:-1], target[1:]
        target[...] = combine.accumulate(source, dtype=x.dtype)
        return result

    return kernel


for _name, _combine, _types in [
    ("Cumsum", np.add, "number"),
    ("Cumprod", np.multiply, "number"),
    ("CumulativeLogsumexp", np.logaddexp, "float"),
]:
    _attrs = f"T: {_types}, Tidx: index = int32"
    op(_name, "x: T, axis: Tidx -> out: T", _attrs, shape=_scanned_shape, axis_inputs=(0, 1))(_scan(_combine))
