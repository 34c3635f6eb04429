"""The symbolic half of shape inference: it names the sizes that the ops' shape rules cannot derive.

A symbol that is not a feed's stands for one size of one node's output, in the present iteration of that node's loop.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitflow.graph.node import Node, NodeClass
from jitflow.ops.static import Static, SymbolicShape, SymbolicStatic, forget
from jitflow.ops.symbolic import Extent, Polynomial, is_below, is_fed, symbol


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
