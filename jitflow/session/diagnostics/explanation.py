"""What `Session.explain` gives: the way from a graph to the plan that runs, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

from jitflow.display import Picture, Pictured
from jitflow.dtypes import Array
from jitflow.fusion.loops import UNFUSED_ATTR
from jitflow.fusion.pipeline import fused_graph
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, static_of
from jitflow.graph.node import Node, Port, traits_of
from jitflow.graph.order import topological_order
from jitflow.ir.printing import code_lines, loop_lines
from jitflow.kernels.choice import select_kernel
from jitflow.ops.flow.transfers import RECEIVES, SENDS
from jitflow.ops.maths.fused import FUSED_OP
from jitflow.ops.static import sizes_text
from jitflow.passes.collectives import describe_collectives
from jitflow.passes.device_kinds import NOTE_ATTR, lowered_for_device
from jitflow.passes.partitioning import Partition
from jitflow.passes.pipeline import BaseGraph, Request
from jitflow.sched.compiled import layout
from jitflow.sched.sites import source_of
from jitflow.sched.tables import kind_of, members_of
from jitflow.session.devices.partitions import partitions_of
from jitflow.session.tiers.plan import Plan

_MOST_LINES = 200
_MOST_NAMES = 12


class Explanation(str, Pictured):
    """A summary as text. `after` has the whole graph as it was after each pass, by the pass's name."""

    after: dict[str, str]
    _graphs: list[DataflowGraph]

    def picture(self, scope: str = "") -> Picture:
        """Draw the plan, or the part of it in a name scope, with its devices and fused regions in colour."""
        from jitflow.pictures.graphs import draw_graphs

        return draw_graphs(self._graphs, scope)

    def __repr__(self) -> str:
        return str(self)


def explain(base: BaseGraph, plan: Plan, request: Request, jit: str, feeds: Sequence[Array] | None) -> Explanation:
    after: dict[str, str] = {}
    counts: list[str] = []
    collectives: list[str] = []

    def observe(name: str, graph: DataflowGraph, device: str = "") -> None:
        if name in ("prune", "lower_collectives"):
            collectives[:] = describe_collectives(graph, request.collective_graph_key)
        name = f"{name} on {device}" if device else name
        after[name] = "\n".join(_node_line(node) for node in graph.nodes)
        counts.append(f"{name}: {graph._node_count} nodes")

    def final_graph(graph: DataflowGraph, own: Plan | None, fed: Iterable[int], device: str) -> DataflowGraph:
        """Return the graph that will run. The shapes of variables in another process are not known here."""
        if jit not in ("auto", "fused"):
            infer_statics(graph := graph.copy())
            return graph
        given = None if feeds is None else tuple(feeds[index].shape for index in fed)
        shapes = own.feed_sizes(given) if own and given is not None else given
        variables, frozen = (own.unfused.variable_shapes(), own.frozen_values()) if own else ({}, {})
        return fused_graph(graph, shapes, variables, partial(observe, device=device), frozen)

    base.plan_graph(request, observe)
    if partitions := partitions_of(plan):
        plans = partitions.plans
        graphs = [final_graph(part.graph, plans.get(part.device), part.feeds, part.device) for part in partitions.parts]
    else:
        graphs = [final_graph(plan.graph, plan, range(len(request.feeds)), "")]
    fused = [node for graph in graphs for node in graph.nodes]
    running = list(map(lowered_for_device, graphs))
    nodes = [node for graph in running for node in graph.nodes]
    devices = Counter(node._assigned_device for node in nodes)
    sections = {
        "Tier": _tier_lines(plan, feeds),
        "Passes": counts,
        "Devices": [f"{device}: {count} nodes" for device, count in sorted(devices.items())],
        "Partitions": [line for part in partitions.parts for line in _partition_lines(part)] if partitions else [],
        "GPU": [f"{node.name}: {node.attrs[NOTE_ATTR]}" for node in nodes if NOTE_ATTR in node.attrs],
        "Collectives": collectives,
        "Fused regions": [line for node in fused for line in _region_lines(node)],
        "Not fused": _unfused_lines(fused) if jit in ("auto", "fused") else [f"nothing is fused, as jit is {jit!r}"],
        "Run by Python": _python_lines(nodes) if jit != "off" else ["every kernel, as jit is 'off'"],
        "IR": _ir_lines(fused),
        "Plan": [_node_line(node, with_shapes=True) + _source_comment(node) for node in topological_order(nodes)],
    }
    explanation = Explanation("\n".join(_section(title, lines) for title, lines in sections.items() if lines))
    explanation.after, explanation._graphs = after, [graph for graph in graphs if graph._node_count]
    return explanation


