"""Iteration: `for`, unpacking, and the built-in functions that make iterators."""

from __future__ import annotations

import collections.abc
import itertools
import operator
from functools import partial
from typing import Any

from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.python_numbers import MOST
from jitflow.build.ndarray.sizes import length
from jitflow.build.ndarray.values import NeedsValueError, Traced, apply, checked
from jitflow.functions.bytecode.flow import flow_of
from jitflow.functions.control.interpreter import Interpreter, instruction, native, plain
from jitflow.functions.semantics import prelude
from jitflow.functions.semantics.attributes import special_method
from jitflow.functions.semantics.frames import is_generator
from jitflow.functions.semantics.table import converts
from jitflow.functions.state.iterators import (
    Enumerator,
    GetItem,
    Iterator,
    ParallelIterator,
    Range,
    RangeIterator,
    SequenceIterator,
    ZipIterator,
    range_length,
)
from jitflow.functions.state.rows import new_anchor, rows_in
from jitflow.functions.state.values import NULL, Deferred, Exit, Exits, Suspended
from jitflow.functions.streams import parallel

_MOST_ITEMS = 1 << 16  # that are taken from one of Python's own iterators


class _Collected(SequenceIterator):
    """The values of a generator, all made beforehand. `anchor` goes stale if what it read is then changed."""

    def __init__(self, items: list[Any], anchor: Traced) -> None:
        super().__init__(items)
        self.anchor = anchor

    def take(self, get_item: GetItem) -> Any:
        if self.anchor.stale:
            raise ConversionError("this loop changes an array that its generator reads; make a list of the values")
        return super().take(get_item)


@converts(iter)
def iterator_of(interpreter: Interpreter, iterable: Any) -> Iterator:
    value = interpreter.settled(iterable)
    if isinstance(value, Iterator):
        return value
    if isinstance(value, range | Range):
        return RangeIterator(value)
    if isinstance(value, Traced | list | tuple):
        return SequenceIterator(value)
    if is_generator(value):
        return _collected(interpreter, value)
    if method := special_method(interpreter, value, "__iter__"):
        return iterator_of(interpreter, plain(interpreter.call(method)))
    if interpreter.captures.place_of(value) or isinstance(value, Deferred | Suspended):
        raise ConversionError(
            f"a {type(value).__name__} cannot be iterated here; pass a list or an array, or a jf.source"
        )
    items = list(itertools.islice(native(iter, value), _MOST_ITEMS + 1))
    if len(items) > _MOST_ITEMS:
        raise ConversionError("this iterator is too long to be unrolled; loop over a range or an array")
    return SequenceIterator(items)


def _collected(interpreter: Interpreter, generator: Suspended) -> Iterator:
    flow = flow_of(generator.function.__code__)
    if not any(flow.instructions[index].name == "RETURN_VALUE" for index in flow.rank):
        raise ConversionError("a generator that never ends cannot be looped over here; write its loop in its place")
    anchor, tokens = new_anchor(), interpreter.tokens
    for held in interpreter.heap.reachable([generator]):
        if isinstance(held, Traced) and held.is_array:
            anchor.may_alias(held)
    items = plain(interpreter.call(prelude.list_, generator))
    if any(before is not after for before, after in zip(tokens, interpreter.tokens, strict=True)):
        raise ConversionError(
            "a generator that prints or calls ops cannot be looped over here; write its loop in its place"
        )
    return _Collected(items, anchor)


def item_getter(interpreter: Interpreter) -> GetItem:
    def get_item(sequence: Any, index: Any) -> Any:
        if rows := rows_in(sequence):
            return rows.item(index, is_in_range=True)
        return sequence[index] if isinstance(index, int) else interpreter.call(operator.getitem, sequence, index)

    return get_item


@instruction("GET_ITER")
def _get_iter(interpreter: Interpreter, _: Any) -> None:
    interpreter.push(iterator_of(interpreter, interpreter.pop()))


@instruction("FOR_ITER")
def _for_iter(interpreter: Interpreter, keeps_iterator: bool) -> Exits:
    frame = interpreter.frame
    index, stack = frame.index, tuple(frame.stack)
    has_next = interpreter.settled(stack[-1]).has_next()
    return interpreter.branch(
        has_next, *[partial(interpreter.step, index, stack, rule) for rule in (take_next, exhaust)]
    )


def take_next(interpreter: Interpreter, _: Any) -> None:
    interpreter.push(interpreter.settled(interpreter.frame.stack[-1]).take(item_getter(interpreter)))


def exhaust(interpreter: Interpreter, keeps_iterator: bool) -> Exits:
    frame = interpreter.frame
    target: Any = frame.flow.instructions[frame.index].target
    return {target: Exit(True, (*frame.stack[:-1], *[NULL] * 2 * keeps_iterator))}


