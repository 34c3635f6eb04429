"""Replaces each call, `If`, `Case` and `While` in a pruned graph by the nodes of its functions that the run needs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from operator import attrgetter

from jitflow.errors import OpError
from jitflow.graph.function_bodies import RUNS_ALL_ATTR, Bodies, Instruction, arg_types, check_arity
from jitflow.graph.function_needs import Needs
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inlining import Site
from jitflow.graph.node import CONTROL_SLOT, Node, NodeClass, Port
from jitflow.graph.order import ancestors, topological_order
from jitflow.graph.scopes import Scope, is_present
from jitflow.ops.attrs import FunctionAttr
from jitflow.ops.environment import stream_starts, with_stream_starts
from jitflow.passes.edits import add_in_place_of, control_anchor, remove_with_inputs
from jitflow.passes.prune import TARGET_ATTR
from jitflow.passes.rules.identities import remove_bool_casts


def inline_functions(graph: DataflowGraph, make_bodies: type[Bodies] = Bodies) -> bool:
    """Inline every call, and return whether there was any."""
    if not graph._library.loaders:
        return False
    bodies, order = make_bodies(graph), topological_order(graph.nodes)
    instrs = {node: _instr(bodies, node) for node in order}
    calls = [node for node in order if instrs[node].callees]
    needs = Needs(is_read_only=not any(instr.writes for instr in instrs.values()))
    controlled = ancestors([node for node in order if node._is_control_flow], attrgetter("out_nodes"))
    # Users first, so that each call knows which of its outputs are still read.
    added = [
        node
        for call in reversed(calls)
        if is_present(call)
        for node in _inline(call, instrs[call], needs, call in controlled)
    ]
    if any(node.op == "ToBool" for node in added):
        remove_bool_casts(graph)
    remove_with_inputs(
        graph,
        [node for node in added if node._node_class is NodeClass.EXIT and not node.out_edges and is_present(node)],
    )
    return bool(calls)


def call_name(function: FunctionAttr) -> str:
    """Return the name of the call in `graph_of_call`, with which the names of its inlined nodes start."""
    return re.sub(r"\W", "_", f"call_{function.name}", flags=re.ASCII)


def graph_of_call(base: DataflowGraph, function: FunctionAttr, device: str) -> DataflowGraph:
    """Return a placed graph of one call of a function of `base`, with its inputs fed and its outputs fetched."""
    graph, called = base.copy([]), base._library.function(function.name)
    inputs, outputs = arg_types(called.inputs, function.attrs), arg_types(called.outputs, function.attrs)
    feeds = [
        graph.add_node("_Arg", [], {"index": k, "T": dtype, "_tensor": f"input_{k}:0"})
        for k, dtype in enumerate(inputs)
    ]
    attrs = {"f": function, "Tout": outputs, TARGET_ATTR: True, RUNS_ALL_ATTR: True}
    call = graph.add_node(
        "StatefulPartitionedCall",
        [Port(feed, 0) for feed in feeds],
        attrs,
        name=call_name(function),
    )
    for slot in range(len(outputs)):
        graph.add_node("_Retval", [Port(call, slot)], {"index": slot, "_tensor": Port(call, slot).name})
    for node in graph.nodes:
        node._assigned_device = device
    inline_functions(graph)
    return graph


def _instr(bodies: Bodies, node: Node) -> Instruction:
    try:
        instr = bodies.instr(node.name, node.op, node.attrs)
        check_arity(instr, len(node.inputs))
    except OpError as error:
        raise node._error(error.message, type(error)) from None
    if instr.callees and instr.callees[-1].output_types != node._output_types:
        given = ", ".join(map(str, instr.callees[-1].output_types))
        raise node._error(f"its outputs differ from those of function '{instr.callees[-1].name}', which are ({given})")
    return instr


class CallScope(Scope):
    """Makes all the nodes of a call wait for `pivot`, if there is one."""

    def __init__(self, graph: DataflowGraph, pivot: Node | None) -> None:
        super().__init__(graph)
        self._pivot = pivot

    def pivot(self) -> Node | None:
        return self._pivot

    def ties(self, port: Port) -> bool:
        return self._pivot is None or port.node._id >= self._pivot._id


def _inline(call: Node, instr: Instruction, needs: Needs, is_controlled: bool) -> list[Node]:
    """Inline a call, and return the new nodes. Under TF1 control flow, they are dead if any input is."""
    graph, first = call.graph, call.graph._node_count
    is_awaited = TARGET_ATTR in call.attrs or any(edge.is_control for edge in call.out_edges)
    read = range(len(call._output_types)) if is_awaited else {edge.src_output for edge in call.out_edges}
    after = [*call.control_inputs, *map(control_anchor, call.inputs if is_controlled else ())]
    pivots = [add_in_place_of(call, "NoOp", [], {}, after)] if after else []
    site = Site(needs, CallScope(graph, pivots[0] if pivots else None), call.name, call.device)
    outputs, effects = site.inline(instr, {slot: call.inputs[slot] for slot in needs.inputs(instr, read)}, read)
    outputs = {
        slot: site.after(port, effects if site.scope.ties(port) else [*effects, *pivots])
        for slot, port in outputs.items()
    }
    done = _finish(call, [*effects, *pivots], outputs.values()) if is_awaited else None
    graph._replace_uses(call, outputs | ({CONTROL_SLOT: Port(done, 0)} if done else {}))
    added, starts = graph._nodes_since(first), stream_starts(call.attrs)
    for node in added:
        node._assigned_device, node._origin = call._assigned_device, call._origin
        if starts and (start := starts.get(node.name.removeprefix(call.name))):
            node.attrs = with_stream_starts(node.attrs, {"": start})
    remove_with_inputs(graph, [call])
    site.scope.discard()
    return added


def _finish(call: Node, effects: Sequence[Node], outputs: Iterable[Port]) -> Node:
    attrs = {TARGET_ATTR: True} if TARGET_ATTR in call.attrs else {}
    return add_in_place_of(call, "NoOp", [], attrs, [*effects, *map(control_anchor, outputs)])
