"""Loop nests, and programs that are made of them.

A size, stride or offset is an int, or a polynomial in symbols that are bound when the code is called.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from jitflow.dtypes import DType
from jitflow.ir.costs import COSTS_PER_NANOSECOND
from jitflow.ir.expressions import Apply, Extents, Read, Reduce, ScalarOp, cost_of_steps
from jitflow.ops.symbolic import Extent, Polynomial


def dense_strides(shape: Extents) -> Extents:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Write(NamedTuple):
    """Stores a step's value at `offset + sum(index * stride)` in an output."""

    step: int
    output: int
    offset: Extent
    strides: Extents


class Nest(NamedTuple):
    """Steps that have a value at each index within `dims`.

    A *row* is all the indices that differ only along the `reduced` axes. A `Reduce` has one value for each row, which
    later steps may read at any index of that row.
    """

    dims: Extents
    steps: tuple[ScalarOp | Reduce, ...]
    writes: tuple[Write, ...]
    reduced: tuple[int, ...] = ()

    @property
    def cost(self) -> Any:
        return math.prod(self.dims) * cost_of_steps(self.steps)

    def varies_in_row(self, access: Read | Write) -> bool:
        return any(access.strides[axis] for axis in self.reduced)

    def needed_for(self, roots: Iterable[int], known: Container[int] = ()) -> list[int]:
        """Return, in order, the steps that `roots` are computed from, back to reductions and to `known` steps."""
        found = set(roots)
        for number in range(max(found, default=-1), -1, -1):
            if number in found and number not in known and isinstance(step := self.steps[number], Apply):
                found.update(step.operands)
        return sorted(found)

    def coalesced(self) -> Nest:
        """Return the same nest, with neighbouring axes made one wherever every access runs on from one to the next."""
        dims, reduced = self.dims, self.reduced
        accesses = {access.strides for access in self.steps + self.writes if isinstance(access, Read | Write)}
        last_of_runs = [
            axis
            for axis in range(len(dims))
            if axis + 1 == len(dims)
            or (axis in reduced) != (axis + 1 in reduced)
            or any(each[axis] != each[axis + 1] * dims[axis + 1] for each in accesses)
        ]

        def joined(access: Any) -> Any:
            return access._replace(strides=tuple([access.strides[axis] for axis in last_of_runs]))

        return Nest(
            tuple(math.prod(dims[a + 1 : b + 1]) for a, b in zip([-1, *last_of_runs], last_of_runs, strict=False)),
            tuple(joined(step) if isinstance(step, Read) else step for step in self.steps),
            tuple(map(joined, self.writes)),
            tuple(position for position, axis in enumerate(last_of_runs) if axis in reduced),
        )


class NestBuilder:
    """Collects a nest's steps, each once. Methods that add a step return its number."""

    def __init__(self, dims: Extents, reduced: tuple[int, ...] = ()) -> None:
        self.dims, self.reduced = dims, reduced
        self.writes: list[Write] = []
        self._numbers: dict[ScalarOp | Reduce, int] = {}

    def add(self, step: ScalarOp | Reduce) -> int:
        return self._numbers.setdefault(step, len(self._numbers))

    def apply(self, op: str, dtype: DType, *operands: int) -> int:
        return self.add(Apply(op, (("T", dtype),), operands))

    def softmax(self, x: int, dtype: DType, takes_log: bool) -> int:
        """Add the softmax of each row of `x`, or its logarithm."""
        shifted = self.apply("Sub", dtype, x, self.add(Reduce("Max", x, dtype)))
        weight = self.apply("Exp", dtype, shifted)
        total = self.add(Reduce("Sum", weight, dtype))
        if takes_log:
            return self.apply("Sub", dtype, shifted, self.apply("Log", dtype, total))
        return self.apply("Mul", dtype, weight, self.apply("Reciprocal", dtype, total))

    def finish(self) -> Nest:
        return Nest(self.dims, tuple(self._numbers), tuple(self.writes), self.reduced).coalesced()


class Buffer(NamedTuple):
    dtype: DType
    shape: Extents | None  # of ints and single symbols; None for an input that no step reads


class Program(NamedTuple):
    """Independent nests that together fill the outputs. A program with symbols has only one nest."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    nests: tuple[Nest, ...]

    @property
    def symbols(self) -> list[Polynomial]:
        """Return the symbols, in the order in which the inputs' shapes bind them."""
        sizes = (size for buffer in self.inputs for size in buffer.shape or ())
        return list(dict.fromkeys(size for size in sizes if isinstance(size, Polynomial)))

    @property
    def nanoseconds(self) -> int:
        """Return the estimated work of a program that has no symbols."""
        return sum(nest.cost for nest in self.nests) // COSTS_PER_NANOSECOND
