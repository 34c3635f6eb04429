"""The symbolic half of shape inference: it runs the ops' own shape rules on symbols, and names what they cannot derive.

A symbol that is not a feed's stands for one size of one node's output, in the present iteration of that node's loop.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitflow.graph.node import Node, NodeClass
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import OpDef
from jitflow.ops.static import Static, SymbolicShape, SymbolicStatic, forget, has_symbols
from jitflow.ops.symbolic import Extent, Polynomial, Undecided, is_below, is_fed, symbol, symbols_of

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
    if x.shape is None or (None not in x.shape and not isinstance(x, SymbolicStatic)):
        return x
    sizes = x.sizes or ()
    if node._node_class in (NodeClass.NEXT_ITERATION, NodeClass.EXIT):  # a node's symbol is another iteration's there
        kept = [size if is_fed(size) else _own(node, slot, axis, [size]) for axis, size in enumerate(sizes)]
        return SymbolicStatic(tuple(kept), forget(x.traced, is_fed).known_items, x.element)
    if None not in sizes or (node._ports and slot in node._ports.ref_outputs):  # a reference may change its shape
        return x
    named = [_own(node, slot, axis, [None]) if size is None else size for axis, size in enumerate(sizes)]
    return SymbolicStatic(tuple(named), element=x.element)


def merged_sizes(merge: Node, statics: Sequence[Static]) -> SymbolicShape:
    """Return the sizes of a Merge of tensors of one rank."""
    columns = enumerate(zip(*(x.sizes or () for x in statics), strict=True))
    return tuple(sizes[0] if len(set(sizes)) == 1 else _own(merge, 0, axis, sizes) for axis, sizes in columns)


def _own(node: Node, slot: int, axis: int, candidates: Sequence[Extent | None]) -> Polynomial:
    """Return the symbol for a size that is one of the candidates. That it is never 0 is all that is kept of them."""
    return symbol(f"u{node._id}_{slot}_{axis}", least=int(all(is_below(0, size) for size in candidates)))
