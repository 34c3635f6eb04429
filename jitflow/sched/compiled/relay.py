"""The fast path from one async kernel to the next: a built-in function that takes an answer, drains the run, and gives
the next request. Like `fast_path`, it takes only the usual cases, and leaves all else to the stepper.

Its `self` is the address of two words for each node. For an async kernel of tensors they are the address of a
`FeedInfo` for each output and then for each input, and the number of outputs. For any other node they are 0.
"""

from __future__ import annotations

from jitflow.native.calls import Call
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.primitives import address_of, call_address, size_of, words
from jitflow.native.python_objects import ArrayObject
from jitflow.native.values import BORROWED, Value, copy_of, release_any
from jitflow.sched.compiled.activation import push_ready
from jitflow.sched.compiled.fast_path import (
    WORK_WITH_GIL,
    borrow_array,
    copy_to_array,
    fits,
    from_int,
    new_list,
    set_item,
    to_int,
)
from jitflow.sched.compiled.fast_path_strings import clear_error, drop_reference
from jitflow.sched.compiled.layout import (
    ANSWERED_BY_DRIVER,
    BLOCKED,
    Activation,
    FeedInfo,
    NodeInfo,
    PlanInfo,
    RunState,
)

NOT_TAKEN = 0
NEEDS_STEP = -1
REQUEST_FIELDS = 3  # a request is a list of the activation, the node's index, the outputs' address, and the inputs

_RUN, _ADVANCE, _ACTIVATION, _FIRST_RESULT = range(4)


@routine
def relay(ports_object: int, arguments: int, count: int) -> int:
    """Take the run, the address of `advance`, and an activation with its results, or 0 if the run is BLOCKED.

    Returns the run's one new request; or NOT_TAKEN, NEEDS_STEP, or the drain's status if there is no new request.
    """
    ports, given = from_int(ports_object), words(arguments)
    run, answered, status = RunState(from_int(given[_RUN])), from_int(given[_ACTIVATION]), BLOCKED
    if answered:
        if not _store(run, ports, Activation(answered), arguments + _FIRST_RESULT * WORD, count - _FIRST_RESULT):
            return to_int(NOT_TAKEN)
        push_ready(run, answered)
        status = call_address(from_int(given[_ADVANCE]), address_of(run), WORK_WITH_GIL, -1, WORK_WITH_GIL)
    if not run.first_request:
        return to_int(status)
    request = _request(run, ports, Activation(run.first_request)) if status == BLOCKED else 0
    if not request:
        return to_int(NEEDS_STEP)
    run.first_request = 0
    return request


@inlined
def _index_of(activation: Activation) -> int:
    is_own = activation.request == ANSWERED_BY_DRIVER
    return NodeInfo(activation.node).index if is_own else Call(activation.request).node


@inlined
def _outputs_of(activation: Activation) -> int:
    is_own = activation.request == ANSWERED_BY_DRIVER
    return Value(activation.state).data if is_own else Call(activation.request).outputs


@inlined
def _port(ports: int, index: int, number: int) -> FeedInfo:
    return FeedInfo(words(ports)[2 * index] + number * size_of(FeedInfo))


@routine
def _store(run: RunState, ports: int, activation: Activation, results: int, count: int) -> bool:
    """Store results that are all arrays of the outputs' dtypes. Otherwise return False, with nothing changed."""
    plan, index, outputs = PlanInfo(run.plan), _index_of(activation), words(_outputs_of(activation))
    if not words(ports)[2 * index] or count != words(ports)[2 * index + 1]:
        return False
    for number in range(count):
        port, array = _port(ports, index, number), ArrayObject(words(results)[number])
        handle = borrow_array(plan, run.context, port, array) if fits(plan, port, array) else 0
        outputs[number] = handle
        if handle and Value(handle).flags & BORROWED:
            outputs[number] = copy_of(run.context, handle)
            release_any(run.context, handle)
        if not outputs[number]:
            for stored in range(number):
                release_any(run.context, outputs[stored])
                outputs[stored] = 0
            return False
    return True


@routine
def _request(run: RunState, ports: int, activation: Activation) -> int:
    index = _index_of(activation)
    if activation.next or not words(ports)[2 * index]:
        return 0
    inputs, count = address_of(activation.slots), NodeInfo(activation.node).input_count
    if activation.request != ANSWERED_BY_DRIVER:
        inputs, count = Call(activation.request).inputs, Call(activation.request).input_count
    request = new_list(REQUEST_FIELDS + count)
    for place in range(REQUEST_FIELDS + count if request else 0):
        if place < REQUEST_FIELDS:
            item = to_int(address_of(activation) if place == 0 else index if place == 1 else _outputs_of(activation))
        else:
            port = _port(ports, index, words(ports)[2 * index + 1] + place - REQUEST_FIELDS)
            item = copy_to_array(PlanInfo(run.plan), port.descriptor, Value(words(inputs)[place - REQUEST_FIELDS]))
        if not item:
            drop_reference(request)
            request = 0
            break
        set_item(request, place, item)
    if not request:
        clear_error()
    return request
