"""Lets any kernel that only moves elements move strings, in tensors and in TensorLists, by running it on spans."""

from __future__ import annotations

from jitflow.kernels.handles import call_wrapped
from jitflow.kernels.outputs import abandon, give, has_all_outputs, new_words
from jitflow.kernels.strings.spans import STRING, from_spans, spanned_bytes, to_spans
from jitflow.kernels.work import BYTES_A_NANOSECOND
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of
from jitflow.native.containers import Container, items_of
from jitflow.native.language import inlined, routine
from jitflow.native.primitives import words
from jitflow.native.values import Value, release_any, retain
from jitflow.ops.state.layout import FIRST, TENSOR_LIST, copy_sequence, kind_of, put_item, tags_of

_NANOSECONDS_A_STRING = 2
_NANOSECONDS_A_LIST_ITEM = 100


@routine
def _converted_tensor(context: int, tensor: int) -> int:
    return from_spans(context, retain(tensor)) if Value(tensor).itemsize else to_spans(context, tensor)


@routine
def _converted(context: int, value: int) -> int:
    """Return a new reference to a value with spans for its strings or strings for its spans, or 0 if out of memory."""
    if kind_of(value) != TENSOR_LIST or tags_of(value).dtype != STRING:
        return _converted_tensor(context, value) if Value(value).dtype == STRING else retain(value)
    converted = copy_sequence(context, value)
    for slot in range(FIRST, Container(value).count if converted else 0):
        if items_of(value)[slot]:
            put_item(context, converted, slot, _converted_tensor(context, items_of(value)[slot]))
            if not items_of(converted)[slot]:
                release_any(context, converted)
                return 0
    return converted


@inlined
def _call_with_spans(call: int, inputs: int) -> int:
    context, count, missing = Call(call).context, Call(call).input_count, 0
    for index in range(count):
        words(inputs)[index] = _converted(context, input_of(call, index))
        missing += words(inputs)[index] == 0
    status = DECLINED if missing else call_wrapped(call, inputs)
    for index in range(count):
        release_any(context, words(inputs)[index])
    return status


@inlined
def _copy_out(call: int) -> int:
    context, count, outputs, length = Call(call).context, Call(call).output_count, words(Call(call).outputs), 0
    for index in range(count):
        length += spanned_bytes(outputs[index]) if Value(outputs[index]).dtype == STRING else 0
    if not claim_work(context, length // BYTES_A_NANOSECOND):
        abandon(call, count)
        return SUSPENDED
    for index in range(count):
        made = outputs[index]
        give(call, index, _converted(context, made))
        release_any(context, made)
    return DONE if has_all_outputs(call) else abandon(call, count)


@routine
def with_strings(call: int) -> int:
    """Run a wrapped kernel that only moves elements, on strings."""
    context, work = Call(call).context, 0
    for index in range(Call(call).input_count):
        given = input_of(call, index)
        work += (
            _NANOSECONDS_A_LIST_ITEM * Container(given).count
            if kind_of(given)
            else _NANOSECONDS_A_STRING * Value(given).size
        )
    if not claim_work(context, work):
        return SUSPENDED
    inputs = new_words(context, Call(call).input_count)
    status = _call_with_spans(call, Value(inputs).data) if inputs else DECLINED
    release_any(context, inputs)
    return _copy_out(call) if status == DONE else status
