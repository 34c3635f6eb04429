"""Reading and checking an op's arguments, which may be known only in part.

Each op's rules for its arguments are written once, in its shape rule. The kernel applies them to its real inputs
by calling that rule with `shaped` and `valued` facts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Shape
from jitflow.ops.static import Static, element_count, is_known, normal_axis, shape_text
from jitflow.ops.symbolic import Polynomial, bounds, is_below, is_same

Size = int | None
Sizes = tuple[Size, ...]

MOST_CARRIED_ITEMS = 64
_MOST_ELEMENTS = 1 << 58  # so that a count of bytes fits in 63 bits, whatever the dtype


def shaped(x: Array) -> Static:
    return Static(x.shape)


def valued(x: Array) -> Static:
    return Static(x.shape, x)


def all_shaped(arrays: Iterable[Array]) -> list[Static]:
    return list(map(shaped, arrays))


def exact(shape: Shape | Static) -> tuple[int, ...]:
    """Return what a shape rule gave for real inputs, in which nothing is unknown."""
    return shape.shape if isinstance(shape, Static) else shape  # type: ignore[return-value]


def with_rank(x: Static | Array, rank: int, name: str) -> Sizes:
    if x.shape is None:
        return (None,) * rank
    if len(x.shape) != rank:
        wanted = {0: "be a scalar", 1: "be a vector", 2: "be a matrix"}.get(rank, f"have rank {rank}")
        raise InvalidArgumentError(f"{name} must {wanted}, but has shape {shape_text(x.shape)}")
    return x.shape


def with_least_rank(x: Static | Array, rank: int, name: str) -> Shape:
    if x.shape is not None and len(x.shape) < rank:
        raise InvalidArgumentError(f"{name} must have rank {rank} or more, but has shape {shape_text(x.shape)}")
    return x.shape


def scalar(x: Static, name: str) -> Any:
    """Return the value of a scalar argument, or None if it is unknown."""
    with_rank(x, 0, name)
    return single(x, name)


def single(x: Static, name: str) -> Any:
    """Work like `scalar`, for the arguments that old graphs give as a vector of one element."""
    if x.shape not in (None, (), (1,), (None,)):
        with_rank(x, 0, name)
    return x.items[0] if x.items else None


def vector(x: Static, name: str, length: Size = None) -> Sizes | None:
    """Return the elements of a vector argument, or None if even their number is unknown."""
    (found,) = with_rank(x, 1, name)
    if None not in (found, length) and found != length:
        raise InvalidArgumentError(f"{name} must have {length} elements, but has {found}")
    return (None,) * length if x.items is None and length is not None else x.items


def scalar_or_vector(x: Static, name: str) -> Sizes | None:
    return x.items if x.shape == () else vector(x, name)


def pairs(x: Static, name: str, count: Size) -> list[tuple[Size, Size]] | None:
    """Return the rows of a matrix of amounts to pad or crop by, before and after each axis."""
    rows, columns = with_rank(x, 2, name)
    if columns not in (2, None) or (None not in (rows, count) and rows != count):
        raise InvalidArgumentError(f"{name} must have shape [{count}, 2], not {shape_text(x.shape)}")
    if x.value is None:
        count = rows if count is None else count
        return None if count is None else [(None, None)] * count
    if (x.value < 0).any():
        raise InvalidArgumentError(f"{name} must not be negative, but is {x.value.tolist()}")
    return [(before, after) for before, after in x.value.tolist()]


def distinct_axes(axes: Iterable[Any], rank: int, name: str) -> list[Any]:
    """Return `axes` counted from the front. One that is unknown stays None."""
    normal = [None if axis is None else normal_axis(axis, rank) for axis in axes]
    if len(set(normal) - {None}) < len(normal) - normal.count(None):
        raise InvalidArgumentError(f"{name} {normal} names an axis twice")
    return normal


def valid_shape(sizes: Iterable[Size] | None, name: str = "the result's shape") -> Shape:
    """Return `sizes`, if an array could have them."""
    if sizes is None:
        return None
    shape = tuple(sizes)
    if any(size is not None and size < 0 for size in shape):
        raise InvalidArgumentError(f"{name} must not have negative sizes, but is {shape_text(shape)}")
    if math.prod(size for size in shape if not isinstance(size, Polynomial) and size) > _MOST_ELEMENTS:
        raise InvalidArgumentError(f"{name} {shape_text(shape)} has too many elements")
    return shape


def total(*sizes: Size) -> Size:
    return None if None in sizes else sum(size for size in sizes if size is not None)


def product(*sizes: Size) -> Size:
    return 0 if None in sizes and 0 in sizes else element_count(sizes)


def unless_wrapped(item: Any, dtype: DType, fitting: Iterable[Size] = ()) -> Size:
    """Return the result of integer arithmetic, or None if it may overflow. Those in `fitting` are known not to."""
    (least, most), limits = bounds(item), np.iinfo(dtype.dtype)
    fits = (limits.min <= least and most <= limits.max) or any(is_same(item, other) for other in fitting)
    return item if fits else None


def replaced(shape: Sizes, axis: int, *sizes: Size) -> Sizes:
    """Return `shape` with any number of sizes in place of the one at `axis`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def unknown_sizes(rank: Size) -> Shape:
    return None if rank is None else (None,) * rank


def carried(shape: Shape, move: Callable[..., Any], *inputs: Static) -> Static:
    """Return the facts about the result of an op that only moves elements, as `move` does, with the known ones.

    This is how a size that is cut out of one shape and packed into another stays known.
    """
    if shape is None or len(shape) > 1 or not _is_small(shape) or not any(map(_has_integers, inputs)):
        return Static(shape)
    if not all(_is_small(x.shape) for x in inputs):
        return Static(shape)
    moved = move(*(np.array(x.items, object).reshape(exact(x)) for x in inputs))
    return Static(shape, known_items=tuple(np.asarray(moved, object).flat))


def _is_small(shape: Shape) -> bool:
    return is_known(shape) and is_below(element_count(shape), MOST_CARRIED_ITEMS + 1)


def _has_integers(x: Static) -> bool:
    return x.known_items is not None or (x.value is not None and x.value.dtype.kind in "iu")


def zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return zeros, which for the string type are empty strings."""
    return np.full(shape, b"", object) if dtype.kind == "O" else np.zeros(shape, dtype)


def filled(shape: tuple[int, ...], value: Array) -> Array:
    result = np.empty(shape, value.dtype)
    result[...] = value.reshape(())
    return result


def box(starts: Any, lengths: Any) -> tuple[Any, ...]:
    """Return the subscript of the block that has these starts and lengths along the first axes."""
    return (*(slice(start, start + length) for start, length in zip(starts, lengths, strict=True)), ...)


def check_indices(indices: Array, limit: int, name: str = "indices") -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= limit):
        place = np.argwhere((indices < 0) | (indices >= limit))[0].tolist()
        raise InvalidArgumentError(f"{name}{place or ''} = {indices[tuple(place)]} is not in [0, {limit})")


def check_choice(value: str, name: str, *choices: str) -> None:
    if value not in choices:
        raise InvalidArgumentError(f"attr '{name}' must be one of {', '.join(map(repr, choices))}, not {value!r}")
