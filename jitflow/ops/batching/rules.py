"""The form of a batching rule, and the reasoning about axes that the rules share.

    @rule("Softmax")
    def softmax(call: OpCall) -> BatchAxis:
        return call.follow({0: all_but(call.rank(0), [-1])})

A rule returns the batch axis of all the outputs, or a value for each, and raises NotBatchable if rows may mix. It must
claim every input that is not unbatched, through `follow`, `tensor`, `sizes` or `claim`. One that it overlooks
prevents batching, so a rule cannot be wrong by omission.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from jitflow.ops.arguments import Size, Sizes, replaced
from jitflow.ops.attrs import Attrs, Shape
from jitflow.ops.batching.values import BatchAxis, Batched, BatchSizes, Cell, Dim, NotBatchable, Value, dims_of
from jitflow.ops.definition import OpDef
from jitflow.ops.static import Static, normal_axis

AxisMap = Sequence[int | None]  # the output axis for each axis of an input; None if the op works along it
Outputs = Sequence[Value | None]  # None for an output that no run gives
RuleFunction = Callable[["OpCall"], BatchAxis | Outputs]

MIXES_ROWS = "it works along the batch axis"


class Rule(NamedTuple):
    function: RuleFunction
    always: bool = False  # it applies even if all inputs are unbatched, as the rule of any stateful op must
    is_total: bool = False  # the op cannot fail on any values of its float inputs


RULES: dict[str, Rule] = {}
SIZE_RULES: dict[str, Rule] = {}  # for inputs that hold the number of rows, where none holds the rows themselves

ROW_NUMBER_RULES: dict[str, Rule] = {}  # for inputs that number the rows


def rule(names: str, table: dict[str, Rule] = RULES, **traits: bool) -> Callable[[RuleFunction], RuleFunction]:
    """Register a rule for the ops with these names, separated by spaces. The traits are fields of `Rule`."""

    def register(function: RuleFunction) -> RuleFunction:
        table.update(dict.fromkeys(names.split(), Rule(function, **traits)))
        return function

    return register


@dataclass
class OpCall:
    """An op applied to abstract values. Inputs are numbered as a node's are."""

    definition: OpDef
    attrs: Attrs
    inputs: Sequence[Value]
    cell: Cell  # the same one each time that a node is visited
    most_rows: int
    claimed: set[int] = field(default_factory=set)

    @cached_property
    def statics(self) -> list[Static]:
        """Return what the op's shape rule gives for a call of one row."""
        return self.definition.infer([x.static for x in self.inputs], self.attrs)

    def claim(self, index: int) -> Value:
        """Return an input of any kind, for which the rule now answers."""
        self.claimed.add(index)
        return self.inputs[index]

    def tensor(self, index: int) -> BatchAxis | None:
        """Return the batch axis of an input, or None if it is unbatched."""
        x = self.claim(index)
        if isinstance(x, Batched):
            return x.batch
        self.require_unbatched(index)
        return None

    def batch(self, index: int) -> BatchAxis:
        """Return the batch axis of an input that must have one."""
        if batch := self.tensor(index):
            return batch
        raise NotBatchable(f"its input {index} has no batch axis, but another input depends on the batch")

    def sizes(self, index: int) -> list[Dim]:
        """Return the items of an input that gives sizes."""
        if not isinstance(x := self.claim(index), BatchSizes):
            self.require_unbatched(index)
        if (dims := dims_of(x)) is None:
            raise NotBatchable(f"the length of its input {index} is not known")
        return dims

    def constants(self, index: int) -> list[int]:
        """Return the items of an input that must be known ahead of the run."""
        self.require_unbatched(index)
        items = self.inputs[index].static.items
        if items is None or None in items:
            raise NotBatchable(f"the value of its input {index} is not known before the run")
        return [item for item in items if item is not None]

    def shape(self, index: int) -> Sizes:
        if (shape := self.inputs[index].static.shape) is None:
            raise NotBatchable(f"the rank of its input {index} is not known")
        return shape

    def rank(self, index: int) -> int:
        return len(self.shape(index))

    def require_unbatched(self, index: int) -> None:
        x = self.inputs[index]
        if not x.is_unbatched:
            what = "the number of rows" if isinstance(x, BatchSizes) else "the rows"
            raise NotBatchable(f"its input {index} depends on {what} of the batch")

    def unbatched(self) -> list[Value]:
        """Return the outputs of an op that does the same for every call."""
        return [Value(static) for static in self.statics]

    def follow(self, axis_maps: Mapping[int, AxisMap], *, broadcasts: bool = False) -> BatchAxis:
        """Return the output's batch axis, given where the op sends the axes of these inputs.

        Their batch axes must all reach that one axis. An unbatched input may reach it only by broadcasting from size 1:
        any other size would fit a batch by coincidence.
        """
        batches = {index: batch for index in axis_maps if (batch := self.tensor(index))}
        found = set()
        for index, batch in batches.items():
            axis = axis_maps[index][batch.axis] if batch.axis < len(axis_maps[index]) else None
            if axis is None or list(axis_maps[index]).count(axis) > 1:
                raise NotBatchable(MIXES_ROWS)
            found.add(batch.at(axis))
        if not found:
            for index in range(len(self.inputs)):
                self.require_unbatched(index)
        if len(found) != 1:
            raise NotBatchable("its inputs hold the rows in different ways, so it pairs rows of different calls")
        result = found.pop()
        for index in axis_maps.keys() - batches.keys():
            for axis, target in enumerate(axis_maps[index]):
                if target == result.axis and not (broadcasts and self.shape(index)[axis] == 1):
                    raise NotBatchable(f"it pairs the rows with axis {axis} of its input {index}, which has none")
        return result


