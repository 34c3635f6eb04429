"""Looks through the nodes that split a tensor into the heads of attention, and those that join the heads again."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.ir.attention import Steps
from jitflow.ir.expressions import Apply, Literal, Read, ScalarOp
from jitflow.ops.neural.attention import Heads, View
from jitflow.passes.rewrite import only_user
from jitflow.passes.rules.reshapes import is_sound_reshape, is_sound_transpose, sizes_of

_MOST_NODES = 8  # that are looked through


@dataclass(frozen=True)
class Source:
    """A tensor, and how attention reads or writes it."""

    port: Port
    axes: tuple[int, ...]  # as in a `View`
    heads: Heads | None = None
    path: tuple[Node, ...] = ()  # the nodes between it and the product
    scalings: tuple[Node, ...] = ()  # those of them that multiply or divide by a scalar, in the order in which they run

    @property
    def view(self) -> View:
        return View(len(sizes_of(self.port)), self.axes, self.heads)

    @property
    def sizes(self) -> tuple[Any, ...]:
        return self.view.shape_of(sizes_of(self.port))

    @property
    def batch(self) -> tuple[Any, ...]:
        return self.sizes[:-2]

    @property
    def is_row_major(self) -> bool:
        return self.axes[-1] == max(self.axes)

    @property
    def steps(self) -> Steps:
        """Return the expression of the scalings."""
        steps: list[ScalarOp] = [Read(0)]
        for node in self.scalings:
            slot = _scalar_slot(node)
            operands = [len(steps) - 1, len(steps)][:: 1 if slot else -1]
            scalar = static_of(node.inputs[slot or 0]).value
            assert node._definition and scalar is not None
            steps += [Literal.of(scalar, node._output_types[0]), Apply.of(node._definition, node.attrs, operands)]
        return tuple(steps) if self.scalings else ()

    def through(self, node: Node, port: Port, **changes: Any) -> Source:
        return replace(self, port=port, path=(*self.path, node), **changes)

    def before_regrouping(self) -> Source | None:
        node = self.port.node
        return self._regrouped(node, node.inputs[0]) if regroups_batch(node) else None

    def after_regrouping(self) -> Source | None:
        user = only_user(self.port.node)
        return self._regrouped(user, Port(user, 0)) if user and regroups_batch(user) else None

    def _regrouped(self, reshape: Node, port: Port) -> Source | None:
        added = len(sizes_of(port)) - len(self.axes)
        if self.axes[:-2] != tuple(range(len(self.axes) - 2)):
            return None
        return self.through(reshape, port, axes=(*range(len(sizes_of(port)) - 2), *(k + added for k in self.axes[-2:])))


def regroups_batch(node: Node) -> bool:
    """Return whether a node reshapes all but the last two axes of a tensor."""
    if not is_sound_reshape(node):
        return False
    before, after = sizes_of(node.inputs[0]), sizes_of(Port(node, 0))
    return min(len(before), len(after)) >= 2 and before[-2:] == after[-2:]


def heads_of(whole: Port, split: Port) -> Heads | None:
    """Return how a reshape between these tensors splits the last axis, if that is all that it does."""
    before, after = sizes_of(whole), sizes_of(split)
    if before[:-1] != after[:-2] or len(after) < 2 or not all(isinstance(size, int) and size for size in after[-2:]):
        return None
    return Heads(before[-1], 0, *after[-2:]) if before[-1] == after[-2] * after[-1] else None


def _scalar_slot(node: Node) -> int | None:
    """Return which input is the constant, if a node multiplies or divides by a scalar."""
    slots = {"Mul": (1, 0), "RealDiv": (1,)}.get(node.op, ())
    values = [(slot, static_of(node.inputs[slot]).value) for slot in slots]
    return next((slot for slot, x in values if x is not None and x.size == 1), None)


def trace_source(source: Source, *, scales: bool, any_order: bool) -> Source | None:
    """Return the earliest tensor that attention can read in place of this one, or None if it can read none.

    Its rows must be contiguous, or with `any_order` its columns.
    """
    best, step = None, source
    for _ in range(_MOST_NODES):
        if step.is_row_major or (any_order and step.axes[-2] == max(step.axes)):
            best = step
        earlier = _earlier(step, scales)
        if not earlier or earlier.port.is_ref or earlier.port.node._assigned_device != step.port.node._assigned_device:
            break
        step = earlier
    return best


def _earlier(source: Source, scales: bool) -> Source | None:
    node, slot = source.port
    if scales and (scalar := _scalar_slot(node)) is not None and len(node.out_edges) == 1:
        x = node.inputs[1 - scalar]
        return (
            source.through(node, x, scalings=(node, *source.scalings)) if sizes_of(x) == sizes_of(source.port) else None
        )
    if source.heads:
        if (start := _start_of_piece(node, slot)) is None:
            return None
        whole = node.inputs[node.op == "Split"]
        wider = source.heads._replace(width=sizes_of(whole)[-1], start=source.heads.start + start)
        return source.through(node, whole, heads=wider)
    if is_sound_transpose(node) and sizes_of(node.inputs[0]):
        order = static_of(node.inputs[1]).items or ()
        return source.through(node, node.inputs[0], axes=tuple(-1 if k < 0 else order[k] for k in source.axes))
    heads = is_sound_reshape(node) and heads_of(node.inputs[0], source.port)
    return source.through(node, node.inputs[0], heads=heads) if heads else None


def _start_of_piece(node: Node, slot: int) -> int | None:
    """Return where an output begins, if a node cuts the last axis of a tensor into pieces and cannot fail."""
    if node.op not in ("Split", "SplitV"):
        return None
    whole = node.inputs[node.op == "Split"]
    others = [static_of(port).value for port in node.inputs if port != whole]
    sizes, pieces = sizes_of(whole), [sizes_of(Port(node, k)) for k in range(len(node._output_types))]
    if not sizes or any(x is None for x in others) or any(not piece or piece[:-1] != sizes[:-1] for piece in pieces):
        return None
    widths = [piece[-1] for piece in pieces]
    is_known = all(isinstance(width, int) for width in widths) and sum(widths) == sizes[-1]
    return sum(widths[:slot]) if is_known else None


def trace_result(result: Source) -> Source | None:
    """Return the latest tensor that attention can write in place of this one, or None if it can write none."""
    best = result if result.is_row_major else None
    while (user := only_user(result.port.node)) and is_sound_transpose(user) and len(result.path) < _MOST_NODES:
        order = static_of(user.inputs[1]).items or ()
        result = result.through(user, Port(user, 0), axes=tuple(map(order.index, result.axes)))
        best = result if result.is_row_major else best
    if best and (user := only_user(best.port.node)) and is_sound_reshape(user):
        heads = heads_of(Port(user, 0), best.port)
        return best.through(user, Port(user, 0), heads=heads) if heads else best
    return best
