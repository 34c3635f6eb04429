"""The builder function of an op type, made from its definition."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from jitflow.build.attrs import typed_attrs
from jitflow.build.core import apply_op, constant_array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.definition import OpDef
from jitflow.ops.signature import Arg

# TensorFlow's Python functions give these inputs and attrs other names than its ops do. Both names are taken.
_PYTHON_NAMES = {
    **{
        op: {"reduction_indices": "axis"} for op in ("All", "Any", "EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum")
    },
    "ExpandDims": {"dim": "axis"},
    "Select": {"t": "x", "e": "y"},
    "Split": {"split_dim": "axis"},
    "SplitV": {"split_dim": "axis"},
    "Squeeze": {"squeeze_dims": "axis"},
    "Where": {"input": "condition"},
}
# Attrs that only advise TensorFlow's own kernels. They are taken, and have no effect.
_HINTS = {"communication_hint", "debug_name", "grad_a", "grad_b", "grad_x", "grad_y", "use_cudnn_on_gpu", "use_locking"}
_ANNOTATIONS = {"Array": "TensorLike", "DType": "DTypeLike", "ShapeAttr": "ShapeLike"}


def raw_builder(definition: OpDef) -> Callable[..., Any]:
    """Return the function that adds a node of this op.

    It gives the node if the op has no output, a tensor or a list for one output, and a named tuple for more.
    """
    outputs = definition.signature.outputs
    several = namedtuple(definition.name, [arg.name for arg in outputs]) if len(outputs) > 1 else None

    def build(*, name: str | None = None, **arguments: Any) -> Any:
        node = apply_op(definition.name, *_inputs_and_attrs(definition, arguments), name)
        tensors = iter(node.outputs)
        results = [[next(tensors) for _ in arg.types(node.attrs)] if arg.is_list else next(tensors) for arg in outputs]
        return several(*results) if several else results[0] if results else node

    build.__name__ = build.__qualname__ = definition.name
    build.__module__, build.__doc__ = "jitflow.raw_ops", _description(definition)
    build.__signature__ = Signature(_parameters(definition))  # type: ignore[attr-defined]
    return build


def _inputs_and_attrs(definition: OpDef, given: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    own_names = {python: own for own, python in _PYTHON_NAMES.get(definition.name, {}).items()}
    arguments = {own_names.get(key, key): value for key, value in given.items()}
    names = [arg.name for arg in definition.signature.inputs]
    if set(names) - arguments.keys() or arguments.keys() - {*names, *definition.attr_kinds, *_HINTS}:
        raise InvalidArgumentError(f"{definition.name} takes the inputs {names} and attrs {[*definition.attr_kinds]}")
    inputs: list[Any] = []
    counts: dict[str, Any] = {}
    for arg in definition.signature.inputs:
        value = arguments[arg.name]
        inputs += value if arg.is_list else [value]
        counts |= {arg.count_attr: len(value)} if arg.count_attr else {}
    attrs = {key: _own(value) for key, value in arguments.items() if key in definition.attr_kinds and value is not None}
    return inputs, counts | typed_attrs(definition, attrs)


def _own(value: Any) -> Any:
    """Return a copy of an array, since a later change to the user's must not reach the graph."""
    return constant_array(value, None) if isinstance(value, np.ndarray) else value


def _parameters(definition: OpDef) -> list[Parameter]:
    """Return the inputs, the attrs that do not follow from them, and the name."""
    inputs, renamed = definition.signature.inputs, _PYTHON_NAMES.get(definition.name, {})
    implied = {name for arg in inputs for name in (arg.type_attr, arg.count_attr, arg.list_attr)}
    entries: list[tuple[str, str, Any]] = [
        (arg.name, "Sequence[TensorLike]" if arg.is_list else "TensorLike", Parameter.empty) for arg in inputs
    ]
    for name, kind in definition.attr_kinds.items():
        if name not in implied:
            default = definition.defaults.get(name, Parameter.empty)
            entries.append((name, _annotation(kind), default.dims if isinstance(default, ShapeAttr) else default))
    return [
        Parameter(renamed.get(name, name), Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, annotation, default in [*entries, ("name", "str | None", None)]
    ]


def _annotation(kind: str) -> str:
    item = kind.removeprefix("tuple[").removesuffix(", ...]")
    return _ANNOTATIONS.get(kind, kind) if item == kind else f"Sequence[{_annotation(item)}]"


def _description(definition: OpDef) -> str:
    signature, renamed = definition.signature, _PYTHON_NAMES.get(definition.name, {})
    inputs = ", ".join(f"{renamed.get(arg.name, arg.name)} ({_type_text(arg)})" for arg in signature.inputs)
    outputs = ", ".join(f"{arg.name} ({_type_text(arg)})" for arg in signature.outputs)
    return f"Takes {inputs or 'no tensor'}. Gives {outputs or 'its node'}."


def _type_text(arg: Arg) -> str:
    return "list of " * arg.is_list + "reference to " * arg.is_ref + str(arg.dtype or arg.type_attr or arg.list_attr)
