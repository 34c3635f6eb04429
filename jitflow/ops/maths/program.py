"""Regions of elementwise ops as code generators take them. Nothing here names a node, so equal regions share code."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import OpDef
from jitflow.ops.maths.elementwise import find_elementwise
from jitflow.ops.maths.layout import Dims
from jitflow.ops.registry import find_op
from jitflow.ops.traits import NO_TRAITS

USER_OP = "_UserElementwise"
COSTS_PER_NANOSECOND = 48  # a cost of 1 is one vector instruction's share for one element
LEAST_WORK_TO_SHARE = 8_000  # nanoseconds: below this, moving the data between cores costs more than a thread saves
REDUCERS = {"Sum": "Sum", "Mean": "Sum", "Prod": "Prod", "Max": "Max", "Any": "Max", "Min": "Min", "All": "Min"}

_MEMORY_COST = 2
_USER_OP_COST = 50


def cost_of_op(op: str) -> int:
    return _USER_OP_COST if op == USER_OP else (find_op(op) or NO_TRAITS).cost


class Read(NamedTuple):
    """An input's element. In a nest, that at `offset + sum(index * stride)`."""

    input: int
    offset: int = 0
    strides: Dims = ()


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


ScalarOp = Read | Literal | Apply


def cost_of_steps(steps: Iterable[ScalarOp]) -> int:
    """Return the cost of one element, its write included."""
    reads_and_ops = (step for step in steps if not isinstance(step, Literal))
    return _MEMORY_COST + sum(
        cost_of_op(step.op) if isinstance(step, Apply) else _MEMORY_COST for step in reads_and_ops
    )


def may_fault(steps: Iterable[ScalarOp]) -> bool:
    return any(
        step.op == USER_OP or (find_elementwise(step.op).checks_integers and dict(step.attrs)["T"].is_integer)
        for step in steps
        if isinstance(step, Apply)
    )


class Formula(NamedTuple):
    """A region for inputs of any shapes, which broadcast together. Its one result is that of its last step."""

    input_types: tuple[DType, ...]
    steps: tuple[ScalarOp, ...]


class Write(NamedTuple):
    """Where a step's results go. With a `reducer`, those along the axes of stride 0 are combined, then divided."""

    step: int
    output: int
    offset: int
    strides: Dims
    reducer: str = ""  # a value of REDUCERS
    divisor: int = 1


class Nest(NamedTuple):
    """Steps that run once for each index within `dims`. All its writes that reduce do so along the same axes."""

    dims: Dims
    steps: tuple[ScalarOp, ...]
    writes: tuple[Write, ...]

    @property
    def reduced_axes(self) -> list[int]:
        strides = next((write.strides for write in self.writes if write.reducer), ())
        return [axis for axis, stride in enumerate(strides) if not stride]

    @property
    def nanoseconds(self) -> int:
        return math.prod(self.dims) * cost_of_steps(self.steps) // COSTS_PER_NANOSECOND

    def coalesced(self) -> Nest:
        """Return the same nest, with neighbouring axes made one wherever every access runs on from one to the next."""
        dims = self.dims
        accesses = {access.strides for access in self.steps + self.writes if isinstance(access, Read | Write)}
        last_of_runs = [
            axis
            for axis in range(len(dims))
            if axis + 1 == len(dims) or any(each[axis] != each[axis + 1] * dims[axis + 1] for each in accesses)
        ]

        def joined(access: Any) -> Any:
            return access._replace(strides=tuple([access.strides[axis] for axis in last_of_runs]))

        return Nest(
            tuple(math.prod(dims[a + 1 : b + 1]) for a, b in zip([-1, *last_of_runs], last_of_runs, strict=False)),
            tuple(joined(step) if isinstance(step, Read) else step for step in self.steps),
            tuple(map(joined, self.writes)),
        )


class Buffer(NamedTuple):
    dtype: DType
    shape: Dims | None  # None for an input that no step reads, and whose shape may be unknown


class Program(NamedTuple):
    """A region whose shapes are all known. Its nests are independent, and together they fill the outputs."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    nests: tuple[Nest, ...]

    @property
    def nanoseconds(self) -> int:
        return sum(nest.nanoseconds for nest in self.nests)

    def overwritable_inputs(self) -> dict[int, int]:
        """Return, for some outputs, an input of the same dtype and shape whose memory each may be given."""
        nest, *others = self.nests
        if others or may_fault(nest.steps):
            return {}
        reads: dict[int, set[Read]] = {}
        for step in nest.steps:
            if isinstance(step, Read):
                reads.setdefault(step.input, set()).add(step)
        free: dict[tuple[Buffer, int, Dims], list[int]] = {}
        for index, (read, *elsewhere) in reads.items():
            if not elsewhere:
                free.setdefault((self.inputs[index], read.offset, read.strides), []).append(index)
        is_whole = [math.prod(buffer.shape or ()) == math.prod(nest.dims) for buffer in self.outputs]
        return {
            write.output: candidates.pop()
            for write in nest.writes
            if is_whole[write.output] and (candidates := free.get((self.outputs[write.output], 0, write.strides)))
        }
