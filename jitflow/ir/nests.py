"""Loop nests, and programs that are made of them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from jitflow.dtypes import DType
from jitflow.ir.costs import COSTS_PER_NANOSECOND
from jitflow.ir.expressions import Read, ScalarOp, cost_of_steps, may_fault
from jitflow.ops.maths.layout import Dims

REDUCERS = {"Sum": "Sum", "Mean": "Sum", "Prod": "Prod", "Max": "Max", "Any": "Max", "Min": "Min", "All": "Min"}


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
