"""A collective's members exchange values along no edge, so each is given a stand-in that reads them all."""

from __future__ import annotations

from collections.abc import Iterator

from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, Port
from jitflow.ops.flow.collective_rendezvous import disagreement
from jitflow.passes.collectives import combined
from jitflow.passes.members import find_instances, has_collectives


def stand_ins(graph: DataflowGraph) -> Iterator[tuple[Node, Port]]:
    """Yield each member of a collective, with its result as plain ops compute it."""
    for members in find_instances(graph) if has_collectives(graph) else ():
        participants, given = (
            [member.participant for member in members],
            [port for member in members for port in member.given],
        )
        if participants[0].keys and participants[0].keys.size == len(participants) and not disagreement(participants):
            result = given[0] if len(given) == 1 else combined(members[0].node, given)
            yield from ((member.node, result) for member in members)
