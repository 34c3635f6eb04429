"""Tensors that a session keeps from run to run, under handles of the form NODE;ID;DEVICE."""

from __future__ import annotations

import itertools

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.native.arrays import Held
from jitflow.ops.arguments import scalar, valued
from jitflow.ops.definition import op
from jitflow.ops.environment import Environment
from jitflow.ops.state.holding import array_of, dtype_of, hold, lasting_copy
from jitflow.ops.static import scalar_shape

SESSION_TENSOR = "session tensor"


def _key(handle: Array) -> tuple[str, str, str]:
    return SESSION_TENSOR, "", bytes(scalar(valued(handle), "the handle")).decode(errors="surrogateescape")


def _found(value: Held | None, handle: Array) -> Held:
    if value is None:
        raise InvalidArgumentError(f"the session keeps no tensor with the handle {handle.item()!r:.200}")
    return value


@op("GetSessionHandle", "value: @T -> handle: string", shape=scalar_shape, stateful=True)
@op("GetSessionHandleV2", "value: @T -> handle: resource", shape=scalar_shape, stateful=True)
def keep(value: Held, *, env: Environment) -> Held:
    numbers = env.resources.get_or_create("session tensor numbers", itertools.count)
    handles = (hold(f"{env.node_name};{number};{env.device}".encode(), dtypes.string) for number in numbers)
    handle = next(each for each in handles if not env.resources.get(_key(array_of(each))))  # a restored one is taken
    env.resources.get_or_create(_key(array_of(handle)), lambda: lasting_copy(value))
    return handle


@op("GetSessionTensor", "handle: string -> value: dtype", stateful=True)
def load(handle: Array, *, env: Environment, dtype: DType) -> Held:
    value = _found(env.resources.get(_key(handle)), handle)
    if dtype_of(value) is not dtype:
        raise InvalidArgumentError(f"the tensor with this handle has dtype {dtype_of(value)}, not {dtype}")
    return value


@op("DeleteSessionTensor", "handle: string ->", stateful=True)
def delete(handle: Array, *, env: Environment) -> None:
    _found(env.resources.remove(_key(handle)), handle)
