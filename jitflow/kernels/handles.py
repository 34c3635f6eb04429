"""Keeps handles away from the kernels that read strings.

The handles of old TensorArrays, Stacks and tables have the string dtype in a graph, but are not strings when it runs.
"""

from __future__ import annotations

from jitflow import dtypes
from jitflow.native.calls import DECLINED, Call, input_of, param_of
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.primitives import call_address, copy_bytes, on_stack, size_of
from jitflow.native.values import Value

_RESOURCE = dtypes.resource.code


@inlined
def call_wrapped(call: int, inputs: int) -> int:
    """Call the kernel whose address is the first param, with the other params. It must never leave a state behind."""
    inner = on_stack(Call)
    copy_bytes(inner, call, size_of(Call))
    Call(inner).inputs, Call(inner).params = inputs, Call(call).params + WORD
    return call_address(param_of(call, 0), inner)


@routine
def declining_handles(call: int) -> int:
    for index in range(Call(call).input_count):
        if Value(input_of(call, index)).dtype == _RESOURCE:
            return DECLINED
    return call_wrapped(call, Call(call).inputs)
