"""Snapshots of the resources that a session keeps: tables, queues, random streams, variables and session tensors.

A resource is known by its key in `Resources`. Most come into being when a run first needs them, so a record may have to
wait there for its resource.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import DataLossError, InvalidArgumentError, OpError, UnimplementedError
from jitflow.ops.environment import Environment, Resources
from jitflow.ops.features.tables import StaticTable, Table
from jitflow.ops.random.streams import Stream
from jitflow.ops.state.holding import array_of, dtype_of, hold, lasting_copy
from jitflow.ops.state.layout import REF_VARIABLE, RESOURCE_VARIABLE
from jitflow.ops.state.queues import QUEUE_KINDS, Queue
from jitflow.ops.state.session_tensors import SESSION_TENSOR
from jitflow.ops.state.variables import assign_resource, current_value, variable_cell

Tensors = Mapping[str, Array]  # by the name of a part, such as "keys"

TABLE, STREAM, VARIABLE, REFERENCE_VARIABLE = "table", "random stream", "variable", "reference variable"
# The first item of a key in `Resources`, for each kind of resource that holds state.
_TAGS: dict[str, Any] = {
    TABLE: Table,
    STREAM: Stream,
    VARIABLE: RESOURCE_VARIABLE,
    REFERENCE_VARIABLE: REF_VARIABLE,
    SESSION_TENSOR: SESSION_TENSOR,
    **{kind: kind for kind in QUEUE_KINDS},
}
_KINDS = {tag: kind for kind, tag in _TAGS.items()}


class ResourceId(NamedTuple):
    """A key in `Resources`, as plain data."""

    kind: str
    scope: str  # the container, or a random stream's seeds
    name: str

    def __str__(self) -> str:
        return f"the {self.kind} '{self.name}'"

    @property
    def key(self) -> tuple[Any, str, str]:
        if self.kind not in _TAGS:
            raise UnimplementedError(f"{self} is of a kind that this version of jitflow cannot restore")
        return _TAGS[self.kind], self.scope, self.name


@dataclass(frozen=True)
class Selection:
    """A set of resources: all but the `listed` ones, or if it is inclusive those and the random streams."""

    listed: frozenset[ResourceId]
    is_inclusive: bool = False

    def __contains__(self, identity: Any) -> bool:
        if self.is_inclusive:
            return identity in self.listed or identity.kind == STREAM
        return identity not in self.listed


@dataclass(frozen=True)
class _Waiting:
    """Restored state whose resource does not exist yet."""

    identity: ResourceId
    tensors: Tensors

    def __call__(self, resource: Any) -> None:
        _restorer(self.identity, resource, self.tensors)()


def take_snapshot(resources: Resources, wanted: Selection) -> Callable[[], dict[ResourceId, Tensors]]:
    """Take references and shallow copies, and return a function that makes tensors of them later.

    A static table is no state, as its initializer fills it again. It is taken only if it is asked for by name.
    """
    existing, waiting = resources.contents()
    makers = {
        identity: maker
        for identity, resource in _identified(existing)
        if identity in wanted
        and (not isinstance(resource, StaticTable) or (wanted.is_inclusive and resource.is_initialised))
        and (maker := _maker(identity, resource))
    }
    kept = {identity: each.tensors for identity, each in _identified(waiting) if identity in wanted}
    return lambda: kept | {identity: make() for identity, make in makers.items()}


def prepare_restore(
    resources: Resources, saved: Mapping[ResourceId, Tensors], resets: Container[ResourceId]
) -> Callable[[], None]:
    """Check the saved state against the resources, and return a function that puts it in place.

    A table, a queue or a stream goes back to its first state if it has no saved tensors, or is only in `resets`.
    """
    prepared: dict[ResourceId, Callable[[], object]] = {}
    for identity, tensors in saved.items():
        if identity.kind in (VARIABLE, REFERENCE_VARIABLE, SESSION_TENSOR):
            with _blaming(identity):
                prepared[identity] = _value_restorer(resources, identity, tensors["value"])
        elif (resource := resources.get(identity.key)) is not None:
            prepared[identity] = _restorer(identity, resource, tensors)

    def restore() -> None:
        existing, waiting = resources.contents()
        for identity, _ in _identified(waiting):
            if identity in resets:
                resources.when_created(identity.key, None)
        for identity, resource in _identified(existing):
            is_resettable = isinstance(resource, Table | Queue | Stream) and not isinstance(resource, StaticTable)
            if identity not in saved and is_resettable and identity in resets:
                resource.reset()
        for identity, tensors in saved.items():
            if identity in prepared:
                prepared[identity]()
            else:
                resources.when_created(identity.key, _Waiting(identity, tensors))

    return restore


def check_savable(dtype: DType, owner: object) -> None:
    if dtype in (dtypes.variant, dtypes.resource):
        raise UnimplementedError(f"{owner} cannot be saved: it holds {dtype} values, such as lists or handles")


def _identified(by_key: Mapping[Any, Any]) -> Iterator[tuple[ResourceId, Any]]:
    for key, item in by_key.items():
        if isinstance(key, tuple) and key[0] in _KINDS:
            yield ResourceId(_KINDS[key[0]], *key[1:]), item


def _maker(identity: ResourceId, resource: Any) -> Callable[[], Tensors] | None:
    """Return a function that gives the resource's present state as tensors, or None if it has no state."""
    if isinstance(resource, Table):
        export = resource.exporter()
        return lambda: dict(zip(("keys", "values"), export(), strict=True))
    if isinstance(resource, Stream):
        # Numbers that come by chance stay so: the processes that restore one checkpoint must not all draw the same.
        return partial(dict, position=resource.position()) if resource.is_seeded else None
    if isinstance(resource, Queue):
        return partial(_queue_tensors, identity, resource, resource.channel.elements())
    value = resource if identity.kind == SESSION_TENSOR else current_value(resource)
    if not value:
        return None
    check_savable(dtype_of(value), identity)
    held = lasting_copy(value) if identity.kind == REFERENCE_VARIABLE else value  # that kind is updated in place
    return lambda: {"value": array_of(held)}


