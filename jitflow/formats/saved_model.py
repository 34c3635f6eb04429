"""Replaces a SavedModel so that its folder always holds the old model or the new, for TensorFlow's loaders too.

The graph and the checkpoint cannot be replaced at once, and the folder may hold other files or be a mount point. So
an interim graph, which restores from a second prefix, stands while the new checkpoint takes the usual one.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from jitflow import dtypes, protos
from jitflow.dtypes import Array
from jitflow.formats.checkpoint import checkpoint_exists
from jitflow.formats.checkpoint.steps import INTERIM_SUFFIX, UUID_SUFFIX
from jitflow.formats.checkpoint.writing import CheckpointDraft, drafting_checkpoint
from jitflow.formats.files import binary_bytes
from jitflow.formats.locate import GRAPH_FILE, SUFFIX_COLLECTION, variables_prefix
from jitflow.formats.nodes import encode_node
from jitflow.graph.spec import NodeSpec
from jitflow.protos import Message
from jitflow.storage.drafts import (
    Drafts,
    WriteRequest,
    clear_dead_writer,
    drafting,
    make_folder,
    names_in,
    publish,
    write_errors,
)

_INTERIM_FILE = re.compile(rf"variables({INTERIM_SUFFIX})\.(index|data-00000-of-00001)")
_STALE_FILE = re.compile(rf"fingerprint\.pb|saved_model{UUID_SUFFIX}")


def write_saved_model(
    folder: Path, meta: Message, tensors: Mapping[str, Array], assets: Mapping[str, bytes], request: WriteRequest
) -> None:
    """Write a meta graph, the tensors that its saver restores, and its assets. Other files in the folder stay.

    An asset's name must follow from its contents, so that writing it cannot change an earlier model.
    """
    with write_errors(folder):
        folder = Path(os.path.realpath(folder))
        if not folder.exists():
            make_folder(folder.parent)
            with drafting(folder, request) as drafts:
                if not folder.exists() and not request.is_superseded:
                    # A new folder appears whole, as a server may be watching for it.
                    (draft := drafts.new_path()).mkdir()
                    with request.superseding():
                        _write_in(draft, meta, tensors, assets, request)
                        request.check_cancelled()
                        publish(draft, folder)
                    return
        clear_dead_writer(folder)
        if not request.is_superseded:
            _write_in(folder, meta, tensors, assets, request)


def _write_in(
    folder: Path, meta: Message, tensors: Mapping[str, Array], assets: Mapping[str, bytes], request: WriteRequest
) -> None:
    graph_file, prefix = folder / GRAPH_FILE, variables_prefix(folder, meta)
    with drafting(graph_file, request) as drafts:
        if request.is_superseded:
            return
        _remove_unused_interims(graph_file, prefix.parent)
        for name, contents in assets.items():
            make_folder((asset := folder / "assets" / name).parent)
            publish(drafts.write([contents], asset), asset)
        try:
            with request.superseding():
                if tensors:
                    _replace_both(drafts, graph_file, meta, tensors, request)
                else:
                    _replace_graph(drafts, graph_file, meta, request)
        finally:
            _remove_unused_interims(graph_file, prefix.parent)
        for name in filter(_STALE_FILE.fullmatch, names_in(folder)):
            with suppress(OSError):
                (folder / name).unlink()


def _replace_graph(drafts: Drafts, graph_file: Path, meta: Message, request: WriteRequest) -> None:
    graph = drafts.write([_serialized(meta)], graph_file)
    request.check_cancelled()
    publish(graph, graph_file)
    if (prefix := variables_prefix(graph_file.parent, meta)).parent.is_dir():
        with drafting_checkpoint(prefix, request):  # which removes the data that has no index
            prefix.index.unlink(missing_ok=True)


def _replace_both(
    drafts: Drafts, graph_file: Path, meta: Message, tensors: Mapping[str, Array], request: WriteRequest
) -> None:
    prefix, serialized = variables_prefix(graph_file.parent, meta), _serialized(meta)
    graph = drafts.write([serialized], graph_file)
    with drafting_checkpoint(prefix, request) as checkpoint_drafts:
        checkpoint = CheckpointDraft(checkpoint_drafts, prefix, tensors)
        if checkpoint_exists(prefix) and _contents(graph_file) != serialized:
            interim = _with_suffix(meta, f".jitflow-{os.urandom(16).hex()}")
            interim_graph = drafts.write([_serialized(interim)], graph_file)
            checkpoint.publish_copy(variables_prefix(graph_file.parent, interim))
            request.check_cancelled()
            publish(interim_graph, graph_file)
        else:
            request.check_cancelled()
        checkpoint.publish()
        publish(graph, graph_file)


def _serialized(meta: Message) -> bytes:
    return binary_bytes(protos.SavedModel(saved_model_schema_version=1, meta_graphs=[meta]))


def _contents(graph_file: Path) -> bytes:
    return graph_file.read_bytes() if graph_file.is_file() else b""


def _with_suffix(meta: Message, suffix: str) -> Message:
    """Return a copy whose restore op adds `suffix` to the prefix that it is given."""
    copy = protos.MetaGraphDef()
    copy.CopyFrom(meta)
    copy.collection_def[SUFFIX_COLLECTION].bytes_list.value.append(suffix.encode())
    given, nodes = copy.saver_def.filename_tensor_name.removesuffix(":0"), copy.graph_def.node
    constant, joined = f"{given}/suffix{suffix}", f"{given}/joined{suffix}"
    for node in nodes:
        if node.op == "RestoreV2" and node.input[0] == given:
            node.input[0] = joined
    attrs = {"dtype": dtypes.string, "value": np.array(suffix.encode(), object)}
    encode_node(NodeSpec(constant, "Const", (), attrs, ""), nodes.add())
    encode_node(NodeSpec(joined, "StringJoin", (given, constant), {"N": 2}, ""), nodes.add())
    return copy


def _remove_unused_interims(graph_file: Path, variables: Path) -> None:
    found = [match for name in names_in(variables) if (match := _INTERIM_FILE.fullmatch(name))]
    with suppress(OSError):
        graph = _contents(graph_file) if found else b""
        for match in found:
            if match[1].encode() not in graph:
                (variables / match[0]).unlink()
