"""Optimisers, which update variables in place."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.autodiff.gradients import YS_ATTR, gradients
from jitflow.autodiff.sums import ROWS_ATTR
from jitflow.build.context import changed
from jitflow.build.core import (
    Symbol,
    TensorLike,
    apply_op,
    call,
    composite,
    convert_to_tensor,
    outermost,
    shape_attr,
    static_shape,
)
from jitflow.build.graph import Graph
from jitflow.build.scoping import control_dependencies, group, name_scope
from jitflow.build.tensor import Tensor
from jitflow.build.variables import FROZEN_ATTR, INITIALIZER_ATTR, Variable
from jitflow.errors import InvalidArgumentError
from jitflow.graph.node import Node, NodeClass, is_variable
from jitflow.graph.order import ancestors
from jitflow.graph.scopes import is_present
from jitflow.ops.static import compatible, is_known, shape_text


class _State:
    """A variable as the update ops take it: a resource, or the reference of a TensorFlow 1 graph."""

    def __init__(self, variable: Variable | Tensor) -> None:
        self.handle = variable.handle if isinstance(variable, Variable) else variable
        node = getattr(self.handle, "node", None)
        if node is None or not is_variable(node):
            raise InvalidArgumentError(f"an optimiser updates variables, not {variable!r:.60}")
        self.node: Node = node
        self.dtype, self.shape = node.attrs["dtype"], node.attrs["shape"].dims
        self.is_resource = node.op == "VarHandleOp"

    def change(self, op: str, *inputs: Any, **attrs: Any) -> Node:
        return apply_op("Resource" * self.is_resource + op, [self.handle, *inputs], attrs)

    def rows(self, indices: Tensor) -> Tensor:
        if self.is_resource:
            return call("ResourceGather", self.handle, indices, dtype=self.dtype)
        return call("GatherV2", self.handle, indices, 0)

    def zeros_beside(self, name: str) -> _State:
        with outermost(self.handle.graph), changed(prefix="", device=self.node.device):
            name = f"{self.node.name}/{name}"
            if is_known(self.shape):
                zeros = call("Fill", np.array(self.shape, np.int32), np.zeros((), self.dtype), name=f"{name}/zeros")
            else:
                zeros = call("ZerosLike", Variable._of_node(self.node) if self.is_resource else self.handle)
            name = self.handle.graph._unique_name(name)
            if self.is_resource:
                return _State(Variable(zeros, name=name, trainable=False))
            slot = call("VariableV2", dtype=self.dtype, shape=shape_attr(self.shape), name=name, **{FROZEN_ATTR: True})
            apply_op("Assign", [slot, zeros], {INITIALIZER_ATTR: True}, f"{name}/Assign")
            return _State(slot)


class Optimizer:
    """The base of `SGD` and `Adam`. A setting is a number, or a tensor or variable that changes between steps."""

    def __init__(self, learning_rate: TensorLike, name: str) -> None:
        self.learning_rate, self.name = learning_rate, name
        self._slots: dict[tuple[Node, str], _State] = {}

    @composite
    def minimize(self, loss: Tensor, var_list: Iterable[Any] | None = None, name: str | None = None) -> Node:
        """Return the step that lowers `loss`, by default over all the trainable variables that it depends on."""
        return self.apply_gradients(self.compute_gradients(loss, var_list), name)

    @composite
    def compute_gradients(self, loss: Tensor, var_list: Iterable[Any] | None = None) -> list[tuple[Any, Any]]:
        """Return (gradient, variable) pairs. A gradient is None if `loss` does not depend on its variable."""
        if callable(loss):
            raise InvalidArgumentError("the loss must be a tensor; call the function that builds it")
        if var_list is None:
            var_list = _trainable_behind(convert_to_tensor(loss))
        variables = [var_list] if isinstance(var_list, Variable) else list(var_list)
        return list(zip(gradients(loss, variables), variables, strict=True))

    def apply_gradients(self, pairs: Iterable[tuple[TensorLike, Any]], name: str | None = None) -> Node:
        """Return the step for (gradient, variable) pairs. No variable changes until the gradients and loss exist.

        Where a gradient comes only from rows that were gathered, as an embedding's does, only those rows are updated.
        """
        given = [(gradient, _State(variable)) for gradient, variable in pairs if gradient is not None]
        if not given:
            raise InvalidArgumentError("no variable has a gradient: the loss does not depend on any of them")
        graph = given[0][1].handle.graph
        with graph._transaction(), graph, name_scope(name or self.name):
            tensors = [_fitting(gradient, variable) for gradient, variable in given]
            parts = [_rows_of(tensor) or [tensor] for tensor in tensors]
            with control_dependencies([*(each for part in parts for each in part), *_losses(graph, tensors)]):
                ready = group(name="ready")
            with control_dependencies([ready]):
                step = self._begin_step(graph)
                updates = [self._update(variable, part, step) for (_, variable), part in zip(given, parts, strict=True)]
            return group(*(node for nodes in updates for node in nodes), name="step")

    def _update(self, variable: _State, part: Sequence[Tensor], step: Any) -> list[Node]:
        with changed(device=variable.node.device):
            if len(part) == 1:
                return [self._update_all(variable, part[0], step)]
            values, indices = part
            rows, places = apply_op("Unique", [indices]).outputs
            return self._update_rows(
                variable, rows, call("UnsortedSegmentSum", values, places, call("Size", rows)), step
            )

    def _begin_step(self, graph: Graph) -> Any:
        return None

    def _update_all(self, variable: _State, gradient: Tensor, step: Any) -> Node:
        raise NotImplementedError

    def _update_rows(self, variable: _State, rows: Tensor, gradient: Tensor, step: Any) -> list[Node]:
        raise NotImplementedError

    def _slot(self, variable: _State, name: str) -> _State:
        key = variable.node, name
        if key not in self._slots or not is_present(self._slots[key].node):
            self._slots[key] = variable.zeros_beside(f"{self.name}/{name}")
        return self._slots[key]


class SGD(Optimizer):
    """Gradient descent. With `momentum`, the step is along `velocity = momentum * velocity + gradient`."""

    def __init__(
        self, learning_rate: TensorLike = 0.01, momentum: TensorLike = 0.0, nesterov: bool = False, name: str = "SGD"
    ) -> None:
        super().__init__(learning_rate, name)
        _check_fractions(momentum=momentum)
        self.momentum, self.nesterov = momentum, nesterov
        self._has_momentum = isinstance(momentum, Symbol) or momentum != 0

    def _update_all(self, variable: _State, gradient: Tensor, step: None) -> Node:
        rate = _setting(self.learning_rate, variable)
        if not self._has_momentum:
            return variable.change("ApplyGradientDescent", rate, gradient)
        velocity, momentum = self._slot(variable, "velocity"), _setting(self.momentum, variable)
        return variable.change("ApplyMomentum", velocity.handle, rate, gradient, momentum, use_nesterov=self.nesterov)

    def _update_rows(self, variable: _State, rows: Tensor, gradient: Tensor, step: None) -> list[Node]:
        updates = []
        if self._has_momentum:
            slot, momentum = self._slot(variable, "velocity"), _setting(self.momentum, variable)
            velocity = slot.rows(rows) * momentum + gradient
            updates.append(slot.change("ScatterUpdate", rows, velocity))
            gradient = gradient + momentum * velocity if self.nesterov else velocity
        return [*updates, variable.change("ScatterSub", rows, gradient * _setting(self.learning_rate, variable))]


class Adam(Optimizer):
    """Adam, with TensorFlow's placing of `epsilon`."""

    def __init__(
        self,
        learning_rate: TensorLike = 0.001,
        beta_1: TensorLike = 0.9,
        beta_2: TensorLike = 0.999,
        epsilon: TensorLike = 1e-7,
        name: str = "Adam",
    ) -> None:
        super().__init__(learning_rate, name)
        _check_fractions(beta_1=beta_1, beta_2=beta_2)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self._counts: dict[Graph, Variable] = {}

    def _begin_step(self, graph: Graph) -> Tensor:
        """Return the number of this step, from 1."""
        if graph not in self._counts or not is_present(self._counts[graph].handle.node):
            with changed(prefix=""):
                name = graph._unique_name(f"{self.name}/iterations")
                self._counts[graph] = Variable(0, dtypes.int64, name, trainable=False)
        return self._counts[graph].assign_add(1)

    def _settings(self, variable: _State, step: Tensor) -> list[Tensor]:
        given = step, self.learning_rate, self.beta_1, self.beta_2, self.epsilon
        count, rate, beta_1, beta_2, epsilon = (_setting(value, variable) for value in given)
        return [beta_1**count, beta_2**count, rate, beta_1, beta_2, epsilon]

    def _update_all(self, variable: _State, gradient: Tensor, step: Tensor) -> Node:
        slots = (self._slot(variable, name).handle for name in "mv")
        return variable.change("ApplyAdam", *slots, *self._settings(variable, step), gradient)

    def _update_rows(self, variable: _State, rows: Tensor, gradient: Tensor, step: Tensor) -> list[Node]:
        power_1, power_2, rate, beta_1, beta_2, epsilon = self._settings(variable, step)
        means, squares = self._slot(variable, "m"), self._slot(variable, "v")
        mean = beta_1 * means.rows(rows) + (1 - beta_1) * gradient
        square = beta_2 * squares.rows(rows) + (1 - beta_2) * gradient * gradient
        change = rate * call("Sqrt", 1 - power_2) / (1 - power_1) * mean / (call("Sqrt", square) + epsilon)
        return [
            means.change("ScatterUpdate", rows, mean),
            squares.change("ScatterUpdate", rows, square),
            variable.change("ScatterSub", rows, change),
        ]


