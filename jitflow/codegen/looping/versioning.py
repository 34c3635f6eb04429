"""Loop versioning: a fast copy of an innermost loop that computes only scalars, and reads and writes single elements.

The general version can stop and resume at any step, so LLVM hoists nothing out of it. The fast one checks its tensors
once and calls nothing. On a fault, at the loop's end and when fuel runs out, it undoes the iteration that it is in and
leaves that to the general version, after which it is entered again.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from llvmlite import ir

from jitflow.codegen.looping.lifetimes import Lifetimes, results_of
from jitflow.codegen.looping.speculation import speculated_steps
from jitflow.codegen.looping.values import Values
from jitflow.codegen.maths import element_type
from jitflow.codegen.maths.programs import emit_program
from jitflow.codegen.memory import I64, load_field, word_pointer
from jitflow.ir.loops import Compute, DynamicSlice, DynamicUpdate, Loop, LoopValue, Phi, SmallGemm, Statement
from jitflow.ir.nests import Program
from jitflow.native.calls import Context
from jitflow.native.values import Value

_MOST_STEPS = 200  # beyond this the copy costs more to compile than it saves


def buffer_owners(loop: Loop, infos: Sequence[LoopValue], lifetimes: Lifetimes) -> dict[int, int] | None:
    """Return, for each tensor that the loop reads or makes, the value that has its buffer as an iteration starts.

    Return None if the loop can have no fast version.
    """
    steps, owners = (*loop.head, *loop.body), dict[int, int]()
    for step in steps:
        if isinstance(step, Compute) and step.done_flag is not None:
            continue
        if isinstance(step, Loop) or (isinstance(step, Compute) and isinstance(step.program, SmallGemm | None)):
            return None
        tensors = [value for value in step.operands if not infos[value].is_scalar]
        sources = {owners.setdefault(value, value) for value in tensors}
        results = results_of(step)
        is_indexing = isinstance(step, Compute) and isinstance(step.program, DynamicSlice | DynamicUpdate)
        if is_indexing and tensors != [step.operands[0]]:
            return None
        if all(infos[value].is_scalar for value in results):
            continue
        passed = step.operands if isinstance(step, Phi) else tensors if isinstance(step.program, DynamicUpdate) else ()
        if len(sources) != 1 or not passed or not lifetimes.at(step).movable.issuperset(passed):
            return None
        owners[results[0]] = sources.pop()
    carried = zip(loop.variables, loop.nexts, strict=True)
    keeps_buffers = all(owners.get(new, new) == old if infos[old].has_handle else True for old, new in carried)
    return owners if keeps_buffers and len(steps) <= _MOST_STEPS else None


def _indices_of(step: Compute) -> tuple[int, ...]:
    return step.operands[2 if isinstance(step.program, DynamicUpdate) else 1 :]


class FastLoop:
    def __init__(
        self, builder: ir.IRBuilder, values: Values, infos: Sequence[LoopValue], owners: dict[int, int]
    ) -> None:
        self._builder, self._values, self._infos, self._owners = builder, values, infos, owners
        self._leave = builder.append_basic_block("leave")
        self._data: dict[int, ir.Value] = {}
        self._dims: dict[int, list[ir.Value]] = {}
        self._hoisted: set[int] = set()  # the ids of steps
        self._indices: dict[tuple[int, int], ir.Value] = {}  # those checked before the loop, by step and axis
        self._undo_log: dict[int, tuple[ir.Value, ir.Value]] = {}  # by update: the address written, and what it held

    def emit(self, loop: Loop, spent: ir.Value, work: int) -> None:
        """Leave the builder at the start of an iteration that the general version must run."""
        builder, values = self._builder, self._values
        first = values.load(loop.counter)
        self._check_and_hoist([step for step in (*loop.head, *loop.body) if isinstance(step, Compute)])
        self._hoist_invariants(loop)
        fuel = builder.sub(load_field(builder, Context, values.context, "fuel"), builder.load(spent))
        self._require(builder.icmp_signed(">", fuel, I64(0)))
        last = builder.add(first, builder.udiv(fuel, I64(work)))
        top = builder.append_basic_block("fast")
        builder.branch(top)

        builder.position_at_end(top)
        self._iteration(loop, last)
        builder.branch(top)

        builder.position_at_end(self._leave)
        done = builder.sub(values.load(loop.counter), first)
        builder.store(builder.add(builder.load(spent), builder.mul(done, I64(work))), spent)
        for address, old in reversed(self._undo_log.values()):
            with builder.if_then(builder.icmp_unsigned("!=", builder.load(address), address.allocated_type(None))):
                builder.store(builder.load(old), builder.load(address))

    def _iteration(self, loop: Loop, last: ir.Value) -> None:
        builder, values = self._builder, self._values
        self._steps(loop.head)
        self._require(values.holds(((loop.predicate, True),)), odds=100)
        self._require(builder.icmp_signed("!=", values.load(loop.counter), last))
        self._steps(loop.body)
        carried = [pair for pair in zip(loop.variables, loop.nexts, strict=True) if self._infos[pair[0]].is_scalar]
        for variable, value in [(variable, values.load(following)) for variable, following in carried]:
            values.store(variable, value)
        values.store(loop.counter, builder.add(values.load(loop.counter), I64(1)))
        for address, _ in self._undo_log.values():
            builder.store(address.allocated_type(None), address)

    def _require(self, condition: ir.Value, odds: int = 1 << 20) -> None:
        builder = self._builder
        going_on, leaving = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(condition, going_on, leaving).set_weights([odds, 1])
        builder.position_at_end(leaving)
        # Without this, LLVM joins the tests that lead to one place by arithmetic, which costs more than the branches.
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        builder.branch(self._leave)
        builder.position_at_end(going_on)

    def _check_and_hoist(self, steps: Sequence[Compute]) -> None:
        builder, values = self._builder, self._values
        for step in steps:
            if isinstance(step.program, DynamicUpdate) and step.done_flag is None:
                element = element_type(self._infos[step.results[0]].dtype, in_memory=True)
                with builder.goto_entry_block():
                    address, _ = self._undo_log[id(step)] = (
                        builder.alloca(element.as_pointer()),
                        builder.alloca(element),
                    )
                builder.store(address.allocated_type(None), address)
        for flag in [step.done_flag for step in steps if step.done_flag is not None]:
            self._require(values.holds(((flag, True),)))
        for owner in dict.fromkeys(self._owners.values()):
            self._require(values.is_set(values.handle(owner)))
            self._data[owner] = values.elements(owner)
        for step in steps:
            if isinstance(step.program, DynamicSlice | DynamicUpdate) and step.done_flag is None:
                self._hoist_dims(step)

    def _hoist_dims(self, step: Compute) -> None:
        builder = self._builder
        handle, rank = self._values.handle(self._owners[step.operands[0]]), len(_indices_of(step))
        self._require(builder.icmp_signed("==", load_field(builder, Value, handle, "rank"), I64(rank)))
        dims = load_field(builder, Value, handle, "dims")
        self._dims[id(step)] = [builder.load(word_pointer(builder, dims, axis)) for axis in range(rank)]
        if isinstance(step.program, DynamicUpdate):
            self._require(self._values.is_reusable(handle))

    def _hoist_invariants(self, loop: Loop) -> None:
        """Emit the loop's invariant steps before it. LLVM moves no test out of a loop, nor what follows from one."""
        steps = (*loop.head, *loop.body)
        changing = {*loop.variables, *(value for step in steps for value in results_of(step))}
        for step in steps:
            if not isinstance(step, Compute) or step.guard or step.done_flag is not None:
                continue
            if not isinstance(step.program, Program):
                for axis, operand in enumerate(_indices_of(step)):
                    if operand not in changing:
                        self._indices[id(step), axis] = self._index(step, axis)
            elif changing.isdisjoint(step.operands):
                self._compute(step)
                self._hoisted.add(id(step))
                changing.difference_update(step.results)

    def _steps(self, steps: Sequence[Statement]) -> None:
        speculated = speculated_steps(steps, self._infos)
        for guard, group in groupby(steps, lambda step: () if id(step) in speculated else step.guard):
            with self._values.only_if(guard):
                for step in group:
                    if isinstance(step, Phi) and self._infos[step.result].is_scalar:
                        self._values.select(step)
                    elif isinstance(step, Compute) and step.done_flag is None and id(step) not in self._hoisted:
                        self._compute(step)

    def _compute(self, step: Compute) -> None:
        """Emit a step that leaves the fast loop if it faults.

        A speculated step that faults leaves too. Testing its guard would bring back the branch.
        """
        builder, values = self._builder, self._values
        if isinstance(step.program, Program):
            sources = [self._data[self._owners[x]] if x in self._owners else values.elements(x) for x in step.operands]
            fault = emit_program(builder, step.program, sources, [values.elements(x) for x in step.results])
            if fault is not None:
                self._require(builder.not_(fault))
        elif isinstance(step.program, DynamicSlice):
            values.store(step.results[0], builder.load(self._element(step)))
        else:
            element, (address, old) = self._element(step), self._undo_log[id(step)]
            builder.store(element, address)
            builder.store(builder.load(element), old)
            builder.store(values.load(step.operands[1]), element)

    def _element(self, step: Compute) -> ir.Value:
        builder, tensor = self._builder, step.operands[0]
        row = I64(0)
        for axis, size in enumerate(self._dims[id(step)]):
            index = self._indices.get((id(step), axis)) or self._index(step, axis)
            row = builder.add(builder.mul(row, size), index)
        element = element_type(self._infos[tensor].dtype, in_memory=True)
        return builder.gep(builder.inttoptr(self._data[self._owners[tensor]], element.as_pointer()), [row])

    def _index(self, step: Compute, axis: int) -> ir.Value:
        index = self._builder.sext(self._values.load(_indices_of(step)[axis]), I64)
        wraps = isinstance(step.program, DynamicSlice) and step.program.wraps
        return self._checked_index(index, self._dims[id(step)][axis], wraps)

    def _checked_index(self, index: ir.Value, size: ir.Value, wraps: bool) -> ir.Value:
        """Return an index after its bounds check.

        One comparison covers the usual case; a negative index takes a detour.
        """
        builder, before = self._builder, self._builder.block
        if not wraps:
            self._require(builder.icmp_unsigned("<", index, size))
            return index
        with self._values.rarely(builder.icmp_unsigned(">=", index, size)):
            wrapped = self._checked_index(builder.add(index, size), size, wraps=False)
            detour = builder.block
        checked = builder.phi(I64)
        checked.add_incoming(index, before)
        checked.add_incoming(wrapped, detour)
        return checked
