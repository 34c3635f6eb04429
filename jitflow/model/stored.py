"""A model as its files describe it, before any session holds its state."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from jitflow.build.graph import Graph
from jitflow.build.variables import FROZEN_ATTR
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, NotFoundError, OpError, UnavailableError, UnimplementedError
from jitflow.formats.checkpoint import Checkpoint
from jitflow.formats.files import PathLike
from jitflow.formats.graph_def import add_graph_def
from jitflow.formats.kinds import Kind
from jitflow.formats.locate import onnx_file
from jitflow.formats.model_files import ModelFiles, Signature, read_model_files
from jitflow.graph.frames import Frames
from jitflow.graph.function_bodies import Bodies
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import is_variable
from jitflow.graph.validation import validate
from jitflow.model.assets import bind_assets
from jitflow.model.confinement import confine
from jitflow.model.guessing import guess_signature
from jitflow.model.large_weights import move_to_variables
from jitflow.ops.user import SuppliedOps
from jitflow.passes.inlining import inline_functions
from jitflow.passes.prune import Request, prune
from jitflow.passes.rules.quantised_weights import retype_quantised_weights
from jitflow.protos import Message

_DEFAULT_SIGNATURES = ("serving_default", "default")  # the second is TensorFlow Hub's
# TensorFlow 2 makes each of a model's tables once, on loading, so an anonymous one lasts as a named one does.
_SHARED_TABLE_OPS = {
    "AnonymousHashTable": "HashTableV2",
    "AnonymousMutableHashTable": "MutableHashTableV2",
    "AnonymousMutableHashTableOfTensors": "MutableHashTableOfTensorsV2",
    "AnonymousMutableDenseHashTable": "MutableDenseHashTableV2",
}


class _Contents(NamedTuple):
    files: ModelFiles
    graph: Graph
    frames: Frames
    weights: dict[str, Array]  # of an ONNX model's variables, until they are taken


class StoredModel:
    def __init__(self, path: PathLike, tags: Iterable[str] | str | None = None, ops: SuppliedOps | None = None) -> None:
        self.supplied_ops = ops or {}
        self._contents: _Contents | None = _read_contents(path, tags, self.supplied_ops)
        files = self._contents.files
        self.graph_file, self.signatures, self._tags = files.graph_file, files.signatures, files.tags
        self._watched = [files.graph_file, *([files.checkpoint_prefix.index] if files.checkpoint_prefix else [])]
        # The steps of a training run may share one .meta file.
        self._source = self._watched[-1] if files.kind is Kind.META_GRAPH and files.checkpoint else files.graph_file
        self._version = _version_of(self._watched)

    @property
    def files(self) -> ModelFiles:
        return self._loaded().files

    @property
    def graph(self) -> Graph:
        return self._loaded().graph

    @property
    def frames(self) -> Frames:
        return self._loaded().frames

    @property
    def checkpoint(self) -> Checkpoint | None:
        return self.files.checkpoint

    def on_closing(self) -> None:
        """Let go of the graph and the weights, as the session that runs them is closing."""
        self._contents = None

    def _loaded(self) -> _Contents:
        """Return the contents, which a closed model reads again from its files if it is still applied or drawn."""
        if (contents := self._contents) is None:
            contents = self._contents = self._read_again("the model is closed, and")
        return contents

    def take_weights(self) -> dict[str, Array]:
        """Return the values of an ONNX model's variables by name. No copy is kept, so a second call reads the file."""
        contents = self._loaded()
        if not any(map(is_variable, contents.graph.nodes)):
            return {}
        weights = dict(contents.weights)
        contents.weights.clear()
        return weights or self._read_again("the model's weights").weights

    def _read_again(self, what: str) -> _Contents:
        if _version_of(self._watched) != self._version:
            message = f"{self.graph_file} or its checkpoint has changed or gone"
            raise UnavailableError(f"{what} cannot be read again: {message}")
        return _read_contents(self._source, self._tags, self.supplied_ops)

    @property
    def default_name(self) -> str | None:
        """Return the signature that a plain call means, if one stands out."""
        for name in _DEFAULT_SIGNATURES:
            if name in self.signatures:
                return name
        return next(iter(self.signatures)) if len(self.signatures) == 1 else None

    @cached_property
    def guessed(self) -> Signature:
        """Return the likely inputs and outputs, going by the graph alone."""
        return guess_signature(self.graph, self.frames, self.files)

    def signature(self, name: str | None = None) -> Signature:
        """Return the signature of this name, else the default one, else for a model with none the guessed one."""
        if name is None and not self.signatures:
            return self.guessed
        name = self.default_name if name is None else name
        known = ", ".join(self.signatures) or "none"
        if name is None:
            raise InvalidArgumentError(f"the model has no default signature; choose one of {known}")
        if name not in self.signatures:
            raise NotFoundError(f"the model has no signature '{name}'; it has {known}")
        return self.signatures[name]

    def optional_keys(self, signature: Signature) -> set[str]:
        """Return the keys of the inputs that a call may leave out."""
        return {
            key
            for key, tensor in signature.inputs.items()
            if key in signature.defaults or self.graph._port(tensor).node.op == "PlaceholderWithDefault"
        }

    def flattened(self, request: Request, make_bodies: type[Bodies] = Bodies) -> DataflowGraph:
        """Return what a run needs, with the bodies of functions in place of their calls."""
        flat = prune(self.graph, self.frames, replace(request, last_feed_wins=True))
        inline_functions(flat, make_bodies)
        retype_quantised_weights(flat)
        return flat


def _read_contents(path: PathLike, tags: Iterable[str] | str | None, ops: SuppliedOps) -> _Contents:
    graph = Graph._internal(is_shown=True)
    if file := onnx_file(Path(path).expanduser()):
        files, weights = _add_onnx_file(graph, file, ops), move_to_variables(graph)
        return _Contents(files, graph, validate(graph), weights)
    files, graph_def = read_model_files(path, tags)
    try:
        _add_model_graph(graph, graph_def, files)
        return _Contents(files, graph, validate(graph), {})
    except OpError as error:
        raise type(error)(f"{files.graph_file}: {error.message}", error.node) from None


def _add_onnx_file(graph: Graph, path: Path, ops: SuppliedOps) -> ModelFiles:
    try:
        from jitflow.formats.onnx.models import add_onnx_file
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "onnx":
            raise
        raise UnimplementedError(f"reading {path} needs the onnx package: pip install 'jitflow[onnx]'") from None
    return add_onnx_file(graph, path, ops)


def _version_of(paths: Iterable[PathLike]) -> list[tuple[int, int]]:
    """Return the time of change and the size of those of the files that exist."""
    version = []
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            version.append((status.st_mtime_ns, status.st_size))
    return version


def _add_model_graph(graph: Graph, graph_def: Message, files: ModelFiles) -> None:
    """Add the model's nodes and functions, with what the rest of its files say about them."""
    bind_assets(graph_def, files.assets)
    for node_def in graph_def.node if files.objects else ():
        if node_def.op in _SHARED_TABLE_OPS:
            node_def.op = _SHARED_TABLE_OPS[node_def.op]
    add_graph_def(graph, graph_def)
    graph._library = replace(graph._library, saved_gradients=files.saved_gradients)
    confine(graph, files.readable_folder)
    if files.trainable is not None:
        for node in graph.nodes:
            if is_variable(node) and node.name not in files.trainable:
                node.attrs[FROZEN_ATTR] = True
