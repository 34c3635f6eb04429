"""Reads and sets a session's tables, queues, random streams and other resources, in this process and on workers."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from jitflow.dtypes import Array
from jitflow.formats.checkpoint import Checkpoint
from jitflow.formats.checkpoint.resources import ManifestEntry, SavedResource, read_manifest
from jitflow.graph.devices import is_remote
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.ops.definition import OpDef
from jitflow.ops.environment import Environment, Resources
from jitflow.ops.state.queues import QUEUE_KINDS
from jitflow.ops.state.snapshots import (
    REFERENCE_VARIABLE,
    STREAM,
    TABLE,
    VARIABLE,
    ResourceId,
    Selection,
    Tensors,
    prepare_restore,
    take_snapshot,
)
from jitflow.ops.state.variables import resource_key
from jitflow.passes.pipeline import BaseGraph
from jitflow.sched.driver import Run
from jitflow.sched.executable import is_variable
from jitflow.sched.numpy_kernel import NumpyKernel
from jitflow.session.devices.device_variables import run_within
from jitflow.session.tiers.tiering import Tiering


def resource_id(node: Node) -> ResourceId | None:
    """Return the identity of the variable, table or queue that a node makes, if it makes one."""
    op = node.op.removesuffix("V2")
    if is_variable(node):
        kind = VARIABLE if op == "VarHandleOp" else REFERENCE_VARIABLE
    elif traits_of(node).table or op in QUEUE_KINDS:
        kind = TABLE if traits_of(node).table else op
    else:
        return None
    environment = Environment(Resources(), node.name, "")
    return ResourceId(*resource_key(kind, environment, node.attrs["container"], node.attrs["shared_name"]))


def stream_owner(graph: DataflowGraph, name: str) -> Node | None:
    """Return the random node of this name, or else the call from which it may have been inlined."""
    while name and name not in graph:
        name = name.rpartition("/")[0]
    return graph._node(name) if name else None


@dataclass(frozen=True)
class _Restoration:
    """The saved state for one process."""

    saved: Mapping[ResourceId, Tensors]
    resets: Container[ResourceId]  # those that go back to their first state unless they are among the saved


class GraphResources:
    """The resources of one base graph, other than the variables that its nodes make."""

    def __init__(self, base: BaseGraph, tiering: Tiering) -> None:
        self._base, self._tiering = base, tiering
        self._has_functions = bool(base.graph._library.loaders)  # whose resources are known only once they have run
        self._variables: set[ResourceId] = set()
        self._holders: dict[ResourceId, Node] = {}  # of mutable tables and of queues
        self._static_tables: list[Node] = []
        self._others: list[Node] = []  # seeded random nodes, and those that keep session tensors
        for node in filter(lambda node: node._is_stateful or is_variable(node), base.graph.nodes):
            if not (identity := resource_id(node)):
                if node.attrs.get("seed") or node.attrs.get("seed2") or node.op.startswith("GetSessionHandle"):
                    self._others.append(node)
            elif is_variable(node):
                self._variables.add(identity)
            elif traits_of(node).immutable:
                self._static_tables.append(node)
            else:
                self._holders.setdefault(identity, node)

    @property
    def may_exist(self) -> bool:
        return bool(self._has_functions or self._holders or self._others)

    async def snapshot(self, run: Run, only: frozenset[ResourceId] | None) -> Callable[[], list[SavedResource]]:
        """Take the state of all the resources, or of `only` these and the random streams.

        Return a function that makes tensors of it. Call this between steps, and that afterwards.
        """
        selection = Selection(frozenset(self._variables)) if only is None else Selection(only, is_inclusive=True)
        here = take_snapshot(self._tiering.resources, selection)
        workers = self._workers | self._workers_of(() if only is None else self._static_tables)
        requests = dict.fromkeys(sorted(workers), selection)
        pickled = dict(zip(requests, await _on_workers(run, self._tiering, _SNAPSHOT, requests), strict=True))
        unused = {identity: self._worker_of(node) for identity, node in self._holders.items() if only is None}

        def finish() -> list[SavedResource]:
            states = {"": here()} | {worker: pickle.loads(data.data) for worker, data in pickled.items()}
            for identity, worker in unused.items():
                states.setdefault(worker, {}).setdefault(identity, {})
            return [SavedResource(identity, at, parts) for at in states for identity, parts in states[at].items()]

        return finish

    def read(self, checkpoint: Checkpoint) -> tuple[Callable[[], None], dict[str, _Restoration]]:
        """Check a checkpoint's state. Return a function that sets this process's, and what goes to each worker."""
        manifest = read_manifest(checkpoint)
        # What no node here makes came into being when it first ran, so a manifest that lacks it is from before then.
        resets = () if manifest is None else Selection(frozenset(self._holders))
        saved: dict[str, dict[ResourceId, Tensors]] = {worker: {} for worker in ["", *self._workers]}
        for entry in self._tensorflow_tables(checkpoint) if manifest is None else manifest:
            if (worker := self._destination(entry)) is not None:
                saved.setdefault(worker, {})[entry.identity] = entry.read(checkpoint)
        for identity in saved[""].keys() & self._holders.keys():
            self._create(self._holders[identity])
        here = prepare_restore(self._tiering.resources, saved.pop(""), resets)
        return here, {worker: _Restoration(state, resets) for worker, state in saved.items()}

    async def restore_workers(self, run: Run, restorations: Mapping[str, _Restoration]) -> None:
        await _on_workers(run, self._tiering, _RESTORE, restorations)

    def _tensorflow_tables(self, checkpoint: Checkpoint) -> list[ManifestEntry]:
        """Return the entries for the tables that a `Saver` or `save_model` has stored under their nodes' names."""
        entries = [
            ManifestEntry(identity, "", {part: f"{node.name}-{part}" for part in ("keys", "values")})
            for identity, node in self._holders.items()
            if identity.kind == TABLE
        ]
        return [entry for entry in entries if all(name in checkpoint for name in entry.names.values())]

    def _destination(self, entry: ManifestEntry) -> str | None:
        """Return the worker that is to have a resource, "" for this process, or None if the graph has no use for it."""
        identity = entry.identity
        if identity in self._variables:
            return None
        node = stream_owner(self._base.graph, identity.name) if identity.kind == STREAM else self._holders.get(identity)
        if node and (node._assigned_device or not node.inputs):
            return self._worker_of(node)
        if not node and not self._has_functions and identity.kind in (TABLE, STREAM, *QUEUE_KINDS):
            return None
        return entry.worker if entry.worker in map(str, self._base.options.remote_devices) else ""

    def _create(self, holder: Node) -> None:
        """Make a table or a queue now, so that saved state that does not fit it is refused before anything is set."""
        if all(port.node._node_class is NodeClass.CONSTANT for port in holder.inputs):
            environment = Environment(self._tiering.resources, holder.name, holder._assigned_device)
            NumpyKernel(holder, environment).evaluate([port.node.attrs["value"] for port in holder.inputs])

    @property
    def _workers(self) -> set[str]:
        """Return the devices of the workers that may have resources."""
        if not (cluster := self._tiering.cluster) or not self.may_exist:
            return set()
        if self._has_functions or self._base.options.place_pruned_graph:
            used = {device for device, link in cluster.links.items() if link.opened.done()}
            return used | self._workers_of(self._holders.values())
        return self._workers_of([*self._holders.values(), *self._others])

    def _workers_of(self, nodes: Iterable[Node]) -> set[str]:
        return set(map(self._worker_of, nodes)) - {""}

    def _worker_of(self, node: Node) -> str:
        device = node._assigned_device if node.inputs else self._base.device_of(node)
        return device if is_remote(device) else ""


async def _on_workers(run: Run, tiering: Tiering, definition: OpDef, requests: Mapping[str, object]) -> list[Array]:
    graph = DataflowGraph()
    graph._custom_ops[definition.name] = definition
    for index, (device, request) in enumerate(requests.items()):
        node = graph.add_node(definition.name, [], {"request": request})
        result = graph.add_node("_Retval", [Port(node, 0)], {"index": index, "_tensor": f"{node.name}:0"})
        node._assigned_device = result._assigned_device = device
    return await run_within(run, tiering, graph, [])


def _snapshot_here(*, env: Environment, request: Selection) -> Array:
    return np.frombuffer(pickle.dumps(take_snapshot(env.resources, request)()), np.uint8)


def _restore_here(*, env: Environment, request: _Restoration) -> bool:
    prepare_restore(env.resources, request.saved, request.resets)()
    return True


_SNAPSHOT = OpDef("_SnapshotResources", "-> pickled: uint8", "", _snapshot_here, stateful=True)
_RESTORE = OpDef("_RestoreResources", "-> is_done: bool", "", _restore_here, stateful=True)
