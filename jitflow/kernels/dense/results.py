"""Small steps that the kernels here share."""

from __future__ import annotations

from jitflow.native.calls import DONE, Call, finish, input_of
from jitflow.native.language import inlined, routine
from jitflow.native.primitives import copy_bytes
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


@routine
def repeat(target: int, source: int, size: int, count: int) -> None:
    copy_bytes(target, source, size)
    done, total = size, size * count
    while done < total:
        copy_bytes(target + done, target, min(done, total - done))
        done *= 2
