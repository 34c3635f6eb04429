"""A run's native state from start to end.

A plan keeps a few idle runs for their memory. Any thread takes one from a slot, or puts one in, by compare-and-swap.
"""

from __future__ import annotations

from jitflow.native.calls import Call, Context
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.memory import ALIGNMENT, CONTEXT_SPARE_BYTES, empty_free_lists
from jitflow.native.primitives import (
    address_of,
    aligned_alloc,
    atomic_add,
    atomic_load,
    compare_swap,
    flush_denormals,
    free,
    restore_float_mode,
    size_of,
    words,
    zero_bytes,
)
from jitflow.native.values import release_any
from jitflow.sched.compiled.activation import push_ready
from jitflow.sched.compiled.drain import drain
from jitflow.sched.compiled.frames import discard_frames, new_frame, retire_iterations
from jitflow.sched.compiled.inter_op import free_helpers
from jitflow.sched.compiled.layout import MOST_IDLE_RUNS, Frame, Iteration, PlanInfo, RunState


@routine
def open_run(plan_address: int) -> int:
    """Return a run that is ready to be given its arguments and drained, or 0 if memory has run out."""
    address = _take_idle_run(plan_address)
    return start_run(address if address else new_run(plan_address))


@inlined
def _take_idle_run(plan_address: int) -> int:
    """Return a run that the plan had kept, or 0."""
    slots = address_of(PlanInfo(plan_address).idle_runs)
    for index in range(MOST_IDLE_RUNS):
        address = atomic_load(slots + index * WORD)
        if address and compare_swap(slots + index * WORD, address, 0):
            return address
    return 0


@routine
def start_run(address: int) -> int:
    if not address:
        return 0
    run = RunState(address)
    plan = PlanInfo(run.plan)
    run.first_ready = run.heavy = run.first_request = run.shuffle = 0
    words(run.stop)[0] = words(run.attention)[0] = 0
    run.root = new_frame(run, plan.root, 0)
    if not run.root:
        free_run(address)
        return 0
    iteration = Frame(run.root).oldest
    Iteration(iteration).outstanding = plan.ready_count
    for index in range(plan.ready_count):
        push_ready(run, iteration + words(plan.first_ready)[index])
    if not plan.ready_count:
        retire_iterations(run, run.root)
    return address


@routine
def new_run(plan_address: int) -> int:
    plan = PlanInfo(plan_address)
    arrays = (2 * plan.most_outputs + plan.feed_count + plan.result_count) * WORD
    size = (size_of(RunState) + size_of(Context) + size_of(Call) + arrays + ALIGNMENT) & -ALIGNMENT
    address = aligned_alloc(ALIGNMENT, size)
    if not address:
        return 0
    zero_bytes(address, size)
    run = RunState(address)
    run.plan = plan_address
    run.context = address + size_of(RunState)
    run.call = run.context + size_of(Context)
    run.outputs = run.call + size_of(Call)
    run.no_outputs = run.outputs + plan.most_outputs * WORD
    run.arguments = run.no_outputs + plan.most_outputs * WORD
    run.results = run.arguments + plan.feed_count * WORD
    context, call = Context(run.context), Call(run.call)
    context.heap, context.pool, context.threads = plan.heap, plan.pool, plan.threads
    context.stop, context.spare_bytes, context.step_lock = run.stop, CONTEXT_SPARE_BYTES, plan.step_lock
    call.context, call.outputs = run.context, run.outputs
    return address


@routine
def set_limits(address: int, fuel: int, time_slice: int, longest: int) -> None:
    run = RunState(address)
    context = Context(run.context)
    run.slice, run.deadline = time_slice, 0
    context.fuel, context.longest, context.refused = fuel, longest, 0


@routine
def advance(address: int, fuel: int, time_slice: int, longest: int) -> int:
    """Set a run's limits and drain it. This is how compiled code enters the drain."""
    set_limits(address, fuel, time_slice, longest)
    float_mode = flush_denormals()
    status = drain(address)
    restore_float_mode(float_mode)
    return status


@routine
def close_run(address: int) -> None:
    """Release all that a run holds, finished or not, and keep its memory for the next."""
    run = RunState(address)
    _release_values(run)
    slots = address_of(PlanInfo(run.plan).idle_runs)
    for index in range(MOST_IDLE_RUNS):
        if not atomic_load(slots + index * WORD) and compare_swap(slots + index * WORD, 0, address):
            return
    free_run(address)


@routine
def _release_values(run: RunState) -> None:
    if run.root:
        discard_frames(run)
    release_steps(run)
    held = words(run.arguments)
    for index in range(PlanInfo(run.plan).feed_count + PlanInfo(run.plan).result_count):
        if held[index]:
            release_any(run.context, held[index])
            held[index] = 0


@inlined
def release_steps(run: RunState) -> None:
    """Give back the run's share of the step lock, so that a step that it left open holds no save up."""
    context = Context(run.context)
    if atomic_load(context.open_steps):
        atomic_add(context.step_lock, -atomic_load(context.open_steps))
        words(context.open_steps)[0] = 0
    context.committed_steps = context.is_ending = 0


@routine
def free_run(address: int) -> None:
    run = RunState(address)
    _release_values(run)
    free_helpers(run)
    empty_free_lists(run.context)
    free(address)


def free_idle_runs(plan_address: int) -> None:
    while address := _take_idle_run(plan_address):
        free_run(address)
