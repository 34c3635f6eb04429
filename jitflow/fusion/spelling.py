"""What the rules in `compositions` write with: a handful of simple ops in the place of one compound op."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.fusion.chains import guards_of, refresh_statics
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.ops.static import Static
from jitflow.passes.edits import add_constant, add_in_place_of, remove_with_inputs


@dataclass(frozen=True)
class Term:
    """A tensor whose shape is known. Its operators add nodes."""

    speller: Speller
    port: Port

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size or 0 for size in static_of(self.port).shape or ())

    def __add__(self, other: Term | float) -> Term:
        return self.speller.apply("AddV2", self, other)

    def __sub__(self, other: Term | float) -> Term:
        return self.speller.apply("Sub", self, other)

    def __mul__(self, other: Term | float) -> Term:
        return self.speller.apply("Mul", self, other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.speller.apply("RealDiv", self, other)

    def __matmul__(self, other: Term) -> Term:
        return self.speller.apply("MatMul", self, other)


class Speller:
    def __init__(self, node: Node) -> None:
        self.attrs = node.attrs
        self._node = node
        self._added: list[Node] = []
        self._read: set[Port] = set()

    def apply(self, op: str, *inputs: Any, **attrs: Any) -> Term:
        return self.apply_for_all(op, *inputs, **attrs)[0]

    def apply_for_all(self, op: str, *inputs: Any, **attrs: Any) -> list[Term]:
        """A float among the inputs stands for a float32 constant, and an int or a list for an int32 one."""
        ports = [(each if isinstance(each, Term) else self.constant(each)).port for each in inputs]
        self._read.update(ports)
        node = add_in_place_of(self._node, op, ports, attrs, self._node.control_inputs)
        refresh_statics(node)
        self._added.append(node)
        return [Term(self, Port(node, slot)) for slot in range(len(node.output_types))]

    def constant(self, value: Any, dtype: DType | None = None) -> Term:
        dtype = dtype or (dtypes.float32 if isinstance(value, float) else dtypes.int32)
        array = np.array(value, dtype.dtype)
        port = add_constant(self._node, array, dtype, guards_of(self._node.inputs[-1:]))
        port.node.statics = [Static(array.shape, array)]
        self._added.append(port.node)
        return Term(self, port)

    def finish(self, outputs: Sequence[Term]) -> None:
        """Put these in the place of the node's outputs. They still wait for the inputs that nothing has read."""
        node, graph = self._node, self._node.graph
        guards = guards_of(port for port in node.inputs if port not in self._read)
        waiting = [*guards, *node.control_inputs]
        finished: dict[int, Port] = {}
        for edge in list(node.out_edges):
            slot = max(edge.src_output, 0)
            if slot not in finished:
                finished[slot] = Port(add_in_place_of(node, "Identity", [outputs[slot].port], {}, waiting), 0)
                refresh_statics(finished[slot].node)
            edge.dst.graph.move_edge(edge, finished[slot])
        remove_with_inputs(graph, [node, *(added for added in self._added if not added.out_edges)])
