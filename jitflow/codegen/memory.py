"""Structs and services, for emitted code. Addresses and handles are i64, as they are in compilable Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from jitflow.native.language import WORD, Struct, symbol_of
from jitflow.native.unit import ENTRY

I64 = ir.IntType(64)


def word(value: ir.Value | int) -> ir.Value:
    return I64(value) if isinstance(value, int) else value


def begin_entry(arity: int = 1) -> ir.IRBuilder:
    """Return a builder at the start of a new module's entry, a function from `arity` ints to one, like a kernel."""
    function = ir.Function(ir.Module(), ir.FunctionType(I64, [I64] * arity), ENTRY)
    return ir.IRBuilder(function.append_basic_block())


def word_pointer(builder: ir.IRBuilder, address: ir.Value, index: ir.Value | int = 0) -> ir.Value:
    return builder.gep(builder.inttoptr(address, I64.as_pointer()), [word(index)])


def field_pointer(builder: ir.IRBuilder, struct: type[Struct], address: ir.Value, name: str) -> ir.Value:
    return word_pointer(builder, address, struct.LAYOUT[name].offset // WORD)


def load_field(builder: ir.IRBuilder, struct: type[Struct], address: ir.Value, name: str) -> ir.Value:
    """Return an int field's value; for a `Words` or `Atomic` field, its address."""
    pointer = field_pointer(builder, struct, address, name)
    return builder.load(pointer) if struct.LAYOUT[name].kind == "int" else builder.ptrtoint(pointer, I64)


def store_field(
    builder: ir.IRBuilder, struct: type[Struct], address: ir.Value, name: str, value: ir.Value | int
) -> None:
    builder.store(word(value), field_pointer(builder, struct, address, name))


def call_service(builder: ir.IRBuilder, service: Callable[..., Any], *args: ir.Value | int) -> ir.Value:
    """Call one of the runtime's `@service` functions."""
    symbol = symbol_of(service)
    declared = builder.module.globals.get(symbol)
    function = declared or ir.Function(builder.module, ir.FunctionType(I64, [I64] * len(args)), symbol)
    return builder.call(function, [word(arg) for arg in args])
