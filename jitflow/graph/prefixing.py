"""Moves nodes and functions under a prefix, so that they share no name, loop or state with what a graph has."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from jitflow.graph.functions import Function, Library
from jitflow.graph.spec import NodeSpec
from jitflow.ops.attrs import FunctionAttr

COLOCATION_ATTR, COLOCATION_MARK = "_class", "loc:@"


class Prefixer(NamedTuple):
    prefix: str  # ends with a slash
    library: Library

    def nodes(self, specs: Sequence[NodeSpec]) -> list[NodeSpec]:
        """Return the nodes with their attrs prefixed. Inputs keep their names, for the importer to look up."""
        names = {spec.name for spec in specs}
        moved = [self._with_own_state(spec) for spec in specs]
        return [spec._replace(attrs=self._with_colocation(dict(spec.attrs), names)) for spec in moved]

    def functions(self) -> Library:
        loaders = {self._function_name(name): cache(partial(self._function, name)) for name in self.library.loaders}
        gradients = {self._function_name(a): self._function_name(b) for a, b in self.library.gradients.items()}
        return Library(loaders, gradients)

    def _function(self, name: str) -> Function:
        function = self.library.function(name)
        return replace(function, name=self._function_name(name), nodes=tuple(map(self._with_own_state, function.nodes)))

    def _function_name(self, name: str) -> str:
        return re.sub(r"\W", "_", self.prefix) + name if name in self.library else name

    def _with_own_state(self, spec: NodeSpec) -> NodeSpec:
        attrs = {name: self.attr(value) for name, value in spec.attrs.items()}
        for name in ("frame_name", "shared_name"):
            if attrs.get(name) and isinstance(attrs[name], str):
                attrs[name] = self.prefix + attrs[name]
        return spec._replace(op=self._function_name(spec.op), attrs=attrs)

    def attr(self, value: Any) -> Any:
        """Return an attr's value with the functions in it under their new names."""
        if isinstance(value, FunctionAttr):
            return FunctionAttr(self._function_name(value.name), {k: self.attr(v) for k, v in value.attrs.items()})
        return tuple(map(self.attr, value)) if isinstance(value, tuple) else value

    def _with_colocation(self, attrs: dict[str, Any], names: set[str]) -> dict[str, Any]:
        if leaders := colocated_names(attrs):
            moved = (self.prefix + name if name in names else name for name in leaders)
            attrs[COLOCATION_ATTR] = tuple(COLOCATION_MARK + name for name in moved)
        return attrs


def colocated_names(attrs: dict[str, Any]) -> list[str]:
    """Return the names of the nodes that a node with these attrs asks to be placed with."""
    marks = attrs.get(COLOCATION_ATTR)
    if not isinstance(marks, tuple):
        return []
    return [mark.removeprefix(COLOCATION_MARK) for mark in marks if str(mark).startswith(COLOCATION_MARK)]
