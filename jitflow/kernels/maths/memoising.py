"""A wrapper that keeps a kernel's result with its one input, for as long as that stays unchanged."""

from __future__ import annotations

from collections.abc import Callable

from jitflow.kernels.handles import call_wrapped
from jitflow.native.calls import DONE, Call, finish, input_of
from jitflow.native.derived import find_derived, keep_derived, stamp_of
from jitflow.native.language import routine
from jitflow.native.primitives import words
from jitflow.native.values import is_reusable

FLOAT16_TAG, BFLOAT16_TAG = 32, 33  # for weights that were rounded to these; see `native.derived`


def memoising(tag: int) -> Callable[[int], int]:
    @routine
    def kernel(call: int) -> int:
        frame, source = Call(call), input_of(call, 0)
        stamp, is_shared = stamp_of(source, tag), not is_reusable(source)
        kept = find_derived(source, stamp)
        if kept:
            return finish(call, kept)
        status = call_wrapped(call, frame.inputs)
        if status == DONE and is_shared:
            keep_derived(frame.context, source, stamp, words(frame.outputs)[0])
        return status

    return kernel
