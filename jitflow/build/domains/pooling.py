"""Pooling."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from jitflow import dtypes
from jitflow.build.arrays import expand_dims, squeeze
from jitflow.build.core import DTypeLike, TensorLike, apply_op, call, composite, convert_to_tensor
from jitflow.build.domains.windows import Padding, Sizes, flat_window_attrs, window_attrs
from jitflow.build.templates import template
from jitflow.build.tensor import Tensor


class MaxPoolWithArgmax(NamedTuple):
    output: Tensor
    argmax: Tensor


class _Pooling(Protocol):
    def __call__(
        self,
        input: TensorLike,
        ksize: Sizes,
        strides: Sizes,
        padding: Padding,
        data_format: str | None = None,
        name: str | None = None,
    ) -> Tensor: ...


@template
def _pooling(op: str, spatial: int | None = None) -> _Pooling:
    @composite
    def builder(
        input: TensorLike,
        ksize: Sizes,
        strides: Sizes,
        padding: Padding,
        data_format: str | None = None,
        name: str | None = None,
    ) -> Tensor:
        x, sizes = convert_to_tensor(input), {"ksize": ksize, "strides": strides}
        count = spatial or (len(data_format) if data_format else x.ndim or 4) - 2
        if count == 1:
            attrs, height = flat_window_attrs(data_format, padding, **sizes)
            return squeeze(call(op, expand_dims(x, height), **attrs), height, name)
        return call(op + "3D" * (count == 3), x, name=name, **window_attrs(count, data_format, padding, **sizes))

    return builder


max_pool = _pooling(
    "max_pool",
    "MaxPool",
    "Return the largest element in each window of size `ksize`, over 1 to 3 spatial axes. The rest is as in `conv2d`.",
)
max_pool1d = _pooling("max_pool1d", "MaxPool", "Return `max_pool` over one spatial axis.", spatial=1)
max_pool2d = _pooling("max_pool2d", "MaxPool", "Return `max_pool` over two spatial axes.", spatial=2)
max_pool3d = _pooling("max_pool3d", "MaxPool", "Return `max_pool` over three spatial axes.", spatial=3)
avg_pool = _pooling("avg_pool", "AvgPool", "Work as `max_pool`, for the mean. Padding does not count toward it.")
avg_pool1d = _pooling("avg_pool1d", "AvgPool", "Return `avg_pool` over one spatial axis.", spatial=1)
avg_pool2d = _pooling("avg_pool2d", "AvgPool", "Return `avg_pool` over two spatial axes.", spatial=2)
avg_pool3d = _pooling("avg_pool3d", "AvgPool", "Return `avg_pool` over three spatial axes.", spatial=3)


def max_pool_with_argmax(
    input: TensorLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    *,
    output_dtype: DTypeLike = dtypes.int64,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> MaxPoolWithArgmax:
    """`max_pool2d`, and the flat position of each maximum in its image or in the batch. Channels come last."""
    attrs = window_attrs(2, None, padding, ksize=ksize, strides=strides)
    del attrs["data_format"]
    attrs |= {"Targmax": dtypes.as_dtype(output_dtype), "include_batch_in_index": include_batch_in_index}
    return MaxPoolWithArgmax(*apply_op("MaxPoolWithArgmax", [input], attrs, name).outputs)
