"""ParseExample and ParseExampleV2, for sparse features and dense ones of fixed shapes."""

from __future__ import annotations

from jitflow.kernels.arguments import MOST_RANK, copy_dims, same_dims, size_product
from jitflow.kernels.features.indexing import new_index, place_of_element
from jitflow.kernels.features.wire import BYTES_LIST, FLOAT_LIST, locate_features, read_feature
from jitflow.kernels.outputs import FLOAT32, INT64, abandon, give, has_all_outputs, new_word_matrix, new_words
from jitflow.kernels.strings.spans import (
    SPAN_BYTES,
    STRING,
    copy_span,
    from_spans,
    length_at,
    new_spans,
    text_at,
    text_bytes,
)
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import address_of, copy_bytes, size_of, stack_words, words, zero_bytes
from jitflow.native.values import Value, count_elements, new_tensor, release_any, same_shape

_FIRST_KEY = 2  # the inputs before it are the Examples and their names


class Parsing(Struct):
    sparse_count: int
    count: int
    first_default: int  # the inputs before it hold the keys
    is_first_version: int  # which takes scalar keys, and only a vector of Examples
    features: Words = inline_words()  # a `Feature` for each sparse feature and then for each dense one


class Feature(Struct):
    kind: int
    rank: int
    dims: Words = inline_words(MOST_RANK - 1)


@inlined
def _feature(call: int, number: int) -> Feature:
    return Feature(address_of(Parsing(Call(call).params).features) + number * size_of(Feature))


@inlined
def _bounds(call: int, found: int, row: int, number: int) -> Words:
    """Return the start and end of a feature in one Example, which are equal if it is missing."""
    return words(found + 2 * WORD * (row * Parsing(Call(call).params).count + number))


@routine
def _all_keys(call: int) -> int:
    """Return the keys as one vector, or 0 unless each input holds as many as it should."""
    context, parsing = Call(call).context, Parsing(Call(call).params)
    spans, count = new_spans(context, parsing.count), 0
    for slot in range(_FIRST_KEY, parsing.first_default if spans else 0):
        keys = input_of(call, slot)
        end = count + Value(keys).size
        if end > parsing.count or count < parsing.sparse_count < end or (parsing.is_first_version and Value(keys).rank):
            count = -1
            break
        for place in range(count, end):
            copy_span(Value(spans).data, place, keys, place - count)
        count = end
    if count == parsing.count:
        return from_spans(context, spans)
    release_any(context, spans)
    return 0


@routine
def _locate_all(call: int, found: int) -> bool:
    context, examples, count = Call(call).context, input_of(call, 0), Parsing(Call(call).params).count
    keys = _all_keys(call)
    index = new_index(context, keys) if keys else 0
    is_fine = index != 0
    for number in range(count):
        is_fine = is_fine and place_of_element(index, keys, keys, number) == number  # no key is asked for twice
    for row in range(Value(examples).size):
        start, bounds = text_at(examples, row), address_of(_bounds(call, found, row, 0))
        is_fine = is_fine and locate_features(start, start + length_at(examples, row), index, keys, bounds)
    release_any(context, index)
    release_any(context, keys)
    return is_fine


@inlined
def _new_values(context: int, kind: int, rank: int, dims: int) -> int:
    if kind == BYTES_LIST:
        return new_tensor(context, STRING, SPAN_BYTES, rank, dims)
    return new_tensor(context, FLOAT32 if kind == FLOAT_LIST else INT64, 4 if kind == FLOAT_LIST else WORD, rank, dims)


@routine
def _read_sparse(call: int, found: int, number: int) -> int:
    """Give the indices and the shape as outputs, and return the values or 0."""
    context, examples, kind = Call(call).context, Value(input_of(call, 0)), _feature(call, number).kind
    rank, total, widest = examples.rank + 1, stack_words(1), 0
    words(total)[0] = 0
    for row in range(examples.size):
        bounds = _bounds(call, found, row, number)
        count = read_feature(bounds[0], bounds[1], kind, 0)
        if count < 0:
            return 0
        words(total)[0] += count
        widest = max(widest, count)
    indices = give(call, number, new_word_matrix(context, words(total)[0], rank))
    shape = give(call, 2 * Parsing(Call(call).params).sparse_count + number, new_words(context, rank))
    values = _new_values(context, kind, 1, total) if indices and shape else 0
    if not values:
        return 0
    words(Value(shape).data)[0] = examples.size
    words(Value(shape).data)[rank - 1] = widest
    places, entry = words(Value(indices).data), 0
    for row in range(examples.size):
        bounds = _bounds(call, found, row, number)
        for column in range(
            read_feature(bounds[0], bounds[1], kind, Value(values).data + entry * Value(values).itemsize)
        ):
            places[entry * rank] = row
            places[entry * rank + rank - 1] = column
            entry += 1
    return values


@routine
def _read_dense(call: int, found: int, number: int) -> int:
    context, examples, parsing = Call(call).context, input_of(call, 0), Parsing(Call(call).params)
    feature, default = _feature(call, number), input_of(call, parsing.first_default + number - parsing.sparse_count)
    dims, size = stack_words(MOST_RANK), count_elements(feature.rank, address_of(feature.dims))
    outer = copy_dims(dims, 0, examples, 0, Value(examples).rank)
    copy_bytes(dims + outer * WORD, address_of(feature.dims), feature.rank * WORD)
    values = _new_values(context, feature.kind, outer + feature.rank, dims)
    if not values:
        return 0
    has_default, stride = Value(default).size > 0, size * Value(values).itemsize
    is_fine = not has_default or (
        Value(default).rank == feature.rank and same_dims(default, 0, values, outer, feature.rank)
    )
    for row in range(Value(examples).size if is_fine else 0):
        bounds, target = _bounds(call, found, row, number), Value(values).data + row * stride
        if read_feature(bounds[0], bounds[1], feature.kind, 0) == size:
            read_feature(bounds[0], bounds[1], feature.kind, target)
        elif bounds[0] != bounds[1] or not has_default:
            is_fine = False
        elif feature.kind == BYTES_LIST:
            for place in range(size):
                copy_span(target, place, default, place)
        else:
            copy_bytes(target, Value(default).data, stride)
    if is_fine:
        return values
    release_any(context, values)
    return 0


@routine
def parse(call: int) -> int:
    context, examples, parsing = Call(call).context, input_of(call, 0), Parsing(Call(call).params)
    cells = size_product(Value(examples).size, 2 * parsing.count)
    if not parsing.is_first_version <= Value(examples).rank <= 1 or cells < 0:
        return DECLINED
    if Value(input_of(call, 1)).size and not same_shape(input_of(call, 1), examples):
        return DECLINED
    if not claim_work(context, 20 * cells + 2 * text_bytes(examples)):
        return SUSPENDED
    found = new_words(context, cells)
    if not found:
        return DECLINED
    zero_bytes(Value(found).data, cells * WORD)
    zero_bytes(Call(call).outputs, Call(call).output_count * WORD)
    for number in range(parsing.count if _locate_all(call, Value(found).data) else 0):
        if number < parsing.sparse_count:
            slot, values = parsing.sparse_count + number, _read_sparse(call, Value(found).data, number)
        else:
            slot, values = 2 * parsing.sparse_count + number, _read_dense(call, Value(found).data, number)
        give(call, slot, from_spans(context, values) if _feature(call, number).kind == BYTES_LIST else values)
    release_any(context, found)
    return DONE if has_all_outputs(call) else abandon(call, Call(call).output_count)
