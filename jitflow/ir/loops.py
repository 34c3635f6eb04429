"""A whole loop as the code generator takes it.

Values are numbered. Switch, Enter and Identity leave no trace: their outputs are their inputs' values. In place of dead
tensors, each step has a guard: the predicates, with their truth, under which it runs. Nothing here names a node.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jitflow.dtypes import DType
from jitflow.ir.gemm import Epilogue
from jitflow.ir.nests import Program
from jitflow.ops.maths.layout import Dims

Guard = tuple[tuple[int, bool], ...]


class LoopValue(NamedTuple):
    """Inline code keeps scalars in registers, and kernels take handles; a value may be in both."""

    dtype: DType
    shape: Dims | None  # given only where inline code can read the elements
    has_handle: bool

    @property
    def is_scalar(self) -> bool:
        return self.shape == ()


class DynamicSlice(NamedTuple):
    """Stands in place of a program for a `_DynamicSlice` node, whose source need not have a known shape."""

    wraps: bool
    span: int
    nanoseconds: int
    nests: tuple[()] = ()


class DynamicUpdate(NamedTuple):
    """Likewise for a `_DynamicUpdate` node. Inline code works only in place, and leaves all copying to the kernel."""

    nanoseconds: int
    nests: tuple[()] = ()


class SmallGemm(NamedTuple):
    """Likewise for a matrix product, with any epilogue, whose sizes are known. Steps are in elements."""

    rows: int
    depth: int
    columns: int
    dtype: DType
    a_strides: tuple[int, int]  # from row to row, and along the depth
    epilogue: Epilogue | None
    nanoseconds: int
    nests: tuple[()] = ()


InlineCode = Program | DynamicSlice | DynamicUpdate | SmallGemm


class Watch(NamedTuple):
    """Makes a variable's value a loop invariant for as long as it is the same tensor."""

    previous: int  # holds the tensor that was last read, which keeps any update from changing it in place
    done_flags: tuple[int, ...]  # cleared when another is read


class Compute(NamedTuple):
    """One node: inline if it has a program, and otherwise, or on a fault, through the kernel table."""

    guard: Guard
    operands: tuple[int, ...]
    results: tuple[int, ...]  # consecutive
    member: int
    program: InlineCode | None
    done_flag: int | None  # set once a step whose operands are loop invariants has run, so that it runs only once
    watch: Watch | None = None  # for the read of a variable that such steps depend on


class Phi(NamedTuple):
    """A Merge. Within its guard, exactly one of the options' guards holds."""

    guard: Guard
    options: tuple[Guard, ...]
    operands: tuple[int, ...]
    result: int


class Loop(NamedTuple):
    """Each iteration runs `head`. If `predicate` holds, `body` runs and `nexts` become the variables; else it ends."""

    guard: Guard
    counter: int
    variables: tuple[int, ...]
    operands: tuple[int, ...]  # the variables' first values
    head: tuple[Statement, ...]
    predicate: int
    body: tuple[Statement, ...]
    nexts: tuple[int, ...]
    exits: tuple[int, ...]
    results: tuple[int, ...]  # what the exits' values are outside the loop


Statement = Compute | Phi | Loop


class LoopProgram(NamedTuple):
    values: tuple[LoopValue, ...]
    inputs: tuple[int, ...]
    loop: Loop

    @property
    def most_operands(self) -> int:
        return max((len(step.operands) for step in all_steps([self.loop]) if isinstance(step, Compute)), default=0)


def all_steps(steps: Sequence[Statement]) -> list[Statement]:
    found = list(steps)
    for step in found:
        found += (*step.head, *step.body) if isinstance(step, Loop) else ()
    return found
