"""Common subexpression elimination (CSE): of pure nodes that are alike in all but name, one is enough."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from jitflow import dtypes
from jitflow.graph.node import Node, NodeClass
from jitflow.graph.spec import attr_key
from jitflow.ops.flow.control import FILLER_ATTR
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

# The other classes make up loops. Two Enters that look alike may lead into different ones.
_MERGEABLE = (NodeClass.OTHER, NodeClass.CONSTANT, NodeClass.IDENTITY, NodeClass.SWITCH)
MOST_BYTES_COMPARED = 4096

eliminate_common_subexpressions = RuleSet("eliminate_common_subexpressions", needs_shapes=False)


@eliminate_common_subexpressions.rule(Op())
def reuse_equal_node(b: Rewriter, node: Node) -> Node | None:
    """f(x), f(x) -> the first f(x)."""
    if node._node_class not in _MERGEABLE or not node.out_edges:
        return None
    key = node._definition, node._assigned_device, frozenset(node.control_inputs) or None, *node.inputs
    first = b.memo.setdefault(key, node)
    if first is node:
        return None
    if first not in b.memo:  # attrs are slow to compare, so they are looked at only where the inputs agree
        b.memo[first] = {_attrs_key(first): first}
    equal: Node = b.memo[first].setdefault(_attrs_key(node), node)
    return None if equal is node or _touches_state(node) else equal


def _touches_state(node: Node) -> bool:
    has_handle = any(dtype is dtypes.resource for dtype in node._input_types + node._output_types)
    return has_handle or any(port.is_ref for port in node.inputs)


def _attrs_key(node: Node) -> Hashable:
    return frozenset(
        (name, id(value) if isinstance(value, np.ndarray) and value.nbytes > MOST_BYTES_COMPARED else attr_key(value))
        for name, value in node.attrs.items()
        if not name.startswith("_") or name == FILLER_ATTR
    )
