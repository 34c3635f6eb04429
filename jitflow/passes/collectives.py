"""Replaces the collective ops in a run's graph.

An instance whose members are all there, in one loop or in none, becomes ordinary nodes on its members' devices.
Partitioning then carries the tensors, keyed by run and iteration, so instances cannot block or be mistaken for each
other, whichever a device reaches first. Any other member becomes a node that waits to meet the rest.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import OpError, UnimplementedError
from jitflow.graph.frames import Frames, find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.graph.order import ancestors
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.flow.collective_rendezvous import RENDEZVOUS_DEF, RENDEZVOUS_OP, Keys, disagreement
from jitflow.ops.flow.collectives import BROADCAST_SEND, GATHER, REDUCE
from jitflow.passes.edits import add_constant, add_in_place_of, control_anchor
from jitflow.passes.inlining import inline_functions
from jitflow.passes.members import Member, find_instances, has_collectives, is_collective
from jitflow.passes.prune import TARGET_ATTR
from jitflow.passes.unsupported import find_unsupported

_KEYS_ATTR = "_collective_keys"  # on what stands for a member
_REDUCTIONS = {"Mul": "Prod", "Min": "Min", "Max": "Max"}
_WORD = 2**64 - 1


class Collectives:
    """Those of a session's base graph."""

    def __init__(self, base: DataflowGraph, frames: Frames) -> None:
        self._base, self._frames = base, frames

    def pruned(self, prune: Callable[[DataflowGraph, Frames], DataflowGraph], given_key: int | None) -> DataflowGraph:
        """Prune for a run, with the other members of its instances unless it feeds its own but not those."""
        if given_key is not None or not self._joined:
            return prune(self._base, self._frames)
        whole = prune(*self._joined)
        if find_unsupported(whole).feeds:
            own = prune(self._base, self._frames)
            if any(node.op == "_Arg" for node in ancestors(filter(is_collective, own.nodes))):
                return own
        return whole

    def lower(self, graph: DataflowGraph, given_key: int | None) -> None:
        """Lower the collectives of a pruned graph, whose functions have been inlined."""
        instances, frames = find_instances(graph), find_frames(graph)
        key = given_key or _graph_key([*_keys_in(graph), *(members[0].participant.keys for members in instances)])
        has_computed_keys = any(members[0].participant.keys is None for members in instances)
        for members in instances:
            node, keys = members[0].node, members[0].participant.keys
            if keys is None and given_key:
                raise node._error("to meet members in other runs, its keys must be constants", UnimplementedError)
            if keys and len(members) == keys.size:
                if fault := disagreement([member.participant for member in members]):
                    raise node._error(fault)
                (_join if _are_together(members, frames) else _add_rendezvous)(members)
            elif keys is None or (has_computed_keys and len(members) < keys.size):
                _add_rendezvous(members)
            elif len(members) < keys.size <= self._member_counts[keys]:
                _add_rendezvous(members, key)
            else:
                count = max(len(members), self._member_counts[keys])
                raise node._error(f"its group has {keys.size} members, but the graph has {count} for {keys}")
        try:
            find_frames(graph)
        except OpError as error:
            message = f"the devices wait for their collectives in different orders: {error.message}"
            raise type(error)(message, error.node) from None

    @cached_property
    def _joined(self) -> tuple[DataflowGraph, Frames] | None:
        """Return the base graph with edges between its members. Faults are left to the runs that need them."""
        if not has_collectives(self._base):
            return None
        graph = self._base.copy()
        frames = find_frames(graph)
        for members in find_instances(graph):
            participants = [member.participant for member in members]
            is_whole = (
                participants[0].keys
                and participants[0].keys.size == len(participants)
                and not disagreement(participants)
            )
            if is_whole and _are_together(members, frames):
                _join(members)
        with contextlib.suppress(OpError):
            return graph, find_frames(graph)
        return None

    @cached_property
    def _member_counts(self) -> Counter[Keys | None]:
        """Return how many members all runs together could have, those in functions included."""
        graph = self._base.copy()
        for node in graph.nodes:
            node.attrs[TARGET_ATTR] = True
        with contextlib.suppress(OpError):  # a faulty function fails only the runs that call it
            inline_functions(graph)
        participants = (member.participant for members in find_instances(graph) for member in members)
        return Counter(participant.keys for participant in participants if not participant.use)


def describe_collectives(graph: DataflowGraph, given_key: int | None) -> list[str]:
    """Describe the collectives of a graph that has been lowered, but not yet optimised."""
    ways: dict[Keys | None, str] = {}
    for node in graph.nodes:
        if node.op == RENDEZVOUS_OP:
            participant = node.attrs["participant"]
            ways[participant.keys] = f"'{participant.name}' waits for {participant.awaited}"
        elif _KEYS_ATTR in node.attrs:
            keys = Keys(*node.attrs[_KEYS_ATTR])
            ways.setdefault(keys, f"{keys}: {keys.size} members, joined by edges")
    lines = [ways[keys] for keys in sorted(ways, key=lambda keys: keys[::-1] if keys else ())]
    return [f"collective graph key: {given_key or _graph_key(ways)}", *lines] if lines else []


