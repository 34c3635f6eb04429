"""Nodes whose kernel is a closure that the conversion makes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitflow.build.core import apply_op
from jitflow.build.graph import Graph
from jitflow.build.ndarray.values import Kind, Traced, Typing, as_traced
from jitflow.dtypes import as_dtype
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.state.packing import Packer
from jitflow.graph.node import Node
from jitflow.kernels.choice import Choice, OpDefWithChoice
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import OpDef
from jitflow.ops.environment import Environment
from jitflow.ops.signature import Arg, Signature
from jitflow.ops.static import Static
from jitflow.ops.traits import Effect
from jitflow.ops.user import INPUT_TYPES, Declaration, UserOpDef

BOOL, INT = (Kind(np.dtype(kind), 0, Typing.PYTHON) for kind in (bool, np.int64))


class HostOpDef(OpDefWithChoice):
    """Unlike a user's op it is called in line, so a compiled loop that holds one stays compiled."""

    def __init__(
        self,
        name: str,
        kernel: Callable[[Sequence[Any]], Sequence[Any]],
        kinds: Sequence[Kind],
        choice: Choice | None = None,
    ) -> None:
        outputs = tuple(Arg(f"output_{index}", as_dtype(kind.dtype)) for index, kind in enumerate(kinds))
        signature = Signature((Arg("inputs", list_attr=INPUT_TYPES),), outputs, {})
        super().__init__(name, signature, "", kernel, traits={"effect": Effect.CONTAINER})
        self._kinds, self.choice = kinds, choice

    def bind(self, attrs: Attrs, env: Environment | None = None) -> Callable[[Sequence[Any]], Any]:
        return self.kernel

    def flatten(self, result: Any) -> list[Any]:
        return [np.asarray(item, kind.dtype) for item, kind in zip(result, self._kinds, strict=True)]

    def infer(self, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
        return [Static(shape_of_kind(kind)) for kind in self._kinds]


def shape_of_kind(kind: Kind) -> tuple[None, ...] | None:
    return None if kind.ndim is None else (None,) * kind.ndim


def _free_name(graph: Graph, name: str) -> str:
    return f"{name}.{len(graph._custom_ops)}"


def add_op(graph: Graph, definition: OpDef, inputs: Sequence[Any], attrs: Attrs, name: str) -> Node:
    """Add a node of an op that only this graph knows."""
    tensors = [as_traced(value).tensor for value in inputs]
    graph._custom_ops = {**graph._custom_ops, definition.name: definition}
    return apply_op(definition.name, tensors, {INPUT_TYPES: tuple(x.dtype for x in tensors), **attrs}, name)


def host_node(
    interpreter: Interpreter,
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kinds: Sequence[Kind] = (),
    define: Callable[..., HostOpDef] = HostOpDef,
    leading: Sequence[Traced] = (),
) -> Node:
    """Add a node that calls `function` with the Python values of `args`. It returns a result for each of `kinds`.

    The `leading` inputs are for a native kernel, which `define` gives the op.
    """
    packer = Packer(interpreter.heap, interpreter.captures)
    unpack, skipped = packer.pack(tuple(args)), len(leading)

    def kernel(arrays: Sequence[Any]) -> Sequence[Any]:
        return function(*unpack([np.array(array) for array in arrays[skipped:]])) or ()

    graph = interpreter.graph
    return add_op(graph, define(_free_name(graph, name), kernel, kinds), [*leading, *packer.tensors], {}, name)


def async_definition(graph: Graph, name: str, function: Callable[..., Any], declared: Declaration) -> UserOpDef:
    return UserOpDef(_free_name(graph, name), function, declared)


def async_node(
    graph: Graph, name: str, function: Callable[..., Any], inputs: Sequence[Any], kinds: Sequence[Kind] = ()
) -> Node:
    """Add a node that awaits `function` on the event loop."""
    types, shapes = tuple(as_dtype(kind.dtype) for kind in kinds), tuple(map(shape_of_kind, kinds))
    return add_op(graph, async_definition(graph, name, function, Declaration(types, shapes, True)), inputs, {}, name)


def results_of(node: Node, kinds: Sequence[Kind]) -> list[Traced]:
    return [Traced(tensor, kind) for tensor, kind in zip(node.outputs, kinds, strict=True)]


def evaluated(interpreter: Interpreter, function: Callable[[Any], Any], value: Any, kind: Kind) -> Traced:
    """Return `function` of a value that only Python can make, such as a caught exception."""
    return results_of(host_node(interpreter, "evaluate", lambda made: [function(made)], [value], [kind]), [kind])[0]