def _section(title: str, lines: list[str]) -> str:
    shown = lines[:_MOST_LINES] + [f"and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
    return "\n  ".join([f"{title}:", *shown])


def _tier_lines(plan: Plan, feeds: Sequence[Array] | None) -> list[str]:
    def describe(own: Plan, fed: Iterable[int]) -> list[str]:
        return own.describe_tier(None if feeds is None else tuple(feeds[index].shape for index in fed))

    if not (partitions := partitions_of(plan)):
        return describe(plan, range(len(plan.unfused.feeds)))
    here = [(part, partitions.plans[part.device]) for part in partitions.parts if part.device in partitions.plans]
    return [f"{part.device}: {line}" for part, own in here for line in describe(own, part.feeds)]


def _partition_lines(part: Partition) -> list[str]:
    lines = [f"{part.device}: {part.graph._node_count} nodes"]
    for ops, verb, way in ((SENDS, "sends", "to"), (RECEIVES, "receives", "from")):
        by_peer: dict[str, list[str]] = {}
        for node in part.graph.nodes:
            if node.op in ops:
                by_peer.setdefault(node.attrs["peer"], []).append(node.attrs["key"].partition("#")[0])
        lines += [f"  {verb} {_listed(names)} {way} {peer}" for peer, names in by_peer.items()]
    return lines


def _node_line(node: Node, *, with_shapes: bool = False) -> str:
    inputs = [port.name for port in node.inputs] + [f"^{source.name}" for source in node.control_inputs]
    types = [_type_text(Port(node, slot), with_shapes) for slot in range(len(node._output_types))]
    results = f" -> {', '.join(types)}" if types else ""
    return f"{node.name} = {node.op}({', '.join(inputs)}){results} on {node._assigned_device.rpartition('/')[2]}"


def _source_comment(node: Node) -> str:
    return f"  # {source}" if (source := source_of(node)) else ""


def _type_text(port: Port, with_shape: bool) -> str:
    return str(port.dtype) + (sizes_text(static_of(port).sizes) if with_shape else "")


def _region_lines(node: Node) -> list[str]:
    if node.op == FUSED_OP:
        names = [member.name for member in node.attrs["region"].members]
        return [f"{node.name}: {len(names)} nodes in one elementwise kernel ({_listed(names)})"]
    if node.op.startswith("_Epilogue"):
        return [f"{node.name}: {node.op.removeprefix('_Epilogue')} with the epilogue {node.attrs['epilogue']}"]
    if node.op == "_Attention":
        return [f"{node.name}: attention in one kernel, which holds a block of its scores at a time"]
    if not traits_of(node).compiled_loop:
        return []
    loop = node.attrs["loop"]
    called = [f"{member.name} ({member.op})" for member in loop.members if member not in loop.inline]
    lines = [f"calls the kernels of {_listed(called)}"] if called else []
    lines += [line for member in loop.members for line in _region_lines(member)]
    return [f"{node.name}: a whole loop, compiled from {loop.node_count} nodes", *(f"  {line}" for line in lines)]


def _ir_lines(nodes: list[Node]) -> list[str]:
    """Return the code of each region and compiled loop. Nodes that share their code are listed together."""
    users: dict[tuple[str, ...], list[str]] = {}
    for node in (each for outer in nodes for each in [outer, *members_of(outer)]):
        if node.op == FUSED_OP:
            users.setdefault(tuple(code_lines(node.attrs["region"].code)), []).append(node.name)
        elif traits_of(node).compiled_loop:
            loop = node.attrs["loop"]
            users.setdefault(tuple(loop_lines(loop.program, [each.op for each in loop.members])), []).append(node.name)
    return [line for (first, *rest), names in users.items() for line in [f"{_listed(names)}: {first}", *rest]]


def _unfused_lines(nodes: list[Node]) -> list[str]:
    loops = [node for node in nodes if UNFUSED_ATTR in node.attrs]
    lines = [f"the loop '{node.attrs['frame_name']}': {node.attrs[UNFUSED_ATTR]}" for node in loops]
    alone = [node for node in nodes if kind_of(node) == layout.KERNEL and not _region_lines(node)]
    why = "each is a kernel of its own: the op is not elementwise, or has no neighbour that runs with it"
    return lines + [f"{_listed(f'{node.name} ({node.op})' for node in alone)}: {why}"] * bool(alone)


def _python_lines(nodes: list[Node]) -> list[str]:
    called = [m for node in nodes for m in members_of(node) if m not in node.attrs["loop"].inline]
    return [
        f"{node.name} ({node.op}): " + ("async" if node._definition.is_async else "it has only a NumPy kernel for this")
        for node in nodes + called
        if node._definition and kind_of(node) == layout.KERNEL and not select_kernel(node)
    ]


def _listed(items: Iterable[str]) -> str:
    names = list(items)
    return ", ".join(names[:_MOST_NAMES]) + (f" and {len(names) - _MOST_NAMES} more" if names[_MOST_NAMES:] else "")
