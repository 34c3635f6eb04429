"""The calling convention that all kernels share: `kernel(call: address of a Call) -> status`.

A kernel borrows its inputs and gives one reference for each output. It reports no errors of its own. On anything that
is wrong, or merely unusual, it changes nothing and returns DECLINED; the op's NumPy kernel then gives the answer or the
error, so each check has one message and every tier fails in the same way.
"""

from __future__ import annotations

from jitflow.native.language import Atomic, Struct, Words, inline_words, inlined
from jitflow.native.primitives import atomic_load, words

DONE = 0
DECLINED = 1
SUSPENDED = 2  # call again later, with the same inputs and the `state` left in the call
WAITING = 3  # like SUSPENDED, once Python has answered the inner call in `Context.request`

LOCAL_CLASSES = 41  # a context keeps its own free blocks of the sizes below this class


class Context(Struct):
    """What one thread needs in order to run kernels."""

    heap: int
    pool: int
    threads: int  # the most that `parallel_for` uses
    fuel: int  # estimated nanoseconds of work until the executor next looks at the clock
    longest: int  # the most work that a kernel may start here, as on the event loop; 0 if there is no limit
    refused: int  # the work of a kernel that was therefore not started
    split_work: int  # grows by the work that `parallel_for` shares out, or would if the pool were free
    stop: int  # the address of a word that is set when the run is to end
    step_lock: int  # the address of the session's; see `kernels/steps.py`
    open_steps: Atomic  # the run's share of that lock's counters
    committed_steps: int  # those of them that a cancelled run finishes
    is_ending: int  # the run has failed or is cancelled, so Python decides whether a step may still begin
    request: int
    events: int  # the EventLog of a run that is being traced, or 0
    heap_bytes: int  # taken from the heap, less what was given back
    spare_bytes: int  # room left in the free lists
    free_blocks: Words = inline_words(LOCAL_CLASSES)


class Call(Struct):
    context: int
    params: int  # the address of the struct whose fields the kernel's Choice gave
    inputs: int  # the address of the inputs' handles
    input_count: int
    outputs: int
    output_count: int
    state: int  # 0 on a first call; else the value that the kernel left here when it suspended, which it owns again
    node: int  # the index of the node in its plan


@inlined
def input_of(call: int, index: int) -> int:
    return words(Call(call).inputs)[index]


@inlined
def finish(call: int, result: int) -> int:
    """Return this from a kernel with one output. A result of 0, from a failed allocation, declines."""
    words(Call(call).outputs)[0] = result
    return DONE if result else DECLINED


@inlined
def claim_work(context: int, nanoseconds: int) -> bool:
    """Account for work before starting it. If this is false, return SUSPENDED: the call is repeated on a thread."""
    state = Context(context)
    if 0 < state.longest < nanoseconds:
        state.refused = nanoseconds
        state.fuel = -1
        return False
    state.fuel -= nanoseconds
    return True


@inlined
def is_stopping(context: int) -> bool:
    """Return whether the run is stopping.

    A very long kernel checks this now and then. It may then release what it has made and return SUSPENDED.
    """
    return atomic_load(Context(context).stop) != 0
