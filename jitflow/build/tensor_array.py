"""TensorArrays: a list of tensors that a loop fills or reads."""

from __future__ import annotations

import copy
import warnings
import weakref
from functools import partial, reduce

from jitflow import dtypes
from jitflow.build.context import CURRENT
from jitflow.build.core import (
    DTypeLike,
    GraphBound,
    ShapeLike,
    TensorLike,
    apply_op,
    call,
    composite,
    convert_to_tensor,
    graph_of,
    may_yet_fit,
    shape_attr,
    static_shape,
    user_line,
)
from jitflow.build.provisional_shape import ProvisionalShape
from jitflow.build.shapes import spread, static_of
from jitflow.build.tensor import Tensor
from jitflow.graph.node import Node
from jitflow.graph.scopes import is_present
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.static import compatible, either, shape_text, unify


class TensorArray(GraphBound):
    """A list of tensors of one dtype. Each element is written once.

    A method that changes the array gives a new `TensorArray`; go on with that one, and pass it through loops.
    With `infer_shape`, all elements have one shape. Unlike in TensorFlow 1, reading an element keeps it by default.
    """

    def __init__(
        self,
        dtype: DTypeLike,
        size: TensorLike = 0,
        dynamic_size: bool = False,
        clear_after_read: bool = False,
        *,
        infer_shape: bool = True,
        element_shape: ShapeLike = None,
        name: str | None = None,
    ) -> None:
        self.graph = graph_of([size])
        self.dtype = dtypes.as_dtype(dtype)
        self.dynamic_size = bool(dynamic_size)
        attrs = {
            "dtype": self.dtype,
            "element_shape": shape_attr(element_shape),
            "dynamic_size": self.dynamic_size,
            "clear_after_read": bool(clear_after_read),
            "identical_element_shapes": bool(infer_shape),
        }
        with self.graph._transaction(), self.graph:
            self._size = as_int32(size)
            node = apply_op("TensorArrayV3", [self._size], attrs, name or "TensorArray")
        self.handle: Tensor = self.graph._output(node, 0)
        self.flow: Tensor = self.graph._output(node, 1)  # has no meaning of its own, but orders the uses of the array
        self._elements = _ElementShape(node, infer_shape)
        self._changes = _Changes()

    @property
    def element_shape(self) -> Shape:
        """Return the shape of the elements, as far as it was stated or follows from the writes."""
        node = self.handle.node
        if _element_dims(node) is None or not self.graph._provisional.is_open:
            return _element_dims(node)
        return ProvisionalShape(self.graph, node, partial(_element_dims, node))

    def _with_flow(self, flow: Tensor) -> TensorArray:
        """Return the same array, as it is once `flow` has been computed."""
        later = copy.copy(self)
        later.flow = flow
        return later

    @composite
    def size(self, name: str | None = None) -> Tensor:
        """Return the number of elements."""
        return call("TensorArraySizeV3", self.handle, self.flow, name=name)

    @composite
    def read(self, index: TensorLike, name: str | None = None) -> Tensor:
        """Return the element at `index`."""
        self._changes.warn_of_lost()
        return call("TensorArrayReadV3", self.handle, as_int32(index), self.flow, dtype=self.dtype, name=name)

    @composite
    def write(self, index: TensorLike, value: TensorLike, name: str | None = None) -> TensorArray:
        """Return the array with `value` at `index`."""
        value = convert_to_tensor(value, self.dtype)
        flow = call("TensorArrayWriteV3", self.handle, as_int32(index), value, self.flow, name=name)
        self._elements.learn(flow.node, value, 0)
        return self._changes.noted(self._with_flow(flow))

    @composite
    def gather(self, indices: TensorLike, name: str | None = None) -> Tensor:
        """Return the elements at `indices`, stacked."""
        self._changes.warn_of_lost()
        attrs = {"dtype": self.dtype, "element_shape": ShapeAttr(_element_dims(self.handle.node))}
        stacked = call("TensorArrayGatherV3", self.handle, as_int32(indices), self.flow, name=name, **attrs)
        self._elements.readers.append(stacked.node)
        return stacked

    @composite
    def scatter(self, indices: TensorLike, value: TensorLike, name: str | None = None) -> TensorArray:
        """Return the array with the rows of `value` at `indices`."""
        value = convert_to_tensor(value, self.dtype)
        flow = call("TensorArrayScatterV3", self.handle, as_int32(indices), value, self.flow, name=name)
        self._elements.learn(flow.node, value, 1)
        return self._changes.noted(self._with_flow(flow))

    @composite
    def stack(self, name: str | None = None) -> Tensor:
        """Return all the elements, along a new first axis."""
        has_fixed_size = not self.dynamic_size and static_of(self._size._port).value is not None
        return self.gather(call("Range", 0, self._size if has_fixed_size else self.size(), 1), name)

    @composite
    def unstack(self, value: TensorLike, name: str | None = None) -> TensorArray:
        """Return the array with the rows of `value` as its elements."""
        value = convert_to_tensor(value, self.dtype)
        return self.scatter(call("Range", 0, call("Shape", value)[0], 1), value, name)

    @composite
    def concat(self, name: str | None = None) -> Tensor:
        """Return all the elements, joined along their first axis."""
        self._changes.warn_of_lost()
        shape = None if self.graph._provisional.is_open else self.element_shape
        rest = ShapeAttr(shape[1:] if shape else None)
        return call(
            "TensorArrayConcatV3", self.handle, self.flow, dtype=self.dtype, element_shape_except0=rest, name=name
        )

    @composite
    def split(self, value: TensorLike, lengths: TensorLike, name: str | None = None) -> TensorArray:
        """Return the array whose elements are runs of `value`'s rows, of the given lengths."""
        value, lengths = convert_to_tensor(value, self.dtype), _cast(lengths, dtypes.int64)
        flow = call("TensorArraySplitV3", self.handle, value, lengths, self.flow, name=name)
        return self._changes.noted(self._with_flow(flow))

    def __repr__(self) -> str:
        return f"<TensorArray {self.handle.node.name!r} element_shape={self.element_shape} dtype={self.dtype}>"


