"""`await`, `asyncio.gather` and `async for`."""

from __future__ import annotations

import asyncio
from typing import Any

from jitflow.build import nest
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import Traced
from jitflow.build.user_ops import UserOp
from jitflow.functions.control.interpreter import Interpreter, instruction
from jitflow.functions.effects import order
from jitflow.functions.effects.models import call_model, is_model
from jitflow.functions.effects.ops import call_op
from jitflow.functions.effects.sources import next_item
from jitflow.functions.semantics import prelude
from jitflow.functions.semantics.frames import is_generator, resume
from jitflow.functions.semantics.iteration import iterator_of, take_next
from jitflow.functions.semantics.table import converts
from jitflow.functions.state.iterators import Iterator
from jitflow.functions.state.values import RAISE, RETURN, Exit, Exits, Outcome, Suspended, negated
from jitflow.functions.streams import Source


@instruction("GET_AWAITABLE")
def _await(interpreter: Interpreter, _: Any) -> None:
    value = interpreter.pop()
    if isinstance(value, Suspended) and not value.is_generator:
        interpreter.push(_finish(interpreter, value))
    elif value is None or all(isinstance(leaf, Traced) and leaf.is_awaitable for leaf in nest.flatten(value)):
        interpreter.push(value)
    else:
        raise ConversionError(
            "only ops, models, async functions and asyncio.gather of those can be awaited here; "
            "await this inside a @jf.op"
        )


def _finish(interpreter: Interpreter, call: Suspended) -> Any:
    if isinstance(call.function, UserOp):
        return call_op(interpreter, call.function, call.args, call.kwargs)
    if is_model(call.function):
        return call_model(interpreter, call.function, call.args, call.kwargs)
    return resume(interpreter, call)


@converts(prelude.finished)
def _finished(interpreter: Interpreter, result: Any) -> Any:
    return _finish(interpreter, result) if isinstance(result, Suspended) and not result.is_generator else result


converts(asyncio.gather)(lambda interpreter, *calls, **options: interpreter.call(prelude.gather, *calls, **options))
converts(prelude.tokens)(lambda interpreter: interpreter.tokens)
converts(prelude.needs_errors)(lambda interpreter: interpreter.is_catching or bool(interpreter.parallel))


@converts(prelude.restart)
def _restart(interpreter: Interpreter, start: tuple[Any, Any]) -> None:
    interpreter.tokens = start


@converts(prelude.wait_for_all)
def _wait_for_all(interpreter: Interpreter, ends: list[tuple[Any, Any]]) -> None:
    if ends:
        interpreter.tokens = order.joined([end[0] for end in ends]), order.joined([end[1] for end in ends])


@instruction("GET_AITER")
def _get_async_iterator(interpreter: Interpreter, _: Any) -> None:
    value = interpreter.pop()
    if not isinstance(value, Source | Iterator) and not is_generator(value):
        raise ConversionError(
            "`async for` reads only a jf.source; wrap the iterable in one, and pass that as an argument"
        )
    interpreter.push(value if isinstance(value, Source) else iterator_of(interpreter, value))


@instruction("GET_ANEXT")
def _get_next(interpreter: Interpreter, _: Any) -> Exits:
    frame = interpreter.frame
    index, stack, end = frame.index, tuple(frame.stack), frame.flow.instructions[frame.index].target
    assert end is not None
    if isinstance(source := interpreter.settled(stack[-1]), Iterator):
        return interpreter.branch(
            source.has_next(), lambda: interpreter.step(index, stack, take_next), lambda: {end: Exit(True, stack[:-1])}
        )
    result, exits = next_item(interpreter, source), {}
    has_item, item = result.exits[RETURN].stack[0] if isinstance(result, Outcome) else result
    has_ended = negated(has_item)
    if isinstance(result, Outcome):  # its stand-in for `has_item` is false
        has_ended = has_ended & result.exits[RETURN].flag
        exits = interpreter.throw(result.exits[RAISE].stack[0], stack, result.exits[RAISE].flag)
    return exits | {index + 1: Exit(has_item, (*stack, item)), end: Exit(has_ended, stack[:-1])}
