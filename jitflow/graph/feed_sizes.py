"""Symbols for the sizes of a plan's feeds, and the guard that feeds must pass to use code that relies on them."""

from __future__ import annotations

from collections.abc import Sequence

from jitflow.ops.attrs import Shape
from jitflow.ops.static import SymbolicShape
from jitflow.ops.symbolic import LARGEST_SIZE, Extent, Polynomial, symbol

_MOST_USUAL_SIZE = 1 << 15  # the product of two such sizes fits in an int32, in which graphs compute it


def unrelated_sizes(declared: Sequence[Shape]) -> tuple[SymbolicShape, ...]:
    """Return shapes that any feeds pass, with a symbol for each size that was not declared."""
    return tuple(
        shape and tuple(symbol(f"s{feed}_{axis}", is_fed=True) if n is None else n for axis, n in enumerate(shape))
        for feed, shape in enumerate(declared)
    )


def sizes_like(declared: Sequence[Shape], example: Sequence[tuple[int, ...]]) -> tuple[SymbolicShape, ...]:
    """Return shapes for feeds like the example: of the same ranks, empty where it is, and with the same equal sizes.

    Only sizes on the same axis are taken to be equal, as those of tokens and their mask are.
    """
    symbols: dict[tuple[int, int], Polynomial] = {}

    def generalised(shape: Shape, axis: int, size: int) -> Extent:
        if not size or (shape and shape[axis] is not None):
            return size
        most = _MOST_USUAL_SIZE if size <= _MOST_USUAL_SIZE else LARGEST_SIZE
        return symbols.setdefault((axis, size), symbol(f"s{len(symbols)}", 1, most, is_fed=True))

    pairs = zip(declared, example, strict=True)
    return tuple(tuple(generalised(shape, axis, size) for axis, size in enumerate(sizes)) for shape, sizes in pairs)


def admits(guard: Sequence[SymbolicShape], shapes: Sequence[tuple[int, ...]]) -> bool:
    """Return whether some values of the symbols, within their bounds, give these shapes."""
    values: dict[Polynomial, int] = {}
    for wanted, shape in zip(guard, shapes, strict=True):
        if wanted is not None and len(wanted) != len(shape):
            return False
        for extent, size in zip(wanted or (), shape, strict=False):
            if isinstance(extent, Polynomial) and extent.least <= size <= extent.most:
                extent = values.setdefault(extent, size)
            if extent != size:
                return False
    return True
