"""Independent kernels on the pool's threads, each with a context of its own.

This is for kernels that take long but do not split their own work, such as compiled loops of small ops. They are
stateless, so their inputs are all that they can have in common.
"""

from __future__ import annotations

from jitflow.native.calls import Call, Context
from jitflow.native.containers import share
from jitflow.native.events import call_kernel, merge_log, open_log, room_in_log
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.memory import CONTEXT_SPARE_BYTES, empty_free_lists
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, atomic_load, size_of, zero_bytes
from jitflow.native.values import Value, is_reusable, new_buffer, release_any
from jitflow.sched.compiled.layout import Activation, Iteration, NodeInfo, PlanInfo, RunState

LEAST_SOLO_WORK = 30_000
_FUEL = 500_000  # enough that handing the work out costs little


class Helper(Struct):
    activation: int
    status: int
    call: Words = inline_words(Call.BYTES // WORD)
    context: Words = inline_words(Context.BYTES // WORD)
    outputs: Words = inline_words()


@inlined
def prepare_call(call: Call, node: NodeInfo, activation: Activation) -> None:
    call.params, call.node = node.params, node.index
    call.inputs, call.input_count, call.output_count = address_of(activation.slots), node.input_count, node.output_count
    call.state, activation.state = activation.state, 0


@inlined
def iteration_number(activation: Activation) -> int:
    return Iteration(address_of(activation) - NodeInfo(activation.node).offset).number


@inlined
def _helper_bytes(run: RunState) -> int:
    # Whole cache lines, since each helper is written by another thread.
    return (size_of(Helper) + PlanInfo(run.plan).most_outputs * WORD + 127) & -128


@inlined
def helper_at(run: RunState, index: int) -> Helper:
    return Helper(Value(run.helpers).data + index * _helper_bytes(run))


@routine
def run_in_parallel(run: RunState) -> int:
    """Call some of the heavy kernels at once, and return how many: 0 if there are not several."""
    context = Context(run.context)
    if not Activation(run.heavy).next or not (run.helpers or _add_helpers(run)):
        return 0
    count = 0
    while run.heavy and count < context.threads:
        _prepare_helper(run, helper_at(run, count), Activation(run.heavy))
        run.heavy = Activation(run.heavy).next
        count += 1
    parallel_for(run.context, address_of(_call_helper), address_of(run), count, count * _FUEL)
    for index in range(count):
        helper_context = Context(address_of(helper_at(run, index).context))
        context.refused = max(context.refused, helper_context.refused)
        context.fuel -= _FUEL - helper_context.fuel
        if helper_context.events:
            merge_log(run.context, address_of(helper_context))
    return count


@inlined
def _prepare_helper(run: RunState, helper: Helper, activation: Activation) -> None:
    node, context = NodeInfo(activation.node), Context(address_of(helper.context))
    for slot in range(node.input_count):
        if not is_reusable(activation.slots[slot]):
            share(activation.slots[slot])
    prepare_call(Call(address_of(helper.call)), node, activation)
    helper.activation = address_of(activation)
    if Context(run.context).events:
        open_log(address_of(context), room_in_log(run.context))
    context.fuel, context.longest, context.refused = _FUEL, Context(run.context).longest, 0


@routine
def _call_helper(run: int, index: int, worker: int) -> None:
    helper = helper_at(RunState(run), index)
    activation = Activation(helper.activation)
    kernel = atomic_load(NodeInfo(activation.node).kernel)
    helper.status = call_kernel(kernel, address_of(helper.call), iteration_number(activation))


@routine
def _add_helpers(run: RunState) -> bool:
    own = Context(run.context)
    run.helpers = new_buffer(run.context, own.threads * _helper_bytes(run))
    if not run.helpers:
        return False
    zero_bytes(Value(run.helpers).data, Value(run.helpers).size)
    for index in range(own.threads):
        helper = helper_at(run, index)
        context, call = Context(address_of(helper.context)), Call(address_of(helper.call))
        context.heap, context.stop, context.threads, context.spare_bytes = own.heap, own.stop, 1, CONTEXT_SPARE_BYTES
        call.context, call.outputs = address_of(context), address_of(helper.outputs)
    return True


@routine
def free_helpers(run: RunState) -> None:
    if run.helpers:
        for index in range(Context(run.context).threads):
            empty_free_lists(address_of(helper_at(run, index).context))
        release_any(run.context, run.helpers)
