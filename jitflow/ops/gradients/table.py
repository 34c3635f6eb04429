"""Finds an op's gradient. An op with none in its definition, and no rule, cannot be differentiated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitflow.ops.gradients import arrays, indexing, lists, neural, products, reductions, signal, sparse
from jitflow.ops.gradients.elementwise import rule_from
from jitflow.ops.gradients.terms import RULES, Rule
from jitflow.ops.registry import find_op
from jitflow.ops.traits import NO_TRAITS, Gradient

# Importing them fills RULES.
_FAMILIES = (arrays, indexing, lists, neural, products, reductions, signal, sparse)


def _declared(op: str) -> Gradient | Callable[..., Any] | None:
    return (find_op(op) or NO_TRAITS).gradient


def passes_gradient_on(op: str) -> bool:
    return _declared(op) is Gradient.COPY


def passes_no_gradient(op: str) -> bool:
    return _declared(op) is Gradient.NONE


def find_rule(op: str) -> Rule | None:
    definition = find_op(op)
    if definition and callable(definition.gradient):
        return rule_from(definition, definition.gradient)
    return RULES.get(op)
