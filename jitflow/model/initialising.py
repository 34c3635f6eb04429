"""Works out what a model's init ops can do.

They often set up more than a signature reads, such as a training iterator. What cannot run is left out, and the state
that it would have set is left with no value at all, so that no run can read a wrong one.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError, OpError, UnimplementedError
from jitflow.formats.model_files import Signature
from jitflow.graph.effects import is_effect, is_state
from jitflow.graph.frames import find_frames
from jitflow.graph.graph import DataflowGraph, split_tensor_name
from jitflow.graph.node import Node, Port, is_variable, traits_of
from jitflow.graph.order import ancestors
from jitflow.model.confinement import constant_file_name, reads_file
from jitflow.model.restoring import is_holder, shared_name
from jitflow.model.stored import StoredModel
from jitflow.ops.environment import readable_folders
from jitflow.ops.features.files import confined_path
from jitflow.passes.edits import control_anchor
from jitflow.passes.prune import TARGET_ATTR, Request
from jitflow.passes.unsupported import find_unsupported

# A dataset's functions capture tables and variables, but nothing is done with them until it is iterated.
_LAZY_DATASET = re.compile(r"(?!Initialize|Reduce)\w*Dataset(V\d+)?")


class Obstacle(NamedTuple):
    """Why a node cannot run."""

    reason: str
    error: type[OpError]
    is_feed: bool = False  # the user can still run the node, by feeding a placeholder


@dataclass
class Initialisation:
    graph: DataflowGraph | None = None  # what is to run, with its targets marked; None if there is nothing
    is_whole: bool = True
    unset: dict[str, Obstacle] = field(default_factory=dict)  # by the shared name of a variable, table or queue


def init_ops(model: StoredModel) -> tuple[str, ...]:
    """Return the nodes to run after restoring. A local variable that the checkpoint has keeps that value."""
    files, checkpoint = model.files, model.checkpoint
    local = [op for name, op in files.local_initializers.items() if checkpoint is None or name not in checkpoint]
    nodes = [model.graph._node(split_tensor_name(name)[0]) for name in (*files.init_ops, *local)]
    # Most models' init op does nothing, and is not worth a plan.
    return tuple(node.name for node in nodes if any(needed.op != "NoOp" for needed in ancestors([node])))


def plan_initialisation(model: StoredModel, overridden_ops: Collection[str] = ()) -> Initialisation:
    """Return the part of the init ops that can run, given the op types that the user supplies."""
    if not (targets := init_ops(model)):
        return Initialisation()
    flat = model.flattened(Request(targets=targets))
    if not (obstacles := _obstacles(flat, overridden_ops)):
        return Initialisation(flat)
    return _Trimmer(flat, obstacles).trimmed()


def unset_reads(model: StoredModel, signature: Signature, unset: Mapping[str, Obstacle]) -> dict[Node, Obstacle]:
    """Return the variables, tables and queues that a signature needs and that loading left unset."""
    if not unset:
        return {}
    flat = model.flattened(Request(tuple(signature.inputs.values()), tuple(signature.outputs.values())))
    return {node: unset[shared_name(node)] for node in flat.nodes if is_holder(node) and shared_name(node) in unset}


def check_signature(model: StoredModel, signature: Signature, unset: Mapping[str, Obstacle]) -> None:
    """Raise if the signature needs state that cannot be set up."""
    for holder, obstacle in unset_reads(model, signature, unset).items():
        if not obstacle.is_feed:
            raise _unset_error(holder, obstacle)


def check_usable(model: StoredModel, unset: Mapping[str, Obstacle]) -> None:
    """Raise if no signature can run, or if one would take an unset mutable table or queue for an empty one."""
    errors = []
    for signature in (model.signatures.values() or [model.guessed]) if unset else ():
        reads = unset_reads(model, signature, unset)
        for holder, obstacle in reads.items():
            if not is_variable(holder) and not traits_of(holder).immutable:
                raise _unset_error(holder, obstacle)
        errors += [_unset_error(holder, obstacle) for holder, obstacle in reads.items() if not obstacle.is_feed][:1]
    if errors and len(errors) == len(model.signatures):
        raise errors[0]


def _unset_error(holder: Node, obstacle: Obstacle) -> OpError:
    return holder._error(f"the model's init op cannot set it up, as {obstacle.reason}", obstacle.error)


def _obstacles(flat: DataflowGraph, overridden_ops: Collection[str]) -> dict[Node, Obstacle]:
    unsupported = find_unsupported(flat)
    found = {
        node: Obstacle(f"it needs a feed for the placeholder '{node.name}'", InvalidArgumentError, is_feed=True)
        for node in unsupported.feeds
    }
    for what, nodes in unsupported.ops.items():
        for node in nodes:
            if node.op not in overridden_ops:
                reason = f"it lacks {what}, for '{node.name}'. Supply an op with load_model(..., ops=[...])"
                found[node] = Obstacle(reason, UnimplementedError)
    for node in flat.nodes:
        if reads_file(node) and node.op not in overridden_ops and (name := constant_file_name(node)):
            try:
                confined_path(os.fsdecode(name.attrs["value"].item()), readable_folders(node.attrs))
            except OpError as error:
                found[node] = Obstacle(error.message, type(error))
    return found


class _Trimmer:
    """Takes out the nodes that cannot run, those that read them, and all uses of the state that they would change."""

    def __init__(self, flat: DataflowGraph, obstacles: Mapping[Node, Obstacle]) -> None:
        self._flat, self._frames = flat, find_frames(flat)
        self._holders: dict[str, list[Node]] = {}
        for node in filter(is_holder, flat.nodes):
            self._holders.setdefault(shared_name(node), []).append(node)
        self._unset: dict[str, Obstacle] = {}
        self._skipped: dict[Node, Obstacle] = {}
        self._obstacles = obstacles

    def trimmed(self) -> Initialisation:
        blocked = self._obstacles
        while blocked:
            self._skip(blocked)
            # A skipped node becomes a NoOp, which keeps the others in order. Control flow cannot, so it is cut off.
            cut = ancestors([node for node in self._skipped if node._is_control_flow], attrgetter("out_nodes"))
            targets = [node for node in self._flat.nodes if node not in cut and self._is_target(node, cut)]
            kept, cause = ancestors(targets), next(iter(self._obstacles.values()))
            blocked = {node: cause for node in self._flat.nodes if node not in kept and node not in self._skipped}
            blocked = {node: cause for node in blocked if _written_holders(node)}
        for node in targets:
            node.attrs[TARGET_ATTR] = True
        graph = self._flat.copy(node for node in self._flat.nodes if node in kept)
        _replace_with_no_ops(graph, [graph._node(node.name) for node in self._skipped if node in kept])
        return Initialisation(graph, False, self._unset)

    def _skip(self, blocked: Mapping[Node, Obstacle]) -> None:
        waiting = list(blocked.items())[::-1]
        while waiting:
            node, obstacle = waiting.pop()
            if node in self._skipped:
                continue
            self._skipped[node] = obstacle
            waiting += [(edge.dst, obstacle) for edge in node.out_edges if not edge.is_control]
            for name in map(shared_name, _written_holders(node)):
                self._unset.setdefault(name, obstacle)
                waiting += [(holder, obstacle) for holder in self._holders[name]]

    def _is_target(self, node: Node, cut: set[Node]) -> bool:
        if TARGET_ATTR in node.attrs:
            return True
        awaited = any(edge.is_control and edge.dst in cut for edge in node.out_edges)
        return awaited and not self._frames.of_outputs(node).parent


def _written_holders(node: Node) -> list[Node]:
    if node._definition is None or node._ports is None:
        ports = [] if _LAZY_DATASET.fullmatch(node.op) else list(filter(is_state, node.inputs))
    elif is_effect(node._definition) and not node._is_control_flow:
        slots = node._ports.ref_inputs
        ports = [port for slot, port in enumerate(node.inputs) if slot in slots or port.dtype is dtypes.resource]
    else:
        return []
    sources = ancestors([port.node for port in ports], lambda each: [p.node for p in each.inputs if is_state(p)])
    return sorted(filter(is_holder, sources), key=attrgetter("_id"))


def _replace_with_no_ops(graph: DataflowGraph, nodes: list[Node]) -> None:
    """Replace nodes by NoOps. Only these nodes read one another, so all their edges can become control edges."""
    stand_ins = {}
    for node in nodes:
        attrs = {TARGET_ATTR: True} if TARGET_ATTR in node.attrs else {}
        stand_ins[node] = graph.add_node("NoOp", [], attrs, name=graph._unique_name(f"{node.name}/skipped"))
    for node, stand_in in stand_ins.items():
        for source in [*map(control_anchor, node.inputs), *node.control_inputs]:
            graph.add_control_edge(stand_ins.get(source, source), stand_in)
        graph._replace_uses(node, Port(stand_in, 0), keep=stand_ins)
    for node in nodes:
        graph.remove_node(node)
