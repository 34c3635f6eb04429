"""Iterators whose position may be traced, so that a loop over one can be a loop of the graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from jitflow.build.ndarray.promotion import as_array
from jitflow.build.ndarray.python_numbers import LEAST, MOST
from jitflow.build.ndarray.sizes import length
from jitflow.build.ndarray.values import Bounds, Traced, Typing, apply, bounds_of, checked, retyped
from jitflow.functions.state.rows import rows_in
from jitflow.functions.state.values import Flag, Opaque, Record

GetItem = Callable[[Any, Any], Any]  # gives a sequence's item at an index that is known to be in range


class Iterator(Record):
    def has_next(self) -> Flag:
        raise NotImplementedError

    def take(self, get_item: GetItem) -> Any:
        """Return the next item, which there must be."""
        raise NotImplementedError

    def remaining(self) -> Any:
        """Return how many items are left, which may be traced."""
        raise NotImplementedError

    @property
    def is_static(self) -> bool:
        """Return whether it goes over Python's objects, which only an unrolled loop can."""
        return False


class Range(Record):
    """A `range` with a traced bound."""

    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop = start, stop
        self.step = checked(step, step == 0, "range() arg 3 must not be zero") if isinstance(step, Traced) else step


def _stepped(position: Any, step: Any) -> Any:
    """Add with no check for overflow, so that the compiler sees a plain induction variable."""
    if not isinstance(position, Traced) and not isinstance(step, Traced):
        return position + step
    return retyped(as_array(position) + step, Typing.PYTHON)


def _within(position: Any, bounds: Bounds) -> Any:
    return retyped(position, Typing.PYTHON, bounds) if isinstance(position, Traced) else position


def _at_least_zero(count: Any) -> Any:
    return retyped(np.maximum(count, 0), Typing.PYTHON, (0, MOST)) if isinstance(count, Traced) else max(count, 0)


def range_length(span: range | Range) -> Any:
    return _at_least_zero(-((span.start - span.stop) // span.step))


class RangeIterator(Iterator):
    def __init__(self, span: range | Range) -> None:
        self.position, self.stop, self.step = span.start, span.stop, span.step
        (a, b), (c, d), (low, high) = map(bounds_of, (span.start, span.stop, span.step))
        self.bounds = Opaque((a, max(d - 1, a)) if low > 0 else (min(c + 1, b), b) if high < 0 else (LEAST, MOST))

    def variant(self) -> Hashable:
        return self.bounds

    def has_next(self) -> Flag:
        low, high = bounds_of(self.step)
        if low > 0 or high < 0:
            return self.position < self.stop if low > 0 else self.position > self.stop
        return apply(bool, np.where(self.step > 0, self.position < self.stop, self.position > self.stop))

    def take(self, get_item: GetItem) -> Any:
        item, self.position = self.position, _stepped(self.position, self.step)
        return _within(item, self.bounds.item)

    def remaining(self) -> Any:
        return _at_least_zero(-((self.position - self.stop) // self.step))


class SequenceIterator(Iterator):
    """It goes over an array, a list or a tuple. A list's length is read at each step, as in Python."""

    def __init__(self, sequence: Any) -> None:
        self.sequence, self.position = sequence, 0
        self.length = length(sequence) if isinstance(sequence, Traced) else None

    def _length(self) -> Any:
        rows = rows_in(self.sequence)
        return rows.length() if rows else len(self.sequence) if self.length is None else self.length

    def has_next(self) -> Flag:
        return self.position < self._length()

    def take(self, get_item: GetItem) -> Any:
        item = get_item(self.sequence, _within(self.position, (0, 2**48)))
        self.position = _stepped(self.position, 1)
        return item

    def remaining(self) -> Any:
        return self._length() - self.position

    @property
    def is_static(self) -> bool:
        if isinstance(self.sequence, Traced) or rows_in(self.sequence):
            return False
        return {type(item) for item in self.sequence} not in ({int}, {float})


class ZipIterator(Iterator):
    """Only the first `width` parts give items. Any others hold the checks of a strict zip."""

    def __init__(self, parts: Sequence[Iterator], width: int) -> None:
        self.parts, self.width = tuple(parts), width

    def variant(self) -> Hashable:
        return len(self.parts), self.width

    def has_next(self) -> Flag:
        flags = [flag for part in self.parts if (flag := part.has_next()) is not True]
        return bool(self.parts) and not any(flag is False for flag in flags) and reduce(operator.and_, flags or [True])

    def take(self, get_item: GetItem) -> Any:
        return tuple([part.take(get_item) for part in self.parts[: self.width]])

    def remaining(self) -> Any:
        counts = [part.remaining() for part in self.parts] or [0]
        if any(isinstance(count, Traced) for count in counts):
            return retyped(reduce(np.minimum, counts), Typing.PYTHON)
        return min(counts)

    @property
    def is_static(self) -> bool:
        return any(part.is_static for part in self.parts)


class Enumerator(Iterator):
    def __init__(self, inner: Iterator, start: Any) -> None:
        self.inner, self.count = inner, start
        low, high = bounds_of(start)
        self.bounds = Opaque((low, min(high + 2**48, MOST)))

    def variant(self) -> Hashable:
        return self.bounds

    def has_next(self) -> Flag:
        return self.inner.has_next()

    def take(self, get_item: GetItem) -> Any:
        item = _within(self.count, self.bounds.item), self.inner.take(get_item)
        self.count = _stepped(self.count, 1)
        return item

    def remaining(self) -> Any:
        return self.inner.remaining()

    @property
    def is_static(self) -> bool:
        return self.inner.is_static


class ParallelIterator(Iterator):
    """What `jf.parallel` gives."""

    def __init__(self, inner: Iterator, limit: int) -> None:
        self.inner, self.limit = inner, limit

    def has_next(self) -> Flag:
        return self.inner.has_next()

    def take(self, get_item: GetItem) -> Any:
        return self.inner.take(get_item)

    def remaining(self) -> Any:
        return self.inner.remaining()


def parallel_limit(iterator: Iterator) -> int | None:
    """Return the limit of the `jf.parallel` that an iterator is, or that it enumerates or zips."""
    if isinstance(iterator, ParallelIterator):
        return iterator.limit
    if isinstance(iterator, ZipIterator):
        return next(filter(None, map(parallel_limit, iterator.parts)), None)
    return parallel_limit(iterator.inner) if isinstance(iterator, Enumerator) else None
