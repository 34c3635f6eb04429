"""A model's assets: the files whose paths its graph holds."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from jitflow import dtypes
from jitflow.errors import OpError
from jitflow.formats.nodes import encode_attrs
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, traits_of
from jitflow.model.confinement import ASSET_ATTR, constant_file_name, is_file_name, reads_file
from jitflow.ops.environment import readable_folders
from jitflow.ops.features.files import read_confined
from jitflow.protos import Message

_HASH_PREFIX = re.compile(r"^[0-9a-f]{16}-")
_MOST_NAME_CHARACTERS = 100


def bind_assets(graph_def: Message, assets: Mapping[str, Path]) -> None:
    """Make each asset's node a constant that holds the path at which the file now is."""
    paths = {name.removesuffix(":0"): path for name, path in assets.items()}
    for node in graph_def.node if paths else ():
        if node.name in paths:
            node.op = "Const"
            node.input[:] = [name for name in node.input if name.startswith("^")]
            node.ClearField("attr")
            value = np.array(os.fsencode(paths[node.name]), object)
            encode_attrs({"dtype": dtypes.string, "value": value, ASSET_ATTR: True}, node.attr)


def asset_assignments(nodes: Iterable[Node]) -> list[Node]:
    """Return the assignments that put an asset's path in one of these variables, as TensorFlow 2's init op does."""
    users = [user for node in nodes for user in node.out_nodes if traits_of(user).assigns]
    return sorted({user for user in users if ASSET_ATTR in user.inputs[1].node.attrs}, key=lambda node: node._id)


def export_assets(graph: DataflowGraph, meta: Message) -> dict[str, bytes]:
    """Declare in `meta` the files of loaded models that `graph` names, and return their contents by their new names."""
    limits = {node: readable_folders(node.attrs) for node in graph.nodes if ASSET_ATTR in node.attrs}
    for node in graph.nodes:
        if reads_file(node) and readable_folders(node.attrs) and (constant := constant_file_name(node)):
            limits.setdefault(constant, readable_folders(node.attrs))
    assets = {}
    for constant in filter(is_file_name, limits):
        path = os.fsdecode(constant.attrs["value"].item())
        try:
            contents = read_confined(path, limits[constant])
        except OpError as error:
            raise constant._error(f"its file cannot be exported: {error.message}", type(error)) from None
        stem = re.sub(r"[^\w.-]", "_", _HASH_PREFIX.sub("", Path(path).name), flags=re.ASCII)[-_MOST_NAME_CHARACTERS:]
        name = f"{hashlib.sha256(contents).hexdigest()[:16]}-{stem}"
        assets[name] = contents
        meta.asset_file_def.add(tensor_info={"name": f"{constant.name}:0"}, filename=name)
    return assets
