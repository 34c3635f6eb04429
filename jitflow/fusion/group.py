"""A set of nodes that is to become one kernel."""

from __future__ import annotations

from dataclasses import dataclass, field

from jitflow.graph.node import Node, Port
from jitflow.ir.expressions import Extents
from jitflow.ops.maths.layout import Dims


@dataclass(eq=False)
class Group:
    domain: Extents | None  # the sizes of its loops
    is_formula: bool = False  # its operands are broadcast at run time
    reduced: Dims = ()  # the loops along which its reductions run
    code: int = 0  # an estimate of its instructions
    nodes: list[Node] = field(default_factory=list)
    _operands: set[Port] | None = None

    def operands_with(self, other: Group) -> set[Port]:
        """Return the tensors that this group would read if it absorbed one of its producers."""
        return (self._read() | other._read()) - {Port(node, 0) for node in other.nodes}

    def absorb(self, other: Group, group_of: dict[Node, Group]) -> None:
        self.is_formula |= other.is_formula
        self._operands = self.operands_with(other) if self.is_formula else None
        self.code += other.code
        self.nodes += other.nodes
        group_of.update(dict.fromkeys(other.nodes, self))

    def _read(self) -> set[Port]:
        if self._operands is None:
            return {port for node in self.nodes for port in node.inputs} - {Port(node, 0) for node in self.nodes}
        return self._operands
