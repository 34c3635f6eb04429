"""The symbolic half of shape inference: it runs the ops' own shape rules on symbols, and names what they cannot derive.

A symbol that is not a feed's stands for one size of one node's output, in the present iteration of that node's loop.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitflow.graph.node import Node, NodeClass
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import OpDef
from jitflow.ops.static import Static, SymbolicShape, SymbolicStatic, forget, has_symbols
from jitflow.ops.symbolic import Undecided, is_fed, symbol, symbols_of

_MOST_ATTEMPTS = 4


def infer_with_symbols(definition: OpDef, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
    """Apply a shape rule. The symbols on which its course turns out to depend are given to it as unknown sizes."""
    traced = [x.traced for x in inputs]
    for _ in range(_MOST_ATTEMPTS):
        try:
            return [_untraced(result) for result in definition.infer(traced, attrs)]
        except Undecided as undecided:
            lost = undecided.symbols
            traced = [forget(x, lambda size: lost.isdisjoint(symbols_of(size))) for x in traced]  # noqa: B023
        except Exception:  # it is no error of the op's unless the plain rule raises it too
            break
    return definition.infer(inputs, attrs)


def _untraced(x: Static) -> Static:
    if has_symbols(x.shape) or has_symbols(x.known_items):
        return SymbolicStatic(x.shape, x.known_items, x.element)
    return forget(x) if has_symbols(x.element) else x


def with_own_symbols(node: Node, slot: int, x: Static) -> Static:
    """Return the facts about an output, with a new symbol for each size that has none."""
    if isinstance(x, SymbolicStatic) and node._node_class in (NodeClass.NEXT_ITERATION, NodeClass.EXIT):
        x = _untraced(forget(x.traced, is_fed))  # the others would name the sizes of another iteration
    if x.shape is None or None not in x.shape or None not in (sizes := x.sizes or ()):
        return x
    if node._ports and slot in node._ports.ref_outputs:  # its users may each find another shape
        return x
    named = [symbol(f"u{node._id}_{slot}_{axis}") if size is None else size for axis, size in enumerate(sizes)]
    return SymbolicStatic(tuple(named), element=x.element)


def common_sizes(statics: Sequence[Static]) -> SymbolicShape:
    """Return the sizes that tensors of one rank all have."""
    columns = zip(*(x.sizes or () for x in statics), strict=True)
    return tuple(column[0] if len(set(column)) == 1 else None for column in columns)
