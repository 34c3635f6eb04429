"""Loops, variables and arrays for the emitters of this package. Indices are 64-bit `Lanes` of one lane."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths.lanes import Lanes, Vectors, element_type, register_dtype
from jitflow.codegen.memory import I64
from jitflow.ir.expressions import Apply, Literal, ScalarOp
from jitflow.native import target
from jitflow.ops.maths.primitives import Scalar

Index = Any  # an int, or a `Lanes` of one int64


def index_of(builder: ir.IRBuilder, value: ir.Value | Index) -> Index:
    if isinstance(value, Lanes):
        return value
    return Lanes(Vectors(builder, 1), I64(value) if isinstance(value, int) else value, np.int64)


def register_lanes(*dtypes: Any) -> int:
    """Return how many elements of the widest of these types fill a vector register."""
    return target.host().vector_bytes // max(register_dtype(dtype).itemsize for dtype in dtypes)


def on_stack(builder: ir.IRBuilder, type_: ir.Type) -> ir.Value:
    """Return room that is reserved once, on entry to the function, however often this code runs."""
    current = builder.block
    builder.position_at_start(builder.function.entry_basic_block)
    pointer = builder.alloca(type_)
    builder.position_at_end(current)
    return pointer


@contextmanager
def counted(
    builder: ir.IRBuilder, start: Index, stop: Index, step: int = 1, *, is_final: bool = True
) -> Iterator[Index]:
    """Emit `for index in range(start, stop, step)`. Unless the loop `is_final`, LLVM may vectorise and unroll it."""
    before = builder.block
    test, body, after = (builder.append_basic_block(name) for name in ("for", "do", "done"))
    builder.branch(test)
    builder.position_at_end(test)
    index = index_of(builder, builder.phi(I64))
    builder.cbranch((index < stop).value, body, after)
    builder.position_at_end(body)
    yield index
    index.value.add_incoming(index_of(builder, start).value, before)
    index.value.add_incoming((index + step).value, builder.block)
    repeat = builder.branch(test)
    if is_final:
        repeat.set_metadata("llvm.loop", _as_written(builder.module))
    builder.position_at_end(after)


def _as_written(module: ir.Module) -> ir.MDValue:
    """Return the metadata that turns off vectorising and unrolling.

    These loops are already as wide as they should be, and unrolling them only slows the compiler.
    """
    hints = [module.add_metadata([hint]) for hint in ("llvm.loop.unroll.disable", "llvm.loop.disable_nonforced")]
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, *hints)
    return loop


def across(builder: ir.IRBuilder, count: Index, lanes: int, registers: int) -> Iterator[tuple[Vectors, Index]]:
    """Cover a count that is known only at run time. The caller's loop body is emitted twice.

    The first copy takes several registers' worth of elements at a time, and the second takes the rest under a mask.
    """
    whole = count & -(lanes * registers)
    with counted(builder, 0, whole, lanes * registers) as index:
        yield Vectors(builder, lanes * registers), index
    with counted(builder, whole, count, lanes) as index:
        yield Vectors(builder, lanes).first(count - index), index


class Variable:
    """A value that may be assigned inside loops and branches. LLVM keeps it in registers."""

    def __init__(self, initial: Lanes) -> None:
        self._initial, self._builder = initial, initial.vectors.builder
        self._slot = on_stack(self._builder, initial.value.type)
        self.set(initial)

    def get(self) -> Scalar:
        return self._initial.like(self._builder.load(self._slot))

    def set(self, value: Lanes) -> None:
        self._builder.store(value.value, self._slot)


class Faults:
    """Whether any element of a loop has faulted."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self._builder = builder
        self._flag = Variable(Vectors(builder, 1).constant(False, bool))
        self._is_possible = False

    def note(self, fault: ir.Value | None) -> None:
        if fault is not None:
            self._is_possible = True
            self._flag.set(self._flag.get() | Lanes(Vectors(self._builder, 1), fault, bool))

    def flag(self) -> ir.Value | None:
        return self._flag.get().value if self._is_possible else None


class Elements(NamedTuple):
    """Memory that holds elements of one dtype."""

    builder: ir.IRBuilder
    pointer: ir.Value
    dtype: Any

    @staticmethod
    def at(builder: ir.IRBuilder, address: ir.Value, dtype: Any) -> Elements:
        """Return the elements at `address`, which is a pointer or an i64."""
        return Elements(builder, Vectors(builder, 1).pointer(address), dtype)

    def after(self, count: Index) -> Elements:
        offset, element = index_of(self.builder, count).value, element_type(self.dtype, in_memory=True)
        return self._replace(pointer=self.builder.gep(self.pointer, [offset], source_etype=element))

    def skip(self, byte_count: Index) -> Elements:
        return self._replace(pointer=self._replace(dtype=np.uint8).after(byte_count).pointer)

    def load(self, vectors: Vectors, index: Index = 0) -> Scalar:
        return vectors.load(self.after(index).pointer, self.dtype)

    def item(self, index: Index = 0) -> Scalar:
        return self.load(Vectors(self.builder, 1), index)

    def store(self, value: Lanes, index: Index = 0) -> None:
        value.vectors.store(value, self.after(index).pointer, self.dtype)


def shuffled(x: Lanes, picks: Sequence[int], filler: Any = 0) -> Scalar:
    """Return the lanes of `x` at these positions. A position past its end picks `filler`."""
    builder, count, i32 = x.vectors.builder, x.vectors.count, ir.IntType(32)
    if list(picks) == list(range(count)):
        return x
    result = Vectors(builder, len(picks))
    if len(picks) == 1:
        return Lanes(result, builder.extract_element(x.value, i32(picks[0])), x.dtype)
    if count == 1:
        x, picks, count = Vectors(builder, 2).splat(x.value, x.dtype), [2 * pick for pick in picks], 2
    order = ir.VectorType(i32, len(picks))([min(pick, count) for pick in picks])
    return Lanes(result, builder.shuffle_vector(x.value, x.vectors.constant(filler, x.dtype).value, order), x.dtype)


def run_step(vectors: Vectors, step: ScalarOp, earlier: Sequence[Lanes] | Mapping[int, Lanes], read: Any) -> Lanes:
    """Return a step's value. `read` gives that of a `Read`."""
    if isinstance(step, Apply):
        return vectors.apply(step.op, dict(step.attrs), [earlier[number] for number in step.operands])
    return vectors.constant(step.number, step.dtype) if isinstance(step, Literal) else read(step)


def run_steps(vectors: Vectors, steps: Sequence[ScalarOp], read: Any) -> list[Lanes]:
    """Return each step's value."""
    values: list[Lanes] = []
    for step in steps:
        values.append(run_step(vectors, step, values, read))
    return values
