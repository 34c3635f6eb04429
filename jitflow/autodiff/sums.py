"""Adds up the gradients that reach a tensor from its users, out of branches and over iterations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jitflow.autodiff.building import Builder, Built, value_dtype
from jitflow.autodiff.control_flow import ExtensibleCond, ExtensibleLoop, construct_of, lineage
from jitflow.autodiff.tape import Tape
from jitflow.graph.node import Port
from jitflow.graph.scopes import Scope
from jitflow.ops.gradients.terms import Factors, Item, Rows, Term, Zeros, joined, ops

ROWS_ATTR = "_jitflow_rows"  # marks the node that spreads `Rows` out, so that an optimiser can read its inputs instead

Part = Term | Rows | Factors | Item

_MOST_HANDED_ON = 16


class Sums:
    def __init__(self, tape: Tape, builder: Builder) -> None:
        self._tape, self._builder = tape, builder
        self._parts: defaultdict[Port, list[tuple[Scope, Part]]] = defaultdict(list)

    def has(self, port: Port) -> bool:
        return bool(self._parts.get(port))

    def add(self, port: Port, scope: Scope, part: Part) -> None:
        self._parts[port].append((scope, part))

    def hand_on(self, port: Port, producer: Port) -> None:
        """Pass the gradient of a copy to its producer. A long list is summed first, so a chain takes linear time."""
        if len(self._parts[port]) > _MOST_HANDED_ON:
            scope, parts = self._tape.mirror_of(port), self._gathered(port)
            merged = _stacked(parts) if _are_rows(parts) else self._dense(port, parts)
            self._parts[port] = [(scope, self._builder.build(scope, merged)[0])]
        self._parts[producer] += self._parts[port]

    def total(self, port: Port) -> Term:
        """Return the whole gradient, in the mirror of the port's scope."""
        if not self.has(port):
            return Zeros(self._builder.forward(port))
        scope = self._tape.mirror_of(port)
        (total,) = self._builder.build(scope, self._dense(port, self._gathered(port)))
        self._parts[port] = [(scope, total)]
        return total

    def accumulate(self, invariant: Port, backward: ExtensibleLoop) -> None:
        """Sum a loop invariant's gradient over the iterations, and hand that to the value that enters."""
        parts, producer, build = self._gathered(invariant), invariant.node.inputs[0], self._builder.port
        if _are_rows(parts) or all(isinstance(part, Factors) for part in parts):
            nothing, totals = self._no_rows(producer) if _are_rows(parts) else self._no_factors(producer), []
            for empty, more in zip(nothing, _stacked(parts), strict=True):
                so_far = backward.begin(build(backward.outer, empty))
                totals.append(Built(backward.end(so_far, build(backward.body, joined(Built(so_far), more)))))
            self.add(producer, backward.outer, type(nothing)(*totals))
        else:
            so_far = backward.begin(build(backward.outer, Zeros(self._builder.forward(producer))))
            updated = build(backward.body, self._dense(invariant, [Built(so_far), *parts]))
            self.add(producer, backward.outer, Built(backward.end(so_far, updated)))

    def _gathered(self, port: Port) -> list[Part]:
        """Return the parts, with those from deeper branches merged into the port's own scope."""
        own = self._tape.mirror_of(port)
        by_scope: dict[Scope, list[Part]] = {}
        for scope, part in self._parts[port]:
            by_scope.setdefault(scope, []).append(part)
        while (deepest := max(by_scope, key=lambda scope: len(lineage(scope)))) is not own:
            cond = construct_of(deepest)
            assert isinstance(cond, ExtensibleCond)
            sides = [by_scope.pop(branch, []) for branch in cond.branches]
            by_scope.setdefault(cond.outer, []).append(self._merged(port, cond, sides))
        return by_scope[own]

    def _merged(self, port: Port, cond: ExtensibleCond, sides: list[list[Part]]) -> Part:
        def either(terms: Sequence[Term]) -> Term:
            return Built(cond.join(list(map(self._builder.port, cond.branches, terms))))

        if all(map(_are_rows, sides)):
            rows = [_stacked(parts) if parts else self._no_rows(port) for parts in sides]
            return Rows(*map(either, zip(*rows, strict=True)))
        return either([self._dense(port, parts) for parts in sides])

    def _dense(self, port: Port, parts: Sequence[Part]) -> Term:
        like = self._builder.forward(port)
        terms = [part for part in parts if isinstance(part, Term)]
        terms += [ops.MatMul(*part, transpose_a=True) for part in parts if isinstance(part, Factors)]
        total = (terms[0] if len(terms) == 1 else ops.AddN(*terms)) if terms else Zeros(like)
        if rows := [part for part in parts if isinstance(part, Rows)]:
            indices, values = _stacked(rows)
            if terms:
                total = ops.TensorScatterAdd(total, ops.ExpandDims(indices, 1), values)
            else:
                total = ops.UnsortedSegmentSum(values, indices, like.shape[0], **{ROWS_ATTR: True})
        for position, value in (part for part in parts if isinstance(part, Item)):
            before = ops.TensorListGetItem(total, position, ops.Shape(value), element_dtype=value.port.dtype)
            total = ops.TensorListSetItem(total, position, ops.AddN(before, value))
        return total

    def _no_rows(self, port: Port) -> Rows:
        shape = joined([0], self._builder.forward(port).shape[1:])
        return Rows(np.zeros(0, np.int64), ops.Fill(shape, np.zeros((), value_dtype(port))))

    def _no_factors(self, port: Port) -> Factors:
        shape = self._builder.forward(port).shape
        return Factors(*(ops.Fill([0, shape[axis]], np.zeros((), value_dtype(port))) for axis in range(2)))


def _are_rows(parts: Sequence[Part]) -> bool:
    return all(isinstance(part, Rows) for part in parts)


def _stacked(parts: Sequence) -> Rows | Factors:
    return parts[0] if len(parts) == 1 else type(parts[0])(*(joined(*each) for each in zip(*parts, strict=True)))
