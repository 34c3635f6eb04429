"""The drain: it takes ready nodes, calls their kernels and activates their successors.

It does no I/O and knows nothing of asyncio. The same source is compiled by Numba and, until then, interpreted.
"""

from __future__ import annotations

import numpy as np

from jitflow.kernels.table import OUT_OF_MEMORY
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, Context
from jitflow.native.containers import items_of, new_container, read_cell
from jitflow.native.events import call_kernel
from jitflow.native.language import inlined, routine
from jitflow.native.primitives import address_of, atomic_load, atomic_store, clock, typed, words
from jitflow.native.values import Value, release, release_any, retain
from jitflow.ops.state.layout import is_reference
from jitflow.sched.compiled.activation import activate, pop_ready, push_ready, shuffle_ready
from jitflow.sched.compiled.frames import enter, go_round, leave, retire_iterations
from jitflow.sched.compiled.inter_op import LEAST_SOLO_WORK, helper_at, iteration_number, prepare_call, run_in_parallel
from jitflow.sched.compiled.layout import (
    ANSWERED_BY_DRIVER,
    ARGUMENT,
    BLOCKED,
    ENTER,
    EXIT,
    FINISHED,
    FORWARD,
    INVARIANT,
    KERNEL,
    MERGE,
    NEXT_ITERATION,
    ONE_DEAD,
    PAUSED,
    RESULT,
    SWITCH,
    VALUE,
    Activation,
    Iteration,
    NodeInfo,
    RunState,
)

FUEL = 100_000  # estimated nanoseconds between looks at the clock and at the driver's flags
NODE_WORK = 25


@routine
def drain(address: int) -> int:
    """Run until the run is FINISHED, BLOCKED or PAUSED. The caller sets the first fuel."""
    run = RunState(address)
    context = Context(run.context)
    while True:
        while run.first_ready and context.fuel > 0:
            if run.shuffle:
                shuffle_ready(run)
            context.fuel -= NODE_WORK
            _execute(run, Activation(pop_ready(run)))
        if run.heavy and not context.refused and not atomic_load(run.stop):
            _execute_heavy(run)
        if atomic_load(run.stop):
            return PAUSED
        if not run.first_ready and not run.heavy:
            return BLOCKED if run.root else FINISHED
        if context.fuel <= 0:
            if _must_pause(run):
                return PAUSED
            context.fuel = FUEL


@inlined
def _must_pause(run: RunState) -> bool:
    if run.first_request or Context(run.context).refused or atomic_load(run.attention) or run.slice < 0:
        return True
    if not run.slice:
        return False
    # The clock is first read here, so that a short run never reads it.
    now = clock()
    if not run.deadline:
        run.deadline = now + run.slice - (FUEL - Context(run.context).fuel) // Context(run.context).threads
    return now >= run.deadline


@inlined
def _execute(run: RunState, activation: Activation) -> None:
    node = NodeInfo(activation.node)
    is_dead = activation.count >= ONE_DEAD
    if is_dead:
        _release_inputs(run, node, activation)
    elif node.derefs and not _read_variables(run, node, activation):
        return
    if node.kind != KERNEL or is_dead:
        _route(run, node, activation, is_dead)
    elif activation.request == ANSWERED_BY_DRIVER:
        _take_answer(run, node, activation)
    elif node.solo_work >= LEAST_SOLO_WORK:
        activation.next, run.heavy = run.heavy, address_of(activation)
    else:
        _call_kernel(run, node, activation)


@inlined
def _call_kernel(run: RunState, node: NodeInfo, activation: Activation) -> None:
    kernel, status = atomic_load(node.kernel), DECLINED
    if kernel:
        context = Context(run.context)
        budget = context.fuel + context.split_work
        prepare_call(Call(run.call), node, activation)
        status = call_kernel(kernel, run.call, iteration_number(activation))
        solo_work = budget - context.fuel - context.split_work
        # The tables are shared among threads, so they are written only when it matters.
        if node.solo_work >= 0 and max(solo_work, node.solo_work) >= LEAST_SOLO_WORK and not context.refused:
            node.solo_work = max(solo_work, 0)
    if status == DONE:
        _complete(run, node, activation, run.outputs)
    else:
        _put_aside(run, activation, status, Call(run.call))


@inlined
def _complete(run: RunState, node: NodeInfo, activation: Activation, outputs: int) -> None:
    iteration = address_of(activation) - node.offset
    _release_inputs(run, node, activation)
    activate(run, node, iteration, outputs, False)
    _count_executed(run, iteration)


