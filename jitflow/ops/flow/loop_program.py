"""A whole loop as the code generator takes it, and the op that stands for one in a fused plan.

Values are numbered. Switch, Enter and Identity leave no trace: their outputs are their inputs' values. In place of dead
tensors, each step has a guard: the predicates, with their truth, under which it runs. Nothing here names a node.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from jitflow.dtypes import Array, DType
from jitflow.errors import AbortedError, InvalidArgumentError
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.maths.layout import Dims
from jitflow.ops.maths.program import Literal, Program
from jitflow.ops.static import Static, same_shape, unify

PURE_LOOP, STATEFUL_LOOP, DYNAMIC_SLICE, DYNAMIC_UPDATE = "_Loop", "_StatefulLoop", "_DynamicSlice", "_DynamicUpdate"

Guard = tuple[tuple[int, bool], ...]


class LoopValue(NamedTuple):
    """Inline code keeps scalars in registers, and kernels take handles; a value may be in both."""

    dtype: DType
    shape: Dims | None  # given only where inline code can read the elements
    has_handle: bool
    literal: Literal | None = None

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


class SmallProduct(NamedTuple):
    """Likewise for a matrix product, with any epilogue, whose sizes are known. Steps are in elements."""

    rows: int
    depth: int
    columns: int
    itemsize: int
    a_steps: tuple[int, int]  # from row to row, and along the depth
    bias_step: int  # from row to row
    operators: str
    low: float
    high: float
    nanoseconds: int
    nests: tuple[()] = ()


InlineCode = Program | DynamicSlice | DynamicUpdate | SmallProduct


class Compute(NamedTuple):
    """One node: inline if it has a program, and otherwise, or on a fault, through the kernel table."""

    guard: Guard
    operands: tuple[int, ...]
    results: tuple[int, ...]  # consecutive
    member: int
    program: InlineCode | None
    done_flag: int | None  # set once a step whose operands are loop invariants has run, so that it runs only once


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


class FusedLoop(NamedTuple):
    """The program with what the executor needs beside it."""

    program: LoopProgram
    members: tuple[Any, ...]  # the node for each `Compute.member`
    inline: frozenset[Any]  # the members that need no native kernel of their own
    positions: dict[Any, tuple[tuple[str, int], ...]]  # the loops around a member, innermost first, with their counters
    statics: tuple[Static, ...]
    node_count: int


def _loop_statics(_: list[Static], *, loop: FusedLoop) -> tuple[Static, ...]:
    return loop.statics


@op(PURE_LOOP, "inputs: *Tin -> outputs: *Tout", shape=_loop_statics)
@op(STATEFUL_LOOP, "inputs: *Tin -> outputs: *Tout", shape=_loop_statics, stateful=True)
def compiled_loop(inputs: list[Array], *, loop: FusedLoop) -> list[Array]:
    """Only compiled code can run the loop. This is reached when that has had to give up."""
    raise AbortedError("the compiled loop stopped: another run changed the shape of a variable")


def _sliced_shape(x: Static, indices: list[Static], *, span: int) -> Shape:
    return None if x.shape is None else (span,) * bool(span) + x.shape[len(indices) :]


@op(DYNAMIC_SLICE, "input: T, indices: N*Index -> output: T", "Index: index", shape=_sliced_shape)
def dynamic_slice(x: Array, indices: list[Array], *, wraps: bool = False, span: int = 0) -> Array:
    """`x[i, j]` for scalar indices into the first axes, or with a `span`, `x[i, j : j + span]`.

    With `wraps`, a negative index counts from the end.
    """
    *outer, last = _place(x, indices, wraps)
    if span and not 0 <= last <= x.shape[len(outer)] - span:
        raise InvalidArgumentError(f"begin {last} and size {span} do not fit an axis of size {x.shape[len(outer)]}")
    return x[(*outer, slice(last, last + span) if span else last)]


@op(DYNAMIC_UPDATE, "input: T, row: T, indices: N*Index -> output: T", "Index: index", shape=same_shape)
def dynamic_update(x: Array, row: Array, indices: list[Array]) -> Array:
    """`x` with `row` in place of `x[i, j]`."""
    place, result = _place(x, indices, wraps=False), x.copy()
    unify(x.shape[len(place) :], row.shape)
    result[place] = row
    return result


def _place(x: Array, indices: list[Array], wraps: bool) -> tuple[int, ...]:
    if len(indices) > x.ndim or any(index.ndim for index in indices):
        raise InvalidArgumentError(f"a tensor of rank {x.ndim} takes at most that many indices, and only scalars")
    for axis, (index, size) in enumerate(zip(indices, x.shape, strict=False)):
        if not (-size if wraps else 0) <= index < size:
            raise InvalidArgumentError(f"index {index} is out of range for axis {axis}, which has size {size}")
    return tuple(map(int, indices))
