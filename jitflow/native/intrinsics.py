"""Structs and primitives as Numba compiles them. Only the compiling process imports this."""

# mypy: disable-error-code="no-untyped-def"
# The callbacks here take Numba's and llvmlite's objects, which have no types to annotate them with.

from __future__ import annotations

import platform
import time
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer, infer_global
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from jitflow.native import primitives
from jitflow.native.language import WORD, Struct

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
ADDRESS_TAKEN: dict[str, Callable[..., Any]] = {}  # routines whose address some code takes, by symbol

Emit = Callable[..., Any]


class StructView(types.Type):
    def __init__(self, struct: type[Struct]) -> None:
        self.struct = struct
        super().__init__(f"{struct.__module__}.{struct.__qualname__}")


@register_model(StructView)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, view: StructView) -> None:
        super().__init__(manager, view, I8.as_pointer())


_FIELD_TYPES = {"int": types.int64, "Atomic": types.int64, "float": types.float64, "Words": types.CPointer(types.int64)}


@infer_getattr
class _StructFields(AttributeTemplate):
    key = StructView

    def generic_resolve(self, view: StructView, name: str) -> Any:
        field = view.struct.LAYOUT.get(name)
        return field and _FIELD_TYPES[field.kind]


def _field_pointer(builder: ir.IRBuilder, view: StructView, base: ir.Value, name: str) -> ir.Value:
    field = view.struct.LAYOUT[name]
    element = ir.DoubleType() if field.kind == "float" else I64
    return builder.bitcast(builder.gep(base, [I64(field.offset)]), element.as_pointer())


@lower_getattr_generic(StructView)
def _read_field(context, builder, view, base, name):
    pointer, kind = _field_pointer(builder, view, base, name), view.struct.LAYOUT[name].kind
    if kind == "Atomic":
        return builder.ptrtoint(pointer, I64)
    return pointer if kind == "Words" else builder.load(pointer)


@lower_setattr_generic(StructView)
def _write_field(context, builder, signature, args, name):
    (view, value_type), (base, value) = signature.args, args
    kind = view.struct.LAYOUT[name].kind
    if kind not in ("int", "float"):
        raise TypeError(f"{view}.{name} cannot be assigned")
    value = context.cast(builder, value, value_type, _FIELD_TYPES[kind])
    builder.store(value, _field_pointer(builder, view, base, name))


def teach(function: Callable[..., Any], describe: Callable[..., tuple[Any, Emit]]) -> None:
    """Compile calls of `function` in place.

    `describe(*argument types)` gives the result's type and `emit(builder, *arguments)`; integers arrive as 64 bits.
    """

    @infer
    class Typing(AbstractTemplate):
        key = function
        prefer_literal = function is primitives.stack_words

        def generic(self, args, keywords):
            widen = not self.prefer_literal
            args = [types.int64 if widen and isinstance(t, types.Integer | types.Boolean) else t for t in args]
            return describe(*args)[0](*args)

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context, builder, signature, args):
        result = describe(*signature.args)[1](builder, *args)
        if signature.return_type == types.none:
            return context.get_dummy_value()
        wanted = context.get_value_type(signature.return_type)
        return builder.inttoptr(result, wanted) if isinstance(wanted, ir.PointerType) else result


def _primitive(function: Callable[..., Any], result: Any) -> Callable[[Emit], Emit]:
    def register(emit: Emit) -> Emit:
        teach(function, lambda *_: (result, emit))
        return emit

    return register


def teach_struct(struct: type[Struct]) -> None:
    teach(struct, lambda _: (StructView(struct), lambda builder, address: address))


def _declare(builder: ir.IRBuilder, symbol: str, result: ir.Type, *params: ir.Type) -> ir.Function:
    return cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, params), symbol)


def _declare_ours(builder: ir.IRBuilder, symbol: str, arity: int) -> ir.Function:
    # Numba links all that it compiles, and aborts on an unknown symbol. What it links here is never run.
    binding.add_symbol(symbol, 1)
    return _declare(builder, symbol, I64, *[I64] * arity)


def teach_service(function: Callable[..., Any], symbol: str) -> None:
    def emit(builder, *args):
        if len(args) != function.__code__.co_argcount:
            raise TypeError(f"{function.__name__} takes {function.__code__.co_argcount} arguments")
        return builder.call(_declare_ours(builder, symbol, len(args)), [_as_word(builder, arg) for arg in args])

    teach(function, lambda *_: (types.int64, emit))


def teach_c_function(function: Callable[..., Any], symbol: str, returns_word: bool) -> None:
    def emit(builder, *args):
        result = builder.call(_declare(builder, symbol, I64 if returns_word else I32, *[I64] * len(args)), args)
        return result if returns_word else builder.sext(result, I64)

    teach(function, lambda *_: (types.int64, emit))


