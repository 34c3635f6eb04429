"""Puts a graph's nodes in an order in which each follows those that it reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx

from jitflow.errors import InvalidArgumentError


def label_of(node: onnx.NodeProto) -> str:
    """Return a node's name, or that of its first output if it has none."""
    return str(node.name or next(filter(None, node.output), node.op_type))


def check_names(names: Iterable[str | bytes]) -> None:
    """Raise if a name is not text. The parser gives bytes for a name that is not valid UTF-8."""
    for name in names:
        if isinstance(name, bytes):
            raise InvalidArgumentError(f"the name {name!r:.60} is corrupt")


def in_order(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Return the nodes in the file's order, as far as that is valid. Raise if they form a cycle."""
    listed = list(nodes)
    producers: dict[str, int] = {}
    for index, node in enumerate(listed):
        check_names([node.op_type, node.domain, *node.input, *node.output, *(each.name for each in node.attribute)])
        for name in filter(None, node.output):
            if producers.setdefault(name, index) != index:
                raise InvalidArgumentError(f"two nodes give the value '{name}'", label_of(node))
    is_done: dict[int, bool] = {}
    ordered, stack = [], list(range(len(listed)))[::-1]
    while stack:
        index = stack[-1]
        if index in is_done:
            if not is_done[stack.pop()]:
                is_done[index] = True
                ordered.append(listed[index])
            continue
        is_done[index] = False
        for name in _names_read(listed[index]):
            if (source := producers.get(name)) is not None and not is_done.get(source):
                if source in is_done:
                    label = label_of(listed[index])
                    raise InvalidArgumentError(f"the graph has a cycle, through node '{label}' and '{name}'", label)
                stack.append(source)
    return ordered


def _names_read(node: onnx.NodeProto) -> Sequence[str]:
    """Return its inputs, and what its subgraphs take from around them. The parser limits how deeply those nest."""
    names = list(node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH):
        own = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in _names_read(inner)] + [value.name for value in graph.output]
        names += [name for name in read if name not in own]
    return names
