"""On-stack replacement: hands a running loop over to faster code at an iteration boundary.

The faster code is the loop's continuation (`passes/continuation.py`). Its top level becomes a frame in the place of the
loop's own, in the same run: its arguments are the values that wait for the next iteration, and its results leave
along the edges of the loop's Exits. So requests, steps, streams, errors and cancellation need nothing new.
"""

from __future__ import annotations

from typing import Any

from jitflow.graph.frames import Frame as Loop
from jitflow.graph.loops import nodes_within
from jitflow.native.arrays import shape_of
from jitflow.native.primitives import address_of, words
from jitflow.native.values import CONTAINER, OBJECT, Value, retain
from jitflow.ops.static import compatible
from jitflow.sched.compiled import layout
from jitflow.sched.compiled.activation import push_ready
from jitflow.sched.compiled.frames import add_iteration, deliver, free_frame, new_frame, retire_iterations
from jitflow.sched.compiled.layout import DEAD, EMPTY, Frame, FrameInfo, Iteration
from jitflow.sched.executable import Executable


class Replacement:
    """A loop's continuation, wired into the executable whose runs it may take over."""

    def __init__(self, running: Executable, loop: Loop, continuation: Executable) -> None:
        old, new = running.tables, continuation.tables
        self.has_awaits = any(node._definition and node._definition.is_async for node in nodes_within([loop]))
        self._continuation = continuation  # it owns the memory at the addresses below
        self._root = root = FrameInfo(new.frame_rows.address())
        self._arguments = [
            (
                old.info_of(running.graph._node(node.attrs["_tensor"])).detail,
                new.info_of(node),
                node.attrs["shape"].dims,
            )
            for node in continuation.feeds
        ]
        taken = {info.offset for _, info, _ in self._arguments}
        self._first_ready = [offset for offset in new.first_ready if offset not in taken]
        results = [new.info_of(node) for node in continuation.fetches]
        for slot, (result, exit_node) in enumerate(zip(results, loop.exits, strict=True)):
            way_out = old.info_of(exit_node)
            result.kind, result.detail = layout.EXIT, slot
            result.first_edge, result.end_edge = way_out.first_edge, way_out.end_edge
        root.exits_end, root.slot_nodes = len(results), new.keep(map(address_of, results))
        root.link = FrameInfo(old.frame_rows.address(old.frames.index(loop))).link
        running.adopt(continuation)

    def fits(self, frame: Frame) -> bool:
        """Return whether a loop between two iterations has all its values, in the shapes that the code expects."""
        held = [frame.slots[slot] for slot in range(FrameInfo(frame.info).nexts_end)]
        if EMPTY in held or DEAD in held or has_begun_to_exit(frame):
            return False
        return all(
            Value(held[slot]).flags & (CONTAINER | OBJECT) or compatible(shape, shape_of(held[slot]))
            for slot, _, shape in self._arguments
        )

    def take_over(self, run: Any, frame: Frame) -> None:
        """Put the continuation in the place of a frame that `fits`. The run must not be executing."""
        address = new_frame(run, address_of(self._root), frame.parent)
        if not address:
            return  # memory has run out, which has stopped the run
        words(frame.parent + self._root.link)[0] = address
        iteration = Frame(address).oldest
        Iteration(iteration).number = frame.started  # errors count the continuation's iterations from here
        Iteration(iteration).outstanding = len(self._first_ready)
        for offset in self._first_ready:
            push_ready(run, iteration + offset)
        for slot, argument, _ in self._arguments:
            deliver(run, argument, iteration, retain(frame.slots[slot]))
        free_frame(run, frame)
        retire_iterations(run, address)


def has_begun_to_exit(frame: Frame) -> bool:
    """Return whether a loop's last iteration has begun, and has given a result."""
    info = FrameInfo(frame.info)
    return any(frame.slots[slot] != EMPTY for slot in range(info.nexts_end, info.exits_end))


def release_hold(run: Any, frame: Frame) -> None:
    """Let a held loop go on as it is."""
    frame.is_held = 0
    if frame.has_deferred and frame.live_iterations < FrameInfo(frame.info).parallel_iterations:
        add_iteration(run, frame)
        retire_iterations(run, address_of(frame))
