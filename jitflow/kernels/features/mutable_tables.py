"""Kernels for an `ArrayTable`. Each holds the table's lock, and leaves a table that must grow to Python."""

from __future__ import annotations

import numpy as np

from jitflow.kernels.arguments import MOST_RANK, copy_dims, integer_at, same_dims, span
from jitflow.kernels.features.indexing import NANOSECONDS_A_KEY, add_to_index, place_of_element
from jitflow.kernels.moves import move
from jitflow.kernels.outputs import set_integer
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.containers import Container, items_of, try_lock, unlock
from jitflow.native.language import inlined, routine
from jitflow.native.primitives import stack_words, typed
from jitflow.native.values import Value, new_tensor
from jitflow.ops.features.table_layout import COUNTS, INDEX, IS_PRESENT, KEYS, MUTABLE_TABLE_ITEMS, VALUES, Counts
from jitflow.ops.state.layout import REFERENCE, kind_of

_MOST_KEYS = 1 << 30  # the index holds places as int32


@inlined
def is_mutable(table: int) -> bool:
    return kind_of(table) == REFERENCE and Container(table).count == MUTABLE_TABLE_ITEMS


@inlined
def counts_of(table: int) -> Counts:
    return Counts(Value(items_of(table)[COUNTS]).data)


@routine
def _begin(call: int, batch_rank: int) -> int:
    """Check the inputs of a locked table, claim the work, and index the entries that Python has added.

    The third input must have the shape of a value, after the first `batch_rank` sizes of the keys.
    """
    items, wanted, given = items_of(input_of(call, 0)), input_of(call, 1), input_of(call, 2)
    keys, values, counts = Value(items[KEYS]), Value(items[VALUES]), counts_of(input_of(call, 0))
    if keys.dtype != Value(wanted).dtype or values.dtype != Value(given).dtype or keys.size > _MOST_KEYS:
        return DECLINED
    if Value(given).rank != batch_rank + values.rank - 1 or Value(wanted).rank + values.rank > MOST_RANK:
        return DECLINED
    if not same_dims(given, 0, wanted, 0, batch_rank) or not same_dims(
        given, batch_rank, items[VALUES], 1, values.rank - 1
    ):
        return DECLINED
    work = (Value(wanted).size + counts.used - counts.indexed) * (NANOSECONDS_A_KEY + values.size // keys.size)
    if not claim_work(Call(call).context, work):
        return SUSPENDED
    for place in range(counts.indexed, counts.used):
        add_to_index(items[INDEX], items[KEYS], place)
    counts.indexed = counts.used
    return DONE


@inlined
def _row_bytes(values: int) -> int:
    return span(values, 1, Value(values).rank) * Value(values).itemsize


@inlined
def _found(call: int) -> int:
    items, wanted, default = items_of(input_of(call, 0)), input_of(call, 1), input_of(call, 2)
    values, length, dims = Value(items[VALUES]), _row_bytes(items[VALUES]), stack_words(MOST_RANK)
    rank = copy_dims(dims, copy_dims(dims, 0, wanted, 0, Value(wanted).rank), items[VALUES], 1, values.rank)
    result = new_tensor(Call(call).context, values.dtype, values.itemsize, rank, dims)
    for number in range(Value(wanted).size if result else 0):
        place = place_of_element(items[INDEX], items[KEYS], wanted, number)
        is_present = place >= 0 and typed(Value(items[IS_PRESENT]).data, np.uint8)[place] != 0
        source = values.data + place * length if is_present else Value(default).data
        move(Value(result).data + number * length, source, length)
    return result


@routine
def find_mutable(call: int) -> int:
    table = input_of(call, 0)
    if not try_lock(table):
        return DECLINED
    status = _begin(call, 0)
    result = _found(call) if status == DONE else 0
    unlock(table)
    return finish(call, result) if status == DONE else status


@inlined
def _write(table: int, wanted: int, given: int) -> None:
    items, counts = items_of(table), counts_of(table)
    length, is_present = _row_bytes(items[VALUES]), typed(Value(items[IS_PRESENT]).data, np.uint8)
    for number in range(Value(wanted).size):
        place = place_of_element(items[INDEX], items[KEYS], wanted, number)
        if place < 0:
            place = counts.used
            set_integer(items[KEYS], place, integer_at(wanted, number))
            add_to_index(items[INDEX], items[KEYS], place)
            counts.used = counts.indexed = place + 1
        counts.present += 1 - is_present[place]
        is_present[place] = 1
        move(Value(items[VALUES]).data + place * length, Value(given).data + number * length, length)


@routine
def insert(call: int) -> int:
    table, wanted = input_of(call, 0), input_of(call, 1)
    if not is_mutable(table) or not try_lock(table):
        return DECLINED
    has_room = counts_of(table).used + Value(wanted).size <= Value(items_of(table)[KEYS]).size
    status = _begin(call, Value(wanted).rank) if has_room else DECLINED
    if status == DONE:
        _write(table, wanted, input_of(call, 2))
    unlock(table)
    return status
