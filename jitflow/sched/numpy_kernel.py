"""Runs a node's Python kernel on native values, and words its failures."""

from __future__ import annotations

import traceback
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import numpy as np

from jitflow import errors
from jitflow.dtypes import Array, DType, resource, string
from jitflow.graph.node import Node
from jitflow.native.arrays import Held, array_at, from_python, to_python
from jitflow.native.loader import LOADER
from jitflow.native.primitives import words
from jitflow.native.python_objects import ArrayObject
from jitflow.native.values import Value, new_tensor, retain
from jitflow.ops.environment import Environment
from jitflow.ops.flow.loans import LENDS_ATTR
from jitflow.ops.flow.steps import DEPTH_ATTR
from jitflow.ops.state.holding import array_of, as_argument, first_resource, hold, unpacked
from jitflow.ops.state.layout import is_reference
from jitflow.ops.state.variables import uninitialised_error
from jitflow.sched.tables import deref_slots
from jitflow.sched.workers import Workers

_LARGE_INPUT = 1 << 15  # elements
_NOT_FOR_HANDLES = "it works on arrays, not on the string handle of an old TensorArray, stack, queue or table"
_ERROR_KINDS: dict[type[Exception], type[errors.OpError]] = {
    MemoryError: errors.ResourceExhaustedError,
    ValueError: errors.InvalidArgumentError,
    IndexError: errors.InvalidArgumentError,
    OverflowError: errors.InvalidArgumentError,
}


class NumpyKernel:
    begins_step = False

    def __init__(self, node: Node, env: Environment) -> None:
        assert node._definition and node._ports
        self.node = node
        self.is_async = node._definition.is_async
        self.is_slow = False  # it has been seen to take too long for the event loop
        self.step_depth: int = node.attrs.get(DEPTH_ATTR, 0)
        self.lends = LENDS_ATTR in node.attrs
        self._may_block = "_may_block" in node.attrs
        self._function = self._bind(node._definition, env)
        self._flatten = node._definition.flatten
        self._readers = input_readers(node)
        self._has_strings = string in node._input_types
        self._derefs = deref_slots(node)
        self._output_types = node._output_types

    def _bind(self, definition: Any, env: Environment) -> Callable[[Sequence[Any]], Any]:
        return definition.bind(self.node.attrs, env)

    def may_be_long(self, handles: Sequence[int]) -> bool:
        return self.is_slow or self._may_block or any(Value(handle).size > _LARGE_INPUT for handle in handles)

    def evaluate(self, inputs: Sequence[Any]) -> list[Any]:
        try:
            return self._flatten(self._function(inputs))
        except Exception as error:
            failure = [self.blame(error)]
        raise failure.pop()

    def run(self, context: int, handles: Sequence[int], outputs: int) -> None:
        """Call the kernel and store its outputs, or raise an error that names the node."""
        try:
            self._store(context, self._flatten(self._function(self._inputs(handles))), outputs)
            return
        except Exception as error:
            failure = [self.blame(error)]
        # Raised out here so that it has no way back to the kernel's frames, whose arrays show memory about to be freed.
        raise failure.pop()  # left in a variable, it would form a cycle with this frame

    def copied_inputs(self, address: int) -> list[Any]:
        """Return copies of the inputs whose handles are at `address`, for an async kernel, which may keep them."""
        try:
            return [x.copy() if isinstance(x, np.ndarray) else x for x in self._inputs(self.handles_at(address))]
        except Exception as error:
            failure = [self.blame(error)]
        raise failure.pop()

    def handles_at(self, address: int) -> list[int]:
        handles: Any = words(address)
        return handles[: len(self.node.inputs)]

    def start(self, inputs: Sequence[Any], threads: Workers) -> Awaitable[Any]:
        """Start an async kernel. One that blocks runs on `threads`."""
        return self._function(inputs)

    def results_of(self, returned: Any) -> list[Any]:
        return self._flatten(returned)

    def lasting(self, results: Sequence[Any]) -> Sequence[Any]:
        """Return results in a form that stays valid when they are not stored at once."""
        return results

    def async_failure(self, error: BaseException, where: str) -> BaseException:
        """Return what the caller gets for an error of `start`, of awaiting that, or of `results_of`."""
        return self.locate(self.blame(error), where) if isinstance(error, Exception) else error

    def locate(self, error: errors.OpError, where: str) -> errors.OpError:
        """Return the kernel's error, with the loop iterations in which it failed."""
        if where:
            error.message = f"{error.message} ({where})"
            error.args = (error.message,)
        return error

    def store(self, context: int, results: Sequence[Any], outputs: int) -> None:
        try:
            self._store(context, results, outputs)
        except Exception as error:
            raise self.blame(error) from None

    def blame(self, error: Exception) -> errors.OpError:
        """Return a new error that names the node, unless the old one names a node that was fused into it."""
        if isinstance(error, errors.OpError):
            if error.node is None:
                return self.node._error(error.message, type(error))
            named = type(error)(error.message, error.node)
            named.__notes__ = list(getattr(error, "__notes__", ()))
            return named
        if isinstance(error, AttributeError) and self._has_strings and hasattr(np.ndarray, error.name or ""):
            return self.node._error(_NOT_FOR_HANDLES, errors.UnimplementedError)
        for python_kind, kind in _ERROR_KINDS.items():
            if isinstance(error, python_kind):
                return self.node._error(str(error) or "out of memory", kind)
        failure = self.node._error(f"its kernel failed: {error!r}", errors.InternalError)
        failure.add_note("".join(traceback.format_exception(error)))
        return failure

    def _inputs(self, handles: Sequence[int]) -> list[Any]:
        for slot in self._derefs:
            if is_reference(handles[slot]):
                raise uninitialised_error(handles[slot])
        return [read(handle) for read, handle in zip(self._readers, handles, strict=False)]

    def _store(self, context: int, results: Sequence[Any], outputs: int) -> None:
        if len(results) != len(self._output_types):
            raise ValueError(f"it gave {len(results)} results in place of {len(self._output_types)}")
        slots = words(outputs)
        for index, dtype in enumerate(self._output_types):
            slots[index] = _new_value(context, results[index], dtype)


