"""What a compiled loop keeps between calls, so that it can stop at any kernel or iteration and go on from there.

Its state is a container. Item 0 is a buffer with a `LoopState`; then come the arguments of the member being called,
a slot for each value's handle, one for each value's spare buffer, and the state of a member that has suspended.
The container owns them all, so a run that is abandoned frees them.
"""

from __future__ import annotations

from jitflow.native.calls import Call
from jitflow.native.language import WORD, Struct, Words, inline_words

FIRST_ARGUMENT = 1
EXHAUSTED = -1  # beside a kernel's statuses, the emitted function returns this if an allocation fails


class LoopState(Struct):
    call: Words = inline_words(Call.BYTES // WORD)  # of the member being called; first, as a request points to it
    items: int
    members: int  # the first member's NodeInfo
    member: int  # that of the one being called
    call_member: int  # (state, member, the slot of its first result) -> status
    iteration: int  # of the innermost loop around that member, for a trace
    resume_point: int  # 0 at the start
    member_status: int  # DONE unless the loop has stopped for a member
    registers: Words = inline_words()  # by value; those that are live are saved here when the loop stops
