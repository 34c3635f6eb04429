"""Which of a function's nodes, arguments and loop variables are needed for some of its results."""

from __future__ import annotations

import weakref
from collections.abc import Collection
from functools import cache, partial
from typing import NamedTuple

from jitflow.graph.effects import READERS
from jitflow.graph.function_bodies import OVERRIDE_ATTR, Body, Form, Step, Value

Slots = frozenset[int]


class Need(NamedTuple):
    steps: dict[Step, set[int]]  # with the outputs of each that are read
    arguments: Slots


class Needs:
    """TensorFlow makes each result of a function wait for all its reads of variables, in case they are later changed.

    In a run that changes none, which `is_read_only` says, those edges are left out.
    """

    def __init__(self, is_read_only: bool) -> None:
        self._is_read_only = is_read_only
        this = weakref.proxy(self)  # a cycle would keep the functions' constants until a collection
        self.of = cache(partial(Needs._of, this))
        self.effects = cache(partial(Needs._effects, this))
        self._idle_steps = cache(partial(Needs._find_idle_steps, this))
        self._passed_on = cache(partial(Needs._find_passed_on, this))

    def controls(self, body: Body, step: Step) -> list[Step]:
        return [control for control in step.controls if control not in self._idle_steps(body)]

    def acts(self, step: Step) -> bool:
        """Whether a call, a cond or a loop has effects."""
        return any(map(self.effects, step.callees))

    def invariants(self, loop: Step) -> Slots:
        """The variables that a loop's body hands on unchanged."""
        return frozenset(slot for slot, argument in self._passed_on(loop.callees[1]).items() if slot == argument)

    def variables(self, loop: Step, outputs: Collection[int]) -> tuple[Slots, Slots]:
        """The variables that have to go round a loop, and all those whose initial values are needed."""
        (condition, body), invariants = loop.callees, self.invariants(loop)
        read = frozenset(outputs)
        if read <= invariants and not self.acts(loop):
            return frozenset(), read
        read |= self.of(condition, frozenset([0])).arguments
        while not (more := self.of(body, read - invariants).arguments) <= read:
            read |= more
        return read - invariants, read

    def inputs(self, step: Step, outputs: Collection[int]) -> Collection[int]:
        """The inputs that a step needs for `outputs` and for its effects."""
        if step.form is Form.PLAIN:
            return range(len(step.inputs))
        if step.form is Form.WHILE:
            return self.variables(step, outputs)[1]
        arguments = {slot for callee in step.callees for slot in self.of(callee, frozenset(outputs)).arguments}
        return arguments if step.form is Form.CALL else {0, *(slot + 1 for slot in arguments)}

    def _effects(self, body: Body) -> list[Step]:
        return [step for step in body.effects if step not in self._idle_steps(body)]

    def _of(self, body: Body, results: Slots) -> Need:
        read: dict[Step | None, set[int]] = {step: set() for step in [None, *self.effects(body)]}
        for source, slot in map(body.results.__getitem__, results):
            read.setdefault(source, set()).add(slot)
        settled = None
        while settled != (settled := len(read) + sum(map(len, read.values()))):
            for step in filter(read.__contains__, reversed(body.steps)):
                for source, slot in map(step.inputs.__getitem__, self.inputs(step, read[step])):
                    read.setdefault(source, set()).add(slot)
                for control in self.controls(body, step):
                    read.setdefault(control, set())
            if not body.has_tf1_flow:  # only a back edge makes a second sweep find more
                break
        return Need({step: read[step] for step in body.steps if step in read}, frozenset(read[None]))

    def _find_idle_steps(self, body: Body) -> set[Step]:
        """The steps that nothing need wait for."""
        idle: set[Step] = set()
        for step in body.steps if self._is_read_only and not body.has_tf1_flow else ():
            only_reads = not self.acts(step) if step.callees else step.op in READERS or step.op == "NoOp"
            if only_reads and idle.issuperset(step.controls):
                idle.add(step)
        return idle

    def _find_passed_on(self, body: Body) -> dict[int, int]:
        """For each result that is just an argument, that argument."""
        arguments = {Value(None, slot): slot for slot in range(len(body.input_types))}
        for step in body.steps:
            for output, source in self._copies(step).items():
                if step.inputs[source] in arguments:
                    arguments[Value(step, output)] = arguments[step.inputs[source]]
        return {slot: arguments[value] for slot, value in enumerate(body.results) if value in arguments}

    def _copies(self, step: Step) -> dict[int, int]:
        if step.form is Form.CALL:
            return self._passed_on(step.callees[0])
        if step.form is Form.WHILE:
            return {slot: slot for slot in self.invariants(step)}
        is_copy = step.op in ("Identity", "IdentityN") and OVERRIDE_ATTR not in step.attrs
        return {slot: slot for slot in range(len(step.inputs))} if is_copy else {}