def batched(shape: Shape, batch: BatchAxis) -> Batched:
    """Return the value of an output that has this shape in a call of one row."""
    if shape is None:
        raise NotBatchable("the rank of its result is not known")
    if batch.axis >= len(shape) or shape[batch.axis] not in (None, batch.size) or not batch.size:
        raise NotBatchable("it changes the size of the batch axis")
    return Batched(Static(replaced(shape, batch.axis, batch.size)), batch)


def scaled_axis(dims: Sequence[Dim]) -> BatchAxis | None:
    """Return the batch axis of a new tensor of this shape, or None if the shape does not depend on the batch."""
    found = [BatchAxis(axis, 1, known(dim.size)) for axis, dim in enumerate(dims) if dim.is_scaled]
    if len(found) > 1:
        raise NotBatchable("several of its axes have the size of the batch")
    if found and found[0].inner < 0:
        raise NotBatchable("it is given a negative size")
    return found[0] if found else None


def known(size: Size) -> int:
    if size is None:
        raise NotBatchable("a size that decides where the rows go is not known before the run")
    return size


def all_but(rank: int, axes: Iterable[int]) -> AxisMap:
    """Return the map of an op that works along `axes`, and leaves the others in place."""
    used = {normal_axis(axis, rank) for axis in axes}
    return [None if axis in used else axis for axis in range(rank)]


def without(rank: int, axes: Iterable[int]) -> AxisMap:
    """Return the map of an op that removes `axes`."""
    used = {normal_axis(axis, rank) for axis in axes}
    return [None if axis in used else axis - sum(other < axis for other in used) for axis in range(rank)]


def with_new_axis(rank: int, new: int) -> AxisMap:
    new = normal_axis(new, rank + 1)
    return [axis + (axis >= new) for axis in range(rank)]


def right_aligned(rank: int, result_rank: int) -> AxisMap:
    """Return the map of an operand that is broadcast by NumPy's rule."""
    return range(result_rank - rank, result_rank)


@dataclass(frozen=True)
class OverLastAxes:
    """The rule of an op that works on the last `rank` axes of these inputs, separately along the rest."""

    rank: int
    inputs: tuple[int, ...] = (0,)

    def __call__(self, call: OpCall) -> BatchAxis:
        return call.follow({index: range(max(call.rank(index) - self.rank, 0)) for index in self.inputs})


def over_first_axis(*inputs: int) -> RuleFunction:
    """Return the rule of an op that works separately on each index along axis 0 of these inputs."""
    return lambda call: call.follow(dict.fromkeys(inputs, (0,)))