class _Changes:
    """A write whose result is thrown away is not waited for, so a read would quietly give zeros."""

    def __init__(self) -> None:
        self._unchecked: list[tuple[weakref.ref[TensorArray], Node, tuple[str, int]]] = []

    def noted(self, changed: TensorArray) -> TensorArray:
        self._unchecked.append((weakref.ref(changed), changed.flow.node, user_line()))
        return changed

    def warn_of_lost(self) -> None:
        waited_for = CURRENT.get().controls
        unused = [
            (array, node, line)
            for array, node, line in self._unchecked
            if is_present(node) and not node.out_edges and node not in waited_for
        ]
        self._unchecked = [change for change in unused if change[0]() is not None]
        for array, node, line in unused:
            if array() is None:
                message = (
                    f"the result of '{node.name}' is not used, so reads may not see it; "
                    "write `array = array.write(...)`, and pass the array through loops as a loop variable"
                )
                warnings.warn_explicit(message, UserWarning, *line)


class _ElementShape:
    """Keeps the `element_shape` attrs of an array's nodes at what its writes show. An empty stack depends on them."""

    def __init__(self, array: Node, infer_shape: bool) -> None:
        self.readers: list[Node] = []
        self._array = array
        self._infer_shape = infer_shape
        self._declared: Shape = array.attrs["element_shape"].dims
        self._writes: list[tuple[Node, Tensor, int]] = []  # in loops or branches, with the axes to drop from the value

    def learn(self, write: Node, value: Tensor, leading_axes: int) -> None:
        graph, shape = value.graph, _without(static_shape(value), leading_axes)
        if not compatible(shape, self._declared):
            if may_yet_fit(graph, [value._port]):
                return
            raise write._error(
                f"an element of shape {shape_text(shape)} does not fit an array of shape {shape_text(self._declared)}; "
                "an array whose elements differ in shape needs infer_shape=False"
            )
        if not self._infer_shape:
            return
        if graph._scope.parent:
            graph._provisional.keep_updated(self._update)
            self._writes.append((write, value, leading_axes))
        else:
            self._declared = unify(self._declared, shape)
        spread(self._update())

    def _update(self) -> list[Node]:
        """Return the nodes that it changed."""
        self._writes = [entry for entry in self._writes if is_present(entry[0])]
        shapes = [_without(static_shape(value), axes) for _, value, axes in self._writes]
        attr = ShapeAttr(unify(self._declared, reduce(either, shapes) if shapes else None))
        stale = [node for node in (self._array, *self.readers) if node.attrs["element_shape"] != attr]
        for node in stale:
            node.attrs["element_shape"] = attr
        return stale


def _element_dims(array: Node) -> Shape:
    return array.attrs["element_shape"].dims


def as_int32(value: TensorLike) -> Tensor:
    return _cast(value, dtypes.int32)


def _cast(value: TensorLike, dtype: dtypes.DType) -> Tensor:
    """Return integers of any width as `dtype`."""
    if isinstance(value, Tensor) and value.dtype.is_integer and value.dtype is not dtype:
        return call("Cast", value, DstT=dtype)
    return convert_to_tensor(value, dtype)


def _without(shape: Shape, leading_axes: int) -> Shape:
    return None if shape is None else shape[leading_axes:]
