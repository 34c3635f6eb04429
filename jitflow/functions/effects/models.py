"""Calls of loaded models and of sessions' callables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jitflow.build import nest
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.promotion import converted
from jitflow.build.ndarray.values import as_traced, traced
from jitflow.build.user_ops import UserOp
from jitflow.dtypes import DType, string
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.effects.host import async_definition
from jitflow.functions.effects.ops import call_op
from jitflow.functions.state.rows import with_arrays
from jitflow.functions.state.values import RETURN, Exit, Outcome
from jitflow.graph.effects import only_reads
from jitflow.model.model import Model
from jitflow.model.optional_inputs import CallableWithDefaults
from jitflow.ops.user import Declaration
from jitflow.session.api.callable import GraphCallable, TensorSpec


def is_model(function: Any) -> bool:
    return isinstance(function, Model | GraphCallable | CallableWithDefaults)


def call_model(interpreter: Interpreter, model: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Trace a call of a model.

    A model is built into the graph where that gives what its own session would. Otherwise an op awaits that.
    """
    args, kwargs = with_arrays(interpreter.settled_deeply((tuple(args), kwargs)))
    if not isinstance(model, Model):
        return _call_through_op(interpreter, model, model.outputs, args, kwargs)
    inputs = dict(zip(model.inputs, args, strict=False)) | kwargs
    if len(inputs) != len(args) + len(kwargs):
        raise TypeError(f"the model takes the inputs {', '.join(model.inputs)}")
    if not interpreter.captures.is_open or (not interpreter.is_catching and _is_as_loaded(interpreter, model)):
        tensors = {key: _fed(value, getattr(model.inputs.get(key), "dtype", None)) for key, value in inputs.items()}
        return {key: traced(tensor) for key, tensor in model.apply(**tensors).items()}
    outputs = {key: TensorSpec(key, tensor.dtype, tensor.shape) for key, tensor in model.outputs.items()}
    name = model._stored.default_name
    return _call_through_op(interpreter, model, outputs if name is None else model.signatures[name].outputs, (), inputs)


def _is_as_loaded(interpreter: Interpreter, model: Model) -> bool:
    """Return whether the model's state is, and will stay, that of its files. A guard notices if that changes."""
    name = model._stored.default_name
    plan = getattr(model.signatures[name], "_plan", None) if name is not None else None
    if model._overridden_ops or (plan and not only_reads(plan.graph.nodes)) or not model._is_as_loaded():
        return False
    interpreter.captures.guards.require(interpreter.captures.guards.constant(model), Model._is_as_loaded)
    return True


def _fed(value: Any, dtype: DType | None) -> Any:
    if dtype is None or dtype is string:
        return value.tensor if hasattr(value, "tensor") else value
    x = as_traced(value)
    if dtype.kind in "iu" and x.dtype.kind not in "biu":
        raise ConversionError(f"this input of the model takes {dtype}; convert the value with astype")
    return converted(x, dtype.dtype).tensor


def _call_through_op(
    interpreter: Interpreter, model: Callable[..., Any], outputs: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    specs: list[TensorSpec] = []
    places = _numbered(outputs, specs)
    count, keys = len(args), list(kwargs)

    async def run(*arrays: Any) -> list[Any]:
        results = await model(*arrays[:count], **dict(zip(keys, arrays[count:], strict=True)))
        return [leaf for leaf in nest.flatten(results) if leaf is not None]

    declared = Declaration(tuple(spec.dtype for spec in specs), tuple(spec.shape for spec in specs), True)
    op = UserOp(async_definition(interpreter.graph, "model", run, declared))
    result = call_op(interpreter, op, [*args, *kwargs.values()], {"name": "model"})
    values = result.exits[RETURN].stack[0] if isinstance(result, Outcome) else result
    arranged = nest.map_leaves(lambda place: None if place is None else values[place], places)
    if isinstance(result, Outcome):
        return Outcome(result.exits | {RETURN: Exit(result.exits[RETURN].flag, (arranged,))})
    return arranged


def _numbered(outputs: Any, specs: list[TensorSpec]) -> Any:
    """Return the outputs with each spec replaced by its place in `specs`, to which it is added."""
    if isinstance(outputs, TensorSpec):
        specs.append(outputs)
        return len(specs) - 1
    if isinstance(outputs, dict):
        return {key: _numbered(item, specs) for key, item in outputs.items()}
    return None if outputs is None else nest.rebuild(outputs, [_numbered(item, specs) for item in outputs])
