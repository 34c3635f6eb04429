"""Transpose folding: a matrix product reads its operand transposed, in place of a transposed copy."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.graph.inference import static_of
from jitflow.graph.loops import invariant_at
from jitflow.graph.node import Node, Port, traits_of
from jitflow.passes.patterns import Const, Op
from jitflow.passes.rewrite import Rewriter, RuleSet

fold_transposes = RuleSet("fold_transposes")


@fold_transposes.rule(
    Op("MatMul BatchMatMulV2", Op("Transpose", "left", Const("order"), bind="transpose"), "right"),
    Op("MatMul BatchMatMulV2", "left", Op("Transpose", "right", Const("order"), bind="transpose")),
)
def fold_transpose(b: Rewriter, product: Node, left: Port, right: Port, order: Array, transpose: Node) -> Port | None:
    """MatMul(Transpose(a), b) -> MatMul(a, b, transpose_a). A loop invariant is left, as it is transposed only once."""
    x = transpose.inputs[0]
    rank = static_of(x).rank or 0
    swaps_last_axes = rank >= 2 and order.tolist() == [*range(rank - 2), rank - 1, rank - 2]
    if not swaps_last_axes or x.dtype not in (dtypes.float32, dtypes.float64) or invariant_at(x):
        return None
    flag = (traits_of(product).transpose_attrs or ())[left == product.inputs[0]]
    return b.like(product, left, right, **{flag: not product.attrs[flag]})
