"""The language of gradient rules.

    @rule("Tile")
    def _tile(node: Applied, dy: Term) -> Gradients:
        return [ops.Sum(...)]

A rule gets the forward node and a gradient for each of its outputs, and gives a gradient for each input; those left
off the end are None. Terms only describe nodes. Just those of the gradients that are wanted get built, so a forward
value is kept only if one of them reads it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import UnimplementedError
from jitflow.ops.attrs import Attrs, Shape
from jitflow.ops.composite import Expression


class Term(Expression):
    """A tensor of the backward pass. Python values and lists may stand beside terms as the inputs of an op."""

    def combine(self, op: str, inputs: Sequence[Any], **attrs: Any) -> Term:
        return Call(op, inputs, attrs)

    def __getitem__(self, key: Any) -> Term:
        """Return an item or a run of items along the first axis."""
        if not isinstance(key, slice):
            return ops.StridedSlice(self, [key], [key + 1], [1], shrink_axis_mask=1)
        begin, end = (0 if bound is None else bound for bound in (key.start, key.stop))
        return ops.StridedSlice(self, [begin], [end], [1], end_mask=int(key.stop is None))


@dataclass(eq=False)
class Call(Term):
    """A new node. As a term, it is the first output."""

    op: str
    inputs: Sequence[Any]
    attrs: Attrs = field(default_factory=dict)
    after: Term | None = None

    def output(self, slot: int) -> Term:
        return Output(self, slot)

    def outputs(self, count: int) -> list[Term]:
        return [Output(self, slot) for slot in range(count)]


@dataclass(eq=False)
class Output(Term):
    call: Call
    slot: int


@dataclass(eq=False)
class Forward(Term):
    """A tensor of the forward pass, as it was in the iteration that is being differentiated."""

    port: Any
    dtype: DType
    dims: Shape  # as far as they are known before a run
    known: Any = None  # its value, if it is a constant of integers

    @property
    def shape(self) -> Term:
        """Return the tensor's shape, which does not keep the tensor alive."""
        return Measured(self, "VariableShape" if self.dtype is dtypes.resource else "Shape")

    @property
    def rank(self) -> Any:
        return ops.Size(self.shape) if self.dims is None else len(self.dims)

    @property
    def length(self) -> Term:
        """Return the length of a TensorList."""
        return Measured(self, "TensorListLength")


@dataclass(eq=False)
class Measured(Term):
    """What `op` gives for a forward tensor, worked out in the forward pass."""

    of: Forward
    op: str


@dataclass(eq=False)
class Zeros(Term):
    """The gradient of a tensor that nothing depends on."""

    like: Forward


class Unknown(Term):
    """The gradient of an input that a rule does not cover. Wanting it is an error."""


class Rows(NamedTuple):
    """A gradient that is zero but for some rows: `values[k]` is added to row `indices[k]`, an int64."""

    indices: Any
    values: Any


class Factors(NamedTuple):
    """A matrix's gradient as `transpose(left) @ right`. A loop joins those of its iterations, and multiplies once."""

    left: Any
    right: Any


class Item(NamedTuple):
    """A TensorList's gradient that is zero but for one element."""

    position: Any
    value: Any


class Applied(NamedTuple):
    """A forward node."""

    op: str
    attrs: Attrs
    inputs: list[Forward]
    outputs: list[Forward]
    is_repeated: bool  # whether it is in a loop that is being differentiated
    source: str  # names this backward pass

    @property
    def x(self) -> Forward:
        return self.inputs[0]

    @property
    def y(self) -> Forward:
        return self.outputs[0]

    def settings(self, names: str) -> dict[str, Any]:
        """Return those of the named attrs that the node has."""
        return {name: self.attrs[name] for name in names.split() if name in self.attrs}


class _Ops:
    """`ops.Tile(x, multiples)` is a term; keywords are attrs."""

    zeros, unknown = Zeros, Unknown

    def conj(self, x: Any, like: Forward) -> Any:
        return conj(x, like)

    def where(self, condition: Term, if_true: Any, if_false: Any = 0) -> Term:
        return where(condition, if_true, if_false)

    def route(self, takes_first: Term, dy: Term) -> tuple[Term, Term]:
        """Return `dy` for whichever of two inputs was taken, and 0 for the other."""
        return where(takes_first, dy), where(takes_first, 0, dy)

    def __getattr__(self, op: str) -> Callable[..., Call]:
        return lambda *inputs, **attrs: Call(op, inputs, attrs)


ops: Any = _Ops()

Gradients = Sequence[Term | Rows | Factors | Item | None]
Rule = Callable[..., Gradients]

RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def cast(x: Any, dtype: DType) -> Term:
    return ops.Cast(x, DstT=dtype)


def int32(x: Any) -> Term:
    return cast(x, dtypes.int32)


def int64(x: Any) -> Term:
    return cast(x, dtypes.int64)


def conj(x: Any, like: Forward) -> Any:
    return ops.Conj(x) if like.dtype.is_complex else x


def where(condition: Term, if_true: Any, if_false: Any = 0) -> Term:
    return ops.SelectV2(condition, if_true, if_false)


def joined(*vectors: Any) -> Term:
    return ops.ConcatV2(*vectors, 0)


def total(x: Any) -> Term:
    """Return the sum of all the elements, whatever the rank."""
    return ops.Sum(ops.Reshape(x, [-1]), 0)


def span(start: Any, end: Any) -> Term:
    return ops.Range(start, end, 1)


def unbroadcast(dy: Term, x: Forward, operands: Sequence[Forward], shape: Term) -> Term:
    """Return `dy`, of this `shape`, summed over the axes along which `x` was broadcast to meet the other `operands`."""
    others = [other.dims for other in operands if other.port != x.port]
    axes = _broadcast_axes(x.dims, others)
    if axes is None:
        return ops.Reshape(ops.Sum(dy, ops.BroadcastGradientArgs(x.shape, shape)), x.shape)
    leading, stretched = axes
    dy = ops.Sum(dy, stretched, keep_dims=True) if stretched else dy
    return ops.Sum(dy, leading) if leading else dy


def _broadcast_axes(dims: Shape, others: list[Shape]) -> tuple[list[int], list[int]] | None:
    """Return the result's axes that `dims` lacks, and those where it has size 1. None if only a run can tell."""
    shapes = [shape for shape in others if shape is not None]
    if dims is None or len(shapes) < len(others):
        return None
    rank, stretched = max(map(len, [dims, *shapes])), []
    for axis in range(-len(dims), 0):
        if all(len(shape) < -axis or shape[axis] == 1 for shape in shapes):
            continue
        if dims[axis] is None:
            return None
        stretched += [rank + axis] if dims[axis] == 1 else []
    return list(range(rank - len(dims))), stretched


def refuse_unless_zero(*dys: Term) -> None:
    """Raise if a gradient reaches an output that a rule does not cover."""
    if not all(isinstance(dy, Zeros) for dy in dys):
        raise UnimplementedError("only its first output can be differentiated")
