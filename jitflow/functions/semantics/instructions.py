"""The rules of the instructions, apart from those of iteration and of `await`."""

from __future__ import annotations

import builtins
import operator
from types import CellType, FunctionType
from typing import Any, cast

from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.functions.bytecode.instructions import EXCEPTION
from jitflow.functions.control.interpreter import Interpreter, Raised, instruction, native, plain
from jitflow.functions.effects.order import keep_errors_of
from jitflow.functions.semantics import pytest_asserts
from jitflow.functions.semantics.attributes import get_attribute, set_attribute
from jitflow.functions.semantics.builtins import is_instance
from jitflow.functions.semantics.deferring import caused_by, defer, join_text
from jitflow.functions.semantics.iteration import items_of
from jitflow.functions.semantics.operators import is_same, truth
from jitflow.functions.state.rows import rows_in
from jitflow.functions.state.values import (
    NULL,
    RETURN,
    UNBOUND,
    Choice,
    Deferred,
    Exit,
    Exits,
)

instruction("NOP")(lambda interpreter, _: None)
instruction("LOAD_CONST")(lambda interpreter, value: interpreter.push(value))
instruction("PUSH_NULL")(lambda interpreter, _: interpreter.push(NULL))
instruction("COPY")(lambda interpreter, depth: interpreter.push(interpreter.frame.stack[-depth]))
instruction("BUILD_TUPLE")(lambda interpreter, count: interpreter.push(tuple(interpreter.take(count))))
instruction("BUILD_LIST")(lambda interpreter, count: interpreter.push(interpreter.take(count)))
instruction("BUILD_SLICE")(lambda interpreter, count: interpreter.push(slice(*interpreter.take(count))))
instruction("BUILD_SET")(lambda interpreter, count: _apply(interpreter, set, interpreter.take(count)))
instruction("BUILD_STRING")(lambda interpreter, count: _apply(interpreter, join_text, *interpreter.take(count)))
instruction("APPLY")(lambda interpreter, call: _apply(interpreter, call[0], *interpreter.take(call[1])))
instruction("LOAD_ATTR")(
    lambda interpreter, name: interpreter.push(get_attribute(interpreter, interpreter.pop(), name))
)
instruction("RETURN_VALUE")(lambda interpreter, _: {RETURN: Exit(True, tuple(interpreter.take(1)))})
instruction("JUMP")(lambda interpreter, _: {_target(interpreter): Exit(True, tuple(interpreter.frame.stack))})
instruction("RERAISE")(lambda interpreter, _: interpreter.throw(interpreter.take(1)[0], interpreter.frame.stack))


def _apply(interpreter: Interpreter, function: Any, *args: Any) -> None:
    interpreter.push(interpreter.call(function, *args))


def _target(interpreter: Interpreter) -> Any:
    return interpreter.frame.flow.instructions[interpreter.frame.index].target


@instruction("UNSUPPORTED")
def _unsupported(interpreter: Interpreter, what: str) -> None:
    raise ConversionError(f"a converted function cannot hold {what}")


@instruction("POP_TOP")
def _pop(interpreter: Interpreter, _: Any) -> None:
    keep_errors_of(interpreter, *interpreter.take(1))


@instruction("SWAP")
def _swap(interpreter: Interpreter, depth: int) -> None:
    stack = interpreter.frame.stack
    stack[-1], stack[-depth] = stack[-depth], stack[-1]


def _bound(interpreter: Interpreter, value: Any, name: str) -> Any:
    value = interpreter.narrowed(value)
    if isinstance(value, Choice) and any(each is UNBOUND for _, each in value.alternatives):
        interpreter.settled(value)
    if value is UNBOUND:
        raise Raised(UnboundLocalError(f"cannot access variable '{name}' where it is not associated with a value"))
    return value


@instruction("LOAD_FAST")
def _load(interpreter: Interpreter, name: str) -> None:
    interpreter.push(_bound(interpreter, interpreter.frame.locals.get(name, UNBOUND), name))


@instruction("LOAD_FAST_AND_CLEAR")
def _load_and_clear(interpreter: Interpreter, name: str) -> None:
    interpreter.push(interpreter.frame.locals.pop(name, UNBOUND))


@instruction("STORE_FAST")
def _store(interpreter: Interpreter, name: str) -> None:
    frame = interpreter.frame
    (frame.locals[name],) = interpreter.take(1)
    if name not in frame.flow.live.get(frame.index + 1, (name,)):
        keep_errors_of(interpreter, frame.locals[name])


@instruction("DELETE_FAST")
def _delete(interpreter: Interpreter, name: str) -> None:
    interpreter.frame.locals[name] = UNBOUND


@instruction("MAKE_CELL")
def _make_cell(interpreter: Interpreter, name: str) -> None:
    variables = interpreter.frame.locals
    variables[name] = interpreter.heap.own(CellType(variables.get(name, UNBOUND)))


@instruction("LOAD_DEREF")
def _load_from_cell(interpreter: Interpreter, name: str) -> None:
    interpreter.push(_bound(interpreter, cast(CellType, interpreter.frame.locals[name]).cell_contents, name))


