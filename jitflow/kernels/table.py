"""A node's row in its plan's table, through which the drain and compiled loops call its kernel."""

from __future__ import annotations

from jitflow.native.language import Atomic, Struct

OUT_OF_MEMORY = 2  # in the word that stops a run, as the reason


class NodeInfo(Struct):
    kind: int
    kernel: Atomic  # 0 while only the NumPy kernel is there. Load it before `params`, which is stored first.
    params: int  # for a Merge whose index is read: the address of a constant for each input
    input_count: int  # of slots; a Merge has one
    output_count: int
    first_edge: int
    end_edge: int
    offset: int  # of the node's activation in an iteration
    derefs: int  # the address of a count, and that many slots that hold a variable where a value is wanted; or 0
    detail: int  # VALUE: the handle. ARGUMENT, RESULT: the index. MERGE: the dead inputs that kill it. Else a slot.
    frame: int  # ENTER, INVARIANT: the FrameInfo that it enters
    index: int
    solo_work: int  # KERNEL: the work that its last call did on one thread; -1 if it must not run beside others
