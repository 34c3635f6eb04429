"""Removes the nodes that only hand a value on."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

remove_identities = RuleSet("remove_identities", needs_shapes=False)
remove_bool_casts = RuleSet("remove_bool_casts")


@remove_identities.rule(Op("Identity StopGradient PreventGradient DebugGradientIdentity", "x"))
def forward_identity(b: Rewriter, node: Node, x: Port) -> Port | None:
    """Identity(x) -> x."""
    return None if node.control_inputs else x


@remove_bool_casts.rule(Op("ToBool", "x", T=dtypes.bool_))
def forward_predicate(b: Rewriter, node: Node, x: Port) -> Port | None:
    """ToBool(x) -> x, for a boolean scalar. `If` and `While` take any tensor, but nearly always get that."""
    return x if static_of(x).shape == () else None
