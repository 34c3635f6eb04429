"""Puts a run's native state into words. The run must not be executing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from jitflow import dtypes
from jitflow.codegen.looping.state import FIRST_ARGUMENT, LoopState
from jitflow.graph.node import Node, NodeClass
from jitflow.native.arrays import shape_of
from jitflow.native.calls import Call
from jitflow.native.containers import Container, items_of
from jitflow.native.values import CONSTANT, CONTAINER, OBJECT, Value, byte_count
from jitflow.ops.state.layout import FIRST, STACK, TENSOR_ARRAY, TENSOR_LIST, kind_of
from jitflow.sched.compiled import layout
from jitflow.sched.compiled.layout import Activation, Frame, FrameInfo, Iteration, NodeInfo, RunState
from jitflow.sched.tables import Tables, members_of

_MOST_LINES = 12
_SEQUENCES = (TENSOR_ARRAY, TENSOR_LIST, STACK)

Waits = Mapping[int, tuple[Node, str]]  # by activation: the node whose async kernel is under way, and what it awaits


def iteration_of(activation: int) -> int:
    return activation - NodeInfo(Activation(activation).node).offset


def is_continuation(frame: int) -> bool:
    """Return whether a frame has replaced a loop. Its one iteration has the number of the first that it runs."""
    return bool(Frame(frame).parent) and not FrameInfo(Frame(frame).info).enter_count


def position(tables: Tables, iteration: int, inner: Sequence[tuple[str, int]] = ()) -> list[tuple[str, int]]:
    """Return the name of each loop around an iteration and its count there, innermost first, after those `inner`."""
    loops = list(inner)
    while (frame := Frame(Iteration(iteration).frame)).parent:
        number = Iteration(iteration).number
        if not is_continuation(Iteration(iteration).frame):
            loops.append((tables.frames[FrameInfo(frame.info).index].name, number))
        elif loops:
            loops[-1] = loops[-1][0], loops[-1][1] + number
        iteration = frame.parent
    return loops


def position_of_request(tables: Tables, address: int) -> list[tuple[str, int]]:
    """Return a request's `position`, and that within a compiled loop if Python is to run one of its members."""
    activation = Activation(address)
    if activation.request == layout.ANSWERED_BY_DRIVER:
        return position(tables, iteration_of(address))
    loop, member = tables.nodes[NodeInfo(activation.node).index], tables.nodes[Call(activation.request).node]
    counters = LoopState(activation.request).registers
    inner = [(name, counters[value]) for name, value in loop.attrs["loop"].positions[member]]
    return position(tables, iteration_of(address), inner)


def position_text(loops: list[tuple[str, int]]) -> str:
    return ", ".join(f"in iteration {number} of loop '{name}'" for name, number in loops)


def describe_run(tables: Tables, run: int, waits: Waits, *, in_full: bool) -> list[str]:
    """Return lines on what async kernels wait for, on each live iteration, and on each node that holds inputs."""
    lines: list[str] = []
    awaiting: list[str] = []
    for iteration in _iterations(RunState(run).root):
        where = position_text(position(tables, iteration))
        nodes = _describe_iteration(tables, iteration, None if in_full else _MOST_LINES)
        if where or nodes:
            lines += [f"{where or 'at the top level'}:", *(f"  {line}" for line in nodes)]
        awaiting += _describe_waits(tables, iteration, waits)
    if in_full or len(lines) <= 4 * _MOST_LINES:
        return awaiting + lines
    return [*awaiting, *lines[: 4 * _MOST_LINES], f"and {len(lines) - 4 * _MOST_LINES} more lines"]


def _describe_waits(tables: Tables, iteration: int, waits: Waits) -> Iterator[str]:
    """Yield the waits of the live requests. Another thread may have moved the run on since `waits` was made."""
    for node, address in activations_in(tables, iteration) if waits else ():
        if address in waits and Activation(address).state and Activation(address).request:
            node, reason = waits[address]
            where = position_text(position_of_request(tables, address))
            yield " ".join(filter(None, [f"'{node.name}' ({node.op})", where, f"waits for {reason}"]))


