"""The fast path: a built-in function that takes NumPy arrays, drains a run and returns NumPy arrays.

Going through ctypes and Python would cost more than a small graph does. It takes only the usual cases, and leaves
all else, errors included, to the driver. On free-threaded Python, to have the GIL excludes no other thread, so what
threads share must be atomic here too.
"""

from __future__ import annotations

from jitflow.native.calls import Context
from jitflow.native.events import close_log, open_log, seal_log
from jitflow.native.language import WORD, Struct, inlined, routine
from jitflow.native.numpy_allocator import checked_calloc, checked_malloc
from jitflow.native.primitives import address_of, c_function, call_address, copy_bytes, size_of, words
from jitflow.native.python_objects import DATA_OFFSET, INT_MASK, ArrayObject
from jitflow.native.values import BORROWED, Value, new_descriptor
from jitflow.sched.compiled.drain import FUEL
from jitflow.sched.compiled.fast_path_strings import (
    STRING,
    clear_error,
    drop_reference,
    new_bytes,
    pack_strings,
    unpack_strings,
)
from jitflow.sched.compiled.layout import FINISHED, PAUSED, FeedInfo, PlanInfo, RunState
from jitflow.sched.compiled.lifecycle import advance, close_run, open_run

# All in nanoseconds. Handing the GIL over may mean a long wait to get it back, so the shortest runs keep it.
WORK_WITH_GIL = 40_000
SLICE_ON_LOOP = 3_000_000
LONGEST_ON_LOOP = 5_000_000

LARGEST_COPIED_RESULT = 1 << 17

_PLAIN_LAYOUT = 0x101  # NumPy's flags for C order and alignment
_UNTRACED = -1

_new_reference = c_function("Py_IncRef", 1)
new_list = c_function("PyList_New", 1, returns_word=True)
set_item = c_function("PyList_SetItem", 3)
to_int = c_function("PyLong_FromLongLong", 1, returns_word=True)
from_int = c_function("PyLong_AsLongLong", 1, returns_word=True)
_release_gil = c_function("PyEval_SaveThread", 0, returns_word=True)
_take_gil = c_function("PyEval_RestoreThread", 1)


@routine
def call_from_python(plan_object: int, arguments: int, count: int) -> int:
    """Return a list of results; or, as an int, the run to go on with; or 0 if the arguments were not taken."""
    return _enter(PlanInfo(from_int(plan_object)), arguments, count, _UNTRACED)


@routine
def trace_from_python(plan_object: int, arguments: int, count: int) -> int:
    """Do what `call_from_python` does, for a traced run. The first argument is the most events to keep."""
    return _enter(PlanInfo(from_int(plan_object)), arguments + WORD, count - 1, from_int(words(arguments)[0]))


@routine
def _enter(plan: PlanInfo, arguments: int, count: int, most_events: int) -> int:
    if count != plan.feed_count:
        return to_int(0)
    for index in range(count):
        if not fits(plan, _feed_info(plan, index), ArrayObject(words(arguments)[index])):
            return to_int(0)
    address = open_run(address_of(plan))
    if not address:
        return to_int(0)
    run = RunState(address)
    for index in range(count):
        handle = borrow_array(plan, run.context, _feed_info(plan, index), ArrayObject(words(arguments)[index]))
        words(run.arguments)[index] = handle
        if not handle:
            close_run(address)
            return to_int(0)
    if most_events != _UNTRACED and not open_log(run.context, most_events):
        close_run(address)
        return to_int(0)
    status = advance(address, WORK_WITH_GIL, -1, WORK_WITH_GIL)
    if status == PAUSED and Context(run.context).refused <= LONGEST_ON_LOOP and not run.first_request:
        thread = _release_gil()
        status = advance(address, FUEL, SLICE_ON_LOOP, LONGEST_ON_LOOP)
        _take_gil(thread)
    run.status = status
    return take_results(address) if status == FINISHED else to_int(address)


