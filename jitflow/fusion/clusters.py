"""The pass that replaces clusters of elementwise ops by single nodes.

A cluster takes in the scalar constants, slices, reshapes and transposes that feed it, and may end in reductions, a
concatenation or a transpose. It may go on from a reduction along rows, as a layer norm does.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from jitflow.fusion.candidates import only_changes_rank
from jitflow.fusion.grouping import find_groups
from jitflow.fusion.regions import ProgramWriter, write_formula
from jitflow.fusion.views import View, find_views
from jitflow.graph.frames import find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.ir.expressions import Formula
from jitflow.ir.nests import Buffer, Program
from jitflow.ops.maths.fused import FUSED_OP, Member, Region
from jitflow.passes.edits import add_in_place_of, remove_with_inputs


class _Cluster(NamedTuple):
    replaced: list[Node]
    region: Region
    inputs: list[Port]
    controls: list[Node]
    results: list[Port]


def fuse_elementwise(graph: DataflowGraph) -> DataflowGraph:
    """Fuse the graph's clusters in place. Its shapes must have been inferred, and are kept up to date."""
    frames = find_frames(graph)
    groups = find_groups(frames)
    grouped = {node for group in groups for node in group.nodes}
    views = find_views(node for node in frames.of if node not in grouped)
    clusters = [cluster for group in groups if (cluster := _cluster_of(group.nodes, group.is_formula, views))]
    # Every new node first reads the old ones, so that it is rewired with all their other users.
    fused = [_add_node(cluster) for cluster in clusters]
    for cluster, node in zip(clusters, fused, strict=True):
        _hand_over(cluster, node)
    remove_with_inputs(graph, [node for cluster in clusters for node in cluster.replaced])
    return graph


def _cluster_of(group: list[Node], is_formula: bool, views: Mapping[Port, View]) -> _Cluster | None:
    """Return None where one node's ordinary kernel, whose code is shared, does as well."""
    is_one_kernel = all(map(only_changes_rank, group[1:]))
    if is_one_kernel and not any(views[port].saves_a_copy for port in group[0].inputs if port in views):
        return None
    inside = set(group)
    results = [Port(node, 0) for node in group if _is_result(node, inside)]
    code: Program | Formula
    viewing: list[Node] = []
    if is_formula:
        if len(group) == 1:
            return None
        code, inputs = write_formula(group)
    else:
        writer = ProgramWriter(views)
        code, inputs = writer.write(group, results), writer.inputs
        viewing = list(dict.fromkeys(node for view in writer.views_used for node in view.path))

    # Known values have been written into the code. A constant joins the members; anything else is still waited for.
    made, read = inside.union(viewing), set(inputs)
    known = dict.fromkeys(p for node in viewing + group for p in node.inputs if p.node not in made and p not in read)
    constants = [port.node for port in known if port.node._node_class is NodeClass.CONSTANT]
    unread = [port for port in known if port.node._node_class is not NodeClass.CONSTANT]
    if isinstance(code, Program):
        code = code._replace(inputs=code.inputs + tuple(Buffer(port.dtype, None) for port in unread if port.dtype))
    else:
        code = code._replace(input_types=code.input_types + tuple(port.dtype for port in unread if port.dtype))
    members = constants + viewing + group
    controls = list(dict.fromkeys(control for node in members for control in node.control_inputs))
    return _Cluster(group, _region(code, members, inputs + unread, results), inputs + unread, controls, results)


def _is_result(node: Node, inside: set[Node]) -> bool:
    users = [edge.dst for edge in node.out_edges if not edge.is_control]
    return not users or not inside.issuperset(users)


def _region(code: Program | Formula, nodes: list[Node], inputs: list[Port], results: list[Port]) -> Region:
    numbers, count = {port: index for index, port in enumerate(inputs)}, len(inputs)
    members = []
    for node in nodes:
        assert node._definition
        operands = tuple([numbers[port] for port in node.inputs])
        members.append(Member(node.name, node._definition, node.attrs, operands, node._error, node._origin))
        for slot in range(len(node._output_types)):
            numbers[Port(node, slot)], count = count, count + 1
    return Region(code, tuple(members), tuple(numbers[port] for port in results), tuple(map(static_of, results)))


def _add_node(cluster: _Cluster) -> Node:
    attrs = {"region": cluster.region, "Tin": tuple(port.dtype for port in cluster.inputs)}
    attrs["Tout"] = tuple(port.dtype for port in cluster.results)
    node = add_in_place_of(cluster.replaced[-1], FUSED_OP, cluster.inputs, attrs, cluster.controls)
    node._statics = list(cluster.region.statics)
    return node


def _hand_over(cluster: _Cluster, fused: Node) -> None:
    inside, slots = set(cluster.replaced), {port.node: slot for slot, port in enumerate(cluster.results)}
    for node in cluster.replaced:
        fused.graph._replace_uses(node, Port(fused, slots.get(node, 0)), keep=inside)
