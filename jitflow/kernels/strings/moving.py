"""Ops that only move elements serve strings too: their int64 kernels are run on spans."""

from __future__ import annotations

from jitflow.kernels.arrays.basics import abandon
from jitflow.kernels.outputs import INT64, data_of, give, has_all_outputs, new_words
from jitflow.kernels.strings.spans import STRING, from_spans, to_spans
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of, param_of
from jitflow.native.containers import Container, items_of
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.primitives import call_address, copy_bytes, on_stack, size_of, words
from jitflow.native.values import Value, byte_count, release_any, retain
from jitflow.ops.state.layout import FIRST, TENSOR_LIST, copy_sequence, kind_of, put_item, tags_of

EVERY_OUTPUT = -1
_NANOSECONDS_A_LIST_ITEM = 100
_INNER_KERNEL, _STRING_OUTPUT, _INNER_PARAMS = range(3)


@routine
def _converted_list(context: int, tensors: int, dtype: int) -> int:
    """A TensorList of strings as one of spans, or the other way round; 0 if that fails."""
    converted, missing = copy_sequence(context, tensors), 0
    for slot in range(FIRST, Container(tensors).count if converted else 0):
        item = items_of(tensors)[slot]
        if item:
            new = from_spans(context, retain(item)) if dtype == STRING else to_spans(context, item)
            put_item(context, converted, slot, new)
            missing += new == 0
    if not converted or missing:
        release_any(context, converted)
        return 0
    tags_of(converted).dtype = dtype
    return converted


@inlined
def _with_spans(context: int, given: int) -> int:
    if kind_of(given):
        holds_strings = kind_of(given) == TENSOR_LIST and tags_of(given).dtype == STRING
        return _converted_list(context, given, INT64) if holds_strings else 0
    return to_spans(context, given) if Value(given).dtype == STRING else given


@inlined
def _with_strings(context: int, made: int) -> int:
    if kind_of(made) != TENSOR_LIST:
        return from_spans(context, made)
    converted = _converted_list(context, made, STRING)
    release_any(context, made)
    return converted


@routine
def _call_with_spans(call: int, inputs: int) -> int:
    """The inner kernel never leaves a state behind, so a suspended call simply starts again."""
    context, count = Call(call).context, Call(call).input_count
    missing = 0
    for index in range(count):
        words(inputs)[index] = _with_spans(context, input_of(call, index))
        missing += words(inputs)[index] == 0
    inner = on_stack(Call)
    copy_bytes(inner, call, size_of(Call))
    Call(inner).inputs = inputs
    Call(inner).params += _INNER_PARAMS * WORD
    status = DECLINED if missing else call_address(param_of(call, _INNER_KERNEL), inner)
    for index in range(count):
        if words(inputs)[index] != input_of(call, index):
            release_any(context, words(inputs)[index])
    return status


@inlined
def _work_of(given: int) -> int:
    if kind_of(given):
        return _NANOSECONDS_A_LIST_ITEM * Container(given).count
    return byte_count(given) // 4 if Value(given).dtype == STRING else 0


@routine
def through_spans(call: int) -> int:
    """The params are the int64 kernel, the output that holds strings (or EVERY_OUTPUT), and that kernel's params."""
    context, work = Call(call).context, 0
    for index in range(Call(call).input_count):
        work += _work_of(input_of(call, index))
    if not claim_work(context, work):
        return SUSPENDED
    inputs = new_words(context, Call(call).input_count)
    status = _call_with_spans(call, data_of(inputs)) if inputs else DECLINED
    release_any(context, inputs)
    if status != DONE:
        return status
    for index in range(Call(call).output_count):
        if param_of(call, _STRING_OUTPUT) in (EVERY_OUTPUT, index):
            give(call, index, _with_strings(context, words(Call(call).outputs)[index]))
    return DONE if has_all_outputs(call) else abandon(call, Call(call).output_count)
