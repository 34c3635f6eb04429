"""`load_model`, and the `Model` that it gives."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

from jitflow.build.core import graph_of
from jitflow.build.graph import Graph
from jitflow.build.tensor import Tensor
from jitflow.build.variables import FROZEN_ATTR
from jitflow.display import Picture
from jitflow.dtypes import Array
from jitflow.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from jitflow.formats.files import PathLike
from jitflow.formats.model_files import Signature
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node
from jitflow.graph.prefixing import COLOCATION_ATTR
from jitflow.model.embedding import Embedding
from jitflow.model.initialising import Obstacle, check_signature, check_usable, init_ops, plan_initialisation
from jitflow.model.optional_inputs import CallableWithDefaults
from jitflow.model.restoring import add_table_import, copy_constant_inputs, is_holder, read_state, shared_name
from jitflow.model.stored import StoredModel
from jitflow.passes.prune import TARGET_ATTR
from jitflow.session.callable import GraphCallable
from jitflow.session.session import Session
from jitflow.session.supplies import supplied_ops


async def load_model(path: PathLike, tags: Iterable[str] | str | None = None, **session_options: Any) -> Model:
    """Open a SavedModel, a checkpoint with its .meta file, or a GraphDef; restore its variables and run its init ops.

    `path` may also be one of those files, or a folder that holds them or numbered versions of a model, of which the
    latest is taken. `tags` picks one of a SavedModel's graphs: by default the only one, or that tagged "serve".
    The other options are those of `Session`.
    """
    return await start_model(await asyncio.to_thread(StoredModel, path, tags), **session_options)


async def start_model(stored: StoredModel, **session_options: Any) -> Model:
    if isinstance(ops := session_options.get("ops"), Iterator):
        ops = session_options["ops"] = list(ops)
    supplied = {getattr(key, "name", key) for key in supplied_ops(ops, None).by_op}
    opened = await asyncio.to_thread(_open, stored, supplied, session_options)
    session = opened.session
    try:
        if opened.variables:
            await session.assign(opened.variables)
        for targets in filter(None, [opened.table_imports, opened.init_ops]):
            await session.run([], targets=targets)
    except BaseException:
        await session.close()
        raise
    return Model(stored, session, supplied, opened.unset)


class _Opened(NamedTuple):
    session: Session
    variables: dict[Any, Array]
    table_imports: list[Node]
    init_ops: Sequence[str]
    unset: Mapping[str, Obstacle]


def _open(stored: StoredModel, supplied: Collection[str], session_options: dict[str, Any]) -> _Opened:
    initialisation, graph = plan_initialisation(stored, supplied), stored.graph
    check_usable(stored, initialisation.unset)
    state = read_state(stored, initialisation.unset)
    variables = {}
    for node, value in state.variables.items():
        variable = _outer_node(graph, node)
        variables[variable.name] = value
        if node in state.frozen:
            variable.attrs[FROZEN_ATTR] = True
    table_imports = [add_table_import(_outer_node(graph, node), *items) for node, items in state.tables.items()]
    trimmed = None if initialisation.is_whole else initialisation.graph
    targets = _add_init_nodes(graph, trimmed) if trimmed else init_ops(stored)
    session = Session(graph, **session_options)
    session._resources.readable_folder = stored.files.readable_folder
    session._runner.closing_watchers.add(stored)
    return _Opened(session, variables, table_imports, targets, initialisation.unset)


def _add_init_nodes(graph: Graph, trimmed: DataflowGraph) -> list[str]:
    """Copy what is left of the init ops into the model's graph, and return the names of those to run."""
    prefix, twins = graph.unique_scope_name("init_on_load"), {}
    copied = [node for node in trimmed.nodes if not is_holder(node) or node.control_inputs]
    for node in copied:
        twin = twins[node] = graph.copy_node(node, graph.unique_name(f"{prefix}/{node.name}"))
        twin.attrs = {name: value for name, value in twin.attrs.items() if name not in (TARGET_ATTR, COLOCATION_ATTR)}
        if is_holder(node):
            twin.attrs["shared_name"] = shared_name(node)
    twins |= {node: _outer_node(graph, node) for node in trimmed.nodes if node not in twins}
    for node in copied:
        for source, output, _, slot in node.in_edges:
            graph.add_edge(twins[source], output, twins[node], slot)
    return [twins[node].name for node in trimmed.nodes if TARGET_ATTR in node.attrs]


def _outer_node(graph: Graph, holder: Node) -> Node:
    """The graph's node for a variable or table. One that only a function's body makes gets a twin that shares it."""
    if holder.name in graph:
        return graph.node(holder.name)
    twin = graph.copy_node(holder)
    twin.attrs["shared_name"] = shared_name(holder)
    copy_constant_inputs(holder, twin)
    return twin


