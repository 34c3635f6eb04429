"""Keeps handles away from the kernels that read strings.

The handles of old TensorArrays, Stacks and tables have the string dtype in a graph, but are not strings when it runs.
"""

from __future__ import annotations

from jitflow import dtypes
from jitflow.native.calls import DECLINED, Call, input_of
from jitflow.native.language import Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import address_of, call_address, copy_bytes, on_stack, size_of
from jitflow.native.values import Value

_RESOURCE = dtypes.resource.code


class WrapperParams(Struct):
    kernel: int
    params: Words = inline_words()  # those of that kernel


@inlined
def call_wrapped(call: int, inputs: int) -> int:
    """Call the wrapped kernel with its own params. It must never leave a state behind."""
    inner, wrapper = on_stack(Call), WrapperParams(Call(call).params)
    copy_bytes(inner, call, size_of(Call))
    Call(inner).inputs, Call(inner).params = inputs, address_of(wrapper.params)
    return call_address(wrapper.kernel, inner)


@routine
def declining_handles(call: int) -> int:
    for index in range(Call(call).input_count):
        if Value(input_of(call, index)).dtype == _RESOURCE:
            return DECLINED
    return call_wrapped(call, Call(call).inputs)