def combined(member: Node, inputs: Sequence[Port]) -> Port:
    """Add ordinary nodes, on the member's device, that gather or reduce all the members' inputs."""
    if member.op.startswith(GATHER):
        return _add(member, "ConcatV2", [*inputs, _number(member, 0, dtypes.int32, inputs[0])])
    if member.attrs["merge_op"] == "Add":
        merged = _add(member, "AddN", inputs)
    else:
        stacked = _add(member, "Pack", inputs)
        merged = _add(
            member, _REDUCTIONS[member.attrs["merge_op"]], [stacked, _number(member, 0, dtypes.int32, stacked)]
        )
    if member.attrs["final_op"] == "Id":
        return merged
    return _add(member, "Div", [merged, _number(member, len(inputs), member.attrs["T"], merged)])


def _keys_in(graph: DataflowGraph) -> list[Keys]:
    return [Keys(*node.attrs[_KEYS_ATTR]) for node in graph.nodes if _KEYS_ATTR in node.attrs]


def _graph_key(instances: Iterable[Keys | None]) -> int:
    """Return TensorFlow's hash of the ordered set of instance keys."""
    key = 0x8774AA605C729C72
    for number in sorted({keys.instance & _WORD for keys in instances if keys}):
        key = number ^ ((key + 0x9E3779B97F4A7800 + (number << 10) + (number >> 4)) & _WORD)
    return key


def _are_together(members: Sequence[Member], frames: Frames) -> bool:
    return len({frames.of[member.node] for member in members}) == 1


def _join(members: Sequence[Member]) -> None:
    """Join the members by edges. Each combines the inputs in one order, and so gets the very same result."""
    inputs = [_add(member.node, "Identity", member.given, _awaited(member)) for member in members if member.given]
    results: list[Port] = []
    for member in members:
        if member.participant.terms.op == BROADCAST_SEND:
            results.append(_checked(member, inputs[0]))
        elif member.participant.terms.op == REDUCE and results and len(members) > 2:
            results.append(_add(member.node, "Identity", results[:1]))  # a second step, but 2n transfers, not n * n
        else:
            results.append(combined(member.node, inputs))
    for member, result in zip(members, results, strict=True):
        _replace(member, result)


def _add_rendezvous(members: Sequence[Member], graph_key: int | None = None) -> None:
    for member in members:
        node, participant = member.node, member.participant._replace(graph_key=graph_key)
        node.graph._custom_ops[RENDEZVOUS_OP] = RENDEZVOUS_DEF
        awaited = _awaited(member)
        # Partitioning puts the real position in its place.
        position = add_constant(
            node, np.zeros(0, np.int64), dtypes.int64, [*awaited, *map(control_anchor, member.given)]
        )
        keys = [] if participant.keys else member.others[: len(Keys._fields)]
        attrs = {"participant": participant, "K": len(keys), "N": len(member.given), "T": participant.terms.dtype}
        attrs["timeout_seconds"] = node.attrs["timeout_seconds"]
        result = Port(add_in_place_of(node, RENDEZVOUS_OP, [position, *keys, *member.given], attrs, awaited), 0)
        _replace(member, result if member.given else _checked(member, result))


def _awaited(member: Member) -> list[Node]:
    """Return a member's control dependencies. A receiver has nothing else to keep it in its loop or branch."""
    return [*member.node.control_inputs, *map(control_anchor, member.others)]


def _checked(member: Member, sent: Port) -> Port:
    """Return a broadcast's result, in the shape that the member declares."""
    inferred = None if member.given else static_of(Port(member.node, 0)).shape
    declared = member.node.attrs.get("shape", ShapeAttr(inferred))
    return Port(add_in_place_of(member.node, "EnsureShape", [sent], {"shape": declared}, _awaited(member)), 0)


def _add(member: Node, op: str, inputs: Sequence[Port], after: Iterable[Node] = ()) -> Port:
    return Port(add_in_place_of(member, op, inputs, {}, after), 0)


def _number(member: Node, value: int, dtype: DType, beside: Port) -> Port:
    """Return a constant in the same loop and branch as `beside`."""
    return add_constant(member, np.array(value, dtype.dtype), dtype, [control_anchor(beside)])


def _replace(member: Member, result: Port) -> None:
    node, graph = member.node, member.node.graph
    graph._replace_uses(node, result)
    result.node.attrs |= {name: node.attrs[name] for name in (TARGET_ATTR, "_class") if name in node.attrs}
    if member.participant.keys:
        result.node.attrs[_KEYS_ATTR] = tuple(member.participant.keys)
    graph.remove_node(node)
    graph._rename(result.node, node.name)
