"""Induction variables, which change by a fixed amount in each iteration, and the trip counts that follow from them."""

from __future__ import annotations

from typing import NamedTuple

from jitflow.graph.inference import static_of
from jitflow.graph.loops import LoopVariable, invariant_at, is_loop_switch, variable_at
from jitflow.graph.node import Node, Port, traits_of
from jitflow.graph.order import past_identities

_LARGEST = 1 << 30  # of any factor or offset, so that nothing wraps round to an index that is valid
_MOST_OPS = 8


class InductionVariable(NamedTuple):
    """An integer in a loop's body that equals `scale * variable + offset`, such as `2 * i + 1`."""

    variable: LoopVariable
    scale: int
    offset: int
    stride: int  # of the variable

    @property
    def first(self) -> int | None:
        start = _start_of(self.variable)
        return None if start is None else self.scale * start + self.offset

    @property
    def increment(self) -> int:
        """Return the change from one iteration to the next, which is never 0."""
        return self.scale * self.stride

    def extremes(self) -> tuple[int, int] | None:
        """Return the least and the greatest value, if the loop's test holds a rising variable below a known limit."""
        limits = [
            limit + (test.op == "LessEqual")
            for test in _conjuncts(self.variable)
            if test.op in ("Less", "LessEqual") and variable_at(test.inputs[0]) == self.variable
            if (limit := known_integer(test.inputs[1])) is not None
        ]
        if (start := _start_of(self.variable)) is None or not limits or self.stride < 0:
            return None
        last = start + max(min(limits) - 1 - start, 0) // self.stride * self.stride
        ends = [self.scale * value + self.offset for value in (start, last)]
        return min(ends), max(ends)


class Counter(NamedTuple):
    """The canonical induction variable of a loop whose trip count is set before it starts."""

    port: Port  # 0, 1, 2 and so on, in the loop's body
    enter: Node
    limits: list[Port]  # the trip count is the least of them, or 0 if that is negative


def induction_variable_at(port: Port) -> InductionVariable | None:
    base, scale, offset = _affine_form(port)
    variable = variable_at(base) if is_loop_switch(base.node) else None
    if variable is None or max(abs(scale), abs(offset)) >= _LARGEST:
        return None
    stride = _stride_of(variable)
    return InductionVariable(variable, scale, offset, stride) if 0 < abs(scale * stride) < _LARGEST else None


def counter_at(port: Port) -> Counter | None:
    """Return the counter that `port` is in the body, if its loop has a trip count."""
    variable = variable_at(port) if is_loop_switch(past_identities(port).node) else None
    limits = trip_count_limits(variable) if variable and _is_canonical(variable) else None
    if variable is None or limits is None or any(limit.dtype is not port.dtype for limit in limits):
        return None
    return Counter(port, variable.enter, limits)


def trip_count_limits(variable: LoopVariable) -> list[Port] | None:
    """Return the invariant scalars whose least is the trip count, if the variable's loop only tests `i < limit`."""
    limits = []
    for test in _conjuncts(variable):
        count = variable_at(test.inputs[0]) if test.op == "Less" else None
        if count is None or not _is_canonical(count):
            return None
        limit = test.inputs[1] if static_of(test.inputs[1]).value is not None else invariant_at(test.inputs[1])
        if limit is None or static_of(limit).shape != ():
            return None
        limits.append(limit)
    return limits or None


def runs_at_least_once(variable: LoopVariable) -> bool:
    """Return whether the trip count of the variable's loop is known to be positive."""
    values = [static_of(limit).value for limit in trip_count_limits(variable) or ()]
    return bool(values) and all(value is not None and value.item() > 0 for value in values)


def known_integer(port: Port) -> int | None:
    """Return the value of a known integer scalar, unless it is huge."""
    value = static_of(port).value
    is_integer = value is not None and value.shape == () and value.dtype.kind == "i" and value.itemsize >= 4
    return int(value) if value is not None and is_integer and abs(int(value)) < _LARGEST else None


def _is_canonical(variable: LoopVariable) -> bool:
    return _start_of(variable) == 0 and _stride_of(variable) == 1


def _start_of(variable: LoopVariable) -> int | None:
    return known_integer(past_identities(variable.initial))


def _stride_of(variable: LoopVariable) -> int:
    """Return what each iteration adds to the variable, or 0 if that is not a known constant."""
    base, scale, offset = _affine_form(variable.updated)
    return offset if scale == 1 and variable_at(base) == variable else 0


def _affine_form(port: Port) -> tuple[Port, int, int]:
    """Return a base, a scale and an offset such that `port` equals `scale * base + offset`."""
    scale, offset = 1, 0
    for _ in range(_MOST_OPS):
        node = past_identities(port).node
        is_affine = traits_of(node).adds or node.op in ("Sub", "Mul")
        known = [known_integer(each) for each in node.inputs] if is_affine else []
        if known.count(None) != 1:
            break
        place = known.index(None)
        port, number = node.inputs[place], known[1 - place] or 0
        if node.op == "Mul":
            scale *= number
        elif node.op == "Sub" and place == 0:
            offset -= scale * number
        else:
            offset += scale * number
            scale *= -1 if node.op == "Sub" else 1
    return past_identities(port), scale, offset


def _conjuncts(variable: LoopVariable) -> list[Node]:
    """Return the nodes whose conjunction is the test of the variable's loop, or none if it has no one test."""
    found: list[Node] = []
    waiting = list(test.inputs) if (test := variable.test) else []
    while waiting:
        node = past_identities(waiting.pop()).node
        if node.op == "LogicalAnd" and len(found) + len(waiting) < _MOST_OPS:
            waiting += node.inputs
        else:
            found.append(node)
    return found
