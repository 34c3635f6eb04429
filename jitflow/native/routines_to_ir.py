"""Routines to LLVM modules, through Numba. Only the compiling process imports this.

Numba would make machine code for each routine on its own, with all that it calls linked in. Here each is only lowered,
once for each list of argument types, and a unit's routines are linked and optimised together.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from llvmlite import binding
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer, infer_global
from numba.extending import lower_builtin

from jitflow.native import intrinsics, primitives
from jitflow.native.language import ROUTINES, SERVICES, STRUCTS
from jitflow.native.numba_pipeline import Lowered

_taught: set[Any] = set()
_by_symbol: dict[str, Lowered] = {}


@global_compiler_lock
def module_of(entries: Mapping[str, Callable[..., Any]]) -> binding.ModuleRef:
    """Return one unoptimised module that has each routine, under its symbol, as a C function of 64-bit ints."""
    _teach_new_definitions()
    module = binding.parse_assembly("")
    waiting, linked = list(entries), set(entries)
    while waiting:
        symbol = waiting.pop()
        function = entries.get(symbol) or intrinsics.ADDRESS_TAKEN.get(symbol)
        part = binding.parse_assembly(_c_entry(function, symbol)) if function else _by_symbol[symbol].module
        declared = {each.name for each in part.functions if each.is_declaration}
        needed = declared & (_by_symbol.keys() | intrinsics.ADDRESS_TAKEN.keys()) - linked
        waiting += sorted(needed)
        linked |= needed
        module.link_in(part, preserve=not function)
    return module


def _teach_new_definitions() -> None:
    def is_new(definition: Any) -> bool:
        return definition not in _taught and not _taught.add(definition)  # type: ignore[func-returns-value]

    for struct in filter(is_new, STRUCTS):
        intrinsics.teach_struct(struct)
    for function in filter(is_new, ROUTINES):
        _teach_routine(function)
    for symbol, function in SERVICES.items():
        if is_new(function):
            intrinsics.teach_service(function, symbol)
    for function, (symbol, returns_word) in primitives.c_functions().items():
        if is_new(function):
            intrinsics.teach_c_function(function, symbol, returns_word)
    cpu_target.typing_context.refresh()
    cpu_target.target_context.refresh()


def _teach_routine(function: Callable[..., Any]) -> None:
    @infer
    class Typing(AbstractTemplate):
        key = function

        def generic(self, args: Any, keywords: Any) -> Any:
            parameters = inspect.signature(function)
            ordered = parameters.bind(*args, **keywords).args
            return _lowered(function, ordered).signature.replace(pysig=parameters)

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.call_internal(builder, _lowered(function, signature.args).descriptor, signature, args)


@cache
def _lowered(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Lowered:
    result = Lowered(function, argument_types, is_inlined=ROUTINES.get(function, False))
    _by_symbol[result.descriptor.mangled_name] = result
    return result


def _c_entry(function: Callable[..., Any], symbol: str) -> str:
    result = _lowered(function, (types.int64,) * function.__code__.co_argcount)
    returned, name = result.signature.return_type, result.descriptor.mangled_name
    if types.unliteral(returned) not in (types.int64, types.boolean, types.none):
        raise TypeError(f"{function.__name__} must return an int, a bool or nothing, not {returned}")
    params = [f"i64 %a{index}" for index in range(function.__code__.co_argcount)]
    # Numba's own convention returns a status, and the result and any exception through pointers.
    arguments = ", ".join(["ptr %result", "ptr %exception", *params])
    return f"""
        declare i32 @"{name}"({arguments})
        define i64 @"{symbol}"({", ".join(params)}) {{
          %result = alloca i64
          %exception = alloca ptr
          store i64 0, ptr %result
          call i32 @"{name}"({arguments}) alwaysinline
          %value = load i64, ptr %result
          ret i64 %value
        }}"""
