"""Makes a loop hand some of its tensors to a stream, in the order of its iterations.

A new loop variable, the token, goes round only once the `_Emit` node has run, and that node waits for the token. So
values leave in order, and a slow reader holds the loop back. In nested loops the token passes through every level.
"""

from __future__ import annotations

from dataclasses import replace

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.graph.frames import Frame, Frames, find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.loops import variable_leaving_by
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import ancestors, by_index, forward_producers
from jitflow.ops.flow.emit import EMIT
from jitflow.passes.edits import add_in_place_of
from jitflow.passes.loop_tokens import LoopToken
from jitflow.passes.prune import TARGET_ATTR, Request, prune
from jitflow.passes.unsupported import find_unsupported


def prune_for_stream(graph: DataflowGraph, frames: Frames, request: Request) -> DataflowGraph:
    """Prune, and mark each streamed tensor with an `_Emit` of its own until functions are inlined."""
    ports = [graph._port(name) for name in request.streamed]
    loops = {loop for port in ports for loop in frames.of_outputs(port.node).nest}
    # A loop runs as it was written: with its test, and with its side effects, which others wait for by control edges.
    tests = [node for loop in loops for node in loop.tests]
    effects = [node for loop in loops for node in loop.exits if any(edge.is_control for edge in node.out_edges)]
    needed = [node.name for node in [port.node for port in ports] + tests + effects]
    pruned = prune(graph, frames, replace(request, targets=(*request.targets, *needed)))
    for name in set(needed) - set(request.targets):
        if name in pruned:
            del pruned._node(name).attrs[TARGET_ATTR]
    for index, port in enumerate(ports):
        if port.node.name not in pruned:
            raise _not_in_loop(port.name)
        copy, attrs = pruned._node(port.node.name), {"T": (port.dtype or dtypes.variant,), "index": index}
        add_in_place_of(copy, EMIT, [Port(copy, port.slot)], {**attrs, "_tensor": port.name})
    return pruned


def emit_in_order(graph: DataflowGraph) -> None:
    """Replace the marks by one `_Emit` of all the streamed tensors."""
    if find_unsupported(graph).ops:
        return  # the run is about to be refused
    marks = by_index(graph, EMIT)
    frames = find_frames(graph)
    values, loops = zip(*(_emitted(mark, frames) for mark in marks), strict=True)
    for mark, loop in zip(marks, loops, strict=True):
        if loop is not loops[0]:
            names = marks[0].attrs["_tensor"], mark.attrs["_tensor"]
            message = f"'{names[0]}' is in {loops[0]} and '{names[1]}' in {loop}, but a stream follows one loop"
            raise InvalidArgumentError(message, names[1].rpartition(":")[0])
    has_result = any(frames.of[mark] is frames.root for mark in marks)
    for mark in marks:
        graph.remove_node(mark)
    nest = loops[0].nest
    levels: list[tuple[LoopToken, Node]] = []  # each loop's token, and a node that is live when it has arrived
    for loop, inner in zip(nest, [*nest[1:], None], strict=True):
        if not (test := loop.test):
            message = f"{loop} cannot be streamed: it needs a variable and just one LoopCond"
            raise UnimplementedError(message, loop.enters[0].name)
        token = LoopToken(loop, test, [arrival for _, arrival in levels[-1:]], test._assigned_device)
        awaited = inner.variable_enters if inner else [port.node for port in values]
        # The loop's test, and what it reads, run once more than the body does.
        is_in_body = (has_result and not inner) or test in ancestors(awaited, forward_producers)
        levels.append((token, token.body if is_in_body else token.head))
    done = add_in_place_of(values[0].node, EMIT, values, {}, [levels[-1][1]])
    for token, arrival in reversed(levels):
        trigger = token.add("ControlTrigger", [], {}, [done])  # the values may be in a branch that is not taken
        done = token.close_in_head(trigger) if arrival is token.head else token.close_in_body([trigger])


def _emitted(mark: Node, frames: Frames) -> tuple[Port, Frame]:
    """Return the tensor to emit and its loop. For a result, that is its variable's updated value."""
    port, name = mark.inputs[0], mark.attrs["_tensor"]
    if port.dtype in (dtypes.resource, dtypes.variant):
        raise InvalidArgumentError(f"'{name}' is a {port.dtype} handle, which cannot be streamed", port.node.name)
    if frames.of[mark] is not frames.root:
        return port, frames.of[mark]
    while port.node._node_class is NodeClass.IDENTITY or port.node.op == "IdentityN":
        port = port.node.inputs[port.slot]
    if variable := variable_leaving_by(port):
        return variable.updated, frames.of[variable.merge]
    raise _not_in_loop(name)


def _not_in_loop(name: str) -> InvalidArgumentError:
    message = (
        f"'{name}' cannot be streamed: it is neither inside a loop nor a while_loop's result. "
        "Stream a tensor that the loop's body makes, and pass this one as fetches="
    )
    return InvalidArgumentError(message, name.rpartition(":")[0])
