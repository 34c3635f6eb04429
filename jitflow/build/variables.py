"""Variables: state that lasts from run to run."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from jitflow.build.context import CURRENT, changed
from jitflow.build.core import (
    DTypeLike,
    TensorLike,
    apply_op,
    call,
    convert_to_tensor,
    graph_of,
    may_yet_fit,
    outermost,
    shape_attr,
    static_shape,
    user_line,
)
from jitflow.build.tensor import Operand, Tensor
from jitflow.build.utilities import get_static_value
from jitflow.errors import InvalidArgumentError
from jitflow.graph.node import Node
from jitflow.ops.attrs import Shape
from jitflow.ops.static import compatible, is_known, shape_text

INITIALIZER_ATTR = "_jitflow_init"
FROZEN_ATTR = "_jitflow_frozen"  # marks a variable that is not trainable
OPTIONAL_ATTR = "_jitflow_optional"  # marks a variable that its model's own checkpoint lacks, so others may too
_LIKE_THE_VALUE: Any = object()


class Variable(Operand):
    """A value that a `Session` keeps between runs. It starts at `value`: an array, a tensor, or a function for one.

    Each op that takes the variable reads it anew. One that is made inside a loop or a branch is built outside it.
    """

    handle: Tensor

    def __init__(
        self,
        value: TensorLike = None,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        trainable: bool = True,
        *,
        shape: Any = _LIKE_THE_VALUE,
        initial_value: TensorLike = None,
    ) -> None:
        if (value is None) == (initial_value is None):
            raise InvalidArgumentError("a variable needs one initial value, given as value or as initial_value")
        value = initial_value if value is None else value
        graph = graph_of([value])
        value = _lifted(value) if isinstance(value, Tensor) else value
        with outermost(graph):
            full_name = graph._unique_scope_name(CURRENT.get().prefix + (name or "Variable"))
            with changed(prefix=f"{full_name}/"):
                initial = convert_to_tensor(value() if callable(value) else value, dtype, "initial_value")
            declared = shape_attr(static_shape(initial) if shape is _LIKE_THE_VALUE else shape)
            attrs = {"dtype": initial.dtype, "shape": declared, "shared_name": full_name}
            with changed(prefix=""):
                self._wrap(apply_op("VarHandleOp", [], attrs | ({} if trainable else {FROZEN_ATTR: True}), full_name))
                self._update("AssignVariableOp", initial, f"{full_name}/Assign", **{INITIALIZER_ATTR: True})
            self._fetched()
            warn_if_renamed("variable", name, self.handle.node)

    @classmethod
    def _of_node(cls, node: Node) -> Variable:
        """Return the variable that a VarHandleOp stands for."""
        known = graph_of([node])._variable_objects
        return known[node] if node in known else cls.__new__(cls)._wrap(node)

    def _wrap(self, node: Node) -> Variable:
        self.graph = graph_of([node])
        self.handle = self.graph._output(node, 0)
        self.dtype = node.attrs["dtype"]
        self.graph._variable_objects[node] = self
        return self

    @property
    def name(self) -> str:
        """Return the name of its handle, as in "weights:0". Checkpoints store it without the ":0"."""
        return self.handle.name

    @property
    def shape(self) -> Shape:
        """Return the shape that every value of the variable has, with None for what may vary."""
        return self.handle.node.attrs["shape"].dims

    @property
    def trainable(self) -> bool:
        """Return whether an optimiser updates it when given no `var_list`."""
        return not self.handle.node.attrs.get(FROZEN_ATTR)

    @property
    def device(self) -> str:
        """Return the device that was asked for, or an empty string."""
        return self.handle.device

    @property
    def initializer(self) -> Node:
        """Return the node that sets the initial value. A `Session` runs it unasked; run it again to start over."""
        return self.graph._node(f"{self.handle.node.name}/Assign")

    @property
    def _fetch_name(self) -> str:
        """Return the name of the tensor that is fetched for this variable."""
        return self._fetched().name

    def read_value(self, name: str | None = None) -> Tensor:
        """Return the value at this point among the uses of the variable."""
        with self._beside():
            return call("ReadVariableOp", self.handle, dtype=self.dtype, name=name)

    def assign(self, value: TensorLike, *, name: str | None = None, read_value: bool = True) -> Any:
        """Set the variable. Gives its new value or, without `read_value`, just the node that sets it."""
        return self._change("AssignVariableOp", value, name, read_value)

    def assign_add(self, delta: TensorLike, *, name: str | None = None, read_value: bool = True) -> Any:
        """Add to the variable in one step. Return what `assign` does."""
        return self._change("AssignAddVariableOp", delta, name, read_value)

    def assign_sub(self, delta: TensorLike, *, name: str | None = None, read_value: bool = True) -> Any:
        """Subtract from the variable in one step. Return what `assign` does."""
        return self._change("AssignSubVariableOp", delta, name, read_value)

    def scatter_nd_update(self, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Tensor:
        """Set the slices at the points along the last axis of `indices`. Gives the new value."""
        return self._scatter("ResourceScatterNdUpdate", indices, updates, name)

    def scatter_nd_add(self, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Tensor:
        """Work like `scatter_nd_update`, but add."""
        return self._scatter("ResourceScatterNdAdd", indices, updates, name)

    def scatter_nd_sub(self, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Tensor:
        """Work like `scatter_nd_update`, but subtract."""
        return self._scatter("ResourceScatterNdSub", indices, updates, name)

    def sparse_read(self, indices: TensorLike, name: str | None = None) -> Tensor:
        """Return some rows of the variable, with no read of the others."""
        with self._beside():
            return call("ResourceGather", self.handle, indices, dtype=self.dtype, name=name)

    def _read(self) -> Tensor:
        return self.read_value()

    def _fetched(self) -> Tensor:
        name = f"{self.handle.node.name}/Read/ReadVariableOp"
        if name in self.graph and self.graph._outermost.home(self.graph._node(name)):  # it was imported into a loop
            name += "/outermost"
        if name in self.graph:
            return self.graph[f"{name}:0"]
        with outermost(self.graph), changed(prefix=""):
            return self.read_value(name)

    @contextmanager
    def _beside(self) -> Iterator[None]:
        """Place new ops where the variable is, whatever device is current."""
        with self.graph._transaction(), self.graph, changed(device=self.device, colocated=()):
            yield

    def _update(self, op: str, value: TensorLike, name: str | None, **attrs: Any) -> Node:
        tensor = convert_to_tensor(value, self.dtype)
        if not compatible(static_shape(tensor), self.shape) and not may_yet_fit(self.graph, [tensor._port]):
            given, own = shape_text(static_shape(tensor)), shape_text(self.shape)
            raise self.handle.node._error(f"a value of shape {given} does not fit a variable of shape {own}")
        # Static shapes rest on the declared one, so an assignment must not get round it.
        if op == "AssignVariableOp" and is_known(self.shape):
            attrs["validate_shape"] = INITIALIZER_ATTR not in attrs
        elif op == "AssignVariableOp" and self.shape is not None:
            tensor = call("EnsureShape", tensor, shape=shape_attr(self.shape))
        return apply_op(op, [self.handle, tensor], attrs, name)

    def _change(self, op: str, value: TensorLike, name: str | None, read_value: bool) -> Any:
        with self._beside():
            node = self._update(op, value, None if read_value else name)
            return self._read_after(node, name) if read_value else node

    def _scatter(self, op: str, indices: TensorLike, updates: TensorLike, name: str | None) -> Tensor:
        with self._beside():
            return self._read_after(apply_op(op, [self.handle, indices, convert_to_tensor(updates, self.dtype)]), name)

    def _read_after(self, update: Node, name: str | None) -> Tensor:
        with changed(controls=(update,)):
            return self.read_value(name)

    def _refuse_in_place(self, _: TensorLike) -> NoReturn:
        raise InvalidArgumentError(
            f"an operator such as += would leave the variable '{self.name}' as it is, and rebind its Python name to a "
            "tensor; use assign, assign_add or assign_sub, or write `total = variable + value`",
            self.handle.node.name,
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _refuse_in_place

    def __repr__(self) -> str:
        return f"<Variable {self.name!r} shape={self.shape} dtype={self.dtype}>"


def warn_if_renamed(kind: str, name: str | None, node: Node) -> None:
    """Warn if a node did not get the name that was asked for.

    Re-running a notebook cell reuses names, after which the old name no longer means the new node.
    """
    if name and not f"/{node.name}".endswith(f"/{name}"):
        message = f"the graph already has something named '{name}', so this {kind} is named '{node.name}'"
        warnings.warn_explicit(message, UserWarning, *user_line())


def _lifted(value: Tensor) -> Any:
    """Return an initial value in a form that can be used outside the loop or branch that it was built in."""
    home = value.graph._scope.home(value._port)
    if home is None:
        return value
    known = get_static_value(value)
    if known is None:
        raise InvalidArgumentError(
            f"a variable's initial value cannot be '{value.name}', which is computed in {home.description}; "
            "make the variable outside it, or pass a function that builds the value",
            value.node.name,
        )
    return known
