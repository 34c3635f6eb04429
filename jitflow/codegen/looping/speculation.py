"""If-conversion: finds the guarded steps that are cheaper to run always than to branch around."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from jitflow.ir.expressions import Apply, cost_of_op
from jitflow.ir.loops import Guard, Loop, LoopValue, Phi, Statement

_MOST_COST = 48  # of the scalar steps under one guard; doing them anyway beats a mispredicted branch
_STEP_COST = 2


def speculated_steps(steps: Sequence[Statement], infos: Sequence[LoopValue]) -> set[int]:
    """Return the ids of the steps on registers alone that may run whether or not their guard holds."""
    costs = {id(step): cost for step in steps if step.guard and (cost := _scalar_cost(step, infos)) is not None}
    totals: Counter[Guard] = Counter()
    for step in steps:
        totals[step.guard] += costs.get(id(step), 0)
    return {id(step) for step in steps if id(step) in costs and totals[step.guard] <= _MOST_COST}


def _scalar_cost(step: Statement, infos: Sequence[LoopValue]) -> int | None:
    if isinstance(step, Phi):
        return 1 if infos[step.result].is_scalar else None
    if isinstance(step, Loop) or step.program is None or step.done_flag is not None:
        return None
    if not all(infos[value].is_scalar for value in step.operands + step.results):
        return None
    applied = [each for nest in step.program.nests for each in nest.steps if isinstance(each, Apply)]
    return sum(_STEP_COST + cost_of_op(each.op) for each in applied)
