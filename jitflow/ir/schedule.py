"""The passes that a CPU makes over each row of a nest, and the memory that they may share."""

from __future__ import annotations

import math
from typing import NamedTuple

from jitflow.ir.expressions import Apply, Extents, Read, Reduce, cost_of_steps, may_fault
from jitflow.ir.nests import Buffer, Nest, Program, Write, dense_strides
from jitflow.ops.symbolic import Extent, bounds

_MOST_COST_TO_RECOMPUTE = 6
_MOST_SCRATCH_ELEMENTS = 8192  # in all, since they are on the stack


class RowPass(NamedTuple):
    """One loop over a row. A costly value that a later pass needs waits in an output that is not yet filled.

    Failing that, it waits in a row of scratch memory, which a write names as the output `~step`.
    """

    steps: list[int]  # with all that they read, in order
    invariants: list[int]  # those of the steps that have one value for the whole row
    reloads: dict[int, Write]  # and those that an earlier pass stored
    writes: list[Write]
    reductions: dict[int, Reduce]


def row_passes(nest: Nest, *, has_scratch: bool = True) -> list[RowPass]:
    """Return the passes in order. What a nest writes once for each row is left until after them."""
    if not nest.reduced:
        return []
    stages, unvarying = _stages(nest)
    writes = [write for write in nest.writes if nest.varies_in_row(write)]
    reductions = {number: step for number, step in enumerate(nest.steps) if isinstance(step, Reduce)}
    wanted = [step.operand for step in reductions.values()] + [write.step for write in writes]
    passes: list[RowPass] = []
    stored: dict[int, Write] = {}  # what each output holds
    for stage in sorted({stages[number] for number in wanted}):
        reloads = {write.step: write for write in stored.values()}
        known = unvarying | reloads.keys()
        steps = nest.needed_for([number for number in wanted if stages[number] == stage], known)
        own = {write.output: write for write in writes if stages[write.step] == stage}
        later = set(nest.needed_for([number for number in wanted if stages[number] > stage], steps))
        held = {output: write.step for output, write in (stored | own).items() if write.step in later}
        spare = [write for write in writes if stages[write.step] > stage and write.output not in held]
        candidates = later.intersection(steps) - known - set(held.values())
        in_use = sum(output < 0 for output in stored) if has_scratch else _MOST_SCRATCH_ELEMENTS
        own |= _stashes(nest, candidates, known, spare, in_use)
        stored |= own
        ending = {number: step for number, step in reductions.items() if stages[step.operand] == stage}
        passes.append(RowPass(steps, sorted(unvarying.intersection(steps)), reloads, list(own.values()), ending))
    return passes


def _stages(nest: Nest) -> tuple[list[int], set[int]]:
    """Return how many reductions in series each step waits for, and the steps that are the same all along a row."""
    stages: list[int] = []
    unvarying: set[int] = set()
    for number, step in enumerate(nest.steps):
        operands = step.operands if isinstance(step, Apply) else ()
        stages.append(
            stages[step.operand] + 1 if isinstance(step, Reduce) else max([0, *(stages[n] for n in operands)])
        )
        if unvarying.issuperset(operands) and not (isinstance(step, Read) and nest.varies_in_row(step)):
            unvarying.add(number)
    return stages, unvarying


def _stashes(nest: Nest, candidates: set[int], known: set[int], spare: list[Write], scratch: int) -> dict[int, Write]:
    """Return, by output, the writes that keep the costliest candidates. `scratch` rows are in use already."""
    row = nest.dims[nest.reduced[0] :]
    length = bounds(math.prod(row))[1] if len(row) == len(nest.reduced) else _MOST_SCRATCH_ELEMENTS + 1
    costs = {
        number: cost_of_steps(nest.steps[n] for n in nest.needed_for([number], known) if n not in known)
        for number in sorted(candidates)
    }
    stashes: dict[int, Write] = {}
    for number in sorted(costs, key=costs.__getitem__, reverse=True):
        if not isinstance(step := nest.steps[number], Apply) or costs[number] <= _MOST_COST_TO_RECOMPUTE:
            continue
        fitting = (each for each in spare if getattr(nest.steps[each.step], "dtype", None) is step.dtype)
        if write := next((each for each in fitting if each.output not in stashes), None):
            stashes[write.output] = write._replace(step=number)
        elif (scratch := scratch + 1) * length <= _MOST_SCRATCH_ELEMENTS:
            stashes[~number] = Write(number, ~number, 0, (0,) * nest.reduced[0] + dense_strides(row))
    return stashes


def overwritable_inputs(program: Program) -> dict[int, int]:
    """Return, for some outputs, an input of the same dtype and shape whose memory each may be given."""
    nest, *others = program.nests
    if others or may_fault(nest.steps):
        return {}
    passes = list(enumerate(row_passes(nest)))
    last_reads = {number: index for index, each in passes for number in each.steps if number not in each.reloads}
    first_writes = {write.output: index for index, each in reversed(passes) for write in each.writes}
    reads: dict[int, dict[Read, int]] = {}
    for number, step in enumerate(nest.steps):
        if isinstance(step, Read):
            reads.setdefault(step.input, {})[step] = last_reads.get(number, 0)
    free: dict[tuple[Buffer, Extent, Extents], dict[int, int]] = {}
    for index, places in reads.items():
        if len(places) == 1:
            ((read, last),) = places.items()
            free.setdefault((program.inputs[index], read.offset, read.strides), {})[index] = last
    found = {}
    for write in nest.writes:
        buffer = program.outputs[write.output]
        candidates = free.get((buffer, 0, write.strides), {})
        in_time = [index for index, last in candidates.items() if last <= first_writes.get(write.output, 0)]
        if in_time and math.prod(buffer.shape or ()) == math.prod(nest.dims):
            found[write.output] = in_time[-1]
            del candidates[in_time[-1]]
    return found
