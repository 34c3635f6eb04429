"""Plans the buffers of inline steps, so that a loop whose shapes are fixed allocates nothing after its first rounds."""

from __future__ import annotations

from jitflow.codegen.looping.lifetimes import Lifetimes
from jitflow.ir.loops import Compute, DynamicUpdate, Loop, LoopProgram, all_steps
from jitflow.ir.nests import Program
from jitflow.ir.schedule import overwritable_inputs


class Buffers:
    """Values that hand one buffer on, in place or round the loop, form a family. Each family keeps one spare."""

    def __init__(self, program: LoopProgram, lifetimes: Lifetimes) -> None:
        # For a result, the operand whose buffer it takes if nothing else holds it.
        self.overwritten: dict[int, int] = {}
        self._heirs: dict[int, int] = {}
        steps, infos = all_steps([program.loop]), program.values
        made: set[int] = set()
        for step in steps:
            if isinstance(step, Compute) and step.program and not isinstance(step.program, DynamicUpdate):
                made.update(value for value in step.results if infos[value].has_handle)
            if isinstance(step, Compute) and isinstance(step.program, Program):
                for output, index in overwritable_inputs(step.program).items():
                    result, operand = step.results[output], step.operands[index]
                    if result in made and operand in lifetimes.at(step).movable and step.operands.count(operand) == 1:
                        self.overwritten[result] = operand
                        self._join(result, operand)
            elif isinstance(step, Loop):
                for variable, following in zip(step.variables, step.nexts, strict=True):
                    if infos[variable].shape == infos[following].shape:
                        self._join(variable, following)
        self._families = {self._head(value) for value in made}

    def family_of(self, value: int) -> int | None:
        """Return the number of one of the family's values; None if no inline step would have a use for the buffer."""
        return head if (head := self._head(value)) in self._families else None

    def _join(self, a: int, b: int) -> None:
        if self._head(a) != self._head(b):
            self._heirs[self._head(a)] = self._head(b)

    def _head(self, value: int) -> int:
        while value in self._heirs:
            value = self._heirs[value]
        return value
