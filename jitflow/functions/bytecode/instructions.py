"""Translates the bytecode of CPython 3.11 to 3.14 into one small instruction set.

Functions are read from their bytecode, since one that was typed at a prompt or made by `exec` has no source, and a
file may have been edited since it was imported.
"""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

EXCEPTION = ".exception"  # the local in which a frame keeps the exception that it is handling

_VERSION = sys.version_info[:2]
_ARITHMETIC = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow", "@": "matmul",
    "<<": "lshift", ">>": "rshift", "&": "and", "|": "or", "^": "xor",
}  # fmt: skip
_OPERATORS = {
    **{symbol: getattr(operator, f"__{name}__") for symbol, name in _ARITHMETIC.items()},
    **{f"{symbol}=": getattr(operator, f"__i{name}__") for symbol, name in _ARITHMETIC.items()},
    "<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne, ">": operator.gt, ">=": operator.ge,
    "[]": operator.getitem,
}  # fmt: skip
_CONVERSIONS = (None, str, repr, ascii)
_FUNCTION_PARTS = {8: "closure", 4: "annotations", 2: "kwdefaults", 1: "defaults", 16: "annotations"}


class Handler(NamedTuple):
    target: int
    depth: int  # of the stack that is kept
    pushes_position: bool


class Instruction(NamedTuple):
    name: str
    argument: Any
    target: int | None  # the index of the instruction that it may jump to
    line: int
    handler: Handler | None


class _Jump(NamedTuple):
    argument: Any = None


Steps = list[tuple[str, Any]]
Rule = Callable[[dis.Instruction], Steps]

_RULES: dict[str, Rule] = {}


def _translate(names: str, rule: Rule | Steps) -> None:
    _RULES.update(dict.fromkeys(names.split(), rule if callable(rule) else lambda _: rule))


def _same(names: str, field: str) -> None:
    for name in names.split():
        _translate(name, lambda each: [(each.opname, getattr(each, field))])


def _call(function: Any, count: int) -> Steps:
    """Apply a function to the top `count` values, as if the program had called it."""
    return [("APPLY", (function, count))]


_POP: Steps = [("POP_TOP", None)]
_NULL: Steps = [("PUSH_NULL", None)]

