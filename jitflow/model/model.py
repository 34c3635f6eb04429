"""`load_model`, and the `Model` that it gives."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self
from weakref import WeakKeyDictionary

from jitflow.build.core import graph_of
from jitflow.build.graph import Graph
from jitflow.build.tensor import Tensor
from jitflow.display import Picture
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, NotFoundError
from jitflow.formats.files import PathLike
from jitflow.formats.model_files import Signature
from jitflow.graph.node import Node
from jitflow.graph.order import ancestors
from jitflow.model.embedding import Embedding
from jitflow.model.restoring import add_table_import, copy_constant_inputs, read_state, shared_name
from jitflow.model.stored import StoredModel
from jitflow.session.callable import GraphCallable
from jitflow.session.session import Session


async def load_model(path: PathLike, tags: Iterable[str] | str | None = None, **session_options: Any) -> Model:
    """Open a SavedModel, a checkpoint with its .meta file, or a GraphDef; restore its variables and run its init ops.

    `path` may also be one of those files, or a folder that holds them or numbered versions of a model, of which the
    latest is taken. `tags` picks one of a SavedModel's graphs: by default the only one, or that tagged "serve".
    The other options are those of `Session`.
    """
    return await start_model(await asyncio.to_thread(StoredModel, path, tags), **session_options)


async def start_model(stored: StoredModel, **session_options: Any) -> Model:
    session, variables, table_imports = await asyncio.to_thread(_open, stored, session_options)
    try:
        if variables:
            await session.assign(variables)
        if table_imports:
            await session.run([], targets=table_imports)
        if init_ops := _with_work(stored.graph, stored.files.init_ops):
            assets = {name: os.fsencode(file) for name, file in stored.files.assets.items()}
            await session.run([], assets, targets=init_ops)
    except BaseException:
        await session.close()
        raise
    return Model(stored, session)


def _open(stored: StoredModel, session_options: dict[str, Any]) -> tuple[Session, dict[Any, Array], list[Node]]:
    state, graph = read_state(stored), stored.graph
    variables = {_outer_node(graph, node).name: value for node, value in state.variables.items()}
    table_imports = [add_table_import(_outer_node(graph, node), *items) for node, items in state.tables.items()]
    session = Session(graph, **session_options)
    session._resources.readable_folder = stored.files.readable_folder
    return session, variables, table_imports


def _outer_node(graph: Graph, holder: Node) -> Node:
    """The graph's node for a variable or table. One that only a function's body makes gets a twin that shares it."""
    if holder.name in graph:
        return graph.node(holder.name)
    twin = graph.copy_node(holder)
    twin.attrs["shared_name"] = shared_name(holder)
    copy_constant_inputs(holder, twin)
    return twin


def _with_work(graph: Graph, names: Iterable[str]) -> list[Node]:
    """Most models' init op does nothing, and is not worth a plan."""
    nodes = [graph.node(name.partition(":")[0]) for name in names]
    return [node for node in nodes if any(needed.op != "NoOp" for needed in ancestors([node]))]


class Model:
    """A loaded model. `await model(**inputs)` calls its default signature, and gives a dict of arrays.

    `model.signatures[name]` is each signature as a `GraphCallable`, and `model.session` is the `Session` behind them.
    """

    def __init__(self, stored: StoredModel, session: Session) -> None:
        self.session = session
        self.signatures = _Signatures(stored, session)
        self._stored = stored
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
        signature, name = self._stored.signature(), self._stored.default_name
        if name is not None:
            self._default = await asyncio.to_thread(self.signatures.__getitem__, name)
            return await self._default(*values, **inputs)
        if len(values) > len(signature.inputs):
            raise InvalidArgumentError(f"the model takes {len(signature.inputs)} inputs, but was given {len(values)}")
        inputs = dict(zip(signature.inputs, values, strict=False)) | inputs
        signature = self._accepting(signature, inputs)
        return await self.session.run(dict(signature.outputs), {signature.inputs[key]: inputs[key] for key in inputs})

    def apply(self, signature: str | None = None, /, **tensors: Any) -> dict[str, Tensor]:
        """Build the model into the current graph, loop or branch, and give its output tensors.

        Its variables, at their loaded values, its tables and its assets are added once for each graph.
        """
        if not isinstance(signature, str | None):
            raise InvalidArgumentError("apply takes its inputs by keyword, as in model.apply(x=tensor)")
        chosen, graph = self._accepting(self._stored.signature(signature), tensors), graph_of(tensors.values())
        with graph.transaction(), graph:
            embedding = self._embeddings.get(graph)
            if embedding is None or not embedding.is_in(graph):
                embedding = self._embeddings[graph] = Embedding(self._stored, graph)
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
        return f"<Model {str(self._stored.files.graph_file)!r} with signatures {list(self.signatures)}>"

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
        return Signature({**signature.inputs, **{key: key for key in unknown}}, signature.outputs)


class _UnknownSignatureError(NotFoundError, KeyError):
    __str__ = NotFoundError.__str__  # KeyError's would quote the message


class _Signatures(Mapping[str, GraphCallable]):
    """Each is planned when it is first asked for, so one that needs an op that jitflow lacks hinders no other."""

    def __init__(self, stored: StoredModel, session: Session) -> None:
        self._stored, self._session = stored, session
        self._made: dict[str, GraphCallable] = {}

    def __getitem__(self, name: str) -> GraphCallable:
        if name not in self:
            raise _UnknownSignatureError(f"the model has no signature {name!r}; it has {', '.join(self) or 'none'}")
        if name not in self._made:
            signature = self._stored.signatures[name]
            self._made.setdefault(name, self._session.make_callable(dict(signature.outputs), dict(signature.inputs)))
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._stored.signatures

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored.signatures)

    def __len__(self) -> int:
        return len(self._stored.signatures)

    def __repr__(self) -> str:
        return f"<signatures {list(self)}>"
