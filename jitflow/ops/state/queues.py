"""Queues, through which runs and the nodes of one run hand tensors to each other."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.dtypes import Array, DType, resource
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import box, exact, scalar, valued, with_least_rank, zeros
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import AttrGroup, op
from jitflow.ops.environment import Environment
from jitflow.ops.random.streams import stream_for
from jitflow.ops.state.channel import Channel
from jitflow.ops.state.holding import array_of, hold, lasting_copy, reference_to, referent
from jitflow.ops.state.variables import resource_key
from jitflow.ops.state.versions import handle_versions
from jitflow.ops.static import compatible, is_known, scalar_shape, shape_text
from jitflow.ops.traits import Effect

QUEUE_KINDS = ("FIFOQueue", "PaddingFIFOQueue", "RandomShuffleQueue")

_versions = handle_versions("Queue", {"V2": "resource", "": "&string"}, Effect.CONTAINER)


class Queue:
    """A channel whose elements are tuples of tensors, with the types and perhaps the shapes that its node declared."""

    def __init__(self, kind: str, types: tuple[DType, ...], shapes: tuple[ShapeAttr, ...], channel: Channel) -> None:
        if not types or len(shapes) not in (0, len(types)):
            raise InvalidArgumentError("a queue needs component types, and either no shapes or one for each type")
        self.kind, self.types, self.channel = kind, types, channel
        self.seeds = 0, 0
        self.shapes: list[Shape] = [shape.dims for shape in shapes] or [None] * len(types)
        pads = kind == "PaddingFIFOQueue"
        self._can_batch = all(shape is not None and (pads or is_known(shape)) for shape in self.shapes)

    def reset(self) -> None:
        self.channel.replace([])

    def matches(self, wanted: Queue) -> bool:
        """Return whether a node that declares `wanted` may share this queue."""
        ours, theirs = ((x.kind, x.types, x.channel.capacity, x.channel.reserve) for x in (self, wanted))
        agree = compatible if self.kind == "PaddingFIFOQueue" else operator.eq
        return ours == theirs and all(map(agree, self.shapes, wanted.shapes)) and wanted.seeds in (self.seeds, (0, 0))

    def check_types(self, types: tuple[DType, ...]) -> None:
        if types != self.types:
            raise InvalidArgumentError(f"the queue holds components of types {self.types}, not {types}")

    def check_shapes(self, shapes: list[tuple[int, ...]]) -> None:
        for index, (declared, shape) in enumerate(zip(self.shapes, shapes, strict=True)):
            if not compatible(declared, shape):
                raise InvalidArgumentError(
                    f"component {index} of the queue has shape {shape_text(declared)}, not {shape_text(shape)}"
                )

    async def take_batch(self, n: Array, *, or_fewer: bool) -> list[Array]:
        count = scalar(valued(n), "n")
        if count < 0:
            raise InvalidArgumentError(f"cannot dequeue {count} elements")
        if not self._can_batch:
            raise InvalidArgumentError("to dequeue several elements at once, give the queue its components' shapes")
        elements = await self.channel.take(count, or_fewer=or_fewer) if count else []
        return [
            _padded_batch([element[index] for element in elements], shape or (), dtype)
            for index, (shape, dtype) in enumerate(zip(self.shapes, self.types, strict=True))
        ]


def _padded_batch(rows: list[Array], declared: tuple[int | None, ...], dtype: DType) -> Array:
    largest = [max((row.shape[axis] for row in rows), default=size or 0) for axis, size in enumerate(declared)]
    batch = zeros((len(rows), *largest), dtype.dtype)
    for index, row in enumerate(rows):
        batch[index, ...][box([0] * row.ndim, row.shape)] = row
    return batch


def _queue_of(handle: Any, types: tuple[DType, ...] | None = None) -> Queue:
    queue = referent(handle)
    if not isinstance(queue, Queue):
        raise InvalidArgumentError("this op needs a queue, but was given something else")
    if types is not None:
        queue.check_types(types)
    return queue


class _Declared(AttrGroup):
    component_types: tuple[DType, ...]
    shapes: tuple[ShapeAttr, ...] = ()
    capacity: int = -1
    container: str = ""
    shared_name: str = ""


def _creation(name: str, as_handle: Callable[[Queue], Any]) -> Callable[..., Any]:
    def create(env: Environment, declared: _Declared, channel: Channel, seeds: tuple[int, int] = (0, 0)) -> Any:
        queue = Queue(name, declared.component_types, declared.shapes, channel)
        queue.seeds = seeds
        return as_handle(_kept(queue, resource_key(name, env, declared.container, declared.shared_name), env))

    def kernel(*, env: Environment, queue: _Declared) -> Any:
        return create(env, queue, Channel(queue.capacity))

    def shuffling_kernel(
        *, env: Environment, queue: _Declared, min_after_dequeue: int = 0, seed: int = 0, seed2: int = 0
    ) -> Any:
        if min_after_dequeue < 0 or 0 <= queue.capacity <= min_after_dequeue:
            raise InvalidArgumentError(f"min_after_dequeue is {min_after_dequeue}, but must lie below the capacity")
        words = stream_for(env, seed, seed2).single_words()
        return create(env, queue, Channel(queue.capacity, min_after_dequeue, words), (seed, seed2))

    return shuffling_kernel if name == "RandomShuffleQueue" else kernel


def _kept(new: Queue, key: Any, env: Environment) -> Queue:
    namesakes = (env.resources.get((kind, *key[1:])) for kind in QUEUE_KINDS)
    queue = next(filter(None, namesakes), None) or env.resources.get_or_create(key, lambda: new)
    if not queue.matches(new):
        raise InvalidArgumentError(
            "a queue of this name exists, with another op, other types, shapes, seeds or capacity"
        )
    return queue


for _name in QUEUE_KINDS:
    op(f"{_name}V2", "-> handle: resource", shape=scalar_shape, source=True)(_creation(_name, lambda queue: queue))
    op(_name, "-> handle: &string", source=True)(_creation(_name, reference_to))


def _lasting_array(component: Any) -> Array:
    return component if isinstance(component, np.ndarray) else array_of(lasting_copy(hold(component, resource)))


def _one_element(handle: Any, components: list[Any], *, Tcomponents: tuple[DType, ...]) -> tuple[Channel, list[Any]]:
    queue, arrays = _queue_of(handle, Tcomponents), list(map(_lasting_array, components))
    queue.check_shapes([array.shape for array in arrays])
    return queue.channel, [arrays]


def _rows(handle: Any, components: list[Any], *, Tcomponents: tuple[DType, ...]) -> tuple[Channel, list[Any]]:
    queue, batches = _queue_of(handle, Tcomponents), list(map(_lasting_array, components))
    shapes = [exact(with_least_rank(batch, 1, "each component")) for batch in batches]
    if len({shape[0] for shape in shapes}) > 1:
        raise InvalidArgumentError(f"the components differ in their first sizes: {[shape[0] for shape in shapes]}")
    queue.check_shapes([shape[1:] for shape in shapes])
    return queue.channel, [[batch[row, ...] for batch in batches] for row in range(shapes[0][0])]


@_versions("Enqueue", "components: *Tcomponents ->", enqueues=_one_element)
async def enqueue(handle: Any, components: list[Any], *, Tcomponents: tuple[DType, ...]) -> None:
    await Channel.put(*_one_element(handle, components, Tcomponents=Tcomponents))


@_versions("EnqueueMany", "components: *Tcomponents ->", enqueues=_rows)
async def enqueue_many(handle: Any, components: list[Any], *, Tcomponents: tuple[DType, ...]) -> None:
    await Channel.put(*_rows(handle, components, Tcomponents=Tcomponents))


@_versions("Dequeue", "-> components: *component_types", dequeues=True)
async def dequeue(handle: Any, *, component_types: tuple[DType, ...]) -> list[Any]:
    (element,) = await _queue_of(handle, component_types).channel.take(1)
    return element


@_versions("DequeueMany", "n: int32 -> components: *component_types", dequeues=True)
async def dequeue_many(handle: Any, n: Array, *, component_types: tuple[DType, ...]) -> list[Array]:
    return await _queue_of(handle, component_types).take_batch(n, or_fewer=False)


@_versions("DequeueUpTo", "n: int32 -> components: *component_types", dequeues=True)
async def dequeue_up_to(handle: Any, n: Array, *, component_types: tuple[DType, ...]) -> list[Array]:
    return await _queue_of(handle, component_types).take_batch(n, or_fewer=True)


@_versions("Close", "->")
async def close(handle: Any, *, cancel_pending_enqueues: bool = False) -> None:
    channel = _queue_of(handle).channel
    if cancel_pending_enqueues:
        channel.abort()
    else:
        await channel.close()


@_versions("Size", "-> size: int32", scalar_shape, effect=Effect.READ)
def size(handle: Any) -> int:
    return _queue_of(handle).channel.size


@_versions("IsClosed", "-> is_closed: bool", scalar_shape, effect=Effect.READ)
def is_closed(handle: Any) -> bool:
    return _queue_of(handle).channel.is_closed
