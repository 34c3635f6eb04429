"""The `Model` that `load_model` gives."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

from jitflow.build.core import graph_of
from jitflow.build.graph import Graph
from jitflow.build.tensor import Tensor
from jitflow.display import Picture
from jitflow.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from jitflow.formats.model_files import Signature
from jitflow.model.initialising import Obstacle, check_signature
from jitflow.model.optional_inputs import CallableWithDefaults
from jitflow.model.stored import StoredModel
from jitflow.session.api.callable import GraphCallable
from jitflow.session.api.session import Session

if TYPE_CHECKING:
    from jitflow.model.embedding import Embedding


class Model:
    """A loaded model. `await model(**inputs)` calls its default signature, and gives a dict of arrays.

    `model.signatures[name]` is each signature as a `GraphCallable`, and `model.session` is the `Session` behind them.
    """

    def __init__(
        self, stored: StoredModel, session: Session, overridden_ops: Collection[str], unset: Mapping[str, Obstacle]
    ) -> None:
        self.session = session
        self.signatures = _Signatures(stored, session, unset)
        self._stored, self._overridden_ops, self._unset = stored, overridden_ops, unset
        self._changes_at_loading = session._planner.tiering.changes
        self._default: GraphCallable | None = None
        self._embeddings: WeakKeyDictionary[Graph, Embedding] = WeakKeyDictionary()

    @property
    def inputs(self) -> dict[str, Tensor]:
        """Return the default signature's tensors, by key. With no signature: the placeholders, by name."""
        return self._tensors(self._stored.signature().inputs)

    @property
    def outputs(self) -> dict[str, Tensor]:
        """Return the default signature's tensors, by key. With no signature: the likely results, by name."""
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

    def call_sync(self, /, *values: Any, **inputs: Any) -> dict[str, Any]:
        """Do what a call does, for code that cannot await."""
        if self._default is not None:
            return self._default.call_sync(*values, **inputs)
        return self.session._runner.block_on(lambda: self(*values, **inputs))

    def apply(self, signature: str | None = None, /, **tensors: Any) -> dict[str, Tensor]:
        """Build the model into the current graph, loop or branch, and give its output tensors.

        Its variables, at their loaded values, its tables and its assets are added once for each graph.
        """
        from jitflow.model.embedding import Embedding

        if not isinstance(signature, str | None):
            raise InvalidArgumentError("apply takes its inputs by keyword, as in model.apply(x=tensor)")
        chosen, graph = self._accepting(self._stored.signature(signature), tensors), graph_of(tensors.values())
        check_signature(self._stored, chosen, self._unset)
        tensors |= chosen.defaults_besides(chosen.inputs[key] for key in tensors)
        with graph._transaction(), graph:
            embedding = self._embeddings.get(graph)
            if embedding is None or not embedding.is_in(graph):
                embedding = self._embeddings[graph] = Embedding(self._stored, self._overridden_ops, graph)
            return embedding.apply(graph, chosen, tensors)

    def picture(self, scope: str = "", *, signature: str | None = None) -> Picture:
        """Draw what a signature runs, with functions in place of their calls. Given a name scope, draw only that."""
        from jitflow.model.description import signature_picture

        return signature_picture(self._stored, self._stored.signature(signature), scope)

    async def close(self, grace: float = 0) -> None:
        """Close its session. `async with model` does so at the end of the block."""
        await self.session.close(grace)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.session.__exit__(*error)

    def __repr__(self) -> str:
        return f"<Model {str(self._stored.graph_file)!r} with signatures {list(self.signatures)}>"

    def _repr_html_(self) -> str:
        from jitflow.model.description import signatures_html

        return signatures_html(self._stored)

    def _is_as_loaded(self) -> bool:
        """Return whether its session is open, and still has the variables that `apply` builds into a graph."""
        return self.session._planner.tiering.changes == self._changes_at_loading and not self.session._runner.is_closed

    def _tensors(self, names: Mapping[str, str]) -> dict[str, Tensor]:
        graph = self._stored.graph
        return {key: graph._output(*graph._port(name)) for key, name in names.items()}

    def _accepting(self, signature: Signature, keys: Iterable[str]) -> Signature:
        """Return `signature`, if it has inputs of these keys. With no signature, a key may name any tensor."""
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
