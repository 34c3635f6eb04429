"""Finds an op's batching rule and applies it."""

from __future__ import annotations

from jitflow.ops.batching import arrays, elementwise, lists, maths, neural, row_numbers, shapes, sizes, state
from jitflow.ops.batching.rules import ROW_NUMBER_RULES, RULES, SIZE_RULES, OpCall, Outputs, Rule, batched
from jitflow.ops.batching.values import BatchAxis, Batched, BatchSizes, NotBatchable, RowNumbers
from jitflow.ops.definition import DEFINED, OpDef
from jitflow.ops.flow.steps import is_step_marker
from jitflow.ops.maths.elementwise import ElementwiseDef

# Importing them fills the tables.
_FAMILIES = (arrays, elementwise, lists, maths, neural, row_numbers, shapes, sizes, state)
_ELEMENTWISE = Rule(elementwise.elementwise, is_total=True)


def find_rule(definition: OpDef) -> Rule | None:
    if definition is not DEFINED.get(definition.name):  # a user's op, whatever its name
        return None
    return RULES.get(definition.name) or (_ELEMENTWISE if isinstance(definition, ElementwiseDef) else None)


def apply_rule(call: OpCall) -> Outputs | None:
    """Return the op's outputs, or None if it needs no rule, being pure and given only unbatched inputs."""
    definition, found = call.definition, find_rule(call.definition)
    if is_step_marker(definition):  # the updates that it surrounds answer for themselves
        return []
    if definition is not DEFINED.get(definition.name):
        raise NotBatchable("it runs a user's function, which may mix rows, have effects or read context variables")
    if not (found and found.always):
        if definition.stateful or definition.is_async or definition.ports(call.attrs).ref_inputs:
            raise NotBatchable("it has an effect or waits for one, which each call must do for itself")
        if all(x.is_unbatched for x in call.inputs):
            return None
    kinds = set(map(type, call.inputs))
    if RowNumbers in kinds:
        found = ROW_NUMBER_RULES.get(definition.name, found)
    elif BatchSizes in kinds and Batched not in kinds:
        found = SIZE_RULES.get(definition.name, found)
    if found is None:
        raise NotBatchable("its inputs depend on the batch, and its op has no batching rule")
    result = found.function(call)
    for index in range(len(call.inputs)):
        if index not in call.claimed:
            call.require_unbatched(index)
    return [batched(static.shape, result) for static in call.statics] if isinstance(result, BatchAxis) else result
