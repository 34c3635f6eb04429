"""Patterns, which say what subgraph a rewrite rule applies to and name its parts.

    Op("Conv2D", Op("Pad", "x", Const("pads")), "filters", padding="VALID")

A string matches any tensor, and binds it to that name. A name that is used twice must be the same tensor both times.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port, traits_of

Bindings = dict[str, Any]


class Const:
    """Matches a tensor whose value is known before the run, and binds that value."""

    def __init__(self, name: str) -> None:
        self.name = name


class Op:
    """Matches a node of one of `ops`, or of any op if none is given, that has these attrs and satisfies `where`.

    With no `operands`, its inputs may be anything. As an operand, it matches the node's first output.
    `bind` names the node.
    """

    def __init__(
        self,
        ops: str | Iterable[str] = (),
        *operands: Op | Const | str,
        bind: str = "",
        where: Callable[[Node], object] | None = None,
        **attrs: Any,
    ) -> None:
        self.ops = frozenset(ops.split() if isinstance(ops, str) else ops)
        self._operands, self._bind, self._where, self._attrs = operands, bind, where, attrs

    def match(self, node: Node, bindings: Bindings, inner: list[Node]) -> bool:
        """Return whether the node matches. Names go into `bindings`, and the nodes of nested patterns into `inner`."""
        if self.ops and node.op not in self.ops:
            return False
        if self._attrs and any(node.attrs.get(name) != value for name, value in self._attrs.items()):
            return False
        if self._bind and bindings.setdefault(self._bind, node) is not node:
            return False
        if self._operands and len(self._operands) != len(node.inputs):
            return False
        for operand, port in zip(self._operands, node.inputs, strict=False):
            if not _match_operand(operand, port, bindings, inner):
                return False
        return self._where is None or bool(self._where(node))


def _match_operand(pattern: Op | Const | str, port: Port, bindings: Bindings, inner: list[Node]) -> bool:
    if isinstance(pattern, str):
        return bool(bindings.setdefault(pattern, port) == port)
    if isinstance(pattern, Const):
        value = static_of(port).value
        if value is None:
            return False
        bound = bindings.setdefault(pattern.name, value)
        return bound is value or (bound.shape == value.shape and bool((bound == value).all()))
    inner.append(port.node)
    return port.slot == 0 and pattern.match(port.node, bindings, inner)


def wants_channels_last(node: Node) -> bool:
    """Return whether a node has its channels first, where its native kernel needs them last."""
    is_first = traits_of(node).channels_last and node.attrs["data_format"] == "NCHW"
    return is_first and not node.attrs.get("is_training")
