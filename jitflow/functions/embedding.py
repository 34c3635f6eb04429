"""Builds a function into the graph of the tensors that it is called on."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.build.context import changed
from jitflow.build.control_flow import cond
from jitflow.build.core import call
from jitflow.build.graph import Graph
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.promotion import promoted
from jitflow.build.ndarray.values import Traced, as_traced
from jitflow.build.tensor import Tensor
from jitflow.build.utilities import Assert
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.conversion import Attempt, Style, convert
from jitflow.functions.effects.order import in_order, nodes_of
from jitflow.functions.state.heap import Contents, blank_like, contents_of, fill, tuple_like
from jitflow.functions.state.kinds import kind_of
from jitflow.functions.state.rows import rows_in
from jitflow.functions.state.values import RAISE, RETURN, Choice, Deferred, Outcome, Record, negated


def build(graph: Graph, function: Any, style: Style, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return the function's result with a tensor for each array and number; or a node, if it only has effects."""
    if style not in (Style.PLAIN, Style.COROUTINE):
        raise ConversionError("a generator cannot be built into a graph; call it on arrays")
    return convert(graph, function, style, args, kwargs, None, finish)


def finish(attempt: Attempt) -> Any:
    interpreter, result = attempt.interpreter, attempt.result
    for array, place in interpreter.captures.arrays:
        if array.stale or array.contents is not interpreter.heap.inputs[id(array)][1].contents:
            raise ConversionError(f"`{place.label}` is changed in place, which a graph cannot pass on; change a copy")
    if isinstance(result, Outcome):
        flag, (exception,), _ = result.exits[RAISE]
        in_order(interpreter, lambda: Assert(as_traced(negated(flag)).tensor, _message(exception), summarize=10))
        result = result.exits[RETURN].stack[0] if RETURN in result.exits else None
    effects = nodes_of(interpreter.tokens)
    return effects[0] if result is None and effects else _as_tensors(interpreter, result, effects)


def _message(value: Any) -> list[Any]:
    """Return the texts and tensors from which an exception would be made."""
    if isinstance(value, Choice):
        return [part for at, (_, each) in enumerate(value.alternatives) for part in ["or"] * bool(at) + _message(each)]
    if isinstance(value, Deferred):
        where = [f"at {line.file}, line {line.number}" for line in value.site.item[-1:]]
        name = [value.kind.__name__] if where and value.kind else []
        return [*name, *where, *(part for each in value.args for part in _message(each))]
    return [value.tensor] if isinstance(value, Traced) else [value] if isinstance(value, str) and value else []


def _as_tensors(interpreter: Interpreter, value: Any, effects: tuple[Any, ...]) -> Any:
    if isinstance(value, Choice) or kind_of(value) or rows_in(value):
        tensor = _tensor(value)
        with changed(controls=effects):
            return call("Identity", tensor) if effects else tensor
    if isinstance(value, tuple):
        return tuple_like(value, [_as_tensors(interpreter, item, effects) for item in value])
    if isinstance(value, Record):
        raise ConversionError("only arrays, numbers and nests of those can be results in a graph")
    if not interpreter.heap.is_mutable(interpreter.settled(value)):
        return value
    made, (keys, items) = blank_like(value), contents_of(value)
    fill(made, Contents(keys, tuple([_as_tensors(interpreter, item, effects) for item in items])))
    return made


def _tensor(value: Any) -> Tensor:
    if rows := rows_in(value):
        return rows.as_array().tensor
    if not isinstance(value, Choice):
        return as_traced(value).tensor
    flags, alternatives = zip(*value.alternatives, strict=True)
    if not all(map(kind_of, alternatives)):
        raise ConversionError("in a graph, the result must be arrays and numbers of the same structure on every path")
    *firsts, result = [x.tensor for x in promoted(*[np.asarray(x) if type(x) is bool else x for x in alternatives])]
    for flag, tensor in zip(flags, firsts, strict=False):
        result = cond(as_traced(flag).tensor, lambda: tensor, lambda: result)  # noqa: B023
    return result
