"""NumPy's spelling on the tensors and variables of a graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitflow.build import nest
from jitflow.build.core import Symbol, assume_rank, graph_of
from jitflow.build.ndarray import methods
from jitflow.build.ndarray.dispatch import BUILDERS, ConversionError, name_of
from jitflow.build.ndarray.operators import UFUNC_OF_OPERATOR
from jitflow.build.ndarray.values import Kind, Traced, apply, constant
from jitflow.errors import InvalidArgumentError, OpError, UnimplementedError

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_REFLECTED = {
    ufunc: f"__{_MIRRORED.get(name, f'r{name}')}__" for name, ufunc in UFUNC_OF_OPERATOR.items() if ufunc.nin == 2
}


def call_function(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Return the tensors for a call of a NumPy function."""
    if function not in BUILDERS:
        raise UnimplementedError(f"{name_of(function)} is not supported on tensors; use other functions, or a @jf.op")
    return _on_traced(partial(apply, function), *args, **kwargs)


def call_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if method != "__call__":
        return call_function(getattr(ufunc, method), *inputs, **options)
    if ufunc in _REFLECTED and not options and isinstance(inputs[0], np.ndarray | np.generic):
        return getattr(inputs[1], _REFLECTED[ufunc])(
            inputs[0]
        )  # as in `array + tensor`, which keeps the tensor's dtype
    return call_function(ufunc, *inputs, **options)


def apply_operator(name: str, *operands: Any) -> Any:
    """Return an operator's result under NumPy's rules, or None if they refuse it too."""
    try:
        return call_function(UFUNC_OF_OPERATOR[name], *operands)
    except (OpError, TypeError, ValueError, OverflowError):
        return None


def attribute(tensor: Symbol, name: str) -> Any:
    """Return an attribute or a method of arrays for a tensor, or None if they have none of that name."""
    if name in methods.ATTRIBUTES:
        return _on_traced(methods.ATTRIBUTES[name], tensor)
    return partial(call_function, methods.METHODS[name], tensor) if name in methods.METHODS and name != "item" else None


def _on_traced(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    graph, given = graph_of([args, kwargs]), list[tuple[Traced, Any]]()

    def as_traced(value: Any) -> Any:
        if isinstance(value, Symbol):
            tensor = value._read()
            given.append((made := Traced(tensor, Kind(tensor.dtype.dtype, assume_rank(tensor))), tensor))
            return made
        if isinstance(value, np.ndarray) and value.ndim:
            given.append((made := constant(value), value))
            return made
        return value

    with graph._transaction(), graph:
        args, kwargs = nest.map_leaves(as_traced, (args, kwargs))
        try:
            result = function(*args, **kwargs)
        except ConversionError as error:
            raise UnimplementedError(error.message) from None
        if any(made.contents is not original for made, original in given):
            raise InvalidArgumentError("nothing can be changed in place in a graph; use the result, or a @jf.function")
        return nest.map_leaves(lambda leaf: leaf.tensor if isinstance(leaf, Traced) else leaf, result)
