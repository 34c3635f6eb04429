"""`jf.gradients`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitflow.autodiff.activity import active_nodes, active_ports
from jitflow.autodiff.backward import Backward
from jitflow.autodiff.building import Built, value_dtype
from jitflow.autodiff.calls import opened
from jitflow.autodiff.control_flow import RecoveredScopes, lineage
from jitflow.build.context import CURRENT, changed
from jitflow.build.core import (
    TensorLike,
    composite,
    control_node,
    convert_to_tensor,
    graph_of,
    shape_attr,
    static_shape,
)
from jitflow.build.graph import Graph
from jitflow.build.tensor import Tensor
from jitflow.build.variables import Variable
from jitflow.errors import InvalidArgumentError
from jitflow.graph.node import Node, Port
from jitflow.graph.order import ancestors
from jitflow.ops.gradients.terms import ops
from jitflow.ops.static import compatible, shape_text

YS_ATTR = "_jitflow_gradient_of"  # on each result: the names of the ys, which an optimiser's step waits for


@composite
def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    *,
    stop_gradients: Any = (),
    unconnected_gradients: str = "none",
) -> list[Any]:
    """Return, for each of `xs`, tensors or variables, the derivative of the sum of all the elements of `ys`.

    `grad_ys` weighs those elements. `stop_gradients` are tensors to hold constant. An x that no y depends on gets None,
    or zeros with `unconnected_gradients="zero"`. Inside a loop's body, the derivative is that of one iteration.
    """
    if unconnected_gradients not in ("none", "zero"):
        raise InvalidArgumentError(f"unconnected_gradients must be 'none' or 'zero', not {unconnected_gradients!r}")
    graph, context = graph_of([]), CURRENT.get()
    outputs = [_port(graph, y.read_value() if isinstance(y, Variable) else y) for y in _listed(ys)]
    inputs, stops = [_port(graph, x) for x in _listed(xs)], {_port(graph, each) for each in _listed(stop_gradients)}
    weights = [None] * len(outputs) if grad_ys is None else _listed(grad_ys) if _is_list(ys) else _single(grad_ys)
    if len(weights) != len(outputs):
        raise InvalidArgumentError(f"there are {len(weights)} grad_ys for {len(outputs)} ys")
    name, scopes = graph._unique_scope_name(context.prefix + name), RecoveredScopes(graph)
    with (
        graph._provisional.opened(),
        changed(prefix=f"{name}/", controls=()),
        opened(graph, lambda: active_nodes(active_ports(outputs, inputs, stops), stops)),
        scopes.recovered(ancestors([port.node for port in outputs + inputs])),
    ):
        active = active_ports(outputs, inputs, stops)
        backward = Backward(scopes, active, name, stops)
        for y, weight in zip(outputs, weights, strict=True):
            if y in active:
                _seed(backward, graph._output(*y), weight, context.controls)
        backward.sweep(outputs)
        wants_zeros, attrs = unconnected_gradients == "zero", {YS_ATTR: tuple(y.name for y in outputs)}
        return [_result(backward, x, attrs) if backward.sums.has(x) or wants_zeros else None for x in inputs]


def _seed(backward: Backward, y: Tensor, weight: TensorLike, controls: Sequence[Node]) -> None:
    scope, forward = backward.tape.mirror_of(y._port), backward.builder.forward(y._port)
    if weight is None:
        seed = ops.Fill(forward.shape, np.ones((), value_dtype(y._port)))
    else:
        given = convert_to_tensor(weight, y.dtype)
        if not compatible(static_shape(given), static_shape(y)):
            raise y.node._error(f"it has shape {shape_text(y.shape)}, but its grad_ys has {shape_text(given.shape)}")
        seed = Built(given._port)
    port = backward.builder.port(scope, seed)
    with y.graph._building_in(scope):
        waits = (*controls, *([control_node(y)] if backward.uses_arrays else []))
    with changed(controls=waits):
        backward.sums.add(y._port, scope, Built(backward.tape.add(scope, "Identity", port)))


def _result(backward: Backward, x: Port, attrs: dict[str, Any]) -> Tensor:
    scope, dims = backward.tape.mirror_of(x), backward.tape.dims(x)
    total = backward.builder.tensor(scope, backward.sums.total(x))
    if dims is not None and static_shape(total) != dims:
        total = backward.builder.tensor(scope, ops.EnsureShape(total, shape=shape_attr(dims)))
    return backward.builder.tensor(scope, ops.Identity(total, **attrs))


def _port(graph: Graph, value: Any) -> Port:
    tensor = value.handle if isinstance(value, Variable) else value
    if not isinstance(tensor, Tensor):
        raise InvalidArgumentError(f"gradients are of tensors and variables, not of a {type(value).__name__}")
    if tensor.graph is not graph:
        raise InvalidArgumentError(f"{value!r} belongs to another graph")
    home = graph._outermost.home(tensor._port)
    if home and home not in lineage(graph._scope):
        raise tensor.node._error(f"it belongs to {home.description}, so take the gradient there")
    return tensor._port


def _is_list(values: Any) -> bool:
    return isinstance(values, list | tuple)


def _listed(values: Any) -> list[Any]:
    return list(values) if _is_list(values) else [values]


def _single(weight: Any) -> list[Any]:
    """Return a lone y's grad_ys as a list. It may be in one, as in TensorFlow, but a list of numbers is one value."""
    is_wrapped = _is_list(weight) and len(weight) == 1 and not isinstance(weight[0], int | float | complex | list)
    return list(weight) if is_wrapped else [weight]
