"""Each op type as a function of its inputs and attrs by name: `raw_ops.Tile(input=x, multiples=[2])`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitflow.build.attrs import typed_attrs
from jitflow.build.core import apply_op, constant_array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.definition import OpDef
from jitflow.ops.registry import all_ops


def __dir__() -> list[str]:
    return [name for name in all_ops() if not name.startswith("_")]


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_") or name not in all_ops():
        raise AttributeError(f"jitflow has no op of type {name}")
    return partial(_build, all_ops()[name])


def _build(definition: OpDef, /, name: str | None = None, **arguments: Any) -> Any:
    """Gives the node if the op has no output, and else a tensor or a list of them for each output."""
    signature = definition.signature
    inputs: list[Any] = []
    attrs: dict[str, Any] = {}
    names = [arg.name for arg in signature.inputs]
    if set(names) - arguments.keys() or arguments.keys() - {*names, *definition.attr_kinds}:
        raise InvalidArgumentError(f"{definition.name} takes the inputs {names} and attrs {[*definition.attr_kinds]}")
    for arg in signature.inputs:
        value = arguments.pop(arg.name)
        inputs += value if arg.is_list else [value]
        attrs |= {arg.count_attr: len(value)} if arg.count_attr else {}
    attrs |= typed_attrs(definition, {key: _own(value) for key, value in arguments.items() if value is not None})
    node = apply_op(definition.name, inputs, attrs, name)
    tensors = iter(node.outputs)
    results = [
        [next(tensors) for _ in arg.types(node.attrs)] if arg.is_list else next(tensors) for arg in signature.outputs
    ]
    return tuple(results) if len(results) > 1 else results[0] if results else node


def _own(value: Any) -> Any:
    """A later change to the user's array must not reach the graph."""
    return constant_array(value, None) if isinstance(value, np.ndarray) else value
