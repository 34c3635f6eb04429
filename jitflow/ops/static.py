"""What is known about a tensor before a run, and the shape arithmetic that shape rules share."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Shape
from jitflow.ops.symbolic import Extent, Polynomial, TracedSize, converted, differ, is_cap_of, is_fed, is_same

SymbolicShape = tuple[Extent | None, ...] | None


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
        """Return the elements of an integer scalar or vector, each None if unknown, or None if the size is unknown."""
        if self.value is not None:
            return tuple(self.value.ravel().tolist())
        if self.known_items is not None:
            return self.known_items
        count = element_count(self.shape)
        return (None,) * count if isinstance(count, int) and count <= _MOST_ITEMS else None

    @property
    def traced(self) -> Static:
        """Return these facts as a shape rule takes them, with a `TracedSize` for each symbolic size and item."""
        return self

    @property
    def sizes(self) -> SymbolicShape:
        """Return the shape, with a polynomial for each unknown size that has one."""
        return converted(self.traced.shape, Polynomial)

    @property
    def terms(self) -> SymbolicShape:
        """Return the items, with a polynomial for each unknown one that has one."""
        return converted(self.traced.items, Polynomial)


class SymbolicStatic(Static):
    """Facts in which some of the unknown sizes or items are polynomials. The plain fields have None for those."""

    __slots__ = ("traced",)

    def __init__(self, sizes: SymbolicShape, terms: SymbolicShape = None, element: Shape = None) -> None:
        traced = Static(converted(sizes, TracedSize), None, converted(terms, TracedSize), element)
        plain = forget(traced)
        super().__init__(plain.shape, None, plain.known_items, plain.element)
        object.__setattr__(self, "traced", traced)


_MOST_ITEMS = 64
UNKNOWN = Static()


def forget(x: Static, keep: Callable[[Polynomial], bool] = lambda size: False) -> Static:
    """Return traced facts with None for each polynomial, but for those to `keep` in the shape and the items."""

    def kept(sizes: Any) -> Any:
        return sizes and tuple([None if isinstance(size, Polynomial) and not keep(size) else size for size in sizes])

    element = x.element and tuple([None if isinstance(size, Polynomial) else size for size in x.element])
    return Static(kept(x.shape), x.value, kept(x.known_items), element)


def has_symbols(sizes: SymbolicShape) -> bool:
    return sizes is not None and not {TracedSize, Polynomial}.isdisjoint(map(type, sizes))


def is_known(shape: Shape) -> bool:
    return shape is not None and None not in shape and not has_symbols(shape)


def element_count(shape: Shape) -> int | None:
    if shape is None or None in shape:
        return None
    return math.prod(size for size in shape if size is not None)


def shape_text(shape: Shape) -> str:
    return "(unknown rank)" if shape is None else str(list(shape))


def sizes_text(sizes: SymbolicShape) -> str:
    """Return a shape for display, with "?" for each size that does not follow from those of the feeds."""
    return "" if sizes is None else f"[{', '.join(str(size) if is_fed(size) else '?' for size in sizes)}]"


def compatible(a: Shape, b: Shape) -> bool:
    """Return whether one tensor could have both shapes."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and not any(m is not n and differ(m, n) for m, n in zip(a, b, strict=True))


def unify(a: Shape, b: Shape) -> Shape:
    """Return the shape of a tensor that has both shapes."""
    if not compatible(a, b):
        raise InvalidArgumentError(f"shapes {shape_text(a)} and {shape_text(b)} must be equal")
    if a is None or b is None:
        return b if a is None else a
    return tuple(n if m is None or isinstance(n, int) else m for m, n in zip(a, b, strict=True))


def either(a: Shape, b: Shape) -> Shape:
    """Return the shape of a tensor that has one shape or the other."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


def broadcast(a: Shape, b: Shape) -> Shape:
    if a is None or b is None:
        return None
    sizes = []
    for m, n in zip_longest(reversed(a), reversed(b), fillvalue=1):
        if m is n or is_same(n, 1) or is_same(m, n) or is_cap_of(n, m):
            sizes.append(m)
        elif is_same(m, 1) or is_cap_of(m, n):
            sizes.append(n)
        elif differ(m, 1) and differ(n, 1) and differ(m, n):
            raise InvalidArgumentError(f"shapes {shape_text(a)} and {shape_text(b)} cannot be broadcast together")
        else:
            sizes.append(n if isinstance(n, int) else m if differ(m, 1) else n if differ(n, 1) else None)
    return tuple(reversed(sizes))


def normal_axis(axis: int, rank: int) -> int:
    """Return `axis` counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def same_shape(x: Static, *_: object) -> Shape:
    """Return the shape rule of an op whose result is shaped like its first input."""
    return x.shape


def scalar_shape(*_: object) -> Shape:
    """Return the shape rule of an op whose result is a scalar."""
    return ()