def _as_word(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.ptrtoint(value, I64) if isinstance(value.type, ir.PointerType) else value


def _pointer(builder: ir.IRBuilder, address: ir.Value, element: ir.Type = I64) -> ir.Value:
    return builder.inttoptr(address, element.as_pointer())


def _describe_address_of(target):
    if not isinstance(target, types.Function):
        return types.int64, _as_word
    function = target.typing_key
    symbol = f"routine_{id(function):x}"
    ADDRESS_TAKEN[symbol] = function
    return types.int64, lambda builder, _: _as_word(
        builder, _declare_ours(builder, symbol, function.__code__.co_argcount)
    )


def _allocate(count: int) -> tuple[Any, Emit]:
    def emit(builder, _):
        with builder.goto_entry_block():  # `cgutils.alloca_once` would also fill the room with zeros, on every call
            room = builder.alloca(ir.ArrayType(I64, count))
        room.align = 64
        return builder.ptrtoint(room, I64)

    return types.int64, emit


teach(primitives.words, lambda _: (types.CPointer(types.int64), lambda builder, address: address))
teach(primitives.typed, lambda _, element: (types.CPointer(element.dtype), lambda builder, address, _: address))
teach(primitives.address_of, _describe_address_of)
teach(primitives.size_of, lambda struct: (types.int64, lambda builder, _: I64(struct.typing_key.BYTES)))
teach(primitives.on_stack, lambda struct: _allocate(struct.typing_key.BYTES // WORD))
teach(primitives.stack_words, lambda count: _allocate(count.literal_value))


@_primitive(primitives.copy_bytes, types.none)
def _copy_bytes(builder, target, source, count):
    cgutils.raw_memcpy(builder, _pointer(builder, target, I8), _pointer(builder, source, I8), count, 1)


@_primitive(primitives.zero_bytes, types.none)
def _zero_bytes(builder, target, count):
    cgutils.memset(builder, _pointer(builder, target, I8), count, 0)


@_primitive(primitives.bit_length, types.int64)
def _bit_length(builder, value):
    return builder.sub(I64(64), builder.ctlz(value, cgutils.false_bit))


@_primitive(primitives.clock, types.int64)
def _clock(builder):
    moment = cgutils.alloca_once(builder, ir.ArrayType(I64, 2))
    builder.call(_declare(builder, "clock_gettime", I32, I32, moment.type), [I32(time.CLOCK_MONOTONIC), moment])
    seconds, nanoseconds = (builder.load(builder.gep(moment, [I32(0), I32(part)])) for part in range(2))
    return builder.add(builder.mul(seconds, I64(10**9)), nanoseconds)


@_primitive(primitives.call_holding_gil, types.int64)
@_primitive(primitives.call_address, types.int64)
def _call_address(builder, address, *args):
    args = [_as_word(builder, arg) for arg in args]
    return builder.call(_pointer(builder, address, ir.FunctionType(I64, [arg.type for arg in args])), args)


@_primitive(primitives.call_for_real, types.float64)
def _call_for_real(builder, address, *args):
    return builder.call(_pointer(builder, address, ir.FunctionType(ir.DoubleType(), [arg.type for arg in args])), args)


@_primitive(primitives.compare_swap, types.boolean)
def _compare_swap(builder, address, expected, new):
    return builder.extract_value(builder.cmpxchg(_pointer(builder, address), expected, new, "seq_cst"), 1)


@_primitive(primitives.atomic_add, types.int64)
def _atomic_add(builder, address, delta):
    return builder.add(builder.atomic_rmw("add", _pointer(builder, address), delta, "seq_cst"), delta)


@_primitive(primitives.atomic_load, types.int64)
def _atomic_load(builder, address):
    return builder.load_atomic(_pointer(builder, address), "seq_cst", WORD)


@_primitive(primitives.atomic_store, types.none)
def _atomic_store(builder, address, value):
    builder.store_atomic(value, _pointer(builder, address), "seq_cst", WORD)


_IS_X86 = platform.machine() in ("x86_64", "AMD64")
_IS_ARM = platform.machine() in ("aarch64", "arm64")
_FLUSH_BITS = 0x8040 if _IS_X86 else 1 << 24  # MXCSR's FTZ and DAZ; FPCR's FZ


@_primitive(primitives.pause, types.none)
def _pause(builder):
    if _IS_X86:
        builder.call(_declare(builder, "llvm.x86.sse2.pause", ir.VoidType()), [])
    elif _IS_ARM:  # `yield` does nothing on most cores, whereas `isb` takes about as long as x86's `pause`
        builder.call(_declare(builder, "llvm.aarch64.isb", ir.VoidType(), I32), [I32(15)])


@_primitive(primitives.flush_denormals, types.int64)
def _flush_denormals(builder):
    mode = I64(0)
    if _IS_X86:
        register = cgutils.alloca_once(builder, I32)
        builder.call(_declare(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), register.type), [register])
        mode = builder.zext(builder.load(register), I64)
    elif _IS_ARM:
        mode = builder.call(_declare(builder, "llvm.aarch64.get.fpcr", I64), [])
    _set_float_mode(builder, builder.or_(mode, I64(_FLUSH_BITS)))
    return mode


@_primitive(primitives.restore_float_mode, types.none)
def _set_float_mode(builder, mode):
    if _IS_X86:
        register = cgutils.alloca_once_value(builder, builder.trunc(mode, I32))
        builder.call(_declare(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), register.type), [register])
    elif _IS_ARM:
        builder.call(_declare(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), I64), [mode])
