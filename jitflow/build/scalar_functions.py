"""`jf.elementwise`: an op from a scalar Python function."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, overload

from jitflow import dtypes
from jitflow.build.core import (
    DTypeLike,
    Symbol,
    TensorLike,
    call,
    composite,
    convert_alike,
    convert_to_tensor,
    graph_of,
)
from jitflow.build.graph import Graph
from jitflow.build.tensor import Tensor
from jitflow.errors import InvalidArgumentError
from jitflow.ops.maths.snapshot import Snapshot
from jitflow.ops.maths.user_functions import NamedFunctionDef


class ElementwiseOp:
    """Calling it on tensors adds the op to their graph. `py_func` is the plain function."""

    def __init__(self, function: Callable[..., Any], dtype: DTypeLike | None = None, name: str | None = None) -> None:
        function = getattr(function, "py_func", function)
        if not inspect.isfunction(function) or inspect.iscoroutinefunction(function):
            raise InvalidArgumentError(f"jf.elementwise takes a plain Python function, not {function!r:.60}")
        update_wrapper(self, function)
        self.py_func = function
        self.name = name or function.__name__.strip("<>")
        self._dtype = None if dtype is None else dtypes.as_dtype(dtype)

    @property
    def definition(self) -> NamedFunctionDef:
        return NamedFunctionDef.of(self.name, Snapshot.of(self.py_func))

    @composite
    def __call__(self, *inputs: TensorLike, name: str | None = None) -> Tensor:
        try:
            inspect.signature(self.py_func).bind(*inputs)
        except TypeError as error:
            raise InvalidArgumentError(f"{self.name} cannot be called with {len(inputs)} tensors: {error}") from None
        if not inputs:
            raise InvalidArgumentError(f"{self.name} needs at least one tensor")
        symbols = [x for x in inputs if isinstance(x, Symbol)]
        floats = [x for x in symbols if x.dtype.is_floating]
        tensors = [
            convert_alike(floats[0], x)[1] if floats and type(x) is float else convert_to_tensor(x) for x in inputs
        ]
        usual = max((x.dtype for x in symbols or tensors), key=lambda dtype: ("buifc".find(dtype.kind), dtype.itemsize))
        return call(self._op_in(graph_of(tensors)), *tensors, name=name, Tout=self._dtype or usual)

    def _op_in(self, graph: Graph) -> str:
        """Return the op's name, with a suffix if another function, or this one's earlier state, has it."""
        function = Snapshot.of(self.py_func)
        for number in itertools.count():
            name = f"{self.name}_{number}" if number else self.name
            taken = graph._find_op(name) or graph._custom_ops.setdefault(name, NamedFunctionDef.of(name, function))
            if isinstance(taken, NamedFunctionDef) and taken.function == function:
                break
        return name


@overload
def elementwise(
    function: Callable[..., Any], *, dtype: DTypeLike | None = None, name: str | None = None
) -> ElementwiseOp: ...
@overload
def elementwise(
    *, dtype: DTypeLike | None = None, name: str | None = None
) -> Callable[[Callable[..., Any]], ElementwiseOp]: ...
def elementwise(
    function: Callable[..., Any] | None = None, *, dtype: DTypeLike | None = None, name: str | None = None
) -> Any:
    """Make an op that applies a scalar function to each element of tensors, which broadcast together.

        @jf.elementwise
        def huber(x, delta):
            return 0.5 * x * x if abs(x) <= delta else delta * (abs(x) - 0.5 * delta)

    In every tier it gives what Python gives on Python's own numbers, and fails the run where Python raises. It is
    compiled and fused with the ops around it. It must be pure, and may branch, loop, and use `math`, NumPy's scalar
    functions and other such functions. It sees its globals as they were when the op was built. By default the result
    has the widest input's dtype.
    """
    return partial(ElementwiseOp, dtype=dtype, name=name) if function is None else ElementwiseOp(function, dtype, name)
