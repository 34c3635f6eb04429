"""Recognises an integer that changes by a fixed amount in each iteration of its loop, such as `2 * i + 1`."""

from __future__ import annotations

from typing import NamedTuple

from jitflow.graph.inference import static_of
from jitflow.graph.node import NodeClass, Port
from jitflow.graph.trip_counts import LoopVariable, past_identities, variable_at

_LARGEST = 1 << 30  # of any factor or offset, so that nothing wraps round to an index that is valid
_MOST_OPS = 8


class Progression(NamedTuple):
    """`scale * variable + offset`, in the loop's body."""

    variable: LoopVariable
    scale: int
    offset: int
    stride: int  # of the variable

    @property
    def first(self) -> int | None:
        start = known_integer(self.variable.initial)
        return None if start is None else self.scale * start + self.offset

    @property
    def step(self) -> int:
        """Never 0."""
        return self.scale * self.stride

    def extremes(self) -> tuple[int, int] | None:
        """The least and the greatest value, if the loop's condition holds a rising variable below a known limit."""
        start, limit = known_integer(self.variable.initial), _limit_of(self.variable)
        if start is None or limit is None or self.stride < 0:
            return None
        last = start + max(limit - 1 - start, 0) // self.stride * self.stride
        ends = [self.scale * value + self.offset for value in (start, last)]
        return min(ends), max(ends)


def progression_at(port: Port) -> Progression | None:
    if (found := _in_terms_of_variable(port)) is None:
        return None
    variable, scale, offset = found
    updated, factor, stride = _in_terms_of_variable(variable.updated) or (None, 0, 0)
    is_steady = updated == variable and factor == 1 and 0 < abs(scale * stride) < _LARGEST
    return Progression(variable, scale, offset, stride) if is_steady else None


def known_integer(port: Port) -> int | None:
    """A known integer scalar, unless it is huge."""
    value = static_of(port).value
    is_integer = value is not None and value.shape == () and value.dtype.kind == "i" and value.itemsize >= 4
    return int(value) if value is not None and is_integer and abs(int(value)) < _LARGEST else None


def _in_terms_of_variable(port: Port) -> tuple[LoopVariable, int, int] | None:
    """A loop variable, its factor and an offset."""
    scale, offset = 1, 0
    for _ in range(_MOST_OPS):
        node = past_identities(port).node
        if node._node_class is NodeClass.SWITCH:
            variable = variable_at(port)
            return (variable, scale, offset) if variable and max(abs(scale), abs(offset)) < _LARGEST else None
        known = [known_integer(each) for each in node.inputs] if node.op in ("Add", "AddV2", "Sub", "Mul") else []
        if known.count(None) != 1:
            return None
        place = known.index(None)
        port, number = node.inputs[place], known[1 - place] or 0
        if node.op == "Mul":
            scale *= number
        elif node.op == "Sub" and place == 0:
            offset -= scale * number
        else:
            offset += scale * number
            scale *= -1 if node.op == "Sub" else 1
    return None


def _limit_of(variable: LoopVariable) -> int | None:
    switches = [node for node in variable.merge.out_nodes if node._node_class is NodeClass.SWITCH]
    tests = list(switches[0].inputs[1].node.inputs) if len(switches) == 1 else []
    for port in tests:
        test = past_identities(port).node
        if test.op == "LogicalAnd" and len(tests) < _MOST_OPS:
            tests += test.inputs
        elif test.op in ("Less", "LessEqual") and variable_at(test.inputs[0]) == variable:
            limit = known_integer(test.inputs[1])
            if limit is not None:
                return limit + (test.op == "LessEqual")
    return None
