"""Calls to a user's scalar function, which is emitted among its neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths.functions import from_library
from jitflow.codegen.maths.lanes import Lanes, Vectors, lowering
from jitflow.codegen.maths.loops import Elements, Index, Variable, counted, index_of, on_stack
from jitflow.dtypes import Array
from jitflow.ops.maths.primitives import Scalar
from jitflow.ops.maths.snapshot import Snapshot


class _ScalarTarget:
    """A `Target` that emits LLVM IR."""

    call_library = staticmethod(from_library)

    def __init__(self, builder: ir.IRBuilder) -> None:
        self._builder, self._scalars = builder, Vectors(builder, 1)
        self._failed = Variable(self.constant(False, bool))
        self._tables: dict[bytes, ir.GlobalVariable] = {}

    def constant(self, number: Any, dtype: Any) -> Scalar:
        return self._scalars.constant(number, dtype)

    def variable(self, dtype: Any) -> Variable:
        return Variable(self.constant(0, dtype))

    def new_block(self) -> ir.Block:
        return self._builder.append_basic_block()

    def enter(self, block: ir.Block) -> None:
        self._builder.position_at_end(block)

    def jump(self, block: ir.Block) -> None:
        self._builder.branch(block)

    def branch(self, condition: Scalar, if_true: ir.Block, if_false: ir.Block) -> None:
        self._builder.cbranch(condition.value, if_true, if_false)

    def fail_if(self, condition: Scalar) -> None:
        self._failed.set(self._failed.get() | condition)

    def has_failed(self) -> Scalar:
        return self._failed.get()

    def look_up(self, table: Array, index: Scalar) -> Scalar:
        module, data = self._builder.module, table.tobytes()
        if data not in self._tables:
            contents = ir.Constant(ir.ArrayType(ir.IntType(8), len(data)), bytearray(data))
            stored = self._tables[data] = ir.GlobalVariable(module, contents.type, module.get_unique_name("table"))
            stored.initializer, stored.global_constant, stored.unnamed_addr, stored.align = contents, True, True, 8
        return Elements.at(self._builder, self._tables[data], table.dtype).item(index)


@lowering("call_for_each")
def call_for_each(x: Lanes, others: list[Lanes], function: Snapshot, dtype: np.dtype[Any]) -> Lanes:
    """Call a user's function on each lane.

    The lanes pass through memory, so that the function's code appears once, in a loop that LLVM may vectorise.
    """
    from jitflow.codegen.scalars.translator import emit_function

    vectors, builder = x.vectors, x.vectors.builder
    whole = Vectors(builder, vectors.count)

    def in_memory(value: Lanes) -> Elements:
        room = Elements.at(builder, on_stack(builder, whole.type(value.dtype, in_memory=True)), value.dtype)
        whole.store(value, room.pointer)
        return room

    arguments = [in_memory(operand) for operand in (x, *others)]
    results, failed = in_memory(whole.constant(0, dtype)), in_memory(whole.constant(False, bool))
    with counted(builder, 0, _lanes_in_use(vectors), is_final=False) as lane:
        target, elements = _ScalarTarget(builder), [argument.item(lane) for argument in arguments]
        results.store(emit_function(target, function.for_compiling(), elements, dtype).get(), lane)
        failed.store(target.has_failed(), lane)
    vectors.faults.append(Lanes(vectors, failed.load(whole).value, bool))
    return Lanes(vectors, results.load(whole).value, dtype)


def _lanes_in_use(vectors: Vectors) -> Index:
    """Return how many lanes hold elements.

    The function must not see the others, on which it might never return. A mask marks the first lanes.
    """
    if vectors.mask is None:
        return vectors.count
    builder, word = vectors.builder, ir.IntType(64)
    return index_of(
        builder, builder.ctpop(builder.zext(builder.bitcast(vectors.mask, ir.IntType(vectors.count)), word))
    )
