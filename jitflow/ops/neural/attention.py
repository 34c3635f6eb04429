"""The composite op that a rewrite makes of attention. `ir/attention.py` defines what it computes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, OpError
from jitflow.ops.arguments import Sizes, exact, product, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.composite import apply
from jitflow.ops.definition import op
from jitflow.ops.static import Static, broadcast, shape_text
from jitflow.ops.symbolic import differ

ATTENTION_OP = "_Attention"
Attention: TypeAlias = Any  # the class of that name in `ir`, which imports the ops


class Heads(NamedTuple):
    """Makes two axes of a part of the last one."""

    width: int  # of the whole axis
    start: int
    number: int
    depth: int


class View(NamedTuple):
    """How a tensor is read. Its axes are numbered as they are once it has been split into heads, if it has any."""

    rank: int
    axes: tuple[int, ...]  # for each axis that attention sees; -1 where the tensor lacks it
    heads: Heads | None = None

    def shape_of(self, stored: tuple[Any, ...]) -> tuple[Any, ...]:
        sizes = (*stored[:-1], self.heads.number, self.heads.depth) if self.heads else stored
        return tuple(1 if axis < 0 else sizes[axis] for axis in self.axes)


class Views(NamedTuple):
    """How the inputs and the result lie in memory."""

    inputs: tuple[View, ...]  # q, k, v and the operands
    result: tuple[int, ...]  # the stored axis for each of its own
    joins_heads: bool  # the last two stored axes are then made one


class Blame(tuple[Callable[[str, type[OpError]], OpError], ...]):
    """For each op that attention applies, in order, what makes an error that names the node for which it stands."""

    __slots__ = ()


def _stored_shape(x: Static | Array, view: View) -> Sizes:
    sizes = with_rank(x, view.rank, "an input of attention")
    if view.heads and differ(sizes[-1], view.heads.width):
        raise InvalidArgumentError(f"an input of shape {shape_text(sizes)} must end in {view.heads.width}")
    return sizes


def _result_shape(shape: Sizes, views: Views) -> Sizes:
    stored = [shape[views.result.index(axis)] for axis in range(len(shape))]
    return (*stored[:-2], product(*stored[-2:])) if views.joins_heads else tuple(stored)


def _attention_shape(q: Static, k: Static, v: Static, operands: list[Static], *, views: Views) -> Shape:
    pairs = zip([q, k, v, *operands], views.inputs, strict=True)
    queries, keys, values, *others = (view.shape_of(_stored_shape(x, view)) for x, view in pairs)
    parts: list[Shape] = [queries[:-1], (*keys[:-2], 1), (*values[:-2], 1), *(each[:-1] for each in others)]
    return _result_shape((*exact(reduce(broadcast, parts)), values[-1]), views)


def _viewed(x: Array, view: View) -> Array:
    shape = view.shape_of(_stored_shape(x, view))
    if heads := view.heads:
        x = x[..., heads.start : heads.start + heads.number * heads.depth]
        x = x.reshape(*x.shape[:-1], heads.number, heads.depth)
    return x.transpose([axis for axis in view.axes if axis >= 0]).reshape(shape)


@op(
    ATTENTION_OP,
    "q: T, k: T, v: T, operands: *Toperands -> output: T",
    "T: float32|float64",
    shape=_attention_shape,
    compute_bound=True,
)
def attend(
    q: Array, k: Array, v: Array, operands: Sequence[Array], *, attention: Attention, views: Views, blame: Blame
) -> Array:
    errors = iter(blame)

    def apply_blaming(name: str, *inputs: Array, **attrs: Any) -> Any:
        make_error = next(errors, None)
        try:
            return apply(name, *inputs, **attrs)
        except OpError as error:
            raise make_error(error.message, type(error)) if make_error else error from None

    result = attention.evaluate(apply_blaming, *map(_viewed, [q, k, v, *operands], views.inputs))
    return np.ascontiguousarray(result.transpose(np.argsort(views.result))).reshape(_result_shape(result.shape, views))