@converts(prelude.fixed)
def items_of(interpreter: Interpreter, iterable: Any) -> list[Any]:
    """Return the items of an iterable, whose number must be known now."""
    value = interpreter.settled(iterable)
    if isinstance(value, list | tuple) and not rows_in(value):
        return list(value)
    iterator = iterator_of(interpreter, value)
    if isinstance(count := iterator.remaining(), Traced):
        raise NeedsValueError(count, "the number of these items")
    if count > _MOST_ITEMS:
        raise ConversionError("there are too many items to be taken one by one; use an array")
    return [iterator.take(item_getter(interpreter)) for _ in range(count)]


@instruction("UNPACK_SEQUENCE")
def _unpack(interpreter: Interpreter, count: int) -> None:
    value = interpreter.pop()
    if isinstance(value, Traced) and isinstance(size := length(value), Traced):
        zero = checked(0, size != count, f"the number of values to unpack is not {count}")
        items = [value[zero + index] for index in range(count)]
    elif rows := rows_in(value):
        zero = checked(0, rows.length() != count, f"the number of values to unpack is not {count}")
        items = [rows.item(zero + index) for index in range(count)]
    else:
        items = items_of(interpreter, value)
    interpreter.push(*reversed(native(_exactly, items, count)))


def _exactly(items: list[Any], count: int) -> list[Any]:
    if len(items) != count:
        raise ValueError(f"{'too many' if len(items) > count else 'not enough'} values to unpack (expected {count})")
    return items


@instruction("UNPACK_EX")
def _unpack_with_star(interpreter: Interpreter, counts: int) -> None:
    items, before, after = items_of(interpreter, interpreter.pop()), counts & 0xFF, counts >> 8
    native(_exactly, items[: before + after], before + after)
    end = len(items) - after
    interpreter.push(*reversed([*items[:before], items[before:end], *items[end:]]))


@converts(range)
def range_(interpreter: Interpreter, *args: Any) -> range | Range:
    bounds = [apply(operator.index, interpreter.settled(arg)) for arg in args]
    if not any(isinstance(bound, Traced) for bound in bounds) or not 0 < len(bounds) < 4:
        return native(range, *bounds)
    return Range(0, bounds[0], 1) if len(bounds) == 1 else Range(*[*bounds, 1][:3])


@converts(zip)
def zip_(interpreter: Interpreter, *iterables: Any, strict: bool = False) -> Iterator:
    parts = [iterator_of(interpreter, each) for each in list(map(interpreter.settled, iterables))]
    if len(set(map(id, parts))) < len(parts):
        raise ConversionError("zip cannot take the same iterator twice; index the sequence instead")
    for part in parts[1:] if strict else ():
        differs, message = part.remaining() != parts[0].remaining(), "zip() arguments differ in length"
        if isinstance(differs, Traced):
            parts.append(RangeIterator(Range(0, checked(MOST, differs, message), 1)))
        elif differs:
            raise ValueError(message)
    return ZipIterator(parts, len(iterables))


@converts(enumerate)
def enumerate_(interpreter: Interpreter, iterable: Any, start: Any = 0) -> Iterator:
    start = apply(operator.index, interpreter.settled(start))
    return Enumerator(iterator_of(interpreter, iterable), start)


@converts(reversed)
def reversed_(interpreter: Interpreter, sequence: Any) -> Iterator:
    value = interpreter.settled(sequence)
    if isinstance(value, Range):
        return RangeIterator(
            Range(value.start + (range_length(value) - 1) * value.step, value.start - value.step, -value.step)
        )
    if isinstance(value, Traced | list | tuple | range):
        return iterator_of(interpreter, interpreter.call(operator.getitem, value, slice(None, None, -1)))
    return iterator_of(interpreter, native(reversed, value))


@converts(itertools.count)
def count(interpreter: Interpreter, start: Any = 0, step: Any = 1) -> Iterator:
    start, step = (apply(operator.index, interpreter.settled(each)) for each in (start, step))
    return RangeIterator(Range(start, MOST // 2 if step > 0 else -MOST // 2, step))


@converts(next)
def next_(interpreter: Interpreter, iterator: Any, *default: Any) -> Any:
    value = interpreter.settled(iterator)
    if is_generator(value):
        return interpreter.call(prelude.first, value, *default)
    if not isinstance(value, Iterator):
        if isinstance(value, collections.abc.Iterator):
            raise ConversionError("next() of this iterator would happen only once; read it in a @jf.op or a jf.source")
        return native(next, value)
    return interpreter.call(prelude.next_, value, *default)


@converts(parallel)
def parallel_(interpreter: Interpreter, iterable: Any, limit: Any) -> Iterator:
    limit = operator.index(interpreter.settled(limit))
    parallel((), limit)
    return ParallelIterator(iterator_of(interpreter, iterable), limit)
