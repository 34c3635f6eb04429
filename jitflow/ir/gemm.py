"""The epilogue of a GEMM or a convolution: an elementwise expression that follows the whole sum."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.ir.expressions import Apply, Literal, ScalarOp, cost_of_op
from jitflow.ops.maths.elementwise import find_elementwise

MOST_OPERANDS = 24  # of an epilogue
CHEAP_COST = 8  # an epilogue up to this cost is short enough to be emitted for each register of a tile


class Operand(NamedTuple):
    """A further input. The result counts as a matrix, whose columns are its last axis and whose rows are the others."""

    dtype: DType
    by_row: bool  # it has an element for each row
    by_column: bool


class Epilogue(NamedTuple):
    """Steps whose input 0 is the sum, and whose later inputs are the operands. The last step gives the result."""

    dtype: DType
    operands: tuple[Operand, ...]
    steps: tuple[ScalarOp, ...]

    @property
    def cost(self) -> int:
        return sum(cost_of_op(step.op) for step in self.steps if isinstance(step, Apply))

    @property
    def is_cheap(self) -> bool:
        return self.cost <= CHEAP_COST

    def __str__(self) -> str:
        ways = [", ".join(["row"] * x.by_row + ["column"] * x.by_column) for x in self.operands]
        inputs = ["sum", *(f"in{index}[{way}]" for index, way in enumerate(ways, 2))]
        texts: list[str] = []
        for step in self.steps:
            if isinstance(step, Apply):
                texts.append(f"{step.op}({', '.join(texts[index] for index in step.operands)})"[:400])
            else:
                texts.append(str(step.number) if isinstance(step, Literal) else inputs[step.input])
        return texts[-1]

    def operand_shapes(self, rows: int, columns: int) -> list[tuple[int, int]]:
        return [(rows if x.by_row else 1, columns if x.by_column else 1) for x in self.operands]

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        """Return the result for NumPy matrices that broadcast together."""
        values: list[Any] = []
        for step in self.steps:
            if isinstance(step, Apply):
                definition, attrs = find_elementwise(step.op), dict(step.attrs)
                value = definition.expression(attrs)([values[index] for index in step.operands])
                values.append(np.asarray(value, definition.ports(attrs).output_types[0].dtype))
            else:
                values.append(np.asarray(step.number) if isinstance(step, Literal) else inputs[step.input])
        return values[-1]
