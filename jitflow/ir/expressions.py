"""Scalar expressions, as steps in static single assignment (SSA) form that refer to earlier steps by position."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import OpDef
from jitflow.ops.maths.elementwise import USER_OP, find_elementwise
from jitflow.ops.registry import find_op
from jitflow.ops.symbolic import Extent
from jitflow.ops.traits import NO_TRAITS

Extents = tuple[Extent, ...]

_MEMORY_COST = 2
_USER_OP_COST = 50


def cost_of_op(op: str) -> int:
    return _USER_OP_COST if op == USER_OP else (find_op(op) or NO_TRAITS).cost


class Read(NamedTuple):
    """An input's element. In a nest, that at `offset + sum(index * stride)`."""

    input: int
    offset: Extent = 0
    strides: Extents = ()


class Literal(NamedTuple):
    dtype: DType
    data: bytes  # unlike floats, these tell 0 from -0 and equal themselves

    @staticmethod
    def of(value: Array, dtype: DType) -> Literal:
        return Literal(dtype, np.asarray(value, dtype.dtype).tobytes())

    @property
    def number(self) -> Any:
        return np.frombuffer(self.data, self.dtype.dtype)[0]


class Apply(NamedTuple):
    """An elementwise op on the results of earlier steps."""

    op: str
    attrs: tuple[tuple[str, Any], ...]
    operands: tuple[int, ...]

    @staticmethod
    def of(definition: OpDef, attrs: Attrs, operands: Iterable[int]) -> Apply:
        declared = tuple([(name, attrs[name]) for name in definition.attr_kinds])
        return Apply(definition.name, declared, tuple(operands))

    @property
    def dtype(self) -> DType:
        definition = find_elementwise(self.op)
        return definition.ports(definition.complete_attrs(dict(self.attrs))).output_types[0]


class Reduce(NamedTuple):
    """Combines an earlier step's values along a row of a nest, and divides the result."""

    reducer: str  # "Sum", "Prod", "Max" or "Min"
    operand: int
    dtype: DType
    divisor: Extent = 1


ScalarOp = Read | Literal | Apply


def cost_of_steps(steps: Iterable[ScalarOp | Reduce]) -> int:
    """Return the cost of one element, its write included."""
    reads_and_ops = (step for step in steps if isinstance(step, Read | Apply))
    return _MEMORY_COST + sum(
        cost_of_op(step.op) if isinstance(step, Apply) else _MEMORY_COST for step in reads_and_ops
    )


def may_fault(steps: Iterable[ScalarOp | Reduce]) -> bool:
    return any(step.op == USER_OP or _checks(step) for step in steps if isinstance(step, Apply))


def _checks(step: Apply) -> bool:
    definition = find_elementwise(step.op)
    return definition.checks_values or (definition.checks_integers and dict(step.attrs)["T"].is_integer)


class Formula(NamedTuple):
    """A region for inputs of any shapes, which broadcast together. Its one result is that of its last step."""

    input_types: tuple[DType, ...]
    steps: tuple[ScalarOp, ...]

    @property
    def dtype(self) -> DType:
        last = self.steps[-1]
        return self.input_types[last.input] if isinstance(last, Read) else last.dtype