@instruction("STORE_DEREF")
def _store_in_cell(interpreter: Interpreter, name: str) -> None:
    cell = interpreter.frame.locals[name]
    if reason := interpreter.heap.why_frozen(cell):
        raise ConversionError(f"this variable cannot be set: {reason}")
    (cast(CellType, cell).cell_contents,) = interpreter.take(1)


@instruction("DELETE_DEREF")
def _clear_cell(interpreter: Interpreter, name: str) -> None:
    interpreter.push(UNBOUND)
    _store_in_cell(interpreter, name)


@instruction("LOAD_GLOBAL")
def _load_global(interpreter: Interpreter, name: str) -> None:
    frame, captures = interpreter.frame, interpreter.captures
    names = frame.function.__globals__
    if name in pytest_asserts.STAND_INS:
        interpreter.push(pytest_asserts.STAND_INS[name])
    elif not frame.is_users:
        interpreter.push(names[name] if name in names else getattr(builtins, name))
    elif name in names:
        interpreter.push(captures.take(names[name], captures.guards.item(captures.guards.constant(names), name)))
    else:
        captures.guards.require_no_key(captures.guards.constant(names), name)
        if not hasattr(builtins, name):
            raise Raised(NameError(f"name '{name}' is not defined"))
        interpreter.push(getattr(builtins, name))


@instruction("STORE_GLOBAL DELETE_GLOBAL")
def _store_global(interpreter: Interpreter, name: str) -> None:
    raise ConversionError(
        f"setting the global `{name}` would happen only once, as the function is converted; "
        "return the new value, or set it in a @jf.op"
    )


@instruction("STORE_ATTR")
def _store_attribute(interpreter: Interpreter, name: str) -> None:
    value, owner = interpreter.take(2)
    set_attribute(interpreter, owner, name, value)


@instruction("DELETE_ATTR")
def _delete_attribute(interpreter: Interpreter, name: str) -> None:
    set_attribute(interpreter, interpreter.pop(), name, UNBOUND)


@instruction("STORE_SUBSCR")
def _store_item(interpreter: Interpreter, _: Any) -> None:
    value, container, key = interpreter.take(3)
    plain(interpreter.call(operator.setitem, container, key, value))


@instruction("DELETE_SUBSCR")
def _delete_item(interpreter: Interpreter, _: Any) -> None:
    interpreter.call(operator.delitem, *interpreter.take(2))


@instruction("BUILD_MAP")
def _build_map(interpreter: Interpreter, count: int) -> None:
    items = interpreter.take(2 * count)
    interpreter.push(native(dict, zip(map(interpreter.settled_deeply, items[::2]), items[1::2], strict=True)))


@instruction("BUILD_CONST_KEY_MAP")
def _build_map_with_keys(interpreter: Interpreter, count: int) -> None:
    *values, keys = interpreter.take(count + 1)
    interpreter.push(dict(zip(keys, values, strict=True)))


def _adding(method: Any, count: int) -> Any:
    def add(interpreter: Interpreter, depth: int) -> None:
        items = interpreter.take(count)
        plain(interpreter.call(method, interpreter.frame.stack[-depth], *items))

    return add


instruction("LIST_APPEND")(_adding(list.append, 1))
instruction("SET_ADD")(_adding(set.add, 1))
instruction("MAP_ADD")(_adding(operator.setitem, 2))
instruction("SET_UPDATE")(_adding(set.update, 1))
instruction("DICT_UPDATE DICT_MERGE")(_adding(dict.update, 1))


@instruction("LIST_EXTEND")
def _extend(interpreter: Interpreter, depth: int) -> None:
    iterable = interpreter.pop()
    items = interpreter.settled(interpreter.frame.stack[-depth])
    if isinstance(iterable, list | tuple) and not rows_in(iterable) and not rows_in(items):
        items += iterable
    else:
        plain(interpreter.call(list.extend, items, iterable))


@instruction("KEYWORDS")
def _name_keywords(interpreter: Interpreter, _: Any) -> None:
    interpreter.frame.keywords = interpreter.pop()


@instruction("CALL")
def _call(interpreter: Interpreter, count: int) -> None:
    frame = interpreter.frame
    keywords, frame.keywords = frame.keywords, ()
    function, *args = [value for value in interpreter.take(count + 2) if value is not NULL]
    positional = len(args) - len(keywords)
    interpreter.push(
        interpreter.call(function, *args[:positional], **dict(zip(keywords, args[positional:], strict=True)))
    )


@instruction("CALL_UNPACKED")
def _call_unpacked(interpreter: Interpreter, has_keywords: bool) -> None:
    keywords = interpreter.pop() if has_keywords else NULL
    function, args = [value for value in interpreter.take(3) if value is not NULL]
    interpreter.push(
        interpreter.call(function, *items_of(interpreter, args), **({} if keywords is NULL else cast(Any, keywords)))
    )


@instruction("MAKE_FUNCTION")
def _make_function(interpreter: Interpreter, _: Any) -> None:
    code = interpreter.pop()
    cells = tuple([CellType() for _ in code.co_freevars])
    interpreter.push(interpreter.heap.own(FunctionType(code, interpreter.frame.function.__globals__, closure=cells)))


