"""A loop program as one function, `entry(call, state) -> status`, that can stop and later go on where it was."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby

from llvmlite import ir

from jitflow.codegen.looping.buffers import Buffers
from jitflow.codegen.looping.indexing import emit_dynamic_slice, emit_dynamic_update
from jitflow.codegen.looping.lifetimes import Lifetimes, computed_once
from jitflow.codegen.looping.small_gemm import emit_small_gemm
from jitflow.codegen.looping.speculation import speculated_steps
from jitflow.codegen.looping.state import LoopState
from jitflow.codegen.looping.values import Values
from jitflow.codegen.looping.versioning import FastLoop, buffer_owners
from jitflow.codegen.maths.programs import emit_program
from jitflow.codegen.memory import I64, begin_entry, field_pointer, load_field, store_field, word_pointer
from jitflow.ir.expressions import cost_of_steps
from jitflow.ir.loops import (
    Compute,
    DynamicSlice,
    DynamicUpdate,
    Guard,
    Loop,
    LoopProgram,
    Phi,
    SmallGemm,
    Statement,
    Watch,
)
from jitflow.ir.nests import Program
from jitflow.native.calls import DONE, SUSPENDED, Call, Context

_CALL_WORK = 30  # nanoseconds, beside what the kernel claims


def loop_unit(program: LoopProgram) -> ir.Module:
    return _Emitter(program).module


class _Emitter:
    def __init__(self, program: LoopProgram) -> None:
        self._builder = builder = begin_entry(2)
        self.module = builder.module
        call, self._state = builder.function.args
        self._infos = program.values
        self._counters: list[int] = []  # of the loops being emitted
        self._lifetimes = Lifetimes(program.loop)
        self._values = values = Values(builder, program, Buffers(program, self._lifetimes), self._state)
        self._spent = builder.alloca(I64)  # fuel not yet taken from the context, so that a tight loop stores nothing
        builder.store(I64(0), self._spent)
        inputs = load_field(builder, Call, call, "inputs")
        handles = {value: builder.load(word_pointer(builder, inputs, k)) for k, value in enumerate(program.inputs)}
        for value, handle in handles.items():
            if self._infos[value].is_scalar:
                values.read_input(value, handle)
        start = builder.append_basic_block("start")
        self._resumption = builder.switch(load_field(builder, LoopState, self._state, "resume_point"), start)

        builder.position_at_end(start)
        for index, (value, handle) in enumerate(handles.items()):
            builder.store(values.retain(handle), values.slot(value))
            if not self._infos[value].is_scalar:
                values.read_input(value, handle)
                if value in program.loop.operands:
                    values.take_input(word_pointer(builder, inputs, index))
        self._loop(program.loop)
        for value in program.loop.results:
            builder.store(values.reference(value, move=True), values.slot(value))
        outputs = load_field(builder, Call, call, "outputs")
        for index, value in enumerate(program.loop.results):
            builder.store(values.handle(value), word_pointer(builder, outputs, index))
            builder.store(I64(0), values.slot(value))
        self._return(I64(DONE))

    def _steps(self, steps: Sequence[Statement]) -> None:
        speculated = speculated_steps(steps, self._infos)
        for guard, run in groupby(steps, lambda step: () if id(step) in speculated else step.guard):
            group = list(run)
            with self._values.only_if(guard):
                for step in group:
                    self._step(step, step.guard if id(step) in speculated else ())
                    self._values.release(self._lifetimes.at(step).ending if step is not group[-1] else ())
            # What a branch did not run to release is released here.
            ending = group if guard else group[-1:]
            self._values.release(value for step in ending for value in self._lifetimes.at(step).ending)

    def _step(self, step: Statement, unchecked: Guard) -> None:
        """Emit one step. `unchecked` is the guard of a step that is run speculatively."""
        if isinstance(step, Loop):
            self._loop(step)
        elif isinstance(step, Phi):
            self._phi(step)
        elif step.done_flag is None:
            self._compute(step, unchecked)
            if step.watch:
                self._watch(step.results[0], step.watch)
        else:
            with self._values.only_if(((step.done_flag, False),)):
                self._values.release(step.results)  # from before a variable changed
                self._compute(step, unchecked)
                self._values.store(step.done_flag, 1)

    def _watch(self, value: int, watch: Watch) -> None:
        builder, values = self._builder, self._values
        with values.rarely(builder.icmp_unsigned("!=", values.handle(value), values.handle(watch.previous))):
            values.release([watch.previous])
            builder.store(values.reference(value, move=False), values.slot(watch.previous))
            for flag in watch.done_flags:
                values.store(flag, 0)

    def _compute(self, step: Compute, unchecked: Guard) -> None:
        builder, values = self._builder, self._values
        if isinstance(step.program, Program):
            fault = self._inline(step, step.program)
        elif isinstance(step.program, DynamicSlice):
            fault = emit_dynamic_slice(builder, values, step, step.program)
        elif isinstance(step.program, SmallGemm):
            values.make_room(step.results[0])
            emit_small_gemm(
                builder, step.program, [*map(values.elements, step.operands)], values.elements(*step.results)
            )
            return
        elif isinstance(step.program, DynamicUpdate) and step.operands[0] in self._lifetimes.at(step).movable:
            fault = emit_dynamic_update(builder, values, step)
        else:
            self._call(step)
            return
        if fault is not None:
            with values.rarely(builder.and_(fault, values.holds(unchecked))):
                self._call_after_fault(step)

    def _call_after_fault(self, step: Compute) -> None:
        """Emit the call that follows a fault.

        Scalars wait in the state. A float that was live across the calls would be spilled on the usual way too.
        """
        values, live = self._values, [value for value in self._lifetimes.at(step).live if value not in step.results]
        values.save([*live, *step.operands])
        values.release(step.results)
        self._call(step, before_operand=lambda value: values.restore([value]))
        values.restore(live)

    def _inline(self, step: Compute, program: Program) -> ir.Value | None:
        values = self._values
        read = zip(step.operands, program.inputs, strict=True)
        sources = [None if buffer.shape is None else values.elements(value) for value, buffer in read]
        for value in step.results:
            values.make_room(value)
        return emit_program(self._builder, program, sources, [values.elements(value) for value in step.results])

    def _call(self, step: Compute, before_operand: Callable[[int], None] = lambda _: None) -> None:
        builder, values, lifetimes = self._builder, self._values, self._lifetimes.at(step)
        for index, value in enumerate(step.operands):
            before_operand(value)
            move = value in lifetimes.movable and value not in step.operands[index + 1 :]
            builder.store(values.reference(value, move=move), values.argument_slot(index))
        store_field(builder, LoopState, self._state, "iteration", values.load(self._counters[-1]))
        address = load_field(builder, LoopState, self._state, "call_member")
        call_member = builder.inttoptr(address, ir.FunctionType(I64, [I64] * 3).as_pointer())
        results = builder.ptrtoint(values.slot(step.results[0]), I64) if step.results else I64(0)
        status = builder.call(call_member, [self._state, I64(step.member), results])
        live = [value for value in lifetimes.live if value not in step.results]
        self._pause_if(builder.icmp_signed("!=", status, I64(DONE)), status, live)
        for value in step.results:
            values.accept(value)

    def _phi(self, step: Phi) -> None:
        builder, values = self._builder, self._values
        if self._infos[step.result].is_scalar:
            values.select(step)
            return
        for guard, value in zip(step.options, step.operands, strict=True):
            with self._values.only_if(guard):
                move = value in self._lifetimes.at(step).movable and step.operands.count(value) == 1
                builder.store(values.reference(value, move=move), values.slot(step.result))

    def _loop(self, loop: Loop) -> None:
        builder, values, lifetimes = self._builder, self._values, self._lifetimes.inside(loop)
        self._assign(loop.variables, loop.operands, self._lifetimes.at(loop).movable)
        for value in [loop.counter, *computed_once(loop)]:
            if self._infos[value].is_scalar:
                values.store(value, 0)
        top, body, end = (builder.append_basic_block(name) for name in ("top", "body", "end"))
        builder.branch(top)

        builder.position_at_end(top)
        if (owners := buffer_owners(loop, self._infos, self._lifetimes)) is not None:
            FastLoop(builder, values, self._infos, owners).emit(loop, self._spent, _work_of(loop))
        self._counters.append(loop.counter)
        values.release(lifetimes.unused)
        self._steps(loop.head)
        builder.cbranch(values.holds(((loop.predicate, True),)), body, end).set_weights([100, 1])

        builder.position_at_end(body)
        values.release(lifetimes.unused_by_body)
        self._steps(loop.body)
        self._assign(loop.variables, loop.nexts, frozenset(loop.nexts) - lifetimes.kept, release=True)
        values.store(loop.counter, builder.add(values.load(loop.counter), I64(1)))
        spent = builder.add(builder.load(self._spent), I64(_work_of(loop)))
        builder.store(spent, self._spent)
        fuel = load_field(builder, Context, values.context, "fuel")
        self._pause_if(builder.icmp_signed(">", spent, fuel), I64(SUSPENDED), lifetimes.at_top)
        builder.branch(top)

        builder.position_at_end(end)
        self._counters.pop()
        self._assign(loop.results, loop.exits, frozenset(loop.exits) - lifetimes.kept, release=True)
        values.release([*lifetimes.unused_by_exits, *computed_once(loop)])

    def _assign(
        self, targets: Sequence[int], sources: Sequence[int], movable: frozenset[int], *, release: bool = False
    ) -> None:
        """Emit a parallel assignment, since loop variables may swap. With `release`, the movable sources end here."""
        builder, values = self._builder, self._values
        by_handle = [source for target, source in zip(targets, sources, strict=True) if self._infos[target].has_handle]
        taken = []
        for target, source in zip(targets, sources, strict=True):
            if self._infos[target].has_handle:
                by_handle.remove(source)
                taken.append(values.reference(source, move=source in movable and source not in by_handle))
            else:
                taken.append(values.load(source))
        if release:
            values.release(sorted(source for source in movable if self._infos[source].is_scalar))
        for target, item in zip(targets, taken, strict=True):
            if self._infos[target].has_handle:
                builder.store(item, values.slot(target))
            else:
                values.store(target, item)

    def _pause_if(self, condition: ir.Value, status: ir.Value, live: Sequence[int]) -> None:
        builder, values = self._builder, self._values
        pause, resume, onward = (builder.append_basic_block(name) for name in ("pause", "resume", "onward"))
        builder.cbranch(condition, pause, onward).set_weights([1, 1 << 12])
        point = len(self._resumption.cases) + 1
        self._resumption.add_case(I64(point), resume)

        builder.position_at_end(pause)
        values.save(live)
        store_field(builder, LoopState, self._state, "resume_point", point)
        self._return(status)

        builder.position_at_end(resume)
        values.restore(live)
        builder.branch(onward)
        builder.position_at_end(onward)

    def _return(self, status: ir.Value) -> None:
        builder = self._builder
        fuel = field_pointer(builder, Context, self._values.context, "fuel")
        builder.store(builder.sub(builder.load(fuel), builder.load(self._spent)), fuel)
        builder.ret(status)


def _work_of(loop: Loop) -> int:
    """Return the nanoseconds of one iteration, without what inner loops and kernels account for themselves."""
    steps = [step for step in (*loop.head, *loop.body) if isinstance(step, Compute) and step.done_flag is None]
    return 1 + sum(step.program.nanoseconds + _latency_of(step) if step.program else _CALL_WORK for step in steps)


def _latency_of(step: Compute) -> int:
    return 1 + sum(cost_of_steps(nest.steps) for nest in step.program.nests) // 8 if step.program else 0
