"""Reading a `jf.source`."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import Typing, retyped
from jitflow.build.user_ops import UserOp
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.effects.calls import call_number, captured_object, state_of
from jitflow.functions.effects.host import async_definition
from jitflow.functions.effects.ops import call_op, stand_ins
from jitflow.functions.state.values import RETURN, Exit, Outcome
from jitflow.functions.streams import Source


def next_item(interpreter: Interpreter, source: Source) -> Any:
    """Return whether there is another item, and that item; or an `Outcome` of that pair."""
    captures, declared = interpreter.captures, source._definition.declared
    if not captures.is_open:
        raise ConversionError("a function that reads a jf.source cannot be built into a graph, or be exported")
    captures.guards.require(captures.place_of(source), lambda other: other._definition.declared == declared)  # type: ignore[arg-type]
    number, at_end = captured_object(interpreter, source), [*stand_ins(declared), np.False_]

    async def read(call: Any) -> list[Any]:
        state = state_of(call)
        own = state.objects[number]
        if own._stop_reading not in state.clean_ups:
            state.clean_ups.append(own._stop_reading)
        try:
            return [*await own._next_arrays(), np.True_]
        except StopAsyncIteration:
            return at_end

    wider = declared._replace(dtypes=(*declared.dtypes, dtypes.bool_), shapes=(*declared.shapes, ()), gives_list=True)
    op = UserOp(async_definition(interpreter.graph, "source", read, wider))
    result = call_op(interpreter, op, [call_number(interpreter)], {"name": "source"})
    *parts, has_item = result.exits[RETURN].stack[0] if isinstance(result, Outcome) else result
    pair = retyped(has_item, Typing.PYTHON), tuple(parts) if declared.gives_list else parts[0]
    if isinstance(result, Outcome):
        return Outcome(result.exits | {RETURN: Exit(result.exits[RETURN].flag, (pair,))})
    return pair
