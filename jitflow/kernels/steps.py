"""The native side of a session's step lock: one word that counts the steps under way, and closes to new ones.

The word has a counter for the compound steps of each level, one for plain steps, and a closed bit for each level.
A run counts its own steps too, so that closing it gives back whatever it still holds.
"""

from __future__ import annotations

from jitflow.graph.node import Node
from jitflow.kernels.choice import Choice, register_kernel
from jitflow.kernels.params import fields
from jitflow.native.calls import DECLINED, DONE, Call, Context
from jitflow.native.language import Struct, routine
from jitflow.native.primitives import atomic_add
from jitflow.native.unit import Unit
from jitflow.ops.flow.steps import BEGIN_STEP, COMMIT_STEP, END_STEP, LAST_LEVEL, is_step_marker

COUNTER_BITS = 20
FIRST_CLOSED_BIT = COUNTER_BITS * (LAST_LEVEL + 1)


class StepParams(Struct):
    steps: int  # what the node adds to the counters
    closed_bit: int  # the node does nothing while this bit of the lock is set
    commits: int  # what it adds to the run's committed steps


def step_params(node: Node) -> tuple[int, int, int]:
    """Return what a step marker adds to the counters, its closed bit, and what it commits."""
    level, commits = node.attrs["level"], int(node.attrs["is_committed"])
    one = 1 << COUNTER_BITS * (level if node.attrs["is_compound"] else LAST_LEVEL)
    if node.op == BEGIN_STEP:
        return one, 1 << FIRST_CLOSED_BIT + level, commits
    return (-one, 0, -commits) if node.op == END_STEP else (0, 0, 1)


@register_kernel(f"{BEGIN_STEP} {COMMIT_STEP} {END_STEP}")
def select_step_marker(node: Node) -> Choice | None:
    if not is_step_marker(node._definition):
        return None
    steps, closed_bit, commits = step_params(node)
    return Choice(Unit(mark_step), fields(StepParams, steps=steps, closed_bit=closed_bit, commits=commits))


@routine
def mark_step(address: int) -> int:
    call = Call(address)
    params = StepParams(call.params)
    if params.closed_bit and Context(call.context).is_ending:
        return DECLINED
    if not count_steps(call.context, params.steps, params.closed_bit):
        return DECLINED
    Context(call.context).committed_steps += params.commits
    return DONE


@routine
def count_steps(address: int, steps: int, closed_bit: int) -> bool:
    """Add to the lock's counters and the run's, and return True; or change nothing if the lock is closed."""
    context = Context(address)
    if steps:
        if atomic_add(context.step_lock, steps) & closed_bit:
            atomic_add(context.step_lock, -steps)
            return False
        atomic_add(context.open_steps, steps)
    return True