_translate("NOP RESUME PRECALL EXTENDED_ARG COPY_FREE_VARS NOT_TAKEN TO_BOOL ASYNC_GEN_WRAP", [])
_same("STORE_FAST DELETE_FAST LOAD_FAST_AND_CLEAR MAKE_CELL LOAD_DEREF STORE_DEREF DELETE_DEREF LOAD_CONST", "argval")
_same("STORE_GLOBAL DELETE_GLOBAL STORE_ATTR DELETE_ATTR IMPORT_NAME IMPORT_FROM", "argval")
_same("POP_TOP PUSH_NULL COPY SWAP BUILD_TUPLE BUILD_LIST BUILD_SET BUILD_MAP BUILD_CONST_KEY_MAP BUILD_STRING", "arg")
_same("BUILD_SLICE LIST_APPEND SET_ADD MAP_ADD UNPACK_SEQUENCE UNPACK_EX CALL RETURN_VALUE RAISE_VARARGS", "arg")
_same("RERAISE PUSH_EXC_INFO POP_EXCEPT CHECK_EXC_MATCH GET_ITER GET_AITER GET_AWAITABLE STORE_SUBSCR", "arg")
_same("DELETE_SUBSCR LIST_EXTEND SET_UPDATE DICT_UPDATE DICT_MERGE BEFORE_WITH MATCH_SEQUENCE", "arg")
_translate("LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_CLOSURE", lambda each: [("LOAD_FAST", each.argval)])
_translate(
    "LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW", lambda each: [("LOAD_FAST", name) for name in each.argval]
)
_translate("STORE_FAST_STORE_FAST", lambda each: [("STORE_FAST", name) for name in each.argval])
_translate("STORE_FAST_LOAD_FAST", lambda each: [("STORE_FAST", each.argval[0]), ("LOAD_FAST", each.argval[1])])
_translate("LOAD_SMALL_INT", lambda each: [("LOAD_CONST", each.arg)])
_translate("LOAD_ASSERTION_ERROR", [("LOAD_CONST", AssertionError)])
_translate(
    "LOAD_COMMON_CONSTANT",
    lambda each: [("LOAD_CONST", (AssertionError, NotImplementedError, tuple, all, any)[each.argval])],
)
_translate("RETURN_CONST", lambda each: [("LOAD_CONST", each.argval), ("RETURN_VALUE", None)])
_translate("RETURN_GENERATOR", [("LOAD_CONST", None)])
_translate(
    "LOAD_GLOBAL",
    lambda each: [("LOAD_GLOBAL", each.argval), *_NULL * ((each.arg or 0) & 1)][:: 1 if _VERSION >= (3, 13) else -1],
)
_translate("LOAD_METHOD", lambda each: [("LOAD_ATTR", each.argval), *_NULL])
_translate(
    "LOAD_ATTR",
    lambda each: [("LOAD_ATTR", each.argval), *_NULL * (_VERSION >= (3, 12) and (each.arg or 0) & 1)],
)
_translate(
    "LOAD_SUPER_ATTR",
    lambda each: [*_call(super, 2), ("SWAP", 2), *_POP, ("LOAD_ATTR", each.argval), *_NULL * ((each.arg or 0) & 1)],
)
_translate("LOAD_SPECIAL", lambda each: [("LOAD_ATTR", each.argrepr), *_NULL])
_translate("POP_ITER", _POP)
_translate("END_FOR", _POP * (2 if _VERSION == (3, 12) else 1))
_translate("END_SEND", [("SWAP", 2), *_POP])
_translate("END_ASYNC_FOR", [("RERAISE", None)])
_translate("WITH_EXCEPT_START", [("WITH_EXCEPT_START", 5 if _VERSION >= (3, 14) else 4)])  # how deep `__exit__` lies
_translate("BINARY_OP", lambda each: _call(_OPERATORS[each.argrepr], 2))
_translate("COMPARE_OP", lambda each: _call(_OPERATORS[each.argval], 2))
_translate("BINARY_SUBSCR", _call(operator.getitem, 2))
_translate("BINARY_SLICE", [("BUILD_SLICE", 2), *_call(operator.getitem, 2)])
_translate("STORE_SLICE", [("BUILD_SLICE", 2), ("STORE_SUBSCR", None)])
_translate("UNARY_NEGATIVE", _call(operator.neg, 1))
_translate("UNARY_POSITIVE INTRINSIC_UNARY_POSITIVE", _call(operator.pos, 1))
_translate("UNARY_INVERT", _call(operator.invert, 1))
_translate("UNARY_NOT", _call(operator.not_, 1))
_translate("LIST_TO_TUPLE INTRINSIC_LIST_TO_TUPLE", _call(tuple, 1))
_translate("INTRINSIC_ASYNC_GEN_WRAP INTRINSIC_STOPITERATION_ERROR", [])
_translate("CALL_INTRINSIC_1", lambda each: _RULES.get(each.argrepr, _unsupported)(each))
_translate("GET_LEN", [("COPY", 1), *_call(len, 1)])
_translate("IS_OP", lambda each: _call(operator.is_, 2) + _call(operator.not_, 1) * each.argval)
_translate(
    "CONTAINS_OP", lambda each: [("SWAP", 2), *_call(operator.contains, 2), *_call(operator.not_, 1) * each.argval]
)
_translate("CALL_KW", lambda each: [("KEYWORDS", None), ("CALL", each.arg)])
_translate("CALL_FUNCTION_EX", lambda each: [("CALL_UNPACKED", _VERSION >= (3, 14) or bool((each.arg or 0) & 1))])
_translate(
    "MAKE_FUNCTION",
    lambda each: (
        [("MAKE_FUNCTION", None)]
        + [("SET_FUNCTION_PART", part) for bit, part in _FUNCTION_PARTS.items() if (each.arg or 0) & bit]
    ),
)
_translate("SET_FUNCTION_ATTRIBUTE", lambda each: [("SET_FUNCTION_PART", _FUNCTION_PARTS[each.arg or 0])])
_translate("CONVERT_VALUE", lambda each: _call(_CONVERSIONS[each.arg or 0], 1))
_translate("FORMAT_SIMPLE", _call(format, 1))
_translate("FORMAT_WITH_SPEC", _call(format, 2))
_translate("YIELD_VALUE", [("YIELD", None), ("RETURN_IF_TRUE", None), ("LOAD_CONST", None)])
_translate("JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT", [("JUMP", _Jump())])
_translate("FOR_ITER", [("FOR_ITER", _Jump(_VERSION >= (3, 12)))])  # whether the target pops the iterator and one more
_translate("GET_ANEXT", [("GET_ANEXT", _Jump())])
# GET_AWAITABLE and GET_ANEXT do the whole await, so the loop that sends to the awaitable is never entered.
_translate("SEND", [*_POP, *[("COPY", 1)] * (_VERSION >= (3, 12)), ("JUMP", _Jump())])
for _direction in ("", "FORWARD_", "BACKWARD_"):
    _translate(f"POP_JUMP_{_direction}IF_TRUE", [("JUMP_IF", _Jump(True))])
    _translate(f"POP_JUMP_{_direction}IF_FALSE", [("JUMP_IF", _Jump(False))])
    _translate(f"POP_JUMP_{_direction}IF_NONE", [("JUMP_IF_NONE", _Jump(True))])
    _translate(f"POP_JUMP_{_direction}IF_NOT_NONE", [("JUMP_IF_NONE", _Jump(False))])
