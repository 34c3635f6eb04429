"""Tuples, ranges and constant arrays in emitted code: indexing them, and looping over them."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jitflow.codegen.scalars import prelude
from jitflow.codegen.scalars.arithmetic import Arithmetic
from jitflow.codegen.scalars.numbers import DTYPES, INT_BITS, Number, select
from jitflow.dtypes import Array
from jitflow.ops.maths.primitives import Scalar

_RANGE_BITS = INT_BITS - 1  # so that a step past the end cannot overflow


class Inlined(NamedTuple):
    """Stands for the result of a Python function, which the translator is to step into."""

    function: Any
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True, eq=False)
class Part:
    """A constant array, with its first axes indexed."""

    array: Array
    axes: int
    offset: Scalar  # in elements

    def __len__(self) -> int:
        return int(self.array.shape[self.axes])


@dataclass(frozen=True, eq=False)
class Range:
    start: Number
    stop: Number
    step: Number


class Iterator:
    """Counts through a range, or through the indices of a sequence."""

    def __init__(self, n: Arithmetic, over: Any) -> None:
        if isinstance(over, range):
            over = new_range(n, over.start, over.stop, over.step)
        if not isinstance(over, Range | Part | tuple | list | np.ndarray):
            raise TypeError(f"a loop over a {type(over).__name__} is not compiled")
        self._n, self._sequence = n, None if isinstance(over, Range) else over
        self._range = over if isinstance(over, Range) else new_range(n, len(over))
        self._next = n.target.variable(DTYPES[int])
        self._next.set(self._range.start.value)

    def advance(self) -> tuple[Iterator, Number, Number]:
        """Return what `item` needs, and last whether there is an item."""
        index, start, stop, step = self._next.get(), self._range.start, self._range.stop, self._range.step
        self._next.set(index + step.value)
        is_valid = select(step.value > 0, index < stop.value, index > stop.value)
        safe = index if self._sequence is None else select(is_valid, index, 0)
        return self, Number(int, safe, min(max(start.bits, stop.bits), _RANGE_BITS)), Number(bool, is_valid)

    def item(self, index: Number) -> Any:
        if self._sequence is None:
            return index
        return _item_at(self._n, self._sequence, index) if len(self._sequence) else None


def new_range(n: Arithmetic, *arguments: Any) -> Range:
    bounds = [_as_index(n, n.of(x)) for x in ((0, *arguments) if len(arguments) == 1 else arguments)]
    start, stop, step = (*bounds, n.of(1)) if len(bounds) == 2 else bounds
    for bound in bounds:
        n.check_range(bound, -(2**_RANGE_BITS), 2**_RANGE_BITS - 1)
    if not step.constant:
        n.target.fail_if(step.value == 0)
    return Range(start, stop, step)


def get_item(n: Arithmetic, sequence: Any, index: Any) -> Any:
    """Return `sequence[index]`, where one of them is known only when the code runs."""
    is_array = isinstance(sequence, Part | np.ndarray)
    if is_array and isinstance(index, tuple):
        for each in index:
            if not isinstance(sequence, Part | np.ndarray):
                raise IndexError("there are too many indices")
            sequence = get_item(n, sequence, each)
        return sequence
    if not is_array and not isinstance(sequence, tuple | list):
        raise TypeError(f"indexing a {type(sequence).__name__} is not compiled")
    if not is_array and not isinstance(index, Number):
        return sequence[index]
    if not (length := len(sequence)) or (is_array and n.of(index).kind is bool):
        raise IndexError("the index selects no one item")
    place = _as_index(n, n.of(index))
    n.check_range(place, -length, length - 1)
    forward = select(place.value < 0, place.value + length, place.value)
    safe = select((forward >= 0) & (forward < length), forward, 0)
    return _item_at(n, sequence, Number(int, safe, length.bit_length()))


def _as_index(n: Arithmetic, x: Number) -> Number:
    operator.index(x.kind(1))
    return n.integer(x)


def _item_at(n: Arithmetic, sequence: Any, index: Number) -> Any:
    if isinstance(sequence, tuple | list):
        kind, *other_kinds = {type(item) for item in sequence}
        if other_kinds or kind not in DTYPES or (kind is int and max(map(abs, sequence)) >> INT_BITS):
            return Inlined(prelude.pick, (tuple(sequence), index))
        return Number(kind, n.target.look_up(np.array(sequence, DTYPES[kind]), index.value))
    part = sequence if isinstance(sequence, Part) else Part(sequence, 0, 0)
    array, axes = part.array, part.axes + 1
    if type(array) is not np.ndarray or array.dtype.type not in DTYPES or not array.dtype.isnative or not array.size:
        raise TypeError(f"indexing a {type(array).__name__} of {array.dtype} is not compiled")
    offset = index.value * math.prod(array.shape[axes:]) + part.offset
    return Part(array, axes, offset) if axes < array.ndim else Number(array.dtype.type, n.target.look_up(array, offset))
