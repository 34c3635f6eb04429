"""Lets any kernel that only moves elements move strings.

Each string input becomes a tensor of spans, which all have one size. The kernel moves those, and the strings that its
outputs point to are then copied out. A span of zeros is the empty string, so padding works as it does for numbers.
"""

from __future__ import annotations

from jitflow import dtypes
from jitflow.kernels.arrays.basics import BYTES_A_NANOSECOND, abandon, copy_dims, move
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of, param_of
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.memory import LARGEST_BLOCK
from jitflow.native.primitives import address_of, call_address, copy_bytes, on_stack, size_of, words
from jitflow.native.values import Value, new_buffer, new_descriptor, new_like, release_any

_STRING = dtypes.string.code
_SPAN_BYTES = 2 * WORD  # an address and a length
_WORK_A_STRING = 4  # nanoseconds


@inlined
def _spans_of(context: int, strings: int) -> int:
    spans = new_like(context, strings, _STRING, _SPAN_BYTES)
    start, offsets = Value(strings).data, words(Value(strings).data)
    for index in range(Value(strings).size if spans else 0):
        words(Value(spans).data)[2 * index] = start + offsets[index]
        words(Value(spans).data)[2 * index + 1] = offsets[index + 1] - offsets[index]
    return spans


@inlined
def _copy_out(call: int, output: int) -> int:
    """Replace an output of spans by their strings. Returns a status."""
    context, handle = Call(call).context, words(Call(call).outputs)[output]
    x, spans = Value(handle), words(Value(handle).data)
    size = offset = (x.size + 1) * WORD
    for index in range(x.size):
        size = min(size + spans[2 * index + 1], LARGEST_BLOCK)
    if not claim_work(context, x.size * _WORK_A_STRING + size // BYTES_A_NANOSECOND):
        return SUSPENDED
    result = new_descriptor(context, _STRING, 0, x.rank, size) if size < LARGEST_BLOCK else 0
    if not result:
        return DECLINED
    strings = Value(result)
    strings.size = x.size
    copy_dims(address_of(strings.dims), 0, handle, 0, x.rank)
    for index in range(x.size):
        words(strings.data)[index] = offset
        if spans[2 * index + 1]:
            move(strings.data + offset, spans[2 * index], spans[2 * index + 1])
            offset += spans[2 * index + 1]
    words(strings.data)[x.size] = offset
    words(Call(call).outputs)[output] = result
    release_any(context, handle)
    return DONE


@inlined
def _call_with(call: int, inputs: int) -> int:
    inner = on_stack(Call)
    copy_bytes(inner, call, size_of(Call))
    Call(inner).inputs, Call(inner).params = inputs, Call(call).params + WORD
    status = call_address(param_of(call, 0), inner)
    for output in range(Call(call).output_count if status == DONE else 0):
        status = _copy_out(call, output)
        if status != DONE:
            abandon(call, Call(call).output_count)
            break
    return status


@routine
def with_strings(call: int) -> int:
    """The first param is the address of the kernel, and the others are its params."""
    context, count, work = Call(call).context, Call(call).input_count, 0
    for index in range(count):
        work += Value(input_of(call, index)).size
    if not claim_work(context, work):
        return SUSPENDED
    row = new_buffer(context, count * WORD)
    if not row:
        return DECLINED
    inputs, is_complete = words(Value(row).data), True
    for index in range(count):
        x = input_of(call, index)
        inputs[index] = _spans_of(context, x) if Value(x).dtype == _STRING else x
        is_complete &= inputs[index] != 0
    status = _call_with(call, Value(row).data) if is_complete else DECLINED
    for index in range(count):
        if inputs[index] != input_of(call, index):
            release_any(context, inputs[index])
    release_any(context, row)
    return status
