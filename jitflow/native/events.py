"""Records kernels' calls for a trace. Each traced context has a log of its own, so recording takes no lock."""

from __future__ import annotations

from jitflow.native.calls import DECLINED, SUSPENDED, Call, Context
from jitflow.native.language import Struct, inlined, service
from jitflow.native.memory import bytes_of_class, class_of, give_to_heap, take_from_heap
from jitflow.native.primitives import c_function, call_address, clock, copy_bytes, size_of

_FIRST_LOG_BYTES = 16 << 10
_CLASSES_TO_GROW_BY = 8  # fourfold

_this_thread = c_function("pthread_self", 0, returns_word=True)


class Event(Struct):
    node: int
    iteration: int
    start: int
    end: int
    thread: int
    is_resumed: int  # it goes on with a call that was suspended
    bytes_held: int  # by the run, beyond what it held when its log was opened


class EventLog(Struct):
    """Followed by its events. Its block comes straight from the heap, and so is not counted as the run's memory."""

    count: int
    dropped: int
    limit: int
    capacity: int  # of its block, or the limit if that is less
    size_class: int
    start: int
    end: int
    baseline_bytes: int


@inlined
def call_kernel(kernel: int, call: int, iteration: int) -> int:
    if Context(Call(call).context).events:
        return call_and_record(kernel, call, iteration)
    return call_address(kernel, call)


@service
def call_and_record(kernel: int, call: int, iteration: int) -> int:
    context, is_resumed, start = Call(call).context, Call(call).state != 0, clock()
    status = call_address(kernel, call)
    was_put_off = status == SUSPENDED and Context(context).refused != 0 and not Call(call).state
    if status != DECLINED and not was_put_off:
        record_event(context, Call(call).node, iteration, start, is_resumed)
    return status


@service
def record_event(context: int, node: int, iteration: int, start: int, is_resumed: int) -> None:
    """Record an event that ends now."""
    end = clock()
    address = _next_event(context)
    if address:
        event = Event(address)
        event.node, event.iteration, event.start, event.end = node, iteration, start, end
        event.thread, event.is_resumed, event.bytes_held = _this_thread(), is_resumed, _bytes_gained(context)


@service
def open_log(context: int, limit: int) -> bool:
    """Trace the context until `close_log`, and keep its first `limit` events. False if memory has run out."""
    local, size_class = Context(context), class_of(_FIRST_LOG_BYTES)
    local.events = take_from_heap(local.heap, size_class)
    if not local.events:
        return False
    log = EventLog(local.events)
    log.count = log.dropped = log.baseline_bytes = 0
    log.limit, log.start, log.baseline_bytes = limit, clock(), _bytes_gained(context)
    _set_block(log, size_class)
    return True


@service
def seal_log(context: int) -> int:
    """Note the run's end. Returns the size of the log with its events, for copying them out."""
    log = EventLog(Context(context).events)
    log.end = clock()
    return _offset_of(log.count)


@service
def close_log(context: int) -> None:
    local = Context(context)
    give_to_heap(local.heap, local.events, EventLog(local.events).size_class)
    local.events = 0


@service
def merge_log(context: int, helper: int) -> None:
    """Take over the events and the memory of a context that has worked for this one, and close its log."""
    source, held = Context(helper).events, _bytes_gained(context)
    for index in range(EventLog(source).count):
        address = _next_event(context)
        if address:
            copy_bytes(address, source + _offset_of(index), size_of(Event))
            Event(address).bytes_held += held
    log = EventLog(Context(context).events)
    log.dropped += EventLog(source).dropped
    log.baseline_bytes -= _bytes_gained(helper)
    close_log(helper)


@inlined
def room_in_log(context: int) -> int:
    log = EventLog(Context(context).events)
    return log.limit - log.count


@inlined
def _next_event(context: int) -> int:
    """Return the address for the next event, or 0 if it is dropped."""
    local = Context(context)
    log = EventLog(local.events)
    if log.count == log.capacity:
        if log.count == log.limit or not grow_log(context):
            log.dropped += 1
            return 0
        log = EventLog(local.events)
    log.count += 1
    return local.events + _offset_of(log.count - 1)


@service
def grow_log(context: int) -> bool:
    local = Context(context)
    size_class = EventLog(local.events).size_class + _CLASSES_TO_GROW_BY
    block = take_from_heap(local.heap, size_class)
    if not block:
        return False
    copy_bytes(block, local.events, _offset_of(EventLog(local.events).count))
    close_log(context)
    local.events = block
    _set_block(EventLog(block), size_class)
    return True


@inlined
def _set_block(log: EventLog, size_class: int) -> None:
    log.size_class = size_class
    log.capacity = min((bytes_of_class(size_class) - size_of(EventLog)) // size_of(Event), log.limit)


@inlined
def _offset_of(index: int) -> int:
    return size_of(EventLog) + index * size_of(Event)


@inlined
def _bytes_gained(context: int) -> int:
    local = Context(context)
    return local.heap_bytes + local.spare_bytes - EventLog(local.events).baseline_bytes
