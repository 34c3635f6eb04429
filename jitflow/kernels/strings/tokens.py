"""Splitting strings, and joining them."""

from __future__ import annotations

import numpy as np

from jitflow.kernels.arguments import (
    INT32_LIMIT,
    MOST_RANK,
    are_splits,
    copy_dims,
    from_front,
    integer_at,
    size_product,
    span,
)
from jitflow.kernels.outputs import abandon, give, has_all_outputs, new_word_matrix, new_words, set_integer
from jitflow.kernels.strings.spans import (
    append_text,
    byte_at,
    end_string,
    from_spans,
    length_at,
    new_spans,
    new_strings,
    new_strings_like,
    same_bytes,
    set_span,
    text_at,
    text_bytes,
)
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.memory import LARGEST_BLOCK
from jitflow.native.primitives import address_of, on_stack, stack_words, typed, words, zero_bytes
from jitflow.native.values import Value, new_like, same_shape

AT_ANY_BYTE, AT_SEPARATOR = range(2)  # StringSplit and StringSplitV2
_WHITE_SPACE = tuple(b" \t\n\v\f\r")


class Text(Struct):
    """A string that comes from an attr."""

    length: int
    bytes: Words = inline_words()


class SplitParams(Struct):
    manner: int  # AT_ANY_BYTE or AT_SEPARATOR
    keeps_empty: int


class JoinParams(Struct):
    keeps_dims: int  # of a reduction
    separator: Words = inline_words()  # a `Text`


class Splitter(Struct):
    marks: int  # 256 bytes, set for those that may start a separator
    separator: int
    width: int  # 0 to give every byte as a token
    keeps_empty: int
    splits_empty: int  # whether the empty string gives one token, not none
    indices: int  # where tokens go; 0 while they are only counted
    spans: int
    count: int


@inlined
def _add_token(splitter: Splitter, row: int, column: int, start: int, end: int) -> int:
    """Add a token to a row, and return the next column."""
    if start == end and not splitter.keeps_empty:
        return column
    if splitter.indices:
        words(splitter.indices)[2 * splitter.count], words(splitter.indices)[2 * splitter.count + 1] = row, column
        set_span(splitter.spans, splitter.count, start, end - start)
    splitter.count += 1
    return column + 1


@routine
def _split_all(job: int, strings: int) -> int:
    """Split all the strings, and return the most tokens in a row."""
    splitter = Splitter(job)
    marks, width = typed(splitter.marks, np.uint8), splitter.width
    widest = splitter.count = 0
    for row in range(Value(strings).size):
        at = start = text_at(strings, row)
        end, column = start + length_at(strings, row), 0
        while at + max(width, 1) <= end:
            if width == 0:
                column = _add_token(splitter, row, column, at, at + 1)
                at += 1
            elif marks[byte_at(at)] and (width == 1 or same_bytes(at, splitter.separator, width)):
                column = _add_token(splitter, row, column, start, at)
                at = start = at + width
            else:
                at += 1
        if width and (length_at(strings, row) or splitter.splits_empty):
            column = _add_token(splitter, row, column, start, end)
        widest = max(widest, column)
    return widest


