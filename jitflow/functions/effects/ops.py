"""Calls of users' ops. Under `try` or `jf.parallel` a call gives its error as a value, for the graph to branch on."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build.core import convert_to_tensor
from jitflow.build.ndarray.values import Traced, as_traced, traced, traced_among
from jitflow.build.user_ops import UserOp
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.effects.calls import call_number, kept_error, state_of
from jitflow.functions.effects.host import INT, add_op, async_definition
from jitflow.functions.effects.order import call_in_order
from jitflow.functions.state.rows import with_arrays
from jitflow.functions.state.values import RAISE, RETURN, Deferred, Exit, Outcome, negated
from jitflow.functions.tracebacks import users_part
from jitflow.graph.node import Node
from jitflow.ops.user import Declaration, UserOpDef


def is_async(op: UserOp) -> bool:
    function = op.definition.kernel
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def call_op(interpreter: Interpreter, op: UserOp, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args, kwargs = with_arrays(interpreter.settled_deeply((tuple(args), kwargs)))
    name = kwargs.pop("name", None) or op.name
    kwargs = {key: _keyword(value) for key, value in kwargs.items()}
    inputs, attrs = op._arguments([_input(value) for value in args], kwargs)
    declared = op.definition.declared

    def results(tensors: list[Any]) -> Any:
        values = [traced(tensor) for tensor in tensors]
        for value in values:
            value.is_awaitable = True
        return (values or None) if declared.gives_list else values[0]

    if not interpreter.is_catching and not interpreter.parallel:
        if declared.stateful:
            return results(call_in_order(interpreter, lambda: _plain_node(op, inputs, attrs, name)).outputs)
        return results(_plain_node(op, inputs, attrs, name).outputs)
    *tensors, error = _supervised_node(interpreter, op.definition, inputs, attrs, name).outputs
    number = Traced(error, INT)
    has_failed = number != 0
    exception = Deferred(kept_error, (call_number(interpreter), number), {}, None, interpreter.site)
    return Outcome({RETURN: Exit(negated(has_failed), (results(tensors),)), RAISE: Exit(has_failed, (exception,))})


def _input(value: Any) -> Any:
    return convert_to_tensor(value) if isinstance(value, str | bytes) else as_traced(value).tensor


def _keyword(value: Any) -> Any:
    """Return a keyword argument as an op takes it. A constant is an attr, and a traced value is an input."""
    if all(each.is_constant for each in traced_among(value)):
        return value.value if isinstance(value, Traced) else value
    return _input(value)


def _plain_node(op: UserOp, inputs: Sequence[Any], attrs: dict[str, Any], name: str) -> Node:
    made = op(*inputs, name=name, **attrs)
    return made if isinstance(made, Node) else (made[0] if isinstance(made, list) else made).node


def _supervised_node(
    interpreter: Interpreter, definition: UserOpDef, inputs: Sequence[Any], attrs: dict[str, Any], name: str
) -> Node:
    declared, groups = definition.declared, [loop.group for loop in interpreter.parallel]
    wider = declared._replace(
        dtypes=(*declared.dtypes, dtypes.int64), shapes=(*declared.shapes, ()), gives_list=True, stateful=True
    )
    supervised = async_definition(interpreter.graph, definition.name, definition.kernel, wider)
    supervised.supervised, supervised.supervisor = definition, _Supervisor(definition, len(inputs)).run
    extra = [call_number(interpreter), *groups]
    node = call_in_order(interpreter, lambda: add_op(interpreter.graph, supervised, [*inputs, *extra], attrs, name))
    for loop in interpreter.parallel:
        loop.calls.append(node)
    return node


def stand_ins(declared: Declaration) -> list[Any]:
    """Return results of the declared dtypes and shapes, for a call that has none."""
    return [
        np.full([size or 0 for size in shape or ()], b"" if dtype is dtypes.string else 0, dtype.dtype)
        for dtype, shape in zip(declared.dtypes, declared.shapes, strict=True)
    ]


class _Supervisor:
    """Gives an op's results and 0, or else stand-ins and the number of its error."""

    def __init__(self, definition: UserOpDef, input_count: int) -> None:
        self._input_count = input_count
        self._stand_ins = stand_ins(definition.declared)

    async def run(self, inputs: Sequence[Any], call: Callable[[Sequence[Any]], Awaitable[list[Any]]]) -> list[Any]:
        state, task = state_of(inputs[self._input_count]), asyncio.current_task()
        groups = [state.objects[int(number)] for number in inputs[self._input_count + 1 :]]
        assert task
        try:
            for group in groups:
                if group.is_stopped:
                    return self._failure(state.keep_error(asyncio.CancelledError()))
                group.tasks.add(task)
            return [*await call(inputs[: self._input_count]), _NO_ERROR]
        except asyncio.CancelledError as error:
            if not 0 < task.cancelling() <= sum(task in group.cancelled for group in groups):
                raise  # the whole run is ending
            return self._failure(state.keep_error(error.with_traceback(None)))
        except Exception as error:
            return self._failure(state.keep_error(error.with_traceback(users_part(error.__traceback__))))
        finally:
            for group in groups:
                group.tasks.discard(task)

    def _failure(self, number: int) -> list[Any]:
        return [*self._stand_ins, np.array(number)]


_NO_ERROR = np.zeros((), np.int64)
