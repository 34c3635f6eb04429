"""Clashes between names that nobody chose, such as the `Const_1` that nearly every graph has."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from jitflow.graph.graph import DataflowGraph
from jitflow.graph.prefixing import COLOCATION_ATTR, COLOCATION_MARK

_SUFFIX = re.compile(r"_\d+$")


def new_names(graph: DataflowGraph, graph_def: Any, prefix: str) -> dict[str, str]:
    """Return a free name for each node of `graph_def` that is named after its op and clashes with one of `graph`."""
    taken, names = {node.name for node in graph_def.node}, {}
    for node in graph_def.node:
        if prefix + node.name in graph and _SUFFIX.sub("", node.name.rpartition("/")[2]) == node.op:
            name = node.name
            while name in taken or prefix + name in graph:
                name += "_1"
            names[node.name] = name
            taken.add(name)
    return names


def renamed(text: str, names: Mapping[str, str]) -> str:
    """Return `a`, `a:1` or `^a`, with the node's new name."""
    node = text.removeprefix("^").partition(":")[0]
    return text.replace(node, names[node], 1) if node in names else text


def with_names(graph_def: Any, names: Mapping[str, str]) -> Any:
    if not names:
        return graph_def
    copy, mark = type(graph_def)(), COLOCATION_MARK.encode()
    copy.CopyFrom(graph_def)
    leaders = {mark + old.encode(): mark + new.encode() for old, new in names.items()}
    for node in copy.node:
        node.name = names.get(node.name, node.name)
        node.input[:] = [renamed(text, names) for text in node.input]
        if COLOCATION_ATTR in node.attr:
            marks = node.attr[COLOCATION_ATTR].list.s
            marks[:] = [leaders.get(leader, leader) for leader in marks]
    return copy
