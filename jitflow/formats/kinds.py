"""Tells what a model file is from its first bytes, and what to do about the kinds that jitflow does not read."""

from __future__ import annotations

import re
from enum import Enum
from pathlib import Path

from jitflow import protos
from jitflow.errors import InvalidArgumentError
from jitflow.protos.varints import read_varint

TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")


class Kind(Enum):
    GRAPH_DEF = "GraphDef"
    META_GRAPH = "MetaGraphDef"
    SAVED_MODEL = "SavedModel"
    ONNX = "ONNX model"


_EXPORT_FROM_KERAS = "load it in Keras, call model.export(FOLDER), and open that folder"
_GIT_LFS_START = rb"version https://git-lfs"
_ONNX_START = rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a\x42]"  # the IR version, and then another field
_FOREIGN_KINDS = [
    (_GIT_LFS_START, "a Git LFS pointer, not the file itself: run `git lfs pull` to fetch that"),
    (rb"\x89HDF\r\n", f"a Keras HDF5 (.h5) file: {_EXPORT_FROM_KERAS}"),
    (rb"PK\x03\x04.{26}(metadata|config)\.json", f"a Keras (.keras) archive: {_EXPORT_FROM_KERAS}"),
    (rb"PK\x03\x04.{26}[\w./-]*data\.pkl|\x80[\x02-\x05]", "a PyTorch or pickle file, which jitflow does not run"),
    (rb"PK\x03\x04|\x1f\x8b\x08|.{257}ustar[\x00 ]", "an archive: unpack it, and open the model inside"),
    (rb"..\x00\x00TFL3", "a TensorFlow Lite model: run it with LiteRT, or open the SavedModel that it was made from"),
    (_ONNX_START, "an ONNX model: open it with jf.load_model"),
    (rb".{4}ORTM", "in ONNX Runtime's own format: open the .onnx file that it was made from"),
    (rb"\s*<(?i:!doctype|html)", "a web page, perhaps from a failed download: fetch the raw file"),
    (rb'\s*\{\s*"', "JSON, as TensorFlow.js and Keras write it: export the model as a SavedModel instead"),
]
_FIRST_TEXT_FIELD = re.compile(r"(?:\s|#.*\n)*+(\w+)")
_TEXT_KINDS = {
    Kind.SAVED_MODEL: ("saved_model_schema_version", "meta_graphs"),
    Kind.META_GRAPH: ("meta_info_def", "graph_def"),
}


def refuse_foreign(head: bytes, path: Path) -> None:
    """Raise if a file that starts with `head` is of a known kind that is not TensorFlow's."""
    for pattern, description in _FOREIGN_KINDS:
        if re.match(pattern, head[:512], re.DOTALL):
            raise InvalidArgumentError(f"{path} is {description}")


def refuse_git_lfs(head: bytes, path: Path) -> None:
    if head.startswith(_GIT_LFS_START):
        refuse_foreign(head, path)


def is_onnx(head: bytes) -> bool:
    return re.match(_ONNX_START, head) is not None


def kind_of_text(text: str) -> Kind:
    first = _FIRST_TEXT_FIELD.match(text)
    return next((kind for kind, fields in _TEXT_KINDS.items() if first and first[1] in fields), Kind.GRAPH_DEF)


def kind_of_binary(data: bytes) -> Kind:
    if data.startswith(b"\x08\x01\x12"):  # the schema version, then a meta graph
        return Kind.SAVED_MODEL
    if data.startswith(b"\x12"):  # a SavedModel with no schema version, as TensorFlow Hub writes, or a library
        return Kind.SAVED_MODEL if _has_meta_graph(data) else Kind.GRAPH_DEF
    if not data.startswith(b"\x0a"):
        return Kind.GRAPH_DEF
    # The other two both start with a message in field 1. In a meta graph it is no node, and field 2 follows.
    try:
        size, start = read_varint(data, 1)
    except InvalidArgumentError:
        return Kind.GRAPH_DEF
    if data[start + size : start + size + 1] != b"\x12" or _is_node(data[start : start + size]):
        return Kind.GRAPH_DEF
    return Kind.META_GRAPH


def _has_meta_graph(data: bytes) -> bool:
    from google.protobuf.message import DecodeError

    try:
        nodes = protos.SavedModel.FromString(data).meta_graphs[0].graph_def.node
    except (DecodeError, UnicodeDecodeError):
        return False
    return bool(nodes and nodes[0].name and nodes[0].op)


def _is_node(data: bytes) -> bool:
    from google.protobuf.message import DecodeError

    try:
        node = protos.NodeDef.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        return False
    return bool(node.name) and node.op.isprintable()
