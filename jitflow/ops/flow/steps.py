"""The ops that mark where a step's updates begin and end, so that a checkpoint can fall between two steps.

A step is the part of a run, or of one iteration of a loop, that updates state. It holds its session's step lock
shared, from `_BeginStep` to `_EndStep`. A compound step also contains loops that have steps of their own. From
`_CommitStep` on, only computing is left, so a run that is cancelled finishes the step first.

Only a pass adds these ops. They are not registered, so a file cannot name them.
"""

from __future__ import annotations

from jitflow.ops.definition import OpDef
from jitflow.ops.traits import Effect

BEGIN_STEP, COMMIT_STEP, END_STEP = "_BeginStep", "_CommitStep", "_EndStep"

# A step's level is the number of compound steps around it. At the last level, a step is never compound.
LAST_LEVEL = 2
# On an async node: the number of compound steps that cannot end before it has, or else IN_PLAIN_STEP.
DEPTH_ATTR = "_step_depth"
IN_PLAIN_STEP = LAST_LEVEL + 1
# On an async node that its iteration's steps do not need, such as one that fetches the next iteration's data.
PREFETCHES_ATTR = "_prefetches"
STEPS_DONE_ATTR = "_steps_done"  # on a node that waits for all the steps of its iteration


def _marker(*, level: int = 0, is_compound: bool = False, is_committed: bool = False) -> None:
    """Declare the attrs. The executor runs these ops itself, because they act on the run."""


STEP_OPS = {
    name: OpDef(name, "->", "", _marker, traits={"effect": Effect.RUN_LOCAL})
    for name in (BEGIN_STEP, COMMIT_STEP, END_STEP)
}


def is_step_marker(definition: OpDef | None) -> bool:
    """Return whether an op is one of these. On a worker, its definition is a copy."""
    return definition is not None and definition.kernel is _marker
