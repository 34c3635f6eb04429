"""`load_model`: opens a session on a stored model, restores its state and runs its init ops."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jitflow.build.graph import Graph
from jitflow.build.variables import FROZEN_ATTR, OPTIONAL_ATTR
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.formats.files import PathLike
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, is_variable
from jitflow.graph.prefixing import COLOCATION_ATTR
from jitflow.model.initialising import Obstacle, check_usable, init_ops, plan_initialisation
from jitflow.model.model import Model
from jitflow.model.restoring import add_table_import, copy_constant_inputs, is_holder, read_state, shared_name
from jitflow.model.stored import StoredModel
from jitflow.ops.matrices.panels import FORMS
from jitflow.passes.prune import TARGET_ATTR
from jitflow.sched.private_loop import PrivateLoop
from jitflow.sched.weights import WeightStore
from jitflow.session.api.op_overrides import supplied_ops
from jitflow.session.api.session import Session


async def load_model(
    path: PathLike, tags: Iterable[str] | str | None = None, *, weights: str = "float32", **session_options: Any
) -> Model:
    """Open a SavedModel, a checkpoint with its .meta file, a GraphDef or an ONNX file, and set up its state.

    `path` may also be one of those files, or a folder that holds them or numbered versions of a model, of which the
    latest is taken. `tags` picks one of a SavedModel's graphs: by default the only one, or that tagged "serve",
    or that with no tags. `weights` may be "int8" or "bfloat16", to keep large weight matrices in that form, which is
    quicker and smaller but changes the answers a little. The other options are those of `Session`.
    """
    if isinstance(ops := session_options.get("ops"), Iterator):
        ops = session_options["ops"] = list(ops)
    stored = await asyncio.to_thread(StoredModel, path, tags, supplied_ops(ops))
    return await start_model(stored, weights=weights, **session_options)


def load_model_sync(
    path: PathLike, tags: Iterable[str] | str | None = None, *, weights: str = "float32", **session_options: Any
) -> Model:
    """Do what `load_model` does, for code that cannot await. `with model` closes it at the end of the block."""
    with contextlib.closing(PrivateLoop()) as loop:
        return loop.block_on(lambda: load_model(path, tags, weights=weights, **session_options))


async def start_model(stored: StoredModel, *, weights: str = "float32", **session_options: Any) -> Model:
    if not isinstance(weights, str) or weights not in FORMS:
        raise InvalidArgumentError(f"weights must be one of {', '.join(map(repr, FORMS))}, not {weights!r:.60}")
    overridden_ops = set(stored.supplied_ops)
    opened = await asyncio.to_thread(_open, stored, overridden_ops, session_options)
    session = opened.session
    try:
        WeightStore.of(session._resources).form = FORMS[weights]
        if opened.variables:
            await session.assign(opened.variables)
            opened.variables.clear()  # the arrays hold the variables' own memory
        for targets in filter(None, [opened.table_imports, opened.init_ops]):
            await session.run([], targets=targets)
    except BaseException:
        await session.close()
        raise
    return Model(stored, session, overridden_ops, opened.unset)


class _Opened(NamedTuple):
    session: Session
    variables: dict[Any, Array]
    table_imports: list[Node]
    init_ops: Sequence[str]
    unset: Mapping[str, Obstacle]


def _open(stored: StoredModel, overridden_ops: Collection[str], session_options: dict[str, Any]) -> _Opened:
    initialisation, graph = plan_initialisation(stored, overridden_ops), stored.graph
    check_usable(stored, initialisation.unset)
    state = read_state(stored, initialisation.unset)
    variables = {}
    for node, value in state.variables.items():
        variable = _outer_node(graph, node)
        variables[variable.name] = value
        if node in state.frozen:
            variable.attrs[FROZEN_ATTR] = True
    # Keras 3 leaves a spare variable beside each of its own, which nothing ever sets.
    for node in graph.nodes if variables else ():
        if is_variable(node) and node.name not in variables:
            node.attrs[OPTIONAL_ATTR] = True
    table_imports = [add_table_import(_outer_node(graph, node), *items) for node, items in state.tables.items()]
    trimmed = None if initialisation.is_whole else initialisation.graph
    targets = _add_init_nodes(graph, trimmed) if trimmed else init_ops(stored)
    session = Session(graph, **session_options)
    session._resources.readable_folder = stored.files.readable_folder
    session._runner.closing_watchers.add(stored)
    return _Opened(session, variables, table_imports, targets, initialisation.unset)


def _add_init_nodes(graph: Graph, trimmed: DataflowGraph) -> list[str]:
    """Copy what is left of the init ops into the model's graph, and return the names of those to run."""
    prefix, clones = graph._unique_scope_name("init_on_load"), {}
    copied = [node for node in trimmed.nodes if not is_holder(node) or node.control_inputs]
    for node in copied:
        clone = clones[node] = graph.copy_node(node, graph._unique_name(f"{prefix}/{node.name}"))
        clone.attrs = {name: value for name, value in clone.attrs.items() if name not in (TARGET_ATTR, COLOCATION_ATTR)}
        if is_holder(node):
            clone.attrs["shared_name"] = shared_name(node)
    clones |= {node: _outer_node(graph, node) for node in trimmed.nodes if node not in clones}
    for node in copied:
        for source, output, _, slot in node.in_edges:
            graph.add_edge(clones[source], output, clones[node], slot)
    return [clones[node].name for node in trimmed.nodes if TARGET_ATTR in node.attrs]


def _outer_node(graph: Graph, holder: Node) -> Node:
    """Return the graph's node for a variable or table.

    One that only a function's body makes gets a clone that shares it.
    """
    if holder.name in graph:
        return graph._node(holder.name)
    clone = graph.copy_node(holder)
    clone.attrs["shared_name"] = shared_name(holder)
    copy_constant_inputs(holder, clone)
    return clone
