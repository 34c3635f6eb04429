"""Routines to LLVM modules, through Numba. Only the compiling process imports this."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numba
from llvmlite import binding
from numba.extending import register_jitable

from jitflow.native import intrinsics, primitives
from jitflow.native.language import ROUTINES, SERVICES, STRUCTS

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_taught: set[Any] = set()


def module_of(entries: Mapping[str, Callable[..., Any]]) -> binding.ModuleRef:
    """One unoptimised module that has each routine, under its symbol, as a C function of 64-bit ints."""
    _teach_new_definitions()
    module = binding.parse_assembly("")
    waiting = dict(entries)
    while waiting:
        symbol, function = waiting.popitem()
        module.link_in(_with_c_entry(function, symbol))
        declared = [function.name for function in module.functions if function.is_declaration]
        waiting |= {name: intrinsics.ADDRESS_TAKEN[name] for name in declared if name in intrinsics.ADDRESS_TAKEN}
    return module


def _teach_new_definitions() -> None:
    def is_new(definition: Any) -> bool:
        return definition not in _taught and not _taught.add(definition)  # type: ignore[func-returns-value]

    for struct in filter(is_new, STRUCTS):
        intrinsics.teach_struct(struct)
    for function in filter(is_new, ROUTINES):
        register_jitable(forceinline=ROUTINES[function], **_OPTIONS)(function)
    for symbol, function in SERVICES.items():
        if is_new(function):
            intrinsics.teach_service(function, symbol)
    for function, (symbol, returns_word) in primitives.c_functions().items():
        if is_new(function):
            intrinsics.teach_c_function(function, symbol, returns_word)


@cache
def _compiled(function: Callable[..., Any]) -> tuple[str, str]:
    signature = (numba.int64,) * function.__code__.co_argcount
    result = numba.njit(signature, **_OPTIONS)(function).overloads[signature]
    returned = result.signature.return_type
    if returned not in (numba.int64, numba.boolean, numba.none) and not isinstance(returned, numba.types.Literal):
        raise TypeError(f"{function.__name__} must return an int, a bool or nothing, not {returned}")
    return result.library.get_llvm_str(), result.fndesc.mangled_name


def _with_c_entry(function: Callable[..., Any], symbol: str) -> binding.ModuleRef:
    text, name = _compiled(function)
    params = [f"i64 %a{index}" for index in range(function.__code__.co_argcount)]
    # Numba's own convention returns a status, and the result and any exception through pointers.
    entry = f"""
        define i64 @"{symbol}"({", ".join(params)}) {{
          %result = alloca i64
          %exception = alloca ptr
          store i64 0, ptr %result
          call i32 @"{name}"({", ".join(["ptr %result", "ptr %exception", *params])}) alwaysinline
          %value = load i64, ptr %result
          ret i64 %value
        }}"""
    module = binding.parse_assembly(text + entry)
    for defined in module.functions:
        if not defined.is_declaration and defined.name != symbol:
            defined.linkage = "internal"
    return module
