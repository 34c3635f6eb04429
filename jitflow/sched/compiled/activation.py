"""Values along edges: pending and dead counts, and the queue of nodes that are ready."""

from __future__ import annotations

from jitflow.native.language import inlined, routine
from jitflow.native.primitives import size_of, words
from jitflow.native.values import release, retain
from jitflow.sched.compiled.layout import (
    CONTROL,
    LAST_USE,
    MERGE_CONTROL,
    ONE_DEAD,
    PENDING_MASK,
    TO_MERGE,
    TO_TRIGGER,
    UNUSED,
    Activation,
    EdgeInfo,
    Iteration,
    NodeInfo,
    RunState,
)

_MOST_SKIPPED = 16


@inlined
def push_ready(run: RunState, activation: int) -> None:
    Activation(activation).next = 0
    if run.first_ready:
        Activation(run.last_ready).next = activation
    else:
        run.first_ready = activation
    run.last_ready = activation


@inlined
def pop_ready(run: RunState) -> int:
    """Return the oldest ready activation, so that no loop starves another, or 0 if nothing is ready."""
    activation = run.first_ready
    if activation:
        run.first_ready = Activation(activation).next
    return activation


@routine
def shuffle_ready(run: RunState) -> None:
    run.shuffle = run.shuffle * 48271 % 2147483647
    for _ in range(run.shuffle % _MOST_SKIPPED if run.first_ready else 0):
        push_ready(run, pop_ready(run))


@inlined
def activate(run: RunState, node: NodeInfo, iteration: int, outputs: int, is_dead: bool) -> None:
    """Hand a node's outputs, and the references to them, to its successors in `iteration`."""
    values = words(outputs)
    activated = 0
    address = node.first_edge
    while address < node.end_edge:
        edge = EdgeInfo(address)
        address += size_of(EdgeInfo)
        flags = edge.flags
        value = 0 if edge.output == CONTROL else values[edge.output]
        if flags & UNUSED:
            if value:
                release(run.context, value)
            continue
        if value and not flags & LAST_USE:
            retain(value)
        target = Activation(iteration + edge.target)
        if flags & TO_MERGE:
            is_ready = _reach_merge(run, target, edge, value)
        else:
            count = target.count - 1
            if value:
                target.slots[edge.input] = value
            elif (is_dead or edge.output != CONTROL) and not flags & TO_TRIGGER:
                count += ONE_DEAD
            target.count = count
            is_ready = not count & PENDING_MASK
        if is_ready:
            push_ready(run, iteration + edge.target)
            activated += 1
    Iteration(iteration).outstanding += activated


@inlined
def _reach_merge(run: RunState, merge: Activation, edge: EdgeInfo, value: int) -> bool:
    """Return whether a Merge now fires, as it does once: with its control inputs, and one live input or all dead."""
    count = merge.count
    if edge.output == CONTROL:
        count -= MERGE_CONTROL
    elif not count & 1:
        if value:
            release(run.context, value)
        return False
    elif value:
        merge.slots[0], merge.request = value, edge.input
        count = (count & PENDING_MASK) - 1
    else:
        count += ONE_DEAD
        if count >= NodeInfo(merge.node).detail * ONE_DEAD:
            count -= 1
    merge.count = count
    return not count & PENDING_MASK
