"""Calls to a user's scalar function, which Numba compiles and LLVM then inlines among its neighbours."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths.lanes import Lanes, Vectors, convert, lowering
from jitflow.codegen.maths.loops import Elements, Index, counted, index_of, on_stack
from jitflow.ops.maths.snapshot import Snapshot, is_users
from jitflow.ops.maths.user_functions import ScalarFunction


class _Compiled(NamedTuple):
    text: str
    symbol: str
    result: np.dtype[Any]


@cache
def _compile(snapshot: Snapshot, types: tuple[np.dtype[Any], ...]) -> _Compiled:
    import numba
    from numba.np.numpy_support import as_dtype

    jit = numba.njit(error_model="numpy", boundscheck=True, forceinline=True, _nrt=False, no_cfunc_wrapper=True)
    function = snapshot.rebuilt(lambda value: jit(value) if is_users(value) else value)
    # Calling through a wrapper lets Numba fill in the parameters that have defaults.
    wrapper = jit(lambda numbers: function(*numbers))
    signature = (numba.types.Tuple([numba.from_dtype(dtype) for dtype in types]),)
    wrapper.compile(signature)
    compiled = wrapper.overloads[signature]
    result = as_dtype(numba.types.unliteral(compiled.signature.return_type))
    if result.kind not in "biuf":
        raise TypeError(f"the function must return one real number, not {compiled.signature.return_type}")
    return _Compiled(compiled.library.get_llvm_str(), compiled.fndesc.mangled_name, result)


@lowering("call_for_each")
def call_for_each(x: Lanes, others: list[Lanes], function: ScalarFunction) -> Lanes:
    """The lanes pass through memory, so that the function's code appears once, in a loop that LLVM may vectorise."""
    vectors, builder, operands = x.vectors, x.vectors.builder, [x, *others]
    assert function.snapshot
    compiled = _compile(function.snapshot, tuple(operand.dtype for operand in operands))
    vars(builder.module).setdefault("linked_ir", {})[compiled.symbol] = compiled.text
    whole = Vectors(builder, vectors.count)

    def in_memory(value: Lanes) -> Elements:
        room = Elements.at(builder, on_stack(builder, whole.type(value.dtype, in_memory=True)), value.dtype)
        whole.store(value, room.pointer)
        return room

    arguments = [in_memory(operand) for operand in operands]
    results, raised = in_memory(whole.constant(0, compiled.result)), in_memory(whole.constant(False, bool))
    exception = Elements.at(builder, on_stack(builder, ir.PointerType()), np.int64)
    with counted(builder, 0, _lanes_in_use(vectors), is_final=False) as lane:
        items = [argument.item(lane) for argument in arguments]
        numbers = [(convert(item, np.uint8) if item.dtype.kind == "b" else item).value for item in items]
        # Numba's functions return a status, and give their result and any exception through pointers.
        status = whole.call(compiled.symbol, ir.IntType(32), results.after(lane).pointer, exception.pointer, *numbers)
        raised.store(Vectors(builder, 1).wrap(status, np.int32) != 0, lane)
    vectors.faults.append(Lanes(vectors, raised.load(whole).value, bool))
    return Lanes(vectors, results.load(whole).value, compiled.result)


def _lanes_in_use(vectors: Vectors) -> Index:
    """The function must not see the others, on which it might never return. A mask marks the first lanes."""
    if vectors.mask is None:
        return vectors.count
    builder, word = vectors.builder, ir.IntType(64)
    return index_of(
        builder, builder.ctpop(builder.zext(builder.bitcast(vectors.mask, ir.IntType(vectors.count)), word))
    )
