"""A model as its files describe it, before any session holds its state."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from jitflow.build.graph import Graph
from jitflow.errors import InvalidArgumentError, NotFoundError, OpError
from jitflow.formats.files import PathLike
from jitflow.formats.graph_def import add_graph_def
from jitflow.formats.model_files import Signature, read_model_files
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.validation import validate
from jitflow.model.guessing import guess_signature
from jitflow.passes.inlining import inline_functions
from jitflow.passes.prune import Request, prune
from jitflow.passes.quantised_weights import retype_quantised_weights

DEFAULT_SIGNATURE = "serving_default"


class StoredModel:
    def __init__(self, path: PathLike, tags: Iterable[str] | str | None = None) -> None:
        self.files, graph_def = read_model_files(path, tags)
        self.graph = Graph()
        try:
            add_graph_def(self.graph, graph_def)
            self.frames = validate(self.graph)
        except OpError as error:
            raise type(error)(f"{self.files.graph_file}: {error.message}", error.node) from None
        self.checkpoint = self.files.checkpoint

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return self.files.signatures

    @property
    def default_name(self) -> str | None:
        """The signature that a plain call means, if one stands out."""
        if DEFAULT_SIGNATURE in self.signatures:
            return DEFAULT_SIGNATURE
        return next(iter(self.signatures)) if len(self.signatures) == 1 else None

    @cached_property
    def guessed(self) -> Signature:
        """The likely inputs and outputs, going by the graph alone."""
        return guess_signature(self.graph, self.frames, self.files)

    def signature(self, name: str | None = None) -> Signature:
        """The one named, else the default one, else for a model with none the guessed one."""
        if name is None and not self.signatures:
            return self.guessed
        name = self.default_name if name is None else name
        known = ", ".join(self.signatures) or "none"
        if name is None:
            raise InvalidArgumentError(f"the model has no default signature; choose one of {known}")
        if name not in self.signatures:
            raise NotFoundError(f"the model has no signature '{name}'; it has {known}")
        return self.signatures[name]

    def flattened(self, request: Request) -> DataflowGraph:
        """What a run needs, with the bodies of functions in place of their calls."""
        flat = prune(self.graph, self.frames, replace(request, last_feed_wins=True))
        inline_functions(flat)
        retype_quantised_weights(flat)
        return flat