class Model:
    """A loaded model. `await model(**inputs)` calls its default signature, and gives a dict of arrays.

    `model.signatures[name]` is each signature as a `GraphCallable`, and `model.session` is the `Session` behind them.
    """

    def __init__(
        self, stored: StoredModel, session: Session, supplied: Collection[str], unset: Mapping[str, Obstacle]
    ) -> None:
        self.session = session
        self.signatures = _Signatures(stored, session, unset)
        self._stored, self._supplied, self._unset = stored, supplied, unset
        self._default: GraphCallable | None = None
        self._embeddings: WeakKeyDictionary[Graph, Embedding] = WeakKeyDictionary()

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The default signature's tensors, by key. With no signature: the placeholders, by name."""
        return self._tensors(self._stored.signature().inputs)

    @property
    def outputs(self) -> dict[str, Tensor]:
        """The default signature's tensors, by key. With no signature: the likely results, by name."""
        return self._tensors(self._stored.signature().outputs)

    async def __call__(self, /, *values: Any, **inputs: Any) -> dict[str, Any]:
        if self._default is not None:
            return await self._default(*values, **inputs)
        self.session._runner.check_open()
        signature, name = self._stored.signature(), self._stored.default_name
        if name is not None:
            self._default = await asyncio.to_thread(self.signatures.__getitem__, name)
            return await self._default(*values, **inputs)
        if len(values) > len(signature.inputs):
            raise InvalidArgumentError(f"the model takes {len(signature.inputs)} inputs, but was given {len(values)}")
        inputs = dict(zip(signature.inputs, values, strict=False)) | inputs
        signature = self._accepting(signature, inputs)
        feeds = {signature.inputs[key]: inputs[key] for key in inputs}
        try:
            return await self.session.run(dict(signature.outputs), feeds)
        except FailedPreconditionError:
            check_signature(self._stored, signature, self._unset)  # which may know the cause
            raise

    def apply(self, signature: str | None = None, /, **tensors: Any) -> dict[str, Tensor]:
        """Build the model into the current graph, loop or branch, and give its output tensors.

        Its variables, at their loaded values, its tables and its assets are added once for each graph.
        """
        if not isinstance(signature, str | None):
            raise InvalidArgumentError("apply takes its inputs by keyword, as in model.apply(x=tensor)")
        chosen, graph = self._accepting(self._stored.signature(signature), tensors), graph_of(tensors.values())
        check_signature(self._stored, chosen, self._unset)
        tensors |= chosen.defaults_besides(chosen.inputs[key] for key in tensors)
        with graph.transaction(), graph:
            embedding = self._embeddings.get(graph)
            if embedding is None or not embedding.is_in(graph):
                embedding = self._embeddings[graph] = Embedding(self._stored, self._supplied, graph)
            return embedding.apply(graph, chosen, tensors)

    def picture(self, scope: str = "", *, signature: str | None = None) -> Picture:
        """What a signature runs, with functions in place of their calls. Given a name scope, only that is drawn."""
        from jitflow.model.description import signature_picture

        return signature_picture(self._stored, self._stored.signature(signature), scope)

    async def close(self, grace: float = 0) -> None:
        """Close its session. `async with model` does so at the end of the block."""
        await self.session.close(grace)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<Model {str(self._stored.graph_file)!r} with signatures {list(self.signatures)}>"

    def _repr_html_(self) -> str:
        from jitflow.model.description import signatures_html

        return signatures_html(self._stored)

    def _tensors(self, names: Mapping[str, str]) -> dict[str, Tensor]:
        graph = self._stored.graph
        return {key: graph.output(*graph.port(name)) for key, name in names.items()}

    def _accepting(self, signature: Signature, keys: Iterable[str]) -> Signature:
        """`signature`, if it has inputs of these keys. With no signature, a key may name any tensor."""
        unknown = [key for key in keys if key not in signature.inputs]
        if unknown and (self.signatures or any(key.partition(":")[0] not in self._stored.graph for key in unknown)):
            known = ", ".join(signature.inputs) or "none"
            raise InvalidArgumentError(f"the model has no input {', '.join(map(repr, unknown))}; it takes {known}")
        return replace(signature, inputs={**signature.inputs, **{key: key for key in unknown}})


def _callable_feeding(session: Session, signature: Signature, keys: Iterable[str]) -> GraphCallable:
    return session.make_callable(dict(signature.outputs), {key: signature.inputs[key] for key in keys})


class _UnknownSignatureError(NotFoundError, KeyError):
    __str__ = NotFoundError.__str__  # KeyError's would quote the message


class _Signatures(Mapping[str, GraphCallable]):
    """Each is planned when it is first asked for, so one that needs an op that jitflow lacks hinders no other."""

    def __init__(self, stored: StoredModel, session: Session, unset: Mapping[str, Obstacle]) -> None:
        self._stored, self._session, self._unset = stored, session, unset
        self._made: dict[str, GraphCallable] = {}

    def __getitem__(self, name: str) -> GraphCallable:
        if name not in self:
            raise _UnknownSignatureError(f"the model has no signature {name!r}; it has {', '.join(self) or 'none'}")
        if name not in self._made:
            self._session._runner.check_open()
            signature = self._stored.signatures[name]
            check_signature(self._stored, signature, self._unset)
            make, optional = partial(_callable_feeding, self._session, signature), self._stored.optional_keys(signature)
            made = CallableWithDefaults(signature, optional, make) if optional else make(signature.inputs)
            self._made.setdefault(name, made)
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._stored.signatures

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored.signatures)

    def __len__(self) -> int:
        return len(self._stored.signatures)

    def __repr__(self) -> str:
        return f"<signatures {list(self)}>"