@instruction("SET_FUNCTION_PART")
def _set_function_part(interpreter: Interpreter, part: str) -> None:
    value, function = interpreter.take(2)
    if part == "closure":
        bare, function = function, FunctionType(function.__code__, function.__globals__, closure=value)
        function.__defaults__, function.__kwdefaults__ = bare.__defaults__, bare.__kwdefaults__
    elif part != "annotations":
        setattr(function, f"__{part}__", value)
    interpreter.push(interpreter.heap.own(function))


@instruction("JUMP_IF")
def _jump_if(interpreter: Interpreter, wanted: bool) -> Exits:
    flag, targets = truth(interpreter, *interpreter.take(1)), (_target(interpreter), interpreter.frame.index + 1)
    return interpreter.fork(flag, *(targets if wanted else targets[::-1]))


@instruction("JUMP_IF_NONE")
def _jump_if_none(interpreter: Interpreter, wanted: bool) -> Exits:
    (held,) = interpreter.take(1)
    if_none, otherwise = (_target(interpreter), interpreter.frame.index + 1)[:: 1 if wanted else -1]
    exits, value = interpreter.fork(is_same(interpreter, held, None), if_none, otherwise), interpreter.narrowed(held)
    if len(exits) == 1 or not isinstance(value, Choice) or not any(each is None for _, each in value.alternatives):
        return exits
    others = Choice.of([pair for pair in value.alternatives if pair[1] is not None])
    return {
        target: exits[target]._replace(knows=(held, case)) for target, case in ((if_none, None), (otherwise, others))
    }


@instruction("YIELD")
def _yield(interpreter: Interpreter, _: Any) -> None:
    _apply(interpreter, interpreter.frame.consumer, *interpreter.take(1))


@instruction("RETURN_IF_TRUE")
def _return_if_true(interpreter: Interpreter, _: Any) -> Exits:
    exits = interpreter.fork(truth(interpreter, *interpreter.take(1)), RETURN, interpreter.frame.index + 1)
    return {target: exit._replace(stack=(None,)) if target == RETURN else exit for target, exit in exits.items()}


@instruction("RAISE_VARARGS")
def _raise(interpreter: Interpreter, count: int) -> Exits:
    if not count:
        if (exception := interpreter.frame.locals[EXCEPTION]) is None:
            raise ConversionError("a bare `raise` must stand in an `except` clause of the same function")
        return interpreter.throw(exception, interpreter.frame.stack)
    exception, *cause = interpreter.take(count)
    exception = interpreter.settled(exception)
    if isinstance(exception, type) and issubclass(exception, BaseException):
        exception = interpreter.call(exception)
    if isinstance(exception, BaseException):
        exception = defer(interpreter, BaseException.with_traceback, (exception, None), {}, type(exception))
    if not isinstance(exception, Deferred):
        raise Raised(TypeError("exceptions must derive from BaseException"))
    raised = defer(interpreter, caused_by, (exception, *cause), {}, exception.kind) if cause else exception
    site = raised.site.item or interpreter.site
    return interpreter.throw(
        Deferred(raised.function, raised.args, raised.kwargs, raised.kind, site), interpreter.frame.stack
    )


@instruction("PUSH_EXC_INFO")
def _begin_handling(interpreter: Interpreter, _: Any) -> None:
    variables, (exception,) = interpreter.frame.locals, interpreter.take(1)
    interpreter.push(variables[EXCEPTION], exception)
    variables[EXCEPTION] = exception


instruction("POP_EXCEPT")(lambda interpreter, _: _store(interpreter, EXCEPTION))


@instruction("CHECK_EXC_MATCH")
def _match_exception(interpreter: Interpreter, _: Any) -> None:
    (classes,) = interpreter.take(1)
    interpreter.push(is_instance(interpreter, interpreter.frame.stack[-1], classes))


@instruction("BEFORE_WITH")
def _enter_context(interpreter: Interpreter, _: Any) -> None:
    manager = interpreter.pop()
    enter, leave = (get_attribute(interpreter, manager, name) for name in ("__enter__", "__exit__"))
    interpreter.push(leave, interpreter.call(enter))


@instruction("WITH_EXCEPT_START")
def _leave_context(interpreter: Interpreter, depth: int) -> None:
    stack = interpreter.frame.stack
    kind = interpreter.call(type, stack[-1])
    interpreter.push(interpreter.call(stack[-depth], kind, stack[-1], None))


@instruction("MATCH_SEQUENCE")
def _match_sequence(interpreter: Interpreter, _: Any) -> None:
    interpreter.push(isinstance(interpreter.settled(interpreter.frame.stack[-1]), list | tuple | range))


@instruction("IMPORT_NAME")
def _import(interpreter: Interpreter, name: str) -> None:
    level, names = interpreter.take(2)
    interpreter.push(native(__import__, name, interpreter.frame.function.__globals__, None, names, level))


@instruction("IMPORT_FROM")
def _import_from(interpreter: Interpreter, name: str) -> None:
    interpreter.push(get_attribute(interpreter, interpreter.frame.stack[-1], name))
