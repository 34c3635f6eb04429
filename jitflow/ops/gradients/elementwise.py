"""Makes a rule of the gradient that stands in an op's definition, as those of the elementwise ops do.

    @binary("Sub", "number", gradient=lambda ops, dy, x, y, z: (dy, -dy))

The function gets `terms.ops`, the output's gradient, the inputs, the output, and any attrs that it names as keywords.
It returns a gradient for each input, before that is summed over the axes along which the input was broadcast. Since
`ops` is an argument, a definition imports nothing from this package, and start-up does not pay for it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitflow.ops.definition import OpDef, keywords_of
from jitflow.ops.gradients.terms import Applied, Gradients, Rule, Term, ops, unbroadcast
from jitflow.ops.maths.elementwise import ElementwiseDef
from jitflow.ops.maths.layout import Layout


def rule_from(definition: OpDef, gradient: Callable[..., Any]) -> Rule:
    broadcasts = isinstance(definition, ElementwiseDef) and definition.layout in (Layout.BROADCAST, Layout.BOUNDS)
    attrs = [name for name in keywords_of(gradient) if name in definition.attr_kinds]

    def rule(node: Applied, dy: Term) -> Gradients:
        parts = gradient(ops, dy, *node.inputs, node.y, **{name: node.attrs[name] for name in attrs})
        if isinstance(parts, Term):
            return [parts]
        if not broadcasts:
            return list(parts)
        pairs = zip(node.inputs, parts, strict=True)
        return [None if part is None else unbroadcast(part, x, node.inputs, node.y.shape) for x, part in pairs]

    return rule