def _trainable_behind(loss: Tensor) -> list[Any]:
    nodes = sorted((n for n in ancestors([loss.node]) if not n.attrs.get(FROZEN_ATTR)), key=lambda node: node._id)
    resources = [Variable._of_node(node) for node in nodes if node.op == "VarHandleOp"]
    references = [node.outputs[0] for node in nodes if node._node_class is NodeClass.VARIABLE]
    return [each for each in [*resources, *references] if each.dtype.kind in "fc"]


def _fitting(gradient: TensorLike, variable: _State) -> Tensor:
    tensor = convert_to_tensor(gradient, variable.dtype)
    if not compatible(static_shape(tensor), variable.shape):
        raise variable.node._error(
            f"it has shape {shape_text(variable.shape)}, but its gradient {shape_text(tensor.shape)}"
        )
    return tensor


def _rows_of(gradient: Tensor) -> list[Tensor]:
    """Return the values and the indices that a gradient was spread out from, if it was."""
    node = gradient.node
    while node.op in ("Identity", "EnsureShape"):
        node = node.inputs[0].node
    return [gradient.graph._output(*port) for port in node.inputs[:2]] if node.attrs.get(ROWS_ATTR) else []


def _losses(graph: Graph, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return the losses behind the gradients. A gradient need not read every variable that its loss does."""

    def sources(node: Node) -> list[Node]:
        return [] if YS_ATTR in node.attrs else [port.node for port in node.inputs]

    nodes = ancestors([tensor.node for tensor in tensors], sources)
    names = sorted({name for node in nodes for name in node.attrs.get(YS_ATTR, ())})
    losses = [graph[name] for name in names if name.rpartition(":")[0] in graph]
    return [loss for loss in losses if (graph._scope.home(loss._port) or graph._outermost) is graph._scope]


def _setting(value: TensorLike, variable: _State) -> Tensor:
    if isinstance(value, Symbol) and value.dtype is not variable.dtype:
        return call("Cast", value, DstT=variable.dtype)
    return convert_to_tensor(value, variable.dtype)


def _check_fractions(**settings: TensorLike) -> None:
    for name, value in settings.items():
        if not isinstance(value, Symbol) and not 0 <= value < 1:
            raise InvalidArgumentError(f"{name} must be at least 0 and below 1, not {value}")
