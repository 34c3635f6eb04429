"""The table of mappings, and the one way to apply them.

    @mapping("Squeeze")
    def squeeze(x: Value, axes: Ints | None = None) -> Value: ...

A mapping gets the node's inputs by position, with None for one that is left out, and its attributes by name. So one
parameter serves an operand that an opset turned from an attribute into an input. It gets `opset`, and the number of
`outputs`, if it has such parameters. An input or attribute that it does not name is refused, never ignored, as is
whatever makes it raise `UnimplementedError`. An operator outside the default domain has that before its name.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError, OpError, UnimplementedError
from jitflow.ops.onnx.types import HALVES
from jitflow.ops.onnx.values import Value, cast

F = TypeVar("F", bound=Callable[..., Any])

NEWEST_OPSET = 29  # a later version of an operator may mean something else
_FAMILIES = (
    "arithmetic activations reductions shapes indexing products convolution pooling normalisation resizing sampling "
    "detection quantisation randomness signal text transformers attention"
)
_MAPPINGS: dict[str, Entry] = {}


class Entry(NamedTuple):
    function: Callable[..., Any]
    keeps_halves: bool  # else 16-bit floats are computed in float32, and rounded only where something needs them so


def mapping(names: str, *, keeps_halves: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        _MAPPINGS.update(dict.fromkeys(names.split(), Entry(function, keeps_halves)))
        return function

    return register


@cache
def all_mappings() -> Mapping[str, Entry]:
    for family in _FAMILIES.split():
        importlib.import_module(f"jitflow.ops.onnx.{family}")
    return _MAPPINGS


def expand(
    entry: Entry, inputs: Sequence[Any], attrs: Mapping[str, Any], opset: int, outputs: int, **context: Any
) -> list[Any]:
    """Return the results of a node that has this many outputs."""
    inputs = list(inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    signature = _signature(entry.function)
    extras = {"opset": opset, "outputs": outputs, **context}
    keywords = {**attrs, **{name: value for name, value in extras.items() if name in signature.parameters}}
    _check_arguments(signature, inputs, keywords)
    first = next((x.dtype for x in inputs if isinstance(x, Value) and x.dtype.is_floating), None)
    half = first if first in HALVES and not entry.keeps_halves else None
    try:
        returned = entry.function(*(map(widened, inputs) if half else inputs), **keywords)
    except OpError:
        raise
    except (ValueError, TypeError, IndexError, AttributeError, ArithmeticError) as error:
        raise InvalidArgumentError(f"its inputs and attributes do not go together: {error}") from error
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(results) < outputs:
        raise UnimplementedError(f"{outputs} outputs")
    return [narrowed(y, half) if half and y is not None else y for y in results[:outputs]]


def widened(x: Any) -> Any:
    """Return a 16-bit float as float32, and anything else as it is."""
    if not isinstance(x, Value) or x.dtype not in HALVES:
        return x
    return cast(x, dtypes.float32) if x.wide is None else x.wide


def narrowed(y: Value, dtype: DType) -> Value:
    """Return a float32 result in a 16-bit dtype. The next operator reads it as it was, as in ONNX Runtime."""
    if y.dtype is not dtypes.float32 or dtype not in HALVES:
        return y
    result = cast(y, dtype)
    result.wide = y
    return result


_signature = cache(inspect.signature)


def _check_arguments(signature: inspect.Signature, inputs: list[Any], keywords: Mapping[str, Any]) -> None:
    takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    for name in keywords:
        if name not in signature.parameters and not takes_any:
            raise UnimplementedError(f"the attribute '{name}'")
    try:
        signature.bind(*inputs, **keywords)
    except TypeError as error:
        if "too many" in str(error):
            raise UnimplementedError(f"{len(inputs)} inputs") from None
        raise InvalidArgumentError(str(error)) from None
