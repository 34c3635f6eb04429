"""Queues, through which runs and loops hand tensors to each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitflow.build.context import current_graph
from jitflow.build.core import (
    GraphBound,
    TensorLike,
    apply_op,
    call,
    composite,
    convert_to_tensor,
    may_yet_fit,
    outermost,
    shape_attr,
    static_shape,
)
from jitflow.build.tensor import Tensor
from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError
from jitflow.graph.node import Node
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.static import compatible, shape_text


class FIFOQueue(GraphBound):
    """A first-in, first-out queue of up to `capacity` items, each with a tensor for each of `dtypes`.

    An op that has to wait for an item or for room holds no thread. With `names`, items are dicts.
    """

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Sequence[Any] | None = None,
        names: Sequence[str] | None = None,
        shared_name: str | None = None,
        name: str | None = None,
    ) -> None:
        self.graph = current_graph()
        self.dtypes = tuple(map(as_dtype, dtypes if isinstance(dtypes, list | tuple) else [dtypes]))
        if shapes is not None and all(size is None or isinstance(size, int) for size in shapes):
            shapes = [shapes]
        attr = tuple(map(shape_attr, shapes or ()))
        self.shapes = [shape.dims for shape in attr] or None
        self.names = [names] if isinstance(names, str) else names and list(names)
        if not self.dtypes or any(given and len(given) != len(self.dtypes) for given in (self.shapes, self.names)):
            raise InvalidArgumentError("a queue needs at least one dtype, and as many shapes and names if it has any")
        attrs = {"component_types": self.dtypes, "shapes": attr, "capacity": capacity, "shared_name": shared_name or ""}
        with outermost(self.graph):
            self.handle: Tensor = apply_op("FIFOQueueV2", [], attrs, name or "fifo_queue").outputs[0]

    @composite
    def enqueue(self, vals: Any, name: str | None = None) -> Node:
        """Add an item, waiting for room."""
        return apply_op("QueueEnqueueV2", [self.handle, *self._components(vals, ())], name=name)

    @composite
    def enqueue_many(self, vals: Any, name: str | None = None) -> Node:
        """Add an item for each row."""
        return apply_op("QueueEnqueueManyV2", [self.handle, *self._components(vals, (None,))], name=name)

    @composite
    def dequeue(self, name: str | None = None) -> Any:
        """Take an item, waiting for one. Raises `OutOfRangeError` once the queue is closed and empty."""
        return self._take("QueueDequeueV2", [], (), name)

    @composite
    def dequeue_many(self, n: TensorLike, name: str | None = None) -> Any:
        """Take `n` items, stacked."""
        return self._take("QueueDequeueManyV2", [n], (n if isinstance(n, int) else None,), name)

    @composite
    def dequeue_up_to(self, n: TensorLike, name: str | None = None) -> Any:
        """Work like `dequeue_many`, but a closed queue gives what it has left."""
        return self._take("QueueDequeueUpToV2", [n], (None,), name)

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> Node:
        """Refuse further items, once the enqueues that are waiting have finished or been cancelled."""
        return apply_op("QueueCloseV2", [self.handle], {"cancel_pending_enqueues": cancel_pending_enqueues}, name)

    def is_closed(self, name: str | None = None) -> Tensor:
        """Return whether `close` has run."""
        return call("QueueIsClosedV2", self.handle, name=name)

    def size(self, name: str | None = None) -> Tensor:
        """Return the number of items."""
        return call("QueueSizeV2", self.handle, name=name)

    def _shapes(self, leading: tuple[int | None, ...]) -> list[Shape]:
        return [None if shape is None else leading + shape for shape in self.shapes or [None] * len(self.dtypes)]

    def _components(self, item: Any, leading: tuple[int | None, ...]) -> list[Tensor]:
        if self.names:
            if not isinstance(item, dict) or item.keys() != set(self.names):
                raise InvalidArgumentError(f"an item of this queue is a dict with the keys {self.names}")
            item = [item[name] for name in self.names]
        elif len(self.dtypes) == 1 and not (isinstance(item, list | tuple) and len(item) == 1):
            item = [item]
        if not isinstance(item, list | tuple) or len(item) != len(self.dtypes):
            raise InvalidArgumentError(f"an item of this queue is a list of {len(self.dtypes)} values")
        tensors = list(map(convert_to_tensor, item, self.dtypes))
        for tensor, shape in zip(tensors, self._shapes(leading), strict=True):
            if not compatible(static_shape(tensor), shape) and not may_yet_fit(self.graph, [tensor._port]):
                raise self.handle.node._error(f"expected shape {shape_text(shape)}, got {shape_text(tensor.shape)}")
        return tensors

    def _take(self, op: str, inputs: list[TensorLike], leading: tuple[int | None, ...], name: str | None) -> Any:
        taken = apply_op(op, [self.handle, *inputs], {"component_types": self.dtypes}, name).outputs
        tensors = [
            tensor if shape in (None, static_shape(tensor)) else call("EnsureShape", tensor, shape=ShapeAttr(shape))
            for tensor, shape in zip(taken, self._shapes(leading), strict=True)
        ]
        if self.names:
            return dict(zip(self.names, tensors, strict=True))
        return tensors[0] if len(tensors) == 1 else tensors
