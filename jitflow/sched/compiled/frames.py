"""Frames and their iterations: entering, advancing, leaving and clearing them."""

from __future__ import annotations

from jitflow.kernels.table import OUT_OF_MEMORY
from jitflow.native.calls import Context
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.memory import class_of, give_block, take_block
from jitflow.native.primitives import address_of, atomic_store, copy_bytes, size_of, words, zero_bytes
from jitflow.native.values import release_any, retain
from jitflow.sched.compiled.activation import activate
from jitflow.sched.compiled.layout import (
    DEAD,
    EMPTY,
    INVARIANT,
    Activation,
    Frame,
    FrameInfo,
    Iteration,
    NodeInfo,
    RunState,
)


@inlined
def _frame_bytes(info: FrameInfo) -> int:
    return size_of(Frame) + info.exits_end * WORD


@routine
def _allocate(run: RunState, size: int) -> int:
    block = take_block(run.context, class_of(size))
    if not block:
        atomic_store(run.stop, OUT_OF_MEMORY)
        Context(run.context).fuel = -1
    return block


@routine
def _free(run: RunState, block: int, size: int) -> None:
    give_block(run.context, block, class_of(size))


@routine
def new_frame(run: RunState, info_address: int, parent: int) -> int:
    """Return a frame with its first iteration, or 0 if memory has run out, which stops the run."""
    info = FrameInfo(info_address)
    address = _allocate(run, _frame_bytes(info))
    if not address:
        return 0
    zero_bytes(address, _frame_bytes(info))
    frame = Frame(address)
    frame.info, frame.parent, frame.pending_enters = info_address, parent, info.enter_count
    if add_iteration(run, frame):
        return address
    _free(run, address, _frame_bytes(info))
    return 0


@routine
def add_iteration(run: RunState, frame: Frame) -> int:
    """Start an iteration, with the values that were held back for it and the invariants that have arrived."""
    info = FrameInfo(frame.info)
    address = _allocate(run, info.iteration_bytes)
    if not address:
        return 0
    copy_bytes(address, info.template, info.iteration_bytes)
    Iteration(address).frame, Iteration(address).number = address_of(frame), frame.started
    frame.started += 1
    if frame.oldest:
        Iteration(frame.newest).next = address
    else:
        frame.oldest = address
    frame.newest = address
    frame.live_iterations += 1
    for slot in range(info.nexts_end if frame.has_deferred else info.invariants_end):
        held = frame.slots[slot]
        if held != EMPTY:
            if slot >= info.invariants_end:
                frame.slots[slot] = EMPTY
            elif held != DEAD:
                retain(held)
            deliver(run, NodeInfo(words(info.slot_nodes)[slot]), address, 0 if held == DEAD else held)
    frame.has_deferred = 0
    return address


@routine
def deliver(run: RunState, node: NodeInfo, iteration: int, value: int) -> None:
    words(run.outputs)[0] = value
    activate(run, node, iteration, run.outputs, value == 0)


@routine
def enter(run: RunState, node: NodeInfo, iteration: int, value: int) -> None:
    link = words(iteration + FrameInfo(node.frame).link)
    if not link[0]:
        link[0] = new_frame(run, node.frame, iteration)
        if not link[0]:
            release_any(run.context, value)
            return
        Iteration(iteration).outstanding += 1
    frame = Frame(link[0])
    # The first iteration lasts until every Enter has run, so it and all later ones are still there.
    if node.kind == INVARIANT:
        frame.slots[node.detail] = value if value else DEAD
        inner = frame.oldest
        while inner:
            deliver(run, node, inner, retain(value) if value else 0)
            inner = Iteration(inner).next
    else:
        deliver(run, node, frame.oldest, value)
    frame.pending_enters -= 1
    retire_iterations(run, link[0])


@routine
def leave(run: RunState, node: NodeInfo, iteration: int, value: int) -> None:
    """Pass a live value out of its loop. An Exit has one value: if an odd graph gives it more, the first counts."""
    frame = Frame(Iteration(iteration).frame)
    if frame.slots[node.detail] == EMPTY:
        frame.slots[node.detail] = DEAD
        deliver(run, node, frame.parent, value)
    else:
        release_any(run.context, value)


@routine
def go_round(run: RunState, node: NodeInfo, iteration: int, value: int) -> None:
    """Pass a live value to the next iteration, or hold it back while too many are under way."""
    current = Iteration(iteration)
    frame = Frame(current.frame)
    following = current.next
    if not following and frame.live_iterations < FrameInfo(frame.info).parallel_iterations and not frame.is_held:
        following = add_iteration(run, frame)
    if following:
        deliver(run, node, following, value)
    else:
        frame.slots[node.detail], frame.has_deferred = value, 1


@routine
def retire_iterations(run: RunState, address: int) -> None:
    """Free the oldest iterations that are done, then the frame if none is left, and so on outwards."""
    while address:
        frame = Frame(address)
        while frame.oldest and not frame.pending_enters and not Iteration(frame.oldest).outstanding:
            done = frame.oldest
            frame.oldest = Iteration(done).next
            frame.live_iterations -= 1
            _free_iteration(run, FrameInfo(frame.info), done)
            if frame.has_deferred and not frame.is_held and not add_iteration(run, frame):
                return
        if frame.oldest or frame.has_deferred:
            return
        address = _close_frame(run, frame)


@routine
def _close_frame(run: RunState, frame: Frame) -> int:
    """Make the Exits that gave no value dead, and return the parent's frame."""
    info, parent = FrameInfo(frame.info), frame.parent
    for slot in range(info.nexts_end, info.exits_end):
        if frame.slots[slot] == EMPTY:
            deliver(run, NodeInfo(words(info.slot_nodes)[slot]), parent, 0)
    free_frame(run, frame)
    if not parent:
        run.root = 0
        return 0
    words(parent + info.link)[0] = 0
    Iteration(parent).outstanding -= 1
    return Iteration(parent).frame


@routine
def free_frame(run: RunState, frame: Frame) -> None:
    info = FrameInfo(frame.info)
    for slot in range(info.nexts_end):
        if frame.slots[slot] != DEAD:
            release_any(run.context, frame.slots[slot])
    _free(run, address_of(frame), _frame_bytes(info))


@inlined
def _free_iteration(run: RunState, info: FrameInfo, iteration: int) -> None:
    if Iteration(iteration).executed != info.node_count:
        _release_held(run, info, iteration)
    _free(run, iteration, info.iteration_bytes)


@routine
def _release_held(run: RunState, info: FrameInfo, iteration: int) -> None:
    """Release the inputs of the nodes that never ran."""
    for index in range(info.node_count):
        node = NodeInfo(info.first_node + index * size_of(NodeInfo))
        activation = Activation(iteration + node.offset)
        release_any(run.context, activation.state)
        for slot in range(node.input_count):
            release_any(run.context, activation.slots[slot])


@routine
def discard_frames(run: RunState) -> None:
    """Free all that an unfinished run holds in its frames."""
    waiting = run.root
    run.root = 0
    while waiting:
        frame = Frame(waiting)
        info, waiting = FrameInfo(frame.info), frame.next
        while frame.oldest:
            iteration = frame.oldest
            frame.oldest = Iteration(iteration).next
            for index in range(info.child_count):
                child = Iteration(iteration).children[index]
                if child:
                    Frame(child).next, waiting = waiting, child
            _free_iteration(run, info, iteration)
        free_frame(run, frame)