def _queue_tensors(identity: ResourceId, queue: Queue, elements: list[Any]) -> Tensors:
    """Return each component's elements end to end, and their shapes, each after its rank."""
    tensors = {}
    for index, dtype in enumerate(queue.types if elements else ()):
        check_savable(dtype, identity)
        arrays = [np.asarray(element[index], dtype.dtype) for element in elements]
        tensors[f"values_{index}"] = np.concatenate([array.ravel() for array in arrays])
        tensors[f"shapes_{index}"] = np.array([n for array in arrays for n in (array.ndim, *array.shape)], np.int64)
    return tensors


def _queue_elements(queue: Queue, tensors: Tensors) -> list[Any]:
    columns = [_cut(tensors[f"values_{k}"], tensors[f"shapes_{k}"].tolist()) for k in range(len(tensors) // 2)]
    queue.check_types(tuple(dtypes.as_dtype(tensors[f"values_{k}"].dtype) for k in range(len(columns))))
    elements = [list(element) for element in zip(*columns, strict=True)]
    for element in elements:
        queue.check_shapes([component.shape for component in element])
    return elements


def _cut(values: Array, shapes: list[int]) -> list[Array]:
    arrays, at, start = [], 0, 0
    while at < len(shapes):
        shape = shapes[at + 1 : at + 1 + shapes[at]]
        if min([shapes[at], *shape]) < 0:
            raise ValueError("a size is negative")
        end = start + int(np.prod(shape, dtype=object))
        arrays.append(values[start:end].reshape(shape))
        at, start = at + 1 + len(shape), end
    return arrays


def _restorer(identity: ResourceId, resource: Any, tensors: Tensors) -> Callable[[], object]:
    with _blaming(identity):
        if isinstance(resource, StaticTable):
            raise InvalidArgumentError("it is static here, but was mutable when it was saved")
        if not tensors:
            return resource.reset
        if isinstance(resource, Queue):
            return partial(resource.channel.replace, _queue_elements(resource, tensors))
        if isinstance(resource, Stream):
            blocks, *spare = tensors["position"].astype(np.int64).tolist()
            return partial(resource.seek, blocks, spare)
        keys, values = tensors["keys"], tensors["values"]
        resource.check_types(dtypes.as_dtype(keys.dtype), dtypes.as_dtype(values.dtype))
        return resource.loader(keys, values)


def _value_restorer(resources: Resources, identity: ResourceId, array: Array) -> Callable[[], object]:
    dtype = dtypes.as_dtype(array.dtype)
    value = lasting_copy(hold(array, dtype))
    if identity.kind == SESSION_TENSOR:
        return lambda: (resources.remove(identity.key), resources.get_or_create(identity.key, lambda: value))
    environment = Environment(resources, identity.name, "")
    cell = variable_cell(identity.key[0], environment, identity.scope, identity.name, dtype, None)
    return partial(assign_resource, cell, value)


@contextmanager
def _blaming(identity: ResourceId) -> Iterator[None]:
    try:
        yield
    except OpError as error:
        raise type(error)(f"{identity} cannot be restored: {error.message}") from None
    except (KeyError, ValueError, TypeError) as error:
        raise DataLossError(f"the saved state of {identity} is corrupt: {error!r}") from None
