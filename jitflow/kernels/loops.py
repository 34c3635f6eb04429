"""The kernel of a compiled loop: it keeps the loop's state, and calls its members through the plan's table."""

from __future__ import annotations

from jitflow.codegen.looping.state import EXHAUSTED, FIRST_ARGUMENT, LoopState
from jitflow.graph.node import Node
from jitflow.kernels.choice import Choice, register_kernel
from jitflow.kernels.params import fields
from jitflow.kernels.table import OUT_OF_MEMORY, NodeInfo
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, WAITING, Call, Context
from jitflow.native.containers import Container, items_of, new_container
from jitflow.native.events import call_kernel
from jitflow.native.language import WORD, Struct, inlined, routine
from jitflow.native.primitives import address_of, atomic_load, atomic_store, call_address, size_of, words
from jitflow.native.unit import Unit
from jitflow.native.values import Value, new_buffer, release, release_any


class LoopParams(Struct):
    body: int
    value_count: int
    most_operands: int
    members: int  # the executable fills this one in


@register_kernel("_Loop _StatefulLoop")
def select_loop(node: Node) -> Choice:
    program = node.attrs["loop"].program
    body = Unit("jitflow.codegen.looping.emitter:loop_unit", program)
    params = fields(
        LoopParams, body=body, value_count=len(program.values), most_operands=program.most_operands, members=0
    )
    return Choice(Unit(run_loop), params)


@routine
def run_loop(address: int) -> int:
    call = Call(address)
    params = LoopParams(call.params)
    held = call.state if call.state else _new_state(call.context, params)
    if not held:
        return _end_run(call.context)
    state = LoopState(Value(items_of(held)[0]).data)
    inner = Call(address_of(state))
    inner.context = call.context
    # A member's own state is kept in the last item while the loop is stopped, so that it is freed with the rest.
    last = Container(held).count - 1
    inner.state, items_of(held)[last] = items_of(held)[last], 0
    status = state.member_status
    if status == WAITING:
        status = _settle(state, DONE)
    elif status == SUSPENDED:
        status = _call_kernel(state, NodeInfo(state.member))
    if status == DONE:
        status = call_address(params.body, address, address_of(state))
    if status == SUSPENDED or status == WAITING:  # noqa: SIM109
        items_of(held)[last] = inner.state
        call.state = held
    else:
        release_any(call.context, held)
        call.state = 0
    return _end_run(call.context) if status == EXHAUSTED else status


@inlined
def _end_run(context: int) -> int:
    """End the run for want of memory. No NumPy kernel can take a loop over, to try again or to say why."""
    atomic_store(Context(context).stop, OUT_OF_MEMORY)
    Context(context).fuel = -1
    return DECLINED


@inlined
def _new_state(context: int, params: LoopParams) -> int:
    held = new_container(context, 0, FIRST_ARGUMENT + params.most_operands + 2 * params.value_count + 1)
    room = new_buffer(context, size_of(LoopState) + params.value_count * WORD)
    if not held or not room:
        release_any(context, held)
        release_any(context, room)
        return 0
    items_of(held)[0] = room
    state = LoopState(Value(room).data)
    state.items, state.members, state.call_member = Value(held).data, params.members, address_of(_call_member)
    state.resume_point, state.member_status = 0, DONE
    Call(address_of(state)).inputs = state.items + FIRST_ARGUMENT * WORD
    return held


@routine
def _call_member(address: int, index: int, results: int) -> int:
    state, call = LoopState(address), Call(address)
    state.member = state.members + index * size_of(NodeInfo)
    member = NodeInfo(state.member)
    call.node, call.state = member.index, 0
    call.input_count, call.outputs, call.output_count = member.input_count, results, member.output_count
    return _call_kernel(state, member)


@inlined
def _call_kernel(state: LoopState, member: NodeInfo) -> int:
    kernel = atomic_load(member.kernel)
    if not kernel:
        return _settle(state, DECLINED)
    Call(address_of(state)).params = member.params
    return _settle(state, call_kernel(kernel, address_of(state), state.iteration))


@inlined
def _settle(state: LoopState, status: int) -> int:
    """Finish a call of one of the loop's members.

    A member that is done gives its arguments up. One that declines is left to Python.
    """
    call = Call(address_of(state))
    if status == DONE:
        arguments = words(call.inputs)
        for index in range(call.input_count):
            release(call.context, arguments[index])
            arguments[index] = 0
        call.state = 0
    else:
        for index in range(call.output_count):
            words(call.outputs)[index] = 0  # the slots own what they hold, and a kernel may have left anything there
        if status == DECLINED:
            Context(call.context).request, status = address_of(call), WAITING
    state.member_status = status
    return status