_translate("JUMP_IF_TRUE_OR_POP", [("COPY", 1), ("JUMP_IF", _Jump(True)), *_POP])
_translate("JUMP_IF_FALSE_OR_POP", [("COPY", 1), ("JUMP_IF", _Jump(False)), *_POP])


def _format_value(each: dis.Instruction) -> Steps:
    flags = each.arg or 0
    conversion = _call(_CONVERSIONS[flags & 3], 1) if flags & 3 else []
    return [("SWAP", 2), *conversion, ("SWAP", 2), *_call(format, 2)] if flags & 4 else conversion + _call(format, 1)


_translate("FORMAT_VALUE", _format_value)

_STATEMENTS = {
    "GET_YIELD_FROM_ITER": "`yield from`; write a loop that yields",
    "LOAD_BUILD_CLASS": "a class definition; move it out of the function",
    "BEFORE_ASYNC_WITH": "`async with`; put it inside a @jf.op",
    "CHECK_EG_MATCH": "`except*`",
    "MATCH_CLASS": "a class pattern; use `if`",
    "MATCH_MAPPING": "a mapping pattern; use `if`",
}


def _unsupported(each: dis.Instruction) -> Steps:
    return [("UNSUPPORTED", _STATEMENTS.get(each.opname, f"the instruction {each.opname} of this version of Python"))]


def instructions_of(code: CodeType) -> list[Instruction]:
    bytecode = dis.Bytecode(code)
    translated: list[tuple[dis.Instruction, Steps]] = []
    index_at, count = {}, 0
    for each in bytecode:
        if each.opname == "KW_NAMES":
            steps = [("LOAD_CONST", code.co_consts[each.arg or 0]), ("KEYWORDS", None)]
        else:
            steps = _RULES.get(each.opname, _unsupported)(each) or [("NOP", None)]
        translated.append((each, steps))
        index_at[each.offset], count = count, count + len(steps)
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    instructions, line = [], code.co_firstlineno
    for each, steps in translated:
        line = (each.positions and each.positions.lineno) or line
        entry = next((entry for entry in entries if entry.start <= each.offset < entry.end), None)
        handler = entry and Handler(index_at[entry.target], entry.depth, entry.lasti)
        for name, argument in steps:
            target = None
            if isinstance(argument, _Jump):
                target = handler.target + 1 if handler and name == "GET_ANEXT" else index_at[each.argval]
                argument = argument.argument
            instructions.append(Instruction(name, argument, target, line, handler))
    return instructions
