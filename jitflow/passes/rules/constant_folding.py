"""Constant folding: a pure node whose value is known ahead of the run becomes a constant.

The constant inherits the control dependencies of the nodes that it replaces. So it is in the same loop, is dead on the
same branches, and comes after the same side effects and checks.
"""

from __future__ import annotations

from jitflow.graph.evaluation import Evaluator, is_evaluable
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import ancestors
from jitflow.passes.edits import must_run
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet, only_user
from jitflow.passes.rules.dead_branches import remove_untaken_branches

_MOST_ROUNDS = 4  # what leaves a settled cond may settle the next one

_fold_known_values = RuleSet("fold_known_values")


def fold_constants(graph: DataflowGraph) -> None:
    """Fold known values and remove untaken branches, in turn. Far larger values are computed than for shapes alone."""
    evaluator = Evaluator(small=1 << 16, most_read=1 << 25, budget=1 << 27)
    for _ in range(_MOST_ROUNDS):
        foldable = dict.fromkeys(filter(_is_foldable, infer_statics(graph, evaluator=evaluator)))
        # A node with one user, which is folded too, goes with that and needs no constant of its own.
        _fold_known_values.apply([node for node in foldable if only_user(node) not in foldable])
        if not remove_untaken_branches(graph):
            return


def _is_foldable(node: Node) -> bool:
    if not node._statics or node._statics[0].value is None or not is_evaluable(node) or must_run(node):
        return False
    if node._node_class is NodeClass.IDENTITY and node.inputs[0].node._node_class is NodeClass.SWITCH:
        return False  # it would only be replaced by its like, as the constant's anchor
    return all(static.value is not None for static in node._statics)


@_fold_known_values.rule(Op(where=_is_foldable))
def fold_node(b: Rewriter, node: Node) -> list[Port]:
    """f(g(x)) -> Const, for each output."""
    folded = ancestors([node], lambda each: [port.node for port in each.inputs if _is_foldable(port.node)])
    b.absorb(*sorted(folded - {node}, key=lambda each: each._id))
    outputs = zip(node._statics or (), node._output_types, strict=True)
    return [b.constant(static.value, dtype, after=()) for static, dtype in outputs]