@routine
def take_results(address: int) -> int:
    """Close a finished run and return its results as a list; or return it as an int, if Python must fetch them.

    If the run's log is still open, its bytes follow the results.
    """
    run = RunState(address)
    plan = PlanInfo(run.plan)
    for index in range(plan.result_count):
        handle = words(run.results)[index]
        if not handle or not _is_copied(Value(handle)):
            return to_int(address)
    log = Context(run.context).events
    count = plan.result_count + (1 if log else 0)
    results = new_list(count)
    for index in range(count if results else 0):
        if index < plan.result_count:
            item = copy_to_array(plan, words(plan.result_descriptors)[index], Value(words(run.results)[index]))
        else:
            item = new_bytes(log, seal_log(run.context))
        if not item:
            drop_reference(results)
            results = 0
            break
        set_item(results, index, item)
    if not results:
        clear_error()
        return to_int(address)
    if log:
        close_log(run.context)
    close_run(address)
    return results


@inlined
def _is_copied(result: Value) -> bool:
    return result.dtype == STRING or 0 < result.itemsize * max(result.size, 1) <= LARGEST_COPIED_RESULT


@inlined
def _feed_info(plan: PlanInfo, index: int) -> FeedInfo:
    return FeedInfo(plan.feeds + index * size_of(FeedInfo))


@inlined
def fits(plan: PlanInfo, feed: FeedInfo, array: ArrayObject) -> bool:
    if array.type != plan.array_type:
        return array.type == feed.scalar_type and feed.rank <= 0
    if array.descriptor != feed.descriptor or array.flags & _PLAIN_LAYOUT != _PLAIN_LAYOUT:
        return False
    if feed.rank >= 0 and feed.rank != array.rank & INT_MASK:
        return False
    mismatches = 0
    for axis in range(feed.rank):
        wanted = words(feed.dims)[axis]
        mismatches += wanted >= 0 and wanted != words(array.dims)[axis]
    return mismatches == 0


@inlined
def borrow_array(plan: PlanInfo, context: int, feed: FeedInfo, array: ArrayObject) -> int:
    is_array = array.type == plan.array_type
    rank = array.rank & INT_MASK if is_array else 0
    size = 1
    for axis in range(rank):
        size *= words(array.dims)[axis]
    if feed.dtype == STRING:
        handle = pack_strings(context, array.data, size, rank)
    else:
        handle = new_descriptor(context, feed.dtype, feed.itemsize, rank, 0)
    if handle:
        value = Value(handle)
        value.size = size
        for axis in range(rank):
            value.dims[axis] = words(array.dims)[axis]
        if feed.dtype != STRING:
            value.flags, value.data = BORROWED, array.data if is_array else address_of(array) + DATA_OFFSET
    return handle


@inlined
def copy_to_array(plan: PlanInfo, descriptor: int, value: Value) -> int:
    _new_reference(descriptor)
    array = call_address(plan.new_array, plan.array_type, descriptor, value.rank, address_of(value.dims), 0, 0, 0, 0)
    if array and value.dtype == STRING and not unpack_strings(value, ArrayObject(array).data):
        drop_reference(array)
        return 0
    if array:
        copy_bytes(ArrayObject(array).data, value.data, value.size * value.itemsize)
    return array


class Exports(Struct):
    call_from_python: int
    trace_from_python: int
    take_results: int
    open_run: int
    advance: int
    close_run: int
    checked_malloc: int
    checked_calloc: int


@routine
def export(address: int) -> None:
    """Write out the addresses of the executor's routines. This is the entry of their one compilation unit."""
    exports = Exports(address)
    exports.call_from_python = address_of(call_from_python)
    exports.trace_from_python = address_of(trace_from_python)
    exports.take_results = address_of(take_results)
    exports.open_run = address_of(open_run)
    exports.advance = address_of(advance)
    exports.close_run = address_of(close_run)
    exports.checked_malloc = address_of(checked_malloc)
    exports.checked_calloc = address_of(checked_calloc)
