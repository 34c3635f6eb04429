"""The ops that stand for a compiled loop in a fused plan, and for the dynamic slices and updates inside one."""

from __future__ import annotations

from typing import Any, NamedTuple

from jitflow.dtypes import Array
from jitflow.errors import AbortedError, InvalidArgumentError
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static, same_shape, unify

PURE_LOOP, STATEFUL_LOOP, DYNAMIC_SLICE, DYNAMIC_UPDATE = "_Loop", "_StatefulLoop", "_DynamicSlice", "_DynamicUpdate"


class FusedLoop(NamedTuple):
    """The program with what the executor needs beside it."""

    program: Any  # an `ir.loops.LoopProgram`
    members: tuple[Any, ...]  # the node for each `Compute.member`
    inline: frozenset[Any]  # the members that need no native kernel of their own
    positions: dict[Any, tuple[tuple[str, int], ...]]  # the loops around a member, innermost first, with their counters
    statics: tuple[Static, ...]
    node_count: int


def _loop_statics(_: list[Static], *, loop: FusedLoop) -> tuple[Static, ...]:
    return loop.statics


@op(PURE_LOOP, "inputs: *Tin -> outputs: *Tout", shape=_loop_statics, compiled_loop=True)
@op(STATEFUL_LOOP, "inputs: *Tin -> outputs: *Tout", shape=_loop_statics, compiled_loop=True, stateful=True)
def compiled_loop(inputs: list[Array], *, loop: FusedLoop) -> list[Array]:
    """Raise, since only compiled code can run the loop. This is reached when that has had to give up."""
    raise AbortedError("the compiled loop stopped: another run changed the shape of a variable")


def _sliced_shape(x: Static, indices: list[Static], *, span: int) -> Shape:
    return None if x.shape is None else (span,) * bool(span) + x.shape[len(indices) :]


@op(DYNAMIC_SLICE, "input: T, indices: N*Index -> output: T", "Index: index", shape=_sliced_shape)
def dynamic_slice(x: Array, indices: list[Array], *, wraps: bool = False, span: int = 0) -> Array:
    """Return `x[i, j]` for scalar indices into the first axes, or with a `span`, `x[i, j : j + span]`.

    With `wraps`, a negative index counts from the end.
    """
    *outer, last = _place(x, indices, wraps)
    if span and not 0 <= last <= x.shape[len(outer)] - span:
        raise InvalidArgumentError(f"begin {last} and size {span} do not fit an axis of size {x.shape[len(outer)]}")
    return x[(*outer, slice(last, last + span) if span else last)]


@op(
    DYNAMIC_UPDATE, "input: T, row: T, indices: N*Index -> output: T", "Index: index", shape=same_shape, overwrites=True
)
def dynamic_update(x: Array, row: Array, indices: list[Array]) -> Array:
    """Return `x` with `row` in place of `x[i, j]`."""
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
