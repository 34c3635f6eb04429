"""Small steps that the kernels here share."""

from __future__ import annotations

from jitflow.native.calls import DONE, Call, finish, input_of
from jitflow.native.language import inlined
from jitflow.native.values import Value, release_any


@inlined
def is_bias(call: int, index: int, channels: int) -> bool:
    value = Value(input_of(call, index))
    return value.rank == 1 and value.size == channels


@inlined
def finish_or_release(call: int, result: int, status: int) -> int:
    if status == DONE:
        return finish(call, result)
    release_any(Call(call).context, result)
    return status
