"""TensorFlow's collective ops. A pass replaces them before any run. The V2 ones take their keys as tensors."""

from __future__ import annotations

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import scalar, valued
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import op
from jitflow.ops.flow.functional import never_reached
from jitflow.ops.static import Static, same_shape

REDUCE, GATHER = "CollectiveReduce", "CollectiveGather"
BROADCAST_SEND, BROADCAST_RECEIVE = "CollectiveBcastSend", "CollectiveBcastRecv"
RANK_ATTR = "_jitflow_rank"  # the builder's order of the members; without it, theirs is that of their devices

_KEYS = "group_size: int32, group_key: int32, instance_key: int32"
_ORDERED = f"input: T, {_KEYS}, ordering_token: Nordering_token*resource -> data: T"


def _gathered_shape(x: Static, *_: object) -> Shape:
    return (None, *x.shape[1:]) if x.shape else None


def _declared_shape(*, shape: ShapeAttr) -> Shape:
    return shape.dims


@op(REDUCE, "input: T -> data: T", "T: number", shape=same_shape, stateful=True)
def reduce(
    x: Array,
    *,
    group_size: int,
    group_key: int,
    instance_key: int,
    merge_op: str,
    final_op: str,
    subdiv_offsets: tuple[int, ...],
    timeout_seconds: float = 0.0,
) -> Array:
    return never_reached()


@op(GATHER, "input: T -> data: T", shape=_gathered_shape, stateful=True)
@op(BROADCAST_SEND, "input: T -> data: T", shape=same_shape, stateful=True)
def share(
    x: Array, *, group_size: int, group_key: int, instance_key: int, shape: ShapeAttr, timeout_seconds: float = 0.0
) -> Array:
    return never_reached()


@op(BROADCAST_RECEIVE, "-> data: T", shape=_declared_shape, stateful=True)
def receive(
    *, group_size: int, group_key: int, instance_key: int, shape: ShapeAttr, timeout_seconds: float = 0.0
) -> Array:
    return never_reached()


@op(f"{REDUCE}V2", _ORDERED, "T: number", shape=same_shape, stateful=True)
def reduce_v2(
    *_: object, merge_op: str, final_op: str, Nordering_token: int = 0, timeout_seconds: float = 0.0
) -> Array:
    return never_reached()


@op(f"{GATHER}V2", _ORDERED, shape=_gathered_shape, stateful=True)
def gather_v2(*_: object, Nordering_token: int = 0, timeout_seconds: float = 0.0) -> Array:
    return never_reached()


def _given_shape(*inputs: Static) -> Shape:
    sizes = inputs[-1].value
    return None if sizes is None else tuple(sizes.ravel().tolist())


@op(f"{BROADCAST_SEND}V2", f"input: T, {_KEYS} -> data: T", shape=same_shape, stateful=True)
@op(
    f"{BROADCAST_RECEIVE}V2",
    f"{_KEYS}, shape: Tshape -> data: T",
    "Tshape: index = int32",
    shape=_given_shape,
    stateful=True,
)
def broadcast_v2(*_: object, timeout_seconds: float = 0.0) -> Array:
    return never_reached()


@op(
    "CollectiveAssignGroupV2",
    "group_assignment: int32, device_index: int32, base_key: int32 -> group_size: int32, group_key: int32",
    shape=lambda *_: ((), ()),
)
def assign_group(assignment: Array, device_index: Array, base_key: Array) -> tuple[int, int]:
    """Return a device's group size and group key. Each row of `assignment` lists the devices of one group."""
    index = scalar(valued(device_index), "device_index")
    if assignment.ndim != 2 or index not in assignment:
        raise InvalidArgumentError(f"group_assignment must be a matrix that has the device_index, {index}")
    return assignment.shape[1], scalar(valued(base_key), "base_key") + int(np.nonzero(assignment == index)[0][0])
