"""The calls in flight of one `jf.parallel` loop, which are cancelled when the loop is left."""

from __future__ import annotations

import asyncio
import ctypes
from functools import partial
from typing import Any

from jitflow.build.ndarray.values import Traced
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.effects.calls import call_number, state_of
from jitflow.functions.effects.host import BOOL, INT, HostOpDef, async_node, host_node, results_of
from jitflow.functions.effects.order import call_in_order, in_order, settle, token_after
from jitflow.kernels.state.flags import flag_kernel


class Group:
    def __init__(self) -> None:
        self.is_stopped = ctypes.c_int64()  # compiled code reads it
        self.tasks: set[asyncio.Task[Any]] = set()
        self.cancelled: set[asyncio.Task[Any]] = set()

    def stop(self) -> None:
        self.is_stopped.value, self.cancelled = 1, set(self.tasks)
        for task in self.tasks:
            task.cancel()


def open_group(interpreter: Interpreter) -> Traced:
    """Return the number of a new group in the call's state, which is also the address of its flag."""

    def make(call: int) -> list[int]:
        group = Group()
        state_of(call).objects[number := ctypes.addressof(group.is_stopped)] = group
        return [number]

    node = call_in_order(
        interpreter, lambda: host_node(interpreter, "parallel", make, [call_number(interpreter)], [INT])
    )
    interpreter.tokens = interpreter.tokens[0], token_after([node])
    return results_of(node, [INT])[0]


def is_running(interpreter: Interpreter, group: Traced) -> Traced:
    def read(call: int, number: int) -> list[bool]:
        return [not state_of(call).objects[number].is_stopped]

    define, inputs = partial(HostOpDef, choice=flag_kernel()), [call_number(interpreter), group]
    return results_of(host_node(interpreter, "is_running", read, inputs, [BOOL], define, [group]), [BOOL])[0]


async def _stop(call: Any, number: Any) -> None:
    state_of(call).objects[int(number)].stop()


def stop_group(interpreter: Interpreter, group: Traced) -> None:
    settle(interpreter)
    in_order(interpreter, lambda: async_node(interpreter.graph, "stop", _stop, [call_number(interpreter), group]))


def close_group(interpreter: Interpreter, group: Traced) -> None:
    """Have whatever comes after the loop wait for its calls."""
    settle(interpreter)
    interpreter.tokens = interpreter.tokens[0], interpreter.tokens[0] if interpreter.parallel else True
