"""Where each of a loop's values is last needed. That decides when it is moved or released, and what a pause saves."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jitflow.ir.loops import Compute, Guard, Loop, Phi, Statement, all_steps

# For each live value, the guards of its later uses.
_Uses = dict[int, frozenset[Guard]]
_ALWAYS: frozenset[Guard] = frozenset([()])


class AtStep(NamedTuple):
    movable: frozenset[int]  # operands that nothing needs after the step, if it runs
    ending: tuple[int, ...]  # values that nothing needs after the step, whether or not it runs
    live: tuple[int, ...]  # after the step


class InLoop(NamedTuple):
    kept: frozenset[int]  # values from outside, and results that are computed once: they outlast an iteration
    at_top: tuple[int, ...]  # live at the start of an iteration
    unused: tuple[int, ...]  # variables that nothing reads
    unused_by_body: tuple[int, ...]  # of the values that are live after the head
    unused_by_exits: tuple[int, ...]


class Lifetimes:
    """Steps are told apart by identity, since equal ones may stand in different places."""

    def __init__(self, loop: Loop) -> None:
        self._steps: dict[int, AtStep] = {}
        self._loops: dict[int, InLoop] = {}
        self._visit([loop], dict.fromkeys(loop.results, _ALWAYS))

    def at(self, step: Statement) -> AtStep:
        return self._steps[id(step)]

    def inside(self, loop: Loop) -> InLoop:
        return self._loops[id(loop)]

    def _visit(self, steps: Sequence[Statement], after: _Uses, kept: frozenset[int] = frozenset()) -> _Uses:
        """Return the uses that lie ahead before the first step."""
        uses = dict(after)
        for step in reversed(steps):
            results = results_of(step)
            read = self._visit_loop(step, uses) if isinstance(step, Loop) else frozenset[int]()
            tests = predicates_of(step)
            guards = step.options if isinstance(step, Phi) else [step.guard] * len(step.operands)
            held = read | kept
            movable = frozenset(
                value
                for value, guard in zip(step.operands, guards, strict=True)
                if value not in held and all(_exclude(guard, later) for later in uses.get(value, ()))
            )
            touched = dict.fromkeys([*step.operands, *read, *tests, *results])
            self._steps[id(step)] = AtStep(movable, tuple(v for v in touched if v not in uses), tuple(uses))
            for value in results:
                if value not in kept:
                    uses.pop(value, None)
            for value, guard in [*zip(step.operands, guards, strict=True), *((value, step.guard) for value in read)]:
                uses[value] = uses.get(value, frozenset()) | {guard}
            for value in tests:
                uses.setdefault(value, frozenset())
        return uses

    def _visit_loop(self, loop: Loop, after: _Uses) -> frozenset[int]:
        """Return the values from outside that it reads."""
        inner = all_steps([*loop.head, *loop.body])
        made = {value for step in inner for value in (*results_of(step), *_own_values(step))} | set(loop.variables)
        read = {value for step in [*inner, loop] for value in _values_read(step, is_inner=step is not loop)} - made
        kept = frozenset([*read, *(after.keys() - loop.results), *computed_once(loop), loop.counter])

        def ahead(values: Iterable[int]) -> _Uses:
            return dict.fromkeys([*kept, *values], _ALWAYS)

        for_body, for_exits = self._visit(loop.body, ahead(loop.nexts), kept), ahead(loop.exits)
        after_head = ahead([*for_body, *for_exits, loop.predicate])
        at_top = self._visit(loop.head, after_head, kept)
        self._loops[id(loop)] = InLoop(
            kept,
            tuple(at_top),
            tuple(value for value in loop.variables if value not in at_top),
            tuple(value for value in after_head if value not in for_body),
            tuple(value for value in after_head if value not in for_exits),
        )
        return frozenset(read)


def results_of(step: Statement) -> tuple[int, ...]:
    return (step.result,) if isinstance(step, Phi) else step.results


def predicates_of(step: Statement) -> list[int]:
    return [value for guard in (step.guard, *(step.options if isinstance(step, Phi) else ())) for value, _ in guard]


def computed_once(loop: Loop) -> list[int]:
    """Return the results and flags of the loop's own steps that run only once, and the tensors that it watches."""
    steps = [step for step in (*loop.head, *loop.body) if isinstance(step, Compute)]
    once = [value for step in steps if step.done_flag is not None for value in (*step.results, step.done_flag)]
    return once + [step.watch.previous for step in steps if step.watch]


def _own_values(step: Statement) -> tuple[int, ...]:
    return step.variables if isinstance(step, Loop) else ()


def _values_read(step: Statement, *, is_inner: bool) -> list[int]:
    outside = [*step.operands, *predicates_of(step)] if is_inner else []
    return outside + ([step.predicate, *step.nexts, *step.exits] if isinstance(step, Loop) else [])


def _exclude(a: Guard, b: Guard) -> bool:
    return any((value, not truth) in b for value, truth in a)
