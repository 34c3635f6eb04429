"""Which of a function's nodes, arguments and loop variables are needed for some of its results."""

from __future__ import annotations

import weakref
from collections.abc import Collection
from functools import cache, partial
from typing import NamedTuple

from jitflow.graph.function_bodies import OVERRIDE_ATTR, Body, Form, Instruction, Value

Slots = frozenset[int]


class Need(NamedTuple):
    instrs: dict[Instruction, set[int]]  # with the outputs of each that are read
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
        self._idle_instrs = cache(partial(Needs._find_idle_instrs, this))
        self._passed_on = cache(partial(Needs._find_passed_on, this))

    def controls(self, body: Body, instr: Instruction) -> list[Instruction]:
        return [control for control in instr.controls if control not in self._idle_instrs(body)]

    def acts(self, instr: Instruction) -> bool:
        """Return whether a call, a cond or a loop has effects."""
        return any(map(self.effects, instr.callees))

    def invariants(self, loop: Instruction) -> Slots:
        """Return the variables that a loop's body hands on unchanged."""
        return frozenset(slot for slot, argument in self._passed_on(loop.callees[1]).items() if slot == argument)

    def variables(self, loop: Instruction, outputs: Collection[int]) -> tuple[Slots, Slots]:
        """Return the variables that have to go round a loop, and all those whose initial values are needed."""
        (condition, body), invariants = loop.callees, self.invariants(loop)
        read = frozenset(outputs)
        if read <= invariants and not self.acts(loop):
            return frozenset(), read
        read |= self.of(condition, frozenset([0])).arguments
        while not (more := self.of(body, read - invariants).arguments) <= read:
            read |= more
        return read - invariants, read

    def inputs(self, instr: Instruction, outputs: Collection[int]) -> Collection[int]:
        """Return the inputs that an instruction needs for `outputs` and for its effects."""
        if instr.form is Form.PLAIN:
            return range(len(instr.inputs))
        if instr.form is Form.WHILE:
            return self.variables(instr, outputs)[1]
        arguments = {slot for callee in instr.callees for slot in self.of(callee, frozenset(outputs)).arguments}
        return arguments if instr.form is Form.CALL else {0, *(slot + 1 for slot in arguments)}

    def _effects(self, body: Body) -> list[Instruction]:
        return [instr for instr in body.effects if instr not in self._idle_instrs(body)]

    def _of(self, body: Body, results: Slots) -> Need:
        read: dict[Instruction | None, set[int]] = {instr: set() for instr in [None, *self.effects(body)]}
        for producer, slot in map(body.results.__getitem__, results):
            read.setdefault(producer, set()).add(slot)
        settled = None
        while settled != (settled := len(read) + sum(map(len, read.values()))):
            for instr in filter(read.__contains__, reversed(body.instrs)):
                for producer, slot in map(instr.inputs.__getitem__, self.inputs(instr, read[instr])):
                    read.setdefault(producer, set()).add(slot)
                for control in self.controls(body, instr):
                    read.setdefault(control, set())
            if not body.has_tf1_flow:  # only a back edge makes a second sweep find more
                break
        return Need({instr: read[instr] for instr in body.instrs if instr in read}, frozenset(read[None]))

    def _find_idle_instrs(self, body: Body) -> set[Instruction]:
        """Return the instructions that nothing need wait for."""
        idle: set[Instruction] = set()
        for instr in body.instrs if self._is_read_only and not body.has_tf1_flow else ():
            only_reads = not self.acts(instr) if instr.callees else instr.only_reads or instr.op == "NoOp"
            if only_reads and idle.issuperset(instr.controls):
                idle.add(instr)
        return idle

    def _find_passed_on(self, body: Body) -> dict[int, int]:
        """Return, for each result that is just an argument, that argument."""
        arguments = {Value(None, slot): slot for slot in range(len(body.input_types))}
        for instr in body.instrs:
            for output, producer in self._copies(instr).items():
                if instr.inputs[producer] in arguments:
                    arguments[Value(instr, output)] = arguments[instr.inputs[producer]]
        return {slot: arguments[value] for slot, value in enumerate(body.results) if value in arguments}

    def _copies(self, instr: Instruction) -> dict[int, int]:
        if instr.form is Form.CALL:
            return self._passed_on(instr.callees[0])
        if instr.form is Form.WHILE:
            return {slot: slot for slot in self.invariants(instr)}
        is_copy = instr.op in ("Identity", "IdentityN") and OVERRIDE_ATTR not in instr.attrs
        return {slot: slot for slot in range(len(instr.inputs))} if is_copy else {}