@inlined
def _count_executed(run: RunState, address: int) -> None:
    iteration = Iteration(address)
    iteration.executed += 1
    iteration.outstanding -= 1
    if not iteration.outstanding:
        retire_iterations(run, iteration.frame)


@inlined
def _release_inputs(run: RunState, node: NodeInfo, activation: Activation) -> None:
    slots = activation.slots
    for slot in range(node.input_count):
        if slots[slot]:
            release(run.context, slots[slot])
            slots[slot] = 0


@routine
def _put_aside(run: RunState, activation: Activation, status: int, call: Call) -> None:
    if status == DECLINED:
        _ask_driver(run, activation)
        return
    activation.state = call.state
    if status == SUSPENDED:
        push_ready(run, address_of(activation))
    else:
        _add_request(run, activation, Context(call.context).request)


@routine
def _ask_driver(run: RunState, activation: Activation) -> None:
    """Have the node's NumPy kernel give the answer, or the error."""
    activation.state = new_container(run.context, 0, NodeInfo(activation.node).output_count)
    if activation.state:
        _add_request(run, activation, ANSWERED_BY_DRIVER)
    else:
        atomic_store(run.stop, OUT_OF_MEMORY)


@inlined
def _add_request(run: RunState, activation: Activation, request: int) -> None:
    activation.request, activation.next = request, 0
    if run.first_request:
        Activation(run.last_request).next = address_of(activation)
    else:
        run.first_request = address_of(activation)
    run.last_request = address_of(activation)


@routine
def _take_answer(run: RunState, node: NodeInfo, activation: Activation) -> None:
    answer, outputs = items_of(activation.state), words(run.outputs)
    for index in range(node.output_count):
        outputs[index], answer[index] = answer[index], 0
    release_any(run.context, activation.state)
    activation.state = 0
    _complete(run, node, activation, run.outputs)


@routine
def _execute_heavy(run: RunState) -> None:
    count = run_in_parallel(run)
    if not count:
        activation = Activation(run.heavy)
        run.heavy = activation.next
        _call_kernel(run, NodeInfo(activation.node), activation)
    for index in range(count):
        helper = helper_at(run, index)
        activation, call = Activation(helper.activation), Call(address_of(helper.call))
        if helper.status == DONE:
            _complete(run, NodeInfo(activation.node), activation, call.outputs)
        else:
            _put_aside(run, activation, helper.status, call)


@routine
def _read_variables(run: RunState, node: NodeInfo, activation: Activation) -> bool:
    """Read a node's TF1 variables just before it runs. Return False if the activation was put aside instead."""
    derefs = words(node.derefs)
    for index in range(derefs[0]):
        slot = derefs[index + 1]
        cell = activation.slots[slot]
        if not is_reference(cell):
            continue
        value = read_cell(cell)
        if value < 0:
            push_ready(run, address_of(activation))
            return False
        if not value:
            _ask_driver(run, activation)
            return False
        activation.slots[slot] = value
        release_any(run.context, cell)
    return True


@inlined
def _route(run: RunState, node: NodeInfo, activation: Activation, is_dead: bool) -> None:
    """Execute a node that only moves values, or one that is dead."""
    kind, outputs = node.kind, words(run.outputs)
    iteration = address_of(activation) - node.offset
    value = activation.slots[0] if node.input_count else 0
    if kind == SWITCH and not is_dead:
        predicate = activation.slots[1]
        if Value(predicate).rank:
            _ask_driver(run, activation)
            return
        taken = 1 if typed(Value(predicate).data, np.uint8)[0] else 0
        outputs[taken], outputs[1 - taken] = value, 0
        activation.slots[1] = 0
        release(run.context, predicate)
    elif kind == FORWARD:
        outputs[0] = value
    elif kind == MERGE and not is_dead:
        outputs[0], outputs[1] = value, words(node.params)[activation.request] if node.params else 0
    elif kind == VALUE:
        outputs[0] = 0 if is_dead else retain(node.detail)
    elif kind == ARGUMENT:
        outputs[0] = words(run.arguments)[node.detail]
        words(run.arguments)[node.detail] = 0
    if value:
        activation.slots[0] = 0
    if ENTER <= kind <= INVARIANT:
        enter(run, node, iteration, value)
    elif kind == NEXT_ITERATION:
        if value:
            go_round(run, node, iteration, value)
    elif kind == EXIT:
        if value:
            leave(run, node, iteration, value)
    elif kind == RESULT:
        words(run.results)[node.detail] = value
    else:
        activate(run, node, iteration, run.no_outputs if is_dead else run.outputs, is_dead)
    _count_executed(run, iteration)
