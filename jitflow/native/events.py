"""Records kernels' calls for a trace. Each traced run has a log of its own, so runs share no lock."""

from __future__ import annotations

from jitflow.native.calls import Call, Context
from jitflow.native.language import Atomic, Struct, inlined, service
from jitflow.native.primitives import atomic_add, c_function, call_address, clock, size_of

_this_thread = c_function("pthread_self", 0, returns_word=True)


class Event(Struct):
    node: int
    iteration: int
    start: int
    end: int
    thread: int
    bytes_held: int  # by the run, up to a constant


class EventLog(Struct):
    count: Atomic  # goes on growing once the log is full
    capacity: int
    events: int


@inlined
def call_kernel(kernel: int, call: int, iteration: int) -> int:
    if Context(Call(call).context).events:
        return call_and_record(kernel, call, iteration)
    return call_address(kernel, call)


@service
def call_and_record(kernel: int, call: int, iteration: int) -> int:
    start = clock()
    status = call_address(kernel, call)
    record_event(Call(call).context, Call(call).node, iteration, start)
    return status


@service
def record_event(context: int, node: int, iteration: int, start: int) -> None:
    """Of something that ends now."""
    local = Context(context)
    log = EventLog(local.events)
    index = atomic_add(log.count, 1) - 1
    if index < log.capacity:
        event = Event(log.events + index * size_of(Event))
        event.node, event.iteration, event.start, event.end = node, iteration, start, clock()
        event.thread, event.bytes_held = _this_thread(), bytes_held(context)


@inlined
def bytes_held(context: int) -> int:
    return Context(context).heap_bytes + Context(context).spare_bytes
