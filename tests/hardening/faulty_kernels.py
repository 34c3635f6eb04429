"""A kernel that copies a vector, with a fault that its param chooses."""

from __future__ import annotations

from jitflow.native.calls import DECLINED, Call, finish, input_of
from jitflow.native.language import Struct, routine
from jitflow.native.primitives import copy_bytes, zero_bytes
from jitflow.native.values import Value, new_buffer, new_like, release_any

FAULTS = range(10)
NONE, WRITES_PAST, WRITES_BEFORE, OVERRUNS_SCRATCH, READS_PAST, READS_BEFORE, READS_FREED, SKIPS, LEAKS, SPOILS = FAULTS


class Params(Struct):
    fault: int


@routine
def copy(call: int) -> int:
    context, fault, x = Call(call).context, Params(Call(call).params).fault, Value(input_of(call, 0))
    size = x.size * x.itemsize
    scratch = new_buffer(context, size + 1)
    result = new_like(context, input_of(call, 0), x.dtype, x.itemsize) if scratch else 0
    if not result:
        release_any(context, scratch)
        return DECLINED
    room, target = Value(scratch).data, Value(result).data
    copy_bytes(room, x.data + (fault == READS_PAST) - (fault == READS_BEFORE), size)
    copy_bytes(target, x.data, size - (fault == SKIPS))
    zero_bytes(target + size, fault == WRITES_PAST)
    zero_bytes(target - 1, fault == WRITES_BEFORE)
    zero_bytes(room + size + 1, fault == OVERRUNS_SCRATCH)
    zero_bytes(x.data, fault == SPOILS)
    if fault != LEAKS:
        release_any(context, scratch)
    if fault == READS_FREED:
        copy_bytes(target, room, size)
    return finish(call, result)
