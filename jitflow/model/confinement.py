"""Confines a model's ops to its folder. The limit is an attr of each node, so it goes wherever the node is copied."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from jitflow import dtypes
from jitflow.graph.functions import Function
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass, traits_of
from jitflow.graph.spec import NodeSpec
from jitflow.ops.attrs import Attrs
from jitflow.ops.environment import FOLDERS_ATTR, readable_folders
from jitflow.ops.registry import find_op
from jitflow.ops.traits import NO_TRAITS

ASSET_ATTR = "_jitflow_asset"  # marks a constant that holds an asset's path; an export reads that file

_Edit = Callable[[Attrs], dict[str, Any]]


def confine(graph: DataflowGraph, folder: Path) -> None:
    """Add `folder` to the limits of each node that reads files. The limits that a node already has still hold."""
    _edit_limits(graph, lambda attrs: {**attrs, FOLDERS_ATTR: (*readable_folders(attrs), str(folder))})


def drop_confinement(graph: DataflowGraph) -> None:
    """Remove the limits from a graph that is being exported. Loading it confines it to its new folder."""
    _edit_limits(graph, lambda attrs: {name: value for name, value in attrs.items() if name != FOLDERS_ATTR})


def reads_file(node: Node | NodeSpec) -> bool:
    return (find_op(node.op) or NO_TRAITS).file_name_input is not None


def constant_file_name(node: Node) -> Node | None:
    """Return the constant that names the file which a node reads, if it has one."""
    source = node.inputs[traits_of(node).file_name_input or 0].node
    while source._node_class is NodeClass.IDENTITY:
        source = source.inputs[0].node
    return source if is_file_name(source) else None


def is_file_name(node: Node) -> bool:
    """Return whether a node is a constant of one string."""
    return (
        node._node_class is NodeClass.CONSTANT and node.attrs["dtype"] is dtypes.string and not node.attrs["value"].ndim
    )


def _is_confined(node: Node | NodeSpec) -> bool:
    return reads_file(node) or ASSET_ATTR in node.attrs


def _edit_limits(graph: DataflowGraph, edit: _Edit) -> None:
    for node in graph.nodes:
        if _is_confined(node):
            node.attrs = edit(node.attrs)
    loaders = {name: cache(partial(_edited_function, load, edit)) for name, load in graph._library.loaders.items()}
    graph._library = replace(graph._library, loaders=loaders)


def _edited_function(load: Callable[[], Function], edit: _Edit) -> Function:
    function = load()
    nodes = (spec._replace(attrs=edit(spec.attrs)) if _is_confined(spec) else spec for spec in function.nodes)
    return replace(function, nodes=tuple(nodes))
