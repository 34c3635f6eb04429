"""What is known about a tensor before a run, and the shape arithmetic that shape rules share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import zip_longest

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Shape


@dataclass(frozen=True, slots=True, eq=False)
class Static:
    """Facts that hold in every run in which the tensor is computed. Compiled code relies on them: never guess."""

    shape: Shape = None
    value: Array | None = None
    known_items: tuple[int | None, ...] | None = None  # an integer scalar or vector known in part, such as a shape
    element: Shape = None  # for a handle or a list: the shape of what it holds

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def items(self) -> tuple[int | None, ...] | None:
        """The elements of an integer scalar or vector, each None if unknown; None if even their number is unknown."""
        if self.value is not None:
            return tuple(self.value.ravel().tolist())
        if self.known_items is not None:
            return self.known_items
        count = element_count(self.shape)
        return (None,) * count if count is not None and count <= _MOST_ITEMS else None


_MOST_ITEMS = 64
UNKNOWN = Static()


def is_known(shape: Shape) -> bool:
    return shape is not None and None not in shape


def element_count(shape: Shape) -> int | None:
    if shape is None or None in shape:
        return None
    return math.prod(size for size in shape if size is not None)


def shape_text(shape: Shape) -> str:
    return "(unknown rank)" if shape is None else str(list(shape))


def compatible(a: Shape, b: Shape) -> bool:
    """Whether one tensor could have both shapes."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(m is None or n is None or m == n for m, n in zip(a, b, strict=True))


def unify(a: Shape, b: Shape) -> Shape:
    """The shape of a tensor that has both shapes."""
    if not compatible(a, b):
        raise InvalidArgumentError(f"shapes {shape_text(a)} and {shape_text(b)} must be equal")
    if a is None or b is None:
        return b if a is None else a
    return tuple(n if m is None else m for m, n in zip(a, b, strict=True))


def either(a: Shape, b: Shape) -> Shape:
    """The shape of a tensor that has one shape or the other."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


def broadcast(a: Shape, b: Shape) -> Shape:
    if a is None or b is None:
        return None
    if a == b:
        return a
    sizes = []
    for m, n in zip_longest(reversed(a), reversed(b), fillvalue=1):
        if m not in (1, None) and n not in (1, None, m):
            raise InvalidArgumentError(f"shapes {shape_text(a)} and {shape_text(b)} cannot be broadcast together")
        sizes.append(n if m == 1 or (m is None and n != 1) else m)
    return tuple(reversed(sizes))


def normal_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def same_shape(x: Static, *_: object) -> Shape:
    """The shape rule of an op whose result is shaped like its first input."""
    return x.shape


def scalar_shape(*_: object) -> Shape:
    """The shape rule of an op whose result is a scalar."""
    return ()
