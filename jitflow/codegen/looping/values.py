"""A compiled loop's values as emitted code holds them: scalars in registers, and handles in the state's slots."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce

from llvmlite import ir

from jitflow.codegen.looping.buffers import Buffers
from jitflow.codegen.looping.state import EXHAUSTED, FIRST_ARGUMENT, LoopState
from jitflow.codegen.maths import element_type
from jitflow.codegen.memory import I64, call_service, field_pointer, load_field, word_pointer
from jitflow.dtypes import bool_
from jitflow.ir.loops import Guard, LoopProgram, Phi
from jitflow.native.calls import DECLINED, Call
from jitflow.native.values import CONSTANT, SHARED, Value, new_scalar, new_tensor, release_any

TRUE = ir.IntType(1)(1)
_BYTES = ir.IntType(8).as_pointer()


class Values:
    """A slot holds a reference or 0, so releasing a value that was moved, or never made, is harmless."""

    def __init__(self, builder: ir.IRBuilder, program: LoopProgram, buffers: Buffers, state: ir.Value) -> None:
        self._builder, self._infos, self._buffers = builder, program.values, buffers
        self.context = load_field(builder, Call, state, "context")
        self._items = load_field(builder, LoopState, state, "items")
        self._saved = load_field(builder, LoopState, state, "registers")
        self._inputs = frozenset(program.inputs)
        self._first_slot = FIRST_ARGUMENT + program.most_operands
        self._registers = {value: self._new_register(value) for value, info in enumerate(self._infos) if info.is_scalar}
        self._exits = {status: builder.append_basic_block("give_up") for status in (DECLINED, EXHAUSTED)}
        for status, block in self._exits.items():
            ir.IRBuilder(block).ret(I64(status))

    def _new_register(self, value: int) -> ir.Value:
        element = element_type(self._infos[value].dtype, in_memory=True)
        register = self._builder.alloca(element)
        self._builder.store(element(0), register)
        return register

    def require(self, condition: ir.Value, otherwise: int = DECLINED) -> None:
        going_on = self._builder.append_basic_block()
        self._builder.cbranch(condition, going_on, self._exits[otherwise]).set_weights([1 << 20, 1])
        self._builder.position_at_end(going_on)

    @contextmanager
    def rarely(self, condition: ir.Value) -> Iterator[None]:
        """Emit a block as an unlikely branch.

        With llvmlite's own weights, a call in here would have the usual way keep its floats on the stack.
        """
        before = self._builder.block
        with self._builder.if_then(condition):
            yield
        before.terminator.set_weights([1, 1 << 20])

    def is_set(self, word: ir.Value) -> ir.Value:
        return self._builder.icmp_unsigned("!=", word, word.type(0))

    def holds(self, guard: Guard) -> ir.Value:
        builder = self._builder
        tests = [(self.is_set(self.load(value)), truth) for value, truth in guard]
        return reduce(builder.and_, [test if truth else builder.not_(test) for test, truth in tests], TRUE)

    def only_if(self, guard: Guard) -> AbstractContextManager[object]:
        return self._builder.if_then(self.holds(guard)) if guard else nullcontext()

    def select(self, step: Phi) -> None:
        """Give a scalar phi its value, without a branch."""
        chosen = self.load(step.operands[-1])
        for guard, value in zip(step.options[:-1], step.operands, strict=False):
            chosen = self._builder.select(self.holds(guard), self.load(value), chosen)
            chosen.set_metadata("unpredictable", self._builder.module.add_metadata([]))
        self.store(step.result, chosen)

    def load(self, value: int) -> ir.Value:
        return self._builder.load(self._registers[value])

    def store(self, value: int, scalar: ir.Value | int) -> None:
        register = self._registers[value]
        self._builder.store(register.allocated_type(scalar) if isinstance(scalar, int) else scalar, register)

    def slot(self, value: int) -> ir.Value:
        return word_pointer(self._builder, self._items, self._first_slot + value)

    def argument_slot(self, index: int) -> ir.Value:
        return word_pointer(self._builder, self._items, FIRST_ARGUMENT + index)

    def handle(self, value: int) -> ir.Value:
        return self._builder.load(self.slot(value))

    def elements(self, value: int) -> ir.Value:
        """Return the address at which inline code reads or writes a value."""
        if value in self._registers:
            return self._registers[value]
        return load_field(self._builder, Value, self.handle(value), "data")

    def reference(self, value: int, *, move: bool) -> ir.Value:
        """Return a reference for the caller to store in a slot at once."""
        builder, info = self._builder, self._infos[value]
        if not info.has_handle:
            handle = call_service(builder, new_scalar, self.context, info.dtype.code, info.dtype.itemsize)
            self.require(self.is_set(handle), EXHAUSTED)
            builder.store(self.load(value), self._scalar_in(handle, value))
            return handle
        handle = self.handle(value)
        if move:
            builder.store(I64(0), self.slot(value))
            return handle
        return self.retain(handle)

    def retain(self, handle: ir.Value) -> ir.Value:
        builder = self._builder
        flags, count = load_field(builder, Value, handle, "flags"), field_pointer(builder, Value, handle, "refs")
        with builder.if_else(self.is_set(builder.and_(flags, I64(SHARED | CONSTANT)))) as (special, local):
            with special, builder.if_then(builder.not_(self.is_set(builder.and_(flags, I64(CONSTANT))))):
                builder.atomic_rmw("add", count, I64(1), "seq_cst")
            with local:
                builder.store(builder.add(builder.load(count), I64(1)), count)
        return handle

    def release(self, values: Iterable[int]) -> None:
        builder = self._builder
        for value in values:
            if self._infos[value].has_handle:
                handle = self.handle(value)
                with builder.if_then(self.is_set(handle)):
                    builder.store(I64(0), self.slot(value))
                    self._let_go(handle, self._spare_slot(value))

    def _let_go(self, handle: ir.Value, spare: ir.Value | None) -> None:
        builder = self._builder
        if spare is None:
            call_service(builder, release_any, self.context, handle)
            return
        can_keep = builder.and_(self.is_reusable(handle), builder.not_(self.is_set(builder.load(spare))))
        with builder.if_else(can_keep, likely=True) as (keep, drop):
            with keep:
                builder.store(handle, spare)
            with drop:
                call_service(builder, release_any, self.context, handle)

    def _spare_slot(self, value: int) -> ir.Value | None:
        family = self._buffers.family_of(value)
        return None if family is None else self.slot(len(self._infos) + family)

    def accept(self, value: int) -> None:
        """Check a kernel's result against the shape that inline code assumes, and read it if it is a scalar."""
        info = self._infos[value]
        if info.shape is None:
            return
        builder, handle = self._builder, self.handle(value)
        self._check_and_read(value, handle)
        if not info.has_handle:
            builder.store(I64(0), self.slot(value))
            call_service(builder, release_any, self.context, handle)

    def read_input(self, value: int, handle: ir.Value) -> None:
        """Check one of the loop's inputs, and read it if it is a scalar. Each call does, so no pause saves those."""
        if self._infos[value].shape is not None:
            self._check_and_read(value, handle)

    def take_input(self, slot: ir.Value) -> None:
        """Leave a scalar in an input's slot, so that the loop can have the only reference and write in place."""
        builder = self._builder
        filler = call_service(builder, new_scalar, self.context, bool_.code, bool_.itemsize)
        self.require(self.is_set(filler), EXHAUSTED)
        call_service(builder, release_any, self.context, builder.load(slot))
        builder.store(filler, slot)

    def _check_and_read(self, value: int, handle: ir.Value) -> None:
        builder = self._builder
        self.require(builder.icmp_signed("==", load_field(builder, Value, handle, "size"), I64(self.size(value))))
        if self._infos[value].is_scalar:
            self.store(value, builder.load(self._scalar_in(handle, value)))

    def make_room(self, value: int) -> None:
        """Give the result of an inline step a tensor: an operand's, its family's spare, or else a new one."""
        builder, spare = self._builder, self._spare_slot(value)
        if not self._infos[value].has_handle:
            return
        builder.store(I64(0), self.slot(value))
        if (operand := self._buffers.overwritten.get(value)) is not None:
            with builder.if_then(self.is_reusable(self.handle(operand)), likely=True):
                builder.store(self.reference(operand, move=True), self.slot(value))
        with builder.if_then(builder.not_(self.is_set(self.handle(value)))):
            builder.store(builder.load(spare), self.slot(value))
            builder.store(I64(0), spare)
            with self.rarely(builder.not_(self.is_set(self.handle(value)))):
                builder.store(self._allocate(value), self.slot(value))

    def _allocate(self, value: int) -> ir.Value:
        builder, info = self._builder, self._infos[value]
        shape = info.shape or ()
        dims = ir.GlobalVariable(builder.module, ir.ArrayType(I64, len(shape)), builder.module.get_unique_name("dims"))
        dims.initializer, dims.global_constant = dims.value_type(list(shape)), True
        dtype = info.dtype.code, info.dtype.itemsize
        handle = call_service(builder, new_tensor, self.context, *dtype, len(shape), builder.ptrtoint(dims, I64))
        self.require(self.is_set(handle), EXHAUSTED)
        return handle

    def fill(self, value: int, address: ir.Value) -> None:
        """Copy a value's elements from an address."""
        if self._infos[value].is_scalar:
            self.store(value, self._builder.load(self._scalar_at(address, value)))
        else:
            self._copy(self.elements(value), address, value)

    def copy_out(self, value: int, address: ir.Value) -> None:
        """Copy a value's elements to an address."""
        if self._infos[value].is_scalar:
            self._builder.store(self.load(value), self._scalar_at(address, value))
        else:
            self._copy(address, self.elements(value), value)

    def _copy(self, target: ir.Value, source: ir.Value, value: int) -> None:
        builder = self._builder
        copy = builder.module.declare_intrinsic("llvm.memcpy", [_BYTES, _BYTES, I64])
        ends = [builder.inttoptr(each, _BYTES) for each in (target, source)]
        builder.call(copy, [*ends, I64(self.size(value) * self.itemsize(value)), TRUE.type(0)])

    def size(self, value: int) -> int:
        """Return the number of elements in a value whose shape is known."""
        return math.prod(self._infos[value].shape or ())

    def itemsize(self, value: int) -> int:
        return self._infos[value].dtype.itemsize

    def is_reusable(self, handle: ir.Value) -> ir.Value:
        builder = self._builder
        others = builder.sub(load_field(builder, Value, handle, "refs"), I64(1))
        return builder.not_(self.is_set(builder.or_(load_field(builder, Value, handle, "flags"), others)))

    def save(self, values: Iterable[int]) -> None:
        for value in self._changing_scalars(values):
            self._builder.store(self.load(value), self._saved_copy(value))

    def restore(self, values: Iterable[int]) -> None:
        for value in self._changing_scalars(values):
            self.store(value, self._builder.load(self._saved_copy(value)))

    def _changing_scalars(self, values: Iterable[int]) -> list[int]:
        return [value for value in values if value in self._registers and value not in self._inputs]

    def _saved_copy(self, value: int) -> ir.Value:
        pointer = word_pointer(self._builder, self._saved, value)
        return self._builder.bitcast(pointer, self._registers[value].allocated_type.as_pointer())

    def _scalar_in(self, handle: ir.Value, value: int) -> ir.Value:
        return self._scalar_at(load_field(self._builder, Value, handle, "data"), value)

    def _scalar_at(self, address: ir.Value, value: int) -> ir.Value:
        return self._builder.inttoptr(address, self._registers[value].allocated_type.as_pointer())