def input_readers(node: Node) -> list[Callable[[int], Any]]:
    """Return, for each input, the function that makes the kernel's argument from a value."""
    assert node._definition and node._ports
    readers: list[Callable[[int], Any]] = [to_python] * len(node._input_types)
    if node._definition.reads_packed:
        readers[1] = unpacked
    for slot in node._ports.held_inputs:
        readers[slot] = _held
    if any(dtype.kind == "O" for dtype in node._input_types):
        args = [arg for arg in node._definition.signature.inputs for _ in arg.types(node.attrs)]
        for slot, (arg, dtype) in enumerate(zip(args, node._input_types, strict=True)):
            if dtype.kind != "O" or arg.is_held or arg.is_ref:
                continue
            is_array = arg.type_attr and not node._definition.is_async
            readers[slot] = _handle_array if is_array else first_resource if arg.dtype is resource else as_argument
    return readers


def _held(handle: int) -> Held:
    return Held(retain(handle))


def _handle_array(handle: int) -> Array:
    return array_of(_held(handle))


def _new_value(context: int, item: Any, dtype: DType) -> int:
    """Return a native value as `from_python` does, but let compiled code allocate that of a plain array."""
    if type(item) is np.ndarray and dtype.itemsize and item.dtype is dtype.dtype:
        rank = item.ndim
        dims = rank and ArrayObject(id(item)).dims
        if handle := LOADER.call_service(new_tensor, context, dtype.code, dtype.itemsize, rank, dims):
            array_at(Value(handle).data, item.shape, item.dtype, writable=True)[...] = item
            return handle
    elif type(item) is np.ndarray and dtype.kind == "O":
        item = hold(item, dtype)
    return from_python(context, item, dtype)