@routine
def split(call: int) -> int:
    context, strings, separator = Call(call).context, input_of(call, 0), input_of(call, 1)
    if Value(strings).rank != 1 or Value(separator).rank:
        return DECLINED
    width, is_whole = length_at(separator, 0), SplitParams(Call(call).params).manner == AT_SEPARATOR
    if not claim_work(context, 10 * Value(strings).size + text_bytes(strings) * (8 + width // 8)):
        return SUSPENDED
    job, room = on_stack(Splitter), stack_words(32)
    zero_bytes(room, 256)
    splitter, marks = Splitter(job), typed(room, np.uint8)
    splitter.marks, splitter.separator, splitter.indices = room, text_at(separator, 0), 0
    splitter.width = max(width, 1) if is_whole else min(width, 1)
    splitter.keeps_empty, splitter.splits_empty = SplitParams(Call(call).params).keeps_empty if width else 0, is_whole
    for place in range(min(width, 1) if is_whole else width):
        marks[byte_at(splitter.separator + place)] = 1
    for byte in _WHITE_SPACE:
        marks[byte] |= width == 0
    widest = _split_all(job, strings)
    indices = give(call, 0, new_word_matrix(context, splitter.count, 2))
    spans = give(call, 1, new_spans(context, splitter.count))
    shape = give(call, 2, new_words(context, 2))
    if not has_all_outputs(call):
        return abandon(call, 3)
    words(Value(shape).data)[0], words(Value(shape).data)[1] = Value(strings).size, widest
    splitter.indices, splitter.spans = Value(indices).data, Value(spans).data
    _split_all(job, strings)
    return DONE if give(call, 1, from_spans(context, spans)) else abandon(call, 3)


@routine
def _append_param(end: int, text: int) -> int:
    return append_text(end, address_of(Text(text).bytes), Text(text).length)


@inlined
def _after_param(text: int) -> int:
    return address_of(Text(text).bytes) + (Text(text).length + WORD - 1 & -WORD)


@routine
def _append_string(end: int, strings: int, index: int) -> int:
    return append_text(end, text_at(strings, index), length_at(strings, index))


@routine
def join(call: int) -> int:
    context, count = Call(call).context, Call(call).input_count
    separator = address_of(JoinParams(Call(call).params).separator)
    model = input_of(call, 0)
    for part in range(count):
        if Value(model).rank == 0:
            model = input_of(call, part)
    size = Value(model).size
    length = float(size) * (count - 1) * Text(separator).length
    for part in range(count):
        strings = input_of(call, part)
        if Value(strings).rank and not same_shape(strings, model):
            return DECLINED
        length += float(text_bytes(strings)) * (1 if Value(strings).rank else size)
    if length > LARGEST_BLOCK:
        return DECLINED
    if not claim_work(context, 10 * size * count + int(length) // 8):
        return SUSPENDED
    joined = new_strings_like(context, model, int(length))
    for index in range(size if joined else 0):
        end = text_at(joined, index)
        for part in range(count):
            strings = input_of(call, part)
            end = _append_string(
                _append_param(end, separator) if part else end, strings, index if Value(strings).rank else 0
            )
        end_string(joined, index, end)
    return finish(call, joined)


@routine
def reduce_join(call: int) -> int:
    """Join the strings along one axis."""
    context, strings = Call(call).context, input_of(call, 0)
    separator = address_of(JoinParams(Call(call).params).separator)
    rank, size, dims = Value(strings).rank, Value(strings).size, stack_words(MOST_RANK)
    axis = from_front(integer_at(input_of(call, 1), 0), rank) if Value(input_of(call, 1)).size == 1 else -1
    gaps = size_product(size, Text(separator).length)
    if axis < 0 or rank > MOST_RANK or gaps < 0 or size == 0:
        return DECLINED
    if not claim_work(context, 10 * size + (gaps + text_bytes(strings)) // 8):
        return SUSPENDED
    words(dims)[copy_dims(dims, 0, strings, 0, axis)] = 1
    new_rank = copy_dims(dims, axis + JoinParams(Call(call).params).keeps_dims, strings, axis + 1, rank)
    joined = new_strings(context, new_rank, dims, gaps + text_bytes(strings))
    count, inner = Value(strings).dims[axis], span(strings, axis + 1, rank)
    for index in range(Value(joined).size if joined else 0):
        first, end = index // inner * count * inner + index % inner, text_at(joined, index)
        for part in range(count):
            end = _append_string(_append_param(end, separator) if part else end, strings, first + part * inner)
        end_string(joined, index, end)
    return finish(call, joined)


class NGrams(Struct):
    pad_width: int
    keeps_short: int
    width_count: int
    widths: Words = inline_words()  # then a `Text` each for the separator, the left pad and the right pad


class NGramWriter(Struct):
    tokens: int
    separator: int
    left_pad: int
    right_pad: int
    ngrams: int  # 0 while they are only measured
    count: int
    length: int


@routine
def _add_ngrams(job: int, first: int, end: int, width: int, padding: int) -> None:
    writer = NGramWriter(job)
    for start in range(first - padding, end + padding - width + 1):
        if writer.ngrams:
            at = text_at(writer.ngrams, writer.count)
            for place in range(start, start + width):
                if place > start:
                    at = _append_param(at, writer.separator)
                if first <= place < end:
                    at = _append_string(at, writer.tokens, place)
                else:
                    at = _append_param(at, writer.left_pad if place < first else writer.right_pad)
            end_string(writer.ngrams, writer.count, at)
        else:
            low, high = max(start, first), min(start + width, end)
            length = (
                text_at(writer.tokens, high) - text_at(writer.tokens, low) + (width - 1) * Text(writer.separator).length
            )
            length += (low - start) * Text(writer.left_pad).length
            length += (start + width - high) * Text(writer.right_pad).length
            writer.length = min(writer.length + length, LARGEST_BLOCK)
        writer.count += 1


@routine
def _write_rows(call: int, job: int, new_splits: int) -> None:
    options, writer, splits = NGrams(Call(call).params), NGramWriter(job), input_of(call, 1)
    writer.count = writer.length = 0
    set_integer(new_splits, 0, 0)
    for row in range(1, Value(splits).size):
        first, end, before = integer_at(splits, row - 1), integer_at(splits, row), writer.count
        for number in range(options.width_count):
            width = options.widths[number]
            _add_ngrams(
                job, first, end, width, width - 1 if options.pad_width < 0 else min(options.pad_width, width - 1)
            )
        if options.keeps_short and writer.count == before and end > first:
            _add_ngrams(job, first, end, end - first + 2 * options.pad_width, options.pad_width)
        set_integer(new_splits, row, writer.count)


@routine
def ngrams(call: int) -> int:
    context, tokens, splits = Call(call).context, input_of(call, 0), input_of(call, 1)
    options, size, work = NGrams(Call(call).params), Value(tokens).size, 0
    if Value(tokens).rank != 1 or size == 0 or not are_splits(splits, size):
        return DECLINED
    for number in range(options.width_count):
        work += 8 * options.widths[number] * (size + Value(splits).size * options.widths[number])
    if not claim_work(context, work):
        return SUSPENDED
    job = on_stack(NGramWriter)
    writer = NGramWriter(job)
    writer.tokens, writer.ngrams = tokens, 0
    writer.separator = address_of(options.widths) + options.width_count * WORD
    writer.left_pad = _after_param(writer.separator)
    writer.right_pad = _after_param(writer.left_pad)
    new_splits = give(call, 1, new_like(context, splits, Value(splits).dtype, Value(splits).itemsize))
    if new_splits:
        _write_rows(call, job, new_splits)
        dims = stack_words(1)
        words(dims)[0] = writer.count
        writer.ngrams = new_strings(context, 1, dims, writer.length) if writer.count < INT32_LIMIT else 0
    if not give(call, 0, writer.ngrams):
        return abandon(call, 2)
    _write_rows(call, job, new_splits)
    return DONE
