"""Padding with a constant or a mirror image."""

from __future__ import annotations

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import (
    Size,
    box,
    check_choice,
    exact,
    filled,
    pairs,
    scalar,
    shaped,
    total,
    valid_shape,
    valued,
    zeros,
)
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static

_ARGS = "input: T, paddings: Tpaddings -> output: T"
_TYPES = "Tpaddings: index = int32"


def _padded_axes(x: Static, paddings: Static) -> list[tuple[Size, Size, Size]] | None:
    """Return, for each axis, the padding before, the size, and the padding after."""
    amounts = pairs(paddings, "paddings", x.rank)
    if amounts is None:
        return None
    sizes = x.shape or (None,) * len(amounts)
    return [(before, size, after) for size, (before, after) in zip(sizes, amounts, strict=True)]


def _padded_shape(x: Static, paddings: Static, value: Static | None = None) -> Shape:
    if value:
        scalar(value, "constant_values")
    axes = _padded_axes(x, paddings)
    return None if axes is None else valid_shape(total(*axis) for axis in axes)


@op("Pad", _ARGS, _TYPES, shape=_padded_shape)
@op("PadV2", "input: T, paddings: Tpaddings, constant_values: T -> output: T", _TYPES, shape=_padded_shape)
def pad(x: Array, paddings: Array, value: Array | None = None) -> Array:
    value = zeros((), x.dtype) if value is None else value
    result = filled(exact(_padded_shape(shaped(x), valued(paddings), shaped(value))), value)
    result[box(paddings[:, 0].tolist(), x.shape)] = x
    return result


def _check_mirror(before: Size, size: Size, after: Size, mode: str) -> None:
    if size is not None and before is not None and after is not None:
        most = size - (mode == "REFLECT")
        if max(before, after) > most:
            raise InvalidArgumentError(f"{mode} cannot pad an axis of size {size} by {before} and {after}")


def _mirrored_shape(x: Static, paddings: Static, *, mode: str) -> Shape:
    check_choice(mode, "mode", "REFLECT", "SYMMETRIC")
    for axis in _padded_axes(x, paddings) or ():
        _check_mirror(*axis, mode)
    return _padded_shape(x, paddings)


def _mirror_sources(before: int, size: int, after: int, mode: str) -> Array:
    """Return, for each place along a padded axis, the place in the input that it shows."""
    places, edge = np.arange(-before, size + after), int(mode == "SYMMETRIC")
    return np.where(places < 0, -places - edge, np.where(places < size, places, 2 * size - 2 + edge - places))


@op("MirrorPad", _ARGS, _TYPES, shape=_mirrored_shape)
def mirror_pad(x: Array, paddings: Array, *, mode: str) -> Array:
    _mirrored_shape(shaped(x), valued(paddings), mode=mode)
    for axis, (before, after) in enumerate(paddings.tolist()):
        if before or after:
            x = x.take(_mirror_sources(before, x.shape[axis], after, mode), axis)
    return x


def _unmirrored_shape(x: Static, paddings: Static, *, mode: str) -> Shape:
    check_choice(mode, "mode", "REFLECT", "SYMMETRIC")
    axes = _padded_axes(x, paddings)
    if axes is None:
        return None
    sizes = []
    for before, size, after in axes:
        sizes.append(None if size is None or before is None or after is None else size - before - after)
        _check_mirror(before, sizes[-1], after, mode)
    return tuple(sizes)


@op("MirrorPadGrad", _ARGS, f"T: number, {_TYPES}", shape=_unmirrored_shape)
def mirror_pad_grad(dy: Array, paddings: Array, *, mode: str) -> Array:
    shape = exact(_unmirrored_shape(shaped(dy), valued(paddings), mode=mode))
    for axis, (before, after) in enumerate(paddings.tolist()):
        folded = np.zeros(shape[: axis + 1] + dy.shape[axis + 1 :], dy.dtype)
        np.add.at(folded.swapaxes(0, axis), _mirror_sources(before, shape[axis], after, mode), dy.swapaxes(0, axis))
        dy = folded
    return dy