def activations_in(tables: Tables, iteration: int) -> Iterator[tuple[Node, int]]:
    info = FrameInfo(Frame(Iteration(iteration).frame).info)
    for row in range(info.first_node, info.first_node + info.node_count * NodeInfo.BYTES, NodeInfo.BYTES):
        yield tables.nodes[NodeInfo(row).index], iteration + NodeInfo(row).offset


def _iterations(root: int) -> Iterator[int]:
    frames = [root] if root else []
    for address in frames:
        frame = Frame(address)
        iteration = frame.oldest
        while iteration:
            yield iteration
            frames += filter(None, (Iteration(iteration).children[i] for i in range(FrameInfo(frame.info).child_count)))
            iteration = Iteration(iteration).next


def _describe_iteration(tables: Tables, iteration: int, most: int | None) -> list[str]:
    frame = Frame(Iteration(iteration).frame)
    info = FrameInfo(frame.info)
    lines = []
    if frame.pending_enters and iteration == frame.oldest:
        lines.append(f"the loop waits for {frame.pending_enters} of its inputs: {_late_enters(tables, frame)}")
    if frame.has_deferred and iteration == frame.newest:
        lines.append(f"the next iteration is held back, as parallel_iterations is {info.parallel_iterations}")
    first = Iteration(iteration).number if is_continuation(Iteration(iteration).frame) else 0
    for node, address in activations_in(tables, iteration):
        if len(lines) == most:
            break
        if line := _describe_node(node, Activation(address), first):
            lines.append(line)
    return lines


def _late_enters(tables: Tables, frame: Frame) -> str:
    def is_late(enter: Node) -> bool:
        return bool(Activation(frame.parent + tables.info_of(enter).offset).count & layout.PENDING_MASK)

    enters = tables.frames[FrameInfo(frame.info).index].enters
    return ", ".join(f"'{enter.inputs[0].name}'" for enter in enters if is_late(enter))


def _describe_node(node: Node, activation: Activation, first_iteration: int) -> str:
    slots = [activation.slots[slot] for slot in range(NodeInfo(activation.node).input_count)]
    is_in_loop = members_of(node) and activation.state and activation.request != layout.ANSWERED_BY_DRIVER
    handles = dict.fromkeys(slots + _items(activation.state)[FIRST_ARGUMENT:]) if is_in_loop else slots
    held = [describe_value(handle) for handle in handles if handle and not Value(handle).flags & CONSTANT]
    if not held and not activation.state:
        return ""
    if is_in_loop:
        registers = LoopState(Value(_items(activation.state)[0]).data).registers
        doing = (
            f"is a compiled loop, in iteration {first_iteration + registers[node.attrs['loop'].program.loop.counter]}"
        )
    elif not activation.count & layout.PENDING_MASK:
        doing = "is under way" if activation.state else "is ready"
    elif missing := [port.name for port, handle in zip(node.inputs, slots, strict=False) if not handle]:
        doing = "waits for " + ", ".join(f"'{name}'" for name in missing)
    else:
        kind = "its other inputs" if node._node_class is NodeClass.MERGE else "its control inputs"
        doing = f"waits for {kind}, among " + ", ".join(f"'{source.name}'" for source in node.control_inputs)
    return f"'{node.name}' ({node.op}) {doing}" + (f"; holds {', '.join(held)}" if held else "")


def _items(container: int) -> list[int]:
    return [items_of(container)[index] for index in range(Container(container).count)]


def describe_value(handle: int) -> str:
    value = Value(handle)
    if kind_of(handle) in _SEQUENCES:
        # The lock is not taken: a shared list is never changed in place, and the run's own are not being changed.
        tensors = [item for item in _items(handle)[FIRST:] if item > 0 and not Value(item).flags & (CONTAINER | OBJECT)]
        return f"a list of {len(tensors)} tensors ({sum(map(byte_count, tensors))} bytes)"
    if value.flags & (CONTAINER | OBJECT):
        return "a handle"
    return f"{dtypes.from_code(value.dtype)}{list(shape_of(handle))} ({byte_count(handle)} bytes)"
