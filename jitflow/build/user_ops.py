"""`@jf.op`: a Python function or coroutine as an op."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build.core import Symbol, TensorLike, apply_op, convert_to_tensor, graph_of, is_eager, shape_attr
from jitflow.convert import to_array
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Shape
from jitflow.ops.registry import find_op
from jitflow.ops.user import INPUT_TYPES, OUTPUT_TYPES, Declaration, UserOpDef

_PLAIN_ATTRS = (bool, int, float, str, bytes, DType)


class UserOp:
    """What `@jf.op` gives. Calling it adds a node, or outside any graph calls the function.

    The function itself is `__wrapped__`.
    """

    def __init__(self, definition: UserOpDef) -> None:
        functools.update_wrapper(self, definition.kernel, updated=())
        self.definition, self.name = definition, definition.name

    def __call__(self, *inputs: TensorLike, name: str | None = None, **attrs: Any) -> Any:
        """Return the op's tensor; a list if it was declared with a list of dtypes, or its node if that is empty."""
        if is_eager([inputs, attrs]):
            return self._call_at_once(inputs, attrs)
        if find_op(self.name):
            raise InvalidArgumentError(f"jitflow has an op named {self.name}; give yours another with jf.op(name=...)")
        inputs, attrs = self._arguments(inputs, attrs)
        graph = graph_of(inputs)
        with graph._transaction(), graph:
            tensors = [convert_to_tensor(value) for value in inputs]
            for tensor in tensors:
                _check_is_data(tensor.dtype, self.name)
            # Nodes keep the definition that they were built with, so an op can be defined again.
            known, graph._custom_ops = graph._custom_ops, {**graph._custom_ops, self.name: self.definition}
            try:
                node = apply_op(self.name, tensors, {INPUT_TYPES: tuple(x.dtype for x in tensors), **attrs}, name)
            except BaseException:
                graph._custom_ops = known
                raise
        return (node.outputs or node) if self.definition.declared.gives_list else node.outputs[0]

    def _call_at_once(self, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        """Call the function as a node would: on arrays of its own, and with its results checked and converted."""
        returned = self.definition.kernel(*map(_as_input, inputs), **attrs)
        return self._awaited(returned) if inspect.isawaitable(returned) else self._results(returned)

    async def _awaited(self, call: Awaitable[Any]) -> Any:
        return self._results(await call)

    def _results(self, returned: Any) -> Any:
        results = [np.array(array) if array.ndim else array[()] for array in self.definition.arrays(returned)]
        return (results or None) if self.definition.declared.gives_list else results[0]

    def _arguments(self, inputs: Sequence[Any], named: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the inputs, with the tensors that were given by keyword in their places, and the attrs."""
        parameters = self.definition.parameters
        try:
            parameters.bind(*inputs, **named)
        except TypeError as error:
            raise InvalidArgumentError(f"the op '{self.name}' cannot be called like this: {error}") from None
        for parameter in list(parameters.parameters.values())[len(inputs) :]:
            if parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
                break
            if not isinstance(named.get(parameter.name), Symbol):
                break
            inputs = [*inputs, named.pop(parameter.name)]
        return tuple(inputs), {key: self._attr(key, value) for key, value in named.items()}

    def _attr(self, key: str, value: Any) -> Any:
        if key in (INPUT_TYPES, OUTPUT_TYPES) or key.startswith("_"):
            raise InvalidArgumentError(f"the op '{self.name}' cannot have an attr named '{key}'")
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, _PLAIN_ATTRS):
            return value
        if isinstance(value, list | tuple) and all(isinstance(item, _PLAIN_ATTRS) for item in value):
            return tuple(value)
        if isinstance(value, np.ndarray):
            array = value.copy()
            array.flags.writeable = False
            return array
        raise InvalidArgumentError(
            f"attr '{key}' of the op '{self.name}' must be a number, a string, a dtype, a list of those or an array, "
            f"not {value!r:.60}. Pass tensors by position"
        )

    def __repr__(self) -> str:
        return f"<op {self.name!r} giving {', '.join(map(str, self.definition.declared.dtypes)) or 'nothing'}>"


def op(
    dtype: Any,
    shape: Any = None,
    name: str | None = None,
    stateful: bool = True,
    max_concurrency: int | None = None,
    gradient: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Any]], UserOp]:
    """Make an op of a function that takes and returns NumPy arrays. Keyword arguments become the node's attrs.

    An `async def` runs on the caller's event loop and a plain `def` on a worker thread, both with the caller's context
    variables. A list of dtypes takes a list of shapes, and `[]` means no result. Calls of an op that is not `stateful`
    may be merged or dropped. At most `max_concurrency` calls are under way at once in one Session.
    `gradient(op, *dys)` builds a gradient, or None, for each input, from `op.inputs`, `op.outputs` and `op.attrs`.
    """
    if callable(dtype) and not isinstance(dtype, type):
        raise InvalidArgumentError("jf.op needs the result's dtype, as in @jf.op(jf.float32)")
    gives_list = isinstance(dtype, list | tuple)
    types = [dtypes.as_dtype(each) for each in (dtype if gives_list else [dtype])]
    shapes = _shapes(shape, len(types)) if gives_list else [shape_attr(shape).dims]
    if max_concurrency is not None and not (isinstance(max_concurrency, int | np.integer) and max_concurrency > 0):
        raise InvalidArgumentError(f"max_concurrency must be a positive integer or None, not {max_concurrency!r}")
    declared = Declaration(tuple(types), tuple(shapes), gives_list, stateful, max_concurrency, gradient)

    def define(function: Callable[..., Any]) -> UserOp:
        op_name = name or _name_of(function)
        if not re.fullmatch(r"[A-Za-z0-9][\w.>-]*", op_name, re.ASCII):
            raise InvalidArgumentError(f"an op's name is made of letters, digits and _, so it cannot be {op_name!r}")
        for each in types:
            _check_is_data(each, op_name)
        return UserOp(UserOpDef(op_name, function, declared))

    return define


def _as_input(value: Any) -> Array:
    array = np.array(value)
    return to_array(value, dtypes.string) if array.dtype.kind in "SUT" else array


def _shapes(shapes: Any, count: int) -> list[Shape]:
    if shapes is None:
        return [None] * count
    if not isinstance(shapes, list | tuple) or len(shapes) != count or any(isinstance(s, int) for s in shapes):
        raise InvalidArgumentError(f"an op with {count} dtypes takes a list of {count} shapes, not {shapes!r:.60}")
    return [shape_attr(shape).dims for shape in shapes]


def _name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    return re.sub(r"\W", "", name, flags=re.ASCII).lstrip("_") or "op"


def _check_is_data(dtype: DType, op_name: str) -> None:
    if not dtype.itemsize and dtype is not dtypes.string:
        raise InvalidArgumentError(f"the op '{op_name}' works on arrays, so it cannot take or give a {dtype}")
