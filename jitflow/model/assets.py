"""A model's assets: the files whose paths its graph holds."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jitflow import dtypes
from jitflow.formats.nodes import encode_attrs
from jitflow.protos import Message

ASSET_ATTR = "_jitflow_asset"  # marks a constant that holds an asset's path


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
