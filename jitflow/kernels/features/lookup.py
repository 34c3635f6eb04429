"""Look-ups in tables. One whose handle shows no entries is left to Python."""

from __future__ import annotations

from jitflow.kernels.features.indexing import NANOSECONDS_A_KEY, new_index, place_of_element
from jitflow.kernels.features.mutable_tables import counts_of, find_mutable, is_mutable
from jitflow.kernels.moves import move
from jitflow.kernels.outputs import INT64
from jitflow.kernels.strings.spans import SPAN_BYTES, copy_span, from_spans
from jitflow.native.calls import DECLINED, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.containers import Container, items_of, try_lock, unlock
from jitflow.native.derived import find_derived, keep_derived, stamp_of
from jitflow.native.language import WORD, routine
from jitflow.native.primitives import words
from jitflow.native.values import Value, new_like, new_scalar, release_any
from jitflow.ops.features.table_layout import KEYS, TABLE_ITEMS, VALUES
from jitflow.ops.state.layout import REFERENCE, kind_of

_INDEX_TAG = 0x54


@routine
def _has_entries(table: int) -> bool:
    """Return whether the table has been filled.

    Once this is true, the keys and values last as long as the table, unchanged.
    """
    if kind_of(table) != REFERENCE or not try_lock(table):
        return False
    is_filled = Container(table).count == TABLE_ITEMS
    unlock(table)
    return is_filled


@routine
def _values_for(context: int, table: int, index: int, wanted: int, default: int) -> int:
    keys, values = items_of(table)[KEYS], items_of(table)[VALUES]
    itemsize = Value(values).itemsize
    found = new_like(context, wanted, Value(values).dtype, itemsize or SPAN_BYTES)
    for number in range(Value(wanted).size if found else 0):
        place = place_of_element(index, keys, wanted, number)
        source, place = (values, place) if place >= 0 else (default, 0)
        if itemsize:
            move(Value(found).data + number * itemsize, Value(source).data + place * itemsize, itemsize)
        else:
            copy_span(Value(found).data, number, source, place)
    return found if itemsize else from_spans(context, found)


@routine
def find(call: int) -> int:
    context, table, wanted, default = Call(call).context, input_of(call, 0), input_of(call, 1), input_of(call, 2)
    if is_mutable(table):
        return find_mutable(call)
    if not _has_entries(table) or Value(default).rank:
        return DECLINED
    keys = items_of(table)[KEYS]
    if Value(keys).dtype != Value(wanted).dtype or Value(items_of(table)[VALUES]).dtype != Value(default).dtype:
        return DECLINED
    stamp = stamp_of(keys, _INDEX_TAG)
    index = find_derived(keys, stamp)
    if not claim_work(context, NANOSECONDS_A_KEY * (Value(wanted).size + (0 if index else Value(keys).size))):
        release_any(context, index)
        return SUSPENDED
    if not index:
        index = new_index(context, keys)
        if not index:
            return DECLINED
        keep_derived(context, keys, stamp, index)
    found = _values_for(context, table, index, wanted, default)
    release_any(context, index)
    return finish(call, found)


@routine
def size(call: int) -> int:
    table = input_of(call, 0)
    count = new_scalar(Call(call).context, INT64, WORD) if is_mutable(table) or _has_entries(table) else 0
    if count:
        words(Value(count).data)[0] = (
            counts_of(table).present if is_mutable(table) else Value(items_of(table)[KEYS]).size
        )
    return finish(call, count)
