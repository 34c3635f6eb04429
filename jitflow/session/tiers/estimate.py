"""A guess, from the bounds in its loops' tests, at how long a run would take the interpreter."""

from __future__ import annotations

from collections.abc import Sequence

from jitflow.dtypes import Array
from jitflow.graph.frames import Frame
from jitflow.graph.loops import is_invariant_enter
from jitflow.graph.node import NodeClass, Port, traits_of

_SECONDS_FOR_A_NODE = 1e-5
_USUAL_TRIPS = 10
_NO_LIMIT = 2**31 - 1


def interpreted_seconds(frames: Sequence[Frame], feeds: Sequence[Array]) -> float:
    """Return the estimate for the loops among these frames, each of which comes after its parent."""
    iterations: dict[Frame | None, float] = {frames[0]: 1}
    for loop in frames[1:]:
        iterations[loop] = min(iterations[loop.parent] * _trips(loop, feeds), _NO_LIMIT)
    return sum(iterations[loop] * len(loop.nodes) for loop in frames[1:]) * _SECONDS_FOR_A_NODE


def _trips(loop: Frame, feeds: Sequence[Array]) -> int:
    """Return the least integer that the loop's test keeps something below."""
    tests, bounds = [test.inputs[0].node for test in loop.tests], []
    seen = set(tests)
    for test in tests:
        if test.op in ("LogicalAnd", "Identity"):
            tests += (new := {port.node for port in test.inputs} - seen)
            seen |= new
        elif (slot := traits_of(test).bound_input) is not None:
            bounds.append(_integer_at(test.inputs[slot], feeds))
    return min((bound for bound in bounds if 0 < bound < _NO_LIMIT), default=_USUAL_TRIPS)


def _integer_at(port: Port, feeds: Sequence[Array]) -> int:
    """Return the value of a constant or fed integer, or else 0."""
    node = port.node
    while traits_of(node).forwards or node.op == "Cast" or is_invariant_enter(node):
        node = node.inputs[0].node
    if node.op == "_Arg" and node.attrs["index"] < len(feeds):
        value = feeds[node.attrs["index"]]
    else:
        value = node.attrs["value"] if node._node_class is NodeClass.CONSTANT else None
    return int(value.item()) if value is not None and value.size == 1 and value.dtype.kind in "iu" else 0
